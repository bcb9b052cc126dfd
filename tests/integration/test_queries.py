"""Cypher queries over the policy graph."""

import pytest

import policygraph as pg
from tests.support.learners import train_learner
from tests.support.mdps import make_deterministic_mdp

COUNT_STATES = "MATCH (s:State) RETURN count(*) AS n"


@pytest.fixture(scope="module")
def treasure_graph():
    return train_learner(pg.StationaryLearner, "episodic").graph


def test_query_returns_every_edge_with_attributes(treasure_graph):
    rows = treasure_graph.query("MATCH (a:State)-[e:STEP]->(b:State) RETURN a.observation AS a, e")
    assert len(rows) == treasure_graph.number_of_edges()
    properties_by_entry = {
        (tuple(row["a"]), row["e"]["action"], row["e"]["color"]): row["e"] for row in rows
    }
    for state, _, edge in treasure_graph.edges(data=True):
        expected = {
            name: list(value) if isinstance(value, tuple) else value for name, value in edge.items()
        }
        expected |= {"segment": edge["color"], "cycle": None}
        assert properties_by_entry[state, edge["action"], edge["color"]] == expected


def test_query_accepts_state_as_parameter(treasure_graph):
    cypher = "MATCH (s:State) WHERE s.observation = $state RETURN s.start AS start"
    assert treasure_graph.query(cypher, {"state": (0, 0)}) == [{"start": 1}]


def test_query_runs_on_graph_copy(treasure_graph):
    assert treasure_graph.copy().query(f"{COUNT_STATES};") == [{"n": 72}]


def test_query_reflects_later_learning():
    learner = pg.NonStationaryLearner(None)
    graph = learner.graph
    cypher = "MATCH ()-[e:STEP]->() RETURN e.value AS value"
    assert graph.query(cypher) == []
    for action, reward in enumerate([[1, 0], [2, 0]]):
        learner.observe(0, action, reward, 1, True)
        assert graph.query(cypher) == [{"value": reward}]


@pytest.mark.parametrize("quantifier", ["*", "*1..", " * SHORTEST", "* TRAIL 2..", "*1..500"])
def test_variable_length_path_is_not_truncated(quantifier):
    mdp = make_deterministic_mdp({state: [(state + 1, (1,), state == 119)] for state in range(120)})
    cypher = f"MATCH p = (:State {{id: 0}})-[:STEP{quantifier}]->() RETURN max(length(p)) AS n"
    assert pg.NonStationaryLearner.from_table(mdp, 0).graph.query(cypher) == [{"n": 120}]


def test_unbounded_path_traverses_cycle_once():
    mdp = make_deterministic_mdp({state: [((state + 1) % 50, (1,))] for state in range(50)})
    graph = pg.StationaryLearner.from_table(mdp, 0, continuing=True).graph
    # The string and the list resemble path patterns, and must not be rewritten as such.
    cypher = (
        "MATCH p = (a:State {id: 0})-[*]->(a) RETURN length(p) AS n, "
        "'-[*]' AS text, 2 - [2*3][1] AS x"
    )
    assert graph.query(cypher) == [{"n": 50, "text": "-[*]", "x": -4}]
    rows = graph.query("MATCH ()-[e:STEP]->() RETURN DISTINCT e.cycle AS color")
    assert rows == [{"color": graph.cycles()[0].color}]


@pytest.mark.parametrize(
    ("cypher", "pattern"),
    [
        ("MATCH (s RETURN s", "Parser"),
        ("MATCH (s:Room) RETURN s", "Room"),
        ("MATCH (s) RETURN s.colour", "colour"),
        ("MATCH (s {id: $missing}) RETURN s", "missing"),
        ("MATCH (s) DETACH DELETE s", "read"),
        ("COMMIT; MATCH (s) DETACH DELETE s", "statement"),
        ("MATCH p = ()-[*]-() RETURN max(length(p))", "timeout"),
    ],
)
def test_invalid_query_raises_and_leaves_graph_unchanged(treasure_graph, cypher, pattern):
    with pytest.raises(pg.QueryError, match=pattern):
        treasure_graph.query(cypher, timeout=0.3 if pattern == "timeout" else 60)
    assert treasure_graph.query(COUNT_STATES) == [{"n": 72}]
