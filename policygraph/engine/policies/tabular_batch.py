"""The vectorized batch of a tabular policy.

Arrays advance the episodes whose outcome the policy expects. Any other step (an unseen outcome, a
rounded observation, a masked action, the end of an episode) is left to a `TabularController`, so
the rules for those exist once.
"""

import itertools
from collections.abc import Hashable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np

from policygraph.engine.policies.automaton import Automaton
from policygraph.engine.policies.batch import (
    BatchController,
    ControllerBatch,
    Rows,
    gather_actions,
    stack_actions,
)
from policygraph.engine.policies.controller import UNKNOWN_STATE, TabularController
from policygraph.engine.policies.expected_steps import (
    NO_NODE,
    START_NODE,
    ExpectedSteps,
    build_expected_steps,
)
from policygraph.utils.arrays import BoolArray, IntArray
from policygraph.utils.keys import split_masked_key


def start_tabular_batch(
    automaton: Automaton, horizon: int | None, episode_count: int
) -> BatchController:
    """Return a batch of `automaton`, which is vectorized if its memory is its last step alone."""
    steps = build_expected_steps(automaton)
    if steps is None:
        return ControllerBatch(partial(TabularController, automaton, horizon), episode_count)
    return _TabularBatch(automaton, steps, horizon, episode_count)


class _TabularBatch(BatchController):
    def __init__(
        self, automaton: Automaton, steps: ExpectedSteps, horizon: int | None, episode_count: int
    ) -> None:
        super().__init__(episode_count)
        self._automaton = automaton
        self._steps = steps
        self._horizon = horizon
        self._index = automaton.snapshot.state_action_index
        self._state_count = automaton.snapshot.mdp.state_count
        self._stacked_actions = stack_actions(self._index.action_values)
        self._nodes = np.full(self.episode_count, START_NODE)
        self._step_counts = np.zeros(self.episode_count, np.intp)
        self._actions = np.zeros(self.episode_count, np.intp)
        # The controllers of the episodes whose node is NO_NODE.
        self._controllers: dict[int, TabularController] = {}

    def reset_rows(self, rows: IntArray) -> None:
        for row in rows[self._nodes[rows] == NO_NODE].tolist():
            del self._controllers[row]
        self._nodes[rows] = START_NODE
        self._step_counts[rows] = 0

    def select_actions(
        self, rows: IntArray, observations: Rows, rewards: Rows | None, action_masks: Rows | None
    ) -> Any:
        step_counts = self._step_counts[rows]
        keys = self._make_keys(observations, rows)
        states = self._find_states(keys, step_counts)
        if action_masks is not None:
            masks, mask_indices = self._parse_masks(action_masks, rows)
            if self._has_masked_states:
                masked_keys = [
                    key if masks[index] is None else self._index.make_masked_key(key, masks[index])
                    for key, index in zip(keys, mask_indices.tolist(), strict=True)
                ]
                masked_states = self._find_states(masked_keys, step_counts)
                states = np.where(masked_states == UNKNOWN_STATE, states, masked_states)
        nodes, actions = self._steps.advance(self._nodes[rows], states, step_counts)
        is_expected = nodes != NO_NODE
        if self._horizon is not None:
            is_expected &= step_counts < self._horizon
        if rewards is not None:
            is_expected &= self._find_valid_rewards(rewards)[rows] | (step_counts == 0)
        if action_masks is not None:
            is_expected &= self._build_mask_matrix(masks)[mask_indices, actions]

        controllers = {row: self._get_controller(row) for row in rows[~is_expected].tolist()}
        self.require_running(controllers, observations)
        for row, controller in controllers.items():
            self.advance_controller(controller, row, observations, rewards, action_masks)
            self._store_controller(row, controller)
        rows = rows[is_expected]
        self._nodes[rows] = nodes[is_expected]
        self._actions[rows] = actions[is_expected]
        self._step_counts[rows] += 1
        return gather_actions(self._stacked_actions, self._actions)

    def _get_controller(self, row: int) -> TabularController:
        controller = self._controllers.get(row)
        if controller is None:
            controller = TabularController(self._automaton, self._horizon)
            controller.step_count = self._step_counts.item(row)
            if controller.step_count:
                controller.previous_step = self._steps.get_step(self._nodes.item(row))
        return controller

    def _store_controller(self, row: int, controller: TabularController) -> None:
        step = controller.previous_step
        assert step is not None
        self._nodes[row] = self._steps.find_node(controller.previous_state, step)
        self._actions[row] = step.action
        self._step_counts[row] = controller.step_count
        if self._nodes[row] == NO_NODE:
            self._controllers[row] = controller
        else:
            self._controllers.pop(row, None)

    def _make_keys(self, observations: Rows, rows: IntArray) -> list[Any]:
        index = self._index
        if isinstance(observations, np.ndarray) and not index.is_aggregated:
            is_numeric = observations.dtype.kind in "biuf" and observations.size
            if is_numeric and observations.ndim == 1:
                return list(observations[rows].tolist())
            if is_numeric and observations.ndim == 2:
                return list(zip(*observations[rows].T.tolist(), strict=True))
        return [index.make_state_key(observations[row]) for row in rows.tolist()]

    def _find_states(self, keys: Iterable[Hashable], step_counts: IntArray) -> IntArray:
        max_step = self._index.max_step
        if max_step is not None:
            keys = zip(keys, np.minimum(step_counts, max_step).tolist(), strict=True)
        indices = map(self._index.states.index_by_key.get, keys, itertools.repeat(UNKNOWN_STATE))
        states = np.fromiter(indices, np.intp, len(step_counts))
        states[states >= self._state_count] = UNKNOWN_STATE
        return states

    def _parse_masks(self, action_masks: Rows, rows: IntArray) -> tuple[list[Any], IntArray]:
        """Return the distinct tuples of allowed actions (or None), and the one of each row."""
        parse_mask = self._index.parse_current_mask
        index_by_mask: dict[tuple[int, ...] | None, int] = {}
        indices = []
        for row in rows.tolist():
            mask = action_masks[row]
            allowed_actions = None if mask is None else parse_mask(mask)
            indices.append(index_by_mask.setdefault(allowed_actions, len(index_by_mask)))
        return list(index_by_mask), np.array(indices, np.intp)

    def _build_mask_matrix(self, masks: list[tuple[int, ...] | None]) -> BoolArray:
        is_allowed = np.zeros((len(masks), len(self._index.action_values)), bool)
        for flags, allowed_actions in zip(is_allowed, masks, strict=True):
            flags[slice(None) if allowed_actions is None else list(allowed_actions)] = True
        return is_allowed

    def _find_valid_rewards(self, rewards: Rows) -> BoolArray:
        try:
            values = np.asarray(rewards, np.float64).reshape(self.episode_count, -1)
        except TypeError, ValueError, RuntimeError:
            return np.zeros(self.episode_count, bool)
        has_expected_length = values.shape[1] == len(self._index.objectives)
        return np.asarray(np.isfinite(values).all(axis=1) & has_expected_length)

    @cached_property
    def _has_masked_states(self) -> bool:
        keys: Iterable[Any] = itertools.islice(self._index.states.keys, self._state_count)
        if self._index.max_step is not None:
            keys = (key[0] for key in keys)
        return any(split_masked_key(key)[1] is not None for key in keys)
