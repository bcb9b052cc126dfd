"""ReturnActorCritic against exact fronts and return sets, and as a full learner."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from torch import nn

import policygraph as pg
from policygraph.envs.machine import Machine
from policygraph.learners.deep import TDSettings
from policygraph.testing import check_learner
from policygraph.testing.environments import TreasureEnv
from tests.support.assertions import assert_same_points
from tests.support.environments import ThrottleEnv
from tests.support.return_sets import compute_whirlpool_return_sets, measure_set_errors
from tests.support.rollouts import run_continuing, run_episode
from tests.support.whirlpool import compute_whirlpool_value, make_whirlpool

SMALL_SETTINGS = TDSettings(hidden=32, batch_size=64, learning_rate=5e-3)
create_learner = functools.partial(pg.ReturnActorCritic, seed=0, settings=SMALL_SETTINGS)


class ConcaveTreasureEnv(TreasureEnv):
    """No linear weighting prefers the second or the third treasure."""

    TREASURES = (1.0, 2.0, 5.0, 20.0)
    FRONT = ((1, -1), (2, -2), (5, -3), (20, -4))


@pytest.fixture(scope="module")
def concave_learner():
    return create_learner(ConcaveTreasureEnv()).learn(400)


def test_learner_contract():
    check_learner(create_learner, steps=160)


def test_policies_reach_concave_front_without_rewards(concave_learner):
    returns = []
    for policy in concave_learner.front():
        env = ConcaveTreasureEnv()
        controller = policy.start_episode()
        observation, _ = env.reset()
        returns.append(np.zeros(2))
        while not env.needs_reset:
            observation, reward, *_ = env.step(controller.act(observation))
            returns[-1] += reward
    assert_same_points(returns, ConcaveTreasureEnv.FRONT)


def test_critic_generates_exact_sets(concave_learner):
    predict_returns = concave_learner.predict_returns
    np.testing.assert_allclose(predict_returns(0), ConcaveTreasureEnv.FRONT, atol=0.02)
    np.testing.assert_allclose(predict_returns(1, 0), [(2, -1)], atol=0.02)
    np.testing.assert_allclose(predict_returns(1, 1), [(5, -2), (20, -3)], atol=0.02)


def test_actor_network_chooses_actions(concave_learner, tmp_path):
    concave_learner.save(tmp_path / "learner.pg")
    policy = pg.load(tmp_path / "learner.pg").front().select(weights=[1, 0])
    assert run_episode(policy, ConcaveTreasureEnv()).tolist() == [20, -4]
    policy.actor.policy[-1].bias[0] = 1e6
    assert run_episode(policy, ConcaveTreasureEnv()).tolist() == [1, -1]


def test_lucky_return_is_neither_predicted_nor_offered():
    env_kwargs = {"layout": ["S.W", "2#J"], "jackpot": 3, "odds": 0.3}
    learner = create_learner(make_whirlpool(**env_kwargs)).learn(900)
    values = [compute_whirlpool_value(policy, env_kwargs) for policy in learner.front()]
    assert_same_points(values, [(-1, 2)])
    return_sets = compute_whirlpool_return_sets(**env_kwargs)
    assert max(measure_set_errors(learner, return_sets, front=[(0, 0), (1, 3)])) < 0.15


def test_noisy_observations_give_exact_sets_and_front(tmp_path):
    env_kwargs = {"layout": ["S..", "129"], "noise": 0.1}
    create_learner(make_whirlpool(**env_kwargs)).learn(1_600).save(tmp_path / "learner.pg")
    learner = pg.load(tmp_path / "learner.pg")
    exact_front = [(-1, 1), (-2, 2), (-3, 9)]
    return_sets = compute_whirlpool_return_sets(env_kwargs["layout"])
    errors = measure_set_errors(learner, return_sets, exact_front, lambda cell: np.add(cell, 0.1))
    assert max(errors) < 0.02
    values = [compute_whirlpool_value(policy, env_kwargs, 5) for policy in learner.front()]
    assert set(exact_front) <= set(map(tuple, np.round(values, 6)))


def test_continuous_actions_approach_exact_front():
    learner = create_learner(ThrottleEnv()).learn(900)
    returns = np.array([run_episode(policy, ThrottleEnv()) for policy in learner.front()])
    # Equal actions are optimal: a distance d needs the fuel d ** 2 / 3.
    for weight in (1, 2, 3):
        assert (returns @ [weight, 1]).max() > 0.9 * 0.75 * weight**2
    last_observation = np.array([4], np.float32)
    assert learner.predict_returns(last_observation, [2.0]).shape[1] == 2
    with pytest.raises(pg.InputError, match="action must be"):
        learner.predict_returns(last_observation, [2.5])


def test_continuing_policies_sustain_their_gains():
    front = create_learner(Machine(), continuing=True, max_length=20).learn(900).front()
    assert len(front)
    for policy in front:
        gain, _ = run_continuing(policy, Machine(), 200)
        np.testing.assert_allclose(gain, policy.value, atol=0.15)


def test_feature_extractor_is_trained_and_restored(tmp_path):
    extractor = nn.Linear(5, 5)
    nn.init.eye_(extractor.weight)
    nn.init.zeros_(extractor.bias)
    learner = create_learner(TreasureEnv(), feature_extractor=extractor).learn(80)
    assert learner.networks.features.extractor.bias.any()
    learner.save(tmp_path / "learner.pg")
    loaded = pg.load(tmp_path / "learner.pg", feature_extractor=extractor)
    np.testing.assert_array_equal(loaded.predict_returns(0), learner.predict_returns(0))


def test_invalid_arguments_are_rejected(concave_learner):
    with pytest.raises(pg.InputError, match="Call learn first"):
        create_learner(TreasureEnv()).predict_returns(0)
    with pytest.raises(pg.InputError, match="action must be"):
        concave_learner.predict_returns(0, 2)
    env = TreasureEnv()
    env.action_space = gym.spaces.Discrete(129)
    with pytest.raises(pg.InputError, match="129 actions"):
        create_learner(env)
