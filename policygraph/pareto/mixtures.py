"""The linear program that finds the best convex combination of points above some floors."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import linprog

from policygraph.pareto.indicators import compute_scale
from policygraph.utils.arrays import FloatArray, IntArray

_LP_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
_MIN_PROBABILITY = 1e-12


class MixtureSolution(NamedTuple):
    """A convex combination of points.

    Attributes:
        indices: The points with positive weight.
        probabilities: Their weights.
        value: The combined point.
        is_feasible: Whether `value` reaches the floors. If not, it is the least short of them.
        direction: Weights for the objectives, from the dual solution. Only a point with a larger
            weighted sum than `value` can improve the combination.
    """

    indices: IntArray
    probabilities: FloatArray
    value: FloatArray
    is_feasible: bool
    direction: FloatArray


def optimize_mixture(
    values: FloatArray, floors: FloatArray, objective: FloatArray, *, break_ties: bool = False
) -> MixtureSolution:
    """Maximize `objective @ value` over the convex hull of `values`, subject to `value >= floors`.

    Args:
        values: Points with shape (points, objectives).
        floors: The minimum of each objective, or -inf.
        objective: The weights to maximize, with shape (objectives,).
        break_ties: Whether to solve again for an optimum that no other optimum dominates.
    """
    origin = values.mean(axis=0)
    scale = compute_scale(values)
    points = (values - origin) / scale
    is_bounded = np.isfinite(floors)
    constraints = points[:, is_bounded].T
    limits = ((floors - origin) / scale)[is_bounded]
    objective_scale = abs(objective) @ scale or 1.0
    scores = points @ (objective * scale / objective_scale)
    direction = objective / objective_scale
    result = _maximize(scores, constraints, limits)
    is_feasible = bool(result.success)
    if not is_feasible:
        direction = np.zeros(len(floors))
        result = _minimize_shortfall(constraints, limits)
    direction[is_bounded] -= result.ineqlin.marginals / scale[is_bounded]
    if is_feasible and break_ties:
        optimum = scores @ result.x
        refined = _maximize(
            points.sum(axis=1), np.vstack([constraints, scores]), np.append(limits, optimum)
        )
        result = refined if refined.success else result
    weights = result.x[: len(values)]
    indices = np.flatnonzero(weights > _MIN_PROBABILITY)
    probabilities = weights[indices] / weights[indices].sum()
    value = probabilities @ values[indices]
    # A binding floor holds with equality, which rounding must not undo.
    is_binding = is_bounded & (abs(value - floors) <= 1e-12 * (scale + abs(origin)))
    value = np.where(is_binding, floors, value)
    return MixtureSolution(indices, probabilities, value, is_feasible, direction)


def _maximize(scores: FloatArray, constraints: FloatArray, limits: FloatArray) -> Any:
    return linprog(
        -scores, -constraints, -limits, np.ones((1, len(scores))), [1], options=_LP_OPTIONS
    )


def _minimize_shortfall(constraints: FloatArray, limits: FloatArray) -> Any:
    """Minimize t subject to `constraints @ x + t >= limits`. The last variable is t."""
    point_count = constraints.shape[1]
    return linprog(
        np.append(np.zeros(point_count), 1),
        -np.column_stack([constraints, np.ones(len(limits))]),
        -limits,
        np.append(np.ones(point_count), 0)[None],
        [1],
        options=_LP_OPTIONS,
    )
