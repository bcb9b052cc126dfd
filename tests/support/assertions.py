"""Assertions that compare a front with independent rollouts or with reference points."""

import numpy as np

from tests.support.oracles import are_same_points
from tests.support.rollouts import run_episode, sample_returns


def assert_same_points(actual, expected, tolerance=1e-4):
    """Assert that two point sets are equal up to order and `tolerance`."""
    assert are_same_points(actual, expected, tolerance), f"actual:\n{actual}\nexpected:\n{expected}"


def assert_returns_equal_values(policies, env, gamma=1.0, max_steps=None):
    """Assert that one episode of each policy in a deterministic `env` returns `policy.value`."""
    for policy in policies:
        episode_return = run_episode(policy, env, gamma, max_steps)
        np.testing.assert_allclose(episode_return, policy.value, atol=1e-5)


def assert_mean_return(policy, env, expected, episode_count, *, tolerance=1e-5):
    """Assert that the mean return is within 4 standard errors plus `tolerance` of `expected`."""
    returns = sample_returns(policy, env, episode_count)
    mean_return = returns.mean(axis=0)
    standard_error = returns.std(axis=0, ddof=1) / np.sqrt(episode_count)
    assert (abs(mean_return - expected) <= 4 * standard_error + tolerance).all(), (
        f"mean return {mean_return} (standard error {standard_error}), expected {expected}"
    )


def assert_interval_contains(policy, true_value):
    """Assert that `policy.interval` contains `true_value` in every objective."""
    low, high = policy.interval
    message = f"{true_value} is outside [{low}, {high}]"
    assert (low - 1e-9 <= true_value).all(), message
    assert (high + 1e-9 >= true_value).all(), message
