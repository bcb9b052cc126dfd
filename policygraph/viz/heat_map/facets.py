"""The choice of the axes and facets that best explain which category each row has."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from policygraph.utils.arrays import FloatArray, IntArray, argmax_by_group, group_rows
from policygraph.viz.heat_map.dimensions import STEP, Dimension

MAX_FACET_COUNT = 12

_MAX_STEP_FACET_COUNT = 6
_MAX_INITIAL_RANGE_COUNT = 64
_MAX_CANDIDATE_COUNT = 24
_MIN_RELATIVE_GAIN = 1e-3


class Facets(NamedTuple):
    """A partition of the rows into panels.

    Attributes:
        codes: The facet of each row.
        titles: The title of each facet; one empty title if the rows are not split.
        pooled_names: The dimensions that vary but are not shown.
        step_counts: The number of steps in each row's facet, if facets are ranges of steps.
    """

    codes: IntArray
    titles: list[str]
    pooled_names: list[str]
    step_counts: IntArray | None = None


def select_axes(
    dimensions: Sequence[Dimension], categories: IntArray, weights: FloatArray
) -> list[Dimension]:
    """Greedily select the two dimensions that leave the least weight in a minority category."""
    selected: list[int] = []
    cells: IntArray = np.zeros(len(weights), np.intp)
    for _ in range(min(2, len(dimensions))):
        candidates = [index for index in range(len(dimensions)) if index not in selected]
        refinements = {i: group_rows(cells, dimensions[i].codes)[1] for i in candidates}
        scores = {
            index: (
                round(_measure_impurity(refined, categories, weights) / weights.sum(), 6),
                -dimensions[index].used_level_count,
            )
            for index, refined in refinements.items()
        }
        selected.append(min(scores, key=scores.__getitem__))
        cells = refinements[selected[-1]]
    return [dimensions[index] for index in sorted(selected)]


def select_facets(
    axes: Sequence[Dimension],
    others: Sequence[Dimension],
    steps: IntArray | None,
    categories: IntArray,
    weights: FloatArray,
) -> Facets:
    """Split the rows by those of `others`, and then by ranges of `steps`, that explain the most.

    Args:
        axes: The dimensions inside each facet.
        others: The remaining components. Those that would make too many facets are pooled.
        steps: The step of each row, if it matters and is not an axis.
        categories: The category of each row.
        weights: The visits of each row.
    """
    cells = group_rows(*(axis.codes for axis in axes))[1]
    facets: IntArray = np.zeros(len(weights), np.intp)
    varying = [dimension for dimension in others if dimension.used_level_count > 1]
    remaining = [d for d in varying if d.used_level_count <= MAX_FACET_COUNT][:_MAX_CANDIDATE_COUNT]
    selected: list[Dimension] = []
    while remaining:
        impurity = _measure_impurity(group_rows(cells, facets)[1], categories, weights)
        refinements = [group_rows(facets, dimension.codes)[1] for dimension in remaining]
        impurities = [
            _measure_impurity(group_rows(cells, refined)[1], categories, weights)
            if refined.max() < MAX_FACET_COUNT
            else np.inf
            for refined in refinements
        ]
        best = int(np.argmin(impurities))
        if impurities[best] >= impurity * (1 - _MIN_RELATIVE_GAIN):
            break
        facets = refinements[best]
        selected.append(remaining.pop(best))
    shown_names = {dimension.name for dimension in selected}
    pooled_names = [dimension.name for dimension in varying if dimension.name not in shown_names]
    step_counts = None
    if steps is not None:
        max_count = min(_MAX_STEP_FACET_COUNT, MAX_FACET_COUNT // (int(facets.max()) + 1))
        ranges = _group_steps(steps, group_rows(cells, facets)[1], categories, weights, max_count)
        if len(ranges.levels) > 1:
            selected.append(ranges)
            step_counts = np.bincount(ranges.codes[group_rows(steps)[0]])[ranges.codes]
        else:
            pooled_names.append(STEP)
    if not selected:
        return Facets(facets, [""], pooled_names)
    first_rows, facets = group_rows(*(dimension.codes for dimension in reversed(selected)))
    titles = [
        ", ".join(f"{d.name} {d.levels[d.codes[row]]}" for d in selected) for row in first_rows
    ]
    return Facets(facets, titles, pooled_names, step_counts)


def _measure_impurity(cells: IntArray, categories: IntArray, weights: FloatArray) -> float:
    """Return the weight of the rows whose category is not the heaviest of their cell."""
    first_rows, groups = group_rows(cells, categories)
    totals = np.bincount(groups, weights).astype(float)
    is_majority = np.zeros(len(totals), bool)
    is_majority[argmax_by_group(totals, cells[first_rows])] = True
    return float(totals[~is_majority].sum())


def _group_steps(
    steps: IntArray, cells: IntArray, categories: IntArray, weights: FloatArray, max_count: int
) -> Dimension:
    """Merge adjacent steps, those that disagree least first, into at most `max_count` ranges."""
    first_rows, columns = group_rows(categories, cells)
    column_cells = cells[first_rows]
    cell_offsets = np.flatnonzero(np.diff(column_cells, prepend=-1))
    first_step = int(steps.min())
    end = int(steps.max()) + 1
    # A finite-horizon policy changes most near its end, so those steps start as separate ranges.
    half = _MAX_INITIAL_RANGE_COUNT // 2
    starts = np.union1d(
        np.linspace(first_step, end, half, endpoint=False).astype(int),
        np.arange(max(end - half, first_step), end),
    ).tolist()
    rows = np.searchsorted(starts, steps, side="right") - 1
    shape = (len(starts), len(first_rows))
    tables = list(sparse.coo_array((weights, (rows, columns)), shape=shape).toarray())

    def compute_merge_cost(index: int) -> float:
        pair = np.array([tables[index], tables[index + 1], tables[index] + tables[index + 1]])
        left, right, merged = np.maximum.reduceat(pair, cell_offsets, axis=1).sum(axis=1)
        return float(left + right - merged)

    costs = [compute_merge_cost(index) for index in range(len(starts) - 1)]
    negligible_cost = 1e-9 * weights.sum()
    while costs and (len(starts) > max_count or min(costs) <= negligible_cost):
        index = int(np.argmin(costs))
        tables[index] = tables[index] + tables.pop(index + 1)
        del starts[index + 1], costs[index]
        for neighbor in range(max(index - 1, 0), min(index + 1, len(costs))):
            costs[neighbor] = compute_merge_cost(neighbor)
    levels = [
        str(first) if first == stop - 1 else f"{first} to {stop - 1}"
        for first, stop in itertools.pairwise([*starts, end])
    ]
    return Dimension(STEP, np.searchsorted(starts, steps, side="right") - 1, levels)
