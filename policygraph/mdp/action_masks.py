"""The action masks that an environment reported."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any


class ActionMaskStore:
    """The allowed action indices of each state. A state with no mask allows every action.

    Args:
        actions: All actions. The collection may grow later.
    """

    def __init__(self, actions: Sized) -> None:
        self._actions = actions
        self._allowed_by_state: dict[int, tuple[int, ...]] = {}

    def __contains__(self, state: int) -> bool:
        return state in self._allowed_by_state

    def __iter__(self) -> Iterator[int]:
        return iter(self._allowed_by_state)

    def __len__(self) -> int:
        return len(self._allowed_by_state)

    def record_mask(self, state: int, allowed_actions: Iterable[int]) -> None:
        """Set the action indices that `state` allows."""
        self._allowed_by_state[state] = tuple(allowed_actions)

    def get_allowed_actions(self, state: int) -> Sequence[int]:
        """Return the action indices that `state` allows."""
        return self._allowed_by_state.get(state, range(len(self._actions)))

    def state_dict(self) -> dict[str, Any]:
        """Return the masks as JSON data."""
        return {"allowed": list(self._allowed_by_state.items())}

    def load_state_dict(self, document: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self._allowed_by_state = {state: tuple(actions) for state, actions in document["allowed"]}
