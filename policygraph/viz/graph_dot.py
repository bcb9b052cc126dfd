"""The DOT text of a whole policy graph, built from its columns without an object per edge."""

import numpy as np

from policygraph.graphs.entry_store import END, EntryStore
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.utils.arrays import IntArray, argmax_by_group, group_rows, subsample_evenly
from policygraph.viz.display_colors import assign_display_colors
from policygraph.viz.dot import format_endpoints, format_portable_nodes, get_arrow_style
from policygraph.viz.dot_syntax import escape_string, format_attributes, format_digraph
from policygraph.viz.labels import DisplayNames, format_count, format_numbers
from policygraph.viz.layout.node_positions import PositionLookup, find_fixed_positions
from policygraph.viz.scenes.base import MAX_LEGEND_ROW_COUNT, Arrow, ArrowStyle, Scene
from policygraph.viz.scenes.graph import create_segment_legend_row


def format_graph_dot(
    graph: PolicyGraph, entry_ids: IntArray, names: DisplayNames, positions: PositionLookup
) -> str:
    """Return DOT with a node for each state of `graph` and an edge for each edge of `entry_ids`.

    Entries that differ only in color and return share their statements up to those two fields, so
    only one prototype of each kind is formatted. The time is O(E log E) for E edges.
    """
    entries = graph.entries
    edge_indices, entry_rows = entries.get_edge_indices(entry_ids)
    _, segment_indices = np.unique(entries.color[entry_ids], return_inverse=True)
    successors = entries.edge_table.successor[edge_indices]
    successor_rows = np.searchsorted(entry_ids, successors)
    links = np.column_stack([entry_rows, successor_rows])[successors != END]
    palette = assign_display_colors(int(segment_indices.max()) + 1, segment_indices[links])
    display_colors = np.array(palette, object)[segment_indices]
    head_rows = argmax_by_group(entries.length[entry_ids], segment_indices)
    annotations = np.full(len(entry_ids), "", object)
    annotations[head_rows] = _format_returns(entries, entry_ids[head_rows])

    prototype_edges, prototype_indices = _group_edges(entries, entry_ids[entry_rows], edge_indices)
    scene = Scene(
        title=f"Policy graph: {format_count(len(edge_indices), 'edge')}",
        arrows=_create_arrows(
            entries, entry_ids[entry_rows[prototype_edges]], edge_indices[prototype_edges], names
        ),
        names=names,
        headers=(*graph.objectives, "length"),
        start_states=graph.get_start_states(),
        extra_states=list(graph),
        entries=entries,
    )
    scene.label_restarts(graph.is_restart)
    start_indices = [entries.state_action_index.states.index_by_key[s] for s in scene.start_states]
    head_states = entries.state[entry_ids[head_rows]]
    start_rows = head_rows[np.isin(head_states, start_indices)]
    for row in subsample_evenly(start_rows, MAX_LEGEND_ROW_COUNT).tolist():
        edge = next(entries.iterate_edges(entry_ids[row : row + 1]))
        scene.legend.append(create_segment_legend_row(edge, display_colors[row]))

    statements, node_ids = format_portable_nodes(scene, find_fixed_positions(scene, positions))
    prefixes = [
        f"{format_endpoints(arrow, node_ids)} [{format_attributes(get_arrow_style(arrow, scene))}, "
        f'label="{escape_string(arrow.label)}'
        for arrow in scene.arrows
    ]
    statements += [
        f'{prefix}{annotation}", color="{display_color}"];'
        for prefix, annotation, display_color in zip(
            np.array(prefixes, object)[prototype_indices].tolist(),
            annotations[entry_rows].tolist(),
            display_colors[entry_rows].tolist(),
            strict=True,
        )
    ]
    return format_digraph(statements)


def _group_edges(
    entries: EntryStore, entry_ids: IntArray, edge_indices: IntArray
) -> tuple[IntArray, IntArray]:
    """Group the edges that look alike, and return one edge per group and the group of each."""
    edges = entries.edge_table
    return group_rows(
        entries.state[entry_ids],
        entries.action[entry_ids],
        entries.kind[entry_ids],
        entries.is_active[entry_ids],
        edges.next_state[edge_indices],
        edges.terminated[edge_indices],
        edges.probability[edge_indices],
    )


def _create_arrows(
    entries: EntryStore, entry_ids: IntArray, edge_indices: IntArray, names: DisplayNames
) -> list[Arrow]:
    edge_by_index = {edge[2]: edge for edge in entries.iterate_edges(np.unique(entry_ids))}
    arrows = [Arrow.from_edge(edge_by_index[index], "", names) for index in edge_indices.tolist()]
    for row in np.flatnonzero(~entries.is_active[entry_ids]).tolist():
        arrows[row].style = ArrowStyle.PRUNED
    return arrows


def _format_returns(entries: EntryStore, entry_ids: IntArray) -> list[str]:
    """Return the escaped second line of each entry's label, as in `format_return`."""
    values = zip(*map(format_numbers, entries.value[entry_ids].T), strict=True)
    lengths = format_numbers(entries.length[entry_ids])
    return [
        f"\\n({', '.join(value)}) in {length}"
        for value, length in zip(values, lengths, strict=True)
    ]
