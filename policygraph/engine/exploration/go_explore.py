"""Go-Explore (Ecoffet et al. 2021, "First return, then explore") for large deterministic tasks.

The environment is never copied: the explorer returns to a state by replaying actions.
"""

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from policygraph.engine.exploration.balanced import BalancedWandering
from policygraph.engine.exploration.base import RESET, ActionScript, EpisodeCursor, restart_episode
from policygraph.engine.exploration.cell_archive import Cell, CellArchive, CellSelectionConfig
from policygraph.engine.exploration.config import ExplorationConfig
from policygraph.envs.discretization import ObservationGrid, StateCoordinates
from policygraph.mdp.markov_chain import MarkovChain
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.pareto.dominance import find_nondominated
from policygraph.utils.arrays import FloatArray, IntArray, RaggedArray, sort_unique


class Path(NamedTuple):
    """Known steps from the start state: each state, and the action to take in it."""

    states: list[int]
    actions: list[int]


@dataclass(eq=False)
class _FrontierCell(Cell):
    """A group of states with untried actions. `index` is its group in a `RaggedArray`."""

    index: int


class PathTree:
    """A snapshot of the shortest path to every state of a deterministic model with one start."""

    def __init__(
        self,
        counts: TransitionCounts,
        step_limit: float,
        rng: random.Random,
        config: ExplorationConfig,
    ) -> None:
        self._config = config
        self._rng = np.random.default_rng(rng.getrandbits(64))
        self._mdp = mdp = counts.build_mdp()

        # Each pair has one outcome, so pair and outcome indices coincide.
        pairs = np.flatnonzero(mdp.is_nonterminal & ~mdp.ambiguous_termination)
        adjacency = sparse.csr_array(
            (np.ones(len(pairs), np.int8), (mdp.state[pairs], mdp.next_state[pairs])),
            shape=(mdp.state_count, mdp.state_count),
        )
        (start,) = counts.start_states
        reachable_states, predecessors = csgraph.breadth_first_order(adjacency, start)
        tree_pairs = pairs[predecessors[mdp.next_state[pairs]] == mdp.state[pairs]]
        self._incoming_pair = np.full(mdp.state_count, -1)
        self._incoming_pair[mdp.next_state[tree_pairs]] = tree_pairs

        # The chain from each state back to the start sums the rewards and, last, the steps.
        children = np.flatnonzero(self._incoming_pair >= 0)
        increments = np.zeros((mdp.state_count, mdp.objective_count + 1))
        increments[children, :-1] = mdp.reward[self._incoming_pair[children]]
        increments[children, -1] = 1
        chain = MarkovChain(
            mdp.state_count, children, predecessors[children], np.ones(len(children))
        )
        totals = chain.solve_total_reward(increments)
        self._returns = totals[:, :-1]
        self._depths = totals[:, -1]

        self._is_reachable = np.zeros(mdp.state_count, bool)
        self._is_reachable[reachable_states] = True
        self._frontier = np.flatnonzero(
            self._is_reachable & (counts.count_untried_actions() > 0) & (self._depths < step_limit)
        )

    def sample_best_episodes(self) -> Iterator[Path]:
        """Yield a few terminating episodes with non-dominated returns."""
        mdp = self._mdp
        last_pairs = np.flatnonzero(mdp.terminated & self._is_reachable[mdp.state])
        returns = self._returns[mdp.state[last_pairs]] + mdp.reward[last_pairs]
        best_pairs = self._rng.permutation(last_pairs[find_nondominated(returns)])
        for pair in best_pairs[: self._config.best_episode_replays]:
            yield self._build_path(int(pair))

    def sample_frontier_paths(self, coordinates: StateCoordinates | None) -> Iterator[Path]:
        """Yield paths to states with untried actions, endlessly unless there is none.

        Args:
            coordinates: If given, cells are regions of the observation space, weighted by the
                inverse square root of their size. Otherwise they are ranges of returns, and the
                non-dominated ones share an extra half of the probability.
        """
        if not len(self._frontier):
            return
        config = self._config
        returns = self._returns[self._frontier]
        if coordinates is None:
            groups = _assign_cells(returns, np.full(returns.shape[1], config.return_bin_count))
        else:
            points = coordinates.get_matrix()[self._frontier]
            bin_counts = self._rng.choice(config.observation_bin_counts, points.shape[1])
            groups = _assign_cells(points, bin_counts)
        states_by_cell = RaggedArray(int(groups.max()) + 1, groups, self._frontier)
        archive = CellArchive[_FrontierCell](CellSelectionConfig())
        for index, size in enumerate(states_by_cell.sizes.tolist()):
            archive.add_cell(index, _FrontierCell(1 if coordinates is None else size, index))
        pools = [archive.cells]
        if coordinates is None:
            best_groups = sort_unique(groups[find_nondominated(returns)])
            pools.append([archive.cells[index] for index in best_groups])
        for pool in itertools.cycle(pools):
            members = states_by_cell[archive.select_cell(self._rng, among=pool).index]
            states = members[self._rng.integers(len(members), size=config.draws_per_cell)]
            nearest_state = states[self._depths[states].argmin()]
            yield self._build_path(self._incoming_pair[nearest_state])

    def _build_path(self, last_pair: int) -> Path:
        incoming_pair = self._incoming_pair
        state = self._mdp.state
        pairs = []
        while last_pair >= 0:
            pairs.append(last_pair)
            last_pair = incoming_pair[state[last_pair]]
        pairs.reverse()
        return Path(state[pairs].tolist(), self._mdp.action[pairs].tolist())


class GoExplore:
    """Runs phases of Go-Explore while the first round of balanced wandering is incomplete.

    Args:
        counts: The model.
        cursor: The position in the current episode.
        wandering: Selects the exploratory actions if observations are discrete.
        coordinates: The coordinates of the states if observations are continuous, or None.
        rng: The source of randomness.
        config: The constants.
    """

    def __init__(
        self,
        *,
        counts: TransitionCounts,
        cursor: EpisodeCursor,
        wandering: BalancedWandering,
        coordinates: StateCoordinates | None,
        rng: random.Random,
        config: ExplorationConfig,
    ) -> None:
        self._counts = counts
        self._cursor = cursor
        self._wandering = wandering
        self._coordinates = coordinates
        self._rng = rng
        self._config = config
        self._next_phase_size = config.go_explore_min_pairs

    @property
    def is_due(self) -> bool:
        """Whether the model has grown enough for another phase."""
        return self._counts.state_action_count >= self._next_phase_size

    def run_phase(self, has_new_conflicts: Callable[[], bool]) -> ActionScript:
        """Return to frontier states and explore from them, until the paths are out of date.

        Args:
            has_new_conflicts: Returns whether the determinism of the model must be tested first.
        """
        counts = self._counts
        config = self._config
        initial_size = counts.state_action_count
        is_continuous = self._coordinates is not None
        counts.tolerate_conflicts(config.max_conflict_count if is_continuous else 0)
        # If steps only cost, the nearest untried action is already the most promising one.
        has_cells = is_continuous or counts.has_positive_nonterminal_reward()
        if has_cells and self._wandering.target_visit_count == 1 and self._is_replayable():
            tree = PathTree(counts, self._cursor.step_limit, self._rng, config)
            # These replays test that the best returns are reproducible.
            for path in tree.sample_best_episodes():
                yield from self._replay_path(path)
            replay_budget = initial_size
            for path in tree.sample_frontier_paths(self._coordinates):
                replay_budget -= len(path.actions) + 1
                has_grown = counts.state_action_count > config.go_explore_growth * initial_size
                if has_grown or replay_budget < 0:
                    break
                if not self._is_replayable() or has_new_conflicts():
                    break
                has_arrived = yield from self._replay_path(path)
                if has_arrived:
                    yield from self._explore(max(config.go_explore_min_steps, len(path.actions)))
        pause = max(initial_size // config.go_explore_pause_divisor, config.go_explore_min_pause)
        self._next_phase_size = counts.state_action_count + pause

    def _is_replayable(self) -> bool:
        return not self._counts.is_stochastic and len(self._counts.start_states) == 1

    def _replay_path(self, path: Path) -> ActionScript[bool]:
        """Replay `path` from a reset, and return whether the episode is still running after it."""
        cursor = self._cursor
        yield from restart_episode(cursor)
        for state, action in zip(path.states, path.actions, strict=True):
            if state != cursor.state:
                return False
            yield action
        return cursor.step == len(path.actions)

    def _explore(self, step_count: int) -> ActionScript:
        cursor = self._cursor
        masks = self._counts.action_masks
        # In a continuous space one step changes little, so actions are repeated.
        repeat_probability = self._config.max_repeat_probability * self._rng.random()
        action = RESET
        for _ in range(step_count):
            if self._coordinates is None:
                action = self._wandering.select_action(
                    cursor.state, cursor.step, cursor.step_limit, can_reset=False
                )
            elif action < 0 or self._rng.random() > repeat_probability or masks:
                action = self._rng.choice(masks.get_allowed_actions(cursor.state) or [RESET])
            if action < 0:
                return
            yield action
            if not cursor.step:
                return


def _assign_cells(points: FloatArray, bin_counts: IntArray) -> IntArray:
    """Return each point's index among the occupied cells of a grid over the points' range."""
    grid = ObservationGrid.from_ranges(np.ptp(points, axis=0), bin_counts)
    bins = grid.compute_bins(points - points.min(axis=0)).astype(np.int64)
    codes = np.zeros(len(points), np.int64)
    for axis in np.flatnonzero(bin_counts > 1):
        # An overflow is a hash collision: it merges two cells, which is harmless.
        codes = codes * (bin_counts[axis] + 1) + bins[:, axis]
    return np.searchsorted(sort_unique(codes), codes)
