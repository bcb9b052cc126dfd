"""Random policy graphs of a given number of segments, and exact answers about them."""

import networkx as nx
import numpy as np

import policygraph as pg

GRAPH_KINDS = ("episodic", "stochastic", "cycles")


def make_segment_graph(seed, segment_count, kind="episodic", *, objective_count=2, gamma=1.0):
    """Grow a graph whose segments each continue with a recent one, so depth grows with size.

    If `kind` is `episodic`, trajectories terminate. If it is `stochastic`, steps also branch and
    are retried. With `cycles`, every trajectory ends in a cycle.
    """
    rng = np.random.default_rng(seed)
    graph = pg.PolicyGraph(stationary=True, continuing=kind == "cycles", gamma=gamma)
    states = iter(range(10**9))
    keys = []

    def sample_reward():
        return rng.normal(np.resize([1, -0.5, 0], objective_count))

    def sample_recent_key():
        return keys[-rng.integers(1, min(len(keys), 12) + 1)]

    def make_outcome(key, probability=1.0):
        return pg.Outcome(key[0], sample_reward(), probability, successor=key)

    def add_cycle():
        cycle_states = [next(states) for _ in range(rng.integers(1, 6))]
        steps = zip(cycle_states, np.roll(cycle_states, -1).tolist(), strict=True)
        return graph.close_cycle(
            [(state, 0, [pg.Outcome(next_state, sample_reward())]) for state, next_state in steps]
        )[0]

    def add_last_step(is_root):
        state = next(states)
        if is_root:
            return graph.extend(state, 0, [pg.Outcome("end", sample_reward(), terminated=True)])
        key, other_key = sample_recent_key(), sample_recent_key()
        if kind != "stochastic" or rng.random() < 0.5:
            return graph.extend(state, 0, [make_outcome(key)])
        probability = rng.uniform(0.2, 0.8)
        outcome = make_outcome(key, probability)
        if key != other_key and rng.random() < 0.7:
            return graph.extend(state, 0, [outcome, make_outcome(other_key, 1 - probability)])
        retry = pg.Outcome(state, sample_reward(), 1 - probability)
        return graph.link([(state, 0, [outcome, retry])])[0]

    colors = set()
    while len(colors) < segment_count:
        is_root = len(colors) < 2
        keys.append(add_cycle() if is_root and kind == "cycles" else add_last_step(is_root))
        colors.add(keys[-1][2])
        for _ in range(rng.integers(3)):
            keys.append(graph.extend(next(states), 0, [make_outcome(keys[-1])]))
            colors.add(keys[-1][2])
    return graph


def build_entry_digraph(graph):
    """Return a NetworkX graph of the entries, each with its exact `value` and `length`."""
    digraph = nx.DiGraph()
    for state, next_state, attributes in graph.edges(data=True):
        key = state, attributes["action"], attributes["color"]
        digraph.add_node(key, value=attributes["value"], length=attributes["length"])
        if attributes["next_color"] is not None:
            digraph.add_edge(key, (next_state, attributes["next_action"], attributes["next_color"]))
    return digraph


def measure_accuracy(model, graphs, source_count=8):
    """Return the errors of a `SegmentGNN`, with connections from some sources to all segments.

    An error is the sum of absolute errors over the sum of absolute exact values.
    """
    rng = np.random.default_rng(0)
    rows = []
    is_predicted = []
    labels = []
    predicted_labels = []
    for graph in graphs:
        digraph = build_entry_digraph(graph)
        keys = model.predict(graph, connections=[]).keys
        sources = [keys[index] for index in rng.permutation(len(keys))[:source_count]]
        ancestors = {source: nx.ancestors(digraph, source) for source in sources}
        connections = [(source, key) for source in sources for key in keys if key != source]
        prediction = model.predict(graph, connections)
        values = np.array([digraph.nodes[key]["value"] for key in keys])
        lengths = np.array([digraph.nodes[key]["length"] for key in keys])
        mask = ~np.isnan(prediction.lengths)
        value_error = abs(prediction.returns - values)[mask].sum()
        length_error = abs(prediction.lengths - lengths)[mask].sum()
        rows.append([value_error, abs(values[mask]).sum(), length_error, lengths[mask].sum()])
        is_predicted += mask.tolist()
        labels += [target in ancestors[source] for source, target in connections]
        predicted_labels += (prediction.cycle_probabilities > 0.5).tolist()
    value_error, value_total, length_error, length_total = np.sum(rows, axis=0)
    labels = np.array(labels)
    predicted_labels = np.array(predicted_labels)
    return {
        "predicted": np.mean(is_predicted),
        "return error": value_error / value_total,
        "length error": length_error / length_total,
        "cycles found": predicted_labels[labels].mean(),
        "false cycles": predicted_labels[~labels].mean(),
    }
