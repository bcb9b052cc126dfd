"""`Study`: the output directory, sweeps, figures and summary of one reproduction."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd
lazy from matplotlib.figure import Figure

from policygraph.errors import PolicyGraphError
from policygraph.sweeps import FailedRunsWarning, Results, sweep
from policygraph.sweeps.output_directory import open_output_directory, write_csv
from policygraph.sweeps.summaries import format_table
from policygraph.utils.files import AnyPath, write_atomically
from policygraph.utils.validation import require_integer

_DOTS_PER_INCH = 150


class Plot(NamedTuple):
    """A figure, and the data that it shows."""

    figure: Figure
    data: pd.DataFrame


@dataclass(frozen=True)
class Study:
    """One reproduction, whose output directory has a subdirectory for each of its sweeps.

    Attributes:
        executor_options: The arguments `jobs`, `cluster` and `progress` of `sweep`.
    """

    output_directory: Path
    seed_count: int
    step_count: int
    executor_options: Mapping[str, Any]

    @classmethod
    def open(
        cls, name: str, out: AnyPath, *, seeds: int, steps: int, executor_options: Mapping[str, Any]
    ) -> Self:
        """Create the output directory, or verify that it holds the same study."""
        seed_count = require_integer("seeds", seeds, minimum=1)
        step_count = require_integer("steps", steps, minimum=1)
        definition = {"study": name, "seeds": seed_count, "steps": step_count}
        return cls(open_output_directory(out, definition), seed_count, step_count, executor_options)

    def run_sweep(self, name: str, checkpoint_count: int, **arguments: Any) -> Results:
        """Run or resume a sweep. A failed run raises, since the others would be a biased sample."""
        with warnings.catch_warnings(action="error", category=FailedRunsWarning):
            try:
                return sweep(
                    out=self.output_directory / name,
                    seeds=self.seed_count,
                    steps=self.step_count,
                    every=max(self.step_count // checkpoint_count, 1),
                    **self.executor_options,
                    **arguments,
                )
            except FailedRunsWarning as failure:
                raise PolicyGraphError(str(failure)) from None

    def write_plot(self, name: str, plot: Plot) -> None:
        """Write the figure as `name`.png and its data as `name`.csv."""
        with write_atomically(self.output_directory / f"{name}.png") as temporary_path:
            plot.figure.savefig(temporary_path, format="png", dpi=_DOTS_PER_INCH)
        write_csv(plot.data, self.output_directory / f"{name}.csv")

    def write_summary(self, summary: pd.DataFrame) -> str:
        """Write summary.csv, and return the summary as text."""
        write_csv(summary, self.output_directory / "summary.csv")
        return (
            f"{format_table(summary)}\n\n{self.seed_count} seeds of {self.step_count:,} steps. "
            f"Figures and data are in {self.output_directory}"
        )
