"""A Go-Explore archive that is filled from episodes, with the shortest path to each cell."""

import zlib
from dataclasses import dataclass, field

import numpy as np

from policygraph.engine.exploration.cell_archive import Cell, CellArchive, CellSelectionConfig
from policygraph.envs.discretization import ObservationGrid
from policygraph.learners.deep.common.episodes import ActionArray, Episode, pack_rows
from policygraph.utils.arrays import BoolArray, FloatArray

STOCHASTIC_OUTCOME = -1


@dataclass(frozen=True)
class EpisodeArchiveConfig:
    """Constants of the archive. All are empirical.

    Attributes:
        bins_per_range: The approximate number of cells along each continuous component.
        max_cell_count: Further cells are not stored.
        selection: The least visited entrant always wins, since episodes are few.
        untried_probability: The probability of preferring cells that have an untried action.
    """

    bins_per_range: int = 6
    max_cell_count: int = 50_000
    selection: CellSelectionConfig = field(default=CellSelectionConfig(temperature=0))
    untried_probability: float = 0.7


_CONFIG = EpisodeArchiveConfig()


@dataclass(eq=False)
class EpisodeCell(Cell):
    """A region of observations, which `episode` was in at `step`.

    Attributes:
        path: The shortest known action sequence from the start to this cell.
        tried_actions: A bit set of the discrete actions that were taken here.
        outcome_checksums: In an exact cell, a checksum of each action's reward and next
            observation, or `STOCHASTIC_OUTCOME` if they have varied.
    """

    episode: Episode
    step: int
    path: ActionArray
    tried_actions: int = 0
    outcome_checksums: dict[int, int] = field(default_factory=dict)


class EpisodeArchive:
    """Cells on a grid that adapts to the range of the observations.

    Args:
        is_integer: Which components of an observation are integers. They are not rounded.
        action_count: The number of discrete actions, or 0 if actions are continuous.

    Attributes:
        is_exact: Whether each cell is one observation, so that paths can be joined at a cell.
        grid: The current grid.
    """

    def __init__(self, is_integer: BoolArray, action_count: int) -> None:
        self.is_integer = is_integer
        self.action_count = action_count
        self.is_exact = bool(is_integer.all())
        self.low: FloatArray = np.full(len(is_integer), np.inf)
        self.high: FloatArray = np.full(len(is_integer), -np.inf)
        self.grid = ObservationGrid((1.0,) * len(is_integer))
        self.set_cells([])

    @property
    def cells(self) -> list[EpisodeCell]:
        """The cells, in the order of their discovery."""
        return self._archive.cells

    def __len__(self) -> int:
        return len(self.cells)

    def add_episode(self, episode: Episode) -> None:
        """Count the episode's visits, and store the paths that it shortens."""
        if not self.is_exact:
            self._fit_grid(episode.observations)
        actions = episode.actions
        discrete_actions = actions.tolist() if self.action_count else []
        observations = episode.observations[:-1] if episode.is_complete else episode.observations
        keys = self._make_keys(observations)
        prefix = actions[:0]
        prefix_step = 0
        for step, key in enumerate(keys):
            cell = self._archive.get_cell(key)
            path_length = len(prefix) + step - prefix_step
            if cell is None or path_length < len(cell.path):
                path = np.concatenate([prefix, actions[prefix_step:step]])
                cell = self._insert(
                    key, EpisodeCell(visit_count=0, episode=episode, step=step, path=path)
                )
            elif self.is_exact and len(cell.path) < path_length:
                prefix = cell.path
                prefix_step = step
            cell.visit_count += 1
            if step < len(discrete_actions):
                cell.tried_actions |= 1 << discrete_actions[step]
        if self.is_exact and self.action_count:
            self._record_outcomes(episode, keys)

    def set_cells(self, cells: list[EpisodeCell]) -> None:
        """Replace the cells, merging those that share a cell of the current grid."""
        self._archive = CellArchive[EpisodeCell](_CONFIG.selection, _CONFIG.max_cell_count)
        for cell in cells:
            (key,) = self._make_keys(cell.episode.observations[cell.step, None])
            self._insert(key, cell)

    def select_cell(self, rng: np.random.Generator) -> EpisodeCell:
        """Select a rarely visited cell by tournament, and count the selection as a visit."""
        prefers_untried = rng.random() < _CONFIG.untried_probability
        is_preferred = self._has_untried_action if prefers_untried else None
        selected = self._archive.select_cell(rng, is_preferred=is_preferred)
        # On a stochastic task the path may never reach the cell again.
        selected.visit_count += 1
        return selected

    def count_stochastic_steps(self, episode: Episode) -> int:
        """Count the steps of `episode` whose outcome is known to vary."""
        if not (self.is_exact and self.action_count):
            return 0
        cells = map(self._archive.get_cell, self._make_keys(episode.observations[:-1]))
        return sum(
            cell is not None and cell.outcome_checksums.get(action) == STOCHASTIC_OUTCOME
            for cell, action in zip(cells, episode.actions.tolist(), strict=True)
        )

    def find_shortcut(self, episode: Episode) -> ActionArray:
        """Return the episode's actions with the stored path that saves most steps as a prefix."""
        shortest = episode.actions
        for step, key in enumerate(self._make_keys(episode.observations[:-1])):
            cell = self._archive.get_cell(key)
            if cell is not None and len(cell.path) + len(episode) - step < len(shortest):
                shortest = np.concatenate([cell.path, episode.actions[step:]])
        return shortest

    def _has_untried_action(self, cell: EpisodeCell) -> bool:
        return cell.tried_actions.bit_count() < self.action_count

    def _record_outcomes(self, episode: Episode, keys: list[bytes]) -> None:
        outcomes = pack_rows(np.hstack([episode.observations[1:], episode.rewards])).tolist()
        for key, action, outcome in zip(keys, episode.actions.tolist(), outcomes, strict=False):
            cell = self._archive.get_cell(key)
            checksum = zlib.crc32(outcome)
            if cell is not None and cell.outcome_checksums.setdefault(action, checksum) != checksum:
                cell.outcome_checksums[action] = STOCHASTIC_OUTCOME

    def _insert(self, key: bytes, new_cell: EpisodeCell) -> EpisodeCell:
        cell = self._archive.get_cell(key)
        if cell is None:
            self._archive.add_cell(key, new_cell)
            return new_cell
        if len(new_cell.path) < len(cell.path):
            cell.episode = new_cell.episode
            cell.step = new_cell.step
            cell.path = new_cell.path
        return cell

    def _make_keys(self, observations: FloatArray) -> list[bytes]:
        return list(pack_rows(self.grid.compute_bins(observations)).tolist())

    def _fit_grid(self, observations: FloatArray) -> None:
        self.low = np.minimum(self.low, observations.min(axis=0))
        self.high = np.maximum(self.high, observations.max(axis=0))
        bin_count = _CONFIG.bins_per_range
        value_range = np.where(self.high > self.low, self.high - self.low, bin_count)
        exponents = np.rint(np.log2(value_range / bin_count))
        # Powers of two change rarely as the range grows.
        widths = np.where(self.is_integer, 1, 2**exponents)
        grid = ObservationGrid(tuple(widths.tolist()))
        if grid != self.grid:
            self.grid = grid
            self.set_cells(self.cells)
