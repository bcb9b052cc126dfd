"""PCN's policy network."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from policygraph.learners.deep.common.networks import InputScaler, Network, build_linear, build_mlp
from policygraph.learners.deep.common.training import GuardedAdam
from policygraph.utils.arrays import FloatArray


@dataclass(frozen=True)
class NetworkConfig:
    """Constants of the policy network. All are empirical.

    Attributes:
        frequency_count: The Fourier frequencies for each component of an observation or command.
        time_frequency_count: Further frequencies for the remaining steps, which distinguish the
            steps of a long episode.
        max_time_frequency: The highest of them in radians per step, below the Nyquist limit of pi.
        time_frequency_ratio: The ratio between two consecutive ones.
        embedding_gain: Scales the initial weights of the embeddings. At torch's default they start
            almost linear, and fit episodes slowly.
    """

    frequency_count: int = 3
    time_frequency_count: int = 8
    max_time_frequency: float = 2.4
    time_frequency_ratio: float = 1.7
    embedding_gain: float = 4


_CONFIG = NetworkConfig()


class CommandNetwork(Network):
    """Multiplies the embeddings of a state and of a command, and maps the product to an action.

    Args:
        state_size: The components of a state.
        command_size: The number of objectives plus 1.
        output_size: The number of discrete actions, or the dimensions of a continuous action.
        hidden_size: The width of each layer.
        has_binary_states: Whether states are bits, which need no Fourier features.
    """

    time_frequencies: Tensor

    def __init__(
        self,
        *,
        state_size: int,
        command_size: int,
        output_size: int,
        hidden_size: int,
        has_binary_states: bool = False,
    ) -> None:
        super().__init__()
        self.state_size = state_size
        self.command_size = command_size
        self.output_size = output_size
        self.hidden_size = hidden_size
        self.has_binary_states = has_binary_states
        state_frequency_count = 0 if has_binary_states else _CONFIG.frequency_count
        self.state_scaler = InputScaler(state_size, state_frequency_count)
        self.command_scaler = InputScaler(command_size, _CONFIG.frequency_count, use_asinh=True)
        command_feature_count = self.command_scaler.output_size + 2 * _CONFIG.time_frequency_count
        self.state_embedding = build_linear(self.state_scaler.output_size, hidden_size)
        self.command_embedding = build_linear(command_feature_count, hidden_size)
        self.head = build_mlp(hidden_size, hidden_size, output_size)
        exponents = torch.arange(_CONFIG.time_frequency_count, dtype=torch.float32)
        frequencies = _CONFIG.max_time_frequency / _CONFIG.time_frequency_ratio**exponents
        self.register_buffer("time_frequencies", frequencies)
        with torch.no_grad():
            self.state_embedding.weight *= _CONFIG.embedding_gain
            self.command_embedding.weight *= _CONFIG.embedding_gain

    def get_saved_parts(self) -> Mapping[str, Tensor | nn.Module]:
        return {
            "time_frequencies": self.time_frequencies,
            "state_scaler": self.state_scaler,
            "command_scaler": self.command_scaler,
            "state_embedding": self.state_embedding,
            "command_embedding": self.command_embedding,
            "head": self.head,
        }

    def create_optimizer(self) -> GuardedAdam:
        """Return a new optimizer of all parameters."""
        return GuardedAdam("policy network", self.get_named_parameters())

    def compute_features(
        self, states: FloatArray, commands: FloatArray, *, clip_commands: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Return the arguments of `forward`.

        Args:
            states: Shape (n, state_size).
            commands: Shape (n, command_size).
            clip_commands: Whether to clip the commands to the range seen in training.
        """
        command_tensor = self.to_tensor(commands)
        if clip_commands:
            command_tensor = command_tensor.clamp(self.command_scaler.low, self.command_scaler.high)
        state_features = self.state_scaler(self.to_tensor(states))
        return state_features, self.compute_command_features(command_tensor)

    def compute_command_features(self, commands: Tensor) -> Tensor:
        """Return the scaled commands, followed by the Fourier features of their horizons."""
        angles = commands[:, -1:].float() * self.time_frequencies
        return torch.cat([self.command_scaler(commands), angles.sin(), angles.cos()], 1)

    def forward(self, state_features: Tensor, command_features: Tensor) -> Tensor:
        """Return action logits, or continuous actions, of shape (n, output_size)."""
        gate = 2 * self.state_embedding(state_features).sigmoid()
        outputs: Tensor = self.head(gate * self.command_embedding(command_features).tanh())
        return outputs
