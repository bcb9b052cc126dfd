"""The replay buffer of the TD learners."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from policygraph.learners.deep.common.serialization import State
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray

MAX_BUFFER_BYTES = 2**30
_INITIAL_ROW_COUNT = 256
# Empirical. This fraction of the mean error is added to each, which bounds the importance weights.
_MIN_PRIORITY = 0.5
# Empirical. Random actions seldom keep any other component equal in this many episodes.
_CLOCK_EPISODE_COUNT = 4


class Transition(NamedTuple):
    """One step, in the encodings that the networks use.

    Attributes:
        terminated: Whether nothing follows. It is False at the time limit.
        step: The index of the step in its episode.
        next_mask: The discrete actions that are allowed next, or None if all are.
        memory: The actor's memory at this step, or None for a step that no actor chose.
    """

    observation: NDArray[Any]
    action: Any
    reward: FloatArray
    next_observation: NDArray[Any]
    terminated: bool
    step: int
    next_mask: BoolArray | None = None
    memory: FloatArray | None = None


class Batch(NamedTuple):
    """Sequences of k >= 1 consecutive steps, as tensors with one row for each sequence.

    Attributes:
        rewards: Shape (n, objectives). The discounted sum of the k rewards.
        next_observations: The observations after k steps.
        discounts: `discount ** k`, or 0 after a termination.
        durations: The sum of the discount weights of the k rewards.
        steps: The index of the first step in its episode.
        next_masks: Shape (n, actions), or None if no action was ever masked.
    """

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    discounts: Tensor
    durations: Tensor
    steps: Tensor
    next_masks: Tensor | None


class ReplayBuffer:
    """A ring buffer of transitions in the order of time. Its arrays grow on demand.

    Args:
        capacity: The most transitions. It is lowered to stay within `MAX_BUFFER_BYTES`.

    Attributes:
        columns: The arrays by name, of which the first `len(self)` rows are in use: `observation`,
            `action`, `reward`, `next_observation`, `terminated`, `step` and, once a transition has
            had them, `next_forbidden`, `memory` and `td_error`. Those are zero in other rows.
        added_count: The number of transitions that were ever added.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.columns: dict[str, NDArray[Any]] = {}
        self.added_count = 0
        self._has_clock_by_horizon: dict[int, bool] = {}

    def __len__(self) -> int:
        return min(self.added_count, self.capacity)

    def add(self, transition: Transition) -> None:
        """Store `transition`, in place of the oldest one if the buffer is full."""
        row = {
            "observation": transition.observation,
            "action": transition.action,
            "reward": transition.reward,
            "next_observation": transition.next_observation,
            "terminated": transition.terminated,
            "step": transition.step,
        }
        if transition.next_mask is not None:
            row["next_forbidden"] = ~transition.next_mask
        if transition.memory is not None:
            row["memory"] = transition.memory
        if not self.added_count:
            row_bytes = sum(_convert_to_row(value).nbytes for value in row.values())
            self.capacity = max(min(self.capacity, MAX_BUFFER_BYTES // row_bytes), 1)
        for name in row.keys() - self.columns.keys():
            value = _convert_to_row(row[name])
            self.columns[name] = np.zeros((len(self), *value.shape), value.dtype)
        index = self.added_count % self.capacity
        for name, column in self.columns.items():
            if index == len(column):
                row_count = min(max(2 * index, _INITIAL_ROW_COUNT), self.capacity)
                self.columns[name] = np.zeros((row_count, *column.shape[1:]), column.dtype)
                self.columns[name][:index] = column
            self.columns[name][index] = row.get(name, 0)
        self.added_count += 1

    def get_batch(
        self, indices: IntArray, discount: float, device: torch.device, lengths: IntArray | int = 1
    ) -> Batch:
        """Return the sequences that begin at `indices`.

        Args:
            indices: Shape (n,). Rows below `len(self)`.
            discount: The discount factor.
            device: The device of the tensors.
            lengths: The most steps of each sequence. It stops early at the end of its episode.
        """
        columns = self.columns
        last_indices = indices
        rewards = columns["reward"][indices]
        weights = np.ones(len(indices), np.float32)
        durations = weights.copy()
        is_running = np.ones(len(indices), bool)
        for offset in range(1, int(np.max(lengths))):
            next_indices = (last_indices + 1) % len(self)
            is_running &= (offset < lengths) & (columns["step"][next_indices] > 0)
            is_running &= next_indices != self.added_count % len(self)
            last_indices = np.where(is_running, next_indices, last_indices)
            weights[is_running] *= discount
            added_weights = weights * is_running
            rewards += added_weights[:, None] * columns["reward"][last_indices]
            durations += added_weights

        def to_tensor(array: NDArray[Any]) -> Tensor:
            return torch.as_tensor(array, device=device)

        forbidden = columns.get("next_forbidden")
        return Batch(
            observations=to_tensor(columns["observation"][indices]),
            actions=to_tensor(columns["action"][indices]),
            rewards=to_tensor(rewards),
            next_observations=to_tensor(columns["next_observation"][last_indices]),
            discounts=to_tensor(discount * weights * ~columns["terminated"][last_indices]),
            durations=to_tensor(durations),
            steps=to_tensor(columns["step"][indices]),
            next_masks=None if forbidden is None else to_tensor(~forbidden[last_indices]),
        )

    def resample_by_error(
        self, indices: IntArray, count: int, rng: np.random.Generator
    ) -> tuple[IntArray, NDArray[np.float32]]:
        """Draw `count` of `indices`, preferring large TD errors (Schaul et al., 2016).

        Returns:
            The rows, and importance weights with which a weighted sum over them estimates the mean
            over `indices`. Lucky outcomes have large errors, so the correction is complete.
        """
        errors = np.zeros(len(indices), np.float32)
        if "td_error" in self.columns:
            errors = self.columns["td_error"][indices]
        errors[errors == 0] = errors.max() or 1
        priorities = errors + _MIN_PRIORITY * errors.mean()
        # Systematic resampling repeats a row only if its priority is far above the mean.
        totals = priorities.cumsum()
        selected = totals[:-1].searchsorted((np.arange(count) + rng.random()) * totals[-1] / count)
        return indices[selected], priorities.mean() / (count * priorities[selected])

    def record_errors(self, indices: IntArray, errors: NDArray[np.float32]) -> None:
        """Store the magnitudes of the TD errors of the rows `indices`."""
        if "td_error" not in self.columns:
            self.columns["td_error"] = np.zeros(len(self.columns["step"]), np.float32)
        self.columns["td_error"][indices] = errors

    def get_column(self, name: str) -> NDArray[Any]:
        """Return a view of the rows of a column that are in use."""
        return self.columns[name][: len(self)]

    def has_clock(self, horizon: int) -> bool:
        """Return whether a component of the observations is a strictly monotone function of time.

        It is tested once, on the rows of a few episodes of `horizon` steps.
        """
        if horizon in self._has_clock_by_horizon:
            return self._has_clock_by_horizon[horizon]
        row_count = _CLOCK_EPISODE_COUNT * horizon
        if len(self) < row_count:
            return False
        steps = self.columns["step"][:row_count]
        order = np.argsort(steps)
        observations = self.columns["observation"][order].astype(np.float32)
        directions = np.sign(np.diff(observations, axis=0))
        is_later = np.diff(steps[order])[:, None] > 0
        is_clock = (directions == is_later).all(axis=0) | (directions == -1 * is_later).all(axis=0)
        self._has_clock_by_horizon[horizon] = bool(is_later.any() and is_clock.any())
        return self._has_clock_by_horizon[horizon]

    def get_path(self, index: int) -> NDArray[Any]:
        """Return the actions that led from a reset to row `index`; none if they are overwritten."""
        step = int(self.columns["step"][index])
        older_count = (index - self.added_count) % len(self)
        start = index - step if step <= older_count else index
        return self.columns["action"][np.arange(start, index) % len(self)]

    def state_dict(self) -> State:
        """Return the rows in use."""
        return {
            "capacity": self.capacity,
            "added_count": self.added_count,
            "columns": {name: self.get_column(name) for name in sorted(self.columns)},
        }

    def load_state_dict(self, state: State) -> None:
        """Restore what `state_dict` returned."""
        self.capacity = state["capacity"]
        self.added_count = state["added_count"]
        self.columns = dict(state["columns"])


def _convert_to_row(value: Any) -> NDArray[Any]:
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.kind == "f" else array
