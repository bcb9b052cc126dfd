"""The metrics, validation and output directory of a sweep."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import policygraph as pg
from policygraph.cli import main
from policygraph.sweeps import Environment, grid
from tests.support.environments import CONCAVE_TREASURE_FRONT
from tests.support.sweeps import BANDIT_ENV_ID, BanditEnv, RunMonitor, drop_cpu_seconds

TREASURE_ENV_ID = "deep-sea-treasure-concave-v0"


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_metrics_match_known_front():
    env = Environment(TREASURE_ENV_ID, ref=(0, -200), reference_front=CONCAVE_TREASURE_FRONT)
    results = pg.sweep(env, seeds=1, steps=500, every=100, jobs=1)
    table = results.table
    first_row = table.iloc[0]
    last_row = table.iloc[-1]
    assert table["steps"].tolist() == [100, 200, 300, 400, 500]
    assert table["cpu_seconds"].is_monotonic_increasing
    assert first_row["hypervolume"] < 22_855
    assert last_row["hypervolume"] == last_row["realized_hypervolume"] == 22_855
    assert last_row[["policies", "promises_kept", "distance"]].tolist() == [10, 10, 0]

    weights = np.linspace([0, 1], [1, 0], 10_001)
    expected_utility = (weights @ CONCAVE_TREASURE_FRONT.T).max(axis=1).mean()
    assert last_row["expected_utility"] == pytest.approx(expected_utility, rel=1e-3)

    early_policies = results.policies(over_time=True).query("steps == 100")
    early_values = early_policies[["promised_0", "promised_1"]].to_numpy()
    distances = np.linalg.norm(CONCAVE_TREASURE_FRONT[:, None] - early_values, axis=2)
    assert 0 < first_row["distance"] == pytest.approx(distances.min(axis=1).mean())


def test_table_separates_promised_from_realized_metrics():
    settings = grid(follow_colors=[True, False]) | {"unevaluated": {"evaluate": "never"}}
    env = Environment(TREASURE_ENV_ID, ref=(0, -200))
    results = pg.sweep(
        env, settings=settings, seeds=1, steps=500, evaluate="last", episodes=3, jobs=1
    )
    evaluated_rows = results.table.dropna()[["settings", "steps"]].to_numpy().tolist()
    assert evaluated_rows == [["follow_colors=True", 500], ["follow_colors=False", 500]]
    default, naive, _ = results.final.to_dict("records")
    assert naive["hypervolume"] == default["hypervolume"] == default["realized_hypervolume"]
    assert naive["realized_hypervolume"] < naive["hypervolume"]
    assert naive["promises_kept"] < naive["evaluated"] == default["promises_kept"] == 10


def test_each_combination_runs_with_its_own_settings():
    results = pg.sweep(
        {"concave": TREASURE_ENV_ID, "convex": "deep-sea-treasure-v0"},
        ["non-stationary", pg.StationaryLearner],
        grid(max_length=[1, 3]),
        [7, 4],
        steps=60,
        every=60,
        evaluate="never",
        metrics={"stationary": lambda learner: learner.stationary},
        jobs=1,
    )
    assert results.table[["env", "learner", "settings", "seed"]].to_numpy().tolist() == [
        [env_name, learner_name, f"max_length={max_length}", seed]
        for env_name in ("concave", "convex")
        for learner_name in ("non-stationary", "stationary")
        for max_length in (1, 3)
        for seed in (7, 4)
    ]
    assert results.table["policies"].tolist() == [1, 1, 2, 2] * 4
    assert results.table["stationary"].tolist() == [0, 0, 0, 0, 1, 1, 1, 1] * 2
    assert results.policies().groupby("env")["promised_0"].max().tolist() == pytest.approx([2, 8.2])


def test_paper_settings_can_be_swept_independently():
    settings = grid(
        schedule=["changes", "step"], exploration=["least_tried", "epsilon_greedy"], max_length=[3]
    )
    results = pg.sweep(TREASURE_ENV_ID, settings=settings, seeds=1, steps=300, every=300, jobs=1)
    returns = results.policies()[["realized_0", "realized_1"]].to_numpy().tolist()
    assert returns == [[1, -1], [2, -3]] * 4


def test_curves_use_student_interval_over_seeds():
    results = pg.sweep(BANDIT_ENV_ID, seeds=4, steps=40, every=20, evaluate="never", jobs=1)
    hypervolumes = results.final["hypervolume"]
    assert hypervolumes.nunique() > 1
    last_row = results.curves().iloc[-1]
    expected_interval = stats.ttest_1samp(hypervolumes, 0).confidence_interval()
    assert (last_row["low"], last_row["high"]) == pytest.approx(expected_interval)
    (line,) = results.plot().lines
    assert line.get_xydata()[-1] == pytest.approx([40, hypervolumes.mean()])
    with pytest.raises(pg.InputError, match="speed"):
        results.curves("speed")


@pytest.mark.parametrize(
    ("invalid_kwargs", "pattern"),
    [
        ({"settings": {"valid": {}, "invalid": {"speed": 3}}}, "speed"),
        ({"settings": grid(max_length=[5, 0])}, "max_length.*0"),
        ({"settings": grid(follow_colors=["no"])}, "follow_colors.*no"),
        ({"settings": grid(evaluate=["often"])}, "evaluate.*often"),
        ({"settings": grid(front=["trajectory_front"])}, "continuing"),
        ({"settings": {"max_length": [5, 10]}}, "grid"),
        ({"learners": ["stationary", "sarsa"]}, "sarsa"),
        ({"learners": ["stationary", "stationary"]}, "learners"),
        ({"env": "deep-sea-tresure-v0"}, "deep-sea-tresure-v0"),
        ({"env": Environment(TREASURE_ENV_ID, {"width": 3})}, "width"),
        ({"env": Environment(TREASURE_ENV_ID, ref=(0, 0, 0))}, r"\b2\b"),
        ({"env": BanditEnv()}, "(?i)register"),
        ({"seeds": [1, 1]}, "seeds"),
        ({"steps": 0}, "steps.*0"),
        ({"jobs": 0}, "jobs.*0"),
        ({"metrics": {"seed": len}}, "metric"),
    ],
)
def test_invalid_argument_fails_before_any_run(tmp_path, invalid_kwargs, pattern):
    monitor = RunMonitor(tmp_path)
    kwargs = {"steps": 20, "jobs": 1} | invalid_kwargs
    envs = [monitor.env, kwargs.pop("env", TREASURE_ENV_ID)]
    with pytest.raises(pg.InputError, match=pattern):
        pg.sweep(envs, out=tmp_path / "output", **kwargs)
    assert monitor.get_process_ids() == []
    assert not (tmp_path / "output").exists()


@pytest.mark.parametrize(
    ("parameter_name", "value"),
    [
        ("steps", 30),
        ("seeds", 3),
        ("learners", "stationary"),
        ("settings", {"default": {"max_length": 3}}),
        ("envs", Environment(BANDIT_ENV_ID, {"normal_run_count": 1})),
        ("evaluate", "last"),
    ],
)
def test_directory_of_different_sweep_is_not_modified(tmp_path, parameter_name, value):
    kwargs = {"envs": BANDIT_ENV_ID, "seeds": 2, "steps": 20, "evaluate": "never", "jobs": 1}
    pg.sweep(out=tmp_path, **kwargs)
    original_files = read_all_files(tmp_path)
    with pytest.raises(pg.InputError, match=f"different sweep.*{parameter_name}"):
        pg.sweep(out=tmp_path, **kwargs | {parameter_name: value})
    assert read_all_files(tmp_path) == original_files


def test_directory_with_foreign_files_is_not_modified(tmp_path):
    (tmp_path / "results.csv").write_text("original")
    with pytest.raises(pg.InputError, match="empty"):
        pg.sweep(BANDIT_ENV_ID, steps=20, out=tmp_path, jobs=1)
    assert read_all_files(tmp_path) == {tmp_path / "results.csv": b"original"}


def test_corrupt_run_is_repeated_and_new_reference_reuses_runs(tmp_path):
    monitor = RunMonitor(tmp_path)
    kwargs = {"seeds": 3, "steps": 20, "evaluate": "never", "out": tmp_path / "output", "jobs": 1}
    expected_table = drop_cpu_seconds(pg.sweep(monitor.env, **kwargs).table)
    (tmp_path / "output/runs/00001.json").write_text('{"env": ')
    table = drop_cpu_seconds(pg.sweep(monitor.env, **kwargs).table)
    pd.testing.assert_frame_equal(table, expected_table)
    rescored = pg.sweep(Environment(BANDIT_ENV_ID, monitor.env.arguments, ref=(-9, -9)), **kwargs)
    assert len(monitor.get_process_ids()) == 4
    assert (rescored.final["hypervolume"] > 90).all()


def test_csv_labels_are_escaped_against_formula_injection(tmp_path):
    pg.sweep({"=1+1": BANDIT_ENV_ID}, seeds=1, steps=20, evaluate="never", out=tmp_path, jobs=1)
    for file_name in "results.csv", "policies.csv":
        rows = csv.DictReader((tmp_path / file_name).read_text().splitlines())
        assert {row["env"] for row in rows} == {"'=1+1"}


def test_sweep_command_writes_tables_and_curves(tmp_path, capsys):
    arguments = ["sweep", TREASURE_ENV_ID, "--learners", "non-stationary", "stationary"]
    arguments += ["--setting", "max_length=1,3", "--seeds", "2", "--steps", "60", "--every", "30"]
    arguments += ["--ref", "0", "-5", "--reference-front", "[[2,-3]]"]
    arguments += ["--jobs", "1", "--out", str(tmp_path)]
    assert main(arguments) == 0
    assert "8/8" in capsys.readouterr().err
    final_rows = pd.read_csv(tmp_path / "results.csv").query("steps == 60")
    assert final_rows["realized_hypervolume"].tolist() == [4, 4, 6, 6] * 2
    assert final_rows["distance"].tolist() == pytest.approx([5**0.5, 5**0.5, 0, 0] * 2)
    assert json.loads((tmp_path / "references.json").read_text())[0]["ref"] == [0, -5]
    assert (tmp_path / "hypervolume.png").read_bytes().startswith(b"\x89PNG")
    assert main([*arguments, "--setting", "speed=3"]) == 1
    assert "speed" in capsys.readouterr().err
