"""Bi-objective label setting in NumPy batches, for searches with many labels at each node.

Labels are settled in order of their first cost. A whole batch is settled at once by the IN
criterion of Crauser, Mehlhorn, Meyer and Sanders (1998), "A parallelization of Dijkstra's shortest
path algorithm": no label can arrive at a node with less than the least open cost plus the node's
cheapest incoming arc. Completing labels along shortest-path trees gives upper bounds to prune by.
"""

import numpy as np

from policygraph.engine.solvers.shortest_paths.best_first import NO_LABEL, LabelTree, Monitor
from policygraph.engine.solvers.shortest_paths.cost_graph import COST_RTOL, CostGraph
from policygraph.pareto.dominance import find_nondominated
from policygraph.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    concatenate_ranges,
    mark_group_starts,
)

# Updating the upper bounds costs as much as a round, and they improve slowly. Empirical.
_ROUNDS_PER_BOUND_UPDATE = 8

# The rows of the array of open labels, in which indices are stored as floats.
_FIRST, _SECOND, _NODE, _PARENT, _ARC, _SETTLE_KEY = range(6)


class _UpperBounds:
    """The non-dominated costs of the complete paths that are known, by ascending first cost."""

    def __init__(self, graph: CostGraph) -> None:
        self._completions = [tree.costs for tree in (*graph.extreme_trees, graph.balanced_tree)]
        self._firsts: FloatArray = np.zeros(0)
        self._seconds: FloatArray = np.full(1, np.inf)

    def add_completions(self, nodes: IntArray, costs: FloatArray) -> None:
        """Add the paths that reach `nodes` with `costs` (labels, 2), and then follow a tree."""
        points = np.vstack([costs + completions[nodes] for completions in self._completions])
        points = points[self.may_improve(points[:, 0], points[:, 1])]
        points = np.vstack([np.column_stack([self._firsts, self._seconds[1:]]), points])
        points = points[find_nondominated(-points)]
        points = points[np.argsort(points[:, 0])]
        self._firsts = np.ascontiguousarray(points[:, 0])
        self._seconds = np.append(np.inf, points[:, 1])

    def may_improve(self, firsts: FloatArray, seconds: FloatArray) -> BoolArray:
        """Return False for costs that a known path beats by more than rounding error."""
        indices = np.searchsorted(self._firsts, firsts, side="right")
        return np.asarray(seconds * (1 - 1e3 * COST_RTOL) <= self._seconds[indices])


def run_batched_search(graph: CostGraph, start: int, monitor: Monitor) -> LabelTree:
    """Find one path for each non-dominated cost of two objectives."""
    node_count = graph.goal + 1
    first_costs, second_costs = graph.costs
    first_bounds, second_bounds = graph.lower_bounds
    arc_counts = np.diff(graph.offsets)
    cheapest_arc = np.full(node_count, np.inf)
    np.minimum.at(cheapest_arc, graph.heads, first_costs)
    upper_bounds = _UpperBounds(graph)
    _, slack = graph.get_slacks(start)
    least_second = np.where(np.isinf(second_bounds), -np.inf, np.inf)
    open_labels: FloatArray = np.array([[0.0], [0.0], [start], [NO_LABEL], [NO_LABEL], [0.0]])
    settled: list[IntArray] = []
    label_count = 0
    while open_labels.shape[1]:
        is_due = open_labels[_SETTLE_KEY] <= open_labels[_FIRST].min()
        batch = open_labels.compress(is_due, axis=1)
        batch = batch.take(_select_nondominated(batch, least_second), axis=1)
        nodes = batch[_NODE].astype(np.intp)
        np.minimum.at(least_second, nodes, batch[_SECOND] - slack)
        if len(settled) % _ROUNDS_PER_BOUND_UPDATE == 0:
            upper_bounds.add_completions(nodes, batch[:2].T)
            monitor(label_count, open_labels.shape[1])
        is_useful = upper_bounds.may_improve(
            batch[_FIRST] + first_bounds[nodes], batch[_SECOND] + second_bounds[nodes]
        )
        batch = batch.compress(is_useful, axis=1)
        nodes = nodes[is_useful]
        settled.append(batch[_NODE:_SETTLE_KEY].astype(np.int32))

        arcs, parents = concatenate_ranges(graph.offsets[nodes], arc_counts[nodes])
        heads = graph.heads[arcs]
        seconds = batch[_SECOND][parents] + second_costs[arcs]
        indices = np.flatnonzero(seconds < least_second[heads])
        arcs = arcs[indices]
        parents = parents[indices]
        heads = heads[indices]
        firsts = batch[_FIRST][parents] + first_costs[arcs]
        children = np.array(
            [
                firsts,
                seconds[indices],
                heads,
                parents + label_count,
                arcs,
                firsts - cheapest_arc[heads],
            ]
        )
        label_count += len(nodes)
        open_labels = np.concatenate([open_labels.compress(~is_due, axis=1), children], axis=1)
    label_nodes, label_parents, label_arcs = np.concatenate(settled, axis=1)
    goal_labels = np.flatnonzero(label_nodes == graph.goal).tolist()
    return LabelTree(label_parents.data, label_arcs.data, goal_labels)


def _select_nondominated(batch: FloatArray, least_second: FloatArray) -> IntArray:
    """Return the labels that no other of their node, in `batch` or settled before, dominates."""
    nodes = batch[_NODE].astype(np.intp)
    indices = np.flatnonzero(batch[_SECOND] < least_second[nodes])
    firsts = batch[_FIRST][indices]
    offsets = firsts - firsts.min(initial=np.inf)
    order = np.argsort(batch[_NODE][indices] + offsets / (2 * offsets.max(initial=0) or 1))
    indices = indices[order]
    # Complex numbers compare lexicographically, so this minimum restarts at each node.
    keys = 1j * batch[_SECOND][indices] - batch[_NODE][indices]
    is_kept = np.ones(len(indices), bool)
    is_kept[1:] = keys[1:] < np.minimum.accumulate(keys)[:-1]
    indices = indices[is_kept]
    # Of those with equal first costs, the last has the least second cost.
    is_last = mark_group_starts(nodes[indices][::-1], batch[_FIRST][indices][::-1])[::-1]
    return np.asarray(indices[is_last])
