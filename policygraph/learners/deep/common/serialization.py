"""Saving the deep learners: plain data with literal keys, and tables for shared objects.

A *state* is a tree of dicts, lists, JSON scalars and NumPy arrays. An object that several others
refer to is stored once, in a named table, and is referred to by its index there.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from policygraph.learners.deep.common.encoding import (
    ActionEncoder,
    ContinuousActionEncoder,
    DiscreteActionEncoder,
    ObservationEncoder,
)
from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.common.networks import Network
from policygraph.learners.deep.common.training import GuardedAdam
from policygraph.storage.checkpoint import Checkpoint
from policygraph.storage.json_codec import decode_value, encode_value

type State = dict[str, Any]

DOCUMENT_NAME = "deep"
_ARRAY_TAG = "$array"


def pack_state(state: State) -> Checkpoint:
    """Write `state` to a checkpoint. Its many small arrays are concatenated by dtype."""
    pools: dict[str, list[NDArray[Any]]] = defaultdict(list)
    pool_sizes: dict[str, int] = defaultdict(int)

    def pack(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: pack(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [pack(item) for item in value]
        if isinstance(value, np.ndarray):
            dtype = value.dtype.str[1:]
            offset = pool_sizes[dtype]
            pools[dtype].append(value.ravel())
            pool_sizes[dtype] += value.size
            return {_ARRAY_TAG: [dtype, offset, list(value.shape)]}
        return value.item() if isinstance(value, np.generic) else value

    documents = {DOCUMENT_NAME: pack(state)}
    arrays = {f"{DOCUMENT_NAME}/{dtype}": np.concatenate(pool) for dtype, pool in pools.items()}
    return Checkpoint(documents=documents, arrays=arrays)


def unpack_state(checkpoint: Checkpoint) -> State:
    """Invert `pack_state`. Tuples come back as lists."""

    def unpack(value: Any) -> Any:
        if isinstance(value, list):
            return [unpack(item) for item in value]
        if not isinstance(value, dict):
            return value
        if _ARRAY_TAG in value:
            return read_pooled_array(checkpoint, *value[_ARRAY_TAG])
        return {key: unpack(item) for key, item in value.items()}

    state: State = unpack(checkpoint.documents[DOCUMENT_NAME])
    return state


def read_pooled_array(
    checkpoint: Checkpoint, dtype: str, offset: int, shape: Sequence[int]
) -> NDArray[Any]:
    """Return a copy of the array that starts at `offset` in the pool of `dtype`."""
    pool = checkpoint.arrays[f"{DOCUMENT_NAME}/{dtype}"]
    return pool[offset : offset + math.prod(shape)].reshape(shape).copy()


class TableCodec(NamedTuple):
    """Converts the objects of one table to and from states."""

    dump: Callable[[Any, TableWriter], State]
    restore: Callable[[State, TableReader], Any]


class TableWriter:
    """Collects shared objects.

    Attributes:
        tables: The states of each table's objects.
    """

    def __init__(self, codecs: Mapping[str, TableCodec]) -> None:
        self.tables: dict[str, list[State]] = {name: [] for name in codecs}
        self._codecs = codecs
        # The objects are kept so that their ids are not reused.
        self._added: dict[int, tuple[int, object]] = {}

    def add(self, table_name: str, value: object) -> int | None:
        """Store `value` unless it is already stored, and return its index. None stays None."""
        if value is None:
            return None
        if id(value) not in self._added:
            state = self._codecs[table_name].dump(value, self)
            self._added[id(value)] = (len(self.tables[table_name]), value)
            self.tables[table_name].append(state)
        return self._added[id(value)][0]

    def add_all(self, table_name: str, values: Sequence[object]) -> list[int | None]:
        """Call `add` for each of `values`."""
        return [self.add(table_name, value) for value in values]


class TableReader:
    """Rebuilds each shared object once.

    Attributes:
        device: The device for the networks.
        shared_objects: Objects of the learner that restored ones refer to, by name.
    """

    def __init__(
        self,
        tables: Mapping[str, list[State]],
        codecs: Mapping[str, TableCodec],
        device: torch.device,
    ) -> None:
        self.device = device
        self.shared_objects: dict[str, Any] = {}
        self._tables = tables
        self._codecs = codecs
        self._restored: dict[tuple[str, int], Any] = {}

    def get(self, table_name: str, index: int | None) -> Any:
        """Return the object that `TableWriter.add` gave `index`."""
        if index is None:
            return None
        if (table_name, index) not in self._restored:
            state = self._tables[table_name][index]
            self._restored[table_name, index] = self._codecs[table_name].restore(state, self)
        return self._restored[table_name, index]

    def get_all(self, table_name: str, indices: Sequence[int]) -> list[Any]:
        """Call `get` for each of `indices`."""
        return [self.get(table_name, index) for index in indices]


def dump_weights(network: Network) -> State:
    """Return the network's parameters and buffers as arrays."""
    return {key: _to_array(tensor) for key, tensor in network.get_named_tensors().items()}


def restore_weights(network: Network, state: State) -> None:
    """Copy what `dump_weights` returned into `network`."""
    for key, tensor in network.get_named_tensors().items():
        _copy_array(tensor, state[key])


def dump_optimizer(optimizer: GuardedAdam) -> State:
    """Return Adam's step count, and its moments by parameter key."""
    keys = list(optimizer.parameters)
    return {
        "step_count": optimizer.step_count,
        "first_moments": dict(zip(keys, map(_to_array, optimizer.first_moments), strict=True)),
        "second_moments": dict(zip(keys, map(_to_array, optimizer.second_moments), strict=True)),
    }


def restore_optimizer(optimizer: GuardedAdam, state: State) -> None:
    """Copy what `dump_optimizer` returned into `optimizer`."""
    optimizer.step_count = state["step_count"]
    for index, key in enumerate(optimizer.parameters):
        _copy_array(optimizer.first_moments[index], state["first_moments"][key])
        _copy_array(optimizer.second_moments[index], state["second_moments"][key])


def restore_rng(state: State) -> np.random.Generator:
    """Return a generator whose `bit_generator.state` is `state`."""
    rng = np.random.default_rng(0)
    rng.bit_generator.state = state
    return rng


def dump_observation_encoder(encoder: ObservationEncoder) -> State:
    """Return the state of `encoder`."""
    return {"layout": encode_value(encoder.layout), "is_integer": encoder.is_integer}


def restore_observation_encoder(state: State) -> ObservationEncoder:
    """Invert `dump_observation_encoder`."""
    return ObservationEncoder(decode_value(state["layout"]), state["is_integer"])


def _dump_action_encoder(encoder: ActionEncoder, _: TableWriter) -> State:
    if isinstance(encoder, ContinuousActionEncoder):
        return {"low": encoder.low, "high": encoder.high}
    actions = [encode_value(action) for action in encoder.actions]
    return {"actions": actions, "layout": encoder.layout}


def _restore_action_encoder(state: State, _: TableReader) -> ActionEncoder:
    if "actions" in state:
        actions = [decode_value(action) for action in state["actions"]]
        return DiscreteActionEncoder(actions, state["layout"])
    return ContinuousActionEncoder(state["low"], state["high"])


def _dump_episode(episode: Episode, _: TableWriter) -> State:
    return {
        "observations": episode.observations,
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminated": episode.terminated,
        "truncated": episode.truncated,
        "gamma": episode.gamma,
    }


def _restore_episode(state: State, _: TableReader) -> Episode:
    return Episode(
        observations=state["observations"],
        actions=state["actions"],
        rewards=state["rewards"],
        terminated=state["terminated"],
        truncated=state["truncated"],
        gamma=state["gamma"],
    )


def _to_array(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy()


def _copy_array(tensor: Tensor, array: NDArray[Any]) -> None:
    tensor.detach().copy_(torch.from_numpy(array.reshape(tensor.shape)))


COMMON_CODECS = {
    "action_encoders": TableCodec(_dump_action_encoder, _restore_action_encoder),
    "episodes": TableCodec(_dump_episode, _restore_episode),
}
