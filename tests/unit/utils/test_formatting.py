"""Text forms of values and keys."""

import numpy as np
import pytest

from policygraph.utils.formatting import escape_csv_cell, format_key, format_value, quote_text


@pytest.mark.parametrize(
    ("text", "expected"), [("=1+1", "'=1+1"), ("  @a", "'  @a"), ("-x", "'-x"), ("a=b", "a=b")]
)
def test_escape_csv_cell(text, expected):
    assert escape_csv_cell(text) == expected


def test_format_value_omits_negative_infinity():
    assert format_value(np.array([1 / 3, -np.inf, -2]), ("a", "b", "c")) == "(a=0.333333, c=-2)"


def test_format_key_leaves_strings_unquoted():
    assert [format_key(key) for key in ("a", 1, ("a", 1))] == ["a", "1", "('a', 1)"]


def test_quote_text_gives_one_ascii_line():
    assert quote_text('é\n"') == '"\\u00e9\\n\\""'
