"""The automaton of a path that goal-directed search found, whose other states have no entries."""

from typing import Any

import numpy as np

from policygraph.engine.policies.automaton import Automaton, StepSelector
from policygraph.engine.policies.entry_automaton import EntryAutomaton
from policygraph.engine.policies.snapshot import NO_ACTION, PolicyStep
from policygraph.engine.solvers.base import ModelAnalysis
from policygraph.graphs.entry_store import EntryStore
from policygraph.utils.arrays import FloatArray, IntArray


class PathAutomaton(Automaton):
    """Follows its entries. In a state that has none, it takes a shortest path to termination.

    That path minimizes a balanced sum of the costs, and is computed when it is first needed.
    """

    def __init__(self, path: EntryAutomaton, analysis: ModelAnalysis) -> None:
        super().__init__(path.snapshot)
        self.path = path
        self._analysis = analysis

    def start_episode(self) -> StepSelector:
        return _PathSelector(self, self.path.start_episode())

    def get_initial_entries(self) -> tuple[EntryStore, IntArray]:
        return self.path.get_initial_entries()

    def advance(
        self, memory: IntArray, states: IntArray, rewards: FloatArray, step_count: int
    ) -> tuple[IntArray, IntArray]:
        memory, actions = self.path.advance(memory, states, rewards, step_count)
        is_lost = actions == NO_ACTION
        if is_lost.any():
            actions[is_lost] = self.get_shortest_path_actions(states[is_lost])
        return memory, actions

    def get_shortest_path_actions(self, states: IntArray) -> IntArray:
        """Return the first action of each state's shortest path, or `NO_ACTION`."""
        graph = self._analysis.cost_graph
        is_known = (states >= 0) & (states < graph.goal)
        arcs = graph.balanced_tree.arcs[np.where(is_known, states, graph.goal)]
        return np.where(arcs >= 0, self._analysis.mdp.action[graph.state_actions[arcs]], NO_ACTION)


class _PathSelector:
    def __init__(self, automaton: PathAutomaton, path_selector: StepSelector) -> None:
        self._automaton = automaton
        self._path_selector = path_selector

    def select_step(
        self, state: int, reward: Any, previous: PolicyStep | None, step_count: int
    ) -> PolicyStep | None:
        step = self._path_selector.select_step(state, reward, previous, step_count)
        if step is None:
            action = self._automaton.get_shortest_path_actions(np.array([state])).item()
            step = self._automaton.snapshot.get_action_step(state, action)
        return step
