"""Python values as Cypher properties. All values of one property must share one type."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
lazy import pyarrow as pa

from policygraph.graphs.export.scalar_attributes import convert_scalar, infer_scalar_type
from policygraph.utils.formatting import format_key
from policygraph.utils.keys import DictKey


def normalize_property(value: Any) -> Any:
    """Return `value` as None, a scalar, or a list of scalars. Anything else becomes text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple | list) and not isinstance(value, DictKey):
        items = [item.item() if isinstance(item, np.generic) else item for item in value]
        if all(isinstance(item, bool | int | float | str) for item in items):
            return items
    return convert_scalar(value, str)


def build_property_column(values: Sequence[Any]) -> pa.Array:
    """Return normalized `values` in the narrowest type that holds all of them."""
    present = [value for value in values if value is not None]
    if present and all(isinstance(value, list) for value in present):
        item_type = infer_scalar_type(item for value in present for item in value)
        lists = [None if value is None else _convert_all(value, item_type) for value in values]
        return pa.array(lists, pa.list_(_get_arrow_type(item_type)))
    scalar_type = infer_scalar_type(present)
    return pa.array(_convert_all(values, scalar_type), _get_arrow_type(scalar_type))


def build_text_column(keys: Sequence[Hashable]) -> pa.Array:
    """Return state or action `keys` as text."""
    return pa.array(_convert_all([format_key(key) for key in keys], str), pa.string())


def build_action_column(actions: Sequence[Hashable]) -> pa.Array:
    """Return `actions` as integers if all of them are, and otherwise as text."""
    if not actions or infer_scalar_type(actions) is int:
        return pa.array(actions, pa.int64())
    return build_text_column(actions)


def build_observation_column(states: Sequence[Hashable]) -> pa.Array:
    """Return `states` as numbers, or else as lists of numbers, or else as text."""
    rows = [state if type(state) is tuple else (state,) for state in states]
    item_types = {type(item) for row in rows for item in row}
    if not item_types or not item_types <= {int, float, bool}:
        return build_text_column(states)
    numbers = [[int(item) if type(item) is bool else item for item in row] for row in rows]
    if any(type(state) is tuple for state in states):
        return build_property_column(numbers)
    return build_property_column([number for (number,) in numbers])


def _convert_all(values: Sequence[Any], scalar_type: Any) -> list[Any]:
    converted = [None if value is None else convert_scalar(value, scalar_type) for value in values]
    if scalar_type is not str:
        return converted
    # UTF-8 cannot encode a lone surrogate.
    return [text and str(text).encode(errors="backslashreplace").decode() for text in converted]


def _get_arrow_type(scalar_type: Any) -> pa.DataType:
    return {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}[scalar_type]
