"""Estimating an undeclared time limit."""

from policygraph.mdp.time_limit import TimeLimitEstimator


def test_limit_is_the_longest_truncation_until_an_episode_exceeds_it():
    estimator = TimeLimitEstimator()
    estimator.record_episode_end(3, terminated=False, truncated=False)
    assert (estimator.time_limit, estimator.has_ended) == (None, False)
    estimator.record_episode_end(7, terminated=False, truncated=True)
    estimator.record_episode_end(5, terminated=False, truncated=True, is_logged=True)
    estimator.record_episode_end(7, terminated=True, truncated=False)
    assert (estimator.time_limit, estimator.has_ended) == (7, True)
    estimator.record_episode_end(8, terminated=False, truncated=False)
    assert estimator.time_limit is None


def test_termination_is_ambiguous_until_a_plain_truncation_at_that_length():
    estimator = TimeLimitEstimator()
    estimator.record_episode_end(7, terminated=True, truncated=True)
    assert estimator.is_termination_ambiguous(7)
    estimator.record_episode_end(7, terminated=False, truncated=True)
    assert not estimator.is_termination_ambiguous(7)
    assert not estimator.is_termination_ambiguous(6)
    assert estimator.is_termination_ambiguous(8)


def test_surviving_the_presumed_limit_refutes_it():
    estimator = TimeLimitEstimator()
    estimator.record_episode_end(1, terminated=False, truncated=True)
    estimator.record_episode_end(1, terminated=False, truncated=False)
    assert estimator.time_limit is None


def test_limit_needs_repeated_truncations_if_episodes_are_interrupted():
    estimator = TimeLimitEstimator()
    limits = []
    for length in (3, 20, 20, 20):
        estimator.record_episode_end(length, terminated=False, truncated=True)
        limits.append(estimator.time_limit)
    assert limits == [3, None, None, 20]


def test_state_dict_round_trip():
    loaded = TimeLimitEstimator()
    loaded.load_state_dict(TimeLimitEstimator(9, 7, {5, 7}, True, 8, 3, 2, 19).state_dict())
    assert loaded == TimeLimitEstimator(9, 7, {5, 7}, True, 8, 3, 2, 19)
