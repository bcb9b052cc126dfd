"""Combining the Pareto sets of several start states into policies for the start distribution."""

from dataclasses import replace

import numpy as np

from policygraph.engine.solvers.backup import Backup, create_budgeted_pruner
from policygraph.engine.solvers.base import Solution
from policygraph.engine.solvers.config import SolverConfig
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.pareto.linear_support import ScalarizedResult, compute_convex_coverage_set
from policygraph.utils.arrays import FloatArray, IntArray, RaggedArray


def combine_start_entries(
    backup: Backup, entries_by_state: RaggedArray, start: StartDistribution, config: SolverConfig
) -> Solution:
    """Choose an entry for each start state, as a backup does for each outcome of a step.

    If the combinations must be epsilon-pruned, the vertices of their convex hull are added.

    Args:
        backup: The backup that built the entries.
        entries_by_state: The entries to choose from at each start state.
        start: The start distribution.
        config: The comparison budget.
    """
    start_count = len(start.states)
    if start_count == 1:
        return Solution((), entries_by_state[start.states[0]][:, None].copy())
    if not entries_by_state.sizes[start.states].all():
        return Solution.create_empty(start)
    entry_values = backup.graph.entries.value
    objective_count = entry_values.shape[1]
    only_index = np.zeros(1, np.intp)
    start_mdp = TabularMDP.from_outcomes(
        len(entries_by_state.sizes),
        state=only_index,
        action=only_index,
        outcome_count=np.array([start_count]),
        next_state=start.states,
        terminated=np.zeros(start_count, bool),
        probability=start.probability,
        reward=np.zeros((start_count, objective_count)),
    )
    pruner = create_budgeted_pruner(backup.settings, config, start_count, start_count - 1)
    quantizer = replace(backup.criteria.quantizer, exact=np.zeros(objective_count, bool))
    backup = replace(backup, criteria=replace(backup.criteria, quantizer=quantizer), pruner=pruner)
    _, initial_ids = backup.combine_successors(start_mdp, only_index, entries_by_state)
    if not pruner.max_epsilon:
        return Solution((), initial_ids)

    def solve_scalarized(weights: FloatArray, thresholds: FloatArray) -> ScalarizedResult[IntArray]:
        candidate_ids = [entries_by_state[state] for state in start.states]
        best_ids = np.column_stack(
            [ids[(entry_values[ids] @ weights.T).argmax(axis=0)] for ids in candidate_ids]
        )
        values = start.probability @ entry_values[best_ids]
        return ScalarizedResult.from_optimal(weights, values, list(best_ids))

    vertices = compute_convex_coverage_set(
        solve_scalarized, objective_count, config.convex_gap, config.max_vertex_count
    )
    initial_ids = np.vstack([initial_ids, *vertices.policies])
    return Solution((), initial_ids, max_error=pruner.total_error)
