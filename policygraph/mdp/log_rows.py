"""Reading one row of a user's log, by field name if it has names."""

import reprlib
from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from policygraph.errors import InputError


class LogRow(NamedTuple):
    """The arguments of `observe`."""

    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    terminated: Any
    truncated: Any = False
    action_mask: Any = None
    next_action_mask: Any = None


_REQUIRED_FIELDS = tuple(name for name in LogRow._fields if name not in LogRow._field_defaults)


def parse_log_row(row: Any) -> LogRow:
    """Read a mapping, named tuple, structured record or Series by name, or a sequence by position.

    Raises:
        InputError: `row` lacks a required field.
    """
    fields = _get_named_fields(row)
    if fields is not None:
        missing = [name for name in _REQUIRED_FIELDS if name not in fields]
        if missing:
            raise InputError(
                f"It lacks the fields {missing}, and has {reprlib.repr(list(fields))}. Rename "
                "them, or pass plain tuples in the order of observe's arguments."
            )
        return LogRow(**{name: fields[name] for name in LogRow._fields if name in fields})
    if (
        isinstance(row, str)
        or not np.iterable(row)
        or not isinstance(row, Sized)
        or len(row) not in (5, 6)
    ):
        raise InputError(
            f"It is {reprlib.repr(row)}. A row has the fields {_REQUIRED_FIELDS}, and may have "
            "'truncated' after them."
        )
    return LogRow(*row)


def _get_named_fields(row: Any) -> Mapping[Any, Any] | None:
    if type(row) is tuple or type(row) is list:
        return None
    if isinstance(row, Mapping):
        return row
    names: Any
    if hasattr(row, "keys"):
        names = list(row.keys())
    else:
        names = getattr(row, "_fields", None) or getattr(getattr(row, "dtype", None), "names", None)
    # A Series that was made from a sequence is labeled by position.
    if not names or not any(isinstance(name, str) for name in names):
        return None
    return dict(zip(names, row, strict=True))
