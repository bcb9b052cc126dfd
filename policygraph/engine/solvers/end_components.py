"""The front of gains of a small or deterministic model, from each end component's vertices."""

import math
from dataclasses import replace

import numpy as np

from policygraph.engine.solvers.average_reward import AverageRewardSearch
from policygraph.engine.solvers.base import ModelAnalysis, Problem, Solution
from policygraph.engine.solvers.local_search import ParetoLocalSearchSolver
from policygraph.engine.solvers.scalarized.base import TablePolicy, stack_values
from policygraph.engine.solvers.scalarized.long_run import Quotient, build_quotient
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.action_table import ActionTable, evaluate_average_reward
from policygraph.mdp.reachability import build_transition_graph, compute_attractor_policy
from policygraph.mdp.task import Task
from policygraph.pareto.dominance import find_nondominated, rank_with_tolerance
from policygraph.pareto.indicators import SOLVE_RTOL, compute_scale, infer_support_bounds
from policygraph.utils.arrays import IntArray


class EndComponentSolver:
    """Lists the non-dominated ways to end at a vertex of an end component.

    Unlike linear support on the whole model, it keeps a component's vertices that lie below the
    overall convex hull, where no swirl can replace them.
    """

    name = "end-component linear support"

    def solve(self, problem: Problem, graph: PolicyGraph) -> Solution:
        search = problem.analysis.average_reward_search
        solution = Solution.create_empty(problem.start, self.name)
        if not search.vertices:
            return solution
        labels, inner_mask = search.end_components
        quotient = build_quotient(
            problem.mdp,
            problem.start,
            labels,
            inner_mask,
            stay_labels=search.component_labels[[vertex.component for vertex in search.vertices]],
            stay_rewards=np.array([vertex.value for vertex in search.vertices]),
        )
        is_choice_certain = _is_deterministic(quotient)
        routes = None
        if is_choice_certain:
            policy_tables = _select_reachable_vertices(problem, search)
        else:
            routes = _solve_quotient(problem, quotient, graph)
            policy_tables = [
                _expand_route(search, quotient, route.table) for route in routes.table_policies
            ]
        if not policy_tables:
            return solution
        tables = [ActionTable.from_policy_table(problem.mdp, table) for table in policy_tables]
        values, lengths = evaluate_average_reward(tables, problem.start)
        policies = list(map(TablePolicy, tables, values, lengths.round(9).tolist(), strict=True))
        gap = float((search.max_error / compute_scale(values)).max())
        bounds = infer_support_bounds(stack_values(policies), gap)
        if routes is not None and routes.bounds is not None:
            slack = routes.bounds.weights @ search.max_error
            bounds = routes.bounds._replace(optima=routes.bounds.optima + slack)
        # A swirl reaches every point between one component's vertices, but a stationary policy
        # may lie there too, and is not sought.
        is_complete = (routes is None or routes.is_complete) and not (
            search.has_choices and (problem.task.stationary or not is_choice_certain)
        )
        max_error = search.max_error if is_complete else math.inf
        return replace(
            solution, table_policies=policies, max_error=max_error, bounds=bounds, is_final=True
        )


def _is_deterministic(quotient: Quotient) -> bool:
    mdp = quotient.mdp
    first_next_states = mdp.next_state[mdp.outcome_offset[mdp.state_action]]
    return len(quotient.start.states) == 1 and bool((mdp.next_state == first_next_states).all())


def _select_reachable_vertices(problem: Problem, search: AverageRewardSearch) -> list[IntArray]:
    labels, _ = search.end_components
    graph = build_transition_graph(problem.mdp, ~problem.mdp.has_ambiguous_outcome)
    is_reached = np.isin(
        search.component_labels, labels[graph.find_reachable(problem.start.states)]
    )
    vertices = [vertex for vertex in search.vertices if is_reached[vertex.component]]
    if not vertices:
        return []
    values = np.array([vertex.value for vertex in vertices])
    indices = np.flatnonzero(find_nondominated(rank_with_tolerance(values, SOLVE_RTOL)))
    return [search.build_policy_table(vertices[index]) for index in indices]


def _solve_quotient(problem: Problem, quotient: Quotient, graph: PolicyGraph) -> Solution:
    quotient_problem = Problem(
        analysis=ModelAnalysis(quotient.mdp, problem.config, problem.state_action_index),
        start=quotient.start,
        task=Task(stationary=True),
        horizon=None,
        settings=problem.settings,
        progress=problem.progress,
    )
    scratch_graph = graph.create_empty(continuing=False, stationary=True)
    return ParetoLocalSearchSolver().solve(quotient_problem, scratch_graph)


def _expand_route(search: AverageRewardSearch, quotient: Quotient, route: ActionTable) -> IntArray:
    """Return the policy of the model that takes the exits and the stay actions of `route`."""
    mdp = search.mdp
    route_table = route.get_policy_table()
    is_reached = quotient.mdp.build_chain(route_table).find_reachable(quotient.start.states)
    chosen = route_table[is_reached]
    exits = quotient.exits[chosen[chosen < len(quotient.exits)]]
    policy_table: IntArray = np.full(mdp.state_count, -1)
    policy_table[mdp.state[exits]] = exits
    policy_table = compute_attractor_policy(mdp, policy_table, search.end_components[1])
    for index in chosen[chosen >= len(quotient.exits)] - len(quotient.exits):
        search.write_vertex_actions(policy_table, search.vertices[index])
    return policy_table
