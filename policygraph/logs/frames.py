"""DataFrames whose columns are named after the arguments of `observe`."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import pandas as pd

from policygraph.errors import InputError
from policygraph.logs.converters import (
    MISSING_CODE,
    convert_flags,
    convert_identifiers,
    reject_missing,
)
from policygraph.logs.reading import read_log
from policygraph.logs.tables import LogTable
from policygraph.mdp.log_rows import LogRow
from policygraph.mdp.transition_log import TransitionLog

_MASK_FIELDS = ("action_mask", "next_action_mask")


def convert_frame(frame: pd.DataFrame, *, is_mid_episode: bool) -> TransitionLog | Iterable[Any]:
    """Return `frame` as a `TransitionLog` if it holds whole episodes, and otherwise as rows.

    Args:
        frame: Has the fields of `LogRow`, and optionally `episode`.
        is_mid_episode: Whether the first row may continue an episode that was observed earlier.

    Raises:
        InputError: A required column is missing, or a cell is invalid.
    """
    optional_fields = LogRow._field_defaults
    missing = [name for name in LogRow._fields if name not in [*frame, *optional_fields]]
    if missing:
        raise InputError(
            f"The DataFrame lacks the columns {missing}; it has {list(frame)}. For other column "
            "names, use pg.read_log(frame, observation=..., action=..., reward=...)."
        )
    flag_columns = [name for name in ("terminated", "truncated") if name in frame]
    has_masks = any(name in frame for name in _MASK_FIELDS)
    has_final_flag = frame[flag_columns].tail(1).isin([True, 1]).any(axis=None)
    has_whole_episodes = "episode" in frame or (has_final_flag and not is_mid_episode)
    if has_masks and "episode" in frame and not frame.empty:
        frame = _concatenate_episodes(frame)
    if frame.empty or has_masks or not has_whole_episodes:
        return frame[[name for name in LogRow._fields if name in frame]].itertuples(index=False)
    log = read_log(
        frame,
        observation="observation",
        action="action",
        reward="reward",
        next_observation="next_observation",
        episode="episode" if "episode" in frame else None,
        terminated="terminated",
        truncated="truncated" if "truncated" in frame else None,
    )
    return dataclasses.replace(log, objectives=())


def _concatenate_episodes(frame: pd.DataFrame) -> pd.DataFrame:
    """Make each episode's rows contiguous, and mark where the recording of each one stopped."""
    table = LogTable(frame, "the log")
    episodes = convert_identifiers(table, "episode").codes
    reject_missing(table, "episode", episodes == MISSING_CODE)
    is_cut_off = ~pd.Index(episodes).duplicated(keep="last") & ~convert_flags(table, "terminated")
    if "truncated" in frame:
        is_cut_off |= convert_flags(table, "truncated")
    return frame.assign(truncated=is_cut_off).iloc[episodes.argsort(kind="stable")]
