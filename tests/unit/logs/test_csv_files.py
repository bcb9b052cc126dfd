"""A CSV file as people save it reads like a clean one, or gets an error with its row and column."""

import datetime
import re

import pytest

import policygraph as pg
from policygraph.logs import tables
from tests.support.logs import list_episodes

CLEAN_CSV = """\
store,date,stock,weather,order_size,profit,waste,closed
North,2024-02-05,1,sun,0,-3.5,0.25,true
Süd,2024-01-29,0,rain,1,7,0,false
North,2023-12-25,2,rain,0,1234.5,1,false
North,2024-01-29,0,sun,1,10.25,0,false
Süd,2023-12-25,2,sun,0,8,0.5,false
"""
EXPECTED_EPISODES = [
    [((2, "sun"), 0, [8, -0.5], (0, "rain"), False), ((0, "rain"), 1, [7, 0], None, False)],
    [
        ((2, "rain"), 0, [1234.5, -1], (0, "sun"), False),
        ((0, "sun"), 1, [10.25, 0], (1, "sun"), False),
        ((1, "sun"), 0, [-3.5, -0.25], None, True),
    ],
]
COLUMNS = {
    "observation": ["stock", "weather"],
    "action": "order_size",
    "reward": "profit",
    "cost": "waste",
    "episode": "store",
    "order_by": "date",
    "terminated": "closed",
}
HEADER, _, BODY = CLEAN_CSV.partition("\n")
EUROPEAN_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")


def format_dates(date_format, text=CLEAN_CSV):
    def format_match(match):
        return datetime.date.fromisoformat(match[0]).strftime(date_format)

    return re.sub(r"\d{4}-\d\d-\d\d", format_match, text)


@pytest.fixture
def read_csv(tmp_path):
    def read_text(text, file_encoding="utf-8", **arguments):
        path = tmp_path / "log [1].CSV"
        path.write_text(text, file_encoding, newline="")
        return list_episodes(pg.read_log(path, **COLUMNS | arguments))

    return read_text


EQUIVALENT_FILES = {
    "clean": CLEAN_CSV,
    "bom": "\ufeff" + CLEAN_CSV,
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "mixed_line_endings": CLEAN_CSV.replace("\n", "\r\n", 2).rstrip(),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "decimal_commas": EUROPEAN_CSV,
    "thousands_periods": EUROPEAN_CSV.replace("1234", "1.234"),
    "thousands_spaces": EUROPEAN_CSV.replace("1234", "1\u00a0234"),
    "thousands_commas": CLEAN_CSV.replace("1234.5", '"1,234.5"'),
    "quoted_decimal_commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN_CSV),
    "minus_sign": CLEAN_CSV.replace("-3.5", "\u22123.5"),
    "exponent": CLEAN_CSV.replace("1234.5", "1.2345E+3"),
    "integer_as_float": CLEAN_CSV.replace(",2,rain", ",2.0,rain"),
    "header_case_and_spaces": f"{HEADER.upper().replace(',', ' , ').replace('_', ' ')}\n{BODY}",
    "spaces_around_cells": CLEAN_CSV.replace(",", " , "),
    "all_quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN_CSV),
    "blank_rows": CLEAN_CSV.replace("\nSüd", "\n\n  \n,,,,,,,\nSüd") + "\n\n",
    "trailing_delimiter": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "title": "Bob's \"weekly report, all stores, 2024\n\n" + CLEAN_CSV,
    "title_and_decimal_commas": "\ufeffsep=;\r\nProfit, stock, waste\r\n" + EUROPEAN_CSV,
    "flag_spellings": CLEAN_CSV.replace("true", "Yes").replace("false", "0"),
    "decomposed_accent": CLEAN_CSV.replace("ü", "u\u0308", 1),
    "day_first": format_dates("%d/%m/%Y"),
    "month_first": format_dates("%m/%d/%Y %I:%M %p"),
    "short_year": format_dates("%d.%m.%y"),
    "year_first": format_dates("%Y/%m/%d"),
    "compact_date": format_dates("%Y%m%d"),
    "month_abbreviation": format_dates("%d-%b-%y"),
    "month_name": format_dates('"%A, %B %d, %Y"'),
    "iso_week": format_dates("%G-W%V"),
    "timestamp": format_dates("%Y-%m-%dT08:00:00+02:00"),
    "mixed_date_spellings": CLEAN_CSV.replace("2024-02-05", "5 Feb 2024"),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_variant_reads_like_clean_file(name, read_csv):
    assert read_csv(EQUIVALENT_FILES[name]) == EXPECTED_EPISODES


AMBIGUOUS_DATES = CLEAN_CSV.replace("2023-12-25", "2024-01-03").replace("01-29", "02-01")
INVALID_FILES = {
    "empty_reward": (CLEAN_CSV.replace(",7,", ",,"), "row 3, column 'profit'.*empty"),
    "text_reward": (CLEAN_CSV.replace(",7,", ",n/a,"), "row 3, column 'profit': 'n/a'"),
    "infinite_reward": (CLEAN_CSV.replace(",7,", ",inf,"), "row 3, column 'profit': 'inf'"),
    "row_after_title_and_blank": (
        "Title\n" + CLEAN_CSV.replace("\nSüd", "\n\nSüd", 1).replace(",7,", ",?,"),
        "row 5, column 'profit'",
    ),
    "mixed_decimal_marks": (EUROPEAN_CSV.replace("10,25", "10.25"), "row 5, column 'profit'"),
    "unquoted_decimal_comma": (CLEAN_CSV.replace("10.25", "10,25"), "row 5, column 9"),
    "two_extra_fields": (CLEAN_CSV.replace("10.25", "1,0,25"), "line 5"),
    "totals_row": (CLEAN_CSV + "Total,,5,,2,1256.25,1.75,\n", "row 7, column 'store'.*totals"),
    "unlabeled_totals_row": (CLEAN_CSV + ",,,,,1256.25,1.75,\n", "row 7, column.*totals"),
    "filled_totals_row": (
        CLEAN_CSV + "All,2024-02-05,5,sun,2,1256.25,1.75,1\n",
        "row 7, column 'profit'.*totals",
    ),
    "empty_observation": (CLEAN_CSV.replace(",0,rain", ",,rain"), "row 3, column 'stock'"),
    "placeholder": (CLEAN_CSV.replace(",0,rain", ",#N/A,rain"), "row 3, column 'stock'"),
    "label_case": (CLEAN_CSV.replace(",0,sun", ",0,Sun"), "row 5, column 'weather'.*'sun'"),
    "zero_width_space": (CLEAN_CSV.replace("North", "North\u200b", 1), "row 2, column 'store'"),
    "color_codes": (CLEAN_CSV.replace("North", "\x1b[1mNorth\x1b[0m", 1), "row 2, column 'store'"),
    "tab_in_label": (CLEAN_CSV.replace("North", "No\trth", 1), "row 2, column 'store'"),
    "flag": (CLEAN_CSV.replace("true", "maybe"), "row 2, column 'closed'"),
    "ambiguous_date": (
        format_dates("%d/%m/%Y", AMBIGUOUS_DATES),
        "row 2, column 'date'.*day_first",
    ),
    "conflicting_dates": (
        format_dates("%d/%m/%Y").replace("05/02", "02/15"),
        "row 2, column 'date'",
    ),
    "impossible_date": (CLEAN_CSV.replace("02-05", "02-31"), "row 2, column 'date'"),
    "duplicate_step": (CLEAN_CSV.replace("02-05", "01-29"), "row 5, column 'date'.*row 2"),
    "missing_column": (CLEAN_CSV.replace("waste", "loss"), "no column 'waste'.*'loss'"),
    "repeated_column": (HEADER + ",profit\n" + BODY, "more than one column 'profit'"),
    "header_only": (HEADER, "no rows"),
    "empty_file": ("", "empty"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_names_the_cell(name, read_csv):
    text, pattern = INVALID_FILES[name]
    with pytest.raises(pg.InputError, match=pattern):
        read_csv(text)


@pytest.mark.parametrize(("date_format", "day_first"), [("%d/%m/%Y", True), ("%m/%d/%Y", False)])
def test_day_first_resolves_ambiguous_dates(date_format, day_first, read_csv):
    text = format_dates(date_format, AMBIGUOUS_DATES)
    assert read_csv(text, day_first=day_first) == EXPECTED_EPISODES


@pytest.mark.parametrize(("decimal", "expected_reward"), [(".", 1.25), (",", 1250)])
def test_decimal_resolves_ambiguous_number(decimal, expected_reward, read_csv):
    text = HEADER.replace(",", ";") + "\nNorth;1;0;sun;0;1.250;0;true\n"
    with pytest.raises(pg.InputError, match=r"row 2, column 'profit'.*decimal="):
        read_csv(text)
    assert read_csv(text, decimal=decimal)[0][0][2] == [expected_reward, 0]


def test_other_encoding_must_be_named(read_csv):
    with pytest.raises(pg.InputError, match="encoding='cp1252'"):
        read_csv(CLEAN_CSV, "cp1252")
    assert read_csv(CLEAN_CSV, "cp1252", encoding="cp1252") == EXPECTED_EPISODES


def test_utf_16_is_among_the_suggested_encodings(read_csv):
    with pytest.raises(pg.InputError, match="encoding='utf-16'"):
        read_csv(CLEAN_CSV, "utf-16")
    assert read_csv(CLEAN_CSV, "utf-16", encoding="utf-16") == EXPECTED_EPISODES


def test_workbook_is_not_taken_for_text(tmp_path):
    (tmp_path / "log.XLSX").write_bytes(b"PK\x03\x04\xff")
    with pytest.raises(pg.InputError, match=r"workbook.*read_excel"):
        pg.read_log(tmp_path / "log.XLSX", **COLUMNS)


def test_file_over_the_size_limit_is_refused(read_csv, monkeypatch):
    monkeypatch.setattr(tables, "MAX_CSV_BYTES", 100)
    with pytest.raises(pg.InputError, match=r"limit.*Parquet"):
        read_csv(CLEAN_CSV)
