"""The encoding of observations for the TD learners, which also accept images."""

import math
import zlib
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from policygraph.envs.spaces import is_image_space
from policygraph.errors import InputError
from policygraph.learners.deep.common.encoding import ObservationEncoder
from policygraph.learners.deep.common.serialization import (
    State,
    dump_observation_encoder,
    restore_observation_encoder,
)
from policygraph.utils.arrays import FloatArray
from policygraph.utils.keys import convert_to_array

MAX_IMAGE_SIDE = 64
"""For the built-in convolutional network, a larger image is averaged down to this size."""

# With a feature extractor, a wider Box is stored compactly and its nodes are checksums. Empirical.
_MAX_NODE_SIZE = 100


@dataclass(frozen=True, eq=False)
class ArrayEncoder(ObservationEncoder):
    """Keeps an image or another large `Box` as a flat array of bytes or of float32.

    Attributes:
        dtype: The dtype of an encoded observation.
        pooling: The side of the blocks of pixels that are averaged; 1 keeps the observation.
    """

    dtype: str = "float32"
    pooling: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an observation after pooling, with the channels last if it was pooled."""
        shape: tuple[int, ...] = self.layout[1]
        if self.pooling == 1:
            return shape
        height, width, channel_count = view_channels_last(np.empty(shape, bool)).shape
        return math.ceil(height / self.pooling), math.ceil(width / self.pooling), channel_count

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def encode(self, observation: Any) -> NDArray[Any]:
        array = convert_to_array(observation)
        is_valid = array.shape == self.layout[1] and array.dtype.kind in "biuf"
        if not is_valid or not np.isfinite(array).all():
            raise InputError(
                f"An observation has the shape {array.shape} instead of {self.layout[1]}, or holds "
                "something other than finite numbers. Check the environment."
            )
        if self.pooling > 1:
            array = view_channels_last(array)
            for axis in (0, 1):
                starts = np.arange(0, array.shape[axis], self.pooling)
                array = np.add.reduceat(array, starts, axis, np.float32) / self.pooling
        return array.astype(self.dtype).ravel()

    def make_state_key(self, vector: FloatArray) -> Hashable:
        """Return the graph's node for a row of `summarize_observations`."""
        return f"observation {int(vector[0]):08x}"


def view_channels_last(image: NDArray[Any]) -> NDArray[Any]:
    """View an image as (height, width, channels). The shorter outer axis holds the channels."""
    if image.ndim == 2:
        return image[:, :, None]
    return np.moveaxis(image, 0, 2) if image.shape[0] < image.shape[2] else image


def create_observation_encoder(
    space: spaces.Space[Any], *, has_feature_extractor: bool
) -> ObservationEncoder:
    """Return the encoder for `space`. A user's feature extractor gets images at full size.

    Raises:
        InputError: The space is unsupported.
    """
    is_array = has_feature_extractor and math.prod(space.shape or ()) > _MAX_NODE_SIZE
    if not isinstance(space, spaces.Box) or not (is_array or is_image_space(space)):
        return ObservationEncoder.from_space(space)
    return ArrayEncoder(
        layout=("numbers", tuple(map(int, space.shape))),
        is_integer=np.zeros(0, bool),
        dtype="uint8" if space.dtype == np.uint8 else "float32",
        pooling=1 if has_feature_extractor else math.ceil(max(space.shape) / MAX_IMAGE_SIDE),
    )


def summarize_observations(encoder: ObservationEncoder, observations: FloatArray) -> FloatArray:
    """Return what identifies each encoded observation: itself or, for an array, its checksum."""
    if isinstance(encoder, ArrayEncoder):
        return np.array([[zlib.crc32(row.tobytes())] for row in observations], float)
    return observations


def dump_encoder(encoder: ObservationEncoder) -> State:
    """Return the state of `encoder`."""
    state = dump_observation_encoder(encoder)
    if isinstance(encoder, ArrayEncoder):
        state |= {"dtype": encoder.dtype, "pooling": encoder.pooling}
    return state


def restore_encoder(state: State) -> ObservationEncoder:
    """Invert `dump_encoder`."""
    encoder = restore_observation_encoder(state)
    if "pooling" not in state:
        return encoder
    return ArrayEncoder(encoder.layout, encoder.is_integer, state["dtype"], state["pooling"])
