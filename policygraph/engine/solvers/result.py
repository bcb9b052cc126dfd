"""A solution reduced to its non-dominated policies, with the bounds on what it lacks."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from policygraph.engine.solvers.backup import build_criteria
from policygraph.engine.solvers.base import Problem, Solution
from policygraph.engine.solvers.scalarized.base import stack_values
from policygraph.engine.solvers.unrolling import LazyEntries
from policygraph.graphs.entry_store import EntryStore
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.pareto.dominance import find_nondominated
from policygraph.pareto.indicators import bound_additive_epsilon, bound_convex_gap, compute_scale
from policygraph.utils.arrays import FloatArray
from policygraph.utils.tolerances import FLOAT32_RTOL


class Completeness(NamedTuple):
    """Upper bounds on what a front lacks, as fractions of its ranges; 1 if nothing is known.

    Attributes:
        convex_gap: The most that any weighted sum can gain.
        tolerance: The most by which any achievable value exceeds the nearest policy's.
    """

    convex_gap: float
    tolerance: float


class FrontResult:
    """The answer to one problem.

    Attributes:
        problem: The request.
        solution: The non-dominated policies.
        lazy_entries: Builds the entries of `solution.table_policies`.
        values: The values of the entry policies, followed by those of the table policies.
    """

    def __init__(self, problem: Problem, solution: Solution, graph: PolicyGraph) -> None:
        self.problem = problem
        self.solution = solution
        tables = [policy.table for policy in solution.table_policies]
        self.lazy_entries = LazyEntries(problem, tables, graph)
        self.values = _compute_values(problem, solution, graph.entries)

    @cached_property
    def completeness(self) -> Completeness:
        solution = self.solution
        if solution.is_complete or not len(self.values):
            return Completeness(0.0, 0.0)
        tolerance = min(float((solution.max_error / compute_scale(self.values)).max()), 1.0)
        convex_gap = tolerance
        if solution.bounds is not None:
            tolerance = min(tolerance, bound_additive_epsilon(self.values, solution.bounds))
            convex_gap = min(tolerance, bound_convex_gap(self.values, solution.bounds))
        if tolerance > FLOAT32_RTOL:
            # The bound that the user asked for is reported whenever it holds.
            tolerance = max(tolerance, self.problem.settings.tolerance or 0)
        return Completeness(
            *(gap if gap > FLOAT32_RTOL else 0.0 for gap in (convex_gap, tolerance))
        )


def filter_solution(problem: Problem, solution: Solution, graph: PolicyGraph) -> Solution:
    """Keep the non-dominated policies; among equal ones, the shortest that terminates."""
    entries = graph.entries
    initial_ids = solution.initial_entry_ids
    lengths = entries.length[initial_ids] @ problem.start.probability
    kinds = entries.kind[initial_ids].max(axis=1)
    initial_ids = initial_ids[np.lexsort((lengths, kinds))]
    table_policies = sorted(solution.table_policies, key=lambda policy: policy.length)
    solution = replace(solution, initial_entry_ids=initial_ids, table_policies=table_policies)
    values = _compute_values(problem, solution, entries)
    if len(values) <= 1:
        return solution
    mdp = problem.mdp
    criteria = build_criteria(
        problem.task,
        problem.settings,
        mdp.reward,
        horizon=problem.horizon if problem.is_trajectory else None,
        is_stochastic=(
            problem.is_average_reward
            or mdp.has_stochastic_transitions
            or len(problem.start.states) > 1
        ),
    )
    # Only trajectories are compared by length, and they always have entries.
    max_lengths = entries.max_length[initial_ids[:, 0]]
    keep_mask = find_nondominated(criteria.compute_points(values, max_lengths, kinds, final=True))
    return replace(
        solution,
        initial_entry_ids=initial_ids[keep_mask[: len(initial_ids)]],
        table_policies=[table_policies[i] for i in np.flatnonzero(keep_mask[len(initial_ids) :])],
    )


def _compute_values(problem: Problem, solution: Solution, entries: EntryStore) -> FloatArray:
    entry_values = problem.start.probability @ entries.value[solution.initial_entry_ids]
    table_values = stack_values(solution.table_policies).reshape(-1, entry_values.shape[1])
    return np.vstack([entry_values, table_values])
