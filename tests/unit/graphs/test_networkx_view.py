"""NetworkX's contract: live views, read-only structure, user attributes and copies."""

import copy
import pickle

import mo_gymnasium as mo_gym
import networkx as nx
import pytest

import policygraph as pg
from policygraph.graphs.entry_store import EntryStore
from tests.support.graphs import make_fork_graph, summarize_graph


@pytest.fixture
def learner():
    return pg.NonStationaryLearner(mo_gym.make("deep-sea-treasure-v0"), seed=0).learn(60)


def get_first_edge(graph):
    return next(iter(graph.edges(keys=True)))


def get_notes(graph):
    return [
        (state, next_state, attributes["value"], attributes["note"])
        for state, next_state, attributes in graph.edges(data=True)
        if "note" in attributes
    ]


def test_views_follow_learning(learner):
    graph = learner.graph
    edge_views = [
        graph.edges,
        graph.in_edges,
        graph.edges(data="value"),
        graph.reverse(copy=False).edges,
        nx.subgraph_view(graph).edges,
        graph.copy(as_view=True).edges,
    ]
    nodes, degree, neighbors, model_edges = (
        graph.nodes,
        graph.degree,
        graph[0, 0],
        learner.model.edges,
    )
    assert max(map(len, edge_views)) < 100
    learner.learn(500)
    assert [len(view) for view in edge_views] == [261] * len(edge_views)
    assert (len(nodes), sum(count for _, count in degree)) == (72, 522)
    assert sum(map(len, neighbors.values())) == 10
    assert sum(count for *_, count in model_edges(data="count")) == 560


def test_reading_one_node_builds_only_its_edges(learner, monkeypatch):
    graph = learner.learn(500).graph
    graph.number_of_edges()
    described_counts = []
    describe_edges = EntryStore.describe_edges

    def count_edges(entries, edge_indices, entry_ids):
        described_counts.append(len(edge_indices))
        return describe_edges(entries, edge_indices, entry_ids)

    monkeypatch.setattr(EntryStore, "describe_edges", count_edges)
    assert graph.nodes[0, 0] == {"start": 1}
    assert graph.out_degree((0, 0)) == 10
    assert described_counts == [10]


def test_predecessors_mirror_successors(learner):
    graph = learner.learn(500).graph
    assert sorted(graph.in_edges(keys=True)) == sorted(graph.edges(keys=True))
    state, next_state, key = get_first_edge(graph)
    assert graph.pred[next_state][state][key] is graph.succ[state][next_state][key]


@pytest.mark.parametrize(
    "mutate",
    [
        lambda graph: graph.add_node("new"),
        lambda graph: graph.add_edge((0, 0), (0, 0)),
        lambda graph: graph.add_weighted_edges_from([(1, 2, 3)]),
        lambda graph: graph.remove_node((0, 0)),
        lambda graph: graph.remove_edge(*get_first_edge(graph)),
        lambda graph: graph.remove_edges_from(list(graph.edges)),
        lambda graph: graph.update(nodes=["new"]),
        lambda graph: graph.clear(),
        lambda graph: graph.clear_edges(),
        lambda graph: nx.relabel_nodes(graph, {(0, 0): "home"}, copy=False),
        lambda graph: nx.set_edge_attributes(graph, 0, "reward"),
        lambda graph: graph.edges[get_first_edge(graph)].pop("color"),
        lambda graph: graph.nodes[0, 0].update(start=0.5),
        lambda graph: graph.prune(graph.front((0, 0))[-1].first_entries()[0]),
        lambda graph: graph.extend("a", 0, [pg.Outcome("b", (0, 0))]),
    ],
)
def test_structure_of_learner_graph_is_read_only(learner, mutate):
    before = summarize_graph(learner.graph)
    with pytest.raises(nx.NetworkXError, match=r"graph\.copy\(\)") as error:
        mutate(learner.graph)
    assert isinstance(error.value, pg.PolicyGraphError)
    assert summarize_graph(learner.graph) == before
    assert nx.is_frozen(learner.graph)
    editable = learner.graph.copy()
    mutate(editable)
    assert summarize_graph(editable) != before
    assert summarize_graph(learner.graph) == before


def test_graph_attributes_are_not_configuration(learner):
    learner.graph.graph["gamma"] = 0.5
    assert len(learner.learn(500).front()) == len(learner.graph.front((0, 0))) == 10
    learner.graph.validate()
    learner.graph.copy().validate()


def test_attributes_survive_learning_and_loading(learner, tmp_path):
    graph = learner.graph
    held_attributes = graph.nodes[0, 0]
    graph.graph["author"] = "me"
    graph.nodes[0, 0].update(tags={"a"}, temporary=1)
    (key,) = graph[0, 0][1, 0]
    graph.edges[(0, 0), (1, 0), key]["note"] = "nearest"
    learner.learn(500)
    held_attributes["late"] = None
    del graph.nodes[0, 0]["temporary"]
    learner.save(tmp_path / "learner.pg")
    for twin in (graph, graph.copy(), pg.load(tmp_path / "learner.pg").graph):
        assert twin.nodes[0, 0] == {"start": 1, "tags": {"a"}, "late": None}
        assert get_notes(twin) == [((0, 0), (1, 0), pytest.approx((0.7, -1)), "nearest")]
        assert twin.graph["author"] == "me"


def test_edge_attribute_moves_to_closest_replacement():
    learner = pg.NonStationaryLearner(None)
    log = [("s", 0, (0, 0), "t", False), ("t", 0, (8, 0), "u", True)]
    log += [("s", 0, (0, 0), "t", False), ("t", 1, (0, 8), "u", True)]
    graph = learner.observe_all(log).graph
    for _, _, attributes in graph.out_edges("s", data=True):
        attributes["note"] = "first" if attributes["value"][0] else "second"
    generation = graph.generation
    learner.observe_all([log[0], ("t", 0, (7, 0), "u", True)] * 20 + log[2:] * 20)
    notes = {note: value for _, _, value, note in get_notes(graph)}
    assert graph.generation > generation
    assert notes == {"first": pytest.approx((7.5, 0), abs=0.5), "second": (0, 8)}


def test_attribute_of_pruned_edge_does_not_move_to_sibling():
    graph = make_fork_graph()
    first_key, _ = graph["s"]["fork"]
    graph.edges["s", "fork", first_key]["note"] = "high"
    graph.prune(("s", "go", graph.edges["s", "fork", first_key]["color"]))
    assert get_notes(graph) == get_notes(pg.PolicyGraph.from_state_dict(graph.state_dict())) == []


def test_attribute_that_is_not_data_is_named_on_save(learner, tmp_path):
    learner.graph.nodes[0, 0]["callback"] = print
    with pytest.raises(pg.InputError, match=r"'callback' of the node \(0, 0\)"):
        learner.save(tmp_path / "learner.pg")


def test_copy_is_independent_of_further_learning(learner):
    editable = learner.graph.copy()
    before = summarize_graph(learner.graph)
    assert nx.utils.graphs_equal(editable, learner.graph)
    learner.learn(500).graph.nodes[0, 0]["note"] = "later"
    assert summarize_graph(editable) == before


def test_networkx_edits_and_operations_alternate():
    graph = make_fork_graph()
    edges = graph.edges
    graph.prune(("join", "go", 0))
    graph.nodes["fork"]["note"] = "kept"
    graph.remove_node("s")
    key = graph.extend("t", "go", [pg.Outcome("fork", (1, 1), successor=("fork", "low", 3))])
    assert key == ("t", "go", 5)
    assert (len(edges), graph.nodes["fork"]["note"]) == (4, "kept")
    assert graph.front("t").values.tolist() == [[2, 5]]
    assert len(graph.front("join")) == 0


def test_graph_broken_through_networkx_refuses_operations():
    graph = make_fork_graph()
    graph.remove_node("end")
    for use in (graph.state_dict, graph.front, lambda: graph.prune(("s", "go", 2))):
        with pytest.raises(pg.InvalidGraphError, match="dangling"):
            use()
    with pytest.raises(pg.InvalidGraphError, match="dangling"):
        pg.PolicyGraph.from_networkx(nx.MultiDiGraph(graph))


@pytest.mark.parametrize("keep_keys", [True, False])
def test_from_networkx_gives_runnable_policies(keep_keys):
    plain = nx.MultiDiGraph(objectives=["gold", "gems"], gamma=0.5)
    plain.add_edges_from(make_fork_graph(gamma=0.5).edges(keys=keep_keys, data=True))
    graph = pg.PolicyGraph.from_networkx(nx.relabel_nodes(plain, {"fork": "crossing"}))
    front = graph.front("s")
    assert (front.objectives, front.values.tolist()) == (
        ("gold", "gems"),
        [[0.25, 1.75], [1.75, 0.25]],
    )
    assert [front[0].act(state) for state in ("s", "crossing")] == ["go", "low"]


def test_copies_offer_only_episodes_that_reach_the_horizon():
    loops = {0: {0: [(1.0, 0, (-1, -2), False)], 1: [(1.0, 0, (-2, -1), False)]}}
    graph = pg.NonStationaryLearner.from_table(loops, 0, max_length=2).graph
    for twin in (graph, graph.copy(), pg.PolicyGraph.from_networkx(nx.MultiDiGraph(graph))):
        assert twin.front(0).values.tolist() == [[-4, -2], [-3, -3], [-2, -4]]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
@pytest.mark.parametrize("is_draft", [False, True])
def test_clone_tracks_its_own_attributes(clone, is_draft):
    graph = make_fork_graph()
    if is_draft:
        graph.add_node("extra")
    twin = clone(graph)
    revision = twin.revision
    twin.nodes["s"]["note"] = "twin"
    assert twin.revision > revision
    assert "note" not in graph.nodes["s"]
    assert twin.q_table() == graph.q_table()


@pytest.mark.parametrize(
    "algorithm",
    [
        lambda graph: nx.pagerank(graph),
        lambda graph: nx.single_source_dijkstra_path_length(graph, (0, 0), weight="length"),
        lambda graph: sorted(map(sorted, nx.strongly_connected_components(graph))),
        lambda graph: nx.to_dict_of_dicts(graph),
        lambda graph: nx.node_link_data(graph),
        lambda graph: nx.adjacency_matrix(graph).toarray().tolist(),
        lambda graph: summarize_graph(graph.reverse()),
        lambda graph: summarize_graph(graph.to_undirected()),
        lambda graph: summarize_graph(nx.convert_node_labels_to_integers(graph)),
        lambda graph: summarize_graph(nx.ego_graph(graph, (0, 0), 2)),
        lambda graph: summarize_graph(nx.contracted_nodes(graph, (0, 0), (0, 1))),
        lambda graph: summarize_graph(nx.compose(graph, graph)),
        lambda graph: summarize_graph(graph.edge_subgraph([get_first_edge(graph)]).copy()),
    ],
)
def test_algorithm_agrees_with_plain_graph(learner, algorithm):
    assert algorithm(learner.graph) == algorithm(nx.MultiDiGraph(learner.graph))
