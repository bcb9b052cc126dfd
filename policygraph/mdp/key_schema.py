"""The shapes and types of state keys, which tell a malformed observation from a new one."""

import math
import reprlib
from collections.abc import Hashable, Iterable
from numbers import Integral, Real
from typing import Any

from policygraph.errors import InputError
from policygraph.utils.keys import DictKey, split_masked_key

UNRECORDED_STATE = "(not recorded)"
"""The key of the next state of a pair whose next observation no row of a log gives."""


class KeySchema:
    """The union of the structures of some keys. Adding a key never makes it accept fewer.

    Example:
        >>> schema = KeySchema()
        >>> schema.add((1, "sun"))
        >>> schema.accepts((7.0, "rain")), schema.accepts((0.5, "sun")), schema.accepts(1)
        (True, False, False)
    """

    def __init__(self) -> None:
        self._scalar_types: set[type] = set()
        self._components_by_length: dict[int, list[KeySchema]] = {}
        self._components_by_names: dict[tuple[Hashable, ...], list[KeySchema]] = {}

    def add(self, key: Any) -> None:
        """Accept the keys that have the shape and the types of `key`."""
        if not isinstance(key, tuple):
            self._scalar_types.add(_classify_scalar(key))
            return
        table, shape, values = self._locate_components(key)
        if shape not in table:
            table.setdefault(shape, [KeySchema() for _ in values])
        for component, value in zip(table[shape], values, strict=True):
            component.add(value)

    def accepts(self, key: Any) -> bool:
        """Return whether `key` is structured like the added keys, and has no NaN."""
        if not isinstance(key, tuple):
            return self._accepts_scalar(key)
        table, shape, values = self._locate_components(key)
        if shape not in table:
            # Where the shape varies, a further one is a new state.
            return len(table) > 1
        return all(map(KeySchema.accepts, table[shape], values, strict=True))

    def _accepts_scalar(self, value: Any) -> bool:
        types = self._scalar_types
        if not isinstance(value, Real):
            return _classify_scalar(value) in types
        if isinstance(value, Integral) or value % 1 == 0:
            return int in types or float in types
        return float in types and not math.isnan(value)

    def _locate_components(
        self, key: tuple[Any, ...]
    ) -> tuple[dict[Any, list[KeySchema]], Hashable, Iterable[Any]]:
        """Return the table for the type of `key`, its entry in that table, and its values."""
        if isinstance(key, DictKey):
            names = tuple([name for name, _ in key])
            return self._components_by_names, names, [value for _, value in key]
        return self._components_by_length, len(key), key


class StateKeyValidator:
    """Compares keys with a growing list of states, of which it reads only as many as it needs."""

    def __init__(self, state_keys: list[Any], *, has_step: bool) -> None:
        self.state_keys = state_keys
        self._has_step = has_step
        self._schema = KeySchema()
        self._added_count = 0

    def validate(self, key: Hashable) -> None:
        """Raise `InputError` unless `key` is structured like the observations of the states."""
        # Threads may repeat each other's work, but a key is counted only after it was added.
        count = self._added_count
        while not self._schema.accepts(key):
            if count == len(self.state_keys):
                raise InputError(
                    f"The observation {reprlib.repr(key)} has a NaN, or another shape or type than "
                    f"the policy's states, such as {reprlib.repr(self._get_observation(0))}. Pass "
                    "observations in the form that the policy was learned from."
                )
            stop = min(2 * count + 1, len(self.state_keys))
            for observation in map(self._get_observation, range(count, stop)):
                if observation != UNRECORDED_STATE:
                    self._schema.add(observation)
            count = self._added_count = stop

    def _get_observation(self, state: int) -> Hashable:
        key = self.state_keys[state]
        return split_masked_key(key[0] if self._has_step else key)[0]


def _classify_scalar(value: Any) -> type:
    if isinstance(value, Real):
        return int if isinstance(value, Integral) else float
    return str if isinstance(value, str) else type(value)
