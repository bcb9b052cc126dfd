"""Quality indicators of a Pareto front. All objectives are maximized.

Each function takes a `Front` or an array of shape (points, objectives). On the same input, each
returns the same number as its counterpart in morl-baselines.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy.spatial import KDTree
lazy from scipy.stats import qmc

from policygraph.errors import InputError
from policygraph.pareto import dominance
from policygraph.utils.arrays import FloatArray
from policygraph.utils.validation import require_integer, require_points

__all__ = [
    "compute_expected_utility",
    "compute_hypervolume",
    "compute_inverted_generational_distance",
    "compute_maximum_utility_loss",
    "compute_sparsity",
    "sample_weights",
]

_MAX_BATCH_SIZE = 2**22

type Utility = Callable[[FloatArray, FloatArray], float]
"""Maps a weight vector and a value to a number."""


def compute_hypervolume(front: Any, reference_point: Any) -> float:
    """Return the volume that `front` dominates above `reference_point`; 0 if it is empty.

    Example:
        >>> compute_hypervolume([[1, 0], [0, 1]], reference_point=[-1, -1])
        3.0
    """
    reference = require_points("reference_point", reference_point, dimension_count=1)
    values = _get_values("front", front)
    if not len(values):
        return 0.0
    if len(reference) != values.shape[1]:
        raise InputError(
            f"reference_point is {reference.tolist()}; give one number for each of the "
            f"{values.shape[1]} objectives of front."
        )
    return dominance.compute_hypervolume(values, reference)


def compute_expected_utility(
    front: Any, weights: Any = None, utility: Utility | None = None
) -> float:
    """Return the mean over `weights` of the best utility on `front`; NaN if it is empty.

    See Zintgraf et al. (2015), "Quality Assessment of MORL Algorithms: A Utility-Based Approach".

    Args:
        front: A `Front`, or an array of shape (points, objectives).
        weights: An array of shape (weights, objectives). By default, `sample_weights`.
        utility: A function of a weight vector and a value. By default, their dot product.

    Example:
        >>> compute_expected_utility([[4, 0], [0, 2]], weights=[[1, 0], [0.5, 0.5]])
        3.0
    """
    values = _get_values("front", front)
    if not len(values):
        return np.nan
    weights = _resolve_weights(weights, values.shape[1])
    return float(_compute_best_utilities(values, weights, utility).mean())


def compute_maximum_utility_loss(
    front: Any, reference_front: Any, weights: Any = None, utility: Utility | None = None
) -> float:
    """Return the most that any of `weights` gains on `reference_front` over `front`.

    The result is NaN if `front` is empty. See `compute_expected_utility` for the arguments and
    the citation.

    Example:
        >>> compute_maximum_utility_loss([[4, 0]], [[4, 0], [0, 2]], weights=[[1, 0], [0, 1]])
        2.0
    """
    reference_values = _get_reference_values(reference_front)
    values = _get_values("front", front, reference_values.shape[1])
    if not len(values):
        return np.nan
    weights = _resolve_weights(weights, values.shape[1])
    reference_utilities = _compute_best_utilities(reference_values, weights, utility)
    return float((reference_utilities - _compute_best_utilities(values, weights, utility)).max())


def compute_inverted_generational_distance(front: Any, reference_front: Any) -> float:
    """Return the mean Euclidean distance from a point of `reference_front` to `front`.

    The result is NaN if `front` is empty.

    Example:
        >>> compute_inverted_generational_distance([[0, 0]], [[0, 0], [3, 4]])
        2.5
    """
    reference_values = _get_reference_values(reference_front)
    values = _get_values("front", front, reference_values.shape[1])
    if not len(values):
        return np.nan
    distances, _ = KDTree(values).query(reference_values)
    return float(np.mean(distances))


def compute_sparsity(front: Any) -> float:
    """Return the mean squared gap between neighboring values, summed over the objectives.

    The result is 0 for fewer than two points. See Xu et al. (2020), "Prediction-Guided
    Multi-Objective Reinforcement Learning for Continuous Robot Control".

    Example:
        >>> compute_sparsity([[0, 4], [1, 2], [3, 0]])
        6.5
    """
    values = _get_values("front", front)
    if len(values) < 2:
        return 0.0
    gaps = np.diff(np.sort(values, axis=0), axis=0)
    return float(np.square(gaps).sum() / len(gaps))


def sample_weights(objective_count: int, weight_count: int = 1024) -> FloatArray:
    """Return a fixed low-discrepancy sample of weight vectors that sum to 1.

    Returns:
        An array of shape (weight_count, objective_count).
    """
    objective_count = require_integer("objective_count", objective_count, minimum=1)
    weight_count = require_integer("weight_count", weight_count, minimum=1)
    if objective_count == 1:
        return np.ones((weight_count, 1))
    sampler = qmc.Sobol(objective_count - 1, rng=0)
    cut_points = sampler.random_base2((weight_count - 1).bit_length())[:weight_count]
    # The gaps between sorted uniform numbers are uniform on the simplex.
    return np.asarray(np.diff(np.sort(cut_points, axis=1), axis=1, prepend=0, append=1))


def _get_values(parameter_name: str, front: Any, objective_count: int | None = None) -> FloatArray:
    values = getattr(front, "values", front)
    if isinstance(values, set | frozenset):
        values = list(values)
    if isinstance(values, list | tuple | np.ndarray) and not len(values):
        return np.zeros((0, objective_count or 0))
    return require_points(parameter_name, values, 2, objective_count)


def _get_reference_values(reference_front: Any) -> FloatArray:
    values = _get_values("reference_front", reference_front)
    if not len(values):
        raise InputError("reference_front is empty; it must have at least one point.")
    return values


def _resolve_weights(weights: Any, objective_count: int) -> FloatArray:
    if weights is None:
        return sample_weights(objective_count)
    return require_points("weights", weights, 2, objective_count)


def _compute_best_utilities(
    values: FloatArray, weights: FloatArray, utility: Utility | None
) -> FloatArray:
    if utility is not None:
        return np.array([max(utility(weight, value) for value in values) for weight in weights])
    # In batches, so that memory does not grow with the product of weights and points.
    batches = np.array_split(weights, 1 + len(weights) * len(values) // _MAX_BATCH_SIZE)
    return np.concatenate([(batch @ values.T).max(axis=1) for batch in batches])
