"""Scenes of graphs, segments and cycles, with one display color for each segment."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from policygraph.graphs.adjacency import Edge
from policygraph.graphs.entry_store import EntryKind, EntryStore
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.graphs.segments import Segment
from policygraph.pareto.dominance import find_nondominated
from policygraph.utils.arrays import EMPTY_IDS, IntArray, RaggedArray, group_rows, subsample_evenly
from policygraph.viz.display_colors import assign_display_colors
from policygraph.viz.labels import (
    DisplayNames,
    format_count,
    format_number,
    format_return,
    truncate_text,
)
from policygraph.viz.layout.node_positions import is_grid_world
from policygraph.viz.scenes.base import (
    MAX_LANE_COUNT,
    MAX_LEGEND_ROW_COUNT,
    Arrow,
    ArrowStyle,
    LegendRow,
    Scene,
)
from policygraph.viz.scenes.limits import EdgeLimits
from policygraph.viz.scenes.policy import build_policies_scene

_MAX_NAME_LENGTH = 80
_MAX_CYCLE_COUNT = 8
_MAX_PARALLEL_EDGE_COUNT = 16
_MAX_ADJACENT_SEGMENT_COUNT = 2 * MAX_LANE_COUNT


def build_graph_scene(
    graph: PolicyGraph, names: DisplayNames, limits: EdgeLimits, around: Any = None
) -> Scene:
    """Return every edge if all fit; otherwise the front at the start state, or a neighborhood.

    Raises:
        UnknownStateError: `around` is not a state of `graph`.
    """
    entry_ids = graph.get_reachable_entry_ids()
    entries = graph.entries
    outcome_counts = entries.outcome_count[entry_ids]
    title = f"Policy graph: {format_count(int(outcome_counts.sum()), 'edge')}"
    has_positions = limits.has_positions or is_grid_world(entries)
    stochastic_limit = limits.stochastic_on_grid if has_positions else limits.stochastic
    has_many_outcomes = (outcome_counts > 1).any() and outcome_counts.sum() > stochastic_limit
    start_states = graph.get_start_states()
    focus_states = start_states
    notes = []
    if graph.is_contradicted:
        notes.append("These returns are not promises: the learner's front has the measured ones.")
    is_too_large = (
        has_many_outcomes
        or outcome_counts.sum() > limits.total
        or (
            not limits.is_explicit
            and _count_parallel_edges(entries, entry_ids) > _MAX_PARALLEL_EDGE_COUNT
        )
    )
    if around is not None or is_too_large:
        index = entries.state_action_index
        if around is not None:
            center = index.find_state(around)
        elif start_states:
            center = index.states.index_by_key[start_states[0]]
        else:
            center = int(entries.state[entry_ids[entries.length[entry_ids].argmax()]])
        focus_states = [index.states.keys[center]]
        center_name = truncate_text(names.format_state(focus_states[0]), _MAX_NAME_LENGTH)
        shows_front = has_many_outcomes or (around is None and len(start_states) <= 1)
        front = graph.front(focus_states[0]) if shows_front and not graph.is_contradicted else None
        cycle_ids = entry_ids[entries.kind[entry_ids] == EntryKind.CYCLE]
        cycle_count = len(np.unique(entries.color[cycle_ids]))
        if front and not has_many_outcomes and len(front) < min(cycle_count, _MAX_CYCLE_COUNT):
            return _build_cycles_scene(title, graph, cycle_ids, names, limits)
        if front:
            scene = build_policies_scene(title, front, graph.objectives, names, limits)
            scene.notes.insert(
                0,
                f"Too large to read, so cut down to the best policies from {center_name}, one "
                "color each. draw_segment_forest shows the segments and cycles.",
            )
            return scene
        edge_limit = stochastic_limit if has_many_outcomes else limits.total
        entry_ids = _select_neighborhood(entries, entry_ids, center, edge_limit)
        edge_count = format_count(int(entries.outcome_count[entry_ids].sum()), "edge")
        notes.append(
            f"Cut down to {edge_count} around {center_name}, "
            f"from at most {MAX_LANE_COUNT} entries of each state."
        )
    scene = _build_edges_scene(
        title, entries.iterate_edges(entry_ids), graph.objectives, names, focus_states
    )
    is_pruned = ~entries.is_active[entry_ids].repeat(entries.outcome_count[entry_ids])
    for row in np.flatnonzero(is_pruned).tolist():
        scene.arrows[row].style = ArrowStyle.PRUNED
    scene.start_states = start_states
    if not len(entry_ids):
        scene.extra_states = list(itertools.islice(graph, limits.total))
    scene.entries = entries
    scene.notes = notes + scene.notes
    scene.label_restarts(graph.is_restart)
    return scene


def build_segments_scene(
    segments: Sequence[Segment], names: DisplayNames, limits: EdgeLimits
) -> Scene:
    """Return the scene of segments and cycles, cut down to their first edges if need be."""
    first = segments[0]
    title = format_count(len(segments), "segment")
    if len(segments) == 1:
        title = f"{type(first).__name__} {first.color}: {format_return(first.value, first.length)}"
    edges = itertools.chain.from_iterable(segment.edges for segment in segments)
    first_states = [segment.states[0] for segment in segments]
    scene = _build_edges_scene(
        title, itertools.islice(edges, limits.total), first.objectives, names, first_states
    )
    scene.start_states = first_states if len(segments) == 1 else []
    _note_truncation(scene, sum(len(segment.edges) for segment in segments))
    return scene


def create_segment_legend_row(first_edge: Edge, display_color: str) -> LegendRow:
    """Return the color, return and length of the segment that begins with `first_edge`."""
    attributes = first_edge[3]
    name = f"{'cycle' if attributes['kind'] == 'cycle' else 'color'} {attributes['color']}"
    cells = tuple(map(format_number, [*attributes["value"], attributes["length"]]))
    return LegendRow(display_color, name, cells)


def _build_edges_scene(
    title: str,
    edges: Iterable[Edge],
    objectives: tuple[str, ...],
    names: DisplayNames,
    focus_states: Sequence[Hashable],
) -> Scene:
    """Color edges by segment, and write the return and length where each segment begins.

    If there are too many segments to list, the legend keeps the cycles and those that begin in
    `focus_states`.
    """
    arrows = [Arrow.from_edge(edge, "", names) for edge in edges]
    scene = Scene(title, arrows, names, headers=(*objectives, "length"))
    first_arrows: dict[int, Arrow] = {}
    for arrow in arrows:
        first = first_arrows.setdefault(arrow.color, arrow)
        is_earlier = arrow.edge[3]["length"] > first.edge[3]["length"] + 1e-9
        if is_earlier and arrow.style is not ArrowStyle.CYCLE:
            first_arrows[arrow.color] = arrow
    for arrow in first_arrows.values():
        arrow.annotation = format_return(arrow.edge[3]["value"], arrow.edge[3]["length"])
    listed = list(first_arrows.values())
    if len(listed) > MAX_LEGEND_ROW_COUNT:
        focus = set(focus_states)
        listed = [a for a in listed if a.source in focus or a.style is ArrowStyle.CYCLE]
    listed.sort(key=lambda arrow: arrow.edge[3]["value"])
    listed = [listed[row] for row in subsample_evenly(np.arange(len(listed)), MAX_LEGEND_ROW_COUNT)]
    _color_segments(arrows, [arrow.color for arrow in listed])
    scene.legend = [create_segment_legend_row(arrow.edge, arrow.display_color) for arrow in listed]
    if len(listed) < len(first_arrows):
        scene.notes.append(f"The legend lists {len(listed)} of {len(first_arrows):,} segments.")
    return scene


def _color_segments(arrows: list[Arrow], listed_colors: list[int]) -> None:
    """Set display colors that differ between segments that share a state."""
    colors = dict.fromkeys([*listed_colors, *(arrow.color for arrow in arrows)])
    index_by_color = {color: index for index, color in enumerate(colors)}
    indices_by_state: dict[Hashable, set[int]] = defaultdict(set)
    for arrow in arrows:
        indices_by_state[arrow.source].add(index_by_color[arrow.color])
        indices_by_state[arrow.target].add(index_by_color[arrow.color])
    # Bounding the group keeps the pairs linear in the edges, for a state with very many segments.
    pairs = [
        (index, other)
        for group in map(sorted, indices_by_state.values())
        for position, index in enumerate(group)
        for other in group[position + 1 : position + 1 + _MAX_ADJACENT_SEGMENT_COUNT]
    ]
    palette = assign_display_colors(len(colors), np.array(pairs, np.intp).reshape(-1, 2))
    for arrow in arrows:
        arrow.display_color = palette[index_by_color[arrow.color]]


def _build_cycles_scene(
    title: str, graph: PolicyGraph, cycle_ids: IntArray, names: DisplayNames, limits: EdgeLimits
) -> Scene:
    """Return the cycles with the best rewards per step, as many as remain distinguishable."""
    entries = graph.entries
    first_ids = cycle_ids[group_rows(entries.color[cycle_ids])[0]]
    cycle_count = len(first_ids)
    selected_ids = EMPTY_IDS
    while len(first_ids) and len(selected_ids) < _MAX_CYCLE_COUNT:
        is_best = find_nondominated(entries.value[first_ids] / entries.length[first_ids, None])
        selected_ids = np.append(selected_ids, first_ids[is_best])
        first_ids = first_ids[~is_best]
    colors = entries.color[selected_ids[:_MAX_CYCLE_COUNT]]
    edges = [
        edge
        for color in colors.tolist()
        for edge in entries.iterate_edges(cycle_ids[entries.color[cycle_ids] == color])
    ]
    scene = _build_edges_scene(title, edges[: limits.total], graph.objectives, names, [])
    for arrow in scene.arrows:
        arrow.annotation = ""
    scene.start_states = graph.get_start_states()
    scene.entries = entries
    scene.notes.append(
        f"Too large to read, so cut down to the {len(colors)} of its {cycle_count:,} cycles with "
        "the best rewards per step. draw_segment_forest shows the segments that lead into them."
    )
    _note_truncation(scene, len(edges))
    scene.label_restarts(graph.is_restart)
    return scene


def _count_parallel_edges(entries: EntryStore, entry_ids: IntArray) -> int:
    """Return the largest number of edges from one state to another."""
    edge_indices, rows = entries.get_edge_indices(entry_ids)
    _, groups = group_rows(
        entries.state[entry_ids][rows], entries.edge_table.next_state[edge_indices]
    )
    return int(np.bincount(groups).max(initial=0))


def _note_truncation(scene: Scene, edge_count: int) -> None:
    if len(scene.arrows) < edge_count:
        scene.notes.append(f"Cut down to the first {len(scene.arrows):,} of {edge_count:,} edges.")


def _select_neighborhood(
    entries: EntryStore, entry_ids: IntArray, center: int, edge_limit: int
) -> IntArray:
    """Return entries of the states nearest to `center`, along edges in either direction."""
    state_count = len(entries.state_action_index.states)
    edge_indices, rows = entries.get_edge_indices(entry_ids)
    links = entries.state[entry_ids][rows], entries.edge_table.next_state[edge_indices]
    adjacency = sparse.csr_array((np.ones(len(rows)), links), shape=(state_count, state_count))
    ids_by_state = RaggedArray(state_count, entries.state[entry_ids], entry_ids)
    selected = []
    edge_count = 0
    for state in csgraph.breadth_first_order(adjacency, center, directed=False)[0]:
        state_entry_ids = subsample_evenly(ids_by_state[state], MAX_LANE_COUNT)
        is_first = edge_count == 0
        edge_count += int(entries.outcome_count[state_entry_ids].sum())
        if edge_count > edge_limit and not is_first:
            break
        selected.append(state_entry_ids)
    return np.concatenate(selected)
