"""Swirls: time-sharing policies that hold a gain between the vertices of one end component."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from policygraph.engine.policies.automaton import Automaton
from policygraph.engine.policies.estimate import ValueKind
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.engine.policies.mixture import MixturePolicy
from policygraph.engine.policies.snapshot import PolicySnapshot, PolicyStep
from policygraph.engine.policies.table_automaton import TableAutomaton, build_cycle_automaton
from policygraph.engine.solvers.unrolling import link_table
from policygraph.graphs.entry_store import END, EntryKind, EntryStore
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.reachability import find_end_components
from policygraph.utils.arrays import FloatArray, IntArray


class SwirlAutomaton(Automaton):
    """Alternates between the cycles of a mixture, and switches only after whole periods.

    Transient steps between the cycles earn other rewards. To make their fraction vanish, it stays
    on a cycle until that cycle leads its weight by the number of all transient steps so far. After
    T steps, the mean reward is off by O(1/T) if the cycles intersect, and otherwise O(1/sqrt(T)).

    Args:
        snapshot: The model and the start distribution.
        scratch_graph: An empty graph over the same states, which receives the entries.
        policy_tables: Policies that enter the same end components with the same probabilities.
        weights: See the attribute.

    Attributes:
        weights: The fraction of the time on each cycle, with shape (cycle_count,).
        entry_table: The entry of each vertex policy in each state; (cycle_count, state_count).
    """

    def __init__(
        self,
        snapshot: PolicySnapshot,
        scratch_graph: PolicyGraph,
        policy_tables: Sequence[IntArray],
        weights: FloatArray,
    ) -> None:
        self.weights = weights
        self.entry_table = np.array(
            [link_table(scratch_graph, snapshot.mdp, table) for table in policy_tables]
        )
        entries = scratch_graph.entries
        is_active = entries.is_active[: entries.size]
        super().__init__(replace(snapshot, entries=entries, is_active=is_active))
        self.is_on_cycle: list[bool] = (entries.kind == EntryKind.CYCLE).tolist()

    def start_episode(self) -> _SwirlSelector:
        return _SwirlSelector(self)

    def advance(
        self, memory: IntArray, states: IntArray, rewards: FloatArray, step_count: int
    ) -> tuple[IntArray, IntArray]:
        raise NotImplementedError("A swirl has unbounded memory; use get_components().")

    def get_components(self) -> Sequence[tuple[float, Automaton]]:
        return [
            (float(weight), build_cycle_automaton(self.snapshot, row[row != END]))
            for weight, row in zip(self.weights, self.entry_table, strict=True)
        ]

    @property
    def has_stochastic_gain(self) -> bool:
        return any(automaton.has_stochastic_gain for _, automaton in self.get_components())

    def get_initial_entries(self) -> tuple[EntryStore, IntArray]:
        """Return the first entries, followed by those that leave each cycle for another."""
        entries = self.snapshot.entries
        entry_ids = self.entry_table[0, self.snapshot.start.states]
        while True:
            reachable_ids = entries.find_reachable(entry_ids)
            transient_ids = reachable_ids[entries.kind[reachable_ids] != EntryKind.CYCLE]
            edge_indices, _ = entries.get_edge_indices(transient_ids)
            arrival_ids = np.append(entry_ids, entries.edge_table.successor[edge_indices])
            switch_states = entries.state[arrival_ids[entries.kind[arrival_ids] == EntryKind.CYCLE]]
            new_ids = np.setdiff1d(self.entry_table[:, switch_states], entry_ids)
            if not len(new_ids):
                return entries, entry_ids
            entry_ids = np.append(entry_ids, new_ids)

    def get_initial_probabilities(self) -> FloatArray:
        probabilities = self.snapshot.start.probability
        _, entry_ids = self.get_initial_entries()
        return np.pad(probabilities, (0, len(entry_ids) - len(probabilities)))


class _SwirlSelector:
    def __init__(self, automaton: SwirlAutomaton) -> None:
        self._automaton = automaton
        self._cycle_index = 0
        self._reference_state: int | None = None
        self._steps_by_cycle = np.zeros(len(automaton.weights))
        self._period_step_count = 0
        self._transient_step_count = 0
        self._has_reached_cycle = False

    def select_step(
        self, state: int, reward: Any, previous: PolicyStep | None, step_count: int
    ) -> PolicyStep | None:
        automaton = self._automaton
        if not 0 <= state < automaton.entry_table.shape[1]:
            return None
        if state == self._reference_state:
            self._end_period()
        entry_id = automaton.entry_table.item(self._cycle_index, state)
        if automaton.is_on_cycle[entry_id]:
            self._period_step_count += 1
            self._has_reached_cycle = True
            if self._reference_state is None:
                self._reference_state = state
        elif self._has_reached_cycle:
            self._transient_step_count += 1
        return None if entry_id == END else automaton.snapshot.get_entry_step(entry_id)

    def _end_period(self) -> None:
        self._steps_by_cycle[self._cycle_index] += self._period_step_count
        self._period_step_count = 0
        surplus = self._steps_by_cycle - self._automaton.weights * self._steps_by_cycle.sum()
        if surplus[self._cycle_index] > self._transient_step_count:
            self._cycle_index = int(surplus.argmin())
            self._reference_state = None


class Swirl(GraphPolicy):
    """A time-sharing policy, which spends the fractions `shares` of its time on its `cycles()`.

    Args:
        automaton: Alternates between the cycles.
        value: The weighted mean of their gains.
    """

    def __init__(self, automaton: SwirlAutomaton, value: FloatArray) -> None:
        start = automaton.snapshot.start
        lengths = automaton.snapshot.entries.length[automaton.entry_table[:, start.states]]
        length = float(automaton.weights @ lengths @ start.probability)
        super().__init__(automaton, value, length, ValueKind.GAIN)
        self.shares = automaton.weights

    def count_transient_steps(self, step_count: int) -> float:
        return self.length + math.sqrt(step_count * self.length)

    def describe_duration(self) -> str:
        cycles = self.cycles()
        if len(cycles) != len(self.shares):
            return f"{super().describe_duration()}, alternating between {len(self.shares)} policies"
        parts = zip(self.shares, cycles, strict=True)
        return "per step: " + ", ".join(
            f"{share:.1%} of the time on {cycle}" for share, cycle in parts
        )


def convert_to_swirl(mixture: MixturePolicy) -> Swirl | None:
    """Return the swirl with the value of a mixture of gains, if its policies can take turns.

    They can if they differ only inside end components that none of them leaves.
    """
    policies = [policy for policy in mixture.components if isinstance(policy, GraphPolicy)]
    automata = [p.automaton for p in policies if isinstance(p.automaton, TableAutomaton)]
    if len(automata) < len(mixture.components) or automata[0].snapshot.task.stationary:
        return None
    snapshot = automata[0].snapshot
    mdp = snapshot.mdp
    labels, inner_mask = find_end_components(mdp)
    tables = np.full((len(automata), mdp.state_count), -1)
    for table, automaton in zip(tables, automata, strict=True):
        (actions,) = automaton.actions
        states = np.flatnonzero(actions >= 0)
        table[states] = mdp.find_state_actions(states, actions[states])
    is_exit = ((tables < 0) | ~inner_mask[tables]).any(axis=0)
    is_on_route = np.isin(labels, labels[is_exit])
    if (tables != tables[0])[:, is_on_route].any():
        return None
    graph = PolicyGraph(task=snapshot.task)
    graph.replace_entries(EntryStore(snapshot.state_action_index))
    swirl_automaton = SwirlAutomaton(snapshot, graph, list(tables), mixture.probabilities)
    swirl = Swirl(swirl_automaton, mixture.model_value)
    swirl.context = policies[0].context
    return swirl.with_value(mixture.value, mixture.estimate)
