"""A frozen WAE-MDP, as the state encoder of WAE-PCN's policy network."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.pcn.commands import compute_remaining_commands
from policygraph.learners.deep.wae.augmented_mdp import LABELS, compute_labels
from policygraph.learners.deep.wae.model import WAEMDP
from policygraph.utils.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class LatentEncoder:
    """Implements `StateEncoder` with a frozen WAE-MDP.

    Attributes:
        is_augmented: Whether the command is encoded too. Otherwise it stays exact beside the code.
        version: Counts the encoders of one learner.
        is_injective: Whether each of its training observations has a code of its own.
    """

    model: WAEMDP
    is_augmented: bool
    version: int
    is_injective: bool

    @property
    def bit_count(self) -> int:
        """The number of learned bits."""
        return self.model.settings.bits

    def encode(
        self, observations: FloatArray, commands: FloatArray, labels: FloatArray | None = None
    ) -> IntArray:
        """Return the code of each observation and command."""
        inputs = np.hstack([observations, commands]) if self.is_augmented else observations
        return self.model.encode(inputs, labels)

    def compute_episode_labels(self, episode: Episode, commands: FloatArray) -> FloatArray:
        """Return the label bits of each observation, given the remaining `commands`."""
        return compute_labels(episode, commands if self.is_augmented else None)

    def compute_inputs(
        self, observations: FloatArray, commands: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the policy network's states and commands for observations."""
        return self.compute_latent_inputs(self.encode(observations, commands), commands)

    def compute_latent_inputs(
        self, codes: IntArray, commands: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the policy network's states and commands for latent states."""
        bits = self.model.unpack_bits(codes)[:, len(LABELS) :]
        return bits, np.ones_like(commands) if self.is_augmented else commands

    def make_state_keys(self, episode: Episode, command: FloatArray) -> list[Hashable]:
        """Return the graph node of each observation of an episode that began with `command`."""
        commands = compute_remaining_commands(episode, command)
        labels = self.compute_episode_labels(episode, commands)
        codes = self.encode(episode.observations, commands, labels)
        return [self.format_code(code) for code in codes.tolist()]

    def format_code(self, code: int) -> str:
        """Return a graph node's name: the version, the learned bits in hex, and the labels."""
        labels = [name for index, name in enumerate(LABELS) if code >> index & 1]
        return " ".join([f"z{self.version}-{code >> len(LABELS):x}", *labels])
