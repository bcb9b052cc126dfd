import networkx as nx
import numpy as np
import pytest
from scipy import sparse

import policygraph as pg
from tests.support.assertions import assert_same_points

LEARNER = pg.NonStationaryLearner
ARRAYS = {
    "state": [0, 0, 0],
    "action": [0, 1, 1],
    "next_state": [1, 1, 2],
    "probability": [1, 0.5, 0.5],
    "reward": [[1, -3], [1, -1], [0, -1]],
    "terminated": [True, True, True],
    "start": 0,
}
FRONT = [[0.5, -1], [1, -3]]


def make_roads(graph_class=nx.DiGraph):
    graph = graph_class()
    graph.add_edge("home", "bridge", minutes=5, toll=3, view=1)
    graph.add_edge("bridge", "work", minutes=5, toll=0, view=0)
    graph.add_edge("home", "work", minutes=30, toll=0, view=4)
    graph.add_edge("home", "dead end", minutes=1, toll=0, view=0)
    return graph


def test_rows_may_come_in_any_order_with_any_integers():
    arrays = {name: ARRAYS[name][::-1] for name in ("probability", "reward", "terminated")}
    front = LEARNER.from_arrays(
        [10**12] * 3, [-7, -7, 40], [5, -1, -1], start=10**12, **arrays
    ).front()
    assert front.values.tolist() == FRONT
    assert [policy.act(np.int64(10**12)) for policy in front] == [-7, 40]


def test_arrays_are_copied():
    arrays = {name: np.array(value, float) for name, value in ARRAYS.items()} | {"start": 0}
    learner = LEARNER.from_arrays(**arrays)
    arrays["reward"] *= 0
    assert learner.front().values.tolist() == FRONT


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"probability": [1, 0.5, 0.4]}, "State 0, action 1: .* sum to 0.9"),
        ({"probability": [1, 1.5, -0.5]}, "least is -0.5"),
        ({"probability": [1, np.nan, 0.5]}, "State 0, action 1"),
        ({"reward": [[1, -3], [1, np.inf], [0, -1]]}, "State 0, action 1: .*finite"),
        ({"reward": [[1, -3], [1, -1]]}, r"reward must have shape \(3, objectives\)"),
        ({"reward": "cost"}, "reward must be numeric"),
        ({"state": [0, 0.5, 0]}, "state must .* integer"),
        ({"action": [0, 1]}, "action must .* each row"),
        ({"state": []}, "non-empty"),
        ({"terminated": [1, 0.5, 1]}, "terminated must be True or False"),
        ({"terminated": [True, False, True]}, "state 1, but the model has no actions"),
        ({"start": 7}, "start 7 is not a state"),
        ({"start": {0: 0.5}}, "start probabilities"),
        ({"objectives": ["a", "b", "c"]}, "3 objectives"),
    ],
)
def test_invalid_arrays_are_rejected(changes, pattern):
    with pytest.raises(pg.InputError, match=pattern):
        LEARNER.from_arrays(**ARRAYS | changes)


def test_merged_rows_keep_the_variance_of_their_rewards():
    mdp = {0: {0: [(0.25, 1, (4,), True), (0.75, 1, (0,), True)]}}
    (policy,) = LEARNER.from_table(mdp, 0).front()
    assert policy.value == pytest.approx([1])
    assert policy.compute_return_variance() == pytest.approx([3])


def test_close_floats_are_distinct_states():
    mdp = {
        1e7: {"bet": [(0.5, 1e7 + 1, (0,), False), (0.5, 1e7 - 1, (0,), False)]},
        1e7 + 1: {"win": [(1, "end", (10,), True)]},
        1e7 - 1: {"lose": [(1, "end", (-8,), True)]},
    }
    (policy,) = LEARNER.from_table(mdp, 1e7).front()
    assert policy.value.tolist() == [1]
    assert [policy.act(1e7), policy.act(1e7 - 1)] == ["bet", "lose"]


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [({}, [[-2, 0], [-1, -5]]), ({"max_length": 1}, [[-1, 0]])],
    ids=["absorbing state", "horizon"],
)
def test_matrices(convert, arguments, expected):
    transitions = [convert([[0.5, 0.5], [0, 1]]), convert([[0, 1], [0, 0]])]
    rewards = [[[-1, 0], [-1, -5]], [[0, 0], [9, 9]]]
    front = LEARNER.from_matrices(transitions, rewards, 0, **arguments).front()
    assert_same_points(front.values[[0, -1]][: len(expected)], expected)


@pytest.mark.parametrize(
    ("transitions", "pattern"),
    [([np.eye(2), np.eye(3)], "shape"), ([np.eye(2) / 2] * 2, "sum to 0.5"), (3, "shape")],
)
def test_invalid_matrices_are_rejected(transitions, pattern):
    with pytest.raises(pg.InputError, match=pattern):
        LEARNER.from_matrices(transitions, np.ones((2, 2, 1)), 0)


@pytest.mark.parametrize("graph_class", [nx.DiGraph, nx.Graph])
def test_edges_are_actions(graph_class):
    learner = LEARNER.from_networkx(
        make_roads(graph_class), "home", "work", costs=["minutes", "toll"]
    )
    front = learner.front()
    assert front.objectives == ("minutes", "toll")
    assert front.values.tolist() == [[-30, 0], [-10, -3]]
    assert [front[1].act("home"), front[1].act("bridge")] == ["bridge", "work"]


def test_parallel_edges_and_rewards():
    graph = make_roads(nx.MultiDiGraph)
    graph.add_edge("home", "work", key="ferry", minutes=40, view=9)
    front = LEARNER.from_networkx(graph, "home", "work", costs="minutes", rewards="view").front()
    assert front.values.tolist() == [[-40, 9], [-30, 4], [-10, 1]]
    assert front[0].act("home") == ("work", "ferry")


@pytest.mark.parametrize(
    ("start", "goal", "costs", "pattern"),
    [
        ("home", "mars", ["toll"], "goal must be a node"),
        ("mars", "work", ["toll"], "start 'mars'"),
        ("work", "work", ["toll"], "both 'work'"),
        ("home", "work", ["fuel"], "lacks the attribute 'fuel'"),
        ("home", "work", [], "costs="),
    ],
)
def test_invalid_graph_arguments_are_rejected(start, goal, costs, pattern):
    with pytest.raises(pg.InputError, match=pattern):
        LEARNER.from_networkx(make_roads(), start, goal, costs=costs)


def test_unknown_tuple_start_is_not_read_as_probabilities():
    grid = nx.grid_2d_graph(3, 3)
    grid.remove_node((0, 1))
    nx.set_edge_attributes(grid, 1, "minutes")
    with pytest.raises(pg.InputError, match=r"start \(0, 1\) is not a state"):
        LEARNER.from_networkx(grid, (0, 1), (2, 2), costs=["minutes"])


def test_start_array_that_omits_states_is_rejected():
    with pytest.raises(pg.InputError, match="a probability for each state"):
        LEARNER.from_matrices([np.eye(3)], np.ones((3, 1, 2)), [0, 1], max_length=2)
