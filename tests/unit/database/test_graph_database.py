"""A directory of runs: its errors, its index, and concurrent and killed writers."""

import contextlib
import json
import os
import shutil
import sqlite3

import pytest

import policygraph as pg
from policygraph.graphs.database import dataset, storage_plan
from tests.support.environments import CostGrid
from tests.support.processes import run_python

POLICIES = "MATCH (r:Run)-[:HAS_POLICY]->(p) RETURN r.name AS run, p.value AS value ORDER BY run"
NAMES = ["../../outside", 'it\'s "quoted"', "'}) DETACH DELETE r //", "A", "a", "学" * 300, "a\0b"]

# The scripts fork, since starting a process takes far longer than adding a run.
SCRIPT_PREFIX = """
import os, random, signal, sys, time
import policygraph as pg
from policygraph.database import graph_database

def make_learner(value):
    steps = [(state, 0, (value, -1), state + 1, state == 19) for state in range(20)]
    return pg.NonStationaryLearner(None).observe_all(steps)

def fork(function, *arguments):
    pid = os.fork()
    if not pid:
        try:
            function(*arguments)
            os._exit(0)
        finally:
            os._exit(1)
    return pid

def query_names(database):
    cypher = '''MATCH (r:Run)-[:HAS_POLICY]->()-[:STARTS_WITH]->()-[:NEXT*19]->(:Entry)
        RETURN r.name AS name ORDER BY name'''
    return [row["name"] for row in database.query(cypher)]

directory = sys.argv[1]
"""


def make_learner(reward, state="home", action="walk"):
    return pg.NonStationaryLearner(None, seed=7).observe(state, action, reward, state, True)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def database(tmp_path):
    with pg.GraphDatabase(tmp_path / "data [*] 'base'") as database:
        database.add_run("first", make_learner((1, 2)))
        yield database


def test_runs_are_added_loaded_and_removed(database):
    other_handle = pg.GraphDatabase(database.directory)
    assert database.query("MATCH (r:Run) RETURN r.learner, r.environment, r.seed, r.steps") == [
        {"r.learner": "non-stationary", "r.environment": None, "r.seed": 7, "r.steps": 1}
    ]
    other_handle.add_run("second", make_learner((3, 4, 5)))
    assert database.list_runs() == ["first", "second"]
    assert [row["value"] for row in database.query(POLICIES)] == [[1, 2], [3, 4, 5]]
    assert database.load_run("second").front().values.tolist() == [[3, 4, 5]]
    other_handle.remove_run("first")
    assert database.query(POLICIES) == [{"run": "second", "value": [3, 4, 5]}]


def test_runs_keep_their_own_states_in_a_common_type(tmp_path):
    database = pg.GraphDatabase(tmp_path)
    learner = make_learner((1,), state=3, action=0)
    learner.graph.nodes[3]["rank"] = 1
    database.add_run("a", learner)
    database.add_run("b", make_learner((2,), state=(3, 0.5), action="left"))
    database.add_run("c", make_learner((3,), state=3, action=0))
    cypher = """MATCH (s:State)-[e:STEP]->()
        RETURN s.run, s.observation, s.rank, e.action, e.value ORDER BY s.run"""
    assert [list(row.values()) for row in database.query(cypher)] == [
        ["a", [3], 1, "0", [1]],
        ["b", [3, 0.5], None, "left", [2]],
        ["c", [3], None, "0", [3]],
    ]
    assert database.load_run("a").graph.nodes[3]["rank"] == 1


def test_names_stay_text(tmp_path):
    database = pg.GraphDatabase(tmp_path / "a" / "b")
    for index, name in enumerate(NAMES):
        database.add_run(name, make_learner((index,)))
    assert database.list_runs() == sorted(NAMES)
    cypher = "MATCH (:Run {name: $name})-->(p:Policy) RETURN p.value AS value"
    for index, name in enumerate(NAMES):
        assert database.query(cypher, {"name": name}) == [{"value": [index]}]
    assert all(path.is_relative_to(database.directory) for path in read_files(tmp_path))


@pytest.mark.parametrize(
    ("method", "arguments", "pattern"),
    [
        ("add_run", ("first", make_learner((9, 9))), "already has a run named 'first'"),
        ("add_run", ("", make_learner((9, 9))), "non-empty"),
        ("add_run", (1, make_learner((9, 9))), "string"),
        ("add_run", ("graph", pg.PolicyGraph()), "must be a pg.Learner"),
        ("load_run", ("frist",), r"no run named 'frist'.*\['first'\]"),
        ("remove_run", ("frist",), "no run named 'frist'"),
    ],
)
def test_invalid_call_changes_nothing(database, method, arguments, pattern):
    before = read_files(database.directory)
    with pytest.raises(pg.InputError, match=pattern):
        getattr(database, method)(*arguments)
    assert read_files(database.directory) == before


@pytest.mark.parametrize("name", ["notes.txt", "runs/00000.json", "index/page.html"])
def test_foreign_directory_is_refused(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(pg.StorageError, match="not a policygraph database"):
        pg.GraphDatabase(tmp_path)
    with pytest.raises(pg.StorageError, match="Cannot use"):
        pg.GraphDatabase(tmp_path / name)
    assert read_files(tmp_path) == {tmp_path / name: b"mine"}


@pytest.mark.parametrize("target", ["directory", "run"])
def test_newer_format_is_refused(database, target):
    if target == "directory":
        marker = database.directory / "policygraph-database.json"
        marker.write_text(json.dumps({"format_version": 99}))
    else:
        (path,) = database.directory.glob("runs/*")
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA user_version = 99")
    before = read_files(database.directory)
    with pytest.raises(pg.StorageError, match="version 99, from a newer release"):
        pg.GraphDatabase(database.directory)
    assert read_files(database.directory) == before


def test_damaged_run_is_named_and_removable(database):
    (path,) = database.directory.glob("runs/*")
    os.truncate(path, 5000)
    with pytest.raises(pg.StorageError, match=f"{path.name} is truncated"):
        database.query(POLICIES)
    pg.GraphDatabase(database.directory).remove_run("first")
    assert database.list_runs() == []


@pytest.mark.parametrize("damage", ["delete", "corrupt", "garble", "file", "version"])
def test_index_is_rebuilt(database, damage, monkeypatch):
    expected = database.query(POLICIES)
    index = database.directory / "index"
    (old_dataset,) = index.iterdir()
    if damage in ("delete", "file"):
        shutil.rmtree(index)
    if damage == "file":
        index.write_text("garbage")
    elif damage == "corrupt":
        path = old_dataset / "nodes_Policy.parquet"
        path.write_bytes(path.read_bytes().replace(b"\xf0\x3f", b"\xf8\x3f"))
    elif damage == "garble":
        for path in [*old_dataset.iterdir(), database.directory / "policygraph-database.json"]:
            path.write_bytes(b"\xff garbage")
    elif damage == "version":
        monkeypatch.setattr(dataset, "get_dataset_version", lambda: "another")
    assert pg.GraphDatabase(database.directory).query(POLICIES) == expected
    assert database.query(POLICIES) == expected == [{"run": "first", "value": [1, 2]}]
    assert [path != old_dataset for path in index.iterdir()] == [True]


def test_traversal_file_gives_same_rows(tmp_path, monkeypatch):
    learner = pg.NonStationaryLearner(CostGrid(5), seed=0).learn(200)
    pattern = "MATCH (p:Policy {index: 1})-[:STARTS_WITH]->()-[:NEXT*0..]->(e)-[:AT]->(s)"
    queries = [
        f"{pattern} RETURN {columns} ORDER BY e.length"
        for columns in ("p.value, e.action, s.observation", "e.value", "e.color, label(e) AS label")
    ]
    expected = [learner.graph.query(cypher) for cypher in queries]
    monkeypatch.setattr(storage_plan, "MAX_PRELOADED_EDGES", 0)
    database = pg.GraphDatabase(tmp_path)
    database.add_run("grid", learner)
    assert [database.query(cypher) for cypher in queries] == expected
    (directory,) = tmp_path.glob("index/*")
    plans = [storage_plan.plan_storage(query, dataset.open_dataset(directory)) for query in queries]
    assert [plan.storage for plan in plans] == ["native", "memory", "native"]
    assert database.query(f"{pattern} RETURN e ORDER BY e.length")[0]["e"]["value"]
    (directory / "traversal.lbug").write_bytes(b"garbage")
    assert database.query(queries[0]) == expected[0]


def test_killed_writer_leaves_every_run_whole_or_absent(tmp_path):
    script = """
graph_database._MIN_EAGERLY_INDEXED_BYTES = 0
pg.GraphDatabase._measure_run_bytes = lambda self: 0
database = pg.GraphDatabase(directory)
learner = make_learner(1)
learner.front()
database.add_run("earlier", learner)
start_time = time.monotonic()
os.waitpid(fork(database.add_run, "timed", learner), 0)
duration = time.monotonic() - start_time
database.remove_run("timed")
rng = random.Random(0)
outcomes = set()
for attempt in range(50):
    pid = fork(database.add_run, "new", learner)
    # Cubing puts half of the kills into the write of the run file, which precedes indexing.
    time.sleep(duration * rng.random() ** 3)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    database = pg.GraphDatabase(directory)
    names = database.list_runs()
    assert names in (["earlier"], ["earlier", "new"])
    for name in names:
        assert database.load_run(name).front().values.tolist() == [[20, -20]]
    assert attempt % 10 or query_names(database) == names
    outcomes.add(len(names))
    if "new" in names:
        database.remove_run("new")
print(sorted(outcomes))
"""
    assert run_python(SCRIPT_PREFIX + script, str(tmp_path)) == "[1, 2]\n"


def test_concurrent_writers_lose_nothing_while_a_reader_queries(tmp_path):
    script = """
def add_runs(writer):
    database = pg.GraphDatabase(directory)
    for index in range(10):
        database.add_run(f"{writer}-{index}", make_learner(index))
        try:
            database.add_run(f"contested-{index}", make_learner(writer))
            database.add_run(f"winner-{index}", make_learner(writer))
        except pg.InputError as error:
            assert "contested" in str(error)
        time.sleep(0.05)

pids = [fork(add_runs, writer) for writer in (1, 2)]
database = pg.GraphDatabase(directory)
previous_names = set()
while pids:
    names = set(query_names(database))
    assert names >= previous_names
    previous_names = names
    pid, status = os.waitpid(pids[0], os.WNOHANG)
    assert status == 0
    pids = pids[1:] if pid else pids
for index in range(10):
    contested, winner = (database.load_run(f"{name}-{index}") for name in ("contested", "winner"))
    assert contested.front().values.tolist() == winner.front().values.tolist()
print(len(query_names(database)), len(database.list_runs()))
"""
    assert run_python(SCRIPT_PREFIX + script, str(tmp_path / "database")) == "40 40\n"


def test_integer_actions_match_beside_text_actions(tmp_path):
    with pg.GraphDatabase(tmp_path) as database:
        for name, action in {"integer": 1, "text": "e.action = 1", "tuple": (0, 1)}.items():
            learner = pg.NonStationaryLearner(None).observe(0, action, (1, 0), 1, True)
            database.add_run(name, learner)
        parameters = {"one": 1, "pair": (0, 1), "both": [1, (0, 1)]}
        for clause, expected in {
            "(e:Entry) WHERE e.action = 1": ["integer"],
            "(e:Entry) WHERE 1 <> e.action": ["text", "tuple"],
            "(e:Entry {action: 1})": ["integer"],
            "(e:Entry) WHERE e.action = $one AND e.length = $one": ["integer"],
            "(e:Entry) WHERE e.action = $pair": ["tuple"],
            "(e:Entry) WHERE e.action IN $both": ["integer", "tuple"],
            "(e:Entry) WHERE e.action IN [1, 'e.action = 1']": ["integer", "text"],
        }.items():
            rows = database.query(f"MATCH {clause} RETURN e.run AS run ORDER BY run", parameters)
            assert [row["run"] for row in rows] == expected, clause
        with pytest.raises(pg.QueryError, match="Actions are text here"):
            database.query("MATCH (e:Entry) WHERE e.action > 0 RETURN e.run")
