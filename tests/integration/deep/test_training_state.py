"""The deep learners' training state under saving, copying and divergence."""

import copy
from dataclasses import replace

import mo_gymnasium as mo_gym
import numpy as np
import pytest
import torch

import policygraph as pg
from policygraph.learners.deep import DeepSettings, DivergenceError, WAESettings
from tests.support.assertions import assert_returns_equal_values
from tests.support.networks import get_flat_parameters
from tests.support.whirlpool import FAVORABLE_WHIRLPOOL_KWARGS, make_whirlpool


@pytest.mark.parametrize("learner_class", [pg.PCN, pg.WAEPCN])
def test_loaded_learner_resumes_like_original(learner_class, tmp_path):
    original = learner_class(make_whirlpool(), seed=0).learn(200)
    original.save(tmp_path / "learner.pg")
    loaded = pg.load(tmp_path / "learner.pg", make_whirlpool())
    saved_parameters = get_flat_parameters(original)
    global_rng_state = torch.get_rng_state()
    original.learn(500)
    loaded.learn(500)
    assert torch.equal(get_flat_parameters(loaded), get_flat_parameters(original))
    assert not torch.equal(get_flat_parameters(loaded), saved_parameters)
    assert loaded.front().to_json() == original.front().to_json()
    assert torch.equal(torch.get_rng_state(), global_rng_state)


@pytest.mark.parametrize("learner_class", [pg.PCN, pg.WAEPCN])
def test_deep_copy_trains_independently_on_its_own_device(learner_class):
    original = learner_class(make_whirlpool(), seed=0).learn(150)
    learner_copy = copy.deepcopy(original)
    # A tensor created without an explicit device is placed on "meta", where operations fail.
    with torch.device("meta"):
        learner_copy.learn(400)
    assert not torch.equal(get_flat_parameters(learner_copy), get_flat_parameters(original))
    original.learn(400)
    assert torch.equal(get_flat_parameters(learner_copy), get_flat_parameters(original))


def test_divergence_restores_parameters_and_keeps_front():
    env = mo_gym.make("deep-sea-treasure-v0")
    learner = pg.PCN(env, seed=0).learn(300)
    initial_parameters = get_flat_parameters(learner)
    initial_values = learner.front().values.tolist()
    assert len(initial_values) > 1
    learner.settings = replace(learner.settings, learning_rate=1e9)
    with pytest.raises(DivergenceError, match="learning_rate"):
        learner.learn(2_000)
    assert torch.equal(get_flat_parameters(learner), initial_parameters)
    assert learner.front().values.tolist() == initial_values
    assert_returns_equal_values(learner.front(), env)


def test_assigned_settings_take_effect():
    learner = pg.PCN(mo_gym.make("fruit-tree-v0", depth=5), seed=0).learn(600)
    assert len(learner.front()) > 3
    learner.settings = replace(learner.settings, max_policies=3)
    assert len(learner.front()) == 3


@pytest.mark.parametrize(
    ("changes", "name"), [({"hidden": 8}, "hidden"), ({"wae": WAESettings(bits=4)}, "bits")]
)
def test_network_size_changes_only_before_training(changes, name):
    learner = pg.WAEPCN(make_whirlpool(), seed=0)
    learner.settings = DeepSettings(**changes)
    learner.learn(150)
    assert learner.network.hidden_size == learner.settings.hidden
    assert learner.model.settings == learner.settings.wae
    with pytest.raises(pg.InputError, match=f"{name} cannot change"):
        learner.settings = DeepSettings()


def test_graph_object_follows_front_and_old_policy_keeps_its_edges():
    learner = pg.PCN(mo_gym.make("deep-sea-treasure-v0"), seed=0).learn(200)
    graph = learner.graph
    edge_count = graph.number_of_edges()
    policy = learner.front()[0]
    learner.learn(1_500)
    assert learner.graph is graph
    assert graph.number_of_edges() > edge_count
    assert len(policy.edges()) == policy.length
    assert learner.front()[0].first_entries()[0][0] in graph


def test_float64_default_dtype_gives_the_same_front():
    expected = pg.WAEPCN(make_whirlpool(), seed=0).learn(300).front().to_json()
    torch.set_default_dtype(torch.float64)
    try:
        front = pg.WAEPCN(make_whirlpool(), seed=np.int8(0)).learn(300).front()
    finally:
        torch.set_default_dtype(torch.float32)
    assert len(front) > 0
    assert front.to_json() == expected


def test_paper_settings_promise_the_mean_of_all_episodes():
    env = make_whirlpool(**FAVORABLE_WHIRLPOOL_KWARGS)
    policy = pg.PCN(env, seed=0, settings=DeepSettings.paper(warm_up=200)).learn(1_500).front()[0]
    assert policy.value.tolist() == policy.measured.tolist()
    assert policy.estimate.episode_count == policy.runs > 30
