import numpy as np
import pytest

import policygraph as pg
from policygraph.engine.front_builder import build_front
from policygraph.engine.solvers.selection import has_stochastic_steps
from tests.support.environments import TableEnv
from tests.support.known_models import (
    CRITERIA,
    create_planner,
    make_grid_arrays,
    make_random_arrays,
)
from tests.support.mdps import LOTTERY_MDP, make_deterministic_mdp, make_random_mdp

CHOICE_MDP = make_deterministic_mdp({0: [(1, (1, 0), True), (1, (0, 1), True)]})


@pytest.mark.parametrize(
    ("mdp", "task_fields", "expected"),
    [
        (CHOICE_MDP, {}, "label correcting"),
        (CHOICE_MDP, {"stationary": True}, "label correcting"),
        (CHOICE_MDP, {"continuing": True}, "end-component linear support"),
        (LOTTERY_MDP, {}, "Pareto value iteration"),
        (LOTTERY_MDP, {"stationary": True}, "Pareto local search"),
        (
            make_random_mdp(0, max_outcome_count=3),
            {"max_length": 6},
            "Pareto value iteration, linear support",
        ),
    ],
)
def test_small_models(mdp, task_fields, expected):
    assert build_front(create_planner(mdp, **task_fields), None).solver == expected


def test_paper_settings_use_temporal_differences():
    learner = pg.NonStationaryLearner(TableEnv(CHOICE_MDP), seed=0, settings=pg.Settings.paper())
    assert learner.learn(20).front().solver == "temporal difference"


@pytest.mark.parametrize("criterion", CRITERIA)
def test_large_stochastic_models(criterion):
    arrays = make_random_arrays(4000, criterion, objective_count=1)
    front = pg.NonStationaryLearner.from_arrays(**arrays, **CRITERIA[criterion]).front()
    assert (front.solver, len(front), front.tolerance) == ("linear support", 1, 0)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "goal-directed search"),
        ({"max_length": 100}, "goal-directed search"),
        ({"max_length": 50}, "label correcting"),
        ({"max_length": 100, "gamma": 0.99}, "label correcting"),
    ],
)
def test_large_deterministic_models(arguments, expected):
    arrays = make_grid_arrays(np.ones((30, 30, 4, 2)))
    assert pg.NonStationaryLearner.from_arrays(**arrays, **arguments).front().solver == expected


def test_planner_caches_until_the_settings_change():
    planner = create_planner(CHOICE_MDP)
    graph = planner.graph
    result = planner.solve_returns()
    assert planner.solve_returns() is result
    planner.settings = pg.Settings(max_front=1)
    with pytest.raises(pg.SizeLimitError):
        planner.solve_returns()
    planner.settings = pg.Settings()
    assert planner.solve_returns().values.tolist() == result.values.tolist()
    assert planner.graph is graph


@pytest.mark.parametrize(
    ("start", "is_continuing", "expected"),
    [
        (0, False, False),
        (0, True, False),
        ({0: 0.5, 1: 0.5}, False, False),
        ({0: 0.5, 1: 0.5}, True, True),
    ],
)
def test_random_start_is_a_stochastic_step_only_in_a_continuing_task(
    start, is_continuing, expected
):
    mdp = make_deterministic_mdp({0: [(1, (1, 0))], 1: [(2, (0, 1), True)]})
    model = create_planner(mdp, start).model
    assert has_stochastic_steps(model, is_continuing=is_continuing) == expected
