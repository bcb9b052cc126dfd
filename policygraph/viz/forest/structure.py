"""The segments of a set of entries and the links between them, as arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from policygraph.graphs.entry_store import END, EntryKind, EntryStore
from policygraph.mdp.markov_chain import MarkovChain
from policygraph.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    RaggedArray,
    argmax_by_group,
    group_rows,
    mark_group_starts,
)

NO_PARENT = -1


@dataclass(frozen=True, eq=False)
class SegmentForest:
    """Segments, indexed in order of color, and the Stationary Segments Mapping between them.

    Attributes:
        entries: The store of the entries.
        entry_ids: The entries, ascending. Every successor of one is among them.
        segment_indices: The segment of each of `entry_ids`.
        first_ids: The first entry of each segment.
        links: The probability with which each segment continues into each other one.
    """

    entries: EntryStore
    entry_ids: IntArray
    segment_indices: IntArray
    first_ids: IntArray
    links: MarkovChain

    @classmethod
    def from_entries(cls, entries: EntryStore, entry_ids: IntArray) -> Self:
        """Group `entry_ids` by color, in O(E log E) time for E edges."""
        first_rows, segment_indices = group_rows(entries.color[entry_ids])
        segment_by_id = np.full(entries.size, -1)
        segment_by_id[entry_ids] = segment_indices
        edge_indices, rows = entries.get_edge_indices(entry_ids)
        successors = entries.edge_table.successor[edge_indices]
        sources = segment_indices[rows]
        targets = segment_by_id[successors]
        has_predecessor = np.zeros(entries.size, bool)
        has_predecessor[successors[sources == targets]] = True
        # A segment that loops has no head, and starts with its oldest entry.
        first_ids = entry_ids[first_rows]
        head_ids = entry_ids[~has_predecessor[entry_ids]]
        first_ids[segment_by_id[head_ids]] = head_ids
        is_link = (successors != END) & (sources != targets)
        sources = sources[is_link]
        targets = targets[is_link]
        segment_count = len(first_ids)
        order = np.argsort(sources.astype(np.int64) * segment_count + targets)
        is_first = mark_group_starts(sources[order], targets[order])
        probabilities = entries.edge_table.probability[edge_indices[is_link][order]]
        links = MarkovChain(
            segment_count,
            sources[order[is_first]],
            targets[order[is_first]],
            np.bincount(is_first.cumsum() - 1, probabilities).astype(float),
        )
        return cls(entries, entry_ids, segment_indices, first_ids, links)

    def __len__(self) -> int:
        return len(self.first_ids)

    @cached_property
    def is_cycle(self) -> BoolArray:
        return np.asarray(self.entries.kind[self.first_ids] == EntryKind.CYCLE)

    @cached_property
    def parents(self) -> IntArray:
        """The segment that each most probably continues into, or `NO_PARENT` for a root.

        Where those links form a loop, as for a retried step, its shortest segment is a root.
        """
        links = self.links
        parents = np.full(len(self), NO_PARENT)
        best: IntArray
        if (links.probability == 1).all():
            best = np.arange(len(links.source))
        else:
            best = argmax_by_group(links.probability, links.source)
        parents[links.source[best]] = links.target[best]
        tree = MarkovChain(len(self), links.source[best], links.target[best], np.ones(len(best)))
        components = tree.label_strong_components()
        in_loop = np.flatnonzero(np.bincount(components)[components] > 1)
        lengths = self.entries.length[self.first_ids[in_loop]]
        parents[in_loop[argmax_by_group(-lengths, components[in_loop])]] = NO_PARENT
        return parents

    @cached_property
    def subtree_sizes(self) -> IntArray:
        """The number of segments that lead into each one, itself included, by pointer doubling."""
        sizes: FloatArray = np.ones(len(self))
        ancestors = self.parents.copy()
        pending = np.flatnonzero(ancestors != NO_PARENT)
        while len(pending):
            sizes = sizes + np.bincount(ancestors[pending], sizes[pending], len(self))
            ancestors[pending] = ancestors[ancestors[pending]]
            pending = pending[ancestors[pending] != NO_PARENT]
        return sizes.astype(np.intp)

    def find_segments(self, entry_ids: IntArray) -> IntArray:
        """Return the segment of each of `entry_ids`."""
        return self.segment_indices[np.searchsorted(self.entry_ids, entry_ids)]

    def find_segments_at(self, states: IntArray) -> IntArray:
        """Return the segments that take a step from one of the state indices `states`."""
        is_in_states = np.isin(self.entries.state[self.entry_ids], states)
        return np.unique(self.segment_indices[is_in_states])

    def get_entry_ids(self, segments: IntArray) -> list[list[int]]:
        """Return the entries of each of `segments`, in the order in which they are taken."""
        is_requested = np.isin(self.segment_indices, segments)
        ids_by_segment = RaggedArray(
            len(self), self.segment_indices[is_requested], self.entry_ids[is_requested]
        )
        return [
            self._order_entries(int(self.first_ids[segment]), ids_by_segment[segment].tolist())
            for segment in segments.tolist()
        ]

    def get_links(self, segment: int) -> list[tuple[int, float]]:
        """Return each segment that `segment` continues into, with its probability."""
        first, last = np.searchsorted(self.links.source, [segment, segment + 1])
        targets = self.links.target[first:last].tolist()
        return list(zip(targets, self.links.probability[first:last].tolist(), strict=True))

    def get_path_to_root(self, segment: int) -> list[int]:
        """Return `segment` and its ancestors."""
        path = [segment]
        while self.parents[path[-1]] != NO_PARENT:
            path.append(int(self.parents[path[-1]]))
        return path

    def restrict_around(self, segments: IntArray) -> Self:
        """Return the forest of `segments`, those that lead into them, and all that these reach."""
        has_parent = np.flatnonzero(self.parents != NO_PARENT)
        tree = MarkovChain(
            len(self), has_parent, self.parents[has_parent], np.ones(len(has_parent))
        )
        descendants = np.flatnonzero(tree.find_reachable(segments, backward=True))
        is_included = self.links.find_reachable(descendants)
        return self.from_entries(self.entries, self.entry_ids[is_included[self.segment_indices]])

    def _order_entries(self, first_id: int, entry_ids: list[int]) -> list[int]:
        ordered = [first_id]
        remaining = set(entry_ids) - {first_id}
        while remaining:
            edge_index = self.entries.edge_offset[ordered[-1]]
            successor = int(self.entries.edge_table.successor[edge_index])
            if successor not in remaining:
                break
            ordered.append(successor)
            remaining.remove(successor)
        return ordered + sorted(remaining)
