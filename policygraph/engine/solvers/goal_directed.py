"""The solver of large deterministic models: search from the start, guided by lower bounds."""

import numpy as np

from policygraph.engine.solvers.backup import check_memory
from policygraph.engine.solvers.base import Problem, Solution
from policygraph.engine.solvers.shortest_paths.batched import run_batched_search
from policygraph.engine.solvers.shortest_paths.best_first import (
    LabelTree,
    run_boa_star,
    run_namoa_star,
    run_triobjective_search,
)
from policygraph.engine.solvers.truncated_episodes import compute_truncated_return_bound
from policygraph.errors import MemoryLimitError
from policygraph.graphs.operations import NO_NODE, ChainLayer, add_layered_chain
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.pareto.dominance import find_nondominated
from policygraph.utils.arrays import IntArray

# Batches are faster than a heap once this many labels have been expanded, with this many at each
# node on average, provided that the least arc cost, which is a batch's width, is this fraction of
# the mean. All three are empirical, and affect only the time of a search.
_MIN_BATCHED_LABEL_COUNT = 4_000
_MIN_BATCHED_DENSITY = 3
_MIN_BATCHED_COST_RATIO = 0.01

_BYTES_PER_OPEN_LABEL = 200
_BYTES_PER_EXPANDED_LABEL = 30


class GoalDirectedSolver:
    """Computes the exact front of one start state, and adds entries for its paths alone.

    It requires a deterministic, undiscounted model whose nonterminal rewards are not positive. It
    declines if the horizon or the memory limit turns out to matter.
    """

    name = "goal-directed search"

    def solve(self, problem: Problem, graph: PolicyGraph) -> Solution | None:
        mdp = problem.mdp
        cost_graph = problem.analysis.cost_graph
        start = int(problem.start.states[0])
        if np.isinf(cost_graph.lower_bounds[0, start]):
            return None if problem.horizon else Solution.create_empty(problem.start, self.name)
        if problem.horizon is not None:
            truncated_bound = compute_truncated_return_bound(mdp, problem.horizon, gamma=1)
            max_terminal_reward = mdp.reward[mdp.terminated].max(axis=0, initial=0)
            least_costs = cost_graph.lower_bounds[: mdp.objective_count, start]
            if (truncated_bound > max_terminal_reward - least_costs).any():
                return None
        try:
            labels = _search(problem, start)
        except MemoryLimitError:
            return None
        paths: list[IntArray] = [cost_graph.state_actions[p[::-1]] for p in labels.build_paths()]
        values = np.array([mdp.reward[path].sum(axis=0) for path in paths])
        paths = [paths[index] for index in np.flatnonzero(find_nondominated(values))]
        if len(paths) > problem.settings.max_front:
            return None
        if problem.horizon is not None and (
            max(map(len, paths)) > problem.horizon
            or not (values >= truncated_bound).all(axis=1).any()
        ):
            return None
        return Solution((self.name,), _add_paths(graph, mdp, paths)[:, None])


def _search(problem: Problem, start: int) -> LabelTree:
    cost_graph = problem.analysis.cost_graph
    objective_count = len(cost_graph.costs)
    reported_count = 0

    def monitor(expanded_count: int, open_count: int) -> None:
        nonlocal reported_count
        problem.progress.update("Goal-directed search", max(expanded_count - reported_count, 0))
        reported_count = expanded_count
        byte_count = open_count * _BYTES_PER_OPEN_LABEL + expanded_count * _BYTES_PER_EXPANDED_LABEL
        check_memory(byte_count * (objective_count - 1), problem.settings, "")

    if objective_count > 3:
        return run_namoa_star(cost_graph, start, monitor)
    if objective_count == 3:
        return run_triobjective_search(cost_graph, start, monitor)
    costs = cost_graph.costs[0, cost_graph.heads != cost_graph.goal]
    can_batch = len(costs) > 0 and costs.min() * len(costs) > _MIN_BATCHED_COST_RATIO * costs.sum()

    def should_batch(label_count: int, node_count: int) -> bool:
        min_count = max(_MIN_BATCHED_LABEL_COUNT, _MIN_BATCHED_DENSITY * node_count)
        return bool(can_batch and label_count >= min_count)

    labels = run_boa_star(cost_graph, start, monitor, should_batch)
    return labels or run_batched_search(cost_graph, start, monitor)


def _add_paths(graph: PolicyGraph, mdp: TabularMDP, paths: list[IntArray]) -> IntArray:
    """Add entries for `paths` of state-action pairs, and return the first entry of each."""
    lengths = np.array([len(path) for path in paths])
    first_steps = lengths.max() - lengths
    steps = np.full((lengths.max(), len(paths)), -1)
    for index, path in enumerate(paths):
        steps[first_steps[index] :, index] = path
    layers = []
    for state_actions in steps:
        nodes = np.flatnonzero(state_actions >= 0)
        layers.append(ChainLayer(mdp, nodes, state_actions[nodes], nodes[:, None].copy()))
    layers[-1].successor_nodes[:] = NO_NODE
    layer_ids = add_layered_chain(graph, layers, len(paths), share_suffixes=True)
    return np.array(
        [
            layer_ids[step][layers[step].nodes.searchsorted(index)]
            for index, step in enumerate(first_steps)
        ]
    )
