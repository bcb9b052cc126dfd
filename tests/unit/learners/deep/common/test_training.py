"""The optimizer and its divergence guard."""

import copy

import pytest
import torch

from policygraph.learners.deep.common.training import (
    DivergenceError,
    GuardedAdam,
    roll_back_on_divergence,
)


def test_updates_match_torch_adam_on_transposed_weights():
    torch.manual_seed(0)
    inputs = torch.randn(9, 3)
    weight = torch.nn.Parameter(torch.randn(2, 3))
    reference_weight = copy.deepcopy(weight)
    optimizer = GuardedAdam("layer", {"weight": weight})
    reference_optimizer = torch.optim.Adam([reference_weight], 0.1, betas=(0.9, 0.99))
    for _ in range(20):
        optimizer.step((inputs @ (2 * weight).T.contiguous()).square().mean(), 0.1)
        reference_optimizer.zero_grad()
        (inputs @ (2 * reference_weight).T).square().mean().backward()
        reference_optimizer.step()
    assert torch.allclose(weight, reference_weight, atol=1e-5)


@pytest.mark.parametrize("factor", [1e9, float("nan")])
def test_divergence_restores_weights_and_moments(factor):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(layer.weight)
    optimizer = GuardedAdam("layer", {"weight": layer.weight})

    def train():
        with roll_back_on_divergence(layer, optimizer):
            optimizer.step(layer.weight.sum(), 0.5)
            assert layer.weight.item() == pytest.approx(0.5)
            optimizer.step(factor * layer.weight.sum(), 0.5)

    with pytest.raises(DivergenceError, match="layer diverged"):
        train()
    assert layer.weight.item() == 1
    assert optimizer.first_moments[0].item() == optimizer.second_moments[0].item() == 0
    assert optimizer.step_count == 0
