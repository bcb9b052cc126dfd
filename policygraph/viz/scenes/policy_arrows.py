"""The arrows of one policy: one for each state, action and outcome, however often it is taken."""

import string
from typing import NamedTuple

import numpy as np

from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.estimate import ValueKind
from policygraph.engine.policies.mixture import MixturePolicy
from policygraph.engine.policies.swirl import Swirl
from policygraph.graphs.entry_store import EntryKind
from policygraph.utils.arrays import EMPTY_IDS, FloatArray, group_rows
from policygraph.viz.display_colors import get_display_color
from policygraph.viz.labels import DisplayNames, format_estimate, format_step_count
from policygraph.viz.scenes.base import Arrow

_MAX_LISTED_STEP_COUNT = 4
_MAX_OBJECTIVES_ON_ONE_LINE = 3
_MAX_ENTRIES_PER_EDGE = 250


class PolicyArrows(NamedTuple):
    """A policy's arrows in breadth-first order, and whether they are all of them."""

    policy: Policy
    arrows: list[Arrow]
    is_complete: bool


def create_policy_arrows(
    policy: Policy, names: DisplayNames, max_edges: int, *, is_alone: bool
) -> PolicyArrows:
    """Return at most `max_edges` arrows of `policy`.

    Args:
        policy: The policy.
        names: The user's names for actions.
        max_edges: The limit on the arrows. It also bounds the entries that are read.
        is_alone: Whether the picture shows no other policy, and so has room for step indices.
    """
    entries, initial_ids = policy.get_initial_entries()
    layers = [EMPTY_IDS]
    entry_count = 0
    is_complete = True
    for layer in entries.iterate_layers(initial_ids):
        entry_count += len(layer)
        layers.append(layer)
        if entry_count > _MAX_ENTRIES_PER_EDGE * max_edges:
            is_complete = False
            break
    entry_ids = np.concatenate(layers)
    steps = np.arange(len(layers)).repeat([len(layer) for layer in layers])
    cycle_colors = np.where(
        entries.kind[entry_ids] == EntryKind.CYCLE, entries.color[entry_ids], -1
    )
    distinct_colors = np.unique(cycle_colors[cycle_colors >= 0])
    first_rows, decision_indices = group_rows(
        entries.state[entry_ids], entries.action[entry_ids], cycle_colors
    )
    first_rows = np.sort(first_rows)
    edge_rows = first_rows.repeat(entries.outcome_count[entry_ids[first_rows]])
    is_complete &= len(edge_rows) <= max_edges
    is_single_path = len(initial_ids) == 1 and bool((entries.outcome_count[entry_ids] == 1).all())
    revisits_state = len(np.unique(entries.state[entry_ids])) < len(entry_ids)
    edges = entries.iterate_edges(entry_ids[first_rows[:max_edges]])
    arrows = []
    for row, edge in zip(edge_rows[:max_edges].tolist(), edges, strict=False):
        arrow = Arrow.from_edge(edge, get_display_color(policy.index), names)
        arrow.policy_indices = (policy.index,)
        if is_alone and is_single_path and revisits_state:
            arrow.annotation = _format_steps(
                steps[decision_indices == decision_indices[row]].tolist()
            )
        elif len(distinct_colors) > 1 and cycle_colors[row] >= 0:
            arrow.annotation = format_cycle_name(
                int(np.searchsorted(distinct_colors, cycle_colors[row]))
            )
        if is_single_path and is_complete and decision_indices[row] == decision_indices[-1]:
            _annotate_last_arrow(arrow, policy, is_alone=is_alone)
        arrows.append(arrow)
    return PolicyArrows(policy, arrows, is_complete)


def format_objective_values(policy: Policy) -> list[str]:
    """Return each component of the value of `policy`, with its 95% margin if it is an estimate."""
    margins: FloatArray = np.zeros(len(policy.value))
    if policy.is_stochastic:
        margins = policy.interval.compute_margins(policy.value)
    return list(map(format_estimate, policy.value.tolist(), margins.tolist(), strict=True))


def format_policy_name(policy: Policy) -> str:
    """Return `policy #3`, or the kind of a policy that combines those of a front."""
    if isinstance(policy, MixturePolicy):
        return "mixture"
    if isinstance(policy, Swirl):
        return "swirl"
    return f"policy #{policy.index}" if policy.is_listed else "selected policy"


def format_policy_label(policy: Policy) -> str:
    """Return `#3`, or `selected` for a policy that its front does not list."""
    return f"#{policy.index}" if policy.is_listed else "selected"


def format_policy_value(policy: Policy, separator: str = " ") -> str:
    """Return the value of `policy` with its unit, as in `(8.2, -3) in 3 steps`."""
    unit = "per step" if is_valued_per_step(policy) else f"in {format_step_count(policy.length)}"
    return f"({', '.join(format_objective_values(policy))}){separator}{unit}"


def is_valued_per_step(policy: Policy) -> bool:
    """Return whether the value of `policy` is a long-run reward per step."""
    return policy.value_kind is ValueKind.GAIN


def format_cycle_name(index: int) -> str:
    """Return `cycle A` for index 0, and so on."""
    letters = string.ascii_uppercase
    return f"cycle {letters[index] if index < len(letters) else index + 1}"


def _annotate_last_arrow(arrow: Arrow, policy: Policy, *, is_alone: bool) -> None:
    if arrow.terminated:
        separator = "\n" if len(policy.value) <= _MAX_OBJECTIVES_ON_ONE_LINE else " "
        summary = f"{format_policy_label(policy)} {format_policy_value(policy, separator)}"
        arrow.annotation = "\n".join(filter(None, [summary, arrow.annotation]))
    elif not is_alone:
        arrow.annotation = format_policy_label(policy)


def _format_steps(steps: list[int]) -> str:
    if len(steps) <= _MAX_LISTED_STEP_COUNT:
        return f"step {', '.join(map(str, steps))}"
    return f"step {steps[0]}, {steps[1]} … {steps[-1]}\n{len(steps):,} times"
