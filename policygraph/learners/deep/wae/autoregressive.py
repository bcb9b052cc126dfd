"""A distribution over bit vectors, by MADE (Germain, Gregor, Murray and Larochelle, 2015)."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from policygraph.learners.deep.common.networks import Network, build_linear, build_mlp


class _Factors(NamedTuple):
    """The logits are `direct_logits + relu(hidden_input + bits @ in_weights) @ out_weights`."""

    hidden_input: Tensor
    direct_logits: Tensor
    in_weights: Tensor
    out_weights: Tensor


class AutoregressiveBernoulli(Network):
    """A masked autoregressive network: bit i's logit depends on a condition and the bits below i.

    Args:
        condition_size: The size of a condition.
        bit_count: The size of a bit vector.
        hidden_size: The width of the hidden layers.
    """

    input_mask: Tensor
    output_mask: Tensor

    def __init__(self, condition_size: int, bit_count: int, hidden_size: int) -> None:
        super().__init__()
        self.bit_count = bit_count
        self.hidden_size = hidden_size
        self.condition_network = build_mlp(condition_size, hidden_size, hidden_size + bit_count)
        self.input_layer = build_linear(bit_count, hidden_size, bias=False)
        self.output_layer = build_linear(hidden_size, bit_count, bias=False)
        # A hidden unit of degree d reads the bits below d, and feeds the logits from d up.
        degrees = torch.arange(hidden_size) % bit_count
        bit_indices = torch.arange(bit_count)
        self.register_buffer("input_mask", (bit_indices < degrees[:, None]).float())
        self.register_buffer("output_mask", (degrees <= bit_indices[:, None]).float())

    def get_saved_parts(self) -> Mapping[str, Tensor | nn.Module]:
        return {
            "input_mask": self.input_mask,
            "output_mask": self.output_mask,
            "condition_network": self.condition_network,
            "input_layer": self.input_layer,
            "output_layer": self.output_layer,
        }

    def compute_log_probability(self, conditions: Tensor, bits: Tensor) -> Tensor:
        """Return the log-probability of each row of `bits`, given that row of `conditions`."""
        hidden_input, direct_logits, in_weights, out_weights = self._compute_factors(conditions)
        logits = direct_logits + (hidden_input + bits @ in_weights).relu() @ out_weights
        return -functional.binary_cross_entropy_with_logits(logits, bits, reduction="none").sum(1)

    def sample_relaxed(
        self, conditions: Tensor, temperature: float, rng: np.random.Generator
    ) -> Tensor:
        """Sample differentiable bits in (0, 1), of shape (n, bit_count), one bit at a time."""
        hidden_input, direct_logits, in_weights, out_weights = self._compute_factors(conditions)
        noise = torch.as_tensor(rng.logistic(size=direct_logits.shape), device=self.device)
        noisy_logits = direct_logits + noise.float()
        bits = []
        for logit, in_row, out_row in zip(noisy_logits.T, in_weights, out_weights.T, strict=True):
            bit = (torch.addmv(logit, hidden_input.relu(), out_row) / temperature).sigmoid()
            hidden_input = torch.addr(hidden_input, bit, in_row)
            bits.append(bit)
        return torch.stack(bits, 1)

    def search_likeliest(
        self, conditions: Tensor, beam_width: int, min_probability_ratio: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Find the likeliest bit vectors for each condition by beam search.

        Args:
            conditions: Shape (n, condition_size).
            beam_width: The most results for one condition.
            min_probability_ratio: A result this much less likely than the best is dropped.

        Returns:
            For each result: the index of its condition, its bits, and its probability.
        """
        hidden_input, direct_logits, in_weights, out_weights = self._compute_factors(conditions)
        rows = torch.arange(len(conditions), device=self.device)[:, None]
        hidden_input = hidden_input[:, None]
        probabilities = torch.ones_like(direct_logits[:, :1])
        bits = conditions.new_zeros(len(conditions), 1, self.bit_count)
        for index in range(self.bit_count):
            logits = direct_logits[:, index, None] + hidden_input.relu() @ out_weights[:, index]
            p_one = logits.sigmoid()
            extensions = torch.cat([probabilities * (1 - p_one), probabilities * p_one], 1)
            is_likely = extensions >= min_probability_ratio * extensions.amax(1, keepdim=True)
            width = max(1, min(beam_width, int(is_likely.sum(1).max())))
            probabilities, selected = extensions.topk(width, dim=1)
            parents = selected % p_one.shape[1]
            bit = (selected >= p_one.shape[1]).float()
            hidden_input = hidden_input[rows, parents] + bit[..., None] * in_weights[index]
            bits = bits[rows, parents]
            bits[..., index] = bit
        is_likely = probabilities >= min_probability_ratio * probabilities[:, :1]
        return rows.expand_as(is_likely)[is_likely], bits[is_likely], probabilities[is_likely]

    def _compute_factors(self, conditions: Tensor) -> _Factors:
        outputs = self.condition_network(conditions)
        hidden_input, direct_logits = outputs.split([self.hidden_size, self.bit_count], 1)
        in_weights = self.input_layer.weight * self.input_mask
        out_weights = self.output_layer.weight * self.output_mask
        return _Factors(hidden_input, direct_logits, in_weights.T, out_weights.T)
