"""The policy graph as a NetworkX graph, and its invariants."""

import copy
import pickle

import mo_gymnasium as mo_gym
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import policygraph as pg
from tests.support.assertions import assert_returns_equal_values
from tests.support.environments import TableEnv, apply_time_limit
from tests.support.learners import TABULAR_LEARNERS, get_fronts, train_learner
from tests.support.mdps import (
    REWARD_RANGES,
    make_deterministic_mdp,
    make_random_mdp,
    select_reward_signs,
)
from tests.support.rollouts import run_continuing


@pytest.fixture(scope="module")
def treasure_graph():
    """Return a graph that tests share, so they modify only copies."""
    return train_learner(pg.NonStationaryLearner, "episodic", 500).graph


def find_edge_attributes(graph, *, terminated):
    return next(edge for *_, edge in graph.edges(data=True) if edge["terminated"] == terminated)


def test_networkx_algorithms_read_graph(treasure_graph):
    assert isinstance(treasure_graph, nx.MultiDiGraph)
    assert treasure_graph.number_of_edges() == len(list(treasure_graph.edges)) > 100
    assert nx.shortest_path_length(treasure_graph, (0, 0), (10, 9)) == 19
    assert len(nx.descendants(treasure_graph, (0, 0))) > 30
    assert treasure_graph.reverse().has_edge((1, 0), (0, 0))
    assert treasure_graph.subgraph([(0, 0), (1, 0)]).number_of_edges() == 1


@pytest.mark.parametrize(
    "copy_graph",
    [
        pytest.param(lambda graph: graph.copy(), id="copy"),
        pytest.param(copy.deepcopy, id="deepcopy"),
        pytest.param(lambda graph: pickle.loads(pickle.dumps(graph)), id="pickle"),
    ],
)
def test_graph_copy_has_same_q_table(treasure_graph, copy_graph):
    graph_copy = copy_graph(treasure_graph)
    assert graph_copy.q_table() == treasure_graph.q_table()
    graph_copy.validate()


def test_graph_reference_reflects_later_learning():
    learner = pg.NonStationaryLearner(mo_gym.make("deep-sea-treasure-v0"), seed=0)
    graph = learner.graph
    model = learner.model
    assert len(graph) == len(graph.edges) == len(model.edges) == 0
    learner.learn(500)
    assert len(graph) == 72
    assert graph.out_degree((0, 0)) == 10
    assert sum(count for *_, count in model.edges(data="count")) == 500


@pytest.mark.parametrize(
    ("corruption", "pattern"),
    [
        ({"value": (99.0, 0.0)}, "reward"),
        ({"length": 99.0}, "length|steps"),
        ({"probability": 0.5}, "sum to"),
        ({"next_color": 10**6}, "dangling"),
        ({"next_color": None}, "stops|successor"),
        ({"terminated": True}, "terminat"),
    ],
)
def test_validate_detects_corrupt_edge(treasure_graph, corruption, pattern):
    graph = treasure_graph.copy()
    graph.validate()
    find_edge_attributes(graph, terminated=False).update(corruption)
    with pytest.raises(pg.InvalidGraphError, match=pattern):
        graph.validate()


def test_validate_detects_duplicate_color(treasure_graph):
    graph = treasure_graph.copy()
    color = find_edge_attributes(graph, terminated=True)["color"]
    find_edge_attributes(graph, terminated=False)["color"] = color
    with pytest.raises(pg.InvalidGraphError, match=r"shares.*color"):
        graph.validate()


def test_validate_detects_removed_successor(treasure_graph):
    graph = treasure_graph.copy()
    graph.remove_node((10, 9))
    with pytest.raises(pg.InvalidGraphError, match="dangling"):
        graph.validate()


def test_validate_detects_wrong_cycle_value():
    mdp = make_deterministic_mdp({0: [(0, (1, 2))]})
    graph = pg.StationaryLearner.from_table(mdp, 0, continuing=True).graph.copy()
    find_edge_attributes(graph, terminated=False)["value"] = (1.0, 3.0)
    with pytest.raises(pg.InvalidGraphError, match="cycle"):
        graph.validate()


def assert_policy_is_well_formed(policy, front, reward_signs, is_undiscounted_sum):
    """Check the first actions and the bounds that hold however few samples there are."""
    assert np.isfinite(policy.interval).all()
    assert "nan" not in repr(policy)
    for state, action, _ in policy.first_entries():
        policy.reset()
        assert policy.act(state) == action
    # `length` belongs to the training model, so it bounds no held-out value.
    if is_undiscounted_sum and np.array_equal(policy.value, policy.model_value):
        low, high = REWARD_RANGES[reward_signs]
        # A step into an unexplored state is charged for the whole remaining episode.
        is_pessimistic = "unexplored" in repr(front)
        assert is_pessimistic or (policy.rate >= low - 1e-6).all()
        assert (policy.rate <= high + 1e-6).all()


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    learner_class=st.sampled_from(TABULAR_LEARNERS),
    continuing=st.booleans(),
    max_outcome_count=st.integers(1, 2),
    start=st.sampled_from([0, {0: 0.6, 3: 0.4}]),
    time_limit=st.sampled_from([None, 1, 4]),
    gamma=st.sampled_from([1.0, 1.0, 0.5]),
    use_paper_settings=st.booleans(),
)
def test_graph_and_policies_are_valid_after_any_step_count(
    seed, learner_class, continuing, max_outcome_count, start, time_limit, gamma, use_paper_settings
):
    reward_signs = select_reward_signs(seed) if time_limit or continuing else "negative"
    mdp = make_random_mdp(
        seed, 5, 2, 1 + seed % 3, max_outcome_count=max_outcome_count, reward_signs=reward_signs
    )
    env = apply_time_limit(TableEnv(mdp, start), time_limit)
    learner = learner_class(
        env,
        continuing=continuing,
        max_length=3 if continuing or gamma < 1 else None,
        gamma=1.0 if continuing else gamma,
        seed=seed,
        settings=pg.Settings.paper() if use_paper_settings else None,
    )
    is_deterministic = max_outcome_count == 1 and start == 0
    for step_count in 0, 1, 1, 2, 3, 5, 30:
        fronts = get_fronts(learner.learn(step_count))
        learner.graph.validate()
        for front in fronts:
            for policy in front[:2]:
                assert_policy_is_well_formed(policy, front, reward_signs, continuing or gamma == 1)
        for policy in fronts[0][:2] if is_deterministic else []:
            assert np.array_equal(*policy.interval)
            if continuing:
                mean_reward, _ = run_continuing(policy, TableEnv(mdp), 240)
                assert mean_reward == pytest.approx(policy.value, abs=0.15)
            else:
                assert_returns_equal_values([policy], env, gamma, policy.horizon)
    assert learner.steps == 42
