from itertools import pairwise

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest

import policygraph as pg
from tests.support.drawings import MARKUP_OBJECTIVE_NAMES, MARKUP_STATE_NAMES, SvgDrawing
from tests.support.environments import CostGrid
from tests.support.whirlpool import make_whirlpool


@pytest.fixture(scope="session")
def treasure_learner():
    env = mo_gym.make("deep-sea-treasure-v0")
    return pg.NonStationaryLearner(env, objectives=["treasure", "time"], seed=0).learn(500)


@pytest.fixture(scope="session")
def machine_learner():
    env = gym.make("policygraph/Machine-v0")
    return pg.NonStationaryLearner(env, continuing=True, seed=0).learn(500)


@pytest.fixture(scope="session")
def whirlpool_learner():
    return pg.NonStationaryLearner(make_whirlpool(odds=0.8), seed=0).learn(3_000)


@pytest.fixture(scope="session")
def markup_learner():
    """Return a learner of a chain whose states, actions and objectives need escaping."""
    mdp = {
        state: {state: [(1, next_state, (7, -1), next_state == MARKUP_STATE_NAMES[-1])]}
        for state, next_state in pairwise(MARKUP_STATE_NAMES)
    }
    return pg.NonStationaryLearner.from_table(
        mdp, MARKUP_STATE_NAMES[0], objectives=MARKUP_OBJECTIVE_NAMES
    )


@pytest.fixture
def draw_svg(tmp_path):
    def draw_and_parse(subject, **options):
        return SvgDrawing(pg.viz.draw(subject, tmp_path / "drawing.svg", **options).read_bytes())

    return draw_and_parse


@pytest.fixture(scope="session")
def bottles_learner():
    return pg.NonStationaryLearner(mo_gym.make("breakable-bottles-v0"), seed=0).learn(20_000)


@pytest.fixture(scope="session")
def fruit_tree_learner():
    return pg.NonStationaryLearner(mo_gym.make("fruit-tree-v0", depth=5), seed=0).learn(400)


@pytest.fixture(scope="session")
def paper_learner():
    """Return the learner of the TD paper's task, whose graph has hundreds of segments."""
    return pg.StationaryLearner(
        mo_gym.make("deep-sea-treasure-v0"),
        continuing=True,
        max_length=10,
        settings=pg.Settings.paper(),
        seed=0,
    ).learn(3_000)


def make_inventory_mdp(capacity=8, max_order=3):
    """Return a table over (stock, on order), with a uniform demand from 0 to 4."""
    return {
        (stock, on_order): [
            [
                (
                    0.2,
                    (min(max(stock - demand, 0) + on_order, capacity), order),
                    (5 * min(stock, demand) - 3 * order - 0.3 * stock, -max(demand - stock, 0)),
                    False,
                )
                for demand in range(5)
            ]
            for order in range(max_order + 1)
        ]
        for stock in range(capacity + 1)
        for on_order in range(max_order + 1)
    }


@pytest.fixture(scope="session")
def inventory_learner():
    settings = pg.Settings(tolerance=0.1)
    return pg.NonStationaryLearner.from_table(
        make_inventory_mdp(), (2, 1), max_length=12, settings=settings
    )


@pytest.fixture(scope="session")
def continuing_inventory_learner():
    return pg.NonStationaryLearner.from_table(make_inventory_mdp(), (2, 1), continuing=True)


@pytest.fixture(scope="session")
def grid_learner():
    """Return a learner of a 30 by 30 grid, which is too wide to draw as boxes."""
    grid = CostGrid(30)
    goal = (29, 29)
    mdp = {
        cell: [
            [(1, target, -grid.costs[cell][action], target == goal)]
            for action, target in enumerate(grid.get_neighbor(cell, a) for a in range(4))
        ]
        for cell in np.ndindex(30, 30)
        if cell != goal
    }
    return pg.NonStationaryLearner.from_table(mdp, (0, 0))
