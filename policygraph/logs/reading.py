"""`read_log`: from a table with a row per step to episodes."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from policygraph.errors import InputError
from policygraph.logs import converters
from policygraph.logs.converters import MISSING_CODE, Labels
from policygraph.logs.labels import (
    concatenate_labels,
    rank_combinations,
    renumber_labels,
    zip_labels,
)
from policygraph.logs.merged_episodes import Stream, reject_merged_episodes
from policygraph.logs.tables import LogTable, read_table
from policygraph.mdp.transition_log import UNKNOWN_OBSERVATION, TransitionLog
from policygraph.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    iterate_blocks,
    narrow_integers,
)
from policygraph.utils.keys import are_keys_close, make_key

type Columns = Hashable | Sequence[Hashable]
"""One column name, or a list of them."""


def read_log(
    source: Any,
    *,
    observation: Columns,
    action: Columns,
    reward: Columns = None,
    cost: Columns = None,
    episode: Columns = None,
    order_by: Columns = None,
    next_observation: Columns = None,
    terminated: Hashable = None,
    truncated: Hashable = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    encoding: str = "utf-8-sig",
) -> TransitionLog:
    """Read a table with one row per step, for `observe_all`.

    Column names match regardless of letter case, spaces and underscores. Time and memory are
    linear in the number of rows, apart from one sort.

    Args:
        source: A DataFrame, or the path of a Parquet file or of a CSV file of at most 1 GiB.
        observation: The column of the observation, or a list of columns that form a tuple.
        action: The column of the action, or a list of columns that form a tuple.
        reward: The columns of the objectives to maximize, or one column of vectors.
        cost: The columns of objectives to minimize. They are negated, and follow the rewards.
        episode: The columns that identify an episode, whose rows may then be interleaved with
            others. A terminated or truncated row also ends an episode. By default the table is
            one stream, unless another column shows that it is not; `[]` skips that check.
        order_by: The columns of numbers or dates that order an episode. By default, row order.
        next_observation: The columns that correspond to `observation`. By default, the next row of
            the episode; its last row then contributes a reward and no transition.
        terminated: The column that marks the steps after which no reward is possible.
        truncated: The column that marks the steps at which an episode was cut off.
        decimal: The decimal mark, `"."` or `","`. Needed only if the numbers do not show it.
        day_first: Whether 01/02/2024 is in February. Needed only if the dates do not show it.
        encoding: The text encoding of a CSV file.

    Returns:
        The episodes. Their order does not depend on the order of the rows.

    Raises:
        InputError: A column is missing, or a cell is empty, invalid or ambiguous, or a row does
            not continue its episode, or `episode` is needed. The message names the row and the
            column.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"store": [*"ABAB"], "stock": [2, 2, 1, 0], "order": [0, 0, 1, 1],
        ...                       "profit": [5, 10, 2, -3], "waste": [0, 0, 1, 0]})
        >>> read_log(frame, observation="stock", action="order", reward="profit", cost="waste",
        ...          episode="store")
        <TransitionLog: 4 rows in 2 episodes of up to 2 steps, 3 observations, 2 actions>
    """
    converters.validate_decimal_mark(decimal)
    objective_columns = _list_columns(reward) + _list_columns(cost)
    label_columns = _list_columns(observation) + _list_columns(action)
    _validate_column_arguments(observation, action, objective_columns, next_observation)
    other_arguments = (next_observation, episode, order_by, terminated, truncated)
    other_columns = [name for argument in other_arguments for name in _list_columns(argument)]
    names = list(dict.fromkeys(label_columns + objective_columns + other_columns))
    # Next observations would reveal a row that does not continue its episode.
    may_hide_episodes = episode is None and next_observation is None
    table = read_table(source, names, encoding, keeps_other_columns=may_hide_episodes)
    if decimal is None:
        # In a comma-delimited file, a label such as "1,2" is more likely a pair than a number.
        numeric_columns = objective_columns if table.delimiter in (",", None) else names
        decimal = converters.infer_decimal_mark(table, numeric_columns)

    rewards = _read_rewards(table, _list_columns(reward), _list_columns(cost), decimal)
    actions = _read_labels(table, [action], decimal)
    observation_groups = (
        [observation] if next_observation is None else [observation, next_observation]
    )
    observations = _read_labels(table, observation_groups, decimal)
    is_terminated = _read_flags(table, terminated)
    is_truncated = _read_flags(table, truncated)
    episode_ranks = _rank_episodes(table, _list_columns(episode))
    row_order = _sort_rows(table, episode_ranks, _list_columns(order_by), decimal, day_first)
    _reject_summed_row(table, objective_columns[0], rewards, episode_ranks)

    is_terminated = is_terminated[row_order]
    is_truncated = is_truncated[row_order]
    is_last = is_terminated | is_truncated
    is_last[np.bincount(episode_ranks).cumsum() - 1] = True
    codes = observations.codes.reshape(len(observation_groups), -1).take(row_order, axis=1)
    next_codes = np.roll(codes[0], -1)
    next_codes[is_last] = UNKNOWN_OBSERVATION
    action_codes = actions.codes[row_order]
    if next_observation is not None:
        column = _list_columns(next_observation)[0]
        _validate_continuity(table, column, row_order, codes[1], next_codes, observations.values)
        next_codes[is_last] = codes[1, is_last]
    if may_hide_episodes:
        stream = Stream(row_order, codes[0], action_codes, is_last)
        reject_merged_episodes(table, stream, is_ordered=bool(_list_columns(order_by)))
    observations = renumber_labels(np.concatenate([codes[0], next_codes]), observations.values)
    actions = renumber_labels(action_codes, actions.values)
    has_names = rewards.shape[1] == len(objective_columns)
    return TransitionLog(
        observations=observations.values,
        actions=actions.values,
        objectives=tuple(map(str, objective_columns)) if has_names else (),
        observation_indices=observations.codes[: len(row_order)],
        action_indices=actions.codes,
        rewards=rewards.take(row_order, axis=0),
        next_observation_indices=observations.codes[len(row_order) :],
        terminated=is_terminated,
        truncated=is_truncated,
        episode_offsets=np.append(0, np.flatnonzero(is_last) + 1),
    )


def _is_list(columns: Any) -> bool:
    return isinstance(columns, list | tuple | pd.Index | np.ndarray)


def _list_columns(columns: Any) -> list[Hashable]:
    if columns is None:
        return []
    names = list(columns) if _is_list(columns) else [columns]
    if not all(isinstance(name, Hashable) for name in names):
        raise InputError(f"Expected a column name or a list of them, got {columns!r}.")
    return names


def _validate_column_arguments(
    observation: Columns, action: Columns, objectives: list[Hashable], next_observation: Columns
) -> None:
    for name, columns in {
        "observation": observation,
        "action": action,
        "reward or cost": objectives,
    }.items():
        if not _list_columns(columns):
            raise InputError(f"{name} must name at least one column, got {columns!r}.")
    if len(set(objectives)) < len(objectives):
        raise InputError(f"reward and cost must name different columns, got {objectives}.")
    if next_observation is not None and len(_list_columns(next_observation)) != len(
        _list_columns(observation)
    ):
        raise InputError(
            f"next_observation is {next_observation!r}; it must name one column for each of "
            f"observation, {observation!r}."
        )


def _read_rewards(
    table: LogTable, rewards: list[Hashable], costs: list[Hashable], decimal: str | None
) -> FloatArray:
    columns = [converters.convert_numbers(table, name, decimal) for name in rewards + costs]
    matrix = np.column_stack(columns)
    cost_start = sum(column[0].size for column in columns[: len(rewards)])
    # Subtracting from zero, unlike negating, gives no negative zeros.
    np.subtract(0.0, matrix[:, cost_start:], out=matrix[:, cost_start:])
    return matrix


def _read_flags(table: LogTable, column: Hashable) -> BoolArray:
    if column is None:
        return np.zeros(len(table.frame), np.bool_)
    return converters.convert_flags(table, column)


def _read_labels(table: LogTable, groups: list[Columns], decimal: str | None) -> Labels:
    """Read groups of columns with shared codes, one group after the other.

    Only the first group must have no empty cells. A group that is a list forms tuples.
    """
    components = []
    for columns in zip(*map(_list_columns, groups), strict=True):
        parts = [converters.convert_labels(table, column, decimal) for column in columns]
        converters.reject_missing(table, columns[0], parts[0].codes == MISSING_CODE)
        components.append(concatenate_labels(parts))
    return zip_labels(components) if _is_list(groups[0]) else components[0]


def _rank_episodes(table: LogTable, columns: list[Hashable]) -> IntArray:
    """Rank episodes by their identifiers, so that shuffling the rows changes no result."""
    rank_arrays = []
    for column in columns:
        labels = converters.convert_identifiers(table, column)
        converters.reject_missing(table, column, labels.codes == MISSING_CODE)
        # Sorting by length first orders integers alike, whether they are text or numbers.
        texts = np.array(list(map(str, labels.values)), np.dtypes.StringDType())
        order = np.argsort(texts, kind="stable")
        text_lengths = np.strings.str_len(texts[order])
        order = order[np.argsort(text_lengths, kind="stable")]
        rank_arrays.append(narrow_integers(np.argsort(order))[labels.codes])
    return rank_combinations(rank_arrays or [np.zeros(len(table.frame), np.int8)])


def _sort_rows(
    table: LogTable,
    episode_ranks: IntArray,
    order_by: list[Hashable],
    decimal: str | None,
    day_first: bool | None,
) -> IntArray:
    """Return the positions of the rows, sorted by episode and step."""
    rank_arrays = [converters.convert_ranks(table, name, decimal, day_first) for name in order_by]
    row_order, is_tie = _argsort_ranks(rank_combinations([episode_ranks, *rank_arrays]))
    if order_by and is_tie.any():
        first, second = row_order[is_tie.argmax() :][:2].tolist()
        problem = (
            f"is also in {table.describe_row(first)} of the same episode. Pass episode= with the "
            "columns that tell episodes apart, add a column to order_by, or delete the duplicate."
        )
        raise table.make_error(second, order_by[-1], problem)
    return row_order


def _argsort_ranks(ranks: IntArray) -> tuple[IntArray, BoolArray]:
    """Return the stable argsort, and whether each sorted rank equals the next one."""
    # Sorting in place, with the index in the low bits, avoids the cache misses of `argsort`.
    index_bits = len(ranks).bit_length()
    packed = np.arange(len(ranks), dtype=np.int64)
    for block in iterate_blocks(len(ranks)):
        packed[block] |= ranks[block].astype(np.int64) << index_bits
    packed.sort()
    is_tie = np.zeros(len(ranks) - 1, np.bool_)
    for block in iterate_blocks(len(is_tie)):
        is_tie[block] = (packed[1:][block] ^ packed[block]) >> index_bits == 0
    packed &= 2**index_bits - 1
    return packed, is_tie


def _reject_summed_row(
    table: LogTable, column: Hashable, rewards: FloatArray, episode_ranks: IntArray
) -> None:
    """Refuse a CSV file's totals row under any label: the only single-row episode, of the sums."""
    if table.delimiter is None or (episode_ranks == episode_ranks[-1]).sum() > 1:
        return
    if (np.bincount(episode_ranks) == 1).sum() > 1:
        return
    is_out_of_range = (abs(rewards[-1]) > abs(rewards[:-1]).max(axis=0, initial=0)).any()
    if is_out_of_range and np.allclose(rewards[:-1].sum(axis=0), rewards[-1], rtol=1e-3):
        problem = "is the sum of the rows above. A totals row is not a step: delete it."
        raise table.make_error(len(rewards) - 1, column, problem)


def _validate_continuity(
    table: LogTable,
    column: Hashable,
    row_order: IntArray,
    declared_codes: IntArray,
    following_codes: IntArray,
    observations: list[Any],
) -> None:
    """Verify that each row's next observation is that of the following row of its episode."""
    differs = (declared_codes != following_codes) & (following_codes != UNKNOWN_OBSERVATION)
    for index in np.flatnonzero(differs & (declared_codes != MISSING_CODE)).tolist():
        declared = observations[declared_codes[index]]
        following = observations[following_codes[index]]
        if not are_keys_close(make_key(declared), make_key(following)):
            raise InputError(
                f"In {table.source_name}, {table.describe_row(row_order[index + 1])} does not "
                f"continue {table.describe_row(row_order[index])}: its observation is "
                f"{following!r}, but that row's column {column!r} leads to {declared!r}. If "
                "episodes are interleaved or unordered, use pg.read_log with episode= and "
                "order_by=; if one ends there, mark it as truncated."
            )
