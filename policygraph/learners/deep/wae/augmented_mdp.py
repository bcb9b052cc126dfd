"""The target-augmented MDP of WAE-PCN, as the transitions that a WAE-MDP learns from.

A state is an observation with what remains of the command. Each episode leaves from the reset
state, an input of zeros, and its last state leads back there, so that the chain is ergodic.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policygraph.envs.api import validate_env
from policygraph.envs.discretization import ObservationGrid
from policygraph.envs.spaces import Env
from policygraph.errors import InputError
from policygraph.learners.deep.common.encoding import (
    DiscreteActionEncoder,
    ObservationEncoder,
    create_discrete_action_encoder,
)
from policygraph.learners.deep.common.episodes import ActionArray, Episode, pack_rows
from policygraph.learners.deep.common.rollouts import (
    EpisodeRequest,
    EpisodeRunner,
    RunningEpisode,
)
from policygraph.learners.deep.pcn.commands import (
    compute_remaining_commands,
    compute_tolerance,
    is_fulfilled,
)
from policygraph.mdp.rewards import RewardValidator
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray
from policygraph.utils.keys import make_key
from policygraph.utils.validation import create_rng, require_integer

LABELS = ("reset", "ended", "goal")
"""The bits of a latent state that are exact and not learned, the lowest first."""
RESET = 0
ENDED = 1
GOAL = 2


@dataclass(eq=False)
class Transitions:
    """Transitions of the augmented MDP, one in each row.

    Attributes:
        inputs: Shape (n, input size). The states; `next_inputs` holds their successors.
        labels: Shape (n, 3). A 0 or 1 for each of `LABELS`; likewise `next_labels`.
        actions: Shape (n,). Action indices.
        rewards: Shape (n, objectives).
        ambiguous_termination: Shape (n,). Steps that were both terminated and truncated, so that
            the time limit may have set `terminated`.
    """

    inputs: FloatArray
    labels: FloatArray
    actions: IntArray
    rewards: FloatArray
    next_inputs: FloatArray
    next_labels: FloatArray
    ambiguous_termination: BoolArray

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, indices: Any) -> Transitions:
        return Transitions(**{name: getattr(self, name)[indices] for name in _COLUMN_NAMES})

    @classmethod
    def concatenate(cls, parts: Sequence[Transitions]) -> Transitions:
        """Return the rows of all `parts`, in order."""
        columns = {name: [getattr(part, name) for part in parts] for name in _COLUMN_NAMES}
        return cls(**{name: np.concatenate(arrays) for name, arrays in columns.items()})

    def drop_resets(self) -> Transitions:
        """Return the environment's steps, without those into and out of the reset state."""
        return self[(self.labels[:, RESET] == 0) & (self.next_labels[:, RESET] == 0)]

    def subsample_by_cell(self, grid: ObservationGrid, max_count: int) -> Transitions:
        """Return the last `max_count` rows of each action in each cell of `grid`."""
        cells = np.column_stack([grid.compute_bins(self.inputs), self.labels, self.actions])
        _, groups, sizes = np.unique(pack_rows(cells), return_inverse=True, return_counts=True)
        order = np.argsort(groups, kind="stable")
        rank_from_end = sizes.cumsum()[groups[order]] - np.arange(len(self))
        return self[order[rank_from_end <= max_count]]


_COLUMN_NAMES = [column.name for column in fields(Transitions)]


def compute_labels(episode: Episode, commands: FloatArray | None = None) -> FloatArray:
    """Return the label bits of each observation: shape (steps + 1, 3).

    Args:
        episode: The episode.
        commands: What remains of the command at each observation. The goal is an ending with the
            command fulfilled. Without commands a state does not include the time, so the time
            limit is no ending.
    """
    labels = np.zeros((len(episode) + 1, len(LABELS)))
    if commands is None:
        labels[-1, ENDED] = episode.terminated and not episode.truncated
    elif episode.is_complete:
        labels[-1, ENDED] = 1
        labels[-1, GOAL] = is_fulfilled(commands[-1], compute_tolerance(commands[0]))
    return labels


def build_transitions(episode: Episode, command: FloatArray | None = None) -> Transitions:
    """Return an episode's transitions from reset to reset; with `command`, augmented by it."""
    commands = None if command is None else compute_remaining_commands(episode, command)
    observations = episode.observations
    inputs = _pad(observations if commands is None else np.hstack([observations, commands]))
    labels = _pad(compute_labels(episode, commands))
    labels[[0, -1], RESET] = 1
    ambiguous_termination = np.zeros(len(episode) + 2, bool)
    ambiguous_termination[-2] = commands is None and episode.terminated and episode.truncated
    transitions = Transitions(
        inputs=inputs[:-1],
        labels=labels[:-1],
        actions=_pad(episode.actions),
        rewards=_pad(episode.rewards),
        next_inputs=inputs[1:],
        next_labels=labels[1:],
        ambiguous_termination=ambiguous_termination,
    )
    return transitions if labels[-2, ENDED] else transitions[:-1]


def _pad(rows: NDArray[Any]) -> NDArray[Any]:
    """Add a row of zeros at both ends. `np.pad` takes several times as long."""
    padded = np.zeros((len(rows) + 2, *rows.shape[1:]), rows.dtype)
    padded[1:-1] = rows
    return padded


class _CollectionPolicy:
    """A user's function, or uniformly random allowed actions, as a `BatchPolicy`."""

    def __init__(self, policy: Callable[[Any], Any] | None, encoder: DiscreteActionEncoder) -> None:
        self._policy = policy
        self._indices = np.arange(encoder.size)
        self._index_by_key = {make_key(a): index for index, a in enumerate(encoder.actions)}

    def select_batch(
        self, episodes: Sequence[RunningEpisode], rng: np.random.Generator | None
    ) -> ActionArray:
        return np.array([self._select_action(episode, rng) for episode in episodes])

    def _select_action(self, episode: RunningEpisode, rng: np.random.Generator | None) -> int:
        mask = episode.action_mask
        if self._policy is None:
            allowed = self._indices if mask is None else self._indices[mask]
            return int(allowed[np.random.default_rng(rng).integers(len(allowed))])
        action = self._policy(episode.raw_observation)
        index = self._index_by_key.get(make_key(action))
        if index is None:
            raise InputError(
                f"policy returned {action!r}, which is not in the action space or on its grid."
            )
        if mask is not None and not mask[index]:
            raise InputError(
                f"policy returned {action!r} for the observation {episode.raw_observation!r}, "
                "where the action mask forbids it."
            )
        return index


def collect(
    env: Env, steps: int, policy: Callable[[Any], Any] | None = None, *, seed: int | None = None
) -> Transitions:
    """Collect transitions to train a standalone WAE-MDP on.

    Args:
        env: The environment. Continuous actions are taken from a grid.
        steps: The number of steps to take.
        policy: Maps an observation to an action. By default actions are uniformly random.
        seed: Seeds the environment and the random actions.

    Raises:
        InputError: An argument or a space is unsupported, or `policy` returns an invalid action.
    """
    validate_env(env)
    steps = require_integer("steps", steps, minimum=1)
    action_encoder = create_discrete_action_encoder(env.action_space)
    runner = EpisodeRunner(
        [env],
        observation_encoder=ObservationEncoder.from_space(env.observation_space),
        action_encoder=action_encoder,
        validate_reward=RewardValidator(()).validate,
        rng=create_rng(seed),
    )
    batch_policy = _CollectionPolicy(policy, action_encoder)
    parts = []
    while steps:
        episode = runner.run_episode(EpisodeRequest(steps, policy=batch_policy))
        parts.append(build_transitions(episode))
        steps -= len(episode)
    return Transitions.concatenate(parts)
