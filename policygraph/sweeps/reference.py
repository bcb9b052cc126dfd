"""The references that all runs on one environment are scored against."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from policygraph import metrics
from policygraph.pareto.dominance import find_nondominated
from policygraph.sweeps.spec import Environment
from policygraph.utils.arrays import FloatArray

SCORE_NAMES = ("hypervolume", "expected_utility", "distance", "maximum_utility_loss", "sparsity")

# A range below this fraction of the values' magnitude is rounding error.
_CONSTANT_RANGE_RTOL = 1e-9


@dataclass(frozen=True, eq=False)
class MetricReference:
    """The references of the metrics on one environment.

    Attributes:
        ref: The reference point of the hypervolume, of shape (objectives,).
        reference_front: The reference of distances and utility losses, of shape (points,
            objectives).
    """

    ref: FloatArray
    reference_front: FloatArray

    @classmethod
    def from_values(
        cls, environment: Environment, promised: FloatArray, realized: FloatArray
    ) -> Self:
        """Use the environment's references, and derive missing ones from the sweep's values."""
        reference_point, reference_front = environment.get_references(promised.shape[1])
        if reference_point is None:
            values = np.vstack([promised, realized])
            value_range = np.ptp(values, axis=0)
            is_varying = value_range > _CONSTANT_RANGE_RTOL * abs(values).max(axis=0)
            reference_point = values.min(axis=0) - np.where(is_varying, value_range / 10, 1)
        if reference_front is None:
            candidates = realized if len(realized) else promised
            reference_front = candidates[find_nondominated(candidates)]
        return cls(reference_point, reference_front)

    def compute_scores(self, values: list[list[float]]) -> dict[str, float]:
        """Return each metric of `SCORE_NAMES` for the values of one front."""
        front = np.array(values, float)
        return {
            "hypervolume": metrics.compute_hypervolume(front, self.ref),
            "expected_utility": metrics.compute_expected_utility(front, self._weights),
            "distance": metrics.compute_inverted_generational_distance(front, self.reference_front),
            "maximum_utility_loss": metrics.compute_maximum_utility_loss(
                front, self.reference_front, self._weights
            ),
            "sparsity": metrics.compute_sparsity(front),
        }

    @cached_property
    def _weights(self) -> FloatArray:
        return metrics.sample_weights(len(self.ref))
