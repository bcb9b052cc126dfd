"""Loading the saved file that a command names, with its learner class and environment."""

import argparse
from pathlib import Path

import numpy as np

from policygraph.cli.arguments import Handler, Subparsers, add_command, add_env_arguments_option
from policygraph.engine.evaluation.evaluate import evaluate
from policygraph.envs.fingerprint import EnvironmentMismatchError, is_complete
from policygraph.envs.making import make_from_fingerprint
from policygraph.envs.spaces import Env
from policygraph.errors import InputError
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.learners.base import Learner
from policygraph.learners.loading import load
from policygraph.learners.registry import resolve_learner_name
from policygraph.storage.checkpoint import read_checkpoint
from policygraph.utils.arrays import subsample_evenly
from policygraph.utils.formatting import format_value

_ENV_REMEDY = (
    "The file is unchanged. Name the environment that was learned with --env ENV_ID, or with "
    "--env module:function for a function that returns it with its wrappers and arguments."
)
_VERIFIED_POLICY_COUNT = 10
# Twice the tolerance of a broken promise, so that chance does not refuse the right environment.
_MISMATCH_FACTOR = 2
# Format 1 stored estimates without held-out data. Empirical: their bias was up to 8%.
_FORMAT_1_BIAS_RTOL = 0.1


def add_file_command(
    subparsers: Subparsers, name: str, handler: Handler, summary: str
) -> argparse.ArgumentParser:
    """Add a command with the arguments that `load_learner` reads."""
    parser = add_command(subparsers, name, handler, summary)
    parser.add_argument("file", type=Path, help="a file that --save or learner.save wrote")
    parser.add_argument(
        "--learner", metavar="MODULE:NAME", help="needed for a learner that is not installed"
    )
    return parser


def add_saved_env_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `load_learner_with_env` reads."""
    parser.add_argument("--env", metavar="ENV_ID", help="needed for your own environment")
    add_env_arguments_option(parser)


def load_learner(options: argparse.Namespace, env: Env | None = None) -> Learner:
    """Load `options.file`, after registering the learner that `--learner` names."""
    learner = _load_file(options, env)
    if isinstance(learner, PolicyGraph):
        raise InputError(f"{options.file} holds a graph without a learner. Only query can read it.")
    return learner


def load_graph(options: argparse.Namespace) -> PolicyGraph:
    """Load the graph of `options.file`, which holds a learner or a graph alone."""
    contents = _load_file(options, None)
    return contents if isinstance(contents, PolicyGraph) else contents.graph


def _load_file(options: argparse.Namespace, env: Env | None) -> Learner | PolicyGraph:
    if options.learner is not None:
        resolve_learner_name(options.learner)
    contents: Learner | PolicyGraph = load(options.file, env)
    return contents


def load_learner_with_env(options: argparse.Namespace) -> Learner:
    """Load `options.file` with the environment that `--env` names, or else the one that it names.

    Raises:
        InputError: That is not the environment that was learned.
    """
    metadata = read_checkpoint(options.file).documents.get("learner", {})
    fingerprint = metadata.get("environment") or {}
    env = make_from_fingerprint(fingerprint, options.env, dict(options.env_arg))
    try:
        learner = load_learner(options, env)
    except EnvironmentMismatchError as error:
        raise InputError(f"{error.difference} {_ENV_REMEDY}") from error
    if fingerprint and not is_complete(fingerprint) and options.env is None:
        _verify_by_evaluation(learner, env, options.file)
    return learner


def _verify_by_evaluation(learner: Learner, env: Env, path: Path) -> None:
    """Test the environment of a format-1 file, which may have had wrappers or array arguments."""
    # Published WAE-PCN reports latent values, which its policies miss in any environment.
    if not getattr(getattr(learner, "settings", None), "check_values", True):
        return
    front = learner.front()
    for index in subsample_evenly(np.arange(len(front)), _VERIFIED_POLICY_COUNT).tolist():
        policy = front[index]
        evaluation = evaluate(policy, env)
        tolerance = _MISMATCH_FACTOR * evaluation.broken_tolerance
        if policy.is_stochastic or (evaluation.standard_error > 0).any():
            tolerance += _FORMAT_1_BIAS_RTOL * abs(front.values).max(axis=0)
        if policy.sustainable and (abs(evaluation.gap) > tolerance).any():
            raise InputError(
                f"The environment may not match {path}: policy {index} returned "
                f"{format_value(evaluation.realized, front.objectives)} instead of "
                f"{format_value(evaluation.promised, front.objectives)}, and a file of format 1 "
                f"does not record wrappers or array arguments. {_ENV_REMEDY}"
            )
