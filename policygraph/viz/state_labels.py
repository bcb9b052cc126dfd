"""Short labels for Dict and long observations."""

import textwrap
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from policygraph.utils.keys import DictKey, split_masked_key
from policygraph.viz.labels import DisplayNames, format_component, pack_lines, truncate_text

_MAX_PLAIN_LENGTH = 22
_MAX_LINE_LENGTH = 22
_MAX_UNWRAPPED_LENGTH = 48
_MAX_PACKED_LINE_LENGTH = 26
_MAX_LINE_COUNT = 4
_MAX_VECTOR_LINE_COUNT = 3
_MAX_NAME_LENGTH = 11


class StateLabels(NamedTuple):
    """The label of each state of one picture.

    Attributes:
        lines: The lines of text of each state. Distinct states have distinct labels, unless the
            user's names coincide.
        notes: What the labels omit.
    """

    lines: dict[Hashable, list[str]]
    notes: list[str]


def iterate_components(key: Hashable, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the scalar components of a state as (name, value).

    Example:
        >>> list(iterate_components(DictKey([("fuel", 3), ("cell", (1, 2))])))
        [('fuel', 3), ('cell[0]', 1), ('cell[1]', 2)]
    """
    if isinstance(key, DictKey):
        for field_name, value in key:
            yield from iterate_components(value, f"{name}.{field_name}".removeprefix("."))
    elif isinstance(key, tuple) and hasattr(key, "_fields"):
        yield from iterate_components(DictKey(zip(key._fields, key, strict=True)), name)
    elif isinstance(key, tuple):
        for index, value in enumerate(key):
            yield from iterate_components(value, f"{name or 'state'}[{index}]")
    else:
        yield name or "state", key


def build_state_labels(states: Sequence[Hashable], names: DisplayNames) -> StateLabels:
    """Label `states` in at most four short lines each.

    Named states and short keys are written in full. A short vector is rounded. A Dict
    or a longer vector is written as named fields, without those that are equal in all `states`.
    The action mask of a state follows the label of its observation.
    """
    parts = {state: split_masked_key(state) for state in states}
    observations = list(dict.fromkeys(observation for observation, _ in parts.values()))
    labels = _label_observations(observations, names)
    lines = {}
    for state, (observation, allowed_actions) in parts.items():
        lines[state] = list(labels.lines[observation])
        if allowed_actions is not None:
            lines[state] += _wrap_text(names.describe_mask(allowed_actions))
    return StateLabels(lines, labels.notes)


def _label_observations(states: Sequence[Hashable], names: DisplayNames) -> StateLabels:
    texts = {state: names.format_state(state) for state in states}
    lines = {state: _wrap_text(text) for state, text in texts.items()}
    structured = [
        state
        for state in states
        if isinstance(state, tuple) and names.find_state_name(state) is None
    ]
    if all(len(texts[state]) <= _MAX_PLAIN_LENGTH for state in structured):
        return StateLabels(lines, [])
    vectors: dict[Hashable, list[str]] = {
        state: _format_compact_vector(state) for state in structured
    }
    is_short = all(0 < len(label) <= _MAX_VECTOR_LINE_COUNT for label in vectors.values())
    if is_short and len({tuple(label) for label in vectors.values()}) == len(vectors):
        return StateLabels(lines | vectors, [])
    abbreviated = _abbreviate_states(structured)
    return StateLabels(lines | abbreviated.lines, abbreviated.notes)


def _wrap_text(text: str) -> list[str]:
    text = truncate_text(text, _MAX_LINE_LENGTH * _MAX_LINE_COUNT)
    lines = text.splitlines()
    if any(len(line) > _MAX_UNWRAPPED_LENGTH for line in lines):
        lines = textwrap.wrap(text, _MAX_LINE_LENGTH)
    return lines[: _MAX_LINE_COUNT + 1] or [""]


def _format_compact_vector(state: tuple[Any, ...]) -> list[str]:
    """Return the rounded components of a vector without punctuation; nothing for a Dict."""
    if isinstance(state, DictKey) or len(state) > _MAX_LINE_LENGTH * _MAX_VECTOR_LINE_COUNT:
        return []
    texts = (format_component(value, digit_count=3) for _, value in iterate_components(state))
    return textwrap.wrap(" ".join(texts), _MAX_LINE_LENGTH)


def _abbreviate_states(states: Sequence[Hashable]) -> StateLabels:
    rows = [_split_fields(state) for state in states]
    all_names = list(dict.fromkeys(name for row in rows for name in row))
    varying = [name for name in all_names if len({row.get(name) for row in rows}) > 1]
    selected = _select_fields(rows, varying or all_names)
    short_names = _shorten_names(selected)
    labels = [
        [
            truncate_text(f"{short_names[name]}={row[name]}", _MAX_LINE_LENGTH)
            for name in selected
            if name in row
        ]
        for row in rows
    ]
    labels = [pack_lines(label, ", ", _MAX_PACKED_LINE_LENGTH) for label in labels]
    if len({tuple(label) for label in labels}) < len(labels):
        labels = [[f"state #{index}", *label] for index, label in enumerate(labels)]
    notes = []
    constant = [name for name in all_names if name not in varying and name not in selected]
    if 0 < len(constant) <= _MAX_LINE_COUNT:
        listed = ", ".join(f"{name}={rows[0][name]}" for name in constant)
        notes.append(f"In every state: {truncate_text(listed, 200)}.")
    elif constant:
        notes.append(f"Labels omit {len(constant):,} components that are equal in every state.")
    if len(varying) > len(selected):
        notes.append(f"Labels show {len(selected)} of {len(varying):,} varying components.")
    return StateLabels(dict(zip(states, labels, strict=True)), notes)


def _split_fields(state: Hashable) -> dict[str, str]:
    """Return the text of each short Dict field, and of each component of anything else."""
    fields = {}
    items = state if isinstance(state, DictKey) else [("", state)]
    for name, value in items:
        components = {
            component_name: format_component(component, digit_count=3)
            for component_name, component in iterate_components(value, str(name))
        }
        joined = " ".join(components.values())
        if name != "" and len(joined) <= _MAX_NAME_LENGTH and not isinstance(value, DictKey):
            fields[str(name)] = joined
        else:
            fields |= components
    return fields


def _select_fields(rows: list[dict[str, str]], names: list[str]) -> list[str]:
    """Greedily select the fields that distinguish the most rows."""
    if len(names) <= _MAX_LINE_COUNT:
        return names
    selected: list[str] = []
    groups = [0] * len(rows)
    while len(selected) < _MAX_LINE_COUNT and (not selected or max(groups) < len(rows) - 1):
        refinements = {
            name: [(group, row.get(name)) for group, row in zip(groups, rows, strict=True)]
            for name in names
            if name not in selected
        }
        best = max(refinements, key=lambda name: len(set(refinements[name])))
        index_by_group = {group: i for i, group in enumerate(dict.fromkeys(refinements[best]))}
        groups = [index_by_group[group] for group in refinements[best]]
        selected.append(best)
    return [name for name in names if name in selected]


def _shorten_names(names: list[str]) -> dict[str, str]:
    """Keep only the last word of each long name, if the names stay distinct."""
    short_names = {
        name: name if len(name) <= _MAX_NAME_LENGTH else name.rpartition("_")[2] for name in names
    }
    if len(set(short_names.values())) < len(names):
        return {name: name for name in names}
    return {name: short.replace("state[", "[") for name, short in short_names.items()}
