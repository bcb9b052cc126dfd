"""Routes of arrows between boxes at fixed positions.

Graphviz fans parallel edges out or draws them on top of each other. Here they run in adjacent
lanes, which shows where two policies diverge.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np
lazy from scipy.spatial import KDTree

from policygraph.utils.arrays import BoolArray, FloatArray
from policygraph.viz.layout.base import (
    ARROWHEAD_LENGTH,
    LANE_WIDTH,
    Bundles,
    LabelLine,
    Layout,
    PointArray,
    TextLabel,
    convert_to_spline,
    group_arrows,
    measure_box,
    normalize,
    sample_spline,
)
from policygraph.viz.layout.node_positions import NodePositions
from policygraph.viz.scenes.base import Node, Scene

_CURVATURES = (0.0, 0.3, -0.3, 0.5, -0.5, 0.7, -0.7)
_CHANNEL_OFFSETS = (0, 10, -10, 5, -5)
_CHANNEL_LANE_WIDTH = 3.6
_MAX_CHANNEL_WIDTH = 14
_CORNERS = (-1 + 1j, 1 + 1j, -1 - 1j, 1 - 1j)
_COLLISION_SAMPLES = np.linspace(0, 1, 65)
_BOX_CLEARANCE = 1.1


def route_arrows(
    scene: Scene, positions: NodePositions, box_lines: dict[Hashable, list[str]], gap: complex
) -> Layout:
    """Place the boxes and route the arrows of `scene`. Its panels are stacked vertically.

    Args:
        scene: The arrows to route.
        positions: The position of each state, in units of the box pitch.
        box_lines: The text in each state's box.
        gap: The horizontal and vertical space between adjacent boxes.

    Returns:
        A layout whose only labels are the panel titles.
    """
    bundles = group_arrows(scene)
    lanes_by_link = _pair_opposite_bundles(bundles)
    lane_count = max((len(f) + len(b) for f, b in lanes_by_link.values()), default=1)
    box_size = measure_box(box_lines.values(), lane_count)
    pitch = box_size + gap
    points = {
        state: complex(position.real * pitch.real, position.imag * pitch.imag)
        for state, position in positions.items()
    }
    all_points = np.array(list(points.values()) or [0j])
    panel_offset = -1j * (np.ptp(all_points.imag) + 2 * pitch.imag)
    panels = range(scene.panel_count)
    centers = {
        (panel, state): point + panel * panel_offset
        for panel in panels
        for state, point in points.items()
    }
    obstacles = [centers[panel, state] for panel in panels for state in scene.incident_states]
    router = _Router(box_size, pitch, obstacles)
    curves: dict[int, PointArray] = {}
    # Self-loops come last, so that they can avoid the sides that other arrows use.
    for link in sorted(lanes_by_link, key=lambda link: link[1] == link[2]):
        panel, source, target = link
        forward, backward = lanes_by_link[link]
        if source == target:
            routed = router.route_loops(centers[panel, source], len(forward))
        else:
            routed = router.route_lanes(
                centers[panel, source], centers[panel, target], len(forward), len(backward)
            )
        curves.update(zip(forward + backward[::-1], routed, strict=True))
    background = {node: c for node, c in centers.items() if node[1] not in scene.incident_states}
    for node in _find_covered_nodes(background, box_size, curves.values()):
        if node[1] not in scene.extra_states:
            del centers[node]
    heading = complex(all_points.real.min() - box_size.real, all_points.imag.max() + pitch.imag)
    headings = [
        TextLabel(heading + panel * panel_offset, [LabelLine(title)], is_heading=True)
        for panel, title in enumerate(scene.panel_titles)
    ]
    return Layout(
        centers, box_size, box_lines, curves, labels=headings, has_blocked_arrows=router.has_failed
    )


def _find_covered_nodes(
    centers: dict[Node, complex], box_size: complex, curves: Iterable[PointArray]
) -> list[Node]:
    """Return the nodes whose boxes a curve crosses."""
    samples = [sample_spline(curve, LANE_WIDTH) for curve in curves] if centers else []
    if not samples:
        return []
    tree = KDTree(_scale_to_boxes(np.concatenate(samples), box_size))
    distances, _ = tree.query(_scale_to_boxes(np.array(list(centers.values())), box_size), p=np.inf)
    return list(itertools.compress(centers, np.asarray(distances) < 1))


def _scale_to_boxes(points: PointArray, box_size: complex) -> FloatArray:
    """Return coordinates in which a box reaches 1 from its center."""
    return 2 * np.column_stack([points.real / box_size.real, points.imag / box_size.imag])


def _pair_opposite_bundles(
    bundles: Bundles,
) -> dict[tuple[int, Hashable, Hashable], tuple[list[int], list[int]]]:
    """Return the forward and backward arrow indices between each pair of states."""
    lanes_by_link: dict[tuple[int, Hashable, Hashable], tuple[list[int], list[int]]] = {}
    for (panel, source, target), arrow_indices in bundles.items():
        if (panel, target, source) in lanes_by_link:
            lanes_by_link[panel, target, source][1].extend(arrow_indices)
        else:
            lanes_by_link[panel, source, target] = (arrow_indices, [])
    return lanes_by_link


class _Router:
    """Computes curves that avoid a set of equal boxes.

    Attributes:
        has_failed: Whether some curve could not avoid them.
    """

    def __init__(self, box_size: complex, pitch: complex, centers: list[complex]) -> None:
        self._box_size = box_size
        self._pitch = pitch
        self._channel_count = 0
        self.has_failed = False
        self._box_tree = KDTree(_scale_to_boxes(np.array(centers or [0j]), box_size))
        self._exit_directions: dict[complex, list[complex]] = defaultdict(list)

    def route_lanes(
        self, start: complex, end: complex, forward_count: int, backward_count: int
    ) -> list[PointArray]:
        """Return parallel curves from right to left, the forward ones first."""
        lane_count = forward_count + backward_count
        usable_width = min(self._box_size.real, self._box_size.imag) - LANE_WIDTH
        lane_width = min(LANE_WIDTH, usable_width / lane_count)
        control, is_free = self._find_control_point(start, end, lane_width * (lane_count - 1))
        if not is_free:
            channel = self._find_channel(start, end)
            if channel is not None:
                return self._route_in_channel(channel, forward_count, backward_count)
            self.has_failed = True
        self._exit_directions[start].append(control - start)
        self._exit_directions[end].append(control - end)
        curves = []
        for lane in range(lane_count):
            shift = (lane - (lane_count - 1) / 2) * lane_width * 1j
            arc = [
                start + shift * normalize(control - start),
                control + shift * normalize(end - start),
                end + shift * normalize(end - control),
            ]
            if lane < forward_count:
                curves.append(self._clip_arc(arc, start, end))
            else:
                curves.append(self._clip_arc(arc[::-1], end, start))
        return curves

    def route_loops(self, center: complex, loop_count: int) -> list[PointArray]:
        """Return self-loops that are nested around the least used corner of a box."""
        exits = [normalize(direction) for direction in self._exit_directions[center]]
        corner = min(_CORNERS, key=lambda c: sum(max(0, (exit / c).real) ** 2 for exit in exits))
        horizontal = corner.real
        vertical = corner.imag * 1j
        vertex = center + (horizontal * self._box_size.real + vertical * self._box_size.imag) / 2
        max_inset = max(7, min(4 * loop_count + 3, self._box_size.imag / 2))
        curves: list[PointArray] = []
        for inset in np.linspace(7, max_inset, loop_count):
            first = vertex - horizontal * inset
            last = vertex - vertical * inset + horizontal * ARROWHEAD_LENGTH
            radius = 14 + 1.8 * inset
            curves.append(
                np.array([first, first + vertical * radius, last + horizontal * radius, last])
            )
        return curves

    def _find_control_point(
        self, start: complex, end: complex, bundle_width: float
    ) -> tuple[complex, bool]:
        """Return the flattest arc that crosses the fewest boxes, and whether it crosses none."""
        margin = abs(self._box_size) / 10 + bundle_width / 2
        normal = 1j * normalize(end - start)
        collision_counts = {}
        for curvature in _CURVATURES:
            control = (start + end) / 2 + curvature * 1j * (end - start)
            points = _blossom([start, control, end], _COLLISION_SAMPLES, _COLLISION_SAMPLES)
            is_at_start = self._is_inside(points - start, margin)
            is_at_end = self._is_inside(points - end, margin)
            points = points[~is_at_start & ~is_at_end]
            borders = points[:, None] + normal * bundle_width * np.array([-0.5, 0.5])
            collision_counts[control] = self._count_collisions(borders.ravel())
            if not collision_counts[control]:
                return control, True
        return min(collision_counts, key=collision_counts.__getitem__), False

    def _find_channel(self, start: complex, end: complex) -> list[complex] | None:
        """Return a free polyline that runs between the rows and columns of boxes, if any is."""
        x_sign = 1 if end.real >= start.real else -1
        y_sign = 1 if end.imag >= start.imag else -1
        offset = _CHANNEL_OFFSETS[self._channel_count % len(_CHANNEL_OFFSETS)]
        self._channel_count += 1
        # Between boxes of one row or column, the channel leaves and enters on the same side.
        start_corner = complex(x_sign, y_sign)
        end_corner = complex(
            x_sign if end.real == start.real else -x_sign,
            y_sign if end.imag == start.imag else -y_sign,
        )
        first = start + _multiply_components(start_corner, self._pitch / 2 + offset * (1 + 1j))
        last = end + _multiply_components(end_corner, self._pitch / 2 + offset * (1 + 1j))
        is_aligned = end.real == start.real or end.imag == start.imag
        for elbow in complex(last.real, first.imag), complex(first.real, last.imag):
            corners = [first, last] if is_aligned else list(dict.fromkeys([first, elbow, last]))
            if not self._count_collisions(sample_spline(convert_to_spline([*corners, last]), 6)):
                corner_offset = self._box_size / 2 - 3 * (1 + 1j)
                return [
                    start + _multiply_components(start_corner, corner_offset),
                    *corners,
                    end + _multiply_components(end_corner, corner_offset),
                ]
        return None

    def _route_in_channel(
        self, channel: list[complex], forward_count: int, backward_count: int
    ) -> list[PointArray]:
        """Return parallel copies of a polyline, with mitered corners."""
        lane_count = forward_count + backward_count
        lane_width = min(_CHANNEL_LANE_WIDTH, _MAX_CHANNEL_WIDTH / max(lane_count - 1, 1))
        normals = [1j * normalize(last - first) for first, last in itertools.pairwise(channel)]
        miters = [
            (before + after) / max(1 + (before * after.conjugate()).real, 0.5)
            for before, after in itertools.pairwise([normals[0], *normals, normals[-1]])
        ]
        curves = []
        for lane in range(lane_count):
            distance = (lane - (lane_count - 1) / 2) * lane_width
            corners = [point + distance * m for point, m in zip(channel, miters, strict=True)]
            if lane >= forward_count:
                corners.reverse()
            corners[-1] -= ARROWHEAD_LENGTH * normalize(corners[-1] - corners[-2])
            curves.append(convert_to_spline(corners))
        return curves

    def _count_collisions(self, points: PointArray) -> int:
        distances, _ = self._box_tree.query(
            _scale_to_boxes(points, self._box_size), p=np.inf, distance_upper_bound=_BOX_CLEARANCE
        )
        return int(np.isfinite(distances).sum())

    def _clip_arc(self, arc: list[complex], source: complex, target: complex) -> PointArray:
        """Return the part of a quadratic arc between two boxes, as a cubic curve."""
        t = np.linspace(0, 1, max(129, min(int(abs(arc[2] - arc[0])), 4_000)))
        points = _blossom(arc, t, t)
        in_source = self._is_inside(points - source, 0)
        in_target = self._is_inside(points - target, ARROWHEAD_LENGTH)
        visible = t[~in_source & ~in_target]
        low, high = (visible[0], visible[-1]) if len(visible) > 1 else (0.4, 0.6)
        first, control, last = _blossom(
            arc, np.array([low, low, high]), np.array([low, high, high])
        )
        return np.array([first, (first + 2 * control) / 3, (last + 2 * control) / 3, last])

    def _is_inside(self, offsets: PointArray, margin: float) -> BoolArray:
        half_size = self._box_size / 2 + margin * (1 + 1j)
        return np.asarray(
            (abs(offsets.real) < half_size.real) & (abs(offsets.imag) < half_size.imag)
        )


def _multiply_components(first: complex, second: complex) -> complex:
    return complex(first.real * second.real, first.imag * second.imag)


def _blossom(arc: list[complex], s: FloatArray, t: FloatArray) -> PointArray:
    """Evaluate the polar form of a quadratic Bezier curve. Where `s == t` it is the curve."""
    first, control, last = arc
    return np.asarray((1 - s) * (1 - t) * first + (s + t - 2 * s * t) * control + s * t * last)
