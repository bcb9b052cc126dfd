"""The steps of an automaton after the outcomes that it expects, for many episodes at once.

A *node* identifies an episode's last step: an entry, or a state-action pair of the model. Unlike
`Automaton.advance`, these lookups allow each episode its own step count, and never recover.
"""

from typing import Protocol

import numpy as np

from policygraph.engine.policies.automaton import Automaton
from policygraph.engine.policies.entry_automaton import EntryAutomaton
from policygraph.engine.policies.path_automaton import PathAutomaton
from policygraph.engine.policies.snapshot import PolicyStep
from policygraph.engine.policies.table_automaton import TableAutomaton
from policygraph.graphs.entry_store import END
from policygraph.utils.arrays import IntArray

START_NODE = -1
NO_NODE = -2


class ExpectedSteps(Protocol):
    """A lookup from a node and the next state to the next node."""

    def advance(
        self, nodes: IntArray, states: IntArray, step_counts: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Return the next nodes and their actions; `NO_NODE` where the outcome is unexpected."""

    def get_step(self, node: int) -> PolicyStep | None:
        """Return the step of `node`."""

    def find_node(self, state: int, step: PolicyStep) -> int:
        """Return the node of a controller that took `step` in `state`, or `NO_NODE`."""


def build_expected_steps(automaton: Automaton) -> ExpectedSteps | None:
    """Return the lookup of `automaton`, or None if it remembers more than its last step."""
    if isinstance(automaton, PathAutomaton):
        automaton = automaton.path
    if isinstance(automaton, TableAutomaton):
        return _TableSteps(automaton)
    follows_entries = type(automaton).start_episode is EntryAutomaton.start_episode
    if isinstance(automaton, EntryAutomaton) and follows_entries:
        return _EntrySteps(automaton)
    return None


class _PairMap:
    """Maps pairs of integers to nodes by binary search. Of equal pairs, the last one counts.

    The second member of a pair is below `limit`, and may be -1 in a query.
    """

    def __init__(self, first: IntArray, second: IntArray, nodes: IntArray, limit: int) -> None:
        self._stride = limit + 1
        keys = first.astype(np.int64) * self._stride + second
        order = np.argsort(keys, kind="stable")
        # The sentinel precedes every query.
        self._keys = np.append(np.iinfo(np.int64).min, keys[order])
        self._nodes = np.append(NO_NODE, nodes[order])

    def find_nodes(self, first: IntArray, second: IntArray) -> IntArray:
        keys = first * self._stride + second
        indices = self._keys.searchsorted(keys, "right") - 1
        is_found = self._keys[indices] == keys
        nodes: IntArray = self._nodes[indices]
        return np.asarray(np.where(is_found, nodes, NO_NODE))


class _EntrySteps:
    def __init__(self, automaton: EntryAutomaton) -> None:
        self._snapshot = automaton.snapshot
        entries = self._snapshot.entries
        edges = entries.edge_table
        start_states = self._snapshot.start.states
        entry_ids = entries.find_reachable(automaton.initial_entry_ids)
        edge_indices, id_indices = entries.get_edge_indices(entry_ids)
        is_nonterminal = ~edges.terminated[edge_indices]
        edge_indices = edge_indices[is_nonterminal]
        successors = np.append(automaton.initial_entry_ids, edges.successor[edge_indices])
        self._successors = _PairMap(
            np.append(
                np.full(len(start_states), START_NODE), entry_ids[id_indices[is_nonterminal]]
            ),
            np.append(start_states, edges.next_state[edge_indices]),
            np.where(successors == END, NO_NODE, successors),
            self._snapshot.mdp.state_count,
        )

    def advance(
        self, nodes: IntArray, states: IntArray, step_counts: IntArray
    ) -> tuple[IntArray, IntArray]:
        nodes = self._successors.find_nodes(nodes, states)
        return nodes, self._snapshot.entries.action.take(nodes, mode="clip")

    def get_step(self, node: int) -> PolicyStep:
        return self._snapshot.get_entry_step(node)

    def find_node(self, state: int, step: PolicyStep) -> int:
        # A stationary policy also remembers that it has left its entries.
        return NO_NODE if step.entry_id == END or self._snapshot.task.stationary else step.entry_id


class _TableSteps:
    def __init__(self, automaton: TableAutomaton) -> None:
        self._automaton = automaton
        self._snapshot = automaton.snapshot
        mdp = self._snapshot.mdp
        start_states = self._snapshot.start.states
        outcomes = np.flatnonzero(~mdp.terminated)
        nodes = np.append(np.full(len(start_states), START_NODE), mdp.state_action[outcomes])
        states = np.append(start_states, mdp.next_state[outcomes])
        self._outcomes = _PairMap(nodes, states, nodes, mdp.state_count)
        action_count = len(self._snapshot.state_action_index.actions)
        self._pairs = _PairMap(mdp.state, mdp.action, np.arange(len(mdp.state)), action_count)

    def advance(
        self, nodes: IntArray, states: IntArray, step_counts: IntArray
    ) -> tuple[IntArray, IntArray]:
        row_count, state_count = self._automaton.actions.shape
        horizon = self._snapshot.horizon
        rows = -1 if horizon is None else (horizon - step_counts).clip(1, row_count) - 1
        is_expected = (self._outcomes.find_nodes(nodes, states) != NO_NODE) & (states < state_count)
        actions = self._automaton.actions[rows, np.where(is_expected, states, 0)]
        return np.where(is_expected, self._pairs.find_nodes(states, actions), NO_NODE), actions

    def get_step(self, node: int) -> PolicyStep | None:
        mdp = self._snapshot.mdp
        return self._snapshot.get_action_step(mdp.state.item(node), mdp.action.item(node))

    def find_node(self, state: int, step: PolicyStep) -> int:
        return int(self._pairs.find_nodes(np.array([state]), np.array([step.action]))[0])
