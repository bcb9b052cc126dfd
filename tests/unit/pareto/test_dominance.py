import numpy as np
import pytest

import policygraph as pg
from policygraph.pareto.dominance import (
    ReturnQuantizer,
    compute_hypervolume,
    find_nondominated,
    find_weakly_dominated,
)


@pytest.mark.parametrize("scale", [1, 2.0**50], ids=["shifted", "ranked"])
def test_points_compete_only_within_their_group(scale):
    points = np.array([[1, 2], [0, 1], [0, 1], [0, 0], [3, 3]]) * scale
    mask = find_nondominated(points, np.array([0, 0, 9, 9, 4]))
    assert mask.tolist() == [True, False, True, False, True]


def test_weak_dominance_includes_equality():
    mask = find_weakly_dominated(np.array([[1, 2], [2, 1], [0, 3]]), np.array([[1, 2], [3, 1]]))
    assert mask.tolist() == [True, True, False]


def test_hypervolume_ignores_points_below_the_reference():
    assert compute_hypervolume(np.array([[1, 3], [2, 1], [9, -1]]), np.zeros(2)) == 4


def test_hypervolume_of_32_objectives():
    assert compute_hypervolume(np.full((1, 32), 2.0), np.zeros(32)) == 2**32
    with pytest.raises(pg.InputError, match="at most 31 objectives"):
        compute_hypervolume(np.eye(32) + 1, np.zeros(32))


@pytest.mark.parametrize(
    ("rewards", "first", "second", "is_tie"),
    [
        ([0.1, 0.2, 0.3], 0.1 + 0.2, 0.3, True),
        (np.float32([0.1, 0.2, 0.3]), float(np.float32(0.1)) * 3, float(np.float32(0.3)), True),
        ([0.01, 1e5, -1e5], 0.01, 0.02, False),
        (np.float32([0.01, 1e5, -1e5]), 0.01, 0.02, False),
        ([1e7 + 0.25, 1e7 + 0.5], 1e7 + 0.25, 1e7 + 0.5, False),
        (np.float32([0.01, 1e7]), 1e7, 1e7 + 0.01, False),
        ([1, 1e15], 1e15, 1e15 + 1, False),
    ],
)
def test_returns_tie_only_within_rounding_error(rewards, first, second, is_tie):
    quantizer = ReturnQuantizer.from_rewards(np.array(rewards, float)[:, None], plain_sums=True)
    ranks = quantizer.rank(np.array([[first], [second]]))
    assert (ranks[0] == ranks[1]) == is_tie
