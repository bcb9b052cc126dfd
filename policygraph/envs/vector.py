"""Running independent episodes in the copies of a Gymnasium vector environment."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorEnv,
    VectorWrapper,
)
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from policygraph.envs.masks import find_mask_method
from policygraph.errors import InputError

type AnyVectorEnv = VectorEnv[Any, Any, Any]
type AnyEnv = gym.Env[Any, Any] | AnyVectorEnv
type ResetResult = tuple[Any, dict[str, Any]]
type StepResult = tuple[Any, Any, bool, bool, dict[str, Any]]

_MO_ADVICE = "Use MOSyncVectorEnv or MOAsyncVectorEnv from mo_gymnasium.wrappers.vector."


class EnvironmentCopies(gym.Wrapper[Any, Any, Any, Any]):
    """A vector environment, described as one copy, in which every step is a real transition.

    The spaces, time limit and other attributes are those of one copy. A finished copy is reset
    through `options={"reset_mask": ...}`, unless `AutoresetMode.SAME_STEP` has done so, so
    `AutoresetMode.NEXT_STEP` never spends a step on it. The `info` of a result holds only
    `action_mask`.

    Attributes:
        vector_env: The vector environment.
        copy_count: The number of copies.

    Raises:
        InputError: `vector_env` cannot reset single copies.
    """

    def __init__(self, vector_env: AnyVectorEnv) -> None:
        self.vector_env = vector_env
        self.copy_count = vector_env.num_envs
        base: Any = vector_env.unwrapped
        self._mode = AutoresetMode(base.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        _validate_partial_reset(base, self._mode)
        super().__init__(_describe_copy(base))
        self.observation_space = vector_env.single_observation_space
        self.action_space = vector_env.single_action_space
        self._has_mask_method = find_mask_method(self.env) is not None
        # Python integers reach a worker process several times faster than NumPy scalars.
        self._takes_action_list = isinstance(
            vector_env, SyncVectorEnv | AsyncVectorEnv
        ) and isinstance(self.action_space, gym.spaces.Discrete)
        self._starts: dict[int, ResetResult] = {}
        self._finished: list[int] = []

    def reset(self, **arguments: Any) -> NoReturn:
        raise InputError(
            "This learner steps one environment at a time, but env is a vector environment. Give "
            "it a single environment, or use reset_all, start_episodes and step_all in the learner."
        )

    def step(self, action: Any) -> NoReturn:
        self.reset()

    def close(self) -> None:
        self.vector_env.close()

    def iterate_vector_wrappers(self) -> Iterator[Any]:
        """Yield the wrappers around the vector environment that may change its results."""
        layer = self.vector_env
        while isinstance(layer, VectorWrapper):
            if not isinstance(layer, gym.wrappers.vector.RecordEpisodeStatistics):
                yield layer
            layer = layer.env

    def make_single_env(self) -> gym.Env[Any, Any]:
        """Return a new copy that no vector environment resets. The caller closes it.

        Raises:
            InputError: A single copy would behave differently, or cannot be made.
        """
        env_fns = getattr(self.vector_env.unwrapped, "env_fns", None)
        if not env_fns or any(self.iterate_vector_wrappers()):
            raise InputError(
                "A continuing evaluation or a certificate needs a single environment, and none is "
                "equivalent to a copy of this vector environment. Pass a single one."
            )
        env: gym.Env[Any, Any] = env_fns[0]()
        return env

    def reset_all(self, seed: int | None) -> None:
        """Reset every copy, with consecutive seeds. Call this before the other methods."""
        self._starts = {}
        self._store_starts(range(self.copy_count), *self.vector_env.reset(seed=seed))

    def start_episodes(self, seed_by_copy: Mapping[int, int | None]) -> list[ResetResult]:
        """Return the first (observation, info) of a new episode in each of these copies.

        A copy that was reset automatically is reset again only if it is given a seed.
        """
        seeds = {
            index: seed
            for index, seed in seed_by_copy.items()
            if seed is not None or index not in self._starts
        }
        if seeds:
            self._reset_copies(dict.fromkeys(self._finished) | seeds)
        return [self._starts.pop(index) for index in seed_by_copy]

    def step_all(self, actions: Sequence[Any]) -> list[StepResult]:
        """Take one action in each copy, and return each result as a single environment would."""
        env = self.vector_env
        batch: Any = actions
        if not self._takes_action_list:
            empty_batch: Any = create_empty_array(self.action_space, self.copy_count)
            batch = concatenate(self.action_space, actions, empty_batch)
        self._starts = {}
        try:
            observations, rewards, terminated, truncated, infos = env.step(batch)
        except ValueError as error:
            if type(env.unwrapped) is SyncVectorEnv and "with a sequence" in str(error):
                raise InputError(f"SyncVectorEnv holds scalar rewards. {_MO_ADVICE}") from error
            raise
        rewards = _copy_batch(rewards)
        finished = np.logical_or(terminated, truncated).nonzero()[0].tolist()
        next_observations = self._split_observations(observations)
        masks = [None] * self.copy_count
        if "action_mask" in infos:
            masks = [_extract_entry(infos, "action_mask", index) for index in range(len(masks))]
        if self._mode == AutoresetMode.SAME_STEP:
            method_masks = self._store_starts(finished, observations, infos)
            for index in finished:
                next_observations[index] = infos["final_obs"][index]
                masks[index] = _extract_entry(infos.get("final_info", {}), "action_mask", index)
        elif finished and self._has_mask_method:
            # The method need not work after the end of an episode.
            method_masks = self._reset_copies(dict.fromkeys(finished))
        else:
            # Their reset can share one call with those that the caller requests.
            self._finished = finished
            method_masks = self._call_mask_method()
        for index, mask in enumerate(method_masks):
            if masks[index] is None and index not in finished:
                masks[index] = mask
        return list(
            zip(
                next_observations,
                rewards,
                terminated.tolist(),
                truncated.tolist(),
                map(_make_info, masks),
                strict=True,
            )
        )

    def _reset_copies(self, seed_by_copy: Mapping[int, int | None]) -> Sequence[Any]:
        reset_mask = np.zeros(self.copy_count, bool)
        reset_mask[list(seed_by_copy)] = True
        seeds: Any = None
        if any(seed is not None for seed in seed_by_copy.values()):
            seeds = [seed_by_copy.get(index) for index in range(self.copy_count)]
        observations, infos = self.vector_env.reset(seed=seeds, options={"reset_mask": reset_mask})
        # The observations of the other copies may be stale.
        return self._store_starts(list(seed_by_copy), observations, infos)

    def _store_starts(
        self, indices: Sequence[int], observations: Any, infos: Mapping[str, Any]
    ) -> Sequence[Any]:
        """Keep the first step of these copies, and return the result of `action_masks()`."""
        self._finished = []
        method_masks = self._call_mask_method()
        start_observations = self._split_observations(observations) if indices else []
        for index in indices:
            mask = _extract_entry(infos, "action_mask", index)
            if mask is None and method_masks:
                mask = method_masks[index]
            self._starts[index] = start_observations[index], _make_info(mask)
        return method_masks

    def _call_mask_method(self) -> Sequence[Any]:
        base: Any = self.vector_env.unwrapped
        return copy.deepcopy(base.call("action_masks")) if self._has_mask_method else ()

    def _split_observations(self, observations: Any) -> list[Any]:
        # With copy=False, the next call overwrites the batch.
        return list(iterate(self.vector_env.observation_space, _copy_batch(observations)))


class CopyView:
    """One copy of `EnvironmentCopies`, for a loop that selects all actions before it steps any.

    The loop calls `step_views` with the actions, and then `step` on each view for its result.
    """

    def __init__(self, copies: EnvironmentCopies, index: int) -> None:
        self.copies = copies
        self.result: StepResult | None = None
        self._index = index

    def reset(self, *, seed: int | None = None) -> ResetResult:
        return self.copies.start_episodes({self._index: seed})[0]

    def step(self, action: Any) -> StepResult | None:
        return self.result


def create_views(copies: EnvironmentCopies) -> list[Any]:
    """Reset the vector environment, and return a `CopyView` of each copy."""
    copies.reset_all(None)
    return [CopyView(copies, index) for index in range(copies.copy_count)]


def step_views(views: Sequence[Any], actions: Sequence[Any]) -> None:
    """Step all of the views that `create_views` returned, at once."""
    for view, result in zip(views, views[0].copies.step_all(actions), strict=True):
        view.result = result


def wrap_vector_env(env: Any) -> gym.Env[Any, Any]:
    """Return `EnvironmentCopies` for a vector environment, and any other object as it is."""
    return EnvironmentCopies(env) if isinstance(env, VectorEnv) else env


def _validate_partial_reset(base: Any, mode: AutoresetMode) -> None:
    if not isinstance(base, SyncVectorEnv | AsyncVectorEnv) and mode != AutoresetMode.DISABLED:
        raise InputError(
            f"{type(base).__name__} may not be able to reset single copies, which learners need. "
            "Implement reset(options={'reset_mask': ...}) and set metadata['autoreset_mode'] to "
            f"AutoresetMode.DISABLED, or vectorize a single environment. {_MO_ADVICE}"
        )
    # Without shared memory, Gymnasium's worker resets a finished copy again on its next step.
    is_stock_async = type(base) is AsyncVectorEnv
    if is_stock_async and mode == AutoresetMode.NEXT_STEP and not base.shared_memory:
        raise InputError(
            f"AsyncVectorEnv needs shared_memory=True or another autoreset_mode. {_MO_ADVICE}"
        )


def _describe_copy(base: Any) -> gym.Env[Any, Any]:
    """Return an environment with the attributes of one copy. It is never stepped."""
    env: gym.Env[Any, Any]
    if isinstance(base, SyncVectorEnv):
        env = base.envs[0]
    elif isinstance(base, AsyncVectorEnv):
        env = base.env_fns[0]()
        env.close()
    else:
        # The class name identifies the environment in a saved file.
        env = type(type(base).__name__, (gym.Env,), {})()
        for name in ("spec", "objective_names", "action_names", "reward_dim", "reward_space"):
            if hasattr(base, name):
                setattr(env, name, getattr(base, name))
    return env


def _extract_entry(infos: Mapping[str, Any], name: str, index: int) -> Any:
    """Return one copy's value in a batched info dict, or None if it has none."""
    if name not in infos or (f"_{name}" in infos and not infos[f"_{name}"][index]):
        return None
    values = infos[name]
    if isinstance(values, Mapping):
        keys = [key for key in values if key not in {f"_{other}" for other in values}]
        return {key: _extract_entry(values, key, index) for key in keys}
    return copy.deepcopy(values[index])


def _copy_batch(batch: Any) -> Any:
    is_numeric_array = type(batch) is np.ndarray and not batch.dtype.hasobject
    return batch.copy() if is_numeric_array else copy.deepcopy(batch)


def _make_info(mask: Any) -> dict[str, Any]:
    return {} if mask is None else {"action_mask": mask}
