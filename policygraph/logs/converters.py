"""Converting the columns of a log to numbers, dates, flags and labels.

Text is converted once per distinct value. An error names the first row that has the value.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from policygraph.errors import InputError
from policygraph.logs.tables import LogTable
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray, narrow_integers
from policygraph.utils.keys import make_key

MISSING_CODE = -1

type Texts = pd.Series[str]

_EXPONENT = r"(?:[eE][+-]?\d+)?"
_NUMBER_PATTERNS = {
    ".": rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[, ']\d{{3}})+)(?:\.\d*)?|\.\d+){_EXPONENT}",
    ",": rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[. ']\d{{3}})+)(?:,\d*)?|,\d+){_EXPONENT}",
}
_MISSING_NUMBER_PATTERN = r"(?i)n/?a|nan|null|[+-]?inf(?:inity)?|-+|\?|#.*[a!?]"
# Terminal color codes, control characters and zero-width characters.
_INVISIBLE_PATTERN = "\x1b\\[[0-9;]*m|[\\x00-\\x1f\u00ad\u200b-\u200f\ufeff]"
_YEAR_LAST_PATTERN = r"(\d{1,2})([./-]) ?(\d{1,2})[./-] ?(\d{4}|\d{2})\b,?(.*)"
_FLAG_BY_TEXT = {
    **dict.fromkeys(["true", "yes", "y", "t", "1", "1.0", "1,0"], True),
    **dict.fromkeys(["false", "no", "n", "f", "0", "0.0", "0,0"], False),
}
_EMPTY_CELL = "is empty. Fill it in, or delete the row if it is not a step, such as a totals row."


class Labels(NamedTuple):
    """A column as each row's index into `values`, or `MISSING_CODE`. Values may repeat."""

    codes: IntArray
    values: list[Any]


def infer_decimal_mark(table: LogTable, columns: Sequence[Hashable]) -> str | None:
    """Return the decimal mark of most unambiguous numbers in `columns`, or None if none is."""
    cells = [table.frame[column] for column in columns if _is_text(table.frame[column])]
    has_commas = any(column.str.contains(",", regex=False).any() for column in cells)
    if not has_commas and table.delimiter != ";":
        return "."
    point_count = comma_count = 0
    for column in cells:
        texts = _normalize_numbers(column.dropna().drop_duplicates().astype("str"))
        fits_point = texts.str.fullmatch(_NUMBER_PATTERNS["."])
        fits_comma = texts.str.fullmatch(_NUMBER_PATTERNS[","])
        point_count += int((fits_point & ~fits_comma).sum())
        comma_count += int((fits_comma & ~fits_point).sum())
    if not point_count and not comma_count:
        return None
    return "," if comma_count > point_count else "."


def convert_numbers(table: LogTable, column: Hashable, decimal: str | None) -> FloatArray:
    """Return a finite number for each row, or an array of shape (rows, n) if cells are vectors."""
    cells = table.frame[column]
    if _is_text(cells):
        numbers = _parse_number_column(table, column, decimal)
    elif pd.api.types.is_numeric_dtype(cells):
        numbers = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        numbers = _stack_cells(cells.tolist())
    is_finite = np.isfinite(numbers).reshape(len(cells), -1)
    if not is_finite.all():
        position = int(is_finite.all(axis=1).argmin())
        if not str(cells.iloc[position]).strip():
            raise table.make_error(position, column, _EMPTY_CELL)
        expected = "a finite number" if numbers.ndim == 1 else f"{numbers.shape[1]} finite numbers"
        example = f", written like 1234{decimal or '.'}5" if _is_text(cells) else ""
        raise table.make_error(position, column, f"is not {expected}{example}.")
    return numbers


def convert_flags(table: LogTable, column: Hashable) -> BoolArray:
    """Return a truth value for each row."""
    labels = _factorize(table.frame[column])
    reject_missing(table, column, labels.codes == MISSING_CODE)
    flags = [_FLAG_BY_TEXT.get(str(value).strip().lower()) for value in labels.values]
    is_invalid = np.array([flag is None for flag in flags])
    _reject_values(table, column, labels.codes, is_invalid, "is not true, false, 1 or 0.")
    return np.array(flags, np.bool_)[labels.codes]


def convert_identifiers(table: LogTable, column: Hashable) -> Labels:
    """Return the cells as they are, apart from spacing and Unicode normalization in a CSV file."""
    if table.delimiter is None:
        return _factorize(table.frame[column])
    codes, texts = _factorize_texts(table.frame[column])
    _reject_spelling_variants(table, column, codes, texts)
    return Labels(codes, texts.tolist())


def convert_labels(table: LogTable, column: Hashable, decimal: str | None) -> Labels:
    """Return the cells as they are, or those of a CSV file as numbers, booleans or text."""
    if table.delimiter is None:
        return _factorize(table.frame[column])
    codes, texts = _factorize_texts(table.frame[column])
    if texts.str.lower().isin(["true", "false"]).all():
        return Labels(codes, (texts.str.lower() == "true").tolist())
    numbers = _parse_numbers(table, column, codes, texts, decimal)
    is_number = np.isfinite(numbers)
    if is_number.any():
        is_placeholder = texts.str.fullmatch(_MISSING_NUMBER_PATTERN).to_numpy(np.bool_)
        _reject_values(table, column, codes, is_placeholder, "is not a number. Fill it in.")
    _reject_spelling_variants(table, column, codes, texts[~is_number])
    values: list[Any] = texts.tolist()
    for index in np.flatnonzero(is_number).tolist():
        number = float(numbers[index])
        if values[index].isascii() and values[index].isdigit():
            values[index] = int(values[index])  # A float would round a long identifier.
        else:
            values[index] = int(number) if number.is_integer() else number
    return Labels(codes, values)


def convert_ranks(
    table: LogTable, column: Hashable, decimal: str | None, day_first: bool | None
) -> IntArray:
    """Return each row's rank by a column of numbers or dates. Equal cells have equal ranks."""
    cells = table.frame[column]
    if isinstance(cells.dtype, pd.CategoricalDtype) and not cells.dtype.ordered:
        cells = cells.astype(cells.dtype.categories.dtype) if cells.notna().all() else cells
    if not _is_text(cells):
        reject_missing(table, column, cells.isna().to_numpy())
        codes, values = factorize_column(cells)
        return narrow_integers(pd.factorize(values, sort=True)[0])[codes]
    codes, texts = _factorize_texts(cells)
    reject_missing(table, column, codes == MISSING_CODE)
    numbers = _parse_numbers(table, column, codes, texts, decimal)
    is_invalid = np.isnan(numbers)
    sort_keys: Any = numbers
    if 2 * is_invalid.sum() > len(texts):
        sort_keys = _parse_dates(table, column, codes, texts, day_first)
        is_invalid = sort_keys.isna().to_numpy()
    problem = "cannot be ordered with the other rows. Use numbers, or dates such as 2024-01-31."
    _reject_values(table, column, codes, is_invalid, problem)
    return narrow_integers(pd.factorize(sort_keys, sort=True)[0])[codes]


def factorize_column(cells: pd.Series[Any]) -> tuple[IntArray, pd.Index[Any]]:
    """Like `pd.factorize`, with codes of the smallest dtype."""
    # A hash table that starts small and grows stays in the cache if the values are few.
    codes, values = pd.factorize(cells, size_hint=1)
    return narrow_integers(codes), values


def reject_missing(table: LogTable, column: Hashable, is_missing: BoolArray) -> None:
    """Raise the error for the first empty cell, if there is one."""
    if is_missing.any():
        raise table.make_error(int(is_missing.argmax()), column, _EMPTY_CELL)


def _reject_values(
    table: LogTable, column: Hashable, codes: IntArray, is_invalid: BoolArray, problem: str
) -> None:
    if is_invalid.any():
        position = np.isin(codes, np.flatnonzero(is_invalid)).argmax()
        raise table.make_error(int(position), column, problem)


def _is_text(cells: pd.Series[Any]) -> bool:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return False
    return pd.api.types.infer_dtype(cells, skipna=True) == "string"


def _factorize(cells: pd.Series[Any]) -> Labels:
    if cells.dtype != object or _is_text(cells):
        codes, values = factorize_column(cells)
        return Labels(codes, values.tolist())
    # Cells may be lists, arrays or dicts, which are not hashable.
    objects = cells.tolist()
    index_by_key: dict[Hashable, int] = {}
    first_positions = (
        index_by_key.setdefault(make_key(cell), position) for position, cell in enumerate(objects)
    )
    codes = np.fromiter(first_positions, np.int64, len(objects))
    positions, codes = np.unique(codes, return_inverse=True)
    codes[cells.isna().to_numpy()] = MISSING_CODE
    return Labels(codes, [objects[position] for position in positions])


def _factorize_texts(cells: pd.Series[Any]) -> tuple[IntArray, Texts]:
    """Return each row's index into the distinct stripped texts; `MISSING_CODE` if it is blank."""
    raw_codes, raw_texts = factorize_column(cells)
    texts = pd.Series(raw_texts, dtype="str").str.strip()
    if not texts.str.isascii().all():
        texts = texts.str.normalize("NFC")
    codes, distinct_texts = pd.factorize(texts.mask(texts == ""))
    return narrow_integers(np.append(codes, MISSING_CODE))[raw_codes], pd.Series(distinct_texts)


def _reject_spelling_variants(
    table: LogTable, column: Hashable, codes: IntArray, texts: Texts
) -> None:
    """Refuse labels such as "Sun" and "sun.", which would silently be two states or episodes."""
    spellings = texts if texts.str.isascii().all() else texts.str.normalize("NFKC")
    spellings = spellings.str.replace(_INVISIBLE_PATTERN, "", regex=True)
    spellings = spellings.str.lower().str.replace(r"([^.])\.$", r"\1", regex=True)
    repeated_spellings = spellings[spellings.duplicated()]
    if len(repeated_spellings):
        variant_codes = spellings.index[spellings == repeated_spellings.iloc[0]].tolist()
        variant_codes.sort(key=lambda code: (codes == code).sum())
        problem = (
            f"is also spelled {texts[variant_codes[-1]]!r}. Use one spelling or, if they are "
            "different values, pass a DataFrame."
        )
        raise table.make_error(int((codes == variant_codes[0]).argmax()), column, problem)


def _stack_cells(cells: list[Any]) -> FloatArray:
    """Stack numbers or vectors. A cell that is not shaped like the first one becomes NaN."""
    try:
        return np.array(cells, np.float64)
    except TypeError, ValueError:
        pass
    length = len(cells[0]) if isinstance(cells[0], list | tuple | np.ndarray) else None
    numbers = np.full((len(cells),) if length is None else (len(cells), length), np.nan)
    for position, cell in enumerate(cells):
        try:
            numbers[position] = np.reshape(np.array(cell, np.float64), numbers.shape[1:])
        except TypeError, ValueError:
            break
    return numbers


def _cast_to_floats(texts: Texts) -> FloatArray:
    return np.asarray(pa.array(texts).cast(pa.float64()), np.float64)


def _parse_number_column(table: LogTable, column: Hashable, decimal: str | None) -> FloatArray:
    if decimal == ".":
        # Rewards are often all distinct, so a clean column is cast without factorizing it.
        try:
            return _cast_to_floats(table.frame[column])
        except pa.ArrowInvalid:
            pass
    codes, texts = _factorize_texts(table.frame[column])
    numbers = np.append(_parse_numbers(table, column, codes, texts, decimal), np.nan)
    return np.asarray(numbers[codes], np.float64)


def _normalize_numbers(texts: Texts) -> Texts:
    if not texts.str.isascii().all():
        texts = texts.str.replace("[\u00a0\u202f]", " ", regex=True)
        texts = texts.str.replace("\u2212", "-").str.replace("\u2019", "'")
    return texts.str.strip()


def _parse_numbers(
    table: LogTable, column: Hashable, codes: IntArray, texts: Texts, decimal: str | None
) -> FloatArray:
    """Return the number that each text spells, or NaN."""
    texts = _normalize_numbers(texts)
    if decimal is None:
        # Every number fits both conventions. Only a semicolon delimiter implies one.
        ambiguous_marks = "." if table.delimiter == ";" else ","
        is_ambiguous = texts.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}[{ambiguous_marks}]\d{{3}}")
        problem = "may have a decimal mark or a thousands separator. Pass decimal='.' or ','."
        _reject_values(table, column, codes, is_ambiguous.to_numpy(np.bool_), problem)
        decimal = "," if table.delimiter == ";" else "."
    is_number = texts.str.fullmatch(_NUMBER_PATTERNS[decimal]).to_numpy(np.bool_)
    separators = "[, ']" if decimal == "." else "[. ']"
    digits = texts[is_number].str.replace(separators, "", regex=True).str.replace(",", ".")
    numbers = np.full(len(texts), np.nan)
    numbers[is_number] = _cast_to_floats(digits)
    return numbers


def _parse_dates(
    table: LogTable, column: Hashable, codes: IntArray, texts: Texts, day_first: bool | None
) -> pd.Series[Any]:
    """Return the time that each text spells, or NaT."""
    is_year_last = texts.str.fullmatch(_YEAR_LAST_PATTERN).to_numpy(np.bool_)
    if is_year_last.any():
        parts = texts[is_year_last].str.extract(_YEAR_LAST_PATTERN)
        if day_first is None:
            day_first = _infer_day_first(parts)
        if day_first is None:
            problem = (
                "may have the day or the month first. Pass day_first=True or False, or write "
                "dates like 2024-01-31."
            )
            _reject_values(table, column, codes, is_year_last, problem)
        day, month = (parts[0], parts[2]) if day_first else (parts[2], parts[0])
        # The pivot of two-digit years is that of POSIX strptime.
        century = np.where(parts[3].astype(int) < 69, "20", "19")
        year = parts[3].where(parts[3].str.len() == 4, century + parts[3])
        iso_texts = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts[4]
        # pandas would read 2024-13-01 as the 13th of January.
        texts = texts.mask(is_year_last, iso_texts.where(month.astype(int) <= 12, ""))
    texts = texts.where(texts.str.contains(r"\d"), "")  # pandas would read "now" and "May".
    times = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    for date_format, suffix in (("%G-W%V-%u", "-1"), ("mixed", "")):
        remaining_texts = texts[times.isna()] + suffix
        if len(remaining_texts):
            parsed = pd.to_datetime(remaining_texts, format=date_format, utc=True, errors="coerce")
            times = parsed.combine_first(times.dropna()).reindex(texts.index)
    return times


def _infer_day_first(parts: pd.DataFrame) -> bool | None:
    day_first_count = (parts[0].astype(int) > 12).sum()
    month_first_count = (parts[2].astype(int) > 12).sum()
    if day_first_count or month_first_count:
        return bool(day_first_count >= month_first_count)
    # No locale writes the month first with periods.
    return True if (parts[1] == ".").all() else None


def validate_decimal_mark(decimal: str | None) -> None:
    """Raise `InputError` unless `decimal` is a decimal mark or None."""
    if decimal not in (None, *_NUMBER_PATTERNS):
        raise InputError(f"decimal must be '.' or ',', got {decimal!r}.")
