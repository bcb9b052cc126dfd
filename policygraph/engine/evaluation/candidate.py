"""A candidate policy in a race, with sample splitting.

Each episode of a candidate goes to one of two samples, chosen before the episode starts. The
*selection* sample decides which candidates are on the front and which get further episodes. The
*validation* sample decides neither, so its mean is free of the winner's curse: it is the promise.

The n-th episode of a sample has the same reset seed for every candidate (common random numbers).
Their sampling errors are then correlated, so a user who picks the best promise does not pick the
luckiest one.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from policygraph.engine.evaluation.monte_carlo import (
    ReturnEstimate,
    ReturnStatistics,
    bound_unseen_probability,
    has_float32_rounding,
)
from policygraph.utils.arrays import BoolArray, FloatArray
from policygraph.utils.tolerances import FLOAT64_RETURN_RTOL, RETURN_RTOL


@dataclass(frozen=True)
class RacingConfig:
    """Constants of a race. Those with no stated origin are empirical.

    Attributes:
        use_holdout: Whether promises come from a validation sample.
        significance: To be on the front, a candidate must exceed the others by this fraction of its
            margin of error. At 0 every non-dominated mean is on it.
        deterministic_episode_count: The episodes for admission on a deterministic task: the second
            confirms the first.
        min_episode_count: The least episodes for admission on a stochastic task.
        max_episode_count: The most; Student's interval is usually accurate from 30 samples.
        admission_step_count: Between those limits, admission takes about this many steps.
        validation_fraction: The fraction of those episodes that is held out.
        established_episode_count: Once a leader has this many selection episodes, it gets
            `established_validation_ratio` held-out episodes for each of them, instead of one.
        comparison_count: The number of rivals in the Bonferroni correction of a margin.
        relaxed_margin_fraction: The part of a margin that is about two standard errors.
        relaxed_episode_count: Few candidates get this many episodes, so from here on only the
            relaxed margin is required.
        indifference_rtol: Noisy values that differ by less than this fraction count as equal.
        allocation_exponent: Episodes are allocated in proportion to this power of uncertainty.
        admission_batch_size: The most admission episodes of one candidate between two rankings.
        front_fraction: During admissions, the extra steps for the front, as a fraction.
        challenger_fraction: After admissions, the fraction of steps for the challengers.
        favored_challenger_count: How many of the most promising challengers share half of those.
        paired_episode_count: How many selection returns a candidate stores by their reset seed.
    """

    use_holdout: bool = True
    significance: float = 1.0
    deterministic_episode_count: int = 2
    min_episode_count: int = 8
    max_episode_count: int = 30
    admission_step_count: int = 1_500
    validation_fraction: float = 0.5
    established_episode_count: int = 100
    established_validation_ratio: int = 4
    comparison_count: int = 10
    relaxed_margin_fraction: float = 0.6
    relaxed_episode_count: int = 500
    indifference_rtol: float = 0.02
    allocation_exponent: float = 4.0
    admission_batch_size: int = 8
    front_fraction: float = 0.25
    challenger_fraction: float = 1 / 3
    favored_challenger_count: int = 3
    paired_episode_count: int = 0


@dataclass(eq=False)
class RaceContext:
    """What the candidates of one race share.

    Attributes:
        config: The constants.
        base_seed: The reset seeds are offsets from this. It is drawn when first needed.
        min_return: The lowest return of any episode, by objective; `max_return` is the highest.
        is_rounded: Which objectives have had float32 rewards; None until `record_rewards`.
    """

    config: RacingConfig
    base_seed: int | None = None
    min_return: FloatArray = field(default_factory=lambda: np.array(np.inf))
    max_return: FloatArray = field(default_factory=lambda: np.array(-np.inf))
    is_rounded: BoolArray | None = None

    @property
    def return_rtol(self) -> FloatArray:
        """By objective, the fraction within which two returns are equal."""
        is_rounded = True if self.is_rounded is None else self.is_rounded
        return np.where(is_rounded, RETURN_RTOL, FLOAT64_RETURN_RTOL)

    def record_rewards(self, rewards: FloatArray) -> None:
        """Note the precision of an episode's rewards, of shape (steps, objectives)."""
        is_rounded = has_float32_rounding(rewards)
        self.is_rounded = is_rounded if self.is_rounded is None else self.is_rounded | is_rounded

    def record_return(self, episode_return: FloatArray) -> None:
        """Widen the range of the returns to include `episode_return`."""
        self.min_return = np.minimum(self.min_return, episode_return)
        self.max_return = np.maximum(self.max_return, episode_return)

    def state_dict(self) -> dict[str, Any]:
        """Return all but the constants as JSON data."""
        bounds = [self.min_return.tolist(), self.max_return.tolist()]
        return {
            "base_seed": self.base_seed,
            "bounds": bounds if self.min_return.ndim else None,
            "is_rounded": None if self.is_rounded is None else self.is_rounded.tolist(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.base_seed = state["base_seed"]
        if state["bounds"] is not None:
            self.min_return, self.max_return = np.array(state["bounds"], float)
        if state["is_rounded"] is not None:
            self.is_rounded = np.array(state["is_rounded"], bool)


class EpisodeAssignment(NamedTuple):
    """The sample that an episode belongs to, and the seed to reset the environment with."""

    is_held_out: bool
    reset_seed: int


class Candidate[PolicyType]:
    """A policy in a race, with the statistics of its episodes.

    Subclasses may override the properties to bring in a model's knowledge.

    Attributes:
        policy: Whatever the caller needs to run an episode. The race never reads it.
        selection: The episodes that rank it.
        validation: The held-out episodes.
        returns_by_seed: The first returns of the selection sample, for paired comparisons.
        is_leading: Whether the last plan found it on the front, so that it needs validation.
        is_nonterminating: Whether an episode had to be abandoned, so that it has no value.
        is_exempt: Whether it may be offered before it is validated, as in a format-1 file.
    """

    def __init__(self, policy: PolicyType, objective_count: int, context: RaceContext) -> None:
        self.policy = policy
        self.context = context
        self.selection = ReturnStatistics.create_empty(objective_count)
        self.validation = ReturnStatistics.create_empty(objective_count)
        self.returns_by_seed: dict[int, list[float]] = {}
        self.is_leading = False
        self.is_nonterminating = False
        self.is_exempt = not context.config.use_holdout
        # Episodes that were started, which may be running or may have been dropped.
        self._started_selection_count = 0
        self._started_validation_count = 0

    @property
    def config(self) -> RacingConfig:
        """The constants of its race."""
        return self.context.config

    @property
    def episode_count(self) -> int:
        """The number of episodes in both samples."""
        return self.selection.episode_count + self.validation.episode_count

    @property
    def mean_length(self) -> float:
        """The mean number of steps in the selection sample."""
        return self.selection.step_count / max(self.selection.episode_count, 1)

    @property
    def is_varying(self) -> bool:
        """Whether any two of its episodes are known to differ."""
        return bool(self.selection.merge(self.validation).is_varying.any())

    @property
    def is_measured(self) -> bool:
        """Whether its value rests on episodes. If not, it is ranked without any."""
        return True

    @property
    def accepts_episodes(self) -> bool:
        """Whether further episodes may be allocated to it."""
        return True

    @property
    def selection_value(self) -> FloatArray:
        """The value that it is ranked by."""
        return self.selection.mean

    @property
    def selection_margin(self) -> FloatArray:
        """The half-width of an interval around the selection mean that allows for selection."""
        return self._compute_margin(self.selection)

    @property
    def optimistic_return(self) -> FloatArray:
        """The best return that an episode unlike those so far might have."""
        return self.selection_value

    @property
    def tie_break_key(self) -> tuple[float, ...]:
        """Of candidates with equal values, the one with the lowest key is preferred."""
        return (-self.episode_count,)

    @property
    def is_validation_due(self) -> bool:
        """Whether to hold out the next episode: the second, and half or more of a leader's."""
        config = self.config
        selection_count = self.selection.episode_count
        validation_count = self.validation.episode_count
        is_established = selection_count >= config.established_episode_count
        ratio = config.established_validation_ratio if is_established else 1
        return (
            config.use_holdout
            and validation_count < ratio * selection_count
            and (self.is_leading or not validation_count)
        )

    def assign_episode(self, rng: np.random.Generator, *, is_held_out: bool) -> EpisodeAssignment:
        """Assign the next episode to a sample. Call it before the episode starts."""
        if self.context.base_seed is None:
            self.context.base_seed = int(rng.integers(2**31))
        if is_held_out:
            offset = 2 * self._started_validation_count + 1
            self._started_validation_count += 1
        else:
            offset = 2 * self._started_selection_count
            self._started_selection_count += 1
        return EpisodeAssignment(is_held_out, self.context.base_seed + offset)

    def record_return(
        self, assignment: EpisodeAssignment, episode_return: FloatArray, length: int
    ) -> None:
        """Add the result of the episode that `assign_episode` gave `assignment`."""
        sample = self.validation if assignment.is_held_out else self.selection
        sample.add_episode(episode_return, length)
        self.context.record_return(episode_return)
        if sample is self.selection and sample.episode_count <= self.config.paired_episode_count:
            self.returns_by_seed[assignment.reset_seed] = episode_return.tolist()

    def count_admission_episodes(self, *, is_stochastic: bool) -> int:
        """Return the number of episodes that it needs to be ranked against the front."""
        required_count = self._count_required_episodes(is_stochastic=is_stochastic)
        if self.is_exempt:
            return required_count
        # All validation episodes but the first wait until it leads.
        return required_count - self._count_required_validations(is_stochastic=is_stochastic) + 1

    def count_missing_validations(self, *, is_stochastic: bool) -> int:
        """Return how many more validation episodes its promise needs."""
        required_count = self._count_required_validations(is_stochastic=is_stochastic)
        return max(required_count - self.validation.episode_count, 0)

    def estimate_return(self) -> ReturnEstimate:
        """Return its promise: the validation mean, with a 95% interval for each objective."""
        sample = self.validation
        is_too_small = self.is_exempt and self.count_missing_validations(is_stochastic=True)
        if is_too_small or not sample.episode_count:
            return self.estimate_pooled_return()
        # Both samples inform the variance, which matters most where one outcome is rare.
        pooled = self.selection.merge(sample)
        half_width = pooled.compute_half_width(sample_size=sample.episode_count)
        lower_width = upper_width = half_width
        if self.is_varying:
            # An outcome that it has not had may be as extreme as any that the race has seen.
            unseen_probability = bound_unseen_probability(pooled.episode_count)
            unseen_loss = unseen_probability * (pooled.minimum - self.context.min_return)
            unseen_gain = unseen_probability * (self.context.max_return - pooled.maximum)
            lower_width = np.maximum(half_width, unseen_loss)
            upper_width = np.maximum(half_width, unseen_gain)
        return ReturnEstimate(
            value=sample.mean,
            low=sample.mean - lower_width,
            high=sample.mean + upper_width,
            length=sample.step_count / sample.episode_count,
            episode_count=sample.episode_count,
        )

    def estimate_pooled_return(self) -> ReturnEstimate:
        """Return the mean of all its episodes, with an interval that allows for selection."""
        pooled = self.selection.merge(self.validation)
        margin = self._compute_margin(pooled)
        return ReturnEstimate(
            value=pooled.mean,
            low=pooled.mean - margin,
            high=pooled.mean + margin,
            length=pooled.step_count / max(pooled.episode_count, 1),
            episode_count=pooled.episode_count,
        )

    def state_dict(self) -> dict[str, Any]:
        """Return all but the policy as JSON data."""
        return {
            "selection": self.selection.state_dict(),
            "validation": self.validation.state_dict(),
            "returns_by_seed": list(self.returns_by_seed.items()),
            "is_leading": self.is_leading,
            "is_nonterminating": self.is_nonterminating,
            "is_exempt": self.is_exempt,
            "started_counts": [self._started_selection_count, self._started_validation_count],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.selection = ReturnStatistics.from_state_dict(state["selection"])
        self.validation = ReturnStatistics.from_state_dict(state["validation"])
        # Format 1 has no paired returns.
        self.returns_by_seed = dict(state.get("returns_by_seed", []))
        self.is_leading = state["is_leading"]
        self.is_nonterminating = state["is_nonterminating"]
        self.is_exempt = state["is_exempt"]
        self._started_selection_count, self._started_validation_count = state["started_counts"]

    def _count_required_episodes(self, *, is_stochastic: bool) -> int:
        config = self.config
        if not self.is_measured:
            return 0
        if not is_stochastic:
            return config.deterministic_episode_count
        affordable_count = config.admission_step_count / max(self.mean_length, 1)
        return int(min(max(affordable_count, config.min_episode_count), config.max_episode_count))

    def _count_required_validations(self, *, is_stochastic: bool) -> int:
        required_count = self._count_required_episodes(is_stochastic=is_stochastic)
        return max(math.ceil(self.config.validation_fraction * required_count), 1)

    def _compute_margin(self, sample: ReturnStatistics) -> FloatArray:
        if not self.is_measured:
            return np.zeros_like(sample.mean)
        comparison_count = self.config.comparison_count * len(sample.mean)
        return sample.compute_half_width(comparison_count=comparison_count)
