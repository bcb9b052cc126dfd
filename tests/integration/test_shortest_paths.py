"""Goal-directed search against an independent label-setting algorithm."""

import networkx as nx
import numpy as np
import pytest

import policygraph as pg
from policygraph.engine.solvers import goal_directed
from tests.support.assertions import assert_same_points
from tests.support.known_models import (
    compute_path_front,
    convert_to_table,
    make_grid_arrays,
    make_path_arrays,
    sample_array_returns,
    solve_as_large_model,
)
from tests.support.mdps import make_deterministic_mdp
from tests.support.oracles import compute_episodic_front

COST_SAMPLERS = {
    "integers": lambda rng, shape: rng.integers(1, 10, shape),
    "zeros": lambda rng, shape: rng.integers(0, 3, shape),
    "tenths": lambda rng, shape: rng.integers(1, 5, shape) / 10,
    "reals": lambda rng, shape: rng.random(shape) + 0.1,
}


def assert_front_is_exact(front, arrays):
    assert (front.solver, front.tolerance) == ("goal-directed search", 0)
    assert_same_points(front.values, compute_path_front(arrays), 1e-7)
    for policy in front[:: len(front) // 5 + 1]:
        assert sample_array_returns(policy, arrays, 1, 1000)[0] == pytest.approx(policy.value)


@pytest.mark.parametrize("costs", COST_SAMPLERS)
@pytest.mark.parametrize(("objective_count", "side"), [(1, 6), (2, 8), (3, 6), (4, 5)])
def test_grid_fronts(objective_count, side, costs):
    rng = np.random.default_rng(objective_count)
    arrays = make_grid_arrays(COST_SAMPLERS[costs](rng, (side, side, 4, objective_count)))
    assert_front_is_exact(solve_as_large_model(convert_to_table(arrays)), arrays)


@pytest.mark.parametrize("costs", COST_SAMPLERS)
@pytest.mark.parametrize("seed", range(3))
def test_batched_search(seed, costs, monkeypatch):
    monkeypatch.setattr(goal_directed, "run_boa_star", lambda *_: None)
    arrays = make_grid_arrays(COST_SAMPLERS[costs](np.random.default_rng(seed), (9, 9, 4, 2)))
    assert_front_is_exact(solve_as_large_model(convert_to_table(arrays)), arrays)


@pytest.mark.parametrize("seed", range(6))
def test_random_multigraphs_with_terminal_rewards(seed):
    rng = np.random.default_rng(seed)
    tails = np.arange(40).repeat(4)
    arrays = make_path_arrays(
        tails, rng.integers(40, size=160), rng.integers(0, 9, (160, 2)), 0, 39
    )
    arrays["terminated"] = (rng.random(160) < 0.05) | arrays["terminated"]
    expected = compute_path_front(arrays) + 20
    arrays["reward"][arrays["terminated"]] += 20
    front = solve_as_large_model(convert_to_table(arrays), stationary=seed % 2 == 0)
    assert_same_points(front.values, expected)


@pytest.mark.parametrize("horizon", range(1, 12))
def test_horizon_is_respected(horizon):
    mdp = make_deterministic_mdp(
        {
            0: [(1, (-1, -1)), (3, (-2, -9), True)],
            1: [(2, (-1, -1)), (0, (-1, -1))],
            2: [(3, (-1, -1), True), (2, (-1, -1))],
        }
    )
    front = solve_as_large_model(mdp, max_length=horizon)
    assert_same_points(front.values, compute_episodic_front(mdp, 0, horizon))


def test_other_states_are_solved_on_demand(tmp_path):
    graph = nx.grid_2d_graph(30, 30)
    rng = np.random.default_rng(0)
    for _, _, attributes in graph.edges(data=True):
        attributes.update(time=rng.integers(1, 9), toll=rng.integers(1, 3))
    learner = pg.NonStationaryLearner.from_networkx(graph, (0, 0), (9, 9), costs=["time", "toll"])
    front = learner.front()
    assert not learner.graph.out_degree((29, 29))
    expected = nx.shortest_path_length(graph, (29, 29), (9, 9), "time")
    assert learner.front((29, 29)).values[:, 0].max() == -expected
    assert learner.graph.out_degree((29, 29))
    learner.graph.validate()

    learner.save(tmp_path / "roads.pg")
    controller = pg.load(tmp_path / "roads.pg").front()[0].start_episode()
    node = (0, 29)
    while node != (9, 9) and controller.step_count < 100:
        node = controller.act(node)
    assert node == (9, 9)

    assert learner.solve_all_states().front().values.tolist() == front.values.tolist()
    assert all(degree for node, degree in learner.graph.out_degree if node != (9, 9))


def test_unreachable_goal_gives_an_empty_front():
    assert not solve_as_large_model(make_deterministic_mdp({0: [(0, (-1, -1))]}))
