"""The `Explorer` interface, and what its implementations share."""

import math
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from policygraph.mdp.transition_counts import TransitionCounts

RESET = -1
"""Returned instead of an action: abandon the episode."""

DONE = -2
"""Returned instead of an action by a part of an explorer: it has no further action."""

type ActionScript[Result = None] = Generator[int, None, Result]
"""A generator of actions, which reads the effect of each one from an `EpisodeCursor`."""


class Explorer(Protocol):
    """Selects the actions that are taken while learning.

    A class that inherits from this protocol needs to implement only `select_action`.
    """

    def select_action(self, state: int, episode_step: int) -> int:
        """Return an action index or `RESET`. `episode_step` is 0 in an episode's first state."""

    def begin_training(self, step_budget: int) -> None:
        """Prepare for a call of `learn` with this budget."""
        return

    def take_reset_seed(self) -> int | None:
        """Return the seed for the reset that is about to happen, if the explorer needs one."""
        return None

    def observe_transition(
        self,
        state: int,
        action: int,
        reward: list[float],
        next_state: int,
        terminated: bool,
        truncated: bool,
    ) -> None:
        """Process the result of the last selected action, after the model has recorded it."""
        return

    def observe_mask(self, state: int) -> None:
        """Process the action mask of `state`, after the model has recorded it."""
        return

    def begin_batch(self, copy_count: int) -> None:
        """Prepare to select an action in each copy of a vector environment, before any is taken."""
        return

    def switch_copy(self, copy_index: int) -> None:
        """Make the following calls refer to the episode in this copy of a vector environment."""
        return

    def state_dict(self) -> dict[str, Any]:
        """Return the state that cannot be derived from the model, as JSON data."""
        return {}

    def load_state_dict(self, document: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        return


@dataclass(slots=True)
class EpisodeCursor:
    """The position in the current episode. An explorer updates it before it resumes a script.

    Attributes:
        state: The current state.
        step: The number of steps so far. It is 0 after an action that ended the episode.
        step_limit: The step at which the episode ends at the latest.
    """

    state: int = 0
    step: int = 0
    step_limit: float = math.inf


class PerCopyAttributes:
    """Gives some attributes of `owner` a separate value for each copy of a vector environment.

    Args:
        owner: The object whose attributes are swapped. They first hold the values of copy 0.
        defaults: The names of the attributes, and their values in a copy that is new.
    """

    def __init__(self, owner: object, defaults: Mapping[str, Any]) -> None:
        self._owner = owner
        self._defaults = defaults
        self._copy_index = 0
        self._values_by_copy: dict[int, dict[str, Any]] = {}

    def switch_copy(self, copy_index: int) -> None:
        """Store the attributes of the current copy, and restore those of `copy_index`."""
        if copy_index == self._copy_index:
            return
        owner = self._owner
        stored_values = self._values_by_copy[self._copy_index] = {}
        for name, value in self._values_by_copy.get(copy_index, self._defaults).items():
            stored_values[name] = getattr(owner, name, None)
            setattr(owner, name, value)
        self._copy_index = copy_index

    def clear(self) -> None:
        """Give every copy but the current one the default values."""
        self._values_by_copy.clear()


def restart_episode(cursor: EpisodeCursor) -> ActionScript:
    """Reset the environment, unless the episode has not taken a step yet."""
    if cursor.step:
        yield RESET


def select_least_tried(counts: TransitionCounts, state: int) -> int:
    """Return the first allowed action with the fewest visits, or `RESET` if none is allowed."""
    pairs = counts.state_actions_by_state[state]
    return min(
        counts.action_masks.get_allowed_actions(state),
        key=lambda action: counts.visit_count[pairs[action]] if action in pairs else 0,
        default=RESET,
    )
