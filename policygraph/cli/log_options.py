"""The options of `learn --log`, which mirror the arguments of `pg.read_log`."""

import argparse
from typing import Any

from policygraph.errors import InputError
from policygraph.mdp.transition_log import TransitionLog
lazy from policygraph.logs.reading import read_log

_COLUMN_HELP = {
    "observation": "the columns of the observation; default: observation",
    "action": "the columns of the action; default: action",
    "reward": "the columns of the objectives to maximize",
    "cost": "the columns of the objectives to minimize",
    "episode": "the columns that identify an episode; with no column, the log is one stream",
    "order_by": "the columns of numbers or dates that order an episode; default: row order",
    "next_observation": "the columns of the next observation; default: the episode's next row",
}
_OTHER_NAMES = ("terminated", "truncated", "decimal", "day_first", "encoding")


def add_log_options(parser: argparse.ArgumentParser) -> None:
    """Add `--log` and the options that `read_requested_log` reads."""
    group = parser.add_argument_group("learning from a log")
    group.add_argument("--log", metavar="FILE", help="a CSV or Parquet file with a row per step")
    for name, summary in _COLUMN_HELP.items():
        flag = f"--{name.replace('_', '-')}"
        count = "*" if name == "episode" else "+"
        group.add_argument(flag, action="extend", nargs=count, metavar="COLUMN", help=summary)
    group.add_argument("--terminated", metavar="COLUMN", help="marks the final step of a task")
    group.add_argument("--truncated", metavar="COLUMN", help="marks where an episode was cut off")
    group.add_argument("--decimal", choices=(".", ","), help="the decimal mark, if it is ambiguous")
    group.add_argument(
        "--day-first",
        action=argparse.BooleanOptionalAction,
        help="whether 01/02/2024 is in February, if it is ambiguous",
    )
    group.add_argument("--encoding", help="the text encoding of a CSV file; default: UTF-8")


def read_requested_log(options: argparse.Namespace) -> TransitionLog | None:
    """Return the log that `--log` names, or None without that option."""
    arguments: dict[str, Any] = {}
    for name in (*_COLUMN_HELP, *_OTHER_NAMES):
        value = getattr(options, name)
        if value is not None:
            # One column gives plain values rather than tuples of one.
            arguments[name] = value[0] if name in _COLUMN_HELP and len(value) == 1 else value
    if options.log is None:
        for name in arguments:
            raise InputError(f"--{name.replace('_', '-')} describes a log, so it needs --log FILE.")
        return None
    if not arguments.keys() & {"reward", "cost"}:
        raise InputError("--log needs the columns of the objectives: --reward or --cost COLUMN ...")
    defaults = {"observation": "observation", "action": "action", "reward": []}
    return read_log(options.log, **{**defaults, **arguments})
