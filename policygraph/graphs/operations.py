"""The batch operations through which solvers change a policy graph.

They take entry ids and the state-action indices of a `TabularMDP`, and do not check their
arguments. `editing.py` offers them on public keys. Sections refer to the TD paper, "Design
Principles for TD-based Multi-Policy MORL in Infinite Horizons".
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from policygraph.graphs.entry_store import END, UNBOUNDED, EntryKind
from policygraph.mdp.markov_chain import MarkovChain
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.arrays import (
    EMPTY_IDS,
    BoolArray,
    FloatArray,
    IntArray,
    compute_offsets,
    mark_group_starts,
    sum_by_group,
)
lazy from policygraph.graphs.policy_graph import PolicyGraph

NO_NODE = -1
"""The successor node of an outcome that nothing follows, in a `ChainLayer`."""

MISSING_ENTRY = -1
"""The entry id of a node that `add_layered_chain` could not add."""

# Keeps the return time of a state finite if its stationary probability underflows to 0.
_MIN_STATIONARY_PROBABILITY = 1e-300


class EntryValues(NamedTuple):
    """The `EntryStore` columns that a backup computes, with one row per entry."""

    value: FloatArray
    length: FloatArray
    max_length: IntArray
    kind: IntArray


class ChainLayer(NamedTuple):
    """One time step of a finite-horizon Markov chain.

    Attributes:
        mdp: The model of this step.
        nodes: Distinct node numbers, with shape (n,). Other layers may reuse them.
        state_actions: The state-action pair that each node takes, with shape (n,).
        successor_nodes: The node of the next layer after each outcome, or `NO_NODE`, with shape
            (n, maximum outcome count).
    """

    mdp: TabularMDP
    nodes: IntArray
    state_actions: IntArray
    successor_nodes: IntArray


class _NewEdges(NamedTuple):
    """For each edge to add: its outcome, its index among the new entries, and its successor."""

    outcomes: IntArray
    entry_indices: IntArray
    successor_ids: IntArray


def evaluate_extensions(
    graph: PolicyGraph, mdp: TabularMDP, state_actions: IntArray, successor_ids: IntArray
) -> EntryValues:
    """Return the values of the entries that `extend_entries` would add for these arguments."""
    edges = _select_edges(mdp, state_actions, successor_ids)
    return _compute_values(graph, mdp, edges, len(state_actions))


def extend_entries(
    graph: PolicyGraph,
    mdp: TabularMDP,
    state_actions: IntArray,
    successor_ids: IntArray,
    *,
    new_segment: bool = False,
) -> IntArray:
    """Add entries that take one step and then follow existing entries (sections 3.1 and 3.5).

    In a stationary graph the first extension of an entry joins its segment. Every other entry
    gets a new color.

    Args:
        graph: The graph to change.
        mdp: The model.
        state_actions: The pair of each new entry, with shape (n,).
        successor_ids: The entry after each outcome, or `END`; shape (n, maximum outcome count).
        new_segment: Whether to give new colors even to first extensions.

    Returns:
        The ids of the new entries, with shape (n,).
    """
    entry_ids = _append_extensions(graph, mdp, state_actions, successor_ids, new_segment)
    graph.notify_listeners("extend", entry_ids)
    return entry_ids


def prune_entries(graph: PolicyGraph, entry_ids: IntArray) -> None:
    """Deactivate entries, so that they are no longer offered or extended."""
    graph.entries.is_active[entry_ids] = False
    graph.notify_listeners("prune", entry_ids)


def split_segments(graph: PolicyGraph, dominated_ids: IntArray) -> IntArray:
    """Cut each segment before its dominated entry, and recolor the prefix (section 3.5).

    Returns:
        The entries of the prefixes. Those of one prefix are ordered from the cut backward.
    """
    entries = graph.entries
    dominated_ids = dominated_ids[entries.is_active[entries.segment_predecessor[dominated_ids]]]
    if not len(dominated_ids):
        return EMPTY_IDS
    current_ids = entries.segment_predecessor[dominated_ids]
    colors = entries.allocate_colors(len(dominated_ids))
    entries.segment_predecessor[dominated_ids] = END
    recolored = []
    while len(current_ids):
        entries.color[current_ids] = colors
        recolored.append(current_ids)
        predecessor_ids = entries.segment_predecessor[current_ids]
        has_predecessor = predecessor_ids != END
        current_ids = predecessor_ids[has_predecessor]
        colors = colors[has_predecessor]
    prefix_ids = np.concatenate(recolored)
    graph.notify_listeners("split", prefix_ids, dominated_ids, count=len(dominated_ids))
    return prefix_ids


def reconnect_segment(
    graph: PolicyGraph, prefix_ids: IntArray, onto: int, *, new_segment: bool = False
) -> IntArray:
    """Replace a prefix by entries that take the same steps and then follow `onto` (section 3.5).

    Args:
        graph: The graph to change.
        prefix_ids: The prefix, from its last entry backward, as `split_segments` returns it.
        onto: The entry to continue with. Outcomes in other states keep their successors.
        new_segment: Whether the new prefix gets a new color even if it could join `onto`'s.

    Returns:
        The ids of the new entries, in the order of `prefix_ids`.
    """
    entries = graph.entries
    steps = entries.build_mdp(prefix_ids)
    successor_ids: IntArray = np.array([[onto]])
    if steps.has_stochastic_transitions:
        edges = entries.edge_table
        edge_indices, _ = entries.get_edge_indices(prefix_ids[:1])
        is_redirected = edges.next_state[edge_indices] == entries.state[onto]
        is_redirected &= ~edges.terminated[edge_indices]
        successor_ids = np.where(is_redirected, onto, edges.successor[edge_indices])[None]
    new_ids = np.empty(len(prefix_ids), np.intp)
    for step in range(len(prefix_ids)):
        starts_segment = new_segment and step == 0
        added = _append_extensions(graph, steps, np.array([step]), successor_ids, starts_segment)
        new_ids[step] = added[0]
        successor_ids = added[None]
    entries.is_active[prefix_ids] = False
    graph.notify_listeners("reconnect", new_ids, prefix_ids)
    return new_ids


def find_suffixes(
    graph: PolicyGraph, entry_ids: IntArray, states: IntArray, *, same_color: bool = False
) -> IntArray:
    """The suffix test (section 3.6): find where trajectory `entry_ids[i]` visits `states[i]`.

    If it does, a step from that state onto the trajectory closes a cycle. The trajectories must
    be deterministic and finite.

    Args:
        graph: The graph to search.
        entry_ids: The first entry of each trajectory, or `END`; shape (n,).
        states: The state to find on each trajectory, with shape (n,).
        same_color: Whether to search only the first segment of each trajectory.

    Returns:
        The id of the first entry at that state, or `END`; shape (n,).
    """
    entries = graph.entries
    suffix_ids = np.full(len(entry_ids), END)
    pending = np.flatnonzero(entry_ids != END)
    current_ids = entry_ids[pending]
    while len(pending):
        is_match = entries.state[current_ids] == states[pending]
        suffix_ids[pending[is_match]] = current_ids[is_match]
        successor_ids = entries.get_successors(current_ids)
        is_pending = ~is_match & (successor_ids != END)
        if same_color:
            # A stochastic step ends its segment, even if an outcome loops back into it.
            is_pending &= entries.outcome_count[current_ids] == 1
            is_pending &= entries.color[successor_ids] == entries.color[current_ids]
        pending = pending[is_pending]
        current_ids = successor_ids[is_pending]
    return suffix_ids


def add_cycle(graph: PolicyGraph, mdp: TabularMDP, state_actions: IntArray) -> IntArray:
    """Add a recurrent class as a cycle under one new color (section 3.6).

    An entry's length is its mean return time, the inverse of its stationary probability.

    Args:
        graph: The graph to change.
        mdp: The model.
        state_actions: One pair for each state of the class.

    Returns:
        The ids of the cycle's entries; the existing ones if the graph already has this cycle.
    """
    states = mdp.state[state_actions].tolist()
    actions = mdp.action[state_actions].tolist()
    existing_ids = find_cycle(graph, states, actions)
    if len(existing_ids):
        return existing_ids
    edges, chain = _build_loop(graph, mdp, state_actions, EMPTY_IDS)
    distribution = chain.solve_stationary_distribution()
    return_time = 1 / np.maximum(distribution, _MIN_STATIONARY_PROBABILITY)
    gain = distribution @ mdp.mean_reward[state_actions]
    values = _make_loop_values(return_time[:, None] * gain, return_time, EntryKind.CYCLE)
    colors = graph.entries.allocate_colors(1)
    entry_ids = _append_entries(graph, mdp, state_actions, edges, values, colors)
    graph.entries.cycles[frozenset(zip(states, actions, strict=True))] = entry_ids
    graph.notify_listeners("close_cycle", entry_ids)
    return entry_ids


def find_cycle(graph: PolicyGraph, states: list[int], actions: list[int]) -> IntArray:
    """Return the active entries of the cycle that takes `actions[i]` in `states[i]`, if any."""
    entry_ids = graph.entries.cycles.get(frozenset(zip(states, actions, strict=True)), EMPTY_IDS)
    return entry_ids[graph.entries.is_active[entry_ids]]


def link_entries(
    graph: PolicyGraph, mdp: TabularMDP, state_actions: IntArray, exit_ids: IntArray = EMPTY_IDS
) -> IntArray:
    """Add entries that follow each other until they terminate or reach an existing entry.

    They may loop, as when an action is retried until it succeeds, so policy evaluation by a
    linear solve gives their values.

    Args:
        graph: The graph to change.
        mdp: The model.
        state_actions: The pair of each new entry, at most one per state.
        exit_ids: Existing entries to continue with in their states.

    Returns:
        The ids of the new entries, in the order of `state_actions`.
    """
    entries = graph.entries
    entry_count = len(state_actions)
    edges, chain = _build_loop(graph, mdp, state_actions, exit_ids)
    is_exit = edges.successor_ids < entries.size
    exit_edges = edges._replace(successor_ids=np.where(is_exit, edges.successor_ids, END))
    first_step = _compute_values(graph, mdp, exit_edges, entry_count)
    values = _make_loop_values(
        chain.solve_total_reward(first_step.value, graph.task.gamma),
        _solve_lengths(chain, first_step.length, graph.task.gamma),
        EntryKind.APPROACH if graph.task.continuing else EntryKind.FINISHED,
    )
    segment_indices: IntArray = np.arange(entry_count)
    if graph.task.stationary and graph.task.gamma == 1:
        segment_indices = _label_segments(chain)
    colors = entries.allocate_colors(int(segment_indices.max(initial=-1)) + 1)[segment_indices]
    entry_ids = _append_entries(graph, mdp, state_actions, edges, values, colors)
    graph.notify_listeners("link", entry_ids)
    return entry_ids


def add_layered_chain(
    graph: PolicyGraph,
    layers: Sequence[ChainLayer],
    node_count: int,
    *,
    share_suffixes: bool = False,
) -> list[IntArray]:
    """Add an entry for each node of a finite-horizon Markov chain, by backward induction.

    Args:
        graph: The graph to change.
        layers: The time steps, from the first to the last.
        node_count: An exclusive upper bound on the node numbers.
        share_suffixes: Whether nodes of a layer with the same pair and successors share an entry.

    Returns:
        For each layer, the entry id of each node. It is `MISSING_ENTRY` for a node that leads to
        a node that the next layer lacks.
    """
    entry_by_node = np.full(node_count + 1, MISSING_ENTRY)
    entry_by_node[NO_NODE] = END
    later_nodes = EMPTY_IDS
    ids_by_layer: list[IntArray] = []
    for mdp, nodes, state_actions, successor_nodes in reversed(layers):
        successor_ids = entry_by_node[successor_nodes]
        rows = np.flatnonzero((successor_ids != MISSING_ENTRY).all(axis=1))
        is_new = np.ones(len(rows), bool)
        if share_suffixes:
            rows = rows[np.lexsort((*successor_ids[rows].T, state_actions[rows]))]
            is_new = mark_group_starts(state_actions[rows], *successor_ids[rows].T)
        entry_ids = np.full(len(nodes), MISSING_ENTRY)
        if len(rows):
            new_rows = rows[is_new]
            new_ids = extend_entries(graph, mdp, state_actions[new_rows], successor_ids[new_rows])
            entry_ids[rows] = new_ids[is_new.cumsum() - 1]
        entry_by_node[later_nodes] = MISSING_ENTRY
        entry_by_node[nodes] = entry_ids
        later_nodes = nodes
        ids_by_layer.append(entry_ids)
    return ids_by_layer[::-1]


def _select_possible_outcomes(
    mdp: TabularMDP, state_actions: IntArray
) -> tuple[IntArray, IntArray]:
    outcomes, entry_indices = mdp.get_outcomes(state_actions)
    is_possible = mdp.probability[outcomes] > 0
    return outcomes[is_possible], entry_indices[is_possible]


def _select_edges(mdp: TabularMDP, state_actions: IntArray, successor_ids: IntArray) -> _NewEdges:
    if not mdp.has_stochastic_transitions:
        return _NewEdges(state_actions, np.arange(len(state_actions)), successor_ids[:, 0])
    outcomes, entry_indices = _select_possible_outcomes(mdp, state_actions)
    columns = outcomes - mdp.outcome_offset[state_actions][entry_indices]
    return _NewEdges(outcomes, entry_indices, successor_ids[entry_indices, columns])


def _compute_values(
    graph: PolicyGraph, mdp: TabularMDP, edges: _NewEdges, entry_count: int
) -> EntryValues:
    """The Bellman backup: the expectation of reward + gamma * the successor's value."""
    entries = graph.entries
    outcomes, entry_indices, successor_ids = edges
    value = entries.value.take(successor_ids, axis=0) * graph.task.gamma
    value += mdp.reward.take(outcomes, axis=0)
    length = entries.length[successor_ids] + 1
    max_length = entries.max_length[successor_ids] + 1
    kind = entries.kind[successor_ids]
    is_truncated = (successor_ids == END) & ~mdp.terminated[outcomes]
    if graph.task.continuing:
        kind[is_truncated] = EntryKind.TRAJECTORY
        np.minimum(kind, int(EntryKind.APPROACH), out=kind)
    else:
        kind[is_truncated] = EntryKind.TIMED
    if len(outcomes) == entry_count:
        return EntryValues(value, length, max_length, kind)
    probability = mdp.probability[outcomes]
    offsets = np.searchsorted(entry_indices, np.arange(entry_count))
    return EntryValues(
        value=sum_by_group(entry_indices, probability[:, None] * value, entry_count),
        length=np.asarray(np.bincount(entry_indices, probability * length, entry_count), float),
        max_length=np.maximum.reduceat(max_length, offsets),
        kind=np.maximum.reduceat(kind, offsets),
    )


def _append_extensions(
    graph: PolicyGraph,
    mdp: TabularMDP,
    state_actions: IntArray,
    successor_ids: IntArray,
    new_segment: bool,
) -> IntArray:
    entries = graph.entries
    edges = _select_edges(mdp, state_actions, successor_ids)
    values = _compute_values(graph, mdp, edges, len(state_actions))
    colors = entries.allocate_colors(len(state_actions))
    if new_segment or not graph.task.stationary:
        return _append_entries(graph, mdp, state_actions, edges, values, colors)
    next_ids = successor_ids[:, 0]
    can_join = (
        (mdp.outcome_count[state_actions] == 1)
        & (next_ids != END)
        & (entries.segment_predecessor[next_ids] == END)
    )
    # A trajectory that revisits a state needs another color, or two entries would share a key.
    may_revisit = np.flatnonzero(can_join & (values.kind != EntryKind.FINISHED))
    states = mdp.state[state_actions[may_revisit]]
    can_join[may_revisit] = (
        find_suffixes(graph, next_ids[may_revisit], states, same_color=True) == END
    )
    _, first_indices = np.unique(next_ids[can_join], return_index=True)
    joining = np.flatnonzero(can_join)[first_indices]
    colors[joining] = entries.color[next_ids[joining]]
    entry_ids = _append_entries(graph, mdp, state_actions, edges, values, colors)
    entries.segment_predecessor[next_ids[joining]] = entry_ids[joining]
    return entry_ids


def _build_loop(
    graph: PolicyGraph, mdp: TabularMDP, state_actions: IntArray, exit_ids: IntArray
) -> tuple[_NewEdges, MarkovChain]:
    """Return edges to the ids that `state_actions` will get, and the chain among those ids."""
    entries = graph.entries
    entry_by_state = np.full(mdp.state_count, END)
    entry_by_state[entries.state[exit_ids]] = exit_ids
    entry_by_state[mdp.state[state_actions]] = entries.size + np.arange(len(state_actions))
    outcomes, entry_indices = _select_possible_outcomes(mdp, state_actions)
    successor_ids = np.where(
        mdp.terminated[outcomes], END, entry_by_state[mdp.next_state[outcomes]]
    )
    chain = MarkovChain(
        len(state_actions), entry_indices, successor_ids - entries.size, mdp.probability[outcomes]
    )
    edges = _NewEdges(outcomes, entry_indices, successor_ids)
    return edges, chain.filter_transitions(successor_ids >= entries.size)


def _label_segments(chain: MarkovChain) -> IntArray:
    """Partition the nodes into paths, joining each node to its first deterministic predecessor."""
    deterministic = chain.filter_transitions(chain.probability == 1)
    is_first = np.zeros(len(deterministic.target), bool)
    is_first[np.unique(deterministic.target, return_index=True)[1]] = True
    paths = deterministic.filter_transitions(is_first)
    _, labels = csgraph.connected_components(paths.matrix, directed=False)
    return np.asarray(labels)


def _solve_lengths(chain: MarkovChain, first_step_length: FloatArray, gamma: float) -> FloatArray:
    is_infinite: BoolArray = np.zeros(chain.size, bool)
    if gamma < 1:
        is_infinite = chain.find_nonterminating()
        chain = chain.filter_transitions(~is_infinite[chain.source])
    lengths = chain.solve_total_reward(first_step_length[:, None])[:, 0]
    return np.where(is_infinite, np.inf, lengths)


def _make_loop_values(value: FloatArray, length: FloatArray, kind: EntryKind) -> EntryValues:
    return EntryValues(value, length, np.full(len(length), UNBOUNDED), np.full(len(length), kind))


def _append_entries(
    graph: PolicyGraph,
    mdp: TabularMDP,
    state_actions: IntArray,
    edges: _NewEdges,
    values: EntryValues,
    colors: IntArray,
) -> IntArray:
    entries = graph.entries
    outcomes = edges.outcomes
    outcome_count = np.bincount(edges.entry_indices, minlength=len(state_actions))
    edge_offset = entries.edge_table.size + compute_offsets(outcome_count)
    entries.edge_table.append(
        len(outcomes),
        next_state=mdp.next_state[outcomes],
        terminated=mdp.terminated[outcomes],
        probability=mdp.probability[outcomes],
        reward=mdp.reward.take(outcomes, axis=0),
        successor=edges.successor_ids,
    )
    return entries.append(
        len(state_actions),
        state=mdp.state[state_actions],
        action=mdp.action[state_actions],
        color=colors,
        kind=values.kind,
        value=values.value,
        length=values.length,
        max_length=values.max_length,
        is_active=True,
        segment_predecessor=END,
        edge_offset=edge_offset,
        outcome_count=outcome_count,
    )
