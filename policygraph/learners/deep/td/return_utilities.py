"""The utilities that assign the heads of a generative critic to the points of a Pareto front.

A *particle* is an expected return followed by its expected length. A head is one latent value of
the generator: it emits one particle, and has a utility by which it selects its TD target.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from policygraph.learners.deep.common.networks import Network
from policygraph.pareto.crowding import select_farthest_points
from policygraph.utils.arrays import FloatArray


@dataclass(frozen=True)
class HeadConfig:
    """Constants of the heads. All are empirical.

    Attributes:
        chebyshev_counts: The heads with a Chebyshev utility, for up to two objectives and for more.
            Of random two-objective fronts with 10 points, 32 heads missed a point in up to 8%.
        linear_counts: The same for linear utilities, which are exact on stochastic tasks.
        augmentation: The weight of the objectives' sum, which rejects weakly dominated points.
        hysteresis: The penalty on a candidate's distance from the head's current particle. Without
            it a head alternates between two points of equal utility, and learns their mean. It is
            below `augmentation`, so that a dominated candidate never wins.
        length_weight: In undiscounted training, the penalty on a trajectory as long as the mean
            episode. It prefers progress to a cycle, which would preserve an overestimate forever.
        linear_fraction: Returns are compressed logarithmically above this fraction of their largest
            magnitude, so that small returns keep heads of their own.
        tail_fraction: The fraction of sampled targets outside the normalized range, on each side.
        range_rate: The rate at which that range follows the targets.
    """

    chebyshev_counts: tuple[int, int] = (64, 48)
    linear_counts: tuple[int, int] = (8, 16)
    augmentation: float = 0.05
    hysteresis: float = 0.04
    length_weight: float = 0.04
    linear_fraction: float = 1 / 30
    tail_fraction: float = 0.01
    range_rate: float = 0.2


_CONFIG = HeadConfig()
_POOL_SIZE = 2_048
# The scores of this many rows fit in a CPU cache.
_CHUNK_ROW_COUNT = 24


class HeadUtilities(Network):
    """The augmented Chebyshev (Steuer and Choo, 1983) and linear utilities of the heads.

    Attributes:
        preferences: Shape (heads, objectives). Rows sum to 1. They are the reference point of a
            Chebyshev head in normalized units, and the weights of a linear one.
        low: Shape (objectives,). The return that is normalized to 0; `high` is normalized to 1.
        value_range: `high - low`, or 1 for an objective that has had no reward.
        length_penalty: The utility that each step costs.
    """

    preferences: Tensor
    is_linear: Tensor
    low: Tensor
    high: Tensor
    length_penalty: Tensor
    value_range: Tensor
    unit: Tensor
    slope: Tensor
    intercept: Tensor

    def __init__(self, objective_count: int) -> None:
        super().__init__()
        size_index = int(objective_count > 2)
        chebyshev = _spread_preferences(_CONFIG.chebyshev_counts[size_index], objective_count)
        linear = _spread_preferences(_CONFIG.linear_counts[size_index], objective_count)
        preferences = torch.tensor(np.vstack([chebyshev, linear]), dtype=torch.float32)
        self.register_buffer("preferences", preferences)
        self.register_buffer("is_linear", torch.arange(len(preferences)) >= len(chebyshev))
        self.register_buffer("length_penalty", preferences.new_zeros(()))
        for name in ("low", "high", "intercept"):
            self.register_buffer(name, preferences.new_zeros(objective_count))
        for name in ("value_range", "unit", "slope"):
            self.register_buffer(name, preferences.new_ones(objective_count))

    def get_saved_parts(self) -> Mapping[str, Tensor]:
        return {
            "preferences": self.preferences,
            "low": self.low,
            "high": self.high,
            "length_penalty": self.length_penalty,
            "value_range": self.value_range,
            "unit": self.unit,
            "slope": self.slope,
            "intercept": self.intercept,
        }

    @property
    def head_count(self) -> int:
        """The number of heads."""
        return len(self.preferences)

    def fit(self, particles: Tensor, termination_rate: float, *, has_outliers: bool) -> None:
        """Move the normalized range, which contains 0, toward that of `particles`.

        Args:
            particles: Shape (n, heads, objectives + 1).
            termination_rate: The terminations per step in undiscounted training, and otherwise 0.
            has_outliers: Whether to leave the tails out. No Chebyshev head aims outside the range.
        """
        returns = particles[..., :-1].flatten(0, 1)
        tail_fraction = _CONFIG.tail_fraction if has_outliers else 0.0
        low, high = returns.quantile(returns.new_tensor([tail_fraction, 1 - tail_fraction]), 0)
        # A rare reward lies wholly in a tail.
        is_rare = high.clamp(min=0) == low.clamp(max=0)
        rate = torch.where(self.high > self.low, _CONFIG.range_rate, 1.0).to(returns)
        self.low.lerp_(torch.where(is_rare, returns.amin(0), low).clamp(max=0), rate)
        self.high.lerp_(torch.where(is_rare, returns.amax(0), high).clamp(min=0), rate)
        self.value_range = torch.where(self.high > self.low, self.high - self.low, 1)
        high = self.low + self.value_range
        self.unit = _CONFIG.linear_fraction * torch.maximum(-self.low, high)
        self.slope = 1 / ((high / self.unit).asinh() - (self.low / self.unit).asinh())
        self.intercept = -self.slope * (self.low / self.unit).asinh()
        self.length_penalty.fill_(_CONFIG.length_weight * termination_rate)

    def normalize(self, particles: Tensor) -> Tensor:
        """Map the returns of `particles` monotonically to about [0, 1], and drop the lengths."""
        return torch.addcmul(self.intercept, self.slope, (particles[..., :-1] / self.unit).asinh())

    def compute_utilities(self, particles: Tensor, heads: Tensor | slice = slice(None)) -> Tensor:
        """Return the utility of each particle (..., heads, objectives + 1) under its head."""
        preferences = self.preferences[heads]
        normalized = self.normalize(particles)
        chebyshev = (normalized - preferences).amin(-1)
        linear = (particles[..., :-1] / self.value_range * preferences).sum(-1)
        utilities = torch.where(self.is_linear[heads], linear, chebyshev)
        return utilities + self._break_ties(particles, normalized)

    def select_candidates(
        self, candidates: Tensor, current: Tensor, heads: slice = slice(None)
    ) -> Tensor:
        """Return the index of each head's best candidate, with shape (n, heads).

        Args:
            candidates: Shape (n, candidates, objectives + 1).
            current: Shape (n, heads, objectives + 1). The particles that the heads emit now.
            heads: The heads that select.
        """
        preferences = self.preferences[heads]
        is_linear = self.is_linear[heads, None]
        normalized = self.normalize(candidates)
        # With the objectives first, each pass runs over contiguous candidates.
        columns = normalized.movedim(2, 0).contiguous()[:, :, None]
        current_columns = self.normalize(current).movedim(2, 0)[..., None]
        scaled_returns = (candidates[..., :-1] / self.value_range).mT
        tie_breakers = self._break_ties(candidates, normalized)[:, None]
        indices = []
        for start in range(0, len(candidates), _CHUNK_ROW_COUNT):
            rows = slice(start, start + _CHUNK_ROW_COUNT)
            chunk = columns[:, rows]
            chebyshev = (chunk - preferences.T[:, None, :, None]).amin(0)
            scores = torch.where(is_linear, preferences @ scaled_returns[rows], chebyshev)
            distances = (chunk - current_columns[:, rows]).abs_().sum(0)
            scores.add_(tie_breakers[rows]).sub_(distances, alpha=_CONFIG.hysteresis)
            indices.append(scores.max(2).indices)
        return torch.cat(indices)

    def _break_ties(self, particles: Tensor, normalized: Tensor) -> Tensor:
        return _CONFIG.augmentation * normalized.sum(-1) - self.length_penalty * particles[..., -1]


def _spread_preferences(count: int, objective_count: int) -> FloatArray:
    """Return evenly spread points of the simplex, beginning with its corners if they fit."""
    if objective_count == 2:
        return np.linspace([0.0, 1.0], [1.0, 0.0], count)
    # A fixed seed gives every learner the same heads.
    interior = np.random.default_rng(0).dirichlet(np.ones(objective_count), _POOL_SIZE)
    pool = np.vstack([np.eye(objective_count), interior])
    return pool[select_farthest_points(pool, count, first_indices=[0])]
