"""Controllers that run many episodes of one policy in lockstep, as a vector environment does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from policygraph.errors import InputError, PolicyGraphError
from policygraph.utils.arrays import BoolArray, IntArray
from policygraph.utils.keys import convert_to_array
from policygraph.utils.validation import require_integer

if TYPE_CHECKING:
    from policygraph.engine.policies.base import Controller

type Rows = list[Any] | NDArray[Any]
"""One item for each episode of a batch."""


class BatchController(ABC):
    """Runs `episode_count` episodes, each exactly as a `Controller` of its own would.

    Attributes:
        episode_count: The number of concurrent episodes.
        unseen_outcomes: The total of `Controller.unseen_outcomes` over all episodes so far.
        fallback_count: The total of `Controller.fallback_count` over all episodes so far.
    """

    def __init__(self, episode_count: int) -> None:
        self.episode_count = require_integer("episode_count", episode_count, minimum=1)
        self.unseen_outcomes = 0
        self.fallback_count = 0
        self._has_actions = False
        # The episodes that advanced in a call that then raised. Their actions are still owed.
        self._is_pending = np.zeros(self.episode_count, bool)

    def act(
        self, observations: Any, rewards: Any = None, action_masks: Any = None, *, skip: Any = None
    ) -> Any:
        """Return the next action of each episode, batched as a vector environment takes them.

        After an error, correct or reset the episode that caused it, and repeat the call. No episode
        advances twice.

        Args:
            observations: A list with one item per episode, or a Gymnasium batch: an array whose
                first axis is the episode, or a dict or tuple of such batches.
            rewards: The previous step's rewards, with shape (episode_count, objective_count).
                They are ignored for an episode that has just started.
            action_masks: The current masks, batched like `observations`.
            skip: A flag for each episode. A flagged one does not advance, and repeats its last
                action. This is for the step on which next-step autoreset ignores the action.

        Raises:
            EpisodeOverError: An episode has ended and was not reset.
            InputError: An argument does not have `episode_count` items, or one is malformed.
            UnknownStateError: See `Controller.act`.
        """
        count = self.episode_count
        is_skipped = np.zeros(count, bool) if skip is None else self._parse_mask("skip", skip)
        if not self._has_actions and is_skipped.any():
            raise InputError("skip repeats earlier actions, so it must be all False at first.")
        actions = self.select_actions(
            np.flatnonzero(~(is_skipped | self._is_pending)),
            split_batch("observations", observations, count),
            None if rewards is None else split_batch("rewards", rewards, count),
            None if action_masks is None else split_batch("action_masks", action_masks, count),
        )
        self._has_actions = True
        self._is_pending[:] = False
        return actions

    def reset(self, mask: Any = None) -> None:
        """Start new episodes where `mask`, a flag for each episode, is true; by default, all."""
        rows = np.arange(self.episode_count)
        if mask is not None:
            rows = rows[self._parse_mask("mask", mask)]
        self._is_pending[rows] = False
        self.reset_rows(rows)

    @abstractmethod
    def select_actions(
        self, rows: IntArray, observations: Rows, rewards: Rows | None, action_masks: Rows | None
    ) -> Any:
        """Advance the episodes `rows`, and return the latest action of every episode."""

    @abstractmethod
    def reset_rows(self, rows: IntArray) -> None:
        """Start new episodes at the indices `rows`."""

    def require_running(self, controllers: Mapping[int, Controller], observations: Rows) -> None:
        """Raise `EpisodeOverError` if the episode of a controller, keyed by its row, has ended."""
        for row, controller in controllers.items():
            try:
                controller.require_running(observations[row])
            except PolicyGraphError as error:
                error.add_note(
                    f"This is episode {row} of the batch. When episodes end, call reset(mask); "
                    "with next-step autoreset, first pass that mask to act as skip=."
                )
                raise

    def advance_controller(
        self,
        controller: Controller,
        row: int,
        observations: Rows,
        rewards: Rows | None,
        action_masks: Rows | None,
    ) -> Any:
        """Return the next action of the controller of `row`, and add its counts to the totals."""
        unseen_outcomes = controller.unseen_outcomes
        fallback_count = controller.fallback_count
        action = controller.advance(
            observations[row], get_row(rewards, row), get_row(action_masks, row)
        )
        self._is_pending[row] = True
        self.unseen_outcomes += controller.unseen_outcomes - unseen_outcomes
        self.fallback_count += controller.fallback_count - fallback_count
        return action

    def _parse_mask(self, name: str, mask: Any) -> BoolArray:
        flags = convert_to_array(mask)
        # Integers are refused, since a list of indices could be mistaken for flags.
        if flags.shape != (self.episode_count,) or flags.dtype != np.bool_:
            raise InputError(
                f"{name} must hold {self.episode_count} booleans, one for each episode, got shape "
                f"{flags.shape} and dtype {flags.dtype}. Pass terminated | truncated."
            )
        return flags


class ControllerBatch[ControllerType: Controller](BatchController):
    """The default batch, which keeps one controller for each episode."""

    def __init__(self, start_episode: Callable[[], ControllerType], episode_count: int) -> None:
        super().__init__(episode_count)
        self._start_episode = start_episode
        self._controllers = [start_episode() for _ in range(self.episode_count)]
        self._actions: list[Any] = [None] * self.episode_count

    def select_actions(
        self, rows: IntArray, observations: Rows, rewards: Rows | None, action_masks: Rows | None
    ) -> Any:
        controllers = {row: self._controllers[row] for row in rows.tolist()}
        self.require_running(controllers, observations)
        if controllers:
            actions = self.advance_controllers(controllers, observations, rewards, action_masks)
            for row, action in zip(controllers, actions, strict=True):
                self._actions[row] = action
        return stack_actions(self._actions)

    def advance_controllers(
        self,
        controllers: Mapping[int, ControllerType],
        observations: Rows,
        rewards: Rows | None,
        action_masks: Rows | None,
    ) -> Iterable[Any]:
        """Yield the next action of each of `controllers`, which are keyed by their rows."""
        for row, controller in controllers.items():
            yield self.advance_controller(controller, row, observations, rewards, action_masks)

    def reset_rows(self, rows: IntArray) -> None:
        for row in rows.tolist():
            self._controllers[row] = self._start_episode()


def get_row(rows: Rows | None, index: int) -> Any:
    """Return the item of one episode, or None if the argument was not given."""
    return None if rows is None else rows[index]


def split_batch(name: str, batch: Any, count: int) -> Rows:
    """Return the item of each of `count` episodes in the argument `name`.

    Example:
        >>> split_batch("observations", {"stock": [1, 2], "day": ("Mon", "Tue")}, 2)
        [{'stock': 1, 'day': 'Mon'}, {'stock': 2, 'day': 'Tue'}]
    """
    if isinstance(batch, Mapping):
        columns = [split_batch(name, column, count) for column in batch.values()]
        return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]
    # Gymnasium batches a Tuple space as a tuple of columns, but a Text space as a tuple of rows.
    if isinstance(batch, tuple) and any(
        np.iterable(item) and not isinstance(item, str) for item in batch
    ):
        return list(zip(*(split_batch(name, column, count) for column in batch), strict=True))
    rows: Rows = list(batch) if isinstance(batch, list | tuple) else convert_to_array(batch)
    length = len(rows) if isinstance(rows, list) or rows.ndim else "a single value"
    if length != count:
        raise InputError(f"{name} must have an item for each of {count} episodes, got {length}.")
    return rows


def stack_actions(actions: Sequence[Any]) -> Any:
    """Batch `actions` as Gymnasium does. Those that are not numeric give an array of objects."""
    first = actions[0]
    if all(isinstance(action, Mapping) and action.keys() == first.keys() for action in actions):
        return {name: stack_actions([action[name] for action in actions]) for name in first}
    if all(isinstance(action, tuple) and len(action) == len(first) for action in actions):
        return tuple(map(stack_actions, zip(*actions, strict=True)))
    if all(isinstance(action, Real | np.bool_) for action in actions) or all(
        isinstance(action, np.ndarray | list) and len(np.ravel(action)) == np.size(first)
        for action in actions
    ):
        return np.array(actions)
    return np.fromiter(actions, object, len(actions))


def gather_actions(stacked_actions: Any, indices: IntArray) -> Any:
    """Return the batch of the actions at `indices` of a result of `stack_actions`."""
    if isinstance(stacked_actions, dict):
        return {name: gather_actions(column, indices) for name, column in stacked_actions.items()}
    if isinstance(stacked_actions, tuple):
        return tuple(gather_actions(column, indices) for column in stacked_actions)
    return stacked_actions[indices]
