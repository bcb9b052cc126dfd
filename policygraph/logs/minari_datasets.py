"""`read_minari`: episodes from a Minari dataset, through its public attributes alone."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from policygraph.errors import InputError
from policygraph.mdp.transition_log import TransitionLog
from policygraph.utils.arrays import FloatArray
from policygraph.utils.keys import make_key, reject_nan


def read_minari(dataset: Any, *, reward_key: str = "vector_reward") -> TransitionLog:
    """Read a Minari dataset with vector rewards, for `observe_all`.

    Args:
        dataset: A `minari.MinariDataset`, as `minari.load_dataset` returns.
        reward_key: The key of the reward vector in the episodes' `infos`, used if their `rewards`
            are scalars. Minari's Arrow storage holds only scalar rewards; MO-Gymnasium's
            `LinearReward` wrapper writes the vector under the default key.

    Raises:
        InputError: The dataset is empty, or an episode has no finite vector rewards.
    """
    if not hasattr(dataset, "iterate_episodes"):
        raise InputError(
            f"dataset must be a MinariDataset, got {dataset!r}. Pass minari.load_dataset(name)."
        )
    observations = _Interner("observation")
    actions = _Interner("action")
    columns: dict[str, list[Any]] = {}
    objective_count = None
    for episode in dataset.iterate_episodes():
        step_count = len(episode.terminations)
        if not step_count:
            continue
        rewards = _read_rewards(episode, reward_key, objective_count)
        objective_count = rewards.shape[1]
        observation_indices = observations.add_all(_unbatch(episode.observations))
        is_last = np.arange(step_count) == step_count - 1
        episode_columns: dict[str, Any] = {
            "observation": observation_indices[:-1],
            "action": actions.add_all(_unbatch(episode.actions)),
            "reward": rewards,
            "next_observation": observation_indices[1:],
            "terminated": np.asarray(episode.terminations, np.bool_),
            "truncated": np.asarray(episode.truncations, np.bool_),
            "is_last": is_last,
        }
        if any(len(column) != step_count for column in episode_columns.values()):
            raise InputError(
                f"Episode {episode.id} has {step_count} steps, so it must have as many actions "
                f"and rewards and {step_count + 1} observations."
            )
        for name, column in episode_columns.items():
            columns.setdefault(name, []).append(column)
    if not columns:
        raise InputError("The dataset has no steps.")
    arrays = {name: np.concatenate(parts) for name, parts in columns.items()}
    ends_episode = arrays["is_last"] | arrays["terminated"] | arrays["truncated"]
    return TransitionLog(
        observations=observations.values,
        actions=actions.values,
        objectives=(),
        observation_indices=arrays["observation"],
        action_indices=arrays["action"],
        rewards=arrays["reward"],
        next_observation_indices=arrays["next_observation"],
        terminated=arrays["terminated"],
        truncated=arrays["truncated"],
        episode_offsets=np.append(0, np.flatnonzero(ends_episode) + 1),
    )


class _Interner:
    """Assigns consecutive indices to distinct observations or actions."""

    def __init__(self, name: str) -> None:
        self.values: list[Any] = []
        self._name = name
        self._index_by_key: dict[Hashable, int] = {}

    def add_all(self, values: Iterable[Any]) -> list[int]:
        indices = []
        for value in values:
            key = make_key(value)
            if key not in self._index_by_key:
                self._index_by_key[reject_nan(self._name, key)] = len(self.values)
                self.values.append(value)
            indices.append(self._index_by_key[key])
        return indices


def _unbatch(batch: Any) -> list[Any]:
    """Return the value of each step. Minari stores Dict and Tuple spaces by component."""
    if isinstance(batch, Mapping):
        steps = zip(*map(_unbatch, batch.values()), strict=True)
        return [dict(zip(batch, step, strict=True)) for step in steps]
    if isinstance(batch, tuple):
        return list(zip(*map(_unbatch, batch), strict=True))
    is_scalar_batch = isinstance(batch, np.ndarray) and batch.ndim == 1
    return list(batch.tolist() if is_scalar_batch else batch)


def _read_rewards(episode: Any, reward_key: str, objective_count: int | None) -> FloatArray:
    rewards = np.asarray(episode.rewards, np.float64)
    if rewards.ndim == 1:
        if reward_key not in (episode.infos or {}):
            raise InputError(
                f"Episode {episode.id} has scalar rewards and no infos[{reward_key!r}]. Record the "
                "reward vector in each step's info, and pass its key as reward_key."
            )
        # The info of the reset comes first, if it was recorded.
        rewards = np.asarray(episode.infos[reward_key][-len(rewards) :], np.float64)
    is_matrix = rewards.ndim == 2 and objective_count in (None, rewards.shape[1])
    if not is_matrix or not np.isfinite(rewards).all():
        raise InputError(
            f"The rewards of episode {episode.id} must be finite and have the shape (steps, "
            f"{objective_count or 'objectives'}), got the shape {rewards.shape}."
        )
    return rewards
