"""Epsilon-dominance pruning, which keeps Pareto sets from growing exponentially with the horizon.

Reference: Laumanns, Thiele, Deb and Zitzler (2002), "Combining convergence and diversity in
evolutionary multiobjective optimization", Evolutionary Computation 10(3).
"""

import math

import numpy as np

from policygraph.pareto.dominance import find_nondominated
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray, argmax_by_group

_COARSENING_FACTOR = 0.8


class EpsilonPruner:
    """Keeps one point in each non-dominated cell of a grid over a set's range, and its extremes.

    Args:
        epsilon: The initial cell size, as a fraction of each objective's range over a set.
        max_size: The grid is coarsened, for all later calls too, until no set has more cells.
        unpruned_size: A set of at most this size, and at most `max_size`, is kept whole.

    Attributes:
        max_epsilon: The largest cell size at which a point was removed; 0 if none was.
        total_error: A bound on the loss in each objective, summed over all calls.
    """

    def __init__(self, epsilon: float, max_size: float = math.inf, unpruned_size: int = 64) -> None:
        self.max_size = max_size
        self.max_epsilon = 0.0
        self.total_error: FloatArray | float = 0.0
        self._unpruned_size = unpruned_size
        self._cell_count = 1 / epsilon

    def select_points(self, values: FloatArray, groups: IntArray) -> BoolArray:
        """Return the mask of the points to keep.

        Args:
            values: Points with shape (points, objectives), non-dominated within each group.
            groups: The non-negative index of each point's set.
        """
        keep_mask: BoolArray = np.bincount(groups)[groups] <= min(
            self.max_size, self._unpruned_size
        )
        if keep_mask.all():
            return keep_mask
        candidates = np.flatnonzero(~keep_mask)
        groups = groups[candidates]
        values = values[candidates]
        low, high = _compute_group_bounds(values, groups)
        value_range = np.maximum(high - low, 1e-9 * abs(high) + 1e-300)
        normalized = (values - low) / value_range
        score = normalized.sum(axis=1)
        order = np.argsort(-score)
        while True:
            cells = np.floor(normalized[order] * self._cell_count)
            selected = order[find_nondominated(cells, groups[order])]
            if np.bincount(groups[selected]).max() <= self.max_size or self._cell_count < 2:
                break
            self._cell_count *= _COARSENING_FACTOR
        keep_mask[candidates[selected]] = True
        for is_extreme in (values == high).T:
            extremes = np.flatnonzero(is_extreme)
            best = argmax_by_group(score[extremes], groups[extremes])
            keep_mask[candidates[extremes[best]]] = True
        if not keep_mask.all():
            self.max_epsilon = max(self.max_epsilon, 1 / self._cell_count)
            cell_sizes = value_range[~keep_mask[candidates]].max(axis=0) / self._cell_count
            self.total_error = self.total_error + cell_sizes
        return keep_mask


def _compute_group_bounds(values: FloatArray, groups: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the minimum and the maximum of each point's group, both with the shape of `values`."""
    low = np.full((values.shape[1], groups.max() + 1), np.inf)
    high = -low
    for objective, column in enumerate(values.T):
        np.minimum.at(low[objective], groups, column)
        np.maximum.at(high[objective], groups, column)
    return low.T[groups], high.T[groups]
