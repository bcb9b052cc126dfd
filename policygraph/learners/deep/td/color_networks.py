"""The actor and the critic of `ColorActorCritic`, and the colors that condition them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from policygraph.learners.deep.common.networks import Network, build_linear
from policygraph.learners.deep.td import losses
from policygraph.learners.deep.td.actor import Actor, ActorInput, Decision
from policygraph.learners.deep.td.networks import ConditionedPerceptron, FeatureNetwork
from policygraph.utils.arrays import FloatArray


@dataclass(frozen=True)
class ColorNetworkConfig:
    """Constants of the networks. All are empirical.

    Attributes:
        embedding_size: The length of a color's embedding.
        embedding_gain: Scales the centered weights before their embedding.
        action_gain: Scales a continuous action and its square, both of which the critic reads. One
            action changes a value little, and its cost is often quadratic.
        value_gain: Multiplies the critic's outputs. Adam's steps in the output layer would
            otherwise change values by more than actions differ. It slows the first updates, so
            discrete observations, which often need few, do without it.
        switch_margin: The gain in scaled utility for which the actor changes its color.
        palette_blend: The other colors that it may change to lie this far toward each objective.
    """

    embedding_size: int = 16
    embedding_gain: float = 1.25
    action_gain: float = 2.0
    value_gain: float = 0.3
    switch_margin: float = 0.005
    palette_blend: tuple[float, ...] = (0.15, 0.5)


_CONFIG = ColorNetworkConfig()


class ColorPlan(NamedTuple):
    """The colors that a policy follows. A color is a vector of weights on the scaled objectives.

    Attributes:
        first: The first color.
        second: The color from `switch_step` on.
        switch_step: The step at which the color changes; infinite for a stationary policy.
        period: After this many steps the plan starts again.
        is_improving: Whether the actor may, at each step, change to a neighboring color whose
            value under the planned color's weights is higher.
        palette_index: The neighboring color that it follows now; 0 is the planned one.
        action_rank: At `switch_step` it skips this many of the best discrete actions.
    """

    first: FloatArray
    second: FloatArray
    switch_step: float = math.inf
    period: float = math.inf
    is_improving: bool = False
    palette_index: int = 0
    action_rank: int = 0

    @classmethod
    def from_memory(cls, memory: FloatArray) -> Self:
        """Invert `to_memory`."""
        first, second = memory[:-5].reshape(2, -1)
        switch_step, period, is_improving, *indices = memory[-5:].tolist()
        return cls(first, second, switch_step, period, bool(is_improving), *map(int, indices))

    def to_memory(self) -> FloatArray:
        """Return the plan as one vector, which begins with `first`."""
        scalars = [self.switch_step, self.period, self.is_improving]
        indices = [self.palette_index, self.action_rank]
        return np.concatenate([self.first, self.second, scalars, indices])


class ColorEmbedding(Network):
    """Maps colors of shape (n, objectives) to learned embeddings of shape (n, output_size)."""

    def __init__(self, objective_count: int) -> None:
        super().__init__()
        self.output_size = _CONFIG.embedding_size
        self.layer = build_linear(objective_count, self.output_size)

    def get_saved_parts(self) -> Mapping[str, nn.Module]:
        return {"layer": self.layer}

    def forward(self, colors: Tensor) -> Tensor:
        centered = (colors - 1 / colors.shape[1]) * _CONFIG.embedding_gain
        embeddings: Tensor = self.layer(centered).tanh()
        return embeddings


class ColorActor(Actor):
    """The actor pi(a, c' | s, c) and the vector critic Q(s, a, c), on shared features.

    With continuous actions the actor is a network. With discrete ones the critic has
    a dueling head (Wang et al., 2016), and the actor maximizes it exactly.

    Args:
        features: The network for the observations, which the critic's loss trains.
        action_size: The number of discrete actions, or of continuous dimensions.
        objective_count: The length of a reward.
        hidden_size: The width of the hidden layers.
        is_continuous: Whether actions are continuous.
    """

    def __init__(
        self,
        features: FeatureNetwork,
        *,
        action_size: int,
        objective_count: int,
        hidden_size: int,
        is_continuous: bool,
    ) -> None:
        super().__init__()
        self.objective_count = objective_count
        self.features = features
        self._value_gain = 1.0 if features.is_discrete else _CONFIG.value_gain
        self.embedding = ColorEmbedding(objective_count)
        feature_count = features.output_size
        embedding_size = self.embedding.output_size
        self.policy = None
        if is_continuous:
            self.policy = ConditionedPerceptron(
                feature_count, embedding_size, action_size, hidden_size=hidden_size
            )
        self.critic = ConditionedPerceptron(
            feature_count + 2 * action_size if is_continuous else feature_count,
            embedding_size,
            objective_count if is_continuous else (1 + action_size) * objective_count,
            hidden_size=hidden_size,
        )

    def get_saved_parts(self) -> Mapping[str, nn.Module]:
        parts = {"features": self.features, "embedding": self.embedding, "critic": self.critic}
        return parts if self.policy is None else parts | {"policy": self.policy}

    def compute_action_values(self, features: Tensor, embeddings: Tensor) -> Tensor:
        """Return Q of each discrete action, with shape (n, actions, objectives)."""
        outputs: Tensor = self.critic(features, embeddings)
        outputs = self._value_gain * outputs.view(len(features), -1, self.objective_count)
        advantages = outputs[:, 1:]
        return outputs[:, :1] + advantages - advantages.mean(1, keepdim=True)

    def compute_values(self, features: Tensor, actions: Tensor, embeddings: Tensor) -> Tensor:
        """Return Q of the given actions, with shape (n, objectives)."""
        if self.policy is None:
            action_values = self.compute_action_values(features, embeddings)
            return losses.select_action_values(action_values, actions)
        gain = _CONFIG.action_gain
        inputs = torch.cat([features, gain * actions, gain * actions.square()], 1)
        values: Tensor = self.critic(inputs, embeddings)
        return self._value_gain * values

    def select_actions(
        self, features: Tensor, embeddings: Tensor, colors: Tensor, masks: Tensor | None
    ) -> Tensor:
        """Return the greedy action of each color."""
        if self.policy is None:
            action_values = self.compute_action_values(features, embeddings)
            utilities = losses.compute_utilities(action_values, colors[:, None])
            return losses.select_greedy_actions(utilities, masks)
        logits: Tensor = self.policy(features, embeddings)
        return logits.tanh()

    def predict_returns(
        self, features: Tensor, colors: Tensor, masks: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the greedy action of each color, and its Q with shape (n, objectives)."""
        embeddings = self.embedding(colors)
        actions = self.select_actions(features, embeddings, colors, masks)
        return actions, self.compute_values(features, actions, embeddings)

    def decide(self, inputs: ActorInput) -> Decision:
        plan = ColorPlan.from_memory(inputs.memory)
        is_second = inputs.step % plan.period >= plan.switch_step
        color = plan.second if is_second else plan.first
        features = self.features(self.to_tensor(inputs.observation[None]))
        mask = None if inputs.mask is None else self.to_tensor(inputs.mask)
        memory = inputs.memory
        index = 0
        if plan.is_improving:
            # Generalized policy improvement (Barreto et al., 2017) chooses the successor color.
            palette = self.to_tensor(_build_palette(color))
            actions, values = self.predict_returns(features.expand(len(palette), -1), palette, mask)
            utilities = losses.compute_utilities(values, palette[0])
            utilities[plan.palette_index] += _CONFIG.switch_margin
            index = int(utilities.argmax())
            memory = plan._replace(palette_index=index).to_memory()
        else:
            colors = self.to_tensor(color[None].astype(np.float32))
            embeddings = self.embedding(colors)
            actions = self.select_actions(features, embeddings, colors, mask)
            if plan.action_rank and inputs.step == plan.switch_step:
                values = self.compute_action_values(features, embeddings)[0]
                utilities = losses.compute_utilities(values, colors)
                actions = losses.select_ranked_action(utilities, mask, plan.action_rank)[None]
        # Diverged weights must not send NaN to the environment.
        action = actions[index].nan_to_num().cpu().numpy()
        return Decision(action[()], memory, 2 * index + is_second)


def _build_palette(color: FloatArray) -> np.typing.NDArray[np.float32]:
    directions = np.eye(len(color)) - color
    neighbors = [color + blend * directions for blend in _CONFIG.palette_blend]
    return np.vstack([color, *neighbors], dtype=np.float32)


class ColorNetworks(Network):
    """All that `ColorActorCritic` trains.

    Attributes:
        online: The networks that gradients change.
        target: Their Polyak average, which policies are frozen from.
        parameter_pairs: Each parameter of `target`, with that of `online`.
        gain: In a continuing task, maps a color's embedding to its scaled reward per step.
    """

    def __init__(self, online: ColorActor) -> None:
        super().__init__()
        self.online = online
        self.target = online.copy_frozen()
        self.parameter_pairs = list(zip(self.target.parameters(), online.parameters(), strict=True))
        self.gain = build_linear(online.embedding.output_size, online.objective_count)
        for parameter in self.gain.parameters():
            nn.init.zeros_(parameter)

    def get_saved_parts(self) -> Mapping[str, nn.Module]:
        return {"online": self.online, "target": self.target, "gain": self.gain}
