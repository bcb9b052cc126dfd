"""States, shared tables and the names of saved tensors."""

import json

import numpy as np
import pytest

from policygraph.learners.deep import WAEMDP, WAESettings
from policygraph.learners.deep.common.serialization import (
    COMMON_CODECS,
    TableReader,
    TableWriter,
    pack_state,
    unpack_state,
)
from policygraph.learners.deep.pcn.network import CommandNetwork
from tests.support.episodes import make_episode


def test_shared_object_is_stored_and_restored_once():
    shared = make_episode([0, 1], [2], [[3, 4]])
    writer = TableWriter(COMMON_CODECS)
    indices = writer.add_all("episodes", [shared, make_episode([5, 6], [7], [[8, 9]]), shared])
    checkpoint = pack_state({"tables": writer.tables})
    checkpoint.documents = json.loads(json.dumps(checkpoint.documents))
    reader = TableReader(unpack_state(checkpoint)["tables"], COMMON_CODECS, "cpu")
    first, second, third = reader.get_all("episodes", indices)
    assert indices == [0, 1, 0]
    assert first is third
    assert second.rewards.tolist() == [[8, 9]]
    assert second.actions.dtype == np.int64


@pytest.mark.parametrize(
    "network",
    [
        CommandNetwork(state_size=2, command_size=3, output_size=4, hidden_size=8),
        WAEMDP(2, 4, 2, settings=WAESettings.paper(), seed=0),
    ],
    ids=["policy", "wae-mdp"],
)
def test_every_tensor_has_a_saved_key(network):
    saved_ids = sorted(map(id, network.get_named_tensors().values()))
    assert saved_ids == sorted(map(id, network.state_dict(keep_vars=True).values()))
