"""Solving for one selection request: the best policy subject to floors on some objectives.

The best mixture of deterministic policies is the optimum of the constrained MDP (Altman, 1999,
"Constrained Markov Decision Processes"). Column generation finds it. A directed local search then
finds one deterministic policy close to it.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from policygraph.engine.solvers.config import SolverConfig
from policygraph.engine.solvers.scalarized.base import ScalarizedSolver, TablePolicy, stack_values
from policygraph.mdp.action_table import ActionTable, blend_tables, project_to_stationary
from policygraph.pareto.dominance import find_nondominated
from policygraph.pareto.indicators import SOLVE_RTOL, compute_scale
from policygraph.pareto.mixtures import MixtureSolution, optimize_mixture
from policygraph.utils.arrays import FloatArray, IntArray, mark_group_starts, sum_by_group

# These constants of the local search are empirical.
_SECTION_COUNT = 6
_SINGLE_MOVE_COUNT = 8
_PAIR_MOVE_COUNT = 8
_PAIR_POOL_SIZE = 150
_PENALTY_FACTORS = (1.0, 1.5, 4.0, 1e3)


class Constraint(NamedTuple):
    """Maximize `objective @ value` subject to `value >= floors`; both have shape (objectives,)."""

    objective: FloatArray
    floors: FloatArray


def generate_columns(
    solver: ScalarizedSolver,
    policies: Sequence[TablePolicy],
    constraint: Constraint,
    max_gap: float,
    max_step_count: int,
) -> tuple[list[TablePolicy], MixtureSolution]:
    """Add optimal policies for the dual weights of the best mixture, until none improves it.

    Args:
        solver: The weighted-sum solver.
        policies: The policies to start from; perhaps none.
        constraint: The request, with a non-negative objective.
        max_gap: The improvement, as a fraction of the objective's range, that is too small to seek.
        max_step_count: The most weighted solves.

    Returns:
        All the policies, and their best mixture.
    """
    objective_count = len(constraint.floors)
    columns = list(policies)
    if len(columns) < objective_count:
        columns += solver.solve(np.eye(objective_count), np.full(objective_count, -np.inf)).policies
    while True:
        values = stack_values(columns)
        mixture = optimize_mixture(values, constraint.floors, constraint.objective)
        direction = mixture.direction.clip(0)
        max_step_count -= 1
        if max_step_count < 0 or not direction.any():
            return columns, mixture
        threshold = (values @ direction).max() + SOLVE_RTOL * (abs(values).max(axis=0) @ direction)
        threshold += max_gap if mixture.is_feasible else 0
        new_policies = solver.solve(direction[None], np.array([threshold])).policies
        if not new_policies or new_policies[0].value @ direction <= threshold:
            return columns, mixture
        columns += new_policies


class DirectedSearch:
    """Searches for one deterministic policy near a constrained optimum.

    Args:
        solver: Evaluates tables.
        constraint: The request.
        columns: The policies from `generate_columns`.
        optimum: Their best mixture, which bounds every policy.
        config: The gap at which to stop, and the step limit.

    Attributes:
        best: The best feasible policy so far.
    """

    def __init__(
        self,
        solver: ScalarizedSolver,
        constraint: Constraint,
        columns: Sequence[TablePolicy],
        optimum: MixtureSolution,
        config: SolverConfig,
    ) -> None:
        self.best: TablePolicy | None = None
        self._solver = solver
        self._evaluated: list[TablePolicy] = []
        self._floors = constraint.floors
        self._config = config
        self._support = [columns[index] for index in optimum.indices]
        scale = compute_scale(stack_values(columns))
        self._objective = constraint.objective / (constraint.objective @ scale)
        self._optimal_value = optimum.value
        self._direction = optimum.direction
        # A floor that does not bind the optimum still needs a penalty.
        self._multipliers = np.maximum(optimum.direction - self._objective, 0.01 / scale)

    @property
    def is_done(self) -> bool:
        """Whether `best` is close enough to the upper bound."""
        return not self.may_improve(self._optimal_value)

    def may_improve(self, value: FloatArray) -> bool:
        """Return whether `value` beats `best` by more than the gap at which to stop."""
        if self.best is None:
            return True
        return bool((value - self.best.value) @ self._objective > self._config.selection_gap)

    def consider(self, policies: Sequence[TablePolicy]) -> None:
        """Make the best feasible one of `policies` the incumbent, if it is better."""
        for policy in policies:
            if (policy.value >= self._floors).all() and (
                self.best is None or (policy.value - self.best.value) @ self._objective > 0
            ):
                self.best = policy

    def search_from_support(self) -> None:
        """Blend the policies of the optimal mixture, and then improve the result."""
        self._improve(self.blend_policies(self._support))

    def blend_policies(self, policies: Sequence[TablePolicy]) -> TablePolicy:
        """Return the best blend of `policies`, each with the best blend of those before it."""
        self.consider(policies)
        blend = policies[0]
        for other in policies[1:]:
            if not self.is_done:
                blend = self._bisect(blend, other)
        return blend

    def improve_best(self) -> None:
        """Run local search from the incumbent."""
        if self.best is not None:
            self._improve(self.best)

    def search_stationary(self, horizon: int, gamma: float) -> None:
        """Improve the stationary projections of the mixture's policies, and the incumbent."""
        tables = [policy.table for policy in self._support]
        tables = project_to_stationary(tables, self._solver.start, horizon, gamma)
        incumbents = [] if self.best is None else [self.best]
        for policy in self._evaluate(tables) + incumbents:
            self._improve(policy)

    def get_mixture_candidates(self) -> list[TablePolicy]:
        """Return the non-dominated policies among those that the search has evaluated."""
        return list(self._evaluated)

    def _evaluate(self, tables: Sequence[ActionTable]) -> list[TablePolicy]:
        policies = [p for p in self._solver.evaluate(tables) if np.isfinite(p.value).all()]
        self._solver.progress.update("Constrained search", len(tables))
        self.consider(policies)
        self._evaluated += policies
        if self._evaluated:
            keep_mask = find_nondominated(stack_values(self._evaluated))
            self._evaluated = list(itertools.compress(self._evaluated, keep_mask))
        return policies

    def _compute_merit(self, values: FloatArray, penalty_factor: float) -> FloatArray:
        """Return the objective minus an exact penalty on the shortfall from the floors."""
        shortfalls = np.maximum(self._floors - values, 0)
        return np.asarray(
            values @ self._objective - penalty_factor * shortfalls @ self._multipliers
        )

    def _bisect(self, first: TablePolicy, second: TablePolicy) -> TablePolicy:
        """Return the best blend, by repeated subdivision around the best so far."""
        fractions = np.arange(1, _SECTION_COUNT) / _SECTION_COUNT
        # Each round keeps at most two sections of the cells that differ.
        cell_count = max(first.table.ranks.size, second.table.ranks.size)
        if first.table.ranks.shape == second.table.ranks.shape:
            cell_count = int(np.count_nonzero(first.table.ranks != second.table.ranks))
        for _ in range(math.ceil(math.log(cell_count + 2, _SECTION_COUNT / 2))):
            blends = self._evaluate(blend_tables(first.table, second.table, fractions))
            policies = [first, *blends, second]
            merits = self._compute_merit(stack_values(policies), _PENALTY_FACTORS[2])
            index = int(merits.argmax())
            if self.is_done or len(blends) < len(fractions):
                break
            # Many cells are never reached, so the merit has plateaus.
            best_indices = np.flatnonzero(merits == merits[index])
            is_first_better = merits[0] >= merits[-1]
            index = int(best_indices[-1] if is_first_better else best_indices[0])
            first = policies[max(index - 1, 0)]
            second = policies[min(index + 1, len(policies) - 1)]
        return policies[index]

    def _improve(self, current: TablePolicy) -> None:
        """Climb the merit under growing penalties, trying the moves that are predicted best."""
        for penalty_factor in _PENALTY_FACTORS:
            for _ in range(self._config.max_selection_steps // len(_PENALTY_FACTORS)):
                if self.is_done:
                    return
                policies = [current, *self._evaluate(self._propose(current, penalty_factor))]
                merits = self._compute_merit(stack_values(policies), penalty_factor)
                if merits.max() <= merits[0] + 1e-9:
                    break
                current = policies[int(merits.argmax())]

    def _propose(self, current: TablePolicy, penalty_factor: float) -> list[ActionTable]:
        """Return tables with one, two or many switched cells, chosen by first-order effects."""
        mdp = self._solver.mdp
        rows, state_actions, deltas = self._solver.compute_switch_effects(current.table)
        keys, groups = np.unique(rows * mdp.state_action_count + state_actions, return_inverse=True)
        deltas = sum_by_group(groups, deltas, len(keys))
        is_effective = deltas.any(axis=1)
        deltas = deltas[is_effective]
        rows, state_actions = np.divmod(keys[is_effective], mdp.state_action_count)
        cells = rows * mdp.state_count + mdp.state[state_actions]

        def predict(changes: FloatArray) -> FloatArray:
            return self._compute_merit(current.value + changes, penalty_factor)

        merits = predict(deltas)
        order = np.argsort(-merits, kind="stable")
        moves: list[IntArray] = list(order[:_SINGLE_MOVE_COUNT, None])
        # Two switches can trade objectives at a better rate than either floor's multiplier.
        pool = np.argsort(-deltas @ self._direction, kind="stable")[:_PAIR_POOL_SIZE]
        pool = np.union1d(pool, order[:_PAIR_POOL_SIZE])
        pairs = pool[np.column_stack(np.triu_indices(len(pool), 1))]
        pairs = pairs[cells[pairs[:, 0]] != cells[pairs[:, 1]]]
        moves += list(pairs[np.argsort(-predict(deltas[pairs].sum(axis=1)))[:_PAIR_MOVE_COUNT]])
        improving = order[merits[order] > predict(deltas[:1] * 0).max(initial=-np.inf)]
        by_cell = improving[np.argsort(cells[improving], kind="stable")]
        is_cell_start = mark_group_starts(cells[by_cell])
        improving = improving[np.isin(improving, by_cell[is_cell_start])]
        if len(improving) > 2:
            count = int(predict(deltas[improving].cumsum(axis=0)).argmax()) + 1
            moves += [improving[: count >> shift] for shift in range(3) if count >> shift > 2]
        tables = []
        for move in moves:
            ranks = current.table.ranks.copy()
            ranks.ravel()[cells[move]] = mdp.action_rank[state_actions[move]]
            tables.append(ActionTable(mdp, ranks))
        return tables
