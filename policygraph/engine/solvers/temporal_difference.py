"""The TD paper's Algorithms 2 and 3: one set-valued backup of each observed transition."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from policygraph.engine.solvers.backup import Backup
from policygraph.engine.solvers.base import Problem, Solution
from policygraph.engine.solvers.incremental import IncrementalSolver
from policygraph.graphs.entry_store import END, EntryKind
from policygraph.graphs.operations import (
    find_suffixes,
    prune_entries,
    reconnect_segment,
    split_segments,
)
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.pareto.dominance import find_nondominated, find_weakly_dominated
from policygraph.utils.arrays import EMPTY_IDS, BoolArray, FloatArray, IntArray


class TemporalDifferenceSolver(IncrementalSolver):
    """The solver of `Settings.paper()`. A read returns the entries as the updates left them."""

    name = "temporal difference"
    can_restart = False
    _model: TransitionCounts

    def reset(self) -> None:
        super().reset()
        self._transitions: dict[tuple[int, int], TabularMDP] = {}
        self._nondominated_ids: dict[int, IntArray] = {}
        self._last_inputs: dict[tuple[int, int], tuple[IntArray, bytes]] = {}
        self._distinct_rewards: FloatArray = np.zeros((0, self._graph.entries.value.shape[1]))
        self._backup = self._create_backup(self._distinct_rewards)

    def solve(self, problem: Problem, graph: PolicyGraph) -> Solution:
        self._reject_unbounded_returns(problem)
        entries = graph.entries
        self.stable_size = entries.size
        self.entries_by_state.ensure_group_count(problem.mdp.state_count)
        entry_ids, _ = self.entries_by_state.take(problem.start.states)
        is_complete = (entries.kind[entry_ids] != EntryKind.TIMED) | (
            entries.max_length[entry_ids] == self._horizon
        )
        return self._build_solution(problem, self._backup, entry_ids[is_complete])

    def load_state_dict(self, document: dict[str, Any], entry_ids: IntArray) -> None:
        super().load_state_dict(document, entry_ids)
        self._distinct_rewards = np.unique(self._model.build_mdp().reward, axis=0)
        self._update_criteria()

    def apply_update(self, state: int, action: int) -> None:
        """Back up the transition of `action` in `state`, which the model has just recorded."""
        transition = self._transitions.get((state, action))
        if transition is None:
            transition = self._transitions[state, action] = self._read_transition(state, action)
        if not self._settings.average_rewards:
            # Ablation AS4: the estimate after constant-size steps from 0 toward the true reward.
            state_action = self._model.state_actions_by_state[state][action]
            visit_count = self._model.visit_count[state_action]
            progress = 1 - (1 - self._config.ablation_step_size) ** visit_count
            transition = replace(transition, reward=transition.reward * progress)
        is_nonterminal = not (transition.terminated[0] or transition.ambiguous_termination[0])
        next_ids = EMPTY_IDS
        if is_nonterminal:
            next_ids = self._get_nondominated_ids(int(transition.next_state[0]))
        reward_bytes = transition.reward.tobytes()
        last_inputs = self._last_inputs.get((state, action))
        if last_inputs is None or last_inputs[0] is not next_ids or last_inputs[1] != reward_bytes:
            self._last_inputs[state, action] = (next_ids, reward_bytes)
            self._back_up(transition, next_ids)

    def get_greedy_actions(self, state: int) -> list[int]:
        """Return the action of each non-dominated entry of `state`."""
        actions: list[int] = self._graph.entries.action[self._get_nondominated_ids(state)].tolist()
        return actions

    def _read_transition(self, state: int, action: int) -> TabularMDP:
        counts = self._model
        outcome = counts.first_outcome[counts.state_actions_by_state[state][action]]
        objective_count = self._distinct_rewards.shape[1]
        reward = counts.mean_reward[outcome * objective_count : (outcome + 1) * objective_count]
        transition = TabularMDP.from_deterministic(
            counts.state_count,
            state=np.array([state]),
            action=np.array([action]),
            next_state=np.array([counts.next_state[outcome]]),
            reward=np.array([reward]),
        )
        transition = replace(
            transition,
            terminated=np.array([counts.terminated[outcome]], bool),
            ambiguous_termination=np.array([outcome in counts.ambiguous_outcomes]),
        )
        if not (self._distinct_rewards == transition.reward).all(axis=1).any():
            self._distinct_rewards = np.vstack([self._distinct_rewards, transition.reward])
            self._update_criteria()
        if self._graph.task.continuing:
            return transition.make_continuing(self._model.get_start_distribution())
        return transition

    def _update_criteria(self) -> None:
        old_shift = self._backup.criteria.shift
        backup: Backup = self._create_backup(self._distinct_rewards)
        has_truncated_entries = self._horizon is not None and not self._graph.task.continuing
        criteria = replace(backup.criteria, timed=has_truncated_entries)
        self._backup = replace(backup, criteria=criteria)
        if criteria.shift != old_shift:
            self._nondominated_ids.clear()
            self._last_inputs.clear()

    def _get_nondominated_ids(self, state: int) -> IntArray:
        """Return the non-dominated entries of `state`: the same array until they change."""
        if state not in self._nondominated_ids:
            self.entries_by_state.ensure_group_count(state + 1)
            entry_ids = self.entries_by_state[state]
            is_nondominated = find_nondominated(self._compute_points(entry_ids))
            self._nondominated_ids[state] = entry_ids[is_nondominated]
        return self._nondominated_ids[state]

    def _back_up(self, transition: TabularMDP, next_ids: IntArray) -> None:
        """Extend `next_ids` by the one state-action pair of `transition`, and prune."""
        graph = self._graph
        entries = graph.entries
        state = int(transition.state[0])
        self.entries_by_state.ensure_group_count(self._model.state_count)
        next_ids = next_ids[entries.max_length[next_ids] < (self._horizon or math.inf)]
        if transition.terminated[0] or self._horizon is not None:
            next_ids = np.append(END, next_ids)

        old_ids = self.entries_by_state[state].copy()
        successor_ids = entries.get_successors(old_ids)
        old_rewards = entries.edge_table.reward[entries.edge_offset[old_ids]]
        has_same_action = entries.action[old_ids] == transition.action[0]
        has_same_reward = (old_rewards == transition.reward).all(axis=1)
        is_dangling = has_same_action & (successor_ids != END) & ~entries.is_active[successor_ids]
        graph.counts["mismatch"] += int(is_dangling.sum())
        is_obsolete = has_same_action & ~(has_same_reward & _is_member(successor_ids, next_ids))
        if graph.task.stationary:
            is_obsolete &= is_dangling | ~has_same_reward
        next_ids = next_ids[~_is_member(next_ids, successor_ids[has_same_action & ~is_obsolete])]
        is_comparable = has_same_action | (self._settings.prune_against == "state")

        added_ids, dominated_ids = self._backup.apply(
            transition,
            np.zeros(len(next_ids), np.intp),
            next_ids[:, None],
            self.entries_by_state,
            incumbent_ids=old_ids[~is_obsolete & is_comparable],
        )
        retained_ids = old_ids[~is_obsolete & ~_is_member(old_ids, dominated_ids)]
        self._set_entries(state, np.append(retained_ids, added_ids))
        pruned_ids = np.append(old_ids[is_obsolete], dominated_ids)
        prune_entries(graph, pruned_ids)
        if len(added_ids) or len(pruned_ids):
            self._nondominated_ids.pop(state, None)
        for entry_id in pruned_ids[entries.segment_predecessor[pruned_ids] != END]:
            prefix_ids = split_segments(graph, np.array([entry_id]))
            # Without the segment map there are no segments to move as a whole.
            if len(prefix_ids) and self._settings.reconnect and self._settings.segment_map:
                self._reconnect_prefix(entry_id, prefix_ids)

    def _reconnect_prefix(self, dominated_id: int, prefix_ids: IntArray) -> None:
        """Move a prefix onto an entry that dominates its old suffix, while it stays stationary."""
        entries = self._graph.entries
        dominator_ids = self.entries_by_state[entries.state[dominated_id]]
        points = self._compute_points(np.append(dominated_id, dominator_ids))
        is_dominator = find_weakly_dominated(-points[1:], -points[:1])
        is_no_longer = entries.max_length[dominator_ids] <= entries.max_length[dominated_id]
        dominator_ids = dominator_ids[is_dominator & is_no_longer]
        if not len(dominator_ids):
            return
        is_movable = entries.is_active[prefix_ids]
        if self._rule is not None:
            suffix_ids = np.full(len(prefix_ids), dominator_ids[0])
            is_movable &= find_suffixes(self._graph, suffix_ids, entries.state[prefix_ids]) == END
        if not is_movable.all():
            prefix_ids = prefix_ids[: is_movable.argmin()]
        new_ids = reconnect_segment(self._graph, prefix_ids, dominator_ids[0])
        for old_id, new_id in zip(prefix_ids, new_ids, strict=True):
            state = int(entries.state[old_id])
            entry_ids = self.entries_by_state[state]
            self._set_entries(state, np.where(entry_ids == old_id, new_id, entry_ids))
            self._nondominated_ids.pop(state, None)

    def _set_entries(self, state: int, entry_ids: IntArray) -> None:
        self.entries_by_state.put(np.array([state]), entry_ids, np.zeros(len(entry_ids), np.intp))

    def _compute_points(self, entry_ids: IntArray) -> FloatArray:
        entries = self._graph.entries
        return self._backup.criteria.compute_points(
            entries.value[entry_ids], entries.max_length[entry_ids], entries.kind[entry_ids]
        )


def _is_member(entry_ids: IntArray, other_ids: IntArray) -> BoolArray:
    """Compute `np.isin`, which takes several times as long on arrays this short."""
    sorted_ids = np.sort(other_ids)
    upper_indices = sorted_ids.searchsorted(entry_ids, "right")
    return np.asarray(upper_indices > sorted_ids.searchsorted(entry_ids))
