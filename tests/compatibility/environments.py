"""Environments that the saved files were learned on. A change to one invalidates its files."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

COMMUTE_TABLE = {
    "home": {
        "walk": [(1.0, "work", (-30, 0), True)],
        "bus": [(0.75, "station", (-5, -2), False), (0.25, "home", (-5, 0), False)],
    },
    "station": {
        "walk": [(1.0, "work", (-12, 0), True)],
        "taxi": [(1.0, "work", (-3, -6), True)],
    },
}


class Corridor(gym.Env):
    """Four cells. Each action advances by one cell, and trades time against money."""

    objective_names = ("time", "money")
    observation_space = spaces.Discrete(5)
    action_space = spaces.Discrete(3)

    def __init__(self, start_count=1):
        self.start_count = start_count

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(self.start_count))
        return self.position, {}

    def step(self, action):
        self.position += 1
        reward = np.array([(int(action) - 3) * self.position, -(int(action) ** 2)], float)
        return self.position, reward, self.position == 4, False, {}


class MaskedCorridor(Corridor):
    """Masks one action in each cell, and raises `ValueError` if it is taken."""

    def reset(self, *, seed=None, options=None):
        observation, _ = super().reset(seed=seed)
        return observation, self.get_info()

    def step(self, action):
        if action == self.position % 3:
            raise ValueError(f"Action {action} is masked at position {self.position}.")
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation, reward, terminated, truncated, self.get_info()

    def get_info(self):
        return {"action_mask": (np.arange(3) != self.position % 3).astype(np.int8)}


class DictCorridor(Corridor):
    """Has `Dict` observations and `MultiDiscrete` actions."""

    observation_space = spaces.Dict(
        {"position": spaces.Discrete(5), "flags": spaces.MultiBinary(2)}
    )
    action_space = spaces.MultiDiscrete([2, 2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"position": 0, "flags": np.zeros(2, np.int8)}, {}

    def step(self, action):
        position, reward, terminated, truncated, info = super().step(np.sum(action))
        observation = {"position": position, "flags": np.array(action, np.int8)}
        return observation, reward, terminated, truncated, info


class Throttle(gym.Env):
    """Three steps with a continuous throttle that trades distance against fuel."""

    objective_names = ("distance", "fuel")
    observation_space = spaces.Box(0, 3, (2,), np.float32)
    action_space = spaces.Box(0, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(2, np.float32)
        return self.state, {}

    def step(self, action):
        throttle = float(action[0])
        self.state = self.state + np.array([1, throttle], np.float32)
        return self.state, np.array([throttle, -(throttle**2)]), bool(self.state[0] == 3), False, {}


class Commute(gym.Env):
    """Samples `COMMUTE_TABLE`. States and actions are strings."""

    observation_space = spaces.Text(8)
    action_space = spaces.Text(8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = "home"
        return self.state, {}

    def step(self, action):
        outcomes = COMMUTE_TABLE[self.state][action]
        index = self.np_random.choice(len(outcomes), p=[outcome[0] for outcome in outcomes])
        _, self.state, reward, terminated = outcomes[index]
        return self.state, np.array(reward, float), terminated, False, {}


class PowersOfTwo(gym.Env):
    """Step i pays 2**i to either objective, so all 256 episode returns are non-dominated."""

    observation_space = spaces.Discrete(9)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.position, {}

    def step(self, action):
        reward = np.eye(2)[action] * 2**self.position
        self.position += 1
        return self.position, reward, self.position == 8, False, {}
