"""Branch and bound over the deterministic episodes that are truncated at the horizon."""

from dataclasses import replace

import numpy as np

from policygraph.engine.solvers.backup import Backup
from policygraph.engine.solvers.config import SolverConfig
from policygraph.graphs.entry_store import END
from policygraph.graphs.operations import prune_entries
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.pareto.dominance import find_nondominated, find_weakly_dominated
from policygraph.utils.arrays import (
    EMPTY_IDS,
    FloatArray,
    IntArray,
    RaggedArray,
    sort_unique,
    subsample_evenly,
)


def add_truncated_entries(
    backup: Backup,
    mdp: TabularMDP,
    terminating_entries: RaggedArray,
    start_states: IntArray,
    horizon: int,
    config: SolverConfig,
) -> IntArray:
    """Add entries for episodes from `start_states` that are truncated at step `horizon`.

    Uses backward induction with branch and bound. A candidate is pruned if a known episode
    return weakly dominates the upper bound on its own.

    Args:
        backup: The backup that adds the entries.
        mdp: A deterministic model.
        terminating_entries: Each state's Pareto set of episodes that terminate.
        start_states: The states in which an episode starts.
        horizon: The episode length.
        config: The number of incumbents, and the size from which a beam search runs first.

    Returns:
        The ids of the new entries at `start_states`.
    """
    if not mdp.is_nonterminal.any():
        return EMPTY_IDS
    entries = backup.graph.entries
    gamma = backup.graph.task.gamma
    quantize = backup.criteria.quantizer.quantize
    start_fronts = [entries.value[terminating_entries[state]] for state in start_states]
    incumbents = _select_incumbents(start_fronts, config.max_incumbent_count)
    max_return = compute_truncated_return_bound(mdp, horizon, gamma)
    if find_weakly_dominated(quantize(max_return[None]), quantize(incumbents)).all():
        return EMPTY_IDS
    prefix_bound = _PrefixBound(mdp, start_states, horizon, gamma)
    backup = replace(backup, criteria=replace(backup.criteria, length=False))
    first_new_id = entries.size
    entries_by_state = RaggedArray(mdp.state_count)

    def search_backward(incumbents: FloatArray, beam_width: int | None) -> IntArray:
        state_actions: IntArray = np.flatnonzero(mdp.is_nonterminal)
        successor_ids: IntArray = np.full(len(state_actions), END)
        added_ids = EMPTY_IDS
        for step in reversed(range(horizon)):
            is_reachable = prefix_bound.distance[mdp.state[state_actions]] <= step
            state_actions = state_actions[is_reachable]
            successor_ids = successor_ids[is_reachable]
            states = mdp.state[state_actions]
            suffix_returns = mdp.reward[state_actions] + gamma * entries.value[successor_ids]
            upper_bounds = quantize(prefix_bound.bound_return(states, step, suffix_returns))
            indices = np.flatnonzero(~find_weakly_dominated(upper_bounds, quantize(incumbents)))
            if beam_width is not None:
                start_distances = prefix_bound.distance[states[indices]]
                indices = indices[np.argsort(start_distances, kind="stable")]
                indices = indices[find_nondominated(upper_bounds[indices])][:beam_width]
            if not len(indices):
                return EMPTY_IDS
            incumbent_ids, _ = terminating_entries.take(sort_unique(states[indices]))
            incumbent_ids = incumbent_ids[entries.max_length[incumbent_ids] <= horizon - step]
            added_ids, _ = backup.apply(
                mdp,
                state_actions[indices],
                successor_ids[indices, None],
                entries_by_state,
                incumbent_ids,
            )
            state_actions, positions = mdp.incoming_outcomes.take(entries.state[added_ids])
            successor_ids = added_ids[positions]
        return added_ids

    initial_ids = EMPTY_IDS
    if mdp.state_action_count > config.min_dive_size and len(start_states) == 1:
        # Good incumbents let the full search prune every episode that only ties with them.
        initial_ids = search_backward(incumbents, beam_width=config.max_incumbent_count)
        incumbents = np.vstack([incumbents, entries.value[initial_ids]])
    initial_ids = np.concatenate([initial_ids, search_backward(incumbents, beam_width=None)])
    new_ids = np.arange(first_new_id, entries.size)
    prune_entries(backup.graph, np.setdiff1d(new_ids, entries.find_reachable(initial_ids)))
    return initial_ids


def compute_truncated_return_bound(mdp: TabularMDP, horizon: int, gamma: float) -> FloatArray:
    """Return an upper bound on the return of `horizon` nonterminal steps, for each objective."""
    max_reward = mdp.reward[mdp.is_nonterminal].max(axis=0, initial=-np.inf)
    return np.asarray(_sum_discounts(horizon, gamma) * max_reward)


class _PrefixBound:
    """An upper bound on the return of the steps that lead from the start to each state.

    Attributes:
        distance: The minimum number of steps to each state.
    """

    def __init__(self, mdp: TabularMDP, start_states: IntArray, horizon: int, gamma: float) -> None:
        self._gamma = gamma
        self._max_reward = mdp.reward[mdp.is_nonterminal].max(axis=0)
        # A cost that every step incurs is counted per step, which tightens long prefixes' bounds.
        self._step_reward = np.minimum(self._max_reward, 0)
        excess_reward = mdp.reward - self._step_reward
        if gamma < 1:
            excess_reward = np.maximum(excess_reward, 0)
        self._max_excess = np.full((mdp.state_count, mdp.objective_count), -np.inf)
        self._max_excess[start_states] = 0
        self.distance = np.full(mdp.state_count, horizon + 1)
        self.distance[start_states] = 0
        changed_states = start_states
        for step in range(1, horizon):
            state_actions, _ = mdp.state_actions_by_state.take(changed_states)
            state_actions = state_actions[mdp.is_nonterminal[state_actions]]
            excess = self._max_excess[mdp.state[state_actions]] + excess_reward[state_actions]
            next_states = mdp.next_state[state_actions]
            is_improved = (excess > self._max_excess[next_states]).any(axis=1)
            next_states = next_states[is_improved]
            for objective, column in enumerate(excess[is_improved].T):
                np.maximum.at(self._max_excess[:, objective], next_states, column)
            changed_states = sort_unique(next_states)
            self.distance[changed_states] = np.minimum(self.distance[changed_states], step)
            if not len(changed_states):
                break

    def bound_return(self, states: IntArray, step: int, suffix_returns: FloatArray) -> FloatArray:
        """Bound the return of episodes that are in `states` at `step` and earn `suffix_returns`."""
        discount_sum = _sum_discounts(step, self._gamma)
        prefix_returns = np.minimum(
            self._max_excess[states] + discount_sum * self._step_reward,
            discount_sum * self._max_reward,
        )
        return np.asarray(prefix_returns + self._gamma**step * suffix_returns)


def _sum_discounts(step_count: int, gamma: float) -> float:
    return step_count if gamma == 1 else (1 - gamma**step_count) / (1 - gamma)


def _select_incumbents(start_fronts: list[FloatArray], max_count: int) -> FloatArray:
    """Return up to `max_count` returns that every start state can already match."""
    if any(not len(front) for front in start_fronts):
        return start_fronts[0][:0]
    if len(start_fronts) > 1:
        best_returns = [front[front.sum(axis=1).argmax()] for front in start_fronts]
        return np.asarray(np.min(best_returns, axis=0)[None])
    front = start_fronts[0][find_nondominated(start_fronts[0])]
    return front[subsample_evenly(np.argsort(front[:, 0]), max_count)]
