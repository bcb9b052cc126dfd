"""Each failure of `validate`, on edges that are written out literally."""

import math

import pytest

import policygraph as pg
from policygraph.graphs.validation import validate_edges


def make_edge(state, next_state, **changes):
    attributes = {
        "action": 0,
        "color": 0,
        "kind": "finished",
        "value": (1.0,),
        "length": 1.0,
        "reward": (1.0,),
        "probability": 1.0,
        "terminated": True,
        "next_action": None,
        "next_color": None,
    }
    return state, next_state, 0, attributes | changes


def make_link(state, next_state, **changes):
    link = {"terminated": False, "next_action": 0, "next_color": 0, "value": (2.0,), "length": 2.0}
    return make_edge(state, next_state, **link | changes)


def make_cycle_edge(state, next_state, **changes):
    return make_link(state, next_state, **{"kind": "cycle"} | changes)


LAST = make_edge("b", "c")


@pytest.mark.parametrize(
    ("edges", "gamma"),
    [
        ([make_link("a", "b"), LAST], 1),
        ([make_link("a", "b", value=(1.5,)), LAST], 0.5),
        ([make_link("a", "a", length=math.inf)], 0.5),
        ([make_cycle_edge("a", "b"), make_cycle_edge("b", "a")], 1),
    ],
)
def test_valid_edges_pass_only_with_their_value(edges, gamma):
    validate_edges(edges, gamma)
    *first, attributes = edges[0]
    with pytest.raises(pg.InvalidGraphError, match="value"):
        validate_edges([(*first, attributes | {"value": (2.00001,)}), *edges[1:]], gamma)


@pytest.mark.parametrize(
    ("edges", "pattern"),
    [
        ([("a", "b", 0, {"action": 0})], "lacks"),
        ([make_edge("a", "b", value="text")], "malformed attribute value"),
        ([make_edge("a", "b", reward=(1.0, 2.0))], "malformed attribute reward"),
        ([make_edge("a", "b", reward=(math.nan,))], "malformed attribute reward"),
        ([make_edge("a", "b", action=[0])], "malformed attribute action"),
        ([make_edge("a", "b", color="red")], "malformed attribute color"),
        ([make_edge("a", "b", kind="other")], "malformed attribute kind"),
        ([make_edge("a", "b", length=0)], "malformed attribute length"),
        ([make_edge("a", "b", probability=-1)], "malformed attribute probability"),
        ([make_edge("a", "b", probability=0.5)], "do not sum to 1"),
        ([make_edge("a", "b", probability=0.5)] * 2, "two edges for one outcome"),
        (
            [make_edge("a", "b", probability=0.5), make_edge("a", "c", probability=0.5, length=2)],
            "disagree",
        ),
        ([make_edge("a", "b", terminated=False)], "stops before"),
        ([make_link("a", "b", terminated=True), LAST], "after termination"),
        ([make_link("a", "b")], "dangling"),
        ([make_link("a", "b", length=3.0), LAST], "steps add up to 2"),
        ([make_link("a", "b", value=(3.0,)), LAST], "rewards add up to 2"),
        ([make_edge("a", "c"), LAST], "shares its color"),
        ([make_link("a", "b"), make_link("d", "b"), LAST], "shares its color"),
        ([make_cycle_edge("a", "b", next_color=1), make_edge("b", "c", color=1)], "leaves its"),
        ([make_cycle_edge("a", "a")], "length that is not its cycle's"),
        ([make_cycle_edge("a", "b"), make_cycle_edge("b", "b")], "length that is not its cycle's"),
        ([make_cycle_edge("a", "a", length=1.0)], "value that is not its cycle's"),
    ],
)
def test_broken_invariant_is_named(edges, pattern):
    with pytest.raises(pg.InvalidGraphError, match=pattern):
        validate_edges(edges, 1.0)
