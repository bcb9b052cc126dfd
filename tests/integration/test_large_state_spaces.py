"""Exact learning in large state spaces, and in float observations that repeat."""

import gymnasium as gym
import mo_gymnasium as mo_gym
import networkx as nx
import numpy as np
import pytest

import policygraph as pg
from tests.support.assertions import assert_returns_equal_values, assert_same_points
from tests.support.environments import CONVEX_TREASURE_FRONT, CostGrid, apply_time_limit
from tests.support.oracles import compute_four_room_front


class RoundingEnv(gym.Env):
    """Two action sequences reach one float32 observation with different float64 positions."""

    observation_space = gym.spaces.Box(-1, 9, (2,))
    action_space = gym.spaces.Discrete(2)
    DISPLACEMENTS = ((0.3, 0.1 + 0.2), (-0.3, -0.3), (0, 0))

    def reset(self, *, seed=None, options=None):
        self.step_index = 0
        self.position = 0.0
        return np.zeros(2, "f4"), {}

    def step(self, action):
        self.position += self.DISPLACEMENTS[self.step_index][action]
        self.step_index += 1
        observation = np.array([self.step_index, self.position], "f4")
        return observation, [action, 1 - action], self.step_index == 3, False, {}


class JumpGrid(gym.Env):
    """A float grid with one two-outcome action, decided at random or by the previous action."""

    observation_space = gym.spaces.Box(0, 39, (2,))
    action_space = gym.spaces.Discrete(3)
    MOVES = np.float32([(1, 0), (0, 1), (-1, -1)])

    def __init__(self, is_stochastic):
        self.is_stochastic = is_stochastic
        self.observed_jumps = set()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.zeros(2, "f4")
        self.previous_action = 0
        return self.position, {}

    def step(self, action):
        if action == 2 and self.position.tolist() == [35, 35]:
            if self.is_stochastic:
                jump = 3 if self.np_random.random() < 0.5 else -3
            else:
                jump = 3 if self.previous_action else -3
            self.observed_jumps.add(jump)
            self.position = self.position + jump
        else:
            self.position = np.clip(self.position + self.MOVES[action], 0, 39)
        self.previous_action = action
        return self.position, [-1, -action], self.position.min() == 39, False, {}


def test_grid_front_matches_dijkstra_for_each_weight():
    env = CostGrid(20, seed=5)
    front = pg.NonStationaryLearner(env, seed=0).learn(3200).front()
    for weights in (1, 0), (0, 1), (1, 1), (2, 7):
        graph = nx.MultiDiGraph(
            (cell, env.get_neighbor(cell, action), {"weight": env.costs[cell][action] @ weights})
            for cell in np.ndindex(20, 20)
            for action in range(4)
        )
        assert (front.values @ weights).max() == -nx.dijkstra_path_length(graph, (0, 0), (19, 19))
    assert_returns_equal_values(front, env)


def test_incremental_read_backs_up_only_changed_states(tmp_path):
    pg.NonStationaryLearner(CostGrid(20), seed=0).learn(3200).save(tmp_path / "learner.pg")
    # Without an environment it accepts a new action.
    learner = pg.load(tmp_path / "learner.pg")
    learner.front()
    initial_extend_count = learner.graph.counts["extend"]
    learner.observe((0, 0), "detour", [-1000, -1000], "new_state", False)
    learner.observe("new_state", 0, [-1, -1], (18, 19), False).front()
    assert 0 < learner.graph.counts["extend"] - initial_extend_count < 10


def test_four_room_is_solved_without_full_coverage():
    env = mo_gym.make("four-room-v0")
    front = pg.NonStationaryLearner(env, seed=0).learn(300_000).front()
    assert front.values.tolist() == [[5, 5, 5]]
    assert front.untried > 0
    assert_returns_equal_values(front, env)


def test_four_room_with_short_time_limit_matches_breadth_first_search():
    env = mo_gym.make("four-room-v0", max_episode_steps=16)
    front = pg.NonStationaryLearner(env, seed=0).learn(20_000).front()
    expected, _ = compute_four_room_front(16)
    assert_same_points(front.values, expected)
    assert_returns_equal_values(front, env)


def test_repeating_float_observations_are_exact_states():
    env = mo_gym.make("deep-sea-treasure-v0", float_state=True)
    front = pg.NonStationaryLearner(env, seed=0).learn(600).front()
    assert_same_points(front.values, CONVEX_TREASURE_FRONT)


@pytest.mark.parametrize("seed", range(10))
def test_observation_rounding_is_not_treated_as_stochastic(seed):
    early_front = pg.NonStationaryLearner(RoundingEnv(), seed=seed).learn(12).front()
    final_front = pg.NonStationaryLearner(RoundingEnv(), seed=seed).learn(300).front()
    assert final_front.values.tolist() == [[0, 3], [1, 2], [2, 1], [3, 0]]
    for front in early_front, final_front:
        assert not any(policy.is_stochastic for policy in front)
        assert_returns_equal_values(front, RoundingEnv())


def test_isolated_history_dependent_outcome_is_not_treated_as_stochastic():
    env = apply_time_limit(JumpGrid(is_stochastic=False), 200)
    front = pg.NonStationaryLearner(env, seed=1).learn(100_000).front()
    assert env.unwrapped.observed_jumps == {-3, 3}
    assert front.values.tolist() == [[-200, 0], [-78, -39]]
    assert not front[0].is_stochastic
    assert_returns_equal_values(front, env)


def test_isolated_random_outcome_is_treated_as_stochastic():
    env = apply_time_limit(JumpGrid(is_stochastic=True), 200)
    assert pg.NonStationaryLearner(env, seed=1).learn(100_000).front()[0].is_stochastic


def test_deterministic_minecart_front_delivers_full_cart():
    env = mo_gym.make("minecart-deterministic-v0")
    front = pg.NonStationaryLearner(env, seed=0).learn(60_000).front()
    # The first two objectives are the ores that are sold, and the cart's capacity is 1.5.
    assert front.values[:, :2].sum(axis=1).max() == pytest.approx(1.5, abs=1e-5)
    assert_returns_equal_values(front, env)
