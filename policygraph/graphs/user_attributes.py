"""The attributes that users put on nodes and edges, kept apart from the entries."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from policygraph.errors import InputError
from policygraph.graphs.adjacency import Edge, EdgeArrays
from policygraph.mdp.indexing import KeyIndex
from policygraph.storage.json_codec import decode_value, encode_value


class _Transition(NamedTuple):
    state: Hashable
    action: Hashable
    next_state: Hashable
    terminated: bool


@dataclass(eq=False)
class _EdgeRecord:
    """The user attributes of one edge, and what identifies the edge if it is rebuilt.

    Attributes:
        key: The edge's most recent key.
        min_replacement_key: Edges with lower keys coexisted with it, so they do not replace it.
    """

    transition: _Transition
    value: tuple[float, ...]
    key: int
    min_replacement_key: int
    attributes: dict[Any, Any]


class UserAttributes:
    """User attributes that outlive the rebuilding of a graph's edges.

    Node attributes belong to a state key. When learning replaces an edge, its attributes move to
    the new edge of the same transition whose value is closest; until one exists they are kept.

    Attributes:
        by_node: The attributes of each state that has any.
        generation: The generation of the graph to which the edge keys refer.
    """

    def __init__(self) -> None:
        self.by_node: dict[Hashable, dict[Any, Any]] = {}
        self.generation = 0
        self._bound: dict[int, _EdgeRecord] = {}
        self._unbound: list[_EdgeRecord] = []

    def __bool__(self) -> bool:
        return bool(self.by_node or self._bound or self._unbound)

    def get_edge(self, key: int) -> Mapping[Any, Any] | None:
        """Return the attributes of the edge `key`, as of the last `bind_edges`."""
        record = self._bound.get(key)
        return None if record is None else record.attributes

    def get_all_edges(self) -> dict[int, dict[Any, Any]]:
        """Return the attributes by edge key, as of the last `bind_edges`."""
        return {key: record.attributes for key, record in self._bound.items()}

    def write_node(
        self, state: Hashable, updates: Mapping[Any, Any], removed: Collection[Any] = ()
    ) -> None:
        """Set and remove attributes of `state`."""
        attributes = self.by_node.setdefault(state, {})
        _apply_write(attributes, updates, removed)
        if not attributes:
            del self.by_node[state]

    def write_edge(
        self, edge: Edge, key_limit: int, updates: Mapping[Any, Any], removed: Collection[Any] = ()
    ) -> None:
        """Set and remove attributes of a current edge. All current keys are below `key_limit`."""
        key = edge[2]
        if key not in self._bound:
            self._bound[key] = _make_record(edge, key_limit, {})
        _apply_write(self._bound[key].attributes, updates, removed)
        if not self._bound[key].attributes:
            del self._bound[key]

    def write_replaced_edge(self, edge: Edge, updates: Mapping[Any, Any]) -> None:
        """Set attributes of an edge that the graph no longer has, for its replacement."""
        if updates:
            self._unbound.append(_make_record(edge, 0, dict(updates)))

    def bind_edges(self, edges: EdgeArrays, states: KeyIndex, generation: int) -> None:
        """Attach the attributes to the current `edges`, moving those of replaced edges."""
        self._update_generation(generation)
        if not self._bound and not self._unbound:
            return
        keys = np.fromiter(self._bound, np.intp, len(self._bound))
        is_present = np.isin(keys, edges.keys)
        self._unbound += map(self._bound.pop, keys[~is_present].tolist())
        if self._unbound:
            self._match_replacements(edges, states)
        key_limit = int(edges.keys.max(initial=0)) + 1
        for record in self._bound.values():
            record.min_replacement_key = key_limit

    def map_states(self, make_state_key: Callable[[Any], Hashable]) -> None:
        """Move the attributes to the aggregated states `make_state_key(state)`."""
        by_node, self.by_node = self.by_node, {}
        for state, attributes in by_node.items():
            self.write_node(make_state_key(state), attributes)
        for record in [*self._bound.values(), *self._unbound]:
            record.transition = record.transition._replace(
                state=make_state_key(record.transition.state),
                next_state=make_state_key(record.transition.next_state),
            )

    def copy(self) -> Self:
        """Return a copy that shares only the attribute values."""
        result = type(self)()
        result.by_node = {state: dict(attributes) for state, attributes in self.by_node.items()}
        result.generation = self.generation
        result._bound = {  # noqa: SLF001
            key: replace(record, attributes=dict(record.attributes))
            for key, record in self._bound.items()
        }
        return result

    def state_dict(self, generation: int) -> dict[str, Any]:
        """Return the attributes as a JSON document.

        Raises:
            InputError: A value is not plain data.
        """
        self._update_generation(generation)
        return {
            "nodes": [
                [encode_value(state), encode_attributes(attributes, f"node {state!r}")]
                for state, attributes in self.by_node.items()
            ],
            "edges": [
                {
                    "transition": encode_value(tuple(record.transition)),
                    "value": record.value,
                    "key": record.key,
                    "min_replacement_key": record.min_replacement_key,
                    "attributes": encode_attributes(record.attributes, f"edge {record.key}"),
                }
                for record in [*self._bound.values(), *self._unbound]
            ],
        }

    def load_state_dict(self, document: Mapping[str, Any], generation: int) -> None:
        """Replace the attributes by those that `state_dict` returned."""
        self.by_node = {decode_value(key): decode_value(data) for key, data in document["nodes"]}
        self.generation = generation
        self._bound = {}
        self._unbound = [
            _EdgeRecord(
                transition=_Transition(*decode_value(record["transition"])),
                value=tuple(record["value"]),
                key=record["key"],
                min_replacement_key=record["min_replacement_key"],
                attributes=decode_value(record["attributes"]),
            )
            for record in document["edges"]
        ]

    def _update_generation(self, generation: int) -> None:
        if generation != self.generation:
            self.generation = generation
            self._unbound += self._bound.values()
            self._bound = {}
            for record in self._unbound:
                record.min_replacement_key = 0

    def _match_replacements(self, edges: EdgeArrays, states: KeyIndex) -> None:
        records: defaultdict[_Transition, list[_EdgeRecord]] = defaultdict(list)
        endpoint_codes = []
        for record in self._unbound:
            records[record.transition].append(record)
            source = states.index_by_key.get(record.transition.state)
            target = states.index_by_key.get(record.transition.next_state)
            if source is not None and target is not None:
                endpoint_codes.append(source * len(states) + target)
        edge_codes = edges.sources.astype(np.int64) * len(states) + edges.targets
        candidates: defaultdict[_Transition, list[Edge]] = defaultdict(list)
        candidate_rows = np.flatnonzero(np.isin(edge_codes, endpoint_codes))
        for edge in edges.iterate_rows(candidate_rows):
            if edge[2] not in self._bound and _get_transition(edge) in records:
                candidates[_get_transition(edge)].append(edge)
        matched = set()
        for transition, replacements in candidates.items():
            for record, edge in _assign_closest(records[transition], replacements):
                record.key = edge[2]
                record.value = edge[3].get("value", ())
                self._bound[record.key] = record
                matched.add(record)
        self._unbound = [record for record in self._unbound if record not in matched]


def encode_attributes(attributes: Mapping[Any, Any], owner: str) -> Any:
    """Encode user attributes as JSON. An error names the attribute and its `owner`."""
    pairs = []
    for name, value in attributes.items():
        try:
            pairs.append(encode_value((name, value)))
        except InputError as error:
            raise InputError(
                f"The attribute {name!r} of the {owner} cannot be saved. {error}"
            ) from None
    return {"dict": pairs}


def _assign_closest(
    records: list[_EdgeRecord], edges: list[Edge]
) -> list[tuple[_EdgeRecord, Edge]]:
    """Match records to edges one to one, minimizing the total distance between their values."""
    keys = np.array([edge[2] for edge in edges])
    values = np.array([edge[3].get("value", ()) for edge in edges], float)
    old_values = np.array([record.value for record in records], float)
    is_same_key = keys == np.array([record.key for record in records])[:, None]
    is_newer = keys >= np.array([record.min_replacement_key for record in records])[:, None]
    is_allowed = is_same_key | is_newer
    differences = old_values[:, None] - values[None]
    # Unlike the plain distance, its square root never trades an exact match for two near ones.
    cost = np.sqrt(np.linalg.norm(differences, axis=2))
    cost[is_same_key & (cost == 0)] = -1
    cost[~is_allowed] = (cost.max() + 2) * len(records)
    rows, columns = linear_sum_assignment(cost)
    return [
        (records[row], edges[column])
        for row, column in zip(rows, columns, strict=True)
        if is_allowed[row, column]
    ]


def _get_transition(edge: Edge) -> _Transition:
    state, next_state, _, attributes = edge
    return _Transition(state, attributes["action"], next_state, attributes["terminated"])


def _make_record(edge: Edge, min_replacement_key: int, attributes: dict[Any, Any]) -> _EdgeRecord:
    value = edge[3].get("value", ())
    return _EdgeRecord(_get_transition(edge), value, edge[2], min_replacement_key, attributes)


def _apply_write(
    attributes: dict[Any, Any], updates: Mapping[Any, Any], removed: Collection[Any]
) -> None:
    attributes.update(updates)
    for name in removed:
        attributes.pop(name, None)
