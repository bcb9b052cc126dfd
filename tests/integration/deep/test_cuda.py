"""The deep learners train on a GPU, and their files move between devices."""

import mo_gymnasium as mo_gym
import numpy as np
import pytest
import torch

import policygraph as pg
from policygraph.envs.machine import Machine
from policygraph.learners.deep import WAEMDP, DeepSettings, SegmentGNN, collect, latent_values
from policygraph.testing.environments import TreasureEnv
from tests.support.assertions import assert_same_points
from tests.support.certificates import find_violated_bounds
from tests.support.environments import TableEnv, ThrottleEnv
from tests.support.mdps import LOTTERY_MDP
from tests.support.networks import get_flat_parameters
from tests.support.one_step_environments import DialEnv, SignalEnv
from tests.support.rollouts import run_continuing, run_each_policy, run_episode
from tests.support.segment_graphs import make_segment_graph
from tests.support.whirlpool import (
    FAVORABLE_WHIRLPOOL_KWARGS,
    RIGHT,
    WHIRLPOOL_CELLS,
    WHIRLPOOL_KWARGS,
    make_whirlpool,
)

TD_LEARNER_CLASSES = [pg.ColorActorCritic, pg.ReturnActorCritic]

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")


@pytest.mark.parametrize("copy_count", [1, 4])
def test_pcn_front_equals_published_front(copy_count):
    env = mo_gym.make("fruit-tree-v0", depth=5)
    learner = pg.PCN(env, seed=0, copies=copy_count, device="cuda").learn(2_500)
    assert get_flat_parameters(learner).is_cuda
    assert_same_points(run_each_policy(learner.front(), env), env.unwrapped.pareto_front(1.0))


def test_wae_pcn_values_and_certifies_stochastic_policy():
    env = make_whirlpool(**FAVORABLE_WHIRLPOOL_KWARGS)
    learner = pg.WAEPCN(env, seed=0, device="cuda").learn(4_000)
    assert_same_points(learner.front().values, [[-2, 2.4], [-1, 1]], tolerance=0.1)
    certificate = learner.certify(learner.front()[0], env, episodes=500)
    assert find_violated_bounds(certificate, np.array([-2, 2.4]), 0.8) == []
    learner.graph.validate()


def test_wae_pcn_paper_settings_prefer_highest_expected_return():
    settings = DeepSettings.paper(warm_up=500)
    learner = pg.WAEPCN(TableEnv(LOTTERY_MDP), seed=0, settings=settings, device="cuda")
    assert [policy.act(0) for policy in learner.learn(3_000).front()] == [0]


def test_wae_mdp_reconstructs_states_and_values():
    transitions = collect(make_whirlpool(**WHIRLPOOL_KWARGS), 4_000, seed=0)
    model = WAEMDP(2, 4, 2, seed=0, device="cuda").fit(transitions, 400)
    start = model.encode(WHIRLPOOL_CELLS[0])
    assert model.decode(start)[0] == pytest.approx(WHIRLPOOL_CELLS[0], abs=0.2)
    values, _ = latent_values(model, start, 20, policy=lambda codes: np.full(len(codes), RIGHT))
    assert values[0] == pytest.approx([-2, 1], abs=0.3)


@pytest.mark.parametrize("learner_class", [pg.PCN, pg.WAEPCN])
def test_seed_determines_parameters_without_global_state(learner_class):
    global_rng_state = torch.cuda.get_rng_state()
    first = learner_class(make_whirlpool(), seed=0, device="cuda").learn(600)
    second = learner_class(make_whirlpool(), seed=0, device="cuda").learn(600)
    assert torch.equal(get_flat_parameters(first), get_flat_parameters(second))
    assert torch.equal(torch.cuda.get_rng_state(), global_rng_state)


@pytest.mark.parametrize("learner_class", [pg.PCN, pg.WAEPCN])
@pytest.mark.parametrize(("save_device", "load_device"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_file_loads_and_resumes_on_other_device(learner_class, save_device, load_device, tmp_path):
    original = learner_class(ThrottleEnv(), seed=0, device=save_device).learn(600)
    original.save(tmp_path / "learner.pg")
    loaded = pg.load(tmp_path / "learner.pg", ThrottleEnv(), device=load_device)
    returns = np.array(run_each_policy(loaded.front(), ThrottleEnv()))
    assert returns == pytest.approx(original.front().values, abs=1e-4)
    parameters = get_flat_parameters(loaded.learn(600))
    assert parameters.device.type == load_device
    assert not torch.equal(parameters.cpu(), get_flat_parameters(original).cpu())
    # Rounding differences between devices must not be treated as stochastic returns.
    for policy in loaded.front():
        if policy.runs > 1:
            assert np.array_equal(*policy.interval)


@pytest.mark.parametrize("learner_class", TD_LEARNER_CLASSES)
@pytest.mark.parametrize(("save_device", "load_device"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_td_file_runs_and_resumes_on_other_device(
    learner_class, save_device, load_device, tmp_path
):
    learner_class(TreasureEnv(), seed=0, device=save_device).learn(500).save(tmp_path / "td.pg")
    loaded = pg.load(tmp_path / "td.pg", TreasureEnv(), device=load_device)
    assert_same_points(run_each_policy(loaded.front(), TreasureEnv()), TreasureEnv.FRONT)
    assert loaded.learn(100).networks.device.type == load_device


@pytest.mark.parametrize("learner_class", TD_LEARNER_CLASSES)
def test_td_policy_file_with_continuous_actions_runs_on_the_cpu(learner_class, tmp_path):
    policy = learner_class(DialEnv(), seed=0, device="cuda").learn(500).front()[-1]
    policy.save(tmp_path / "policy.pg")
    episode_return = run_episode(pg.load_policy(tmp_path / "policy.pg"), DialEnv())
    assert episode_return == pytest.approx(policy.value, abs=1e-3)
    assert episode_return[0] > 0.5


@pytest.mark.parametrize("learner_class", TD_LEARNER_CLASSES)
def test_td_learner_reads_images(learner_class):
    policy = learner_class(SignalEnv(), seed=0, device="cuda").learn(300).front()[-1]
    assert [run_episode(policy, SignalEnv()).tolist() for _ in range(10)] == [[1, 1]] * 10


@pytest.mark.parametrize("learner_class", TD_LEARNER_CLASSES)
def test_td_learner_earns_its_gain(learner_class):
    learner = learner_class(Machine(), continuing=True, seed=0, device="cuda").learn(2_000)
    policy = learner.front()[-1]
    assert run_continuing(policy, Machine(), 600)[0] == pytest.approx(policy.value, abs=0.1)


def test_segment_gnn_predicts_the_same_returns_on_each_device():
    graphs = [make_segment_graph(seed, 8, "episodic") for seed in range(4)]
    expected, actual = (
        SegmentGNN(seed=0, device=device).fit(graphs, updates=5).predict(graphs[0]).returns
        for device in ("cpu", "cuda")
    )
    assert actual == pytest.approx(expected, rel=1e-2, abs=1e-2)
