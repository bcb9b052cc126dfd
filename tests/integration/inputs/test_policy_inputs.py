"""A policy refuses malformed observations, and `evaluate` refuses another action space."""

import gymnasium as gym
import numpy as np
import pytest
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv

import policygraph as pg
from tests.support.deployment import save_and_load
from tests.support.input_environments import CorridorEnv
from tests.support.learners import train_learner


def make_stochastic_policy(first, second):
    outcomes = [(0.5, first, (1, 0), False), (0.5, second, (0, 1), False)]
    table = {first: {"go": outcomes}, second: {"go": outcomes}}
    return pg.NonStationaryLearner.from_table(table, first, max_length=3).front()[0]


@pytest.mark.parametrize(
    ("states", "new_state", "malformed_observations"),
    [
        ((0, 1), 7.0, ["0", [0], (0, 1), {"stock": 0}, 0.5, np.nan]),
        (((0, 0.5), (1, 0.5)), (3, 2), [0, (0,), (0, 0.5, 1), [[0, 0.5]], (0.5, 0), (0, np.nan)]),
        (("low", "high"), "empty", [0, b"low", ["low"]]),
        (((), (1, 2)), (1, 2, 3), [1, (1, "2")]),
        ((0, "end"), "other", [(0,)]),
    ],
)
@pytest.mark.parametrize("is_loaded", [False, True])
def test_only_well_formed_states_get_the_fallback(
    states, new_state, malformed_observations, is_loaded, tmp_path
):
    policy = make_stochastic_policy(*states)
    if is_loaded:
        policy = save_and_load(policy, tmp_path)
    for observation in malformed_observations:
        with pytest.raises(pg.InputError, match="another shape or type"):
            policy.act(observation)
        with pytest.raises(pg.InputError, match="another shape or type"):
            policy.start_batch(2).act([states[0], observation])
    assert policy.act(new_state) == "go"
    assert policy.fallback_count == 1


def test_batch_refuses_an_array_with_an_extra_axis():
    batch = make_stochastic_policy(0, 1).start_batch(3)
    with pytest.raises(pg.InputError, match=r"observation \(0,\).*such as 0"):
        batch.act(np.zeros((3, 1), int))
    assert batch.act(np.zeros(3, int)).tolist() == ["go"] * 3
    assert batch.fallback_count == 0


def test_dict_observation_needs_the_same_names():
    rows = [({"stock": 0}, 0, (1, 0), {"stock": index % 2}, True) for index in range(40)]
    policy = pg.NonStationaryLearner(None).observe_all(rows).front()[0]
    with pytest.raises(pg.InputError, match=r"'Stock'.*'stock'"):
        policy.act({"Stock": 0})
    assert policy.act({"stock": 5}) == 0


def test_policy_over_a_grid_needs_every_coordinate():
    policy = train_learner(pg.NonStationaryLearner, "aggregated").front()[0]
    for observation in (0.5, [0.5], [0.5] * 3, "start", [0.5, 0.5, "extra"]):
        with pytest.raises(pg.InputError, match="The observation"):
            policy.act(observation)


@pytest.mark.parametrize("action", [2, -1, 0.5, "right", (1, 0)])
@pytest.mark.parametrize("is_vector", [False, True])
def test_evaluate_refuses_an_action_outside_the_space(action, is_vector):
    policy = pg.NonStationaryLearner(None).observe(0, action, (0, -1), 1, True).front()[0]
    env = MOSyncVectorEnv([CorridorEnv] * 2) if is_vector else CorridorEnv()
    env_space = env.single_action_space if is_vector else env.action_space
    assert env_space == gym.spaces.Discrete(2)
    with pytest.raises(pg.InputError, match=r"takes the action .* Discrete\(2\)"):
        pg.evaluate(policy, env)
