"""`TransitionLog`: recorded episodes in columnar form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from policygraph.utils.arrays import BoolArray, FloatArray, IntArray

UNKNOWN_OBSERVATION = -1


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TransitionLog:
    """Recorded episodes, as `pg.read_log` returns and `observe_all` takes them.

    The rows of an episode are contiguous and in order. Each continues from the previous one, and
    only the last may be terminated, truncated or without a next observation. A last row that is
    neither terminated nor truncated marks where recording stopped.

    Attributes:
        observations: The distinct observations.
        actions: The distinct actions.
        objectives: The names of the reward's components, or () if the source has none.
        observation_indices: Each row's index into `observations`, of shape (rows,).
        action_indices: Each row's index into `actions`.
        rewards: Finite, of shape (rows, objectives).
        next_observation_indices: Each row's index into `observations`, or `UNKNOWN_OBSERVATION`.
            Unless it is terminated, such a row is a sample of the reward and of no transition.
        terminated: Whether each row ended its episode.
        truncated: Whether each row is marked as truncated.
        episode_offsets: Episode i has the rows from offset i up to offset i + 1.
    """

    observations: Sequence[Any]
    actions: Sequence[Any]
    objectives: tuple[str, ...]
    observation_indices: IntArray
    action_indices: IntArray
    rewards: FloatArray
    next_observation_indices: IntArray
    terminated: BoolArray
    truncated: BoolArray
    episode_offsets: IntArray

    @property
    def episode_lengths(self) -> IntArray:
        """The number of rows of each episode."""
        return np.diff(self.episode_offsets)

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        lengths = self.episode_lengths
        return (
            f"<TransitionLog: {len(self):,} rows in {len(lengths):,} episodes of up to "
            f"{lengths.max(initial=0):,} steps, {len(self.observations):,} observations, "
            f"{len(self.actions):,} actions>"
        )
