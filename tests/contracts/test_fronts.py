"""Fronts, policies and graphs behave alike for every learner."""

import numpy as np
import pygraphviz
import pytest

import policygraph as pg
from tests.support.environments import CHAIN_FRONT, ChainEnv, TableEnv
from tests.support.mdps import make_deterministic_mdp
from tests.support.rollouts import run_episode


def test_front_has_exact_nonvertex_points(shared_learner):
    front = shared_learner.front()
    assert front.values.tolist() == CHAIN_FRONT
    assert [policy.length for policy in front] == [1, 2, 3, 4]
    assert [policy.interval.low.tolist() for policy in front] == CHAIN_FRONT
    assert [policy.interval.high.tolist() for policy in front] == CHAIN_FRONT
    assert front.hypervolume([0, -5]) == 10


def test_evaluate_reports_realized_returns(shared_learner):
    evaluations = pg.evaluate(shared_learner.front(), ChainEnv())
    assert evaluations.realized.tolist() == evaluations.promised.tolist() == CHAIN_FRONT
    assert all(evaluation.kept for evaluation in evaluations)


def test_select_returns_matching_policy(shared_learner):
    front = shared_learner.front()
    assert front.select(at_least=[2.5, None]).value.tolist() == [3, -3]
    assert front.select(weights=[1, 0]).value.tolist() == [4, -4]
    assert front.select(target=[2, -2]).value.tolist() == [2, -2]


@pytest.mark.parametrize("target", [[5, -1], [np.nan, 0]], ids=["unreachable", "nan"])
def test_select_error_lists_achievable_ranges(shared_learner, target):
    with pytest.raises(ValueError, match=r"zeta.*1.*4.*alpha.*-4.*-1"):
        shared_learner.front().select(target=target)


def test_act_after_termination_requires_reset(shared_learner):
    policy = shared_learner.front()[1]
    run_episode(policy, ChainEnv())
    with pytest.raises(pg.EpisodeOverError, match="reset"):
        policy.act(1)


def test_policy_edges_add_up_to_its_value(shared_learner):
    for policy, expected_return in zip(shared_learner.front(), CHAIN_FRONT, strict=True):
        edges = policy.edges()
        assert np.sum([edge["reward"] for *_, edge in edges], axis=0).tolist() == expected_return
        assert sum(edge["terminated"] for *_, edge in edges) == 1


def test_graph_can_be_queried_and_drawn(shared_learner, tmp_path):
    graph = shared_learner.graph
    edge_count = graph.number_of_edges()
    assert graph.query("MATCH ()-[e:STEP]->() RETURN count(e) AS n") == [{"n": edge_count}]
    assert pygraphviz.AGraph(string=pg.viz.to_dot(graph)).number_of_edges() == edge_count
    assert "<svg" in pg.viz.draw(shared_learner.front(), tmp_path / "front.svg").read_text()
    assert "zeta" in pg.viz.explore(shared_learner, tmp_path / "page.html").read_text()


def test_objective_order_is_preserved(shared_learner):
    front = shared_learner.front()
    _, header, _, first_row, *_ = repr(front).splitlines()
    assert header.split() == ["zeta", "alpha", "length"]
    assert first_row.split() == ["0", "1", "-1", "1"]
    assert "zeta=4, alpha=-4" in repr(front[-1])
    dot = pg.viz.to_dot(front)
    assert dot.index("zeta") < dot.index("alpha")
    axes = pg.viz.plot_front(front)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("zeta", "alpha")


def test_front_excludes_duplicate_and_dominated_points(learner_class):
    mdp = make_deterministic_mdp({0: [(1, (1, 2), True), (1, (1, 3), True), (1, (1, 3), True)]})
    assert learner_class(TableEnv(mdp), seed=0).learn(200).front().values.tolist() == [[1, 3]]


def test_stochastic_value_estimates_expected_return(learner_class):
    env = TableEnv({0: {0: [(0.9, 1, (10, -1), True), (0.1, 2, (0, -1), True)]}})
    learner = learner_class(env, seed=0).learn(3000)
    (policy,) = learner.front()
    assert policy.value == pytest.approx([9, -1], abs=0.25)
    # One seed may fall outside a 95% interval. 1.5 half-widths are about three standard errors.
    half_width = (policy.interval.high[0] - policy.interval.low[0]) / 2
    assert abs(policy.value[0] - 9) < 1.5 * half_width < 1
    learner.graph.validate()


def test_front_includes_episode_truncated_by_max_length(learner_class):
    env = TableEnv(make_deterministic_mdp({0: [(0, (1, 0)), (1, (0, 1), True)]}))
    policy = learner_class(env, max_length=3, seed=0).learn(400).front()[-1]
    assert policy.value.tolist() == [3, 0]
    assert run_episode(policy, env, max_steps=3).tolist() == [3, 0]
    assert pg.evaluate(policy, env).realized.tolist() == [3, 0]
