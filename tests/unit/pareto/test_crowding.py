"""The crowding distance."""

import numpy as np

from policygraph.pareto.crowding import compute_crowding_distance, select_by_crowding_distance

POINTS = np.array([[0.0, 8], [1, 7], [2, 6], [6, 2], [8, 0]])


def test_distance_sums_normalized_gaps_between_neighbors():
    assert compute_crowding_distance(POINTS).tolist() == [2, 0.5, 1.25, 1.5, 2]


def test_selection_recomputes_distances_after_each_removal():
    assert select_by_crowding_distance(POINTS, 4).tolist() == [0, 2, 3, 4]
    assert select_by_crowding_distance(POINTS, 2).tolist() == [0, 4]
