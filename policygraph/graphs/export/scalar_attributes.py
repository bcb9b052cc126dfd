"""Conversion of node and edge attributes to the scalar types that file formats and Cypher have."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from policygraph.utils.formatting import format_key

type ScalarType = type[bool | int | float | str]

# XML 1.0 cannot hold these characters, and its parsers turn a carriage return into a newline.
_NON_XML_CHARACTER = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_INT64_LIMIT = 2**63


def infer_scalar_types(rows: Iterable[Mapping[Any, Any]]) -> dict[Any, ScalarType]:
    """Return, for each attribute name in `rows`, the narrowest type that holds all its values."""
    values_by_name: defaultdict[Any, list[Any]] = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            if value is not None:
                values_by_name[name].append(value)
    return {name: infer_scalar_type(values) for name, values in values_by_name.items()}


def infer_scalar_type(values: Iterable[Any]) -> ScalarType:
    """Return the narrowest type that holds all `values`; `str` holds anything."""
    types = set(map(_get_scalar_type, values))
    if len(types) == 1:
        return types.pop()
    return float if types == {int, float} else str


def convert_scalar(value: Any, scalar_type: ScalarType) -> bool | int | float | str:
    """Convert `value` to `scalar_type`. As text, a sequence or a mapping is JSON."""
    if scalar_type is not str:
        return scalar_type(value)
    if isinstance(value, tuple | list | dict | np.ndarray):
        try:
            return json.dumps(value, default=_convert_for_json)
        except TypeError, ValueError:
            return repr(value)
    return format_key(value.item() if isinstance(value, np.generic) else value)


def replace_non_xml_characters(text: str) -> str:
    """Replace the characters that XML cannot hold by their Python escape sequences."""
    return _NON_XML_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def _get_scalar_type(value: Any) -> ScalarType:
    if isinstance(value, bool | np.bool_):
        return bool
    if isinstance(value, int | np.integer):
        return int if -_INT64_LIMIT <= int(value) < _INT64_LIMIT else str
    return float if isinstance(value, float | np.floating) else str


def _convert_for_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)
