"""Promises hold on generated environments whose traits break a Markov model."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

from tests.support.mixed_tasks import TRAITS, check_mixed_task, select_traits

SEEDS = range(6 * len(TRAITS))
# The probability that the true value lies below a 95% interval.
ALLOWED_BROKEN_RATE = 0.025

get_run = cache(check_mixed_task)


def describe_broken_runs(runs):
    return "\n".join(run.describe() for run in runs if run.is_broken.any())


@pytest.mark.parametrize("seed", SEEDS)
def test_policies_run_and_take_no_masked_action(seed):
    run = get_run(seed)
    assert run.masked_action_count == 0, run.describe()


@pytest.mark.parametrize("trait", TRAITS)
def test_no_trait_breaks_more_promises_than_intervals_allow(trait):
    runs = [get_run(seed) for seed in SEEDS if trait in select_traits(seed)]
    # The promises of one run are correlated, so each run counts as a single trial.
    allowed_count = stats.binom.ppf(0.9, len(runs), ALLOWED_BROKEN_RATE)
    assert sum(run.is_broken.mean() for run in runs) <= allowed_count, describe_broken_runs(runs)


@pytest.mark.parametrize("learner_name", ["NonStationaryLearner", "StationaryLearner"])
def test_no_learner_breaks_more_promises_than_intervals_allow(learner_name):
    runs = [run for run in map(get_run, SEEDS) if run.learner_name == learner_name]
    broken_rate = np.mean([run.is_broken.mean() for run in runs])
    assert broken_rate <= ALLOWED_BROKEN_RATE, describe_broken_runs(runs)
