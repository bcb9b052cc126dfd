"""Small environments with action masks or truncations. A masked action fails an assertion."""

import gymnasium as gym
import numpy as np


class MaskedEnv(gym.Env):
    """Action 0 is always allowed, and action 1 if `is_offered`."""

    action_space = gym.spaces.Discrete(2)
    reward_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    is_offered = True

    def get_mask(self):
        return np.array([1, self.is_offered], np.int8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.start(), {"action_mask": self.get_mask()}

    def step(self, action):
        assert self.get_mask()[action], "A masked action was taken."
        observation, reward, terminated = self.advance(action)
        info = {"action_mask": self.get_mask()}
        return observation, np.array(reward, float), terminated, False, info


class CooldownEnv(MaskedEnv):
    """Action 1 gives (3, -1) and is then masked for a step, which the observation does not show."""

    observation_space = gym.spaces.Discrete(1)

    def start(self):
        self.is_offered = True
        return 0

    def advance(self, action):
        self.is_offered = not action
        return 0, (3 * action, -action), False


class RandomOfferEnv(MaskedEnv):
    """In each of three steps, action 1 gives (2, -1) and is allowed with some probability."""

    observation_space = gym.spaces.Discrete(4)

    def __init__(self, probability=0.25):
        self.probability = probability

    def start(self):
        self.index = 0
        self.is_offered = self.np_random.random() < self.probability
        return 0

    def advance(self, action):
        self.index += 1
        self.is_offered = self.np_random.random() < self.probability
        return self.index, (2 * action, -action), self.index == 3


class BatteryEnv(MaskedEnv):
    """One step. Action 1 gives (1, -1), and is allowed if a uniform charge is at least 0.3."""

    observation_space = gym.spaces.Box(0, 1, (1,))

    def start(self):
        self.charge = self.np_random.random(1, np.float32)
        self.is_offered = self.charge[0] >= 0.3
        return self.charge

    def advance(self, action):
        return self.charge, (action, -action), True


class CorridorEnv(gym.Env):
    """Position 5 gives 10 and terminates, and position -1 truncates. Each step costs 1.

    Args:
        own_limit: The step from which it truncates, without declaring that.
        hazard: The probability that any step is interrupted.
        sets_both_flags: Whether leaving the bounds also sets `terminated`.
    """

    observation_space = gym.spaces.Discrete(7, start=-1)
    reward_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, own_limit=np.inf, hazard=0.0, sets_both_flags=False):
        self.own_limit = own_limit
        self.hazard = hazard
        self.sets_both_flags = sets_both_flags

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.position += 1 if action else -1
        self.step_count += 1
        is_goal = self.position == 5
        is_outside = self.position < 0
        is_interrupted = self.hazard > 0 and self.np_random.random() < self.hazard
        truncated = is_outside or is_interrupted or self.step_count >= self.own_limit
        terminated = is_goal or (is_outside and self.sets_both_flags)
        return self.position, np.array([10.0 * is_goal, -1]), terminated, truncated, {}


class ShortcutEnv(gym.Env):
    """The path 0-1-2-3 gives 10. Action 1 in state 0 jumps to state 2, and may truncate."""

    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, probability=1.0, penalty=0.0):
        self.probability = probability
        self.penalty = penalty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        is_jump = self.state == 0 and action == 1
        truncated = bool(is_jump and self.np_random.random() < self.probability)
        self.state = 2 if is_jump else self.state + 1
        reward = np.array([10.0 * (self.state == 3) - self.penalty * truncated, -1])
        return self.state, reward, self.state == 3, truncated, {}


class MaskMethodWrapper(gym.Wrapper):
    """Offers the mask only through `action_masks()`, as sb3-contrib does."""

    def action_masks(self):
        return self.env.get_mask().astype(bool)

    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {}

    def step(self, action):
        return *self.env.step(action)[:4], {}
