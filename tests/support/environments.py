"""Small Gymnasium environments with known fronts."""

import os
import random
import signal

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_TREASURE_TIMES = [-1, -3, -5, -7, -8, -9, -13, -14, -17, -19]
# The published fronts of deep-sea-treasure-v0 and deep-sea-treasure-concave-v0.
CONVEX_TREASURE_FRONT = np.column_stack(
    [[0.7, 8.2, 11.5, 14, 15.1, 16.1, 19.6, 20.3, 22.4, 23.7], _TREASURE_TIMES]
)
CONCAVE_TREASURE_FRONT = np.column_stack([[1, 2, 3, 5, 8, 16, 24, 50, 74, 124], _TREASURE_TIMES])


def apply_time_limit(env, max_steps):
    """Wrap `env` in a `TimeLimit`, unless `max_steps` is None."""
    return gym.wrappers.TimeLimit(env, max_steps) if max_steps else env


class TableEnv(gym.Env):
    """Samples a transition table of `tests.support.mdps`, with optional Gaussian reward noise."""

    def __init__(self, mdp, start=0, noise=0.0):
        self.mdp = mdp
        self.noise = noise
        self.start_distribution = start if isinstance(start, dict) else {start: 1.0}
        self.observation_space = spaces.Discrete(len(mdp) + 1)
        self.action_space = spaces.Discrete(len(next(iter(mdp.values()))))
        self.rng = random.Random(0)
        self.step_count = 0

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng.seed(seed)
        distribution = self.start_distribution
        (self.state,) = self.rng.choices(list(distribution), list(distribution.values()))
        return self.state, {}

    def step(self, action):
        self.step_count += 1
        remaining_probability = self.rng.random()
        for outcome in self.mdp[self.state][action]:
            remaining_probability -= outcome[0]
            if remaining_probability < 0:
                break
        _, self.state, reward, terminated = outcome
        if self.noise:
            reward = [component + self.rng.gauss(0, self.noise) for component in reward]
        return self.state, np.array(reward, np.float32), terminated, False, {}


class DiagonalActionMask(gym.Wrapper):
    """Allows only action `s` in state `s` of a two-action `TableEnv`, and asserts compliance."""

    def reset(self, **kwargs):
        state, _ = self.env.reset(**kwargs)
        return state, self._make_info(state)

    def step(self, action):
        assert action == self.env.state
        state, reward, terminated, truncated, _ = self.env.step(action)
        return state, reward, terminated, truncated, self._make_info(state)

    def _make_info(self, state):
        return {"action_mask": np.eye(2, dtype="i1")[min(state, 1)]}


# Name: (space, function from the chain's position to an observation).
CHAIN_OBSERVATIONS = {
    "int": (spaces.Discrete(9), lambda i: i),
    "numpy_int": (spaces.Discrete(9), np.int64),
    "negative": (spaces.Discrete(9, start=-8), lambda i: -i),
    "integer_box": (spaces.Box(0, 9, (1,), int), lambda i: np.array([i])),
    "multi_discrete": (spaces.MultiDiscrete([9] * 3), lambda i: np.array([0, i, 2])),
    "multi_binary": (spaces.MultiBinary(14), lambda i: (np.arange(14) == i).astype("i1")),
    "matrix": (spaces.Box(0, 9, (2, 2), int), lambda i: np.full((2, 2), i)),
    "large_box": (spaces.Box(0, 10**4, (4,), int), lambda i: np.full(4, 1000 * i)),
    "out_of_bounds": (spaces.Discrete(1), lambda i: i + 5),
    "text": (spaces.Text(9), lambda i: ["a:b", "a:c", "node", 'say "x"', "é\\"][i]),
    "tuple": (spaces.Tuple([spaces.Discrete(9)] * 2), lambda i: (i, np.int64(1))),
    "dict": (
        spaces.Dict(position=spaces.Discrete(9), inventory=spaces.MultiBinary(2)),
        lambda i: {"inventory": [0, 1], "position": i},
    ),
}
# Name: (space, predicate that is true for the actions that advance along the chain).
CHAIN_ACTIONS = {
    "shifted": (spaces.Discrete(3, start=-1), lambda a: a == -1),
    "multi_discrete": (spaces.MultiDiscrete([2, 3], start=[1, -1]), lambda a: a.tolist() == [2, 1]),
    "multi_binary": (spaces.MultiBinary(3), lambda a: a.all()),
    "integer_box": (spaces.Box(-1, 1, (2,), int), lambda a: a.sum() == 2),
    "tuple": (
        spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(1)]),
        lambda a: a[0] and a[1][0],
    ),
    "dict": (spaces.Dict(x=spaces.Discrete(2), y=spaces.Discrete(2)), lambda a: a["x"] > a["y"]),
}
CHAIN_FRONT = [[1, -1], [2, -2], [3, -3], [4, -4]]
# Enough steps for every learner to find `CHAIN_FRONT`.
CHAIN_STEP_COUNT = 400


class ChainEnv(gym.Env):
    """Positions 1 to 4. Each step advances, or terminates with the position as its first reward.

    The terminal observation equals the initial one. Tests may replace `encode_position` and
    `reward_transform`.
    """

    def __init__(self, observation_kind="int", action_kind="shifted"):
        self.observation_space, self.encode_position = CHAIN_OBSERVATIONS[observation_kind]
        self.action_space, self.is_forward_action = CHAIN_ACTIONS[action_kind]
        self.reward_transform = lambda reward: reward

    def reset(self, *, seed=None, options=None):
        self.position = 1
        return self.encode_position(1), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.is_forward_action(action) and self.position < 4:
            self.position += 1
            observation = self.encode_position(self.position)
            return observation, self.reward_transform([0, -1]), False, False, {}
        return self.encode_position(1), self.reward_transform([self.position, -1]), True, False, {}


def raise_zero_division(reward):
    """Fail inside `ChainEnv.step`, as its `reward_transform`."""
    raise ZeroDivisionError("environment failure")


def send_interrupt(reward):
    """Send SIGINT to this process inside `ChainEnv.step`, as its `reward_transform`."""
    os.kill(os.getpid(), signal.SIGINT)
    return reward


class CostGrid(gym.Env):
    """A square grid from corner to corner, with two random costs per move and no time limit."""

    MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))

    def __init__(self, side=10, seed=0):
        self.side = side
        self.costs = np.random.default_rng(seed).integers(1, 10, (side, side, 4, 2)).astype("f4")
        self.observation_space = spaces.Box(0, side - 1, (2,), np.int32)
        self.action_space = spaces.Discrete(4)
        self.position = 0, 0

    def get_neighbor(self, position, action):
        row = position[0] + self.MOVES[action][0]
        column = position[1] + self.MOVES[action][1]
        return (row, column) if 0 <= row < self.side and 0 <= column < self.side else position

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0, 0
        return np.array(self.position, np.int32), {}

    def step(self, action):
        reward = -self.costs[self.position][action]
        self.position = self.get_neighbor(self.position, action)
        terminated = self.position == (self.side - 1, self.side - 1)
        return np.array(self.position, np.int32), reward, terminated, False, {}


class TankEnv(gym.Env):
    """A reservoir with random inflow. The rewards are the released volume and the level."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(1, 2)
        return np.array([self.level], "f4"), {}

    def step(self, action):
        assert self.action_space.contains(action)
        released_volume = float(action[0]) * self.level
        self.level = min(self.level - released_volume + self.np_random.uniform(0.5, 1.5), 4)
        return np.array([self.level], "f4"), [released_volume, self.level], False, False, {}


class ThrottleEnv(gym.Env):
    """Three steps with a continuous action `a` and the rewards (distance `a`, fuel `-a ** 2`)."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Box(0, 2, (1,))

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        self.distance = np.zeros(1, np.float32)
        return self.distance, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.step_count += 1
        self.distance = self.distance + action
        return self.distance, [action[0], -(action[0] ** 2)], self.step_count == 3, False, {}
