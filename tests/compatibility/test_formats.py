"""Tabular files of every released format open whole, act as recorded and resume."""

import numpy as np
import pytest

from tests.compatibility.cases import FORMATS_DIRECTORY, TABULAR_CASES, get_file_id, list_files
from tests.compatibility.summaries import (
    assert_summaries_equal,
    read_expected_summary,
    summarize_learner,
)

FILES = list_files(TABULAR_CASES)
ONLINE_FILES = [path for path in FILES if not TABULAR_CASES[path.stem].is_offline]


def test_every_case_has_a_format_1_file():
    assert {path.stem for path in FILES if path.parent.name == "1"} == set(TABULAR_CASES)


@pytest.mark.parametrize("path", FILES, ids=get_file_id)
def test_loaded_learner_matches_recorded_summary(path):
    case = TABULAR_CASES[path.stem]
    learner = case.load(path)
    assert_summaries_equal(summarize_learner(learner, case.make_env()), read_expected_summary(path))
    learner.graph.validate()


@pytest.mark.parametrize("path", FILES, ids=get_file_id)
def test_saving_in_current_format_preserves_summary(path, tmp_path):
    case = TABULAR_CASES[path.stem]
    case.load(path).save(tmp_path / "copy.pg")
    summary = summarize_learner(case.load(tmp_path / "copy.pg"), case.make_env())
    assert_summaries_equal(summary, read_expected_summary(path))


@pytest.mark.parametrize("path", ONLINE_FILES, ids=get_file_id)
def test_learning_resumes_identically_before_and_after_migration(path, tmp_path):
    case = TABULAR_CASES[path.stem]
    recorded = read_expected_summary(path)
    case.load(path).save(tmp_path / "copy.pg")
    original = case.load(path, case.make_env()).learn(400)
    migrated = case.load(tmp_path / "copy.pg", case.make_env()).learn(400)

    summary = summarize_learner(original, case.make_env())
    assert summary["steps"] == recorded["steps"] + 400
    assert summary["model"]["count"] > recorded["model"]["count"]
    assert summary["front"]["policies"]
    assert_summaries_equal(summarize_learner(migrated, case.make_env()), summary)
    original.graph.validate()


@pytest.mark.parametrize("path", list_files(["log"]), ids=get_file_id)
def test_log_resumes_in_the_middle_of_an_episode(path):
    learner = TABULAR_CASES["log"].load(path)
    learner.observe("station", "tram", (-4, -1), "work", terminated=True)
    assert learner.front().values.tolist() == [[-30, 0], [-15, -2], [-9, -3], [-8, -8]]


def test_loaded_average_reward_front_selects_a_swirl():
    front = TABULAR_CASES["continuing"].load(FORMATS_DIRECTORY / "1" / "continuing.pg").front()
    swirl = front.select(target=[4, -2.25])
    cycle_rates = np.array([cycle.rate for cycle in swirl.cycles()])
    assert swirl.shares @ cycle_rates == pytest.approx([4, -2.25])
