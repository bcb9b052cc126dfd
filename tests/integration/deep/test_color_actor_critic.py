"""ColorActorCritic against known optima, and as a full learner."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv
from torch import nn

import policygraph as pg
from policygraph.envs.machine import Machine
from policygraph.learners.deep import DivergenceError, TDSettings
from policygraph.testing import check_learner
from policygraph.testing.environments import TreasureEnv
from tests.support.assertions import assert_same_points
from tests.support.environments import TableEnv
from tests.support.mdps import make_deterministic_mdp
from tests.support.one_step_environments import DialEnv, SignalEnv
from tests.support.rollouts import run_continuing, run_each_policy, run_episode

SMALL_SETTINGS = TDSettings(hidden=32, batch_size=32, learning_rate=5e-3, target_rate=0.1)
create_learner = functools.partial(pg.ColorActorCritic, seed=0, settings=SMALL_SETTINGS)


class TruncatingEnv(TreasureEnv):
    """Reports `EXIT` as a truncation, except at the first position."""

    def step(self, action):
        is_first = self.position == 0
        observation, reward, is_over, _, info = super().step(action)
        return observation, reward, is_over and is_first, is_over and not is_first, info


def create_extractor(feature_count=8):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Flatten(), nn.LayerNorm(768), nn.Linear(768, feature_count))


def get_colors_by_value(learner):
    return {tuple(p.value): {edge[3]["color"] for edge in p.edges()} for p in learner.front()}


@pytest.fixture(scope="module")
def treasure_learner():
    return create_learner(TreasureEnv(), stationary=True).learn(400)


def test_contract():
    check_learner(create_learner)


def test_discounted_values_equal_literal_returns():
    front = create_learner(TreasureEnv(), gamma=0.5).learn(300).front()
    assert_same_points(front.values, [[1, -1], [3.5, -1.5]])
    assert_same_points([run_episode(p, TreasureEnv(), gamma=0.5) for p in front], front.values)


def test_truncation_before_the_time_limit_ends_the_return():
    env = gym.wrappers.TimeLimit(TruncatingEnv(), 50)
    assert_same_points(create_learner(env).learn(400).front().values, TreasureEnv.FRONT)


def test_continuous_actions_cover_the_front():
    front = create_learner(DialEnv()).learn(600).front()
    returns = np.array(run_each_policy(front, DialEnv()))
    assert returns == pytest.approx(front.values)
    for weight in (0.2, 0.5, 0.6):
        assert (returns @ [weight, 1 - weight]).max() > weight**2 / (4 * (1 - weight)) - 0.01


def test_graph_front_replays_episodes_with_float_observations():
    def make_env():
        return gym.wrappers.TransformObservation(DialEnv(), lambda value: (value + 1) / 3, None)

    front = create_learner(make_env()).learn(100).graph.copy().front()
    assert len(front) > 1
    assert np.array(run_each_policy(front, make_env())) == pytest.approx(front.values)


def test_graph_front_of_images_is_the_measured_one():
    class FixedSignalEnv(SignalEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=0)

    learner = create_learner(FixedSignalEnv()).learn(60)
    assert not learner.is_stochastic
    (policy,) = learner.graph.front()
    assert run_episode(policy, FixedSignalEnv()).tolist() == [1, 1]


def test_short_calls_after_a_long_one_update_the_front():
    learner = create_learner(DialEnv()).learn(600)
    actors = {policy.actor for policy in learner.front()}
    assert {policy.actor for policy in learner.learn(120).learn(120).front()} - actors


def test_continuing_gains_match_the_tabular_learner():
    settings = TDSettings(hidden=32, batch_size=32, learning_rate=5e-3, run_length=40)
    learner = create_learner(Machine(), continuing=True, settings=settings).learn(6_000)
    front = learner.front()
    exact_gains = pg.NonStationaryLearner(Machine(), continuing=True, seed=0).learn(2_000).front()
    weights = pg.metrics.sample_weights(2, 32).T
    losses = (exact_gains.values @ weights).max(axis=0) - (front.values @ weights).max(axis=0)
    assert losses.max() <= 0.02 * np.ptp(exact_gains.values, axis=0).max()
    assert run_continuing(front[-1], Machine(), 600)[0] == pytest.approx(front[-1].value, abs=0.05)
    learner.graph.validate()
    assert front[0].cycles()


@pytest.mark.parametrize("shape", [(16, 16, 3), (1, 16, 200)])
def test_images_get_a_convolutional_network(shape):
    (policy,) = create_learner(SignalEnv(shape)).learn(120).front()
    assert [run_episode(policy, SignalEnv(shape)).tolist() for _ in range(10)] == [[1, 1]] * 10


def test_feature_extractor_is_trained_and_must_be_passed_to_load(tmp_path):
    extractor = create_extractor()
    learner = create_learner(SignalEnv(), feature_extractor=extractor).learn(120)
    assert torch.equal(extractor[2].weight, create_extractor()[2].weight)
    assert not torch.equal(extractor[2].weight, learner.get_actor().features.extractor[2].weight)
    path = tmp_path / "signal.pg"
    learner.save(path)
    (policy,) = pg.load(path, feature_extractor=create_extractor()).front()
    assert [run_episode(policy, SignalEnv()).tolist() for _ in range(10)] == [[1, 1]] * 10
    with pytest.raises(pg.InputError, match="feature_extractor of the same architecture"):
        pg.load(path)
    with pytest.raises(pg.InputError, match="does not match the saved weights"):
        pg.load(path, feature_extractor=create_extractor(9))


def test_colors_survive_loading_and_learning(treasure_learner, tmp_path):
    colors = get_colors_by_value(treasure_learner)
    assert [len(policy.segments()) for policy in treasure_learner.front()] == [1, 1, 1]
    treasure_learner.save(tmp_path / "treasure.pg")
    loaded = pg.load(tmp_path / "treasure.pg", TreasureEnv())
    graph = loaded.graph
    assert get_colors_by_value(loaded.learn(100)) == colors
    assert loaded.graph is graph
    assert loaded.stationary


def test_pictures_and_database(treasure_learner, tmp_path):
    pg.viz.draw_segment_forest(treasure_learner.front(), tmp_path / "forest.dot")
    assert "digraph" in (tmp_path / "forest.dot").read_text()
    assert treasure_learner.front()[-1].to_frame()["action"].tolist() == [1, 1, 0]
    with pg.GraphDatabase(tmp_path / "runs") as database:
        database.add_run("treasure", treasure_learner)
        assert_same_points(database.load_run("treasure").front().values, TreasureEnv.FRONT)


def test_sweep_accepts_its_name_and_settings():
    settings = {"small": {"hidden": 8, "max_length": 1}}
    results = pg.sweep("deep-sea-treasure-v0", "color-actor-critic", settings, 1, steps=60, jobs=1)
    assert results.final["steps"].tolist() == [60]


def test_a_few_long_episodes_give_a_front():
    assert create_learner(Machine(), max_length=50).learn(160).front()


class DriftEnv(gym.Env):
    """Moves left or right. With `is_dense` both rewards show the position; else one is constant."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, is_dense):
        self.is_dense = is_dense

    def reset(self, *, seed=None, options=None):
        self.position = 0.0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.position += action - 0.4
        reward = np.array([self.position, -self.position * self.is_dense])
        return np.array([self.position], np.float32), reward, False, False, {}


@pytest.mark.parametrize("is_dense", [False, True])
def test_only_sparse_rewards_cause_returns_to_rare_states(is_dense):
    learner = create_learner(DriftEnv(is_dense), max_length=10).learn(100)
    assert any(learner.select_prefix() for _ in range(20)) != is_dense


def test_values_allow_for_a_horizon_that_alone_ends_episodes():
    mdp = {0: {0: [(1.0, 0, (1.0, 0.0), False)], 1: [(1.0, 0, (0.0, 1.0), False)]}}
    learner = create_learner(TableEnv(mdp), max_length=4).learn(600)
    actor = learner.get_actor()
    observations = actor.to_tensor(learner.observation_encoder.encode(0)[None])
    _, values = actor.predict_returns(actor.features(observations), torch.tensor([[0.9, 0.1]]))
    assert values[0].numpy() * learner.return_scale == pytest.approx([4, 0], abs=0.5)


class DelayedPayoffEnv(gym.Env):
    """The last of 4 steps pays the mean action, and is truncated. The step index is observed."""

    observation_space = gym.spaces.Box(-4, 4, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.state = np.zeros(2, np.float32)
        return self.state, {}

    def step(self, action):
        self.state = self.state + np.float32([action[0] / 4, 1])
        is_last = self.state[1] == 4
        reward = np.array([self.state[0] * is_last, -(action[0] ** 2) / 4])
        return self.state, reward, False, is_last, {}


def test_observed_step_index_makes_the_horizon_terminal():
    learner = create_learner(DelayedPayoffEnv(), max_length=4).learn(1_500)
    assert learner.buffer.get_column("terminated")[19::4].all()
    actor = learner.get_actor()
    features = actor.features(torch.tensor([[0.5, 3.0]]))
    (action,), (value,) = actor.predict_returns(features, torch.tensor([[0.5, 0.5]]))
    last_reward = [0.5 + action.item() / 4, -(action.item() ** 2) / 4]
    assert value.numpy() * learner.return_scale == pytest.approx(last_reward, abs=0.1)


def test_single_copy_of_a_vector_environment_is_closed():
    closed_envs = []

    class ClosingMachine(Machine):
        def close(self):
            closed_envs.append(self)

    env = MOSyncVectorEnv([ClosingMachine] * 2)
    create_learner(env, continuing=True).learn(10)
    assert len(closed_envs) == 1
    assert closed_envs[0] not in env.envs


def test_callbacks_do_not_change_the_result():
    plain = create_learner(DialEnv()).learn(80)
    observed = create_learner(DialEnv()).learn(80, lambda learner: len(learner.graph) >= 0, every=7)
    assert plain.front().values.tolist() == observed.front().values.tolist()


def test_divergence_lowers_the_learning_rate_and_learning_continues():
    settings = TDSettings(hidden=32, batch_size=32, learning_rate=1e3)
    learner = create_learner(TreasureEnv(), settings=settings).learn(100)
    assert learner.progress.learning_rate_scale < 1
    assert run_each_policy(learner.front(), TreasureEnv()) == learner.front().values.tolist() != []


def test_persistent_divergence_raises_and_keeps_the_front():
    learner = create_learner(TreasureEnv()).learn(100)
    values = learner.front().values
    learner.settings = TDSettings(hidden=32, batch_size=32, learning_rate=1e30)
    with pytest.raises(DivergenceError, match="learning_rate"):
        learner.learn(100)
    assert all((learner.front().values >= value).all(axis=1).any() for value in values)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gamma": 0}, "gamma"),
        ({"gamma": 0.9, "continuing": True}, "undiscounted"),
        ({"stationary": "no"}, "stationary"),
        ({"device": "abacus"}, "device"),
        ({"settings": {}}, "TDSettings"),
        ({"feature_extractor": len}, "torch.nn.Module"),
        ({"feature_extractor": nn.Linear(99, 1)}, r"must map float32 \(2, 5\)"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(pg.InputError, match=message):
        create_learner(TreasureEnv(), **arguments)


def test_deviating_policy_reaches_a_point_inside_the_convex_hull():
    returns = [(0, 10), (4, 4), (10, 0)]
    mdp = make_deterministic_mdp({0: [(1, reward, True) for reward in returns]})
    front = create_learner(TableEnv(mdp)).learn(500).front()
    assert_same_points(run_each_policy(front, TableEnv(mdp)), returns)
