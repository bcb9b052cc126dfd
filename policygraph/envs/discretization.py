"""State aggregation: the default grid over continuous observations, and users' abstractions."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from policygraph.errors import InputError
from policygraph.mdp.indexing import KeyIndex
from policygraph.mdp.key_schema import UNRECORDED_STATE
from policygraph.utils.arrays import FloatArray, ensure_capacity
from policygraph.utils.keys import flatten_key, make_key


@dataclass(frozen=True)
class ObservationGridConfig:
    """The resolution of `ObservationGrid.fit`. All values are empirical.

    Attributes:
        cell_count: The intended number of cells over the observed range.
        min_bins: The fewest bins per axis, which takes precedence over `cell_count`.
        max_bins: The most bins per axis.
    """

    cell_count: int = 256
    min_bins: int = 4
    max_bins: int = 24


@dataclass(frozen=True)
class ObservationGrid:
    """A uniform, unbounded grid. Each float becomes its bin index; other parts are unchanged.

    Attributes:
        widths: The bin width for each float of an observation. Bin 0 is centered on 0.

    Example:
        >>> ObservationGrid((0.5,))((1.1, "left"))
        (2, 'left')
    """

    widths: tuple[float, ...]

    @classmethod
    def fit(
        cls, keys: Sequence[Hashable], config: ObservationGridConfig | None = None
    ) -> ObservationGrid:
        """Return a grid with the same number of bins over each axis's range in `keys`."""
        config = config or ObservationGridConfig()
        points = [[part for part in flatten_key(key) if isinstance(part, float)] for key in keys]
        ranges = np.ptp(points, axis=0)
        bins_per_axis = round(config.cell_count ** (1 / max(len(ranges), 1)))
        bin_count = np.clip(bins_per_axis, config.min_bins, config.max_bins)
        return cls.from_ranges(ranges, bin_count)

    @classmethod
    def from_ranges(cls, ranges: FloatArray, bin_counts: ArrayLike) -> ObservationGrid:
        """Return a grid with `bin_counts` bins over each range. A range of 0 counts as 1."""
        return cls(tuple((np.where(ranges > 0, ranges, 1) / bin_counts).tolist()))

    def compute_bins(self, points: FloatArray) -> FloatArray:
        """Return the bin indices of `points`, of shape (n, axes), as whole floats."""
        return np.floor(points / self._width_array + 0.5)

    def snap_to_centers(self, points: FloatArray) -> FloatArray:
        """Return the center of each point's cell."""
        return self.compute_bins(points) * self._width_array

    @cached_property
    def _width_array(self) -> FloatArray:
        return np.array(self.widths)

    def __call__(self, observation: Any) -> Hashable:
        """Return the key of the cell that contains `observation`.

        Raises:
            InputError: `observation` does not have one finite float for each of `widths`.
        """
        key = make_key(observation)
        widths = iter(self.widths)
        try:
            cell = [
                math.floor(part / next(widths) + 0.5) if type(part) is float else part
                for part in flatten_key(key)
            ]
            if next(widths, None) is None or key == UNRECORDED_STATE:
                return tuple(cell)
            # An integer may stand for a float, as 0 does for 0.0.
            parts = [float(part) if type(part) is int else part for part in flatten_key(key)]
            if sum(type(part) is float for part in parts) == len(self.widths):
                return self(parts)
        except ValueError, OverflowError, StopIteration:
            pass
        raise InputError(
            f"The observation {observation!r} must have {len(self.widths)} finite floats."
        )


@dataclass(frozen=True)
class UserAbstraction:
    """Converts the results of a user's abstraction to state keys.

    Attributes:
        abstraction: The function, or None if the learner was loaded without it.
    """

    abstraction: Callable[[Any], Any] | None

    def __call__(self, observation: Any) -> Hashable:
        if self.abstraction is None:
            raise InputError(
                "This learner was saved with a custom abstraction, and a file stores no code. "
                "Pass it again: pg.load(path, abstraction=...)."
            )
        return make_key(self.abstraction(observation))


class StateCoordinates:
    """The numbers in the keys of a growing set of states, converted incrementally."""

    def __init__(self, states: KeyIndex) -> None:
        self._states = states
        self._row_count = 0
        self._buffer: FloatArray = np.zeros((0, 0))

    def get_matrix(self) -> FloatArray:
        """Return the coordinates, with shape (states, numbers in a key)."""
        new_keys = self._states.keys[self._row_count :]
        if new_keys:
            new_rows = _convert_to_matrix(new_keys)
            buffer = self._buffer if self._row_count else new_rows[:0]
            self._buffer = ensure_capacity(buffer, len(self._states))
            self._buffer[self._row_count : len(self._states)] = new_rows
            self._row_count = len(self._states)
        return self._buffer[: self._row_count]


def _convert_to_matrix(keys: list[Hashable]) -> FloatArray:
    first_key: Any = keys[0]
    if all(type(key) is tuple for key in keys) and all(type(part) is float for part in first_key):
        return np.array(keys, float)
    rows = [[part for part in flatten_key(key) if isinstance(part, int | float)] for key in keys]
    return np.array(rows, float)


def encode_abstraction(make_state_key: Callable[[Any], Hashable]) -> dict[str, Any]:
    """Return the grid's widths, or the fact that a user's function is needed, as JSON data."""
    return {
        "grid": make_state_key.widths if isinstance(make_state_key, ObservationGrid) else None,
        "own_abstraction": isinstance(make_state_key, UserAbstraction),
    }


def decode_abstraction(
    document: Mapping[str, Any], abstraction: Callable[[Any], Any] | None
) -> Callable[[Any], Hashable]:
    """Invert `encode_abstraction`, given the user's function again."""
    if document["own_abstraction"]:
        return UserAbstraction(abstraction)
    if document["grid"] is not None:
        return ObservationGrid(tuple(document["grid"]))
    return make_key
