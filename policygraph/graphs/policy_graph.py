"""The policy graph: a NetworkX graph over an `EntryStore`, with its operations on public keys."""

# Copies and views read the private fields of the graph that they derive from.
# ruff: noqa: SLF001

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import networkx as nx
import numpy as np

from policygraph.errors import InputError
from policygraph.graphs import editing, segments, serialization
from policygraph.graphs.adjacency import EdgeArrays
from policygraph.graphs.database.limits import DEFAULT_MEMORY_LIMIT, DEFAULT_TIMEOUT
from policygraph.graphs.entry_model import EntryModel, copy_model, parse_start_distribution
from policygraph.graphs.entry_store import EDGE_ATTRIBUTES, EntryStore
from policygraph.graphs.errors import ReadOnlyGraphError
from policygraph.graphs.networkx_import import import_graph
from policygraph.graphs.networkx_view import ArrayBackedGraph
from policygraph.graphs.notebook import NotebookDisplay
from policygraph.graphs.segments import Cycle, EntryKey, OutcomeKey, Segment
from policygraph.graphs.steps import Outcome
from policygraph.graphs.validation import validate_edges
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.model import Model
from policygraph.mdp.task import Task
from policygraph.storage.checkpoint import Checkpoint, write_checkpoint
from policygraph.utils.arrays import EMPTY_IDS, IntArray
from policygraph.utils.files import AnyPath
from policygraph.utils.keys import make_key
from policygraph.utils.validation import require_bool, require_objective_names
lazy from policygraph.engine.entry_front import build_entry_front
lazy from policygraph.engine.estimation.edge_evidence import EdgeEvidence
lazy from policygraph.engine.front import Front
lazy from policygraph.graphs.database.dataset import Dataset
lazy from policygraph.graphs.database.graph_query import query_graph
lazy from policygraph.graphs.export.graphml import convert_to_networkx, write_graphml
lazy from policygraph.graphs.export.graphml_import import is_exported_graph, restore_exported_graph

type StepArgument = tuple[Any, Any, Iterable[Outcome]]
"""A step as (state, action, outcomes)."""


class Operation(NamedTuple):
    """One change of a graph, as its listeners receive it.

    Attributes:
        name: `extend`, `link`, `close_cycle`, `split`, `reconnect` or `prune`; or `clear` when
            the graph has replaced its whole `EntryStore`, so that earlier ids are invalid.
        entry_ids: The entries that it added, recolored or pruned.
        related_ids: For `reconnect` the replaced entries; for `split` those after the cuts.
    """

    name: str
    entry_ids: IntArray
    related_ids: IntArray = EMPTY_IDS


class PolicyGraph(ArrayBackedGraph, NotebookDisplay):
    """A set of policies as a `networkx.MultiDiGraph` with colored edges. See docs/graph.md.

    A node is a state. An *entry*, whose *key* is (state, action, color), has one edge for each
    outcome. A pruned entry keeps its edges while a live entry leads to it, so no link dangles.

    A learner's graph is read-only, apart from user attributes. Any other graph is editable. An
    edit that would break an invariant raises an `InputError` and changes nothing.

    Args:
        incoming_graph_data: Nodes and edges, as for `networkx.MultiDiGraph`.
        objectives: The objective names; by default they are numbered.
        stationary: Whether each policy must take one action per state.
        continuing: Whether the task never ends, which allows cycles.
        gamma: The discount factor.
        model: For a learner's graph, the model whose states are the nodes.
        task: For a learner's graph, replaces `stationary`, `continuing` and `gamma`.
        **attributes: Graph attributes.

    Attributes:
        counts: The number of entries that each operation has touched, and of length mismatches.
        listeners: Called with the graph and each `Operation`, once it is complete.
        is_editable: False for a learner's graph.
        read_front: Returns the front whose policies are the `Policy` nodes of `query`.
        read_evidence: In a learner's graph, returns the result of `get_evidence`.
        query_dataset: The revision and tables of the last query, guarded by `query_lock`.

    Example:
        >>> graph = PolicyGraph(objectives=["treasure", "time"])
        >>> dig = graph.extend("island", "dig", [Outcome("home", (5, -1), terminated=True)])
        >>> graph.extend("port", "sail", [Outcome("island", (0, -2), successor=dig)])
        ('port', 'sail', 1)
        >>> graph.front("port").values
        array([[ 5., -3.]])
    """

    edge_attribute_names = EDGE_ATTRIBUTES

    def __init__(
        self,
        incoming_graph_data: Any = None,
        *,
        objectives: Sequence[str] | None = None,
        stationary: bool | None = None,
        continuing: bool | None = None,
        gamma: float | None = None,
        model: Model | None = None,
        task: Task | None = None,
        **attributes: Any,
    ) -> None:
        self.is_editable = model is None
        if model is None:
            names = () if objectives is None else require_objective_names(objectives)
            self._entries = EntryStore(StateActionIndex(objectives=names))
            model = EntryModel(self._entries)
        else:
            self._entries = EntryStore(model.state_action_index)
        super().__init__(model, frozen=not self.is_editable)
        self.counts: Counter[str] = Counter()
        self.listeners: list[Callable[[PolicyGraph, Operation], None]] = []
        self.read_front: Callable[[], Front] | None = None
        self.read_evidence: Callable[[], EdgeEvidence | None] | None = None
        self._evidence: EdgeEvidence | None = None
        self.query_lock = threading.Lock()
        self.query_dataset: tuple[int, Dataset] | None = None
        self._imported: tuple[int, PolicyGraph] | None = None
        options = {"stationary": stationary, "continuing": continuing, "gamma": gamma}
        options = {name: value for name, value in options.items() if value is not None}
        if task is not None or options or objectives is not None or not self.is_editable:
            self.task = task or _parse_task(options)
            self._copy_task_attributes()
        if incoming_graph_data is not None:
            nx.to_networkx_graph(incoming_graph_data, create_using=self)
        self.graph.update(attributes)

    @classmethod
    def from_networkx(cls, graph: nx.MultiDiGraph[Any]) -> PolicyGraph:
        """Validate a graph that has the built-in edge attributes, and return an editable copy.

        Its graph attributes `objectives`, `stationary`, `continuing`, `gamma` and `horizon` are
        used. NetworkX does not record pruning, so every entry of a plain graph is live. `graph`
        may also be the result of `to_networkx`, or of `nx.read_graphml` on an exported file.

        Raises:
            InputError: `graph` is not a directed NetworkX graph.
            InvalidGraphError: It breaks an invariant.
        """
        if not isinstance(graph, nx.DiGraph):
            raise InputError(f"graph must be a networkx.MultiDiGraph, got {type(graph).__name__}.")
        if is_exported_graph(graph):
            graph = restore_exported_graph(graph)
        result = graph.copy() if isinstance(graph, PolicyGraph) else cls(graph)
        result.validate()
        result._begin_edit()
        return result

    # Configuration

    @cached_property
    def task(self) -> Task:
        """The frozen configuration. `graph.graph` has a copy for export, which nothing reads."""
        # NetworkX creates views and copies without arguments, and then fills them.
        return self._graph.task if isinstance(self._graph, PolicyGraph) else _parse_task(self.graph)

    @property
    def objectives(self) -> tuple[str, ...]:
        """The objective names."""
        if isinstance(self._graph, PolicyGraph):
            return self._graph.objectives
        names = self._model.state_action_index.objectives
        return names if names or self._draft is None else tuple(self.graph.get("objectives", ()))

    @property
    def entries(self) -> EntryStore:
        """The arrays behind the edges."""
        if self._draft is None and self._graph is None:
            return self._entries
        return self.resolve_arrays()._entries

    @property
    def model(self) -> Model:
        """The model whose states are the nodes."""
        return self.resolve_arrays()._model

    @property
    def generation(self) -> int:
        """The number of times that the `EntryStore` was replaced."""
        return self._generation

    @property
    def horizon(self) -> int | None:
        """The step at which episodes are truncated, if there is one."""
        limits = (
            self.task.max_length,
            self.task.time_limit,
            self._get_base_graph()._model.time_limit,
        )
        return None if self.task.continuing else min(filter(None, limits), default=None)

    def get_task_attributes(self) -> dict[str, Any]:
        """Return the built-in graph attributes."""
        return {
            "gamma": self.task.gamma,
            "continuing": self.task.continuing,
            "stationary": self.task.stationary,
            "horizon": self.horizon,
            "objectives": self.objectives,
        }

    # Operations on keys

    def extend(self, state: Any, action: Any, outcomes: Iterable[Outcome]) -> EntryKey:
        """Add an entry that takes `action` in `state` and then follows each outcome's successor.

        In a stationary graph, the first extension of an entry joins its segment and color.

        Returns:
            The key of the new entry.
        """
        self._begin_edit()
        return editing.extend_entry(self, state, action, outcomes)

    def prune(self, key: EntryKey) -> None:
        """Retire a live entry, so that it is neither offered nor extended."""
        self._begin_edit()
        editing.prune_entry(self, key)

    def split(self, key: EntryKey) -> EntryKey | None:
        """Cut the segment of `key` before it, and give the earlier part, its head, a new color.

        Returns:
            The new key of the head's first entry, or None if no live entry precedes `key` in its
            segment.
        """
        self._begin_edit()
        return editing.split_segment(self, key)

    def reconnect(self, key: EntryKey, onto: EntryKey) -> EntryKey:
        """Replace a head by entries that take the same steps and then continue with `onto`.

        Args:
            key: An entry of the head, whose segment must lead to the state of `onto`. Or the entry
                that `onto` supersedes in that state: every head that leads to it is then replaced.
            onto: A live entry.

        Returns:
            The key of the first entry of the new head; with several heads, of the oldest.
        """
        self._begin_edit()
        return editing.reconnect_prefixes(self, key, onto)

    def suffix_at(self, key: EntryKey, state: Any) -> EntryKey | None:
        """The suffix test: return the first entry at `state` that `key` leads to, or None.

        If there is one, a step from `state` onto `key` closes a cycle.
        """
        self.update_arrays()
        return editing.find_suffix(self.entries, key, state)

    def close_cycle(self, steps: Iterable[StepArgument]) -> list[EntryKey]:
        """Add a cycle under one new color. The graph must be continuing.

        Args:
            steps: One (state, action, outcomes) for each state of the cycle. Every outcome leads
                to one of these states, and has no successor.

        Returns:
            The key of each step; the existing keys if the graph already has this cycle.
        """
        self._begin_edit()
        return editing.close_cycle(self, steps)

    def link(self, steps: Iterable[StepArgument]) -> list[EntryKey]:
        """Add entries that may loop before they end, as when an action is retried.

        Args:
            steps: One (state, action, outcomes) for each state of the loop. An outcome terminates,
                has a successor, or leads to the state of a step.

        Returns:
            The key of each step.
        """
        self._begin_edit()
        return editing.link_steps(self, steps)

    def set_start(self, start: Any) -> None:
        """Set the `start` attribute of the nodes from a state, or a dict of state probabilities."""
        self._begin_edit()
        if isinstance(self._model, EntryModel):
            self._model.start_weights = parse_start_distribution(self._entries, start)
        self.mark_changed()

    def validate(self) -> None:
        """Check that links resolve, values and lengths add up, and each segment has one color.

        Raises:
            InvalidGraphError: An invariant is broken.
        """
        validate_edges(self.iterate_edges(), self.task.gamma)

    # Reading

    def front(self, state: Any = None) -> Front:
        """Return runnable policies for the non-dominated live entries at `state`.

        If `is_contradicted`, a learner's graph returns the measured front of its start instead.

        Args:
            state: A node; by default the graph's only start state.

        Raises:
            UnknownStateError: `state` is not a node.
            InvalidGraphError: NetworkX mutators have broken an invariant.
            InputError: `is_contradicted`, and no measured front belongs to `state`.
        """
        self.update_arrays()
        if not self.is_array_backed:
            self.validate()
        start_states = self.get_start_states()
        is_start = state is None or (
            len(start_states) == 1 and self.find_state(state) == self.find_state(start_states[0])
        )
        if is_start and self.read_front is not None and self.is_contradicted:
            return self.read_front()
        if state is None:
            if len(start_states) != 1:
                raise InputError(
                    f"The graph has {len(start_states)} start states. Give one: graph.front(state)."
                )
            state = start_states[0]
        return build_entry_front(self.resolve_arrays(), self.find_state(state))

    def q_table(self) -> dict[EntryKey, tuple[float, ...]]:
        """Return the TD paper's Q-table, from (state, action, color) to the return."""
        return segments.build_q_table(self.iterate_edges())

    def transition_table(self) -> dict[OutcomeKey, tuple[Hashable, int]]:
        """Return the Policy Transition Table, from a key and next state to (action, color)."""
        return segments.build_transition_table(self.iterate_edges())

    def segment_map(self) -> dict[EntryKey, dict[float, int]]:
        """Return the Stationary Segments Mapping: each entry's colors, by remaining length."""
        return segments.build_segment_map(self.iterate_edges())

    def segments(self) -> list[Segment]:
        """Return the segments that are not cycles, sorted by color."""
        parts = segments.group_segments(self.iterate_edges(), self.objectives)
        return [part for part in parts if not isinstance(part, Cycle)]

    def cycles(self) -> list[Cycle]:
        """Return the cycles, sorted by color."""
        edges = (edge for edge in self.iterate_edges() if edge[3]["kind"] == "cycle")
        parts = segments.group_segments(edges, self.objectives)
        return [part for part in parts if isinstance(part, Cycle)]

    def query(
        self,
        cypher: str,
        parameters: Mapping[str, Any] | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        memory_limit: int = DEFAULT_MEMORY_LIMIT,
    ) -> list[dict[str, Any]]:
        """Run a Cypher statement and return a dict for each row. docs/queries.md has the schema.

        Args:
            cypher: One statement, which may only read.
            parameters: The value of each `$name`.
            timeout: The seconds that the whole call may take.
            memory_limit: The bytes that the process of the query may use.

        Raises:
            QueryError: The statement is invalid, has side effects, or exceeds a limit.
        """
        return query_graph(self, cypher, parameters, timeout, memory_limit)

    def get_start_states(self) -> list[Hashable]:
        """Return the states in which an episode can start, the most probable first."""
        probabilities = self.get_start_probabilities()
        return sorted(probabilities, key=probabilities.__getitem__, reverse=True)

    def is_restart(self, state: Hashable, action: Hashable, next_state: Hashable) -> bool:
        """Return whether this step of a continuing task terminates and teleports to the start."""
        if isinstance(self._graph, PolicyGraph):
            return self._graph.is_restart(state, action, next_state)
        if self.is_editable or not self.task.continuing:
            return False
        model = self._model
        states = model.state_action_index.states.index_by_key
        action_index = model.state_action_index.actions.index_by_key[action]
        return (
            states[next_state] in model.start_states
            and action_index in model.get_tried_actions(states[state])
            and any(ends for _, ends in model.get_successors(states[state], action_index))
        )

    def find_state(self, state: Any) -> int:
        """Return the index of a node or an observation, or raise `UnknownStateError`."""
        index = self.model.state_action_index
        state_index = index.states.index_by_key.get(make_key(state))
        return index.find_state(state) if state_index is None else state_index

    def get_reachable_entry_ids(self) -> IntArray:
        """Return the ids of the entries that have edges, after bringing the graph up to date."""
        self.update_arrays()
        return self.entries.find_visible()

    # Copies and files

    def copy(self, as_view: bool = False) -> Any:
        """Return an editable copy that further learning does not change, or a read-only view."""
        if as_view:
            return super().copy(as_view=True)
        result = PolicyGraph(objectives=self.objectives or None, task=self.task)
        if self.is_array_backed:
            self.get_edge_arrays()
            result._adopt_arrays(copy_model(self._model, self._entries), self)
            result._evidence = self.get_evidence()
        else:
            base = self._get_base_graph()
            result._adopt_arrays(copy_model(base._model, base._entries), PolicyGraph())
            result._evidence = base.get_evidence()
            result._draft = result._create_draft(self)
        result.counts = self.counts.copy()
        result.graph.update(self.graph | self.get_task_attributes())
        return result

    def to_networkx(self) -> nx.MultiDiGraph[str]:
        """Return a plain graph with scalar attributes, for `nx.write_gexf` and other writers."""
        return convert_to_networkx(self)

    def write_graphml(self, path: AnyPath) -> None:
        """Write GraphML. A node's `label` is its state, and vectors are JSON text."""
        write_graphml(self, path)

    def state_dict(self) -> Checkpoint:
        """Return a checkpoint of the whole graph, to which a learner may add its own keys.

        Raises:
            InputError: A state, an action or an attribute is not plain data.
            InvalidGraphError: NetworkX mutators have broken an invariant.
        """
        if not self.is_array_backed:
            self.validate()
        return serialization.dump_standalone_graph(self.resolve_arrays())

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        """Replace the contents of this editable graph by what `state_dict` returned."""
        self._begin_edit()
        model, self.task = serialization.read_standalone_model(checkpoint)
        self._adopt_arrays(model, PolicyGraph())
        has_evidence = "evidence" in checkpoint.documents
        self._evidence = EdgeEvidence.from_state_dict(checkpoint) if has_evidence else None
        self.counts = Counter(checkpoint.documents["graph"]["counts"])
        serialization.restore_user_attributes(self, checkpoint)

    @classmethod
    def from_state_dict(cls, checkpoint: Checkpoint) -> Self:
        """Return an editable graph with the contents that `state_dict` returned."""
        graph = cls()
        graph.load_state_dict(checkpoint)
        return graph

    def save(self, path: AnyPath) -> None:
        """Write the graph alone to a file, atomically. `pg.load` opens it as an editable graph."""
        write_checkpoint(self.state_dict(), path)

    # The interface of learners and solvers

    def get_evidence(self) -> EdgeEvidence | None:
        """Return the samples behind edges that were learned on a stochastic task, or None."""
        return self._evidence if self.read_evidence is None else self.read_evidence()

    @property
    def is_contradicted(self) -> bool:
        """Whether the learner's episodes have shown that the edges do not predict its returns."""
        evidence = self.get_evidence()
        return evidence is not None and evidence.is_contradicted

    def create_empty(self, **task_changes: Any) -> PolicyGraph:
        """Return a scratch graph over the same model, with `task_changes` applied to the task."""
        return PolicyGraph(model=self._model, task=replace(self.task, **task_changes))

    def clear_entries(self) -> None:
        """Drop every entry. Policies that were handed out keep the old `EntryStore`."""
        self.replace_entries(EntryStore(self._model.state_action_index))

    def rebind(self, model: Model, task: Task | None = None) -> None:
        """Switch to another model, with no entries. Views, listeners and user attributes stay."""
        self._replace_model(model)
        self.read_evidence = None
        if task is not None:
            self.task = task
        self.clear_entries()

    def replace_entries(self, entries: EntryStore) -> None:
        """Switch to another store over the same model, and notify the listeners with `clear`."""
        self._entries = entries
        self._generation += 1
        if isinstance(self._model, EntryModel):
            self._model = EntryModel(entries, self._model.start_weights, self._model.time_limit)
        self._copy_task_attributes()
        self._call_listeners(Operation("clear", EMPTY_IDS))

    def notify_listeners(
        self, name: str, entry_ids: IntArray, related_ids: IntArray = EMPTY_IDS, count: int = 0
    ) -> None:
        """Record a finished operation. It adds `count`, or else its entries, to `counts`."""
        if len(entry_ids):
            self.counts[name] += count or len(entry_ids)
            self._call_listeners(Operation(name, entry_ids, related_ids))

    def resolve_arrays(self) -> PolicyGraph:
        """Return this graph if it is array-backed, or else a cached conversion of its edges."""
        if self.is_array_backed:
            return self
        if self._imported is None or self._imported[0] != self.revision:
            self.update_arrays()
            base = self._get_base_graph()
            model, user_attributes = import_graph(self, self.objectives, base._entries)
            model.time_limit = base._model.time_limit
            imported = PolicyGraph(task=self.task)
            imported._adopt_arrays(model, PolicyGraph())
            if (evidence := base.get_evidence()) is not None:
                indices = model.state_action_index.states.index_by_key
                keys = base._model.state_action_index.states.keys
                imported._evidence = evidence.reindex_states(
                    np.array([indices.get(key, -1) for key in keys], np.intp)
                )
            user_attributes.generation = imported.generation
            imported.user_attributes = user_attributes
            imported.counts = self.counts
            imported.graph.update(self.graph | imported.get_task_attributes())
            self._imported = self.revision, imported
        return self._imported[1]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"query_lock": None, "query_dataset": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"query_lock": threading.Lock()})

    def _get_base_graph(self) -> PolicyGraph:
        return self._graph._get_base_graph() if isinstance(self._graph, PolicyGraph) else self

    def _begin_edit(self) -> None:
        """Make the arrays of an editable graph current, converting a draft back if there is one."""
        if not self.is_editable or self._graph is not None:
            raise ReadOnlyGraphError(
                "A learner's graph and its views are read-only, since learning maintains them. "
                "Edit graph.copy() instead."
            )
        if self._draft is not None:
            self.validate()
            imported = self.resolve_arrays()
            self._draft = None
            self._adopt_arrays(copy_model(imported._model, imported._entries), imported)
            self._evidence = imported._evidence

    def _adopt_arrays(self, model: EntryModel, attribute_source: PolicyGraph) -> None:
        self._model = model
        self.user_attributes = attribute_source.user_attributes.copy()
        self.user_attributes.generation = self._generation + 1
        self.replace_entries(model.entries)

    def _copy_task_attributes(self) -> None:
        self.graph.update(self.get_task_attributes())

    def _call_listeners(self, operation: Operation) -> None:
        self.mark_changed()
        if not self.listeners:
            return
        # A listener that reads the graph must see it as it is now, without starting a solver.
        was_updating = self._is_updating
        self._is_updating = True
        try:
            for listener in list(self.listeners):
                listener(self, operation)
        finally:
            self._is_updating = was_updating
            self.mark_changed()

    def _build_edge_arrays(self) -> EdgeArrays:
        # A learner finds these two out while it learns.
        if "objectives" in self.graph:
            self.graph.update(objectives=self.objectives, horizon=self.horizon)
        return self._entries.build_edge_arrays()


def _parse_task(attributes: Mapping[str, Any]) -> Task:
    return Task(
        continuing=require_bool("continuing", attributes.get("continuing", False)),
        stationary=require_bool("stationary", attributes.get("stationary", False)),
        gamma=attributes.get("gamma", 1.0),
        max_length=attributes.get("horizon"),
    )
