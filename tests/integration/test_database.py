"""Sweeps and the command line with a database, and one graph for each learner's life."""

import json

import mo_gymnasium as mo_gym
import pytest

import policygraph as pg
from tests.support.environments import TankEnv, apply_time_limit

ENV_ID = "deep-sea-treasure-v0"
FRONTS = """MATCH (r:Run)-[:HAS_POLICY]->(p:Policy)
    RETURN r.seed AS seed, r.environment AS env, count(p) AS policies ORDER BY seed"""


def run_sweep(tmp_path, **arguments):
    options = {"seeds": 2, "steps": 200, "jobs": 1, "evaluate": "never"} | arguments
    return pg.sweep(ENV_ID, database=tmp_path / "database", **options)


def test_sweep_adds_final_learners_and_resumes(tmp_path):
    results = run_sweep(tmp_path, out=tmp_path / "out")
    database = pg.GraphDatabase(tmp_path / "database")
    names = [f"{ENV_ID}/non-stationary/default/{seed}" for seed in range(3)]
    expected = results.final[["seed", "env", "policies"]].to_dict("records")
    assert (database.list_runs(), database.query(FRONTS)) == (names[:2], expected)
    database.remove_run(names[0])
    run_sweep(tmp_path, out=tmp_path / "out")
    assert database.query(FRONTS) == expected
    run_sweep(tmp_path, seeds=3)
    assert database.list_runs() == names
    with pytest.raises(pg.InputError, match="different run named"):
        run_sweep(tmp_path, steps=100)
    assert database.load_run(names[0]).steps == 200


def test_command_line_adds_and_queries(run_cli):
    learn = "learn", ENV_ID, "--steps", 500, "--database", "database"
    run_cli(*learn)
    assert "--run-name" in run_cli(*learn, expected_status=1)
    run_cli(*learn, "--seed", 1)
    rows = json.loads(run_cli("query", "database", FRONTS, "--json"))
    assert rows == [{"seed": seed, "env": ENV_ID, "policies": 10} for seed in (0, 1)]


@pytest.mark.parametrize("name", ["NonStationaryLearner", "StationaryLearner", "PCN", "WAEPCN"])
def test_learner_keeps_one_graph(name, tmp_path):
    is_deep = name.endswith("PCN")
    learner = getattr(pg, name)(
        mo_gym.make(ENV_ID) if is_deep else apply_time_limit(TankEnv(), 5), seed=0
    )
    graph = learner.graph
    edges = graph.edges
    history = pg.viz.History(graph)
    state = next(iter(learner.learn(200).graph))
    graph.nodes[state]["note"] = "first"
    old_model, change_count = graph.model, len(history)
    front = learner.learn(300 if is_deep else 2000).front()
    assert learner.graph is graph
    assert len(edges) > 0
    assert graph.model is not old_model
    assert len(history) > change_count
    assert all(edge[:3] in edges for edge in front[0].edges())
    database = pg.GraphDatabase(tmp_path)
    database.add_run(name, learner)
    cypher = "MATCH (p:Policy) RETURN p.value AS value ORDER BY p.index"
    expected = [{"value": value} for value in front.values.tolist()]
    assert graph.query(cypher) == database.query(cypher) == expected
    for twin in (graph, database.load_run(name).graph):
        assert [note for _, note in twin.nodes(data="note") if note] == ["first"]
