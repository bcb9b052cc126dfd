"""A continuing task: machine maintenance, which trades output against the cost of upkeep."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from policygraph.errors import InputError

_REST, _STEADY, _FLAT_OUT, _OVERHAUL = range(4)


class Machine(gym.Env[Any, Any]):
    """The state is the wear, from 0 to `worn_out`. Rewards are (output, upkeep), both maximized.

    | Action | Output | Upkeep | Wear |
    |---|---|---|---|
    | rest | 0 | 0 | -1 |
    | steady | 4, or 3 past half wear | -1 | +1 |
    | flat out | 9, or 7 past half wear | -4 | +2 |
    | overhaul | 0 | -6 | back to 0 |

    A worn-out machine has no output. No episode ever ends.

    Args:
        worn_out: The wear at which it stops producing.
        mishap: The probability that running flat out wears it out at once.
    """

    action_names = ("rest", "steady", "flat out", "overhaul")
    objective_names = ("output", "upkeep")
    reward_dim = 2

    def __init__(self, worn_out: int = 6, mishap: float = 0.0) -> None:
        if worn_out < 1 or not 0 <= mishap <= 1:
            raise InputError(
                f"worn_out must be >= 1 and mishap in [0, 1], got {worn_out!r} and {mishap!r}."
            )
        self._max_wear = worn_out
        self._failure_probability = mishap
        self._wear = 0
        self.observation_space = spaces.Discrete(worn_out + 1)
        self.action_space = spaces.Discrete(4)
        self.reward_space = spaces.Box(np.array([0, -6], np.float32), np.array([9, 0], np.float32))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._wear = 0
        return self._wear, {}

    def step(self, action: int) -> tuple[int, Any, bool, bool, dict[str, Any]]:
        is_degraded = 2 * self._wear > self._max_wear
        output, upkeep, wear_change = {
            _REST: (0, 0, -1),
            _STEADY: (3 if is_degraded else 4, -1, 1),
            _FLAT_OUT: (7 if is_degraded else 9, -4, 2),
            _OVERHAUL: (0, -6, -self._wear),
        }[int(action)]
        if self._wear == self._max_wear:
            output = 0
        if action == _FLAT_OUT and self.np_random.random() < self._failure_probability:
            wear_change = self._max_wear
        self._wear = min(max(self._wear + wear_change, 0), self._max_wear)
        return self._wear, np.array([output, upkeep], np.float32), False, False, {}
