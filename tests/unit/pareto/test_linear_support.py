import numpy as np
import pytest

from policygraph.pareto.indicators import (
    SupportBounds,
    bound_additive_epsilon,
    bound_convex_gap,
    infer_support_bounds,
)
from policygraph.pareto.linear_support import ScalarizedResult, compute_convex_coverage_set
from policygraph.pareto.mixtures import optimize_mixture

POINTS = np.array([[0, 10], [4, 9], [5, 5], [7, 7], [10, 0], [10, -5], [8.5, 3.5]], float)


def find_vertices(points, target_gap=1e-9, max_vertex_count=100):
    def solve(weights, thresholds):
        indices = (weights @ points.T).argmax(axis=1)
        return ScalarizedResult.from_optimal(weights, points[indices], indices.tolist())

    return compute_convex_coverage_set(solve, points.shape[1], target_gap, max_vertex_count)


def make_sphere_points(objective_count):
    points = abs(np.random.default_rng(0).normal(size=(3000, objective_count)))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def test_finds_exactly_the_vertices():
    result = find_vertices(POINTS[::-1])
    assert sorted(result.values.tolist()) == [[0, 10], [4, 9], [7, 7], [10, 0]]
    assert POINTS[::-1][result.policies].tolist() == result.values.tolist()
    assert result.gap == 0


def test_ideal_point_needs_only_the_axes():
    result = find_vertices(np.array([[3.0, 4.0], [1.0, 1.0]]))
    assert result.values.tolist() == [[3, 4]]
    assert len(result.bounds.optima) == 2


@pytest.mark.parametrize(("objective_count", "max_gap"), [(2, 0.01), (3, 0.1), (5, 1), (12, 1)])
def test_gap_bounds_the_loss_of_every_weighting(objective_count, max_gap):
    points = make_sphere_points(objective_count)
    result = find_vertices(points, max_vertex_count=20)
    weights = np.random.default_rng(1).dirichlet(np.full(objective_count, 0.5), 2000)
    weights /= np.ptp(result.values, axis=0)
    losses = (weights @ points.T).max(axis=1) - (weights @ result.values.T).max(axis=1)
    assert 0 < losses.max() <= result.gap + 1e-12
    assert result.gap < max_gap
    excess = ((points[:, None] - result.values) / np.ptp(result.values, axis=0)).max(axis=2)
    assert excess.min(axis=1).max() <= bound_additive_epsilon(result.values, result.bounds)


def test_bounds_of_two_extremes():
    values = np.array([[0.0, 10.0], [4.0, 0.0]])
    axes = SupportBounds(np.eye(2), np.array([4.0, 10.0]))
    assert bound_convex_gap(values, axes) == pytest.approx(0.5)
    assert bound_additive_epsilon(values, axes) == pytest.approx(1)
    hull = infer_support_bounds(values, gap=0)
    assert bound_convex_gap(values, hull) == 0
    assert bound_additive_epsilon(values, hull) == pytest.approx(0.5)


def test_mixture_meets_a_binding_floor_exactly():
    mixture = optimize_mixture(POINTS, np.array([-np.inf, 8.5]), np.array([1.0, 0.0]))
    assert mixture.indices.tolist() == [1, 3]
    assert mixture.probabilities == pytest.approx([0.75, 0.25])
    assert mixture.value[0] == pytest.approx(4.75)
    assert mixture.value[1] == 8.5
    assert mixture.direction[1] / mixture.direction[0] == pytest.approx(1.5)


def test_infeasible_mixture_points_toward_the_floors():
    mixture = optimize_mixture(POINTS, np.array([9.0, 6.0]), np.array([1.0, 0.0]))
    assert not mixture.is_feasible
    assert mixture.direction[0] / mixture.direction[1] == pytest.approx(7 / 3)
