"""Validation of arguments."""

import os
import reprlib
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policygraph.errors import InputError


def require_integer(parameter_name: str, value: Any, minimum: int) -> int:
    """Return `value` as an int. Integral floats such as `1e4` are accepted.

    Raises:
        InputError: `value` is not integral or is less than `minimum`.
    """
    is_integer = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not is_integer or value < minimum:
        raise InputError(f"{parameter_name} must be an integer >= {minimum}, got {value!r}.")
    return int(value)


def require_bool(parameter_name: str, value: Any) -> bool:
    """Return `value` as a bool. `bool()` alone would read "False" and NaN as True.

    Raises:
        InputError: `value` is not a scalar equal to 0 or 1.
    """
    if isinstance(value, str | list | tuple) or np.ndim(value) or value not in (0, 1):
        raise InputError(
            f"{parameter_name} must be True or False, got {value!r}. Check the order of the fields."
        )
    return bool(value)


def require_points(
    name: str, value: Any, dimension_count: int, objective_count: int | None = None
) -> NDArray[np.float64]:
    """Return one point (`dimension_count` 1) or rows of points (2) as a finite, non-empty array.

    Raises:
        InputError: `value` has another shape, or its last axis is not `objective_count` long.
    """
    try:
        points = np.asarray_chkfinite(value, np.float64)
    except TypeError, ValueError:
        points = np.zeros(0)
    is_valid = points.ndim == dimension_count and points.size > 0
    if not is_valid or objective_count not in (None, points.shape[-1]):
        expected = "a finite number" if dimension_count == 1 else "rows with a finite number"
        count_hint = f" There are {objective_count}." if objective_count else ""
        raise InputError(
            f"{name} is {reprlib.repr(value)}; give {expected} for each objective.{count_hint}"
        )
    return points


def require_objective_names(objectives: Any) -> tuple[str, ...]:
    """Return `objectives` as a tuple of strings.

    Raises:
        InputError: `objectives` is not a non-empty collection of distinct names.
    """
    is_collection = hasattr(objectives, "__iter__") and not isinstance(objectives, str)
    names = tuple(map(str, objectives)) if is_collection else ()
    if not names or len(set(names)) < len(names):
        raise InputError(
            f"objectives is {objectives!r}; give a list with a different name for each reward."
        )
    return names


def create_rng(seed: Any) -> np.random.Generator:
    """Return a generator for a user's `seed`: a Python or NumPy integer of either sign, or None.

    Raises:
        InputError: `seed` is anything else.
    """
    if not isinstance(seed, Integral | None):
        raise InputError(f"seed must be an integer or None, got {seed!r}.")
    return np.random.default_rng(None if seed is None else abs(int(seed)))


def require_path(parameter_name: str, value: Any) -> None:
    """Raise `InputError` unless `value` is a string or a path object."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{parameter_name} must be a path, got {reprlib.repr(value)}.")
