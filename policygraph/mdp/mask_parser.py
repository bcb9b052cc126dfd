"""Conversion of action masks, in every supported form, to the indices of the allowed actions."""

import math
import reprlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from policygraph.errors import InputError
from policygraph.utils.arrays import BoolArray, IntArray
from policygraph.utils.keys import convert_to_array, make_key

type ActionLayout = dict[str, Any]
"""The structure of an action space as JSON data. See `envs.masks.describe_action_space`."""

_MAX_CACHED_INDEX_COUNT = 1_000_000
_FREE_BIT = 2


class _Component(NamedTuple):
    """One categorical part of an action: its number of values, and each action's value index."""

    size: int
    positions: IntArray


class ActionMaskParser:
    """Finds the actions that a mask allows. Results are cached by the value of the mask.

    A mask refers to the action space, whatever the order of `actions`. It is one of:

    - What Gymnasium's `Space.sample(mask)` takes, with None for a part that is not masked.
    - The flags of each component, concatenated, as in sb3-contrib.
    - One flag for each member of the space, with the last component varying fastest. If this has
      the size of the concatenated form, it is read as that form.

    A space that defines no mask, such as a Box, takes one flag for each of `actions`.

    Args:
        actions: The actions, as the environment takes them. The sequence may grow later.
        layout: The action space. If None, integer actions index the mask, and others are masked by
            their position in `actions`.

    Example:
        >>> parser = ActionMaskParser([7, 5], {"type": "discrete", "start": 5, "size": 3})
        >>> parser.parse([1, 1, 0])
        (1,)
    """

    def __init__(self, actions: Sequence[Any], layout: ActionLayout | None = None) -> None:
        self.layout = layout
        self._actions = actions
        self._action_count = len(actions)
        self._components: list[_Component] | None = None
        self._allowed_by_mask: dict[Hashable, tuple[int, ...]] = {}

    def parse(self, mask: Any) -> tuple[int, ...]:
        """Return the indices into `actions` that `mask` allows, in increasing order.

        Raises:
            InputError: `mask` does not match the action space.
        """
        if self._action_count != len(self._actions):
            self._action_count = len(self._actions)
            self._components = None
            self._allowed_by_mask = {}
        key = _make_mask_key(mask)
        allowed = self._allowed_by_mask.get(key)
        if allowed is None:
            try:
                allowed = tuple(np.flatnonzero(self._compute_flags(mask)).tolist())
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(
                    f"The action_mask {reprlib.repr(mask)} does not match the action space: "
                    f"{error}. Give a flag for each action, or what action_space.sample takes."
                ) from None
            if len(self._allowed_by_mask) * self._action_count > _MAX_CACHED_INDEX_COUNT:
                self._allowed_by_mask = {}
            self._allowed_by_mask[key] = allowed
        return allowed

    def _compute_flags(self, mask: Any) -> BoolArray:
        layout = self.layout or _infer_layout(self._actions, mask)
        components = self._components or list(_split_actions(layout, self._actions))
        if self.layout is not None:
            self._components = components
        sizes = [component.size for component in components]
        if _is_structured(layout, mask):
            component_flags = list(_split_mask(layout, mask))
        elif _has_opaque_part(layout):
            return _convert_flags(mask, len(self._actions))
        elif (size := convert_to_array(mask).size) == sum(sizes):
            component_flags = np.split(_convert_flags(mask, size), np.cumsum(sizes)[:-1])
        else:
            flags = _convert_flags(mask, math.prod(sizes)).reshape(sizes)
            return np.asarray(flags[tuple(component.positions for component in components)])
        is_allowed = np.ones(len(self._actions), bool)
        for component, flags in zip(components, component_flags, strict=True):
            is_allowed &= flags[component.positions]
        return is_allowed


def _make_mask_key(mask: Any) -> Hashable:
    if type(mask) is np.ndarray and not mask.dtype.hasobject:
        return mask.dtype.char, mask.shape, mask.tobytes()
    if isinstance(mask, Mapping):
        return tuple([(name, _make_mask_key(part)) for name, part in mask.items()])
    if isinstance(mask, tuple | list | np.ndarray):
        return tuple([_make_mask_key(part) for part in mask])
    return None if mask is None else make_key(mask)


def _infer_layout(actions: Sequence[Any], mask: Any) -> ActionLayout:
    """Return the layout that the structure of `mask` implies for `actions`."""
    if isinstance(mask, Mapping) and all(isinstance(action, Mapping) for action in actions):
        names: list[Any] = list(mask)
        parts = [_infer_layout([action[name] for action in actions], mask[name]) for name in names]
        return {"type": "dict", "names": names, "parts": parts}
    if _is_nested(mask):
        if any(len(action) != len(mask) for action in actions):
            raise ValueError(f"it has {len(mask)} parts, and an action has another number")
        parts = [
            _infer_layout([action[index] for action in actions], part)
            for index, part in enumerate(mask)
        ]
        return {"type": "tuple", "parts": parts}
    if mask is None or not all(isinstance(action, int | np.integer) for action in actions):
        return {"type": "opaque"}
    size = convert_to_array(mask).size
    values = [int(action) for action in actions]
    start = 0 if all(0 <= value < size for value in values) else min(values)
    if (start and max(values) - start + 1 != size) or max(values, default=0) - start >= size:
        raise ValueError(f"it has {size} flags for the actions {reprlib.repr(values)}")
    return {"type": "discrete", "start": start, "size": size}


def _is_nested(mask: Any) -> bool:
    is_sequence = isinstance(mask, tuple | list) or (
        isinstance(mask, np.ndarray) and mask.ndim > 0 and (mask.ndim > 1 or mask.dtype.hasobject)
    )
    return is_sequence and any(part is None or not _is_scalar(part) for part in mask)


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, tuple | list | Mapping) and np.ndim(value) == 0


def _is_structured(layout: ActionLayout, mask: Any) -> bool:
    """Return whether `mask` has the structure of the space, as in Gymnasium."""
    if layout["type"] == "binary":
        return list(convert_to_array(mask).shape) == list(layout["shape"])
    if layout["type"] == "tuple":
        return _is_nested(mask)
    return isinstance(mask, Mapping)


def _has_opaque_part(layout: ActionLayout) -> bool:
    return layout["type"] == "opaque" or any(map(_has_opaque_part, layout.get("parts", ())))


def _split_actions(layout: ActionLayout, actions: Sequence[Any]) -> Iterator[_Component]:
    if layout["type"] == "discrete":
        positions = [int(action) - layout["start"] for action in actions]
        yield _Component(layout["size"], np.array(positions, np.intp))
    elif layout["type"] == "binary":
        bits = np.array(actions, np.intp).reshape(len(actions), math.prod(layout["shape"]))
        yield from (_Component(2, column) for column in bits.T)
    elif layout["type"] != "opaque":
        names = layout.get("names", range(len(layout["parts"])))
        for name, part in zip(names, layout["parts"], strict=True):
            yield from _split_actions(part, [action[name] for action in actions])


def _split_mask(layout: ActionLayout, mask: Any) -> Iterator[BoolArray]:
    """Yield the flags of each component, in the order of `_split_actions`."""
    if mask is None:
        yield from (np.ones(component.size, bool) for component in _split_actions(layout, ()))
    elif layout["type"] == "discrete":
        yield _convert_flags(mask, layout["size"])
    elif layout["type"] == "binary":
        values = convert_to_array(mask)
        is_valid = list(values.shape) == layout["shape"] and values.dtype.kind != "b"
        if not is_valid or not np.isin(values, (0, 1, _FREE_BIT)).all():
            raise ValueError("a MultiBinary mask holds 0 or 1 for a fixed bit, or 2 for a free bit")
        yield from (np.array([value != 1, value != 0]) for value in values.ravel())
    elif layout["type"] == "opaque":
        raise ValueError("the mask of a Box must be None")
    else:
        names = layout.get("names", range(len(layout["parts"])))
        if len(mask) != len(names) or ("names" in layout and set(mask) != set(names)):
            raise ValueError(f"it needs the parts {list(names)}")
        for name, part in zip(names, layout["parts"], strict=True):
            yield from _split_mask(part, mask[name])


def _convert_flags(mask: Any, size: int) -> BoolArray:
    values = convert_to_array(mask).ravel()
    if len(values) != size:
        raise ValueError(f"it needs a flag for each of {size} actions, and has {len(values)}")
    if values.dtype.kind not in "biuf" or not np.isin(values, (0, 1)).all():
        raise ValueError("each flag must be 0 or 1")
    return np.asarray(values != 0)
