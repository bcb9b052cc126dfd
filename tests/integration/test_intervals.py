"""Coverage and width of `policy.interval`. Tests of coverage pool their statistic over seeds."""

import numpy as np
import pytest

import policygraph as pg
from tests.support import oracles
from tests.support.assertions import assert_interval_contains
from tests.support.environments import TableEnv, apply_time_limit
from tests.support.learners import TABULAR_LEARNERS
from tests.support.mdps import make_deterministic_mdp, make_random_mdp, select_reward_signs
from tests.support.whirlpool import make_whirlpool

# The nominal coverage is 0.95. This allows for the sampling error of a few hundred intervals.
MIN_COVERAGE = 0.93


def is_covered(policy, true_value):
    low, high = policy.interval
    return bool((low - 1e-6 <= true_value).all() and (true_value <= high + 1e-6).all())


def get_half_width(policy):
    return (policy.interval.high - policy.interval.low) / 2


def test_interval_is_degenerate_until_reward_varies():
    learner = pg.NonStationaryLearner(None).observe_all([(0, 0, [1, 2], 1, True)] * 30)
    policy = learner.front()[0]
    assert np.array(policy.interval).tolist() == [[1, 2], [1, 2]]
    assert policy.unseen_risk == pytest.approx(3 / 30)
    policy = learner.observe(0, 0, [1, 0], 1, True).front()[0]
    assert (get_half_width(policy) > 0).tolist() == [False, True]


def test_whirlpool_interval_contains_true_mean():
    policy = pg.NonStationaryLearner(make_whirlpool(odds=0.8), seed=0).learn(20_000).front()[0]
    low, high = policy.interval
    assert low[0] == high[0] == -5
    assert 3.6 < low[1] < 4 < high[1] < 4.4


def test_interval_includes_error_of_start_distribution():
    mdp = make_deterministic_mdp(
        {0: [(2, (1, 0), True), (2, (0, 1), True)], 1: [(2, (5, 5), True)] * 2}
    )
    front = pg.NonStationaryLearner(TableEnv(mdp, {0: 0.8, 1: 0.2}), seed=0).learn(4000).front()
    for policy, true_value in zip(front, ([1, 1.8], [1.8, 1]), strict=True):
        assert_interval_contains(policy, true_value)
        assert get_half_width(policy).max() < 0.2


def test_episodic_interval_covers_and_narrows_with_square_root_of_steps():
    coverage = []
    widths_by_step_count = {1500: [], 6000: []}
    for seed in range(48):
        mdp = make_random_mdp(
            seed, 4, 2, max_outcome_count=2, reward_signs=select_reward_signs(seed)
        )
        learner_class = pg.StationaryLearner if seed % 3 == 0 else pg.NonStationaryLearner
        learner = learner_class(apply_time_limit(TableEnv(mdp), 3), seed=seed)
        for step_count, widths in widths_by_step_count.items():
            front = learner.learn(step_count - learner.steps).front()
            for policy in front[0], front.select(weights=[1, 1]), front[-1]:
                coverage.append(is_covered(policy, oracles.compute_true_value(policy, mdp)))
                widths.append(get_half_width(policy).sum())
    assert np.mean(coverage) >= MIN_COVERAGE
    width_ratio = np.mean(widths_by_step_count[1500]) / np.mean(widths_by_step_count[6000])
    assert width_ratio == pytest.approx(2, rel=0.2)


def test_interval_covers_despite_selection_among_equal_actions():
    outcomes = [(0.5, 1, (1,), True), (0.5, 1, (0,), True)]
    env = TableEnv({0: dict.fromkeys(range(40), outcomes)})
    policies = [
        pg.NonStationaryLearner(env, seed=seed).learn(900).front()[0] for seed in range(100)
    ]
    # The maximum over 40 sample means is biased upward, and the held-out value is not.
    assert np.mean([policy.model_value[0] for policy in policies]) > 0.6
    assert np.mean([policy.value[0] for policy in policies]) == pytest.approx(0.5, abs=0.012)
    assert np.mean([policy.interval.low[0] <= 0.5 for policy in policies]) >= MIN_COVERAGE


def test_average_reward_interval_covers():
    coverage = []
    for seed in range(40):
        mdp = make_random_mdp(seed, 4, max_outcome_count=2, termination_probability=0)
        learner = pg.StationaryLearner(TableEnv(mdp, noise=0.5), continuing=True, seed=seed)
        for policy in learner.learn(3000).front():
            true_gain = oracles.compute_gain(mdp, oracles.get_policy_table(policy, mdp), 0)
            coverage.append(is_covered(policy, true_gain) and get_half_width(policy).max() < 1)
    # Three standard errors below 95%: there are only about 85 intervals.
    assert np.mean(coverage) >= 0.95 - 3 * np.sqrt(0.95 * 0.05 / len(coverage))


def test_swirl_interval_covers_and_has_width_of_its_standard_error():
    mdp = make_deterministic_mdp({0: [(0, (4, 0)), (0, (0, 4))]})
    coverage = []
    for seed in range(30):
        learner = pg.NonStationaryLearner(TableEnv(mdp, noise=1.0), continuing=True, seed=seed)
        front = learner.learn(800).front()
        swirl = front.select(target=[0.25, 0.75] @ front.values)
        assert isinstance(swirl, pg.Swirl)
        coverage.append(is_covered(swirl, [3, 1]))
        # Each action has about 400 samples of unit variance: a standard error of 0.05.
        assert (get_half_width(swirl) > 1.96 * 0.05 * np.hypot(0.25, 0.75)).all()
        assert (get_half_width(swirl) < 4 * 0.05).all()
    assert np.mean(coverage) >= 0.9


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_monte_carlo_interval_covers_and_has_width_of_its_standard_error(learner_class):
    mdp = make_deterministic_mdp({0: [(1, (4, 0), True), (1, (0, 4), True)]})
    coverage = []
    for seed in range(15):
        learner = learner_class(TableEnv(mdp, noise=1.0), abstraction=int, seed=seed)
        front = learner.learn(600).front()
        for policy, true_value in zip(front, ([0, 4], [4, 0]), strict=True):
            coverage.append(is_covered(policy, true_value))
            # The noise has unit variance, and the critical value of a 95% interval exceeds 1.96.
            critical_values = get_half_width(policy) * np.sqrt(policy.runs)
            assert (critical_values > 1.5).all()
            assert (critical_values < 5).all()
    assert np.mean(coverage) >= 0.9
