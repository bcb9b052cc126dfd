"""Fixtures that run each contract test once per learner. Only deep learners import torch."""

import functools

import pytest

import policygraph as pg
from tests.support.environments import CHAIN_STEP_COUNT, ChainEnv

CLASS_NAME_BY_LEARNER_NAME = {
    "non-stationary": "NonStationaryLearner",
    "stationary": "StationaryLearner",
    "pcn": "PCN",
    "wae-pcn": "WAEPCN",
    "color-actor-critic": "ColorActorCritic",
    "return-actor-critic": "ReturnActorCritic",
}


@pytest.fixture(params=CLASS_NAME_BY_LEARNER_NAME)
def learner_name(request):
    """Return the learner's name on the command line."""
    return request.param


@pytest.fixture
def learner_class(learner_name):
    return getattr(pg, CLASS_NAME_BY_LEARNER_NAME[learner_name])


@functools.cache
def train_on_chain(learner_class):
    # Linear weights tie on this collinear front, so they reach its inner points only by search.
    step_count = 1_000 if learner_class.__name__ == "ColorActorCritic" else CHAIN_STEP_COUNT
    # The objective names are not in alphabetical order, so that sorting them is detected.
    return learner_class(ChainEnv(), objectives=["zeta", "alpha"], seed=0).learn(step_count)


@pytest.fixture
def shared_learner(learner_class):
    """Return a learner trained on `ChainEnv`. Tests share it, so they must not train it."""
    return train_on_chain(learner_class)


@pytest.fixture
def saved_path(shared_learner, tmp_path):
    path = tmp_path / "chain.pg"
    shared_learner.save(path)
    return path


@pytest.fixture
def loaded_learner(saved_path):
    """Return a private copy of `shared_learner` with its own environment."""
    return pg.load(saved_path, ChainEnv())
