"""Recording one episode after another in the model, from an environment or from a log."""

import math
from collections.abc import Callable, Hashable
from typing import Any

from policygraph.engine.exploration.base import RESET, Explorer, select_least_tried
from policygraph.mdp.task import Task
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.mdp.truncations import TruncatedStep
from policygraph.utils.keys import reject_nan, split_masked_key

type UpdateRule = Callable[[int, int], None]
"""Called with the state and the action of each transition, after the model has recorded it."""

NO_EPISODE = -1


class EpisodeRecorder:
    """Maps observations and masks to states, and counts the transitions between them.

    If one observation comes with several masks, each further mask makes a state of its own, so that
    the model stays Markov. An aggregated state instead holds the mask of its latest observation.

    Args:
        counts: The model.
        is_logged: Whether the transitions are a user's, so that a truncation may be censoring.

    Attributes:
        state: The current state, or `NO_EPISODE`.
        step: The number of steps of the current episode.
        episode_id: The current episode's id in `TransitionCounts.samples`.
        allowed_actions: The action indices of the current mask, or None if there is none.
    """

    def __init__(self, counts: TransitionCounts, *, is_logged: bool = False) -> None:
        self.state = NO_EPISODE
        self.step = 0
        self.episode_id = 0
        self._counts = counts
        self._index = counts.state_action_index
        self._state_by_key = self._index.states.index_by_key
        self._is_logged = is_logged
        self.allowed_actions: tuple[int, ...] | None = None
        self.configure(Task(), None, None)

    def configure(
        self, task: Task, explorer: Explorer | None, update_rule: UpdateRule | None
    ) -> None:
        """Set the task, and the listeners of the following transitions."""
        self._task = task
        self._explorer = explorer
        self._update_rule = update_rule
        is_unbounded = task.continuing or self._is_logged
        self._max_length = (None if is_unbounded else task.max_length) or math.inf

    def start_episode(self, key: Hashable, mask: Any) -> None:
        """Count the start of an episode in the state with this key and action mask."""
        self.allowed_actions = None if mask is None else self._index.mask_parser.parse(mask)
        state = self._state_by_key.get(key)
        if state is None:
            state = self._counts.add_state(reject_nan("observation", key))
        if self.allowed_actions is not None:
            state = self._apply_mask(state, self.allowed_actions)
        self._counts.record_start(state)
        self.episode_id = self._counts.samples.create_episode_ids()
        self.state = state
        self.step = 0

    def record_step(
        self,
        action: int,
        reward: list[float],
        key: Hashable,
        mask: Any,
        terminated: bool,
        truncated: bool,
    ) -> None:
        """Count one transition of the current episode. `key` and `mask` are the next state's.

        Raises:
            InputError: `key` has a NaN, or `mask` is invalid. Nothing is recorded.
        """
        counts = self._counts
        state = self.state
        step = self.step
        allowed_actions = None if mask is None else self._index.mask_parser.parse(mask)
        next_state = self._state_by_key.get(key)
        if next_state is None:
            next_state = counts.add_state(reject_nan("observation", key))
        if (terminated or truncated) and counts.action_masks:
            next_state = self._find_last_state(
                action, next_state, allowed_actions, terminated, truncated
            )
        elif allowed_actions is not None:
            next_state = self._apply_mask(next_state, allowed_actions)
        self.allowed_actions = allowed_actions
        self.step = length = step + 1
        counts.samples.episode_id = self.episode_id
        if truncated:
            is_terminal = counts.truncations.record_truncation(
                TruncatedStep(state, action, reward, next_state, terminated, length),
                declared_limit=self._task.time_limit,
                continuing=self._task.continuing,
                is_logged=self._is_logged,
            )
            self.state = NO_EPISODE
            if is_terminal and not terminated:
                terminated = True
                truncated = False
        else:
            self.state = next_state = counts.record_transition(
                state, action, reward, next_state, terminated, False, 1.0, step
            )
            if terminated or length >= self._max_length:
                counts.truncations.record_episode_end(
                    length, terminated, False, is_logged=self._is_logged
                )
                self.state = NO_EPISODE
        if self._update_rule is not None:
            self._update_rule(state, action)
        if self._explorer is not None:
            self._explorer.observe_transition(
                state, action, reward, next_state, terminated, truncated
            )

    def record_progress(self) -> None:
        """Tell the model how long the current episode has lasted, which bounds the time limit."""
        if self.state != NO_EPISODE:
            self._counts.truncations.record_episode_end(self.step, False, False)

    def abandon_episode(self) -> None:
        """End the current episode, if there is one, without a last transition."""
        self.record_progress()
        self.state = NO_EPISODE

    def enforce_mask(self, action: int) -> int:
        """Return `action`, or the least tried one if a script planned it under another mask."""
        if self.allowed_actions is None or action in self.allowed_actions or action == RESET:
            return action
        return select_least_tried(self._counts, self.state)

    def restore_mask(self) -> None:
        """Give an aggregated state this episode's mask, which another one may have replaced."""
        if self.allowed_actions is not None and self._index.is_aggregated:
            self._counts.action_masks.record_mask(self.state, self.allowed_actions)

    def _find_last_state(
        self,
        action: int,
        next_state: int,
        allowed_actions: tuple[int, ...] | None,
        terminated: bool,
        truncated: bool,
    ) -> int:
        """Return the state after an episode's last step, whose mask may be irrelevant or unknown.

        It prefers a known outcome with this observation, so that a deterministic pair keeps one.
        """
        counts = self._counts
        keys = self._index.states.keys
        pair = counts.state_actions_by_state[self.state].get(action)
        outcomes = [
            outcome
            for outcome in (() if pair is None else counts.get_outcomes(pair))
            if split_masked_key(keys[counts.next_state[outcome]])[0] == keys[next_state]
        ]
        if terminated:
            for outcome in outcomes:
                if counts.terminated[outcome] or outcome in counts.ambiguous_outcomes:
                    return counts.next_state[outcome]
            if not truncated:
                return next_state
        if allowed_actions is not None:
            return self._apply_mask(next_state, allowed_actions)
        if not outcomes:
            return next_state
        return counts.next_state[max(outcomes, key=counts.outcome_visit_count.__getitem__)]

    def _apply_mask(self, state: int, allowed_actions: tuple[int, ...]) -> int:
        """Return the state of the observation of `state` that allows these actions."""
        counts = self._counts
        masks = counts.action_masks
        if masks.get_allowed_actions(state) == allowed_actions:
            return state
        if not self._index.is_aggregated and not counts.can_take_mask(state, allowed_actions):
            key = self._index.make_masked_key(self._index.states.keys[state], allowed_actions)
            state = counts.add_state(key)
            if state in masks:
                return state
        masks.record_mask(state, allowed_actions)
        if self._explorer is not None:
            self._explorer.observe_mask(state)
        return state
