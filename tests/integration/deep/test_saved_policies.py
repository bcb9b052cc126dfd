"""Network policies act the same after `save` and `load_policy`, and in a batch."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

import policygraph as pg
from policygraph.learners.deep import DeepSettings, TDSettings
from policygraph.testing.environments import MaskedTreasureEnv, TreasureEnv
from tests.support.deployment import assert_deployed_policy_matches, save_and_load
from tests.support.processes import run_python

SETTINGS_BY_CLASS_NAME = {
    "PCN": DeepSettings(hidden=16),
    "ColorActorCritic": TDSettings(hidden=16, batch_size=16),
    "ReturnActorCritic": TDSettings(hidden=16, batch_size=16),
}


class DriftEnv(gym.Env):
    """Three noisy steps with a continuous action."""

    observation_space = gym.spaces.Box(-5, 5, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.step_count += 1
        observation = np.array([self.step_count, self.np_random.normal()], np.float32)
        return (
            observation,
            np.array([action[0], -(action[0] ** 2)]),
            self.step_count == 3,
            False,
            {},
        )


def create_extractor(feature_count=4):
    return nn.Sequential(nn.Linear(2, feature_count), nn.Tanh())


@pytest.mark.parametrize("class_name", SETTINGS_BY_CLASS_NAME)
@pytest.mark.parametrize(("env_class", "noise"), [(MaskedTreasureEnv, 0.2), (DriftEnv, 0.0)])
def test_loaded_policy_and_batch_match_the_original(class_name, env_class, noise, tmp_path):
    settings = SETTINGS_BY_CLASS_NAME[class_name]
    policy = getattr(pg, class_name)(env_class(), settings=settings, seed=0).learn(400).front()[-1]
    # The recorded inputs have random masks or none, so the environment must accept any action.
    env = TreasureEnv() if env_class is MaskedTreasureEnv else env_class()
    assert_deployed_policy_matches(policy, env, tmp_path, noise=noise)
    rng_state = torch.get_rng_state()
    loaded = save_and_load(policy, tmp_path)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert repr(pg.evaluate(loaded, env_class(), 5)) == repr(pg.evaluate(policy, env_class(), 5))


def test_feature_extractor_must_be_passed_again(tmp_path):
    settings = SETTINGS_BY_CLASS_NAME["ColorActorCritic"]
    learner = pg.ColorActorCritic(
        DriftEnv(), feature_extractor=create_extractor(), settings=settings, seed=0
    )
    policy = learner.learn(400).front()[0]
    assert_deployed_policy_matches(
        policy, DriftEnv(), tmp_path, noise=0, feature_extractor=create_extractor()
    )
    with pytest.raises(pg.InputError, match="feature_extractor of the same architecture"):
        pg.load_policy(tmp_path / "policy.pg")
    with pytest.raises(pg.InputError, match="does not match the saved weights"):
        pg.load_policy(tmp_path / "policy.pg", feature_extractor=create_extractor(5))


def test_loading_without_torch_names_the_extra():
    script = """
        import sys
        sys.modules["torch"] = None
        import policygraph as pg
        try:
            pg.load_policy("tests/compatibility/policies/2/pcn.pg")
        except pg.MissingExtraError as error:
            print(error)
    """
    assert "extra 'deep'" in run_python(script)
