"""Observation spaces, action spaces and action masks of the tabular learners."""

import gymnasium as gym
import numpy as np
import pytest

import policygraph as pg
from tests.support.environments import (
    CHAIN_ACTIONS,
    CHAIN_FRONT,
    CHAIN_OBSERVATIONS,
    ChainEnv,
    DiagonalActionMask,
    TableEnv,
    TankEnv,
    apply_time_limit,
)
from tests.support.learners import TABULAR_LEARNERS
from tests.support.mdps import make_deterministic_mdp
from tests.support.rollouts import run_episode


class ActionRecorderEnv(gym.Env):
    """One-step episodes with the reward (sum, -sum) of the action's components."""

    observation_space = gym.spaces.Discrete(2)

    def __init__(self, action_space, info=None):
        self.action_space = action_space
        self.info = info or {}
        self.actions = set()

    def reset(self, *, seed=None, options=None):
        return 0, self.info

    def step(self, action):
        assert self.action_space.contains(action)
        self.actions.add(tuple(action.tolist()))
        return 1, [action.sum(), -action.sum()], True, False, {}


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
@pytest.mark.parametrize(
    ("observation_kind", "action_kind"),
    [(kind, "shifted") for kind in CHAIN_OBSERVATIONS]
    + [("int", kind) for kind in CHAIN_ACTIONS if kind != "shifted"],
)
def test_front_is_independent_of_space_and_survives_saving(
    learner_class, observation_kind, action_kind, tmp_path
):
    env = ChainEnv(observation_kind, action_kind)
    original = learner_class(env, seed=0).learn(200)
    path = tmp_path / "learner.pg"
    original.save(path)
    for learner in original, pg.load(path), pg.load(path, env).learn(9):
        assert [run_episode(policy, env).tolist() for policy in learner.front()] == CHAIN_FRONT
        assert learner.front().values.tolist() == CHAIN_FRONT
        assert learner.front(state=env.encode_position(4)).values.tolist() == [[4, -1]]
        assert learner.graph.q_table() == original.graph.q_table()
        assert len(learner.graph) == 4


@pytest.mark.parametrize("observation_kind", CHAIN_OBSERVATIONS)
def test_cypher_state_names_are_distinct(observation_kind):
    graph = pg.NonStationaryLearner(ChainEnv(observation_kind), seed=0).learn(200).graph
    assert graph.query("MATCH (s:State) RETURN count(DISTINCT s.name) AS n") == [{"n": 4}]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(b"\x00\xff", b"\x00", id="bytes"),
        pytest.param([1, [2, 3]], [1, [2, 4]], id="list"),
        pytest.param(frozenset({1, "a"}), frozenset({(1, 2)}), id="frozenset"),
        pytest.param((b"a", frozenset({2})), (b"a", frozenset()), id="nested"),
    ],
)
def test_container_states_and_actions_survive_saving(first, second, tmp_path):
    steps = [(first, second, [1, 0], second, False), (second, first, [0, 2], "end", True)]
    learner = pg.NonStationaryLearner(None).observe_all(steps)
    learner.save(tmp_path / "learner.pg")
    loaded = pg.load(tmp_path / "learner.pg")
    assert list(loaded.graph) == list(learner.graph)
    (policy,) = loaded.front()
    assert policy.value.tolist() == [1, 2]
    actions = [policy.act(first), policy.act(second)]
    assert actions == [second, first]
    assert [type(action) for action in actions] == [type(second), type(first)]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0, 1, [0, 0.25, 0.5, 0.75, 1]),
        (2, np.inf, [2, 3, 5, 12, 32, 102, 302]),
        (-np.inf, 2, [-298, -98, -28, -8, -1, 1, 2]),
        (-np.inf, np.inf, [-100, -10, -1, 0, 1, 10, 100]),
    ],
)
def test_default_action_grid_spans_box(low, high, expected):
    env = ActionRecorderEnv(gym.spaces.Box(low, high, (1,)))
    front = pg.NonStationaryLearner(env, seed=0).learn(300).front()
    assert sorted(env.actions) == [(action,) for action in expected]
    assert front.values[[0, -1], 0].tolist() == [expected[0], expected[-1]]


def test_actions_argument_replaces_default_grid():
    env = apply_time_limit(TankEnv(), 5)
    model = pg.NonStationaryLearner(env, actions=[0, 0.5], seed=0).learn(900).model
    assert {action for *_, action in model.edges(data="action")} == {(0,), (0.5,)}


def test_actions_outside_space_are_rejected():
    with pytest.raises(pg.InputError, match=r"actions.*Box"):
        pg.NonStationaryLearner(TankEnv(), actions=[7])


def test_multi_discrete_mask_restricts_each_component():
    mask = (np.array([0, 1], "i1"), np.array([1, 0, 1], "i1"))
    env = ActionRecorderEnv(gym.spaces.MultiDiscrete([2, 3]), {"action_mask": mask})
    front = pg.NonStationaryLearner(env, seed=0).learn(50).front()
    assert env.actions == {(1, 0), (1, 2)}
    assert front.values.tolist() == [[1, -1], [3, -3]]
    assert front.untried == 0


@pytest.mark.parametrize("settings", [pg.Settings(), pg.Settings.paper()], ids=["default", "paper"])
def test_masked_actions_are_not_counted_as_untried(settings):
    mdp = make_deterministic_mdp(
        {0: [(1, (1, 0)), (1, (9, 9))], 1: [(0, (9, 9)), (2, (0, 1), True)]}
    )
    learner = pg.NonStationaryLearner(DiagonalActionMask(TableEnv(mdp)), seed=0, settings=settings)
    front = learner.learn(3000).front()
    assert front.values.tolist() == [[1, 1]]
    assert front.untried == 0


def test_nan_observation_is_rejected():
    env = TankEnv()
    env.step = lambda _: (np.array([np.nan]), [0, 0], False, False, {})
    with pytest.raises(pg.InputError, match=r"(?i)nan"):
        pg.NonStationaryLearner(env, seed=0).learn(5)


def test_image_observation_requires_abstraction():
    env = TankEnv()
    env.observation_space = gym.spaces.Box(0, 255, (480, 480, 3), np.uint8)
    with pytest.raises(pg.InputError, match="abstraction"):
        pg.NonStationaryLearner(env)
