"""Pareto dominance, hypervolume and the resolution of returns. All objectives are maximized.

This is the only module that calls moocore.
"""

from dataclasses import dataclass

import moocore
import numpy as np

from policygraph.errors import InputError
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray
from policygraph.utils.tolerances import FLOAT32_RTOL

MAX_HYPERVOLUME_DIMENSION = 31
"""The most objectives for which moocore computes a hypervolume."""

# The float64 rounding error of a sum of thousands of terms, or of a well-conditioned linear solve.
_SUM_RTOL = 2.0**-40
_EXPECTATION_RTOL = 2.0**-34
# A float32 reward that needs no more significant bits than this is taken to be exact, like 0.25.
_EXACT_BIT_COUNT = 12
_MIN_TERM_COUNT = 1_024


def find_nondominated(points: FloatArray, groups: IntArray | None = None) -> BoolArray:
    """Return the mask of the non-dominated points of each group, with the first of equal ones.

    Takes O(n log n) time in up to three dimensions.

    Args:
        points: An array with shape (points, objectives). With `groups` it must be integer-valued.
        groups: The non-negative group index of each point; by default there is one group.

    Example:
        >>> find_nondominated(np.array([[1, 2], [1, 3], [1, 3], [2, 0]]))
        array([False,  True, False,  True])
    """
    if not len(points):
        return np.zeros(0, bool)
    if groups is not None:
        points = _separate_groups(points, groups)
    return np.asarray(moocore.is_nondominated(points, maximise=True))


def _separate_groups(points: FloatArray, groups: IntArray) -> FloatArray:
    """Shift each group up in one coordinate and down in another, so that no two are comparable."""
    points = points.repeat(2, axis=1) if points.shape[1] == 1 else points.astype(float)
    stride = 2 * max(points.max(), -points.min()) + 1
    if stride * groups.max() > 2**52:
        for column in (0, 1):
            points[:, column] = np.unique(points[:, column], return_inverse=True)[1]
        stride = len(points)
    points[:, 0] += groups * stride
    points[:, 1] -= groups * stride
    return points


def find_weakly_dominated(points: FloatArray, by: FloatArray) -> BoolArray:
    """Return the mask of the `points` that some point of `by` equals or dominates."""
    is_dominated = np.zeros(len(points), bool)
    for dominator in by:
        is_dominated |= (points <= dominator).all(axis=1)
    return is_dominated


def compute_hypervolume(points: FloatArray, reference: FloatArray) -> float:
    """Return the volume that `points`, with shape (points, objectives), dominate above `reference`.

    Raises:
        InputError: Several points have more than `MAX_HYPERVOLUME_DIMENSION` objectives.
    """
    points = points[(points > reference).all(axis=1)]
    if len(points) <= 1:
        return float((points - reference).prod(axis=1).sum())
    if points.shape[1] > MAX_HYPERVOLUME_DIMENSION:
        raise InputError(
            f"A hypervolume can be computed for at most {MAX_HYPERVOLUME_DIMENSION} objectives, "
            f"got {points.shape[1]}. Compare weighted sums of the values instead."
        )
    return float(moocore.hypervolume(points, ref=reference, maximise=True))


def rank_with_tolerance(values: FloatArray, relative_tolerance: float) -> FloatArray:
    """Rank each column, with ties within `relative_tolerance` of its largest magnitude."""
    resolution = relative_tolerance * abs(values).max(axis=0, initial=0)
    return _rank_columns(values / np.where(resolution > 0, resolution, 1))


def _rank_columns(values: FloatArray) -> FloatArray:
    """Rank each column, such that consecutive values less than 1 apart are tied."""
    order = np.argsort(values, axis=0)
    sorted_values = np.take_along_axis(values, order, axis=0)
    is_step = np.diff(sorted_values, axis=0, prepend=sorted_values[:1]) >= 1
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, is_step.cumsum(axis=0), axis=0)
    return ranks


@dataclass(frozen=True, eq=False)
class ReturnQuantizer:
    """Maps returns to integers, so that two tie only if they differ by rounding error.

    The resolution at a return v is `relative_tolerance * max(|v|, unit)`. Rewards that were
    rounded to float32 coarsen it to `FLOAT32_RTOL * max(|v|, float32_unit)`, up to the error that
    all their roundings together can cause.

    Attributes:
        unit: For each objective, the magnitude of the terms that can cancel in a small return.
        exact: The objectives whose returns are integers, which are compared as they are.
        relative_tolerance: The relative error of float64 arithmetic.
        float32_unit: The same as `unit`, for the rounded rewards alone.
        max_float32_error: The accumulated error of the rounded rewards; 0 if there are none.
    """

    unit: FloatArray
    exact: BoolArray
    relative_tolerance: float
    float32_unit: FloatArray
    max_float32_error: FloatArray

    @classmethod
    def from_rewards(cls, rewards: FloatArray, *, plain_sums: bool) -> ReturnQuantizer:
        """Return the quantizer for sums of `rewards`, which has shape (outcomes, objectives).

        Args:
            rewards: Every reward that a return may contain.
            plain_sums: False if the terms are multiplied by probabilities or discounts.
        """
        columns = np.ascontiguousarray(rewards.T, dtype=float)
        is_integer = columns == np.rint(columns)
        rounded = columns[:, :0] if is_integer.all() else _select_rounded(columns, is_integer)
        term_count = max(len(rewards), _MIN_TERM_COUNT)
        return cls(
            unit=_compute_unit(columns),
            exact=is_integer.all(axis=1) & plain_sums,
            relative_tolerance=_SUM_RTOL if plain_sums else _EXPECTATION_RTOL,
            float32_unit=_compute_unit(rounded),
            max_float32_error=FLOAT32_RTOL * term_count * abs(rounded).max(axis=1, initial=0),
        )

    def quantize(self, values: FloatArray) -> FloatArray:
        """Return integer-valued points in the same order as `values`, in each column."""
        return values if self.exact.all() else np.rint(self._transform(values))

    def rank(self, values: FloatArray) -> FloatArray:
        """Like `quantize`, but close values always tie, even on either side of a grid line."""
        return _rank_columns(self._transform(values))

    def _transform(self, values: FloatArray) -> FloatArray:
        """Apply an increasing map under which the resolution is 1 everywhere."""
        transformed = np.arcsinh(values / self.unit) / self.relative_tolerance
        is_rounded = self.max_float32_error > 0
        if is_rounded.any():
            error = np.where(is_rounded, self.max_float32_error, 1)
            # The first term resolves small returns, and the second caps the resolution at `error`.
            coarse = np.arcsinh(values / self.float32_unit) / FLOAT32_RTOL + values / error
            transformed = np.where(is_rounded, coarse, transformed)
        return np.where(self.exact, values, transformed) if self.exact.any() else transformed


def _select_rounded(columns: FloatArray, is_integer: BoolArray) -> FloatArray:
    """Return `columns` with 0 in place of each reward that was not rounded to float32."""
    with np.errstate(over="ignore"):
        is_float32 = columns.astype(np.float32) == columns
    # A column with any other number holds float64 data, in which a float32 is a coincidence.
    is_float32_column = is_float32.all(axis=1, keepdims=True)
    if not is_float32_column.any():
        return columns[:, :0]
    significands = np.frexp(columns)[0] * 2**_EXACT_BIT_COUNT
    is_rounded = is_float32_column & ~is_integer & (significands != np.rint(significands))
    return np.asarray(columns * is_rounded)


def _compute_unit(columns: FloatArray) -> FloatArray:
    """Return, for each row of rewards, the larger of its least magnitude and what can cancel."""
    smallest = np.where(columns == 0, np.inf, abs(columns)).min(axis=1, initial=np.inf)
    cancelling = np.minimum(columns.max(axis=1, initial=0), -columns.min(axis=1, initial=0))
    return np.asarray(np.maximum(np.where(np.isfinite(smallest), smallest, 1), 4 * cancelling))
