"""Recording graph operations, and drawing the graph before and after each."""

from typing import NamedTuple

import mo_gymnasium as mo_gym
import numpy as np
import pygraphviz
import pytest

import policygraph as pg
from tests.support.drawings import SvgDrawing


class Replacement(NamedTuple):
    history: pg.viz.History
    dominated_policy: pg.Policy
    dominating_policy: pg.Policy


@pytest.fixture
def replacement():
    """Record a slow route, followed by a fast route that dominates it."""
    learner = pg.StationaryLearner(None)
    history = pg.viz.History(learner.graph)
    first_step = ("a", "advance", (0, -1), "b", False)
    slow_policy = learner.observe_all([first_step, ("b", "slow", (5, -9), "end", True)]).front()[0]
    fast_policy = learner.observe_all([first_step, ("b", "fast", (5, -2), "end", True)]).front()[0]
    return Replacement(history, slow_policy, fast_policy)


# These two functions hold the module's only uses of internal names.
def get_current_columns(graph):
    entries = graph.entries
    return entries.is_active[: entries.size].copy(), entries.color[: entries.size].copy()


def get_replayed_columns(change):
    snapshot = change.get_snapshot(after=True)
    return snapshot.is_active, snapshot.color


@pytest.fixture(scope="module")
def recording():
    """Return a history, and the entry columns after each operation during and after it."""
    env = mo_gym.make("deep-sea-treasure-v0")
    settings = pg.Settings.paper()
    learner = pg.StationaryLearner(env, continuing=True, max_length=8, seed=0, settings=settings)
    learner.learn(100)
    snapshots = []
    learner.graph.listeners.append(lambda graph, _: snapshots.append(get_current_columns(graph)))
    with pg.viz.History(learner.graph) as history:
        learner.learn(1_500)
    learner.learn(1_500)
    return history, snapshots


def describe_entries(entries):
    return [(entry.state, entry.action, entry.value) for entry in entries]


def test_what_dominated_policy_lists_dominating_entries(replacement):
    history = replacement.history
    direct_change, propagated_change = history.what_dominated(replacement.dominated_policy)
    assert describe_entries(direct_change.entries()) == [("b", "slow", (5, -9))]
    assert describe_entries(direct_change.dominators()) == [("b", "fast", (5, -2))]
    assert describe_entries(propagated_change.dominators()) == [("a", "advance", (5, -3))]
    assert history.what_dominated(replacement.dominating_policy) == []


def test_what_dominated_accepts_state_action_or_entry(replacement):
    history = replacement.history
    (change,) = history.what_dominated(("b", "slow"))
    color = change.entries()[0].color
    assert "dominated by 'b' -'fast'->" in repr(change)
    assert len(history.what_dominated(("b", "slow", color))) == 1
    assert history.what_dominated(("b", "slow", color + 1)) == []


@pytest.mark.parametrize(("subject", "pattern"), [(("b", "fly"), "'fly'"), ("b", "policy")])
def test_what_dominated_rejects_invalid_subject(replacement, subject, pattern):
    with pytest.raises(pg.InputError, match=pattern):
        replacement.history.what_dominated(subject)


def test_what_dominated_rejects_policy_from_before_rebuild():
    learner = pg.NonStationaryLearner(None)
    history = pg.viz.History(learner.graph)
    outdated_policy = learner.observe("a", "go", (1, 1), "end", True).front()[0]
    learner.observe("a", "go", (3, 1), "end", True).front()
    with pytest.raises(pg.InputError, match="rebuil"):
        history.what_dominated(outdated_policy)


def test_replay_matches_recorded_snapshots(recording):
    history, snapshots = recording
    assert 0 < len(history) < len(snapshots)
    for index, change in enumerate(history):
        if index % 10 == 0 or change.name in ("split", "reconnect"):
            expected_is_active, expected_colors = snapshots[index]
            is_active, colors = get_replayed_columns(change)
            assert np.flatnonzero(is_active).tolist() == np.flatnonzero(expected_is_active).tolist()
            assert colors[: len(expected_colors)].tolist() == expected_colors.tolist()


def test_pruned_entry_is_solid_before_and_dotted_after(replacement, draw_svg):
    drawing = draw_svg(replacement.history.what_dominated(replacement.dominated_policy)[0])
    assert {"before", "after", "pruned, from b", "dominates, from b"} <= set(drawing.labels)
    assert len(drawing.edges) == 4
    assert drawing.count_dashed_edges() == 1


@pytest.mark.parametrize("operation_name", ["extend", "split", "reconnect", "close_cycle", "prune"])
def test_operation_is_drawn_as_two_different_panels(recording, operation_name):
    history, _ = recording
    change = history.named(operation_name)[-1]
    dot_graph = pygraphviz.AGraph(string=pg.viz.to_dot(change))
    panels = [
        sorted(
            (edge[0].attr["label"], edge[1].attr["label"], edge.attr["color"], edge.attr["style"])
            for edge in dot_graph.edges()
            if edge[0] in cluster
        )
        for cluster in dot_graph.subgraphs()
    ]
    edges_before, edges_after = panels
    assert edges_before != edges_after
    assert len(SvgDrawing(change._repr_svg_()).edges) == len(edges_before) + len(edges_after)
