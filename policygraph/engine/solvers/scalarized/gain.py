"""The optimal gain within end components, all solved at once.

Relative value iteration is tried first, since its span bounds the gain (Odoni, 1969). Where that
converges slowly, multichain policy iteration follows (Puterman, 1994, chapter 9).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from policygraph.engine.solvers.scalarized.bellman import BellmanLayout
from policygraph.errors import UnboundedReturnError
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.markov_chain import MarkovChain
from policygraph.mdp.reachability import compute_attractor_policy, find_end_components
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    compute_offsets,
    sort_unique,
)
from policygraph.utils.tolerances import FLOAT32_RTOL

# A difference in gain below this fraction of the largest reward is rounding error.
_GAIN_RTOL = 1e-10
_BIAS_RTOL = 1e-13

# These constants are empirical, and affect only the time of a solve. A full step would oscillate
# on a periodic chain, which most deterministic ones are.
_STOCHASTIC_STEP_SIZE = 0.9
_DETERMINISTIC_STEP_SIZE = 0.5
_MIN_SWEEP_COUNT = 18
_SWEEPS_PER_CHECK = 6
_MIN_CONTRACTION = 0.5


class GainSolution(NamedTuple):
    """Optimal policies for n weight vectors.

    Attributes:
        gains: The optimal gain of each component, with shape (components, n).
        bias: The relative value of each state, with shape (states, n).
        policy_tables: The optimal policies, with shape (n, states).
    """

    gains: FloatArray
    bias: FloatArray
    policy_tables: IntArray


class EndComponents:
    """A disjoint union of end components, as an MDP of its own.

    Args:
        mdp: The whole model.
        labels: The component labels from `find_end_components`.
        state_actions: All inner pairs of the components to include.

    Attributes:
        mdp: The union, with its own indices.
        states: The index in the whole model of each of its states.
        state_actions: The index in the whole model of each of its pairs.
        component: The component of each of its states, from 0.
        labels: The label in the whole model of each component.
    """

    def __init__(self, mdp: TabularMDP, labels: IntArray, state_actions: IntArray) -> None:
        inner_mdp = mdp.select_state_actions(state_actions)
        self.state_actions = state_actions
        self.states = sort_unique(inner_mdp.state)
        new_index = np.zeros(mdp.state_count, np.intp)
        new_index[self.states] = np.arange(len(self.states))
        self.mdp = replace(
            inner_mdp,
            state_count=len(self.states),
            state=new_index[inner_mdp.state],
            next_state=new_index[inner_mdp.next_state],
        )
        self.labels = sort_unique(labels[self.states])
        self.component = np.searchsorted(self.labels, labels[self.states])
        self._layout = BellmanLayout(
            self.mdp, np.ones(len(state_actions), bool), np.zeros(len(self.states), np.intp)
        )
        self._component_order = np.argsort(self.component[self._layout.state_order], kind="stable")
        self._component_offsets = compute_offsets(np.bincount(self.component))
        self._rewards = self.mdp.mean_reward[self._layout.state_actions]
        self._max_reward = abs(self._rewards).max(axis=0)

    def maximize_gains(self, weights: FloatArray, bias: FloatArray | None = None) -> GainSolution:
        """Maximize the gain of each component for each row of `weights`.

        A policy may have several recurrent classes in a component, all with the optimal gain.

        Args:
            weights: An array with shape (n, objectives).
            bias: An estimate of the optimal bias, with shape (states, n).
        """
        layout = self._layout
        (block,) = layout.blocks
        rewards = self._rewards @ np.ascontiguousarray(weights.T)
        if len(self.labels) == len(self.states):
            gains = block.maximize(rewards)
            tables = layout.build_policy_tables(block.select_ranks(rewards, gains))
            return GainSolution(gains[self._component_order], np.zeros_like(gains), tables)
        tolerance = _GAIN_RTOL * (abs(weights) @ self._max_reward)
        is_stochastic = self.mdp.has_stochastic_transitions
        step_size = _STOCHASTIC_STEP_SIZE if is_stochastic else _DETERMINISTIC_STEP_SIZE
        if bias is None:
            bias = np.zeros((len(self.states), len(weights)))
        bias = bias[layout.state_order]
        last_span = np.inf
        sweep_count = 0
        while True:
            q_values = block.matrix @ bias
            q_values += rewards
            values = block.maximize(q_values)
            changes = values - bias
            if sweep_count % _SWEEPS_PER_CHECK == 0:
                gains, spans = self._bound_gains(changes)
                is_converged = spans <= tolerance
                is_slow = spans.sum() >= _MIN_CONTRACTION * last_span
                if is_converged.all() or (is_slow and sweep_count >= _MIN_SWEEP_COUNT):
                    break
                last_span = float(spans.sum())
            changes *= step_size
            bias += changes
            sweep_count += 1
        tables = layout.build_policy_tables(block.select_ranks(q_values, values))
        solution = GainSolution(gains, bias[layout.position], tables)
        columns = np.flatnonzero(~is_converged)
        self._iterate_policies(solution, columns, weights, rewards, tolerance)
        return solution

    def merge_recurrent_classes(self, policy_tables: IntArray) -> IntArray:
        """Return `policy_tables` with only one of its recurrent classes in each component."""
        if len(self.labels) == len(self.states):
            return policy_tables
        chain = self.mdp.build_chain(policy_tables)
        nodes = np.flatnonzero(chain.recurrent_class >= 0)
        classes = chain.recurrent_class[nodes]
        table_indices, states = np.divmod(nodes, len(self.states))
        groups = table_indices * len(self.labels) + self.component[states]
        first_class = np.empty(len(policy_tables) * len(self.labels), np.intp)
        first_class[groups[::-1]] = classes[::-1]
        nodes = nodes[classes != first_class[groups]]
        return self._avoid(policy_tables, chain, nodes) if len(nodes) else policy_tables

    def _bound_gains(self, changes: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each component's upper bound, and each column's largest span within one."""
        by_column = np.ascontiguousarray(changes.take(self._component_order, axis=0).T)
        upper_bounds = np.maximum.reduceat(by_column, self._component_offsets, axis=1)
        lower_bounds = np.minimum.reduceat(by_column, self._component_offsets, axis=1)
        return upper_bounds.T, (upper_bounds - lower_bounds).max(axis=1)

    def _iterate_policies(
        self,
        solution: GainSolution,
        columns: IntArray,
        weights: FloatArray,
        rewards: FloatArray,
        tolerance: FloatArray,
    ) -> None:
        """Run policy iteration on `columns` of `solution`, in place."""
        layout = self._layout
        (block,) = layout.blocks
        evaluated_keys = set()
        while len(columns):
            tables = solution.policy_tables[columns]
            chain = self.mdp.build_chain(tables)
            references = chain.reference_states
            # A reference state keeps its bias, so that tied classes are not compared anew.
            reference_bias = np.zeros(chain.size)
            reference_bias[references] = solution.bias[:, columns].T.ravel()[references]
            node_rewards = np.einsum("nsk,nk->ns", self.mdp.mean_reward[tables], weights[columns])
            totals, step_counts = chain.solve_first_passage(
                np.column_stack([node_rewards.ravel(), chain.matrix @ reference_bias])
            )
            class_gains = totals[references, 0] / step_counts[references, 0]
            table_indices, states = np.divmod(references, len(self.states))
            gains = np.full((len(self.labels), len(columns)), -np.inf)
            np.maximum.at(gains, (self.component[states], table_indices), class_gains)
            shortfalls = gains[self.component[states], table_indices] - class_gains
            is_inferior = shortfalls > tolerance[columns][table_indices] / 2
            if is_inferior.any():
                solution.policy_tables[columns] = self._avoid(
                    tables, chain, references[is_inferior]
                )
                continue
            bias = totals.sum(axis=1).reshape(tables.shape).T
            bias -= gains[self.component] * step_counts.reshape(tables.shape).T
            solution.gains[:, columns] = gains
            solution.bias[:, columns] = bias

            q_values = block.matrix @ bias[layout.state_order] + rewards[:, columns]
            values = block.maximize(q_values)
            current_rows = layout.get_rows(block.states, layout.compute_ranks(tables))
            advantages = values - np.take_along_axis(q_values, current_rows, axis=0)
            is_better = advantages > tolerance[columns] + _BIAS_RTOL * abs(bias).max(axis=0)
            # Rounding error alone could lead back to a policy that was evaluated before.
            keys = [(c, hash(t.tobytes())) for c, t in zip(columns.tolist(), tables, strict=True)]
            is_better &= np.array([key not in evaluated_keys for key in keys])
            evaluated_keys.update(keys)
            greedy_tables = layout.build_policy_tables(block.select_ranks(q_values, values))
            is_switched = is_better[layout.position].T
            solution.policy_tables[columns] = np.where(is_switched, greedy_tables, tables)
            columns = columns[is_switched.any(axis=1)]

    def _avoid(self, policy_tables: IntArray, chain: MarkovChain, nodes: IntArray) -> IntArray:
        """Redirect the states that may reach `nodes` of `chain` toward those that may not."""
        is_astray = chain.find_reachable(nodes, backward=True)
        tables = np.where(is_astray.reshape(policy_tables.shape), -1, policy_tables)
        for index in sort_unique(nodes // len(self.states)):
            tables[index] = compute_attractor_policy(self.mdp, tables[index])
        return tables


def reject_positive_cycles(
    mdp: TabularMDP, allowed_mask: BoolArray, state_action_index: StateActionIndex
) -> None:
    """Raise `UnboundedReturnError` if the allowed pairs can sustain a positive mean reward."""
    is_positive = (mdp.mean_reward > 0).any(axis=1) & allowed_mask & ~mdp.has_terminal_outcome
    if not is_positive.any():
        return
    labels, inner_mask = find_end_components(mdp, allowed_mask)
    positive_states = mdp.state[inner_mask & is_positive]
    inner_mask &= np.isin(labels[mdp.state], labels[positive_states])
    if not inner_mask.any():
        return
    components = EndComponents(mdp, labels, np.flatnonzero(inner_mask))
    for objective in np.flatnonzero((components.mdp.mean_reward > 0).any(axis=0)):
        (table,) = components.maximize_gains(np.eye(mdp.objective_count)[[objective]]).policy_tables
        chain = components.mdp.build_chain(table)
        nodes = np.flatnonzero(chain.recurrent_class >= 0)
        classes = chain.recurrent_class[nodes]
        frequency = chain.solve_stationary_distribution()[nodes]
        rewards = frequency * components.mdp.mean_reward[table[nodes], objective]
        gains = np.bincount(classes, rewards)
        is_unbounded = gains > FLOAT32_RTOL * np.bincount(classes, abs(rewards))
        if is_unbounded.any():
            index = is_unbounded.argmax()
            state = state_action_index.states.keys[components.states[nodes[classes == index][0]]]
            raise UnboundedReturnError(
                f"A cycle through the state {state!r} earns {gains[index]:.3g} of "
                f"{state_action_index.objectives[objective]!r} per step, so the return has no "
                "bound. Set max_length to limit the episode, or continuing=True to compare rewards "
                "per step. What was learned is kept: `learner.max_length = 100` takes effect at "
                "the next read."
            )
