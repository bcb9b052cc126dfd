"""Long-run fronts and swirls of continuing tasks."""

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest

import policygraph as pg
from tests.support import oracles
from tests.support.assertions import assert_interval_contains, assert_same_points
from tests.support.environments import TableEnv, apply_time_limit
from tests.support.learners import TABULAR_LEARNERS
from tests.support.mdps import (
    make_deterministic_mdp,
    make_random_continuing_mdp,
    make_random_mdp,
    select_reward_signs,
)
from tests.support.rollouts import run_continuing


# 60 seeds cover every combination of reward signs, termination and state count.
@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("objective_count", [2, 3])
@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_deterministic_front_attains_best_cycle_for_every_weight(
    learner_class, objective_count, seed
):
    mdp = make_random_mdp(
        seed,
        state_count=3 + seed % 5,
        action_count=2 + seed % 2,
        objective_count=objective_count,
        termination_probability=0.1 if seed % 3 == 0 else 0,
        reward_signs=select_reward_signs(seed),
        reward_unit=0.7,
    )
    max_length = (None, 3)[seed % 2]
    learner = learner_class(TableEnv(mdp), continuing=True, max_length=max_length, seed=seed)
    learner.graph.listeners.append(lambda graph, _: graph.validate())
    front = learner.learn(150).front()
    weights = oracles.sample_weights(objective_count)
    cycle_gains = np.array(list(oracles.enumerate_cycle_gains(mdp, 0)))
    best_utilities = (cycle_gains @ weights.T).max(axis=0)
    assert (front.values @ weights.T).max(axis=0) == pytest.approx(best_utilities, abs=1e-5)
    assert len(oracles.filter_nondominated(front.values)) == len(front)
    for policy in front:
        mean_reward, actions_by_state = run_continuing(policy, TableEnv(mdp), 600)
        assert mean_reward == pytest.approx(policy.value, abs=0.06)
        assert all(len(actions) == 1 for actions in actions_by_state.values())
    learner.graph.validate()


@pytest.mark.parametrize("seed", range(32))
@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_stochastic_front_attains_best_gain_for_every_weight(learner_class, seed):
    mdp = make_random_mdp(seed, 5, max_outcome_count=2, termination_probability=0.05 * (seed % 2))
    if seed % 4 == 0:
        # Two absorbing states make the MDP multichain.
        mdp |= make_deterministic_mdp(
            {3: [(3, (2, -1)), (3, (0, 1))], 4: [(4, (-2, 3)), (4, (3, -3))]}
        )
    learner = learner_class.from_table(mdp, 0, continuing=True)
    front = learner.front()
    weights = oracles.sample_weights(2)
    gains = [oracles.compute_gain(mdp, table, 0) for table in oracles.enumerate_policy_tables(mdp)]
    best_utilities = (gains @ weights.T).max(axis=0)
    assert (front.values @ weights.T).max(axis=0) == pytest.approx(best_utilities, abs=2e-3)
    for policy in front:
        true_gain = oracles.compute_gain(mdp, oracles.get_policy_table(policy, mdp), 0)
        assert policy.value == pytest.approx(true_gain, abs=1e-6)
    learner.graph.validate()


def test_gains_of_large_ergodic_mdp_match_matrix_power():
    state_count = 600
    mdp = make_random_continuing_mdp(0, state_count, action_count=2, outcome_count=3)
    front = pg.NonStationaryLearner.from_table(mdp, 0, continuing=True).front()
    assert len(front) > 10
    for policy in front[::10]:
        matrix, rewards = oracles.build_markov_chain(mdp, oracles.get_policy_table(policy, mdp))
        distribution = np.eye(state_count)[0]
        for _ in range(1024):
            distribution = distribution @ matrix
        assert policy.value == pytest.approx(distribution @ rewards, abs=1e-9)


def test_multichain_gain_is_reported_as_mean_over_runs():
    mdp = {0: {0: [(0.5, 1, (0, 0), False), (0.5, 2, (0, 0), False)]}}
    mdp |= make_deterministic_mdp({1: [(1, (4, 0))], 2: [(2, (0, 2))]})
    front = pg.NonStationaryLearner(TableEnv(mdp), continuing=True, seed=0).learn(5000).front()
    (policy,) = front
    assert policy.mean_over_runs
    assert "mean over runs" in repr(front)
    assert_interval_contains(policy, [2, 1])
    assert np.ptp(policy.interval, axis=0).max() < 1


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_transient_reward_does_not_count_toward_gain(learner_class):
    mdp = make_deterministic_mdp(
        {0: [(0, (1, 1)), (1, (100, 100))], 1: [(1, (0, 0)), (1, (-1, 2))]}
    )
    learner = learner_class(TableEnv(mdp), continuing=True, max_length=3, seed=0).learn(50)
    assert learner.front().values.tolist() == [[-1, 2], [1, 1]]
    assert not learner.trajectory_front().select(weights=[1, 1]).sustainable
    assert learner.front(state=1).values.tolist() == [[-1, 2], [0, 0]]
    # The two vertices are in different end components, so no swirl can mix them.
    with pytest.raises(pg.SelectionError, match="achievable"):
        learner.front().select(target=[0, 1.5])


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_cycle_is_found_despite_higher_reward_exits(learner_class):
    mdp = make_deterministic_mdp(
        {state: [((state + 1) % 3, (1, 1)), (3, (50, 50))] for state in range(3)}
        | {3: [(3, (0, 0))] * 2}
    )
    front = learner_class.from_table(mdp, 0, continuing=True, max_length=2).front()
    assert front.values.tolist() == [[1, 1]]
    assert sorted(front[0].cycles()[0].states) == [0, 1, 2]


def test_front_includes_vertices_of_each_end_component():
    gain_by_state = {1: (10, 0), 2: (0, 10), 3: (3, 3)}
    mdp = make_deterministic_mdp(
        {0: [(state, (0, 0)) for state in gain_by_state]}
        | {state: [(state, gain)] * 3 for state, gain in gain_by_state.items()}
    )
    front = pg.StationaryLearner.from_table(mdp, 0, continuing=True).front()
    assert_same_points(front.values, list(gain_by_state.values()))


@pytest.mark.parametrize("seed", range(16))
def test_swirl_attains_convex_combination_of_vertices(seed):
    objective_count = 2 + seed % 2
    mdp = make_random_mdp(
        seed, 6, 3, objective_count, termination_probability=0, reward_signs="positive"
    )
    for state, outcomes_by_action in mdp.items():
        # A ring through all states makes every convex combination of gains achievable.
        outcomes_by_action[3] = [(1.0, (state + 1) % 6, (0,) * objective_count, False)]
        # Self-loops that favor one objective each guarantee several vertices.
        reward = tuple(5 * np.eye(objective_count)[state % objective_count])
        outcomes_by_action[4] = [(1.0, state, reward, False)]
    front = pg.NonStationaryLearner.from_table(mdp, 0, continuing=True).front()
    assert len(front) >= objective_count
    target = np.random.default_rng(seed).dirichlet(np.ones(len(front))) @ front.values
    policy = front.select(target=target)
    assert (policy.value >= target - 1e-4).all()
    mean_reward, _ = run_continuing(policy, TableEnv(mdp), 20_000)
    assert mean_reward == pytest.approx(policy.value, abs=0.1)


def test_swirl_between_intersecting_cycles_lists_cycles_and_converges_fast():
    env = gym.make("policygraph/Machine-v0")
    front = pg.NonStationaryLearner(env, continuing=True, seed=0).learn(300).front()
    target = front.values[:2].mean(axis=0)
    swirl = front.select(target=target)
    assert isinstance(swirl, pg.Swirl)
    assert_same_points([cycle.rate for cycle in swirl.cycles()], front.values[:2])
    assert swirl.shares == pytest.approx([0.5, 0.5])
    assert "50.0%" in repr(swirl)
    mean_reward, _ = run_continuing(swirl, env, 1000)
    assert mean_reward == pytest.approx(target, rel=0.01)


def test_stochastic_swirl_attains_target():
    env = gym.make("policygraph/Machine-v0", mishap=0.2)
    front = pg.NonStationaryLearner(env, continuing=True, seed=0).learn(20_000).front()
    target = front.values[-2:].mean(axis=0)
    mean_reward, _ = run_continuing(front.select(target=target), env, 20_000)
    assert mean_reward == pytest.approx(target, abs=0.15)


def test_stationary_front_rejects_target_between_vertices():
    env = gym.make("policygraph/Machine-v0")
    front = pg.StationaryLearner(env, continuing=True, seed=0).learn(300).front()
    with pytest.raises(pg.SelectionError, match="output from 0 to"):
        front.select(target=front.values[:2].mean(axis=0))


def test_truncation_is_not_recorded_as_transition():
    mdp = make_deterministic_mdp({0: [(1, (9, 9))], 1: [(1, (1, 0))]})
    learner = pg.NonStationaryLearner(apply_time_limit(TableEnv(mdp), 3), continuing=True, seed=0)
    assert learner.learn(50).front().values.tolist() == [[1, 0]]


def test_continuing_wrapper_removes_time_limit_and_restarts_in_zero_steps():
    env = pg.envs.Continuing(mo_gym.make("deep-sea-treasure-concave-v0"))
    assert env.spec.max_episode_steps is None
    env.reset()
    for _ in range(250):
        observation, reward, terminated, truncated, _ = env.step(1)
        assert (observation.tolist(), reward.tolist()) == ([0, 0], [1, -1])
        assert not terminated
        assert not truncated
