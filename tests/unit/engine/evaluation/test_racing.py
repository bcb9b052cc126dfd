"""Ranking, sample splitting and the staged race, on simulated returns."""

import json
from functools import partial

import numpy as np
import pytest

from policygraph.engine.evaluation.candidate import Candidate, RaceContext, RacingConfig
from policygraph.engine.evaluation.racing import plan_episodes, rank_candidates, select_front
from policygraph.engine.evaluation.staged_race import StagedRace

CONFIG = RacingConfig()
rank = partial(rank_candidates, config=CONFIG, is_stochastic=True)


def make_candidate(name, selection, validation=(), context=None):
    candidate = Candidate(name, 2, context or RaceContext(CONFIG))
    rng = np.random.default_rng(0)
    for is_held_out, returns in [(False, selection), (True, validation)]:
        for episode_return in returns:
            assignment = candidate.assign_episode(rng, is_held_out=is_held_out)
            candidate.record_return(assignment, np.array(episode_return, float), 1)
    return candidate


def list_names(candidates):
    return [candidate.policy for candidate in candidates]


@pytest.mark.parametrize(
    ("pair_count", "front", "challengers"), [(20, ["constant"], ["noisy"]), (2_000, ["noisy"], [])]
)
def test_advantage_counts_only_beyond_sampling_error(pair_count, front, challengers):
    constant = make_candidate("constant", [[1, 0]] * 2 * pair_count)
    noisy = make_candidate("noisy", [[-2, 0], [5, 0]] * pair_count)
    dominated = make_candidate("dominated", [[0, 0]] * 2 * pair_count)
    ranking = rank([constant, noisy, dominated])
    assert list_names(ranking.front) == front
    assert list_names(ranking.challengers) == challengers


def test_selection_sample_selects_and_validation_sample_promises():
    lucky = make_candidate("lucky", [[9, 0]] * 30, [[1, 0], [3, 0]] * 8)
    unlucky = make_candidate("unlucky", [[4, 0]] * 30, [[7, 0]] * 16)
    unvalidated = make_candidate("unvalidated", [[20, 0]] * 30, [[20, 0]])
    (selected,) = select_front([lucky, unlucky, unvalidated], rank, is_stochastic=True)
    estimate = selected.estimate_return()
    assert (selected.policy, estimate.episode_count) == ("lucky", 16)
    assert estimate.value == pytest.approx([2, 0])


def test_unvalidated_leader_is_run_first_and_held_out():
    validated = make_candidate("validated", [[1, 5]] * 30, [[1, 5]] * 30)
    leader = make_candidate("leader", [[5, 1]] * 30, [[5, 1]])
    rng = np.random.default_rng(0)
    plan = plan_episodes(rank([validated, leader]), 100, rng, CONFIG, is_stochastic=True)
    assert list_names(plan[-8:]) == ["leader"] * 8
    assert leader.is_validation_due
    assert not validated.is_validation_due


def test_seeds_are_common_to_candidates_and_distinct_between_samples():
    context = RaceContext(CONFIG)
    rng = np.random.default_rng(0)
    seeds = [
        [candidate.assign_episode(rng, is_held_out=flag).reset_seed for flag in [False, True] * 3]
        for candidate in (Candidate(name, 2, context) for name in "ab")
    ]
    assert seeds[0] == seeds[1]
    assert len(set(seeds[0])) == 6


def test_interval_allows_for_loss_that_only_another_candidate_had():
    context = RaceContext(CONFIG)
    make_candidate("other", [[-100, 0]], context=context)
    candidate = make_candidate("lucky", [[0, 1], [0, 2]] * 10, [[0, 1], [0, 2]] * 5, context)
    estimate = candidate.estimate_return()
    assert (estimate.low[0], estimate.high[0]) == pytest.approx((-100 * 3 / 30, 0))


def run_staged_race(true_values, rng):
    race = StagedRace()
    race.candidates = [Candidate(value, 2, race.context) for value in true_values]

    def run_episodes(candidates, is_held_out):
        for candidate in candidates:
            assignment = candidate.assign_episode(rng, is_held_out=is_held_out)
            # Three quarters of the variance follow from the seed, and so are common.
            common_noise = np.random.default_rng(assignment.reset_seed).normal(0, 0.866, 2)
            episode_return = candidate.policy + common_noise + rng.normal(0, 0.5, 2)
            candidate.record_return(assignment, episode_return, 1)

    run_episodes(race.candidates, False)
    for _ in range(8):
        run_episodes(race.plan_selection(10, rng), False)
    finalists = race.select_finalists(200)
    for _ in range(20):
        run_episodes(race.plan_validation(finalists), True)
    return race.select_front()


def test_best_promise_among_equal_policies_has_no_winners_curse():
    rng = np.random.default_rng(0)
    fronts = [run_staged_race(np.zeros((12, 2)), rng) for _ in range(60)]
    promises = [max(c.estimate_return().value[0] for c in front) for front in fronts]
    selection_means = [max(c.selection.mean[0] for c in front) for front in fronts]
    # The standard error of both means is about 0.03.
    assert np.mean(promises) < 0.1
    assert np.mean(selection_means) > 0.15


@pytest.mark.parametrize(
    ("step_count", "expected_counts"), [(1, [0, 0, 0]), (5, [2, 2, 0]), (100, [4, 4, 2])]
)
def test_screening_gives_dominated_candidates_equal_samples(step_count, expected_counts):
    race = StagedRace()
    race.candidates = [
        make_candidate("leader", [[2, 2]], context=race.context),
        make_candidate("dominated", [[1, 1]], context=race.context),
        make_candidate("incumbent", [[0, 3]] * 3, context=race.context),
    ]
    episodes = race.plan_screening(step_count)
    assert [episodes.count(candidate) for candidate in race.candidates] == expected_counts


@pytest.mark.parametrize(
    ("common_noise", "own_noise", "step_count", "expected_count"),
    [(100, 0, 100, 10), (0, 3, 100_000, 10), (0, 3, 60, 3), (0, 0, 10, 2)],
)
def test_finalists_are_limited_by_noise_that_they_do_not_share(
    common_noise, own_noise, step_count, expected_count
):
    race = StagedRace()
    signs = np.array([[1], [-1]] * 3)
    for index in range(10):
        noise = signs * (common_noise + own_noise * (-1) ** index)
        returns = 1_000 + np.array([index, -index]) + noise
        original = make_candidate(index, returns, context=race.context)
        restored = Candidate(index, 2, race.context)
        restored.load_state_dict(json.loads(json.dumps(original.state_dict())))
        race.candidates.append(restored)
    names = list_names(race.select_finalists(step_count))
    assert len(names) == expected_count
    assert {0, 9} <= set(names)
