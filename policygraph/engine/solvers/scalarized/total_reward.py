"""Weighted sums of total or discounted rewards, with no horizon."""

from collections.abc import Sequence

import numpy as np

from policygraph.engine.solvers.scalarized.base import ScalarizedSolver, SwitchEffects, WarmStart
from policygraph.engine.solvers.scalarized.topological import TopologicalPolicyIteration
from policygraph.mdp.action_table import (
    ActionTable,
    build_induced_chain,
    evaluate_infinite_horizon,
)
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray

# A forbidden pair costs this multiple of the largest reward. It may be the only way to terminate.
_FORBIDDEN_PENALTY = 1e4


class TotalRewardSolver(ScalarizedSolver):
    """Solves episodes with no time limit, discounted or not.

    Attributes:
        iteration: The scalar solver, which also knows the pairs that keep the return defined.
    """

    def __init__(
        self, mdp: TabularMDP, start: StartDistribution, gamma: float, warm_start: WarmStart
    ) -> None:
        super().__init__(mdp, start)
        self._gamma = gamma
        self._warm_start = warm_start
        self.iteration = TopologicalPolicyIteration(mdp, start.states, gamma)
        self.is_feasible = self.iteration.is_feasible
        if not self.iteration.has_cycles:
            self._batch_size = max(self._batch_size, 4)

    def compute_switch_effects(self, table: ActionTable) -> SwitchEffects:
        mdp = self.mdp
        policy_table = table.get_policy_table()
        policy_table[find_undefined_states(mdp, policy_table, self._gamma)] = -1
        rewards = mdp.mean_reward[policy_table] * (policy_table >= 0)[:, None]
        values = mdp.build_chain(policy_table).solve_total_reward(rewards, self._gamma)
        induced = build_induced_chain([table], self.start)
        visits = induced.chain.solve_expected_visits(induced.start_probability, self._gamma)
        state_actions, nodes = mdp.state_actions_by_state.take(induced.state)
        next_values = mdp.transition_matrix[state_actions] @ values
        q_values = mdp.mean_reward[state_actions] + self._gamma * next_values
        deltas = visits[nodes, None] * (q_values - values[induced.state[nodes]])
        deltas[~self.iteration.allowed_mask[state_actions]] = 0
        return SwitchEffects(np.zeros_like(nodes), state_actions, deltas)

    def _optimize(
        self, weights: FloatArray, thresholds: FloatArray
    ) -> tuple[FloatArray, list[ActionTable]]:
        mdp = self.mdp
        iteration = self.iteration
        forbidden = [decision.state_action for decision in self.forbidden_decisions]
        transposed_weights = np.ascontiguousarray(weights.T)

        def get_rewards(state_actions: IntArray) -> FloatArray:
            rewards: FloatArray = mdp.mean_reward.take(state_actions, axis=0) @ transposed_weights
            if forbidden:
                penalty = _FORBIDDEN_PENALTY * (weights @ abs(mdp.mean_reward).max(axis=0))
                rewards[np.isin(state_actions, forbidden)] -= penalty
            return rewards

        guess = None
        if iteration.has_cycles:
            guess = self._warm_start.guess_values(weights, mdp.state_count)
        values, ranks = iteration.solve(get_rewards, len(weights), guess)
        if iteration.has_cycles:
            self._warm_start.record(weights, values[iteration.layout.position])
        optima = self.start.probability @ values[iteration.layout.position[self.start.states]]
        is_better = optima > thresholds
        if not is_better.any():
            return optima, []
        policy_tables = iteration.build_policy_tables(ranks[:, is_better])
        return optima, [ActionTable.from_policy_table(mdp, table) for table in policy_tables]

    def _evaluate_batch(self, tables: Sequence[ActionTable]) -> tuple[FloatArray, FloatArray]:
        return evaluate_infinite_horizon(tables, self.start, self._gamma)


def find_undefined_states(mdp: TabularMDP, policy_table: IntArray, gamma: float) -> BoolArray:
    """Return the mask of the states from which a table may run out of actions or be improper."""
    chain = mdp.build_chain(policy_table)
    is_stuck = (policy_table < 0) | mdp.has_ambiguous_outcome[policy_table]
    if gamma == 1:
        exits = np.flatnonzero(is_stuck | mdp.has_terminal_outcome[policy_table])
        is_stuck |= ~chain.find_reachable(exits, backward=True)
    return chain.find_reachable(np.flatnonzero(is_stuck), backward=True)
