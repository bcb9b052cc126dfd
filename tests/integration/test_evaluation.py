"""The statistics and the verdict of `pg.evaluate`, against literal numbers."""

import itertools

import numpy as np
import pytest

import policygraph as pg
from tests.support.environments import TableEnv
from tests.support.mdps import make_deterministic_mdp
from tests.support.whirlpool import make_whirlpool

UNIT_REWARD_MDP = make_deterministic_mdp({0: [(1, (1,), True)]})


class AlternatingRewardEnv(TableEnv):
    """One-step episodes whose reward alternates between `mean_reward` + 1 and - 1."""

    def __init__(self, mean_reward):
        super().__init__(UNIT_REWARD_MDP)
        self.rewards = itertools.cycle([mean_reward + 1, mean_reward - 1])

    def step(self, action):
        return 1, np.array([next(self.rewards)]), True, False, {}


@pytest.mark.parametrize(
    ("gap", "expected_kept"), [(5, True), (0, True), (-0.28, True), (-0.33, False), (-0.9, False)]
)
def test_kept_allows_shortfall_of_three_standard_errors(gap, expected_kept):
    (policy,) = pg.NonStationaryLearner.from_table(UNIT_REWARD_MDP, 0).front()
    evaluation = pg.evaluate(policy, AlternatingRewardEnv(1 + gap), episodes=100)
    assert evaluation.promised.tolist() == [1]
    assert evaluation.realized == pytest.approx([1 + gap])
    assert evaluation.gap == pytest.approx([gap])
    assert evaluation.standard_error == pytest.approx([0.100504], abs=1e-6)
    assert evaluation.kept == expected_kept


def test_standard_error_matches_bernoulli_variance():
    env = make_whirlpool(odds=0.8)
    policy = pg.NonStationaryLearner(env, seed=0).learn(5_000).front()[0]
    evaluation = pg.evaluate(policy, env)
    # The jackpot of 5 with probability 0.8 has the mean 4 and the standard deviation 2.
    standard_error = 2 / np.sqrt(evaluation.episodes)
    assert evaluation.standard_error == pytest.approx([0, standard_error], rel=0.1)
    assert evaluation.realized == pytest.approx([-5, 4], abs=4 * standard_error)
    assert evaluation.kept


def test_continuing_evaluation_reports_reward_per_step():
    mdp = make_deterministic_mdp({0: [(0, (4, 0)), (0, (0, 4))]})
    front = pg.NonStationaryLearner.from_table(mdp, 0, continuing=True).front()
    evaluation = pg.evaluate(front.select(target=[3, 1]), TableEnv(mdp), steps=1000)
    assert evaluation.realized == pytest.approx([3, 1], abs=0.01)
    assert evaluation.kept
