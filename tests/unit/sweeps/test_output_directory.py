"""The versioned format of a sweep's output directory."""

import json

import pandas as pd
import pytest

import policygraph as pg
from policygraph.sweeps import output_directory


def run_sweep(directory, **arguments):
    return pg.sweep(
        "policygraph/Whirlpool-v0",
        seeds=1,
        steps=300,
        every=300,
        out=directory,
        jobs=1,
        **arguments,
    )


def edit_document(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_run_file_has_the_documented_keys(tmp_path):
    run_sweep(tmp_path)
    document = json.loads((tmp_path / "runs" / "00000.json").read_text())
    (checkpoint,) = document["checkpoints"]
    assert document["format_version"] == 2
    assert " ".join(checkpoint) == "steps cpu_seconds meaning promised lengths metrics evaluations"
    assert " ".join(checkpoint["evaluations"][0]) == (
        "policy realized standard_error kept verdict interval"
    )


def test_another_package_version_resumes(tmp_path, monkeypatch):
    expected = run_sweep(tmp_path)
    monkeypatch.setattr(output_directory, "version", lambda _: "99.0")
    # Equal CPU times show that the run was read back.
    pd.testing.assert_frame_equal(run_sweep(tmp_path).table, expected.table, check_exact=True)


@pytest.mark.parametrize("name", ["sweep.json", "runs/00000.json"])
def test_newer_format_is_refused_and_unchanged(name, tmp_path):
    run_sweep(tmp_path)
    edit_document(tmp_path / name, format_version=3)
    content = (tmp_path / name).read_text()
    with pytest.raises(pg.StorageError, match=r"format version 3.*upgrade"):
        run_sweep(tmp_path)
    assert (tmp_path / name).read_text() == content


def test_run_with_missing_keys_is_executed_again(tmp_path):
    expected = run_sweep(tmp_path).policies()
    edit_document(tmp_path / "runs" / "00000.json", checkpoints=[{"steps": 300}])
    pd.testing.assert_frame_equal(run_sweep(tmp_path).policies(), expected)


def test_policies_table_has_verdicts_beside_intervals(tmp_path):
    results = pg.sweep(
        "tests.support.sweeps:BanditEnv", seeds=1, steps=2_000, every=2_000, out=tmp_path, jobs=1
    )
    lottery = pd.read_csv(tmp_path / "policies.csv").iloc[0]
    assert 0.5 < lottery["low_1"] < lottery["promised_1"] < lottery["high_1"] < 1.5
    assert lottery["verdict"] in ("kept", "inconclusive")
    assert results.final["promises_broken"].tolist() == [0]


def test_user_metric_may_replace_a_secondary_column(tmp_path):
    results = run_sweep(tmp_path, metrics={"sparsity": lambda _: -1})
    assert results.table["sparsity"].tolist() == [-1]
