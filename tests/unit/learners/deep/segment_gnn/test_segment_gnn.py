"""`SegmentGNN` and its input, against literal sums and NetworkX searches."""

import networkx as nx
import numpy as np
import pytest

import policygraph as pg
from policygraph.errors import InputError, StorageError
from policygraph.learners.deep import SegmentGNN
from policygraph.learners.deep.segment_gnn import model as model_module
from policygraph.learners.deep.segment_gnn.segment_graph import build_segment_graph
from tests.support.segment_graphs import GRAPH_KINDS, make_segment_graph, measure_accuracy


@pytest.fixture(scope="module")
def model():
    graphs = [make_segment_graph(seed, 8, GRAPH_KINDS[seed % 3]) for seed in range(12)]
    return SegmentGNN(seed=0).fit(graphs, updates=200)


def make_joined_graph(gamma=1.0, unit=1.0):
    """Return a -> b -> c in one color, which stops at x, and x -> c in another."""
    graph = pg.PolicyGraph(stationary=True, continuing=True, gamma=gamma)
    c = graph.extend("c", 0, [pg.Outcome("x", (4 * unit, 0))])
    b = graph.extend("b", 0, [pg.Outcome("c", (2 * unit, -1), successor=c)])
    a = graph.extend("a", 0, [pg.Outcome("b", (1 * unit, -1), successor=b)])
    x = graph.extend("x", 0, [pg.Outcome("c", (8 * unit, 0), successor=c)])
    return graph, a, c, x


def test_segment_is_cut_where_another_joins():
    graph, a, c, x = make_joined_graph()
    segments = build_segment_graph(graph)
    assert dict(zip(segments.keys, segments.local_sums.tolist(), strict=True)) == {
        a: [3, -2, 2],
        c: [4, 0, 1],
        x: [8, 0, 1],
    }
    links = {(segments.keys[source], segments.keys[target]) for source, target in segments.links}
    assert links == {(a, c), (x, c)}
    assert build_segment_graph(graph, max_steps=1).local_sums[:, -1].tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("kind", GRAPH_KINDS)
def test_predictions_do_not_read_values_or_lengths(model, kind):
    graph = make_segment_graph(0, 10, kind)
    corrupted = graph.copy()
    for *_, attributes in corrupted.edges(data=True):
        attributes.update(value=(123.0, 456.0), length=789.0)
    assert set(corrupted.q_table().values()) == {(123.0, 456.0)}
    np.testing.assert_array_equal(model.predict(corrupted).returns, model.predict(graph).returns)
    np.testing.assert_array_equal(model.predict(corrupted).lengths, model.predict(graph).lengths)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("episodic", {"objective_count": 3, "gamma": 0.8}),
        ("stochastic", {}),
        ("cycles", {"objective_count": 1}),
    ],
)
def test_accuracy_on_four_times_larger_graphs(model, kind, options):
    graphs = [make_segment_graph(seed, 32, kind, **options) for seed in (100, 101)]
    accuracy = measure_accuracy(model, graphs)
    assert accuracy["predicted"] == 1
    assert max(accuracy["return error"], accuracy["length error"]) < 0.05
    assert accuracy["cycles found"] > 0.99
    assert accuracy["false cycles"] < 0.01


def test_one_update_is_not_enough_for_that_accuracy():
    graphs = [make_segment_graph(0, 16)]
    assert measure_accuracy(SegmentGNN(seed=0).fit(graphs, updates=1), graphs)["return error"] > 0.5


@pytest.mark.parametrize("unit", [1e-30, 1, 1e60])
def test_default_connections_and_units(model, unit):
    graph, a, c, x = make_joined_graph(unit=unit)
    prediction = model.predict(graph)
    assert prediction.connections == ((c, x),)
    assert prediction.cycle_probabilities[0] > 0.5
    assert model.predict(graph, [(a, x)]).cycle_probabilities[0] < 0.5
    np.testing.assert_allclose(prediction.returns[prediction.keys.index(a)], (7 * unit, -2), 0.05)


def test_edge_order_and_chunking_do_not_change_predictions(model, monkeypatch):
    graph = make_segment_graph(1, 12, "stochastic")
    reordered = nx.MultiDiGraph(**graph.graph)
    reordered.add_edges_from(list(graph.edges(data=True))[::-1])
    keys = model.predict(graph).keys
    connections = [(source, target) for source in keys for target in keys]
    expected = model.predict(graph, connections)
    monkeypatch.setattr(model_module, "_MAX_CHUNK_SIZE", 5 * len(keys))
    actual = model.predict(pg.PolicyGraph.from_networkx(reordered), connections)
    assert actual.keys != keys
    order = [actual.keys.index(key) for key in keys]
    np.testing.assert_allclose(actual.returns[order], expected.returns, atol=1e-3)
    np.testing.assert_allclose(actual.cycle_probabilities, expected.cycle_probabilities, atol=0.05)


def test_stochastic_cycle_has_no_predicted_return(model):
    graph = pg.PolicyGraph(stationary=True, continuing=True)
    cycle, _ = graph.close_cycle(
        [
            ("a", 0, [pg.Outcome("a", (1,), 0.5), pg.Outcome("b", (0,), 0.5)]),
            ("b", 0, [pg.Outcome("a", (3,))]),
        ]
    )
    graph.extend("c", 0, [pg.Outcome("a", (1,), successor=cycle)])
    graph.extend("d", 0, [pg.Outcome("e", (1,))])
    prediction = model.predict(graph)
    assert [key[0] for key in np.array(prediction.keys)[prediction.lengths > 0]] == ["d"]
    assert np.isfinite(SegmentGNN(seed=0).fit(graph, updates=2).predict(graph).lengths).sum() == 1


def test_saved_model_predicts_the_same(model, tmp_path):
    graph = make_segment_graph(0, 6)
    path = tmp_path / "model.pg"
    model.save(path)
    loaded = SegmentGNN.load(path)
    np.testing.assert_array_equal(loaded.predict(graph).returns, model.predict(graph).returns)
    graph.save(path)
    with pytest.raises(StorageError, match="does not hold a SegmentGNN"):
        SegmentGNN.load(path)


def test_empty_graph_has_empty_prediction(model):
    assert model.predict(pg.PolicyGraph(objectives=["a", "b"])).returns.shape == (0, 2)


def test_invalid_arguments_are_rejected(model, monkeypatch):
    graph, a, *_ = make_joined_graph()
    with pytest.raises(InputError, match="not fitted"):
        SegmentGNN().predict(graph)
    with pytest.raises(InputError, match="nothing to fit"):
        SegmentGNN().fit([pg.PolicyGraph()])
    with pytest.raises(InputError, match="graphs must be"):
        SegmentGNN().fit(3)
    with pytest.raises(InputError, match="from_networkx"):
        model.predict(nx.MultiDiGraph())
    with pytest.raises(InputError, match="connections must hold"):
        model.predict(graph, [(a, "unknown")])
    monkeypatch.setattr(model_module, "MAX_CYCLE_QUERY_SIZE", 2)
    with pytest.raises(InputError, match="exceed the query size"):
        model.predict(graph)
