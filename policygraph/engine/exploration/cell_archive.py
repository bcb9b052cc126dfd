"""The archive and the cell selection of Go-Explore (Ecoffet et al. 2021).

A *cell* is a region of a grid. Selecting cells instead of states keeps a rare region from being
outnumbered by the states near the start. The archive does not know how an explorer returns to a
cell: each explorer subclasses `Cell` with what it needs for that.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class CellSelectionConfig:
    """How `CellArchive.select_cell` trades exploration of rare cells against uniformity.

    Attributes:
        temperature: A cell's weight is its visit count to the power of -1 / `temperature`.
            Go-Explore uses 2; at 0 the least visited entrant always wins.
        tournament_size: The number of uniformly drawn entrants that are weighed, so that a
            selection takes constant time. Empirical.
    """

    temperature: float = 2.0
    tournament_size: int = 24


@dataclass(eq=False)
class Cell:
    """A region that has been reached, and how often."""

    visit_count: int


class CellArchive[CellType: Cell]:
    """Cells by key, in the order of their discovery.

    Args:
        config: The constants of selection.
        capacity: The most cells that are stored, if there is a limit.
    """

    def __init__(self, config: CellSelectionConfig, capacity: int | None = None) -> None:
        self.cells: list[CellType] = []
        self._cell_by_key: dict[Hashable, CellType] = {}
        self._config = config
        self._capacity = capacity

    def __len__(self) -> int:
        return len(self.cells)

    def get_cell(self, key: Hashable) -> CellType | None:
        """Return the cell with this key, or None."""
        return self._cell_by_key.get(key)

    def add_cell(self, key: Hashable, cell: CellType) -> None:
        """Store `cell` under a new key, unless the archive is full."""
        if len(self.cells) != self._capacity:
            self._cell_by_key[key] = cell
            self.cells.append(cell)

    def select_cell(
        self,
        rng: np.random.Generator,
        *,
        among: Sequence[CellType] | None = None,
        is_preferred: Callable[[CellType], bool] | None = None,
    ) -> CellType:
        """Select a cell by a tournament that favors low visit counts.

        Args:
            rng: The source of randomness.
            among: The cells to draw the entrants from; by default, all.
            is_preferred: If any entrant satisfies this, one that does is selected.
        """
        cells = self.cells if among is None else among
        indices = rng.integers(len(cells), size=self._config.tournament_size)
        entrants = [cells[index] for index in indices.tolist()]
        if is_preferred is not None:
            entrants = list(filter(is_preferred, entrants)) or entrants
        # The minimum of exponential variables falls on each in proportion to its rate.
        noise = rng.exponential(size=len(entrants)) ** self._config.temperature
        return entrants[np.argmin(noise * [cell.visit_count for cell in entrants])]
