"""Episodes, and the chain of their empirical frequencies."""

import numpy as np
import pytest

from policygraph.learners.deep.common.layered_chain import build_empirical_chain
from tests.support.episodes import make_episode


@pytest.mark.parametrize(
    ("other", "is_contradiction"),
    [
        (make_episode([0, 1, 2], [0, 0], [1, 1]), False),
        (make_episode([0, 1, 5], [0, 1], [1, 9]), False),
        (make_episode([0, 1], [0], [1], terminated=False), False),
        (make_episode([3, 1, 2], [1, 0], [1, 1]), True),
        (make_episode([0, 1, 5], [0, 0], [1, 1]), True),
        (make_episode([0, 1, 2], [0, 0], [1, 2]), True),
        (make_episode([0, 1], [0], [1]), True),
    ],
)
def test_contradiction_needs_equal_actions_with_different_outcomes(other, is_contradiction):
    episode = make_episode([0, 1, 2], [0, 0], [1, 1])
    assert episode.contradicts(other) == other.contradicts(episode) == is_contradiction


def test_returns_that_differ_by_float32_rounding_are_equal():
    rounded = make_episode([0, 1, 2], [0, 0], np.float32([0.1, 0.2]))
    assert rounded.round_return() == make_episode([0, 2], [0], [0.3]).round_return() == (0.3,)


def test_empirical_chain_has_mean_return_and_discounts():
    long_episode = make_episode([0, 1, 2], [0, 0], [1, 8])
    short_episode = make_episode([0, 3], [0], [5])
    estimate = build_empirical_chain(
        [(long_episode, 1), (short_episode, 3)], lambda episode: episode.observations[:, 0].tolist()
    )
    assert (estimate.value.tolist(), estimate.length) == ([6], 1.25)
    assert estimate.chain.compute_values(0.5).returns[estimate.start_nodes].tolist() == [[5]]
