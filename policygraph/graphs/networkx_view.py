"""A `networkx.MultiDiGraph` whose nodes and edges are read from arrays on demand."""

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, cast

import networkx as nx

from policygraph.graphs.adjacency import Adjacency, Edge, EdgeArrays, LazyStateMapping
from policygraph.graphs.errors import ReadOnlyGraphError
from policygraph.graphs.live_mappings import (
    AttributeDict,
    LiveMapping,
    MappingName,
    make_attribute_dict,
)
from policygraph.graphs.user_attributes import UserAttributes
from policygraph.mdp.model import Model

if TYPE_CHECKING:
    _MultiDiGraph = nx.MultiDiGraph[Any]
else:
    _MultiDiGraph = nx.MultiDiGraph

NODE_ATTRIBUTES = ("start",)
"""The names of the built-in node attributes."""

_DRAFT_FIELDS = {"nodes": "_node", "successors": "_succ", "predecessors": "_pred"}


def _delegate_to_draft(name: str) -> Any:
    """Return a NetworkX mutator that is applied to the graph's draft."""

    @functools.wraps(getattr(nx.MultiDiGraph, name))
    def mutate(self: ArrayBackedGraph, *args: Any, **kwargs: Any) -> Any:
        self.begin_structural_edit()
        return getattr(self._draft, name)(*args, **kwargs)

    return mutate


class ArrayBackedGraph(_MultiDiGraph):
    """A graph over a model's states, whose subclass supplies the edges as arrays.

    Learning writes arrays and calls `mark_changed`. A node's dictionaries are built when that node
    is read, and NetworkX views stay current. A graph is in one of three modes:

    - *Array-backed*: the arrays hold the structure, and `user_attributes` the rest.
    - *Draft*: after a NetworkX mutator, an ordinary `MultiDiGraph` holds everything.
    - *View*: NetworkX has pointed the mappings at those of another graph, `_graph`.

    Attributes:
        frozen: Whether NetworkX mutators raise an error, as `nx.is_frozen` reports.
        before_read: Brings the arrays up to date before edges are read.
        has_lazy_nodes: Whether `before_read` must also run before nodes are read.
        user_attributes: The node and edge attributes that are not built in.
    """

    edge_attribute_names: ClassVar[tuple[str, ...]]
    """The names of the built-in edge attributes."""

    _graph: ArrayBackedGraph | None = None

    def __init__(self, model: Model, *, frozen: bool) -> None:
        super().__init__()
        self.frozen = frozen
        self.before_read: Callable[[], object] | None = None
        self.has_lazy_nodes = False
        self.user_attributes = UserAttributes()
        self._model = model
        self._revision = 0
        self._generation = 0
        self._is_updating = False
        self._draft: nx.MultiDiGraph[Any] | None = None
        self._cache: dict[str, Any] = {}
        self._node = LiveMapping(self, "nodes")
        self._succ = LiveMapping(self, "successors")
        self._pred = LiveMapping(self, "predecessors")

    add_node = _delegate_to_draft("add_node")
    add_nodes_from = _delegate_to_draft("add_nodes_from")
    remove_node = _delegate_to_draft("remove_node")
    remove_nodes_from = _delegate_to_draft("remove_nodes_from")
    add_edge = _delegate_to_draft("add_edge")
    add_edges_from = _delegate_to_draft("add_edges_from")
    remove_edge = _delegate_to_draft("remove_edge")
    remove_edges_from = _delegate_to_draft("remove_edges_from")
    clear_edges = _delegate_to_draft("clear_edges")

    def clear(self) -> None:
        """Remove all nodes, edges and graph attributes."""
        self.remove_nodes_from(list(self))
        self.graph.clear()

    @property
    def is_array_backed(self) -> bool:
        """Whether the arrays hold the structure, so that this is neither a draft nor a view."""
        return self._draft is None and self._graph is None

    @property
    def revision(self) -> int:
        """A counter that changes whenever a node, an edge or an attribute may have changed."""
        return self._revision if self._graph is None else self._graph.revision

    def mark_changed(self) -> None:
        """Discard everything derived from the arrays or the model."""
        self._revision += 1
        self._cache.clear()
        vars(self)["__networkx_cache__"].clear()

    def update_arrays(self) -> None:
        """Run `before_read`, unless the graph is being changed right now."""
        if self._graph is not None:
            self._graph.update_arrays()
        elif self.before_read is not None and not self._is_updating:
            self._is_updating = True
            try:
                self.before_read()
            finally:
                self._is_updating = False

    def get_edge_arrays(self) -> EdgeArrays:
        """Return the current edges of an array-backed graph, and bind `user_attributes` to them."""
        return self._get_adjacency().edges

    def get_start_probabilities(self) -> dict[Hashable, float]:
        """Return the probability of each state in which an episode can start."""
        if not self.is_array_backed:
            starts = self.nodes(data="start", default=0)
            return {state: probability for state, probability in starts if probability}
        if self.has_lazy_nodes:
            self._get_adjacency()
        if not self._model.start_states:
            return {}
        start = self._model.get_start_distribution()
        keys = self._model.state_action_index.states.keys
        pairs = zip(start.states.tolist(), start.probability.tolist(), strict=True)
        return {keys[state]: probability for state, probability in pairs}

    def iterate_edges(self) -> Iterable[Edge]:
        """Return the edges as (state, next state, key, attributes)."""
        return cast("Iterable[Edge]", self.edges(keys=True, data=True))

    def number_of_edges(self, u: Any = None, v: Any = None) -> int:
        if u is None and self.is_array_backed:
            return len(self.get_edge_arrays().keys)
        return super().number_of_edges(u, v)

    def get_mapping(self, name: MappingName) -> Any:
        """Return the current contents of the node, successor or predecessor mapping."""
        if self._draft is not None:
            return getattr(self._draft, _DRAFT_FIELDS[name])
        if name != "nodes":
            return getattr(self._get_adjacency(), name)
        if "nodes" not in self._cache:
            build_nodes = functools.partial(self._build_nodes, self.get_start_probabilities())
            states = self._model.state_action_index.states
            self._cache["nodes"] = LazyStateMapping(states, build_nodes)
        return self._cache["nodes"]

    def begin_structural_edit(self) -> None:
        """Switch to a draft that NetworkX can mutate.

        Raises:
            ReadOnlyGraphError: The graph is frozen.
        """
        if self.frozen:
            raise ReadOnlyGraphError(
                "The nodes, edges and built-in attributes of a learner's graph are read-only, "
                "since learning maintains them. Edit graph.copy() instead."
            )
        if self._draft is None:
            self._draft = self._create_draft(self)
        self.mark_changed()

    def __getstate__(self) -> dict[str, Any]:
        draft: Any = None if self._draft is None else nx.MultiDiGraph(self._draft)
        return vars(self) | {"_draft": draft, "_cache": {}, "__networkx_cache__": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._draft is not None:
            self._draft = self._create_draft(self._draft)

    def _build_edge_arrays(self) -> EdgeArrays:
        raise NotImplementedError

    def _replace_model(self, model: Model) -> None:
        """Switch to `model`, whose states may aggregate the current ones."""
        make_state_key = model.state_action_index.make_state_key
        if make_state_key is not self._model.state_action_index.make_state_key:
            self.user_attributes.map_states(make_state_key)
        self._model = model

    def _get_adjacency(self) -> Adjacency:
        adjacency: Adjacency | None = self._cache.get("adjacency")
        if adjacency is None:
            self.update_arrays()
            edges = self._build_edge_arrays()
            states = self._model.state_action_index.states
            self.user_attributes.bind_edges(edges, states, self._generation)
            writer = functools.partial(self._write_edge_attributes, self._generation)
            adjacency = Adjacency(states, edges, self.user_attributes.get_edge, writer)
            self._cache["adjacency"] = adjacency
        return adjacency

    def _build_nodes(
        self, start_probabilities: Mapping[Hashable, float], states: list[int]
    ) -> Iterator[AttributeDict]:
        keys = self._model.state_action_index.states.keys
        writer = self._write_node_attributes
        for state in states:
            key = keys[state]
            values = {"start": start_probabilities.get(key, 0.0)}
            values.update(self.user_attributes.by_node.get(key, ()))
            yield make_attribute_dict(writer, key, values)

    def _create_draft(self, source: nx.MultiDiGraph[Any]) -> nx.MultiDiGraph[Any]:
        draft: Any = nx.MultiDiGraph()
        draft.node_attr_dict_factory = draft.edge_attr_dict_factory = functools.partial(
            make_attribute_dict, self._write_draft_attributes
        )
        draft.add_nodes_from(source.nodes(data=True))
        draft.add_edges_from(source.edges(keys=True, data=True))
        return cast("nx.MultiDiGraph[Any]", draft)

    def _write_draft_attributes(
        self, attributes: AttributeDict, updates: Mapping[Any, Any], removed: Collection[Any]
    ) -> None:
        attributes.apply_write(updates, removed)
        self._revision += 1

    def _write_node_attributes(
        self, attributes: AttributeDict, updates: Mapping[Any, Any], removed: Collection[Any]
    ) -> None:
        if any(name in NODE_ATTRIBUTES for name in [*updates, *removed]):
            self.begin_structural_edit()
        if self._draft is None:
            self.user_attributes.write_node(attributes.identity, updates, removed)
        self._finish_write(attributes, self._node.get(attributes.identity), updates, removed)

    def _write_edge_attributes(
        self,
        generation: int,
        attributes: AttributeDict,
        updates: Mapping[Any, Any],
        removed: Collection[Any],
    ) -> None:
        if any(name in self.edge_attribute_names for name in [*updates, *removed]):
            self.begin_structural_edit()
        source, target, key = attributes.identity
        current = self.get_mapping("successors").get(source, {}).get(target, {}).get(key)
        if generation != self._generation:
            current = None
        if self._draft is None:
            edge = (source, target, key, attributes)
            if current is None:
                self.user_attributes.write_replaced_edge(edge, updates)
                self._cache.clear()
            else:
                key_limit = int(self.get_edge_arrays().keys[-1]) + 1
                self.user_attributes.write_edge(edge, key_limit, updates, removed)
        self._finish_write(attributes, current, updates, removed)

    def _finish_write(
        self,
        attributes: AttributeDict,
        current: AttributeDict | None,
        updates: Mapping[Any, Any],
        removed: Collection[Any],
    ) -> None:
        """Apply a write to a dict that may be from an earlier revision, and to the current one."""
        attributes.apply_write(updates, removed)
        if current is not None and current is not attributes:
            current.apply_write(updates, removed)
        self._revision += 1
