import numpy as np
import pytest

from policygraph.engine.solvers.base import Problem
from policygraph.engine.solvers.config import DEFAULT_CONFIG
from policygraph.engine.solvers.constrained import Constraint, DirectedSearch, generate_columns
from policygraph.engine.solvers.scalarized import topological
from policygraph.engine.solvers.scalarized.base import WarmStart
from policygraph.mdp.action_table import ActionTable
from tests.support.known_models import (
    CRITERIA,
    convert_to_table,
    create_planner,
    make_random_arrays,
    solve_occupancy_lp,
)
from tests.support.mdps import make_deterministic_mdp, make_random_mdp

# In state 0, action 0 retries until it succeeds, action 1 pays to leave, and action 2 idles.
RETRY_MDP = {
    0: {
        0: [(0.75, 1, (-1, 0), False), (0.25, 2, (-1, 0), True)],
        1: [(1, 2, (-1, -6), True)],
        2: [(1, 1, (0, 0), False)],
    },
    1: {0: [(1, 0, (0, 0), False)]},
}


def create_solver(mdp, **task_fields):
    planner = create_planner(mdp, **task_fields)
    problem = Problem(
        planner.get_cache().analysis,
        planner.get_start_distribution(None),
        planner.task,
        planner.horizon,
        planner.settings,
        is_average_reward=planner.task.continuing,
    )
    return problem.scalarized_solver


def solve(solver, weights):
    weights = np.array(weights, float)
    return solver.solve(weights, np.full(len(weights), -np.inf))


@pytest.mark.parametrize(
    ("task_fields", "weights", "value", "length"),
    [
        ({}, [1, 1], [-4, 0], 7),
        ({}, [9, 1], [-1, -6], 1),
        ({}, [0, 1], [-4, 0], 7),
        ({"gamma": 0.5}, [1, 1], [0, 0], np.inf),
        ({"max_length": 3}, [1, 1], [0, 0], 3),
    ],
)
def test_zero_reward_cycle_counts_only_where_its_return_is_defined(
    task_fields, weights, value, length
):
    result = solve(create_solver(RETRY_MDP, **task_fields), [weights])
    assert result.optima == pytest.approx([np.dot(weights, value)], abs=1e-9)
    assert result.policies[0].value == pytest.approx(value)
    assert result.policies[0].length == pytest.approx(length)


def test_backward_induction_depends_on_the_remaining_steps():
    mdp = make_deterministic_mdp({0: [(0, (1,)), (1, (3,), True)]})
    (policy,) = solve(create_solver(mdp, max_length=4), [[1]]).policies
    assert policy.value.tolist() == [6]
    assert policy.table.build_actions()[:, 0].tolist() == [1, 0, 0, 0]


def test_gain_of_a_multichain_model():
    mdp = {
        0: {0: [(0.25, 1, (0, 0), False), (0.75, 2, (0, 0), False)], 1: [(1, 0, (2, 2), False)]},
        1: {0: [(1, 1, (8, 0), False)]},
        2: {0: [(1, 3, (0, 6), False)], 1: [(1, 2, (1, 0), False)]},
        3: {0: [(1, 2, (0, 2), False)]},
    }
    result = solve(create_solver(mdp, continuing=True), [[1, 0], [0, 1]])
    assert result.optima == pytest.approx([2.75, 3])
    np.testing.assert_allclose(result.values, [[2.75, 0], [2, 3]], atol=1e-12)


def test_improper_table_has_no_value():
    solver = create_solver(RETRY_MDP)
    (policy,) = solver.evaluate([ActionTable(solver.mdp, np.array([[2, 0, -1]], np.int8))])
    assert np.isnan(policy.value).all()


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize(
    "task_fields", [{}, {"gamma": 0.99}, {"max_length": 12}, {"continuing": True}], ids=str
)
def test_optima_match_a_linear_program(task_fields, seed):
    is_total_reward = not task_fields
    mdp = make_random_mdp(
        seed,
        state_count=30,
        max_outcome_count=1 + seed % 3,
        termination_probability=0.1 if is_total_reward else 0.02 * (seed % 2),
        reward_signs="ties" if seed % 2 else "positive",
        reward_unit=-1,
    )
    if seed % 5 == 0:
        # Steps lead only forward or within groups of three, so there are many components.
        for state, outcomes_by_action in mdp.items():
            for outcomes in outcomes_by_action.values():
                outcomes[:] = [(p, max(t, state // 3 * 3 + t % 3), r, e) for p, t, r, e in outcomes]
    weights = [[1, 0], [0, 1], [0.3, 0.7]]
    expected = [solve_occupancy_lp(mdp, row, **task_fields) for row in weights]
    solver = create_solver(mdp, **task_fields)
    assert solver.is_feasible == (expected[0] is not None)
    if solver.is_feasible:
        result = solve(solver, weights)
        assert result.optima == pytest.approx(expected, abs=1e-6)
        assert (weights @ result.values.T).max(axis=1) == pytest.approx(expected, abs=1e-6)


def test_long_corridor_is_solved_in_blocks(monkeypatch):
    monkeypatch.setattr(topological, "_MIN_BLOCK_SIZE", 20)
    mdp = make_deterministic_mdp(
        {s: [(s + 1, (-1,), s == 299), (min(s + 2, 300), (-1.5,), s >= 298)] for s in range(300)}
    )
    assert solve(create_solver(mdp), [[1]]).optima == pytest.approx([-225])


@pytest.mark.parametrize("criterion", CRITERIA)
def test_switch_effects_predict_single_switches(criterion):
    mdp = convert_to_table(make_random_arrays(200, criterion))
    solver = create_solver(mdp, **CRITERIA[criterion])
    (policy,) = solve(solver, [[1, 1]]).policies
    rows, state_actions, deltas = solver.compute_switch_effects(policy.table)
    index = np.argsort(abs(deltas[:, 0]))[-len(deltas) // 4]
    ranks = policy.table.ranks.copy()
    state_action = state_actions[index]
    ranks[rows[index], solver.mdp.state[state_action]] = solver.mdp.action_rank[state_action]
    (switched,) = solver.evaluate([ActionTable(solver.mdp, ranks)])
    assert switched.value - policy.value == pytest.approx(deltas[index], rel=0.3)


def test_warm_start_interpolates_and_outlives_one_model_version():
    warm_start = WarmStart()
    warm_start.record(np.array([[2.0, 0], [0, 1]]), np.array([[8.0, 12.0]]))
    warm_start.begin_model_version()
    assert warm_start.guess_values(np.array([[3.0, 1]]), 2).ravel() == pytest.approx([24, 0])
    warm_start.record(np.array([[1.0, 1]]), np.array([[10.0]]))
    warm_start.begin_model_version()
    assert warm_start.guess_values(np.array([[1.0, 0]]), 1).ravel() == pytest.approx([5])


@pytest.mark.parametrize(
    ("first_rank", "expected_mask"),
    [(0, [True, False, True, True]), (1, [False, True, False, True])],
)
def test_route_keeps_own_exits_and_inner_pairs_of_final_components(first_rank, expected_mask):
    mdp = make_deterministic_mdp({0: [(0, (1, 0)), (1, (0, 0)), (0, (2, -1))], 1: [(1, (0, 1))]})
    solver = create_solver(mdp, continuing=True)
    table = ActionTable(solver.mdp, np.array([[first_rank, 0]]))
    assert solver.restrict_to_route(table).tolist() == expected_mask


def test_directed_search_continues_from_each_improvement():
    # Switching a state has no effect until the policy reaches it, so each step finds one more.
    mdp = make_deterministic_mdp(
        {state: [(9, (1, 0), True), (state + 1, (1, 0))] for state in range(8)}
        | {8: [(9, (1, 0), True)]}
    )
    solver = create_solver(mdp)
    constraint = Constraint(objective=np.array([1.0, 0.0]), floors=np.array([-np.inf, 0.0]))
    columns, optimum = generate_columns(solver, [], constraint, max_gap=0, max_step_count=5)
    search = DirectedSearch(solver, constraint, columns, optimum, DEFAULT_CONFIG)
    ranks = np.where(solver.mdp.action_count > 0, 0, -1)[None]
    search.consider(solver.evaluate([ActionTable(solver.mdp, ranks)]))
    assert search.best.value.tolist() == [1, 0]
    search.improve_best()
    assert search.best.value.tolist() == [9, 0]
