"""The schema of `graph.query`, and its limits."""

import gc
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import pytest

import policygraph as pg
from policygraph.graphs.database import storage_plan
from tests.support.environments import CostGrid
from tests.support.graphs import add_path, make_fork_graph
from tests.support.processes import run_python

ENDLESS_QUERY = "UNWIND range(1, 100000) AS a UNWIND range(1, 100000) AS b RETURN sum(a * b % 7)"
COUNT_STATES = "MATCH (s:State) RETURN count(*)"


@pytest.fixture(scope="module")
def fork_graph():
    return make_fork_graph(stationary=True)


def get_rows(graph, cypher, **options):
    return sorted((tuple(row.values()) for row in graph.query(cypher, **options)), key=repr)


@pytest.mark.parametrize(
    ("cypher", "expected"),
    [
        ("MATCH (p:Policy) RETURN p.index, p.value, p.length", [(0, [1, 4], 3), (1, [4, 1], 3)]),
        (
            "MATCH (p:Policy)-[r:STARTS_WITH]->(e) RETURN p.index, r.probability, e.color",
            [(0, 1, 3), (1, 1, 0)],
        ),
        (
            """MATCH (:Policy {index: 0})-[:STARTS_WITH]->()-[:NEXT*0..]->(e)-[:AT]->(s)
            RETURN s.name, e.action, e.kind, e.value, e.length""",
            [
                ("fork", "low", "finished", [1, 4], 2),
                ("join", "go", "finished", [1, 1], 1),
                ("s", "go", "finished", [1, 4], 3),
            ],
        ),
        ("MATCH (:Entry {action: 'high'})-[r:NEXT]->() RETURN r.reward", [([3, 0],)]),
        ("MATCH ()-[r:ENDS_AT]->(s) RETURN r.probability, r.reward, s.name", [(1, [1, 1], "end")]),
        (
            """MATCH (e:Entry)-[:IN_SEGMENT]->(g:Segment)
            RETURN g.color, g.value, g.length, g.is_cycle, count(e)""",
            [(0, [4, 1], 3, False, 3), (3, [0, 3], 2, False, 2)],
        ),
        ("MATCH (a)-[:CONTINUES]->(b) RETURN a.color, b.color", [(3, 0)]),
    ],
)
def test_schema(fork_graph, cypher, expected):
    assert get_rows(fork_graph, cypher) == expected


def test_cycle_is_one_segment_and_has_a_policy():
    graph = pg.PolicyGraph(objectives=["x"], continuing=True)
    keys = graph.close_cycle([(s, "on", [pg.Outcome(1 - s, (s + 1,))]) for s in (0, 1)])
    add_path(graph, [2, 0], [(9,)], successor=keys[0])
    cypher = """MATCH (p:Policy)-[:STARTS_WITH]->()-[:IN_SEGMENT]->()-[:CONTINUES*]->(g)
        RETURN p.value, g.value, g.length, g.is_cycle"""
    assert get_rows(graph, cypher) == [([1.5], [3], 2, True)]


def test_user_attributes_are_properties():
    graph = make_fork_graph()
    assert get_rows(graph, COUNT_STATES) == [(4,)]
    graph.nodes["s"].update({"order": 2, "name": "Home", "at`; x": (1, 2.5), "data": {"a": 1}})
    graph.nodes["end"]["order"] = 0.5
    graph.edges["fork", "join", 1]["toll"] = True
    cypher = "MATCH (s:State) WHERE s.order > 1 RETURN s.name, s.user_name, s.`at__ x`, s.data"
    assert get_rows(graph, cypher) == [("s", "Home", [1, 2.5], '{"a": 1}')]
    assert get_rows(graph, "MATCH ()-[e:STEP {toll: true}]->() RETURN e.action") == [("high",)]
    assert get_rows(graph, "MATCH (e)-[:NEXT {toll: true}]->() RETURN e.action") == [("high",)]


def test_subgraph_view_has_its_own_edges_and_no_policy(fork_graph):
    view = nx.induced_subgraph(fork_graph, ["s", "fork"])
    cypher = "MATCH ()-[e:STEP]->() RETURN count(e), COUNT { MATCH (:Policy) }"
    assert get_rows(view, cypher) == [(2, 0)]


@pytest.mark.parametrize(
    "cypher",
    [
        "MATCH (n) RETURN label(n), count(*)",
        "MATCH (a:State)-[e:STEP]->(b:State) WHERE a.start > 0 RETURN a, e, b.observation",
        "MATCH (a)-[e:STEP]->(:State {id: 9}) RETURN a.name, e.next_color, e.cycle",
        "MATCH (:Entry)-[e:ENDS_AT]->(s) RETURN s.name, sum(e.reward[1])",
        "MATCH (:Policy {index: 1})-[:STARTS_WITH]->()-[:NEXT*]->(e)-[:AT]->(s) RETURN s.name",
        "MATCH (:Policy {index: 1})-[:STARTS_WITH]->()-[r:NEXT]->(e) WITH e AS x, r RETURN x, r",
        "MATCH (p:Policy)-[:STARTS_WITH]->(e)-[:AT]->(s), (n) WHERE n.id = p.id RETURN label(n)",
        "MATCH (:Entry {id: 20})-[r]->(b) RETURN label(r), b.id",
        "MATCH p = (:Entry {id: 50})-[:NEXT*1..2]->() RETURN properties(nodes(p), 'color')",
    ],
)
def test_storage_of_large_graph_gives_same_rows(cypher, monkeypatch):
    graph = pg.NonStationaryLearner(CostGrid(6), seed=0).learn(300).graph
    monkeypatch.setattr(storage_plan, "MAX_PRELOADED_EDGES", 0)
    rows = get_rows(graph, cypher)
    monkeypatch.undo()
    assert rows == get_rows(graph, cypher) != []


def test_timeout_does_not_block_other_threads(fork_graph):
    with ThreadPoolExecutor(3) as executor:
        slow_query = executor.submit(fork_graph.query, ENDLESS_QUERY, timeout=1.5)
        cypher = "MATCH (s:State {id: $id}) RETURN s.name AS name"
        rows = executor.map(lambda index: fork_graph.query(cypher, {"id": index % 2}), range(8))
        assert list(rows) == [[{"name": "join"}], [{"name": "end"}]] * 4
        with pytest.raises(pg.QueryError, match=r"timeout of 1\.5 seconds"):
            slow_query.result()


def test_timeout_stops_solver_and_leaves_learner_usable():
    steps = [(state, 0, (1, 1), state + 1, state == 9) for state in range(10)]
    learner = pg.NonStationaryLearner(None).observe_all(steps)
    with pytest.raises(pg.QueryError, match="timeout"):
        learner.graph.query(COUNT_STATES, timeout=1e-9)
    assert learner.graph.counts["extend"] < 10
    assert learner.front().values.tolist() == [[10, 10]]


def test_memory_limit_stops_query(fork_graph):
    with pytest.raises(pg.QueryError, match="memory_limit of 200 MiB"):
        fork_graph.query("RETURN size(range(1, 100000000))", memory_limit=200 * 2**20)
    assert get_rows(fork_graph, COUNT_STATES) == [(4,)]


def test_query_works_under_address_space_limit():
    script = f"""
import resource
from tests.support.graphs import make_fork_graph
resource.setrlimit(resource.RLIMIT_AS, (8 * 2**30, 8 * 2**30))
print(make_fork_graph().query("{COUNT_STATES} AS n"))
"""
    assert run_python(script) == "[{'n': 4}]\n"


def test_temporary_tables_are_removed_with_graph():
    graph = make_fork_graph()
    graph.query(COUNT_STATES)
    directory = graph.query_dataset[1].directory
    assert directory.exists()
    del graph
    gc.collect()
    assert not directory.exists()


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"cypher": None}, "cypher must be"),
        ({"parameters": [1]}, "parameters must be"),
        ({"parameters": {"x": print}}, "parameter 'x'"),
        ({"timeout": 0}, "timeout must be"),
        ({"memory_limit": 1}, "memory_limit must be"),
    ],
)
def test_invalid_argument_is_rejected(fork_graph, arguments, pattern):
    with pytest.raises(pg.InputError, match=pattern):
        fork_graph.query(**{"cypher": "RETURN 1"} | arguments)
