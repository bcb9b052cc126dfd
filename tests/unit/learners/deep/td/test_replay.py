"""Multi-step batches and paths of the replay buffer, and sampling over states."""

import numpy as np
import pytest
import torch

from policygraph.learners.deep.td import replay
from policygraph.learners.deep.td.exploration import RareStateSampler
from policygraph.learners.deep.td.replay import ReplayBuffer, Transition

CPU = torch.device("cpu")


def fill_buffer(steps, *, capacity=100, terminal_rows=()):
    """Row i has the observation i, the action i and the reward 10 ** i."""
    buffer = ReplayBuffer(capacity)
    for row, step in enumerate(steps):
        observation = np.array([float(row)])
        reward = np.array([10.0**row])
        buffer.add(
            Transition(observation, row, reward, observation + 1, row in terminal_rows, step)
        )
    return buffer


def test_sequences_stop_at_episode_ends_and_at_the_newest_row():
    buffer = fill_buffer([0, 1, 2, 3, 0, 1], terminal_rows=[3])
    batch = buffer.get_batch(np.array([0, 2, 4, 0]), 0.5, CPU, np.array([3, 3, 3, 1]))
    assert batch.rewards.ravel().tolist() == [31, 600, 60_000, 1]
    assert batch.next_observations.ravel().tolist() == [3, 4, 6, 1]
    assert batch.discounts.tolist() == [0.125, 0, 0.25, 0.5]
    assert batch.durations.tolist() == [1.75, 1.5, 1.5, 1]


def test_full_buffer_overwrites_the_oldest_rows():
    buffer = fill_buffer([0, 1, 2, 3, 0, 1], capacity=4)
    assert buffer.get_column("action").tolist() == [4, 5, 2, 3]
    assert buffer.get_batch(np.array([1]), 1.0, CPU, 3).rewards.item() == 100_000
    assert buffer.get_path(1).tolist() == [4]
    assert buffer.get_path(3).tolist() == []


def test_capacity_respects_the_byte_limit(monkeypatch):
    monkeypatch.setattr(replay, "MAX_BUFFER_BYTES", 100)
    assert len(fill_buffer(range(10))) == 3


def test_rows_before_the_first_mask_allow_every_action():
    buffer = fill_buffer([0])
    buffer.add(Transition(np.ones(1), 0, np.ones(1), np.ones(1), False, 1, np.array([False, True])))
    assert buffer.get_batch(np.arange(2), 1.0, CPU).next_masks.tolist() == [[1, 1], [0, 1]]


def test_rare_state_is_sampled_as_often_as_a_common_one():
    buffer = ReplayBuffer(100)
    for value in [0.0] * 99 + [1.0]:
        buffer.add(Transition(np.array([value]), 0, np.zeros(1), np.zeros(1), False, 0))
    rows = RareStateSampler(buffer, np.array([True])).sample_rows(np.random.default_rng(0), 1000)
    assert 450 < np.sum(rows == 99) < 550


def test_resampling_prefers_large_errors_and_its_weights_keep_the_mean():
    buffer = fill_buffer([0] * 8)
    buffer.record_errors(np.arange(8), np.array([50] + [1] * 7, np.float32))
    rng = np.random.default_rng(0)
    samples = [buffer.resample_by_error(np.arange(8), 4, rng) for _ in range(2_000)]
    assert np.mean([rows == 0 for rows, _ in samples]) > 0.5
    assert np.mean([rows @ weights for rows, weights in samples]) == pytest.approx(3.5, abs=0.1)


def test_new_row_has_the_highest_priority():
    buffer = fill_buffer([0, 0])
    buffer.record_errors(np.arange(2), np.array([9, 1e-3], np.float32))
    buffer.add(Transition(np.ones(1), 0, np.ones(1), np.ones(1), False, 0))
    rows, _ = buffer.resample_by_error(np.arange(3), 90, np.random.default_rng(0))
    assert np.bincount(rows).tolist() == pytest.approx([40, 10, 40], abs=1)
