"""PCN's commands. A *command* is a desired return followed by a desired number of steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from policygraph.learners.deep.common.episodes import ActionArray, Episode
from policygraph.utils.arrays import BoolArray, FloatArray
from policygraph.utils.tolerances import RETURN_RTOL

# A command is reduced by many rewards, so its error is larger than that of one sum.
_COMMAND_ERROR_FACTOR = 10
_MIN_COMMAND_SCALE = 0.01
# Under discounting, a missed command grows exponentially. This bound is finite in float32.
_MAX_DESIRED_RETURN = 1e30


class HindsightSteps(NamedTuple):
    """Steps of episodes, each with the command that the rest of its episode fulfilled.

    Attributes:
        observations: Shape (steps, observation size).
        commands: Shape (steps, objectives + 1).
        actions: The encoded action of each step.
    """

    observations: FloatArray
    commands: FloatArray
    actions: ActionArray


def make_hindsight_command(episode: Episode) -> FloatArray:
    """Return the command that `episode` fulfilled, as a new array of shape (objectives + 1,)."""
    return np.append(episode.discounted_return, len(episode))


def update_commands(commands: FloatArray, rewards: ArrayLike, gamma: float) -> FloatArray:
    """Return the commands after one step: (desired return - reward) / gamma, and one step fewer.

    Args:
        commands: Shape (..., objectives + 1).
        rewards: Shape (..., objectives).
        gamma: The discount factor.
    """
    desired_returns = commands[..., :-1] - np.asarray(rewards, float)
    if gamma < 1:
        limit = gamma * _MAX_DESIRED_RETURN
        desired_returns = desired_returns.clip(-limit, limit) / gamma
    return np.concatenate([desired_returns, commands[..., -1:] - 1], axis=-1)


def compute_remaining_commands(episode: Episode, command: FloatArray) -> FloatArray:
    """Return what remains of `command` at each observation: shape (steps + 1, objectives + 1)."""
    if episode.gamma < 1:
        commands = [command]
        for reward in episode.rewards:
            commands.append(update_commands(commands[-1], reward, episode.gamma))
        return np.array(commands)
    decrements = np.column_stack([episode.rewards, np.ones(len(episode))])
    return np.subtract.accumulate(np.vstack([command, decrements]))


def compute_hindsight_commands(episode: Episode) -> FloatArray:
    """Return each step's return-to-go and remaining steps: shape (steps, objectives + 1)."""
    if episode.gamma == 1:
        return compute_remaining_commands(episode, make_hindsight_command(episode))[:-1]
    # The forward recursion would amplify rounding errors by 1 / gamma at each step.
    returns = episode.rewards.copy()
    for step in reversed(range(len(episode) - 1)):
        returns[step] += episode.gamma * returns[step + 1]
    return np.column_stack([returns, np.arange(len(episode), 0, -1)])


def relabel_episodes(episodes: Sequence[Episode]) -> HindsightSteps:
    """Concatenate the steps of `episodes`, labeled with their hindsight commands."""
    commands = [compute_hindsight_commands(episode) for episode in episodes]
    return HindsightSteps(
        observations=np.concatenate([episode.observations[:-1] for episode in episodes]),
        commands=np.concatenate(commands),
        actions=np.concatenate([episode.actions for episode in episodes]),
    )


def compute_tolerance(commands: FloatArray, rtol: FloatArray | float = RETURN_RTOL) -> FloatArray:
    """Return how close to 0 each component of these commands must come to count as fulfilled."""
    scale = np.maximum(abs(np.atleast_2d(commands)).max(axis=0), _MIN_COMMAND_SCALE)
    return np.asarray(_COMMAND_ERROR_FACTOR * rtol * scale)


def is_fulfilled(remaining_commands: FloatArray, tolerance: FloatArray) -> BoolArray:
    """Return whether each command, along the last axis, is within `tolerance` of 0."""
    return np.asarray((abs(remaining_commands) <= tolerance).all(axis=-1))
