"""A policy network that maps an observation and a command to an action."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch

from policygraph.learners.deep.common.encoding import ActionEncoder
from policygraph.learners.deep.common.episodes import ActionArray, Episode
from policygraph.learners.deep.common.networks import to_float_array
from policygraph.learners.deep.common.rollouts import RunningEpisode
from policygraph.learners.deep.pcn.commands import update_commands
from policygraph.learners.deep.pcn.network import CommandNetwork
from policygraph.utils.arrays import BoolArray, FloatArray

type _CacheKey = tuple[str, bytes, bool]

_MAX_CACHE_SIZE = 2_000
_MAX_CACHE_KEY_BYTES = 4_096


@dataclass(frozen=True)
class ActorConfig:
    """Constants of action sampling.

    Attributes:
        action_noise: The standard deviation of the noise on continuous actions. PCN uses 0.1 on a
            range of 1, and encoded actions have a range of 2.
    """

    action_noise: float = 0.2


_CONFIG = ActorConfig()


class StateEncoder(Protocol):
    """A frozen mapping to binary latent states, which the network sees in place of observations.

    Attributes:
        version: Increases with each encoder of one learner.
        is_injective: Whether each of its training observations has a latent state of its own.
        bit_count: The size of a latent state.
    """

    @property
    def version(self) -> int: ...

    @property
    def is_injective(self) -> bool: ...

    @property
    def bit_count(self) -> int: ...

    def compute_inputs(
        self, observations: FloatArray, commands: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the states and the commands to give to the network."""
        ...

    def make_state_keys(self, episode: Episode, command: FloatArray) -> list[Hashable]:
        """Return the graph node of each observation of an episode that began with `command`."""
        ...


@dataclass(eq=False)
class Actor:
    """A network with its input and output encodings. It defines one policy for each command.

    `select_actions` caches the network's outputs, so call it only once the network is frozen.
    """

    network: CommandNetwork
    action_encoder: ActionEncoder
    state_encoder: StateEncoder | None = None
    _output_cache: dict[_CacheKey, FloatArray] = field(default_factory=dict, init=False)

    def compute_inputs(
        self, observations: FloatArray, commands: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the states and the commands that the network sees."""
        if self.state_encoder is None:
            return observations, commands
        return self.state_encoder.compute_inputs(observations, commands)

    def compute_outputs(
        self, states: FloatArray, commands: FloatArray, *, clip_commands: bool = True
    ) -> FloatArray:
        """Return the logits, or continuous actions, for the result of `compute_inputs`."""
        with torch.inference_mode():
            features = self.network.compute_features(states, commands, clip_commands=clip_commands)
            return to_float_array(self.network(*features))

    def select_actions(
        self,
        observations: FloatArray,
        commands: FloatArray,
        action_masks: Sequence[BoolArray | None],
        rng: np.random.Generator | None = None,
    ) -> ActionArray:
        """Return an encoded action for each row.

        Args:
            observations: Shape (n, observation size).
            commands: Shape (n, objectives + 1).
            action_masks: For each row, the allowed actions, or None for all.
            rng: Samples the actions. Without it they are greedy.
        """
        if rng is not None:
            commands = np.column_stack([commands[:, :-1], commands[:, -1].clip(1)])
        outputs = self._look_up_outputs(observations, commands, clip_commands=rng is None).copy()
        if self.action_encoder.is_continuous:
            if rng is not None:
                outputs += rng.normal(0, _CONFIG.action_noise, outputs.shape)
            return outputs.clip(-1, 1)
        for index, action_mask in enumerate(action_masks):
            if action_mask is not None:
                outputs[index, ~action_mask] = -np.inf
        if rng is not None:
            # The Gumbel-max trick samples from the softmax of the logits.
            outputs += rng.gumbel(size=outputs.shape)
        return np.asarray(outputs.argmax(axis=1))

    def select_batch(
        self, episodes: Sequence[RunningEpisode], rng: np.random.Generator | None
    ) -> ActionArray:
        """Implement `BatchPolicy`. An episode's context is what remains of its command."""
        for episode in episodes:
            if episode.rewards:
                episode.context = update_commands(
                    episode.context, episode.rewards[-1], episode.gamma
                )
        return self.select_actions(
            np.array([episode.observations[-1] for episode in episodes]),
            np.array([episode.context for episode in episodes]),
            [episode.action_mask for episode in episodes],
            rng,
        )

    def _look_up_outputs(
        self, observations: FloatArray, commands: FloatArray, *, clip_commands: bool
    ) -> FloatArray:
        """Cache by observation, and also by latent state, which repeats even under noise."""

        def compute_from_observations() -> FloatArray:
            states, inputs = self.compute_inputs(observations, commands)
            if self.state_encoder is None:
                return self.compute_outputs(states, inputs, clip_commands=clip_commands)
            return self._memoize(
                ("latent", states.tobytes() + inputs.tobytes(), clip_commands),
                lambda: self.compute_outputs(states, inputs, clip_commands=clip_commands),
            )

        key = ("observation", observations.tobytes() + commands.tobytes(), clip_commands)
        return self._memoize(key, compute_from_observations)

    def _memoize(self, key: _CacheKey, compute: Callable[[], FloatArray]) -> FloatArray:
        outputs = self._output_cache.get(key)
        if outputs is None:
            outputs = compute()
            if len(self._output_cache) < _MAX_CACHE_SIZE and len(key[1]) <= _MAX_CACHE_KEY_BYTES:
                self._output_cache[key] = outputs
        return outputs
