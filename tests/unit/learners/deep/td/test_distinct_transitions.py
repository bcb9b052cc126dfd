"""Counting the distinct transitions of a replay buffer."""

from collections import Counter

import numpy as np

from policygraph.learners.deep.td.distinct_transitions import DistinctTransitions, count_transitions
from policygraph.learners.deep.td.replay import ReplayBuffer, Transition


def fill_buffer(steps, capacity=10_000):
    """Add a row for each (state, action, reward, next state). State -1 is terminal."""
    buffer = ReplayBuffer(capacity)
    for state, action, reward, next_state in steps:
        observation, next_observation = np.array([[state], [next_state]], float)
        rewards = np.array([reward], float)
        buffer.add(
            Transition(observation, action, rewards, next_observation, next_state < 0, state)
        )
    return buffer


def count_paths(steps, sample_count=100):
    distinct = DistinctTransitions(fill_buffer(steps), action_count=2)
    rng = np.random.default_rng(0)
    return Counter(tuple(distinct.select_uncertain_path(rng)) for _ in range(sample_count))


def test_weights_keep_outcome_frequencies_and_rewards_are_averaged():
    steps = [(0, 0, 0, 1)] * 27 + [(0, 0, 10, 1)] * 3 + [(0, 0, 5, 2)] * 2 + [(0, 1, 1, 1)] * 3
    distinct = DistinctTransitions(fill_buffer(steps), action_count=2)
    order = np.argsort(distinct.rows)
    assert distinct.rows[order].tolist() == [0, 30, 32]
    np.testing.assert_allclose(distinct.compute_weights()[order], [15, 1, 3])
    np.testing.assert_allclose(distinct.rewards[order], [[1], [5], [1]])


def test_counting_requires_few_recurring_transitions():
    steps = [(0, action, 0, 1) for action in range(3)]
    assert count_transitions(fill_buffer(steps * 2), 3, max_count=3, can_cluster=True)
    assert not count_transitions(fill_buffer(steps * 2), 3, max_count=2, can_cluster=True)
    assert not count_transitions(fill_buffer(steps), 3, max_count=3, can_cluster=True)


def test_overwritten_start_states_give_empty_path():
    buffer = fill_buffer([(0, 0, 0, 1), (1, 0, 0, 1), (1, 0, 0, 1)], capacity=2)
    distinct = DistinctTransitions(buffer, action_count=2)
    assert distinct.counts.tolist() == [2]
    assert distinct.select_uncertain_path(np.random.default_rng(0)) == []


def test_keys_identify_actions_across_counts():
    steps = [(1, 1, 0, 2), (0, 0, 0, 1), (1, 0, 0, 2)]
    keys = DistinctTransitions(fill_buffer(steps[:1]), action_count=2).get_tried_keys()
    distinct = DistinctTransitions(fill_buffer(steps), action_count=2)
    next_actions = distinct.find_next_actions(keys)[np.argsort(distinct.rows)]
    assert next_actions.tolist() == [[0, 0], [0, 1], [0, 0]]


def test_path_takes_reliable_action_to_untried_action():
    steps = [(0, 0, 0, 1), (0, 0, 0, -1), (0, 1, 0, 1), (1, 0, 0, -1)] * 200
    assert count_paths(steps, sample_count=3) == {(1, 1): 3}


def test_exploration_prefers_uncertain_mean_to_fewer_visits():
    steps = [(0, 0, 1, -1)] * 50 + [(0, 1, 0, -1)] * 180 + [(0, 1, 5, -1)] * 20
    assert count_paths(steps)[1,] > 90
