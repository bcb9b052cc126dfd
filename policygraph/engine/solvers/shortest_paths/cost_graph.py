"""A deterministic model as a graph with non-negative costs and one goal."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from policygraph.mdp.markov_chain import MarkovChain
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.arrays import FloatArray, IntArray

COST_RTOL = 1e-13
"""Two path costs that differ by less than this fraction differ only by rounding."""


class ShortestPathTree(NamedTuple):
    """The shortest paths to the goal under one weighting of the costs.

    Attributes:
        arcs: The first arc of each node's path, or -1.
        costs: The cost of that path, with shape (nodes, objectives); infinite if there is none.
    """

    arcs: IntArray
    costs: FloatArray


class CostGraph:
    """The arcs in order of their tails. Every terminal transition leads to one extra goal node.

    Costs are negated rewards. All terminal costs are shifted by one constant to be non-negative,
    which changes no comparison between paths, so the other rewards must not be positive.

    Attributes:
        goal: The goal node, which follows the states.
        state_actions: The state-action pair of each arc.
        tails: The node that each arc leaves.
        heads: The node that it enters.
        offsets: The first arc of each node, followed by the number of arcs.
        costs: The costs, with shape (objectives, arcs); at least two objectives.
        lower_bounds: The least cost from each node to the goal, with shape (objectives, nodes).
    """

    def __init__(self, mdp: TabularMDP) -> None:
        self.goal = mdp.state_count
        state_actions = np.flatnonzero(~mdp.ambiguous_termination)
        if (mdp.state[1:] < mdp.state[:-1]).any():
            state_actions = state_actions[np.argsort(mdp.state[state_actions], kind="stable")]
        self.state_actions = state_actions
        self.tails = mdp.state[state_actions]
        self.heads = mdp.next_state[state_actions].astype(np.int32)
        arc_counts = np.bincount(self.tails + 1, minlength=self.goal + 2)
        self.offsets = arc_counts.cumsum(dtype=np.int32)
        terminal_arcs = np.flatnonzero(mdp.terminated[state_actions])
        self.heads[terminal_arcs] = self.goal
        self.costs = np.zeros((max(mdp.objective_count, 2), len(state_actions)))
        for costs, rewards in zip(self.costs, mdp.reward.T, strict=False):
            costs -= rewards[state_actions]
            costs[terminal_arcs] -= costs[terminal_arcs].min(initial=0)
        arc_indices = np.arange(len(state_actions), dtype=np.int32)
        shape = (self.goal + 1, self.goal + 1)
        self._reversed = sparse.csr_array((arc_indices, self.heads, self.offsets), shape).tocsc()
        searches = [self._run_dijkstra(costs) for costs in self.costs]
        self.lower_bounds = np.array([distances for distances, _ in searches])
        self._successors = [successors for _, successors in searches]

    @cached_property
    def reduced_costs(self) -> FloatArray:
        """What each arc adds to a path's cost plus lower bound; infinite into a dead end."""
        is_dead_end = np.isinf(self.lower_bounds[0])
        reduced_costs = np.empty_like(self.costs)
        for objective, bounds in enumerate(self.lower_bounds):
            reduced = self.costs[objective] + bounds[self.heads]
            reduced -= np.where(is_dead_end, 0, bounds)[self.tails]
            np.maximum(reduced, 0, out=reduced_costs[objective])
        return reduced_costs

    @cached_property
    def extreme_trees(self) -> list[ShortestPathTree]:
        """The tree of each objective."""
        return list(map(self._build_tree, self.costs, self._successors, strict=True))

    @cached_property
    def balanced_weights(self) -> FloatArray:
        """The weights under which all objectives have the same mean arc cost."""
        mean_costs = self.costs.mean(axis=1)
        return np.asarray(1 / np.where(mean_costs > 0, mean_costs, 1))

    @cached_property
    def balanced_tree(self) -> ShortestPathTree:
        """The tree of `balanced_weights`."""
        costs = self.balanced_weights @ self.costs
        return self._build_tree(costs, self._run_dijkstra(costs)[1])

    def get_slacks(self, start: int) -> list[float]:
        """Return each objective's rounding error in the cost of a good path from `start`."""
        slacks: list[float] = (
            COST_RTOL * (self.lower_bounds[:, start] + self.costs.mean(axis=1))
        ).tolist()
        return slacks

    def _run_dijkstra(self, costs: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return each node's distance to the goal, and the next node on the way."""
        arcs = self._reversed
        graph = sparse.csr_array((costs[arcs.data], arcs.indices, arcs.indptr), arcs.shape)
        distances, successors = csgraph.dijkstra(graph, indices=self.goal, return_predecessors=True)
        return distances, successors

    def _build_tree(self, costs: FloatArray, successors: IntArray) -> ShortestPathTree:
        candidates = np.flatnonzero(self.heads == successors[self.tails])
        least_costs = np.full(self.goal + 1, np.inf)
        np.minimum.at(least_costs, self.tails[candidates], costs[candidates])
        candidates = candidates[costs[candidates] == least_costs[self.tails[candidates]]]
        arcs = np.full(self.goal + 1, -1)
        arcs[self.tails[candidates]] = candidates
        nodes = np.flatnonzero(arcs >= 0)
        arc_costs = np.zeros((self.goal + 1, len(self.costs)))
        arc_costs[nodes] = self.costs[:, arcs[nodes]].T
        chain = MarkovChain(self.goal + 1, nodes, self.heads[arcs[nodes]], np.ones(len(nodes)))
        path_costs = chain.solve_total_reward(arc_costs)
        path_costs[np.isinf(self.lower_bounds[0])] = np.inf
        return ShortestPathTree(arcs, path_costs)
