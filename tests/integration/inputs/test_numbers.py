"""Rounding tolerances, tensors and small dtypes in observations, actions and rewards."""

import gymnasium as gym
import numpy as np
import pytest

import policygraph as pg
from tests.support.input_environments import CorridorEnv


class Tensor:
    """Like a tensor that tracks gradients: hashed by identity, and not convertible by NumPy."""

    def __init__(self, value):
        self.value = value

    def tolist(self):
        return self.value

    def detach(self):
        raise NotImplementedError

    def __array__(self, *arguments, **keywords):
        raise RuntimeError


class TransformedEnv(gym.Env):
    """Two steps, in which the last action gives (100, -1) and the others (0, 0)."""

    observation_space = gym.spaces.Discrete(3)

    def __init__(self, action_space, last_action, transform):
        self.action_space = action_space
        self.last_action = last_action
        self.transform = transform

    def reset(self, *, seed=None, options=None):
        self.index = 0
        return self.transform(0), {}

    def step(self, action):
        self.index += 1
        reward = [100, -1] if np.all(action == self.last_action) else [0, 0]
        return self.transform(self.index), self.transform(reward), self.index == 2, False, {}


@pytest.mark.parametrize(
    ("action_space", "last_action", "transform"),
    [
        (gym.spaces.Discrete(2), 1, Tensor),
        (gym.spaces.Discrete(2), 1, lambda value: np.array(value, np.int8)),
        (gym.spaces.Discrete(2), 1, lambda value: list(np.int8(value).reshape(-1))),
        (gym.spaces.Discrete(6, start=250, dtype=np.uint8), 255, np.array),
        (gym.spaces.MultiDiscrete([8], start=[120], dtype=np.int8), 127, np.array),
    ],
)
def test_values_are_compared_and_summed_as_numbers(action_space, last_action, transform):
    env = TransformedEnv(action_space, last_action, transform)
    learner = pg.NonStationaryLearner(env, seed=np.uint8(3)).learn(100)
    assert len(learner.model) == 3
    results = pg.evaluate(learner.front(), env, seed=np.int64(1))
    assert learner.front().values.tolist() == [[0, 0], [100, -1], [200, -2]]
    assert results.realized.tolist() == [[0, 0], [100, -1], [200, -2]]


def test_tensor_actions_of_a_log_can_be_saved(tmp_path):
    rows = [(Tensor([0]), Tensor(1), Tensor([1.0, 2.0]), Tensor([1]), True)] * 2
    pg.NonStationaryLearner(None).observe_all(rows).save(tmp_path / "learner.pg")
    assert pg.load(tmp_path / "learner.pg").front()[0].act([0]) == 1


@pytest.mark.parametrize(
    ("first", "second", "state_count"),
    [
        (1e7 + 1, 1e7 - 1, 3),
        (1e6 + 0.25, 1e6 + 0.5, 3),
        (np.float32(1e7 + 1), np.float32(1e7 - 1), 3),
        (np.array([1e7, 1e-6]), np.array([1e7, 5e-6]), 3),
        (0.1 + 0.2, 0.3, 2),
        (np.float32(0.3), np.nextafter(np.float32(0.3), 1), 2),
    ],
)
def test_next_states_merge_only_within_the_rounding_of_their_dtype(first, second, state_count):
    learner = pg.NonStationaryLearner(None)
    for observation in (first, second):
        learner.observe("start", "bet", [0], observation, False)
        learner.observe(observation, "stop", [1], "end", True)
    assert len({source for source, _ in learner.model.edges()}) == state_count


@pytest.mark.parametrize(
    ("first", "second", "is_stochastic"),
    [
        (1e8 + 1, 1e8 - 1, True),
        (1 + 1e-8, 1, True),
        (0.1 + 0.2, 0.3, False),
        (np.float32(0.7), np.nextafter(np.float32(0.7), 1), False),
    ],
)
def test_rewards_are_equal_only_within_the_rounding_of_their_dtype(first, second, is_stochastic):
    rows = [(0, 0, [reward], 1, True) for reward in (first, second)]
    ((_, _, reward),) = pg.NonStationaryLearner(None).observe_all(rows).model.edges(data="reward")
    assert reward[0] == ((first + second) / 2 if is_stochastic else first)


@pytest.mark.parametrize(
    "arguments",
    [{"seed": "0"}, {"seed": 0.5}, {"continuing": "no"}, {"actions": 3}, {"actions": ["a"]}],
    ids=str,
)
def test_invalid_argument_is_named(arguments):
    with pytest.raises(pg.InputError, match=next(iter(arguments))):
        pg.NonStationaryLearner(pg.envs.Machine(), **arguments)


@pytest.mark.parametrize("reward", ["x", 1.0, [1, 2, 3], [np.nan, 0]])
def test_act_rejects_invalid_reward(reward):
    controller = (
        pg.NonStationaryLearner(CorridorEnv(), seed=0).learn(100).front()[-1].start_episode()
    )
    controller.act(0)
    with pytest.raises(pg.InputError, match="reward"):
        controller.act(1, reward)


@pytest.mark.parametrize(
    ("result", "pattern"),
    [
        ((1, [0, 0], np.zeros(2), False, {}), "terminated="),
        ((1, [0, 0], False, False, "x"), "info"),
    ],
)
def test_invalid_step_result_is_named(result, pattern):
    env = CorridorEnv()
    policy = pg.NonStationaryLearner(env, seed=0).learn(100).front()[-1]
    env.step = lambda _: result
    with pytest.raises(pg.InputError, match=pattern):
        pg.NonStationaryLearner(env).learn(5)
    with pytest.raises(pg.InputError, match=pattern):
        pg.evaluate(policy, env)
