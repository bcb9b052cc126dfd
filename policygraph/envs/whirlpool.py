"""The WAE-PCN paper's Deep Sea Treasure with a whirlpool that makes it stochastic."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from policygraph.errors import InputError

LAYOUT = (
    "S...",
    "1...",
    "#2.W",
    "##3#",
    "###J",
)
_MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))


class Whirlpool(gym.Env[Any, Any]):
    """A submarine trades fuel against treasure. Rewards are (fuel, treasure).

    Each move costs one fuel, also when rock (`#`) or the edge blocks it. A treasure ends the
    episode. So does the whirlpool `W`: with probability `odds` it moves the submarine to the
    jackpot `J`, and otherwise gives no treasure. By default the front is (-1, 1), (-3, 2), (-5, 3),
    and the whirlpool has the expected return (-5, 0.5).

    Args:
        layout: Rows of cells. `S` is the start, `.` is water, a digit a treasure of that value.
        prizes: The value of the treasure at a letter or digit, where it is not the digit.
        jackpot: The value of `J`.
        odds: The probability of reaching it.
        noise: If above 0, observations are floats with Gaussian noise of this standard deviation.
    """

    action_names = ("up", "down", "left", "right")
    objective_names = ("fuel", "treasure")
    reward_dim = 2

    def __init__(
        self,
        layout: Sequence[str] = LAYOUT,
        prizes: Mapping[str, float] | None = None,
        jackpot: float = 5.0,
        odds: float = 0.1,
        noise: float = 0.0,
    ) -> None:
        self._prizes = {str(digit): float(digit) for digit in range(10)} | dict(prizes or {})
        self._prizes["J"] = jackpot
        self._cells = {
            (row, column): cell
            for row, line in enumerate(layout)
            for column, cell in enumerate(line)
            if cell != "#"
        }
        self._position_by_symbol = {symbol: position for position, symbol in self._cells.items()}
        symbols = set(self._position_by_symbol)
        lacks_jackpot = "W" in symbols and "J" not in symbols
        unknown_symbols = symbols - {"S", ".", "W"} - self._prizes.keys()
        if "S" not in symbols or lacks_jackpot or unknown_symbols:
            raise InputError(
                f"The layout {layout!r} needs an S, a J if it has a W, and a prize for each other "
                "letter."
            )
        if not 0 <= odds <= 1:
            raise InputError(f"odds is {odds!r}; give a probability from 0 to 1.")
        self._jackpot_probability = odds
        self._noise = noise
        self._position = self._position_by_symbol["S"]
        max_position = np.array([len(layout), max(map(len, layout))]) - 1
        self.observation_space = (
            spaces.Box(-np.inf, np.inf, (2,), np.float32)
            if noise
            else spaces.Box(0, max_position, dtype=np.int32)
        )
        self.action_space = spaces.Discrete(len(_MOVES))
        treasures = [0] + [self._prizes.get(symbol, 0) for symbol in symbols]
        self.reward_space = spaces.Box(
            np.array([-1, min(treasures)], np.float32), np.array([0, max(treasures)], np.float32)
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._position = self._position_by_symbol["S"]
        return self._get_observation(), {}

    def step(self, action: int) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        row, column = self._position
        row_offset, column_offset = _MOVES[action]
        destination = row + row_offset, column + column_offset
        if destination in self._cells:
            self._position = destination
        if (
            self._cells[self._position] == "W"
            and self.np_random.random() < self._jackpot_probability
        ):
            self._position = self._position_by_symbol["J"]
        cell = self._cells[self._position]
        reward = np.array([-1, self._prizes.get(cell, 0)], np.float32)
        return self._get_observation(), reward, cell not in "S.", False, {}

    def _get_observation(self) -> Any:
        if self._noise:
            return self.np_random.normal(self._position, self._noise).astype(np.float32)
        return np.array(self._position, np.int32)
