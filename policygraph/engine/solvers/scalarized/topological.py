"""Topological policy iteration for total and discounted rewards with no horizon.

States are solved in reverse topological order of their strongly connected components (Dai, Mausam,
Weld and Goldsmith, 2011, "Topological value iteration algorithms"). One backup solves a whole
acyclic level. A cyclic one takes modified policy iteration (Puterman and Shin, 1978).
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from policygraph.engine.solvers.scalarized.bellman import BellmanBlock, BellmanLayout
from policygraph.mdp.linear_systems import solve_fixed_point
from policygraph.mdp.markov_chain import MarkovChain
from policygraph.mdp.reachability import (
    build_transition_graph,
    compute_topological_levels,
    find_end_components,
    solve_almost_sure_reachability,
)
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray

type RewardFunction = Callable[[IntArray], FloatArray]
"""Maps state-action indices to their scalar rewards, with shape (indices, n)."""

# A Bellman residual below this fraction of the largest value is rounding error.
_RESIDUAL_RTOL = 2e-11

# These constants are empirical, and affect only the time of a solve.
_MIN_BLOCK_SIZE = 1_000
_MIN_STATES_PER_LEVEL = 16
_MIN_SWEEP_COUNT = 24
_SWEEPS_PER_CHECK = 4
_MIN_CONTRACTION = 0.5
_MAX_SMALL_COMPONENT_SIZE = 256


class TopologicalPolicyIteration:
    """Maximizes scalar rewards over the policies whose return is defined.

    With a `gamma` of 1 those are the *proper* policies, which terminate with probability 1, and no
    cycle may have a positive mean reward.

    Attributes:
        allowed_mask: The pairs that such a policy can take when it starts in `start_states`.
        is_feasible: Whether there is such a policy.
        has_cycles: Whether the allowed pairs form a cycle of several states.
        has_end_components: Whether some policy over the allowed pairs is improper.
        cyclic_mask: The pairs that an episode could repeat forever if `gamma` is 1.
    """

    def __init__(self, mdp: TabularMDP, start_states: IntArray, gamma: float) -> None:
        self._mdp = mdp
        self._gamma = gamma
        self.allowed_mask = ~mdp.has_ambiguous_outcome
        self.cyclic_mask = np.zeros(mdp.state_action_count, bool)
        if gamma == 1:
            is_loop = mdp.is_nonterminal & (mdp.next_state == mdp.state[mdp.state_action])
            if is_loop.any():
                is_pure_loop = ~mdp.has_any_outcome(~is_loop & (mdp.probability > 0))
                self.cyclic_mask = self.allowed_mask & is_pure_loop
                self.allowed_mask &= ~is_pure_loop
        graph, labels, has_dead_ends = self._analyze_graph(start_states)
        if self.has_end_components or has_dead_ends:
            goal_mask = mdp.has_terminal_outcome | (gamma < 1)
            self._attractor_table, safe_mask = solve_almost_sure_reachability(mdp, goal_mask)
            if (self.allowed_mask & ~safe_mask).any():
                self.allowed_mask &= safe_mask
                graph, labels, has_dead_ends = self._analyze_graph(start_states)
        self.is_feasible = not has_dead_ends
        if self.is_feasible:
            self.cyclic_mask &= self.proper_table[mdp.state] >= 0
            if self.has_end_components:
                self.cyclic_mask |= self._inner_mask
            block_keys = _assign_blocks(graph, labels)
            is_acyclic = block_keys % 2 == 0
            # Summing self-loops speeds up sweeps too, but would spoil a discount's extrapolation.
            loop_mask = is_acyclic | (gamma == 1)
            self.layout = BellmanLayout(mdp, self.allowed_mask, block_keys, gamma, loop_mask)
            first_states = self.layout.state_order[[b.states.start for b in self.layout.blocks]]
            self._is_block_acyclic: list[bool] = is_acyclic[first_states].tolist()

    @cached_property
    def proper_table(self) -> IntArray:
        """A policy whose return is defined; -1 in the states that have no allowed pair."""
        policy_table = np.full(self._mdp.state_count, -1)
        policy_table[self._mdp.state[self.allowed_mask]] = np.flatnonzero(self.allowed_mask)
        if self.has_end_components:
            return np.where(policy_table >= 0, self._attractor_table, -1)
        return policy_table

    def solve(
        self, get_rewards: RewardFunction, column_count: int, guess: FloatArray | None = None
    ) -> tuple[FloatArray, IntArray]:
        """Solve for `column_count` reward functions at once.

        Args:
            get_rewards: The reward functions.
            column_count: Their number.
            guess: An estimate of the optimal values, with shape (states, column_count).

        Returns:
            values: The optimal values by position in `layout`, with shape (states, column_count).
            ranks: The optimal actions, for `build_policy_tables`.
        """
        layout = self.layout
        values = np.zeros((self._mdp.state_count, column_count))
        ranks: IntArray = np.zeros((layout.active_count, column_count), self._mdp.action_rank.dtype)
        initial_values = values if guess is None else guess[layout.state_order]
        if self.has_end_components:
            has_guess = guess is not None and self._max_component_size > _MAX_SMALL_COMPONENT_SIZE
            initial_values, ranks[:] = self._evaluate_initial_policy(
                get_rewards, initial_values if has_guess else None
            )
        for block, is_acyclic in zip(layout.blocks, self._is_block_acyclic, strict=True):
            q_values = self._compute_q_values(block, get_rewards, values)
            if is_acyclic:
                values[block.states] = block_values = block.maximize(q_values)
                ranks[block.states] = block.select_ranks(q_values, block_values)
            else:
                values[block.states], ranks[block.states] = self._solve_cyclic_block(
                    block, q_values, initial_values[block.states].copy(), ranks[block.states]
                )
        return values, ranks

    def build_policy_tables(self, ranks: IntArray) -> IntArray:
        """Return the policy tables for columns of `solve`'s ranks, with shape (n, states).

        A state that cannot terminate, which only rounding or a guess can cause, is redirected.
        """
        tables = self.layout.build_policy_tables(ranks)
        if not self.has_end_components:
            return tables
        is_exit = (tables < 0) | self._mdp.has_terminal_outcome[tables]
        chain = self._mdp.build_chain(tables)
        can_exit = chain.find_reachable(np.flatnonzero(is_exit), backward=True)
        return np.where(can_exit.reshape(tables.shape), tables, self.proper_table)

    def _analyze_graph(self, start_states: IntArray) -> tuple[MarkovChain, IntArray, bool]:
        """Disallow unreachable pairs. Returns the graph, its components, and any dead end."""
        mdp = self._mdp
        graph = build_transition_graph(mdp, self.allowed_mask)
        is_reachable = graph.find_reachable(start_states)
        if not is_reachable[mdp.state].all():
            self.allowed_mask &= is_reachable[mdp.state]
            graph = graph.filter_transitions(is_reachable[graph.source])
        labels = graph.label_strong_components()
        component_sizes = np.bincount(labels)
        self._max_component_size = int(component_sizes.max())
        self.has_cycles = self._max_component_size > 1
        self.has_end_components = False
        if self._gamma == 1 and self.has_cycles:
            is_in_cycle = component_sizes[labels[mdp.state]] > 1
            _, self._inner_mask = find_end_components(mdp, self.allowed_mask & is_in_cycle)
            self.has_end_components = bool(self._inner_mask.any())
        is_reachable[mdp.state[self.allowed_mask]] = False
        return graph, labels, bool(is_reachable.any())

    def _compute_q_values(
        self, block: BellmanBlock, get_rewards: RewardFunction, values: FloatArray
    ) -> FloatArray:
        q_values = get_rewards(self.layout.state_actions[block.rows])
        if self.layout.reward_factor is not None:
            q_values *= self.layout.reward_factor[block.rows, None]
        q_values += block.matrix @ values
        return q_values

    def _evaluate_initial_policy(
        self, get_rewards: RewardFunction, guess: FloatArray | None
    ) -> tuple[FloatArray, IntArray]:
        """Return the values and ranks of proper policies: greedy for `guess`, if there is one."""
        layout = self.layout
        if guess is None:
            tables = self.proper_table[None]
            rewards = get_rewards(tables[0]) * (tables.T >= 0)
            values = self._mdp.build_chain(tables).solve_total_reward(rewards)
        else:
            ranks = []
            for block in layout.blocks:
                q_values = self._compute_q_values(block, get_rewards, guess)
                ranks.append(block.select_ranks(q_values, block.maximize(q_values)))
            tables = self.build_policy_tables(np.vstack(ranks))
            rewards = np.array([get_rewards(table)[:, i] for i, table in enumerate(tables)])
            values = self._mdp.build_chain(tables).solve_total_reward(
                (rewards * (tables >= 0)).reshape(-1, 1),
                guess=guess[layout.position].T.reshape(-1, 1),
            )
            values = values.reshape(tables.shape).T
        return values[layout.state_order], layout.compute_ranks(tables)

    def _solve_cyclic_block(
        self, block: BellmanBlock, constants: FloatArray, values: FloatArray, ranks: IntArray
    ) -> tuple[FloatArray, IntArray]:
        """Alternate sweeps and exact evaluations. `constants` includes the values of the exits."""
        evaluated_keys = set()
        while True:
            proper_ranks = ranks
            values, ranks, is_converged = self._run_sweeps(block, constants, values, ranks)
            key = hash(ranks.tobytes())
            if is_converged.all() or key in evaluated_keys:
                return values, ranks
            evaluated_keys.add(key)
            columns = np.flatnonzero(~is_converged)
            matrix, rows = self._select_rows(block, ranks[:, columns])
            if self.has_end_components:
                is_trapped = _find_trapped(matrix).reshape(len(columns), -1).T
                if is_trapped.any():
                    ranks[:, columns] = np.where(
                        is_trapped, proper_ranks[:, columns], ranks[:, columns]
                    )
                    matrix, rows = self._select_rows(block, ranks[:, columns])
            solution = solve_fixed_point(
                matrix,
                constants[rows, columns[:, None]].reshape(-1, 1),
                guess=values[:, columns].T.reshape(-1, 1),
            )
            values[:, columns] = solution.reshape(len(columns), -1).T

    def _run_sweeps(
        self, block: BellmanBlock, constants: FloatArray, values: FloatArray, ranks: IntArray
    ) -> tuple[FloatArray, IntArray, BoolArray]:
        """Run value iteration while it contracts quickly. Also returns which columns converged."""
        discount = block.uniform_discount
        tolerance = _RESIDUAL_RTOL * _compute_max_norms(values)
        last_residual = np.inf
        sweep_count = 0
        while True:
            q_values = block.inner_matrix @ values
            q_values += constants
            new_values = block.maximize(q_values)
            changes = new_values - values
            if self.has_end_components:
                # Values rise from those of a proper policy. If an action is replaced only by a
                # strictly better one, no zero-reward cycle can form.
                is_improved = changes > tolerance
                ranks = ranks + is_improved * (block.select_ranks(q_values, new_values) - ranks)
                changes *= is_improved
                values = values + changes
            else:
                values = new_values
            if sweep_count % _SWEEPS_PER_CHECK == 0:
                residual = _compute_max_norms(changes)
                old_tolerance = tolerance
                tolerance = _RESIDUAL_RTOL * _compute_max_norms(values)
                is_converged = (residual <= tolerance) & (old_tolerance <= 2 * tolerance)
                is_slow = residual.sum() >= _MIN_CONTRACTION * last_residual
                if is_converged.all() or (is_slow and sweep_count >= _MIN_SWEEP_COUNT):
                    if not self.has_end_components:
                        ranks = block.select_ranks(q_values, new_values)
                    return values, ranks, is_converged
                last_residual = float(residual.sum())
                if discount is not None:
                    # Extrapolating the common drift leaves only the chain's mixing to converge.
                    values += (
                        np.ones(len(changes)) @ changes * (discount / (1 - discount) / len(changes))
                    )
            sweep_count += 1

    def _select_rows(
        self, block: BellmanBlock, ranks: IntArray
    ) -> tuple[sparse.csr_array, IntArray]:
        """Return the block diagonal matrix of the policies `ranks`, and their rows in `block`."""
        rows = self.layout.get_rows(block.states, ranks).T - block.rows.start
        matrix = block.inner_matrix[rows.ravel()]
        cell_counts = np.diff(matrix.indptr[:: block.state_count])
        columns = matrix.indices + (np.arange(len(rows)) * block.state_count).repeat(cell_counts)
        return sparse.csr_array((matrix.data, columns, matrix.indptr), (rows.size,) * 2), rows


def _compute_max_norms(values: FloatArray) -> FloatArray:
    """Return `abs(values).max(axis=0)`, which NumPy computes slowly for few columns."""
    return np.asarray(np.abs(values.T, order="C").max(axis=1))


def _find_trapped(matrix: sparse.csr_array) -> BoolArray:
    """Return the mask of the states from which the chain `matrix` cannot be left."""
    cells = matrix.tocoo()
    chain = MarkovChain(matrix.shape[0], cells.row, cells.col, cells.data)
    return ~chain.find_reachable(np.flatnonzero(matrix.sum(axis=1) < 1 - 1e-14), backward=True)


def _assign_blocks(graph: MarkovChain, labels: IntArray) -> IntArray:
    """Return block keys that ascend against the transitions, and are odd for cyclic blocks."""
    max_level = graph.size // _MIN_STATES_PER_LEVEL + _MIN_BLOCK_SIZE
    levels = compute_topological_levels(graph, labels, max_level)
    is_cyclic = np.bincount(labels)[labels] > 1
    is_deep = levels == max_level
    if is_deep.any() and (labels[graph.source] >= labels[graph.target]).all():
        # Levels this thin cost more than iteration. The labels are a topological order too.
        levels[is_deep] += np.bincount(labels[is_deep]).cumsum()[labels[is_deep]] // _MIN_BLOCK_SIZE
    keys: IntArray = 2 * levels + (is_cyclic | is_deep)
    if not is_cyclic.any():
        return keys
    # A small cyclic block absorbs those that follow, since each block has a fixed overhead.
    merged_keys = np.arange(keys.max() + 1)
    open_key = None
    open_size = 0
    for key, size in enumerate(np.bincount(keys).tolist()):
        open_size += size
        if open_key is not None and open_size <= _MIN_BLOCK_SIZE:
            merged_keys[key] = open_key
        elif size:
            open_key = key if key % 2 else None
            open_size = size
    return merged_keys[keys]
