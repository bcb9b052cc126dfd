"""WAE-PCN ranks policies by expected return, and its certificates hold."""

import numpy as np
import pytest

import policygraph as pg
from policygraph.learners.deep import DeepSettings
from tests.support.assertions import assert_interval_contains, assert_same_points
from tests.support.certificates import (
    compute_value_and_reach,
    find_violated_bounds,
    is_value_bound_valid,
)
from tests.support.environments import TableEnv, apply_time_limit
from tests.support.mdps import LOTTERY_MDP, make_random_mdp
from tests.support.whirlpool import (
    FAVORABLE_WHIRLPOOL_KWARGS,
    WHIRLPOOL_FRONT,
    compute_whirlpool_front,
    compute_whirlpool_value,
    make_whirlpool,
)


@pytest.fixture(scope="module")
def trained_wae_pcn():
    return pg.WAEPCN(make_whirlpool(**FAVORABLE_WHIRLPOOL_KWARGS), seed=0).learn(4_000)


@pytest.fixture
def env():
    return make_whirlpool(**FAVORABLE_WHIRLPOOL_KWARGS)


def test_unlikely_jackpot_is_discarded_by_expected_return():
    learner = pg.WAEPCN(make_whirlpool(), seed=0).learn(15_000)
    front = learner.front()
    assert front.values.tolist() == WHIRLPOOL_FRONT
    assert [compute_whirlpool_value(policy, {}).tolist() for policy in front] == WHIRLPOOL_FRONT
    assert [(policy.source, policy.reach) for policy in front] == [("latent model", 1)] * 3
    # The jackpot's expected prize is 0.5. It may be a target again while a new path is evaluated.
    assert max(policy.value[1] for policy in learner.policies()) == 3
    assert all(state.startswith("z") for state in learner.graph)
    learner.graph.validate()


def test_front_is_found_under_observation_noise():
    env_kwargs = {"layout": ["S..", "1.W", "#2J"], "noise": 0.1}
    learner = pg.WAEPCN(make_whirlpool(**env_kwargs), seed=0).learn(6_000)
    front = learner.front()
    true_values = [compute_whirlpool_value(policy, env_kwargs, 30) for policy in front]
    assert_same_points(true_values, [[-3, 2], [-1, 1]], tolerance=0.1)
    assert_same_points(front.values, true_values, tolerance=0.1)
    learner.graph.validate()


def test_nondominated_stochastic_policy_stays_on_front(trained_wae_pcn):
    front = trained_wae_pcn.front()
    assert_same_points(front.values, [[-2, 2.4], [-1, 1]], tolerance=0.1)
    policy = front[0]
    assert policy.target.tolist() == [-2, 3]
    assert policy.source == "runs"
    assert policy.model_value.tolist() == policy.latent_value.tolist()
    assert policy.model_value == pytest.approx([-2, 2.4], abs=0.1)
    assert policy.reach == pytest.approx(0.8, abs=0.04)
    probabilities = sorted(edge["probability"] for *_, edge in policy.edges())
    assert probabilities == pytest.approx([0.2, 0.8, 1], abs=0.04)
    trained_wae_pcn.graph.validate()


@pytest.mark.parametrize("odds", [0.42, 0.58])
def test_close_expected_returns_are_ranked_correctly(odds):
    env_kwargs = {"layout": ["S.W.", "a##J"], "prizes": {"a": 2}, "jackpot": 4, "odds": odds}
    front = pg.WAEPCN(make_whirlpool(**env_kwargs), seed=0).learn(12_000).front()
    assert_same_points(front.values, compute_whirlpool_front(**env_kwargs), tolerance=0.15)


def test_paper_settings_prefer_highest_expected_return():
    settings = DeepSettings.paper(warm_up=500)
    learner = pg.WAEPCN(TableEnv(LOTTERY_MDP), seed=0, settings=settings).learn(3_000)
    (policy,) = learner.front()
    assert policy.act(0) == 0
    assert policy.value == pytest.approx([1], abs=0.3)
    learner.graph.validate()


def test_certificate_of_deterministic_policy_is_tight_and_marks_vacuous_bound(trained_wae_pcn, env):
    certificate = trained_wae_pcn.certify(trained_wae_pcn.front()[1], env, episodes=3_000)
    assert trained_wae_pcn.steps == 4_000
    assert certificate.reward_loss.estimate == 0
    assert certificate.transition_loss.estimate == 0
    assert 0 < certificate.episodic_reach_bound.at_most < 0.005
    assert all(0 < bound.at_most < 0.2 for bound in certificate.episodic_bounds)
    assert certificate.value_bound.vacuous
    assert "vacuous" in repr(certificate)


def test_certificate_losses_match_analytic_values(trained_wae_pcn, env):
    policy = trained_wae_pcn.front()[0]
    certificate = trained_wae_pcn.certify(policy, env, gamma=0.5, episodes=3_000)
    # One of the two steps is stochastic. Its transition loss is 1 - 0.8^2 - 0.2^2 = 0.32, and its
    # reward loss is 2 * 0.8 * 0.2 * 3 = 0.96.
    assert certificate.transition_loss.estimate == pytest.approx(0.32 / 2, abs=0.02)
    assert certificate.reward_loss.estimate == pytest.approx(0.96 / 2, abs=0.04)
    assert certificate.discounted_value == pytest.approx([-1.5, 1.2], abs=0.05)
    assert certificate.reach_bound.at_most == pytest.approx(certificate.transition_loss.at_most)
    assert certificate.corollary((0.5, 0.25))[0].at_most == 6 * certificate.value_bound.at_most
    assert find_violated_bounds(certificate, np.array([-2, 2.4]), 0.8) == []


def test_certify_detects_changed_dynamics(trained_wae_pcn):
    changed_env = make_whirlpool(**FAVORABLE_WHIRLPOOL_KWARGS | {"odds": 0.2})
    certificate = trained_wae_pcn.certify(trained_wae_pcn.front()[0], changed_env, episodes=2_000)
    assert certificate.value_interval.high[1] < certificate.promised[1]
    assert find_violated_bounds(certificate, np.array([-2, 0.6]), 0.2) == []
    assert "value_interval" in find_violated_bounds(certificate, np.array([-2, 2.4]), 0.8)


def test_intervals_and_certificates_hold_on_random_mdp():
    horizon = 3
    mdp = make_random_mdp(1, 4, 2, 2, max_outcome_count=3)
    env = apply_time_limit(TableEnv(mdp), horizon)
    learner = pg.WAEPCN(env, seed=0).learn(4_000)
    assert len(learner.front()) > 1
    for policy in learner.front():
        true_value, true_reach = compute_value_and_reach(policy, mdp, horizon)
        assert_interval_contains(policy, true_value)
        certificate = learner.certify(policy, env, gamma=0.5, episodes=300)
        assert is_value_bound_valid(certificate, policy, mdp, horizon)
        assert find_violated_bounds(certificate, true_value, true_reach) == []
    learner.graph.validate()


@pytest.mark.parametrize(
    ("parameter_name", "value"),
    [("gamma", 1), ("confidence", 95), ("episodes", 0), ("reward_bounds", [[0, 0], [1, 1]])],
)
def test_certify_rejects_invalid_argument(trained_wae_pcn, env, parameter_name, value):
    kwargs = {"episodes": 9} | {parameter_name: value}
    with pytest.raises(pg.InputError, match=parameter_name):
        trained_wae_pcn.certify(trained_wae_pcn.front()[0], env, **kwargs)


def test_certify_rejects_policy_without_latent_model(trained_wae_pcn, env):
    tabular_policy = pg.NonStationaryLearner(env, seed=0).learn(200).front()[0]
    with pytest.raises(pg.InputError, match="latent model"):
        trained_wae_pcn.certify(tabular_policy, env)
