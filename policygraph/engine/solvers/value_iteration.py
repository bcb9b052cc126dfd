"""Pareto value iteration: the whole front of a small stochastic model, non-convex parts included.

References: White (1982) for the set-valued backup, and Wiering and de Jong (2007), "Computing
optimal stationary policies for multi-objective Markov decision processes", for its iteration.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from policygraph.engine.solvers.backup import Backup, check_memory, create_budgeted_pruner
from policygraph.engine.solvers.base import Problem, Solution
from policygraph.engine.solvers.config import SolverConfig
from policygraph.engine.solvers.initial_states import combine_start_entries
from policygraph.engine.solvers.neighborhood_search import search_policy_tables
from policygraph.engine.solvers.scalarized.total_reward import TotalRewardSolver
from policygraph.engine.solvers.unrolling import add_tables, unroll_tables
from policygraph.errors import MemoryLimitError
from policygraph.graphs.dominance_criteria import DominanceCriteria
from policygraph.graphs.entry_store import END, EntryKind
from policygraph.graphs.operations import prune_entries
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.reachability import (
    build_transition_graph,
    compute_topological_levels,
    find_usable_state_actions,
)
from policygraph.pareto.dominance import ReturnQuantizer
from policygraph.utils.arrays import EMPTY_IDS, IntArray, RaggedArray, sort_unique

# The memory of one layer's index of an outcome, and of the entry that it will at least become.
_BYTES_PER_LAYER_OUTCOME = 200
# The fixed cost of a sweep, in comparisons.
_SWEEP_OVERHEAD = 3_000


class ParetoValueIterationSolver:
    """Backs up epsilon-pruned Pareto sets, layer by layer.

    It declines a model whose sets the comparison budget would prune to a few points. It never
    declines if `Settings.tolerance` is given, or for trajectories.

    Args:
        config: Budgets to use in place of the problem's.
    """

    name = "Pareto value iteration"

    def __init__(self, config: SolverConfig | None = None) -> None:
        self._config = config

    def solve(self, problem: Problem, graph: PolicyGraph) -> Solution | None:
        first_id = graph.entries.size
        iteration = _ValueIteration(problem, graph, self._config or problem.config)
        try:
            solution = iteration.run()
        except MemoryLimitError:
            if not iteration.is_optional:
                raise
            solution = None
        if solution is None:
            new_ids = np.arange(first_id, graph.entries.size)
            prune_entries(graph, new_ids[graph.entries.is_active[new_ids]])
            return None
        return replace(solution, solver_names=(self.name,))


class _ValueIteration:
    def __init__(self, problem: Problem, graph: PolicyGraph, config: SolverConfig) -> None:
        self._config = config
        self._problem = problem
        self._graph = graph
        self._has_budget = problem.settings.tolerance is None
        self.is_optional = self._has_budget and not problem.is_trajectory

    def run(self) -> Solution | None:
        problem = self._problem
        mdp = problem.mdp
        if problem.horizon is not None:
            return self._solve_finite_horizon(problem.horizon)
        solver = problem.scalarized_solver
        if not (isinstance(solver, TotalRewardSolver) and solver.is_feasible):
            return Solution.create_empty(problem.start)
        problem.reject_unbounded_returns()
        state_actions = np.flatnonzero(solver.iteration.allowed_mask)
        graph = build_transition_graph(mdp, solver.iteration.allowed_mask)
        if solver.iteration.has_cycles or (graph.source == graph.target).any():
            return self._solve_cyclic(state_actions)
        levels = compute_topological_levels(graph, np.arange(graph.size), graph.size)
        by_level = RaggedArray(levels.max() + 1, levels[mdp.state[state_actions]], state_actions)
        return self._solve_acyclic([by_level[level] for level in np.flatnonzero(by_level.sizes)])

    def _create_backup(self, layers: list[IntArray]) -> bool:
        """Prepare to back up `layers` of pairs. Returns whether the budget allows for that."""
        problem = self._problem
        config = self._config
        extension_count = sum(map(len, layers))
        outcome_count = sum(int(problem.mdp.outcome_count[layer].sum()) for layer in layers)
        sum_count = outcome_count - extension_count
        self._pruner = create_budgeted_pruner(problem.settings, config, extension_count, sum_count)
        quantizer = ReturnQuantizer.from_rewards(problem.mdp.reward, plain_sums=False)
        settings = replace(problem.settings, prune_against="state")
        self._backup = Backup(self._graph, DominanceCriteria(quantizer), settings, self._pruner)
        return not self._has_budget or self._is_affordable(extension_count, outcome_count)

    def _is_affordable(self, extension_count: int, outcome_count: int) -> bool:
        """Return whether backups of these pairs and outcomes fit the budget with minimal sets."""
        set_size = self._config.min_set_size
        cost = extension_count * set_size + (outcome_count - extension_count) * set_size**2
        return cost <= 2 * self._config.comparison_budget

    def _back_up(
        self,
        state_actions: IntArray,
        entries_by_state: RaggedArray,
        incumbent_ids: IntArray | None = None,
    ) -> tuple[IntArray, IntArray]:
        mdp = self._problem.mdp
        candidates = self._backup.combine_successors(mdp, state_actions, entries_by_state)
        result = self._backup.apply(mdp, *candidates, entries_by_state, incumbent_ids)
        self._problem.progress.update("Pareto value iteration", len(result.added_ids))
        return result

    def _is_too_sparse(self) -> bool:
        """Return whether sets have been pruned to so few points that vertices serve as well."""
        is_sparse = self._pruner.max_size < self._config.min_pruned_set_size
        return self.is_optional and is_sparse and self._pruner.max_epsilon > 0

    def _combine_starts(self, entry_ids: IntArray, budget_fraction: float = 1.0) -> Solution:
        problem = self._problem
        states = self._graph.entries.state[entry_ids]
        entries_by_state = RaggedArray(problem.mdp.state_count, states, entry_ids)
        budget = self._config.comparison_budget * budget_fraction
        config = replace(self._config, comparison_budget=budget)
        solution = combine_start_entries(self._backup, entries_by_state, problem.start, config)
        return replace(solution, max_error=solution.max_error + self._pruner.total_error)

    def _build_time_layers(self, horizon: int) -> list[IntArray] | None:
        """Return the reachable, usable pairs with 1, 2, ... steps left; None if too many."""
        problem = self._problem
        mdp = problem.mdp
        states = problem.start.states
        layers: list[IntArray] = []
        outcome_count = 0
        extension_count = 0
        is_steady = False
        usable_masks = find_usable_state_actions(mdp, horizon)
        for remaining_steps in range(horizon, 0, -1):
            usable_mask = usable_masks[remaining_steps - 1]
            if is_steady and usable_mask is usable_masks[remaining_steps]:
                layer = layers[-1]
            else:
                layer, _ = mdp.state_actions_by_state.take(states)
                layer = layer[usable_mask[layer]]
                _, next_states, _ = mdp.get_transitions(layer)
                if problem.is_trajectory:
                    next_states = np.append(next_states, problem.start.states)
                next_states = sort_unique(next_states)
                is_steady = np.array_equal(next_states, states)
                states = next_states
                layer_size = int(mdp.outcome_count[layer].sum())
            layers.append(layer)
            extension_count += len(layer)
            outcome_count += layer_size
            if self.is_optional and not self._is_affordable(extension_count, outcome_count):
                return None
            remedy = "Lower max_length, drop Settings(tolerance=...), or raise the limit."
            check_memory(outcome_count * _BYTES_PER_LAYER_OUTCOME, problem.settings, remedy)
        return layers[::-1]

    def _solve_finite_horizon(self, horizon: int) -> Solution | None:
        problem = self._problem
        layers = self._build_time_layers(horizon)
        if layers is None:
            return None
        if self._create_backup(layers):
            ids_by_length = self._back_up_time_layers(layers)
        else:
            self._pruner.total_error = math.inf
            ids_by_length = None if self.is_optional else [EMPTY_IDS] * horizon
        if ids_by_length is None:
            return None
        if not problem.is_trajectory:
            return self._combine_starts(ids_by_length[-1])
        if np.any(self._pruner.total_error) and problem.scalarized_solver.is_feasible:
            tables = [policy.table for policy in problem.vertices.policies]
            vertex_ids = unroll_tables(self._graph, problem, tables)
            ids_by_length = list(map(np.append, ids_by_length, vertex_ids, strict=True))
        parts = [self._combine_starts(ids, 1 / horizon) for ids in ids_by_length]
        return Solution(
            solver_names=(),
            initial_entry_ids=np.vstack([part.initial_entry_ids for part in parts]),
            max_error=max((part.max_error for part in parts), key=lambda e: float(np.sum(e))),
        )

    def _back_up_time_layers(self, layers: list[IntArray]) -> list[IntArray] | None:
        """Return the entries of the start states with 1, 2, ... steps left."""
        mdp = self._problem.mdp
        entries = self._graph.entries
        start_states = self._problem.start.states
        all_states = np.arange(mdp.state_count)
        entries_by_state = RaggedArray(mdp.state_count, all_states, np.full(mdp.state_count, END))
        ids_by_length = []
        for remaining_steps, state_actions in enumerate(layers, 1):
            states = sort_unique(mdp.state[state_actions])
            # An entry whose episodes all terminate is still valid with more steps left.
            old_ids, _ = entries_by_state.take(states)
            is_finished = (entries.kind[old_ids] == EntryKind.FINISHED) & (old_ids != END)
            self._back_up(state_actions, entries_by_state, old_ids[is_finished])
            if self._is_too_sparse():
                return None
            is_needed = self._problem.is_trajectory or remaining_steps == len(layers)
            has_value = is_needed and np.isin(start_states, states).all()
            ids_by_length.append(entries_by_state.take(start_states)[0] if has_value else EMPTY_IDS)
        return ids_by_length

    def _solve_acyclic(self, layers: list[IntArray]) -> Solution | None:
        if not self._create_backup(layers):
            return None
        entries_by_state = RaggedArray(self._problem.mdp.state_count)
        for state_actions in layers:
            self._back_up(state_actions, entries_by_state)
            if self._is_too_sparse():
                return None
        return self._combine_starts(entries_by_state.take(self._problem.start.states)[0])

    def _solve_cyclic(self, state_actions: IntArray) -> Solution | None:
        """Start from stationary policies, and prefix steps to them until nothing changes."""
        problem = self._problem
        config = self._config
        graph = self._graph
        if not self._create_backup([state_actions] * config.cyclic_sweep_count):
            return None
        if self.is_optional and self._pruner.max_size < config.min_pruned_set_size:
            return None
        vertex_policies = problem.vertices.policies
        found_policies, _ = search_policy_tables(problem, [p.table for p in vertex_policies])
        tables = {p.table.ranks.tobytes(): p.table for p in vertex_policies + found_policies}
        first_id = graph.entries.size
        add_tables(graph, replace(problem, solves_all_states=True), list(tables.values()))
        seed_ids = np.arange(first_id, graph.entries.size)
        entries_by_state = RaggedArray(
            problem.mdp.state_count, graph.entries.state[seed_ids], seed_ids
        )
        cost = 0.0
        for sweep_count in itertools.count(1):
            added_ids, dominated_ids = self._back_up(state_actions, entries_by_state)
            prune_entries(graph, np.setdiff1d(dominated_ids, seed_ids))
            if not len(added_ids):
                break
            max_set_size = int(entries_by_state.sizes.max())
            cost += len(problem.mdp.next_state) * max_set_size**2 + _SWEEP_OVERHEAD
            is_exhausted = self._pruner.max_epsilon or cost > config.comparison_budget
            if sweep_count >= config.cyclic_sweep_count and is_exhausted:
                break
        if len(added_ids) or self._pruner.max_epsilon:
            self._pruner.total_error = math.inf
        start_ids, _ = entries_by_state.take(problem.start.states)
        return self._combine_starts(np.union1d(start_ids, seed_ids))
