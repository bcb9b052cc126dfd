"""Callbacks for `learn` that log the front's metrics to TensorBoard or Weights & Biases.

The metric names are those of morl-baselines, so that runs of both libraries share their charts.
"""

import os
from pathlib import Path
from typing import Any, Self

lazy from tensorboard.summary import Writer

from policygraph import metrics
from policygraph.engine.front import Front
from policygraph.errors import InputError, MissingExtraError
from policygraph.learners.base import Learner
from policygraph.utils.files import AnyPath
from policygraph.utils.validation import require_points

__all__ = ["TensorBoardCallback", "WandbCallback", "compute_front_metrics"]


def compute_front_metrics(
    front: Front, reference_point: Any = None, reference_front: Any = None
) -> dict[str, float]:
    """Return the metrics of a front's values by name, omitting those that are undefined.

    Args:
        front: The front.
        reference_point: Adds `eval/hypervolume`.
        reference_front: Adds `eval/igd` and `eval/mul`.
    """
    values = {"eval/cardinality": float(len(front))}
    if reference_point is not None:
        values["eval/hypervolume"] = metrics.compute_hypervolume(front, reference_point)
    if not front:
        return values
    values["eval/eum"] = metrics.compute_expected_utility(front)
    values["eval/sparsity"] = metrics.compute_sparsity(front)
    if reference_front is not None:
        values["eval/igd"] = metrics.compute_inverted_generational_distance(front, reference_front)
        values["eval/mul"] = metrics.compute_maximum_utility_loss(front, reference_front)
    return values


class TensorBoardCallback:
    """Writes `compute_front_metrics` as TensorBoard scalars. Use it as a context manager.

    Args:
        log_directory: The directory of this run's event file.
        reference_point: As for `compute_front_metrics`.
        reference_front: As for `compute_front_metrics`.

    Raises:
        MissingExtraError: tensorboard is not installed.
    """

    def __init__(
        self, log_directory: AnyPath, *, reference_point: Any = None, reference_front: Any = None
    ) -> None:
        self._references = _validate_references(reference_point, reference_front)
        try:
            self._writer = Writer(os.fspath(Path(log_directory).expanduser().resolve()))
        except ImportError as error:
            raise MissingExtraError(
                "TensorBoardCallback needs tensorboard. Run: pip install tensorboard"
            ) from error

    def __call__(self, learner: Learner) -> None:
        for name, value in compute_front_metrics(learner.front(), *self._references).items():
            self._writer.add_scalar(name, value, learner.steps)
        self._writer.flush()

    def close(self) -> None:
        """Close the event file."""
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()


class WandbCallback:
    """Logs `compute_front_metrics` to a Weights & Biases run, against `global_step`.

    Args:
        run: What `wandb.init` returned. The callback never starts or finishes a run.
        reference_point: As for `compute_front_metrics`.
        reference_front: As for `compute_front_metrics`.
    """

    def __init__(
        self, run: Any, *, reference_point: Any = None, reference_front: Any = None
    ) -> None:
        if not hasattr(run, "define_metric"):
            raise InputError(f"run must be the result of wandb.init(), got {run!r}.")
        self._references = _validate_references(reference_point, reference_front)
        self._run = run
        run.define_metric("eval/*", step_metric="global_step")

    def __call__(self, learner: Learner) -> None:
        values = compute_front_metrics(learner.front(), *self._references)
        self._run.log({**values, "global_step": learner.steps})


def _validate_references(reference_point: Any, reference_front: Any) -> tuple[Any, Any]:
    if reference_point is not None:
        reference_point = require_points("reference_point", reference_point, 1)
    if reference_front is not None:
        values = getattr(reference_front, "values", reference_front)
        reference_front = require_points("reference_front", values, 2)
    return reference_point, reference_front
