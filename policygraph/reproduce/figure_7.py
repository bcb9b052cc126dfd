"""The TD paper's Figure 7. Its labels NS and S are the non-stationary and stationary learners."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from policygraph.reproduce.study import Plot
from policygraph.sweeps import Results
from policygraph.sweeps.summaries import (
    compute_confidence_bands,
    create_figure,
    plot_confidence_band,
)
from policygraph.viz.display_colors import GRID_COLOR, get_display_color
from policygraph.viz.plots.axes import label_axes

NON_STATIONARY = "NS"
STATIONARY = "S"
NAIVE_SELECTION = "naive selection"
NO_LENGTH = "NS, no length"
NO_AVERAGING = "NS, no averaging"
NO_CYCLE_DETECTION = "S, no cycle detection"
NO_SEGMENT_MAP = "S, no segment map"
NO_RECONNECT = "S, no reconnect"

_STYLES: dict[str, dict[str, Any]] = {
    NON_STATIONARY: {"color": get_display_color(0), "marker": "s"},
    STATIONARY: {"color": get_display_color(1), "marker": "^"},
    NAIVE_SELECTION: {"color": get_display_color(8), "marker": "x"},
    NO_LENGTH: {"color": get_display_color(2), "marker": "s", "linestyle": ":"},
    NO_AVERAGING: {"color": get_display_color(4), "marker": "s"},
    NO_CYCLE_DETECTION: {"color": get_display_color(5), "marker": "^", "linestyle": "--"},
    NO_RECONNECT: {"color": get_display_color(0), "marker": "^"},
}
_TICK_LABELS = {
    "NS, max length 2": "NS\n2",
    "NS, max length 5": "NS\n5",
    NON_STATIONARY: "NS\n10",
    "NS, max length 20": "NS\n20",
    "NS, max length 30": "NS\n30",
    STATIONARY: "S\n10",
    NO_SEGMENT_MAP: "S, no map\n10",
}


def add_share_kept(final_rows: pd.DataFrame) -> pd.DataFrame:
    """Add `share_kept`: the fraction of each run's evaluated policies that kept their promise."""
    return final_rows.assign(share_kept=final_rows["promises_kept"] / final_rows["evaluated"])


def plot_returns(results: Results) -> Plot:
    """Plot Figure 7a: each policy's realized reward per step, times its length."""
    figure, (ax,) = create_figure("Figure 7a. Returns of the policies (AS1, AS2)", 4.4)
    policies = results.policies()
    policies = policies[policies["learner"].isin([NON_STATIONARY, STATIONARY, NAIVE_SELECTION])]
    data = compute_confidence_bands(policies, "realized_0", ["learner", "length"])
    promised = policies.groupby(["learner", "length"])["promised_0"].mean().rename("promised")
    data = data.join(promised, on=["learner", "length"]).sort_values(["learner", "length"])
    promised_rows = data[data["learner"] == NON_STATIONARY]
    ax.plot(
        -promised_rows["length"],
        promised_rows["promised"],
        color=GRID_COLOR,
        label="promised by NS and naive",
    )
    is_majority = 2 * data["seeds"] >= policies["seed"].nunique()
    for name, size in (NON_STATIONARY, 8), (STATIONARY, 6), (NAIVE_SELECTION, 7):
        is_variant = data["learner"] == name
        rows = data[is_variant & is_majority]
        minority_rows = data[is_variant & ~is_majority]
        margin = (rows["high"] - rows["mean"]).fillna(0)
        ax.errorbar(
            -rows["length"], rows["mean"], margin, ls="", ms=size, label=name, **_STYLES[name]
        )
        if len(minority_rows):
            hollow_style: dict[str, Any] = _STYLES[name] | {
                "label": f"{name}, in a minority of seeds"
            }
            ax.plot(
                -minority_rows["length"],
                minority_rows["mean"],
                ls="",
                ms=size,
                fillstyle="none",
                **hollow_style,
            )
    ax.locator_params(axis="x", integer=True)
    label_axes(ax, "time penalty", "treasure earned (mean, 95% interval)")
    ax.legend()
    return Plot(figure, data)


def plot_convergence(results: Results) -> Plot:
    """Plot Figure 7b: the hypervolume of the trajectory front, and of the detected cycles."""
    title = "Figure 7b. Hypervolume while learning (AS2 to AS5)"
    figure, (left, right) = create_figure(
        title, 4.6, column_count=2, sharey=True, width_ratios=[3, 2]
    )
    names = [NON_STATIONARY, NO_LENGTH, NO_AVERAGING, STATIONARY, NO_CYCLE_DETECTION]
    fronts = _plot_curves(left, results, "hypervolume", names)
    cycles = _plot_curves(right, results, "cycle_hypervolume", [STATIONARY, NO_CYCLE_DETECTION])
    left.set_title("of the trajectory front", fontsize="medium")
    right.set_title("of laps of the detected cycles", fontsize="medium")
    label_axes(left, "environment steps", "promised hypervolume (mean, 95% band)")
    label_axes(right, "environment steps", "")
    for ax in left, right:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:,.0f}")
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return Plot(figure, pd.concat([fronts, cycles]))


def plot_lengths(results: Results) -> Plot:
    """Plot Figure 7c: trajectory lengths, the best reward per step, and the promises kept.

    Every step costs 1, so per step the hypervolume from (0, -2) is the best rate of treasure.
    """
    title = "Figure 7c. Lengths, and promised against realized (AS6, AS7)"
    figure, (upper, middle, lower) = create_figure(
        title, 6.6, row_count=3, sharex=True, height_ratios=[3, 3, 2]
    )
    policies = results.policies()
    policies = policies[policies["learner"].isin(list(_TICK_LABELS))]
    positions = {name: index for index, name in enumerate(_TICK_LABELS)}
    for name, rows in policies.groupby("learner"):
        artists = upper.violinplot(rows["length"], [positions[str(name)]], showmeans=True)
        for artist in [*artists.pop("bodies"), *artists.values()]:
            artist.set_color(
                _STYLES[NON_STATIONARY if str(name).startswith(NON_STATIONARY) else STATIONARY][
                    "color"
                ]
            )
    runs = policies.assign(
        promised=policies["promised_0"] / policies["length"],
        realized=policies["realized_0"] / policies["length"],
    ).groupby(["learner", "seed"])
    per_run = runs.agg(
        promised=("promised", "max"), realized=("realized", "max"), length=("length", "mean")
    )
    per_run = per_run.reset_index().merge(add_share_kept(results.final))
    data = pd.concat(
        compute_confidence_bands(per_run, measure, ["learner"]).assign(measure=measure)
        for measure in ("promised", "realized", "share_kept", "length")
    )
    for ax, measure, offset, color in (
        (middle, "promised", -0.18, GRID_COLOR),
        (middle, "realized", 0.18, get_display_color(8)),
        (lower, "share_kept", 0, get_display_color(8)),
    ):
        rows = data[data["measure"] == measure]
        x = rows["learner"].map(positions) + offset
        margin = (rows["high"] - rows["mean"]).fillna(0)
        label = "realized over 1,000 steps" if measure == "realized" else measure
        bars = ax.bar(x, rows["mean"], 0.34, yerr=margin, color=color, label=label)
        ax.bar_label(bars, fmt="%.2f", fontsize="small", padding=2)
        ax.margins(y=0.45)
    lower.set_xticks(np.arange(len(positions)), list(_TICK_LABELS.values()))
    middle.legend(ncols=2, loc="upper center", frameon=False)
    label_axes(upper, "", "length of a trajectory")
    label_axes(middle, "", "hypervolume per step")
    label_axes(lower, "learner and maximum length", "promises kept")
    lower.set_yticks([0, 0.5, 1])
    return Plot(figure, data)


def plot_splits(results: Results) -> Plot:
    """Plot Figure 7d: the counts of segment splits and of length mismatches."""
    figure, axes = create_figure(
        "Figure 7d. Splits and length mismatches (AS8)", 4, column_count=2, sharey=True
    )
    curves = []
    for ax, metric in zip(axes, ("splits", "mismatches"), strict=True):
        curves.append(_plot_curves(ax, results, metric, [STATIONARY, NO_RECONNECT]))
        label_axes(ax, "environment steps", f"{metric} so far (mean, 95% band)")
    axes[0].legend(loc="upper left")
    return Plot(figure, pd.concat(curves))


def plot_length_criterion(results: Results) -> Plot:
    """Plot AS3 on a task in which no objective is proportional to length."""
    title = "The length criterion on the machine task (AS3)"
    figure, (left, right) = create_figure(title, 4.3, column_count=2)
    data = _plot_curves(left, results, "hypervolume", [NON_STATIONARY, NO_LENGTH])
    policies = results.policies().drop_duplicates(["learner", "promised_0", "promised_1"])
    for name in NON_STATIONARY, NO_LENGTH:
        rows = policies[policies["learner"] == name]
        right.scatter(rows["promised_0"], rows["promised_1"], s=12, color=_STYLES[name]["color"])
    left.set_ylim(bottom=0)
    figure.legend(loc="outside lower center", ncols=2)
    label_axes(left, "environment steps", "promised hypervolume (mean, 95% band)")
    label_axes(right, "output", "upkeep")
    left.set_title("While learning", fontsize="medium")
    right.set_title("The final fronts of all seeds", fontsize="medium")
    return Plot(figure, data)


def _plot_curves(ax: Axes, results: Results, metric: str, names: list[str]) -> pd.DataFrame:
    curves = results.curves(metric).drop(columns=["env", "settings"]).assign(measure=metric)
    for index, name in enumerate(names):
        marker_style: dict[str, Any] = {
            "markevery": (0.03 * index, 0.15),
            "markersize": 5,
            "label": name,
        }
        plot_confidence_band(ax, curves[curves["learner"] == name], **_STYLES[name] | marker_style)
    return curves[curves["learner"].isin(names)]
