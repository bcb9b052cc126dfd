"""The true value of a policy, from its controllers' rollouts and a control variate.

For any reference value function V, a policy's value is V at the start plus the expected sum of
the advantages r(s, a) + P(s, a) V - V(s) along its episodes. The exact model supplies r and P, so
reward noise and rare losses add no variance. V is the exact value of the Markov policy with the
same action frequencies, so only memory and rarely visited states do. V is fitted on one half of
the episodes and applied to the other, which keeps the estimate unbiased.
"""

import random
from itertools import count
from typing import NamedTuple

import numpy as np

# A continuing policy runs once. Its steps after the burn-in are divided into batches.
BURN_IN_STEPS = 100
BATCH_STEPS = 50


class TrueValue(NamedTuple):
    mean: np.ndarray
    standard_error: np.ndarray


def estimate_true_value(policy, task, *, step_count, seed=0):
    """Return the `TrueValue` of `policy` on a `StochasticTask`, from about `step_count` steps."""
    model = task.model
    sample_steps = _sample_continuing_steps if model.continuing else _sample_episodic_steps
    steps = np.array(sample_steps(policy, task, step_count, seed))
    episodes, step_indices, states, actions = steps.T
    if not model.horizon:
        step_indices = np.zeros_like(step_indices)
    samples = np.zeros((episodes[-1] + 1, model.rewards.shape[2]))
    for parity in (0, 1):
        is_held_out = episodes % 2 == parity
        visit_counts = np.zeros((model.horizon or 1, *model.rewards.shape[:2]))
        np.add.at(visit_counts, (step_indices, states, actions), ~is_held_out)
        start_value, advantages = _compute_reference_values(model, visit_counts)
        terms = advantages[step_indices, states, actions]
        np.add.at(samples, episodes[is_held_out], terms[is_held_out])
        samples[parity::2] += start_value
    if model.continuing:
        samples /= BATCH_STEPS
    return TrueValue(samples.mean(axis=0), samples.std(axis=0, ddof=1) / np.sqrt(len(samples)))


def _sample_episodic_steps(policy, task, step_count, seed):
    """Return (episode, step index, state, action) rows. Discounting is a random termination."""
    env = task.make_env()
    base_env = env.unwrapped
    env.reset(seed=seed)
    rng = random.Random(f"discount {seed}")
    gamma = task.model.gamma
    steps = []
    for episode in count():
        if len(steps) >= step_count and episode >= 4:
            break
        observation, _ = env.reset()
        controller = policy.start_episode()
        reward = None
        for step_index in count():
            action = controller.act(observation, reward)
            steps.append((episode, step_index, base_env.state, action))
            observation, reward, terminated, truncated, _ = env.step(action)
            if terminated or truncated or rng.random() >= gamma:
                break
    return steps


def _sample_continuing_steps(policy, task, step_count, seed):
    """Return (batch, step index, state, action) rows of one run."""
    env = task.make_env()
    observation, _ = env.reset(seed=seed)
    controller = policy.start_episode()
    reward = None
    steps = []
    for step_index in range(-BURN_IN_STEPS, step_count - step_count % BATCH_STEPS):
        action = controller.act(observation, reward)
        steps.append((step_index // BATCH_STEPS, step_index, env.state, action))
        observation, reward, *_ = env.step(action)
    return steps[BURN_IN_STEPS:]


def _compute_reference_values(model, visit_counts):
    """Return the reference value of the start, and the advantages by (step, state, action).

    In a continuing task the advantages average to the gain, so the first result is 0.
    """
    # An unvisited (step, state) uses the frequencies of its state, or else those of its step.
    frequencies = (
        visit_counts
        + 1e-6 * visit_counts.sum(axis=0)
        + 1e-12 * visit_counts.sum(axis=1, keepdims=True)
        + 1e-18
    )
    frequencies /= frequencies.sum(axis=2, keepdims=True)
    if model.horizon:
        values = np.zeros_like(model.rewards[:, 0])
        advantages = np.empty((model.horizon, *model.rewards.shape))
        for step_index in reversed(range(model.horizon)):
            q_values = model.compute_q_values(values)
            values = np.einsum("sa,sak->sk", frequencies[step_index], q_values)
            advantages[step_index] = q_values - values[:, None]
        return model.start_probabilities @ values, advantages
    values = model.evaluate_stationary_policy(frequencies[0])
    if model.continuing:
        return 0.0, (model.rewards + model.transitions @ values - values[:, None])[None]
    advantages = model.compute_q_values(values) - values[:, None]
    return model.start_probabilities @ values, advantages[None]
