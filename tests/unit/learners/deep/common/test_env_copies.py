"""Copies of environments, for `copies=`."""

import threading

import gymnasium as gym
import numpy as np
import pytest

import policygraph as pg
from policygraph.learners.deep.common.env_copies import copy_environment


class ScaledEnv(gym.Env, gym.utils.EzPickle):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        gym.utils.EzPickle.__init__(self)
        self.scale = 1

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.scale * np.array([action, -action]), True, False, {}


def test_attribute_that_was_set_after_construction_reaches_every_copy():
    env = gym.wrappers.TimeLimit(ScaledEnv(), 5)
    env.unwrapped.scale = 10
    assert pg.PCN(env, seed=0, copies=3).learn(300).front().values.tolist() == [[0, 0], [10, -10]]
    copy_environment(env).unwrapped.scale = 7
    assert env.unwrapped.scale == 10


def test_function_that_reads_the_original_is_refused():
    base_env = ScaledEnv()
    env = gym.wrappers.TransformReward(base_env, lambda reward: reward * base_env.scale)
    with pytest.raises(pg.InputError, match=r"copies must be 1.*TransformReward.func"):
        copy_environment(env)


def test_attribute_that_cannot_be_copied_is_refused():
    env = ScaledEnv()
    env.lock = threading.Lock()
    with pytest.raises(pg.InputError, match=r"copies must be 1.*lock"):
        copy_environment(env)
