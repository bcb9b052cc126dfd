"""The tabular learners' settings, checkpoints and subclasses."""

from dataclasses import fields

import numpy as np
import pytest

import policygraph as pg
from policygraph.learners.tabular_serialization import decode_settings, encode_settings
from policygraph.mdp.task import Task, decode_task, encode_task


class LabeledLearner(pg.StationaryLearner):
    def __init__(self, env, label):
        super().__init__(env, continuing=True, seed=0)
        self.label = label


def make_whirlpool(noise):
    return pg.envs.make("policygraph/Whirlpool-v0", odds=0, noise=noise)


@pytest.mark.parametrize(
    ("value", "encode", "decode"),
    [
        (pg.Settings.paper(tolerance=0.1, reconnect=False), encode_settings, decode_settings),
        (Task(stationary=True, max_length=3, gamma=0.5, time_limit=4), encode_task, decode_task),
    ],
)
def test_every_field_has_a_checkpoint_key(value, encode, decode):
    assert len(encode(value)) == len(fields(value))
    assert decode(encode(value)) == value


def test_assigned_settings_apply_to_the_next_read():
    learner = pg.NonStationaryLearner(make_whirlpool(0), seed=0).learn(300)
    assert len(learner.front()) == 3
    learner.settings = pg.Settings(max_front=1)
    with pytest.raises(pg.SizeLimitError, match="max_front"):
        learner.front()


def test_assigned_settings_apply_to_the_next_step():
    assigned = pg.NonStationaryLearner(make_whirlpool(0), seed=0)
    assigned.settings = pg.Settings.paper()
    constructed = pg.NonStationaryLearner(make_whirlpool(0), seed=0, settings=pg.Settings.paper())
    assert assigned.learn(300).graph.q_table() == constructed.learn(300).graph.q_table()


@pytest.mark.parametrize("settings", [{}, {"tolerance": 0.1}, pg.Settings])
def test_settings_of_another_type_are_rejected(settings):
    learner = pg.NonStationaryLearner(None)
    with pytest.raises(pg.InputError, match="settings must be"):
        learner.settings = settings
    with pytest.raises(pg.InputError, match="settings must be"):
        pg.NonStationaryLearner(None, settings=settings)
    assert learner.settings == pg.Settings()


def test_max_length_assigned_in_a_callback_restarts_the_race():
    def shorten_episodes(learner):
        learner.max_length = 3

    learner = pg.NonStationaryLearner(make_whirlpool(0.05), abstraction=np.rint, seed=0)
    learner.learn(6_000, shorten_episodes, every=2_000)
    assert learner.front().values.tolist() == [[-3, 2], [-1, 1]]


def test_subclass_loads_with_its_own_arguments(tmp_path):
    pg.register_learner("labeled", LabeledLearner)
    learner = LabeledLearner(pg.envs.Machine(), "first").learn(300)
    learner.save(tmp_path / "learner.pg")
    loaded = pg.load(tmp_path / "learner.pg", label="second")
    assert (type(loaded), loaded.label) == (LabeledLearner, "second")
    np.testing.assert_array_equal(loaded.front().values, learner.front().values)
    with pytest.raises(pg.InputError, match="label"):
        pg.load(tmp_path / "learner.pg")
    with pytest.raises(pg.InputError, match="takes no gamma"):
        pg.load(tmp_path / "learner.pg", label="second", gamma=0.5)


def test_measured_policy_counts_its_visits_after_loading(tmp_path):
    learner = pg.NonStationaryLearner(make_whirlpool(0.05), abstraction=np.rint, seed=0)
    learner.learn(4_000).save(tmp_path / "learner.pg")
    policy = pg.load(tmp_path / "learner.pg").front().select(at_least=[-3, 2])
    steps, _, _, visits = policy.get_visit_counts()
    assert (steps.tolist(), visits.tolist()) == ([0, 1, 2], [1, 1, 1])
