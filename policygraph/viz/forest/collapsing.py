"""The choice of the segments to draw, and the collapsing of all others into counted blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from policygraph.utils.arrays import IntArray
from policygraph.viz.forest.structure import NO_PARENT, SegmentForest

_MIN_PATH_LENGTH = 4
_MAX_PATH_LENGTH = 12
_MIN_PATH_COUNT = 5


class CollapsedBlock(NamedTuple):
    """Hidden segments that are drawn as one block, of which `tree_count` are roots."""

    segment_count: int
    cycle_count: int
    tree_count: int


class CollapsedForest(NamedTuple):
    """The blocks of a picture: the displayed segments, then the collapsed blocks.

    Attributes:
        segments: The index in the forest of each displayed segment.
        leaf_counts: For each displayed segment, the size of its subtrees that are wholly hidden.
        collapsed: Blocks for the other hidden segments: gaps in a path, and whole trees.
        parents: The parent of each block, or `NO_PARENT`.
    """

    segments: IntArray
    leaf_counts: IntArray
    collapsed: list[CollapsedBlock]
    parents: list[int]


def select_segments(
    forest: SegmentForest, focus: Sequence[int], max_count: int, focus_fraction: float
) -> IntArray:
    """Select at most `max_count` segments: paths from `focus` first, then the largest subtrees.

    The paths get at most `focus_fraction` of `max_count`. A long one keeps only its two ends.
    """
    if len(forest) <= max_count:
        return np.array(list(dict.fromkeys([*focus, *range(len(forest))])), np.intp)
    max_path_length = max(_MAX_PATH_LENGTH, max_count // _MIN_PATH_COUNT)
    path_limit = int(np.clip(max_count // max(len(focus), 1), _MIN_PATH_LENGTH, max_path_length))
    selected: dict[int, None] = {}
    has_gaps = False
    for segment in focus:
        path = forest.get_path_to_root(segment)
        if len(path) > max_path_length:
            tail_length = path_limit // 3
            path = path[: path_limit - tail_length] + path[-tail_length:]
            has_gaps = True
        if selected and len(selected.keys() | path) > focus_fraction * max_count:
            break
        selected |= dict.fromkeys(path[:max_count])
    # A parent's subtree is larger than its child's, so this order adds no gap.
    candidates = np.arange(len(forest))
    if has_gaps:
        # The largest subtrees would only fill the gaps, in one tall column. Add side branches.
        candidates = np.flatnonzero(np.isin(forest.parents, list(selected)))
        max_count = min(max_count, 2 * len(selected))
    priorities = forest.subtree_sizes[candidates] + 0.5 * forest.is_cycle[candidates]
    for segment in candidates[np.argsort(-priorities, kind="stable")[:max_count]].tolist():
        if len(selected) < max_count:
            selected[segment] = None
    return np.array(list(selected), np.intp)


def collapse_forest(forest: SegmentForest, segments: IntArray) -> CollapsedForest:
    """Contract each connected set of segments that are not in `segments` into one block.

    Wholly hidden trees share one block. A hidden subtree is only counted, at its parent.
    """
    parents = forest.parents
    block_by_segment = np.full(len(forest), -1)
    block_by_segment[segments] = np.arange(len(segments))
    is_hidden = block_by_segment < 0
    has_hidden_parent = (parents != NO_PARENT) & is_hidden[parents]
    inner = np.flatnonzero(is_hidden & has_hidden_parent)
    adjacency = sparse.csr_array(
        (np.ones(len(inner), bool), (inner, parents[inner])), shape=(len(forest), len(forest))
    )
    component_count, components = csgraph.connected_components(adjacency, directed=False)
    is_gap = np.zeros(component_count, bool)
    detached_segments = segments[has_hidden_parent[segments]]
    gap_components = components[parents[detached_segments]]
    is_gap[gap_components] = True
    tops = np.flatnonzero(is_hidden & ~has_hidden_parent)
    top_parents = np.where(parents[tops] == NO_PARENT, NO_PARENT, block_by_segment[parents[tops]])
    is_leaf = ~is_gap[components[tops]] & (top_parents != NO_PARENT)
    leaf_sizes = forest.subtree_sizes[tops[is_leaf]]
    leaf_counts = np.bincount(top_parents[is_leaf], leaf_sizes, len(segments)).astype(np.intp)
    tops = tops[~is_leaf]
    top_parents = top_parents[~is_leaf]
    merge_keys = np.where(is_gap[components[tops]], tops, len(forest))
    _, first_tops, top_blocks = np.unique(merge_keys, return_index=True, return_inverse=True)
    block_by_component = np.full(component_count, -1)
    block_by_component[components[tops]] = top_blocks
    in_block = block_by_component[components] >= 0
    hidden_blocks = block_by_component[components[in_block]]
    block_by_segment[in_block] = len(segments) + hidden_blocks
    counts = zip(
        np.bincount(hidden_blocks).tolist(),
        np.bincount(hidden_blocks, forest.is_cycle[in_block]).astype(int).tolist(),
        np.bincount(top_blocks, top_parents == NO_PARENT).astype(int).tolist(),
        strict=True,
    )
    segment_parents = np.where(
        parents[segments] == NO_PARENT, NO_PARENT, block_by_segment[parents[segments]]
    )
    return CollapsedForest(
        segments,
        leaf_counts=leaf_counts,
        collapsed=[CollapsedBlock._make(row) for row in counts],
        parents=segment_parents.tolist() + top_parents[first_tops].tolist(),
    )
