"""The comparison of validation episodes with held-out values."""

from types import SimpleNamespace

import numpy as np
import pytest

from policygraph.engine.estimation.config import ValidationConfig
from policygraph.engine.estimation.validation import ValidationRecord, is_contradicted
from policygraph.engine.evaluation.monte_carlo import ReturnStatistics

CONFIG = ValidationConfig()


def make_record(returns):
    record = ValidationRecord(0, ReturnStatistics.create_empty(1))
    for episode_return in returns:
        record.statistics.add_episode(np.array([episode_return], float), 4)
    return record


def make_policy(value, variance=0.0):
    return SimpleNamespace(
        value=np.array([value]),
        continuing=False,
        compute_return_variance=lambda: np.array([variance]),
    )


def test_constant_returns_give_point_interval():
    estimate = make_record([3] * 10).estimate_value()
    assert [bound.tolist() for bound in estimate.interval] == [[3], [3]]
    assert (estimate.unseen_risk, estimate.episode_count) == (0.3, 10)


def test_model_variance_widens_interval():
    # Student's 97.5% quantile with 8 degrees of freedom is 2.306.
    interval = make_record([3] * 9).estimate_value(min_variance=9.0).interval
    assert interval.high - 3 == pytest.approx(2.306, abs=1e-3)


def test_record_round_trips():
    record = ValidationRecord.from_state_dict(make_record([1, 2, 6]).state_dict())
    assert (record.statistics.mean, record.episode_count, record.mean_length) == (3, 3, 4)


@pytest.mark.parametrize(("value", "expected"), [(10.2, False), (10.4, True), (9.6, True)])
def test_gap_beyond_sampling_error_contradicts(value, expected):
    # The standard error is 0.1, and the critical value 2.81.
    assert is_contradicted([make_policy(value)], [make_record([9, 11] * 50)], CONFIG) == expected


def test_small_gaps_with_one_sign_contradict_together():
    policies = [make_policy(10.2)] * 8
    assert is_contradicted(policies, [make_record([9, 11] * 50)] * 8, CONFIG)


@pytest.mark.parametrize(("variance", "expected"), [(0.0, True), (100.0, False)])
def test_missed_rare_outcome_does_not_contradict(variance, expected):
    assert is_contradicted([make_policy(9, variance)], [make_record([10] * 20)], CONFIG) == expected
