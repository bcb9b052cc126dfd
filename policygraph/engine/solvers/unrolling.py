"""Building the entries of policies that exist as action tables."""

from collections.abc import Callable, Sequence

import numpy as np

from policygraph.engine.settings import Settings
from policygraph.engine.solvers.backup import check_memory
from policygraph.engine.solvers.base import Problem
from policygraph.engine.solvers.scalarized.total_reward import find_undefined_states
from policygraph.graphs.entry_store import END, EntryStore
from policygraph.graphs.operations import (
    MISSING_ENTRY,
    NO_NODE,
    ChainLayer,
    add_cycle,
    add_layered_chain,
    link_entries,
)
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.action_table import ActionTable
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.arrays import EMPTY_IDS, IntArray, RaggedArray, sort_unique

_REMEDY = (
    "The front and its policies are usable without the graph. Draw or export one policy, lower "
    "max_length, or raise the limit."
)


class LazyEntries:
    """Builds the entries of table policies on first use, in the store that `graph` has now.

    Attributes:
        initial_ids: The first entry at each start state, for the tables that were built, by index.
        on_build: Called with the first new id after entries were added to `graph` itself.
    """

    def __init__(self, problem: Problem, tables: Sequence[ActionTable], graph: PolicyGraph) -> None:
        self.initial_ids: dict[int, IntArray] = {}
        self.on_build: Callable[[int], None] | None = None
        self._is_detached = False
        self._problem = problem
        self._tables = tables
        self._graph: PolicyGraph | None = graph
        self._entries = graph.entries
        self._model = graph.model
        self._task = graph.task
        self._is_building = False

    def __getstate__(self) -> dict[str, object]:
        # A pickled policy must not drag its learner along.
        return vars(self) | {"_graph": None, "on_build": None}

    def get_initial_entries(self, index: int) -> tuple[EntryStore, IntArray]:
        """Return the store, and the first entries of table `index`."""
        if index not in self.initial_ids:
            self._build([index])
        return self._entries, self.initial_ids[index]

    def detach(self) -> None:
        """Add no more entries to `graph`, whose model has changed."""
        self._is_detached = True

    def build_all(self) -> None:
        """Build the entries of every table."""
        indices = [index for index in range(len(self._tables)) if index not in self.initial_ids]
        # A listener that reads the graph calls this again.
        if indices and not self._is_building:
            self._build(indices)

    def _build(self, indices: list[int]) -> None:
        graph = self._graph
        is_replaced = graph is None or graph.entries is not self._entries
        if graph is None or is_replaced or self._is_detached:
            graph = self._graph = PolicyGraph(model=self._model, task=self._task)
            self.on_build = None
            self._is_detached = False
            if is_replaced:
                graph.replace_entries(self._entries)
            else:
                self._entries = graph.entries
                self.initial_ids = {}
        first_id = graph.entries.size
        self._is_building = True
        try:
            rows = add_tables(graph, self._problem, [self._tables[index] for index in indices])
        finally:
            self._is_building = False
            if self.on_build is not None:
                self.on_build(first_id)
        self.initial_ids |= zip(indices, rows, strict=True)


def add_tables(graph: PolicyGraph, problem: Problem, tables: Sequence[ActionTable]) -> IntArray:
    """Add the entries of `tables`, whose values are defined, to `graph`.

    Returns:
        The first entry of each table at each start state, with shape (tables, starts).

    Raises:
        MemoryLimitError: The entries would exceed `Settings.memory_limit`.
    """
    start_states = problem.start.states
    if problem.horizon is not None and not problem.is_average_reward:
        return unroll_tables(graph, problem, tables)[0]
    rows = []
    for table in tables:
        policy_table = table.get_policy_table()
        if problem.solves_all_states:
            gamma = 0 if problem.is_average_reward else problem.task.gamma
            policy_table[find_undefined_states(table.mdp, policy_table, gamma)] = -1
        else:
            policy_table[~table.mdp.build_chain(policy_table).find_reachable(start_states)] = -1
        edge_count = table.mdp.outcome_count[policy_table[policy_table >= 0]].sum()
        _check_entry_memory(graph, int(edge_count), problem.settings)
        rows.append(link_table(graph, table.mdp, policy_table)[start_states])
    return np.array(rows)


def link_table(graph: PolicyGraph, mdp: TabularMDP, policy_table: IntArray) -> IntArray:
    """Add one entry for each state of a stationary policy that never leaves its states.

    In a continuing graph, each recurrent class becomes a cycle.

    Returns:
        The entry of each state, or `END`.
    """
    is_transient = policy_table >= 0
    cycle_ids = [EMPTY_IDS]
    if graph.task.continuing:
        states = np.flatnonzero(is_transient)
        classes = mdp.build_chain(policy_table).restrict(is_transient).recurrent_class
        class_count = int(classes.max()) + 1
        states_by_class = RaggedArray(class_count, classes[classes >= 0], states[classes >= 0])
        cycle_ids += [
            add_cycle(graph, mdp, policy_table[states_by_class[index]])
            for index in range(class_count)
        ]
        is_transient[states[classes >= 0]] = False
    exit_ids = np.concatenate(cycle_ids)
    entry_ids = np.append(exit_ids, link_entries(graph, mdp, policy_table[is_transient], exit_ids))
    entry_by_state = np.full(mdp.state_count, END)
    entry_by_state[graph.entries.state[entry_ids]] = entry_ids
    return entry_by_state


def unroll_tables(
    graph: PolicyGraph, problem: Problem, tables: Sequence[ActionTable]
) -> list[IntArray]:
    """Add an entry for each step and state that `tables` reach. Equal suffixes are shared.

    Returns:
        The first entries with shape (tables, starts): one array for the whole horizon, or for
        trajectories one for each length. A table that runs out of actions has no row.
    """
    mdp = problem.mdp
    horizon = problem.horizon or 0
    state_count = mdp.state_count
    start_nodes = np.arange(len(tables))[:, None] * state_count + problem.start.states
    nodes = sort_unique(start_nodes.ravel())
    if problem.solves_all_states and mdp.state_action_count > problem.config.max_small_size:
        nodes = np.arange(len(tables) * state_count)
    layers = []
    edge_count = 0
    for remaining_steps in range(horizon, 0, -1):
        rows = [table.ranks[min(remaining_steps, len(table.ranks)) - 1] for table in tables]
        state_actions = mdp.get_state_actions(nodes % state_count, np.concatenate(rows)[nodes])
        is_usable = state_actions >= 0
        if remaining_steps > 1:
            is_usable &= ~mdp.has_ambiguous_outcome[state_actions]
        nodes = nodes[is_usable]
        state_actions = state_actions[is_usable]
        outcomes, positions = mdp.get_outcomes(state_actions)
        width = int(mdp.outcome_count[state_actions].max(initial=1))
        edge_count += max(len(outcomes), len(nodes) * width // 4)
        _check_entry_memory(graph, edge_count, problem.settings)
        is_continued = mdp.is_nonterminal[outcomes] & (remaining_steps > 1)
        outcomes = outcomes[is_continued]
        positions = positions[is_continued]
        next_nodes = nodes[positions] // state_count * state_count + mdp.next_state[outcomes]
        successor_nodes = np.full((len(nodes), width), NO_NODE)
        first_outcomes = mdp.outcome_offset[state_actions[positions]]
        successor_nodes[positions, outcomes - first_outcomes] = next_nodes
        layers.append(ChainLayer(mdp, nodes, state_actions, successor_nodes))
        if problem.is_trajectory:
            next_nodes = np.append(next_nodes, start_nodes)
        nodes = sort_unique(next_nodes)
        if not len(nodes):
            break
    node_count = len(tables) * state_count
    layer_ids = add_layered_chain(graph, layers, node_count, share_suffixes=True)
    initial_ids = []
    for index in range(len(layers) if problem.is_trajectory else 1):
        entry_by_node = np.full(node_count, MISSING_ENTRY)
        entry_by_node[layers[index].nodes] = layer_ids[index]
        rows_of_layer = entry_by_node[start_nodes]
        initial_ids.append(rows_of_layer[(rows_of_layer != MISSING_ENTRY).all(axis=1)])
    return initial_ids[::-1]


def _check_entry_memory(graph: PolicyGraph, edge_count: int, settings: Settings) -> None:
    # An edge and its share of an entry, in columns that double as they grow, and the work arrays.
    bytes_per_edge = 100 + 24 * graph.entries.value.shape[1]
    check_memory(2 * graph.entries.nbytes + edge_count * bytes_per_edge, settings, _REMEDY)
