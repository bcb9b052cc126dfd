"""Trajectory fronts of continuing tasks."""

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest

import policygraph as pg
from tests.support import oracles
from tests.support.assertions import assert_same_points
from tests.support.environments import CONVEX_TREASURE_FRONT, TableEnv
from tests.support.learners import TABULAR_LEARNERS
from tests.support.mdps import (
    REWARD_RANGES,
    make_deterministic_mdp,
    make_random_mdp,
    select_reward_signs,
)
from tests.support.rollouts import run_continuing


def solve_treasure_knapsack(max_length):
    """Return (most treasure, -length) for each length, with restarts after each treasure."""
    best_treasures = [0.0]
    for length in range(1, max_length + 1):
        best_treasures.append(
            max(
                best_treasures[length + int(time)] + treasure
                for treasure, time in CONVEX_TREASURE_FRONT
                if -time <= length
            )
        )
    return [(best_treasures[length], -length) for length in range(1, max_length + 1)]


def make_treasure_env(is_wrapped):
    env = mo_gym.make("deep-sea-treasure-v0")
    return pg.envs.Continuing(env) if is_wrapped else env


def get_points_with_lengths(front):
    return [np.append(policy.value, policy.length) for policy in front]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_deep_sea_treasure_front_matches_knapsack_solution(is_wrapped, seed):
    env = make_treasure_env(is_wrapped)
    learner = pg.NonStationaryLearner(env, continuing=True, max_length=20, seed=seed).learn(500)
    assert_same_points(learner.trajectory_front().values, solve_treasure_knapsack(20))
    assert_same_points(learner.front().values, [(8.2 / 3, -1)])


@pytest.mark.parametrize(
    ("learner_class", "is_wrapped"),
    [
        (pg.NonStationaryLearner, True),
        (pg.NonStationaryLearner, False),
        (pg.StationaryLearner, False),
    ],
)
def test_deep_sea_treasure_trajectories_sustain_their_rates(learner_class, is_wrapped):
    env = make_treasure_env(is_wrapped)
    learner = learner_class(env, continuing=True, max_length=20, seed=0).learn(500)
    front = learner.trajectory_front()
    assert max(policy.rate[0] for policy in front) == pytest.approx(8.2 / 3)
    for policy in front:
        mean_reward, actions_by_state = run_continuing(policy, env, 1000)
        assert policy.sustainable
        assert mean_reward == pytest.approx(policy.rate, rel=0.01)
        if learner_class is pg.StationaryLearner:
            assert all(len(actions) == 1 for actions in actions_by_state.values())


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("reward_signs", REWARD_RANGES)
def test_front_matches_brute_force_after_early_read(reward_signs, seed):
    mdp = make_random_mdp(seed, termination_probability=0.1, reward_signs=reward_signs)
    learner = pg.NonStationaryLearner(TableEnv(mdp), continuing=True, max_length=5, seed=seed)
    learner.learn(12, pg.NonStationaryLearner.trajectory_front).learn(100)
    points = get_points_with_lengths(learner.trajectory_front())
    assert_same_points(points, oracles.compute_trajectory_front(mdp, 0, 5))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_sustainable_flag_matches_long_rollout(learner_class, seed):
    mdp = make_random_mdp(seed, termination_probability=0, reward_signs=select_reward_signs(seed))
    front = learner_class.from_table(mdp, 0, continuing=True, max_length=4).trajectory_front()
    assert len(front) > 0
    for policy in front:
        mean_reward, actions_by_state = run_continuing(policy, TableEnv(mdp), 3000)
        shortfall = (policy.rate - mean_reward).max()
        if policy.sustainable:
            assert shortfall < 0.1
        else:
            assert shortfall > 0.003
        if learner_class is pg.StationaryLearner:
            assert all(len(actions) == 1 for actions in actions_by_state.values())


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_stochastic_trajectories_sustain_their_rates(learner_class):
    env = gym.make("policygraph/Machine-v0", mishap=0.2)
    learner = learner_class(env, continuing=True, max_length=4, seed=0).learn(20_000)
    policies = [policy for policy in learner.trajectory_front() if policy.sustainable]
    assert len(policies) > 0
    for policy in policies[-3:]:
        mean_reward, _ = run_continuing(policy, env, 20_000)
        assert (mean_reward > policy.rate - 0.15).all()
    learner.graph.validate()


def test_epsilon_pruning_keeps_every_length():
    # Step k adds 2 ** k to one objective, so length n has 2 ** n points that sum to 2 ** n - 1.
    max_length = 9
    mdp = make_deterministic_mdp(
        {
            state: [((state + 1) % max_length, reward) for reward in [(2**state, 0), (0, 2**state)]]
            for state in range(max_length)
        }
    )
    learner = pg.NonStationaryLearner.from_table(
        mdp, 0, continuing=True, max_length=max_length, settings=pg.Settings(tolerance=0.02)
    )
    front = learner.trajectory_front()
    assert 0.02 <= front.tolerance < 0.1
    assert len(front) < 1022 / 2
    assert {policy.length for policy in front} == set(range(1, max_length + 1))
    for policy in front:
        mean_reward, _ = run_continuing(policy, TableEnv(mdp), int(policy.length))
        assert mean_reward * policy.length == pytest.approx(policy.value)
    # Each exact point is within 2 cells of 2% of the range (511) of a point that is no longer.
    points = np.array(get_points_with_lengths(front))
    for *value, length in oracles.compute_trajectory_front(mdp, 0, max_length):
        candidates = points[points[:, -1] <= length, :-1]
        assert (value - candidates).max(axis=1).min() <= 2 * 0.02 * 511
    learner.graph.validate()


def test_trajectory_front_requires_max_length():
    mdp = make_deterministic_mdp({0: [(0, (1, 2))]})
    learner = pg.StationaryLearner(TableEnv(mdp), continuing=True, seed=0).learn(10)
    with pytest.raises(pg.InputError, match="max_length"):
        learner.trajectory_front()
    learner.max_length = 2
    assert learner.trajectory_front()[0].rate.tolist() == [1, 2]
