"""The entries of a policy graph and their edges, as append-only NumPy columns."""

import copy
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from policygraph.graphs.adjacency import Edge, EdgeArrays
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.markov_chain import MarkovChain
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.arrays import (
    EMPTY_IDS,
    BoolArray,
    ColumnStore,
    FloatArray,
    IntArray,
    argmax_by_group,
    concatenate_ranges,
    sort_unique,
)

END = 0
"""The successor of an edge that nothing follows. Row 0 of a store is a sentinel with value 0."""

UNBOUNDED = 2**30
"""The worst-case length of an entry that can loop."""

EDGE_ATTRIBUTES = (
    "action",
    "color",
    "kind",
    "value",
    "length",
    "reward",
    "probability",
    "terminated",
    "next_action",
    "next_color",
)
"""The names of the built-in attributes of a policy graph's edge."""

_ENTRIES_PER_BATCH = 50_000


class EntryKind(IntEnum):
    """How the episodes from an entry end."""

    FINISHED = 0
    """Every episode terminates."""
    TIMED = 1
    """The horizon truncates some episode, so the entry is valid for one remaining time only."""
    TRAJECTORY = 2
    """A finite trajectory of a continuing task."""
    APPROACH = 3
    """A transient step into a cycle. The value and length include one traversal of the cycle."""
    CYCLE = 4
    """A step of a cycle. The value and length are those until the first return to this entry."""


KIND_NAMES = tuple(kind.name.lower() for kind in EntryKind)
"""The edge attribute `kind` of each `EntryKind`."""


class EdgeTable(ColumnStore):
    """One row for each outcome of each entry. A row's index is the key of its NetworkX edge.

    Attributes:
        next_state: The outcome's state index.
        terminated: Whether the outcome ends the episode.
        probability: The outcome's probability.
        reward: The outcome's mean reward, with shape (rows, objectives).
        successor: The id of the entry that follows, or `END`.
    """

    def __init__(self, objective_count: int) -> None:
        self.next_state: IntArray = np.zeros(1, np.int32)
        self.terminated: BoolArray = np.zeros(1, bool)
        self.probability: FloatArray = np.zeros(1)
        self.reward: FloatArray = np.zeros((1, objective_count))
        self.successor: IntArray = np.zeros(1, np.int32)


class EntryChain(NamedTuple):
    """The Markov chain whose nodes are the entries reachable from some initial entries.

    Attributes:
        entry_ids: The entry of each node, ascending.
        edge_indices: The edges of those entries, including those without a successor.
        edge_nodes: The source node of each of those edges.
        chain: The transitions between the nodes.
    """

    entry_ids: IntArray
    edge_indices: IntArray
    edge_nodes: IntArray
    chain: MarkovChain


class EntryStore(ColumnStore):
    """One row for each entry, the TD paper's Q(s, a, c). The row index is the entry's id.

    An entry's action, value and edges never change, so a policy needs only its initial entry ids.

    Attributes:
        state_action_index: The keys of the state and action indices.
        edge_table: The outcomes of all entries.
        next_color: The lowest color that was never allocated.
        cycles: The entry ids of each cycle, by its set of (state, action).
        state: The entry's state index.
        action: The entry's action index.
        color: The color of the entry's segment. A split changes it.
        kind: The entry's `EntryKind`.
        value: The expected return, with shape (rows, objectives).
        length: The expected number of steps.
        max_length: The worst-case number of steps, or at least `UNBOUNDED`.
        is_active: False once the entry is pruned.
        segment_predecessor: The previous entry of the same segment, or `END`.
        edge_offset: The entry's first row in `edge_table`.
        outcome_count: The entry's number of consecutive rows in `edge_table`.
    """

    def __init__(self, state_action_index: StateActionIndex) -> None:
        objective_count = max(len(state_action_index.objectives), 1)
        self.state_action_index = state_action_index
        self.edge_table = EdgeTable(objective_count)
        self.size = 1
        self.next_color = 0
        self.cycles: dict[frozenset[tuple[int, int]], IntArray] = {}
        self.state: IntArray = np.full(1, -1, np.int32)
        self.action: IntArray = np.full(1, -1, np.int32)
        self.color: IntArray = np.full(1, -1, np.int32)
        self.kind: IntArray = np.zeros(1, np.int8)
        self.value: FloatArray = np.zeros((1, objective_count))
        self.length: FloatArray = np.zeros(1)
        self.max_length: IntArray = np.zeros(1, np.int32)
        self.is_active: BoolArray = np.zeros(1, bool)
        self.segment_predecessor: IntArray = np.zeros(1, np.int32)
        self.edge_offset: IntArray = np.zeros(1, np.int32)
        self.outcome_count: IntArray = np.zeros(1, np.int32)

    @property
    def nbytes(self) -> int:
        """The bytes of the rows in use."""
        vector_bytes: int = self.value.itemsize * self.value.shape[1]
        # The scalar columns take 38 bytes per entry and 17 per edge.
        return self.size * (38 + vector_bytes) + self.edge_table.size * (17 + vector_bytes)

    def allocate_colors(self, color_count: int) -> IntArray:
        """Return `color_count` colors that no entry has had."""
        first_color = self.next_color
        self.next_color += int(color_count)
        return np.arange(first_color, self.next_color)

    def get_active_ids(self) -> IntArray:
        """Return the ids of the entries that are not pruned, ascending."""
        return np.flatnonzero(self.is_active[: self.size])

    def get_key(self, entry_id: int) -> tuple[Any, Any, int]:
        """Return the public (state, action, color) of an entry."""
        index = self.state_action_index
        return (
            index.states.keys[self.state[entry_id]],
            index.actions.keys[self.action[entry_id]],
            int(self.color[entry_id]),
        )

    def get_edge_indices(self, entry_ids: IntArray) -> tuple[IntArray, IntArray]:
        """Return the edges of `entry_ids`, and for each edge its index into `entry_ids`."""
        return concatenate_ranges(self.edge_offset[entry_ids], self.outcome_count[entry_ids])

    def get_successors(self, entry_ids: IntArray) -> IntArray:
        """Return the successor on each entry's first edge."""
        return self.edge_table.successor[self.edge_offset[entry_ids]]

    def iterate_layers(self, initial_ids: IntArray) -> Iterator[IntArray]:
        """Breadth-first search: yield the sorted ids first reached after 0, 1, 2, ... steps."""
        is_visited = np.zeros(self.size, bool)
        is_visited[END] = True
        frontier = initial_ids
        while True:
            # Along a deterministic path, scalars are much faster than arrays.
            while len(frontier) == 1 and self.outcome_count.item(frontier.item()) == 1:
                entry_id = frontier.item()
                if is_visited[entry_id]:
                    return
                is_visited[entry_id] = True
                yield frontier.copy()
                offset = self.edge_offset.item(entry_id)
                frontier = self.edge_table.successor[offset : offset + 1]
            layer = sort_unique(frontier[~is_visited[frontier]])
            if not len(layer):
                return
            is_visited[layer] = True
            yield layer
            edge_indices, _ = self.get_edge_indices(layer)
            frontier = self.edge_table.successor[edge_indices]

    def follow_deterministic_steps(self, entry_id: int) -> IntArray:
        """Return the path from an entry that cannot loop, up to the first that branches or ends."""
        path = [entry_id]
        while self.outcome_count.item(path[-1]) == 1:
            successor = self.edge_table.successor.item(self.edge_offset.item(path[-1]))
            if successor == END:
                break
            path.append(successor)
        return np.array(path)

    def find_reachable(self, initial_ids: IntArray) -> IntArray:
        """Return `initial_ids` and every entry reachable from them, ascending."""
        layers = self.iterate_layers(initial_ids)
        return np.sort(np.concatenate([EMPTY_IDS, *layers]))

    def find_visible(self) -> IntArray:
        """Return the entries that have edges in the graph: the active ones and their successors."""
        is_visible = self.is_active[: self.size].copy()
        edge_indices, _ = self.get_edge_indices(np.flatnonzero(is_visible))
        successor_ids = self.edge_table.successor[edge_indices]
        hidden_ids = successor_ids[~is_visible[successor_ids]]
        is_visible[self.find_reachable(hidden_ids)] = True
        return np.flatnonzero(is_visible)

    def build_edge_arrays(self) -> EdgeArrays:
        """Return the edges of the visible entries."""
        visible_ids = self.find_visible()
        edge_indices, id_indices = self.get_edge_indices(visible_ids)
        entry_ids = visible_ids[id_indices]
        return EdgeArrays(
            keys=edge_indices,
            sources=self.state[entry_ids],
            targets=self.edge_table.next_state[edge_indices],
            describe=lambda rows: self.describe_edges(edge_indices[rows], entry_ids[rows]),
        )

    def copy(self, state_action_index: StateActionIndex) -> EntryStore:
        """Return an independent copy for editing, over an equal `state_action_index`."""
        if self.size == 1:
            return EntryStore(state_action_index)
        # The memo substitutes the index, which may hold an abstraction that cannot be copied.
        result = copy.deepcopy(self, {id(self.state_action_index): state_action_index})
        # `link_entries` colors segments without indexing them, since solvers never split those.
        result.index_segments(result.find_visible())
        return result

    def build_chain(self, initial_ids: IntArray) -> EntryChain:
        """Return the Markov chain over the entries reachable from `initial_ids`."""
        entry_ids = self.find_reachable(initial_ids)
        edge_indices, edge_nodes = self.get_edge_indices(entry_ids)
        successor_ids = self.edge_table.successor[edge_indices]
        chain = MarkovChain(
            len(entry_ids),
            edge_nodes,
            np.searchsorted(entry_ids, successor_ids),
            self.edge_table.probability[edge_indices],
        )
        chain = chain.filter_transitions(successor_ids != END)
        return EntryChain(entry_ids, edge_indices, edge_nodes, chain)

    def select_newest(self, entry_ids: IntArray) -> IntArray:
        """Return the newest of `entry_ids` for each state-action pair among them."""
        return entry_ids[
            argmax_by_group(entry_ids.astype(float), self.action[entry_ids], self.state[entry_ids])
        ]

    def build_mdp(self, entry_ids: IntArray) -> TabularMDP:
        """Return an MDP whose state-action pair `i` is the first step of `entry_ids[i]`."""
        edge_indices, _ = self.get_edge_indices(entry_ids)
        edges = self.edge_table
        reward = edges.reward[edge_indices]
        return TabularMDP(
            state_count=len(self.state_action_index.states),
            state=self.state[entry_ids],
            action=self.action[entry_ids],
            outcome_count=self.outcome_count[entry_ids],
            visit_count=np.full(len(entry_ids), np.inf),
            next_state=edges.next_state[edge_indices],
            terminated=edges.terminated[edge_indices],
            ambiguous_termination=np.zeros(len(edge_indices), bool),
            probability=edges.probability[edge_indices],
            reward=reward,
            variance=np.zeros_like(reward),
        )

    def iterate_edges(self, entry_ids: IntArray) -> Iterator[Edge]:
        """Yield the edges of `entry_ids` as (state, next state, key, attributes)."""
        for start in range(0, len(entry_ids), _ENTRIES_PER_BATCH):
            batch = entry_ids[start : start + _ENTRIES_PER_BATCH]
            edge_indices, batch_indices = self.get_edge_indices(batch)
            yield from self.describe_edges(edge_indices, batch[batch_indices])

    def describe_edges(self, edge_indices: IntArray, entry_ids: IntArray) -> Iterator[Edge]:
        """Yield the edges `edge_indices`, each of which belongs to the entry in `entry_ids`."""
        states = self.state_action_index.states.keys
        actions = self.state_action_index.actions.keys
        edges = self.edge_table
        successor_ids = edges.successor[edge_indices]
        # Few rewards, lengths and probabilities are distinct, so interning saves much memory.
        interned: dict[Any, Any] = {}
        intern = interned.setdefault
        endpoints = zip(
            self.state[entry_ids].tolist(),
            edges.next_state[edge_indices].tolist(),
            edge_indices.tolist(),
            strict=True,
        )
        entry_rows = zip(
            self.action[entry_ids].tolist(),
            self.color[entry_ids].tolist(),
            self.kind[entry_ids].tolist(),
            zip(*self.value[entry_ids].T.tolist(), strict=True),
            self.length[entry_ids].tolist(),
            strict=True,
        )
        outcome_rows = zip(
            zip(*edges.reward[edge_indices].T.tolist(), strict=True),
            edges.probability[edge_indices].tolist(),
            edges.terminated[edge_indices].tolist(),
            self.action[successor_ids].tolist(),
            self.color[successor_ids].tolist(),
            strict=True,
        )
        rows = zip(endpoints, entry_rows, outcome_rows, strict=True)
        for (state, next_state, key), entry_row, outcome_row in rows:
            action, color, kind, value, length = entry_row
            reward, probability, terminated, next_action, next_color = outcome_row
            has_successor = next_action >= 0
            attributes = {
                "action": actions[action],
                "color": color,
                "kind": KIND_NAMES[kind],
                "value": value,
                "length": intern(length, length),
                "reward": intern(reward, reward),
                "probability": intern(probability, probability),
                "terminated": terminated,
                "next_action": actions[next_action] if has_successor else None,
                "next_color": next_color if has_successor else None,
            }
            yield states[state], states[next_state], key, attributes

    def index_segments(self, entry_ids: IntArray) -> None:
        """Set `segment_predecessor` from the colors of `entry_ids` and of their successors."""
        is_single = self.outcome_count[entry_ids] == 1
        entry_ids = entry_ids[is_single & (self.kind[entry_ids] != EntryKind.CYCLE)]
        successor_ids = self.get_successors(entry_ids)
        is_same_color = self.color[successor_ids] == self.color[entry_ids]
        is_inside = is_same_color & (successor_ids != END)
        self.segment_predecessor[successor_ids[is_inside]] = entry_ids[is_inside]

    def index_cycles(self) -> None:
        """Rebuild `cycles` from the active entries."""
        entry_ids = self.get_active_ids()
        entry_ids = entry_ids[self.kind[entry_ids] == EntryKind.CYCLE]
        entry_ids = entry_ids[np.argsort(self.color[entry_ids], kind="stable")]
        self.cycles = {}
        for cycle_ids in np.split(entry_ids, np.flatnonzero(np.diff(self.color[entry_ids])) + 1):
            steps = zip(
                self.state[cycle_ids].tolist(), self.action[cycle_ids].tolist(), strict=True
            )
            self.cycles[frozenset(steps)] = cycle_ids
