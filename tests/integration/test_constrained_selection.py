"""`select` against the optimum of the constrained MDP."""

import numpy as np
import pytest

import policygraph as pg
from tests.support import storm
from tests.support.assertions import assert_mean_return
from tests.support.environments import TableEnv, apply_time_limit
from tests.support.known_models import (
    CRITERIA,
    convert_to_table,
    make_random_arrays,
    solve_as_large_model,
    solve_occupancy_lp,
)
from tests.support.mdps import make_deterministic_mdp, make_random_mdp
from tests.support.oracles import enumerate_stationary_returns
from tests.support.rollouts import run_continuing

SHORT_CRITERIA = CRITERIA | {"finite horizon": {"max_length": 10}}
CHOICE_MDP = make_deterministic_mdp(
    {0: [(1, (10, 0), True), (1, (0, 10), True), (1, (2, 3), True)]}
)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("objective_count", [2, 3])
def test_selection_is_near_the_optimum_and_a_mixture_attains_it(objective_count, criterion):
    task_fields = SHORT_CRITERIA[criterion]
    mdp = convert_to_table(make_random_arrays(60, criterion, 1, objective_count))
    front = solve_as_large_model(mdp, **task_fields)
    floors = [None, *np.quantile(front.values[:, 1:], 0.55, axis=0) + 1e-3]
    optimum = solve_occupancy_lp(mdp, np.eye(objective_count)[0], floors, **task_fields)
    policy = front.select(at_least=floors)
    mixture = front.select(at_least=floors, allow_mixture=True)
    assert (policy.value[1:] >= floors[1:]).all()
    assert (mixture.value[1:] >= floors[1:]).all()
    assert policy.value[0] <= optimum + 1e-6
    if criterion != "total reward":
        assert optimum - policy.value[0] <= (objective_count - 1) * 0.01 * np.ptp(
            front.values[:, 0]
        )
    assert mixture.value[0] == pytest.approx(optimum, rel=1e-6)
    weights = np.arange(1.0, objective_count + 1)
    optimum = solve_occupancy_lp(mdp, weights, **task_fields)
    assert front.select(weights=weights).value @ weights == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_branching_finds_the_best_table_of_short_episodes(seed):
    mdp = make_random_mdp(seed, 8, 2, 3, max_outcome_count=3, reward_signs="negative")
    values = np.array(list(enumerate_stationary_returns(mdp, 0, None)))
    floors = np.quantile(values[:, 1:], 0.5, axis=0) - 1e-6
    expected = values[(values[:, 1:] >= floors).all(axis=1), 0].max()
    policy = solve_as_large_model(mdp).select(at_least=[None, *floors])
    assert policy.value[0] == pytest.approx(expected, abs=0.02)


def test_policy_between_two_vertices_is_found_and_runs():
    mdp = {0: {0: [(0.5, 0, (2, 0), False), (0.5, 0, (0, 0), False)], 1: [(1, 0, (0, 1), False)]}}
    policy = solve_as_large_model(mdp, max_length=100).select(at_least=[None, 33])
    assert policy.value == pytest.approx([67, 33])
    assert_mean_return(policy, apply_time_limit(TableEnv(mdp), 100), [67, 33], 50)


@pytest.mark.parametrize("seed", range(4))
def test_stationary_search_is_near_the_best_table(seed):
    mdp = make_random_mdp(seed, 9, max_outcome_count=3, termination_probability=0)
    values = np.array(list(enumerate_stationary_returns(mdp, 0, 10)))
    floor = np.quantile(values[:, 1], 0.8) - 1e-9
    front = solve_as_large_model(mdp, stationary=True, max_length=10)
    policy = front.select(at_least=[None, floor])
    assert all(len(actions) == 1 for actions in policy.actions().values())
    assert policy.value[0] == pytest.approx(values[values[:, 1] >= floor, 0].max(), abs=0.1)


def test_mixture_draws_one_policy_for_each_episode(tmp_path):
    front = pg.NonStationaryLearner.from_table(CHOICE_MDP, 0).front()
    assert front.select(at_least=[None, 3]).value.tolist() == [2, 3]
    assert front.select(at_least=[None, 10], allow_mixture=True) == front[0]
    mixture = front.select(at_least=[None, 3], allow_mixture=True)
    assert mixture.value == pytest.approx([7, 3])
    mixture.seed(0)
    assert_mean_return(mixture, TableEnv(CHOICE_MDP), [7, 3], 400)
    first, second = (pg.evaluate(mixture, TableEnv(CHOICE_MDP)) for _ in range(2))
    assert first.kept
    assert first.realized.tolist() == second.realized.tolist()
    assert mixture.to_frame().sort_values("action").visits.tolist() == pytest.approx([0.7, 0.3])
    mixture.to_drn(tmp_path / "mixture.drn")
    chain = storm.read_model(tmp_path / "mixture.drn")
    assert storm.compute_value(chain, 2, 'F "end"') == pytest.approx([7, 3])
    with pytest.raises(pg.SelectionError):
        front.select(at_least=[6, 6], allow_mixture=True)


def test_mixture_of_listed_and_solved_policies_has_entries():
    mdp = convert_to_table(make_random_arrays(8, "finite horizon"))
    front = pg.NonStationaryLearner.from_table(mdp, 0, max_length=6).front()
    mixture = front.select(at_least=[None, front.values[:, 1].mean()], allow_mixture=True)
    entries, entry_ids = mixture.get_initial_entries()
    value = mixture.get_initial_probabilities() @ entries.value[entry_ids]
    assert value == pytest.approx(mixture.value)


def test_floor_on_a_gain_is_met_by_a_swirl(tmp_path):
    env = pg.envs.Machine()
    front = pg.NonStationaryLearner(env, continuing=True, seed=0).learn(500).front()
    swirl = front.select(at_least={"upkeep": -3.5})
    # It lies between the cycles with gains (3, -4/3) and (17/3, -11/3).
    assert swirl.value == pytest.approx([3 + 8 / 3 * 13 / 14, -3.5])
    assert run_continuing(swirl, env, 5000)[0] == pytest.approx(swirl.value, rel=0.01)
    swirl.to_drn(tmp_path / "swirl.drn")
    chain = storm.read_model(tmp_path / "swirl.drn")
    assert storm.compute_value(chain, 2, "LRA") == pytest.approx(swirl.value, rel=1e-4)


@pytest.mark.parametrize("is_large", [False, True])
def test_swirl_after_a_random_choice_of_end_component(is_large):
    mdp = make_deterministic_mdp({1: [(1, (8, 0)), (1, (0, 8))], 2: [(2, (4, 4)), (2, (4, 4))]})
    mdp[0] = {0: [(0.5, 1, (0, 0), False), (0.5, 2, (0, 0), False)], 1: [(1, 0, (0, 0), False)]}
    if is_large:
        front = solve_as_large_model(mdp, continuing=True)
    else:
        front = pg.NonStationaryLearner.from_table(mdp, 0, continuing=True).front()
    swirl = front.select(at_least=[None, 3])
    assert swirl.value == pytest.approx([5, 3])
    assert swirl.mean_over_runs
    env = TableEnv(mdp)
    gains = {tuple(run_continuing(swirl, env, 1000)[0].round()) for _ in range(10)}
    assert gains == {(6, 2), (4, 4)}
