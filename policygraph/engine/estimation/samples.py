"""All observed transitions as weighted rows, and their assignment to the held-out fold."""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    compute_offsets,
    sum_by_group,
)
from policygraph.utils.tolerances import FLOAT32_RTOL

UNKNOWN_STEP = -1

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass(frozen=True, eq=False)
class Samples:
    """First a row for the unlogged samples of each outcome, then a row for each logged sample.

    Attributes:
        state_action: The pair of each row.
        next_state: Its next state.
        terminated: Whether it ended the episode.
        step: The number of earlier steps of its episode, or `UNKNOWN_STEP` if it is unlogged.
        position: Its position in the `SampleLog`, or -1.
        weight: The number of samples in the row.
        reward: Their mean reward, with shape (row_count, objective_count).
        squared_deviations: Their sum of squared deviations from `reward`, with the same shape.
    """

    state_action: IntArray
    next_state: IntArray
    terminated: BoolArray
    step: IntArray
    position: IntArray
    weight: FloatArray
    reward: FloatArray
    squared_deviations: FloatArray

    @classmethod
    def from_counts(cls, counts: TransitionCounts) -> Samples:
        objective_count = len(counts.state_action_index.objectives)
        outcome_count = len(counts.next_state)
        outcomes, steps, rewards = counts.samples.get_columns(objective_count)
        order = counts.samples.get_episode_order()
        outcomes, steps, rewards = outcomes[order], steps[order], rewards[order]
        mean_reward = np.reshape(counts.mean_reward, (outcome_count, objective_count))
        total_squares = np.reshape(counts.squared_deviations, mean_reward.shape)
        deviations = np.where(total_squares[outcomes] > 0, rewards - mean_reward[outcomes], 0)

        # Subtracting the logged samples from the totals leaves the moments of the unlogged ones.
        weight = np.array(counts.outcome_visit_count) - np.bincount(
            outcomes, minlength=outcome_count
        )
        unlogged = np.flatnonzero(weight > 1e-9)
        weight = weight[unlogged]
        shift = -sum_by_group(outcomes, deviations, outcome_count)[unlogged] / weight[:, None]
        squares = (total_squares - sum_by_group(outcomes, deviations**2, outcome_count))[unlogged]
        squares -= weight[:, None] * shift**2
        squares[squares <= FLOAT32_RTOL * total_squares[unlogged]] = 0

        row_outcomes = np.concatenate([unlogged, outcomes])
        positions = counts.samples.discarded_count + order
        return cls(
            state_action=np.array(counts.state_action, np.intp)[row_outcomes],
            next_state=np.array(counts.next_state, np.intp)[row_outcomes],
            terminated=np.array(counts.terminated, bool)[row_outcomes],
            step=np.concatenate([np.full(len(unlogged), UNKNOWN_STEP), steps]),
            position=np.concatenate([np.full(len(unlogged), -1), positions]),
            weight=np.concatenate([weight, np.ones(len(outcomes))]),
            reward=np.vstack(
                [
                    mean_reward[unlogged] + shift,
                    np.where(deviations, rewards, mean_reward[outcomes]),
                ]
            ),
            squared_deviations=np.vstack([squares, np.zeros_like(rewards)]),
        )

    def __len__(self) -> int:
        return len(self.state_action)

    def select(self, rows: IntArray | BoolArray) -> Samples:
        """Return the rows that an index array or a mask selects."""
        return replace(self, **{item.name: getattr(self, item.name)[rows] for item in fields(self)})

    def find_varying_groups(self, groups: IntArray, group_count: int) -> BoolArray:
        """Return whether the rows of each group differ in next state, termination or reward."""
        representatives = np.zeros(group_count, np.intp)
        representatives[groups] = np.arange(len(groups))
        other = representatives[groups]
        differs = (self.next_state != self.next_state[other]) | (
            self.terminated != self.terminated[other]
        )
        differs |= (abs(self.reward - self.reward[other]) > FLOAT32_RTOL * abs(self.reward)).any(
            axis=1
        )
        differs |= self.squared_deviations.any(axis=1)
        return np.bincount(groups[differs], minlength=group_count) > 0


def assign_held_out(
    samples: Samples, fraction: float, validation_range: tuple[float, float]
) -> BoolArray:
    """Return which rows are held out. The choice never depends on a sample's outcome.

    Logged samples whose position is in `validation_range` are held out. Of the others, each pair's
    second sample is, and then `fraction` of the rest. A low-discrepancy sequence spreads those
    evenly, and cannot coincide with a period of the task.
    """
    start, stop = validation_range
    is_logged = samples.position >= 0
    is_held_out = is_logged & (samples.position >= start) & (samples.position < stop)
    rows = np.flatnonzero(is_logged & ~is_held_out)
    pairs = samples.state_action[rows]
    pair_count = int(samples.state_action.max()) + 1
    ranks = np.empty(len(rows), np.intp)
    order = np.argsort(pairs, kind="stable")
    ranks[order] = np.arange(len(rows)) - compute_offsets(np.bincount(pairs))[pairs[order]]
    has_unlogged = np.bincount(samples.state_action[~is_logged], minlength=pair_count) > 0
    ranks += has_unlogged[pairs]
    is_held_out[rows] = (ranks > 0) & ((ranks - 1) * _GOLDEN_RATIO % 1 < fraction)
    return is_held_out
