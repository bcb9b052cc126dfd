"""Choosing among listed policies."""

from types import SimpleNamespace

import numpy as np
import pytest

from policygraph.engine.selection import SelectionRequest, find_feasible, select_policy

VALUES = [(0, 10), (4, 8), (6, 8), (9, 1)]
NO_FLOOR = -np.inf


@pytest.mark.parametrize(
    ("floors", "options", "expected"),
    [
        ((NO_FLOOR, 8), {}, (6, 8)),
        ((5, NO_FLOOR), {}, (6, 8)),
        ((NO_FLOOR, NO_FLOOR), {"weights": np.array([3, 1])}, (9, 1)),
        ((NO_FLOOR, 2), {"weights": np.array([3, 1])}, (6, 8)),
        ((3, 5), {"is_target": True}, (4, 8)),
        ((7, 2), {}, None),
    ],
)
def test_request_selects_expected_value(floors, options, expected):
    policies = [SimpleNamespace(value=value) for value in VALUES]
    policy = select_policy(policies, SelectionRequest(np.array(floors, float), **options))
    assert (policy and policy.value) == expected


@pytest.mark.parametrize(
    ("value", "floor", "expected"),
    [(float(np.float32(0.7)), 0.7, True), (0.69999, 0.7, False), (10**9, 10**9 + 1, False)],
)
def test_floor_allows_only_float32_rounding(value, floor, expected):
    assert find_feasible(np.array([[value]], float), np.array([floor])).tolist() == [expected]
