"""The WAE-PCN paper's Figure 4, with a panel for each learner."""

from typing import Any

import numpy as np
import pandas as pd

from policygraph.reproduce.study import Plot
from policygraph.sweeps.summaries import (
    compute_confidence_bands,
    create_figure,
    plot_confidence_band,
)
from policygraph.viz.display_colors import TEXT_COLOR, get_display_color
from policygraph.viz.plots.axes import label_axes

TRUE_FRONT = ((-1, 1), (-3, 2), (-5, 3))

_TIME_LIMIT = 20
_RUN_COLUMNS = ["learner", "seed"]
_COLOR_BY_KIND = {
    **{str(point): get_display_color(index) for index, point in enumerate(TRUE_FRONT)},
    "whirlpool": get_display_color(4),
    "other": TEXT_COLOR,
}


def classify_policies(policies: pd.DataFrame) -> pd.DataFrame:
    """Add each policy's `kind` by its realized return: a point of the front, whirlpool or other.

    Only the whirlpool is stochastic, and only it terminates an episode with no treasure.
    """
    value_columns = ["promised_0", "promised_1", "realized_0", "realized_1", "standard_error_1"]
    policies = policies.reindex(columns=[*_RUN_COLUMNS, "steps", *value_columns])
    fuel = policies["realized_0"]
    treasure = policies["realized_1"]
    terminates_empty = (treasure == 0) & (fuel > -_TIME_LIMIT)
    masks = {"whirlpool": (policies["standard_error_1"] > 0) | terminates_empty}
    masks |= {str(point): (fuel == point[0]) & (treasure == point[1]) for point in TRUE_FRONT}
    return policies.assign(kind=np.select(list(masks.values()), list(masks), "other"))


def count_policies(table: pd.DataFrame, policies: pd.DataFrame) -> pd.DataFrame:
    """Count the realized points of the true front, and the whirlpool policies, per checkpoint."""
    keys = [*_RUN_COLUMNS, "steps"]
    checkpoints = pd.MultiIndex.from_frame(table[keys])
    efficient_policies = policies[policies["kind"].isin(list(map(str, TRUE_FRONT)))]
    efficient_counts = efficient_policies.groupby(keys)["kind"].nunique()
    whirlpool_counts = policies[policies["kind"] == "whirlpool"].groupby(keys).size()
    counts = pd.DataFrame(
        {
            "efficient": efficient_counts.reindex(checkpoints, fill_value=0),
            "whirlpool": whirlpool_counts.reindex(checkpoints, fill_value=0),
        }
    )
    counts["best_so_far"] = counts.groupby(_RUN_COLUMNS)["efficient"].cummax()
    return counts.reset_index()


def plot_estimates(policies: pd.DataFrame, learners: list[str]) -> Plot:
    """Plot Figure 4a: the estimated value of each final policy of each run."""
    title = "Figure 4a. Estimated values, colored by what the policy earns"
    figure, axes = _create_panels(title, learners)
    for ax, learner in zip(axes, learners, strict=True):
        _scatter_by_kind(ax, policies[policies["learner"] == learner], "promised_0", "promised_1")
    _label_panels(figure, axes, "estimated")
    return Plot(figure, policies)


def plot_returns(policies: pd.DataFrame, learners: list[str]) -> Plot:
    """Plot Figure 4b: the realized returns, with the number of policies at each point."""
    title = "Figure 4b. Returns, with the number of policies at each"
    figure, axes = _create_panels(title, learners)
    # The treasure of whirlpool policies is a noisy mean, so they form one group.
    points = policies.assign(
        fuel=policies["realized_0"].round(),
        treasure_group=policies["realized_1"].where(policies["kind"] != "whirlpool", -1),
    )
    groups = points.groupby(["learner", "kind", "fuel", "treasure_group"], sort=False)
    data = groups["realized_1"].agg(treasure="mean", policies="size").reset_index()
    for ax, learner in zip(axes, learners, strict=True):
        rows = data[data["learner"] == learner]
        _scatter_by_kind(ax, rows, "fuel", "treasure")
        for row in rows.itertuples():
            ax.annotate(
                row.policies,
                (row.fuel, row.treasure),
                xytext=(0, 5),
                textcoords="offset points",
                ha="center",
                fontsize="small",
            )
    _label_panels(figure, axes, "realized")
    return Plot(figure, data.drop(columns="treasure_group"))


def plot_coverage(counts: pd.DataFrame, learners: list[str]) -> Plot:
    """Plot Figure 4c: the number of points of the true front in a run, and its running maximum."""
    figure, axes = _create_panels("Figure 4c. Pareto-efficient policies while learning", learners)
    styles = {
        "efficient": {"label": "held now", "color": get_display_color(0), "linestyle": "-"},
        "best_so_far": {"label": "most so far", "color": get_display_color(2), "linestyle": "--"},
    }
    data = pd.concat(
        compute_confidence_bands(counts, measure, ["learner", "steps"]).assign(measure=measure)
        for measure in styles
    )
    for ax, learner in zip(axes, learners, strict=True):
        for measure, style in styles.items():
            rows = data[(data["learner"] == learner) & (data["measure"] == measure)]
            plot_confidence_band(ax, rows, **style)
        label_axes(ax, "environment steps", "policies (mean, 95% band)")
        ax.set(ylim=(0, 3.2), yticks=range(4))
        ax.locator_params(axis="x", nbins=4)
        ax.label_outer()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return Plot(figure, data)


def _create_panels(title: str, learners: list[str]) -> tuple[Any, Any]:
    figure, axes = create_figure(title, 5.8, row_count=2, column_count=2, sharex=True, sharey=True)
    for ax, learner in zip(axes, learners, strict=True):
        ax.set_title(learner, fontsize="medium")
    return figure, axes


def _scatter_by_kind(ax: Any, rows: pd.DataFrame, x_column: str, y_column: str) -> None:
    for kind, color in _COLOR_BY_KIND.items():
        points = rows[rows["kind"] == kind]
        ax.scatter(
            points[x_column],
            points[y_column],
            s=24,
            color=color,
            alpha=0.75,
            linewidths=0,
            label=kind,
        )


def _label_panels(figure: Any, axes: Any, prefix: str) -> None:
    for ax in axes:
        label_axes(ax, f"{prefix} fuel", f"{prefix} treasure")
        ax.margins(0.08, 0.12)
        ax.label_outer()
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(_COLOR_BY_KIND))
