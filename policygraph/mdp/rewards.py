"""Validation of reward vectors."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from policygraph.errors import InputError
from policygraph.utils.keys import convert_to_array


class RewardValidator:
    """Checks that every reward has one finite number per objective.

    Attributes:
        objectives: The objective names. If none are given, the first reward fixes their number
            and they are named `objective 0`, `objective 1` and so on.

    Example:
        >>> validator = RewardValidator()
        >>> validator.validate(np.array([1, -2])), validator.objectives
        ([1.0, -2.0], ('objective 0', 'objective 1'))
    """

    def __init__(self, objectives: Iterable[str] = ()) -> None:
        self.objectives = tuple(objectives)

    def validate(self, reward: Any) -> list[float]:
        """Return `reward` as a list, which may be the argument itself.

        Raises:
            InputError: `reward` is not numeric, is not finite, or has the wrong length.
        """
        # This runs on every step, so the common case avoids NumPy's conversions.
        try:
            values = reward.tolist() if type(reward) is np.ndarray else reward
            if type(values) is list and len(values) == len(self.objectives):
                # NumPy scalars and tensors give a sum of another type, and must be converted.
                total = sum(values, 0.0)
                if type(total) is float and math.isfinite(total) and values:
                    return values
            elif type(values) is tuple:
                return self.validate(list(values))
        except TypeError, OverflowError:
            pass
        return self._convert_reward(reward)

    def _convert_reward(self, reward: Any) -> list[float]:
        try:
            vector = convert_to_array(reward).astype(float).ravel()
        except TypeError, ValueError, OverflowError:
            vector = np.zeros(0)
        if not len(vector) or not np.isfinite(vector).all():
            raise InputError(
                f"The reward {reward!r} is not a vector of finite numbers (no NaN or infinity). "
                "The step was not recorded; fix the environment or the log and continue."
            )
        if not self.objectives:
            self.objectives = tuple(f"objective {index}" for index in range(len(vector)))
        elif len(vector) != len(self.objectives):
            raise InputError(
                f"The reward {reward!r} has length {len(vector)}, but there are "
                f"{len(self.objectives)} objectives ({', '.join(self.objectives)}). The step was "
                "not recorded; every reward needs one number for each objective."
            )
        return [float(value) for value in vector]
