"""The text of states, actions and numbers in pictures."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from policygraph.errors import InputError
from policygraph.utils.arrays import FloatArray
from policygraph.utils.keys import split_masked_key, split_step_key

type NameLookup = Sequence[Any] | Mapping[Any, Any] | Callable[[Any], Any] | None


@dataclass(frozen=True)
class DisplayNames:
    """The user's names for states and actions. A key without a name is printed as it is.

    Raises:
        InputError: A lookup is not a sequence, a mapping or a function.
    """

    state_names: NameLookup = None
    action_names: NameLookup = None

    def __post_init__(self) -> None:
        lookups = {"state_names": self.state_names, "action_names": self.action_names}
        for parameter_name, lookup in lookups.items():
            is_lookup = isinstance(lookup, Sequence | Mapping | np.ndarray) or callable(lookup)
            if lookup is not None and (isinstance(lookup, str) or not is_lookup):
                raise InputError(
                    f"{parameter_name} must be a list, a dict or a function, got {lookup!r}."
                )

    def find_state_name(self, state: Hashable) -> str | None:
        """Return the user's name for `state`, or None. A step or mask follows that name."""
        key, step = split_step_key(state)
        observation, allowed_actions = split_masked_key(key)
        name = _find_name(observation, self.state_names)
        if name is not None and step is not None:
            name = f"{name} [step {step}]"
        if name is None or allowed_actions is None:
            return name
        return f"{name} {self.describe_mask(allowed_actions)}"

    def find_action_name(self, action: Hashable) -> str | None:
        """Return the user's name for `action`, or None."""
        return _find_name(action, self.action_names)

    def format_state(self, state: Hashable) -> str:
        """Return the name of `state`, or else its key as text."""
        name = self.find_state_name(state)
        return format_component(state) if name is None else name

    def format_action(self, action: Hashable) -> str:
        """Return the name of `action`, or else its key as text."""
        name = self.find_action_name(action)
        return format_component(action) if name is None else name

    def describe_mask(self, allowed_actions: Any) -> str:
        """Return the keys of the actions that a mask allows as text, as in `[allows up, left]`."""
        return f"[allows {', '.join(map(self.format_action, allowed_actions))}]"

    def describe_action(self, action: Hashable) -> str:
        """Like `format_action`, with the word `action` before an unnamed number or vector."""
        if isinstance(action, str) or self.find_action_name(action) is not None:
            return self.format_action(action)
        return f"action {format_component(action, digit_count=3)}"


def _find_name(key: Hashable, lookup: NameLookup) -> str | None:
    name = None
    if isinstance(lookup, Mapping):
        name = lookup.get(key)
    elif callable(lookup):
        name = lookup(key)
    elif lookup is not None and isinstance(key, int) and 0 <= key < len(lookup):
        name = lookup[key]
    return None if name is None else str(name)


def format_component(key: Hashable, digit_count: int = 7) -> str:
    """Return a key as text, with the floats of a vector rounded to `digit_count` digits."""
    if type(key) is tuple and any(type(part) is float for part in key):
        parts = (f"{part:.{digit_count}g}" if type(part) is float else repr(part) for part in key)
        return f"({', '.join(parts)})"
    return f"{key:.{digit_count}g}" if type(key) is float else str(key)


def format_number(value: float | np.floating) -> str:
    """Return `value` with four significant digits, or as an integer if it has more."""
    # Adding 0.0 turns a negative zero into a positive one.
    return f"{value:.0f}" if 1e4 <= math.fabs(value) < 1e9 else f"{value + 0.0:.4g}"


def format_numbers(values: FloatArray) -> list[str]:
    """Apply `format_number` to a vector, formatting each distinct value once."""
    distinct_values, indices = np.unique(values, return_inverse=True)
    texts = np.array([format_number(value) for value in distinct_values.tolist()], object)
    return list(texts[indices])


def format_estimate(value: float, margin: float) -> str:
    """Return `value ± margin`, both rounded to two significant digits of `margin`.

    Example:
        >>> format_estimate(4.27481, 0.391), format_estimate(-5.0, 0.0)
        ('4.27 ± 0.39', '-5')
    """
    if not margin > 1e-9 * abs(value):
        return format_number(value)
    if math.isinf(margin):
        return f"{format_number(value)} ± ∞"
    decimal_count = max(0, 1 - math.floor(math.log10(margin)))
    return f"{value:z.{decimal_count}f} ± {margin:.{decimal_count}f}"


def format_vector(values: Iterable[float | np.floating]) -> str:
    """Return a return or reward vector, as in `(8.2, -3)`."""
    return f"({', '.join(map(format_number, values))})"


def format_return(value: Iterable[float | np.floating], length: float | np.floating) -> str:
    """Return the paper's (return, length) label, as in `(8.2, -3) in 3`."""
    return f"{format_vector(value)} in {format_number(length)}"


def format_step_count(length: float) -> str:
    """Return a length with its unit, as in `3 steps`."""
    return "1 step" if length == 1 else f"{format_number(length)} steps"


def format_percentage(probability: float) -> str:
    """Return a probability as a percentage that is never rounded to 0% or 100%."""
    if 0 < probability < 0.001:
        return "<0.1%"
    if 0.999 < probability < 1 - 1e-9:
        return ">99.9%"
    is_extreme = 0 < probability < 0.01 or 0.99 < probability < 1 - 1e-9
    return f"{probability:.1%}" if is_extreme else f"{probability:.0%}"


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return a count with its noun, as in `1,200 edges`."""
    noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count:,} {noun}"


def pack_lines(items: Iterable[str], separator: str, max_length: int) -> list[str]:
    """Join `items` into lines of at most `max_length` characters, without breaking an item.

    Example:
        >>> pack_lines(["fuel 3", "load 1", "position 12"], ", ", 16)
        ['fuel 3, load 1', 'position 12']
    """
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(separator) + len(item) <= max_length:
            lines[-1] += separator + item
        else:
            lines.append(item)
    return lines


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, with an ellipsis for its middle if it exceeds `max_length` characters."""
    if len(text) <= max_length:
        return text
    head_length = max_length // 2
    return f"{text[:head_length]}…{text[len(text) - (max_length - head_length - 1) :]}"
