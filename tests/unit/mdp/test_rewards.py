"""Validating rewards."""

import numpy as np
import pytest

from policygraph.errors import InputError
from policygraph.mdp.rewards import RewardValidator


@pytest.mark.parametrize("reward", [[1, -2], (1, -2), np.float32([1, -2]), np.array([[1, -2]])])
def test_vector_forms_become_lists(reward):
    assert RewardValidator(["a", "b"]).validate(reward) == [1, -2]


@pytest.mark.parametrize("reward", [[], None, "text", [1, np.nan], [np.inf, 0]])
def test_invalid_first_reward_does_not_fix_the_objectives(reward):
    validator = RewardValidator()
    with pytest.raises(InputError, match="finite numbers"):
        validator.validate(reward)
    assert validator.objectives == ()


def test_length_must_match_the_objectives():
    with pytest.raises(InputError, match=r"length 3, but there are 2 objectives \(a, b\)"):
        RewardValidator(["a", "b"]).validate([1, 2, 3])
