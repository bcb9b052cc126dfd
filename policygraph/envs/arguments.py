"""Constructor arguments of environments as JSON data, for comparing and rebuilding them.

Strings, numbers, lists and dicts are stored as they are. Anything else is a dict with the key
`$type`. Only arrays can be rebuilt from such a dict; the other types can only be compared.
"""

import contextlib
import enum
import functools
import hashlib
import json
import math
import os
import sys
import types
from collections.abc import Mapping, Sequence, Set
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

TYPE_KEY = "$type"

_MAX_STORED_ARRAY_SIZE = 10_000
# Objects may refer to each other, or to much of the program.
_MAX_OBJECT_DEPTH = 3
_CONSTANT_TYPES = (int, float, str, tuple, np.generic, np.ndarray, types.FunctionType)


def encode_argument(value: Any, depth: int = 0) -> Any:
    """Return JSON data that is equal for equal values, in any process.

    Args:
        value: Any object.
        depth: The number of enclosing objects and functions.
    """
    if isinstance(value, enum.Enum):
        return {TYPE_KEY: "object", "name": type(value).__name__, "attributes": value.name}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return {TYPE_KEY: "path", "items": os.fsdecode(value)}
    if isinstance(value, list | tuple | range):
        return [encode_argument(item, depth) for item in value]
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key != TYPE_KEY for key in value):
            return {key: encode_argument(item, depth) for key, item in value.items()}
        return {TYPE_KEY: "mapping", "members": _encode_unordered(list(value.items()), depth)}
    if isinstance(value, Set):
        return {TYPE_KEY: "set", "members": _encode_unordered(list(value), depth)}
    if isinstance(value, bytes):
        return {TYPE_KEY: "digest", "sha256": hashlib.sha256(value).hexdigest()}
    if hasattr(type(value), "__array__"):
        is_tensor = hasattr(value, "detach")
        return _encode_array(np.asarray(value.detach().cpu() if is_tensor else value), depth)
    return _encode_object(value, depth)


def decode_argument(data: Any) -> Any:
    """Rebuild the value that `encode_argument` was given. Tuples become lists.

    Raises:
        ValueError: `data` does not hold the whole value.
    """
    if isinstance(data, list):
        return [decode_argument(item) for item in data]
    if not isinstance(data, dict):
        return data
    if TYPE_KEY not in data:
        return {key: decode_argument(item) for key, item in data.items()}
    if data[TYPE_KEY] != "array":
        raise ValueError(f"a stored {data[TYPE_KEY]} cannot be rebuilt")
    return np.array(data["items"], data["dtype"])[()]


def is_same_argument(first: Any, second: Any) -> bool:
    """Compare two encoded values. An array equals the list of its items, and NaN equals NaN."""
    first = _unwrap_items(first)
    second = _unwrap_items(second)
    if isinstance(first, list) and isinstance(second, list):
        has_same_length = len(first) == len(second)
        return has_same_length and all(map(is_same_argument, first, second, strict=True))
    if isinstance(first, dict) and isinstance(second, dict):
        if first.get(TYPE_KEY) == "function" and first["python"] != second.get("python"):
            return bool(first["name"] == second.get("name"))  # Their bytecode is not comparable.
        return first.keys() == second.keys() and all(
            is_same_argument(item, second[key]) for key, item in first.items()
        )
    if isinstance(first, float) and isinstance(second, float) and math.isnan(first):
        return math.isnan(second)
    return bool(first == second)


def is_plain_data(data: Any) -> bool:
    """Return whether an encoded value consists only of strings, numbers, lists and dicts."""
    if isinstance(data, dict):
        return TYPE_KEY not in data and all(map(is_plain_data, data.values()))
    return not isinstance(data, list) or all(map(is_plain_data, data))


def _unwrap_items(data: Any) -> Any:
    return (
        data["items"] if isinstance(data, dict) and TYPE_KEY in data and "items" in data else data
    )


def _encode_unordered(items: Sequence[Any], depth: int) -> list[Any]:
    encoded_items = [encode_argument(item, depth) for item in items]
    return sorted(encoded_items, key=lambda item: json.dumps(item, sort_keys=True))


def _encode_array(array: NDArray[Any], depth: int) -> Any:
    is_numeric = array.dtype.kind in "biuf"
    if array.size <= _MAX_STORED_ARRAY_SIZE and (is_numeric or array.dtype.kind == "U"):
        return {TYPE_KEY: "array", "items": array.tolist(), "dtype": array.dtype.str}
    if is_numeric:
        digest = hashlib.sha256(np.ascontiguousarray(array, "<f8").data).hexdigest()
    else:
        digest = _hash_json(encode_argument(array.tolist(), depth + 1))
    return {TYPE_KEY: "digest", "shape": list(array.shape), "sha256": digest}


def _encode_object(value: Any, depth: int) -> dict[str, Any]:
    name = str(getattr(value, "__name__", type(value).__name__))
    if depth >= _MAX_OBJECT_DEPTH or isinstance(value, type | types.ModuleType | gym.Env):
        return {TYPE_KEY: "object", "name": name}
    if isinstance(value, types.FunctionType):
        digest = _hash_json(encode_argument(_describe_function(value), depth + 1))
        python = sys.implementation.cache_tag
        return {TYPE_KEY: "function", "name": name, "python": python, "sha256": digest}
    attributes: Any
    if isinstance(value, functools.partial):
        attributes = [value.func, value.args, value.keywords]
    else:
        names = getattr(value, "__dataclass_fields__", None) or getattr(value, "__dict__", ())
        attributes = {key: getattr(value, key, None) for key in names if not key.startswith("_")}
    return {TYPE_KEY: "object", "name": name, "attributes": encode_argument(attributes, depth + 1)}


def _describe_function(function: types.FunctionType) -> list[Any]:
    """Return the bytecode of a function, and the constants that it can read."""
    code = function.__code__
    variables = [function.__globals__.get(name) for name in code.co_names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            variables.append(cell.cell_contents)
    return [
        code.co_code,
        code.co_names,
        [item for item in code.co_consts if not isinstance(item, types.CodeType)],
        function.__defaults__,
        function.__kwdefaults__,
        [variable for variable in variables if isinstance(variable, _CONSTANT_TYPES)],
    ]


def _hash_json(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
