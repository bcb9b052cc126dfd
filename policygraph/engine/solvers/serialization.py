"""The fronts from the start state, as parts of a checkpoint."""

import math
from dataclasses import replace

import numpy as np

from policygraph.engine.solvers.base import Problem, Solution
from policygraph.engine.solvers.result import FrontResult
from policygraph.engine.solvers.scalarized.base import TablePolicy, stack_values
from policygraph.graphs.entry_store import END
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.action_table import ActionTable
from policygraph.pareto.indicators import SupportBounds, compute_scale
from policygraph.storage.checkpoint import Checkpoint


def dump_result(result: FrontResult, checkpoint: Checkpoint) -> None:
    """Add `result` to `checkpoint`."""
    name = _get_name(result.problem)
    solution = result.solution
    policies = solution.table_policies
    checkpoint.documents[name] = {"solvers": solution.solver_names}
    built_ids = np.full((len(policies), len(result.problem.start.states)), END)
    for index, entry_ids in result.lazy_entries.initial_ids.items():
        built_ids[index] = entry_ids
    arrays = {
        "initial_entries": solution.initial_entry_ids,
        "max_error": np.broadcast_to(solution.max_error, result.values.shape[1]).astype(float),
        "table_values": stack_values(policies),
        "table_lengths": np.array([policy.length for policy in policies]),
        "table_entries": built_ids,
    }
    arrays |= {f"tables/{index}": policy.table.ranks for index, policy in enumerate(policies)}
    if solution.bounds is not None:
        arrays |= {"weights": solution.bounds.weights, "optima": solution.bounds.optima}
    checkpoint.arrays |= {f"{name}/{key}": array for key, array in arrays.items()}


def restore_result(
    checkpoint: Checkpoint, problem: Problem, graph: PolicyGraph
) -> FrontResult | None:
    """Return the saved result of `problem`, if any. `graph` must have its saved entries."""
    name = _get_name(problem)
    if name not in checkpoint.documents:
        return _restore_format_1_result(checkpoint, problem, graph)
    arrays = checkpoint.arrays
    values = arrays[f"{name}/table_values"]
    policies = [
        TablePolicy(
            ActionTable(problem.mdp, arrays[f"{name}/tables/{index}"]), values[index], length
        )
        for index, length in enumerate(arrays[f"{name}/table_lengths"].tolist())
    ]
    bounds = None
    if f"{name}/weights" in arrays:
        bounds = SupportBounds(arrays[f"{name}/weights"], arrays[f"{name}/optima"])
    solution = Solution(
        solver_names=tuple(checkpoint.documents[name]["solvers"]),
        initial_entry_ids=arrays[f"{name}/initial_entries"],
        table_policies=policies,
        max_error=arrays[f"{name}/max_error"],
        bounds=bounds,
    )
    result = FrontResult(problem, solution, graph)
    for index, entry_ids in enumerate(arrays[f"{name}/table_entries"]):
        if entry_ids[0] != END:
            result.lazy_entries.initial_ids[index] = entry_ids
    return result


def _get_name(problem: Problem) -> str:
    return "gain_front" if problem.is_average_reward else "return_front"


def _restore_format_1_result(
    checkpoint: Checkpoint, problem: Problem, graph: PolicyGraph
) -> FrontResult | None:
    """Format 1 has entries for every policy, and one tolerance in place of the bounds."""
    arrays = checkpoint.arrays
    solution = Solution.create_empty(problem.start)
    if ("front/rates" if problem.is_average_reward else "front/roots") not in arrays:
        return None
    if problem.is_average_reward:
        tolerance = checkpoint.documents["planner"]["rates_tolerance"]
        entries = graph.entries
        mdp = problem.mdp
        initial_ids = []
        ids_by_policy = np.split(arrays["front/entries"], arrays["front/sizes"].cumsum())[:-1]
        for value, entry_ids in zip(arrays["front/rates"], ids_by_policy, strict=True):
            states = entries.state[entry_ids]
            policy_table = np.full(mdp.state_count, -1)
            policy_table[states] = mdp.find_state_actions(states, entries.action[entry_ids])
            entry_by_state = np.full(mdp.state_count, END)
            entry_by_state[states] = entry_ids
            initial_ids.append(entry_by_state[problem.start.states])
            length = float(problem.start.probability @ entries.length[initial_ids[-1]])
            table = ActionTable.from_policy_table(mdp, policy_table)
            solution.table_policies.append(TablePolicy(table, value, length))
    else:
        tolerance = checkpoint.documents["planner"]["roots_tolerance"]
        solution = replace(solution, initial_entry_ids=arrays["front/roots"])
        initial_ids = []
    result = FrontResult(problem, solution, graph)
    result.lazy_entries.initial_ids |= enumerate(initial_ids)
    if tolerance and len(result.values):
        max_error = tolerance * compute_scale(result.values) if tolerance < 1 else math.inf
        result.solution = replace(solution, max_error=max_error)
    return result
