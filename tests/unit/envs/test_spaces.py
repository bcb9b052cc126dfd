"""Enumerating actions, parsing masks and reading time limits."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from policygraph.envs import Continuing, Machine
from policygraph.envs.spaces import get_time_limit, is_action_in_space, list_actions
from policygraph.errors import InputError


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Discrete(3, start=-1), [-1, 0, 1]),
        (spaces.MultiDiscrete([2, 1], start=[1, 5]), [[1, 5], [2, 5]]),
        (spaces.MultiBinary(2), [[0, 0], [0, 1], [1, 0], [1, 1]]),
        (spaces.Box(1, 2, (1,), np.int8), [[1], [2]]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(1)]), [[0, 0], [1, 0]]),
        (spaces.Dict(a=spaces.Discrete(2)), [{"a": 0}, {"a": 1}]),
        (spaces.Box(0, 2, ()), [0, 0.5, 1, 1.5, 2]),
        (spaces.Box(np.float32([0, 7]), np.float32([2, 7])), [[0, 7], [1, 7], [2, 7]]),
        (spaces.Box(1, np.inf, ()), [1, 2, 4, 11, 31, 101, 301]),
        (spaces.Box(-np.inf, 0, ()), [0, -1, -3, -10, -30, -100, -300]),
        (spaces.Box(-np.inf, np.inf, ()), [-100, -10, -1, 0, 1, 10, 100]),
    ],
)
def test_list_actions(space, expected):
    assert np.array(list_actions(space)).tolist() == expected


@pytest.mark.parametrize("space", [spaces.MultiBinary(60), spaces.Box(0, 1, (11,)), spaces.Text(3)])
def test_space_that_cannot_be_enumerated_is_rejected(space):
    with pytest.raises(InputError, match=r"actions=\[\.\.\.\]"):
        list_actions(space)


def test_time_limit_is_the_smallest_outside_a_continuing_wrapper():
    assert get_time_limit(Machine()) is None
    assert get_time_limit(TimeLimit(TimeLimit(Machine(), 5), 9)) == 5
    assert get_time_limit(TimeLimit(Continuing(TimeLimit(Machine(), 5)), 9)) == 9


@pytest.mark.parametrize(
    ("space", "member", "non_members"),
    [
        (spaces.Box(0, 1, (2,)), np.array([0.1, 1]), [[0.1, 1.5], [0.1], [0, np.nan], [0, [1]]]),
        (spaces.MultiDiscrete([2, 3]), (1, 2.0), [(1, 3), (1, 0.5), 1]),
        (spaces.Tuple([spaces.Discrete(2)] * 2), [0, 1], [(0,), (0, 2), 0]),
        (spaces.Dict(order=spaces.Discrete(2)), {"order": 1}, [{"Order": 1}, {"order": 2}, 1]),
    ],
)
def test_action_membership_ignores_container_and_dtype(space, member, non_members):
    assert is_action_in_space(member, space)
    assert not any(is_action_in_space(action, space) for action in non_members)
