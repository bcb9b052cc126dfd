"""Hashable keys for observations and actions."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from policygraph.errors import InputError
from policygraph.utils.tolerances import CANCELLATION_RTOL, FLOAT64_RTOL, OBSERVATION_RTOL

_MASK_FIELD = "allowed actions"


class DictKey(tuple[tuple[Hashable, Hashable], ...]):
    """The key of a Dict observation or action: its (name, value) pairs, sorted by name."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(dict(self))


class StepKey(tuple[Hashable, int]):
    """The (key, step) of a state of a task that depends on the step index."""

    __slots__ = ()


def split_step_key(key: Hashable) -> tuple[Hashable, int | None]:
    """Return the key and the step of a `StepKey`. For any other key, return it and None."""
    return (key[0], key[1]) if isinstance(key, StepKey) else (key, None)


def make_masked_key(key: Hashable, action_keys: tuple[Hashable, ...]) -> DictKey:
    """Return the key of the state in which the observation `key` allows only these actions.

    Example:
        >>> make_masked_key((1, 2), (0, 3))
        {'allowed actions': (0, 3), 'observation': (1, 2)}
    """
    return DictKey([(_MASK_FIELD, action_keys), ("observation", key)])


def split_masked_key(key: Any) -> tuple[Hashable, Hashable]:
    """Invert `make_masked_key`. For any other key, return it and None."""
    if type(key) is DictKey and len(key) == 2 and key[0][0] == _MASK_FIELD:
        return key[1][1], key[0][1]
    return key, None


def make_key(value: Any) -> Hashable:
    """Convert an observation or an action to a key made of Python scalars and tuples.

    Arrays, lists and tuples of the same numbers give the same key.

    Raises:
        InputError: `value` is None or contains an unhashable object.

    Example:
        >>> make_key(np.array([1, 2])), make_key([1, 2]), make_key({"b": np.int64(1), "a": [0]})
        ((1, 2), (1, 2), {'a': (0,), 'b': 1})
    """
    key: Hashable = value
    value_type = type(value)
    if value_type is int or value_type is str or value_type is DictKey:
        return key
    if isinstance(value, np.ndarray):
        if value.ndim == 1 and not value.dtype.hasobject:
            return tuple(value.tolist())
        return make_key(value.tolist())
    if isinstance(value, np.generic):
        return cast("Hashable", value.item())
    if isinstance(value, tuple | list):
        return tuple([make_key(item) for item in value])
    if isinstance(value, Mapping):
        return DictKey([(name, make_key(value[name])) for name in sorted(value, key=str)])
    if hasattr(value, "tolist"):
        # A tensor is hashable, but by identity.
        return make_key(value.tolist())
    if isinstance(value, Hashable) and value is not None:
        return key
    raise InputError(
        f"{value!r} cannot be an observation or an action. "
        "Use numbers, strings, arrays, or tuples and dicts of them."
    )


def convert_to_array(value: Any) -> NDArray[Any]:
    """Return `value` as an array. A tensor may be on any device, and may track gradients."""
    return np.asarray(value.tolist() if hasattr(value, "detach") else value)


def reject_nan(parameter_name: str, key: Any) -> Hashable:
    """Return `key` unless it contains a NaN, which would make it unequal to itself.

    Raises:
        InputError: `key` contains a NaN.
    """
    try:
        may_contain_nan = math.isnan(sum(key))
    except TypeError:
        may_contain_nan = True
    if may_contain_nan and any(component != component for component in flatten_key(key)):
        raise InputError(
            f"The {parameter_name} {key!r} has a NaN. The step was not recorded; fix the "
            "environment, or fill in the value that the log is missing."
        )
    checked_key: Hashable = key
    return checked_key


def flatten_key(key: Hashable) -> Iterator[Any]:
    """Yield the scalars of `key` in depth-first order, without those of an action mask."""
    if type(key) is DictKey:
        key, _ = split_masked_key(key)
    if isinstance(key, tuple):
        for item in key:
            yield from flatten_key(item) if isinstance(item, tuple) else (item,)
    else:
        yield key


def has_low_precision(value: Any) -> bool:
    """Return whether `value` holds an array, scalar or tensor of floats narrower than float64."""
    if isinstance(value, tuple | list | Mapping):
        return any(map(has_low_precision, value.values() if isinstance(value, Mapping) else value))
    return str(getattr(value, "dtype", "")).endswith(("float16", "float32"))


def are_keys_close(key: Hashable, other: Hashable, *, is_float32: bool = True) -> bool:
    """Return whether two keys differ only by rounding error, or in their action masks.

    Two paths to one float32 observation can leave hidden states that differ in their last digits.
    The next observations then differ too, although the transition is deterministic. Distinct
    integers are never close.

    Args:
        key: A state key.
        other: Another one.
        is_float32: Whether they were rounded to float32, and not only to float64.

    Example:
        >>> are_keys_close((0.8, 1e-16), (0.8, 3e-16))
        True
        >>> are_keys_close((0.8, 0.0), (0.8, 1e-9))
        False
    """
    pairs = list(itertools.zip_longest(flatten_key(key), flatten_key(other)))
    magnitude = max((abs(left) for left, _ in pairs if type(left) is float), default=0)
    relative_tolerance = OBSERVATION_RTOL if is_float32 else FLOAT64_RTOL
    absolute_tolerance = magnitude * (CANCELLATION_RTOL if is_float32 else FLOAT64_RTOL)
    return all(
        left == right
        or (
            type(left) is type(right) is float
            and math.isclose(left, right, rel_tol=relative_tolerance, abs_tol=absolute_tolerance)
            and not (left.is_integer() and right.is_integer())
        )
        for left, right in pairs
    )
