"""The user-facing settings of the tabular learners."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

from policygraph.errors import InputError
from policygraph.utils.validation import require_bool, require_integer

_ALLOWED_VALUES = {
    "schedule": ("changes", "step"),
    "prune_against": ("state", "action"),
    "exploration": ("least_tried", "epsilon_greedy"),
}
_ABLATION_FLAGS = (
    "follow_colors",
    "length_criterion",
    "average_rewards",
    "cycle_detection",
    "segment_map",
    "reconnect",
)


@dataclass(frozen=True)
class Settings:
    """Size limits, the TD paper's algorithm, and its ablations. The defaults suit every task.

    Attributes:
        tolerance: The cell size of epsilon-pruning, as a fraction of each Pareto set's range. By
            default deterministic tasks are solved exactly, and stochastic ones within a budget.
        max_front: The maximum number of entries of one state.
        memory_limit: The approximate maximum, in bytes, for the model and the solver. Learning
            stops when the model takes half, and an exact front that needs more is epsilon-pruned.
        schedule: "changes" backs up wherever the model changed, when a front is read. "step" is
            the paper's TD update: one backup of each transition as it is observed.
        prune_against: Whether an entry is compared with all entries of its state, or only with
            those of its action.
        exploration: Whether to move to the nearest least-tried action, or act epsilon-greedily.
        epsilon: The probability of a random action under "epsilon_greedy".
        follow_colors: If False, policies take a random non-dominated action at each step (AS1).
        length_criterion: If False, trajectories are compared on raw returns alone (AS3).
        average_rewards: If False, reward estimates start at 0 and use a constant step size (AS4).
        cycle_detection: If False, stationary trajectories may revisit a state (AS5).
        segment_map: If False, a tree of trajectories shares one color and no cycle is found (AS7).
        reconnect: If False, the prefix of a dominated segment is not moved to its dominator (AS8).

    Raises:
        InputError: A value has the wrong type or is out of range.
    """

    tolerance: float | None = None
    max_front: int = 50_000
    memory_limit: int = 4 * 2**30
    schedule: Literal["changes", "step"] = "changes"
    prune_against: Literal["state", "action"] = "state"
    exploration: Literal["least_tried", "epsilon_greedy"] = "least_tried"
    epsilon: float = 0.9
    follow_colors: bool = True
    length_criterion: bool = True
    average_rewards: bool = True
    cycle_detection: bool = True
    segment_map: bool = True
    reconnect: bool = True

    def __post_init__(self) -> None:
        for name, allowed_values in _ALLOWED_VALUES.items():
            value = getattr(self, name)
            if not isinstance(value, str) or value not in allowed_values:
                raise InputError(f"{name} must be one of {allowed_values}, got {value!r}.")
        if self.tolerance is not None:
            if not isinstance(self.tolerance, Real) or not 0 < float(self.tolerance) < 1:
                raise InputError(
                    f"tolerance must be a fraction between 0 and 1, got {self.tolerance!r}."
                )
            object.__setattr__(self, "tolerance", float(self.tolerance))
        if not isinstance(self.epsilon, Real) or not 0 <= float(self.epsilon) <= 1:
            raise InputError(f"epsilon must be a probability from 0 to 1, got {self.epsilon!r}.")
        object.__setattr__(self, "epsilon", float(self.epsilon))
        for name in ("max_front", "memory_limit"):
            object.__setattr__(self, name, require_integer(name, getattr(self, name), minimum=1))
        for name in _ABLATION_FLAGS:
            object.__setattr__(self, name, require_bool(name, getattr(self, name)))
        if self.schedule != "step" and not (self.average_rewards and self.reconnect):
            raise InputError(
                "average_rewards and reconnect ablate the paper's schedule. "
                "Turn them off through Settings.paper(...)."
            )

    @classmethod
    def paper(cls, **changes: Any) -> Settings:
        """Return the TD paper's schedule, pruning and exploration, with any further `changes`."""
        paper = cls(schedule="step", prune_against="action", exploration="epsilon_greedy")
        return replace(paper, **changes)
