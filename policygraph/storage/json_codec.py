"""A reversible JSON encoding of states, actions and attribute values. See docs/files.md."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from policygraph.errors import InputError
from policygraph.utils.keys import DictKey

_SCALAR_TYPES = frozenset({int, float, str, bool})


def encode_value(value: Any) -> Any:
    """Convert `value` to types that `json` can write, tagging those that JSON lacks.

    Raises:
        InputError: `value` contains an object that is not plain data.

    Example:
        >>> encode_value((1, "a")), encode_value(np.array([1, 0], np.int8))
        ([1, 'a'], {'array': [1, 0], 'dtype': 'int8'})
    """
    if type(value) is tuple and _SCALAR_TYPES.issuperset(map(type, value)):
        return list(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        tag = "array" if isinstance(value, np.ndarray) else "scalar"
        return {tag: value.tolist(), "dtype": value.dtype.name}
    match value:
        case None | int() | float() | str():
            return value
        case DictKey():
            return {"fields": [encode_value(pair) for pair in value]}
        case Mapping():
            return {"dict": [encode_value(pair) for pair in value.items()]}
        case tuple():
            return [encode_value(item) for item in value]
        case list():
            return {"list": [encode_value(item) for item in value]}
        case frozenset():
            return {"frozenset": [encode_value(item) for item in value]}
        case set():
            return {"set": [encode_value(item) for item in value]}
        case bytes():
            return {"bytes": value.hex()}
    raise InputError(
        f"The value {value!r} cannot be stored as data. Use numbers, strings, arrays, or tuples "
        "and dicts of them."
    )


def decode_value(data: Any) -> Any:
    """Invert `encode_value`."""
    if type(data) is list:
        is_flat = _SCALAR_TYPES.issuperset(map(type, data))
        return tuple(data if is_flat else map(decode_value, data))
    match data:
        case {"array": items, "dtype": dtype}:
            return np.array(items, dtype)
        case {"scalar": item, "dtype": dtype}:
            return np.dtype(dtype).type(item)
        case {"fields": pairs}:
            return DictKey(decode_value(pairs))
        case {"dict": pairs}:
            return dict(decode_value(pairs))
        case {"list": items}:
            return list(decode_value(items))
        case {"frozenset": items}:
            return frozenset(decode_value(items))
        case {"set": items}:
            return set(decode_value(items))
        case {"bytes": digits}:
            return bytes.fromhex(digits)
    return data
