"""What the colors of a heat map stand for: actions, or the agreement of two policies."""

from collections.abc import Hashable, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np
lazy import matplotlib as mpl

from policygraph.engine.policies.action_frame import rank_keys
from policygraph.utils.arrays import IntArray, group_rows, subsample_evenly
from policygraph.utils.keys import flatten_key
from policygraph.viz.comparison import NOT_VISITED, PolicyComparison
from policygraph.viz.display_colors import format_rgb, get_display_color
from policygraph.viz.labels import DisplayNames, format_component, truncate_text

ACTION_COLORS = (
    "#2f7fd0",
    "#f59a00",
    "#c62f1d",
    "#2a9d55",
    "#832db6",
    "#12a8b5",
    "#8c5a3c",
    "#e0559f",
    "#8f9a14",
    "#2b3a8f",
)
"""Saturated colors, because shading fades them, and gray is the key to the shading."""

COMPARISON_COLORS = {
    "same": "#7d8794",
    "different": ACTION_COLORS[2],
    "first": ACTION_COLORS[0],
    "second": ACTION_COLORS[1],
}

_MAX_UNORDERED_ACTION_COUNT = 4
_MAX_LEGEND_ROW_COUNT = 14
_MAX_NAME_LENGTH = 28
_COLORMAP_RANGE = (0.08, 0.92)


class Categories(NamedTuple):
    """A categorical variable with its colors.

    Attributes:
        codes: The category of each row.
        texts: The text in a cell of each category.
        display_colors: The color of each category.
        legend: The (label, color) rows that explain the colors.
        legend_title: Their heading.
    """

    codes: IntArray
    texts: list[str]
    display_colors: list[str]
    legend: list[tuple[str, str]]
    legend_title: str


def categorize_actions(
    action_keys: Sequence[Hashable], actions: IntArray, names: DisplayNames
) -> Categories:
    """Return one category per action. An action has the same color for all of a task's policies."""
    ranks = rank_keys(action_keys, np.arange(len(action_keys)))
    first_rows, codes = group_rows(ranks[actions])
    used_actions = actions[first_rows].tolist()
    all_colors = get_action_colors(action_keys, names)
    texts = [_format_action(action_keys[action], names) for action in used_actions]
    display_colors = [all_colors[action] for action in used_actions]
    listed = subsample_evenly(np.arange(len(texts)), _MAX_LEGEND_ROW_COUNT).tolist()
    title = "action" if len(listed) == len(texts) else f"action ({len(listed)} of {len(texts):,})"
    legend = [(texts[index], display_colors[index]) for index in listed]
    return Categories(codes, texts, display_colors, legend, title)


def get_action_colors(action_keys: Sequence[Hashable], names: DisplayNames) -> list[str]:
    """Return a color for each action: a gradient for quantities, and distinct hues otherwise."""
    ranks = rank_keys(action_keys, np.arange(len(action_keys)))
    is_quantity = names.action_names is None and all(
        isinstance(part, Real) for key in action_keys for part in flatten_key(key)
    )
    if is_quantity and len(action_keys) > _MAX_UNORDERED_ACTION_COUNT:
        fractions = np.linspace(*_COLORMAP_RANGE, len(action_keys))[ranks]
        return [format_rgb(0.92 * rgba[:3]) for rgba in mpl.colormaps["turbo"](fractions)]
    return [
        ACTION_COLORS[rank] if rank < len(ACTION_COLORS) else get_display_color(rank)
        for rank in ranks.tolist()
    ]


def categorize_differences(
    comparison: PolicyComparison, names: DisplayNames, policy_names: tuple[str, str]
) -> Categories:
    """Return one category per pair of actions, colored by whether the policies agree."""
    first_name, second_name = policy_names
    labels = {
        "same": "same action",
        "different": f"differs: {first_name} → {second_name}",
        "first": f"only {first_name} is here",
        "second": f"only {second_name} is here",
    }
    first_rows, codes = group_rows(*comparison.actions, comparison.differs.astype(np.intp))
    kinds = []
    texts = []
    for row in first_rows.tolist():
        first, second = comparison.actions[:, row].tolist()
        action_texts = [
            _format_action(comparison.action_keys[action], names)
            for action in (first, second)
            if action != NOT_VISITED
        ]
        if comparison.differs[row]:
            kinds.append("different")
            texts.append("→".join(action_texts) if first != second else f"{action_texts[0]}*")
        else:
            kinds.append(
                "second" if first == NOT_VISITED else "first" if second == NOT_VISITED else "same"
            )
            texts.append(action_texts[0])
    legend = [(label, COMPARISON_COLORS[kind]) for kind, label in labels.items() if kind in kinds]
    display_colors = [COMPARISON_COLORS[kind] for kind in kinds]
    return Categories(codes, texts, display_colors, legend, "comparison")


def _format_action(action: Hashable, names: DisplayNames) -> str:
    name = names.find_action_name(action)
    if name is None:
        is_scalar = isinstance(action, tuple) and len(action) == 1
        name = format_component(next(flatten_key(action)) if is_scalar else action, digit_count=3)
    return truncate_text(name, _MAX_NAME_LENGTH)
