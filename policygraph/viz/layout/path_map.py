"""A map of paths at page width, for scenes that span too many states to draw as boxes."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from policygraph.utils.arrays import subsample_evenly
from policygraph.viz.layout.base import LabelLine, Layout, group_arrows, normalize
from policygraph.viz.layout.label_placement import LabelPlacer
from policygraph.viz.layout.node_positions import NodePositions
from policygraph.viz.scenes.base import Scene

_MAP_SIZE = 720
_MARKER_SIZE = 8 + 8j
_LANE_WIDTH = 1.8
_STEPS_PER_ARROWHEAD = 16
_WAYPOINT_COUNT = 14


def compute_map_layout(
    scene: Scene, positions: NodePositions, state_lines: dict[Hashable, list[str]]
) -> Layout:
    """Draw arrows as continuous paths, and label only their ends and a few waypoints."""
    points = np.array([positions[state] for state in scene.states])
    scale = _MAP_SIZE / max(np.ptp(points.real), np.ptp(points.imag))
    centers = {(0, state): positions[state] * scale for state in scene.states}
    curves = {}
    for (_, source, target), arrow_indices in group_arrows(scene).items():
        start = centers[0, source]
        end = centers[0, target]
        for lane, index in enumerate(arrow_indices):
            lane_offset = (lane - (len(arrow_indices) - 1) / 2) * _LANE_WIDTH
            shift = lane_offset * 1j * normalize(end - start)
            curves[index] = np.linspace(start, end, 4) + shift
    indices_by_color = defaultdict(list)
    for index, arrow in enumerate(scene.arrows):
        indices_by_color[arrow.display_color].append(index)
    with_arrowhead = {
        index
        for indices in indices_by_color.values()
        for index in indices[_STEPS_PER_ARROWHEAD // 2 :: _STEPS_PER_ARROWHEAD]
    }
    layout = Layout(
        centers,
        _MARKER_SIZE,
        box_lines={state: [] for state in scene.states},
        curves=curves,
        notes=["Drawn as a map: each path is a sequence of states, of which a few are labelled."],
        is_map=True,
        headless_arrows=frozenset(curves.keys() - with_arrowhead),
    )
    placer = LabelPlacer(layout)
    starts = [state for state in scene.start_states if state in scene.incident_states]
    ends = [state for state in scene.states if state in scene.terminal_states]
    waypoints = subsample_evenly(np.arange(len(scene.states)), _WAYPOINT_COUNT).tolist()
    states = scene.states
    prefixes: dict[Hashable, str] = dict.fromkeys(starts[:_WAYPOINT_COUNT], "start ")
    prefixes |= dict.fromkeys(ends[:_WAYPOINT_COUNT], "end ")
    for index in waypoints:
        prefixes.setdefault(states[index], "")
    marked_states = {*starts, *ends}
    for state, prefix in prefixes.items():
        first_line, *other_lines = state_lines[state]
        lines = [LabelLine(text) for text in [prefix + first_line, *other_lines]]
        if placer.place_beside_box(lines, centers[0, state]):
            marked_states.add(state)
    layout.invisible_states = frozenset(states) - marked_states
    return layout
