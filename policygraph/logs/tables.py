"""Reading the requested columns of a DataFrame, a CSV file or a Parquet file."""

import csv
import itertools
import os
import re
import reprlib
import unicodedata
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from policygraph.errors import InputError

MAX_CSV_BYTES = 2**30
MAX_HEADER_ROW = 100

_DELIMITERS = ",;\t|"
_PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_TOTALS_LABEL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal)\W*", re.I)


@dataclass(frozen=True)
class LogTable:
    """The requested columns of a log.

    Attributes:
        frame: The columns under their requested names. Its index identifies rows in errors.
        source_name: The path, or "the log".
        delimiter: The delimiter of a CSV file, all of whose cells are text; otherwise None.
        other_columns: The name and the cells of each column that was not requested.
    """

    frame: pd.DataFrame
    source_name: str
    delimiter: str | None = None
    other_columns: list[tuple[Hashable, pd.Series[Any]]] = field(default_factory=list)

    def describe_row(self, position: int) -> str:
        """Return the row at `position` as the user knows it."""
        return f"row {self.frame.index[position]}"

    def make_error(self, position: int, column: Hashable, problem: str) -> InputError:
        """Return the error for one cell. `problem` is the predicate after the cell's value."""
        cell = self.frame[column].iloc[position]
        value = cell.item() if isinstance(cell, np.generic) else cell
        return InputError(
            f"In {self.source_name}, {self.describe_row(position)}, column {column!r}: "
            f"{reprlib.repr(value)} {problem}"
        )


def read_table(
    source: Any, names: Sequence[Hashable], encoding: str, *, keeps_other_columns: bool
) -> LogTable:
    """Return the columns `names` of `source`, ignoring letter case and spacing in its header.

    Raises:
        InputError: `source` cannot be read, lacks a column or has no rows.
    """
    if isinstance(source, pd.DataFrame):
        table = _select_columns(source, names, "the log")
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.suffix.lower() in _WORKBOOK_SUFFIXES:
            raise InputError(
                f"{path} is a spreadsheet workbook, not a CSV or Parquet file. Save the sheet as "
                "a UTF-8 CSV file, or pass the DataFrame that pandas.read_excel returns."
            )
        try:
            is_parquet = path.suffix.lower() in _PARQUET_SUFFIXES
            if is_parquet:
                table = _read_parquet(path, names, keeps_other_columns)
            else:
                table = _read_csv(path, names, encoding)
        except OSError as error:
            raise InputError(f"Could not read {path}: {error.strerror or error}.") from error
    else:
        raise InputError(
            "source must be a pandas DataFrame or the path of a CSV or Parquet file, got a "
            f"{type(source).__name__}."
        )
    if table.frame.empty:
        raise InputError(f"There are no rows in {table.source_name}.")
    return table if keeps_other_columns else replace(table, other_columns=[])


def _normalize_name(name: Hashable) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def _match_columns(header: Sequence[Hashable], name: Hashable) -> list[int]:
    """Return the indices of the exact matches of `name`, or else of the inexact ones."""
    normalized_name = _normalize_name(name)
    return [index for index, cell in enumerate(header) if cell == name] or [
        index for index, cell in enumerate(header) if _normalize_name(cell) == normalized_name
    ]


def _locate_columns(
    header: Sequence[Hashable], names: Sequence[Hashable], source_name: str
) -> dict[Hashable, int]:
    index_by_name = {}
    for name in names:
        indices = _match_columns(header, name)
        if len(indices) != 1:
            count = "more than one column" if indices else "no column"
            raise InputError(f"There is {count} {name!r} in {source_name}, which has {header}.")
        index_by_name[name] = indices[0]
    return index_by_name


def _select_columns(frame: pd.DataFrame, names: Sequence[Hashable], source_name: str) -> LogTable:
    levels: list[Any] = [
        name for name in frame.index.names if name is not None and name not in frame.columns
    ]
    columns = [frame.iloc[:, index] for index in range(frame.shape[1])]
    columns += [frame.index.get_level_values(level).to_series() for level in levels]
    index_by_name = _locate_columns([*frame.columns, *levels], names, source_name)
    arrays = {name: columns[index].array for name, index in index_by_name.items()}
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None:
        columns.append(frame.index.to_series(name="index"))
    other_columns = [
        (cells.name, cells)
        for index, cells in enumerate(columns)
        if index not in index_by_name.values()
    ]
    selected = pd.DataFrame(arrays, index=frame.index, copy=False)
    return LogTable(selected, source_name, other_columns=other_columns)


def _read_parquet(path: Path, names: Sequence[Hashable], keeps_other_columns: bool) -> LogTable:
    try:
        with path.open("rb") as file:
            parquet_file = parquet.ParquetFile(file)
            header = parquet_file.schema_arrow.names
            indices = list(_locate_columns(header, names, str(path)).values())
            if keeps_other_columns:
                types = parquet_file.schema_arrow.types
                indices += [i for i, item in enumerate(types) if not pa.types.is_nested(item)]
            columns = parquet_file.read(list(dict.fromkeys(header[index] for index in indices)))
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error
    return _select_columns(columns.to_pandas(), names, str(path))


def _read_csv(path: Path, names: Sequence[Hashable], encoding: str) -> LogTable:
    if path.stat().st_size > MAX_CSV_BYTES:
        raise InputError(
            f"{path} is larger than the limit of {MAX_CSV_BYTES / 2**30:g} GiB for a CSV file. "
            "Convert it to Parquet, or split it between episodes and observe each part."
        )
    try:
        with path.open(encoding=encoding) as file:
            header_row, delimiter, header = _find_header(file, names, str(path))
            file.seek(0)
            for _ in range(header_row - 1):
                file.readline()
            # The spare column catches rows that have one field too many.
            cells = pd.read_csv(
                file,
                sep=delimiter,
                names=range(len(header) + 1),
                dtype="str",
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"Could not decode {path} with encoding={encoding!r}: {error}. Save it as a UTF-8 CSV "
            "file, or pass its encoding: Excel writes \"Unicode Text\" with encoding='utf-16', and "
            "Western European CSV with encoding='cp1252'."
        ) from error
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(
            f"{path} is not valid CSV, counting lines from its header: {str(error).strip()}"
        ) from error
    index_by_name = _locate_columns(header, names, str(path))
    cells.index += header_row
    cells = _drop_blank_rows(cells.iloc[1:])
    _reject_extra_fields(cells, str(path))
    _reject_totals_row(cells, header, str(path))
    frame = pd.DataFrame({name: cells[index] for name, index in index_by_name.items()}, copy=False)
    other_columns: list[tuple[Hashable, pd.Series[Any]]] = [
        (name.strip(), cells[index])
        for index, name in enumerate(header)
        if index not in index_by_name.values()
    ]
    return LogTable(frame, str(path), delimiter, other_columns)


def _find_header(
    file: TextIO, names: Sequence[Hashable], source_name: str
) -> tuple[int, str, list[str]]:
    """Return the row number, delimiter and cells of the first row that has all of `names`."""
    closest_header: list[str] = []
    max_match_count = -1
    for row_number, line in enumerate(itertools.islice(file, MAX_HEADER_ROW), start=1):
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            match_count = sum(bool(_match_columns(header, name)) for name in names)
            if match_count == len(names):
                return row_number, delimiter, header
            if match_count > max_match_count:
                max_match_count = match_count
                closest_header = header
    missing_names = [name for name in names if not _match_columns(closest_header, name)]
    closest = f"The closest header is {closest_header}." if closest_header else "It is empty."
    raise InputError(
        f"There is no column {missing_names[0]!r} in the first {MAX_HEADER_ROW} rows of "
        f"{source_name}. {closest}"
    )


def _drop_blank_rows(cells: pd.DataFrame) -> pd.DataFrame:
    blank_rows = cells
    for column in cells:
        blank_rows = blank_rows[blank_rows[column].str.strip() == ""]
    return cells.drop(blank_rows.index) if len(blank_rows) else cells


def _reject_extra_fields(cells: pd.DataFrame, source_name: str) -> None:
    header_length = cells.shape[1] - 1
    extra_fields = cells[header_length][cells[header_length].str.strip() != ""]
    if len(extra_fields):
        raise InputError(
            f"In {source_name}, row {extra_fields.index[0]}, column {header_length + 1}: "
            f"{extra_fields.iloc[0]!r} is beyond the header's {header_length} columns. Put quotes "
            "around a cell that contains the delimiter."
        )


def _reject_totals_row(cells: pd.DataFrame, header: list[str], source_name: str) -> None:
    if cells.empty:
        return
    for index, name in enumerate(header):
        label = cells[index].iloc[-1]
        if _TOTALS_LABEL.fullmatch(label.strip()) and (cells[index] == label).sum() == 1:
            raise InputError(
                f"In {source_name}, row {cells.index[-1]}, column {name.strip()!r}: {label!r} "
                "marks a totals row, which is not a step. Delete the row."
            )
