"""One-step tasks with continuous actions or image observations."""

import gymnasium as gym
import numpy as np


class DialEnv(gym.Env):
    """One step. The action x in [-1, 1] returns (x, -x ** 2), so x = w0 / (2 * w1) is optimal."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), np.array([action[0], -(action[0] ** 2)]), True, False, {}


class SignalEnv(gym.Env):
    """One step, which returns (1, 1) for the action that names the bright half of an image."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, shape=(16, 16, 3)):
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        image = np.zeros(self.observation_space.shape, np.uint8)
        np.array_split(image, 2, axis=1)[self.side][:] = 255
        return image, {}

    def step(self, action):
        image = np.zeros(self.observation_space.shape, np.uint8)
        return image, np.full(2, float(action == self.side)), True, False, {}
