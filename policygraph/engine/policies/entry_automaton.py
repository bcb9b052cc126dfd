"""The automaton that follows the colors of a policy graph from entry to entry."""

from functools import cached_property
from typing import Any

import numpy as np

from policygraph.engine.policies.automaton import (
    INITIAL_MEMORY,
    Automaton,
    StepSelector,
    get_previous_reward,
)
from policygraph.engine.policies.snapshot import NO_ACTION, PolicySnapshot, PolicyStep
from policygraph.graphs.entry_store import END, EntryStore
from policygraph.utils.arrays import FloatArray, IntArray


class EntryAutomaton(Automaton):
    """Follows the successor of each entry. Its memory is the current entry.

    After an outcome that its entry lacks, it *recovers*: it continues with the entry of the new
    state whose value is closest to the remaining return. A stationary policy instead keeps one
    action per state: its own where it has one, and otherwise that of the entry closest to `value`.

    Args:
        snapshot: The entries and the model.
        initial_entry_ids: The first entry for each state of `snapshot.start`.
        value: The model value, with shape (objective_count,).
    """

    def __init__(
        self, snapshot: PolicySnapshot, initial_entry_ids: IntArray, value: FloatArray
    ) -> None:
        super().__init__(snapshot)
        self.initial_entry_ids = initial_entry_ids
        self.value = value
        self._stationary_entries: dict[int, int] = {}

    def start_episode(self) -> StepSelector:
        return _EntrySelector(self)

    def get_initial_entries(self) -> tuple[EntryStore, IntArray]:
        return self.snapshot.entries, self.initial_entry_ids

    def advance(
        self, memory: IntArray, states: IntArray, rewards: FloatArray, step_count: int
    ) -> tuple[IntArray, IntArray]:
        entry_ids = self._find_successors(memory, states)
        lost = np.flatnonzero(entry_ids == END)
        if self.snapshot.task.stationary:
            actions = self.snapshot.entries.action[entry_ids]
            substitutes = [self.get_stationary_entry(state) for state in states[lost].tolist()]
            actions[lost] = self.snapshot.entries.action[np.array(substitutes, np.intp)]
        else:
            if len(lost):
                entry_ids[lost] = self.recover(
                    memory[lost], states[lost], rewards[lost], step_count
                )
            actions = self.snapshot.entries.action[entry_ids]
        return entry_ids, np.where(actions < 0, NO_ACTION, actions)

    def recover(
        self, previous_ids: IntArray, states: IntArray, rewards: FloatArray, step_count: int
    ) -> IntArray:
        """Return the entries that continue after outcomes that `previous_ids` lack."""
        snapshot = self.snapshot
        target_returns = np.tile(self.value, (len(states), 1))
        if not snapshot.task.continuing:
            has_entry = previous_ids > END
            remaining = snapshot.entries.value[previous_ids[has_entry]] - rewards[has_entry]
            target_returns[has_entry] = remaining / snapshot.task.gamma
        return snapshot.find_closest_entries(states, target_returns, step_count)

    def get_stationary_entry(self, state: int) -> int:
        """Return the entry that defines the one action of a stationary policy in `state`."""
        entry_id = self._own_entries.get(state, self._stationary_entries.get(state))
        if entry_id is None:
            closest = self.snapshot.find_closest_entries(np.array([state]), self.value[None], 0)
            entry_id = self._stationary_entries[state] = int(closest[0])
        return entry_id

    @cached_property
    def initial_entry_by_state(self) -> dict[int, int]:
        start_states = self.snapshot.start.states.tolist()
        return dict(zip(start_states, self.initial_entry_ids.tolist(), strict=True))

    @cached_property
    def _own_entries(self) -> dict[int, int]:
        entries = self.snapshot.entries
        entry_ids = entries.find_reachable(self.initial_entry_ids)
        return dict(zip(entries.state[entry_ids].tolist(), entry_ids.tolist(), strict=True))

    def _find_successors(self, memory: IntArray, states: IntArray) -> IntArray:
        """Return the entry that follows each entry of `memory` in its state, or `END`."""
        entries = self.snapshot.entries
        edges = entries.edge_table
        successor_ids = np.full(len(memory), END)
        for query in np.flatnonzero(memory == INITIAL_MEMORY).tolist():
            successor_ids[query] = self.initial_entry_by_state.get(int(states[query]), END)
        queries = np.flatnonzero(memory > END)
        entry_ids, groups = np.unique(memory[queries], return_inverse=True)
        edge_indices, edge_groups = entries.get_edge_indices(entry_ids)
        is_nonterminal = ~edges.terminated[edge_indices]
        edge_indices = edge_indices[is_nonterminal]
        if len(edge_indices):
            stride = max(self.snapshot.mdp.state_count, int(states.max()) + 1)
            edge_keys = edge_groups[is_nonterminal] * stride + edges.next_state[edge_indices]
            query_keys = groups * stride + states[queries]
            order = np.argsort(edge_keys)
            matches = order[np.searchsorted(edge_keys[order], query_keys).clip(max=len(order) - 1)]
            is_match = edge_keys[matches] == query_keys
            successor_ids[queries[is_match]] = edges.successor[edge_indices[matches[is_match]]]
        return successor_ids


class _EntrySelector:
    def __init__(self, automaton: EntryAutomaton) -> None:
        self._automaton = automaton
        self._snapshot = automaton.snapshot
        self._is_off_path = False

    def select_step(
        self, state: int, reward: Any, previous: PolicyStep | None, step_count: int
    ) -> PolicyStep | None:
        automaton = self._automaton
        if previous is None:
            entry_id = automaton.initial_entry_by_state.get(state, END)
        else:
            entry_id = previous.successors.get(state, END)
        if self._snapshot.task.stationary and (self._is_off_path or entry_id == END):
            self._is_off_path = True
            entry_id = automaton.get_stationary_entry(state)
        elif entry_id == END:
            entry_id = self._recover(state, reward, previous, step_count)
        return None if entry_id == END else self._snapshot.get_entry_step(entry_id)

    def _recover(
        self, state: int, reward: Any, previous: PolicyStep | None, step_count: int
    ) -> int:
        previous_id = END
        previous_reward = np.zeros_like(self._automaton.value)
        if previous is not None:
            previous_id = previous.entry_id
            previous_reward = get_previous_reward(previous, state, reward, len(previous_reward))
        entry_ids = self._automaton.recover(
            np.array([previous_id]), np.array([state]), previous_reward[None], step_count
        )
        return int(entry_ids[0])
