"""The parts of a WAE-MDP."""

import numpy as np
import pytest
import torch

from policygraph.learners.deep import WAEMDP, WAESettings
from policygraph.learners.deep.wae.augmented_mdp import build_transitions
from policygraph.learners.deep.wae.autoregressive import AutoregressiveBernoulli
from policygraph.learners.deep.wae.certification import bound_mean
from tests.support.episodes import make_episode
from tests.support.whirlpool import RIGHT, WHIRLPOOL_CELLS


def test_embedding_is_binary_only_at_zero_temperature():
    model = WAEMDP(2, 4, 2, settings=WAESettings.paper(), seed=0)
    inputs = torch.tensor(WHIRLPOOL_CELLS, dtype=torch.float64)
    labels = torch.tensor([[0.0, 1, 1]] * 5)
    assert set(model.embed(inputs, labels).flatten().tolist()) == {0, 1}
    model.zero_temperature = False
    relaxed_bits = model.embed(inputs, labels)
    assert torch.equal(relaxed_bits[:, :3], labels)
    assert ((relaxed_bits[:, 3:] > 0) & (relaxed_bits[:, 3:] < 1)).all()


def test_code_probabilities_sum_to_one():
    torch.manual_seed(0)
    distribution = AutoregressiveBernoulli(2, 4, 8)
    condition = torch.randn(1, 2)
    with torch.no_grad():
        _, codes, probabilities = distribution.search_likeliest(condition, 16, 0)
        log_probabilities = distribution.compute_log_probability(condition.repeat(16, 1), codes)
    assert torch.allclose(log_probabilities.exp(), probabilities)
    assert probabilities.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("command", "is_goal"), [([-2, 4, 2], 1), ([-2, 5, 2], 0), ([-2, 4, 3], 0)]
)
def test_augmented_mdp_decrements_command_between_resets(command, is_goal):
    episode = make_episode(WHIRLPOOL_CELLS[[0, 1, 4]], [RIGHT, RIGHT], [[-1, 0], [-1, 4]])
    transitions = build_transitions(episode, np.array(command, float))
    assert transitions.next_labels.tolist() == [[0, 0, 0], [0, 0, 0], [0, 1, is_goal], [1, 0, 0]]
    assert transitions.labels[0].tolist() == [1, 0, 0]
    assert transitions.inputs[2].tolist() == [0, 1, -1, command[1], command[2] - 1]
    assert transitions.rewards.sum(axis=0).tolist() == [-2, 4]


def test_mean_bound_matches_closed_form_at_zero():
    assert bound_mean(0, 4, 100, 0.05) == pytest.approx(4 * (1 - 0.05 ** (1 / 100)))
