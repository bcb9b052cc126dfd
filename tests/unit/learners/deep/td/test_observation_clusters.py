"""Clustering observations whose true states are known."""

import numpy as np
import pytest
import torch

from policygraph.learners.deep.td.observation_clusters import (
    ObservationQuantizer,
    cluster_observations,
)
from policygraph.learners.deep.td.replay import ReplayBuffer, Transition

STATE_COUNT = 5


def record_walks(
    observe, get_reward=lambda observation, rng: -0.1, is_reversed=lambda observation, rng: False
):
    """Return a buffer of random walks on a chain, and the state of each row.

    Args:
        observe: Maps a state, a random number that is fixed for the episode, and a generator.
        get_reward: Maps an observation and a generator.
        is_reversed: Maps the same to whether the action moves the other way.
    """
    rng = np.random.default_rng(0)
    buffer = ReplayBuffer(10_000)
    states = []
    for _ in range(100):
        state = 0
        context = rng.uniform(-1, 1)
        observation = np.array(observe(state, context, rng), float)
        for step in range(8):
            states.append(state)
            action = int(rng.integers(2))
            state = np.clip(
                state + 2 * (action ^ is_reversed(observation, rng)) - 1, 0, STATE_COUNT - 1
            )
            next_observation = np.array(observe(state, context, rng), float)
            reward = np.array([get_reward(observation, rng), 0.3])
            buffer.add(Transition(observation, action, reward, next_observation, False, step))
            observation = next_observation
    return buffer, np.array(states)


def observe_with_distractor(state, context, rng):
    return [state, rng.uniform(-100, 100)]


@pytest.mark.parametrize(
    "observe",
    [
        lambda state, context, rng: [rng.normal(state, 0.05), rng.normal(0, 0.05)],
        lambda state, context, rng: [1e-3 * (state + rng.uniform(-0.2, 0.2)), 7],
        lambda state, context, rng: rng.normal(np.sin(state * np.arange(1, 9)), 0.05),
        observe_with_distractor,
    ],
    ids=["gaussian", "uniform", "embedding", "distractor"],
)
def test_quantizer_recovers_states(observe):
    buffer, states = record_walks(observe)
    observations = torch.tensor(buffer.get_column("observation"))
    quantizer = ObservationQuantizer(observations.shape[1])
    quantizer.set_clusters(cluster_observations(buffer))
    prototypes, labels, counts = np.unique(
        quantizer(observations).numpy(), axis=0, return_inverse=True, return_counts=True
    )
    assert len(set(zip(labels, states, strict=True))) == len(prototypes)
    assert np.sort(counts)[-STATE_COUNT:].sum() > 0.95 * len(states)
    quantizer.set_clusters(None)
    assert torch.equal(quantizer(observations), observations)


def test_noiseless_observations_are_not_clustered():
    buffer, _ = record_walks(lambda state, context, rng: [state])
    assert cluster_observations(buffer) is None


def test_persistent_component_is_not_noise():
    buffer, _ = record_walks(lambda state, context, rng: [rng.normal(state, 0.05), context])
    assert cluster_observations(buffer) is None


def test_component_that_predicts_reward_is_not_noise():
    buffer, _ = record_walks(observe_with_distractor, lambda observation, _: observation[1] > 0)
    assert cluster_observations(buffer) is None


def test_random_rewards_do_not_prevent_clustering():
    buffer, _ = record_walks(observe_with_distractor, lambda _, rng: rng.normal())
    assert len(cluster_observations(buffer).centers) == STATE_COUNT


def test_component_that_predicts_next_state_is_not_noise():
    buffer, _ = record_walks(observe_with_distractor, is_reversed=lambda row, _: row[1] > 60)
    assert cluster_observations(buffer) is None


def test_random_transitions_do_not_prevent_clustering():
    buffer, _ = record_walks(observe_with_distractor, is_reversed=lambda _, rng: rng.random() < 0.1)
    assert len(cluster_observations(buffer).centers) == STATE_COUNT
