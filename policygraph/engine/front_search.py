"""Solving further for a selection request, beyond the policies that a front lists."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.estimate import ValueKind
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.engine.policies.snapshot import PolicySnapshot
from policygraph.engine.policies.swirl import Swirl, SwirlAutomaton
from policygraph.engine.policies.table_automaton import TableAutomaton
from policygraph.engine.selection import SelectionRequest, find_feasible
from policygraph.engine.solvers.branching import run_branch_and_bound
from policygraph.engine.solvers.constrained import Constraint, DirectedSearch, generate_columns
from policygraph.engine.solvers.result import FrontResult
from policygraph.engine.solvers.scalarized.base import TablePolicy, WarmStart, stack_values
from policygraph.engine.solvers.scalarized.long_run import LongRunSolver
from policygraph.engine.solvers.selection import has_few_components
from policygraph.engine.solvers.unrolling import LazyEntries
from policygraph.errors import UnboundedReturnError
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.reachability import find_end_components
from policygraph.pareto.indicators import compute_scale
from policygraph.pareto.mixtures import MixtureSolution, optimize_mixture
from policygraph.utils.arrays import FloatArray, IntArray


def build_table_policies(
    snapshot: PolicySnapshot, policies: Sequence[TablePolicy], lazy_entries: LazyEntries
) -> list[GraphPolicy]:
    """Return runnable policies for action tables whose entries `lazy_entries` builds."""
    if not policies:
        return []
    mdp = policies[0].table.mdp
    value_kind = ValueKind.GAIN if snapshot.task.continuing else ValueKind.RETURN
    are_ranks_actions = np.array_equal(mdp.action, mdp.action_rank)
    graph_policies = []
    for index, (table, value, length) in enumerate(policies):
        automaton = TableAutomaton(
            snapshot,
            actions=table.ranks if are_ranks_actions else table.build_actions(),
            build_entries=partial(lazy_entries.get_initial_entries, index),
        )
        graph_policies.append(GraphPolicy(automaton, value, length, value_kind))
    return graph_policies


class FrontSearch:
    """The `PolicySearch` of a front that was solved from a model.

    Args:
        result: The front's solution.
        snapshot: The snapshot that its policies share.
        empty_graph: A graph over the same states, with no entries.
    """

    def __init__(
        self, result: FrontResult, snapshot: PolicySnapshot, empty_graph: PolicyGraph
    ) -> None:
        self._result = result
        self._problem = result.problem
        self._snapshot = snapshot
        self._empty_graph = empty_graph

    def __call__(self, request: SelectionRequest) -> list[Policy]:
        self._problem.progress.restart()
        try:
            return self._search(request)
        finally:
            self._problem.progress.close()

    def _search(self, request: SelectionRequest) -> list[Policy]:
        problem = self._problem
        values = self._result.values
        feasible_values = values[find_feasible(values, request.floors)]
        has_floors = bool(np.isfinite(request.floors).any())
        may_swirl = problem.is_average_reward and not problem.task.stationary and has_floors
        objective = request.get_objective(compute_scale(values))
        policies: list[Policy] = []
        if may_swirl and has_few_components(problem):
            policies += self._search_component_swirls(request, objective)
        convex_gap, tolerance = self._result.completeness
        needs_solve = convex_gap > 0 or (has_floors and tolerance > 0)
        needs_solve |= may_swirl and not has_few_components(problem)
        if request.is_target:
            needs_solve &= not len(feasible_values) and not policies
            objective = 1 / compute_scale(values)
        # A negative weight rewards a cost, which may make the return unbounded.
        if not needs_solve or (objective < 0).any() or not objective.any():
            return policies
        if not problem.scalarized_solver.is_feasible:
            return policies
        try:
            problem.reject_unbounded_returns()
        except UnboundedReturnError:
            return policies
        constraint = Constraint(objective, request.floors)
        best_score = (feasible_values @ objective).max(initial=-np.inf)
        return policies + self._solve(constraint, best_score, request, may_swirl=may_swirl)

    def _solve(
        self,
        constraint: Constraint,
        best_score: float,
        request: SelectionRequest,
        *,
        may_swirl: bool,
    ) -> list[Policy]:
        """Return policies that beat `best_score`, the best of the listed feasible ones."""
        problem = self._problem
        config = problem.config
        solver = problem.scalarized_solver
        is_exact = request.allow_mixture or may_swirl or not np.isfinite(request.floors).any()
        listed = self._result.solution.table_policies
        columns, optimum = generate_columns(
            solver,
            listed,
            constraint,
            max_gap=0 if is_exact else config.selection_gap / 4,
            max_step_count=config.max_selection_steps,
        )
        value_range = constraint.objective @ compute_scale(self._result.values)
        min_gain = (config.exact_gap if is_exact else config.convex_gap) * value_range
        if not optimum.is_feasible or optimum.value @ constraint.objective <= best_score + min_gain:
            return []
        if request.is_target and is_exact:
            values = stack_values(columns)
            closest_objective = request.get_objective(compute_scale(values))
            optimum = optimize_mixture(values, request.floors, closest_objective)
        support = [columns[index] for index in optimum.indices]
        search = DirectedSearch(solver, constraint, columns, optimum, config)
        found: list[TablePolicy] = []
        swirls: list[Policy] = []
        if problem.task.stationary and solver.row_count > 1 and problem.horizon is not None:
            search.consider(listed)
            search.search_stationary(problem.horizon, problem.task.gamma)
            found = search.get_mixture_candidates() if request.allow_mixture else []
        else:
            search.consider(columns)
            if may_swirl and isinstance(solver, LongRunSolver):
                swirls = self._search_route_swirls(
                    solver, constraint, columns, optimum, search.best
                )
            if request.allow_mixture:
                found = support
            elif not (swirls and problem.has_one_end_component):
                search.search_from_support()
                if not (search.is_done or problem.is_average_reward):
                    run_branch_and_bound(
                        solver, constraint, columns, optimum, search, config, problem.task.gamma
                    )
                    search.improve_best()
        if search.best is not None and search.best.value @ constraint.objective > best_score:
            found.append(search.best)
        tables = [policy.table for policy in found]
        lazy_entries = LazyEntries(problem, tables, self._empty_graph.create_empty())
        return swirls + build_table_policies(self._snapshot, found, lazy_entries)

    def _search_component_swirls(
        self, request: SelectionRequest, objective: FloatArray
    ) -> list[Policy]:
        """Return the best swirl within one end component that the start reaches for certain."""
        search = self._problem.analysis.average_reward_search
        for mixture in search.find_mixtures(
            request.floors, None if request.is_target else objective
        ):
            if search.can_reach(mixture)[self._problem.start.states].all():
                if len(mixture.weights) == 1:
                    return []
                tables = [search.build_policy_table(vertex) for vertex in mixture.vertices]
                return [self._build_swirl(tables, mixture.weights, mixture.value)]
        return []

    def _search_route_swirls(
        self,
        solver: LongRunSolver,
        constraint: Constraint,
        columns: list[TablePolicy],
        optimum: MixtureSolution,
        incumbent: TablePolicy | None,
    ) -> list[Policy]:
        """Return the best swirl for each way into the end components that a good policy takes."""
        problem = self._problem
        support = [columns[index] for index in optimum.indices]
        if problem.has_one_end_component:
            tables = [policy.table.get_policy_table() for policy in support]
            is_mixed = len(tables) > 1
            return (
                [self._build_swirl(tables, optimum.probabilities, optimum.value)]
                if is_mixed
                else []
            )
        candidates = support if incumbent is None else [*support, incumbent]
        masks = [solver.restrict_to_route(policy.table) for policy in candidates]
        swirls: list[Policy] = []
        for mask in {mask.tobytes(): mask for mask in masks}.values():
            state_actions = np.flatnonzero(mask)
            mdp = problem.mdp.select_state_actions(state_actions)
            route_solver = LongRunSolver(mdp, problem.start, find_end_components(mdp), WarmStart())
            policies, mixture = generate_columns(
                route_solver, [], constraint, 0, problem.config.max_selection_steps
            )
            if mixture.is_feasible and len(mixture.indices) > 1:
                tables = [policies[index].table.get_policy_table() for index in mixture.indices]
                tables = [np.where(table >= 0, state_actions[table], -1) for table in tables]
                swirls.append(self._build_swirl(tables, mixture.probabilities, mixture.value))
        return swirls

    def _build_swirl(self, tables: list[IntArray], weights: FloatArray, value: FloatArray) -> Swirl:
        graph = self._empty_graph.create_empty()
        return Swirl(SwirlAutomaton(self._snapshot, graph, tables, weights), value)
