"""How much a picture may show before it is cut down."""

import math
import sys
from dataclasses import dataclass
from typing import Self

from policygraph.utils.validation import require_integer


@dataclass(frozen=True)
class EdgeLimits:
    """Upper bounds on the edges of a picture. Parallel arrows of one step count as one edge.

    The defaults are empirical: the sizes at which pictures stop being readable at page width.

    Attributes:
        total: The bound on all edges.
        stochastic: The bound where some edges have a probability below 1.
        stochastic_on_grid: The same where states have fixed positions, so that edges are short.
        map_total: The bound on all edges where paths are so long that they are drawn as a map.
        min_relative_flow: Once outcomes must be folded, so is any that is taken less than this
            fraction as often as the most frequent one.
        overlaid_per_state: The edges per state up to which branches are added to the most likely
            paths of several policies.
        has_positions: Whether the user gave the positions of the states.
        is_explicit: Whether the user gave `max_edges`, which also lifts the limits on how many
            arrows may run in parallel.
    """

    total: int = 400
    stochastic: int = 30
    stochastic_on_grid: int = 100
    map_total: int = 1_200
    min_relative_flow: float = 0.01
    overlaid_per_state: float = 1.5
    has_positions: bool = False
    is_explicit: bool = False

    @classmethod
    def from_arguments(cls, max_edges: int | None, *, has_positions: bool = False) -> Self:
        """Return the default limits, or `max_edges` for every kind of edge.

        Raises:
            InputError: `max_edges` is neither None nor a positive integer.
        """
        if max_edges is None:
            return cls(has_positions=has_positions)
        limit = require_integer("max_edges", max_edges, minimum=1)
        return cls(
            total=limit,
            stochastic=limit,
            stochastic_on_grid=limit,
            map_total=limit,
            min_relative_flow=0.0,
            overlaid_per_state=math.inf,
            is_explicit=True,
            has_positions=has_positions,
        )


UNLIMITED = EdgeLimits.from_arguments(sys.maxsize)
