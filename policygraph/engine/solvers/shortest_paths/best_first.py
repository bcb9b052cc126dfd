"""Best-first search over labels in lexicographic order of their estimated costs.

That order makes the first objective redundant in dominance checks. See Pulido, Mandow and
Perez-de-la-Cruz (2015), "Dimensionality reduction in multiobjective shortest path search"
(NAMOA*dr), and Hernandez, Yeoh, Baier, Zhang, Suazo and Koenig (2020), "A simple and fast
bi-objective search algorithm" (BOA*).

A label's estimate is the sum of its arcs' reduced costs. Labels of one node differ from their
estimates by the same lower bound, so they are compared by their estimates alone.
"""

import heapq
import math
import operator
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from policygraph.engine.solvers.shortest_paths.cost_graph import CostGraph
from policygraph.utils.arrays import FloatArray

NO_LABEL = -1
_EXPANSIONS_PER_REPORT = 4_096
# Beyond this size, NumPy checks dominance faster than a loop does.
_MAX_LIST_SIZE = 10

type Monitor = Callable[[int, int], None]
"""Receives the numbers of expanded and of open labels. It may raise to stop the search."""


class LabelTree(NamedTuple):
    """The expanded labels of a search.

    Attributes:
        parents: The label that each label extends, or `NO_LABEL`.
        arcs: The arc by which it does.
        goal_labels: The labels at the goal.
    """

    parents: Sequence[int]
    arcs: Sequence[int]
    goal_labels: Sequence[int]

    def build_paths(self) -> list[list[int]]:
        """Return the arcs of each path to the goal, from the last to the first."""
        paths = []
        for goal_label in self.goal_labels:
            path = []
            label = goal_label
            while self.parents[label] != NO_LABEL:
                path.append(self.arcs[label])
                label = self.parents[label]
            paths.append(path)
        return paths


def run_boa_star(
    graph: CostGraph, start: int, monitor: Monitor, should_yield: Callable[[int, int], bool]
) -> LabelTree | None:
    """Find one path for each non-dominated cost of two objectives, in O(1) per dominance check.

    Args:
        graph: The graph.
        start: The first node.
        monitor: Called periodically.
        should_yield: Receives the numbers of expanded labels and of their distinct nodes.

    Returns:
        The labels, or None once `should_yield` returns True.
    """
    # Indexing a memoryview is several times faster than indexing an array.
    offsets = graph.offsets.data
    heads = graph.heads.data
    first_costs, second_costs = (costs.data for costs in graph.reduced_costs)
    _, slack = graph.get_slacks(start)
    goal = graph.goal
    least_second = [math.inf] * (goal + 1)
    goal_second = math.inf
    parents = array("i")
    arcs = array("i")
    goal_labels = []
    node_count = 0
    queue: list[tuple[float, float, int, int, int]] = [(0.0, 0.0, start, NO_LABEL, NO_LABEL)]
    push = heapq.heappush
    pop = heapq.heappop
    while queue:
        first, second, node, parent, last_arc = pop(queue)
        if second >= least_second[node] or second >= goal_second:
            continue
        node_count += least_second[node] == math.inf
        least_second[node] = second - slack
        label = len(parents)
        parents.append(parent)
        arcs.append(last_arc)
        if node == goal:
            goal_second = second - slack
            goal_labels.append(label)
        for arc in range(offsets[node], offsets[node + 1]):
            head = heads[arc]
            next_second = second + second_costs[arc]
            if next_second < goal_second and next_second < least_second[head]:
                push(queue, (first + first_costs[arc], next_second, head, label, arc))
        if label and not label % _EXPANSIONS_PER_REPORT:
            monitor(label, len(queue))
            if should_yield(label, node_count):
                return None
    return LabelTree(parents, arcs, goal_labels)


def run_triobjective_search(graph: CostGraph, start: int, monitor: Monitor) -> LabelTree:
    """Run NAMOA*dr for three objectives, in O(log n) per dominance check.

    Each node's front is a staircase: ascending second costs, and descending third costs.
    """
    offsets = graph.offsets.data
    heads = graph.heads.data
    first_costs, second_costs, third_costs = (costs.data for costs in graph.reduced_costs)
    _, second_slack, third_slack = graph.get_slacks(start)
    fronts: defaultdict[int, tuple[list[float], list[float]]] = defaultdict(
        lambda: ([-math.inf], [math.inf])
    )
    goal_seconds, goal_thirds = fronts[graph.goal]
    parents = array("i")
    arcs = array("i")
    goal_labels = []
    queue = [(0.0, 0.0, 0.0, start, NO_LABEL, NO_LABEL)]
    while queue:
        first, second, third, node, parent, last_arc = heapq.heappop(queue)
        seconds, thirds = fronts[node]
        if (
            thirds[bisect_right(seconds, second) - 1] <= third
            or goal_thirds[bisect_right(goal_seconds, second) - 1] <= third
        ):
            continue
        first_index = end_index = bisect_left(seconds, second - second_slack)
        while end_index < len(thirds) and thirds[end_index] >= third - third_slack:
            end_index += 1
        seconds[first_index:end_index] = (second - second_slack,)
        thirds[first_index:end_index] = (third - third_slack,)
        label = len(parents)
        parents.append(parent)
        arcs.append(last_arc)
        if node == graph.goal:
            goal_labels.append(label)
        for arc in range(offsets[node], offsets[node + 1]):
            next_second = second + second_costs[arc]
            next_third = third + third_costs[arc]
            if goal_thirds[bisect_right(goal_seconds, next_second) - 1] > next_third:
                head = heads[arc]
                seconds, thirds = fronts[head]
                if thirds[bisect_right(seconds, next_second) - 1] > next_third:
                    next_first = first + first_costs[arc]
                    heapq.heappush(queue, (next_first, next_second, next_third, head, label, arc))
        if label and not label % _EXPANSIONS_PER_REPORT:
            monitor(label, len(queue))
    return LabelTree(parents, arcs, goal_labels)


def run_namoa_star(graph: CostGraph, start: int, monitor: Monitor) -> LabelTree:
    """Find one path for each non-dominated cost of any number of objectives."""
    offsets = graph.offsets.data
    heads = graph.heads.data
    objective_count = len(graph.costs)
    slacks = graph.get_slacks(start)
    fronts: defaultdict[int, _TruncatedFront] = defaultdict(_TruncatedFront)
    goal_front = fronts[graph.goal]
    arcs_by_node: dict[int, list[tuple[int, int, list[float]]]] = {}
    parents = array("i")
    arcs = array("i")
    goal_labels = []
    queue = [((0.0,) * objective_count, start, NO_LABEL, NO_LABEL)]
    while queue:
        estimate, node, parent, last_arc = heapq.heappop(queue)
        if fronts[node].dominates(estimate) or goal_front.dominates(estimate):
            continue
        fronts[node].add(tuple(map(operator.sub, estimate, slacks, strict=True)))
        label = len(parents)
        parents.append(parent)
        arcs.append(last_arc)
        if node == graph.goal:
            goal_labels.append(label)
        if node not in arcs_by_node:
            arc_costs = graph.reduced_costs[:, offsets[node] : offsets[node + 1]].T.tolist()
            arcs_by_node[node] = [
                (arc, heads[arc], costs)
                for arc, costs in enumerate(arc_costs, offsets[node])
                if costs[0] < math.inf
            ]
        for arc, head, costs in arcs_by_node[node]:
            next_estimate = tuple(map(operator.add, estimate, costs, strict=True))
            if not (fronts[head].dominates(next_estimate) or goal_front.dominates(next_estimate)):
                heapq.heappush(queue, (next_estimate, head, label, arc))
        if label and not label % _EXPANSIONS_PER_REPORT:
            monitor(label, len(queue))
    return LabelTree(parents, arcs, goal_labels)


class _TruncatedFront:
    """The estimates of one node that are non-dominated without their first objective."""

    def __init__(self) -> None:
        self._points: list[tuple[float, ...]] = []
        self._columns: FloatArray | None = None

    def dominates(self, estimate: tuple[float, ...]) -> bool:
        rest = estimate[1:]
        if self._columns is not None:
            return bool((self._columns <= np.array(rest)[:, None]).all(axis=0).any())
        return any(all(map(operator.le, point, rest, strict=True)) for point in self._points)

    def add(self, estimate: tuple[float, ...]) -> None:
        if self._columns is not None:
            column = np.array(estimate[1:])[:, None]
            is_kept = (self._columns < column).any(axis=0)
            self._columns = np.hstack([self._columns.compress(is_kept, axis=1), column])
        else:
            self._points.append(estimate[1:])
            if len(self._points) > _MAX_LIST_SIZE:
                self._columns = np.array(self._points).T.copy()
