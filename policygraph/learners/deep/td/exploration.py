"""Exploration that the TD learners share: repeated random actions, and rarely visited states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from policygraph.learners.deep.common.encoding import ActionEncoder
from policygraph.learners.deep.td.actor import Decision
from policygraph.learners.deep.td.replay import ReplayBuffer
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class ExplorationConfig:
    """Constants of exploration. Those with no stated origin are empirical.

    Attributes:
        action_noise: The standard deviation of the noise on continuous actions is drawn from this
            range for each episode.
        noise_correlation: The correlation of that noise between consecutive steps.
        random_step_count: Continuous actions are random for this many first steps. Discrete ones
            are by then random with probability 1/2, which falls to `min_epsilon`.
        min_epsilon: The lower bound of that probability.
        duration_exponent: The exponent of the zeta distribution, as in Dabney et al. (2021).
        max_duration: The most repetitions of a random action.
        max_bin_count: The most cells along each continuous component.
        grid_size: With many components there are fewer, so that the grid has about this many.
        max_component_count: Wider observations are summarized by this many random projections.
        pair_probability: The probability that rarity is that of two random components.
        refresh_fraction: The counts are refreshed once the buffer has gained this fraction.
    """

    action_noise: tuple[float, float] = (0.08, 0.25)
    noise_correlation: float = 0.4
    random_step_count: int = 1_000
    min_epsilon: float = 0.05
    duration_exponent: float = 2.0
    max_duration: int = 20
    max_bin_count: int = 6
    grid_size: int = 2_000
    max_component_count: int = 32
    pair_probability: float = 0.5
    refresh_fraction: float = 0.03


_CONFIG = ExplorationConfig()


class RepeatedRandomActions:
    """Temporally extended epsilon-greedy exploration (Dabney, Ostrovski and Barreto, 2021)."""

    def __init__(self, encoder: ActionEncoder, rng: np.random.Generator) -> None:
        self._encoder = encoder
        self._rng = rng
        self._action: Any = None
        self._remaining_count = 0
        if encoder.is_continuous:
            self._noise_scale = rng.uniform(*_CONFIG.action_noise)
            self._noise = rng.standard_normal(encoder.size)

    def select_action(self, probability: float, mask: BoolArray | None) -> Any:
        """Continue a repetition, or begin one with `probability`. Otherwise return None."""
        if self._remaining_count and (mask is None or mask[self._action]):
            self._remaining_count -= 1
            return self._action
        self._remaining_count = 0
        if self._rng.random() >= probability:
            return None
        if mask is None:
            self._action = self._encoder.sample(self._rng, 1)[0]
        else:
            self._action = self._rng.choice(np.flatnonzero(mask))
        if not self._encoder.is_continuous:
            duration = int(self._rng.zipf(_CONFIG.duration_exponent))
            self._remaining_count = min(duration, _CONFIG.max_duration) - 1
        return self._action

    def select_scheduled_action(self, step_count: int, mask: BoolArray | None) -> Any:
        """Call `select_action` with the probability that is due after `step_count` steps."""
        progress = step_count / _CONFIG.random_step_count
        if self._encoder.is_continuous:
            return self.select_action(float(progress < 1), mask)
        return self.select_action(max(1 / (1 + progress), _CONFIG.min_epsilon), mask)

    def add_noise(self, decision: Decision) -> Decision:
        """Add autocorrelated Gaussian noise to a continuous action. A discrete one is unchanged."""
        if not self._encoder.is_continuous:
            return decision
        correlation = _CONFIG.noise_correlation
        self._noise = self._rng.normal(correlation * self._noise, math.sqrt(1 - correlation**2))
        action = decision.action + self._noise_scale * self._noise
        return decision._replace(action=action.clip(-1, 1))

    def extend_path(self, path: Sequence[Any], suffix_fraction: float = 0.25) -> list[Any]:
        """Append about `suffix_fraction` random actions for each of `path`, and at least one.

        The greedy action would lead back to familiar states.
        """
        count = int(suffix_fraction * len(path)) + 1
        return [*path, *(self.select_action(1.0, None) for _ in range(count))]


class RareStateSampler:
    """Samples rows of a replay buffer uniformly over the cells of a grid on the observations.

    The probability of a row depends on its observation alone, so expected TD targets are unbiased.

    Args:
        buffer: The buffer, which must not be empty when sampled.
        is_integer: Which components of an observation are integers. They are not binned.
    """

    def __init__(self, buffer: ReplayBuffer, is_integer: BoolArray) -> None:
        self._buffer = buffer
        self._is_integer = is_integer
        self._refresh_count = 0.0
        self._rows = self._offsets = self._counts = np.zeros(0, np.intp)
        self._cells: FloatArray = np.zeros((0, 0))

    def sample_rows(self, rng: np.random.Generator, count: int) -> IntArray:
        """Return a random row from each of `count` random cells."""
        self._refresh()
        cells = rng.integers(len(self._counts), size=count)
        return self._rows[self._offsets[cells] + rng.integers(self._counts[cells])]

    def sample_frontier_rows(
        self, rng: np.random.Generator, count: int, discount: float = 1.0
    ) -> IntArray:
        """Return the earliest step in each of `count` rarely visited cells, as Go-Explore does.

        Rarity is at times that of a random pair of components, as in width-based search
        (Lipovetzky and Geffner, 2012): in a large grid nearly every cell is rare. A cell's weight
        is discounted by its step, since later cells matter less to the start.
        """
        self._refresh()
        rows = self._rows[self._offsets]
        steps = self._buffer.columns["step"][rows]
        component_count = self._cells.shape[1]
        groups = np.arange(len(rows))
        if component_count > 2 and rng.random() < _CONFIG.pair_probability:
            first, second = self._cells[:, rng.choice(component_count, 2, replace=False)].T
            _, groups = np.unique(first * (1 + np.ptp(second)) + second, return_inverse=True)
        discounts = discount ** (steps - steps.min())
        group_costs = np.bincount(groups, self._counts) * np.bincount(groups)
        weights: FloatArray = discounts / group_costs[groups]
        return rng.choice(rows, count, p=weights / weights.sum())

    def _refresh(self) -> None:
        buffer = self._buffer
        if buffer.added_count < self._refresh_count:
            return
        self._refresh_count = buffer.added_count + 1 + _CONFIG.refresh_fraction * len(buffer)
        observations = buffer.get_column("observation")
        is_integer = self._is_integer
        # A fixed seed makes the cells a function of the buffer.
        rng = np.random.default_rng(0)
        if observations.shape[1] > _CONFIG.max_component_count or not len(is_integer):
            shape = (observations.shape[1], _CONFIG.max_component_count)
            projection = rng.standard_normal(shape, np.float32)
            chunks = np.array_split(observations, 1 + observations.size // 2**22)
            observations = np.concatenate([chunk @ projection for chunk in chunks])
            is_integer = np.zeros(shape[1], bool)
        bin_count = np.clip(_CONFIG.grid_size ** (1 / len(is_integer)), 1, _CONFIG.max_bin_count)
        widths = np.ptp(observations, axis=0) / bin_count
        cells = np.rint(observations / np.where(is_integer | (widths == 0), 1, widths))
        hashes = cells.astype(np.int64) @ rng.integers(2**62, size=cells.shape[1])
        self._rows = np.lexsort((buffer.get_column("step"), hashes))
        _, self._offsets, self._counts = np.unique(
            hashes[self._rows], return_index=True, return_counts=True
        )
        self._cells = cells[self._rows[self._offsets]]
