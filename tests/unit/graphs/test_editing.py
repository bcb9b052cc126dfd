"""The operations on public keys."""

import math

import numpy as np
import pytest

import policygraph as pg
from policygraph import Outcome
from tests.support.graphs import add_path, make_fork_graph, summarize_graph

END = Outcome("end", (1, 1), terminated=True)
JOIN = ("join", "go", 0)


def make_lap(rewards):
    return [(s, "on", [Outcome((s + 1) % len(rewards), r)]) for s, r in enumerate(rewards)]


@pytest.fixture
def path_graph():
    graph = pg.PolicyGraph(objectives=["x", "y"], stationary=True)
    add_path(graph, ["a", "b", "c", "end"], [(1, 0), (2, 0), (0, 1)])
    return graph


def test_policies_follow_their_colors():
    front = make_fork_graph().front("s")
    assert front.values.tolist() == [[1, 4], [4, 1]]
    for policy, action in zip(front, ["low", "high"], strict=True):
        assert [policy.act(state) for state in ("s", "fork", "join")] == ["go", action, "go"]


def test_front_omits_dominated_pruned_and_longer_entries():
    graph = pg.PolicyGraph(objectives=["x", "y"])
    add_path(graph, ["s", "t", "end"], [(1, 0), (1, 0)], action="slow")
    keys = {
        action: add_path(graph, ["s", "end"], [reward], action=action)[0]
        for action, reward in {"fast": (2, 0), "poor": (1, 0), "best": (9, 9)}.items()
    }
    graph.prune(keys["best"])
    assert [policy.act("s") for policy in graph.front("s")] == ["fast"]
    assert len(graph.front("end")) == 0
    with pytest.raises(pg.UnknownStateError):
        graph.front("nowhere")


def test_states_and_actions_may_be_arrays():
    graph = pg.PolicyGraph()
    key = graph.extend(np.array([0, 1]), np.array([0.5]), [Outcome([1, 1], [2], terminated=True)])
    assert key == ((0, 1), (0.5,), 0)
    assert graph.objectives == ("objective 0",)
    assert graph.front(np.array([0, 1]))[0].act(np.array([0, 1])).tolist() == [0.5]


@pytest.mark.parametrize("argument", ["first", "last", "superseded"])
def test_reconnect_accepts_head_or_superseded_entry(path_graph, argument):
    better = path_graph.extend("c", "dig", [Outcome("end", (0, 5), terminated=True)])
    head = path_graph.split(("c", "go", 0))
    assert head[:2] == ("a", "go")
    key = {"first": head, "last": ("b", "go", head[2]), "superseded": ("c", "go", 0)}[argument]
    assert path_graph.reconnect(key, better) == ("a", "go", better[2])
    assert path_graph.front("a").values.tolist() == [[3, 5]]
    assert head not in path_graph.q_table()


def test_split_without_head_changes_nothing(path_graph):
    assert path_graph.split(("a", "go", 0)) is None
    assert len(path_graph.segments()) == 1


def test_reconnect_redirects_one_outcome_of_every_predecessor(path_graph):
    old = ("c", "go", 0)
    path_graph.extend(
        "d", "try", [Outcome("c", (0, 0), 0.5, successor=old), END._replace(probability=0.5)]
    )
    better = path_graph.extend("c", "dig", [Outcome("end", (0, 5), terminated=True)])
    path_graph.reconnect(old, better)
    assert path_graph.front("a").values.tolist() == [[3, 5]]
    assert path_graph.front("d").values.tolist() == [[0.5, 3]]


def test_policy_survives_edits(path_graph):
    policy = path_graph.front("a")[0]
    better = path_graph.extend("c", "dig", [Outcome("end", (0, 5), terminated=True)])
    path_graph.reconnect(("c", "go", 0), better)
    path_graph.prune(("c", "go", 0))
    assert [policy.act(state) for state in "abc"] == ["go"] * 3


def test_suffix_at_finds_only_later_entries(path_graph):
    found = [path_graph.suffix_at(("b", "go", 0), state) for state in ("a", "b", "c", "other")]
    assert found == [None, ("b", "go", 0), ("c", "go", 0), None]


def test_cycle_and_approach_are_valued_per_step():
    graph = pg.PolicyGraph(objectives=["x", "y"], stationary=True, continuing=True)
    keys = graph.close_cycle(make_lap([(1, 0), (2, 0), (3, 3)]))
    assert keys == [(0, "on", 0), (1, "on", 0), (2, "on", 0)]
    assert graph.close_cycle(make_lap([(1, 0), (2, 0), (3, 3)])[::-1]) == keys[::-1]
    (approach,) = add_path(graph, ["s", 1], [(100, 0)], successor=keys[1])
    assert graph.q_table()[approach] == pytest.approx((106, 3))
    front = graph.front("s")
    assert (front.meaning, front.values.tolist()) == ("reward per step", [[2, 1]])
    assert [front[0].act(state) for state in ["s", 1, 2, 0, 1]] == ["go"] + ["on"] * 4
    graph.validate()


def test_cycle_with_other_rewards_is_a_new_cycle():
    graph = pg.PolicyGraph(objectives=["x", "y"], continuing=True)
    graph.close_cycle(make_lap([(1, 0)]))
    graph.close_cycle(make_lap([(0, 2)]))
    assert graph.front(0).values.tolist() == [[0, 2], [1, 0]]


def test_link_values_retry_loop():
    graph = make_fork_graph()
    outcomes = [Outcome("door", (0, -1), 0.75), Outcome("join", (0, -1), 0.25, successor=JOIN)]
    (key,) = graph.link([("door", "push", outcomes)])
    assert graph.q_table()[key] == pytest.approx((1, -3))


@pytest.mark.parametrize(
    ("method", "arguments", "pattern"),
    [
        ("extend", ("new", 0, []), "non-empty list of pg.Outcome"),
        ("extend", ("new", 0, [("end", (1, 1))]), "pg.Outcome"),
        ("extend", (None, 0, [END]), "cannot be an observation"),
        ("extend", (math.nan, 0, [END]), "NaN"),
        ("extend", ("new", 0, [END._replace(reward=(1,))]), "each of .'gold', 'gems'"),
        ("extend", ("new", 0, [END._replace(reward=(1, math.inf))]), "finite"),
        ("extend", ("new", 0, [END._replace(probability=0.5)]), "sum to 0.5"),
        ("extend", ("new", 0, [END._replace(probability=math.nan)]), "probability must be"),
        ("extend", ("new", 0, [END._replace(terminated="no")]), "True or False"),
        ("extend", ("new", 0, [END._replace(probability=0.5)] * 2), "same next_state"),
        ("extend", ("new", 0, [END._replace(successor=JOIN)]), "cannot have the successor"),
        ("extend", ("new", 0, [Outcome("s", (0, 0), successor=JOIN)]), "not an entry of"),
        ("extend", ("new", 0, [Outcome("s", (0, 0), successor=("s", "go", 99))]), "no entry"),
        (
            "extend",
            ("join", "back", [Outcome("s", (0, 0), successor=("s", "go", 0))]),
            "stationary",
        ),
        ("prune", (("s", "go"),), "tuple .state, action, color"),
        ("prune", (("fork", "dead", 5),), "is pruned"),
        ("split", (("new", "go", 0),), "no entry"),
        ("reconnect", (JOIN, JOIN), "nothing to reconnect"),
        ("reconnect", (JOIN, ("s", "go", 0)), "does not lead to"),
        ("reconnect", (("s", "go", 0), ("fork", "dead", 5)), "is pruned"),
        ("close_cycle", (make_lap([(1, 1)]),), "continuing=True"),
        ("link", (make_lap([(1, 1)]),), "loop forever"),
        ("link", ([("new", 0, [Outcome("other", (0, 0))])],), "Cannot link"),
        ("link", ([("new", 0, [END])] * 2,), "one step for each state"),
        ("set_start", ({"new": 0.5},), "sum to 1"),
    ],
)
def test_refused_edit_changes_nothing(method, arguments, pattern):
    graph = make_fork_graph(stationary=True)
    graph.prune(graph.extend("fork", "dead", [END]))
    before = summarize_graph(graph), dict(graph.counts)
    with pytest.raises(pg.InputError, match=pattern):
        getattr(graph, method)(*arguments)
    graph.mark_changed()
    assert (summarize_graph(graph), graph.counts) == before


@pytest.mark.parametrize(
    ("method", "arguments", "pattern"),
    [
        ("close_cycle", ([],), "non-empty list"),
        ("close_cycle", (make_lap([(1, 1), (1, 1)])[:1],), "leaves the cycle"),
        ("close_cycle", ([*make_lap([(1, 1)]), (5, "on", [Outcome(0, (0, 0))])],), "one cycle"),
        ("split", ((0, "on", 0),), "cannot be split"),
        (
            "extend",
            ("s", 0, [Outcome(0, (0, 0), 0.5, successor=(0, "on", 0)), Outcome(7, (0, 0), 0.5)]),
            "others end",
        ),
    ],
)
def test_refused_cycle_edit_changes_nothing(method, arguments, pattern):
    graph = pg.PolicyGraph(objectives=["x", "y"], continuing=True)
    graph.close_cycle(make_lap([(1, 0), (2, 0)]))
    before = summarize_graph(graph)
    with pytest.raises(pg.InvalidGraphError, match=pattern):
        getattr(graph, method)(*arguments)
    graph.mark_changed()
    assert summarize_graph(graph) == before


@pytest.mark.parametrize(
    "options",
    [{"objectives": "ab"}, {"objectives": ["a", "a"]}, {"gamma": 0}, {"stationary": "no"}],
)
def test_invalid_configuration_is_rejected(options):
    with pytest.raises(pg.InputError, match=next(iter(options))):
        pg.PolicyGraph(**options)


def test_saved_graph_is_equal_and_editable(tmp_path):
    graph = make_fork_graph(stationary=True, gamma=0.5)
    graph.prune(JOIN)
    graph.nodes["s"]["note"] = "depot"
    graph.save(tmp_path / "graph.pg")
    loaded = pg.load(tmp_path / "graph.pg")
    assert (summarize_graph(loaded), loaded.task) == (summarize_graph(graph), graph.task)
    assert len(loaded.front("join")) == 0
    assert loaded.extend("new", 0, [END]) == graph.extend("new", 0, [END])
