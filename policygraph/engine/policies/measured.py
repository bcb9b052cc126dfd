"""Policies over aggregated states, whose promise is the mean of their own episodes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from policygraph.engine.evaluation.table_candidate import TableCandidate
from policygraph.engine.policies.action_frame import ActionVisits
from policygraph.engine.policies.base import Controller, Policy, PolicyContext
from policygraph.engine.policies.batch import BatchController, ControllerBatch
from policygraph.engine.policies.estimate import ValueEstimate
from policygraph.engine.policies.snapshot_serialization import (
    Abstraction,
    dump_index,
    restore_index,
)
from policygraph.engine.policies.tabular import NO_ACTION, TimeDependentPolicy
from policygraph.engine.policies.visits import VisitUnit
from policygraph.graphs.entry_store import EntryStore
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import FloatArray, IntArray, narrow_integers


class MeasuredPolicy(Policy):
    """Follows an action table. Its value is the mean return of its held-out episodes.

    Attributes:
        runs: The number of its episodes during learning, held out or not.
    """

    def __init__(
        self,
        candidate: TableCandidate,
        initial_entries: tuple[EntryStore, IntArray],
        context: PolicyContext,
    ) -> None:
        self._promise = candidate.estimate_return()
        super().__init__(self._promise.value, self._promise.length, context)
        self._table = candidate.policy
        self._typical_return = candidate.typical_rollout.episode_return
        self._visit_counts = dict(candidate.visit_counts)
        self._initial_entries = initial_entries
        self.runs = candidate.episode_count

    @property
    def model_value(self) -> FloatArray:
        """The return of the typical episode that its entries record."""
        return self._typical_return.copy()

    def start_episode(self) -> Controller:
        return _TableController(self._table, self.horizon)

    def dump_behavior(self) -> Checkpoint:
        actions = self._table.actions
        is_needed = actions[-1] != NO_ACTION
        # The first key determines the number of coordinates.
        is_needed[0] = True
        states = np.flatnonzero(is_needed)
        checkpoint = dump_index(self._table.state_action_index, states.tolist())
        checkpoint.documents["behavior"] = {"kind": "aggregated"}
        checkpoint.arrays["action_table"] = narrow_integers(actions[:, states])
        return checkpoint

    def get_initial_entries(self) -> tuple[EntryStore, IntArray]:
        return self._initial_entries

    def get_visit_counts(self) -> tuple[IntArray, IntArray, IntArray, FloatArray]:
        """Return the columns (step, state, action, mean visits per episode) of its episodes."""
        steps, states, actions = np.array(list(self._visit_counts)).T
        counts = np.array(list(self._visit_counts.values()), float)
        return steps, states, actions, counts / counts[steps == 0].sum()

    def count_visits(self) -> ActionVisits:
        """Return the mean visits of its episodes, of which its entries hold only one."""
        steps, states, actions, counts = self.get_visit_counts()
        index = self._table.state_action_index
        if self.continuing:
            fractions = counts / counts.sum()
            return ActionVisits(index, states, actions, fractions, VisitUnit.LONG_RUN_FRACTION)
        return ActionVisits(index, states, actions, counts, VisitUnit.EXPECTED_COUNT, steps)

    def estimate_value(self) -> ValueEstimate:
        return ValueEstimate.from_measurement(self._promise, self.runs)


@dataclass(frozen=True, eq=False)
class TableBehavior:
    """The `Behavior` of a restored `MeasuredPolicy`."""

    table: TimeDependentPolicy
    horizon: int | None

    def start_episode(self) -> Controller:
        return _TableController(self.table, self.horizon)

    def start_batch(self, episode_count: int) -> BatchController:
        return ControllerBatch(self.start_episode, episode_count)


def restore_table_behavior(
    checkpoint: Checkpoint, horizon: int | None, abstraction: Abstraction
) -> TableBehavior:
    """Invert `MeasuredPolicy.dump_behavior`."""
    index = restore_index(checkpoint, abstraction)
    return TableBehavior(TimeDependentPolicy(checkpoint.arrays["action_table"], index), horizon)


class _TableController(Controller):
    def __init__(self, table: TimeDependentPolicy, horizon: int | None) -> None:
        super().__init__(horizon)
        self._table = table

    def select_action(self, observation: Any, reward: Any, action_mask: Any) -> Any:
        index = self._table.state_action_index
        key = index.make_state_key(observation)
        self.unseen_outcomes += not self._table.has_action(key)
        remaining_steps = (self._horizon or math.inf) - self.step_count
        allowed_actions = None if action_mask is None else index.parse_current_mask(action_mask)
        return index.get_action(self._table.select_action(key, remaining_steps, allowed_actions))
