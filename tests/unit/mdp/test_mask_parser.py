import json

import numpy as np
import pytest
from gymnasium import spaces

from policygraph.envs.masks import describe_action_space
from policygraph.envs.spaces import list_actions
from policygraph.errors import InputError
from policygraph.mdp.mask_parser import ActionMaskParser
from policygraph.utils.keys import make_key


def make_flags(*values):
    return np.array(values, np.int8)


def parse_to_keys(space, mask, actions=None):
    actions = list_actions(space) if actions is None else actions
    layout = json.loads(json.dumps(describe_action_space(space)))
    return {make_key(actions[index]) for index in ActionMaskParser(actions, layout).parse(mask)}


GYMNASIUM_MASKS = [
    (spaces.Discrete(3, start=-1), make_flags(1, 0, 1)),
    (spaces.Discrete(3, start=253, dtype=np.uint8), make_flags(0, 1, 1)),
    (spaces.MultiDiscrete([2, 3], start=[5, -1]), (make_flags(0, 1), make_flags(1, 0, 1))),
    (
        spaces.MultiDiscrete([[2, 2], [2, 3]]),
        ((make_flags(0, 1), make_flags(1, 1)), (make_flags(1, 0), make_flags(1, 0, 1))),
    ),
    (spaces.MultiBinary(3), make_flags(0, 2, 1)),
    (spaces.MultiBinary([2, 2]), make_flags([0, 2], [2, 1])),
    (spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]), (None, make_flags(2, 1))),
    (
        spaces.Dict(b=spaces.Discrete(2), a=spaces.MultiDiscrete([2, 2])),
        {"a": (make_flags(1, 1), make_flags(0, 1)), "b": make_flags(1, 0)},
    ),
]


@pytest.mark.parametrize(("space", "mask"), GYMNASIUM_MASKS)
def test_allows_exactly_what_gymnasium_samples(space, mask):
    space.seed(0)
    sampled = {make_key(space.sample(mask)) for _ in range(100)}
    assert parse_to_keys(space, mask) == sampled
    assert parse_to_keys(space, mask, list_actions(space)[::-1]) == sampled


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (spaces.Discrete(3), [True, False, True], {0, 2}),
        (spaces.MultiDiscrete([2, 3]), np.array([0, 1, 1, 0, 1], bool), {(1, 0), (1, 2)}),
        (spaces.MultiDiscrete([2, 3]), [1, 0, 0, 0, 0, 1], {(0, 0), (1, 2)}),
        (spaces.MultiDiscrete([2, 2]), [0, 1, 1, 1], {(1, 0), (1, 1)}),
        (spaces.MultiBinary(3), [1, 0, 0, 1, 1, 1], {(0, 1, 0), (0, 1, 1)}),
        (spaces.Box(0, 1, (1,)), [1, 0, 0, 0, 1], {(0.0,), (1.0,)}),
    ],
)
def test_flat_forms(space, mask, expected):
    assert parse_to_keys(space, mask) == expected


@pytest.mark.parametrize(
    ("actions", "mask", "expected"),
    [
        ([2, 0], [1, 0, 0, 0], (1,)),
        ([6, 5, 7], [1, 0, 1], (1, 2)),
        (["walk", "jump"], [0, 1], (1,)),
        ([(0, 2), (1, 0), (1, 2)], ([0, 1], [0, 0, 1]), (2,)),
        ([{"a": 0}, {"a": 1}], {"a": [0, 1]}, (1,)),
    ],
)
def test_layout_is_inferred_without_a_space(actions, mask, expected):
    assert ActionMaskParser(actions).parse(mask) == expected


def test_cache_follows_mutated_masks_and_new_actions():
    actions = [0]
    parser = ActionMaskParser(actions)
    mask = make_flags(1, 1)
    assert parser.parse(mask) == (0,)
    actions.append(1)
    assert parser.parse(mask) == (0, 1)
    mask[0] = 0
    assert parser.parse(mask) == (1,)


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.Discrete(3), [1, 1]),
        (spaces.Discrete(2), [0, -np.inf]),
        (spaces.Discrete(2), "ab"),
        (spaces.Discrete(2), {"a": [1, 1]}),
        (spaces.MultiDiscrete([2, 3]), ([1, 1], [1, 1])),
        (spaces.MultiDiscrete([2, 3]), {"a": [1, 1], "b": [1, 1, 1]}),
        (spaces.MultiBinary(3), np.array([True, False, True])),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": [1, 1]}),
    ],
)
def test_mismatched_mask_is_an_input_error(space, mask):
    with pytest.raises(InputError, match="does not match the action space"):
        parse_to_keys(space, mask)
