"""The definition of the optimization problem, apart from its model."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from policygraph.errors import InputError
from policygraph.utils.validation import require_integer


@dataclass(frozen=True)
class Task:
    """The optimality criterion and the policy class that a front refers to.

    Attributes:
        continuing: Whether policies are compared by long-run average reward, not by return.
        stationary: Whether a policy must take one action in each state.
        max_length: The maximum episode length; in a continuing task, the maximum trajectory length.
        gamma: The discount factor, in (0, 1].
        time_limit: The time limit that the environment declares, if any.

    Raises:
        InputError: `max_length` or `gamma` is out of range, or a continuing task is discounted.
    """

    continuing: bool = False
    stationary: bool = False
    max_length: int | None = None
    gamma: float = 1.0
    time_limit: int | None = None

    def __post_init__(self) -> None:
        if self.max_length is not None:
            max_length = require_integer("max_length", self.max_length, minimum=1)
            object.__setattr__(self, "max_length", max_length)
        if not isinstance(self.gamma, Real) or not 0 < float(self.gamma) <= 1:
            raise InputError(f"gamma must be a number above 0 and at most 1, got {self.gamma!r}.")
        object.__setattr__(self, "gamma", float(self.gamma))
        if self.continuing and self.gamma < 1:
            raise InputError(
                f"gamma is {self.gamma}, but a continuing task is valued by its undiscounted "
                "reward per step. Leave gamma at 1, or drop continuing=True to discount."
            )


def encode_task(task: Task) -> dict[str, Any]:
    """Return `task` as JSON data."""
    return {
        "continuing": task.continuing,
        "stationary": task.stationary,
        "max_length": task.max_length,
        "gamma": task.gamma,
        "time_limit": task.time_limit,
    }


def decode_task(document: Mapping[str, Any]) -> Task:
    """Invert `encode_task`."""
    return Task(
        continuing=document["continuing"],
        stationary=document["stationary"],
        max_length=document["max_length"],
        gamma=document["gamma"],
        time_limit=document["time_limit"],
    )
