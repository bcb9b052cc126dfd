"""The commands that train a learner: learn and resume."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from policygraph.cli import arguments, reports
from policygraph.cli.learner_choice import choose_learner_name
from policygraph.cli.loading import (
    add_file_command,
    add_saved_env_options,
    load_learner_with_env,
)
from policygraph.cli.log_options import add_log_options, read_requested_log
from policygraph.database import GraphDatabase
from policygraph.envs.making import make
from policygraph.errors import InputError, SizeLimitError
from policygraph.learners.base import Learner
from policygraph.learners.options import create_learner
from policygraph.learners.registry import get_learner_class, resolve_learner_name

_DEFAULT_STEPS = 10_000


def add_commands(subparsers: arguments.Subparsers) -> None:
    """Add the commands of this module."""
    _add_learn_command(subparsers)
    _add_resume_command(subparsers)


def _add_learn_command(subparsers: arguments.Subparsers) -> None:
    summary = "learn a front, evaluate its policies and print both"
    parser = arguments.add_command(subparsers, "learn", _run_learn, summary)
    parser.add_argument(
        "env",
        nargs="?",
        metavar="ENV_ID",
        help="a registered id or module:EnvId; optional with --log",
    )
    arguments.add_env_arguments_option(parser)
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--objectives", nargs="+", metavar="NAME", help="names of the rewards")
    parser.add_argument("--learner", help=f"{arguments.LEARNER_HELP}; default: by the spaces")
    parser.add_argument(
        "--stationary",
        dest="learner",
        action="store_const",
        const="stationary",
        help="short for --learner stationary",
    )
    parser.add_argument(
        "--continuing", action="store_true", default=None, help="the task has an infinite horizon"
    )
    parser.add_argument(
        "--max-length", type=arguments.parse_count, help="maximum steps of an episode or trajectory"
    )
    parser.add_argument("--gamma", type=float, help="discount factor, for episodic tasks")
    arguments.add_key_value_option(
        parser, "--setting", "arguments or settings of the learner, such as tolerance=0.01"
    )
    parser.add_argument("--database", type=Path, metavar="DIR", help="add the run to a database")
    parser.add_argument("--run-name", metavar="NAME", help="default: ENV_ID/LEARNER/SEED")
    _add_training_options(parser)
    add_log_options(parser)


def _run_learn(options: argparse.Namespace) -> None:
    if options.learner is not None:
        resolve_learner_name(options.learner)  # Its module may register the environment.
    if options.env is None and options.log is None:
        raise InputError("learn needs an ENV_ID, or --log FILE.")
    if options.env is None and (options.steps or options.env_arg):
        raise InputError("--steps and --env-arg need an ENV_ID.")
    env = None if options.env is None else make(options.env, **dict(options.env_arg))
    if options.learner is None:
        flag_names = [name for name in ("log", "trajectories") if getattr(options, name)]
        options.learner = choose_learner_name(env, [*flag_names, *dict(options.setting)])
    learner_class = get_learner_class(resolve_learner_name(options.learner))
    if options.log is not None and not hasattr(learner_class, "observe_all"):
        raise InputError(
            f"{learner_class.__name__} cannot learn from a log; use a tabular learner."
        )
    learner: Any = create_learner(
        learner_class, env, _get_learner_options(options), seed=options.seed
    )
    log = read_requested_log(options)
    if log is not None:
        learner.observe_all(log)
        options.steps = options.steps or 0
    _train_and_report(learner, options, options.save, _prepare_database(options))


def _prepare_database(options: argparse.Namespace) -> Callable[[Learner], None] | None:
    """Return the function that adds the run to `--database`, after checking that it can."""
    if options.database is None:
        if options.run_name is not None:
            raise InputError("--run-name names a run in a database. Give --database DIR too.")
        return None
    database = GraphDatabase(options.database)
    name = options.run_name
    if name is None:
        name = f"{options.env or Path(options.log).name}/{options.learner}/{options.seed}"
    if name in database:
        raise InputError(
            f"The database {options.database} already has a run named {name!r}. Nothing was "
            "changed; choose another name with --run-name."
        )

    def add_run(learner: Learner) -> None:
        if learner.seed is None:
            learner.seed = options.seed
        database.add_run(name, learner)
        print(f"Added the run {name!r} to {options.database}", file=sys.stderr)

    return add_run


def _get_learner_options(options: argparse.Namespace) -> dict[str, Any]:
    flags = {
        "objectives": options.objectives and _split_names(options.objectives),
        "continuing": options.continuing,
        "max_length": options.max_length,
        "gamma": options.gamma,
    }
    learner_options = {name: value for name, value in flags.items() if value is not None}
    return learner_options | dict(options.setting)


def _split_names(values: list[str]) -> list[str]:
    """Accept names separated by commas as well as by spaces."""
    return [name.strip() for value in values for name in value.split(",") if name.strip()]


def _add_resume_command(subparsers: arguments.Subparsers) -> None:
    summary = "continue learning from a saved file, and update it"
    parser = add_file_command(subparsers, "resume", _run_resume, summary)
    add_saved_env_options(parser)
    _add_training_options(parser)


def _run_resume(options: argparse.Namespace) -> None:
    learner = load_learner_with_env(options)
    _train_and_report(learner, options, options.save or options.file)


def _add_training_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--steps", type=arguments.parse_count, help="default: 10,000, or 0 after --log"
    )
    parser.add_argument(
        "--save", type=arguments.parse_output_path, metavar="FILE", help="save the learner"
    )
    parser.add_argument(
        "--draw",
        type=arguments.parse_image_path,
        metavar="FILE",
        help="draw the front's policies as .svg, .png, .pdf or .dot",
    )
    arguments.add_evaluation_options(parser)


def _train_and_report(
    learner: Learner,
    options: argparse.Namespace,
    path: Path | None,
    add_run: Callable[[Learner], None] | None = None,
) -> None:
    """Train, then save and report what was learned, also after Ctrl-C or at a size limit."""
    if options.trajectories:
        reports.get_front(learner, options)  # Raises before training if there is no such front.
    interruption: BaseException | None = None
    try:
        if learner.env is not None:
            learner.learn(
                _DEFAULT_STEPS if options.steps is None else options.steps, checkpoint=path
            )
    except (KeyboardInterrupt, SizeLimitError) as error:
        interruption = error
    if path is not None:
        learner.save(path)
    if add_run is not None:
        add_run(learner)
    front = reports.get_front(learner, options)
    reports.print_report(learner, front, options)
    if options.draw is not None:
        reports.write_image(front, options.draw, learner)
        print(f"Drew {options.draw}", file=sys.stderr)
    if interruption is not None:
        raise interruption
