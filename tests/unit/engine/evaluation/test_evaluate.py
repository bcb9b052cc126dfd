import pytest

import policygraph as pg
from tests.support.environments import TableEnv


def test_standard_error_of_one_trajectory_run_is_that_of_its_mean_reward():
    # Each reward is 0 or 4 with equal probability, so its standard deviation is 2.
    outcomes = [(0.5, 0, (0,), False), (0.5, 1, (4,), False)]
    mdp = {0: {0: outcomes}, 1: {0: outcomes}}
    learner = pg.NonStationaryLearner.from_table(mdp, 0, continuing=True, max_length=3)
    policy = max(learner.trajectory_front(), key=lambda policy: policy.length)
    assert policy.length == 3
    evaluation = pg.evaluate(policy, TableEnv(mdp), episodes=1, steps=100, seed=0)
    assert evaluation.standard_error == pytest.approx([0.2])
