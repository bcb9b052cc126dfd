"""`read_minari` reads datasets that Minari's own storage wrote."""

import types

import gymnasium as gym
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import policygraph as pg
from tests.support.logs import list_episodes

OBSERVATION_SPACE = gym.spaces.Dict(room=gym.spaces.Discrete(3), key=gym.spaces.Discrete(2))


def write_dataset(directory, infos):
    storage = MinariStorage.new(
        directory, OBSERVATION_SPACE, gym.spaces.Discrete(2), data_format="arrow"
    )
    storage.update_metadata({"dataset_id": "rooms-v0", "minari_version": minari.__version__})
    episode = EpisodeBuffer(
        observations={"key": [0, 1, 1], "room": [0, 1, 2]},
        actions=[1, 0],
        rewards=[0.0, 0.0],
        terminations=[False, True],
        truncations=[False, False],
        infos=infos,
    )
    storage.update_episodes([episode, episode])
    return minari.MinariDataset(storage)


def test_reward_vectors_are_read_from_infos(tmp_path):
    infos = {"vector_reward": np.array([[0.0, 0], [0, -1], [5, -2]])}
    episodes = list_episodes(pg.read_minari(write_dataset(tmp_path, infos)))
    expected_episode = [
        ({"key": 0, "room": 0}, 1, [0, -1], {"key": 1, "room": 1}, False),
        ({"key": 1, "room": 1}, 0, [5, -2], {"key": 1, "room": 2}, True),
    ]
    assert episodes == [expected_episode, expected_episode]


def test_scalar_rewards_name_the_remedy(tmp_path):
    with pytest.raises(pg.InputError, match=r"scalar rewards.*reward_key"):
        pg.read_minari(write_dataset(tmp_path, None))


def test_vector_rewards_are_read_directly():
    # Only Minari's HDF5 storage holds vector rewards.
    episode = minari.EpisodeData(
        id=0,
        observations=np.array([4, 5]),
        actions=np.array([1]),
        rewards=np.array([[1.0, 2.0]]),
        terminations=np.array([False]),
        truncations=np.array([True]),
        infos={},
    )
    log = pg.read_minari(types.SimpleNamespace(iterate_episodes=lambda: [episode]))
    assert list_episodes(log) == [[(4, 1, [1, 2], 5, False)]]
    assert log.truncated.tolist() == [True]
