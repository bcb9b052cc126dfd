"""The SQLite container."""

import numpy as np
import pytest

import policygraph as pg
from policygraph.storage import checkpoint as container


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a ?#%.pg"


@pytest.mark.parametrize(
    "array",
    [np.arange(12.0).reshape(3, 4).T, np.zeros((0, 2)), np.array(True), np.arange(9, dtype=">i2")],
)
def test_array_round_trips_in_several_parts(path, array, monkeypatch):
    monkeypatch.setattr(container, "_PART_BYTES", 7)
    container.write_checkpoint(pg.Checkpoint({"note": ["é", 1]}, {"x": array}), path)
    checkpoint = container.read_checkpoint(path)
    assert checkpoint.documents == {"note": ["é", 1]}
    assert checkpoint.arrays["x"].shape == array.shape
    assert checkpoint.arrays["x"].tolist() == array.tolist()


def test_prefixes_select_names(path):
    arrays = {"a/x": np.ones(1), "b/x": np.ones(1)}
    container.write_checkpoint(pg.Checkpoint({"a": 1, "b": 2}, arrays), path)
    checkpoint = container.read_checkpoint(path, ("b",))
    assert (checkpoint.documents, list(checkpoint.arrays)) == ({"b": 2}, ["b/x"])


@pytest.mark.parametrize(
    "checkpoint", [pg.Checkpoint({"bad": {1}}), pg.Checkpoint({}, {"bad": np.array([None])})]
)
def test_value_that_is_not_data_is_named_and_not_written(path, checkpoint):
    with pytest.raises(pg.InputError, match="'bad'"):
        container.write_checkpoint(checkpoint, path)
    assert list(path.parent.iterdir()) == []


def test_truncation_of_trailing_zeros_is_detected(path):
    container.write_checkpoint(pg.Checkpoint({}, {"x": np.zeros(4000)}), path)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(pg.StorageError, match="truncated"):
        container.read_checkpoint(path)
