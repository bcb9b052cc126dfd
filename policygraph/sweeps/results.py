"""`Results`: the measurements of a sweep as tidy tables and learning curves."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from policygraph.errors import InputError
from policygraph.sweeps.measurements import Measurement
from policygraph.sweeps.reference import SCORE_NAMES, MetricReference
from policygraph.sweeps.spec import RunSpec
from policygraph.sweeps.summaries import (
    GROUP_COLUMNS,
    compute_confidence_bands,
    format_table,
    plot_confidence_band,
)
from policygraph.viz.display_colors import get_display_color
from policygraph.viz.plots.axes import get_or_create_axes, label_axes

_RUN_COLUMNS = [*GROUP_COLUMNS, "seed"]
_VALUE_COLUMNS = [
    "cpu_seconds",
    "policies",
    *SCORE_NAMES,
    *(f"realized_{name}" for name in SCORE_NAMES),
    "evaluated",
    "promises_kept",
    "promises_broken",
]
_SUMMARY_COLUMNS = ["policies", "hypervolume", "realized_hypervolume", "promises_kept"]
_LINE_STYLES = ("-", "--", ":", "-.")

# A user's metric may replace any other built-in column.
RESERVED_COLUMNS = {*_RUN_COLUMNS, *_SUMMARY_COLUMNS, "steps", "cpu_seconds", "evaluated"}


class Results:
    """The results of `sweep`. Rows are in the order of its arguments, not of completion.

    Attributes:
        failures: A row for each failed run, with its traceback in `error`.
    """

    def __init__(
        self,
        runs: list[RunSpec],
        measurements_by_run: dict[int, list[Measurement]],
        error_by_run: dict[int, str],
    ) -> None:
        self._value_columns = list(dict.fromkeys([*_VALUE_COLUMNS, *runs[0].metrics]))
        self._finished_runs = [
            (runs[index], measurements_by_run[index]) for index in sorted(measurements_by_run)
        ]
        self.failures = pd.DataFrame(
            [runs[index].labels | {"error": error_by_run[index]} for index in sorted(error_by_run)],
            columns=[*_RUN_COLUMNS, "error"],
        )

    @cached_property
    def yardsticks(self) -> dict[tuple[str, str], MetricReference]:
        """The references of the metrics, by environment label and `Front.meaning`."""
        environments = {run.labels["env"]: run.environment for run, _ in self._finished_runs}
        promised: dict[tuple[str, str], list[list[float]]] = defaultdict(list)
        realized: dict[tuple[str, str], list[list[float]]] = defaultdict(list)
        for run, measurements in self._finished_runs:
            for measurement in measurements:
                if measurement.values:
                    key = (run.labels["env"], measurement.meaning)
                    promised[key].extend(measurement.values)
                    realized[key].extend(measurement.realized_values)
        return {
            (env, meaning): MetricReference.from_values(
                environments[env],
                promised=np.array(values),
                realized=np.reshape(realized[env, meaning], (-1, len(values[0]))),
            )
            for (env, meaning), values in promised.items()
        }

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each run and checkpoint. What was not measured is NaN."""
        rows = [
            run.labels | self._build_row(run, measurement)
            for run, measurements in self._finished_runs
            for measurement in measurements
        ]
        return pd.DataFrame(rows, columns=[*_RUN_COLUMNS, "steps", *self._value_columns])

    @property
    def final(self) -> pd.DataFrame:
        """The last row of each run."""
        return self.table.groupby(_RUN_COLUMNS).tail(1).reset_index(drop=True)

    def policies(self, *, over_time: bool = False) -> pd.DataFrame:
        """Return a row for each policy of the final fronts, or with `over_time` of every front.

        The columns are `policy`, `length` and `promised_0`, `promised_1`, and so on. Evaluated
        policies also have `realized_*`, `standard_error_*`, the bounds `low_*` and `high_*` of the
        promise's 95% interval, `verdict` and `kept`.
        """
        rows = [
            run.labels | row
            for run, measurements in self._finished_runs
            for measurement in (measurements if over_time else measurements[-1:])
            for row in _iterate_policy_rows(measurement)
        ]
        return pd.DataFrame(rows, columns=None if rows else [*_RUN_COLUMNS, "steps", "policy"])

    def curves(self, metric: str = "hypervolume") -> pd.DataFrame:
        """Return the `mean` over seeds of a column of `table`, with a 95% band, at each step."""
        if metric not in self._value_columns:
            choices = ", ".join(self._value_columns)
            raise InputError(f"There is no metric {metric!r}; choose from {choices}.")
        return compute_confidence_bands(self.table, metric, [*GROUP_COLUMNS, "steps"])

    def plot(
        self, metric: str = "hypervolume", ax: Axes | None = None, *, env: str | None = None
    ) -> Axes:
        """Plot `curves` for the environment labeled `env`, or for all, and return the axes."""
        curves = self.curves(metric)
        if env is not None:
            env_labels = list(self.table["env"].unique())
            if env not in env_labels:
                raise InputError(f"There are no results for {env!r}; choose from {env_labels}.")
            curves = curves[curves["env"] == env]
        ax = get_or_create_axes(ax)
        label_columns = [key for key in GROUP_COLUMNS if curves[key].nunique() > 1] or ["learner"]
        labels = []
        lines = []
        for index, (names, curve) in enumerate(curves.groupby(label_columns, sort=False)):
            # Curves often coincide, and then only their line styles distinguish them.
            line_style = _LINE_STYLES[index % len(_LINE_STYLES)]
            lines.append(
                plot_confidence_band(
                    ax, curve, color=get_display_color(index), linestyle=line_style
                )
            )
            labels.append(", ".join(map(str, names)))
        for text in ax.legend(lines, labels, fontsize="small").get_texts():
            text.set_parse_math(False)
        label_axes(ax, "environment steps", f"{metric.replace('_', ' ')} (mean, 95% band)")
        return ax

    def __repr__(self) -> str:
        groups = self.final.groupby(GROUP_COLUMNS, sort=False)
        means = groups[[*_SUMMARY_COLUMNS, "promises_broken", "cpu_seconds"]].mean()
        heading = f"Means over {len(self._finished_runs):,} finished runs."
        if len(self.failures):
            heading += f" {len(self.failures):,} failed."
        reference_lines = [
            f"Hypervolumes of the {meaning} on {env} are from {reference.ref.round(4).tolist()}."
            for (env, meaning), reference in self.yardsticks.items()
        ]
        table = format_table(means.assign(seeds=groups.size()).reset_index())
        return "\n".join([heading, table, *reference_lines])

    def _build_row(self, run: RunSpec, measurement: Measurement) -> dict[str, Any]:
        evaluations = measurement.evaluations
        row: dict[str, Any] = {
            "steps": measurement.steps,
            "cpu_seconds": measurement.cpu_seconds,
            "policies": len(measurement.values),
            "hypervolume": 0.0,
            "evaluated": len(evaluations or ()),
        }
        if evaluations is not None:
            verdicts = [evaluation.verdict for evaluation in evaluations]
            row["realized_hypervolume"] = 0.0
            row["promises_kept"] = sum(evaluation.kept for evaluation in evaluations)
            row["promises_broken"] = np.nan if None in verdicts else verdicts.count("broken")
        if measurement.values:
            reference = self.yardsticks[run.labels["env"], measurement.meaning]
            row |= reference.compute_scores(measurement.values)
            if evaluations:
                scores = reference.compute_scores(measurement.realized_values)
                row |= {f"realized_{name}": score for name, score in scores.items()}
        return row | measurement.metrics


def _iterate_policy_rows(measurement: Measurement) -> Iterator[dict[str, Any]]:
    evaluation_by_policy = {each.policy_index: each for each in measurement.evaluations or ()}
    for index, value in enumerate(measurement.values):
        row: dict[str, Any] = {
            "steps": measurement.steps,
            "policy": index,
            "length": measurement.lengths[index],
            **_expand_vector("promised", value),
        }
        evaluation = evaluation_by_policy.get(index)
        if evaluation is not None:
            row |= _expand_vector("realized", evaluation.realized)
            row |= _expand_vector("standard_error", evaluation.standard_error)
            if evaluation.interval is not None:
                row |= _expand_vector("low", evaluation.interval[0])
                row |= _expand_vector("high", evaluation.interval[1])
            row["verdict"] = evaluation.verdict
            row["kept"] = evaluation.kept
        yield row


def _expand_vector(prefix: str, vector: Sequence[float]) -> dict[str, float]:
    return {f"{prefix}_{index}": component for index, component in enumerate(vector)}
