"""Counting a `TransitionLog` with array operations, in time linear in its rows apart from sorts.

Page faults and cache misses dominate on a large log. So an array with an element per row has the
smallest dtype, and arithmetic on rewards runs in blocks.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from policygraph.mdp.key_schema import UNRECORDED_STATE
from policygraph.mdp.task import Task
from policygraph.mdp.transition_counts import NO_OUTCOME, TransitionCounts
from policygraph.mdp.transition_log import UNKNOWN_OBSERVATION, TransitionLog
from policygraph.mdp.truncations import TruncatedStep
from policygraph.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    combine_codes,
    iterate_blocks,
    mark_group_starts,
    narrow_integers,
    sum_by_group,
)

# Tables up to this many times the number of rows are indexed directly instead of sorted.
_MAX_TABLE_RATIO = 4
# Knuth's multiplier for Fibonacci hashing: 2**64 divided by the golden ratio.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MAX_HASH_BITS = 24


class LogCounter:
    """Adds the states and actions of a validated log to `counts`, and then counts its rows.

    Args:
        counts: The model.
        log: The episodes.
        keys: The state key of each of `log.observations`.

    Attributes:
        states: Each row's state.
        actions: Each row's action.
        next_states: Each row's next state, which is imputed if the log lacks it.
    """

    def __init__(
        self, counts: TransitionCounts, log: TransitionLog, keys: Sequence[Hashable]
    ) -> None:
        self._counts = counts
        self._log = log
        index = counts.state_action_index
        state_by_observation = np.array([counts.add_state(key) for key in keys], np.int32)
        action_indices = narrow_integers(np.array([index.add_action(item) for item in log.actions]))
        self.states = state_by_observation[log.observation_indices]
        self.actions = action_indices[log.action_indices]
        self.next_states = state_by_observation[log.next_observation_indices]
        pair_codes = combine_codes(self.states, self.actions, len(index.actions))
        self._pair_rows, self._pairs = _number_groups(pair_codes)
        # A class is a pair and a termination flag.
        self._classes = combine_codes(self._pairs, log.terminated, 2)
        is_unknown = log.next_observation_indices == UNKNOWN_OBSERVATION
        if is_unknown.any():
            self._impute_next_states(is_unknown)
        codes = combine_codes(self._classes, self.next_states, counts.state_count)
        # The outcome group of each row that is not truncated.
        self._first_rows, self._groups = _number_groups(codes, is_excluded=log.truncated)

    def has_rounding_drift(self) -> bool:
        """Return whether a pair has two next states that differ only by rounding error.

        They merge when rows are counted one by one, which also changes the following row's state.
        """
        counts = self._counts
        index = counts.state_action_index
        first_next_states = self.next_states[self._pair_rows]
        if counts.state_action_count:
            for pair, row in enumerate(self._pair_rows.tolist()):
                known = counts.state_actions_by_state[self.states[row]].get(self.actions[row])
                if known is not None:
                    first_next_states[pair] = counts.next_state[counts.first_outcome[known]]
        rows = self._first_rows
        rows = rows[self.next_states[rows] != first_next_states[self._pairs[rows]]]
        rows = rows[_number_groups(self._pairs[rows])[0]]
        keys = index.states.keys
        return any(
            index.are_states_close(keys[first], keys[second])
            for first, second in zip(
                first_next_states[self._pairs[rows]].tolist(),
                self.next_states[rows].tolist(),
                strict=True,
            )
        )

    def count_transitions(self, task: Task) -> None:
        """Count the starts, the transitions and the episode ends."""
        counts = self._counts
        log = self._log
        lengths = log.episode_lengths
        start_states = self.states[log.episode_offsets[:-1]]
        first_episodes, groups = _number_groups(start_states)
        for episode, count in zip(first_episodes, np.bincount(groups).tolist(), strict=True):
            counts.record_start(int(start_states[episode]), count)
        episode_ids = counts.samples.create_episode_ids(len(lengths)) + np.arange(len(lengths))
        outcomes = self._count_untruncated_rows()
        if counts.is_stochastic:
            self._record_samples(outcomes, episode_ids)

        last_rows = log.episode_offsets[1:] - 1
        is_truncated = log.truncated[last_rows]
        tracker = counts.truncations
        for code in np.flatnonzero(
            np.bincount((2 * lengths + log.terminated[last_rows])[~is_truncated])
        ).tolist():
            tracker.record_episode_end(code // 2, bool(code % 2), False, is_logged=True)
        tracker.record_logged_lengths(Counter(lengths.tolist()))
        rows = last_rows[is_truncated]
        for episode_id, *fields in zip(
            episode_ids[is_truncated].tolist(),
            self.states[rows].tolist(),
            self.actions[rows].tolist(),
            log.rewards[rows].tolist(),
            self.next_states[rows].tolist(),
            log.terminated[rows].tolist(),
            lengths[is_truncated].tolist(),
            strict=True,
        ):
            counts.samples.episode_id = episode_id
            step = TruncatedStep(*fields)
            tracker.record_truncation(
                step, declared_limit=task.time_limit, continuing=task.continuing, is_logged=True
            )

    def _count_untruncated_rows(self) -> IntArray:
        """Count each group of rows, and return its outcome index or `NO_OUTCOME`."""
        counts = self._counts
        first_rows = self._first_rows
        first_rewards = self._log.rewards[first_rows]
        weights = np.zeros(len(first_rows), np.intp)
        shifts = np.zeros_like(first_rewards)
        for groups, deviations in self._iterate_deviations(first_rewards):
            weights += np.bincount(groups, minlength=len(weights))
            shifts += sum_by_group(groups, deviations, len(weights))
        shifts /= weights[:, None]
        squares = np.zeros_like(first_rewards)
        for groups, deviations in self._iterate_deviations(first_rewards):
            residuals = deviations - shifts.take(groups, axis=0)
            squares += sum_by_group(groups, residuals**2, len(weights))
        outcomes = [
            counts.record_moments(state, action, next_state, terminated, moments)
            for state, action, next_state, terminated, *moments in zip(
                self.states[first_rows].tolist(),
                self.actions[first_rows].tolist(),
                self.next_states[first_rows].tolist(),
                self._log.terminated[first_rows].tolist(),
                weights.tolist(),
                (first_rewards + shifts).tolist(),
                squares.tolist(),
                strict=True,
            )
        ]
        return np.array(outcomes, np.intp)

    def _iterate_deviations(
        self, first_rewards: FloatArray
    ) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield blocks of groups and reward deviations, which keep a constant reward exact."""
        log = self._log
        for block in iterate_blocks(len(log), min_block_size=len(first_rewards)):
            is_counted = ~log.truncated[block]
            groups = self._groups[block][is_counted].astype(np.intp)
            rewards = log.rewards[block].compress(is_counted, axis=0)
            deviations = rewards - first_rewards.take(groups, axis=0)
            deviations *= ~self._counts.state_action_index.is_reward_rounding(deviations, rewards)
            yield groups, deviations

    def _record_samples(self, outcome_by_group: IntArray, episode_ids: IntArray) -> None:
        log = self._log
        for block in iterate_blocks(len(log)):
            rows = block.start + np.flatnonzero(~log.truncated[block])
            outcomes = outcome_by_group[self._groups[rows]]
            is_counted = outcomes != NO_OUTCOME
            rows = rows[is_counted]
            episodes = log.episode_offsets.searchsorted(rows, side="right") - 1
            self._counts.samples.extend(
                outcomes=outcomes[is_counted],
                steps=rows - log.episode_offsets[episodes],
                rewards=log.rewards.take(rows, axis=0),
                episode_ids=episode_ids[episodes],
            )

    def _impute_next_states(self, is_unknown: BoolArray) -> None:
        """Copy each row's next state from a similar one (hot-deck imputation).

        A row with no next observation is a sample of its reward only. The donor has the same pair
        and termination flag and, if possible, the same reward. That leaves the transition
        probabilities and each outcome's mean reward unbiased.
        """
        # A row is packed into one integer, (class, reward hash, next state), which sorts in place.
        state_bits = self._counts.state_count.bit_length()
        class_bits = (2 * len(self._pair_rows)).bit_length()
        hash_bits = min(62 - class_bits - state_bits, _MAX_HASH_BITS)
        codes = np.empty(len(is_unknown), np.int64)
        for block in iterate_blocks(len(codes)):
            classes = self._classes[block].astype(np.int64)
            hashes = _hash_rewards(self._log.rewards[block], hash_bits)
            codes[block] = (classes << hash_bits | hashes) << state_bits | self.next_states[block]
        rows = np.flatnonzero(is_unknown)
        rows = rows[codes[rows].argsort(kind="stable")]
        row_codes = codes[rows]
        codes[rows] = -1
        codes.sort()

        low, high = _find_prefix_ranges(codes, row_codes, state_bits)
        class_ranges = _find_prefix_ranges(codes, row_codes, hash_bits + state_bits)
        low, high = np.where(low < high, [low, high], class_ranges)
        has_donor = low < high
        choices = np.random.default_rng(0).integers(low[has_donor], high[has_donor])
        self.next_states[rows[has_donor]] = codes[choices] % 2**state_bits

        rows = np.sort(rows[~has_donor])
        first_indices, groups = _number_groups(self._classes[rows])
        order = np.argsort(groups, kind="stable")
        for group in np.split(rows[order], np.bincount(groups).cumsum())[: len(first_indices)]:
            self.next_states[group] = self._draw_known_next_states(int(group[0]), len(group))

    def _draw_known_next_states(self, row: int, count: int) -> IntArray | int:
        """Return `count` next states for the pair of `row`, in the proportions of the model."""
        counts = self._counts
        pair = counts.state_actions_by_state[self.states[row]].get(self.actions[row])
        outcomes = [
            outcome
            for outcome in (() if pair is None else counts.get_outcomes(pair))
            if counts.terminated[outcome] == self._log.terminated[row]
        ]
        if not outcomes:
            return counts.add_state(UNRECORDED_STATE)
        totals = np.cumsum([counts.outcome_visit_count[outcome] for outcome in outcomes])
        choices = np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])
        next_states = np.array([counts.next_state[outcome] for outcome in outcomes], np.intp)
        return np.asarray(next_states[choices])


def _find_prefix_ranges(sorted_codes: IntArray, codes: IntArray, suffix_bits: int) -> IntArray:
    """Return the bounds, shaped (2, len(codes)), of the sorted codes with the same high bits."""
    prefixes = codes >> suffix_bits
    return sorted_codes.searchsorted(np.array([prefixes, prefixes + 1]) << suffix_bits)


def _number_groups(
    codes: IntArray, is_excluded: BoolArray | None = None
) -> tuple[IntArray, IntArray]:
    """Number the distinct codes by first appearance. Return the first indices and the numbers.

    The number of an excluded index is arbitrary.
    """
    table_size = int(codes.max(initial=-1)) + 1
    if table_size > _MAX_TABLE_RATIO * len(codes):
        order = np.argsort(codes)
        ranks = np.empty_like(order)
        ranks[order] = mark_group_starts(codes[order]).cumsum() - 1
        codes = ranks
        table_size = int(codes.max()) + 1
    first_indices = np.full(table_size, len(codes))
    for block in iterate_blocks(len(codes)):
        indices = np.arange(block.start, block.stop)
        if is_excluded is not None:
            indices[is_excluded[block]] = len(codes)
        np.minimum.at(first_indices, codes[block].astype(np.intp), indices)
    first_indices = np.sort(first_indices[first_indices < len(codes)])
    new_numbers = narrow_integers(np.arange(len(first_indices)))
    numbers = np.zeros(table_size, new_numbers.dtype)
    numbers[codes[first_indices]] = new_numbers
    return first_indices, numbers[codes]


def _hash_rewards(rewards: FloatArray, bit_count: int) -> IntArray:
    hashes = np.zeros(len(rewards), np.uint64)
    for column in rewards.T:
        # Adding 0 turns -0.0 into 0.0.
        hashes = (hashes ^ (column + 0.0).view(np.uint64)) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return ((hashes * _HASH_MULTIPLIER) >> np.uint64(64 - bit_count)).astype(np.int64)
