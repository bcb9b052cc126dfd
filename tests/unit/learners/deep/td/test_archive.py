"""The race of a TD learner's frozen policies."""

import numpy as np
import pytest

from policygraph.learners.deep.td.archive import ActorArchive


def record_returns(archive, returns, length):
    """Add a candidate whose selection episodes of `length` steps had `returns`."""
    archive.add_candidates(None, [np.zeros(1)], objective_count=2)
    candidate = archive.queue.pop()
    for value in returns:
        assignment = candidate.assign_episode(np.random.default_rng(0), is_held_out=False)
        candidate.record_return(assignment, np.array(value, float), length)
    return candidate


@pytest.mark.parametrize(
    ("returns", "length", "is_requeued"),
    [
        pytest.param([(9, -5)], 4, True, id="within the noise"),
        pytest.param([(5, -5)], 4, False, id="beyond the noise"),
        pytest.param([(9.9, -5)] * 12, 4, False, id="after many episodes"),
        pytest.param([(9, -5)], 700, False, id="expensive episodes"),
    ],
)
def test_one_unlucky_episode_does_not_eliminate_a_candidate(returns, length, is_requeued):
    archive = ActorArchive()
    archive.is_stochastic = True
    record_returns(archive, [(6, -1), (14, -1)] * 8, length)
    candidate = record_returns(archive, returns, length)
    archive.requeue(candidate)
    assert (candidate in archive.queue) == is_requeued
