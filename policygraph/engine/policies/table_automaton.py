"""The automaton that looks its action up by state and remaining steps."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from policygraph.engine.policies.automaton import Automaton
from policygraph.engine.policies.snapshot import NO_ACTION, PolicySnapshot, PolicyStep
from policygraph.graphs.entry_store import EntryKind, EntryStore
from policygraph.utils.arrays import FloatArray, IntArray


class TableAutomaton(Automaton):
    """A Markov policy. It has no memory, so it is its own `StepSelector`.

    Args:
        snapshot: The model.
        actions: The action index or `NO_ACTION`, with shape (row_count, state_count). Row k applies
            with k + 1 steps remaining, and the last row whenever more steps remain. A stationary
            policy has one row.
        build_entries: Returns the result of `get_initial_entries`. It is called at most once.
    """

    def __init__(
        self,
        snapshot: PolicySnapshot,
        actions: IntArray,
        build_entries: Callable[[], tuple[EntryStore, IntArray]],
    ) -> None:
        super().__init__(snapshot)
        self.actions = actions
        self._build_entries = build_entries
        self._initial_entries: tuple[EntryStore, IntArray] | None = None

    def start_episode(self) -> Self:
        return self

    def get_initial_entries(self) -> tuple[EntryStore, IntArray]:
        if self._initial_entries is None:
            self._initial_entries = self._build_entries()
        return self._initial_entries

    def select_step(
        self, state: int, reward: Any, previous: PolicyStep | None, step_count: int
    ) -> PolicyStep | None:
        if not 0 <= state < self.actions.shape[1]:
            return None
        action = self.actions.item(self._get_row_index(step_count), state)
        return self.snapshot.get_action_step(state, action)

    def advance(
        self, memory: IntArray, states: IntArray, rewards: FloatArray, step_count: int
    ) -> tuple[IntArray, IntArray]:
        row = self.actions[self._get_row_index(step_count)]
        is_known = (states >= 0) & (states < len(row))
        return np.zeros_like(memory), np.where(is_known, row.take(states, mode="clip"), NO_ACTION)

    @cached_property
    def has_stochastic_gain(self) -> bool:
        if not (self.snapshot.task.continuing and self.snapshot.is_stochastic):
            return False
        entries, entry_ids = self.get_initial_entries()
        entry_ids = entries.find_reachable(entry_ids)
        entry_ids = entry_ids[entries.kind[entry_ids] == EntryKind.CYCLE]
        gains = entries.value[entry_ids] / entries.length[entry_ids, None]
        return not np.allclose(gains, gains[:1])

    def _get_row_index(self, step_count: int) -> int:
        horizon = self.snapshot.horizon
        row_count = len(self.actions)
        return (row_count if horizon is None else max(min(horizon - step_count, row_count), 1)) - 1


def build_cycle_automaton(snapshot: PolicySnapshot, entry_ids: IntArray) -> TableAutomaton:
    """Return the stationary automaton of `entry_ids`, which have at most one entry per state."""
    entries = snapshot.entries
    entry_by_state = np.zeros(snapshot.mdp.state_count, np.intp)
    entry_by_state[entries.state[entry_ids]] = entry_ids
    initial_entries = entries, entry_by_state[snapshot.start.states]
    return TableAutomaton(
        snapshot, entries.action[entry_by_state][None], partial(_identity, initial_entries)
    )


def _identity[T](value: T) -> T:
    """A lambda would make the policy unpicklable."""
    return value
