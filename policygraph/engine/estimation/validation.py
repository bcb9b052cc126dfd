"""Comparing what policies earned in their own episodes with what the model predicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from policygraph.engine.estimation.config import ValidationConfig
from policygraph.engine.evaluation.monte_carlo import ReturnStatistics, bound_unseen_probability
from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.estimate import Interval, ValueEstimate
from policygraph.utils.arrays import BoolArray, FloatArray


@dataclass(eq=False)
class ValidationRecord:
    """The episodes that one policy ran in a validation phase.

    Attributes:
        policy_index: Its index in the front of the training model.
        statistics: Of each episode's return or, if continuing, of each run's mean reward.
        is_endless: Whether an episode had to be abandoned, so that the policy has no value.
    """

    policy_index: int
    statistics: ReturnStatistics
    is_endless: bool = False

    @property
    def episode_count(self) -> int:
        return self.statistics.episode_count

    @property
    def mean_length(self) -> float:
        return self.statistics.step_count / self.episode_count

    def estimate_value(self, min_variance: FloatArray | float = 0.0) -> ValueEstimate:
        """Return the mean return with its 95% interval. It needs two episodes."""
        count = self.episode_count
        mean = self.statistics.mean
        margin = self.statistics.compute_half_width(min_variance=min_variance)
        interval = Interval(mean - margin, mean + margin)
        return ValueEstimate(mean, interval, bound_unseen_probability(count), count)

    def state_dict(self) -> dict[str, Any]:
        return {
            "policy": self.policy_index,
            "statistics": self.statistics.state_dict(),
            "endless": self.is_endless,
        }

    @classmethod
    def from_state_dict(cls, document: dict[str, Any]) -> Self:
        statistics = ReturnStatistics.from_state_dict(document["statistics"])
        return cls(document["policy"], statistics, document["endless"])


def is_contradicted(
    policies: Sequence[Policy], records: Sequence[ValidationRecord], config: ValidationConfig
) -> bool:
    """Return whether the episodes differ significantly from the policies' held-out values.

    Each policy and objective is tested, and so is each objective's mean over the policies. The
    held-out values include these episodes, so the variance of a difference is at most that of the
    episodes' mean (Hausman, "Specification Tests in Econometrics", Econometrica, 1978).

    Args:
        policies: The policy of each record, with its held-out value.
        records: Records with at least two episodes each.
        config: The significance level and the tolerance.
    """
    if not records:
        return False
    values = np.array([policy.value for policy in policies])
    counts = np.array([[record.episode_count] for record in records])
    gaps = np.array([record.statistics.mean for record in records]) - values
    variances = np.array([record.statistics.squared_deviations for record in records]) / (
        counts - 1
    )
    scale = abs(values).max(axis=0)
    tolerances = np.tile(config.test_rtol * scale + 1e-12, (len(records), 1))
    run_lengths = np.ones(len(records))
    for row, (policy, record) in enumerate(zip(policies, records, strict=True)):
        if policy.continuing:
            run_lengths[row] = record.mean_length
            tolerances[row] += scale * min(policy.length / run_lengths[row], 1)
    gaps = np.sign(gaps) * np.maximum(abs(gaps) - tolerances, 0)
    quantile = -special.ndtri(config.test_level / 2 / (gaps.size + gaps.shape[1]))
    # The mean of a few episodes is still skewed, which moves its quantile (Cornish and Fisher).
    shifts = config.assumed_skewness * (quantile**2 - 1) / (6 * np.sqrt(counts))
    quantiles = quantile + np.where(counts < config.min_episodes, shifts, 0)

    def find_outliers() -> BoolArray:
        squared_errors = variances / counts
        is_outlier = (gaps**2 > quantiles**2 * squared_errors).any(axis=1)
        is_shifted = (gaps.sum(axis=0) ** 2 > quantile**2 * squared_errors.sum(axis=0)).any()
        return np.asarray(is_outlier | is_shifted)

    # A few episodes may all miss a rare outcome, so an outlier is tested again with the model's
    # variance. That is costly, and most policies never need it.
    for row in np.flatnonzero(find_outliers()).tolist():
        model_variance = policies[row].compute_return_variance() / run_lengths[row]
        variances[row] = np.maximum(variances[row], model_variance)
    return bool(find_outliers().any())
