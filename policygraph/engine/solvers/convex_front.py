"""The solver of large stochastic models: convex vertices first, then some points between them."""

import math

import numpy as np
from scipy.sparse import csgraph

from policygraph.engine.solvers.base import Problem, Solution
from policygraph.engine.solvers.scalarized.base import TablePolicy
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.action_table import blend_tables
from policygraph.pareto.indicators import compute_scale
from policygraph.utils.arrays import FloatArray


class LinearSupportSolver:
    """Optimistic linear support over weighted-sum solves. Its policies are action tables.

    It then evaluates blends of distant neighboring vertices: a third as many as it made solves.
    """

    name = "linear support"

    def solve(self, problem: Problem, graph: PolicyGraph) -> Solution:
        empty = Solution.create_empty(problem.start, self.name)
        if not problem.scalarized_solver.is_feasible:
            return empty
        vertices = problem.vertices
        policies = vertices.policies
        max_error: FloatArray | float = math.inf
        if not problem.is_average_reward:
            policies = policies + _interpolate_vertices(problem)
        elif not problem.task.stationary and problem.has_one_end_component:
            # The points between the vertices are swirls, which `select` builds on request.
            max_error = vertices.gap * compute_scale(vertices.values)
        return Solution(
            empty.solver_names,
            empty.initial_entry_ids,
            table_policies=policies,
            max_error=max_error,
            bounds=vertices.bounds,
        )


def _interpolate_vertices(problem: Problem) -> list[TablePolicy]:
    """Evaluate blends along the longest edges of a minimum spanning tree of the vertices."""
    config = problem.config
    vertices = problem.vertices
    points = vertices.values / compute_scale(vertices.values)
    distances = abs(points[:, None] - points).max(axis=2)
    tree = csgraph.minimum_spanning_tree(distances).tocoo()
    lengths = np.where(tree.data > config.interpolation_gap, tree.data, 0)
    blend_counts = np.zeros(len(lengths), np.intp)
    for _ in range(max(len(vertices.bounds.optima) // 3, config.min_interpolation_count)):
        spacings = lengths / (blend_counts + 1)
        if spacings.max(initial=0) > config.interpolation_gap:
            blend_counts[spacings.argmax()] += 1
    tables = []
    for first, second, blend_count in zip(tree.row, tree.col, blend_counts.tolist(), strict=True):
        if blend_count:
            fractions = np.arange(1, blend_count + 1) / (blend_count + 1)
            tables += blend_tables(
                vertices.policies[first].table, vertices.policies[second].table, fractions
            )
    policies = problem.scalarized_solver.evaluate(tables)
    return [policy for policy in policies if np.isfinite(policy.value).all()]
