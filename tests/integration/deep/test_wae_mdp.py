"""The WAE-MDP as a standalone model, and latent value iteration."""

import numpy as np
import pytest
import torch

import policygraph as pg
from policygraph.learners.deep import WAEMDP, DivergenceError, WAESettings, collect, latent_values
from tests.support.whirlpool import DOWN, RIGHT, WHIRLPOOL_CELLS, WHIRLPOOL_KWARGS, make_whirlpool


@pytest.fixture(scope="module")
def transitions():
    rng = np.random.default_rng(0)
    env = make_whirlpool(**WHIRLPOOL_KWARGS)
    return collect(env, 4_000, lambda _: min(rng.integers(6), RIGHT), seed=0)


@pytest.fixture(scope="module")
def model(transitions):
    return WAEMDP(2, 4, 2, seed=0).fit(transitions, 400)


def test_codes_distinguish_and_reconstruct_states(model):
    codes = model.encode(WHIRLPOOL_CELLS[:2])
    assert codes[0] != codes[1]
    assert model.decode(codes) == pytest.approx(WHIRLPOOL_CELLS[:2], abs=0.2)


@pytest.mark.parametrize(("use_counts", "tolerance"), [(True, 0.1), (False, 0.25)])
@pytest.mark.parametrize(
    ("action", "gamma", "expected"),
    [(DOWN, 1, [-1, 1]), (RIGHT, 1, [-2, 1]), (RIGHT, 0.5, [-1.5, 0.5])],
)
def test_latent_values_match_true_values(
    model, transitions, use_counts, tolerance, action, gamma, expected
):
    values, _ = latent_values(
        model,
        model.encode(WHIRLPOOL_CELLS[0]),
        20,
        gamma=gamma,
        policy=lambda codes: np.full(len(codes), action),
        counts=transitions if use_counts else None,
    )
    assert values[0] == pytest.approx(expected, abs=tolerance)


def test_wasserstein_objective_reduces_local_losses(transitions):
    validation_transitions = collect(make_whirlpool(**WHIRLPOOL_KWARGS), 1_000, seed=1)
    model = WAEMDP(2, 4, 2, settings=WAESettings.paper(bits=4), seed=0)
    initial_losses = model.fit(transitions, 1).local_losses(validation_transitions)
    final_losses = model.fit(transitions, 250).local_losses(validation_transitions)
    assert final_losses.transition < 0.5 * initial_losses.transition
    assert final_losses.reward < 0.5 * initial_losses.reward


def test_divergent_fit_restores_parameters(transitions):
    model = WAEMDP(2, 4, 2, settings=WAESettings(learning_rate=1e9), seed=0)
    initial_parameters = [parameter.clone() for parameter in model.parameters()]
    with pytest.raises(DivergenceError, match=r"WAE-MDP.*learning_rate"):
        model.fit(transitions, 20)
    assert all(map(torch.equal, initial_parameters, model.parameters(), strict=True))


def test_fit_rejects_data_of_different_shape(transitions):
    with pytest.raises(pg.InputError, match=r"WAEMDP\("):
        WAEMDP(3, 4, 2).fit(transitions)
