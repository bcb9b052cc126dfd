"""The invariants of a policy graph, checked on its edges and independently of its arrays."""

import math
from collections import defaultdict
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, NoReturn

from policygraph.errors import InvalidGraphError
from policygraph.graphs.adjacency import Edge
from policygraph.graphs.entry_store import EDGE_ATTRIBUTES, KIND_NAMES
from policygraph.graphs.segments import EntryKey, get_successor_key, group_edges_by_entry
from policygraph.utils.tolerances import LINEAR_SOLVE_ATOL, LINEAR_SOLVE_RTOL

type _EdgesByEntry = dict[EntryKey, list[Edge]]

_REQUIRED_ATTRIBUTES = frozenset(EDGE_ATTRIBUTES)


def validate_edges(edges: Iterable[Edge], gamma: float) -> None:
    """Check the invariants of a policy graph, in time linear in its edges.

    Raises:
        InvalidGraphError: An invariant is broken. The message names the first such entry.
    """
    edges = list(edges)
    validate_attributes(edges)
    entries = group_edges_by_entry(edges)
    keys_by_color = defaultdict(list)
    for key in entries:
        _validate_outcomes(key, entries)
        keys_by_color[key[2]].append(key)
    for keys in keys_by_color.values():
        if any(_get_attributes(entries, key)["kind"] == "cycle" for key in keys):
            _validate_cycle(keys, entries)
        else:
            _validate_segment(keys, entries)
            for key in keys:
                _validate_bellman_equation(key, entries, gamma)


def validate_attributes(edges: Iterable[Edge]) -> None:
    """Check that every edge has the built-in attributes, with the right types and lengths.

    Raises:
        InvalidGraphError: An attribute is missing or malformed.
    """
    objective_count = None
    for state, next_state, _, attributes in edges:
        if not attributes.keys() >= _REQUIRED_ATTRIBUTES:
            missing = sorted(_REQUIRED_ATTRIBUTES - attributes.keys())
            raise InvalidGraphError(f"The edge {state!r} -> {next_state!r} lacks {missing}.")
        if objective_count is None and hasattr(attributes["value"], "__len__"):
            objective_count = len(attributes["value"])
        name = _find_malformed_attribute(attributes, objective_count)
        if name is not None:
            raise InvalidGraphError(
                f"The edge {state!r} -> {next_state!r} has the malformed attribute "
                f"{name}={attributes[name]!r}. See the table of edge attributes in docs/graph.md."
            )


def _find_malformed_attribute(
    attributes: dict[str, Any], objective_count: int | None
) -> str | None:
    for name in ("value", "reward"):
        try:
            vector = attributes[name]
            if len(vector) != objective_count or not math.isfinite(math.fsum(vector)):
                return name
        except TypeError, ValueError, OverflowError:
            return name
    for name in ("action", "next_action"):
        try:
            hash(attributes[name])
        except TypeError:
            return name
    length, probability = attributes["length"], attributes["probability"]
    next_color = attributes["next_color"]
    # The built-in types come first, because the abstract ones are slow to test.
    is_valid = {
        "color": isinstance(attributes["color"], int | Integral) and int(attributes["color"]) >= 0,
        "next_color": next_color is None or isinstance(next_color, int | Integral),
        "kind": attributes["kind"] in KIND_NAMES,
        "length": isinstance(length, float | Real) and float(length) > 0,
        "probability": isinstance(probability, float | Real) and float(probability) >= 0,
        "terminated": attributes["terminated"] in (False, True),
    }
    return next((name for name, is_ok in is_valid.items() if not is_ok), None)


def _get_attributes(entries: _EdgesByEntry, key: EntryKey) -> dict[str, Any]:
    return entries[key][0][3]


def _raise_invalid(key: EntryKey, violation: str) -> NoReturn:
    state, action, color = key
    raise InvalidGraphError(
        f"The entry (state {state!r}, action {action!r}, color {color}) {violation}."
    )


def _is_sum(expected: float, terms: list[float]) -> bool:
    total = sum(terms)
    if math.isinf(total):
        return expected == total
    tolerance = LINEAR_SOLVE_RTOL * math.fsum(map(abs, terms)) + LINEAR_SOLVE_ATOL
    return abs(expected - total) <= tolerance


def _validate_outcomes(key: EntryKey, entries: _EdgesByEntry) -> None:
    edges = entries[key]
    if not _is_sum(1, [edge[3]["probability"] for edge in edges]):
        _raise_invalid(key, "has probabilities that do not sum to 1")
    if len({(edge[1], edge[3]["terminated"]) for edge in edges}) < len(edges):
        _raise_invalid(key, "has two edges for one outcome")
    if len({(tuple(edge[3]["value"]), edge[3]["length"], edge[3]["kind"]) for edge in edges}) > 1:
        _raise_invalid(key, "has edges that disagree on its value, length or kind")
    for edge in edges:
        attributes = edge[3]
        successor = get_successor_key(edge)
        if successor is None:
            if not attributes["terminated"] and attributes["kind"] not in ("timed", "trajectory"):
                _raise_invalid(key, "stops before the episode ends")
        elif attributes["terminated"]:
            _raise_invalid(key, "continues after termination")
        elif successor not in entries:
            _raise_invalid(key, f"has a dangling link to {successor!r}")


def _validate_bellman_equation(key: EntryKey, entries: _EdgesByEntry, gamma: float) -> None:
    length_terms = [1.0]
    value_terms = []
    for edge in entries[key]:
        probability = edge[3]["probability"]
        value_terms.append([probability * reward for reward in edge[3]["reward"]])
        successor = get_successor_key(edge)
        if successor is not None:
            next_attributes = _get_attributes(entries, successor)
            length_terms.append(probability * next_attributes["length"])
            value_terms.append([probability * gamma * value for value in next_attributes["value"]])
    attributes = _get_attributes(entries, key)
    length = attributes["length"]
    if not _is_sum(length, length_terms):
        _raise_invalid(key, f"has length {length}, but its steps add up to {sum(length_terms)}")
    for value, terms in zip(attributes["value"], zip(*value_terms, strict=True), strict=True):
        if not _is_sum(value, list(terms)):
            _raise_invalid(key, f"has value {value}, but its rewards add up to {sum(terms)}")


def _validate_segment(keys: list[EntryKey], entries: _EdgesByEntry) -> None:
    """The entries of one color must form one path of deterministic steps."""
    color = keys[0][2]
    successors = [get_successor_key(entries[key][0]) for key in keys if len(entries[key]) == 1]
    internal = [key for key in successors if key is not None and key[2] == color]
    if len(set(internal)) < len(internal) or len(internal) < len(keys) - 1:
        _raise_invalid(keys[0], "shares its color with another segment")


def _validate_cycle(keys: list[EntryKey], entries: _EdgesByEntry) -> None:
    """The inverse lengths must be a stationary distribution, and each value / length its gain."""
    inflows: dict[EntryKey, list[float]] = {key: [] for key in keys}
    gain_terms = []
    for key in keys:
        for edge in entries[key]:
            attributes = edge[3]
            successor = get_successor_key(edge)
            if successor is None or successor not in inflows or attributes["kind"] != "cycle":
                _raise_invalid(key, "leaves its cycle")
            flow = attributes["probability"] / attributes["length"]
            inflows[successor].append(flow)
            gain_terms.append([flow * reward for reward in attributes["reward"]])
    if not _is_sum(1, [flow for flows in inflows.values() for flow in flows]):
        _raise_invalid(keys[0], "has a length that is not its cycle's")
    gains = [(sum(terms), sum(map(abs, terms))) for terms in zip(*gain_terms, strict=True)]
    for key in keys:
        attributes = _get_attributes(entries, key)
        if not _is_sum(1 / attributes["length"], inflows[key]):
            _raise_invalid(key, "has a length that is not its cycle's")
        for value, (gain, scale) in zip(attributes["value"], gains, strict=True):
            tolerance = LINEAR_SOLVE_RTOL * scale + LINEAR_SOLVE_ATOL
            if abs(value / attributes["length"] - gain) > tolerance:
                _raise_invalid(key, "has a value that is not its cycle's")
