"""Registered learners are saved, loaded, swept and run from the command line as themselves."""

import json
import sys
from pathlib import Path

import pytest

import policygraph as pg
from policygraph.learners import registry
from policygraph.storage.checkpoint import read_checkpoint, write_checkpoint
from tests.support.documented_learner import LEARNER_SOURCE, WeightedLearner
from tests.support.environments import CHAIN_FRONT, ChainEnv
from tests.support.sweeps import BANDIT_ENV_ID, BanditEnv


class PlainSubclass(pg.StationaryLearner):
    pass


class StatefulSubclass(pg.StationaryLearner):
    label = None

    def state_dict(self):
        checkpoint = super().state_dict()
        checkpoint.documents["label"] = self.label
        return checkpoint

    @classmethod
    def from_state_dict(cls, checkpoint, env, **arguments):
        learner = super().from_state_dict(checkpoint, env, **arguments)
        learner.label = checkpoint.documents["label"]
        return learner


class FaultyLoader(WeightedLearner):
    @classmethod
    def from_state_dict(cls, checkpoint, env):
        return checkpoint.documents["misspelled"]


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered_classes", {})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "learner.pg"


@pytest.fixture
def learner_module(tmp_path, monkeypatch):
    """Write the module `my_learner`, which defines `WeightedLearner` and does not register it."""
    (tmp_path / "my_learner.py").write_text(LEARNER_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_learner", None)


@pytest.mark.parametrize(
    "base_name", ["NonStationaryLearner", "StationaryLearner", "PCN", "WAEPCN"]
)
def test_registered_subclass_loads_as_itself(base_name, path):
    subclass = type("Subclass", (getattr(pg, base_name),), {})
    pg.register_learner("mine", subclass)
    subclass(ChainEnv(), seed=0).learn(20).save(path)
    assert type(pg.load(path, ChainEnv()).learn(5)) is subclass
    metadata = read_checkpoint(path).documents["learner"]
    assert metadata["name"] == "mine"
    assert __name__ not in json.dumps(metadata)


def test_unregistered_subclass_without_own_state_loads_as_its_base(path):
    PlainSubclass(ChainEnv(), seed=0).learn(200).save(path)
    with pytest.warns(UserWarning, match="register_learner"):
        loaded = pg.load(path)
    assert type(loaded) is pg.StationaryLearner
    assert loaded.front().values.tolist() == CHAIN_FRONT


def test_unregistered_subclass_with_own_state_loads_once_registered(path):
    learner = StatefulSubclass(ChainEnv(), seed=0).learn(20)
    learner.label = "first"
    learner.save(path)
    with pytest.raises(pg.InputError, match=r"intact.*register_learner"):
        pg.load(path)
    pg.register_learner("any-name", StatefulSubclass)
    assert pg.load(path).label == "first"


def test_error_in_from_state_dict_is_not_reported_as_damage(path):
    pg.register_learner("faulty", FaultyLoader)
    FaultyLoader(BanditEnv()).save(path)
    with pytest.raises(KeyError, match="misspelled"):
        pg.load(path)


@pytest.mark.usefixtures("learner_module")
def test_name_in_a_file_never_imports_a_module(path):
    WeightedLearner(BanditEnv()).save(path)
    checkpoint = read_checkpoint(path)
    checkpoint.documents["learner"]["name"] = "my_learner:WeightedLearner"
    write_checkpoint(checkpoint, path)
    with pytest.raises(pg.InputError, match="register_learner"):
        pg.load(path)
    assert "my_learner" not in sys.modules


@pytest.mark.parametrize(
    ("name", "cls", "pattern"),
    [
        ("a:b", PlainSubclass, "colon"),
        (PlainSubclass, "mine", "name must be"),
        ("pcn", PlainSubclass, "built-in"),
        ("taken", PlainSubclass, "already registered for WeightedLearner"),
        ("mine", dict, r"subclass of pg\.Learner"),
        ("mine", pg.Learner, "must implement.*run_steps"),
    ],
)
def test_invalid_registration(name, cls, pattern):
    pg.register_learner("taken", WeightedLearner)
    with pytest.raises(pg.InputError, match=pattern):
        pg.register_learner(name, cls)


@pytest.mark.usefixtures("learner_module")
def test_command_line_imports_module_and_class(run_cli):
    learner_option = ["--learner", "my_learner:WeightedLearner"]
    run_cli("learn", BANDIT_ENV_ID, *learner_option, "--steps", 50, "--save", "saved.pg")
    registry._registered_classes.clear()
    assert "--learner module:WeightedLearner" in run_cli("front", "saved.pg", expected_status=1)
    run_cli("resume", "saved.pg", *learner_option, "--env", BANDIT_ENV_ID, "--steps", 50)
    assert pg.load("saved.pg").steps == 100


@pytest.mark.usefixtures("learner_module")
def test_entry_point_needs_no_registration(run_cli):
    distribution = Path("plugin-1.0.dist-info")
    distribution.mkdir()
    (distribution / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    entry_points = "[policygraph.learners]\nplugged = my_learner:WeightedLearner\n"
    (distribution / "entry_points.txt").write_text(entry_points)
    run_cli("learn", BANDIT_ENV_ID, "--learner", "plugged", "--steps", 50, "--save", "saved.pg")
    assert read_checkpoint("saved.pg").documents["learner"]["name"] == "plugged"
    del sys.modules["my_learner"]
    assert type(pg.load("saved.pg")).__module__ == "my_learner"


def test_reserved_document_name_is_rejected(tmp_path):
    class CollidingLearner(WeightedLearner):
        def state_dict(self):
            return pg.Checkpoint(documents={"learner": {"depth": self.depth}})

    with pytest.raises(pg.InputError, match="'learner', which is reserved"):
        CollidingLearner(None).save(tmp_path / "run.pg")
    assert list(tmp_path.iterdir()) == []


def test_documented_learner_lists_its_front_when_edges_enter_the_start():
    learner = WeightedLearner(None)
    learner.start = "home"
    learner.counts.update(
        [("home", 0, "work", (1.0, 0.0), True), ("park", 0, "home", (0.0, 1.0), False)]
    )
    learner.rewards.validate((0, 0))
    rows = learner.graph.query("MATCH (p:Policy) RETURN p.value AS value")
    assert rows == [{"value": [1.0, 0.0]}]


def test_documented_learner_keeps_user_attributes_when_it_learns():
    learner = WeightedLearner(ChainEnv(), seed=0).learn(200)
    state, next_state, key, attributes = learner.front()[0].edges()[0]
    learner.graph.graph["owner"] = "planning"
    learner.graph.nodes[state]["note"] = "start"
    learner.graph.edges[state, next_state, key]["checked"] = True
    graph = learner.learn(200).graph
    assert (graph.graph["owner"], graph.nodes[state]["note"]) == ("planning", "start")
    marked = [row for *_, row in graph.edges(data=True) if row.get("checked")]
    assert [row["value"] for row in marked] == [attributes["value"]]
