"""An optional log of a graph's operations, which can tell what dominated a trajectory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, overload

import numpy as np

from policygraph.errors import InputError
from policygraph.graphs.dominance_criteria import DominanceCriteria
from policygraph.graphs.entry_store import EntryKind, EntryStore
from policygraph.graphs.notebook import NotebookDisplay
from policygraph.graphs.policy_graph import Operation, PolicyGraph
from policygraph.graphs.segments import Segment, group_edges_by_entry
from policygraph.pareto.dominance import ReturnQuantizer, find_weakly_dominated
from policygraph.utils.arrays import EMPTY_IDS, BoolArray, IntArray
from policygraph.utils.keys import make_key

_MAX_PRINTED_ENTRIES = 3


class GraphSnapshot(NamedTuple):
    """For each entry id: whether it existed and was active at some time, and its color then."""

    exists: BoolArray
    is_active: BoolArray
    color: IntArray


class Entry(NamedTuple):
    """An entry as it was at the time of a change."""

    state: Any
    action: Any
    color: int
    value: tuple[float, ...]
    length: float

    def __repr__(self) -> str:
        value = ", ".join(f"{component:.6g}" for component in self.value)
        return (
            f"{self.state!r} -{self.action!r}-> color {self.color}, ({value}) in {self.length:.6g}"
        )


@dataclass(eq=False)
class _GraphGeneration:
    """The changes of one `EntryStore`. A graph that is rebuilt starts a new generation."""

    graph: PolicyGraph
    entries: EntryStore
    initial_is_active: BoolArray
    initial_color: IntArray
    changes: list[Change] = field(default_factory=list)

    @classmethod
    def capture(cls, graph: PolicyGraph) -> Self:
        entries = graph.entries
        is_active = entries.is_active[: entries.size].copy()
        return cls(graph, entries, is_active, entries.color[: entries.size].copy())


@dataclass(frozen=True, eq=False, repr=False)
class Change(NotebookDisplay):
    """One operation on the graph. `pg.viz.draw` shows the graph before and after it.

    Attributes:
        index: Its index in the history.
        name: `extend`, `link`, `close_cycle`, `split`, `reconnect` or `prune`.
        entry_ids: The entries that it added, recolored or pruned.
        related_ids: For `reconnect` the replaced entries; for `split` those after the cuts.
        colors: The color of each of `entry_ids` after the change.
    """

    index: int
    name: str
    entry_ids: IntArray
    related_ids: IntArray
    colors: IntArray
    _generation: _GraphGeneration

    @property
    def graph(self) -> PolicyGraph:
        """The graph that was changed."""
        return self._generation.graph

    @property
    def store(self) -> EntryStore:
        """The store that the ids refer to, even after the graph was rebuilt."""
        return self._generation.entries

    @property
    def retired_ids(self) -> IntArray:
        """The entries that it deactivated."""
        return {"prune": self.entry_ids, "reconnect": self.related_ids}.get(self.name, EMPTY_IDS)

    def entries(self) -> list[Entry]:
        """Return the entries that it added, recolored or pruned."""
        return self._describe_entries(self.entry_ids, self.colors)

    def dominators(self) -> list[Entry]:
        """Return the entries, active after it, that weakly dominate one that it deactivated."""
        snapshot = self.get_snapshot(after=True)
        entry_ids = self.find_dominator_ids(snapshot)
        return self._describe_entries(entry_ids, snapshot.color[entry_ids])

    def get_snapshot(self, *, after: bool) -> GraphSnapshot:
        """Return the graph just before or after this change, by replaying the history."""
        generation = self._generation
        size = self.store.size
        snapshot = GraphSnapshot(np.zeros(size, bool), np.zeros(size, bool), np.full(size, -1))
        initial = slice(len(generation.initial_color))
        snapshot.exists[initial] = True
        snapshot.is_active[initial] = generation.initial_is_active
        snapshot.color[initial] = generation.initial_color
        earlier_count = self.index - generation.changes[0].index
        for change in generation.changes[: earlier_count + 1 if after else earlier_count]:
            snapshot.color[change.entry_ids] = change.colors
            if change.name not in ("prune", "split"):
                snapshot.exists[change.entry_ids] = True
                snapshot.is_active[change.entry_ids] = True
            snapshot.is_active[change.retired_ids] = False
        return snapshot

    def find_dominator_ids(self, snapshot: GraphSnapshot) -> IntArray:
        """Return the active entries of `snapshot` that weakly dominate a deactivated entry.

        Entries with a greater worst-case length count only if there is no other dominator.
        """
        entries = self.store
        criteria = self._make_criteria()
        active_ids = np.flatnonzero(snapshot.is_active)
        dominator_ids = [EMPTY_IDS]
        for retired_id in self.retired_ids.tolist():
            ids = active_ids[entries.state[active_ids] == entries.state[retired_id]]
            ids = ids[entries.kind[ids] <= min(entries.kind[retired_id], EntryKind.TRAJECTORY)]
            compared = np.append(ids, retired_id)
            points = criteria.compute_points(
                entries.value[compared],
                entries.length[compared],
                entries.kind[compared],
                final=True,
            )
            # Negating the points reverses dominance.
            ids = ids[find_weakly_dominated(-points[:-1], -points[-1:])]
            shorter_ids = ids[entries.max_length[ids] <= entries.max_length[retired_id]]
            dominator_ids.append(shorter_ids if len(shorter_ids) else ids)
        return np.unique(np.concatenate(dominator_ids))

    def restrict(self, entry_ids: IntArray) -> Change:
        """Return the part of a prune that concerns `entry_ids`; any other change as it is."""
        if self.name != "prune":
            return self
        keep_mask = np.isin(self.entry_ids, entry_ids)
        return replace(self, entry_ids=self.entry_ids[keep_mask], colors=self.colors[keep_mask])

    def __repr__(self) -> str:
        printed = slice(_MAX_PRINTED_ENTRIES)
        entries = self._describe_entries(self.entry_ids[printed], self.colors[printed])
        text = f"Change {self.index}, {self.name}: {'; '.join(map(repr, entries))}"
        if len(self.entry_ids) > len(entries):
            text += f"; and {len(self.entry_ids) - len(entries):,} more"
        if self.name != "prune":
            return text
        dominators = self.restrict(self.entry_ids[printed]).dominators()
        if dominators:
            return f"{text}\n  dominated by {'; '.join(map(repr, dominators[printed]))}"
        if self.graph.is_editable:
            return f"{text}\n  not dominated"
        return f"{text}\n  not dominated, but out of date: its rewards or its next entry changed"

    def _make_criteria(self) -> DominanceCriteria:
        edges = self.store.edge_table
        rewards = edges.reward[: edges.size]
        shift = rewards.min(axis=0, initial=0).tolist() if self.graph.task.continuing else []
        quantizer = ReturnQuantizer.from_rewards(rewards, plain_sums=False)
        return DominanceCriteria(quantizer, shift=tuple(shift))

    def _describe_entries(self, entry_ids: IntArray, colors: IntArray) -> list[Entry]:
        entries = self.store
        described = []
        for entry_id, color in zip(entry_ids.tolist(), colors.tolist(), strict=True):
            state, action, _ = entries.get_key(entry_id)
            value = tuple(entries.value[entry_id].tolist())
            described.append(Entry(state, action, color, value, float(entries.length[entry_id])))
        return described


class History(Sequence[Change]):
    """Records each operation on a graph, until `stop` or the end of its `with` block.

    By default a learner changes its graph only when it is read, so read the front between calls
    of `learn` to see entries dominate each other. A candidate that is dominated from the start is
    never added.

    Example:
        >>> import policygraph as pg
        >>> learner = pg.NonStationaryLearner(None)
        >>> history = History(learner.graph)
        >>> slow = learner.observe("home", "walk", (1, -5), "work", True).front()[0]
        >>> _ = learner.observe("home", "cycle", (1, -2), "work", True).front()
        >>> history.what_dominated(slow)[0]
        Change 2, prune: 'home' -'walk'-> color 0, (1, -5) in 1
          dominated by 'home' -'cycle'-> color 1, (1, -2) in 1
    """

    def __init__(self, graph: PolicyGraph) -> None:
        if not isinstance(graph, PolicyGraph):
            raise InputError(
                f"History records a graph, not a {type(graph).__name__}. Give learner.graph."
            )
        self._graph = graph
        self._changes: list[Change] = []
        self._generation = _GraphGeneration.capture(graph)
        graph.listeners.append(self._record_operation)

    def stop(self) -> None:
        """Stop recording. The recorded changes stay available."""
        if self._record_operation in self._graph.listeners:
            self._graph.listeners.remove(self._record_operation)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __len__(self) -> int:
        return len(self._changes)

    @overload
    def __getitem__(self, index: int) -> Change: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Change]: ...
    def __getitem__(self, index: int | slice) -> Change | Sequence[Change]:
        return self._changes[index]

    def __repr__(self) -> str:
        counts = Counter(change.name for change in self)
        summary = "".join(f", {count:,} {name}" for name, count in sorted(counts.items()))
        return f"<History of {len(self):,} changes{summary}>"

    def named(self, name: str) -> list[Change]:
        """Return the changes made by one operation, such as `split`."""
        return [change for change in self if change.name == name]

    def what_dominated(self, trajectory: Any) -> list[Change]:
        """Return the changes that deactivated any part of `trajectory`, in order.

        Args:
            trajectory: A policy, a segment, or the tuple (state, action) or (state, action, color).

        Raises:
            InputError: The graph was rebuilt after the policy was read, as happens in a stochastic
                task, so the policy was never compared with later entries.
        """
        if not hasattr(trajectory, "get_initial_entries"):
            return list(self._find_changes_of_keys(self._parse_keys(trajectory)))
        entries, initial_ids = trajectory.get_initial_entries()
        policy_ids = entries.find_reachable(initial_ids)
        changes = [
            change.restrict(policy_ids)
            for change in self
            if change.store is entries and np.isin(change.retired_ids, policy_ids).any()
        ]
        if not changes and entries is not self._generation.entries:
            raise InputError(
                "This policy is not in the recorded graph: it is another learner's, or the graph "
                "was rebuilt for a changed model. Compare its value with the new front instead."
            )
        return changes

    def _parse_keys(self, trajectory: Any) -> set[tuple[Any, ...]]:
        if isinstance(trajectory, Segment):
            return set(group_edges_by_entry(trajectory.edges))
        if not isinstance(trajectory, tuple) or len(trajectory) not in (2, 3):
            raise InputError(
                f"Cannot look up {trajectory!r}. Give a policy, a segment, (state, action) or "
                "(state, action, color)."
            )
        state, action, *color = trajectory
        index = self._graph.model.state_action_index
        if make_key(action) not in index.actions.index_by_key:
            raise InputError(f"{action!r} is not among the actions {index.actions.keys}.")
        return {(index.states.keys[self._graph.find_state(state)], make_key(action), *color)}

    def _find_changes_of_keys(self, keys: set[tuple[Any, ...]]) -> Iterator[Change]:
        key_length = len(next(iter(keys)))
        for change in self:
            entry_ids = [
                entry_id
                for entry_id in change.retired_ids.tolist()
                if change.store.get_key(entry_id)[:key_length] in keys
            ]
            if entry_ids:
                yield change.restrict(np.array(entry_ids))

    def _record_operation(self, graph: PolicyGraph, operation: Operation) -> None:
        if operation.name == "clear":
            self._generation = _GraphGeneration.capture(graph)
            return
        change = Change(
            index=len(self),
            name=operation.name,
            entry_ids=operation.entry_ids.copy(),
            related_ids=operation.related_ids.copy(),
            colors=graph.entries.color[operation.entry_ids],
            _generation=self._generation,
        )
        self._generation.changes.append(change)
        self._changes.append(change)
