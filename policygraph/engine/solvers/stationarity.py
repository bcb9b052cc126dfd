"""The extension rules of a stationary policy graph."""

import numpy as np

from policygraph.engine.settings import Settings
from policygraph.engine.solvers.backup import ExtensionRule
from policygraph.graphs.entry_store import END, EntryKind
from policygraph.graphs.operations import add_cycle, find_cycle, find_suffixes
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.arrays import BoolArray, IntArray


def create_extension_rule(graph: PolicyGraph, settings: Settings) -> ExtensionRule | None:
    """Return the rule that the task and the ablations of `settings` call for, if any."""
    if not graph.task.stationary:
        return None
    if not settings.segment_map:
        return OneColorPerTree(graph)
    return OneActionPerState(graph) if settings.cycle_detection else None


class OneActionPerState:
    """The TD paper's suffix test: refuses to extend a trajectory from a state that it visits later.

    Such a step closes a cycle, which is copied into a continuing graph. An episode may repeat the
    cycle until the horizon, provided that it takes the same actions on each pass.
    """

    def __init__(self, graph: PolicyGraph) -> None:
        self._graph = graph
        self.has_blocked = False

    def __call__(
        self, mdp: TabularMDP, state_actions: IntArray, successor_ids: IntArray
    ) -> BoolArray:
        entries = self._graph.entries
        suffix_ids = find_suffixes(self._graph, successor_ids, mdp.state[state_actions])
        repeats_action = entries.action[suffix_ids] == mdp.action[state_actions]
        is_truncated = entries.kind[suffix_ids] == EntryKind.TIMED
        is_allowed: BoolArray = (suffix_ids == END) | (repeats_action & is_truncated)
        self.has_blocked |= not is_allowed.all()
        if self._graph.task.continuing:
            for index in np.flatnonzero(~is_allowed):
                first_step = mdp.select_state_actions(state_actions[index : index + 1])
                self._close_cycle(first_step, successor_ids[index], suffix_ids[index])
        return is_allowed

    def _close_cycle(self, first_step: TabularMDP, entry_id: int, suffix_id: int) -> None:
        """Add the cycle of `first_step` and the path from `entry_id` up to `suffix_id`."""
        entries = self._graph.entries
        path_ids = []
        while entry_id != suffix_id:
            path_ids.append(entry_id)
            entry_id = entries.edge_table.successor[entries.edge_offset[entry_id]]
        states = first_step.state.tolist() + entries.state[path_ids].tolist()
        actions = first_step.action.tolist() + entries.action[path_ids].tolist()
        if not len(find_cycle(self._graph, states, actions)):
            cycle = first_step.concatenate(entries.build_mdp(np.array(path_ids, np.intp)))
            add_cycle(self._graph, cycle, np.arange(cycle.state_action_count))


class OneColorPerTree:
    """Ablation AS7: trajectories with the same last entry share a color.

    A state-action pair can therefore extend only one trajectory of each such tree.
    """

    def __init__(self, graph: PolicyGraph) -> None:
        self._graph = graph
        self.has_blocked = False

    def __call__(
        self, mdp: TabularMDP, state_actions: IntArray, successor_ids: IntArray
    ) -> BoolArray:
        entries = self._graph.entries
        states = mdp.state[state_actions]
        active_ids = entries.get_active_ids()
        active_ids = active_ids[np.isin(entries.state[active_ids], states)]
        used_keys = set(
            self._build_keys(entries.state[active_ids], entries.action[active_ids], active_ids)
        )
        is_allowed: BoolArray = successor_ids == END
        keys = self._build_keys(states, mdp.action[state_actions], successor_ids)
        for index, key in enumerate(keys):
            is_allowed[index] |= key not in used_keys
            used_keys.add(key)
        return is_allowed

    def _build_keys(
        self, states: IntArray, actions: IntArray, entry_ids: IntArray
    ) -> list[tuple[int, int, int]]:
        """Return (state, action, id of the last entry) for each trajectory `entry_ids[i]`."""
        last_ids = entry_ids.copy()
        while True:
            successor_ids = self._graph.entries.get_successors(last_ids)
            has_successor = (last_ids != END) & (successor_ids != END)
            if not has_successor.any():
                return list(zip(states.tolist(), actions.tolist(), last_ids.tolist(), strict=True))
            last_ids[has_successor] = successor_ids[has_successor]
