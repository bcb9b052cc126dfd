"""The choice of a layout algorithm for a scene."""

import numpy as np

from policygraph.viz.layout.base import Layout, group_arrows, measure_box, measure_text
from policygraph.viz.layout.edge_routing import route_arrows
from policygraph.viz.layout.label_placement import (
    LABEL_FONT_SIZE,
    MAX_ANNOTATION_COUNT,
    MAX_BUNDLE_COUNT_WITH_REWARDS,
    count_inner_annotations,
    place_labels,
)
from policygraph.viz.layout.layered import compute_layered_layout
from policygraph.viz.layout.node_positions import (
    NodePositions,
    PositionLookup,
    compute_graphviz_positions,
    find_fixed_positions,
)
from policygraph.viz.layout.path_map import compute_map_layout
from policygraph.viz.scenes.base import MAX_LANE_COUNT, Scene
from policygraph.viz.state_labels import build_state_labels

_MAX_BOX_COLUMN_COUNT = 20
_MAX_BOX_ROW_COUNT = 32
_MAX_LAYERED_BUNDLE_COUNT = 100
_MAX_LAYERED_LANE_COUNT = 6
_MIN_LAYERED_STATE_COUNT = 16
_LABEL_MARGIN = 10
_MAX_GAP = 320
_NARROW_GAP = 42 + 40j
_PERCENTAGE_GAP = 60 + 54j
_WIDE_GAP = 100 + 60j


def compute_layout(scene: Scene, positions: PositionLookup, *, allow_map: bool = True) -> Layout:
    """Place the states, arrows and labels of `scene`.

    Args:
        scene: What to lay out.
        positions: The user's positions, if any.
        allow_map: Whether a scene that is too wide for a page may be drawn without boxes.
    """
    fixed_positions = find_fixed_positions(scene, positions)
    state_labels = build_state_labels(list(fixed_positions or scene.states), scene.names)
    box_lines = {
        state: lines + scene.captions.get(state, []) for state, lines in state_labels.lines.items()
    }
    bundle_count = len(group_arrows(scene))
    is_single_panel = scene.panel_count == 1
    if fixed_positions and allow_map and is_single_panel and _exceeds_page(scene, fixed_positions):
        layout = compute_map_layout(scene, fixed_positions, state_labels.lines)
    elif not fixed_positions and is_single_panel and _suits_layers(scene):
        layout = compute_layered_layout(scene, box_lines)
    else:
        has_long_labels = (
            bundle_count <= MAX_BUNDLE_COUNT_WITH_REWARDS
            or MAX_LANE_COUNT < count_inner_annotations(scene) <= MAX_ANNOTATION_COUNT
            or scene.is_stochastic
        )
        gap = _WIDE_GAP if has_long_labels else _NARROW_GAP
        if scene.captions:
            gap = _PERCENTAGE_GAP
        label_width = measure_text({arrow.label for arrow in scene.arrows}, LABEL_FONT_SIZE).real
        max_gap = _MAX_GAP if bundle_count <= MAX_BUNDLE_COUNT_WITH_REWARDS else _WIDE_GAP.real
        gap = complex(max(gap.real, min(label_width + _LABEL_MARGIN, max_gap)), gap.imag)
        pitch = measure_box(box_lines.values(), lane_count=1) + gap
        node_positions = fixed_positions or compute_graphviz_positions(scene, pitch)
        layout = route_arrows(scene, node_positions, box_lines, gap)
        allows_layers = is_single_panel and bundle_count <= _MAX_LAYERED_BUNDLE_COUNT
        if layout.has_blocked_arrows and allows_layers and not fixed_positions:
            layout = compute_layered_layout(scene, box_lines)
        else:
            place_labels(scene, layout)
    layout.notes += state_labels.notes
    return layout


def _suits_layers(scene: Scene) -> bool:
    """Return whether `dot` is fast enough, and better than lanes between freely placed boxes."""
    bundles = group_arrows(scene)
    if not 0 < len(bundles) <= _MAX_LAYERED_BUNDLE_COUNT:
        return False
    if scene.is_stochastic or len(scene.start_states) > 1:
        return True
    link_count = len({frozenset(key[1:]) for key in bundles if key[1] != key[2]})
    has_few_lanes = max(map(len, bundles.values())) <= _MAX_LAYERED_LANE_COUNT
    return has_few_lanes and link_count >= len(scene.states) >= _MIN_LAYERED_STATE_COUNT


def _exceeds_page(scene: Scene, positions: NodePositions) -> bool:
    points = np.array([positions[state] for state in scene.states])
    # A few states far apart stay boxes: a map would hide their actions for no gain.
    if len(points) <= _MAX_BOX_COLUMN_COUNT:
        return False
    width = np.ptp(points.real)
    height = np.ptp(points.imag)
    return bool(width >= _MAX_BOX_COLUMN_COUNT or height >= _MAX_BOX_ROW_COUNT)
