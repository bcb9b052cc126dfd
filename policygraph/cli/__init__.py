"""The `policygraph` command, a thin layer over the public API."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from policygraph.cli import learning, pictures, saved_files, studies
from policygraph.errors import PolicyGraphError

EXIT_ERROR = 1
EXIT_INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands. Each sets `handler`, a function of the options."""
    parser = argparse.ArgumentParser(
        prog="policygraph", description="Learn, evaluate, draw and query multi-objective policies."
    )
    parser.add_argument("--version", action="version", version=version("policygraph"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    learning.add_commands(subparsers)
    saved_files.add_commands(subparsers)
    pictures.add_commands(subparsers)
    studies.add_commands(subparsers)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    options = build_parser().parse_args(arguments)
    # Most MO-Gymnasium constructors emit this warning, and the user cannot act on it.
    warnings.filterwarnings("ignore", message=".*precision lowered")
    try:
        options.handler(options)
    except (PolicyGraphError, OSError) as error:
        print(f"policygraph: error: {error}", file=sys.stderr)
        return EXIT_ERROR
    except KeyboardInterrupt:
        print("policygraph: interrupted", file=sys.stderr)
        return EXIT_INTERRUPTED
    return 0
