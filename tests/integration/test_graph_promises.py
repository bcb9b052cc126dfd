"""`graph.front` promises held-out values for edges that were learned on a stochastic task."""

import networkx as nx
import numpy as np
import pytest

import policygraph as pg
from tests.support.environments import TableEnv
from tests.support.learners import TABULAR_LEARNERS, train_learner

ARM_COUNT = 12
TRUE_VALUE = np.array([2.0, -2.0])
# Every policy has the same value, so the best of their estimates is too high.
EQUAL_ARMS_MDP = {
    state: {action: [(1.0, state + 1, (1.0, -1.0), state == 1)] for action in range(ARM_COUNT)}
    for state in range(2)
}


def learn_equal_arms(seed):
    env = TableEnv(EQUAL_ARMS_MDP, noise=1.0)
    return pg.NonStationaryLearner(env, seed=seed).learn(1_500)


@pytest.fixture(scope="module")
def learner():
    return learn_equal_arms(0)


def test_copy_promises_unbiased_values_with_covering_intervals():
    errors, model_errors, is_covered = [], [], []
    for seed in range(20):
        front = learn_equal_arms(seed).graph.copy().front()
        policy = front.select(weights=[1, 1])
        errors.append((policy.value - TRUE_VALUE).mean())
        model_errors.append((policy.model_value - TRUE_VALUE).mean())
        is_covered += list((policy.interval.low < TRUE_VALUE) & (policy.interval.high > TRUE_VALUE))
    assert np.mean(model_errors) > 0.2
    assert abs(np.mean(errors)) < 0.1
    assert np.mean(is_covered) > 0.85


def save_and_load(graph, path):
    graph.save(path)
    return pg.load(path)


def reorder_nodes(graph, path):
    duplicate = graph.copy()
    edges = list(duplicate.edges(0, keys=True, data=True))
    duplicate.remove_node(0)
    duplicate.add_edges_from(edges)
    return duplicate


def edit_after_reordering(graph, path):
    duplicate = reorder_nodes(graph, path)
    duplicate.extend("other", "wait", [pg.Outcome("end", (9, 9), terminated=True)])
    return duplicate


@pytest.mark.parametrize(
    "convert",
    [
        lambda graph, path: graph.copy().copy(),
        lambda graph, path: graph.copy(as_view=True),
        lambda graph, path: nx.subgraph(graph, [0, 1, 2]).copy(),
        save_and_load,
        reorder_nodes,
        edit_after_reordering,
    ],
)
def test_conversions_keep_the_promises(learner, convert, tmp_path):
    expected = learner.graph.front(0)
    actual = convert(learner.graph, tmp_path / "graph.pg").front(0)
    assert actual.values == pytest.approx(expected.values)
    assert actual[0].interval.low == pytest.approx(expected[0].interval.low)
    assert (actual[0].interval.low < actual[0].value).all()
    assert not np.allclose(actual[0].value, actual[0].model_value)


def test_added_steps_are_exact_and_learned_ones_stay_held_out(learner):
    graph = learner.graph.copy()
    _, _, edge = next(iter(graph.edges(1, data=True)))
    key = (1, edge["action"], edge["color"])
    graph.extend("port", 0, [pg.Outcome(1, (10, 0), successor=key)])
    graph.extend("harbor", 0, [pg.Outcome(1, (20, 0), successor=key)])
    graph.extend(1, edge["action"], [pg.Outcome(2, (50, -50), terminated=True)])
    (policy,) = graph.front("port")
    assert not np.allclose(policy.value, policy.model_value)
    assert graph.front("harbor")[0].value - policy.value == pytest.approx([10, 0])
    assert policy.interval.low[0] < 11 < policy.interval.high[0]
    added = graph.front(1).select(weights=[1, 0])
    assert added.value.tolist() == added.interval.low.tolist() == [50, -50]


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
@pytest.mark.parametrize(
    "case_name", ["stochastic", "stochastic_truncated", "restarting", "stochastic_continuing"]
)
def test_every_learned_entry_is_recognized(learner_class, case_name):
    graph = train_learner(learner_class, case_name, 800).graph.copy()
    steps = graph.entries.build_mdp(graph.entries.find_visible())
    assert graph.get_evidence().find_learned_steps(steps).all()
    assert graph.front(graph.get_start_states()[0])


class HiddenKeyEnv(TableEnv):
    """The second reward depends on the first action, which the observation does not show."""

    def step(self, action):
        state, reward, *rest = super().step(action)
        if state == 1:
            self.first_action = action
            return state, reward - [0, action], *rest
        return state, reward + np.array([self.first_action, 0]), *rest


def test_hidden_state_is_refused_with_a_remedy():
    learner = pg.NonStationaryLearner(HiddenKeyEnv(EQUAL_ARMS_MDP, noise=1.0), seed=0).learn(3_000)
    with pytest.raises(pg.InputError, match="hidden state"):
        learner.graph.copy().front()
    assert pg.PolicyGraph.from_networkx(learner.graph.to_networkx()).front()
    np.testing.assert_array_equal(learner.graph.front().values, learner.front().values)


def test_single_episodes_of_a_stochastic_task_promise_nothing(tmp_path):
    learner = pg.ColorActorCritic(TableEnv(EQUAL_ARMS_MDP, noise=1.0), seed=0).learn(400)
    graph = learner.graph
    (start_state,) = graph.get_start_states()
    assert graph.front(start_state) is learner.front()
    with pytest.raises(pg.InputError, match="single episodes"):
        graph.front(next(iter(graph[start_state])))
    for copy in (graph.copy(), save_and_load(graph, tmp_path / "graph.pg")):
        with pytest.raises(pg.InputError, match="single episodes"):
            copy.front()
        assert copy.query("MATCH (p:Policy) RETURN p.id") == []
