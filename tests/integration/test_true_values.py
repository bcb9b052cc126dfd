"""The reference values of the promise benchmark agree with plain rollouts."""

import numpy as np
import pytest

from tests.support.rollouts import run_continuing, sample_returns
from tests.support.stochastic_tasks import TASK_FACTORIES, make_inventory_task
from tests.support.true_values import estimate_true_value


class MemoryPolicy:
    """Advances to the next action unless the sum of the reward's components increased."""

    def __init__(self, action_count):
        self.action_count = action_count
        self.reset()

    def reset(self):
        self.action = 1
        self.previous_reward = 0.0

    def start_episode(self):
        return MemoryPolicy(self.action_count)

    def act(self, observation, reward):
        if reward is not None:
            self.action += int(reward.sum() <= self.previous_reward)
            self.previous_reward = reward.sum()
        return self.action % self.action_count


@pytest.mark.parametrize("seed", [0])
@pytest.mark.parametrize("family", TASK_FACTORIES)
def test_control_variate_agrees_with_plain_rollouts(family, seed):
    task = TASK_FACTORIES[family](seed)
    env = task.make_env()
    env.reset(seed=seed)
    policy = MemoryPolicy(int(env.action_space.n))
    if task.model.continuing:
        samples = np.array([run_continuing(policy, env, 2_000)[0] for _ in range(20)])
    else:
        samples = sample_returns(policy, env, 2_000, gamma=task.model.gamma, max_steps=50)
    result = estimate_true_value(policy, task, step_count=10_000, seed=seed + 1)
    plain_error = samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    tolerance = 4 * np.hypot(plain_error, result.standard_error)
    assert (abs(result.mean - samples.mean(axis=0)) <= tolerance).all()


def test_one_week_of_inventory_has_the_closed_form_optimum():
    model = make_inventory_task(horizon=1, start_state=(1, 0)).model
    # One unit is sold unless demand is 0. It then spoils, or costs 0.3 to hold.
    no_demand = np.exp(-3)
    expected = [5 * (1 - no_demand) - 0.27 * no_demand, -2 - no_demand, -0.1 * no_demand]
    assert model.compute_optimal_value(np.ones(3)) == pytest.approx(expected, abs=1e-6)
