"""Exact sets of non-dominated expected returns for each (state, action), by value iteration."""

import itertools

import mo_gymnasium as mo_gym
import numpy as np

from policygraph.envs.whirlpool import LAYOUT
from tests.support.oracles import filter_nondominated

_MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
# More than the steps of any shortest path in these grids.
_ITERATION_COUNT = 25


def compute_grid_return_sets(list_outcomes):
    """Return `{(cell, action): returns}` for the cells that are reachable from (0, 0).

    Args:
        list_outcomes: Maps a cell to the (probability, reward, terminated) of a step that ends in
            it, or to None if it cannot be entered. Only a terminating step may be stochastic.
    """
    steps = {}
    cells = [(0, 0)]
    for cell in cells:
        for action, (row_offset, column_offset) in enumerate(_MOVES):
            next_cell = cell[0] + row_offset, cell[1] + column_offset
            next_cell = next_cell if list_outcomes(next_cell) else cell
            outcomes = list_outcomes(next_cell)
            reward = sum(probability * np.array(reward) for probability, reward, _ in outcomes)
            terminated = outcomes[0][2]
            steps[cell, action] = reward, None if terminated else next_cell
            if not terminated and next_cell not in cells:
                cells.append(next_cell)
    return_sets = {key: [] for key in steps}
    for _, (key, (reward, next_cell)) in itertools.product(range(_ITERATION_COUNT), steps.items()):
        tails = [(0, 0)]
        if next_cell is not None:
            tails = [tail for action in range(4) for tail in return_sets[next_cell, action]]
        return_sets[key] = filter_nondominated(reward + tail for tail in tails) if tails else []
    return {key: np.array(returns) for key, returns in return_sets.items()}


def compute_treasure_return_sets():
    sea_map = mo_gym.make("deep-sea-treasure-concave-v0").unwrapped.sea_map
    treasures = {cell: value for cell, value in np.ndenumerate(sea_map) if value >= 0}
    return compute_grid_return_sets(
        lambda cell: cell in treasures and [(1, (treasures[cell], -1), treasures[cell] > 0)]
    )


def compute_whirlpool_return_sets(layout=LAYOUT, jackpot=5, odds=0.1):
    outcomes_by_symbol = {str(prize): [(1, (-1, prize), True)] for prize in range(10)}
    outcomes_by_symbol |= dict.fromkeys("S.", ((1, (-1, 0), False),))
    outcomes_by_symbol["W"] = [(odds, (-1, jackpot), True), (1 - odds, (-1, 0), True)]
    symbols = dict(np.ndenumerate([list(row) for row in layout]))
    return compute_grid_return_sets(lambda cell: outcomes_by_symbol.get(symbols.get(cell)))


def measure_set_errors(learner, return_sets, front, make_observation=np.array):
    """Return the largest distance of an exact return from the critic's set, and the reverse.

    A distance is the largest difference in an objective, as a fraction of its range on `front`.
    """
    missing_error = spurious_error = 0.0
    for (cell, action), exact_returns in return_sets.items():
        returns = learner.predict_returns(make_observation(cell), action)
        distances = (abs(returns[:, None] - exact_returns) / np.ptp(front, axis=0)).max(axis=2)
        missing_error = max(missing_error, distances.min(axis=0).max())
        spurious_error = max(spurious_error, distances.min(axis=1).max())
    return missing_error, spurious_error
