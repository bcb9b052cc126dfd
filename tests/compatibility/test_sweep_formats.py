"""Sweep directories of every released format are read back, and resume their missing runs."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import policygraph as pg
from policygraph.sweeps import Environment, grid

FORMATS_DIRECTORY = Path(__file__).with_name("formats")
RUN_COUNT = 8


def run_sweep(output_directory):
    """Return the results, and the learners of the runs that were executed, not read back."""
    executed_learners = []

    def count_states(learner):
        if not any(learner is other for other in executed_learners):
            executed_learners.append(learner)
        return len(learner.model)

    results = pg.sweep(
        Environment("policygraph/Whirlpool-v0", {"odds": 1.0}, ref=(-10, 0)),
        ["non-stationary", "stationary"],
        grid(max_length=[3, 8]),
        seeds=2,
        steps=400,
        every=200,
        metrics={"states": count_states},
        out=output_directory,
        jobs=1,
    )
    return results, executed_learners


def copy_directory(source, tmp_path):
    return shutil.copytree(source, tmp_path / source.name)


@pytest.mark.parametrize("version", ["1"])
def test_complete_sweep_is_read_without_running(version, tmp_path):
    source = FORMATS_DIRECTORY / version / "sweep-complete"
    output_directory = copy_directory(source, tmp_path)
    results, executed_learners = run_sweep(output_directory)

    assert executed_learners == []
    assert len(results.final) == RUN_COUNT
    for name in ["results.csv", "policies.csv"]:
        expected = pd.read_csv(source / name)
        actual = pd.read_csv(output_directory / name)
        pd.testing.assert_frame_equal(actual[expected.columns], expected)


@pytest.mark.parametrize("version", ["1"])
def test_interrupted_sweep_runs_only_the_missing_run(version, tmp_path):
    output_directory = copy_directory(FORMATS_DIRECTORY / version / "sweep-interrupted", tmp_path)
    _, executed_learners = run_sweep(output_directory)

    assert len(executed_learners) == 1
    expected = pd.read_csv(FORMATS_DIRECTORY / version / "sweep-complete" / "results.csv")
    expected = expected.drop(columns="cpu_seconds")
    actual = pd.read_csv(output_directory / "results.csv")
    pd.testing.assert_frame_equal(actual[expected.columns], expected)
    assert run_sweep(output_directory)[1] == []
