"""The output of the commands: fronts, evaluations and images."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from policygraph import viz
from policygraph.engine.evaluation.evaluate import evaluate
from policygraph.engine.evaluation.report import Evaluation, Evaluations
from policygraph.engine.front import Front
from policygraph.engine.front_export import format_remark
from policygraph.engine.policies.base import Policy
from policygraph.errors import InputError
from policygraph.learners.base import Learner
from policygraph.utils.arrays import subsample_evenly
from policygraph.utils.files import write_text

_MAX_EVALUATED_POLICIES = 200
# A stochastic or continuing policy takes thousands of steps to evaluate.
_MAX_EVALUATED_EXPENSIVE_POLICIES = 20


def get_front(learner: Learner, options: argparse.Namespace) -> Front:
    """Return the learner's front, or with `--trajectories` its trajectory front."""
    if not options.trajectories:
        return learner.front()
    if not hasattr(learner, "trajectory_front"):
        raise InputError(f"{type(learner).__name__} has no trajectory front; omit --trajectories.")
    front: Front = learner.trajectory_front()
    return front


def get_policy(front: Front, index: int) -> Policy:
    """Return the policy that `--policy` selects. A negative index counts from the end."""
    if not -len(front) <= index < len(front):
        raise InputError(f"There is no policy {index}: the front has {len(front)}, indexed from 0.")
    return front[index]


def get_action_names(learner: Learner) -> Sequence[str] | None:
    """Return the `action_names` of the learner's environment, if it has any."""
    return (learner.environment or {}).get("action names")


def write_image(subject: Any, path: Path, learner: Learner) -> None:
    """Draw a graph, front or policy, in the format of the suffix of `path`."""
    if path.suffix.lower() == ".dot":
        write_text(viz.to_dot(subject, action_names=get_action_names(learner)), path)
    else:
        viz.draw(subject, path, action_names=get_action_names(learner))


def print_report(
    learner: Learner, front: Front, options: argparse.Namespace, policy_index: int | None = None
) -> None:
    """Evaluate policies on the learner's environment, if it has one, and print the results.

    Args:
        learner: The learner.
        front: Its front. Of a long front, only evenly spaced policies are evaluated.
        options: Those of `arguments.add_evaluation_options`.
        policy_index: Evaluate only this policy.
    """
    indices = _select_policy_indices(front, policy_index)
    evaluations = {}
    if learner.env is not None and options.episodes != 0:
        evaluations = {
            index: evaluate(front[index], learner.env, options.episodes, steps=options.run_length)
            for index in indices
        }
    if options.json:
        print(json.dumps(_build_document(learner, front, evaluations), indent=1))
    elif not evaluations:
        print(front)
    else:
        heading = f"{len(front)} policies by {front.meaning} after {learner.steps:,} steps"
        if len(evaluations) < len(front):
            heading += f", {len(evaluations)} of them evaluated"
        if front[0].continuing:
            heading += "; promised and realized values are per step"
        print(heading, _format_table(front, evaluations), *front.notes(), sep="\n")
        if any(evaluation.verdict == "inconclusive" for evaluation in evaluations.values()):
            print("An inconclusive verdict means that the estimate is rough: learn for more steps.")


def _select_policy_indices(front: Front, policy_index: int | None) -> list[int]:
    if policy_index is not None:
        get_policy(front, policy_index)
        return [policy_index % len(front)]
    is_expensive = any(policy.is_stochastic or policy.continuing for policy in front)
    max_count = _MAX_EVALUATED_EXPENSIVE_POLICIES if is_expensive else _MAX_EVALUATED_POLICIES
    return [int(index) for index in subsample_evenly(np.arange(len(front)), max_count)]


def _build_document(
    learner: Learner, front: Front, evaluations: dict[int, Evaluation]
) -> dict[str, Any]:
    document: dict[str, Any] = {"steps": learner.steps, **front.to_dict()}
    for index, evaluation in evaluations.items():
        standard_errors = evaluation.standard_error.tolist()
        document["policies"][index] |= {
            "promised": evaluation.promised.tolist(),
            "interval": [bound.tolist() for bound in evaluation.interval],
            "realized": evaluation.realized.tolist(),
            "standard_error": [None if np.isnan(error) else error for error in standard_errors],
            "verdict": evaluation.verdict,
            "kept": evaluation.kept,
            "unseen_outcomes": evaluation.unseen_outcomes,
        }
    return document


def _format_table(front: Front, evaluations: dict[int, Evaluation]) -> str:
    """Return the table of `Evaluations`, with each policy's index, length and remark."""
    policies = [front[index] for index in evaluations]
    columns = Evaluations(evaluations.values()).build_columns()
    columns.insert(-1, ("\nlength", [policy.length for policy in policies]))
    remarks = [format_remark(policy) for policy in policies]
    if any(remarks):
        columns.append(("\nremark", remarks))
    headers, cells = zip(*columns, strict=True)
    return tabulate(zip(*cells, strict=True), headers, showindex=list(evaluations), floatfmt=".6g")
