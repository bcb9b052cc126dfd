"""The loops that a user would write around `policy.act`, independent of `policygraph.evaluate`."""

import numpy as np


def run_episode(policy, env, gamma=1.0, max_steps=None):
    """Return the discounted return of one episode."""
    observation, _ = env.reset()
    policy.reset()
    episode_return = 0.0
    reward = None
    step_count = 0
    is_done = False
    while not is_done and step_count != max_steps:
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation, reward))
        episode_return = episode_return + gamma**step_count * np.asarray(reward, float)
        step_count += 1
        is_done = terminated or truncated
    return episode_return


def run_each_policy(policies, env):
    """Return the undiscounted return of one episode of each policy, as nested lists."""
    return [run_episode(policy, env).tolist() for policy in policies]


def sample_returns(policy, env, episode_count, *, seed=12345, gamma=1.0, max_steps=None):
    """Return an array of shape (episode_count, objectives), after seeding `env`."""
    env.reset(seed=seed)
    return np.array([run_episode(policy, env, gamma, max_steps) for _ in range(episode_count)])


def run_continuing(policy, env, step_count):
    """Return the mean reward per step, and the set of actions taken for each observation."""
    observation, _ = env.reset()
    policy.reset()
    rewards = []
    reward = None
    actions_by_observation = {}
    for _ in range(step_count):
        action = policy.act(observation, reward)
        actions_by_observation.setdefault(str(observation), set()).add(np.asarray(action).item())
        observation, reward, terminated, _, _ = env.step(action)
        rewards.append(reward)
        if terminated:
            observation, _ = env.reset()
    return np.mean(rewards, axis=0, dtype=float), actions_by_observation
