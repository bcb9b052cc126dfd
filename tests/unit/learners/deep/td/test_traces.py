"""Gains and segments of single runs."""

import numpy as np

from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.td.traces import create_trace, find_periodicity, measure_gain


def make_run(states):
    """The reward of a step is its state."""
    observations = np.array(states, float)[:, None]
    return Episode(observations, np.zeros(len(states) - 1, int), observations[:-1], False, False)


def list_segments(run, labels, *, continuing):
    trace = create_trace(run, np.zeros(1), labels, lambda row: row[0], continuing=continuing)
    return trace.segments.tolist(), trace.cycle_start


def test_gain_of_a_periodic_run_excludes_the_transient():
    run = make_run([9, 8] + [1, 2, 6] * 7)
    assert find_periodicity(run) == (2, 3)
    assert measure_gain(run).tolist() == [3]
    assert list_segments(run, [0] * len(run), continuing=True) == ([0, 0, 1, 1, 1], 2)


def test_gain_of_an_aperiodic_run_excludes_the_burn_in():
    run = make_run(range(11))
    assert find_periodicity(run) is None
    assert measure_gain(run).tolist() == [5.5]


def test_segment_ends_at_a_new_label_and_before_a_revisit():
    run = make_run([0, 1, 2, 3, 2, 4])
    assert list_segments(run, [0, 0, 1, 1, 1], continuing=False) == ([0, 0, 1, 1, 2], None)
