"""The interface of the weighted-sum solvers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from policygraph.mdp.action_table import ActionTable
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.pareto.linear_support import ScalarizedResult
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.utils.progress import Progress

# Batches amortize the cost of NumPy calls. Beyond this size their arrays no longer fit the cache.
_MAX_BATCH_ELEMENTS = 2_000_000
_MAX_BATCH_SIZE = 32
_MAX_WARM_START_BYTES = 64 * 2**20


class TablePolicy(NamedTuple):
    """An action table with its exact value in the model.

    Attributes:
        table: The actions.
        value: The expected return or the gain, with shape (objectives,); NaN if it is undefined.
        length: The expected number of steps; for a gain, those into a cycle and once around it.
    """

    table: ActionTable
    value: FloatArray
    length: float


class Decision(NamedTuple):
    """Taking a state-action pair with a number of steps left, which is 1 if there is no horizon."""

    remaining_steps: int
    state_action: int


class SwitchEffects(NamedTuple):
    """The first-order change of a table's value when one of its cells changes.

    Attributes:
        rows: The table row of each change.
        state_actions: The pair that the cell would take.
        deltas: The change of the value, with shape (changes, objectives).
    """

    rows: IntArray
    state_actions: IntArray
    deltas: FloatArray


class ScalarizedSolver(ABC):
    """Optimizes weighted sums, and evaluates tables, under one optimality criterion.

    Attributes:
        mdp: The model.
        start: The start distribution.
        is_feasible: Whether any policy has a defined value.
        row_count: The maximum number of rows of a table.
        forbidden_decisions: What the policies of an episodic solver are to avoid.
        progress: Counts the weights that were solved.
    """

    is_feasible: bool
    row_count = 1

    def __init__(self, mdp: TabularMDP, start: StartDistribution) -> None:
        self.mdp = mdp
        self.start = start
        self.forbidden_decisions: list[Decision] = []
        self.progress = Progress()
        self._batch_size = min(max(_MAX_BATCH_ELEMENTS // len(mdp.next_state), 1), _MAX_BATCH_SIZE)

    def solve(self, weights: FloatArray, thresholds: FloatArray) -> ScalarizedResult[TablePolicy]:
        """Maximize each weighted sum, and return a policy where it exceeds its threshold.

        Args:
            weights: Non-negative rows with shape (n, objectives).
            thresholds: The weighted sums that are known to be achievable, with shape (n,).
        """
        optima = []
        policies: list[TablePolicy] = []
        for offset in range(0, len(weights), self._batch_size):
            batch = weights[offset : offset + self._batch_size]
            batch_thresholds = thresholds[offset : offset + self._batch_size]
            if policies:
                best_sums = (batch @ stack_values(policies).T).max(axis=1)
                is_bounded = np.isfinite(batch_thresholds)
                best_sums = np.where(is_bounded, best_sums + 1e-12 * abs(best_sums), -np.inf)
                batch_thresholds = np.maximum(batch_thresholds, best_sums)
            batch_optima, tables = self._optimize(batch, batch_thresholds)
            self.progress.update("Weighted solves", len(batch))
            optima.append(batch_optima)
            distinct_tables = {table.ranks.tobytes(): table for table in tables}
            policies += self.evaluate(list(distinct_tables.values()))
        values = stack_values(policies).reshape(-1, self.mdp.objective_count)
        return ScalarizedResult(np.concatenate(optima), values, policies)

    @property
    def cost(self) -> int:
        """The number of outcomes that one evaluation of a table may visit."""
        return len(self.mdp.next_state) * self.row_count

    def evaluate(self, tables: Sequence[ActionTable]) -> list[TablePolicy]:
        """Return each table with its exact value from the start."""
        return list(self._iterate_evaluations(tables))

    @abstractmethod
    def compute_switch_effects(self, table: ActionTable) -> SwitchEffects:
        """Return the effect of each other action in each cell that `table` reaches."""

    @abstractmethod
    def _optimize(
        self, weights: FloatArray, thresholds: FloatArray
    ) -> tuple[FloatArray, list[ActionTable]]:
        """Return each optimum, and an optimal table for those above their thresholds."""

    @abstractmethod
    def _evaluate_batch(self, tables: Sequence[ActionTable]) -> tuple[FloatArray, FloatArray]:
        """Return the values and the lengths of `tables`."""

    def _iterate_evaluations(self, tables: Sequence[ActionTable]) -> Iterator[TablePolicy]:
        batch_size = max(_MAX_BATCH_ELEMENTS // 4 // len(self.mdp.next_state), self._batch_size)
        for batch in batched(tables, batch_size, strict=False):
            values, lengths = self._evaluate_batch(batch)
            yield from map(TablePolicy, batch, values, lengths.round(9).tolist(), strict=True)


def stack_values(policies: Sequence[TablePolicy]) -> FloatArray:
    """Return the values of `policies`, with shape (policies, objectives)."""
    return np.array([policy.value for policy in policies])


class WarmStart:
    """The optimal state values of earlier solves, from which to guess those of new weights.

    A guess only shortens a solve, so it may come from an earlier version of a growing model.
    """

    def __init__(self) -> None:
        self._weights: list[FloatArray] = []
        self._values: list[FloatArray] = []
        self._outdated_count = 0

    def record(self, weights: FloatArray, values: FloatArray) -> None:
        """Store `values`, which has shape (states, n), for `weights` with shape (n, objectives)."""
        totals = weights.sum(axis=1)
        self._weights += list(weights / totals[:, None])
        self._values += [column.astype(np.float32) for column in (values / totals).T]
        max_count = max(_MAX_WARM_START_BYTES // (4 * len(values)), 2 * weights.shape[1])
        self._discard_oldest(len(self._values) - min(max_count, 1_024))

    def begin_model_version(self) -> None:
        """Keep the values of the last version of the model only."""
        if len(self._values) > self._outdated_count:
            self._discard_oldest(self._outdated_count)
            self._outdated_count = len(self._values)

    def guess_values(self, weights: FloatArray, state_count: int) -> FloatArray | None:
        """Interpolate between the nearest weights; the result has shape (state_count, n)."""
        if not self._weights:
            return None
        totals = weights.sum(axis=1)
        known_weights = np.array(self._weights)
        guess = np.zeros((len(weights), state_count))
        for row, direction in zip(guess, weights / totals[:, None], strict=True):
            distances = abs(known_weights - direction).sum(axis=1) + 1e-300
            nearest = np.argsort(distances, kind="stable")[: len(direction)]
            coefficients = distances[nearest[0]] / distances[nearest]
            for index, coefficient in zip(nearest, coefficients / coefficients.sum(), strict=True):
                values = self._values[index][:state_count]
                row[: len(values)] += coefficient * values
        return np.ascontiguousarray(guess.T) * totals

    def _discard_oldest(self, count: int) -> None:
        if count > 0:
            del self._weights[:count]
            del self._values[:count]
            self._outdated_count = max(self._outdated_count - count, 0)
