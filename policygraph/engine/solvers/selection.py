"""The choice of solvers for a problem."""

import math

import numpy as np

from policygraph.engine.settings import Settings
from policygraph.engine.solvers.base import Problem, Solver
from policygraph.engine.solvers.config import SolverConfig
from policygraph.engine.solvers.convex_front import LinearSupportSolver
from policygraph.engine.solvers.end_components import EndComponentSolver
from policygraph.engine.solvers.goal_directed import GoalDirectedSolver
from policygraph.engine.solvers.incremental import IncrementalSolver
from policygraph.engine.solvers.label_correcting import LabelCorrectingSolver
from policygraph.engine.solvers.local_search import ParetoLocalSearchSolver
from policygraph.engine.solvers.temporal_difference import TemporalDifferenceSolver
from policygraph.engine.solvers.value_iteration import ParetoValueIterationSolver
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.model import Model
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.utils.tolerances import FLOAT32_RTOL

_TYPICAL_EPISODE_LENGTH = 100


def select_solvers(problem: Problem, incremental_solver: IncrementalSolver | None) -> list[Solver]:
    """Return the solvers to run, in order, until the merged solution is complete or final.

    Args:
        problem: The request.
        incremental_solver: The result of `create_incremental_solver` for the problem's model.
    """
    if problem.is_average_reward:
        return [EndComponentSolver() if has_few_components(problem) else LinearSupportSolver()]
    general_solvers: list[Solver]
    if problem.task.stationary:
        general_solvers = [ParetoLocalSearchSolver()]
    elif problem.is_trajectory:
        general_solvers = [ParetoValueIterationSolver()]
    elif problem.settings.tolerance is None and not _may_have_small_sets(problem):
        general_solvers = [LinearSupportSolver()]
    else:
        general_solvers = [ParetoValueIterationSolver(), LinearSupportSolver()]
    # Stationary policies for different start states cannot be combined freely.
    if incremental_solver is None or (problem.task.stationary and len(problem.start.states) > 1):
        return general_solvers
    solvers: list[Solver] = [incremental_solver]
    if incremental_solver.can_restart and _is_shortest_path_problem(problem):
        solvers.insert(0, GoalDirectedSolver())
    if problem.task.gamma < 1:
        return solvers + general_solvers
    size = problem.mdp.state_action_count * (problem.horizon or _TYPICAL_EPISODE_LENGTH)
    if problem.is_trajectory:
        # Every length has a front of its own.
        size *= problem.horizon or 1
    if size <= problem.config.max_supplement_size:
        solvers.append(general_solvers[-1])
    return solvers


def has_few_components(problem: Problem) -> bool:
    """Return whether it is affordable to find the vertices of each end component separately."""
    mdp = problem.mdp
    if mdp.state_action_count <= problem.config.max_small_size:
        return True
    component_count = len(problem.analysis.average_reward_search.component_labels)
    is_deterministic = not mdp.has_stochastic_transitions and len(problem.start.states) == 1
    return is_deterministic and component_count <= problem.config.max_component_count


def _may_have_small_sets(problem: Problem) -> bool:
    """Return whether Pareto value iteration is worth starting. It checks its budget itself."""
    mdp = problem.mdp
    if problem.solves_all_states:
        return True
    # A learned model whose states include the step has no horizon, but is as small as it was.
    is_learned = bool(np.isfinite(mdp.visit_count[0]))
    min_cost = mdp.state_action_count * problem.config.min_set_size
    return (
        is_learned or problem.horizon is not None
    ) and min_cost <= problem.config.comparison_budget


def _is_shortest_path_problem(problem: Problem) -> bool:
    """Return whether a large deterministic model has only costs on the way from one start."""
    settings = problem.settings
    return (
        not (problem.solves_all_states or problem.task.continuing)
        and problem.task.gamma == 1
        and len(problem.start.states) == 1
        and settings.tolerance is None
        and settings.prune_against == "state"
        and settings.follow_colors
        and bool(
            problem.mdp.terminated[
                np.flatnonzero(problem.mdp.reward > 0) // problem.mdp.objective_count
            ].all()
        )
    )


def create_incremental_solver(
    model: Model, graph: PolicyGraph, settings: Settings, config: SolverConfig, horizon: int | None
) -> IncrementalSolver | None:
    """Return the solver that follows a deterministic model as it grows; None for other models."""
    task = graph.task
    if has_stochastic_steps(model, is_continuing=task.continuing):
        return None
    if task.continuing and horizon is None:
        return None
    if horizon is None and task.gamma < 1:
        # Beyond this step, all remaining reward is below the resolution of a return.
        horizon = math.ceil(math.log(FLOAT32_RTOL * (1 - task.gamma)) / math.log(task.gamma))
    if settings.schedule == "step" and isinstance(model, TransitionCounts):
        return TemporalDifferenceSolver(model, graph, settings, config, horizon)
    return LabelCorrectingSolver(model, graph, settings, config, horizon)


def has_stochastic_steps(model: Model, *, is_continuing: bool) -> bool:
    """Return whether a step is stochastic. In a continuing task, a restart is part of a step."""
    return model.is_stochastic or (is_continuing and len(model.start_states) > 1)
