"""Moving truncations to the terminal outcome keeps the moments and the sample log consistent."""

import numpy as np
import pytest

from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.mdp.truncations import TruncatedStep


def test_refuted_limit_splits_the_outcome():
    counts = TransitionCounts(StateActionIndex(objectives=["reward"]))
    counts.add_state("state")
    counts.mark_stochastic()
    for reward in (1.0, 2.0, 6.0):
        counts.record_transition(0, 0, [reward], 0, False, step=0)
    for reward in (-10.0, -20.0):
        counts.truncations.record_truncation(
            TruncatedStep(0, 0, [reward], 0, terminated=False, length=2),
            declared_limit=None,
            continuing=False,
            is_logged=False,
        )
    assert (counts.time_limit, counts.build_mdp().terminated.tolist()) == (2, [False])

    counts.truncations.record_episode_end(2, terminated=False, truncated=False)
    mdp = counts.build_mdp()
    assert (counts.time_limit, mdp.terminated.tolist()) == (None, [False, True])
    assert mdp.probability.tolist() == [0.6, 0.4]
    np.testing.assert_allclose(mdp.reward.ravel(), [3, -15])
    assert mdp.variance.ravel() == pytest.approx([7, 50])
    assert counts.samples.get_columns(1)[0].tolist() == [0, 0, 0, 1, 1]
