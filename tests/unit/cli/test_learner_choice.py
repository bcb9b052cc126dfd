"""The choice of a learner when `--learner` is absent."""

import mo_gymnasium as mo_gym
import pytest

import policygraph as pg
from policygraph.cli import learner_choice, main
from policygraph.cli.learner_choice import choose_learner_name


@pytest.mark.parametrize(
    "env_id",
    [
        "deep-sea-treasure-v0",
        "four-room-v0",
        "breakable-bottles-v0",
        "minecart-v0",
        "mo-mountaincarcontinuous-v0",
        "water-reservoir-v0",
    ],
)
def test_small_spaces_keep_the_tabular_learner(env_id, capsys):
    assert choose_learner_name(mo_gym.make(env_id), []) == "non-stationary"
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("env_id", "cause"),
    [("mo-halfcheetah-v5", "17 continuous components"), ("minecart-rgb-v0", "(480, 480, 3)")],
)
def test_large_spaces_get_the_deep_learner(env_id, cause, capsys):
    assert choose_learner_name(mo_gym.make(env_id), ["gamma"]) == "color-actor-critic"
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("option_name", ["tolerance", "actions", "trajectories", "log"])
def test_tabular_option_keeps_the_tabular_learner(option_name):
    assert choose_learner_name(mo_gym.make("mo-hopper-v5"), [option_name]) == "non-stationary"


def test_missing_extra_is_named(monkeypatch):
    def raise_missing_extra(name):
        raise pg.MissingExtraError("It needs the extra 'deep'.")

    monkeypatch.setattr(learner_choice, "get_learner_class", raise_missing_extra)
    with pytest.raises(pg.MissingExtraError, match=r"11 continuous.*'deep'.*--learner non-stat"):
        choose_learner_name(mo_gym.make("mo-hopper-v5"), [])


def test_learn_command_saves_the_chosen_learner(tmp_path):
    path = tmp_path / "hopper.pg"
    arguments = ["learn", "mo-hopper-v5", "--steps", "100", "--max-length", "5", "--episodes", "2"]
    assert main([*arguments, "--setting", "hidden=16", "--save", str(path)]) == 0
    learner = pg.load(path)
    assert type(learner) is pg.ColorActorCritic
    assert learner.settings.hidden == 16
