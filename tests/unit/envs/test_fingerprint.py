"""A saved learner resumes on the environment that it was learned on, and on no other."""

import dataclasses
import functools
import json
import operator
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit, TransformReward
from mo_gymnasium.envs.deep_sea_treasure.deep_sea_treasure import CONCAVE_MAP, DeepSeaTreasure
from mo_gymnasium.wrappers import MOClipReward

import policygraph as pg
from policygraph.envs.arguments import decode_argument, encode_argument, is_same_argument

make_treasure = functools.partial(pg.envs.make, "deep-sea-treasure-v0")


class PrizeEnv(gym.Env):
    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, prize=1, stock=None):
        self.prize = prize
        self.stock = stock

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if self.stock is not None:
            self.stock += 1
        return 1, [self.prize * action, 1 - action], True, False, {}


class OtherPrizeEnv(PrizeEnv):
    pass


class ScaleReward(gym.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


@dataclasses.dataclass(slots=True)
class Config:
    rate: float


def make_scaler(factor):
    return lambda reward: factor * reward


def round_trip(value):
    return json.loads(json.dumps(encode_argument(value)))


def save_learner(env, directory, **kwargs):
    path = directory / "learner.pg"
    pg.NonStationaryLearner(env, seed=0, **kwargs).learn(20).save(path)
    return path


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (5, np.int64(5)),
        (0.5, np.float32(0.5)),
        (True, np.True_),
        ((1, 2), np.array([1.0, 2.0])),
        (float("nan"), np.float64("nan")),
        ({"a": [np.int8(1)]}, {"a": (1,)}),
        ({(0, 1): 2, 3: 4}, {3: 4, (0, 1): 2}),
        ({"b", "a"}, frozenset("ab")),
        (Path("a/b"), "a/b"),
        (np.arange(20_000), np.arange(20_000.0)),
        (make_scaler(2), make_scaler(2)),
        (Config(0.5), Config(0.5)),
    ],
)
def test_equal_arguments_compare_equal(first, second):
    assert is_same_argument(round_trip(first), encode_argument(second))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.int64(5), 6),
        (np.zeros((2, 3)), np.zeros((3, 2))),
        (np.zeros(20_000), np.eye(1, 20_000, 19_999)[0]),
        (np.array(["a"], object), np.array(["b"], object)),
        ({(0, 1): 2}, {(0, 1): 3}),
        (make_scaler(2), make_scaler(3)),
        (lambda reward: reward * 2, lambda reward: reward + 2),
        (functools.partial(operator.mul, 2), functools.partial(operator.mul, 3)),
        (np.floor, np.ceil),
        (Config(0.5), Config(0.25)),
    ],
)
def test_different_arguments_compare_unequal(first, second):
    assert not is_same_argument(round_trip(first), encode_argument(second))


def test_function_saved_by_another_python_version_is_compared_by_name():
    saved = round_trip(make_scaler) | {"python": "cpython-399", "sha256": "0"}
    assert is_same_argument(saved, encode_argument(make_scaler))
    assert not is_same_argument(saved, encode_argument(round_trip))


def test_arrays_are_rebuilt_with_their_dtype():
    rebuilt = decode_argument(round_trip({"grid": np.eye(2, dtype="i1"), "depth": np.int64(5)}))
    np.testing.assert_array_equal(rebuilt["grid"], np.eye(2, dtype="i1"), strict=True)
    assert type(rebuilt["depth"]) is np.int64


# Name: (the environment that is learned, another one, the difference that the error names).
ENVIRONMENT_PAIRS = {
    "array": (lambda: make_treasure(dst_map=CONCAVE_MAP), make_treasure, "argument dst_map"),
    "wrapper": (lambda: MOClipReward(make_treasure(), 0, 0, 5), make_treasure, "wrappers"),
    "recorded_wrapper_argument": (
        lambda: MOClipReward(make_treasure(), 0, 0, 5),
        lambda: MOClipReward(make_treasure(), 0, 0, 6),
        "wrappers",
    ),
    "wrapper_attribute": (
        lambda: ScaleReward(make_treasure(), 2),
        lambda: ScaleReward(make_treasure(), 3),
        "wrappers",
    ),
    "wrapper_function": (
        lambda: TransformReward(make_treasure(), make_scaler(2)),
        lambda: TransformReward(make_treasure(), make_scaler(3)),
        "wrappers",
    ),
    "ezpickle": (lambda: DeepSeaTreasure(dst_map=CONCAVE_MAP), DeepSeaTreasure, "argument dst_map"),
    "attribute": (lambda: PrizeEnv(prize=7), PrizeEnv, "argument prize"),
    "class": (PrizeEnv, OtherPrizeEnv, "class"),
    "time_limit": (lambda: TimeLimit(PrizeEnv(), 3), PrizeEnv, "time limit"),
}


@pytest.mark.parametrize("name", ENVIRONMENT_PAIRS)
def test_load_accepts_only_the_learned_environment(name, tmp_path):
    make_env, make_other_env, difference = ENVIRONMENT_PAIRS[name]
    path = save_learner(make_env(), tmp_path)
    assert pg.load(path, make_env()).learn(5).steps == 25
    with pytest.raises(pg.InputError, match=f"does not match.*{difference}.*verify_env"):
        pg.load(path, make_other_env())


def test_numpy_scalar_argument_matches_python_scalar(tmp_path):
    path = save_learner(pg.envs.make("fruit-tree-v0", depth=np.int64(5)), tmp_path)
    assert pg.load(path, pg.envs.make("fruit-tree-v0", depth=5)).steps == 20


def test_monitoring_wrappers_and_default_arguments_are_ignored(tmp_path):
    path = save_learner(make_treasure(), tmp_path)
    env = RecordEpisodeStatistics(make_treasure(float_state=False, render_mode="rgb_array"))
    assert pg.load(path, env).steps == 20


def test_continuing_task_ignores_continuing_wrapper(tmp_path):
    path = save_learner(make_treasure(), tmp_path, continuing=True)
    assert pg.load(path, pg.envs.Continuing(make_treasure())).steps == 20


def test_environment_that_modifies_its_argument_still_matches(tmp_path):
    env = PrizeEnv(stock=np.zeros(2))
    path = save_learner(env, tmp_path)
    assert pg.load(path, env).steps == pg.load(path, PrizeEnv(stock=np.zeros(2))).steps == 20


def test_unverified_environment_replaces_the_saved_fingerprint(tmp_path):
    path = save_learner(PrizeEnv(), tmp_path)
    pg.load(path, OtherPrizeEnv(), verify_env=False).save(path)
    assert pg.load(path, OtherPrizeEnv()).steps == 20
