"""Transition tables: `mdp[state][action]` lists (probability, next_state, reward, terminated)."""

import random

import gymnasium as gym
import numpy as np

# Inclusive bounds of the integer rewards of `make_random_mdp`, by its `reward_signs` argument.
REWARD_RANGES = {"positive": (0, 4), "negative": (-4, 0), "mixed": (-3, 3), "ties": (0, 1)}

# Action 0 has reward 1. Action 1 has reward 5 with probability 0.1, and otherwise 0.
LOTTERY_MDP = {0: {0: [(1, 1, (1,), True)], 1: [(0.1, 2, (5,), True), (0.9, 3, (0,), True)]}}


def select_reward_signs(seed):
    """Return a key of `REWARD_RANGES`, so that consecutive seeds cover all of them."""
    return list(REWARD_RANGES)[seed % len(REWARD_RANGES)]


def make_deterministic_mdp(transitions_by_state):
    """Build a table from `{state: [(next_state, reward[, terminated]) for each action]}`."""

    def make_outcome(next_state, reward, terminated=False):
        return 1.0, next_state, reward, terminated

    return {
        state: {action: [make_outcome(*fields)] for action, fields in enumerate(transitions)}
        for state, transitions in transitions_by_state.items()
    }


def make_random_mdp(
    seed,
    state_count=5,
    action_count=2,
    objective_count=2,
    *,
    max_outcome_count=1,
    termination_probability=0.2,
    reward_signs="mixed",
    reward_unit=1.0,
):
    """Build a random table. With up to 3 outcomes, each has a probability of at least 0.05."""
    rng = random.Random(seed)
    low, high = REWARD_RANGES[reward_signs]

    def sample_outcomes():
        next_states = rng.sample(range(state_count), rng.randint(1, max_outcome_count))
        weights = [rng.uniform(1, 8) for _ in next_states]
        outcomes = []
        for weight, next_state in zip(weights, next_states, strict=True):
            reward = tuple(rng.randint(low, high) * reward_unit for _ in range(objective_count))
            terminated = rng.random() < termination_probability
            outcomes.append((weight / sum(weights), next_state, reward, terminated))
        return outcomes

    return {
        state: {action: sample_outcomes() for action in range(action_count)}
        for state in range(state_count)
    }


def make_random_continuing_mdp(seed, state_count=1000, action_count=4, outcome_count=1):
    """Build a random table that never terminates, with two rewards in [0, 1)."""
    rng = np.random.default_rng(seed)

    def sample_outcomes():
        reward = tuple(rng.random(2))
        next_states = rng.choice(state_count, outcome_count, replace=False)
        probabilities = rng.dirichlet(np.ones(outcome_count))
        return [
            (probability, int(next_state), reward, False)
            for probability, next_state in zip(probabilities, next_states, strict=True)
        ]

    return {
        state: {action: sample_outcomes() for action in range(action_count)}
        for state in range(state_count)
    }


def make_toy_text_mdp(env_id, reward_transform, **env_kwargs):
    """Return a toy-text environment's table with vector rewards, and its start distribution."""
    env = gym.make(env_id, **env_kwargs).unwrapped
    mdp = {
        state: {
            action: [
                (probability, next_state, reward_transform(reward), terminated)
                for probability, next_state, reward, terminated in outcomes
            ]
            for action, outcomes in outcomes_by_action.items()
        }
        for state, outcomes_by_action in env.P.items()
    }
    return mdp, env.initial_state_distrib
