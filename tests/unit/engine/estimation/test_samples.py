"""Sample rows, their folds, and the tests for dependence on the step index and the history."""

import numpy as np
import pytest

from policygraph.engine.estimation.config import EstimationConfig
from policygraph.engine.estimation.independence import has_hidden_state, number_groups
from policygraph.engine.estimation.samples import Samples, assign_held_out
from policygraph.engine.estimation.time_dependence import (
    TimeStructure,
    find_episode_length,
    find_phase_starts,
    remove_fixed_ending,
)
from tests.support.counts import make_counts

CONFIG = EstimationConfig()
SEEDS = [0, 1, 2]


def make_samples(steps, rewards=0.0, state_actions=0, terminated=False):
    count = len(steps)
    reward = np.broadcast_to(rewards, count).astype(float)[:, None]
    return Samples(
        state_action=np.broadcast_to(state_actions, count).copy(),
        next_state=np.zeros(count, int),
        terminated=np.broadcast_to(terminated, count).copy(),
        step=np.asarray(steps),
        position=np.arange(count),
        weight=np.ones(count),
        reward=reward,
        squared_deviations=np.zeros_like(reward),
    )


@pytest.mark.parametrize("factor", [1, 1000])
def test_groups_are_numbered_in_key_order(factor):
    groups, group_count = number_groups(factor * np.array([7, 2, 7, 4]))
    assert (groups.tolist(), group_count) == ([2, 0, 2, 1], 3)


def test_first_sample_of_pair_trains_and_second_is_held_out():
    samples = make_samples(range(5), state_actions=[0, 1, 0, 2, 1])
    assert assign_held_out(samples, 0.125, (0, 0)).tolist() == [False, False, True, False, True]


def test_validation_range_is_held_out_with_fraction_of_rest():
    is_held_out = assign_held_out(make_samples(range(1000)), 0.125, (800, 1000))
    assert is_held_out[800:].all()
    assert is_held_out[:800].sum() == pytest.approx(100, abs=2)


def test_held_out_samples_do_not_follow_period_of_task():
    is_held_out = assign_held_out(make_samples(range(8000)), 0.125, (0, 0))
    assert is_held_out.reshape(-1, 8).mean(axis=0) == pytest.approx(0.125, abs=0.01)


def test_varying_groups_differ_in_reward_or_termination():
    groups = np.array([0, 0, 1, 1, 2, 2])
    samples = make_samples(range(6), [1, 1, 1, 2, 1, 1], groups, [0, 0, 0, 0, 0, 1])
    assert samples.find_varying_groups(groups, 3).tolist() == [False, True, True]


def test_phase_of_unknown_step_is_negative():
    phases = TimeStructure((0, 3)).get_phases(np.array([-1, 0, 2, 3, 9]))
    assert phases.tolist() == [-1, 0, 0, 1, 1]


@pytest.mark.parametrize("seed", SEEDS)
def test_reward_change_starts_phase(seed):
    steps = np.tile(np.arange(20), 100)
    rewards = np.random.default_rng(seed).normal(2.0 * (steps >= 13))
    assert find_phase_starts(make_samples(steps, rewards), CONFIG) == (0, 13)


@pytest.mark.parametrize("seed", SEEDS)
def test_rare_large_reward_is_not_dependence_on_step(seed):
    steps = np.tile(np.arange(20), 100)
    rewards = -1000.0 * (np.random.default_rng(seed).random(len(steps)) < 0.003)
    assert find_phase_starts(make_samples(steps, rewards), CONFIG) == (0,)


def test_deterministic_function_of_step_gets_phase_per_step():
    steps = np.tile(np.arange(6), 100)
    assert find_phase_starts(make_samples(steps, steps**2), CONFIG) == tuple(range(6))


@pytest.mark.parametrize(("episode_count", "expected"), [(2, None), (30, 5)])
def test_fixed_ending_needs_enough_episodes(episode_count, expected):
    steps = np.tile(np.arange(5), episode_count)
    assert find_episode_length(make_samples(steps, terminated=steps == 4), 5) == expected


def test_fixed_ending_is_removed_only_where_step_caused_it():
    # Pair 1 terminates at every step, and pair 0 only at the last one.
    samples = make_samples([0, 1, 0, 0, 1], 0, [0, 0, 1, 0, 1], [False, True, True, False, True])
    assert remove_fixed_ending(samples, 2).terminated.tolist() == [False, False, True, False, True]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("effect", [0, 1])
def test_hidden_state_is_dependence_on_previous_action(seed, effect):
    rng = np.random.default_rng(seed)
    steps = np.tile(np.arange(10), 200)
    actions = rng.integers(2, size=len(steps))
    samples = make_samples(steps, rng.normal(effect * np.roll(actions, 1)), actions)
    is_detected = has_hidden_state(
        samples, np.zeros_like(steps), np.zeros(2, int), np.arange(2), CONFIG.test_level
    )
    assert is_detected == bool(effect)


def test_unlogged_samples_keep_their_own_moments():
    counts = make_counts([])
    for reward in (1.0, 5.0):
        counts.record_transition(0, 0, [reward, 0.0], 0, False, weight=2)
    counts.record_transition(0, 0, [9.0, 0.0], 0, False, step=0)
    samples = Samples.from_counts(counts)
    assert samples.weight.tolist() == [4, 1]
    assert samples.reward[:, 0] == pytest.approx([3, 9])
    assert samples.squared_deviations[:, 0] == pytest.approx([16, 0])
