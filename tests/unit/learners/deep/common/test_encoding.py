"""The encodings of observations and actions."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from policygraph.errors import InputError
from policygraph.learners.deep.common.encoding import ObservationEncoder, create_action_encoder


def test_nested_observation_is_flattened_in_key_order():
    space = spaces.Dict(b=spaces.Discrete(3, start=5), a=spaces.Box(0, 1, (2,)))
    encoder = ObservationEncoder.from_space(space)
    vector = encoder.encode({"b": 6, "a": np.array([0.5, 2])})
    assert vector.tolist() == [0.5, 2, 0, 1, 0]
    assert dict(encoder.make_state_key(vector)) == {"a": (0.5, 2), "b": 6}


@pytest.mark.parametrize("observation", [-2, -1, 0, 2, 3, 7])
def test_discrete_value_outside_space_keeps_its_key(observation):
    encoder = ObservationEncoder.from_space(spaces.Discrete(3))
    assert encoder.make_state_key(encoder.encode(observation)) == observation


def test_tensor_observation_is_read_by_value():
    encoder = ObservationEncoder.from_space(spaces.Box(0, 9, (2,)))
    assert encoder.encode(torch.tensor([1.0, 2], requires_grad=True)).tolist() == [1, 2]


def test_continuous_action_is_linear_if_bounded_and_exponential_if_not():
    space = spaces.Box(np.array([2, 1, -np.inf]), np.array([6, np.inf, np.inf]), dtype=np.float64)
    encoder = create_action_encoder(space)
    assert encoder.decode([-1, -1, 0]).tolist() == [2, 1, 0]
    assert encoder.decode([0.5, 1, 1]) == pytest.approx([5, np.exp(5), 2 * np.sinh(5)])


@pytest.mark.parametrize("observation", [(2.5, [0]), ("3", [0]), (1, ["0"]), (1, [0], 2), (1,)])
def test_malformed_observation_is_refused(observation):
    space = spaces.Tuple([spaces.Discrete(4), spaces.Box(0, 1, (1,))])
    with pytest.raises(InputError, match="shape and type"):
        ObservationEncoder.from_space(space).encode(observation)
