"""State abstractions, the default observation grid, and their Monte Carlo values."""

import mo_gymnasium as mo_gym
import numpy as np
import pytest

import policygraph as pg
from tests.support.assertions import (
    assert_mean_return,
    assert_returns_equal_values,
    assert_same_points,
)
from tests.support.environments import CONCAVE_TREASURE_FRONT, TankEnv, apply_time_limit
from tests.support.learners import TABULAR_LEARNERS
from tests.support.rollouts import run_continuing, sample_returns
from tests.support.whirlpool import WHIRLPOOL_FRONT, make_whirlpool


def make_tank_env():
    return apply_time_limit(TankEnv(), 20)


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_custom_abstraction_removes_noise_and_is_required_after_load(learner_class, tmp_path):
    env = make_whirlpool(noise=0.05)
    learner = learner_class(env, abstraction=np.rint, seed=0).learn(10_000)
    assert learner.front().values.tolist() == WHIRLPOOL_FRONT
    learner.graph.validate()
    path = tmp_path / "learner.pg"
    learner.save(path)
    with pytest.raises(pg.InputError, match="abstraction"):
        pg.load(path).front()[0].act([0, 0])
    assert_returns_equal_values(pg.load(path, abstraction=np.rint).front(), env)


def test_lossless_abstraction_finds_non_convex_points():
    env = mo_gym.make("deep-sea-treasure-concave-v0")
    front = pg.NonStationaryLearner(env, abstraction=tuple, seed=0).learn(20_000).front()
    assert_same_points(front.values, CONCAVE_TREASURE_FRONT)


def test_lossy_abstraction_reports_realized_returns():
    env = mo_gym.make("deep-sea-treasure-concave-v0")
    learner = pg.NonStationaryLearner(env, abstraction=lambda position: position // 3, seed=0)
    front = learner.learn(20_000).front()
    assert len(front) > 0
    assert_returns_equal_values(front, env)


def test_episodic_grid_values_match_independent_rollouts():
    learner = pg.NonStationaryLearner(make_tank_env(), seed=0).learn(20_000)
    front = learner.front()
    assert learner.steps == 20_000
    assert np.ptp(front.values, axis=0).min() > 10
    for policy in front:
        # Returns have standard deviations up to 3, and a value is the mean of 10 or more.
        assert_mean_return(policy, make_tank_env(), policy.value, 50, tolerance=2)
        assert 0 < np.ptp(policy.interval, axis=0).max() < 10


def test_continuing_grid_values_match_independent_rollouts():
    learner = pg.NonStationaryLearner(make_tank_env(), continuing=True, seed=0).learn(20_000)
    front = learner.front()
    assert learner.steps == 20_000
    assert np.ptp(front.values, axis=0).min() > 0.5
    env = TankEnv()
    env.reset(seed=1)
    for policy in front:
        mean_reward, _ = run_continuing(policy, env, 2000)
        assert mean_reward == pytest.approx(policy.value, abs=0.15)
        assert np.ptp(policy.interval, axis=0).max() < 0.5


@pytest.mark.parametrize("continuing", [False, True])
def test_loaded_grid_learner_resumes_like_original(continuing, tmp_path):
    learner = pg.NonStationaryLearner(make_tank_env(), continuing=continuing, seed=0).learn(8_000)
    front = learner.front()
    learner.save(tmp_path / "learner.pg")
    loaded = pg.load(tmp_path / "learner.pg", make_tank_env())
    assert loaded.front().to_json() == front.to_json()
    assert loaded.graph.q_table() == learner.graph.q_table()
    assert loaded.front()[-1].act([99.0]) == front[-1].act([99.0])

    resumed_front = loaded.learn(3000).front()
    assert loaded.steps == 11_000
    assert resumed_front.to_json() == learner.learn(3000).front().to_json()
    assert resumed_front.to_json() != front.to_json()


def test_grid_learner_rejects_front_from_other_state():
    learner = pg.NonStationaryLearner(apply_time_limit(TankEnv(), 5), seed=0).learn(900)
    with pytest.raises(pg.InputError, match="state"):
        learner.front(state=[1.0])


def test_front_is_empty_before_monte_carlo_validation():
    front = pg.NonStationaryLearner(apply_time_limit(TankEnv(), 5), seed=0).learn(100).front()
    assert len(front) == 0
    assert "learn" in repr(front).lower()


def test_mountain_car_policy_reaches_goal():
    env = mo_gym.make("mo-mountaincar-v0")
    front = pg.NonStationaryLearner(env, seed=0).learn(80_000).front()
    policy = front.select(weights=[1, 0, 0])
    episode_lengths = -sample_returns(policy, env, 30)[:, 0]
    # An episode that does not reach the goal is truncated at 200 steps.
    assert np.mean(episode_lengths < 200) >= 0.9
    assert episode_lengths.mean() == pytest.approx(-policy.value[0], rel=0.15)
