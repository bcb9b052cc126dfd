"""`plot_policy`: the action of a policy over its state components."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes

from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.visits import VisitUnit
from policygraph.errors import InputError
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.viz.comparison import build_comparison, require_policy
from policygraph.viz.heat_map.categories import (
    Categories,
    categorize_actions,
    categorize_differences,
)
from policygraph.viz.heat_map.dimensions import (
    STEP,
    Dimension,
    build_dimension,
    build_state_dimensions,
)
from policygraph.viz.heat_map.facets import select_axes, select_facets
from policygraph.viz.heat_map.painting import HeatMap, paint_heat_map
from policygraph.viz.labels import DisplayNames, NameLookup, truncate_text
from policygraph.viz.layout.node_positions import PositionLookup, is_grid_policy
from policygraph.viz.plots.axes import find_indices
from policygraph.viz.scenes.policy_arrows import (
    format_objective_values,
    format_policy_label,
    format_policy_name,
    is_valued_per_step,
)

_MAX_LISTED_NAME_COUNT = 4
_MAX_TITLE_LENGTH = 52
# Transient states have a long-run fraction of 0, but must still count when axes are selected.
_MIN_WEIGHT = 1e-12


class _Rows(NamedTuple):
    """What to plot: a state, an optional step, a category and a weight for each row."""

    state_keys: Sequence[Hashable]
    states: IntArray
    steps: IntArray | None
    categories: Categories
    weights: FloatArray
    unit: VisitUnit
    aggregation: object


def plot_policy(
    policy: Policy,
    ax: Axes | None = None,
    *,
    other: Policy | None = None,
    components: Sequence[str | int] | None = None,
    component_names: Sequence[str] | None = None,
    state_names: NameLookup = None,
    action_names: NameLookup = None,
    positions: PositionLookup = None,
) -> Axes:
    """Plot the action in each state as a heat map, shaded by how often the policy is there.

    The axes are two state components, or one and the step if the action depends on that. Further
    components, and ranges of steps, become facets where they explain the action.

    Args:
        policy: The policy.
        ax: The axes to plot on; by default, those of a new figure that is sized to fit.
        other: A second policy. The plot then shows where the two differ.
        components: The (x, y) to plot, by name or index; `"step"` is the step. By default, the
            two that explain the action best.
        component_names: A name for each component of the state, such as `["stock", "on order"]`.
        state_names: A list, dict or function that names states of one component.
        action_names: The same for actions.
        positions: A dict or function that gives each state's (x, y), to use as its components.

    Returns:
        The axes. All facets are inside them.

    Raises:
        InputError: `policy` or `other` is not a policy, or another argument is invalid.
    """
    names = DisplayNames(state_names, action_names)
    policy = require_policy("policy", policy)
    requests_step = isinstance(components, Sequence) and STEP in list(components)
    if other is None:
        rows = _list_actions(policy, names, keeps_steps=requests_step)
        title = _describe_policy(policy)
    else:
        rows = _list_differences(policy, other, names)
        title = f"{_describe_policy(policy)}\n{_describe_policy(other)}"
    weights = np.maximum(rows.weights, _MIN_WEIGHT)
    distinct_states, state_rows = np.unique(rows.states, return_inverse=True)
    is_grid = positions is None and is_grid_policy(policy)
    dimensions = build_state_dimensions(
        [rows.state_keys[state] for state in distinct_states.tolist()],
        np.bincount(state_rows, weights).astype(float),
        names,
        component_names=component_names,
        positions=positions,
        is_grid=is_grid,
        aggregation=rows.aggregation,
    )
    dimensions = [dimension.take(state_rows) for dimension in dimensions]
    step_dimensions = [] if rows.steps is None else [_build_step_dimension(rows.steps)]
    if components is not None:
        candidates = dimensions + step_dimensions
        indices = find_indices("components", [d.name for d in candidates], components)
        if len(set(indices)) != len(indices) or len(indices) > 2:
            raise InputError(f"components is {components!r}; give one or two distinct components.")
        axes = [candidates[index] for index in indices]
    else:
        axes = _select_default_axes(dimensions, step_dimensions, rows, weights, is_grid=is_grid)
    has_step_axis = any(axis is step for axis in axes for step in step_dimensions)
    is_one_dimensional = len(axes) == 1
    facets = select_facets(
        axes,
        others=[d for d in dimensions if not any(d is axis for axis in axes)],
        steps=None if has_step_axis else rows.steps,
        categories=rows.categories.codes,
        weights=weights,
    )
    if is_one_dimensional:
        axes.append(Dimension("action", rows.categories.codes, rows.categories.texts, False))
    notes = []
    if facets.pooled_names:
        listed = ", ".join(facets.pooled_names[:_MAX_LISTED_NAME_COUNT])
        omitted_count = len(facets.pooled_names) - _MAX_LISTED_NAME_COUNT
        if omitted_count > 0:
            listed += f" and {omitted_count:,} more"
        notes.append(f"Summed over {listed}.")
    if other is not None and any(text.endswith("*") for text in rows.categories.texts):
        notes.append("* The same most frequent action, at different frequencies.")
    heat_map = HeatMap(
        title=title,
        x=axes[0],
        y=axes[1],
        facets=facets,
        categories=rows.categories,
        weights=rows.weights if facets.step_counts is None else rows.weights / facets.step_counts,
        unit=rows.unit,
        is_y_downward=(is_grid and axes[1] is dimensions[0]) or not axes[1].is_numeric,
        shows_weights=is_one_dimensional,
        notes=tuple(notes),
    )
    return paint_heat_map(heat_map, ax)


def _list_actions(policy: Policy, names: DisplayNames, *, keeps_steps: bool) -> _Rows:
    visits = policy.count_visits()
    visits = visits.aggregate(by_step=keeps_steps or visits.depends_on_step)
    categories = categorize_actions(visits.index.actions.keys, visits.actions, names)
    state_keys = visits.index.states.keys
    return _Rows(
        state_keys,
        visits.states,
        visits.steps,
        categories,
        visits.counts,
        visits.unit,
        visits.index.make_state_key,
    )


def _list_differences(policy: Policy, other: Policy, names: DisplayNames) -> _Rows:
    comparison = build_comparison(policy, other)
    policy_names = (format_policy_label(policy), format_policy_label(other))
    if policy_names[0] == policy_names[1]:
        policy_names = ("the first", "the second")
    return _Rows(
        comparison.state_keys,
        comparison.states,
        comparison.steps,
        categorize_differences(comparison, names, policy_names),
        comparison.counts.max(axis=0),
        comparison.unit,
        comparison.aggregation,
    )


def _select_default_axes(
    dimensions: list[Dimension],
    step_dimensions: list[Dimension],
    rows: _Rows,
    weights: FloatArray,
    *,
    is_grid: bool,
) -> list[Dimension]:
    if is_grid:
        return dimensions[::-1]
    varying = [dimension for dimension in dimensions if dimension.used_level_count > 1]
    if len(varying) >= 2:
        return select_axes(varying, rows.categories.codes, weights)
    if step_dimensions:
        return step_dimensions + (varying or dimensions[:1])
    return list(dimensions) if len(dimensions) == 2 else varying or dimensions[:1]


def _build_step_dimension(steps: IntArray) -> Dimension:
    distinct_steps, rows = np.unique(steps, return_inverse=True)
    weights = np.ones(len(distinct_steps))
    return build_dimension(STEP, distinct_steps.tolist(), weights, is_dense=True).take(rows)


def _describe_policy(policy: Policy) -> str:
    name = format_policy_name(policy).capitalize()
    values = format_objective_values(policy)
    text = ", ".join(map(" = ".join, zip(policy.objectives, values, strict=True)))
    if len(text) > _MAX_TITLE_LENGTH:
        text = truncate_text(f"({', '.join(values)})", _MAX_TITLE_LENGTH)
    return f"{name}: {text} per step" if is_valued_per_step(policy) else f"{name}: {text}"
