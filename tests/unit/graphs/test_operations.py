"""The batch operations and the entry store, against literal numbers."""

from dataclasses import replace

import numpy as np
import pytest

import policygraph as pg
from policygraph.graphs import operations
from policygraph.graphs.dominance_criteria import DominanceCriteria
from policygraph.graphs.entry_store import END, UNBOUNDED, EntryKind
from policygraph.graphs.operations import MISSING_ENTRY, NO_NODE, ChainLayer
from policygraph.graphs.steps import build_step_mdp, parse_steps
from policygraph.pareto.dominance import ReturnQuantizer

Outcome = pg.Outcome
# The state indices are a=0, b=1, c=2 and end=3.
PATH_STEPS = [
    ("a", 0, [Outcome("b", (1, 0))]),
    ("b", 0, [Outcome("c", (2, 0))]),
    ("c", 0, [Outcome("end", (4, 1), terminated=True)]),
    ("c", 1, [Outcome("end", (8, 1), terminated=True)]),
]


def make_graph(steps, **options):
    graph = pg.PolicyGraph(objectives=["x", "y"], **options)
    return graph, build_step_mdp(graph.entries, parse_steps(graph.entries, steps))


def extend(graph, mdp, state_actions, successor_ids):
    ids = operations.extend_entries(graph, mdp, np.array(state_actions), np.array(successor_ids))
    return ids.tolist()


def make_path_graph():
    """Return a stationary graph whose one segment has the ids 3 (at a), 2 and 1 (at c)."""
    graph, mdp = make_graph(PATH_STEPS, stationary=True)
    for state_action, successor_id in [(2, END), (1, 1), (0, 2)]:
        extend(graph, mdp, [state_action], [[successor_id]])
    return graph, mdp


def test_extension_is_discounted_expectation():
    gamble = [Outcome("b", (4, 0), 0.25), Outcome("end", (0, 8), 0.75, terminated=True)]
    steps = [("a", 0, gamble), ("b", 0, [Outcome("end", (16, 0), terminated=True)])]
    graph, mdp = make_graph(steps, gamma=0.5)
    extend(graph, mdp, [1], [[END, END]])
    successor_ids = np.array([[1, END], [END, END]])
    values = operations.evaluate_extensions(graph, mdp, np.array([0, 0]), successor_ids)
    assert values.value.tolist() == [[3, 6], [1, 6]]
    assert values.length.tolist() == [1.25, 1]
    assert values.max_length.tolist() == [2, 1]
    assert values.kind.tolist() == [EntryKind.FINISHED, EntryKind.TIMED]
    assert graph.entries.size == 2


def test_only_first_extension_joins_segment():
    graph, mdp = make_graph(PATH_STEPS, stationary=True)
    extend(graph, mdp, [2], [[END]])
    assert extend(graph, mdp, [1, 1], [[1], [1]]) == [2, 3]
    assert graph.entries.color[1:4].tolist() == [0, 0, 2]
    assert graph.entries.segment_predecessor[1:4].tolist() == [2, END, END]
    assert graph.counts == {"extend": 3}


def test_pruned_entry_is_visible_while_it_is_a_successor():
    graph, _ = make_path_graph()
    operations.prune_entries(graph, np.array([1, 3]))
    assert graph.entries.get_active_ids().tolist() == [2]
    assert graph.entries.find_visible().tolist() == [1, 2]


def test_split_recolors_prefix_from_cut_backward():
    graph, _ = make_path_graph()
    assert operations.split_segments(graph, np.array([1])).tolist() == [2, 3]
    assert graph.entries.color[1:4].tolist() == [0, 3, 3]
    assert operations.split_segments(graph, np.array([1, 3])).tolist() == []
    assert graph.counts["split"] == 1


def test_reconnect_rebuilds_prefix_values():
    graph, mdp = make_path_graph()
    (better_id,) = extend(graph, mdp, [3], [[END]])
    prefix_ids = operations.split_segments(graph, np.array([1]))
    assert operations.reconnect_segment(graph, prefix_ids, better_id).tolist() == [5, 6]
    assert graph.entries.value[5:7].tolist() == [[10, 1], [11, 1]]
    assert graph.entries.get_active_ids().tolist() == [1, 4, 5, 6]


@pytest.mark.parametrize(("same_color", "expected"), [(False, 1), (True, END)])
def test_find_suffixes(same_color, expected):
    graph, _ = make_path_graph()
    operations.split_segments(graph, np.array([1]))
    entry_ids = np.array([3, 3, 2, END])
    found = operations.find_suffixes(
        graph, entry_ids, np.array([2, 1, 0, 0]), same_color=same_color
    )
    assert found.tolist() == [expected, 2, END, END]


def test_cycle_length_is_mean_return_time():
    # The stationary distribution is (2/3, 1/3), and the gain is (2, 2).
    steps = [
        ("a", 0, [Outcome("a", (3, 0), 0.5), Outcome("b", (3, 0), 0.5)]),
        ("b", 0, [Outcome("a", (0, 6))]),
    ]
    graph, mdp = make_graph(steps, continuing=True)
    assert operations.add_cycle(graph, mdp, np.arange(2)).tolist() == [1, 2]
    assert graph.entries.length[1:3] == pytest.approx([1.5, 3])
    assert graph.entries.value[1:3].ravel() == pytest.approx([3, 3, 6, 6])
    assert operations.add_cycle(graph, mdp, np.array([1, 0])).tolist() == [1, 2]


def test_link_solves_retry_loop_with_exit():
    steps = [
        ("a", 0, [Outcome("a", (0, -1), 0.75), Outcome("b", (0, -1), 0.25)]),
        ("b", 0, [Outcome("end", (10, 0), terminated=True)]),
    ]
    graph, mdp = make_graph(steps)
    exit_ids = np.array(extend(graph, mdp, [1], [[END, END]]))
    (entry_id,) = operations.link_entries(graph, mdp, np.array([0]), exit_ids)
    assert graph.entries.value[entry_id] == pytest.approx([10, -4])
    assert graph.entries.length[entry_id] == pytest.approx(5)
    assert graph.entries.max_length[entry_id] == UNBOUNDED


def test_discounted_endless_loop_has_infinite_length():
    graph, mdp = make_graph([("a", 0, [Outcome("a", (1, 2))])], gamma=0.75)
    operations.link_entries(graph, mdp, np.array([0]))
    assert graph.entries.value[1] == pytest.approx([4, 8])
    assert graph.entries.length[1] == np.inf


@pytest.mark.parametrize(
    ("share_suffixes", "expected"),
    [(False, [[3, 4, MISSING_ENTRY], [1, 2]]), (True, [[2, 2, MISSING_ENTRY], [1, 1]])],
)
def test_add_layered_chain(share_suffixes, expected):
    graph, mdp = make_graph(PATH_STEPS)
    layers = [
        ChainLayer(mdp, np.arange(3), np.array([1, 1, 1]), np.array([[1], [0], [2]])),
        ChainLayer(mdp, np.arange(2), np.array([2, 2]), np.full((2, 1), NO_NODE)),
    ]
    ids = operations.add_layered_chain(graph, layers, 3, share_suffixes=share_suffixes)
    assert [layer.tolist() for layer in ids] == expected
    assert graph.entries.value[ids[0][0]].tolist() == [6, 1]


def test_layers_list_each_entry_at_its_first_depth():
    graph, _ = make_path_graph()
    layers = graph.entries.iterate_layers(np.array([3, 1, END]))
    assert [layer.tolist() for layer in layers] == [[1, 3], [2]]


def test_listener_receives_each_operation():
    graph, _ = make_path_graph()
    received = []
    graph.listeners.append(lambda _, op: received.append((op.name, *map(list, op[1:]))))
    operations.split_segments(graph, np.array([2]))
    operations.prune_entries(graph, np.array([], int))
    graph.clear_entries()
    assert received == [("split", [3], [2]), ("clear", [], [])]


def test_criteria_append_length_and_remaining_time():
    quantizer = ReturnQuantizer.from_rewards(np.array([[-1.0, 2.0]]), plain_sums=True)
    criteria = DominanceCriteria(quantizer, length=True, shift=(-1, 0), timed=True)
    kinds = np.array([EntryKind.TIMED, EntryKind.FINISHED])
    points = criteria.compute_points(np.array([[-3.0, 6], [-1, 2]]), np.array([3, 2]), kinds)
    assert points.tolist() == [[0, 6, -3, 3], [1, 2, -2, UNBOUNDED]]


def test_outcome_with_zero_probability_gets_no_edge():
    outcomes = [Outcome("b", (2, 0), 0.5, True), Outcome("c", (6, 0), 0.5, True)]
    graph, mdp = make_graph([("a", 0, outcomes)])
    mdp = replace(mdp, probability=np.array([0.0, 1.0]))
    entry_ids = operations.extend_entries(graph, mdp, np.array([0]), np.array([[END, END]]))
    assert graph.entries.value[entry_ids].tolist() == [[6, 0]]
    assert graph.entries.outcome_count[entry_ids].tolist() == [1]
