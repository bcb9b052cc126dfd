"""The checks and rewrites of a statement, and the choice of its storage."""

import pytest

import policygraph as pg
from policygraph.graphs.database import storage_plan
from policygraph.graphs.database.cypher import prepare_statement
from policygraph.graphs.database.graph_query import write_temporary_dataset
from policygraph.graphs.database.limits import Deadline
from policygraph.graphs.database.record import build_record
from tests.support.graphs import make_fork_graph

PATH_BOUNDS = {"STEP": (10, 40), "NEXT": (5, 7)}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("[:STEP*]", "[:STEP* TRAIL 1..40 ]"),
        ("[e:step* SHORTEST]", "[e:step* SHORTEST 1..10 ]"),
        ("[:NEXT*0..]", "[:NEXT* TRAIL 0..10 ]"),
        ("[*60..]", "[* TRAIL 60..60 ]"),
        ("[:STEP*1..3]", "[:STEP*1..3]"),
        ("[:STEP*2]", "[:STEP*2]"),
    ],
)
def test_unbounded_path_gets_bound(pattern, expected):
    statement = prepare_statement(f"MATCH ()-{pattern}->() RETURN 1", {}, PATH_BOUNDS)
    assert statement == f"MATCH ()-{expected}->() RETURN 1"


def test_path_beyond_hop_limit_is_refused():
    with pytest.raises(pg.QueryError, match="70,000 hops"):
        prepare_statement("MATCH ()-[:STEP*]->() RETURN 1", {}, {"STEP": (70_000, 70_000)})


def test_names_are_quoted_but_literals_are_kept():
    cypher = "MATCH (p {index: $index}) RETURN p.call, 1.5e3, '//; LOAD FROM p.x' // CALL"
    assert prepare_statement(cypher, {"index"}, PATH_BOUNDS) == (
        "MATCH (p {`index`: $index}) RETURN p.`call`, 1.5e3, '//; LOAD FROM p.x'  "
    )


@pytest.mark.parametrize(
    "cypher",
    [
        "COPY (MATCH (s:State) RETURN s.name) TO 'notes.csv'",
        "/* MATCH */ copy (RETURN 1) TO 'notes.csv'",
        "PROFILE COPY (RETURN 1) TO 'notes.csv'",
        "EXPORT DATABASE 'notes'",
        "CALL var_length_extend_max_depth=3",
        "CALL/**/threads=1",
        "WITH 1 AS x LOAD FROM 'notes.csv' RETURN *",
        "WITH 1 AS x CALL project_graph('g', ['State'], ['STEP']) RETURN x",
        "RETURN setseed(0.5)",
        "ATTACH 'notes' (dbtype lbug)",
        "CHECKPOINT",
        "",
    ],
)
def test_side_effect_is_refused(cypher):
    with pytest.raises(pg.QueryError, match="only read"):
        prepare_statement(cypher, {}, PATH_BOUNDS)


@pytest.mark.parametrize(
    ("cypher", "expected"),
    [
        ("MATCH (s:State) RETURN count(s)", None),
        ("MATCH (a)-[e:STEP]->(b) RETURN e.value", None),
        (
            "MATCH (a:Entry)-[:NEXT*1..3]->(b)-[:AT]->(s) RETURN s.`name`, count(b)",
            {"State": ["id", "name"], "Entry": ["id"], "AT": [], "NEXT": []},
        ),
        (
            "MATCH (p:Policy)-[:STARTS_WITH]->(e)-[:NEXT]->() RETURN p.value AS value, e.length",
            {
                "Entry": ["id", "length"],
                "NEXT": [],
                "Policy": ["id", "value", "length"],
                "STARTS_WITH": [],
            },
        ),
        (
            "MATCH (s:State) OPTIONAL MATCH (s)-[e:STEP]->() RETURN e.color",
            {"State": ["id"], "STEP": ["color"]},
        ),
    ],
)
def test_large_dataset_loads_only_what_is_named(cypher, expected, monkeypatch):
    monkeypatch.setattr(storage_plan, "MAX_PRELOADED_EDGES", 0)
    dataset = write_temporary_dataset([build_record(make_fork_graph(), [])], None, Deadline(60))
    plan = storage_plan.plan_storage(cypher, dataset)
    assert (None if plan.storage == "parquet" else plan.properties) == expected
