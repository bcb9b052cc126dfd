"""Optimistic linear support: the vertices of a convex front, from weighted-sum solves.

Reference: Roijers, Whiteson and Oliehoek (2015), "Computing convex coverage sets for faster
multi-objective coordination", Journal of Artificial Intelligence Research 52.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from policygraph.pareto.dominance import find_nondominated, rank_with_tolerance
from policygraph.pareto.indicators import (
    SOLVE_RTOL,
    SupportBounds,
    bound_convex_gap,
    compute_scale,
    find_corner_weights,
)
from policygraph.utils.arrays import FloatArray

_MIN_BATCH_SIZE = 8
_SOLVES_PER_VERTEX = 3


class ScalarizedResult[Policy](NamedTuple):
    """The result of solving for several weight vectors.

    Attributes:
        optima: An upper bound on each optimal weighted sum, with shape (weights,).
        values: The values of `policies`, with shape (policies, objectives).
        policies: An optimal policy for at least each weight whose optimum exceeds its threshold.
    """

    optima: FloatArray
    values: FloatArray
    policies: Sequence[Policy]

    @classmethod
    def from_optimal(
        cls, weights: FloatArray, values: FloatArray, policies: Sequence[Policy]
    ) -> ScalarizedResult[Policy]:
        """Return the result in which `policies[i]` is optimal for `weights[i]`."""
        return cls((weights * values).sum(axis=1), values, policies)


type ScalarizedSolve[Policy] = Callable[[FloatArray, FloatArray], ScalarizedResult[Policy]]
"""Maps weights with shape (n, objectives), and thresholds with shape (n,), to their result."""


class ConvexCoverageSet[Policy](NamedTuple):
    """The vertices that linear support found.

    Attributes:
        values: An array with shape (vertices, objectives).
        policies: The policy of each vertex.
        bounds: The optimum for each weight that was solved.
        gap: A bound on what any weighting gains over `values`, as a fraction of their ranges.
    """

    values: FloatArray
    policies: list[Policy]
    bounds: SupportBounds
    gap: float


def compute_convex_coverage_set[Policy](
    solve: ScalarizedSolve[Policy],
    objective_count: int,
    target_gap: float | Callable[[int], float],
    max_vertex_count: int,
) -> ConvexCoverageSet[Policy]:
    """Solve at the corner weights with the largest possible improvement, until that is small.

    With so many objectives and vertices that corners cannot be enumerated, weights are sampled.

    Args:
        solve: The weighted-sum solver.
        objective_count: The length of a value.
        target_gap: The gap at which to stop, or a function from the number of solves so far
            to that.
        max_vertex_count: The number of vertices at which to stop in any case. The number of solves
            is limited in proportion.
    """
    weights: FloatArray = np.eye(objective_count)
    optima, values, found_policies = solve(weights, np.full(objective_count, -np.inf))
    policies = list(found_policies)
    max_solve_count = _SOLVES_PER_VERTEX * objective_count * max_vertex_count
    rng = np.random.default_rng(0)
    while True:
        indices = np.flatnonzero(find_nondominated(rank_with_tolerance(values, SOLVE_RTOL)))
        bounds = SupportBounds(weights, optima)
        corners = find_corner_weights(values[indices], bounds) if objective_count > 1 else None
        if corners is not None:
            indices = indices[corners.vertex_indices]
        values = values[indices]
        policies = [policies[index] for index in indices]
        gap = bound_convex_gap(values, bounds) if corners is None else float(corners.gaps.max())
        target = target_gap(len(weights)) if callable(target_gap) else target_gap
        capacity = min(max_vertex_count - len(values), max_solve_count - len(weights))
        if gap <= target or capacity <= 0:
            return ConvexCoverageSet(values, policies, bounds, gap)
        batch_size = min(max(capacity, _MIN_BATCH_SIZE), max(len(weights) // 2, _MIN_BATCH_SIZE))
        if corners is None:
            batch: FloatArray = rng.dirichlet(np.ones(objective_count), batch_size) / compute_scale(
                values
            )
        else:
            order = np.argsort(-corners.gaps, kind="stable")[:batch_size]
            batch = corners.weights[order[corners.gaps[order] > target]]
        thresholds = (batch @ values.T).max(axis=1) + SOLVE_RTOL * (batch @ abs(values).max(axis=0))
        result = solve(batch, thresholds)
        is_better = (result.values @ batch.T > thresholds).any(axis=1)
        weights = np.vstack([weights, batch])
        optima = np.append(optima, result.optima)
        values = np.vstack([values, result.values[is_better]])
        policies += [result.policies[index] for index in np.flatnonzero(is_better).tolist()]
        if not is_better.any() and _are_repeated(batch, weights[: -len(batch)]):
            return ConvexCoverageSet(values, policies, SupportBounds(weights, optima), gap)


def _are_repeated(batch: FloatArray, earlier_weights: FloatArray) -> bool:
    """Return whether all of `batch` was solved before, so that its gaps are the solver's error."""
    return all(
        np.isclose(earlier_weights, row, rtol=1e-7, atol=0).all(axis=1).any() for row in batch
    )
