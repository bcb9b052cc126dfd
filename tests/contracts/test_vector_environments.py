"""Every learner learns in a vector environment."""

from mo_gymnasium.wrappers.vector import MOSyncVectorEnv

import policygraph as pg
from tests.support.input_environments import RandomOfferEnv


def test_learner_steps_every_copy_within_the_budget(learner_class):
    step_counts = []

    class CountingEnv(RandomOfferEnv):
        def step(self, action):
            step_counts.append(id(self))
            return super().step(action)

    env = MOSyncVectorEnv([lambda: CountingEnv(probability=1)] * 3)
    learner = learner_class(env, seed=0).learn(601)
    assert (learner.steps, len(step_counts), len(set(step_counts))) == (600, 600, 3)
    front = learner.front()
    assert front.values[-1].tolist() == [6, -3]
    assert pg.evaluate(front, env).realized.tolist() == front.values.tolist()
