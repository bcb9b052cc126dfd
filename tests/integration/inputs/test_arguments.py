"""Validation of the tabular learners' arguments."""

import pytest

import policygraph as pg
from tests.support.environments import ChainEnv


@pytest.mark.parametrize(
    ("kwargs", "pattern"),
    [
        ({"gamma": 0}, "gamma.*0"),
        ({"gamma": float("nan")}, "gamma.*nan"),
        ({"gamma": 0.9, "continuing": True}, "(?=.*gamma)(?=.*continuing)"),
        ({"max_length": 0}, "max_length.*0"),
        ({"max_length": 2.5}, r"max_length.*2\.5"),
        ({"objectives": "ab"}, "objectives"),
        ({"objectives": ["a", "a"]}, "objective"),
    ],
)
def test_constructor_rejects_invalid_argument(kwargs, pattern):
    with pytest.raises(pg.InputError, match=pattern):
        pg.NonStationaryLearner(ChainEnv(), **kwargs)


def test_constructor_rejects_environment_id():
    with pytest.raises(pg.InputError, match=r"\.make"):
        pg.NonStationaryLearner("deep-sea-treasure-v0")


def test_settings_reject_unknown_schedule():
    with pytest.raises(pg.InputError, match=r"schedule.*never"):
        pg.Settings(schedule="never")


def test_learn_requires_environment():
    with pytest.raises(pg.InputError, match="env"):
        pg.NonStationaryLearner(None).learn(5)


def test_learn_rejects_reward_length_other_than_objective_count():
    with pytest.raises(pg.InputError, match=r"(?=.*\b2\b)(?=.*\b3\b)(?=.*objective)"):
        pg.NonStationaryLearner(ChainEnv(), objectives=["a", "b", "c"]).learn(5)


def test_observe_rejects_action_outside_space():
    with pytest.raises(pg.InputError, match=r"(?=.*7)(?=.*Discrete)"):
        pg.NonStationaryLearner(ChainEnv()).observe(1, 7, [0, 0], 2, False)
