"""Layouts of the whirlpool environment, with their true fronts and true policy values."""

import random

import networkx as nx
import numpy as np

from policygraph import envs
from tests.support.oracles import filter_nondominated
from tests.support.rollouts import run_episode

DOWN = 1
RIGHT = 3
# The front of the default layout.
WHIRLPOOL_FRONT = [[-5, 3], [-3, 2], [-1, 1]]
# A small layout whose whirlpool has the expected return (-2, 1), and the coordinates of its cells.
WHIRLPOOL_KWARGS = {"layout": ["S.W", "1#J"], "jackpot": 2, "odds": 0.5}
WHIRLPOOL_CELLS = np.array([[0, 0], [0, 1], [1, 0], [0, 2], [1, 2]])
# The same layout with the non-dominated expected return (-2, 2.4).
FAVORABLE_WHIRLPOOL_KWARGS = {"layout": ["S.W", "1#J"], "jackpot": 3, "odds": 0.8}


def make_whirlpool(**env_kwargs):
    return envs.make("policygraph/Whirlpool-v0", **env_kwargs)


def sample_whirlpool_kwargs(seed):
    """Return the arguments of a random layout, whose whirlpool may or may not be dominated."""
    rng = random.Random(seed)
    width = rng.randint(4, 7)
    treasure_count = rng.randint(2, 4)
    depths = sorted(rng.randint(1, 5) for _ in range(width))
    rows = [["." if row < depth else "#" for depth in depths] for row in range(max(depths) + 3)]
    whirlpool_column, *columns = rng.sample(range(1, width), min(treasure_count, width - 1))
    rows[0][0] = "S"
    rows[depths[whirlpool_column]][whirlpool_column] = "W"
    rows[-1][-1] = "J"
    prizes = {}
    prize = 0
    for letter, column in zip("abcd", [0, *sorted(columns)], strict=False):
        rows[depths[column]][column] = letter
        prize += rng.choice([0.5, 1, 2])
        prizes[letter] = prize
    odds = rng.choice([0.05, 0.1, 0.2, 0.3, 0.8, 0.9])
    layout = ["".join(row) for row in rows]
    return {"layout": layout, "prizes": prizes, "jackpot": prize + rng.randint(1, 3), "odds": odds}


def compute_whirlpool_front(layout, prizes, jackpot, odds):
    """Return the front over (-shortest path length, expected prize) of all terminal cells."""
    symbols = {
        (row, column): symbol
        for row, line in enumerate(layout)
        for column, symbol in enumerate(line)
    }
    grid = nx.grid_2d_graph(len(layout), len(layout[0])).to_directed()
    grid.remove_edges_from([edge for edge in grid.edges if symbols[edge[0]] not in "S."])
    (start,) = (cell for cell, symbol in symbols.items() if symbol == "S")
    expected_prizes = prizes | {"W": odds * jackpot}
    return filter_nondominated(
        (-distance, expected_prizes[symbols[cell]])
        for cell, distance in nx.shortest_path_length(grid, start).items()
        if symbols[cell] in expected_prizes
    )


def compute_whirlpool_value(policy, env_kwargs, episode_count=1):
    """Return a policy's value, stratified over episodes with `odds=0` and with `odds=1`."""
    odds = env_kwargs.get("odds", 0.1)
    value = 0.0
    for fixed_odds, probability in enumerate([1 - odds, odds]):
        env = make_whirlpool(**env_kwargs | {"odds": fixed_odds})
        env.reset(seed=fixed_odds)
        returns = [run_episode(policy, env) for _ in range(episode_count)]
        value += probability * np.mean(returns, axis=0)
    return value
