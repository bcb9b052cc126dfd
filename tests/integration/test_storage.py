"""Saving, loading and resuming tabular learners."""

import contextlib
import json
import multiprocessing
import random
import resource
import sqlite3
import time
from typing import TYPE_CHECKING

import gymnasium as gym
import mo_gymnasium as mo_gym
import pytest

import policygraph as pg
from tests.support.assertions import assert_returns_equal_values
from tests.support.environments import ChainEnv, CostGrid, apply_time_limit
from tests.support.learners import (
    TABULAR_LEARNERS,
    TASK_CASES,
    make_case_env,
    summarize_behavior,
    train_learner,
)
from tests.support.processes import run_python

if TYPE_CHECKING:
    from decimal import Decimal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "learner.pg"


@pytest.fixture
def saved_path(path):
    train_learner(pg.NonStationaryLearner, "episodic", 500).save(path)
    return path


def test_new_process_loads_same_graphs_fronts_and_actions(tmp_path):
    expected = {}
    for learner_class in TABULAR_LEARNERS:
        for case_name in TASK_CASES:
            learner = train_learner(learner_class, case_name)
            file_name = f"{case_name}.{learner_class.__name__}"
            learner.save(tmp_path / file_name)
            expected[file_name] = summarize_behavior(learner, case_name)
    script = """
        import json, pathlib, sys
        import policygraph as pg
        from tests.support.learners import summarize_behavior

        paths = pathlib.Path(sys.argv[1]).iterdir()
        print(json.dumps({p.name: summarize_behavior(pg.load(p), p.stem) for p in paths}))
    """
    assert json.loads(run_python(script, tmp_path)) == expected


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
@pytest.mark.parametrize("case_name", TASK_CASES)
def test_loaded_learner_resumes_like_original(learner_class, case_name, path):
    original = train_learner(learner_class, case_name, step_count=150)
    original.save(path)
    loaded = pg.load(path, make_case_env(case_name))
    assert type(loaded) is learner_class
    expected = summarize_behavior(original.learn(1500), case_name)
    assert summarize_behavior(loaded.learn(1500), case_name) == expected
    loaded.graph.validate()


def test_offline_learner_resumes_incomplete_episode(path):
    pg.NonStationaryLearner(None).observe("a", "go", [1, 0], "b", False).save(path)
    assert pg.load(path).observe("b", "go", [0, 1], "c", True).front().values.tolist() == [[1, 1]]


def test_exact_model_remains_exact_after_load(path):
    mdp = {0: {0: [(0.25, 1, (4,), True), (0.75, 2, (0,), True)]}}
    pg.NonStationaryLearner.from_table(mdp, 0).save(path)
    assert pg.load(path).front()[0].interval.low.tolist() == [1]


def test_checkpoint_is_written_periodically_and_on_interrupt(path):
    checkpoint_steps = []

    def record_checkpoint(learner):
        checkpoint_steps.append(pg.load(path).steps if path.exists() else None)
        if learner.steps == 450:
            raise KeyboardInterrupt

    learner = pg.NonStationaryLearner(make_case_env("episodic"), seed=0)
    with pytest.raises(KeyboardInterrupt):
        learner.learn(9999, record_checkpoint, every=150, checkpoint=path, checkpoint_every=200)
    assert checkpoint_steps == [None, 200, 400]
    assert pg.load(path).steps == 450
    assert pg.load(path).front().values.tolist() == learner.front().values.tolist()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_kill_during_save_leaves_old_or_new_file(path):
    old = pg.NonStationaryLearner(CostGrid(4), seed=0).learn(4000)
    new = pg.NonStationaryLearner(CostGrid(20), seed=0).learn(4000)
    edge_count_by_front_size = {
        len(learner.front()): learner.graph.number_of_edges() for learner in (old, new)
    }

    def save_forever(started):
        started.set()
        while True:
            new.save(path)
            old.save(path)

    old.save(path)
    rng = random.Random(0)
    context = multiprocessing.get_context("fork")
    for _ in range(30):
        started = context.Event()
        process = context.Process(target=save_forever, args=(started,))
        process.start()
        started.wait()
        time.sleep(rng.uniform(0, 0.06))
        process.kill()
        process.join()
        loaded = pg.load(path)
        assert loaded.graph.number_of_edges() == edge_count_by_front_size[len(loaded.front())]
    assert set(path.parent.iterdir()) != {path}, "no kill interrupted a temporary file"


def test_write_failure_preserves_existing_file(saved_path):
    learner = pg.NonStationaryLearner(CostGrid(20), seed=0).learn(4000)
    original_bytes = saved_path.read_bytes()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, hard_limit))
    try:
        with pytest.raises(pg.StorageError, match=saved_path.name):
            learner.save(saved_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert saved_path.read_bytes() == original_bytes
    assert list(saved_path.parent.iterdir()) == [saved_path]

    learner.save(saved_path)
    front = pg.load(saved_path).front()
    assert front.values.tolist() == learner.front().values.tolist()
    assert_returns_equal_values(front, CostGrid(20))


@pytest.mark.parametrize("fraction", [0, 0.001, 0.1, 0.5, 0.99])
def test_load_rejects_truncated_file(saved_path, fraction):
    content = saved_path.read_bytes()
    saved_path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(pg.StorageError, match=r"\btruncated\b"):
        pg.load(saved_path)


@pytest.mark.parametrize(
    ("statement", "pattern"),
    [
        ("PRAGMA user_version = 99", "version 99"),
        ("PRAGMA application_id = 0", "not a policygraph file"),
        (
            "UPDATE arrays SET data = zeroblob(length(data)) WHERE name = 'entries/value'",
            "checksum",
        ),
        ("UPDATE arrays SET dtype = 'O'", "damaged|corrupt"),
        ("DELETE FROM arrays WHERE name = 'entries/color'", "color"),
    ],
)
def test_load_rejects_modified_file(saved_path, statement, pattern):
    with contextlib.closing(sqlite3.connect(saved_path, autocommit=True)) as database:
        database.execute(statement)
    with pytest.raises(pg.StorageError, match=pattern):
        pg.load(saved_path)


def test_load_rejects_foreign_file(path):
    path.write_text("not a database")
    with pytest.raises(pg.StorageError, match="not a policygraph file"):
        pg.load(path)


def test_load_does_not_create_missing_file(path):
    with pytest.raises(FileNotFoundError):
        pg.load(path)
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("env_id", "env_kwargs", "pattern"),
    [
        ("fruit-tree-v0", {}, "fruit-tree-v0"),
        ("deep-sea-treasure-concave-v0", {}, "deep-sea-treasure-concave-v0"),
        ("deep-sea-treasure-v0", {"max_episode_steps": 5}, "time.limit"),
        ("deep-sea-treasure-v0", {"float_state": True}, "float_state"),
    ],
)
def test_load_rejects_different_environment(saved_path, env_id, env_kwargs, pattern):
    with pytest.raises(pg.InputError, match=pattern):
        pg.load(saved_path, mo_gym.make(env_id, **env_kwargs))


def test_load_rejects_unregistered_environment_with_different_space(saved_path):
    with pytest.raises(pg.InputError, match=r"observation.space"):
        pg.load(saved_path, apply_time_limit(CostGrid(), 100))


def test_load_accepts_explicit_default_argument(saved_path):
    env = mo_gym.make("deep-sea-treasure-v0", float_state=False)
    assert pg.load(saved_path, env).learn(1).steps == 501


def test_save_accepts_environment_with_unresolvable_annotations(path):
    class AnnotatedEnv(ChainEnv):
        def __init__(self, price: Decimal | None = None):
            super().__init__()

    spec = gym.envs.registration.EnvSpec("Annotated-v0", AnnotatedEnv, disable_env_checker=True)
    env = gym.make(spec)
    learner = pg.NonStationaryLearner(env, seed=0).learn(100)
    learner.save(path)
    assert pg.load(path, env).front().to_json() == learner.front().to_json()
