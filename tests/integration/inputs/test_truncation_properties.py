"""Generated deterministic tasks with truncations and masks, against brute force."""

import gymnasium as gym
import numpy as np
import pytest
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv

import policygraph as pg

STATE_COUNT = 6
ACTION_COUNT = 3
# In 13 and 61 a masked step terminates at the limit. In 62 and 125 the limit is hard to tell.
SEEDS = [*range(6), 13, 61, 62, 125]


class GeneratedEnv(gym.Env):
    """Random tables. In odd seeds the previous action is masked, which no observation shows."""

    observation_space = gym.spaces.Discrete(STATE_COUNT)
    action_space = gym.spaces.Discrete(ACTION_COUNT)
    reward_space = gym.spaces.Box(-9, 9, (2,))

    def __init__(self, table_seed, own_limit=np.inf):
        rng = np.random.default_rng(table_seed)
        shape = STATE_COUNT, ACTION_COUNT
        self.next_states = rng.integers(STATE_COUNT, size=shape)
        self.rewards = rng.integers(-3, 4, (*shape, 2)).astype(float)
        self.endings = rng.choice(["none", "terminated", "truncated"], shape, p=[0.65, 0.1, 0.25])
        self.has_masks = table_seed % 2 == 1
        self.own_limit = own_limit

    def get_mask(self, previous_action):
        return np.arange(ACTION_COUNT) != (previous_action if self.has_masks else -1)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        self.step_count = 0
        self.mask = self.get_mask(-1)
        return 0, {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        pair = self.state, action
        self.state = int(self.next_states[pair])
        self.step_count += 1
        self.mask = self.get_mask(action)
        terminated = self.endings[pair] == "terminated"
        truncated = self.endings[pair] == "truncated" or self.step_count >= self.own_limit
        return self.state, self.rewards[pair], terminated, truncated, {"action_mask": self.mask}

    def list_returns(self, state, previous_action, remaining_steps):
        returns = set()
        for action in np.flatnonzero(self.get_mask(previous_action)):
            tails = {(0, 0)}
            if remaining_steps > 1 and self.endings[state, action] == "none":
                next_state = self.next_states[state, action]
                tails = self.list_returns(next_state, action, remaining_steps - 1)
            returns |= {tuple(self.rewards[state, action] + tail) for tail in tails}
        return returns


def compute_true_front(seed, limit):
    returns = GeneratedEnv(seed).list_returns(0, -1, limit)
    return sorted(
        list(point)
        for point in returns
        if not any(other != point and np.all(np.greater_equal(other, point)) for other in returns)
    )


@pytest.mark.parametrize("copy_count", [1, 3])
@pytest.mark.parametrize("is_declared", [True, False])
def test_front_equals_brute_force(is_declared, copy_count):
    wrong_seeds = []
    for seed in SEEDS:
        limit = 3 + seed % 3

        def make_env(seed=seed, limit=limit):
            if is_declared:
                return gym.wrappers.TimeLimit(GeneratedEnv(seed), limit)
            return GeneratedEnv(seed, own_limit=limit)

        env = make_env() if copy_count == 1 else MOSyncVectorEnv([make_env] * copy_count)
        front = pg.NonStationaryLearner(env, seed=seed).learn(300 if is_declared else 1500).front()
        if front.values.tolist() != compute_true_front(seed, limit) or front[0].is_stochastic:
            wrong_seeds.append(seed)
    assert wrong_seeds == []
