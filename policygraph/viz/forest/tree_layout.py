"""Heavy-path layout of a forest, packed to the width of a page.

Each block's largest child stands directly above it, and its other children go in the next column to
the left. A tree of n blocks therefore needs at most log2(n) + 1 columns, and no link crosses a
block (the hv-drawings of Crescenzi, Di Battista and Piperno, 1992).
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from policygraph.viz.forest.structure import NO_PARENT
from policygraph.viz.layout.base import ARROWHEAD_LENGTH, PointArray, convert_to_spline

_COLUMN_GAP = 30
_ROW_GAP = 17
_TREE_GAP = 10
_PANEL_PADDING = 16 + 16j
_MAX_STACK_SIZE = 6
_PAGE_WIDTH = 1_050


class TreeLayout(NamedTuple):
    """The geometry of a forest.

    Attributes:
        centers: The center of each block.
        curves: A spline from each block that has a parent to that parent.
        panels: The center and size of a rectangle around each tree of several blocks.
    """

    centers: list[complex]
    curves: dict[int, PointArray]
    panels: list[tuple[complex, complex]]


class _Forest(NamedTuple):
    """The children of each block, largest first, and the blocks and columns of its subtree."""

    children: dict[int, list[int]]
    heights: Sequence[float]
    sizes: list[int]
    widths: list[int]


class _Tree(NamedTuple):
    """The (column, bottom) of each block of one tree, counted leftward and upward from its root."""

    cells: dict[int, tuple[int, float]]
    column_heights: list[float]


def compute_tree_layout(
    parents: Sequence[int], heights: Sequence[float], block_width: float
) -> TreeLayout:
    """Place blocks of equal width. Trees are packed from the top in block order, lone blocks last.

    Args:
        parents: The parent of each block, or `NO_PARENT`.
        heights: The height of each block, in points.
        block_width: The width of every block, in points.
    """
    children: dict[int, list[int]] = defaultdict(list)
    for block, parent in enumerate(parents):
        children[parent].append(block)
    order = list(children[NO_PARENT])
    for block in order:
        order += children[block]
    sizes = [1] * len(parents)
    widths = [1] * len(parents)
    for block in reversed(order):
        children[block].sort(key=lambda child: -sizes[child])
        sizes[block] += sum(sizes[child] for child in children[block])
        widths[block] = max(
            (widths[child] + (rank > 0) for rank, child in enumerate(children[block])), default=1
        )
    pitch = block_width + _COLUMN_GAP
    page_column_count = int(_PAGE_WIDTH // pitch)
    forest = _Forest(children, heights, sizes, widths)
    trees = [_lay_out_tree(root, forest, page_column_count) for root in children[NO_PARENT]]
    trees.sort(key=lambda tree: (len(tree.cells) == 1, min(tree.cells)))
    widest = max((len(tree.column_heights) for tree in trees), default=1)
    spans: list[list[tuple[float, float]]] = [[] for _ in range(max(widest, page_column_count))]
    centers = [0j] * len(parents)
    panels = []
    for tree in trees:
        width = len(tree.column_heights)
        height = max(tree.column_heights) + _TREE_GAP
        top, first_column = min(
            (_find_gap(spans[column : column + width], height), column)
            for column in range(len(spans) - width + 1)
        )
        root_column = first_column + width - 1
        for column in range(first_column, root_column + 1):
            spans[column].append((top, top + height))
        if len(tree.cells) > 1:
            size = complex(width * pitch, height) - (_COLUMN_GAP + 1j * (_ROW_GAP + _TREE_GAP))
            center = complex((first_column + root_column) / 2 * pitch, size.imag / 2 - top - height)
            panels.append((center, size + _PANEL_PADDING))
        for block, (column, bottom) in tree.cells.items():
            y = bottom + heights[block] / 2 - top - height
            centers[block] = complex((root_column - column) * pitch, y)
    curves = {
        block: _route_link(
            centers[block], heights[block], centers[parent], heights[parent], block_width
        )
        for block, parent in enumerate(parents)
        if parent != NO_PARENT
    }
    return TreeLayout(centers, curves, panels)


def _find_gap(columns: list[list[tuple[float, float]]], height: float) -> float:
    """Return the least depth from which `height` is free of the spans of all `columns`."""
    depth = 0.0
    for top, bottom in sorted(itertools.chain.from_iterable(columns)):
        if top >= depth + height:
            break
        depth = max(depth, bottom)
    return depth


def _lay_out_tree(root: int, forest: _Forest, page_column_count: int) -> _Tree:
    children, heights, sizes, widths = forest
    skyline: dict[int, float] = defaultdict(float)
    cells = {}
    pending = [(root, 0, 0.0)]
    while pending:
        block, column, min_bottom = pending.pop()
        bottom = max(min_bottom, skyline[column])
        side_children = children[block][1:]
        stack_width = max((widths[child] for child in side_children), default=1)
        stack_count = 1
        if column == 0:
            # Many side branches of the trunk stand in several stacks, if the page has room.
            needed_count = math.ceil(sum(sizes[child] for child in side_children) / _MAX_STACK_SIZE)
            available_count = (page_column_count - 1) // stack_width
            stack_count = max(1, min(needed_count, available_count, len(side_children)))
        if side_children:
            # The links from the left must pass above the blocks that are already placed.
            crossed_columns = range(column + 1, column + 2 + (stack_count - 1) * stack_width)
            bottom = max(bottom, *(skyline[crossed] for crossed in crossed_columns))
        cells[block] = (column, bottom)
        skyline[column] = bottom + heights[block] + _ROW_GAP
        pending += [(child, column, 0.0) for child in children[block][:1]]
        center = bottom + heights[block] / 2
        for rank, child in enumerate(side_children):
            level = center + _ROW_GAP if stack_count > 1 else center - heights[child] / 2
            pending.append((child, column + 1 + rank % stack_count * stack_width, max(level, 0)))
    return _Tree(
        cells, [skyline[column] for column in range(max(c for c, _ in cells.values()) + 1)]
    )


def _route_link(
    start: complex, start_height: float, end: complex, end_height: float, block_width: float
) -> PointArray:
    """Return a line down to the parent's top, or an elbow across to its left side."""
    if start.real == end.real:
        corners = [start - 0.5j * start_height, end + 1j * (end_height / 2 + ARROWHEAD_LENGTH)]
    else:
        middle = start.real + (block_width + _COLUMN_GAP - ARROWHEAD_LENGTH) / 2
        corners = [
            start + block_width / 2,
            complex(middle, start.imag),
            complex(middle, end.imag),
            end - block_width / 2 - ARROWHEAD_LENGTH,
        ]
    return convert_to_spline(corners)
