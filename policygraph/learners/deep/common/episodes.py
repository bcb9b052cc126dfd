"""Recorded episodes, in the encodings that the networks use."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policygraph.engine.evaluation.monte_carlo import has_float32_rounding
from policygraph.utils.arrays import FloatArray

type ActionArray = NDArray[Any]
"""Encoded actions: indices of shape (n,), or floats in [-1, 1] of shape (n, dimensions)."""

# The significant digits of a sum of float32 rewards, and of other rewards.
_FLOAT32_DIGITS = 6
_FLOAT64_DIGITS = 12


@dataclass(eq=False)
class Episode:
    """One episode, complete or abandoned at a step limit.

    Attributes:
        observations: Shape (steps + 1, observation size).
        actions: One encoded action for each step.
        rewards: Shape (steps, objectives).
        terminated: Whether the last transition ended the episode, or interrupted it.
        truncated: Whether the time limit or `max_length` was reached.
        gamma: The discount factor of its return.
    """

    observations: FloatArray
    actions: ActionArray
    rewards: FloatArray
    terminated: bool
    truncated: bool
    gamma: float = 1.0

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def is_complete(self) -> bool:
        """Whether the episode ended, as opposed to being abandoned."""
        return self.terminated or self.truncated

    @cached_property
    def discounted_return(self) -> FloatArray:
        """The return under `gamma`, of shape (objectives,)."""
        return np.asarray(self._discount_rewards().sum(axis=0))

    def round_return(self) -> tuple[float, ...]:
        """Return `discounted_return`, rounded so that rounding errors do not separate returns."""
        magnitude = np.abs(self._discount_rewards()).sum(axis=0)
        exponent = np.floor(np.log10(np.where(magnitude > 0, magnitude, 1))).astype(int)
        digits = np.where(has_float32_rounding(self.rewards), _FLOAT32_DIGITS, _FLOAT64_DIGITS)
        decimals = digits - 1 - exponent
        return tuple(map(round, self.discounted_return.tolist(), decimals.tolist(), strict=True))

    def compute_digest(self) -> bytes:
        """Return a hash of the observations, rewards and actions."""
        data = self.observations.tobytes() + self.rewards.tobytes() + self.actions.tobytes()
        return hashlib.blake2b(data, digest_size=16).digest()

    def contradicts(self, other: Episode) -> bool:
        """Return whether equal actions had different outcomes, so that the task is stochastic."""
        overlap = min(len(self), len(other))
        differs = (self.actions[:overlap] != other.actions[:overlap]).reshape(overlap, -1)
        differing_steps = np.flatnonzero(differs.any(axis=1))
        prefix = int(differing_steps[0]) if len(differing_steps) else overlap
        shorter = min(self, other, key=len)
        return bool(
            (self.observations[: prefix + 1] != other.observations[: prefix + 1]).any()
            or (self.rewards[:prefix] != other.rewards[:prefix]).any()
            or (prefix == overlap and len(self) != len(other) and shorter.is_complete)
        )

    def _discount_rewards(self) -> FloatArray:
        if self.gamma == 1:
            return self.rewards
        weights = self.gamma ** np.arange(len(self))
        return np.asarray(weights[:, None] * self.rewards)


def pack_rows(rows: FloatArray) -> NDArray[np.void]:
    """View each row as one item, which is hashable and which `np.unique` sorts much faster."""
    # Adding zero turns -0.0 into 0.0, whose bytes differ.
    contiguous = np.ascontiguousarray(rows + 0.0, float)
    return contiguous.view(f"V{contiguous.shape[1] * contiguous.itemsize}").ravel()
