import numpy as np

from policygraph.engine.estimation.folds import _build_fallback_pairs
from policygraph.mdp.task import Task
from tests.support.counts import make_counts


def test_only_reachable_states_without_tried_actions_get_a_fallback():
    # State 2 is unreachable, and state 3 has no tried action.
    counts = make_counts([(0, 0, 1, 5), (1, 0, 3, 5)])
    reward = np.array([-7.0, -2.0])
    fallback = _build_fallback_pairs(counts, counts.build_mdp(), reward, Task(max_length=9)).pooled
    assert fallback.state.tolist() == [3]
    assert fallback.reward.tolist() == [[-7, -2]]
    assert fallback.terminated.all()
