"""Both reproduction studies, at a small size."""

import importlib

import pandas as pd
import pytest

from policygraph.reproduce import figure_4
from tests.support.whirlpool import WHIRLPOOL_FRONT


@pytest.fixture
def run_study(run_cli, tmp_path):
    def run_one_seed(study_name, step_count, **kwargs):
        options = ["--seeds", 1, "--steps", step_count, "--jobs", 1, "--quiet"]
        return run_cli("reproduce", study_name, "--out", tmp_path, *options, **kwargs)

    return run_one_seed


def read_figure_data(output_directory, figure_name):
    assert (output_directory / f"{figure_name}.png").read_bytes().startswith(b"\x89PNG")
    return pd.read_csv(output_directory / f"{figure_name}.csv")


def shorten_ablation_evaluations(monkeypatch):
    study = importlib.import_module("policygraph.reproduce.ablations")
    monkeypatch.setattr(study, "_EVALUATION_STEPS", 60)
    monkeypatch.setattr(study, "_CHECKPOINT_COUNT", 2)


def test_ablation_study_writes_figure_7_and_protects_directory(run_study, tmp_path, monkeypatch):
    shorten_ablation_evaluations(monkeypatch)
    assert "S, no reconnect" in run_study("ablations", 200)
    returns = read_figure_data(tmp_path, "figure-7a").set_index(["learner", "length"])
    assert returns.loc[("NS", 3), "mean"] == pytest.approx(8.2, abs=0.02)
    assert returns.loc[("naive selection", 3), "mean"] < 7
    assert read_figure_data(tmp_path, "figure-7b")["learner"].nunique() == 5
    rates = read_figure_data(tmp_path, "figure-7c").query("measure == 'realized'")
    rate_by_learner = rates.set_index("learner")["mean"]
    assert rate_by_learner["NS, max length 2"] == pytest.approx(0.7)
    assert rate_by_learner["NS, max length 30"] == pytest.approx(8.2 / 3, abs=0.01)
    assert set(read_figure_data(tmp_path, "figure-7d")["measure"]) == {"splits", "mismatches"}
    assert set(read_figure_data(tmp_path, "length-criterion")["learner"]) == {"NS", "NS, no length"}

    assert "different sweep" in run_study("ablations", 300, expected_status=1)
    assert "different sweep" in run_study("whirlpool", 200, expected_status=1)


def test_whirlpool_study_writes_figure_4(run_study, tmp_path):
    def read_tabular_rows(figure_name):
        return read_figure_data(tmp_path, figure_name).query("learner == 'tabular'")

    run_study("whirlpool", 600)
    assert len(pd.read_csv(tmp_path / "summary.csv")) == 4
    estimates = read_tabular_rows("figure-4a")[["promised_0", "promised_1"]]
    assert estimates.to_numpy().tolist() == WHIRLPOOL_FRONT
    assert read_tabular_rows("figure-4b")["policies"].tolist() == [1, 1, 1]
    assert read_tabular_rows("figure-4c")["mean"].iloc[-1] == 3


@pytest.mark.parametrize(
    ("fuel", "treasure", "standard_error", "expected_kind"),
    [
        (-1, 1, 0, "(-1, 1)"),
        (-5, 3, 0, "(-5, 3)"),
        (-5, 0, 0, "whirlpool"),
        (-5, 0.5, 0.2, "whirlpool"),
        (-7, 1, 0.3, "whirlpool"),
        (-7, 1, 0, "other"),
        (-20, 0, 0, "other"),
    ],
)
def test_policy_is_classified_by_realized_return(fuel, treasure, standard_error, expected_kind):
    row = {"realized_0": fuel, "realized_1": treasure, "standard_error_1": standard_error}
    policies = pd.DataFrame([row | {"promised_0": -5, "promised_1": 3}])
    assert figure_4.classify_policies(policies)["kind"].tolist() == [expected_kind]
