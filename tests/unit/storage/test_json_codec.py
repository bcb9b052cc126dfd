"""The JSON encoding of keys and attribute values, whose tags are part of the file format."""

import json

import numpy as np
import pytest

import policygraph as pg
from policygraph.storage.json_codec import decode_value, encode_value
from policygraph.utils.keys import make_key


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "null"),
        ((1, "a", 0.5, True), '[1, "a", 0.5, true]'),
        (((1,), ()), "[[1], []]"),
        ([1, (2,)], '{"list": [1, [2]]}'),
        (frozenset({3}), '{"frozenset": [3]}'),
        ({3}, '{"set": [3]}'),
        (b"\x00\xff", '{"bytes": "00ff"}'),
        ({"a": [1], 2: None}, '{"dict": [["a", {"list": [1]}], [2, null]]}'),
        (make_key({"b": 1, "a": [0]}), '{"fields": [["a", [0]], ["b", 1]]}'),
        (np.float32(0.5), '{"scalar": 0.5, "dtype": "float32"}'),
        (np.array([[1, 2]], np.int8), '{"array": [[1, 2]], "dtype": "int8"}'),
    ],
)
def test_value_round_trips_through_literal_json(value, text):
    assert json.dumps(encode_value(value)) == text
    decoded = decode_value(json.loads(text))
    assert type(decoded) is type(value)
    assert repr(decoded) == repr(value)


@pytest.mark.parametrize("value", [object(), (1, print), np.array(["a"])])
def test_object_is_rejected(value):
    with pytest.raises(pg.InputError, match="cannot be stored as data"):
        encode_value(value)
