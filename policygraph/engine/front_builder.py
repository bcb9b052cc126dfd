"""Turning a planner's solutions into fronts of runnable policies."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from policygraph.engine.front import Front
from policygraph.engine.front_search import FrontSearch, build_table_policies
from policygraph.engine.planner import Planner
from policygraph.engine.policies.entry_automaton import EntryAutomaton
from policygraph.engine.policies.estimate import ValueKind
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.engine.policies.path_automaton import PathAutomaton
from policygraph.engine.policies.random_nondominated import RandomNondominatedAutomaton
from policygraph.engine.policies.snapshot import PolicySnapshot
from policygraph.engine.policies.trajectory import (
    ChainingAutomaton,
    StationaryTrajectoryAutomaton,
    TrajectoryExtension,
)
from policygraph.engine.solvers.average_reward import AverageRewardSearch
from policygraph.engine.solvers.base import ModelAnalysis
from policygraph.engine.solvers.goal_directed import GoalDirectedSolver
from policygraph.engine.solvers.result import FrontResult
from policygraph.errors import InputError
from policygraph.utils.arrays import sort_unique


def build_front(planner: Planner, state: int | None) -> Front:
    """Return the front of returns or, in a continuing task, of gains.

    Args:
        planner: Solves the model.
        state: The index of the state to start from, or None for the start distribution.
    """
    if not planner.task.continuing:
        return _build_return_front(planner, state, ValueKind.RETURN)
    if not planner.model.state_action_count:
        return _build_empty_front(planner, ValueKind.GAIN)
    result = planner.solve_gains(state)
    snapshot = _capture_snapshot(planner, state)
    policies = build_table_policies(snapshot, result.solution.table_policies, result.lazy_entries)
    return _assemble_front(planner, state, result, snapshot, policies, ValueKind.GAIN)


def build_trajectory_front(planner: Planner, state: int | None) -> Front:
    """Return the TD paper's front: the returns of trajectories of up to `max_length` steps.

    Raises:
        InputError: The task is not continuing, or has no `max_length`.
    """
    if not planner.task.continuing or planner.horizon is None:
        raise InputError(
            "trajectory_front() needs continuing=True and a max_length, the longest trajectory to "
            "keep. Give both to the learner (max_length can also be set later), or use front()."
        )
    return _build_return_front(planner, state, ValueKind.TRAJECTORY_RETURN)


def _build_empty_front(planner: Planner, value_kind: ValueKind) -> Front:
    action_count = len(planner.model.state_action_index.actions)
    return Front([], planner.graph.objectives, value_kind=value_kind, untried=action_count)


def _build_return_front(planner: Planner, state: int | None, value_kind: ValueKind) -> Front:
    if not planner.model.state_action_count:
        return _build_empty_front(planner, value_kind)
    result = planner.solve_returns(state)
    initial_ids = result.solution.initial_entry_ids
    table_policies = result.solution.table_policies
    if not planner.settings.follow_colors:
        result.lazy_entries.build_all()
        initial_ids = np.vstack([initial_ids, *result.lazy_entries.initial_ids.values()])
        table_policies = []
    snapshot = _capture_snapshot(planner, state)
    values = snapshot.start.probability @ snapshot.entries.value[initial_ids]
    lengths = (snapshot.entries.length[initial_ids] @ snapshot.start.probability).round(9).tolist()
    automata: list[EntryAutomaton]
    if not planner.settings.follow_colors:
        criteria = planner.get_criteria()
        automata = [
            RandomNondominatedAutomaton(snapshot, entry_ids, value, criteria)
            for entry_ids, value in zip(initial_ids, values, strict=True)
        ]
    elif value_kind == ValueKind.TRAJECTORY_RETURN:
        get_search = partial(_get_search, result.problem.analysis)
        extension = TrajectoryExtension(snapshot, get_search, planner.graph.create_empty())
        is_stationary = planner.task.stationary
        automaton_class = StationaryTrajectoryAutomaton if is_stationary else ChainingAutomaton
        automata = [
            automaton_class(extension, entry_ids, value, length)
            for entry_ids, value, length in zip(initial_ids, values, lengths, strict=True)
        ]
    else:
        automata = [
            EntryAutomaton(snapshot, entry_ids, value)
            for entry_ids, value in zip(initial_ids, values, strict=True)
        ]
    is_goal_directed = GoalDirectedSolver.name in result.solution.solver_names
    policies = [
        GraphPolicy(
            PathAutomaton(automaton, result.problem.analysis) if is_goal_directed else automaton,
            automaton.value,
            length,
            value_kind,
        )
        for automaton, length in zip(automata, lengths, strict=True)
    ]
    policies += build_table_policies(snapshot, table_policies, result.lazy_entries)
    return _assemble_front(planner, state, result, snapshot, policies, value_kind)


def _assemble_front(
    planner: Planner,
    state: int | None,
    result: FrontResult,
    snapshot: PolicySnapshot,
    policies: list[GraphPolicy],
    value_kind: ValueKind,
) -> Front:
    convex_gap, tolerance = result.completeness
    search = None
    if value_kind == ValueKind.GAIN or (
        value_kind == ValueKind.RETURN and tolerance and planner.settings.follow_colors
    ):
        search = FrontSearch(result, snapshot, planner.graph.create_empty())
    return Front(
        policies,
        planner.graph.objectives,
        value_kind=value_kind,
        untried=_count_untried_actions(planner, state),
        tolerance=tolerance,
        convex_gap=convex_gap,
        solver=", ".join(result.solution.solver_names),
        search=search,
    )


def _get_search(analysis: ModelAnalysis) -> AverageRewardSearch:
    return analysis.average_reward_search


def _capture_snapshot(planner: Planner, state: int | None) -> PolicySnapshot:
    model = planner.model
    mdp = planner.get_cache().mdp
    if not model.is_exact_model and not model.is_stochastic:
        # Repeating a deterministic step changes its count, but not the cached version of the model.
        mdp = replace(mdp, visit_count=model.build_mdp().visit_count)
    return PolicySnapshot.capture(
        planner.graph,
        mdp,
        planner.get_start_distribution(state),
        start_sample_count=model.start_sample_count if state is None else math.inf,
        horizon=None if planner.task.continuing else planner.horizon,
    )


def _count_untried_actions(planner: Planner, state: int | None) -> int:
    """Count the untried actions of the states that an episode can reach within its limit."""
    model = planner.model
    if model.is_exact_model:
        return 0
    mdp = planner.get_cache().mdp
    untried_counts = model.count_untried_actions()
    states = model.get_start_distribution().states if state is None else np.array([state])
    if (
        not untried_counts[states].any()
        and not untried_counts[mdp.next_state[mdp.is_nonterminal]].any()
    ):
        return 0
    is_reached = np.zeros(mdp.state_count, bool)
    step_count = 0
    while len(states) and step_count != planner.episode_limit:
        is_reached[states] = True
        step_count += 1
        outcomes, _ = mdp.get_outcomes(mdp.state_actions_by_state.take(states)[0])
        states = mdp.next_state[outcomes[mdp.is_nonterminal[outcomes]]]
        states = sort_unique(states[~is_reached[states]])
    return int(untried_counts[is_reached].sum())
