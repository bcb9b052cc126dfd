"""What an environment declares: its time limit and its spaces."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from policygraph.envs.continuing import Continuing
from policygraph.errors import InputError
from policygraph.utils.keys import convert_to_array

type Env = gym.Env[Any, Any]

MAX_ACTION_COUNT = 100_000
MAX_OBSERVATION_SIZE = 10_000
_MIN_IMAGE_SIDE = 16


@dataclass(frozen=True)
class ActionGridConfig:
    """The default grid over a Box of floats. All values are empirical.

    Attributes:
        single_axis_points: The evenly spaced values on a bounded axis that is the only one.
        multi_axis_points: The values on each bounded axis of several: both bounds and the middle.
        half_bounded_offsets: The distances from an axis's only bound. They are roughly geometric,
            because the scale is unknown.
        unbounded_values: The values on an axis with no bound.
    """

    single_axis_points: int = 5
    multi_axis_points: int = 3
    half_bounded_offsets: tuple[float, ...] = (0, 1, 3, 10, 30, 100, 300)
    unbounded_values: tuple[float, ...] = (-100, -10, -1, 0, 1, 10, 100)


def get_time_limit(env: Any) -> int | None:
    """Return the smallest limit that `env` declares in its spec or a `TimeLimit`, or None."""
    limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
    layer = env
    while isinstance(layer, gym.Wrapper) and not isinstance(layer, Continuing):
        if isinstance(layer, gym.wrappers.TimeLimit):
            # The wrapper has no public accessor if the environment has no spec.
            limits.append(layer._max_episode_steps)  # noqa: SLF001
        layer = layer.env
    return min((int(limit) for limit in limits if limit and limit > 0), default=None)


def iterate_leaf_spaces(space: spaces.Space[Any]) -> Iterator[spaces.Space[Any]]:
    """Yield the spaces nested in a Tuple or Dict, or else `space` itself."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        for subspace in _list_subspaces(space):
            yield from iterate_leaf_spaces(subspace)
    else:
        yield space


def is_continuous(space: spaces.Space[Any]) -> bool:
    """Return whether any part of `space` is a Box of floats."""
    return any(
        isinstance(leaf, spaces.Box) and leaf.dtype.kind == "f"
        for leaf in iterate_leaf_spaces(space)
    )


def is_image_space(space: spaces.Space[Any]) -> bool:
    """Return whether `space` is a Box with two sides of 16 or more and at most one further axis."""
    shape = space.shape or ()
    is_array = isinstance(space, spaces.Box) and len(shape) in (2, 3)
    return is_array and sorted(shape)[-2] >= _MIN_IMAGE_SIDE


def validate_observation_space(space: spaces.Space[Any]) -> None:
    """Raise `InputError` if observations, such as images, are too large to be state keys."""
    size = sum(math.prod(leaf.shape or ()) for leaf in iterate_leaf_spaces(space))
    if size > MAX_OBSERVATION_SIZE:
        raise InputError(
            f"An observation has {size:,} numbers, above the limit of {MAX_OBSERVATION_SIZE:,} for "
            "a state. Give an abstraction= that extracts the relevant features."
        )


def resolve_actions(env: Env | None, requested: Iterable[Any] | None) -> list[Any]:
    """Return the `requested` actions in the form that `env` accepts, or by default all of them.

    Raises:
        InputError: `requested` is empty, or has an action outside the action space.
    """
    if requested is not None and (isinstance(requested, str) or not np.iterable(requested)):
        raise InputError(f"actions must be a list of the actions to try, got {requested!r}.")
    if env is None:
        return [] if requested is None else list(requested)
    space = env.action_space
    if requested is None:
        return list_actions(space)
    # Spaces do not recognize tensors.
    actions = [item.tolist() if hasattr(item, "detach") else item for item in requested]
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            actions = [np.array(action, space.dtype).reshape(space.shape) for action in actions]
    if not actions or not all(map(space.contains, actions)):
        raise InputError(f"The actions {actions!r} do not match the action space {space}.")
    return actions


def is_action_in_space(action: Any, space: spaces.Space[Any]) -> bool:
    """Return whether `action` equals a member of `space`, whatever its container and dtype.

    Example:
        >>> is_action_in_space([1.0, 2], spaces.MultiDiscrete([2, 3]))
        True
        >>> is_action_in_space(0.5, spaces.Discrete(2))
        False
    """
    if isinstance(space, spaces.Dict):
        has_names = isinstance(action, Mapping) and action.keys() == space.keys()
        return has_names and all(is_action_in_space(action[name], space[name]) for name in space)
    if isinstance(space, spaces.Tuple):
        has_length = isinstance(action, Sequence | np.ndarray) and len(action) == len(space)
        return has_length and all(map(is_action_in_space, action, space, strict=True))
    if not isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        return space.contains(action)
    try:
        values = convert_to_array(action)
    except ValueError:
        return False
    if values.dtype.kind not in "biuf" or values.shape != space.shape or np.isnan(values).any():
        return False
    member = values.astype(space.dtype)
    return (is_continuous(space) or bool((member == values).all())) and space.contains(member)


def list_actions(space: spaces.Space[Any], config: ActionGridConfig | None = None) -> list[Any]:
    """Return every member of a finite action space, or a grid over a continuous one.

    Raises:
        InputError: The space cannot be enumerated, or has over `MAX_ACTION_COUNT` members.
    """
    if isinstance(space, spaces.Discrete):
        _validate_action_count(int(space.n), space)
        return list(range(int(space.start), int(space.start) + int(space.n)))
    if isinstance(space, spaces.Tuple | spaces.Dict):
        factors = [list_actions(subspace, config) for subspace in _list_subspaces(space)]
        _validate_action_count(math.prod(map(len, factors)), space)
        if isinstance(space, spaces.Tuple):
            return list(itertools.product(*factors))
        return [dict(zip(space.keys(), row, strict=True)) for row in itertools.product(*factors)]
    if isinstance(space, spaces.Box) and is_continuous(space):
        return _build_action_grid(space, config or ActionGridConfig())
    if isinstance(space, spaces.Box):
        return _list_integer_arrays(space, space.low, space.high)
    if isinstance(space, spaces.MultiDiscrete):
        return _list_integer_arrays(space, space.start, space.start.astype(object) + space.nvec - 1)
    if isinstance(space, spaces.MultiBinary):
        return _list_integer_arrays(space, np.zeros(space.shape, int), np.ones(space.shape, int))
    raise InputError(
        f"The action space {space} cannot be enumerated. Give the actions to try as actions=[...]."
    )


def _list_subspaces(space: spaces.Tuple[Any] | spaces.Dict) -> list[spaces.Space[Any]]:
    return list(space.values() if isinstance(space, spaces.Dict) else space)


def _list_integer_arrays(space: spaces.Space[Any], low: Any, high: Any) -> list[Any]:
    bounds = list(zip(low.ravel().tolist(), high.ravel().tolist(), strict=True))
    _validate_action_count(math.prod(upper - lower + 1 for lower, upper in bounds), space)
    rows = itertools.product(*(range(lower, upper + 1) for lower, upper in bounds))
    return [np.array(row, space.dtype).reshape(low.shape) for row in rows]


def _build_action_grid(space: spaces.Box, config: ActionGridConfig) -> list[Any]:
    point_count = config.single_axis_points if space.low.size == 1 else config.multi_axis_points
    axes: list[list[float]] = []
    for low, high in zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True):
        if math.isfinite(high - low):
            axes.append(np.unique(np.linspace(low, high, point_count)).tolist())
        elif math.isfinite(low):
            axes.append([low + offset for offset in config.half_bounded_offsets])
        elif math.isfinite(high):
            axes.append([high - offset for offset in config.half_bounded_offsets])
        else:
            axes.append(list(config.unbounded_values))
    _validate_action_count(math.prod(map(len, axes)), space)
    return [np.array(row, space.dtype).reshape(space.shape) for row in itertools.product(*axes)]


def _validate_action_count(count: int, space: spaces.Space[Any]) -> None:
    if count > MAX_ACTION_COUNT:
        raise InputError(
            f"The action space {space} has {count:,} members, above the limit of "
            f"{MAX_ACTION_COUNT:,}. Give the ones to try as actions=[...]."
        )
