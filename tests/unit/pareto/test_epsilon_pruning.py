import numpy as np
import pytest

from policygraph.pareto.epsilon_pruning import EpsilonPruner

POINTS = np.array([[0, 100], [10, 95], [30, 80], [40, 79], [70, 30], [72, 26], [100, 0]], float)
GROUPS = np.zeros(len(POINTS), int)


def test_keeps_the_best_of_each_nondominated_cell_and_the_extremes():
    pruner = EpsilonPruner(0.25, unpruned_size=0)
    kept = POINTS[pruner.select_points(POINTS, GROUPS)]
    assert kept.tolist() == [[0, 100], [40, 79], [70, 30], [100, 0]]
    assert pruner.max_epsilon == 0.25
    assert pruner.total_error.tolist() == [25, 25]


def test_small_set_is_kept_whole():
    pruner = EpsilonPruner(0.25)
    assert pruner.select_points(POINTS, GROUPS).all()
    assert (pruner.max_epsilon, pruner.total_error) == (0, 0)


def test_grid_is_coarsened_until_sets_fit():
    line = np.column_stack([np.arange(1000.0), -np.arange(1000.0)])
    pruner = EpsilonPruner(0.002, max_size=10)
    kept = line[pruner.select_points(line, np.zeros(1000, int))]
    assert 5 < len(kept) <= 12
    assert pruner.max_epsilon == pytest.approx(0.1, abs=0.03)
    losses = (line[:, None] - kept).max(axis=2).min(axis=1)
    assert losses.max() <= pruner.total_error.max()
