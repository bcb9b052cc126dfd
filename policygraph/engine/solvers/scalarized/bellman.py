"""A memory layout in which a Bellman backup is one sparse product and a few dense maxima."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    compute_offsets,
    mark_group_starts,
)


class _Group(NamedTuple):
    """States with equally many actions. Their rows hold all first actions, then all second ones."""

    states: slice
    rows: slice
    action_count: int


@dataclass(frozen=True, eq=False)
class BellmanBlock:
    """States that are backed up together. Each of their allowed actions is a *row*.

    Q-values have shape (rows, n) and state values have shape (states, n), for n weight vectors.

    Attributes:
        states: The block's positions in the layout.
        rows: Its rows in the layout.
        matrix: The discounted transition probabilities from its rows to all positions.
    """

    states: slice
    rows: slice
    matrix: Any
    _groups: list[_Group]

    @property
    def state_count(self) -> int:
        return int(self.states.stop - self.states.start)

    @cached_property
    def inner_matrix(self) -> Any:
        """The columns of `matrix` for the block's own states."""
        return self.matrix[:, self.states]

    @cached_property
    def uniform_discount(self) -> float | None:
        """The sum of every row of `inner_matrix`, if all have the same one below 1."""
        row_sums = self.inner_matrix.sum(axis=1)
        is_uniform = row_sums.max() < 1 - 1e-9 and np.ptp(row_sums) < 1e-12
        return float(row_sums[0]) if is_uniform else None

    def maximize(self, q_values: FloatArray) -> FloatArray:
        """Return each state's largest Q-value."""
        values = np.empty((self.state_count, q_values.shape[1]))
        for states, rows, action_count in self._groups:
            by_action = q_values[rows].reshape(action_count, -1)
            np.maximum.reduce(by_action, out=values[states].reshape(-1))
        return values

    def select_ranks(self, q_values: FloatArray, values: FloatArray) -> IntArray:
        """Return the rank of each state's first action whose Q-value equals `values`."""
        ranks = np.zeros(values.shape, np.min_scalar_type(-1 - self._groups[-1].action_count))
        for states, rows, action_count in self._groups:
            if action_count > 1:
                # This is several times faster than `argmax` along the first axis.
                is_best = q_values[rows].reshape(action_count, -1) == values[states].reshape(-1)
                priorities = np.arange(action_count, 0, -1, dtype=ranks.dtype)[:, None]
                priority = np.maximum.reduce(is_best * priorities)
                np.subtract(action_count, priority, out=ranks[states].reshape(-1))
        return ranks


class BellmanLayout:
    """An MDP whose states are sorted by block and then by their number of actions.

    Args:
        mdp: The model.
        allowed_mask: The state-action pairs to include.
        block_keys: The key of each state's block. Blocks are in ascending order of key.
        gamma: The discount factor.
        loop_mask: The states whose self-loops are summed as a geometric series, so that a single
            backup is exact. Rewards must then be multiplied by `reward_factor`.

    Attributes:
        state_order: The state at each position. States with no allowed pair come last.
        position: The position of each state.
        state_actions: The state-action pair of each row.
        reward_factor: The factor of each row's reward, or None if all are 1.
        blocks: The blocks.
    """

    def __init__(
        self,
        mdp: TabularMDP,
        allowed_mask: BoolArray,
        block_keys: IntArray,
        gamma: float = 1.0,
        loop_mask: BoolArray | None = None,
    ) -> None:
        state_actions = np.flatnonzero(allowed_mask)
        state_actions = state_actions[np.argsort(mdp.state[state_actions], kind="stable")]
        states = mdp.state[state_actions]
        action_counts = np.bincount(states, minlength=mdp.state_count)
        sort_keys = block_keys * (action_counts.max() + 1) + action_counts
        sort_keys[action_counts == 0] = sort_keys.max() + 1
        # NumPy sorts 16-bit keys by radix sort.
        self.state_order = np.argsort(
            sort_keys.astype(np.min_scalar_type(sort_keys.max())), kind="stable"
        )
        self.position = np.empty(mdp.state_count, np.int32)
        self.position[self.state_order] = np.arange(mdp.state_count)
        active_states = self.state_order[: np.count_nonzero(action_counts)]

        group_starts = np.flatnonzero(mark_group_starts(sort_keys[active_states]))
        group_sizes = np.diff(group_starts, append=len(active_states))
        group_action_counts = action_counts[active_states[group_starts]]
        group_rows = compute_offsets(group_sizes * group_action_counts)
        self._row_stride = group_sizes.repeat(group_sizes)
        self._first_row = np.arange(len(active_states)) + (group_rows - group_starts).repeat(
            group_sizes
        )
        ranks = np.arange(len(states)) - compute_offsets(action_counts)[states]
        positions = self.position[states]
        self.state_actions = np.empty_like(state_actions)
        rows = self._first_row[positions] + ranks * self._row_stride[positions]
        self.state_actions[rows] = state_actions

        self.reward_factor: FloatArray | None = None
        matrix = self._build_matrix(mdp, gamma, loop_mask)
        is_first_group = mark_group_starts(block_keys[active_states[group_starts]])
        self.blocks = _split_blocks(
            matrix,
            block_bounds=[*np.flatnonzero(is_first_group).tolist(), len(group_starts)],
            state_bounds=[*group_starts.tolist(), len(active_states)],
            row_bounds=[*group_rows.tolist(), len(state_actions)],
        )

    @property
    def active_count(self) -> int:
        """The number of states that have an allowed pair."""
        return len(self._first_row)

    def get_rows(self, positions: slice, ranks: IntArray) -> IntArray:
        """Return the rows of the actions `ranks`, which has shape (positions, n)."""
        return np.asarray(
            self._first_row[positions, None] + ranks * self._row_stride[positions, None]
        )

    def build_policy_tables(self, ranks: IntArray) -> IntArray:
        """Convert `ranks` with shape (active states, n) to tables with shape (n, states)."""
        tables = np.full((ranks.shape[1], len(self.position)), -1)
        active = slice(self.active_count)
        tables[:, self.state_order[active]] = self.state_actions[self.get_rows(active, ranks).T]
        return tables

    def compute_ranks(self, policy_tables: IntArray) -> IntArray:
        """Invert `build_policy_tables`."""
        row_by_state_action = np.zeros(self.state_actions.max() + 1, np.intp)
        row_by_state_action[self.state_actions] = np.arange(len(self.state_actions))
        rows = row_by_state_action[policy_tables.T[self.state_order[: self.active_count]]]
        return np.asarray((rows - self._first_row[:, None]) // self._row_stride[:, None])

    def _build_matrix(self, mdp: TabularMDP, gamma: float, loop_mask: BoolArray | None) -> Any:
        matrix = mdp.transition_matrix[self.state_actions]
        matrix.data *= gamma
        if loop_mask is not None:
            outcome_counts = np.diff(matrix.indptr)
            row_states = mdp.state[self.state_actions]
            loop_targets = np.where(loop_mask[row_states], row_states, -1).repeat(outcome_counts)
            loops = np.flatnonzero((matrix.indices == loop_targets) & (matrix.data > 0))
            if len(loops):
                loop_rows = np.searchsorted(matrix.indptr, loops, side="right") - 1
                loop_probability = np.bincount(loop_rows, matrix.data[loops], len(row_states))
                self.reward_factor = 1 / (1 - loop_probability)
                matrix.data[loops] = 0
                matrix.data *= self.reward_factor.repeat(outcome_counts)
        matrix.eliminate_zeros()
        columns = self.position[matrix.indices]
        return sparse.csr_array(
            (matrix.data, columns, matrix.indptr.astype(np.int32)), matrix.shape
        )


def _split_blocks(
    matrix: Any, block_bounds: list[int], state_bounds: list[int], row_bounds: list[int]
) -> list[BellmanBlock]:
    """Build the blocks. `block_bounds` indexes the groups that the other two lists delimit."""
    blocks = []
    for first_group, end_group in pairwise(block_bounds):
        states = slice(state_bounds[first_group], state_bounds[end_group])
        rows = slice(row_bounds[first_group], row_bounds[end_group])
        groups = []
        for group in range(first_group, end_group):
            first_state, end_state = state_bounds[group : group + 2]
            first_row, end_row = row_bounds[group : group + 2]
            groups.append(
                _Group(
                    states=slice(first_state - states.start, end_state - states.start),
                    rows=slice(first_row - rows.start, end_row - rows.start),
                    action_count=(end_row - first_row) // (end_state - first_state),
                )
            )
        offsets = matrix.indptr[rows.start : rows.stop + 1]
        cells = slice(offsets[0], offsets[-1])
        block_matrix = sparse.csr_array(
            (matrix.data[cells], matrix.indices[cells], offsets - offsets[0]),
            (len(offsets) - 1, matrix.shape[1]),
        )
        blocks.append(BellmanBlock(states, rows, block_matrix, groups))
    return blocks
