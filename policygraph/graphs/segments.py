"""The TD paper's tables, segments and cycles, derived from a graph's edges."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np

from policygraph.graphs.adjacency import Edge
from policygraph.graphs.notebook import NotebookDisplay
from policygraph.utils.arrays import FloatArray

type EntryKey = tuple[Hashable, Hashable, int]
"""An entry as (state, action, color)."""

type OutcomeKey = tuple[Hashable, Hashable, int, Hashable]
"""An outcome of an entry as (state, action, color, next state)."""

_MAX_PRINTED_STEPS = 12


@dataclass(frozen=True, eq=False)
class Segment(NotebookDisplay):
    """The consecutive entries of one color.

    Attributes:
        color: The segment's identifier.
        states: The state of each step.
        actions: The action of each step.
        value: The expected undiscounted reward of these steps alone, with shape (objectives,).
        length: The number of steps.
        edges: The edges as (state, next state, key, attributes).
        objectives: The objective names.
    """

    color: int
    states: tuple[Hashable, ...]
    actions: tuple[Hashable, ...]
    value: FloatArray
    length: float
    edges: tuple[Edge, ...] = field(repr=False)
    objectives: tuple[str, ...] = field(repr=False)

    def __repr__(self) -> str:
        steps = zip(self.states, self.actions, strict=True)
        terms = [f"{state!r} -{action!r}->" for state, action in steps]
        if len(terms) > _MAX_PRINTED_STEPS:
            terms[_MAX_PRINTED_STEPS:] = ["..."]
        value = ", ".join(f"{component:.6g}" for component in self.value)
        name = type(self).__name__
        return f"{name} {self.color}: ({value}) in {self.length:.6g} steps: {' '.join(terms)}"


class Cycle(Segment):
    """Steps that repeat forever; in a stochastic task, a recurrent class.

    `value` and `length` are the expected reward and steps until the return to its first state.
    """

    @property
    def rate(self) -> FloatArray:
        """The gain: the long-run reward per step."""
        return self.value / self.length


def get_entry_key(edge: Edge) -> EntryKey:
    """Return the entry that `edge` belongs to."""
    state, _, _, attributes = edge
    return state, attributes["action"], attributes["color"]


def get_successor_key(edge: Edge) -> EntryKey | None:
    """Return the entry that follows `edge`, or None."""
    _, next_state, _, attributes = edge
    if attributes["next_color"] is None:
        return None
    return next_state, attributes["next_action"], attributes["next_color"]


def group_edges_by_entry(edges: Iterable[Edge]) -> dict[EntryKey, list[Edge]]:
    """Group `edges` by the entry that they belong to."""
    edges_by_entry = defaultdict(list)
    for edge in edges:
        edges_by_entry[get_entry_key(edge)].append(edge)
    return dict(edges_by_entry)


def build_q_table(edges: Iterable[Edge]) -> dict[EntryKey, tuple[float, ...]]:
    """Return the extended Q-table, which maps each entry to its return."""
    return {get_entry_key(edge): edge[3]["value"] for edge in edges}


def build_transition_table(edges: Iterable[Edge]) -> dict[OutcomeKey, tuple[Hashable, int]]:
    """Return the Policy Transition Table, which maps an outcome to the next action and color."""
    return {
        (*get_entry_key(edge), edge[1]): (edge[3]["next_action"], edge[3]["next_color"])
        for edge in edges
        if edge[3]["next_color"] is not None
    }


def build_segment_map(edges: Iterable[Edge]) -> dict[EntryKey, dict[float, int]]:
    """Return the Stationary Segments Mapping.

    It maps each entry to the colors of its trajectory, by the remaining length on entering each.
    The colors end where the trajectory ends, enters a cycle or has several outcomes.
    """
    entries = group_edges_by_entry(edges)
    segment_map: dict[EntryKey, dict[float, int]] = {}
    for key in sorted(entries, key=lambda key: entries[key][0][3]["length"]):
        edge, *other_edges = entries[key]
        attributes = edge[3]
        colors = {attributes["length"]: attributes["color"]}
        successor = get_successor_key(edge)
        if successor is not None and not other_edges and attributes["kind"] != "cycle":
            later_colors = segment_map.get(successor, {}).items()
            colors |= {length: color for length, color in later_colors if color != key[2]}
        segment_map[key] = colors
    return segment_map


def group_segments(edges: Iterable[Edge], objectives: tuple[str, ...]) -> list[Segment]:
    """Return the segments and cycles that `edges` form, sorted by color."""
    entries_by_color: dict[int, dict[EntryKey, list[Edge]]] = defaultdict(dict)
    for key, entry_edges in group_edges_by_entry(edges).items():
        entries_by_color[key[2]][key] = entry_edges
    return [
        _build_segment(color, entries_by_color[color], objectives)
        for color in sorted(entries_by_color)
    ]


def _build_segment(
    color: int, entries: dict[EntryKey, list[Edge]], objectives: tuple[str, ...]
) -> Segment:
    keys = _order_entries(entries)
    edges = tuple(edge for key in keys for edge in entries[key])
    states, actions, _ = zip(*keys, strict=True)
    first = edges[0][3]
    if first["kind"] == "cycle":
        value = np.array(first["value"])
        return Cycle(color, states, actions, value, first["length"], edges, objectives)
    rewards = [np.multiply(edge[3]["reward"], edge[3]["probability"]) for edge in edges]
    return Segment(color, states, actions, np.sum(rewards, axis=0), len(keys), edges, objectives)


def _order_entries(entries: dict[EntryKey, list[Edge]]) -> list[EntryKey]:
    """Sort one color's entries breadth first, from the one without a predecessor, if any."""
    successors = {get_successor_key(edge) for edges in entries.values() for edge in edges}
    first_key = next((key for key in entries if key not in successors), next(iter(entries)))
    ordered = [first_key]
    unvisited = entries.keys() - {first_key}
    for key in ordered:
        for edge in entries[key]:
            successor = get_successor_key(edge)
            if successor is not None and successor in unvisited:
                unvisited.remove(successor)
                ordered.append(successor)
    return ordered
