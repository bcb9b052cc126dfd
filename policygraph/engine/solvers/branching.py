"""Branch and bound over the decisions that a constrained optimum randomizes.

Local search suffices where many decisions each matter little. This covers the few that matter
much, such as an episode's first action (Land and Doig, 1960).
"""

import heapq
import itertools
from collections.abc import Sequence

import numpy as np

from policygraph.engine.solvers.config import SolverConfig
from policygraph.engine.solvers.constrained import Constraint, DirectedSearch, generate_columns
from policygraph.engine.solvers.scalarized.base import Decision, ScalarizedSolver, TablePolicy
from policygraph.engine.solvers.scalarized.finite_horizon import FiniteHorizonSolver
from policygraph.mdp.action_table import ActionTable, build_induced_chain, iterate_occupancy
from policygraph.pareto.mixtures import MixtureSolution
from policygraph.utils.arrays import FloatArray

# The weighted solves that one node typically needs.
_SOLVES_PER_NODE = 4


def run_branch_and_bound(
    solver: ScalarizedSolver,
    constraint: Constraint,
    columns: list[TablePolicy],
    optimum: MixtureSolution,
    search: DirectedSearch,
    config: SolverConfig,
    gamma: float,
) -> None:
    """Improve `search.best` by a best-first search within the budgets of `config`.

    Args:
        solver: The weighted-sum solver of an episodic problem.
        constraint: The request.
        columns: The policies from `generate_columns`.
        optimum: Their best mixture.
        search: Holds the incumbent, and improves the policies of promising nodes.
        config: The budgets.
        gamma: The discount factor.
    """
    mdp = solver.mdp
    max_node_count = min(
        config.max_branch_count, config.solve_budget / (_SOLVES_PER_NODE * solver.cost)
    )
    node_ids = itertools.count()
    queue: list[tuple[float, int, list[Decision], list[TablePolicy], MixtureSolution]] = [
        (0.0, next(node_ids), [], columns, optimum)
    ]
    try:
        while queue:
            _, _, forbidden, columns, optimum = heapq.heappop(queue)
            if not search.may_improve(optimum.value):
                return
            support = [columns[index] for index in optimum.indices]
            search.blend_policies(support)
            decision = _select_decision(solver, support, optimum.probabilities, gamma)
            if decision is None:
                continue
            alternatives = [
                decision._replace(state_action=other)
                for other in mdp.state_actions_by_state[mdp.state[decision.state_action]].tolist()
                if other != decision.state_action
            ]
            for added in ([decision], alternatives):
                node_id = next(node_ids)
                if node_id > max_node_count:
                    return
                solver.forbidden_decisions = forbidden + added
                allowed = [policy for policy in columns if not _takes_any(policy.table, added)]
                child_columns, child_optimum = generate_columns(
                    solver,
                    allowed,
                    constraint,
                    config.selection_gap / 4,
                    config.max_selection_steps,
                )
                search.consider(child_columns)
                if child_optimum.is_feasible:
                    priority = -float(child_optimum.value @ constraint.objective)
                    node = (priority, node_id, forbidden + added, child_columns, child_optimum)
                    heapq.heappush(queue, node)
    finally:
        solver.forbidden_decisions = []


def _takes_any(table: ActionTable, decisions: Sequence[Decision]) -> bool:
    return any(
        table.get_state_actions(table.mdp.state[[state_action]], remaining_steps) == state_action
        for remaining_steps, state_action in decisions
    )


def _select_decision(
    solver: ScalarizedSolver, policies: list[TablePolicy], probabilities: FloatArray, gamma: float
) -> Decision | None:
    """Return the decision on which the mixture of `policies` splits the most expected visits."""
    mdp = solver.mdp
    tables = [policy.table for policy in policies]
    if isinstance(solver, FiniteHorizonSolver):
        stages = [
            (solver.row_count - step, table_indices, state_actions, gamma**step * probability)
            for step, (table_indices, state_actions, probability) in enumerate(
                iterate_occupancy(tables, solver.start, solver.row_count)
            )
        ]
    else:
        induced = build_induced_chain(tables, solver.start)
        visits = induced.chain.solve_expected_visits(induced.start_probability, gamma)
        stages = [(1, induced.table_index, induced.state_action, visits)]
    best_decision = None
    best_score = 1e-9
    for remaining_steps, table_indices, state_actions, visits in stages:
        chosen, groups = np.unique(state_actions, return_inverse=True)
        flows = np.bincount(groups, probabilities[table_indices] * visits)
        states = mdp.state[chosen]
        scores = np.minimum(flows, np.bincount(states, flows)[states] - flows)
        if scores.max() > best_score:
            best_score = scores.max()
            best_decision = Decision(remaining_steps, int(chosen[scores.argmax()]))
    return best_decision
