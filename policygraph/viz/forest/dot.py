"""A segment forest as DOT text."""

from collections.abc import Sequence

import numpy as np

from policygraph.utils.arrays import IntArray
from policygraph.viz.display_colors import (
    GRID_COLOR,
    MUTED_COLOR,
    assign_display_colors,
    lighten_color,
)
from policygraph.viz.dot import format_spline
from policygraph.viz.dot_syntax import (
    Markup,
    escape_markup,
    format_caption,
    format_defaults,
    format_digraph,
    format_point,
    format_statement,
)
from policygraph.viz.forest.blocks import (
    BlockTexts,
    describe_collapsed_block,
    describe_segments,
    format_segment_counts,
)
from policygraph.viz.forest.collapsing import collapse_forest, select_segments
from policygraph.viz.forest.scene import ForestScene
from policygraph.viz.forest.structure import NO_PARENT
from policygraph.viz.forest.tree_layout import compute_tree_layout
from policygraph.viz.labels import format_count, format_percentage, pack_lines
from policygraph.viz.layout.base import measure_text

_FILL_OPACITY = 0.3
_BLOCK_PADDING = 10 + 8j
_PANEL_FILL_COLOR = "#f4f6f9"
_CYCLE_FRAME_WIDTH = 5.5
_BOLD_WIDTH_FACTOR = 1.15


def format_forest_dot(scene: ForestScene) -> str:
    """Return DOT for any Graphviz, with a node for each segment and an edge for each link."""
    forest = scene.forest
    links = forest.links
    segments = np.arange(len(forest))
    texts = describe_segments(scene, segments)
    display_colors = assign_display_colors(
        len(forest),
        np.vstack([np.column_stack([links.source, links.target]), _pair_siblings(forest.parents)]),
    )
    node_ids = [f"c{color}" for color in forest.entries.color[forest.first_ids].tolist()]
    statements = format_defaults({"rankdir": "LR", "label": _format_legend(scene, texts, [])})
    focus = set(scene.focus)
    for segment, lines in enumerate(texts.lines):
        attributes = _get_block_style(
            display_colors[segment], is_cycle=forest.is_cycle[segment], is_focus=segment in focus
        )
        attributes["label"] = "\n".join(lines)
        statements.append(format_statement(node_ids[segment], attributes))
    for source, target, probability in zip(
        links.source.tolist(), links.target.tolist(), links.probability.tolist(), strict=True
    ):
        attributes = {"color": display_colors[source], "penwidth": 2}
        if probability < 1:
            attributes |= {"style": "dashed", "label": format_percentage(probability)}
        statements.append(format_statement(f"{node_ids[source]} -> {node_ids[target]}", attributes))
    return format_digraph(statements)


def format_positioned_forest_dot(scene: ForestScene, max_segments: int) -> str:
    """Return DOT with positions for at most `max_segments` segments, and the rest collapsed.

    The SVG id of a segment's block is `segment-<color>`, and that of its arrow `link-<color>`.
    """
    forest = scene.forest
    selected = select_segments(forest, scene.focus, max_segments, scene.focus_fraction)
    # In this order, the first segment of each policy of a front has that policy's display color.
    ranks = [scene.policy_indices.get(segment, np.inf) for segment in selected.tolist()]
    blocks = collapse_forest(forest, selected[np.argsort(ranks, kind="stable")])
    segments = blocks.segments.tolist()
    texts = describe_segments(scene, blocks.segments)
    for lines, count in zip(texts.lines, blocks.leaf_counts.tolist(), strict=True):
        if count:
            lines.append(f"+ {format_count(count, 'segment')} before it")
    all_lines = texts.lines + [describe_collapsed_block(block) for block in blocks.collapsed]
    is_cycle = forest.is_cycle[blocks.segments].tolist() + [False] * len(blocks.collapsed)
    frames = 2 * _CYCLE_FRAME_WIDTH * (1 + 1j) * np.array(is_cycle)
    sizes = np.array([_measure_block(lines) for lines in all_lines], complex) + frames
    block_width = sizes.real.max(initial=0)
    layout = compute_tree_layout(blocks.parents, sizes.imag.tolist(), block_width)
    display_colors = _assign_block_colors(len(segments), np.array(blocks.parents))
    colors = forest.entries.color[forest.first_ids[blocks.segments]].tolist()
    suffixes = [*map(str, colors), *(f"collapsed-{i}" for i in range(len(blocks.collapsed)))]
    notes = []
    if len(segments) < len(forest):
        notes.append(
            f"{len(segments):,} of {len(forest):,} are drawn; a + counts the others. "
            "Use around= or max_segments= to see them."
        )
    statements = format_defaults(
        {"outputorder": "nodesfirst", "labelloc": "t", "label": _format_legend(scene, texts, notes)}
    )
    for index, (center, size) in enumerate(layout.panels):
        statements.append(format_statement(f"t{index}", _get_panel_attributes(index, center, size)))
    for block, lines in enumerate(all_lines):
        attributes: dict[str, str | float]
        if block < len(segments):
            is_focus = segments[block] in scene.focus
            attributes = _get_block_style(
                display_colors[block], is_cycle=is_cycle[block], is_focus=is_focus
            )
            attributes["label"] = _format_block_label(lines, blocks.leaf_counts[block] > 0)
        else:
            attributes = {"style": "rounded,dashed", "fontcolor": MUTED_COLOR}
            attributes["label"] = "\n".join(lines)
        size = complex(block_width, sizes[block].imag) - frames[block]
        attributes |= {
            "id": f"segment-{suffixes[block]}",
            "pos": format_point(layout.centers[block]),
            "fixedsize": "shape",
            "width": size.real / 72,
            "height": size.imag / 72,
        }
        statements.append(format_statement(f"b{block}", attributes))
    for block, curve in layout.curves.items():
        attributes = {"id": f"link-{suffixes[block]}", "pos": format_spline(curve)}
        attributes |= {"arrowsize": 0.5, "color": MUTED_COLOR}
        if block < len(segments):
            attributes |= {"color": display_colors[block], "penwidth": 2}
            if any(probability < 1 for _, probability in forest.get_links(segments[block])):
                attributes["style"] = "dashed"
        statements.append(format_statement(f"b{block} -> b{blocks.parents[block]}", attributes))
    return format_digraph(statements)


def _format_block_label(lines: list[str], ends_with_count: bool) -> Markup:
    parts = list(map(escape_markup, lines))
    parts[0] = f"<b>{parts[0]}</b>"
    if ends_with_count:
        parts[-1] = f'<font color="{MUTED_COLOR}"><i>{parts[-1]}</i></font>'
    return Markup("<br/>".join(parts))


def _get_panel_attributes(index: int, center: complex, size: complex) -> dict[str, str | float]:
    return {
        "id": f"tree-{index}",
        "label": "",
        "pos": format_point(center),
        "width": size.real / 72,
        "height": size.imag / 72,
        "color": GRID_COLOR,
        "fillcolor": _PANEL_FILL_COLOR,
        "penwidth": 0.6,
    }


def _measure_block(lines: list[str]) -> complex:
    size = measure_text(lines)
    heading_width = measure_text(lines[:1]).real * _BOLD_WIDTH_FACTOR
    return complex(max(size.real, heading_width), size.imag) + _BLOCK_PADDING


def _assign_block_colors(segment_count: int, parents: IntArray) -> list[str]:
    """Color the displayed segments, with the most contrast between linked ones and siblings."""
    parents = parents[:segment_count].astype(np.intp)
    children = np.flatnonzero((parents != NO_PARENT) & (parents < segment_count))
    pairs = np.vstack([np.column_stack([children, parents[children]]), _pair_siblings(parents)])
    return assign_display_colors(segment_count, pairs)


def _pair_siblings(parents: IntArray) -> IntArray:
    """Return the pairs of consecutive children of each parent."""
    children = np.flatnonzero(parents != NO_PARENT)
    children = children[np.argsort(parents[children], kind="stable")]
    pairs = np.column_stack([children[:-1], children[1:]])
    return pairs[parents[pairs[:, 0]] == parents[pairs[:, 1]]]


def _get_block_style(
    display_color: str, *, is_cycle: bool, is_focus: bool
) -> dict[str, str | float]:
    return {
        "color": display_color,
        "fillcolor": lighten_color(display_color, _FILL_OPACITY),
        "penwidth": 2.8 if is_focus else 1.1,
        "peripheries": 2 if is_cycle else 1,
    }


def _format_legend(scene: ForestScene, texts: BlockTexts, notes: Sequence[str]) -> Markup:
    forest = scene.forest
    cycle_count = int(forest.is_cycle.sum())
    counts = format_segment_counts(len(forest), cycle_count, " and ")
    tree_count = format_count(int((forest.parents == NO_PARENT).sum()), "tree")
    is_present = {
        "an arrow points to the segment that follows": len(forest.links.source) > 0,
        scene.focus_description: bool(scene.focus),
        "↻, double frame: a cycle, which repeats": cycle_count > 0,
        "↺ swirl: the trajectory returns to one of these states": texts.has_swirl,
        "dashed arrow: the likeliest of several successors": (forest.links.probability < 1).any(),
    }
    explanation = (
        "A block is a segment: first → last state, actions, and its own "
        f"({', '.join(scene.objectives)}) in its length."
    )
    marks = pack_lines([mark for mark, present in is_present.items() if present], " · ", 100)
    return format_caption(
        f"Segment forest of {scene.subject}: {counts} in {tree_count}",
        None,
        [explanation, *marks, *notes, *scene.notes, *texts.notes, ""],
    )
