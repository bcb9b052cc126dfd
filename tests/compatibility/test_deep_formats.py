"""PCN and WAE-PCN files of every released format open whole, act as recorded and resume."""

import pytest

from tests.compatibility.cases import DEEP_CASES, get_file_id, list_files
from tests.compatibility.summaries import (
    assert_summaries_equal,
    read_expected_summary,
    summarize_learner,
)

pytest.importorskip("torch")

FILES = list_files(DEEP_CASES)
# Networks compute in float32, and their rounding depends on the CPU.
TOLERANCE = 1e-4


def test_every_case_has_a_format_1_file():
    assert {path.stem for path in FILES if path.parent.name == "1"} == set(DEEP_CASES)


@pytest.mark.parametrize("path", FILES, ids=get_file_id)
def test_loaded_learner_matches_recorded_summary(path):
    case = DEEP_CASES[path.stem]
    learner = case.load(path)
    summary = summarize_learner(learner, case.make_env())
    assert_summaries_equal(summary, read_expected_summary(path), TOLERANCE)
    learner.graph.validate()


@pytest.mark.parametrize("path", FILES, ids=get_file_id)
def test_saving_in_current_format_preserves_summary(path, tmp_path):
    case = DEEP_CASES[path.stem]
    case.load(path).save(tmp_path / "copy.pg")
    summary = summarize_learner(case.load(tmp_path / "copy.pg"), case.make_env())
    assert_summaries_equal(summary, read_expected_summary(path), TOLERANCE)


@pytest.mark.parametrize("path", FILES, ids=get_file_id)
def test_learning_resumes_identically_before_and_after_migration(path, tmp_path):
    case = DEEP_CASES[path.stem]
    recorded = read_expected_summary(path)
    case.load(path).save(tmp_path / "copy.pg")
    original = case.load(path, case.make_env()).learn(400)
    migrated = case.load(tmp_path / "copy.pg", case.make_env()).learn(400)

    summary = summarize_learner(original, case.make_env())
    assert summary["steps"] == recorded["steps"] + 400
    assert summary["front"]["policies"]
    assert_summaries_equal(summarize_learner(migrated, case.make_env()), summary, TOLERANCE)
    original.graph.validate()


@pytest.mark.parametrize("path", list_files(["wae-pcn"]), ids=get_file_id)
def test_loaded_policy_can_be_certified(path):
    case = DEEP_CASES[path.stem]
    learner = case.load(path)
    certificate = learner.certify(learner.front()[0], case.make_env(), episodes=200)
    low, high = certificate.value_interval
    # The whirlpool pays 3 with probability 0.8.
    assert low[1] <= 2.4 <= high[1]
