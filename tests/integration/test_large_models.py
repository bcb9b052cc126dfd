"""Action tables with entries on demand, and the bounds that a front reports on what it lacks."""

import io
import pickle
import sys

import numpy as np
import pytest

import policygraph as pg
from policygraph.engine.front_builder import build_front
from policygraph.engine.solvers.config import SolverConfig
from policygraph.engine.solvers.scalarized.finite_horizon import FiniteHorizonSolver
from policygraph.utils import progress
from tests.support.known_models import (
    CRITERIA,
    LARGE_MODEL_CONFIG,
    convert_to_table,
    create_planner,
    iterate_optimal_value,
    make_random_arrays,
    sample_array_returns,
    solve_as_large_model,
    solve_occupancy_lp,
)
from tests.support.mdps import make_random_mdp
from tests.support.oracles import (
    compute_episodic_front,
    compute_gain,
    enumerate_policy_tables,
    enumerate_stationary_returns,
    sample_weights,
)

SHORT_CRITERIA = CRITERIA | {"finite horizon": {"max_length": 12}}


def create_learner(criterion, **arguments):
    arrays = make_random_arrays(760, criterion)
    arguments = SHORT_CRITERIA[criterion] | arguments
    return pg.NonStationaryLearner.from_arrays(**arrays, **arguments), arrays


def assert_bounds_hold(front, achievable):
    scale = np.ptp(front.values, axis=0)
    scale = np.where(scale > 1e-7, scale, abs(front.values).max(axis=0).clip(1e-12))
    excess = ((np.array(achievable)[:, None] - front.values) / scale).max(axis=2).min(axis=1)
    assert front.tolerance == 1 or excess.max() <= front.tolerance + 1e-5
    weights = sample_weights(len(scale)) / scale
    losses = (achievable @ weights.T).max(axis=0) - (front.values @ weights.T).max(axis=0)
    assert front.convex_gap == 1 or losses.max() <= front.convex_gap + 1e-5


@pytest.mark.parametrize("criterion", CRITERIA)
def test_large_model_is_solved_run_saved_and_drawn_on_demand(criterion, tmp_path):
    learner, arrays = create_learner(criterion)
    front = learner.front()
    assert front.convex_gap < 1e-4
    weights = 1 / np.ptp(front.values, axis=0) / 2
    optimum = iterate_optimal_value(arrays, weights, **SHORT_CRITERIA[criterion])
    assert -1e-6 <= optimum - (front.values @ weights).max() <= front.convex_gap + 1e-6

    policy = front[len(front) // 2]
    returns = sample_array_returns(
        policy, arrays, 30 if criterion != "total reward" else 500, policy.horizon or 300
    )
    margin = 4 * returns.std(axis=0) / np.sqrt(len(returns)) + 0.005
    assert (abs(returns.mean(axis=0) - policy.value) <= margin).all()

    learner.save(tmp_path / "model.pg")
    assert not learner.graph.entries.is_active.any()
    loaded = pg.load(tmp_path / "model.pg")
    assert loaded.front().to_dict() == front.to_dict()
    entries, (entry_id,) = loaded.front()[policy.index].get_initial_entries()
    assert entries is loaded.graph.entries
    if not policy.continuing:
        assert entries.value[entry_id] == pytest.approx(policy.value)
    assert entries.length[entry_id] == pytest.approx(policy.length)


@pytest.mark.parametrize("task_fields", SHORT_CRITERIA.values(), ids=SHORT_CRITERIA)
def test_graph_gains_the_policies_of_each_front_that_is_read(task_fields):
    mdp = make_random_mdp(3, 12, max_outcome_count=2, reward_signs="negative")
    config = SolverConfig(max_small_size=0, comparison_budget=1)
    planner = create_planner(mdp, 0, config, **task_fields)
    fronts = [build_front(planner, None), build_front(planner, 5)]
    planner.graph.validate()
    keys = planner.graph.q_table().keys()
    assert all(set(policy.first_entries()) <= keys for front in fronts for policy in front)
    copy = pickle.loads(pickle.dumps(fronts[0][0]))
    assert copy.edges() == fronts[0][0].edges()


def test_policy_builds_its_entries_after_the_graph_has_moved_on():
    learner, _ = create_learner("finite horizon")
    policy = learner.front()[0]
    learner.max_length = 1
    assert learner.graph.number_of_edges() <= 12
    entries, (entry_id,) = policy.get_initial_entries()
    assert entries.value[entry_id] == pytest.approx(policy.value)
    assert learner.graph.number_of_edges() <= 12


def test_solve_all_states_adds_the_unreached_states():
    mdp = {
        0: {0: [(0.5, 0, (-1, -1), False), (0.5, 2, (0, 0), True)], 1: [(1, 1, (-9, -9), False)]},
        1: {0: [(1, 2, (0, 0), True)]},
    }
    planner = create_planner(mdp, 0, LARGE_MODEL_CONFIG)
    assert {state for state, _, _ in planner.graph.q_table()} == {0}
    planner.solve_all_states()
    assert {state for state, _, _ in planner.graph.q_table()} == {0, 1}


def test_memory_limit_bounds_the_tables_and_the_graph():
    settings = pg.Settings(memory_limit=2 * 2**20)
    learner, _ = create_learner("finite horizon", max_length=50, settings=settings)
    front = learner.front()
    assert 3 < len(front) < 40
    assert 0 < front.convex_gap < 0.02
    with pytest.raises(pg.SizeLimitError, match="usable without the graph"):
        learner.graph.number_of_edges()
    learner.max_length = 5000
    with pytest.raises(pg.SizeLimitError, match="memory_limit"):
        learner.front()


def test_long_solve_shows_progress_and_survives_an_interrupt(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def interrupt_third_batch(solver, *arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return optimize(solver, *arguments)

    calls = []
    optimize = FiniteHorizonSolver._optimize
    monkeypatch.setattr(FiniteHorizonSolver, "_optimize", interrupt_third_batch)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    learner, _ = create_learner("finite horizon", max_length=20)
    with pytest.raises(KeyboardInterrupt):
        learner.front()
    assert "Pareto value iteration" in sys.stderr.getvalue()
    assert learner.front().convex_gap < 1e-4


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("solver", ["pruned", "large"])
def test_reported_bounds_hold_against_brute_force(solver, seed):
    mdp = make_random_mdp(seed, 4, 2, 2 + seed % 2, max_outcome_count=2)
    if solver == "large":
        front = solve_as_large_model(mdp, max_length=4)
    else:
        config = SolverConfig(comparison_budget=300, min_pruned_set_size=0, min_set_size=3)
        front = build_front(create_planner(mdp, 0, config, max_length=4), None)
    assert_bounds_hold(front, compute_episodic_front(mdp, 0, 4))
    assert front.convex_gap < 1e-4


@pytest.mark.parametrize("seed", range(8))
def test_stationary_bounds_hold_when_the_search_is_cut_short(seed):
    mdp = make_random_mdp(seed, 7, max_outcome_count=2)
    config = SolverConfig(local_search_budget=40)
    front = build_front(create_planner(mdp, 0, config, stationary=True, max_length=8), None)
    assert_bounds_hold(front, list(enumerate_stationary_returns(mdp, 0, 8)))


@pytest.mark.parametrize("seed", range(8))
def test_stationary_gain_front_admits_that_it_lacks_non_convex_points(seed):
    mdp = make_random_mdp(seed, 6, max_outcome_count=1 + seed % 2, termination_probability=0)
    front = pg.StationaryLearner.from_table(mdp, 0, continuing=True).front()
    assert_bounds_hold(front, [compute_gain(mdp, t, 0) for t in enumerate_policy_tables(mdp)])
    assert front.convex_gap == 0


def test_non_convex_point_behind_many_steps_of_a_cyclic_model():
    mdp = {
        state: {
            "first": [(1, "end", (10, 0), True)],
            "second": [(1, "end", (0, 10), True)],
            "back": [(1, max(state - 1, 0), (-1, -1), False)],
            "advance": [(1, state + 1, (0, 0), False)],
        }
        for state in range(40)
    }
    mdp[40] = {"draw": [(0.5, "end", (3, 3), True), (0.5, "end", (5, 5), True)]}
    front = pg.NonStationaryLearner.from_table(mdp, 0).front()
    assert front.values.tolist() == [[0, 10], [4, 4], [10, 0]]
    assert front.tolerance == 0


def test_large_model_gets_points_between_distant_vertices():
    mdp = {0: {0: [(0.5, 0, (2, 0), False), (0.5, 0, (0, 0), False)], 1: [(1, 0, (0, 1), False)]}}
    front = solve_as_large_model(mdp, max_length=100)
    assert front.values[:, 0] == pytest.approx([0, 20, 40, 60, 80, 100])
    assert (front.convex_gap, front.tolerance) == (0, pytest.approx(0.1))


def test_ten_objectives():
    arrays = make_random_arrays(10, "long-run average", objective_count=10)
    front = pg.NonStationaryLearner.from_arrays(**arrays, continuing=True).front()
    mdp = convert_to_table(arrays)
    optima = [solve_occupancy_lp(mdp, weights, continuing=True) for weights in np.eye(10)]
    assert front.values.max(axis=0) == pytest.approx(optima)
    assert front.convex_gap > 0
