"""Truncation is the horizon at the time limit, censoring in a log, and otherwise an outcome."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import policygraph as pg
from tests.support.input_environments import CorridorEnv, ShortcutEnv

CORRIDORS = {
    "declared": lambda: TimeLimit(CorridorEnv(), 50),
    "tight": lambda: TimeLimit(CorridorEnv(), 5),
    "undeclared": lambda: CorridorEnv(own_limit=7),
    "none": CorridorEnv,
    "both-flags": lambda: CorridorEnv(sets_both_flags=True),
}


class CounterEnv(gym.Env):
    """Gives (1, 0) or (0, 1), plus 50 on its first step, and truncates from step `own_limit` on."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, own_limit=np.inf, hazard=0.0):
        self.own_limit = own_limit
        self.hazard = hazard

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        truncated = self.step_count >= self.own_limit or self.np_random.random() < self.hazard
        return 1, np.eye(2)[action] + 50 * (self.step_count == 1), False, truncated, {}


@pytest.mark.parametrize("name", CORRIDORS)
def test_leaving_the_bounds_is_a_deterministic_outcome(name):
    for seed in range(10):
        front = pg.NonStationaryLearner(CORRIDORS[name](), seed=seed).learn(150).front()
        assert front.values.tolist() == [[0, -1], [10, -5]]
        assert not front[0].is_stochastic


@pytest.mark.parametrize("limit", [2, 3, 50, None])
def test_truncating_shortcut_is_not_continued(limit):
    env = ShortcutEnv() if limit is None else TimeLimit(ShortcutEnv(), limit)
    for seed in range(10):
        front = pg.NonStationaryLearner(env, seed=seed).learn(100).front()
        assert front.values.tolist() == ([[0, -1]] if limit == 2 else [[0, -1], [10, -3]])


def test_rare_truncation_enters_the_value():
    env = TimeLimit(ShortcutEnv(probability=0.03, penalty=1000), 50)
    front = pg.NonStationaryLearner(env, seed=0).learn(12_000).front()
    assert front.values[0, 0] == pytest.approx(0.97 * 10 - 30, abs=12)
    assert front.values[-1].tolist() == [10, -3]


@pytest.mark.parametrize("limit", [None, 4, 30])
@pytest.mark.parametrize("is_declared", [False, True])
def test_random_interruptions_shorten_the_return(limit, is_declared):
    env = CounterEnv(np.inf if is_declared else limit or np.inf, hazard=0.25)
    env = TimeLimit(env, limit) if is_declared and limit else env
    policy = pg.NonStationaryLearner(env, seed=0).learn(6000).front()[-1]
    expected_length = (1 - 0.75 ** (limit or np.inf)) / 0.25
    assert policy.value.sum() - 100 == pytest.approx(expected_length, rel=0.1)
    assert policy.horizon == (limit if is_declared or limit == 4 else None)


def test_truncation_is_a_reset_in_a_continuing_task():
    env = TimeLimit(ShortcutEnv(penalty=-5), 50)
    front = pg.NonStationaryLearner(env, continuing=True, seed=0).learn(200).front()
    assert front.values.tolist() == [[5, -1]]
    assert pg.evaluate(front[0], env, steps=200).realized.tolist() == [5, -1]


def test_undeclared_limit_is_no_reset_in_a_continuing_task():
    env = CounterEnv(own_limit=10)
    policy = pg.StationaryLearner(env, continuing=True, seed=0).learn(300).front()[-1]
    assert policy.value.tolist() == [1, 0]
    assert pg.evaluate(policy, env, steps=1000).realized == pytest.approx([1.05, 0.05])


def test_continuing_wrapper_sees_truncation_past_the_time_limit():
    env = pg.envs.Continuing(TimeLimit(CorridorEnv(), 2))
    env.reset()
    assert [env.step(action)[0] for action in (1, 1, 1, 0, 0, 0, 0, 1)] == [1, 2, 3, 2, 1, 0, 0, 1]


def test_undecided_truncation_survives_saving(tmp_path):
    for seed in range(4):
        pg.NonStationaryLearner(ShortcutEnv(), seed=seed).learn(1).save(tmp_path / "learner.pg")
        front = pg.load(tmp_path / "learner.pg", ShortcutEnv()).learn(100).front()
        assert front.values.tolist() == [[0, -1], [10, -3]]


def record_rows(env, episode_count, stop_probability=0.0):
    """Return the transitions of a random policy. Recording may stop, which sets `truncated`."""
    rng = np.random.default_rng(0)
    rows = []
    for episode in range(episode_count):
        observation, _ = env.reset(seed=episode)
        is_done = False
        while not is_done:
            action = int(rng.integers(2))
            next_observation, reward, terminated, truncated, _ = env.step(action)
            truncated = truncated or (not terminated and rng.random() < stop_probability)
            rows.append((observation, action, reward, next_observation, terminated, truncated))
            observation = next_observation
            is_done = terminated or truncated
    return rows


@pytest.mark.parametrize("stop_probability", [0, 0.2])
def test_logged_truncation_is_an_outcome_only_if_tied_to_the_transition(stop_probability):
    rows = record_rows(ShortcutEnv(), 100, stop_probability)
    learner = pg.NonStationaryLearner(None)
    for row in rows:
        learner.observe(*row)
    assert learner.front().values.tolist() == [[0, -1], [10, -3]]
    front = pg.NonStationaryLearner(None).observe_all(rows).front()
    assert front.values.tolist() == [[0, -1], [10, -3]]


def test_logged_truncation_that_an_outcome_sometimes_causes_enters_the_value():
    rows = record_rows(ShortcutEnv(probability=0.3), 1000)
    front = pg.NonStationaryLearner(None).observe_all(rows).front()
    assert front.values[0] == pytest.approx([7, -1.7], rel=0.12)


def test_recordings_of_several_lengths_are_censored():
    rows = record_rows(CounterEnv(own_limit=20), 200, stop_probability=0.2)
    front = pg.NonStationaryLearner(None, max_length=6).observe_all(rows).front()
    assert front.values[-1].tolist() == [56, 50]
