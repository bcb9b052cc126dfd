"""The tasks of the contract suite. They raise if a learner or policy misuses the API."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

EXIT = 0
ADVANCE = 1


class MisuseError(AssertionError):
    """An environment was stepped in a way that Gymnasium's API or its action mask forbids."""


class TreasureEnv(gym.Env[Any, Any]):
    """A corridor. Each step costs 1, and `EXIT` ends the episode with the position's treasure.

    Attributes:
        step_count: The number of calls of `step`.
        needs_reset: Whether the next call must be `reset`.
        transform_reward: Applied to each reward, to inject changes and failures.
    """

    objective_names = ("treasure", "time")
    # The last treasure is dominated. The others form a strictly convex front.
    TREASURES: tuple[float, ...] = (1.0, 7.0, 8.0, 2.0)
    FRONT = ((1.0, -1.0), (7.0, -2.0), (8.0, -3.0))

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Discrete(len(self.TREASURES) + 1)
        self.action_space = gym.spaces.Discrete(2)
        self.reward_space = gym.spaces.Box(-10, 10, (2,), np.float64)
        self.position = 0
        self.step_count = 0
        self.needs_reset = True
        self.transform_reward: Callable[[Any], Any] = lambda reward: reward

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = 0
        self.needs_reset = False
        return self.get_observation(), self.get_info()

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self.needs_reset:
            raise MisuseError("step was called before reset, or after the end of an episode.")
        if not self.action_space.contains(action):
            raise MisuseError(f"The action {action!r} is not in {self.action_space}.")
        if not self.get_info().get("action_mask", (True, True))[action]:
            raise MisuseError(f"The action {action} is masked at position {self.position}.")
        self.step_count += 1
        terminated = bool(action == EXIT) or self.position == len(self.TREASURES) - 1
        treasure = self.draw_treasure() if terminated else 0.0
        self.position = len(self.TREASURES) if terminated else self.position + 1
        self.needs_reset = terminated
        reward = self.transform_reward(np.array([treasure, -1.0]))
        return self.get_observation(), reward, terminated, False, self.get_info()

    def draw_treasure(self) -> float:
        return self.TREASURES[self.position]

    def get_observation(self) -> Any:
        return self.position

    def get_info(self) -> dict[str, Any]:
        return {}


class MaskedTreasureEnv(TreasureEnv):
    """`EXIT` is masked at the second position."""

    def get_info(self) -> dict[str, Any]:
        return {"action_mask": np.array([self.position != 1, True], np.int8)}


class BufferReusingEnv(TreasureEnv):
    """Returns the same observation array and the same reward array from every call."""

    def __init__(self) -> None:
        super().__init__()
        self.observation_space = gym.spaces.MultiDiscrete([len(self.TREASURES) + 1])
        self.transform_reward = self._overwrite_reward
        self._observation = np.zeros(1, np.int64)
        self._reward = np.zeros(2)

    def get_observation(self) -> Any:
        self._observation[0] = self.position
        return self._observation

    def _overwrite_reward(self, reward: Any) -> Any:
        self._reward[:] = reward
        return self._reward


class LotteryEnv(TreasureEnv):
    """One step, whose treasure is 10 with probability 0.5 and otherwise 0, for either action."""

    TREASURES = (10.0,)
    MEAN_TREASURE = 5.0

    def draw_treasure(self) -> float:
        return self.TREASURES[0] if self.np_random.random() < 0.5 else 0.0
