"""A recorded operation as two panels, before and after."""

import itertools

import numpy as np

from policygraph.graphs.history import Change, GraphSnapshot
from policygraph.utils.arrays import EMPTY_IDS, IntArray, argmax_by_group
from policygraph.viz.display_colors import get_display_color
from policygraph.viz.labels import DisplayNames, format_count, format_number, format_return
from policygraph.viz.scenes.base import Arrow, ArrowStyle, LegendRow, Scene

_MAX_INDEPENDENT_ENTRY_COUNT = 4
_MAX_LINKED_ENTRY_COUNT = 30
_MAX_SUFFIX_ENTRY_COUNT = 24
_MAX_LEGEND_ROW_COUNT = 8
_ROLES_BY_OPERATION = {
    "extend": ("added", ""),
    "link": ("added", ""),
    "close_cycle": ("on the cycle", "copied"),
    "split": ("recolored", "dominated"),
    "reconnect": ("reconnected", "replaced"),
    "prune": ("pruned", "dominates"),
    "clear": ("removed", ""),
}


def build_change_scene(change: Change, names: DisplayNames) -> Scene:
    """Return the entries that an operation changed, those that explain it, and their suffixes."""
    entries = change.store
    before = change.get_snapshot(after=False)
    after = change.get_snapshot(after=True)
    is_independent = change.name in ("extend", "prune")
    max_count = _MAX_INDEPENDENT_ENTRY_COUNT if is_independent else _MAX_LINKED_ENTRY_COUNT
    changed_ids = change.entry_ids[:max_count]
    related_ids = _find_related_ids(change.restrict(changed_ids), before, after)[:max_count]
    changed_role, related_role = _ROLES_BY_OPERATION[change.name]
    role_by_id = dict.fromkeys(changed_ids.tolist(), changed_role)
    role_by_id |= dict.fromkeys(related_ids.tolist(), related_role)
    head_by_id = {entry_id: entry_id for entry_id in role_by_id}
    for head_id in role_by_id:
        suffix = itertools.chain.from_iterable(entries.iterate_layers(np.array([head_id])))
        for entry_id in itertools.islice(suffix, _MAX_SUFFIX_ENTRY_COUNT):
            head_by_id.setdefault(int(entry_id), head_id)
    entry_count = format_count(len(change.entry_ids), "entry", "entries")
    scene = Scene(
        title=f"Change {change.index}, {change.name}: {entry_count}",
        arrows=[],
        names=names,
        headers=(*change.graph.objectives, "length"),
        start_states=change.graph.get_start_states(),
        entries=entries,
        panel_titles=("before", "after"),
    )
    display_colors: dict[int, str] = {}
    for panel_index, snapshot in enumerate([before, after]):
        for entry_id, head_id in head_by_id.items():
            if not snapshot.exists[entry_id]:
                continue
            # In a non-stationary graph every entry has its own color, so a path takes its head's.
            color = int(snapshot.color[entry_id if change.graph.task.stationary else head_id])
            display_color = display_colors.setdefault(color, get_display_color(len(display_colors)))
            for edge in entries.iterate_edges(np.array([entry_id])):
                attributes = edge[3] | {"color": int(snapshot.color[entry_id])}
                arrow = Arrow.from_edge((*edge[:3], attributes), display_color, names)
                arrow.panel_index = panel_index
                if not snapshot.is_active[entry_id]:
                    arrow.style = ArrowStyle.PRUNED
                scene.arrows.append(arrow)
            if entry_id not in role_by_id:
                continue
            arrow.annotation = format_return(entries.value[entry_id], entries.length[entry_id])
            if snapshot is after and len(scene.legend) < _MAX_LEGEND_ROW_COUNT:
                name = f"{role_by_id[entry_id]}, from {names.format_state(arrow.source)}"
                numbers = [*entries.value[entry_id], entries.length[entry_id]]
                cells = tuple(map(format_number, numbers))
                scene.legend.append(LegendRow(display_color, name, cells))
    scene.label_restarts(change.graph.is_restart)
    if len(changed_ids) < len(change.entry_ids):
        scene.notes.append(f"Cut down to the first {len(changed_ids)} entries.")
    return scene


def _find_related_ids(change: Change, before: GraphSnapshot, after: GraphSnapshot) -> IntArray:
    """Return the other entries that explain a change."""
    if change.name == "prune":
        return change.find_dominator_ids(after)
    if change.name != "close_cycle":
        return change.related_ids
    entries = change.store
    state_actions = entries.state[: entries.size].astype(np.int64)
    state_actions *= len(entries.state_action_index.actions)
    state_actions += entries.action[: entries.size]
    active_ids = np.flatnonzero(before.is_active)
    copied_ids = active_ids[np.isin(state_actions[active_ids], state_actions[change.entry_ids])]
    if not len(copied_ids):
        return EMPTY_IDS
    return copied_ids[argmax_by_group(-entries.length[copied_ids], state_actions[copied_ids])]
