"""Fronts of expected returns in stochastic episodic tasks."""

import mo_gymnasium as mo_gym
import moocore
import numpy as np
import pytest

import policygraph as pg
from tests.support import oracles
from tests.support.assertions import (
    assert_interval_contains,
    assert_mean_return,
    assert_same_points,
)
from tests.support.environments import TableEnv, apply_time_limit
from tests.support.learners import TABULAR_LEARNERS
from tests.support.mdps import (
    REWARD_RANGES,
    make_deterministic_mdp,
    make_random_mdp,
    make_toy_text_mdp,
    select_reward_signs,
)
from tests.support.whirlpool import WHIRLPOOL_FRONT, make_whirlpool


def compute_hypervolume(points, reference):
    return moocore.hypervolume(points, ref=reference, maximise=True)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_whirlpool_front_excludes_unlikely_jackpot(learner_class, seed):
    front = learner_class(make_whirlpool(), seed=seed).learn(5000).front()
    assert front.values.tolist() == WHIRLPOOL_FRONT


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("reward_signs", REWARD_RANGES)
def test_exact_model_front_matches_brute_force(reward_signs, seed):
    objective_count = 2 + seed % 2
    gamma = 0.9 if seed % 3 == 0 else 1.0
    mdp = make_random_mdp(
        seed, 4, 2, objective_count, max_outcome_count=2, reward_signs=reward_signs
    )
    expected = oracles.compute_episodic_front(mdp, 0, 4, gamma)

    unpruned_front = pg.NonStationaryLearner.from_table(
        mdp, 0, max_length=4, gamma=gamma, settings=pg.Settings(tolerance=1e-9)
    ).front()
    assert_same_points(unpruned_front.values, expected)

    learner = pg.NonStationaryLearner.from_table(mdp, 0, max_length=4, gamma=gamma)
    front = learner.front()
    weights = oracles.sample_weights(objective_count)
    best_utilities = (expected @ weights.T).max(axis=0)
    assert (front.values @ weights.T).max(axis=0) == pytest.approx(best_utilities, abs=2e-3)
    reference = expected.min(axis=0) - 0.1
    assert compute_hypervolume(front.values, reference) == pytest.approx(
        compute_hypervolume(expected, reference), rel=0.01
    )
    assert all((expected >= value - 1e-5).all(axis=1).any() for value in front.values)
    if len(front) < len(expected):
        assert front.tolerance > 0
    assert np.array_equal(*front[0].interval)
    learner.graph.validate()


@pytest.mark.parametrize("seed", range(8))
def test_learned_policies_attain_true_hypervolume(seed):
    mdp = make_random_mdp(seed, 4, 2, max_outcome_count=3, reward_signs=select_reward_signs(seed))
    env = apply_time_limit(TableEnv(mdp), 3)
    front = pg.NonStationaryLearner(env, seed=seed).learn(40_000).front()
    expected = oracles.compute_episodic_front(mdp, 0, 3)
    true_values = [oracles.compute_true_value(policy, mdp) for policy in front]
    reference = expected.min(axis=0) - 0.5
    assert compute_hypervolume(true_values, reference) >= 0.98 * compute_hypervolume(
        expected, reference
    )


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize(("horizon", "gamma"), [(None, 1.0), (None, 0.8), (6, 1.0)])
def test_stationary_front_matches_policy_enumeration(horizon, gamma, seed):
    mdp = make_random_mdp(
        seed,
        4,
        max_outcome_count=2,
        termination_probability=0.3,
        reward_signs=select_reward_signs(seed),
    )
    learner = pg.StationaryLearner.from_table(mdp, 0, max_length=horizon, gamma=gamma)
    front = learner.front()
    stationary_returns = oracles.enumerate_stationary_returns(mdp, 0, horizon, gamma)
    assert_same_points(front.values, oracles.filter_nondominated(stationary_returns))
    assert all(len(actions) == 1 for policy in front for actions in policy.actions().values())
    learner.graph.validate()


@pytest.mark.parametrize("seed", range(20))
def test_front_without_horizon_dominates_every_proper_stationary_policy(seed):
    mdp = make_random_mdp(
        seed, 4, max_outcome_count=2, termination_probability=0.3, reward_signs="negative"
    )
    learner = pg.NonStationaryLearner.from_table(mdp, 0)
    front = learner.front()
    for value in oracles.enumerate_stationary_returns(mdp, 0, None):
        assert (front.values >= value - 1e-5).all(axis=1).any()
    for policy in front[:: 1 + len(front) // 3]:
        assert oracles.compute_true_value(policy, mdp) == pytest.approx(policy.value, abs=1e-5)
    learner.graph.validate()


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_retry_loop_has_exact_geometric_value(learner_class):
    retry_outcomes = [(0.25, 1, (-1, 4), True), (0.75, 0, (-1, 0), False)]
    mdp = {0: {0: retry_outcomes, 1: [(1, 1, (0, 0), True)]}}
    policy = learner_class.from_table(mdp, 0).front()[0]
    assert policy.value == pytest.approx([-4, 4])
    assert policy.length == pytest.approx(4)
    assert len(policy.edges()) == 2
    assert_mean_return(policy, TableEnv(mdp), [-4, 4], episode_count=1000)


def test_front_excludes_policy_that_may_never_terminate():
    risky_outcomes = [(0.99, 2, (9, 9), True), (0.01, 1, (0, 0), False)]
    mdp = {0: {0: risky_outcomes, 1: [(1, 2, (1, 1), True)]}}
    mdp |= make_deterministic_mdp({1: [(1, (0, 0))] * 2})
    front = pg.NonStationaryLearner(TableEnv(mdp), seed=0).learn(5000).front()
    assert front.values.tolist() == [[1, 1]]


def test_stochastic_positive_cycle_requires_max_length():
    cycle_outcomes = [(0.5, 0, (3, 0), False), (0.5, 1, (-1, 0), False)]
    mdp = {0: {0: cycle_outcomes, 1: [(1, 2, (0, 0), True)]}}
    mdp |= make_deterministic_mdp({1: [(0, (0, 0))] * 2})
    with pytest.raises(pg.UnboundedReturnError, match="max_length"):
        pg.NonStationaryLearner.from_table(mdp, 0).front()


def test_value_is_not_renormalized_over_unexplored_outcome():
    learner = pg.NonStationaryLearner(None).observe("start", "safe", [1], "end", True)
    learner.observe_all([("start", "risky", [10], "end", True)] * 9)
    learner.observe("start", "risky", [0], "unexplored", False)
    # Dropping the outcome with frequency 0.1 would give "risky" the value 10.
    assert 1 <= learner.front().values.max() <= 9
    learner.observe("unexplored", "exit", [-20], "end", True)
    assert learner.front().values == pytest.approx(np.array([[7]]))


def test_value_is_not_renormalized_over_unexplored_start_state():
    learner = pg.NonStationaryLearner(None)
    learner.observe_all([("first_start", "go", [10], "end", True)] * 9)
    learner.observe("second_start", "go", [0], "unexplored", False)
    # Dropping the start state with frequency 0.1 would give the value 10.
    assert [policy for policy in learner.front() if policy.value[0] > 9] == []
    learner.observe("unexplored", "exit", [-20], "end", True)
    assert learner.front().values == pytest.approx(np.array([[7]]))


def test_exploration_concentrates_on_actions_of_front():
    def make_outcomes(reward):
        return [(0.5, 1, (reward, reward), True), (0.5, 1, (reward + 1, reward), True)]

    env = TableEnv({0: {0: make_outcomes(5)} | dict.fromkeys(range(1, 10), make_outcomes(0))})
    model = pg.NonStationaryLearner(env, seed=0).learn(20_000).model
    visit_counts = {edge["action"]: edge["count"] for *_, edge in model.edges(data=True)}
    assert visit_counts[0] > 20 * visit_counts[1] > 2000


def test_fishwood_termination_is_attributed_to_time_limit():
    env = mo_gym.make("fishwood-v0")
    learner = pg.NonStationaryLearner(env, seed=0).learn(20_000)
    front = learner.front()
    assert not any(edge["terminated"] for *_, edge in learner.model.edges(data=True))
    assert {policy.length for policy in front} == {200}
    assert len(front) > 100
    # Each of the 200 steps yields fish with probability 0.1, or wood with probability 0.9.
    assert front.select(weights=[0, 1]).value == pytest.approx([0, 180], abs=3)
    assert front.values @ [1 / 20, 1 / 180] == pytest.approx(1, abs=0.1)
    for policy in front[::60]:
        assert_mean_return(policy, env, policy.value, episode_count=30, tolerance=2)


def test_resource_gathering_front_is_safe_route():
    env = mo_gym.make("resource-gathering-v0")
    front = pg.NonStationaryLearner(env, seed=0).learn(40_000).front()
    assert front.values.tolist() == [[0, 1, 1]]
    assert front[0].length == 18


def test_breakable_bottles_front_contains_safe_and_fast_policies():
    env = mo_gym.make("breakable-bottles-v0")
    front = pg.NonStationaryLearner(env, seed=0).learn(40_000).front()
    assert front.select(at_least=[None, 50, 0]).value == pytest.approx([-18, 50, 0])
    fast_policy = front.select(weights=[1, 1, 0])
    assert_interval_contains(fast_policy, [-12.2656, 50, -0.271])
    assert np.ptp(fast_policy.interval, axis=0).max() < 1.5


def test_from_table_accepts_start_distribution_array():
    mdp, start = make_toy_text_mdp("FrozenLake-v1", lambda reward: (reward, -1))
    front = pg.NonStationaryLearner.from_table(mdp, start, max_length=100).front()
    assert front.values[:, 0].max() == pytest.approx(0.74419, abs=1e-4)
    assert 0 < front.tolerance < 0.1
