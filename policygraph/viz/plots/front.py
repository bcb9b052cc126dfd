"""Plots of fronts, and of their promised against their realized values."""

from collections.abc import Sequence

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import LineCollection

from policygraph.engine.evaluation.monte_carlo import NORMAL_QUANTILE
from policygraph.engine.evaluation.report import Evaluation, Evaluations
from policygraph.engine.front import Front
from policygraph.errors import InputError
from policygraph.utils.arrays import FloatArray
from policygraph.viz.display_colors import GRID_COLOR, TEXT_COLOR, get_display_color
from policygraph.viz.labels import format_count, format_number
from policygraph.viz.plots.axes import (
    disable_math_text,
    find_indices,
    get_or_create_axes,
    label_axes,
)

_MAX_NUMBERED_POINT_COUNT = 20
_MAX_INTERVAL_COUNT = 200
_MARKERS = "osD^v<>"


def plot_front(
    front: Front, ax: Axes | None = None, *, objectives: Sequence[str | int] | None = None
) -> Axes:
    """Scatter two objectives with their 95% intervals, or show more as parallel coordinates.

    Args:
        front: The policies. Each has the display color that `draw` gives it.
        ax: The axes to plot on; by default, those of a new figure.
        objectives: The names or indices of the objectives to show; by default, all.

    Returns:
        The axes.

    Raises:
        InputError: `front` is not a `Front`, or `objectives` has an unknown item.
    """
    if not isinstance(front, Front):
        raise InputError(f"Cannot plot this {type(front).__name__}. Give learner.front().")
    columns = _select_columns(front.objectives, objectives)
    names = [front.objectives[column] for column in columns]
    values = front.values[:, columns]
    ax = get_or_create_axes(ax)
    ax.set_title(f"{format_count(len(front), 'policy', 'policies')} by {front.meaning}")
    if len(columns) != 2:
        _plot_parallel_coordinates(ax, names, values)
        return ax
    for policy in front[:: len(front) // _MAX_INTERVAL_COUNT + 1]:
        if policy.is_stochastic:
            low, high = policy.interval
            margins = np.array([policy.value - low, high - policy.value])
            ax.errorbar(
                x=policy.value[columns[0]],
                y=policy.value[columns[1]],
                xerr=margins[:, [columns[0]]],
                yerr=margins[:, [columns[1]]],
                fmt="none",
                ecolor=get_display_color(policy.index),
                alpha=0.7,
            )
    _plot_points(ax, names, values)
    return ax


def plot_promises(
    evaluations: Evaluation | Sequence[Evaluation],
    ax: Axes | None = None,
    *,
    objectives: Sequence[str | int] | None = None,
) -> Axes:
    """Plot the promised value of each policy beside its realized value.

    Args:
        evaluations: The result of `pg.evaluate` on a front or on one policy.
        ax: The axes to plot on; by default, those of a new figure.
        objectives: The names or indices of the objectives to show; by default, all.

    Returns:
        The axes.

    Raises:
        InputError: `evaluations` is empty or of another type, or `objectives` has an unknown item.
    """
    items = [evaluations] if isinstance(evaluations, Evaluation) else evaluations
    if not isinstance(items, Sequence) or not items or not isinstance(items[0], Evaluation):
        raise InputError("Give plot_promises the result of pg.evaluate on one or more policies.")
    results = Evaluations(items)
    columns = _select_columns(results[0].objectives, objectives)
    names = [results[0].objectives[column] for column in columns]
    promised = results.promised[:, columns]
    realized = results.realized[:, columns]
    ax = get_or_create_axes(ax)
    ax.set_title(f"{sum(result.kept for result in results):,} of {len(results):,} promises kept")
    if len(columns) != 2:
        _plot_realized_against_promised(ax, names, promised, realized)
        return ax
    standard_errors = np.nan_to_num([result.standard_error[columns] for result in results])
    x_links, y_links = np.stack([promised, realized]).transpose(2, 0, 1)
    ax.plot(x_links, y_links, color=GRID_COLOR, zorder=0)
    _plot_points(ax, names, promised, label="promised")
    ax.errorbar(
        x=realized[:, 0],
        y=realized[:, 1],
        xerr=NORMAL_QUANTILE * standard_errors[:, 0],
        yerr=NORMAL_QUANTILE * standard_errors[:, 1],
        label="realized (95%)",
        fmt="x",
        color=TEXT_COLOR,
        elinewidth=0.8,
        zorder=4,
    )
    ax.legend()
    return ax


def _select_columns(names: tuple[str, ...], requested: Sequence[str | int] | None) -> list[int]:
    if requested is None:
        return list(range(len(names)))
    return find_indices("objectives", names, requested)


def _plot_points(ax: Axes, names: list[str], values: FloatArray, label: str | None = None) -> None:
    is_numbered = len(values) <= _MAX_NUMBERED_POINT_COUNT
    display_colors = [get_display_color(index) for index in range(len(values))]
    ax.scatter(
        values[:, 0],
        values[:, 1],
        color=display_colors or None,
        s=70 if is_numbered else 16,
        zorder=3,
        label=label,
    )
    if is_numbered:
        for index, (x, y) in enumerate(values.tolist()):
            ax.annotate(f"#{index}", (x, y), (5, 5), textcoords="offset points", fontsize="small")
    ax.margins(0.08)
    label_axes(ax, names[0], names[1])


def _plot_realized_against_promised(
    ax: Axes, names: list[str], promised: FloatArray, realized: FloatArray
) -> None:
    minimum = float(promised.min())
    ax.axline((minimum, minimum), slope=1, color=GRID_COLOR, zorder=0)
    series = [
        ax.scatter(
            promised[:, column],
            realized[:, column],
            color=get_display_color(column),
            marker=_MARKERS[column % len(_MARKERS)],
            s=18,
        )
        for column in range(len(names))
    ]
    disable_math_text(ax.legend(series, names))
    label_axes(ax, "promised", "realized")


def _plot_parallel_coordinates(ax: Axes, names: list[str], values: FloatArray) -> None:
    columns = np.arange(len(names))
    ax.set_xticks(columns, names, parse_math=False)
    ax.set_yticks([0, 1], ["worst", "best"])
    ax.set(xlim=(-0.4, len(names) - 0.6), ylim=(-0.1, 1.1))
    label_axes(ax, "", "within the front's range")
    if not len(values):
        return
    low = values.min(axis=0)
    high = values.max(axis=0)
    heights = np.divide(values - low, high - low, out=np.ones_like(values), where=high > low)
    lines = np.stack(np.broadcast_arrays(columns, heights), axis=2)
    display_colors = [get_display_color(index) for index in range(len(values))]
    ax.vlines(columns, 0, 1, color=TEXT_COLOR, linewidth=0.8)
    ax.add_collection(LineCollection(list(lines), colors=display_colors, linewidths=1.2, alpha=0.8))
    xs, ys = lines.reshape(-1, 2).T
    ax.scatter(xs, ys, color=np.repeat(display_colors, len(names)).tolist(), s=10)
    for column in columns.tolist():
        ax.text(column, -0.03, format_number(low[column]), ha="center", va="top", size="small")
        ax.text(column, 1.03, format_number(high[column]), ha="center", va="bottom", size="small")
