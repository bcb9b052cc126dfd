"""PCN finds known fronts, and reports the returns that its policies realize."""

import mo_gymnasium as mo_gym
import pytest

import policygraph as pg
from policygraph.learners.deep import DeepSettings
from tests.support.assertions import (
    assert_interval_contains,
    assert_returns_equal_values,
    assert_same_points,
)
from tests.support.environments import CHAIN_FRONT, CHAIN_STEP_COUNT, ChainEnv, TableEnv
from tests.support.mdps import LOTTERY_MDP
from tests.support.whirlpool import WHIRLPOOL_FRONT, compute_whirlpool_value, make_whirlpool


@pytest.mark.parametrize(
    ("env_id", "env_kwargs", "step_count", "copy_count"),
    [
        pytest.param("deep-sea-treasure-concave-v0", {}, 8_000, 1, id="deep_sea_treasure"),
        pytest.param("fruit-tree-v0", {"depth": 5}, 2_500, 4, id="fruit_tree"),
    ],
)
def test_front_equals_published_front(env_id, env_kwargs, step_count, copy_count):
    env = mo_gym.make(env_id, **env_kwargs)
    learner = pg.PCN(env, seed=0, copies=copy_count).learn(step_count)
    assert learner.steps == step_count
    assert_same_points(learner.front().values, env.unwrapped.pareto_front(1.0))
    assert_returns_equal_values(learner.front(), env)


def test_jackpot_policy_reports_true_mean_and_is_dominated():
    learner = pg.PCN(make_whirlpool(), seed=0).learn(20_000)
    (policy,) = [policy for policy in learner.policies() if policy.target.tolist() == [-5, 5]]
    assert compute_whirlpool_value(policy, {}).tolist() == [-5, 0.5]
    assert policy.value == pytest.approx([-5, 0.5], abs=0.2)
    assert_interval_contains(policy, [-5, 0.5])
    assert learner.front().values.tolist() == WHIRLPOOL_FRONT


def test_paper_settings_prefer_highest_observed_return():
    settings = DeepSettings.paper(warm_up=200)
    (policy,) = pg.PCN(TableEnv(LOTTERY_MDP), seed=0, settings=settings).learn(2_500).front()
    assert policy.target.tolist() == [5]
    assert policy.act(0) == 1
    assert policy.value == pytest.approx([0.5], abs=0.25)


def test_deterministic_route_is_preferred_for_equal_target():
    risky_outcomes = [(0.8, 2, (1,), True), (0.2, 2, (0,), True)]
    goal_outcomes = [(1, 2, (1,), True)]
    mdp = {
        0: {0: risky_outcomes, 1: [(1, 1, (0,), False)]},
        1: {0: goal_outcomes, 1: goal_outcomes},
    }
    assert pg.PCN(TableEnv(mdp), seed=0).learn(1_500).front().values.tolist() == [[1]]


def test_policy_acts_without_reward_argument():
    env = ChainEnv()
    front = pg.PCN(env, seed=0).learn(CHAIN_STEP_COUNT).front()
    for policy, (expected_reward, _) in zip(front, CHAIN_FRONT, strict=True):
        observation, _ = env.reset()
        terminated = False
        while not terminated:
            observation, reward, terminated, _, _ = env.step(policy.act(observation))
        assert reward[0] == expected_reward
