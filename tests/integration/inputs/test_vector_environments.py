"""Learning and evaluating in vector environments, in each autoreset mode."""

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from mo_gymnasium.wrappers.vector import MOAsyncVectorEnv, MOSyncVectorEnv

import policygraph as pg
from tests.support.environments import CONCAVE_TREASURE_FRONT
from tests.support.input_environments import (
    BatteryEnv,
    CooldownEnv,
    CorridorEnv,
    MaskMethodWrapper,
    RandomOfferEnv,
)

CORRIDOR_FRONT = [[0, -1], [10, -5]]
COOLDOWN_FRONT = [[0, 0], [3, -1], [6, -2], [9, -3]]


class StepCounter(gym.Wrapper):
    step_count = 0

    def step(self, action):
        self.step_count += 1
        return self.env.step(action)


class KeyEnv(gym.Env):
    """The prize for opening the door needs the key, which the observation does not show."""

    observation_space = gym.spaces.Discrete(3)
    action_space = gym.spaces.Discrete(2)
    reward_space = gym.spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.index = 0
        return 0, {}

    def step(self, action):
        self.index += 1
        if self.index == 1:
            self.has_key = action
            return 1, np.array([0.0, -action]), False, False, {}
        return 2, np.array([10.0 * action * self.has_key, 0]), True, False, {}


def make_sync_env(make_env, mode=AutoresetMode.NEXT_STEP, copy_count=4):
    """Return Gymnasium's vector environment with room for vector rewards, and reused buffers."""
    env = SyncVectorEnv([make_env] * copy_count, copy=False, autoreset_mode=mode)
    env._rewards = np.zeros((copy_count, 2))
    return env


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("make_env", "expected"),
    [
        (lambda: mo_gym.make("deep-sea-treasure-concave-v0"), CONCAVE_TREASURE_FRONT),
        (lambda: CorridorEnv(own_limit=7), CORRIDOR_FRONT),
        (lambda: TimeLimit(CooldownEnv(), 5), COOLDOWN_FRONT),
        (lambda: TimeLimit(MaskMethodWrapper(CooldownEnv()), 5), COOLDOWN_FRONT),
    ],
    ids=["treasure", "truncation", "mask-info", "mask-method"],
)
def test_deterministic_front_is_exact(make_env, expected, mode):
    env = make_sync_env(make_env, mode)
    front = pg.NonStationaryLearner(env, seed=0).learn(800).front()
    np.testing.assert_array_equal(front.values, expected)
    np.testing.assert_array_equal(pg.evaluate(front, env).realized, expected)
    assert not front[0].is_stochastic


# Forked workers start without importing the test suite again.
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("mode", AutoresetMode)
def test_asynchronous_copies(mode):
    env = MOAsyncVectorEnv(
        [lambda: TimeLimit(MaskMethodWrapper(CooldownEnv()), 5)] * 2,
        autoreset_mode=mode,
        context="fork",
    )
    try:
        front = pg.NonStationaryLearner(env, seed=0).learn(60).front()
        assert front.values.tolist() == COOLDOWN_FRONT
        assert pg.evaluate(front[-1], env).realized.tolist() == [9, -3]
    finally:
        env.close()


def test_budget_and_callbacks_count_real_steps():
    env = MOSyncVectorEnv([lambda: StepCounter(CorridorEnv())] * 4)
    learner = pg.NonStationaryLearner(env, seed=0)
    callback_steps = []
    learner.learn(23, lambda learner: callback_steps.append(learner.steps), every=7).learn(3)
    assert callback_steps == [7, 14, 20]
    assert [copy.step_count for copy in env.envs] == [5] * 4


@pytest.mark.parametrize("seed", range(3))
def test_copies_explore_different_branches(seed):
    # The tree has 64 leaves at depth 6, so 384 steps are the minimum.
    env = MOSyncVectorEnv([lambda: mo_gym.make("fruit-tree-v0")] * 8)
    assert len(pg.NonStationaryLearner(env, seed=seed).learn(480).front()) == 64


def test_seed_determines_the_result_whatever_the_callback():
    def learn(**arguments):
        learner = pg.NonStationaryLearner(make_sync_env(RandomOfferEnv), seed=1)
        return learner.learn(1200, **arguments).front().values.tolist()

    assert learn() == learn(callback=lambda _: None, every=7)


def test_stochastic_value_is_unbiased():
    env = make_sync_env(RandomOfferEnv, copy_count=8)
    policy = pg.NonStationaryLearner(env, seed=0).learn(6000).front()[-1]
    assert policy.value[0] == pytest.approx(1.5, abs=0.15)
    assert pg.evaluate(policy, env, 400).realized[0] == pytest.approx(1.5, abs=0.25)


def test_hidden_state_is_measured():
    front = pg.NonStationaryLearner(make_sync_env(KeyEnv, copy_count=8), seed=0).learn(4000).front()
    assert all(policy.runs for policy in front)
    assert front.values.tolist() == pg.evaluate(front, KeyEnv()).realized.tolist()


def test_aggregated_value_is_measured_under_each_mask():
    learner = pg.NonStationaryLearner(make_sync_env(BatteryEnv), seed=0).learn(3000)
    policy = learner.front()[-1]
    assert learner.steps == 3000
    assert policy.runs > 30
    assert policy.value[0] == pytest.approx(0.7, abs=3 * np.sqrt(0.7 * 0.3 / policy.runs))


def test_aggregated_rollouts_in_several_copies_stay_separate():
    env = make_sync_env(lambda: TimeLimit(CorridorEnv(), 20))
    front = pg.NonStationaryLearner(env, seed=0, abstraction=abs).learn(2000).front()
    assert front.values.tolist() == CORRIDOR_FRONT


def test_evaluation_does_not_favor_short_episodes():
    env = make_sync_env(lambda: CorridorEnv(hazard=0.3), copy_count=16)
    policy = pg.NonStationaryLearner(CorridorEnv(), seed=0).learn(100).front()[-1]
    lengths = [-pg.evaluate(policy, env, 4, seed=16 * seed).realized[1] for seed in range(50)]
    assert np.mean(lengths) == pytest.approx((1 - 0.7**5) / 0.3, abs=0.35)


def test_continuing_policy_runs_past_the_time_limit():
    env = MOSyncVectorEnv([lambda: TimeLimit(CooldownEnv(), 5)] * 2)
    policy = pg.StationaryLearner(env, continuing=True, seed=0).learn(100).front()[-1]
    assert policy.value.tolist() == [1.5, -0.5]
    assert pg.evaluate(policy, env, steps=100).realized.tolist() == [1.5, -0.5]


def test_file_identifies_one_copy(tmp_path):
    path = tmp_path / "learner.pg"
    pg.NonStationaryLearner(CorridorEnv(own_limit=7), seed=0).learn(2).save(path)
    learner = pg.load(path, make_sync_env(lambda: CorridorEnv(own_limit=7)))
    assert learner.learn(200).front().values.tolist() == CORRIDOR_FRONT
    with pytest.raises(pg.InputError, match="own_limit"):
        pg.load(path, make_sync_env(lambda: CorridorEnv(own_limit=8)))
    doubled = gym.wrappers.vector.TransformReward(learner.env.vector_env, lambda reward: 2 * reward)
    with pytest.raises(pg.InputError, match="TransformReward"):
        pg.load(path, doubled)


@pytest.mark.parametrize(
    "make_env",
    [lambda: SyncVectorEnv([CorridorEnv] * 2), lambda: gym.make_vec("CartPole-v1", 2)],
    ids=["scalar-rewards", "no-partial-reset"],
)
def test_unusable_vector_environment_names_the_remedy(make_env):
    with pytest.raises(pg.InputError, match="MOSyncVectorEnv"):
        pg.NonStationaryLearner(make_env()).learn(10)
