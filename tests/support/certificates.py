"""Exact values of commanded policies by enumeration, for checking WAE-PCN's certificates."""

import numpy as np

_ROUNDING_TOLERANCE = 1e-9


def enumerate_episodes(policy, mdp, horizon, history=((0, None),), history_probability=1.0):
    """Yield the probability and the rewards of each episode that `policy` can have in `mdp`."""
    policy.reset()
    for state, previous_reward in history:
        action = policy.act(state, previous_reward)
    for probability, next_state, reward, terminated in mdp[state][action]:
        next_history = (*history, (next_state, np.float32(reward)))
        next_probability = history_probability * probability
        if terminated or len(history) == horizon:
            yield next_probability, np.array([step[1] for step in next_history[1:]], float)
        else:
            yield from enumerate_episodes(policy, mdp, horizon, next_history, next_probability)


def compute_value_and_reach(policy, mdp, horizon):
    """Return the expected return, and the probability of `target` at exactly `target_length`."""
    value = 0.0
    reach_probability = 0.0
    for probability, rewards in enumerate_episodes(policy, mdp, horizon):
        episode_return = rewards.sum(axis=0)
        value += probability * episode_return
        has_target_length = len(rewards) == policy.target_length
        if has_target_length and np.allclose(episode_return, policy.target, atol=1e-6):
            reach_probability += probability
    return value, reach_probability


def is_value_bound_valid(certificate, policy, mdp, horizon):
    """Check Theorem 3.1 at the start state, whose stationary probability is 1 / mean length."""
    value = 0.0
    mean_length = 0.0
    for probability, rewards in enumerate_episodes(policy, mdp, horizon):
        value += probability * certificate.gamma ** np.arange(len(rewards)) @ rewards
        mean_length += probability * len(rewards)
    error = abs(value - certificate.discounted_value).sum()
    return error <= mean_length * certificate.value_bound.at_most + _ROUNDING_TOLERANCE


def find_violated_bounds(certificate, true_value, true_reach):
    """Return the names of the certificate's episodic bounds that the true values violate."""

    def is_within(interval, value):
        low, high = interval
        return np.all((low - _ROUNDING_TOLERANCE <= value) & (value <= high + _ROUNDING_TOLERANCE))

    value_errors = abs(certificate.latent_value - true_value) - _ROUNDING_TOLERANCE
    value_bounds = [bound.at_most for bound in certificate.episodic_bounds]
    reach_error = abs(certificate.latent_reach - true_reach) - _ROUNDING_TOLERANCE
    is_valid_by_name = {
        "value_interval": is_within(certificate.value_interval, true_value),
        "reach_interval": is_within(certificate.reach_interval, true_reach),
        "episodic_bounds": (value_errors <= value_bounds).all(),
        "episodic_reach_bound": reach_error <= certificate.episodic_reach_bound.at_most,
    }
    return [name for name, is_valid in is_valid_by_name.items() if not is_valid]
