"""Every name that the manual of release 0.1 shows for PCN and WAE-PCN still works."""

import numpy as np
import pytest

import policygraph as pg
from tests.compatibility.cases import make_small_whirlpool
lazy from policygraph.learners import deep

pytest.importorskip("torch")


def train_learner(learner_class):
    learner = learner_class(
        make_small_whirlpool(),
        objectives=["cost", "prize"],
        seed=0,
        max_length=10,
        copies=2,
        device="cpu",
        settings=deep.DeepSettings(),
    )
    return learner.learn(1000)


@pytest.fixture(scope="module")
def wae_pcn():
    return train_learner(pg.WAEPCN)


def test_divergence_error():
    assert issubclass(deep.DivergenceError, pg.PolicyGraphError)


@pytest.mark.parametrize(
    ("name", "default", "published"),
    [
        ("exploration", "branching", "optimistic"),
        ("warm_up", 0, 5000),
        ("archive", True, False),
        ("latent", "factored", "augmented"),
        ("dynamics", "counts", "network"),
        ("check_values", True, False),
    ],
)
def test_settings_fields(name, default, published):
    assert getattr(deep.DeepSettings(), name) == default
    assert getattr(deep.DeepSettings.paper(), name) == published
    assert getattr(deep.DeepSettings.paper(**{name: default}), name) == default


def test_wae_objective_setting():
    assert deep.DeepSettings().wae.objective == "likelihood"
    assert deep.DeepSettings.paper().wae.objective == "wasserstein"


def test_pcn_policy_attributes(tmp_path):
    train_learner(pg.PCN).save(tmp_path / "pcn.pg")
    learner = pg.load(tmp_path / "pcn.pg", device="cpu")
    policy = learner.front().select(at_least={"cost": -1})
    for vector in [policy.value, policy.target, policy.measured, policy.interval.low]:
        assert vector.tolist() == [-1, 1]
    assert (policy.target_length, policy.source) == (1, "runs")
    assert policy.runs >= 2
    assert 0 < policy.unseen_risk <= 1
    assert [-2, 3] in [policy.target.tolist() for policy in learner.policies()]
    assert learner.graph.number_of_edges() >= 3


def test_wae_pcn_policy_attributes(wae_pcn):
    policy = wae_pcn.front()[-1]
    assert policy.source == "latent model"
    assert policy.latent_value == pytest.approx([-1, 1])
    assert policy.reach == pytest.approx(1)


def test_certificate_fields(wae_pcn):
    certificate = wae_pcn.certify(
        wae_pcn.front()[0],
        make_small_whirlpool(),
        confidence=0.9,
        episodes=200,
        gamma=0.99,
        reward_bounds=[[-1, 0], [0, 3]],
    )
    assert (certificate.confidence, certificate.gamma) == (0.9, 0.99)
    for loss in [certificate.reward_loss, certificate.transition_loss]:
        assert loss.estimate >= 0
        assert loss.error > 0
    assert certificate.value_bound.vacuous
    for bound in [
        certificate.value_bound,
        certificate.reach_bound,
        certificate.episodic_reach_bound,
        *certificate.episodic_bounds,
        *certificate.corollary(),
    ]:
        assert bound.at_most > 0
    # The whirlpool pays 3 with probability 0.8.
    assert certificate.value_interval[0][1] < 2.4 < certificate.value_interval[1][1]
    assert certificate.reach_interval[0] < 0.8 < certificate.reach_interval[1]
    assert certificate.latent_value == pytest.approx([-2, 2.4], abs=0.5)
    assert certificate.latent_reach == pytest.approx(0.8, abs=0.2)


@pytest.mark.parametrize("is_published", [False, True])
def test_standalone_wae_mdp(is_published):
    settings = deep.WAESettings.paper() if is_published else deep.WAESettings()
    data = deep.collect(make_small_whirlpool(), 300, seed=0)
    model = deep.WAEMDP(n_inputs=2, n_actions=4, n_objectives=2, seed=0, settings=settings)
    start = model.fit(data, updates=5).encode([0, 0])
    action = np.array([1])

    assert model.decode(start).shape == (1, 2)
    assert 0 <= model.probability(start, action, start)[0] <= 1
    assert model.outcomes(start, action) is not None
    assert np.isfinite(model.local_losses(data)).all()
    values, reach = deep.latent_values(
        model, start, horizon=2, policy=lambda codes: codes * 0 + 1, counts=data
    )
    assert (values.shape, reach.shape) == ((1, 2), (1,))
