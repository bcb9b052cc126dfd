"""The results of `evaluate`, and the verdict on a promise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from tabulate import tabulate

from policygraph.engine.policies.estimate import Interval
from policygraph.pareto.dominance import compute_hypervolume
from policygraph.utils.arrays import FloatArray

type Verdict = Literal["kept", "inconclusive", "broken"]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What a policy earned. For a continuing policy, all values are rewards per step.

    Arrays have shape (objective_count,).

    Attributes:
        objectives: The objective names.
        promised: The policy's value.
        interval: The policy's 95% interval.
        realized: The mean over the episodes.
        standard_error: The standard error of `realized`, from the larger of the sample variance
            and the model's variance. NaN after a single episode if the model has no variance.
        kept_tolerance: The largest shortfall for which the verdict is `kept`.
        broken_tolerance: The shortfall above which the verdict is `broken`.
        episodes: The number of episodes.
        steps: Their total number of steps.
        unseen_outcomes: The number of outcomes that the policy had never observed.
        unknown_state_episodes: The number of episodes in which the policy lacked an action.
    """

    objectives: tuple[str, ...]
    promised: FloatArray
    interval: Interval
    realized: FloatArray
    standard_error: FloatArray
    kept_tolerance: FloatArray
    broken_tolerance: FloatArray
    episodes: int
    steps: int
    unseen_outcomes: int
    unknown_state_episodes: int

    @property
    def gap(self) -> FloatArray:
        """Realized minus promised."""
        return self.realized - self.promised

    @property
    def verdict(self) -> Verdict:
        """`kept`, `broken`, or `inconclusive` if the promise's interval explains the gap."""
        if (-self.gap <= self.kept_tolerance).all():
            return "kept"
        return "inconclusive" if (-self.gap <= self.broken_tolerance).all() else "broken"

    @property
    def kept(self) -> bool:
        """Whether the verdict is `kept`."""
        return self.verdict == "kept"

    def format_intervals(self) -> list[str]:
        """Return each objective's interval as text, which is empty if it is a single point."""
        bounds = zip(*self.interval, strict=True)
        return [f"[{low:.4g}, {high:.4g}]" if low < high else "" for low, high in bounds]

    def __repr__(self) -> str:
        columns = {
            "": self.objectives,
            "promised": self.promised,
            "95% interval": self.format_intervals(),
            "realized": self.realized,
            "gap": self.gap.round(9),
            "standard error": self.standard_error,
        }
        if not any(columns["95% interval"]):
            del columns["95% interval"]
        table = tabulate(columns, "keys", disable_numparse=[0])
        advice = " Learn for more steps." if self.verdict == "inconclusive" else ""
        return (
            f"{table}\nPromise {self.verdict}. Runs: {self.episodes:,}, of which "
            f"{self.unknown_state_episodes:,} met unknown states. "
            f"Unseen outcomes: {self.unseen_outcomes:,}.{advice}"
        )


class Evaluations(tuple[Evaluation, ...]):
    """The evaluations of a front's policies, in its order."""

    __slots__ = ()

    @property
    def promised(self) -> FloatArray:
        return np.array([evaluation.promised for evaluation in self])

    @property
    def realized(self) -> FloatArray:
        return np.array([evaluation.realized for evaluation in self])

    @property
    def gap(self) -> FloatArray:
        return self.realized - self.promised

    def hypervolume(self, ref: Sequence[float] | FloatArray) -> float:
        """Return the hypervolume of the realized values above the reference point `ref`."""
        return compute_hypervolume(self.realized, np.asarray(ref, np.float64)) if self else 0.0

    def build_columns(self) -> list[tuple[str, list[float] | list[str]]]:
        """Return the (header, cells) of each column of the printed table."""
        objectives = self[0].objectives
        intervals = zip(*(evaluation.format_intervals() for evaluation in self), strict=True)
        columns: list[tuple[str, list[float] | list[str]]] = []
        for name, promised, interval in zip(objectives, self.promised.T, intervals, strict=True):
            columns.append((f"promised\n{name}", promised.tolist()))
            if any(interval):
                columns.append((f"95% interval\n{name}", list(interval)))
        for name, realized in zip(objectives, self.realized.T, strict=True):
            columns.append((f"realized\n{name}", realized.tolist()))
        columns.append(("\nverdict", [str(evaluation.verdict) for evaluation in self]))
        return columns

    def __repr__(self) -> str:
        if not self:
            return "No policies."
        headers, columns = zip(*self.build_columns(), strict=True)
        return tabulate(zip(*columns, strict=True), headers, showindex=True, floatfmt=".6g")
