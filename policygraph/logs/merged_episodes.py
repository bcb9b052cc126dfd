"""Recognizing a log that holds several units, such as stores, but is read as one stream.

A column that was not requested is suspected of identifying units on three kinds of evidence:

- Dynamics: an observation is better predicted from the previous row with the same value of the
  column than from the previous row. In a Markov chain, no earlier row is the better predictor.
- Layout: a column of times repeats, about once for each value of the column (panel data).
- Name: it is called `store`, `episode` or the like.

Dynamics suffice. Layout or name alone do not if the dynamics favor one stream, as for a truck that
visits stores.
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from policygraph.errors import InputError
from policygraph.logs.converters import MISSING_CODE, factorize_column
from policygraph.logs.tables import LogTable
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray, group_rows

_TIME_AXIS_WORD = re.compile(r"t|(date)?time(stamp|step)?|date|datum|day|week|month|period|step")
_OTHER_TIME_WORD = re.compile(
    r"year|season|quarter|weekday|hour|minute|second|shift|slot|turn|round|leg|stage|phase"
    r"|seq(uence)?"
)
_UNIT_NAME = re.compile(
    r"(episode|trajectory|store|shop|branch|site|unit|patient|subject|device|vehicle)"
    r"(id|no|nr|number|name|code|index)?"
)


@dataclass(frozen=True)
class MergedEpisodesConfig:
    """The constants of the check. All are empirical.

    Attributes:
        sample_size: The approximate number of rows that are examined for each column.
        max_unit_fraction: A column with more distinct values per row identifies rows, not units.
        min_panel_density: The fraction of the (time, unit) pairs that a panel has rows for.
        refusal_z_score: The standard errors by which dynamics must favor units to suffice.
        acceptance_z_score: The standard errors by which dynamics must favor one stream.
    """

    sample_size: int = 20_000
    max_unit_fraction: float = 2 / 3
    min_panel_density: float = 0.5
    refusal_z_score: float = 4
    acceptance_z_score: float = 2


_CONFIG = MergedEpisodesConfig()


class Stream(NamedTuple):
    """The steps of a log in order: the table row, the codes, and whether an episode ends there."""

    rows: IntArray
    observations: IntArray
    actions: IntArray
    is_last: BoolArray


def reject_merged_episodes(table: LogTable, stream: Stream, *, is_ordered: bool) -> None:
    """Raise `InputError` if one of `table.other_columns` shows that `stream` mixes units.

    Args:
        table: The log.
        stream: Its steps.
        is_ordered: Whether `order_by` gave every row its own time, which rules out a panel.
    """
    if not table.other_columns:
        return
    times = {} if is_ordered else _find_repeated_times(table, stream)
    for name, cells in table.other_columns:
        units = _encode_recurring_values(cells, stream)
        if units is None:
            continue
        is_switch = (units[1:] != units[:-1]) & ~stream.is_last[:-1]
        evidence = is_switch.any() and _find_evidence(name, cells, units, times, stream)
        if evidence:
            first, second = stream.rows[is_switch.argmax() :][:2].tolist()
            raise InputError(
                f"In {table.source_name}, {table.describe_row(second)} would continue "
                f"{table.describe_row(first)}, but column {name!r} differs, and it seems to "
                f"identify separate episodes: {evidence}. Pass episode={name!r}. If the rows are "
                "one stream, pass episode=[] (on the command line, --episode with no column)."
            )


def _find_evidence(
    name: Hashable,
    cells: pd.Series[Any],
    units: IntArray,
    times: dict[Hashable, IntArray],
    stream: Stream,
) -> str:
    """Return the reason to believe that `units` identifies episodes, or an empty string."""
    steps = _sample_units(units)
    stream_gains, unit_gains = _compute_prediction_gains(stream, units, steps)
    z_score = _compute_z_score(unit_gains - stream_gains)
    if min(z_score, _compute_z_score(unit_gains)) > _CONFIG.refusal_z_score:
        return "observations follow from the previous row with the same value"
    words = _split_words(name)
    reasons = []
    if not _is_time_axis(name, cells) and not any(map(_OTHER_TIME_WORD.fullmatch, words)):
        reasons += [
            f"the times in {time_name!r} repeat for each of its values"
            for time_name, codes in times.items()
            if _is_panel(codes[steps], units[steps])
        ][:1]
    if _UNIT_NAME.fullmatch("".join(words)):
        reasons.append("its name says so")
    favors_stream = -z_score > _CONFIG.acceptance_z_score
    return reasons[0] if len(reasons) > int(favors_stream) else ""


def _split_words(name: Hashable) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name))]


def _is_time_axis(name: Hashable, cells: pd.Series[Any]) -> bool:
    has_time_type = cells.dtype.kind in "mM" or isinstance(cells.dtype, pd.PeriodDtype)
    return has_time_type or any(map(_TIME_AXIS_WORD.fullmatch, _split_words(name)))


def _encode_recurring_values(cells: pd.Series[Any], stream: Stream) -> IntArray | None:
    """Return each step's code, or None if the cells are too varied, missing or not scalars."""
    try:
        codes, values = factorize_column(cells)
    except TypeError, NotImplementedError:
        return None
    if len(values) > _CONFIG.max_unit_fraction * len(codes) or codes.min() == MISSING_CODE:
        return None
    return codes[stream.rows]


def _find_repeated_times(table: LogTable, stream: Stream) -> dict[Hashable, IntArray]:
    times = {}
    for name, cells in [*table.other_columns, *table.frame.items()]:
        codes = _encode_recurring_values(cells, stream) if _is_time_axis(name, cells) else None
        if codes is None:
            continue
        # A date that changes just where flags end the episodes labels those episodes.
        if not np.array_equal(codes[1:] != codes[:-1], stream.is_last[:-1]):
            times[name] = codes
    return times


def _sample_units(units: IntArray) -> IntArray:
    """Return the first steps of some units, sorted by unit and then by step."""
    unit_count = max(int(np.bincount(units).cumsum().searchsorted(_CONFIG.sample_size)) + 1, 2)
    steps = np.flatnonzero(units < unit_count)
    steps = steps[np.argsort(units[steps], kind="stable")]
    sorted_units = units[steps]
    indices_in_unit = np.arange(len(steps)) - sorted_units.searchsorted(sorted_units)
    return steps[indices_in_unit < _CONFIG.sample_size]


def _is_panel(times: IntArray, units: IntArray) -> bool:
    pair_count = len(group_rows(times, units)[0])
    grid_size = len(np.unique(times)) * len(np.unique(units))
    return pair_count == len(times) and pair_count >= _CONFIG.min_panel_density * grid_size


def _compute_prediction_gains(stream: Stream, units: IntArray, steps: IntArray) -> list[FloatArray]:
    """Return how well the previous step, and the unit's previous step, predict observations.

    Only observations for which the two differ count. The baseline permutes the predecessors within
    each unit, which discounts what the unit alone, such as a weekday, says about an observation.
    """
    sources = steps[:-1]
    targets = steps[1:]
    is_scored = (units[targets] == units[sources]) & (targets > sources + 1)
    is_scored &= ~stream.is_last[sources]
    sources = sources[is_scored]
    targets = targets[is_scored]
    permutation = np.lexsort((np.random.default_rng(0).random(len(targets)), units[targets]))
    observations = stream.observations[targets]
    gains = []
    for predecessors in (targets - 1, sources):
        _, pairs = group_rows(stream.observations[predecessors], stream.actions[predecessors])
        baseline = _predict_leave_one_out(pairs[permutation], observations)
        gains.append(_predict_leave_one_out(pairs, observations) - baseline)
    return gains


def _predict_leave_one_out(pairs: IntArray, next_observations: IntArray) -> FloatArray:
    """Return the fraction of the other transitions of each pair with the same next observation."""
    _, outcomes = group_rows(pairs, next_observations)
    match_counts = np.bincount(outcomes)[outcomes] - 1
    return np.asarray(match_counts / np.maximum(np.bincount(pairs)[pairs] - 1, 1))


def _compute_z_score(differences: FloatArray) -> float:
    """Return the mean of paired differences of scores, in standard errors."""
    if not len(differences):
        return 0.0
    # A score averages over pairs of rows, and such a U-statistic has twice the standard error.
    # The second term keeps a few equal differences from seeming certain.
    error = 2 * differences.std() / len(differences) ** 0.5 + 1 / len(differences)
    return float(differences.mean() / error)
