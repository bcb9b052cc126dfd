"""Policies that are action tables."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from policygraph.mdp.indexing import StateActionIndex
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.utils.keys import flatten_key

NO_ACTION = -1


@dataclass(frozen=True, eq=False)
class TimeDependentPolicy:
    """An action for each state and number of remaining steps.

    A state with no action uses that of its nearest neighbor, by Euclidean distance between keys.

    Attributes:
        actions: Action indices or `NO_ACTION`, indexed by (remaining steps - 1, state). The last
            row also applies when more steps remain.
        state_action_index: The keys of the states.
    """

    actions: IntArray
    state_action_index: StateActionIndex
    _column_by_key: dict[Hashable, int] = field(default_factory=dict, init=False)

    def has_action(self, key: Hashable) -> bool:
        """Return whether the table has an action for the state with this key."""
        state = self.state_action_index.states.index_by_key.get(key, -1)
        return 0 <= state < self.actions.shape[1] and int(self.actions[-1, state]) != NO_ACTION

    def select_action(
        self, key: Hashable, remaining_steps: float, allowed_actions: Sequence[int] | None = None
    ) -> int:
        """Return the action index for the state with this key. `remaining_steps` is at least 1.

        If that is not among `allowed_actions`, it returns the action of the nearest state whose
        action is, or else the first allowed one.

        Raises:
            InputError: `key` has another shape or type than the keys of the states.
        """
        column = self._column_by_key.get(key)
        if column is None:
            if self.has_action(key):
                column = self.state_action_index.states.index_by_key[key]
            else:
                self.state_action_index.validate_state_key(key)
                column = self._find_nearest_state(key)
            self._column_by_key[key] = column
        row = int(min(remaining_steps, len(self.actions))) - 1
        action = int(self.actions[row, column])
        if allowed_actions is None or action in allowed_actions:
            return action
        states, _ = self._neighbor_table
        actions = self.actions[row, states]
        is_allowed = np.isin(actions, allowed_actions)
        if not is_allowed.any():
            return allowed_actions[0]
        return int(actions[is_allowed][self._compute_distances(key)[is_allowed].argmin()])

    def _find_nearest_state(self, key: Hashable) -> int:
        states, _ = self._neighbor_table
        return int(states[self._compute_distances(key).argmin()])

    def _compute_distances(self, key: Hashable) -> FloatArray:
        """Return the squared distance to each state of `_neighbor_table`."""
        _, points = self._neighbor_table
        distances: FloatArray = ((points - _convert_to_point(key, points.shape[1])) ** 2).sum(1)
        return distances

    @cached_property
    def _neighbor_table(self) -> tuple[IntArray, FloatArray]:
        """The states that have an action, and their coordinates."""
        states = np.flatnonzero(self.actions[-1] != NO_ACTION)
        keys = self.state_action_index.states.keys
        dimension = len(list(flatten_key(keys[0])))
        return states, np.array([_convert_to_point(keys[state], dimension) for state in states])


def _convert_to_point(key: Hashable, dimension: int) -> list[float]:
    """Return `dimension` coordinates. Parts of `key` that are missing or not numbers become 0."""
    point = [part if isinstance(part, int | float) else 0 for part in flatten_key(key)]
    return (point + [0] * dimension)[:dimension]
