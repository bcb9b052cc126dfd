"""The input of `SegmentGNN`: a policy graph contracted to one node for each segment."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from policygraph.graphs.adjacency import Edge
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.graphs.segments import EntryKey, get_successor_key, group_edges_by_entry
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray

type _EdgesByEntry = dict[EntryKey, list[Edge]]


@dataclass(frozen=True, eq=False)
class SegmentGraph:
    """Segments and their links. Nothing here is read from the attributes `value` and `length`.

    A segment is cut where another one joins it, so that every link leads to a node's first entry.
    A cycle is one node without links.

    Attributes:
        keys: The first entry of each node.
        local_sums: Shape (nodes, objectives + 1). The discounted reward of the node's own steps,
            and in the last column their number.
        links: Shape (links, 2). The source and target node of each link.
        link_weights: Shape (links, objectives + 1). The link's probability, times the discount
            over the source's steps in all columns but the last.
        open_ends: A (node, state) for each outcome that neither terminates nor has a successor.
        stochastic_cycles: The nodes that are cycles in which a step has several outcomes.
    """

    keys: tuple[EntryKey, ...]
    local_sums: FloatArray
    links: IntArray
    link_weights: FloatArray
    open_ends: tuple[tuple[int, Hashable], ...]
    stochastic_cycles: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.keys)

    def iterate_open_connections(self) -> Iterator[tuple[int, int]]:
        """Yield each (source, target) where the source stops in the target's first state."""
        nodes_by_state = defaultdict(list)
        for node, key in enumerate(self.keys):
            nodes_by_state[key[0]].append(node)
        for source, state in self.open_ends:
            for target in nodes_by_state[state]:
                yield source, target

    def find_ancestors(self, node: int) -> BoolArray:
        """Return which nodes lead to `node`, including itself, by an exact search."""
        is_ancestor = np.zeros(len(self), bool)
        is_ancestor[breadth_first_order(self._reversed_links, node, return_predecessors=False)] = 1
        return is_ancestor

    @cached_property
    def is_summable(self) -> BoolArray:
        """Which nodes lead to no stochastic cycle, whose value is not the sum of its steps."""
        is_summable = np.ones(len(self), bool)
        for node in self.stochastic_cycles:
            is_summable &= ~self.find_ancestors(node)
        return is_summable

    @cached_property
    def _reversed_links(self) -> sparse.csr_array:
        sources, targets = self.links.T
        return sparse.csr_array((np.ones(len(sources)), (targets, sources)), (len(self), len(self)))


def build_segment_graph(graph: PolicyGraph, max_steps: int | None = None) -> SegmentGraph:
    """Contract `graph` in linear time. Only a cycle's node has more than `max_steps` steps."""
    entries = group_edges_by_entry(graph.iterate_edges())
    runs = _group_runs(entries, max_steps)
    node_by_key = {key: node for node, run in enumerate(runs) for key in run}
    objective_count = len(graph.objectives)
    local_sums = np.zeros((len(runs), objective_count + 1))
    links = []
    link_weights = []
    open_ends = []
    stochastic_cycles = []
    for node, run in enumerate(runs):
        is_cycle = _is_on_cycle(entries[run[0]])
        gamma = 1.0 if is_cycle else graph.task.gamma
        local_sums[node, -1] = len(run)
        for step, key in enumerate(run):
            for *_, attributes in entries[key]:
                weight = gamma**step * attributes["probability"]
                local_sums[node, :-1] += np.multiply(attributes["reward"], weight)
        if is_cycle:
            if any(len(entries[key]) > 1 for key in run):
                stochastic_cycles.append(node)
            continue
        discounts = np.append(np.full(objective_count, gamma ** len(run)), 1)
        for edge in entries[run[-1]]:
            successor = get_successor_key(edge)
            if successor is not None:
                links.append((node, node_by_key[successor]))
                link_weights.append(edge[3]["probability"] * discounts)
            elif not edge[3]["terminated"]:
                open_ends.append((node, edge[1]))
    return SegmentGraph(
        keys=tuple(run[0] for run in runs),
        local_sums=local_sums,
        links=np.array(links, np.intp).reshape(-1, 2),
        link_weights=np.array(link_weights).reshape(-1, objective_count + 1),
        open_ends=tuple(open_ends),
        stochastic_cycles=tuple(stochastic_cycles),
    )


def read_exact_sums(graph: PolicyGraph, keys: Sequence[EntryKey]) -> FloatArray:
    """Return the value and then the length of each entry, with shape (keys, objectives + 1)."""
    entries = group_edges_by_entry(graph.iterate_edges())
    attributes = [entries[key][0][3] for key in keys]
    return np.array([(*entry["value"], entry["length"]) for entry in attributes], float)


def _is_on_cycle(edges: list[Edge]) -> bool:
    return bool(edges[0][3]["kind"] == "cycle")


def _group_runs(entries: _EdgesByEntry, max_steps: int | None) -> list[list[EntryKey]]:
    """Return each cycle, and each maximal path of one color that nothing joins after its start."""
    in_degrees = Counter(get_successor_key(edge) for edges in entries.values() for edge in edges)
    cycles = defaultdict(list)
    next_keys = {}
    for key, edges in entries.items():
        successor = get_successor_key(edges[0])
        if _is_on_cycle(edges):
            cycles[key[2]].append(key)
        elif (
            len(edges) == 1 and successor and successor[2] == key[2] and in_degrees[successor] == 1
        ):
            next_keys[key] = successor
    inner_keys = set(next_keys.values())
    runs = list(cycles.values())
    for key in entries:
        if key not in inner_keys and key[2] not in cycles:
            run = [key]
            while run[-1] in next_keys:
                run.append(next_keys[run[-1]])
            runs += map(list, itertools.batched(run, max_steps or len(run), strict=False))
    return runs
