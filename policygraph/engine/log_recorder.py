"""Recording a user's transitions, from their own loop or from a log."""

import copy
import reprlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from policygraph.engine.episode_recorder import NO_EPISODE, EpisodeRecorder, UpdateRule
from policygraph.errors import InputError
from policygraph.mdp.indexing import copy_action
from policygraph.mdp.log_counting import LogCounter
from policygraph.mdp.log_rows import LogRow, parse_log_row
from policygraph.mdp.mask_parser import ActionMaskParser
from policygraph.mdp.rewards import RewardValidator
from policygraph.mdp.task import Task
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.mdp.transition_log import TransitionLog
from policygraph.utils.keys import (
    are_keys_close,
    convert_to_array,
    has_low_precision,
    make_key,
    reject_nan,
    split_masked_key,
)
from policygraph.utils.validation import require_bool


class _Transition(NamedTuple):
    """A validated row. `action` is in the form that the user gave."""

    key: Hashable
    action: Any
    reward: list[float]
    next_key: Hashable
    terminated: bool
    truncated: bool
    mask: Any
    next_mask: Any
    is_first: bool


class LogRecorder:
    """Validates rows, and then counts them. A call that raises `InputError` records nothing.

    Args:
        counts: The model.
        task: The task, which may be replaced between calls.
        action_space: If given, every action must be one that the model already lists.

    Attributes:
        has_default_horizon: Whether `task.max_length` is the longest episode of the logs.
    """

    def __init__(self, counts: TransitionCounts, task: Task, action_space: Any = None) -> None:
        self.task = task
        self.has_default_horizon = False
        self._counts = counts
        self._index = counts.state_action_index
        self._action_space = action_space
        self._recorder = EpisodeRecorder(counts, is_logged=True)

    @property
    def is_mid_episode(self) -> bool:
        """Whether the next row continues an episode."""
        return self._recorder.state != NO_EPISODE

    def end_episode(self) -> None:
        """Make the next row start an episode."""
        if self._recorder.state != NO_EPISODE:
            self._counts.truncations.record_logged_lengths({self._recorder.step: 1})
        self._recorder.abandon_episode()

    def record_row(self, row: LogRow, update_rule: UpdateRule | None) -> None:
        """Record one transition."""
        validator = _RowValidator(self._counts, self.task, self._action_space, self._recorder)
        self._record_transitions([validator.validate(row)], row, update_rule)
        if self._recorder.state == NO_EPISODE:
            self._counts.truncations.test_logged_truncations(only_if_due=True)

    def record_rows(self, rows: Iterable[Any], update_rule: UpdateRule | None) -> int:
        """Record consecutive transitions, and return their number."""
        if not isinstance(rows, Iterable) or isinstance(rows, str | bytes | Mapping):
            raise InputError(
                f"log must be an iterable of rows, got {reprlib.repr(rows)}. To read a file or a "
                "table of columns, use pg.read_log."
            )
        validator = _RowValidator(self._counts, self.task, self._action_space, self._recorder)
        transitions: list[_Transition] = []
        first_row = None
        for row_index, raw_row in enumerate(rows):
            try:
                row = parse_log_row(raw_row)
                transition = validator.validate(row, can_amend_previous=bool(transitions))
            except InputError as error:
                raise InputError(f"Row {row_index} of the log: {error}") from None
            if transitions and not transition.is_first and transition.mask is not None:
                transitions[-1] = transitions[-1]._replace(next_mask=transition.mask)
            transitions.append(transition)
            first_row = first_row or row
        if first_row is not None:
            self._record_transitions(transitions, first_row, update_rule)
            self._counts.truncations.test_logged_truncations()
        return len(transitions)

    def record_log(self, log: TransitionLog, update_rule: UpdateRule | None) -> None:
        """Record whole episodes. Unless `update_rule` must see each row, they are vectorized."""
        index = self._index
        keys = [reject_nan("observation", index.make_state_key(item)) for item in log.observations]
        for action in log.actions:
            _validate_action(self._counts, action, self._action_space)
        if not len(log):
            return
        RewardValidator(index.objectives).validate(log.rewards[0])

        self.end_episode()
        if not index.objectives:
            index.reward_validator.objectives = log.objectives
        index.reward_validator.validate(log.rewards[0])
        index.record_dtypes(log.observations[0], log.rewards[0])
        counter = LogCounter(self._counts, log, keys)
        if update_rule is not None or counter.has_rounding_drift():
            transitions = _iterate_transitions(log, counter, index.states.keys)
            self._record_transitions(transitions, None, update_rule)
            self.end_episode()
        else:
            counter.count_transitions(self.task)
        self._counts.truncations.test_logged_truncations()

    def state_dict(self) -> dict[str, Any]:
        """Return the position in the current episode, as JSON data."""
        recorder = self._recorder
        return {
            "observing": [recorder.state, recorder.step],
            "observed_episode": recorder.episode_id,
            "default_horizon": self.has_default_horizon,
        }

    def load_state_dict(self, document: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned. Format 1 has only the key `observing`."""
        self._recorder.state, self._recorder.step = document["observing"] or (NO_EPISODE, 0)
        self._recorder.episode_id = document.get("observed_episode", -1)
        self.has_default_horizon = document.get("default_horizon", False)

    def _record_transitions(
        self,
        transitions: Iterable[_Transition],
        first_row: LogRow | None,
        update_rule: UpdateRule | None,
    ) -> None:
        counts = self._counts
        index = self._index
        recorder = self._recorder
        recorder.configure(self.task, None, update_rule)
        if first_row is not None:
            index.reward_validator.validate(first_row.reward)
            if not counts.state_action_count:
                index.record_dtypes(first_row.next_observation, first_row.reward)
        for transition in transitions:
            key, action, reward, next_key, terminated, truncated, mask, next_mask, _ = transition
            if index.mask_parser.layout is None and (mask is not None or next_mask is not None):
                for value in _list_masked_actions(index.action_values, action, mask, next_mask):
                    index.add_action(value)
            action_index = index.add_action(action)
            if transition.is_first:
                self.end_episode()
                recorder.start_episode(key, mask)
            elif mask is not None and recorder.state not in counts.action_masks:
                counts.action_masks.record_mask(recorder.state, index.mask_parser.parse(mask))
            next_mask = None if terminated else next_mask
            recorder.record_step(action_index, reward, next_key, next_mask, terminated, truncated)
            if recorder.state == NO_EPISODE:
                counts.truncations.record_logged_lengths({recorder.step: 1})
        recorder.record_progress()


class _RowValidator:
    """Checks consecutive rows without changing the model."""

    def __init__(
        self, counts: TransitionCounts, task: Task, action_space: Any, recorder: EpisodeRecorder
    ) -> None:
        self._counts = counts
        self._index = index = counts.state_action_index
        self._action_space = action_space
        self._reward_validator = RewardValidator(index.objectives)
        self._horizon = None if task.continuing else task.max_length or task.time_limit
        self._actions = index.action_values
        self._state = recorder.state
        self._step = recorder.step
        self._expected_key: Hashable = None
        if recorder.state != NO_EPISODE:
            self._expected_key, _ = split_masked_key(index.states.keys[recorder.state])

    def validate(self, row: LogRow, *, can_amend_previous: bool = False) -> _Transition:
        index = self._index
        terminated = require_bool("terminated", row.terminated)
        truncated = require_bool("truncated", row.truncated)
        key = reject_nan("observation", index.make_state_key(row.observation))
        next_key = reject_nan("observation", index.make_state_key(row.next_observation))
        _validate_action(self._counts, row.action, self._action_space)
        reward = list(self._reward_validator.validate(row.reward))
        is_first = self._starts_episode(key, row.observation)
        mask = next_mask = None
        if row.action_mask is not None or row.next_action_mask is not None:
            self._validate_masks(row, is_recorded=not is_first and not can_amend_previous)
            # A generator may overwrite its buffers before the rows are recorded.
            mask, next_mask = copy.deepcopy((row.action_mask, row.next_action_mask))
        action = copy_action(row.action)
        self._step = 1 if is_first else self._step + 1
        self._expected_key = None if terminated or truncated else next_key
        return _Transition(
            key, action, reward, next_key, terminated, truncated, mask, next_mask, is_first
        )

    def _starts_episode(self, key: Hashable, observation: Any) -> bool:
        expected_key = self._expected_key
        if expected_key is None:
            return True
        if key == expected_key:
            return False
        is_float32 = self._index.has_float32_states or has_low_precision(observation)
        if are_keys_close(key, expected_key, is_float32=is_float32):
            return False
        if self._horizon is not None and self._step >= self._horizon:
            return True
        raise InputError(
            f"The observation {key!r} does not continue the previous row, whose next_observation "
            f"is {expected_key!r}. Mark the last row of each episode as terminated or truncated, "
            "or call end_episode() after it. pg.read_log(episode=...) reads interleaved episodes."
        )

    def _validate_masks(self, row: LogRow, *, is_recorded: bool) -> None:
        index = self._index
        parser = index.mask_parser
        if parser.layout is None:
            self._actions = _list_masked_actions(
                self._actions, row.action, row.action_mask, row.next_action_mask
            )
            parser = ActionMaskParser(self._actions)
        actions = self._actions
        if row.next_action_mask is not None and not row.terminated:
            parser.parse(row.next_action_mask)
        if row.action_mask is None:
            return
        allowed_actions = parser.parse(row.action_mask)
        if make_key(row.action) not in [make_key(actions[action]) for action in allowed_actions]:
            raise InputError(f"The action {row.action!r} is not allowed by its action_mask.")
        counts = self._counts
        if not is_recorded or index.is_aggregated:
            return
        is_same = counts.action_masks.get_allowed_actions(self._state) == allowed_actions
        if not is_same and not counts.can_take_mask(self._state, allowed_actions):
            raise InputError(
                "The action_mask differs from an earlier one for this observation, so it is part "
                "of the state. Pass it also as the next_action_mask of the previous transition."
            )


def _validate_action(counts: TransitionCounts, action: Any, action_space: Any) -> None:
    key = reject_nan("action", make_key(action))
    if action_space is not None and key not in counts.state_action_index.actions.index_by_key:
        raise InputError(f"The action {action!r} is not in {action_space} or on its grid.")


def _list_masked_actions(
    known_actions: Sequence[Any], action: Any, mask: Any, next_mask: Any
) -> list[Any]:
    """Return the actions that masks refer to in a log that has no action space.

    A mask can be part of a state, so its meaning must not depend on the actions seen so far.
    """
    flags = next_mask if mask is None else mask
    actions = [*known_actions, action]
    if all(isinstance(item, int | np.integer) and item >= 0 for item in actions):
        size = len(flags) if isinstance(flags, list) else convert_to_array(flags).size
        if max(actions) < size:
            return list(dict.fromkeys([*known_actions, *range(size)]))
    if make_key(action) not in map(make_key, known_actions):
        raise InputError(
            f"The action {action!r} has no known position in an action mask. Give the learner the "
            "environment, or list the actions in the mask's order as actions=[...]."
        )
    return list(known_actions)


def _iterate_transitions(
    log: TransitionLog, counter: LogCounter, keys: list[Hashable]
) -> Iterator[_Transition]:
    is_first = np.zeros(len(log), bool)
    is_first[log.episode_offsets[:-1]] = True
    for row in range(len(log)):
        yield _Transition(
            key=keys[counter.states[row]],
            action=log.actions[log.action_indices[row]],
            reward=log.rewards[row].tolist(),
            next_key=keys[counter.next_states[row]],
            terminated=bool(log.terminated[row]),
            truncated=bool(log.truncated[row]),
            mask=None,
            next_mask=None,
            is_first=bool(is_first[row]),
        )
