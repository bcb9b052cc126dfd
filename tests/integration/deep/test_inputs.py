"""Spaces and arguments of the deep learners."""

import numpy as np
import pytest
from gymnasium import spaces

import policygraph as pg
from policygraph.learners.deep import DeepSettings, WAESettings
from tests.support.assertions import assert_returns_equal_values
from tests.support.environments import CHAIN_FRONT, CHAIN_STEP_COUNT, ChainEnv, ThrottleEnv
from tests.support.rollouts import run_each_policy


def make_chain_with(**attributes):
    env = ChainEnv()
    vars(env).update(attributes)
    return env


@pytest.mark.parametrize("learner_class", [pg.PCN, pg.WAEPCN])
@pytest.mark.parametrize(
    ("observation_kind", "action_kind"),
    [
        ("numpy_int", "multi_discrete"),
        ("negative", "multi_binary"),
        ("integer_box", "integer_box"),
        ("multi_discrete", "tuple"),
        ("multi_binary", "dict"),
        ("large_box", "shifted"),
        ("out_of_bounds", "shifted"),
        ("tuple", "shifted"),
        ("dict", "shifted"),
    ],
)
def test_front_is_independent_of_space_and_survives_saving(
    learner_class, observation_kind, action_kind, tmp_path
):
    env = ChainEnv(observation_kind, action_kind)
    learner_class(env, seed=0).learn(CHAIN_STEP_COUNT).save(tmp_path / "learner.pg")
    learner = pg.load(tmp_path / "learner.pg")
    assert learner.front().values.tolist() == CHAIN_FRONT
    assert run_each_policy(learner.front(), env) == CHAIN_FRONT
    learner.graph.validate()


@pytest.mark.parametrize(("learner_class", "step_count"), [(pg.PCN, 2_000), (pg.WAEPCN, 600)])
def test_continuous_spaces_approach_analytic_front(learner_class, step_count):
    settings = DeepSettings(max_policies=20)
    learner = learner_class(ThrottleEnv(), seed=0, settings=settings).learn(step_count)
    front = learner.front()
    assert_returns_equal_values(front, ThrottleEnv())
    # Constant speed is optimal, so the front is fuel = distance ** 2 / 3, with hypervolume 48.
    assert 0.85 * 48 < front.hypervolume([0, -12]) < 48
    assert len(front) <= 20
    learner.graph.validate()


@pytest.mark.parametrize(
    ("invalid_call", "pattern"),
    [
        (lambda: pg.PCN(None), "env"),
        (lambda: pg.PCN(ChainEnv("text")), "observation.*Text"),
        (lambda: pg.PCN(make_chain_with(observation_space=spaces.Box(0, 1, (99, 99)))), "9,?801"),
        (lambda: pg.PCN(make_chain_with(action_space=spaces.Text(3))), "action.*Text"),
        (lambda: pg.WAEPCN(make_chain_with(action_space=spaces.Box(0, 1, (9,)))), " PCN"),
        (lambda: pg.PCN(make_chain_with(encode_position=lambda _: "far")).learn(5), "'far'"),
        (lambda: pg.PCN(ChainEnv(), device="abacus"), "device.*'abacus'"),
        (lambda: pg.PCN(ChainEnv()).front(state=2), "tabular"),
        (lambda: pg.PCN(ChainEnv(), copies=0), "copies"),
        (lambda: pg.PCN(ChainEnv(), seed="one"), "seed"),
        (lambda: pg.PCN(ChainEnv(), settings=pg.Settings()), "DeepSettings"),
        (lambda: DeepSettings(latent="raw"), "latent.*factored"),
        (lambda: DeepSettings(learning_rate=np.nan), "learning_rate"),
        (lambda: WAESettings(bits=99), "bits.*48"),
    ],
)
def test_invalid_input_raises_input_error(invalid_call, pattern):
    with pytest.raises(pg.InputError, match=pattern):
        invalid_call()
