"""Proposing candidate policies from a model over aggregated states."""

from dataclasses import dataclass, replace

import numpy as np

from policygraph.engine.front_builder import build_front
from policygraph.engine.planner import Planner
from policygraph.engine.policies.tabular import TimeDependentPolicy
from policygraph.engine.solvers.config import ESTIMATED_CONFIG
from policygraph.engine.solvers.scalarized.finite_horizon import FiniteHorizonSolver
from policygraph.errors import SizeLimitError
from policygraph.mdp.given_model import GivenModel
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.pareto.linear_support import compute_convex_coverage_set
from policygraph.utils.arrays import FloatArray, IntArray, subsample_evenly


@dataclass(frozen=True)
class ProposalConfig:
    """The constants of `propose_policies`. All are empirical.

    Attributes:
        max_lookahead: The most steps of backward induction.
        tolerance: The convex gap, as a fraction of the range, at which linear support stops.
        max_search_size: The most outcomes times lookahead for which non-convex points are sought.
        comparison_budget: The solver's budget for that search.
    """

    max_lookahead: int = 200
    tolerance: float = 0.002
    max_search_size: int = 200_000
    comparison_budget: float = 3e5


def propose_policies(
    planner: Planner, max_count: int, config: ProposalConfig | None = None
) -> list[TimeDependentPolicy]:
    """Return policies that are Pareto-optimal in the model.

    They are the convex coverage set, by optimistic linear support (Roijers et al. 2015) over
    backward induction, and on a small episodic model also the stationary front.

    Args:
        planner: Gives the model, the task, its horizon and the settings.
        max_count: The approximate limit on each of the two kinds.
        config: The constants.
    """
    config = config or ProposalConfig()
    model = planner.model
    task = planner.task
    if not model.state_action_count:
        return []
    mdp = model.build_mdp()
    start = model.get_start_distribution()
    lookahead = config.max_lookahead
    if task.continuing:
        mdp = mdp.make_continuing(start)
    elif planner.horizon is not None:
        lookahead = min(planner.horizon, lookahead)
    mdp = _close_model(mdp)
    start_mask = mdp.action_count[start.states] > 0
    if not start_mask.any():
        return []
    probability = start.probability[start_mask]
    start = StartDistribution(start.states[start_mask], probability / probability.sum())
    solver = FiniteHorizonSolver(mdp, start, lookahead, task.gamma)
    vertices = compute_convex_coverage_set(
        solver.solve, mdp.objective_count, config.tolerance, max(max_count, mdp.objective_count)
    )
    tables = [policy.table.build_actions() for policy in vertices.policies]
    if task.stationary or planner.horizon is None:
        tables = [table[-1:] for table in tables]
    if len(mdp.next_state) * lookahead <= config.max_search_size and not task.continuing:
        solver_config = replace(ESTIMATED_CONFIG, comparison_budget=config.comparison_budget)
        search = Planner(
            GivenModel(model.state_action_index, mdp, start),
            replace(task, stationary=True, max_length=planner.horizon),
            planner.settings,
            solver_config,
        )
        tables += _search_stationary_tables(search, vertices.values, tables, max_count)
    return [TimeDependentPolicy(table, model.state_action_index) for table in tables]


def _close_model(mdp: TabularMDP) -> TabularMDP:
    """Treat a step into a state with no data as staying in place, and omit pairs with no other.

    This only guides the proposals. Their values are measured in the environment.
    """
    while True:
        is_unexplored = mdp.is_nonterminal & (mdp.action_count[mdp.next_state] == 0)
        has_data = mdp.has_any_outcome(~is_unexplored)
        if has_data.all():
            next_state = np.where(is_unexplored, mdp.state[mdp.state_action], mdp.next_state)
            outcomes = np.arange(len(next_state))
            mdp = replace(mdp, ambiguous_termination=np.zeros(len(outcomes), bool))
            return mdp.redirect_outcomes(outcomes, next_state, mdp.terminated, mdp.probability)
        mdp = mdp.select_state_actions(np.flatnonzero(has_data))


def _search_stationary_tables(
    planner: Planner, vertex_values: FloatArray, vertex_tables: list[IntArray], max_count: int
) -> list[IntArray]:
    """Return tables for the stationary front. Unvisited states act as in the nearest vertex."""
    try:
        front = build_front(planner, None)
    except SizeLimitError:
        return []
    tables = []
    for position in subsample_evenly(np.arange(len(front)), max_count):
        policy = front[position]
        entries, initial_ids = policy.get_initial_entries()
        entry_ids = entries.find_reachable(initial_ids)
        nearest = ((vertex_values - policy.value) ** 2).sum(axis=1).argmin()
        table = vertex_tables[nearest][-1:].copy()
        table[0, entries.state[entry_ids]] = entries.action[entry_ids]
        tables.append(table)
    return tables
