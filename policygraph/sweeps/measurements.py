"""What a run records at each checkpoint, and its JSON form in the output directory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class PolicyEvaluation:
    """The evaluation of one policy, in the units of its value.

    Attributes:
        policy_index: The policy's index in the front.
        verdict: `Evaluation.verdict`. None in format 1, which did not record it.
        interval: The lower and upper bounds of the value's 95% interval. None in format 1.
    """

    policy_index: int
    realized: list[float]
    standard_error: list[float]
    kept: bool
    verdict: str | None
    interval: list[list[float]] | None

    def to_record(self) -> dict[str, Any]:
        return {
            "policy": self.policy_index,
            "realized": self.realized,
            "standard_error": self.standard_error,
            "kept": self.kept,
            "verdict": self.verdict,
            "interval": self.interval,
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(
            policy_index=record["policy"],
            realized=record["realized"],
            standard_error=record["standard_error"],
            kept=record["kept"],
            verdict=record["verdict"],
            interval=record["interval"],
        )


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A run's front at one checkpoint.

    Attributes:
        meaning: `Front.meaning`. Only values of one meaning are compared with each other.
        values: The value of each policy.
        lengths: The length of each policy.
        metrics: The user's metrics by name.
        evaluations: Those of the policies that were run, or None if evaluation was skipped.
    """

    steps: int
    cpu_seconds: float
    meaning: str
    values: list[list[float]]
    lengths: list[float]
    metrics: dict[str, float]
    evaluations: list[PolicyEvaluation] | None

    @property
    def realized_values(self) -> list[list[float]]:
        return [evaluation.realized for evaluation in self.evaluations or ()]

    def to_record(self) -> dict[str, Any]:
        evaluations = None
        if self.evaluations is not None:
            evaluations = [evaluation.to_record() for evaluation in self.evaluations]
        return {
            "steps": self.steps,
            "cpu_seconds": self.cpu_seconds,
            "meaning": self.meaning,
            "promised": self.values,
            "lengths": self.lengths,
            "metrics": self.metrics,
            "evaluations": evaluations,
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        evaluations = record["evaluations"]
        return cls(
            steps=record["steps"],
            cpu_seconds=record["cpu_seconds"],
            meaning=record["meaning"],
            values=record["promised"],
            lengths=record["lengths"],
            metrics=record["metrics"],
            evaluations=evaluations and [PolicyEvaluation.from_record(row) for row in evaluations],
        )


def upgrade_format_1_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a measurement's record from format 1 to the current format."""
    trials = record.get("trials")
    evaluations = trials and [{**trial, "verdict": None, "interval": None} for trial in trials]
    return {**record, "evaluations": evaluations}
