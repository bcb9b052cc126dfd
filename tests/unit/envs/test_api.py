"""An environment of the old Gym API gets an error that names the API, from every entry point."""

import gymnasium as gym
import numpy as np
import pytest

import policygraph as pg
from policygraph.sweeps import FailedRunsWarning


class OneStepEnv(gym.Env):
    observation_space = gym.spaces.MultiDiscrete([2, 2])
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, int), {}

    def step(self, action):
        return np.ones(2, int), [action, 1 - action], True, False, {}


class OldStepEnv(OneStepEnv):
    def step(self, action):
        return np.ones(2, int), [action, 1 - action], True, {}


class UnseededResetEnv(OneStepEnv):
    def reset(self):
        return np.zeros(2, int)


class NoInfoResetEnv(OneStepEnv):
    def reset(self, *, seed=None, options=None):
        return np.zeros(2, int)


class FailingEnv(OneStepEnv):
    def step(self, action):
        raise ValueError("simulator failure")


OLD_ENV_CLASSES = [OldStepEnv, UnseededResetEnv, NoInfoResetEnv]


@pytest.mark.parametrize("class_name", ["NonStationaryLearner", "PCN"])
@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("env_class", OLD_ENV_CLASSES)
def test_learn_names_old_api(env_class, is_wrapped, class_name):
    env = gym.wrappers.TimeLimit(env_class(), 5) if is_wrapped else env_class()
    with pytest.raises(pg.InputError, match="old Gym API"):
        getattr(pg, class_name)(env, seed=0).learn(10)


@pytest.mark.parametrize("env_class", OLD_ENV_CLASSES)
def test_evaluate_names_old_api(env_class):
    front = pg.NonStationaryLearner(OneStepEnv(), seed=0).learn(10).front()
    with pytest.raises(pg.InputError, match="old Gym API"):
        pg.evaluate(front, env_class())


def test_command_line_and_sweep_name_old_api(run_cli, monkeypatch):
    spec = gym.envs.registration.EnvSpec("OldStep-v0", OldStepEnv)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert "old Gym API" in run_cli("learn", spec.id, expected_status=1)
    with pytest.warns(FailedRunsWarning, match="old Gym API"):
        pg.sweep(spec.id, seeds=1, steps=10, jobs=1)


def test_other_errors_are_unchanged():
    with pytest.raises(ValueError, match="simulator failure") as raised:
        pg.NonStationaryLearner(FailingEnv()).learn(10)
    assert type(raised.value) is ValueError


@pytest.mark.parametrize("name", ["observation_space", "action_space"])
def test_foreign_space_is_rejected(name):
    env = OneStepEnv()
    setattr(env, name, "Discrete(2)")
    with pytest.raises(pg.InputError, match=f"env.{name}"):
        pg.NonStationaryLearner(env)


@pytest.mark.parametrize("env", ["deep-sea-treasure-v0", OneStepEnv])
def test_id_or_class_is_not_an_environment(env):
    with pytest.raises(pg.InputError, match="not a Gymnasium environment"):
        pg.NonStationaryLearner(env)
