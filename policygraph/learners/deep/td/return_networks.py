"""The generative critic and the return-conditioned actor of `ReturnActorCritic`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from policygraph.learners.deep.common.encoding import ActionEncoder
from policygraph.learners.deep.common.networks import (
    InputScaler,
    Network,
    build_linear,
    to_float_array,
)
from policygraph.learners.deep.td import losses
from policygraph.learners.deep.td.actor import Actor, ActorInput, Decision
from policygraph.learners.deep.td.networks import FeatureNetwork
from policygraph.learners.deep.td.observation_clusters import (
    MAX_OBSERVATION_SIZE,
    ObservationQuantizer,
)
from policygraph.learners.deep.td.return_utilities import HeadUtilities
from policygraph.utils.arrays import FloatArray


@dataclass(frozen=True)
class ReturnNetworkConfig:
    """Constants of the networks. All are empirical.

    Attributes:
        frequency_count: The Fourier frequencies of each input that has them.
        max_fourier_input_size: Wider observations get no Fourier features.
        max_bandwidth: For inputs of unit size, the standard deviations of the random features'
            angles are spread geometrically from 1 to this.
        ridge: The least-squares penalty on changing the output layer, in transitions.
        aspiration: With continuous actions, a command lies this far from its particle toward the
            head's preference. Heads with equal particles could otherwise never act differently.
    """

    frequency_count: int = 3
    max_fourier_input_size: int = 4
    max_bandwidth: float = 16.0
    ridge: float = 1e-4
    aspiration: float = 0.5


_CONFIG = ReturnNetworkConfig()


def _build_trunk(input_size: int, hidden_size: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for size in (input_size, hidden_size):
        normalization = nn.LayerNorm(hidden_size, dtype=torch.float32)
        layers += [build_linear(size, hidden_size), normalization, nn.ReLU()]
    return nn.Sequential(*layers)


def _solve_ridge(design: Tensor, targets: Tensor) -> Tensor:
    """Solve ridge regression in its primal or its dual form, whichever is the smaller system."""
    is_dual = len(design) < design.shape[1]
    gram = design @ design.T if is_dual else design.T @ design
    gram.diagonal().add_(_CONFIG.ridge)
    factor, _ = torch.linalg.cholesky_ex(gram)
    if is_dual:
        return design.T @ torch.cholesky_solve(targets, factor)
    return torch.cholesky_solve(design.T @ targets, factor)


class SetGenerator(Network):
    """Emits a set of particles for each input, from one of several linear output layers.

    Gradients train the hidden layers. The output layers are solved by least squares, as in LS-DQN
    (Levine et al., 2017), which is precise enough to tell neighboring points of a front apart.
    Bootstrapping lowers the rank of learned features (Kumar et al., 2021), so the output layers
    also read fixed random Fourier features (Rahimi and Recht, 2007).

    Args:
        input_size: The number of inputs.
        hidden_size: The width of the hidden layers.
        group_count: The number of output layers, such as one for each discrete action.
        output_shape: (particles, objectives + 1).
    """

    weights: Tensor
    projection: Tensor

    def __init__(
        self, input_size: int, hidden_size: int, group_count: int, output_shape: tuple[int, int]
    ) -> None:
        super().__init__()
        self.output_shape = output_shape
        self.trunk = _build_trunk(input_size, hidden_size)
        projection = torch.randn(input_size, hidden_size // 2, dtype=torch.float32)
        bandwidths = _CONFIG.max_bandwidth ** torch.linspace(0, 1, projection.shape[1]).float()
        self.register_buffer("projection", bandwidths / math.sqrt(input_size) * projection)
        shape = (group_count, hidden_size + 2 * projection.shape[1], math.prod(output_shape))
        self.register_buffer("weights", torch.zeros(shape, dtype=torch.float32))

    def get_saved_parts(self) -> Mapping[str, Tensor | nn.Module]:
        return {"trunk": self.trunk, "projection": self.projection, "weights": self.weights}

    def compute_hidden(self, inputs: Tensor) -> Tensor:
        """Return the inputs of the output layers."""
        angles = inputs @ self.projection
        return torch.cat([self.trunk(inputs), angles.sin(), angles.cos()], 1)

    def generate_all(self, inputs: Tensor) -> Tensor:
        """Return the sets of all groups, with shape (n, groups, *output_shape)."""
        outputs = self.compute_hidden(inputs) @ self.weights
        return torch.unflatten(outputs, 2, self.output_shape).transpose(0, 1)

    def forward(self, inputs: Tensor, groups: Tensor | None = None) -> Tensor:
        """Return the set of each row's group, by default the first, as (n, *output_shape)."""
        hidden = self.compute_hidden(inputs)
        if groups is None:
            return torch.unflatten(hidden @ self.weights[0], 1, self.output_shape)
        outputs = hidden.new_empty(len(hidden), self.weights.shape[2])
        for group in torch.unique(groups).tolist():
            rows = (groups == group).nonzero()[:, 0]
            outputs[rows] = hidden[rows] @ self.weights[group]
        return torch.unflatten(outputs, 1, self.output_shape)

    def solve_output_layer(
        self, inputs: Tensor, groups: Tensor | None, targets: Tensor, row_weights: Tensor
    ) -> None:
        """Minimize the weighted squared error, with a ridge penalty toward the current weights."""
        scales = row_weights.sqrt()[:, None]
        design = (scales * self.compute_hidden(inputs)).double()
        residuals = (scales * (targets - self(inputs, groups)).flatten(1)).double()
        for group, weights in enumerate(self.weights):
            rows = slice(None) if groups is None else groups == group
            weights += _solve_ridge(design[rows], residuals[rows])


class ReturnActor(Actor):
    """The actor pi(a | s, g) and the critic G(s, a, z), with the rule that updates the command g.

    The memory of an episode is its head z, then the critic's particle and predicted reward for the
    last action. A policy therefore needs no rewards, and a lucky one cannot change its command.

    Args:
        features: The network for the observations. Only an extractor is used.
        action_encoder: The encoding of the actions.
        objective_count: The length of a reward.
        hidden_size: The width of the hidden layers.

    Attributes:
        quantizer: Removes the noise from observations, if they form clusters.
        critic: Emits one particle for each head, and last the expected reward.
        state_critic: With continuous actions, emits the particles of a state under the actor.
        discount: The discount factor of the particles.
        limits: Shape (2, objectives + 1). The bounds to which a state's particles are clipped.
    """

    discount: Tensor
    limits: Tensor
    frequencies: Tensor

    def __init__(
        self,
        features: FeatureNetwork,
        action_encoder: ActionEncoder,
        *,
        objective_count: int,
        hidden_size: int,
    ) -> None:
        super().__init__()
        frequency_count = _CONFIG.frequency_count
        self.features: FeatureNetwork | InputScaler = features
        clustered_size = 0
        if features.extractor is None:
            # Unlike a running standardization, this scaler rarely changes what has been fitted.
            size = len(features.mean)
            is_narrow = size <= _CONFIG.max_fourier_input_size
            self.features = InputScaler(size, frequency_count if is_narrow else 0)
            if size <= MAX_OBSERVATION_SIZE and not action_encoder.is_continuous:
                clustered_size = size
        self.quantizer = ObservationQuantizer(clustered_size)
        feature_count = self.features.output_size
        self.utilities = HeadUtilities(objective_count)
        head_count = self.utilities.head_count
        action_size = action_encoder.size
        critic_shape = (head_count + 1, objective_count + 1)
        self.state_critic = None
        if action_encoder.is_continuous:
            self.critic = SetGenerator(feature_count + action_size, hidden_size, 1, critic_shape)
            state_shape = (head_count, objective_count + 1)
            self.state_critic = SetGenerator(feature_count, hidden_size, 1, state_shape)
            frequency_count = 0
        else:
            self.critic = SetGenerator(feature_count, hidden_size, action_size, critic_shape)
        command_size = objective_count * (1 + 2 * frequency_count)
        self.policy = nn.Sequential(
            _build_trunk(feature_count + command_size, hidden_size),
            build_linear(hidden_size, action_size),
        )
        exponents = torch.arange(frequency_count, dtype=torch.float32)
        self.register_buffer("frequencies", math.pi * 2**exponents)
        self.register_buffer("discount", torch.ones((), dtype=torch.float32))
        self.register_buffer("limits", torch.zeros(2, objective_count + 1, dtype=torch.float32))

    def get_saved_parts(self) -> Mapping[str, Tensor | nn.Module]:
        parts: dict[str, Tensor | nn.Module] = {
            "quantizer": self.quantizer,
            "features": self.features,
            "utilities": self.utilities,
            "critic": self.critic,
            "policy": self.policy,
            "discount": self.discount,
            "limits": self.limits,
        }
        return parts if self.state_critic is None else parts | {"state_critic": self.state_critic}

    def compute_features(self, observations: NDArray[Any]) -> Tensor:
        """Map encoded observations, which may be noisy, to features."""
        features: Tensor = self.features(self.quantizer(self.to_tensor(observations)))
        return features

    def get_critic_inputs(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the inputs and groups of `critic` for these actions."""
        if self.state_critic is None:
            return features, actions
        return torch.cat([features, actions], 1), None

    def generate_action_sets(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return G(s, a, z) as (n, heads, objectives + 1), and the first step's part of it."""
        outputs: Tensor = self.critic(*self.get_critic_inputs(features, actions))
        return outputs[:, :-1], outputs[:, -1:]

    def generate_state_sets(self, features: Tensor, masks: Tensor | None = None) -> Tensor:
        """Return each head's particle under its best action, as (n, heads, objectives + 1)."""
        if self.state_critic is not None:
            return self.clip_particles(self.state_critic(features))
        return self.select_best_particles(self.critic.generate_all(features)[:, :, :-1], masks)

    def select_best_particles(self, action_sets: Tensor, masks: Tensor | None = None) -> Tensor:
        """Reduce (n, actions, heads, objectives + 1) to each head's best allowed action."""
        action_sets = self.clip_particles(action_sets)
        utilities = self.utilities.compute_utilities(action_sets).mT
        actions = losses.select_greedy_actions(utilities, None if masks is None else masks[:, None])
        return action_sets.take_along_dim(actions[:, None, :, None], 1)[:, 0]

    def clip_particles(self, particles: Tensor) -> Tensor:
        """Clip `particles` to `limits`."""
        return particles.clamp(self.limits[0], self.limits[1])

    def compute_logits(self, features: Tensor, commands: Tensor, heads: Tensor) -> Tensor:
        """Return the actor's output for the particles `commands`, of shape (n, objectives + 1)."""
        normalized = self.utilities.normalize(commands)
        if self.state_critic is not None:
            normalized = normalized.lerp(self.utilities.preferences[heads], _CONFIG.aspiration)
        centered = 2 * normalized - 1
        angles = (centered[:, :, None] * self.frequencies).flatten(1)
        logits: Tensor = self.policy(torch.cat([features, centered, angles.sin(), angles.cos()], 1))
        return logits

    def create_memory(self, head: int) -> FloatArray:
        """Return the memory that begins to follow `head`, with no previous action."""
        return np.concatenate([[head], np.zeros(2 * self.limits.shape[1])])

    @torch.inference_mode()
    def decide(self, inputs: ActorInput) -> Decision:
        """Select the next command by the rule of the TD target, and let the actor act on it."""
        features = self.compute_features(inputs.observation[None])
        masks = None if inputs.mask is None else self.to_tensor(inputs.mask[None])
        is_discrete = self.state_critic is None
        if is_discrete:
            outputs = self.critic.generate_all(features)
            particles = self.select_best_particles(outputs[:, :, :-1], masks)
        else:
            particles = self.generate_state_sets(features)
        head = int(inputs.memory[0])
        previous, reward = self.to_tensor(inputs.memory[1:]).float().view(2, 1, 1, -1)
        if inputs.memory[1:].any():
            candidates = reward + self.discount * particles
            head = int(
                self.utilities.select_candidates(candidates, previous, slice(head, head + 1))
            )
        logits = self.compute_logits(features, particles[:, head], self.to_tensor([head]))
        # Diverged weights must not send NaN to the environment.
        logits = logits.nan_to_num()
        if is_discrete:
            actions = losses.select_greedy_actions(logits, masks)
            output = outputs[0, int(actions)]
        else:
            actions = logits.tanh()
            output = self.critic(*self.get_critic_inputs(features, actions))[0]
        memory = to_float_array(torch.cat([output[head], output[-1]]))
        return Decision(actions[0].cpu().numpy()[()], np.concatenate([[head], memory]))
