"""A flat copy of a graph and its front: all that queries need, with no learner behind it."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from policygraph.errors import SizeLimitError, UnboundedReturnError
from policygraph.graphs.database.properties import normalize_property
from policygraph.graphs.entry_store import END, EntryStore
from policygraph.mdp.indexing import KeyIndex
from policygraph.storage.checkpoint import Checkpoint
from policygraph.storage.json_codec import decode_value, encode_value
from policygraph.utils.arrays import EMPTY_IDS, IntArray, sort_unique
from policygraph.utils.formatting import format_key
lazy from policygraph.engine.policies.base import Policy
lazy from policygraph.graphs.policy_graph import PolicyGraph

type Columns = dict[str, NDArray[Any]]

RECORD_PREFIX = "record/"
"""The prefix of a record's documents and arrays in a checkpoint."""

NO_SUCCESSOR = -1


@dataclass(frozen=True, eq=False)
class GraphRecord:
    """Tables in which entries are numbered consecutively from 0.

    Attributes:
        states: The key of each state index.
        actions: The key of each action index.
        tables: The columns of each table, by name:
            `states`: `start`.
            `entries`: `state`, `action`, `color`, `kind`, `value`, `length`, `max_length`, `live`.
            `edges`, sorted by `entry`: `next_state`, `terminated`, `probability`, `reward`,
            `successor`, and `key`, which is -1 for an edge that a policy has but the graph lacks.
            `policies`: `value`, `length`.
            `starts`, sorted by `policy`: `entry`, `probability`.
        state_properties: The user attributes by state index.
        edge_properties: The user attributes by edge key.
    """

    states: list[Hashable]
    actions: list[Hashable]
    tables: dict[str, Columns]
    state_properties: dict[int, dict[str, Any]]
    edge_properties: dict[int, dict[str, Any]]

    @property
    def edge_count(self) -> int:
        return len(self.tables["edges"]["entry"])

    def state_dict(self) -> Checkpoint:
        """Return the record as documents and arrays whose names start with `RECORD_PREFIX`."""
        document = {
            "states": [encode_value(state) for state in self.states],
            "actions": [encode_value(action) for action in self.actions],
            "state_properties": list(self.state_properties.items()),
            "edge_properties": list(self.edge_properties.items()),
        }
        arrays = {
            f"{RECORD_PREFIX}{table_name}/{column_name}": column
            for table_name, columns in self.tables.items()
            for column_name, column in columns.items()
        }
        return Checkpoint({f"{RECORD_PREFIX}keys": document}, arrays)

    @classmethod
    def from_state_dict(cls, checkpoint: Checkpoint) -> Self:
        """Return the record that `state_dict` wrote."""
        document = checkpoint.documents[f"{RECORD_PREFIX}keys"]
        tables: dict[str, Columns] = {}
        for name, column in checkpoint.arrays.items():
            if name.startswith(RECORD_PREFIX):
                table_name, column_name = name.removeprefix(RECORD_PREFIX).split("/")
                tables.setdefault(table_name, {})[column_name] = column
        return cls(
            states=[decode_value(state) for state in document["states"]],
            actions=[decode_value(action) for action in document["actions"]],
            tables=tables,
            state_properties=dict(document["state_properties"]),
            edge_properties=dict(document["edge_properties"]),
        )


def read_policies(graph: PolicyGraph) -> list[Policy]:
    """Return the learner's front or, for any other graph, the fronts of its start states.

    If no node is marked as a start, the states that no edge enters serve instead.
    """
    if graph.read_front is not None:
        return read_front_policies(graph.read_front)
    if graph.is_contradicted:
        return []
    start_states = graph.get_start_states()
    if not start_states:
        edges = graph.get_edge_arrays()
        keys = graph.model.state_action_index.states.keys
        entered = edges.targets[edges.sources != edges.targets]
        start_states = [keys[state] for state in np.setdiff1d(edges.sources, entered).tolist()]
    return [policy for state in start_states for policy in graph.front(state)]


def read_front_policies(read_front: Callable[[], Iterable[Policy]]) -> list[Policy]:
    """Return the policies of a front. A task that has no front still has a graph to query."""
    try:
        return list(read_front())
    except UnboundedReturnError, SizeLimitError:
        return []


def build_record(graph: PolicyGraph, policies: Iterable[Policy]) -> GraphRecord:
    """Return the record of an array-backed `graph`, with `policies` as its front."""
    policies = list(policies)
    # This comes first, because a policy may add its entries to the graph only now.
    initial_entries = [policy.get_initial_entries() for policy in policies]
    graph_edge_keys = graph.get_edge_arrays().keys
    index = graph.model.state_action_index
    builder = _TableBuilder(KeyIndex(index.states.keys), KeyIndex(index.actions.keys))
    initial_ids_by_store = {graph.entries: [graph.entries.get_active_ids()]}
    for store, entry_ids in initial_entries:
        initial_ids_by_store.setdefault(store, []).append(entry_ids)
    rows_by_store = {
        store: builder.add_store(
            store,
            store.find_reachable(sort_unique(np.concatenate(initial_ids))),
            graph_edge_keys if store is graph.entries else EMPTY_IDS,
        )
        for store, initial_ids in initial_ids_by_store.items()
    }
    start_rows = [rows_by_store[store][entry_ids] for store, entry_ids in initial_entries]
    start_probabilities = graph.get_start_probabilities()
    tables: dict[str, Columns] = {
        "states": {
            "start": np.array([start_probabilities.get(s, 0.0) for s in builder.states.keys])
        },
        "entries": _concatenate_columns(builder.entry_parts),
        "edges": _concatenate_columns(builder.edge_parts),
        "policies": {
            "value": np.array([policy.value for policy in policies], float).reshape(
                len(policies), len(graph.objectives)
            ),
            "length": np.array([policy.length for policy in policies], float),
        },
        "starts": {
            "policy": np.arange(len(policies)).repeat([len(rows) for rows in start_rows]),
            "entry": np.concatenate([EMPTY_IDS, *start_rows]),
            "probability": np.concatenate(
                [np.zeros(0), *(policy.get_initial_probabilities() for policy in policies)]
            ),
        },
    }
    user_attributes = graph.user_attributes
    state_indices = builder.states.index_by_key
    return GraphRecord(
        states=builder.states.keys,
        actions=builder.actions.keys,
        tables=tables,
        state_properties={
            state_indices[state]: _normalize_properties(attributes)
            for state, attributes in user_attributes.by_node.items()
            if state in state_indices
        },
        edge_properties={
            key: _normalize_properties(attributes)
            for key, attributes in user_attributes.get_all_edges().items()
        },
    )


class _TableBuilder:
    """Collects the entries of the graph's store, and of any other store that a policy uses."""

    def __init__(self, states: KeyIndex, actions: KeyIndex) -> None:
        self.states = states
        self.actions = actions
        self.entry_parts: list[Columns] = []
        self.edge_parts: list[Columns] = []
        self._entry_count = 0
        self._color_offset = 0

    def add_store(self, store: EntryStore, entry_ids: IntArray, edge_keys: IntArray) -> IntArray:
        """Add `entry_ids`, of whose edges the graph has `edge_keys`; return the row of each id."""
        index = store.state_action_index
        states = np.array([self.states.add(key) for key in index.states.keys], np.int32)
        actions = np.array([self.actions.add(key) for key in index.actions.keys], np.int32)
        rows = np.zeros(store.size, np.int32)
        rows[entry_ids] = self._entry_count + np.arange(len(entry_ids))
        rows[END] = NO_SUCCESSOR
        edges = store.edge_table
        edge_indices, entry_indices = store.get_edge_indices(entry_ids)
        keys = np.full(edges.size, -1, np.int32)
        keys[edge_keys] = edge_keys
        self.entry_parts.append(
            {
                "state": states[store.state[entry_ids]],
                "action": actions[store.action[entry_ids]],
                "color": store.color[entry_ids] + self._color_offset,
                "kind": store.kind[entry_ids],
                "value": store.value[entry_ids],
                "length": store.length[entry_ids],
                "max_length": store.max_length[entry_ids],
                "live": store.is_active[entry_ids],
            }
        )
        self.edge_parts.append(
            {
                "entry": rows[entry_ids[entry_indices]],
                "next_state": states[edges.next_state[edge_indices]],
                "terminated": edges.terminated[edge_indices],
                "probability": edges.probability[edge_indices],
                "reward": edges.reward[edge_indices],
                "successor": rows[edges.successor[edge_indices]],
                "key": keys[edge_indices],
            }
        )
        self._entry_count += len(entry_ids)
        self._color_offset += store.next_color
        return rows


def _concatenate_columns(parts: list[Columns]) -> Columns:
    # An empty store may have been created before the number of objectives was known.
    parts = [part for part in parts if len(next(iter(part.values())))] or parts[:1]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _normalize_properties(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    return {format_key(name): normalize_property(value) for name, value in attributes.items()}
