"""The promised value of a policy, and its sampling error."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from policygraph.engine.evaluation.monte_carlo import ReturnEstimate, bound_unseen_probability
from policygraph.utils.arrays import FloatArray


class ValueKind(StrEnum):
    """What a policy's value is the expectation of."""

    RETURN = "return"
    """The return of a whole episode."""
    TRAJECTORY_RETURN = "trajectory return"
    """The return of a fixed number of steps of a continuing task."""
    GAIN = "reward per step"
    """The long-run average reward of a continuing task."""


class Interval(NamedTuple):
    """The bounds of a 95% confidence interval, each with shape (objective_count,)."""

    low: FloatArray
    high: FloatArray

    def compute_margins(self, value: FloatArray) -> FloatArray:
        """Return the distance from `value` to the farther bound, so that ± covers the interval."""
        return np.maximum(self.high - value, value - self.low)


@dataclass(frozen=True, eq=False)
class ValueEstimate:
    """An estimate of a policy's value.

    Attributes:
        value: The point estimate, with shape (objective_count,).
        interval: A 95% confidence interval for each objective.
        unseen_risk: A 95% upper bound on the probability of an outcome that was never observed:
            per episode, or per step for a gain.
        episode_count: The number of the policy's own episodes whose mean is `value`; 0 if `value`
            comes from a model.
    """

    value: FloatArray
    interval: Interval
    unseen_risk: float = 0.0
    episode_count: int = 0

    @classmethod
    def from_measurement(cls, promise: ReturnEstimate, total_count: int) -> ValueEstimate:
        """Return the estimate of a raced policy with `total_count` episodes, held out or not."""
        return cls(
            value=promise.value.copy(),
            interval=Interval(promise.low.copy(), promise.high.copy()),
            unseen_risk=bound_unseen_probability(total_count),
            episode_count=promise.episode_count,
        )

    @classmethod
    def from_exact_value(cls, value: FloatArray) -> ValueEstimate:
        """Return the estimate of a value that has no sampling error."""
        return cls(value, Interval(value, value))
