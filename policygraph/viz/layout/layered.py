"""Sugiyama-style layout by Graphviz's `dot`, which routes edges around boxes and labels."""

from collections.abc import Hashable

import numpy as np
lazy import pygraphviz

from policygraph.viz.layout.base import (
    ARROWHEAD_LENGTH,
    LANE_WIDTH,
    Layout,
    PointArray,
    group_arrows,
    measure_box,
)
from policygraph.viz.layout.label_placement import compose_bundle_texts, measure_label, place_labels
from policygraph.viz.layout.node_positions import parse_point
from policygraph.viz.scenes.base import Scene

_LANE_WIDTH = LANE_WIDTH * 0.7
_LABEL_PADDING = 14 + 10j
_GRAPHVIZ_ARROWHEAD_LENGTH = 10


def compute_layered_layout(scene: Scene, box_lines: dict[Hashable, list[str]]) -> Layout:
    """Lay out a scene of one panel from top to bottom, with space reserved for each label."""
    bundles = group_arrows(scene)
    texts = compose_bundle_texts(scene)
    box_size = measure_box(box_lines.values(), lane_count=max(map(len, bundles.values())))
    index_by_state = {state: index for index, state in enumerate(scene.states)}
    graph = pygraphviz.AGraph(directed=True, strict=False, nodesep=0.25, ranksep=0.3)
    graph.node_attr.update(label="", shape="box", fixedsize="true")
    graph.node_attr.update(width=box_size.real / 72, height=box_size.imag / 72)
    graph.edge_attr.update(arrowsize=ARROWHEAD_LENGTH / _GRAPHVIZ_ARROWHEAD_LENGTH, label="")
    graph.add_nodes_from(index_by_state.values())
    for key, arrow_indices in bundles.items():
        bundle_width = (len(arrow_indices) - 1) * _LANE_WIDTH
        size = measure_label(texts[key].actions + texts[key].details)
        weight = max(scene.arrows[index].probability for index in arrow_indices)
        graph.add_edge(
            index_by_state[key[1]],
            index_by_state[key[2]],
            label=_format_placeholder(size + _LABEL_PADDING + bundle_width),
            weight=1 + round(10 * weight),
        )
    graph.layout("dot")
    centers = {
        (0, state): parse_point(graph.get_node(index).attr["pos"])
        for state, index in index_by_state.items()
    }
    curves = {}
    label_centers = {}
    for key, arrow_indices in bundles.items():
        attributes = graph.get_edge(index_by_state[key[1]], index_by_state[key[2]]).attr
        # The first item is the tip of the arrowhead.
        spline = np.array([parse_point(text) for text in attributes["pos"].split()[1:]])
        label_centers[key] = parse_point(attributes["lp"])
        for lane, index in enumerate(arrow_indices):
            # The lanes of a self-loop grow outward, since there is no room inside it.
            middle_lane = 0 if key[1] == key[2] else (len(arrow_indices) - 1) / 2
            distance = (lane - middle_lane) * _LANE_WIDTH
            curves[index] = _offset_spline(spline, distance)
    layout = Layout(centers, box_size, box_lines, curves)
    place_labels(scene, layout, label_centers)
    return layout


def _format_placeholder(size: complex) -> str:
    """Return an empty HTML-like label of the given size."""
    dimensions = f'width="{size.real:.0f}" height="{size.imag:.0f}"'
    return f'<<table border="0" cellspacing="0"><tr><td {dimensions}></td></tr></table>>'


def _offset_spline(spline: PointArray, distance: float) -> PointArray:
    """Approximate a parallel curve by moving each control point along its normal."""
    tangents = np.gradient(spline)
    return np.asarray(spline + distance * 1j * tangents / np.maximum(abs(tangents), 1e-9))
