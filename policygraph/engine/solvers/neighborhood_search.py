"""Pareto local search over stationary policy tables.

Reference: Paquete, Chiarandini and Stuetzle (2004), "Pareto local optimum sets in the biobjective
traveling salesman problem: an experimental study".
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from policygraph.engine.solvers.base import Problem
from policygraph.engine.solvers.scalarized.base import TablePolicy, stack_values
from policygraph.mdp.action_table import ActionTable, evaluate_every_length
from policygraph.mdp.reachability import build_transition_graph
from policygraph.pareto.dominance import ReturnQuantizer, find_nondominated
from policygraph.pareto.epsilon_pruning import EpsilonPruner
from policygraph.utils.arrays import FloatArray, IntArray

# Evaluating this many steps costs about as much as one linear solve.
_STEPS_PER_EVALUATION = 200


def search_policy_tables(
    problem: Problem, seeds: Sequence[ActionTable]
) -> tuple[list[TablePolicy], bool]:
    """Find non-dominated stationary policies: among all if they are few, else near `seeds`.

    A table's neighbors differ from it in one state that it reaches. For trajectories, a table is
    kept if it is non-dominated at any length.

    Returns:
        The policies, and whether they are known to be all the non-dominated ones.
    """
    mdp = problem.mdp
    config = problem.config
    quantizer = ReturnQuantizer.from_rewards(mdp.reward, plain_sums=False)
    pruner = EpsilonPruner(config.default_epsilon, config.max_local_search_size)
    evaluation_cost = mdp.state_count * math.ceil((problem.horizon or 1) / _STEPS_PER_EVALUATION)
    max_count = config.local_search_budget // evaluation_cost
    is_reachable = build_transition_graph(mdp).find_reachable(problem.start.states)
    states = np.flatnonzero(is_reachable & (mdp.action_count > 0))
    is_exhaustive = bool(np.log(mdp.action_count[states]).sum() <= math.log(max_count + 1))
    tables = list(_enumerate_tables(problem, states) if is_exhaustive else seeds)
    policies: list[TablePolicy] = []
    scores = np.zeros(
        (0, problem.horizon or 1 if problem.is_trajectory else 1, mdp.objective_count)
    )
    seen_keys: set[bytes] = set()
    while tables:
        tables_by_key = {table.ranks.tobytes(): table for table in tables}
        seen_keys.update(tables_by_key)
        new_policies = problem.scalarized_solver.evaluate(list(tables_by_key.values()))
        problem.progress.update("Pareto local search", len(new_policies))
        scores = np.concatenate([scores, _compute_scores(problem, new_policies)])
        indices = _select_survivors(scores, quantizer, pruner)
        old_count = len(policies)
        policies += new_policies
        newcomers = [policies[index].table for index in indices[indices >= old_count]]
        policies = [policies[index] for index in indices]
        scores = scores[indices]
        neighbors = (
            neighbor
            for table in newcomers
            for neighbor in _iterate_neighbors(problem, table)
            if neighbor.ranks.tobytes() not in seen_keys
        )
        remaining_count = 0 if is_exhaustive else max(max_count - len(seen_keys), 0)
        tables = list(itertools.islice(neighbors, remaining_count))
    return policies, is_exhaustive and not pruner.max_epsilon


def _enumerate_tables(problem: Problem, states: IntArray) -> Iterator[ActionTable]:
    mdp = problem.mdp
    choice_states = states[mdp.action_count[states] > 1]
    ranks = np.where(mdp.action_count > 0, 0, -1).astype(mdp.action_rank.dtype)
    for choice in itertools.product(*map(range, mdp.action_count[choice_states].tolist())):
        ranks[choice_states] = choice
        yield ActionTable(mdp, ranks[None].copy())


def _iterate_neighbors(problem: Problem, table: ActionTable) -> Iterator[ActionTable]:
    mdp = problem.mdp
    policy_table = table.get_policy_table()
    is_reached = mdp.build_chain(policy_table).find_reachable(problem.start.states)
    state_actions, _ = mdp.state_actions_by_state.take(np.flatnonzero(is_reached))
    for state_action in state_actions[state_actions != policy_table[mdp.state[state_actions]]]:
        ranks = table.ranks.copy()
        ranks[0, mdp.state[state_action]] = mdp.action_rank[state_action]
        yield ActionTable(mdp, ranks)


def _compute_scores(problem: Problem, policies: list[TablePolicy]) -> FloatArray:
    """Return the values to compare, with shape (policies, lengths, objectives)."""
    if problem.is_trajectory and problem.horizon is not None:
        tables = [policy.table for policy in policies]
        return evaluate_every_length(tables, problem.start, problem.horizon)
    return stack_values(policies)[:, None]


def _select_survivors(
    scores: FloatArray, quantizer: ReturnQuantizer, pruner: EpsilonPruner
) -> IntArray:
    indices, lengths = np.nonzero(~np.isnan(scores[:, :, 0]))
    values = scores[indices, lengths]
    keep_mask = find_nondominated(quantizer.quantize(values), lengths)
    if keep_mask.any():
        keep_mask[keep_mask] = pruner.select_points(values[keep_mask], lengths[keep_mask])
    return np.unique(indices[keep_mask])
