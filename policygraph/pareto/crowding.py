"""Selecting well-spread points.

The crowding distance is that of NSGA-II (Deb, Pratap, Agarwal and Meyarivan, 2002).
"""

import numpy as np

from policygraph.utils.arrays import FloatArray, IntArray


def compute_crowding_distance(points: FloatArray, extreme_gap: float = 1.0) -> FloatArray:
    """Return, for each point, the gaps between its two neighbors, summed over the objectives.

    Args:
        points: Shape (point_count, objective_count). A gap is a fraction of the objective's range.
        extreme_gap: The gap of an objective's lowest and highest point. Pareto Conditioned Networks
            use 1, and NSGA-II uses infinity.

    Example:
        >>> compute_crowding_distance(np.array([[0.0], [1.0], [2.0], [8.0]]))
        array([1.   , 0.25 , 0.875, 1.   ])
    """
    order = np.argsort(points, axis=0, kind="stable")
    sorted_points = np.take_along_axis(points, order, axis=0)
    value_range = np.ptp(points, axis=0)
    inner_gaps = (sorted_points[2:] - sorted_points[:-2]) / np.where(value_range, value_range, 1)
    gaps = np.full(points.shape, extreme_gap, float)
    np.put_along_axis(gaps, order[1:-1], inner_gaps, axis=0)
    return np.asarray(gaps.sum(axis=1))


def select_by_crowding_distance(points: FloatArray, max_count: int) -> IntArray:
    """Return the indices of at most `max_count` points, dropping the most crowded one at a time."""
    indices = np.arange(len(points))
    while len(indices) > max_count:
        # The gaps of an inner point sum to at most the objective count, so extremes go last.
        distances = compute_crowding_distance(points[indices], extreme_gap=points.shape[1])
        indices = np.delete(indices, distances.argmin())
    return indices


def select_farthest_points(points: FloatArray, count: int, first_indices: list[int]) -> list[int]:
    """Extend `first_indices` to `count` row indices by farthest-first traversal (Gonzalez, 1985).

    Indices repeat if `points` has fewer than `count` distinct rows.
    """
    indices = list(first_indices)
    distances: FloatArray = np.full(len(points), np.inf)
    for position in range(count - 1):
        offsets = points - points[indices[position]]
        distances = np.minimum(distances, np.linalg.norm(offsets, axis=1))
        if position == len(indices) - 1:
            indices.append(int(distances.argmax()))
    return indices
