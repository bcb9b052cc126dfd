"""The most recent individual transitions of a stochastic task, which counts alone do not keep."""

from array import array
from typing import Any

import numpy as np

from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import FloatArray, IntArray

MAX_SAMPLE_COUNT = 1_000_000
"""Past this size, the older half of the log is discarded. It stays in the counts."""


class SampleLog:
    """The outcome, step index and reward of each transition, in order.

    It starts when the task is first seen to be stochastic. Sample splitting and the test for
    dependence on the step index read it.

    Attributes:
        discarded_count: The number of samples that were discarded. A sample's *position* is its
            index plus this number, and never changes.
        episode_id: The episode that `append` assigns a sample to. Episodes can be interleaved.
    """

    def __init__(self) -> None:
        self.discarded_count = 0
        self.episode_id = 0
        self._episode_count = 0
        self._episode = array("q")
        self._outcome = array("i")
        self._step = array("i")
        self._reward = array("d")

    def __len__(self) -> int:
        return len(self._outcome)

    @property
    def end_position(self) -> int:
        """The position of the next sample."""
        return self.discarded_count + len(self._outcome)

    @property
    def nbytes(self) -> int:
        return 8 * (2 * len(self._outcome) + len(self._reward))

    def create_episode_ids(self, count: int = 1) -> int:
        """Return the first of `count` consecutive, unused episode ids."""
        self._episode_count += count
        return self._episode_count - count

    def append(self, outcome: int, step: int, reward: list[float]) -> None:
        """Add a transition. `step` is the number of earlier steps of its episode."""
        self._episode.append(self.episode_id)
        self._outcome.append(outcome)
        self._step.append(step)
        self._reward.extend(reward)
        if len(self._outcome) > MAX_SAMPLE_COUNT:
            self._discard_oldest()

    def extend(
        self, outcomes: IntArray, steps: IntArray, rewards: FloatArray, episode_ids: IntArray
    ) -> None:
        """Add many transitions. `rewards` has shape (count, objective_count)."""
        self._episode.frombytes(episode_ids.astype(np.int64).tobytes())
        self._outcome.frombytes(outcomes.astype(np.int32).tobytes())
        self._step.frombytes(steps.astype(np.int32).tobytes())
        self._reward.frombytes(rewards.astype(np.float64).tobytes())
        if len(self._outcome) > MAX_SAMPLE_COUNT:
            self._discard_oldest()

    def replace_outcome(self, positions: IntArray, new_outcome: int) -> None:
        """Assign the samples at `positions` to `new_outcome`. Discarded ones are skipped."""
        indices = positions[positions >= self.discarded_count] - self.discarded_count
        np.frombuffer(self._outcome, np.int32)[indices] = new_outcome

    def get_columns(self, objective_count: int) -> tuple[IntArray, IntArray, FloatArray]:
        """Return copies of the outcomes, the steps, and the rewards as a matrix."""
        rewards = np.array(self._reward).reshape(len(self), objective_count)
        return np.array(self._outcome, np.intp), np.array(self._step, np.intp), rewards

    def get_episode_order(self) -> IntArray:
        """Return the permutation of the samples that makes each episode contiguous."""
        return np.argsort(np.array(self._episode), kind="stable")

    def state_dict(self) -> Checkpoint:
        return Checkpoint(
            documents={
                "samples": {"discarded": self.discarded_count, "episodes": self._episode_count}
            },
            arrays={key: np.array(column) for key, column in self._get_arrays().items()},
        )

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        """Fill an empty log with what `state_dict` returned."""
        self.discarded_count = checkpoint.documents["samples"]["discarded"]
        self._episode_count = checkpoint.documents["samples"]["episodes"]
        for key, column in self._get_arrays().items():
            column.frombytes(checkpoint.arrays[key].astype(column.typecode).tobytes())

    def _get_arrays(self) -> dict[str, array[Any]]:
        return {
            "samples/episode": self._episode,
            "samples/outcome": self._outcome,
            "samples/step": self._step,
            "samples/reward": self._reward,
        }

    def _discard_oldest(self) -> None:
        discard_count = len(self) - MAX_SAMPLE_COUNT // 2
        del self._reward[: discard_count * (len(self._reward) // len(self))]
        del self._episode[:discard_count]
        del self._outcome[:discard_count]
        del self._step[:discard_count]
        self.discarded_count += discard_count
