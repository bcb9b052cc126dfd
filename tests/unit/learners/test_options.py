"""`create_learner` routes flat options to a constructor and its settings."""

import numpy as np
import pytest

import policygraph as pg
from policygraph.learners.options import create_learner
from tests.support.environments import ChainEnv


class ForwardingLearner(pg.StationaryLearner):
    def __init__(self, env, *, bonus=0.0, **arguments):
        super().__init__(env, **arguments)
        self.bonus = bonus


def test_options_reach_a_subclass_and_its_base():
    options = {"bonus": 2, "max_length": 3, "paper": True, "epsilon": 0.5}
    learner = create_learner(ForwardingLearner, ChainEnv(), options, seed=np.int64(1))
    assert (learner.bonus, learner.max_length) == (2, 3)
    assert learner.settings == pg.Settings.paper(epsilon=0.5)


def test_nested_settings_are_given_as_a_mapping():
    options = {"max_length": 20, "paper": True, "wae": {"hidden": 8}}
    learner = create_learner(pg.WAEPCN, ChainEnv(), options, seed=0)
    assert (learner.max_length, learner.settings.wae.hidden) == (20, 8)
    assert learner.settings.wae.objective == "wasserstein"
    with pytest.raises(pg.InputError, match="Unknown setting 'width' for WAESettings"):
        create_learner(pg.WAEPCN, ChainEnv(), {"wae": {"width": 8}}, seed=0)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"speed": 3}, "Unknown setting 'speed'.*bonus.*gamma.*tolerance"),
        ({"seed": 3}, "Unknown setting 'seed'"),
        ({"bonus": "high"}, "bonus is 'high'; give a number"),
        ({"continuing": "no"}, "continuing is 'no'; give true or false"),
        ({"paper": "no"}, "paper is 'no'"),
        ({"tolerance": "1%"}, "tolerance.*'1%'"),
        ({"epsilon": [1]}, r"epsilon.*\[1\]"),
    ],
)
def test_invalid_option_is_named(options, pattern):
    with pytest.raises(pg.InputError, match=pattern):
        create_learner(ForwardingLearner, ChainEnv(), options, seed=0)


def test_command_line_passes_max_length_to_pcn(run_cli):
    arguments = ["--learner", "pcn", "--max-length", 20, "--setting", "hidden=8", "--steps", 0]
    run_cli("learn", "deep-sea-treasure-v0", *arguments, "--save", "saved.pg")
    learner = pg.load("saved.pg")
    assert (learner.max_length, learner.settings.hidden) == (20, 8)
