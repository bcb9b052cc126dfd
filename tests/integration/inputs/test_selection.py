"""Selecting a policy from a front, and the front's hypervolume."""

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest

import policygraph as pg
from tests.support.rollouts import run_episode


@pytest.fixture(scope="module")
def front():
    env = mo_gym.make("deep-sea-treasure-v0")
    return pg.NonStationaryLearner(env, objectives=["gold", "time"], seed=0).learn(500).front()


@pytest.mark.parametrize(
    ("criteria", "expected"),
    [
        ({"weights": [1, 0]}, [23.7, -19]),
        ({"weights": np.array([0.45, 0.55])}, [14, -7]),
        ({"weights": {"time": 1}}, [0.7, -1]),
        ({"at_least": [15, None]}, [15.1, -8]),
        ({"at_least": (None, -6)}, [11.5, -5]),
        ({"at_least": [8.2, None]}, [8.2, -3]),
        ({"at_least": {"time": -13}, "weights": [1, 0.01]}, [19.6, -13]),
        ({"target": [0.7, -1]}, [0.7, -1]),
        ({"target": [13, -8]}, [14, -7]),
    ],
)
def test_select_returns_expected_policy(front, criteria, expected):
    assert front.select(**criteria).value == pytest.approx(expected)


@pytest.mark.parametrize(
    "criteria",
    [
        {"target": [24, -19]},
        {"target": [np.nan, 0]},
        {"at_least": [100, None]},
        {"at_least": [np.nan, None]},
        {"weights": [1, 2, 3]},
        {"weights": {"silver": 1}},
    ],
)
def test_select_error_lists_achievable_ranges(front, criteria):
    with pytest.raises(ValueError, match=r"gold.*0\.7.*23\.7.*time.*-19.*-1"):
        front.select(**criteria)


def test_select_on_empty_front_names_remedies():
    front = pg.NonStationaryLearner(gym.make("policygraph/Machine-v0"), seed=0).learn(99).front()
    with pytest.raises(pg.SelectionError, match=r"max_length.*continuing"):
        front.select(weights=[1, 1])


def test_hypervolume_equals_published_value():
    env = mo_gym.make("deep-sea-treasure-concave-v0")
    assert pg.NonStationaryLearner(env, seed=0).learn(500).front().hypervolume([0, -200]) == 22_855


@pytest.mark.parametrize(("reference", "expected"), [([8, -4], 0.2), ([99, 0], 0)])
def test_hypervolume_ignores_points_below_reference(front, reference, expected):
    assert front.hypervolume(reference) == pytest.approx(expected)


@pytest.mark.parametrize("observation", [[2, 1], [0, 0]], ids=["terminal", "initial"])
def test_selected_policy_requires_reset_after_episode(front, observation):
    policy = front.select(target=[8.2, -3])
    run_episode(policy, mo_gym.make("deep-sea-treasure-v0"))
    with pytest.raises(pg.EpisodeOverError, match="reset"):
        policy.act(observation)


@pytest.mark.parametrize("parameter", ["at_least", "weights", "target"])
def test_unknown_objective_is_named(front, parameter):
    with pytest.raises(pg.InputError, match=f"{parameter} has the unknown objective 'tme'"):
        front.select(**{parameter: {"gold": 1, "tme": -5}})


def test_positive_floor_on_a_cost_explains_the_sign(front):
    with pytest.raises(pg.SelectionError, match=r"costs are negated: if time .* -5 for at most 5"):
        front.select(at_least={"time": 5})
    with pytest.raises(pg.SelectionError) as error:
        front.select(at_least={"gold": 500})
    assert "negated" not in str(error.value)


def test_long_front_prints_its_extremes_in_twenty_rows():
    table = {0: {action: [(1, 1, (action, -action), True)] for action in range(300)}}
    front = pg.NonStationaryLearner.from_table(table, 0).front()
    title, _, _, *rows = str(front).splitlines()
    assert title.startswith("300 policies by return, 20 shown")
    assert (len(rows), rows[0].split()[0], rows[-1].split()[0]) == (20, "0", "299")
    assert len(front.table(max_rows=300).splitlines()) == 302
