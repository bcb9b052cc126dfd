"""Summaries of a table over seeds: confidence bands, their plots, and text for a terminal."""

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from scipy import special

GROUP_COLUMNS = ["env", "learner", "settings"]

_FIGURE_WIDTH_INCHES = 7.5


def compute_confidence_bands(table: pd.DataFrame, column: str, by: Sequence[str]) -> pd.DataFrame:
    """Return the `mean` of `column` in each group, with Student's 95% interval.

    Returns:
        The columns `by`, then `mean`, `seeds`, `low` and `high`. One seed gives NaN bounds.
    """
    groups = table.dropna(subset=column).astype({column: float}).groupby(list(by), sort=False)
    summary = groups[column].agg(mean="mean", standard_error="sem", seeds="size").reset_index()
    degrees_of_freedom = summary["seeds"].clip(lower=2) - 1
    margin = summary.pop("standard_error") * special.stdtrit(degrees_of_freedom, 0.975)
    return summary.assign(low=summary["mean"] - margin, high=summary["mean"] + margin)


def plot_confidence_band(ax: Axes, curve: pd.DataFrame, *, color: str, **style: Any) -> Any:
    """Plot rows of `compute_confidence_bands` over their steps, and return the line."""
    curve = curve.sort_values("steps")
    ax.fill_between(curve["steps"], curve["low"], curve["high"], color=color, alpha=0.2, lw=0)
    if len(curve) == 1:
        ax.vlines(curve["steps"], curve["low"], curve["high"], color=color)
        style["marker"] = "o"
    return ax.plot(curve["steps"], curve["mean"], color=color, **style)[0]


def create_figure(
    title: str, height: float, row_count: int = 1, column_count: int = 1, **layout: Any
) -> tuple[Figure, Any]:
    """Return a page-wide figure of `height` inches, and its axes as a flat array."""
    figure = Figure((_FIGURE_WIDTH_INCHES, height), layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(row_count, column_count, squeeze=False, **layout).ravel()


def format_table(table: pd.DataFrame) -> str:
    """Format a small table. Labels are not parsed as numbers, and missing values are blank."""
    headers = [name.replace("_", "\n") for name in table.columns]
    rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    label_indices = [index for index, name in enumerate(table.columns) if name in GROUP_COLUMNS]
    return tabulate(rows, headers, floatfmt=".4g", disable_numparse=label_indices) if rows else ""
