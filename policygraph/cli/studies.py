"""The commands that run many learners: sweep and reproduce."""

import argparse
import json
import warnings
from pathlib import Path
from typing import Any

from policygraph.cli import arguments
from policygraph.errors import InputError, PolicyGraphError
lazy from policygraph import reproduce, sweeps
lazy from policygraph.sweeps.summaries import create_figure

_STUDY_OPTIONS = ("seeds", "steps", "out", "jobs", "cluster", "progress")
_SCHEDULE_OPTIONS = ("every", "evaluate", "episodes", "run_length", "most_evaluated")
_PANEL_HEIGHT_INCHES = 4


def add_commands(subparsers: arguments.Subparsers) -> None:
    """Add the commands of this module."""
    _add_sweep_command(subparsers)
    _add_reproduce_command(subparsers)


def _add_sweep_command(subparsers: arguments.Subparsers) -> None:
    summary = "run every combination of environments, learners, settings and seeds"
    parser = arguments.add_command(subparsers, "sweep", _run_sweep, summary)
    parser.add_argument("envs", nargs="+", metavar="ENV_ID", help="registered ids, or module:EnvId")
    arguments.add_env_arguments_option(parser)
    parser.add_argument(
        "--learners", nargs="+", default=["non-stationary"], help=arguments.LEARNER_HELP
    )
    parser.add_argument(
        "--setting",
        type=_parse_choices,
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUES",
        help="values to try, such as max_length=5,10 or paper=true,false; all are combined",
    )
    parser.add_argument("--every", type=arguments.parse_count, help="steps between checkpoints")
    parser.add_argument(
        "--ref", type=float, nargs="+", metavar="X", help="reference point of the hypervolume"
    )
    parser.add_argument(
        "--reference-front",
        type=json.loads,
        metavar="JSON",
        help="reference of distances and utility losses, such as [[1,-1],[2,-3]]",
    )
    parser.add_argument(
        "--evaluate",
        choices=("always", "last", "never"),
        help="at which checkpoints to evaluate the policies; default: always",
    )
    parser.add_argument(
        "--episodes", type=arguments.parse_count, help="evaluation episodes per policy"
    )
    parser.add_argument(
        "--run-length", type=arguments.parse_count, help="evaluation steps of a continuing policy"
    )
    parser.add_argument(
        "--most-evaluated", type=arguments.parse_count, help="maximum policies evaluated per front"
    )
    parser.add_argument("--database", type=Path, metavar="DIR", help="add each run to a database")
    _add_study_options(parser, seeds="5", steps="10,000", output_directory="sweep")
    parser.set_defaults(out=Path("sweep"))


def _parse_choices(text: str) -> tuple[str, list[Any]]:
    """Parse `KEY=A,B`. A single value in brackets, such as a list of names, is not split."""
    key, value = arguments.parse_key_value(text)
    if isinstance(value, list | dict):
        return key, [value]
    parts = text.partition("=")[2].split(",")
    return key, [arguments.parse_key_value(f"{key}={part}")[1] for part in parts]


def _run_sweep(options: argparse.Namespace) -> None:
    choices = dict(options.setting)
    if len(choices) < len(options.setting):
        raise InputError("A setting is given twice. List its values once, as in max_length=5,10.")
    envs = [
        sweeps.Environment(
            env_id, dict(options.env_arg), ref=options.ref, reference_front=options.reference_front
        )
        for env_id in options.envs
    ]
    keywords = _get_specified_options(options, (*_STUDY_OPTIONS, *_SCHEDULE_OPTIONS, "database"))
    with warnings.catch_warnings(action="ignore", category=sweeps.FailedRunsWarning):
        results = sweeps.sweep(envs, options.learners, sweeps.grid(**choices), **keywords)
    _plot_hypervolume(results, options.out.expanduser() / "hypervolume.png")
    print(f"{results}\n\nThe tables are in {options.out}")
    if len(results.failures):
        raise PolicyGraphError(
            f"{len(results.failures):,} runs failed; see failures.csv. The same command retries "
            f"them. The first ended with:\n{results.failures['error'].iloc[0]}"
        )


def _plot_hypervolume(results: sweeps.Results, path: Path) -> None:
    env_labels = list(results.table["env"].unique())
    if not env_labels:
        return
    height = _PANEL_HEIGHT_INCHES * len(env_labels)
    figure, axes = create_figure("Hypervolume while learning", height, row_count=len(env_labels))
    for label, ax in zip(env_labels, axes, strict=True):
        results.plot(ax=ax, env=label).set_title(label, parse_math=False)
    figure.savefig(path)


def _add_reproduce_command(subparsers: arguments.Subparsers) -> None:
    summary = "reproduce the experiments and figures of a paper"
    parser = arguments.add_command(subparsers, "reproduce", _run_reproduce, summary)
    parser.add_argument(
        "study",
        choices=("ablations", "whirlpool"),
        help="the TD paper's Figure 7, or the WAE-PCN paper's Figure 4",
    )
    _add_study_options(
        parser, seeds="20 or 18", steps="10,000 or 30,000", output_directory="the study's name"
    )


def _run_reproduce(options: argparse.Namespace) -> None:
    run_study = getattr(reproduce, options.study)
    print(run_study(**_get_specified_options(options, _STUDY_OPTIONS)))


def _add_study_options(
    parser: argparse.ArgumentParser, *, seeds: str, steps: str, output_directory: str
) -> None:
    """Add `_STUDY_OPTIONS`. The keyword arguments describe the defaults in the help text."""
    count = arguments.parse_count
    parser.add_argument("--seeds", type=count, metavar="N", help=f"default: {seeds}")
    parser.add_argument("--steps", type=count, help=f"steps of each run; default: {steps}")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help=f"to write or resume; default: {output_directory}"
    )
    parser.add_argument("--jobs", type=count, help="concurrent runs; default: one per core")
    parser.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler to run on")
    parser.add_argument("--quiet", dest="progress", action="store_false", help="no progress bar")


def _get_specified_options(options: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    values = {name: getattr(options, name) for name in names}
    return {name: value for name, value in values.items() if value is not None}
