"""Estimation of an undeclared time limit from episode lengths."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# The largest probability that interruptions alone end the longest episodes at one step. Empirical.
_SIGNIFICANCE_LEVEL = 1e-3


@dataclass
class TimeLimitEstimator:
    """Infers the step at which an environment truncates all its episodes.

    A truncation at a step that another episode has survived is an *interruption*, such as leaving
    the bounds. Only the longest truncated episodes can have reached the time limit.

    Attributes:
        max_episode_length: The length of the longest episode, complete or not.
        max_truncated_length: The length of the longest truncated episode, or 0.
        truncation_only_lengths: The lengths at which an episode was truncated and not terminated.
        has_ended: Whether any episode was terminated or truncated.
        max_survived_length: The most steps after which an episode was still running.
        truncation_count: The number of truncations, without those of logs.
        longest_truncation_count: How many of them were at `max_truncated_length`.
        step_count: The total length of the episodes that ended, without those of logs.
        confirmed_length: A length at which a truncation is known not to come from its transition.

    Example:
        >>> estimator = TimeLimitEstimator()
        >>> estimator.record_episode_end(20, terminated=False, truncated=True)
        >>> estimator.time_limit
        20
    """

    max_episode_length: int = 0
    max_truncated_length: int = 0
    truncation_only_lengths: set[int] = field(default_factory=set)
    has_ended: bool = False
    max_survived_length: int = 0
    truncation_count: int = 0
    longest_truncation_count: int = 0
    step_count: int = 0
    confirmed_length: int = 0

    @property
    def time_limit(self) -> int | None:
        """The step that no episode has survived, unless interruptions explain that; or None."""
        if self.is_interruption(self.max_truncated_length):
            return None
        interruption_count = self.truncation_count - self.longest_truncation_count
        is_confirmed = self.confirmed_length == self.max_truncated_length
        if interruption_count and self.longest_truncation_count and not is_confirmed:
            # Some episode has to be the longest, so its first truncation is no evidence.
            hazard = interruption_count / self.step_count
            if hazard ** (self.longest_truncation_count - 1) > _SIGNIFICANCE_LEVEL:
                return None
        return self.max_truncated_length

    def record_episode_end(
        self, length: int, terminated: bool, truncated: bool, *, is_logged: bool = False
    ) -> None:
        """Record an episode's length.

        Args:
            length: The number of steps.
            terminated: Whether the last step terminated the episode.
            truncated: Whether it truncated it. Both are False for an abandoned or running episode.
            is_logged: Whether the episode is from a log, where a truncation need not be the
                environment's.
        """
        if length > self.max_episode_length:
            self.max_episode_length = length
        has_ended = terminated or truncated
        survived_length = length - 1 if has_ended else length
        if survived_length > self.max_survived_length:
            self.max_survived_length = survived_length
        if not has_ended:
            return
        self.has_ended = True
        if truncated:
            if length > self.max_truncated_length:
                self.max_truncated_length = length
                self.longest_truncation_count = 0
            if not terminated:
                self.truncation_only_lengths.add(length)
        if not is_logged:
            self.step_count += length
            if truncated:
                self.truncation_count += 1
                self.longest_truncation_count += length == self.max_truncated_length

    def is_interruption(self, length: int) -> bool:
        """Return whether a truncation at step `length` is known not to be the time limit."""
        return length <= self.max_survived_length

    def is_termination_ambiguous(self, length: int) -> bool:
        """Return whether the time limit may have set `terminated` on a step truncated at `length`.

        Some environments set both flags at their time limit. One that has truncated an episode of
        this length without terminating it does not.
        """
        return length not in self.truncation_only_lengths and not self.is_interruption(length)

    def state_dict(self) -> dict[str, Any]:
        """Return the estimator's state as JSON data."""
        return {
            "longest_episode": self.max_episode_length,
            "longest_truncated": self.max_truncated_length,
            "plain_truncations": sorted(self.truncation_only_lengths),
            "has_ended": self.has_ended,
            "longest_survived": self.max_survived_length,
            "truncation_count": self.truncation_count,
            "longest_truncation_count": self.longest_truncation_count,
            "ended_step_count": self.step_count,
            "confirmed_length": self.confirmed_length,
        }

    def load_state_dict(self, document: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned. Format 1 has only the first four keys."""
        self.max_episode_length = document["longest_episode"]
        self.max_truncated_length = document["longest_truncated"]
        self.truncation_only_lengths = set(document["plain_truncations"])
        self.has_ended = document["has_ended"]
        min_survived_length = max(self.max_episode_length - 1, 0)
        self.max_survived_length = document.get("longest_survived", min_survived_length)
        self.truncation_count = document.get("truncation_count", 0)
        self.longest_truncation_count = document.get("longest_truncation_count", 0)
        self.step_count = document.get("ended_step_count", 0)
        self.confirmed_length = document.get("confirmed_length", 0)
