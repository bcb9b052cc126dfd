"""Backward induction for a finite horizon (Puterman, 1994, section 4.5)."""

from collections.abc import Sequence

import numpy as np

from policygraph.engine.solvers.scalarized.base import ScalarizedSolver, SwitchEffects
from policygraph.engine.solvers.scalarized.bellman import BellmanLayout
from policygraph.mdp.action_table import ActionTable, evaluate_finite_horizon, iterate_occupancy
from policygraph.mdp.reachability import find_usable_state_actions
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.utils.arrays import FloatArray

# Each step costs this fraction of the largest reward, so that the shorter episode wins a tie.
_STEP_PENALTY = 1e-12
_CONVERGENCE_RTOL = 1e-11
_STEPS_PER_CHECK = 8


class FiniteHorizonSolver(ScalarizedSolver):
    """Solves episodes of at most `horizon` steps, in O(horizon x outcomes) time per weight.

    Induction stops early once the values no longer change with the remaining steps.
    """

    def __init__(
        self, mdp: TabularMDP, start: StartDistribution, horizon: int, gamma: float
    ) -> None:
        super().__init__(mdp, start)
        self.row_count = horizon
        self._horizon = horizon
        self._gamma = gamma
        self._usable_masks = find_usable_state_actions(mdp, horizon)
        usable_states = mdp.state[self._usable_masks[-1]]
        self.is_feasible = bool(np.isin(start.states, usable_states).all())
        self._layout = BellmanLayout(
            mdp, np.ones(mdp.state_action_count, bool), np.zeros(mdp.state_count, np.intp), gamma
        )
        self._rewards = mdp.mean_reward[self._layout.state_actions]
        self._max_reward = abs(self._rewards).max(axis=0)

    def compute_switch_effects(self, table: ActionTable) -> SwitchEffects:
        mdp = self.mdp
        occupancies = list(iterate_occupancy([table], self.start, self._horizon))
        all_states = np.arange(mdp.state_count)
        values = np.zeros((mdp.state_count, mdp.objective_count))
        rows = []
        candidates = []
        deltas = []
        for step in reversed(range(self._horizon)):
            remaining_steps = self._horizon - step
            q_values = mdp.mean_reward + self._gamma * (mdp.transition_matrix @ values)
            q_values[~self._usable_masks[remaining_steps - 1]] = 0
            values = q_values[table.get_state_actions(all_states, remaining_steps)]
            if step < len(occupancies):
                _, chosen, probability = occupancies[step]
                state_actions, positions = mdp.state_actions_by_state.take(mdp.state[chosen])
                advantages = q_values[state_actions] - q_values[chosen[positions]]
                rows.append(np.full(len(positions), min(remaining_steps, len(table.ranks)) - 1))
                candidates.append(state_actions)
                deltas.append(self._gamma**step * probability[positions, None] * advantages)
        return SwitchEffects(np.concatenate(rows), np.concatenate(candidates), np.vstack(deltas))

    def _optimize(
        self, weights: FloatArray, thresholds: FloatArray
    ) -> tuple[FloatArray, list[ActionTable]]:
        layout = self._layout
        (block,) = layout.blocks
        penalty = _STEP_PENALTY * (weights @ self._max_reward)
        rewards = self._rewards @ weights.T - penalty
        values = np.zeros((self.mdp.state_count, len(weights)))
        rank_rows = []
        for steps, usable_mask in enumerate(self._usable_masks, 1):
            q_values = block.matrix @ values
            q_values += rewards
            if usable_mask is not self._usable_masks[0]:
                q_values[~usable_mask[layout.state_actions]] = -np.inf
            for remaining_steps, state_action in self.forbidden_decisions:
                if remaining_steps == steps:
                    # A finite penalty keeps the other states' values defined.
                    q_values[layout.state_actions == state_action] -= (
                        self._horizon * 2 * (weights @ self._max_reward)
                    )
            new_values = block.maximize(q_values)
            rank_rows.append(block.select_ranks(q_values, new_values))
            is_converged = (
                steps % _STEPS_PER_CHECK == 0
                and not self.forbidden_decisions
                and usable_mask is self._usable_masks[-1]
                and _have_converged(
                    values[block.states], new_values, self._horizon - steps, penalty
                )
            )
            values[block.states] = new_values
            if is_converged:
                break
        optima = self.start.probability @ values[layout.position[self.start.states]]
        tables = []
        for index in np.flatnonzero(optima > thresholds):
            ranks = np.full((len(rank_rows), self.mdp.state_count), -1, self.mdp.action_rank.dtype)
            ranks[:, block.states] = [row[:, index] for row in rank_rows]
            tables.append(ActionTable(self.mdp, ranks.take(layout.position, axis=1)))
        return optima, tables

    def _evaluate_batch(self, tables: Sequence[ActionTable]) -> tuple[FloatArray, FloatArray]:
        return evaluate_finite_horizon(tables, self.start, self._horizon, self._gamma)


def _have_converged(
    old_values: FloatArray, new_values: FloatArray, remaining_steps: int, penalty: FloatArray
) -> bool:
    """Return whether `remaining_steps` more backups would change the values by rounding only."""
    is_usable = np.isfinite(new_values[:, 0])
    changes = abs(new_values[is_usable] - old_values[is_usable]).max(axis=0, initial=0)
    magnitudes = abs(new_values[is_usable]).max(axis=0, initial=0)
    return bool(((changes - 2 * penalty) * remaining_steps <= _CONVERGENCE_RTOL * magnitudes).all())
