"""The model and entries at the time when a front was read, which its policies share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from policygraph.graphs.entry_store import END, EntryKind, EntryStore
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.mdp.task import Task
from policygraph.pareto.dominance import find_nondominated
from policygraph.utils.arrays import (
    EMPTY_IDS,
    BoolArray,
    FloatArray,
    IntArray,
    RaggedArray,
    argmax_by_group,
    sort_unique,
)

# With this many samples, an episode continues with probability below 3% (the rule of three).
_MIN_TERMINAL_SAMPLES = 100

NO_ACTION = -1
"""The action index of a policy in a state that it has no action for."""


class PolicyStep(NamedTuple):
    """One action with its known outcomes, in the form that a controller needs.

    Attributes:
        action: The action index.
        successors: The next entry, or `END`, for each next state in which the episode continues.
        rewards: The mean reward for each of those next states.
        terminal_states: The next states in which the episode was observed to end.
        entry_id: The entry that this step belongs to, or `END`.
    """

    action: int
    successors: dict[int, int]
    rewards: dict[int, FloatArray]
    terminal_states: frozenset[int]
    entry_id: int = END


@dataclass(frozen=True, eq=False)
class PolicySnapshot:
    """Everything that the tabular policies of one front need. Learning changes none of it.

    Attributes:
        task: The task that was solved.
        entries: The store that the policies refer to. It only grows.
        is_active: Which entries were active, with shape (entry_count,).
        mdp: The model that was solved.
        start: The start distribution of the front.
        start_sample_count: The number of episodes behind `start`; infinite if it is exact.
        horizon: The maximum number of steps of an episode.
        has_stochastic_steps: Whether any transition or reward was observed to vary.
        time_limit: The model's time limit.
        restarts: The (state, action, start state) of each step of a continuing task that
            terminates and teleports, with shape (count, 3).
    """

    task: Task
    entries: EntryStore
    is_active: BoolArray
    mdp: TabularMDP
    start: StartDistribution
    start_sample_count: float
    horizon: int | None
    has_stochastic_steps: bool
    restarts: IntArray = field(default_factory=lambda: np.zeros((0, 3), np.intp))
    time_limit: int | None = None
    _entry_steps: dict[int, PolicyStep] = field(default_factory=dict, init=False)
    _action_steps: dict[tuple[int, int], PolicyStep | None] = field(
        default_factory=dict, init=False
    )

    @classmethod
    def capture(
        cls,
        graph: PolicyGraph,
        mdp: TabularMDP,
        start: StartDistribution,
        start_sample_count: float,
        horizon: int | None,
    ) -> PolicySnapshot:
        """Return a snapshot of the current entries of `graph`, which were built from `mdp`."""
        return cls(
            task=graph.task,
            entries=graph.entries,
            is_active=graph.entries.is_active[: graph.entries.size].copy(),
            mdp=mdp,
            start=start,
            start_sample_count=start_sample_count,
            horizon=horizon,
            restarts=_find_restarts(graph),
            has_stochastic_steps=graph.model.is_stochastic,
            time_limit=graph.model.time_limit,
        )

    @property
    def state_action_index(self) -> StateActionIndex:
        return self.entries.state_action_index

    @property
    def is_stochastic(self) -> bool:
        return self.has_stochastic_steps or len(self.start.states) > 1

    @cached_property
    def fallback_actions(self) -> list[int]:
        """The action indices, from the most to the least often taken."""
        weights = np.where(np.isfinite(self.mdp.visit_count), self.mdp.visit_count, 1)
        totals = np.bincount(self.mdp.action, weights, len(self.state_action_index.actions))
        return np.argsort(-totals, kind="stable").tolist()

    @cached_property
    def is_always_terminal(self) -> list[bool]:
        """For each state, whether every arrival in it ended the episode, out of many."""
        mdp = self.mdp
        counts = mdp.probability * np.minimum(mdp.visit_count, 1e300)[mdp.state_action]
        terminal_counts = np.bincount(mdp.next_state, counts * mdp.terminated, mdp.state_count)
        has_action = np.bincount(mdp.state, minlength=mdp.state_count) > 0
        return list(((terminal_counts >= _MIN_TERMINAL_SAMPLES) & ~has_action).tolist())

    def get_entry_step(self, entry_id: int) -> PolicyStep:
        """Return the step of an entry."""
        step = self._entry_steps.get(entry_id)
        if step is None:
            entries = self.entries
            edges = entries.edge_table
            offset = int(entries.edge_offset[entry_id])
            successors: dict[int, int] = {}
            rewards: dict[int, FloatArray] = {}
            terminal_states: list[int] = []
            for edge in range(offset, offset + entries.outcome_count[entry_id]):
                next_state = int(edges.next_state[edge])
                if edges.terminated[edge]:
                    terminal_states.append(next_state)
                else:
                    successors[next_state] = int(edges.successor[edge])
                    rewards[next_state] = edges.reward[edge]
            action = int(entries.action[entry_id])
            step = PolicyStep(action, successors, rewards, frozenset(terminal_states), entry_id)
            self._entry_steps[entry_id] = step
        return step

    def get_action_step(self, state: int, action: int) -> PolicyStep | None:
        """Return the step that takes `action` in `state`, or None if the model lacks it."""
        key = state, action
        if key not in self._action_steps:
            self._action_steps[key] = self._build_action_step(state, action)
        return self._action_steps[key]

    def get_state_actions(self, state: int) -> IntArray:
        """Return the state-action indices of the actions that were tried in `state`."""
        is_known = 0 <= state < self.mdp.state_count
        return self.mdp.state_actions_by_state[state] if is_known else EMPTY_IDS

    def get_active_entries(self, state: int) -> IntArray:
        """Return the ids of the entries of `state` that were active."""
        is_known = 0 <= state < self.mdp.state_count
        return self._active_entries[state] if is_known else EMPTY_IDS

    def find_closest_entries(
        self, states: IntArray, target_returns: FloatArray, step_count: int
    ) -> IntArray:
        """Return the entry of each state whose value is closest to its target, or `END`.

        Only the non-dominated entries among those that best fit the remaining steps are compared.

        Args:
            states: State indices, with shape (query_count,).
            target_returns: The remaining return, or in a continuing task the reward per step,
                with shape (query_count, objective_count).
            step_count: The number of steps that the episode has taken.
        """
        closest_ids = np.full(len(states), END)
        queries = np.flatnonzero((states >= 0) & (states < self.mdp.state_count))
        unique_states = sort_unique(states[queries])
        entry_ids, group_indices = self._find_recovery_entries(unique_states, step_count)
        candidates = RaggedArray(len(unique_states), group_indices, entry_ids)
        entry_ids, query_indices = candidates.take(np.searchsorted(unique_states, states[queries]))
        errors = self._get_comparable_values(entry_ids) - target_returns[queries[query_indices]]
        best_indices = argmax_by_group(-(errors**2).sum(axis=1), query_indices)
        closest_ids[queries[query_indices[best_indices]]] = entry_ids[best_indices]
        return closest_ids

    def _find_recovery_entries(
        self, states: IntArray, step_count: int
    ) -> tuple[IntArray, IntArray]:
        entry_ids, group_indices = self._active_entries.take(states)
        if not len(entry_ids):
            return entry_ids, group_indices
        kind = self.entries.kind[entry_ids]
        mismatch = np.zeros(len(entry_ids), np.int64)
        if self.task.continuing:
            mismatch += kind == EntryKind.TRAJECTORY
        elif self.horizon is not None:
            slack = self.horizon - step_count - self.entries.max_length[entry_ids]
            mismatch += np.where(kind == EntryKind.TIMED, abs(slack), np.maximum(-slack, 0))
        min_mismatch = np.full(len(states), mismatch.max())
        np.minimum.at(min_mismatch, group_indices, mismatch)
        keep_mask = mismatch == min_mismatch[group_indices]
        values = self._get_comparable_values(entry_ids[keep_mask])
        ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in values.T])
        keep_mask[keep_mask] = find_nondominated(ranks, group_indices[keep_mask])
        return entry_ids[keep_mask], group_indices[keep_mask]

    def _get_comparable_values(self, entry_ids: IntArray) -> FloatArray:
        values = self.entries.value[entry_ids]
        return values / self.entries.length[entry_ids, None] if self.task.continuing else values

    def _build_action_step(self, state: int, action: int) -> PolicyStep | None:
        mdp = self.mdp
        state_actions = self.get_state_actions(state)
        outcomes, _ = mdp.get_outcomes(state_actions[mdp.action[state_actions] == action])
        if not len(outcomes):
            return None
        nonterminal = outcomes[~mdp.terminated[outcomes]]
        next_states = mdp.next_state[nonterminal].tolist()
        return PolicyStep(
            action,
            successors=dict.fromkeys(next_states, END),
            rewards=dict(zip(next_states, mdp.reward[nonterminal], strict=True)),
            terminal_states=frozenset(mdp.next_state[outcomes[mdp.terminated[outcomes]]].tolist()),
        )

    @cached_property
    def _active_entries(self) -> RaggedArray:
        entry_ids = np.flatnonzero(self.is_active)
        return RaggedArray(self.mdp.state_count, self.entries.state[entry_ids], entry_ids)


def _find_restarts(graph: PolicyGraph) -> IntArray:
    if graph.is_editable or not graph.task.continuing:
        return np.zeros((0, 3), np.intp)
    mdp = graph.model.build_mdp()
    state_actions, start_states = np.meshgrid(
        np.unique(mdp.state_action[mdp.terminated]), np.fromiter(graph.model.start_states, np.intp)
    )
    columns = mdp.state[state_actions], mdp.action[state_actions], start_states
    return np.stack(columns, axis=-1).reshape(-1, 3)
