"""Argument types and options that several commands share."""

import argparse
import ast
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from policygraph.learners.registry import BUILTIN_LEARNERS
from policygraph.utils.validation import require_integer

type Handler = Callable[[argparse.Namespace], None]

IMAGE_SUFFIXES = (".svg", ".png", ".pdf", ".dot")
LEARNER_HELP = f"{', '.join(BUILTIN_LEARNERS)}, an installed learner's name, or module:name"


class Subparsers(Protocol):
    """What `ArgumentParser.add_subparsers` returns."""

    def add_parser(self, name: str, *, help: str, description: str) -> argparse.ArgumentParser: ...


def add_command(
    subparsers: Subparsers, name: str, handler: Handler, summary: str
) -> argparse.ArgumentParser:
    """Add the command `name`, which calls `handler` with the parsed options."""
    parser = subparsers.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=handler)
    return parser


def parse_key_value(text: str) -> tuple[str, Any]:
    """Parse `KEY=VALUE`. The value is JSON, a Python literal, or else a string."""
    key, separator, value = text.partition("=")
    if not key.strip() or not separator:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, as in depth=7")
    for parse_literal in (json.loads, ast.literal_eval):
        try:
            return key.strip(), parse_literal(value.strip())
        except ValueError, SyntaxError, TypeError:
            continue
    return key.strip(), value


def parse_count(text: str) -> int:
    """Parse a non-negative integer, also when written as 10_000, 10,000 or 1e4."""
    try:
        return require_integer("count", float(text.replace(",", "_")), minimum=0)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a non-negative integer") from None


def parse_output_path(text: str) -> Path:
    """Parse the path of a file to write, so that a mistake fails before any long computation."""
    path = Path(text).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} must name a file in a directory that exists")
    return path


def parse_image_path(text: str) -> Path:
    """Parse an output path whose suffix is one of `IMAGE_SUFFIXES`."""
    if Path(text).suffix.lower() not in IMAGE_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text} must end in one of {', '.join(IMAGE_SUFFIXES)}")
    return parse_output_path(text)


def add_key_value_option(parser: argparse.ArgumentParser, flag: str, summary: str) -> None:
    """Add a repeatable option that parses to a list of (key, value)."""
    parser.add_argument(
        flag,
        type=parse_key_value,
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help=summary,
    )


def add_env_arguments_option(parser: argparse.ArgumentParser) -> None:
    """Add `--env-arg`."""
    summary = "arguments of the environment, such as depth=7 or max_episode_steps=50"
    add_key_value_option(parser, "--env-arg", summary)


def add_trajectories_option(parser: argparse.ArgumentParser) -> None:
    """Add `--trajectories`, which `reports.get_front` reads."""
    parser.add_argument(
        "--trajectories", action="store_true", help="use the trajectory front of a continuing task"
    )


def add_json_option(parser: argparse.ArgumentParser) -> None:
    """Add `--json`."""
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def add_evaluation_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of `reports.print_report`."""
    add_trajectories_option(parser)
    add_json_option(parser)
    parser.add_argument(
        "--episodes", type=parse_count, help="evaluation episodes per policy; 0 skips evaluation"
    )
    parser.add_argument(
        "--run-length", type=parse_count, help="evaluation steps of a continuing policy"
    )
