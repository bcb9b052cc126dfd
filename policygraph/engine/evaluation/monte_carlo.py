"""Monte Carlo estimates of expected returns, with confidence intervals."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from policygraph.utils.arrays import BoolArray, FloatArray
from policygraph.utils.tolerances import FLOAT64_RETURN_RTOL

TAIL_PROBABILITY = 0.025
"""The probability on each side of a 95% interval."""

NORMAL_QUANTILE = 1.96
"""The half-width of a normal 95% interval, in standard errors."""

# Agresti and Coull (1998) add two successes and two failures for a 95% interval.
_PSEUDO_OBSERVATIONS_PER_EXTREME = 2


class ReturnEstimate(NamedTuple):
    """An expected return with its 95% interval.

    Attributes:
        value: Shape (objectives,). The estimate.
        low: The lower bounds of the interval; `high` holds the upper ones.
        length: The mean number of steps in an episode.
        episode_count: The number of episodes whose mean is `value`; 0 if a model gave it.
    """

    value: FloatArray
    low: FloatArray
    high: FloatArray
    length: float
    episode_count: int


@dataclass(eq=False)
class ReturnStatistics:
    """Running statistics of a sample of episodes, by Welford's algorithm (1962).

    Attributes:
        mean: Shape (objectives,). The mean return; zero while the sample is empty.
        squared_deviations: The sum of the returns' squared deviations from `mean`.
        minimum: The lowest return in each objective; `maximum` holds the highest.
        episode_count: The size of the sample.
        step_count: The total length of its episodes.
    """

    mean: FloatArray
    squared_deviations: FloatArray
    minimum: FloatArray
    maximum: FloatArray
    episode_count: int = 0
    step_count: int = 0

    @classmethod
    def create_empty(cls, objective_count: int) -> Self:
        """Create the statistics of no episodes."""
        return cls(
            mean=np.zeros(objective_count),
            squared_deviations=np.zeros(objective_count),
            minimum=np.full(objective_count, np.inf),
            maximum=np.full(objective_count, -np.inf),
        )

    @property
    def is_varying(self) -> BoolArray:
        """Which objectives have returns that differ by more than rounding error."""
        return self.maximum - self.minimum > FLOAT64_RETURN_RTOL * abs(self.mean)

    def add_episode(self, episode_return: FloatArray, length: int) -> None:
        """Add one episode. The arrays are replaced, so those read earlier do not change."""
        self.episode_count += 1
        self.step_count += length
        delta = episode_return - self.mean
        self.mean = self.mean + delta / self.episode_count
        self.squared_deviations = self.squared_deviations + delta * (episode_return - self.mean)
        self.minimum = np.minimum(self.minimum, episode_return)
        self.maximum = np.maximum(self.maximum, episode_return)

    def merge(self, other: ReturnStatistics) -> ReturnStatistics:
        """Return the statistics of both samples together (Chan, Golub and LeVeque, 1979)."""
        episode_count = self.episode_count + other.episode_count
        weight = other.episode_count / max(episode_count, 1)
        delta = other.mean - self.mean
        between_samples = delta**2 * weight * self.episode_count
        return ReturnStatistics(
            mean=self.mean + weight * delta,
            squared_deviations=self.squared_deviations + other.squared_deviations + between_samples,
            minimum=np.minimum(self.minimum, other.minimum),
            maximum=np.maximum(self.maximum, other.maximum),
            episode_count=episode_count,
            step_count=self.step_count + other.step_count,
        )

    def compute_half_width(
        self,
        *,
        comparison_count: int = 1,
        sample_size: int | None = None,
        min_variance: FloatArray | float = 0.0,
    ) -> FloatArray:
        """Return the half-width of a 95% Student interval for each objective.

        Student's interval is too narrow if one outcome is rare, so the variance includes
        pseudo-observations at both extremes, as in Agresti and Coull (1998). The half-width is 0
        for an objective whose returns are all equal.

        Args:
            comparison_count: The number of intervals that share the 5% (Bonferroni correction).
            sample_size: The number of episodes in the mean that the interval is for, if that is
                not `episode_count`.
            min_variance: A lower bound on the variance of a return, for example from a model.
        """
        if self.episode_count < 2:
            return np.zeros_like(self.mean)
        extremes = (self.minimum - self.mean) ** 2 + (self.maximum - self.mean) ** 2
        total = self.squared_deviations + _PSEUDO_OBSERVATIONS_PER_EXTREME * extremes
        variance = total / (self.episode_count - 1 + 2 * _PSEUDO_OBSERVATIONS_PER_EXTREME)
        quantile = _compute_quantile(self.episode_count - 1, TAIL_PROBABILITY / comparison_count)
        variance = np.maximum(np.where(self.is_varying, variance, 0), min_variance)
        return np.asarray(quantile * np.sqrt(variance / (sample_size or self.episode_count)))

    def state_dict(self) -> dict[str, Any]:
        """Return the statistics as JSON data."""
        if not self.episode_count:
            return {"episode_count": 0, "objective_count": len(self.mean)}
        return {
            "episode_count": self.episode_count,
            "step_count": self.step_count,
            "mean": self.mean.tolist(),
            "squared_deviations": self.squared_deviations.tolist(),
            "minimum": self.minimum.tolist(),
            "maximum": self.maximum.tolist(),
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        """Invert `state_dict`."""
        if not state["episode_count"]:
            return cls.create_empty(state["objective_count"])
        return cls(
            mean=np.array(state["mean"], float),
            squared_deviations=np.array(state["squared_deviations"], float),
            minimum=np.array(state["minimum"], float),
            maximum=np.array(state["maximum"], float),
            episode_count=state["episode_count"],
            step_count=state["step_count"],
        )


def has_float32_rounding(rewards: FloatArray) -> BoolArray:
    """Return, for each column of `rewards`, whether it holds fractions that all fit in float32."""
    is_integer = (rewards == np.rint(rewards)).all(axis=0)
    with np.errstate(over="ignore"):
        is_float32 = (rewards == rewards.astype(np.float32)).all(axis=0)
    return np.asarray(is_float32 & ~is_integer)


def bound_unseen_probability(episode_count: int) -> float:
    """Return a 95% upper bound on the probability of an outcome that no episode had.

    This is the rule of three (Hanley and Lippman-Hand, 1983).
    """
    return min(1, 3 / max(episode_count, 1))


@functools.lru_cache(maxsize=4096)
def _compute_quantile(degrees_of_freedom: int, tail_probability: float) -> float:
    return -float(special.stdtrit(degrees_of_freedom, tail_probability))
