"""GraphML, and the conversion for NetworkX's own writers."""

import networkx as nx
import pytest

import policygraph as pg
from tests.support.graphs import make_fork_graph

HOSTILE_TEXT = '<a b="c">&amp;</a>\n\0'


@pytest.fixture
def graph():
    graph = make_fork_graph(gamma=0.5)
    graph.link([(1, (0, 1), [pg.Outcome(1, (1, 0))])])
    graph.extend("1", HOSTILE_TEXT, [pg.Outcome("end", (0, 0), terminated=True)])
    graph.nodes["s"].update({"rank": 1, HOSTILE_TEXT: [1, 2]})
    graph.nodes["fork"].update(rank=0.5, label="Fork")
    graph.edges["join", "end", 0]["checked"] = True
    return graph


def read_back(path):
    graph = nx.read_graphml(path, force_multigraph=True)
    return dict(graph.nodes(data=True)), {
        key: row for *_, key, row in graph.edges(keys=True, data=True)
    }


def test_graphml_has_literal_attributes(graph, tmp_path):
    graph.write_graphml(tmp_path / "graph.graphml")
    nodes, edges = read_back(tmp_path / "graph.graphml")
    escaped_text = HOSTILE_TEXT.replace("\0", "\\x00")
    assert nodes["s2"] == {"state": "fork", "label": "Fork", "start": 0, "rank": 0.5}
    assert nodes["s3"] == {"label": "s", "start": 1, "rank": 1, escaped_text: "[1, 2]"}
    assert [nodes[node]["label"] for node in ("s4", "s5")] == ["1", "1"]
    assert edges[1] == {
        "action": "high",
        "color": 1,
        "kind": "finished",
        "value": "[3.5, 0.5]",
        "length": 2,
        "reward": "[3.0, 0.0]",
        "probability": 1,
        "terminated": False,
        "next_action": "go",
        "next_color": 0,
    }
    assert (edges[0]["checked"], edges[6]["action"]) == (True, escaped_text)
    assert ">Infinity<" in (tmp_path / "graph.graphml").read_text()


def test_view_is_written_like_its_graph(graph, tmp_path):
    graph.write_graphml(tmp_path / "arrays.graphml")
    nx.subgraph_view(graph).write_graphml(tmp_path / "view.graphml")
    assert read_back(tmp_path / "view.graphml") == read_back(tmp_path / "arrays.graphml")


@pytest.mark.parametrize(
    ("write", "read"), [(nx.write_graphml, nx.read_graphml), (nx.write_gexf, nx.read_gexf)]
)
def test_networkx_writer_accepts_conversion(graph, write, read, tmp_path):
    write(graph.to_networkx(), tmp_path / "graph.xml")
    loaded = read(tmp_path / "graph.xml")
    assert (len(loaded), loaded.number_of_edges()) == (6, 7)
    assert (loaded.nodes["s3"]["start_probability"], loaded.nodes["s3"]["rank"]) == (1, 1)


@pytest.mark.parametrize("has_parallel_edges", [False, True])
@pytest.mark.parametrize("uses_file", [False, True])
def test_export_converts_back_to_the_same_graph(has_parallel_edges, uses_file, tmp_path):
    graph = pg.PolicyGraph(objectives=["gold", "time"], gamma=0.5)
    key = graph.extend("1", "2", [pg.Outcome({"x": (0, 0.5)}, (4, -1), terminated=True)])
    key = graph.extend(1, (0, "a"), [pg.Outcome("1", (0, -1), successor=key)])
    graph.extend("home", 3, [pg.Outcome(1, (1, -1), successor=key)])
    if has_parallel_edges:
        graph.extend("home", "wait", [pg.Outcome(1, (0, 0), successor=key)])
    graph.set_start("home")
    graph.nodes["home"]["label"] = "Home"
    graph.nodes[1]["state"] = "Ohio"
    graph.edges[1, "1", 1]["checked"] = True
    exported = graph.to_networkx()
    if uses_file:
        graph.write_graphml(tmp_path / "graph.graphml")
        exported = nx.read_graphml(tmp_path / "graph.graphml")
    restored = pg.PolicyGraph.from_networkx(exported)
    assert list(restored.nodes(data=True)) == list(graph.nodes(data=True))
    assert list(restored.edges(keys=True, data=True)) == list(graph.edges(keys=True, data=True))
    assert restored.graph == graph.graph
    assert restored.front()[-1].value.tolist() == [2, -1.75]
