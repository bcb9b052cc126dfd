"""Recurrent message passing over segments (Scarselli et al., 2009).

Each network repeats one update until its node states stop changing, so the number of rounds
follows the depth of the graph and not that of the training graphs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from policygraph.learners.deep.common.networks import Network, build_linear, build_mlp


@dataclass(frozen=True)
class MessagePassingConfig:
    """Constants of the networks. All are empirical.

    Attributes:
        hidden_size: The width of each update's hidden layer.
        reachability_size: The width of a node's state in the cycle network.
        differentiated_rounds: Training backpropagates through this many final rounds.
        sum_tolerance: Sums have converged when a round changes none by more than this fraction.
        reachability_tolerance: The same for the cycle network, whose states lie in [0, 1].
    """

    hidden_size: int = 32
    reachability_size: int = 4
    differentiated_rounds: int = 12
    sum_tolerance: float = 1e-5
    reachability_tolerance: float = 1e-2


_CONFIG = MessagePassingConfig()


class SegmentNetwork(Network):
    """Predicts sums along links, and reachability.

    The update of sums has no biases and is shared by the objectives and the length. It is therefore
    positively homogeneous, and works for any number of objectives in any units.
    """

    def __init__(self) -> None:
        super().__init__()
        hidden_size = _CONFIG.hidden_size
        state_size = _CONFIG.reachability_size
        self.sum_update = nn.Sequential(
            build_linear(2, hidden_size, bias=False),
            nn.ReLU(),
            build_linear(hidden_size, 1, bias=False),
        )
        self.reachability_update = build_mlp(1 + state_size, hidden_size, state_size)
        self.cycle_output = build_linear(state_size, 1)

    def get_saved_parts(self) -> Mapping[str, nn.Module]:
        return {
            "sum_update": self.sum_update,
            "reachability_update": self.reachability_update,
            "cycle_output": self.cycle_output,
        }

    def predict_sums(
        self, local_sums: Tensor, links: Tensor, link_weights: Tensor, max_rounds: int
    ) -> Tensor:
        """Return each node's return and length. The arguments are those of `SegmentGraph`."""
        sources, targets = links.T

        def update_states(states: Tensor) -> Tensor:
            messages = torch.zeros_like(states).index_add(
                0, sources, link_weights * states[targets]
            )
            updated: Tensor = self.sum_update(torch.stack([local_sums, messages], -1))
            return updated[..., 0]

        tolerance = _CONFIG.sum_tolerance * local_sums.abs().amax(0)
        return _iterate_update(update_states, torch.zeros_like(local_sums), tolerance, max_rounds)

    def predict_cycle_logits(self, is_source: Tensor, links: Tensor, max_rounds: int) -> Tensor:
        """Return the logit that a connection from the marked node to each node closes a cycle.

        Marking the query's node is the labeling trick of NBFNet (Zhu et al., 2021). Without it,
        message passing cannot tell a cycle from a long path.

        Args:
            is_source: Shape (nodes, queries). 1 at each query's source node, and otherwise 0.
            links: Shape (links, 2).
            max_rounds: The maximum number of rounds.
        """
        sources, targets = links.T
        initial_states = is_source.new_zeros((*is_source.shape, _CONFIG.reachability_size))
        source_indices = sources[:, None, None].expand(-1, *initial_states.shape[1:])

        def update_states(states: Tensor) -> Tensor:
            messages = initial_states.scatter_reduce(0, source_indices, states[targets], "amax")
            inputs = torch.cat([is_source[..., None], messages], -1)
            return torch.sigmoid(self.reachability_update(inputs))

        tolerance = _CONFIG.reachability_tolerance
        states = _iterate_update(update_states, initial_states, tolerance, max_rounds)
        logits: Tensor = self.cycle_output(states)
        return logits[..., 0]


def _iterate_update(
    update_states: Callable[[Tensor], Tensor],
    states: Tensor,
    tolerance: Tensor | float,
    max_rounds: int,
) -> Tensor:
    """Iterate to a fixed point. If gradients are enabled, differentiate further rounds from it."""
    with torch.no_grad():
        for _ in range(max_rounds):
            previous_states = states
            states = update_states(states)
            if ((states - previous_states).abs() <= tolerance).all():
                break
    if torch.is_grad_enabled():
        for _ in range(_CONFIG.differentiated_rounds):
            states = update_states(states)
    return states
