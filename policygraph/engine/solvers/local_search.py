"""The solver of stationary policies, whose exact front is NP-hard to compute in general."""

import math
from dataclasses import replace

import numpy as np

from policygraph.engine.solvers.base import Problem, Solution
from policygraph.engine.solvers.neighborhood_search import search_policy_tables
from policygraph.engine.solvers.scalarized.total_reward import TotalRewardSolver
from policygraph.engine.solvers.unrolling import unroll_tables
from policygraph.engine.solvers.value_iteration import ParetoValueIterationSolver
from policygraph.errors import UnboundedReturnError
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.action_table import ActionTable, project_to_stationary
from policygraph.pareto.dominance import find_nondominated
from policygraph.pareto.indicators import SupportBounds
from policygraph.utils.arrays import FloatArray, IntArray, argmax_by_group, subsample_evenly

# The non-stationary front only supplies seeds, so it gets this fraction of the budget.
_SEED_BUDGET_FRACTION = 0.1


class ParetoLocalSearchSolver:
    """Makes the non-stationary front's policies stationary, and improves them by local search.

    The non-stationary optima also bound what a stationary policy can achieve.
    """

    name = "Pareto local search"

    def solve(self, problem: Problem, graph: PolicyGraph) -> Solution:
        solution = Solution.create_empty(problem.start, self.name)
        is_feasible = problem.scalarized_solver.is_feasible
        if not is_feasible and not problem.is_trajectory:
            return solution
        default_table = _build_default_table(problem)
        seeds = [ActionTable.from_policy_table(problem.mdp, default_table)]
        bounds: SupportBounds | None = None
        try:
            if is_feasible:
                bounds = problem.vertices.bounds
                seeds += _project_vertices(problem)
            if problem.mdp.state_action_count <= problem.config.max_small_size:
                seeds += _project_pareto_front(problem, graph, default_table)
        except UnboundedReturnError:
            # A stationary policy that terminates cannot exploit the cycle, so it has a value.
            pass
        policies, is_complete = search_policy_tables(problem, seeds)
        solution = replace(solution, max_error=0.0 if is_complete else math.inf, is_final=True)
        if not problem.is_trajectory:
            return replace(solution, table_policies=policies, bounds=bounds)
        if not policies:
            return solution
        ids_by_length = unroll_tables(graph, problem, [policy.table for policy in policies])
        return replace(solution, initial_entry_ids=np.vstack(ids_by_length))


def _build_default_table(problem: Problem) -> IntArray:
    """Return a policy table that has a value if any has."""
    solver = problem.scalarized_solver
    if isinstance(solver, TotalRewardSolver):
        return solver.iteration.proper_table
    return problem.mdp.get_first_state_actions()


def _project_vertices(problem: Problem) -> list[ActionTable]:
    vertices = problem.vertices
    tables = [policy.table for policy in vertices.policies]
    if problem.horizon is None:
        return tables
    indices = _subsample_front(vertices.values, problem)
    return project_to_stationary(
        [tables[index] for index in indices], problem.start, problem.horizon, problem.task.gamma
    )


def _project_pareto_front(
    problem: Problem, graph: PolicyGraph, default_table: IntArray
) -> list[ActionTable]:
    """Return the most frequent action in each state, for each policy of value iteration."""
    mdp = problem.mdp
    start = problem.start
    budget = problem.config.comparison_budget * _SEED_BUDGET_FRACTION
    scratch_graph = graph.create_empty(stationary=False)
    solver = ParetoValueIterationSolver(replace(problem.config, comparison_budget=budget))
    solution = solver.solve(problem, scratch_graph)
    if solution is None:
        return []
    entries = scratch_graph.entries
    values = start.probability @ entries.value[solution.initial_entry_ids]
    tables = []
    for initial_ids in solution.initial_entry_ids[_subsample_front(values, problem)]:
        entry_ids, _, _, chain = entries.build_chain(initial_ids)
        start_nodes = np.searchsorted(entry_ids, initial_ids)
        start_probability = np.bincount(start_nodes, start.probability, len(entry_ids))
        visits = chain.solve_expected_visits(start_probability, problem.task.gamma)
        state_actions = mdp.find_state_actions(entries.state[entry_ids], entries.action[entry_ids])
        frequency = np.bincount(state_actions, visits)
        used = np.flatnonzero(frequency)
        chosen = used[argmax_by_group(frequency[used], mdp.state[used])]
        policy_table = default_table.copy()
        policy_table[mdp.state[chosen]] = chosen
        tables.append(ActionTable.from_policy_table(mdp, policy_table))
    return tables


def _subsample_front(values: FloatArray, problem: Problem) -> IntArray:
    indices = np.flatnonzero(find_nondominated(values))
    indices = indices[np.argsort(values[indices, 0])]
    return subsample_evenly(indices, problem.config.max_projection_count)
