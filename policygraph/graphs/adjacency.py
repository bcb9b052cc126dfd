"""NetworkX's nested dictionaries, built from edge arrays one node at a time."""

import contextlib
import gc
from collections.abc import (
    Callable,
    Hashable,
    ItemsView,
    Iterable,
    Iterator,
    Mapping,
    ValuesView,
)
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from policygraph.graphs.live_mappings import AttributeDict, AttributeWriter
from policygraph.mdp.indexing import KeyIndex
from policygraph.utils.arrays import IntArray, RaggedArray

type Edge = tuple[Hashable, Hashable, int, dict[str, Any]]
"""An edge as (state, next state, key, attributes)."""

type Neighbors = dict[Hashable, dict[int, dict[str, Any]]]

_EDGES_PER_BATCH = 50_000
# Building nodes one by one has a fixed NumPy overhead. Once an algorithm has read this many and
# this fraction of them, it probably reads all, and one pass is faster.
_MIN_SINGLE_BUILD_COUNT = 64
_MAX_SINGLE_BUILD_FRACTION = 0.1


class EdgeArrays(NamedTuple):
    """The edges of a graph at one revision, one row each.

    Attributes:
        keys: The NetworkX key of each edge, ascending.
        sources: The state index that each edge leaves.
        targets: The state index that each edge enters.
        describe: Yields the edges in the given rows.
    """

    keys: IntArray
    sources: IntArray
    targets: IntArray
    describe: Callable[[IntArray], Iterator[Edge]]

    def iterate_rows(self, rows: IntArray) -> Iterator[Edge]:
        """Yield the edges in `rows`, in batches that bound the temporary memory."""
        for start in range(0, len(rows), _EDGES_PER_BATCH):
            yield from self.describe(rows[start : start + _EDGES_PER_BATCH])


class LazyStateMapping[V](Mapping[Hashable, V]):
    """A mapping from every state whose values are built on first access.

    Args:
        states: The keys.
        build_values: Returns the values of a list of state indices.
    """

    def __init__(self, states: KeyIndex, build_values: Callable[[list[int]], Iterable[V]]) -> None:
        self._states = states
        self._build_values = build_values
        self._values: dict[Hashable, V] = {}
        self._is_complete = False

    def __getitem__(self, key: Hashable) -> V:
        if key not in self._values:
            state = self._states.index_by_key[key]
            limit = max(_MIN_SINGLE_BUILD_COUNT, _MAX_SINGLE_BUILD_FRACTION * len(self._states))
            if len(self._values) >= limit:
                return self._build_all()[key]
            (self._values[key],) = self._build_values([state])
        return self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._states.index_by_key

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._states.keys)

    def __len__(self) -> int:
        return len(self._states)

    def items(self) -> ItemsView[Hashable, V]:
        return self._build_all().items()

    def values(self) -> ValuesView[V]:
        return self._build_all().values()

    def _build_all(self) -> dict[Hashable, V]:
        keys = self._states.keys
        if not self._is_complete or len(self._values) < len(keys):
            values = dict(self._values)
            missing = [state for state, key in enumerate(keys) if key not in values]
            with _pause_garbage_collection():
                for state, value in zip(missing, self._build_values(missing), strict=True):
                    values[keys[state]] = value
            self._values = {key: values[key] for key in keys}
            self._is_complete = True
        return self._values


class Adjacency:
    """The successor and predecessor mappings of one revision of a graph.

    Args:
        states: The nodes.
        edges: The edges.
        user_attributes: Returns the user attributes of an edge key, or None.
        writer: Receives the writes to an edge's attributes.
    """

    def __init__(
        self,
        states: KeyIndex,
        edges: EdgeArrays,
        user_attributes: Callable[[int], Mapping[Any, Any] | None],
        writer: AttributeWriter,
    ) -> None:
        self.edges = edges
        self._states = states
        self._get_user_attributes = user_attributes
        self._writer = writer
        self.successors = LazyStateMapping(states, self._build_successors)
        self.predecessors = LazyStateMapping(states, self._build_predecessors)

    @cached_property
    def _rows_by_source(self) -> RaggedArray:
        return RaggedArray(len(self._states), self.edges.sources, np.arange(len(self.edges.keys)))

    @cached_property
    def _sources_by_target(self) -> RaggedArray:
        return RaggedArray(len(self._states), self.edges.targets, self.edges.sources)

    def _build_successors(self, states: list[int]) -> Iterable[Neighbors]:
        self._rows_by_source.ensure_group_count(len(self._states))
        rows, _ = self._rows_by_source.take(np.array(states, np.intp))
        successors: dict[Hashable, Neighbors] = {self._states.keys[state]: {} for state in states}
        # This runs once per edge, so `make_attribute_dict` is inlined.
        for source, target, key, values in self.edges.iterate_rows(rows):
            if user_values := self._get_user_attributes(key):
                values.update(user_values)
            attributes = AttributeDict(values)
            attributes.writer = self._writer
            attributes.identity = source, target, key
            neighbors = successors[source]
            if target not in neighbors:
                neighbors[target] = {}
            neighbors[target][key] = attributes
        return successors.values()

    def _build_predecessors(self, states: list[int]) -> Iterator[Neighbors]:
        # Both directions must share their attribute dicts, so these come from the successors.
        self._sources_by_target.ensure_group_count(len(self._states))
        keys = self._states.keys
        for state in states:
            sources = dict.fromkeys(self._sources_by_target[state].tolist())
            yield {keys[source]: self.successors[keys[source]][keys[state]] for source in sources}


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Allocating a dict per edge triggers collections that free nothing, in a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
