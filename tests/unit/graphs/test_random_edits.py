"""A stateful property test: random operations keep a graph valid, and refusals change nothing."""

import random
from collections import Counter

import networkx as nx
import numpy as np
import pytest

import policygraph as pg
from tests.support.graphs import summarize_graph

STATES = range(6)
OPERATION_COUNT = 120


class RandomEditor:
    """Draws mostly valid arguments from the keys that the graph shows, pruned ones included."""

    def __init__(self, graph, seed):
        self.graph = graph
        self.rng = random.Random(seed)

    def draw_key(self, state=None):
        keys = [key for key in self.graph.q_table() if state in (None, key[0])]
        return self.rng.choice(keys) if keys else None

    def draw_outcomes(self, next_states, *, loop_states=()):
        outcomes = []
        for next_state in next_states:
            reward = self.rng.randint(-3, 3), self.rng.randint(-3, 3)
            is_free = next_state not in loop_states
            successor = self.draw_key(next_state) if is_free and self.rng.random() < 0.9 else None
            terminated = is_free and successor is None and self.rng.random() < 0.8
            probability = 1 / len(next_states)
            outcomes.append(pg.Outcome(next_state, reward, probability, terminated, successor))
        return outcomes

    def draw_loop(self, exits):
        states = self.rng.sample(STATES, self.rng.randint(1, 3))
        steps = []
        for state, next_state in zip(states, states[1:] + states[:1], strict=True):
            next_states = {next_state, self.rng.choice(exits or states)}
            outcomes = self.draw_outcomes(sorted(next_states), loop_states=states)
            steps.append((state, self.rng.randrange(2), outcomes))
        return steps

    def draw_call(self):
        name = self.rng.choice(
            ["extend"] * 5 + ["prune", "split", "reconnect", "close_cycle", "link"]
        )
        match name:
            case "extend":
                outcomes = self.draw_outcomes(
                    self.rng.sample(STATES, self.rng.choice([1, 1, 1, 2]))
                )
                return name, (self.rng.choice(STATES), self.rng.randrange(2), outcomes)
            case "prune" | "split":
                return name, (self.draw_key(),)
            case "reconnect":
                return name, (self.draw_key(), self.draw_key())
        return name, (self.draw_loop(STATES if name == "link" else ()),)


def assert_policies_are_stationary(graph):
    links = nx.DiGraph()
    for (*key, next_state), successor in graph.transition_table().items():
        links.add_edge(tuple(key), (next_state, *successor))
    for key in links:
        decisions = {later[:2] for later in nx.descendants(links, key) | {key}}
        assert len(decisions) == len(dict(decisions))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("continuing", [False, True])
@pytest.mark.parametrize("stationary", [False, True])
def test_graph_is_valid_after_each_random_operation(stationary, continuing, seed):
    graph = pg.PolicyGraph(objectives=["x", "y"], stationary=stationary, continuing=continuing)
    editor = RandomEditor(graph, seed)
    outcome_counts = Counter()
    for _ in range(OPERATION_COUNT):
        name, arguments = editor.draw_call()
        before = summarize_graph(graph)
        try:
            getattr(graph, name)(*arguments)
        except pg.InputError:
            graph.mark_changed()
            assert summarize_graph(graph) == before
            outcome_counts["refused"] += 1
        else:
            outcome_counts["applied"] += 1
        graph.validate()
    assert min(outcome_counts["applied"], outcome_counts["refused"]) > 5
    if stationary:
        assert_policies_are_stationary(graph)
    for twin in (
        pg.PolicyGraph.from_networkx(nx.MultiDiGraph(graph)),
        pg.PolicyGraph.from_state_dict(graph.state_dict()),
    ):
        assert summarize_graph(twin) == summarize_graph(graph)
    q_table = graph.q_table()
    for state in graph:
        for policy in graph.front(state):
            (key,) = policy.first_entries()
            assert policy.act(state) == key[1]
            assert continuing or np.allclose(policy.value, q_table[key])
