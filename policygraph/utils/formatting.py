"""Text forms of keys and values, and escaping for text formats."""

import json
from collections.abc import Hashable

import numpy as np

from policygraph.utils.arrays import FloatArray

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def escape_csv_cell(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_PREFIXES) else text


def format_value(value: FloatArray, objectives: tuple[str, ...]) -> str:
    """Format a vector of shape (objectives,) as `(name=number, ...)`, omitting any -inf."""
    components = zip(objectives, np.asarray(value).tolist(), strict=True)
    terms = [f"{name}={number:.6g}" for name, number in components if number != -np.inf]
    return f"({', '.join(terms)})"


def format_key(key: Hashable) -> str:
    """Format a state or action key: a string as it is, and anything else by its `repr`."""
    return key if isinstance(key, str) else repr(key)


def quote_text(text: str) -> str:
    """Return `text` as a single-line ASCII string literal, which is safe inside a comment."""
    return json.dumps(text)
