"""Conversion of NetworkX nodes and edges with the built-in attributes into entries."""

import math
from collections.abc import Collection, Hashable, Sequence
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np

from policygraph.errors import InvalidGraphError
from policygraph.graphs.adjacency import Edge
from policygraph.graphs.entry_model import EntryModel
from policygraph.graphs.entry_store import (
    EDGE_ATTRIBUTES,
    END,
    KIND_NAMES,
    UNBOUNDED,
    EntryStore,
)
from policygraph.graphs.networkx_view import NODE_ATTRIBUTES
from policygraph.graphs.segments import EntryKey, get_successor_key, group_edges_by_entry
from policygraph.graphs.user_attributes import UserAttributes
from policygraph.graphs.validation import validate_attributes
from policygraph.utils.arrays import IntArray, RaggedArray, compute_offsets, sort_unique

# Edge keys are row indices, so keeping sparse keys wastes rows. These bound the waste.
_MAX_ROWS_PER_EDGE = 8
_MAX_SPARE_ROWS = 1_000_000
_MAX_COLOR = 2**30


def import_graph(
    graph: nx.MultiDiGraph[Any], objectives: Sequence[str], origin: EntryStore
) -> tuple[EntryModel, UserAttributes]:
    """Convert `graph` to arrays. A link to an entry that it lacks becomes `END`.

    Edge keys are kept if they are distinct small integers that are consecutive within each entry.

    Args:
        graph: The nodes and edges.
        objectives: The objective names, or none to number them.
        origin: The store that `graph` derives from. Its pruned entries stay pruned, and its
            actions, state abstraction and used colors are kept.

    Raises:
        InvalidGraphError: A built-in attribute is missing or malformed.
    """
    edges: list[Any] = list(graph.edges(keys=True, data=True))
    validate_attributes(edges)
    visible_ids = origin.find_visible()
    pruned_keys = set(map(origin.get_key, visible_ids[~origin.is_active[visible_ids]].tolist()))
    index = origin.state_action_index.copy(graph)
    index.reward_validator.objectives = _resolve_objectives(objectives, edges)
    edges_by_entry, edge_offsets = _assign_edge_rows(edges)
    entries = EntryStore(index)
    entries.next_color = origin.next_color
    user_attributes = UserAttributes()
    if edges:
        _append_entries(entries, edges_by_entry, edge_offsets, pruned_keys)
    for offset, entry_edges in zip(edge_offsets.tolist(), edges_by_entry.values(), strict=True):
        for row, (state, next_state, _, attributes) in enumerate(entry_edges, offset):
            if len(attributes) > len(EDGE_ATTRIBUTES):
                edge = (state, next_state, row, attributes)
                updates = _omit_names(attributes, EDGE_ATTRIBUTES)
                user_attributes.write_edge(edge, entries.edge_table.size, updates)
    start_weights = {}
    for state_index, (state, attributes) in enumerate(graph.nodes(data=True)):
        user_attributes.write_node(state, _omit_names(attributes, NODE_ATTRIBUTES))
        weight = _validate_start_weight(state, attributes.get("start", 0))
        if weight:
            start_weights[state_index] = weight
    return EntryModel(entries, start_weights), user_attributes


def _omit_names(attributes: dict[Any, Any], names: Collection[str]) -> dict[Any, Any]:
    return {name: value for name, value in attributes.items() if name not in names}


def _validate_start_weight(state: Hashable, weight: Any) -> float:
    if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
        raise InvalidGraphError(f"The node {state!r} has start={weight!r}; give a probability.")
    return float(weight)


def _resolve_objectives(objectives: Sequence[str], edges: list[Edge]) -> tuple[str, ...]:
    if not edges:
        return tuple(objectives)
    objective_count = len(edges[0][3]["value"])
    if objectives and len(objectives) != objective_count:
        raise InvalidGraphError(
            f"The edges have values of length {objective_count}, but the objectives are "
            f"{list(objectives)}."
        )
    return tuple(objectives or (f"objective {index}" for index in range(objective_count)))


def _assign_edge_rows(edges: list[Edge]) -> tuple[dict[EntryKey, list[Edge]], IntArray]:
    """Return the edges of each entry, and the ascending row of each entry's first edge."""
    keys = [edge[2] for edge in edges]
    max_rows = _MAX_ROWS_PER_EDGE * len(edges) + _MAX_SPARE_ROWS
    if len(set(keys)) == len(keys) and all(type(k) is int and 0 <= k < max_rows for k in keys):
        edges_by_entry = group_edges_by_entry(sorted(edges, key=lambda edge: edge[2]))
        groups = edges_by_entry.values()
        if all(group[-1][2] - group[0][2] == len(group) - 1 for group in groups):
            return edges_by_entry, np.array([group[0][2] for group in groups], np.intp)
    edges_by_entry = group_edges_by_entry(edges)
    counts = np.array([len(group) for group in edges_by_entry.values()], np.intp)
    return edges_by_entry, compute_offsets(counts)


def _append_entries(
    entries: EntryStore,
    edges_by_entry: dict[EntryKey, list[Edge]],
    edge_offsets: IntArray,
    pruned_keys: Collection[EntryKey],
) -> None:
    index = entries.state_action_index
    state_indices = index.states.index_by_key
    rows = [group[0][3] for group in edges_by_entry.values()]
    colors = [row["color"] for row in rows]
    if max(colors) > _MAX_COLOR:
        raise InvalidGraphError(f"The color {max(colors)} exceeds the limit of {_MAX_COLOR}.")
    entries.next_color = max(entries.next_color, int(max(colors)) + 1)
    entry_ids = entries.append(
        len(rows),
        state=[state_indices[state] for state, _, _ in edges_by_entry],
        action=[index.add_action(row["action"]) for row in rows],
        color=colors,
        kind=[KIND_NAMES.index(row["kind"]) for row in rows],
        value=[row["value"] for row in rows],
        length=[row["length"] for row in rows],
        max_length=UNBOUNDED,
        is_active=[key not in pruned_keys for key in edges_by_entry],
        segment_predecessor=END,
        edge_offset=edge_offsets,
        outcome_count=[len(group) for group in edges_by_entry.values()],
    )
    id_by_key: dict[Any, int] = dict(zip(edges_by_entry, entry_ids.tolist(), strict=True))
    edges = [edge for group in edges_by_entry.values() for edge in group]
    edge_indices, _ = entries.get_edge_indices(entry_ids)
    table = entries.edge_table
    row_count = int(edge_indices[-1]) + 1
    table.append(row_count, next_state=0, terminated=False, probability=0, reward=0, successor=END)
    table.next_state[edge_indices] = [state_indices[edge[1]] for edge in edges]
    table.terminated[edge_indices] = [edge[3]["terminated"] for edge in edges]
    table.probability[edge_indices] = [edge[3]["probability"] for edge in edges]
    table.reward[edge_indices] = [edge[3]["reward"] for edge in edges]
    table.successor[edge_indices] = [id_by_key.get(get_successor_key(edge), END) for edge in edges]
    entries.index_segments(entry_ids)
    entries.index_cycles()
    _compute_max_lengths(entries, entry_ids)


def _compute_max_lengths(entries: EntryStore, entry_ids: IntArray) -> None:
    """Kahn's algorithm backward from `END`. Entries that can loop keep the length `UNBOUNDED`."""
    edge_indices, entry_indices = entries.get_edge_indices(entry_ids)
    successor_ids = entries.edge_table.successor[edge_indices]
    predecessors = RaggedArray(entries.size, successor_ids, entry_ids[entry_indices])
    pending_counts = entries.outcome_count[: entries.size].copy()
    layer: IntArray = np.array([END])
    length = 0
    while len(layer):
        entries.max_length[layer] = length
        predecessor_ids, _ = predecessors.take(layer)
        np.subtract.at(pending_counts, predecessor_ids, 1)
        layer = sort_unique(predecessor_ids[pending_counts[predecessor_ids] == 0])
        length += 1
