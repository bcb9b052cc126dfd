"""Reading action masks from an environment. `mdp.mask_parser` interprets them."""

import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from policygraph.errors import InputError
from policygraph.mdp.mask_parser import ActionLayout

type MaskReader = Callable[[Mapping[str, Any]], Any]
"""Takes the `info` of the latest reset or step, and returns the current mask or None."""


def find_mask_method(env: Any) -> Callable[[], Any] | None:
    """Return the `action_masks` method of the outermost layer of `env` that has one, or None."""
    layer = env
    while not hasattr(layer, "action_masks") and isinstance(layer, gym.Wrapper):
        layer = layer.env
    method = getattr(layer, "action_masks", None)
    return method if callable(method) else None


def create_mask_reader(env: Any) -> MaskReader:
    """Return a reader of `info["action_mask"]` or, where that is absent, `env.action_masks()`."""
    get_mask = find_mask_method(env)

    def read_mask(info: Mapping[str, Any]) -> Any:
        try:
            mask = None if info is None else info.get("action_mask")
        except AttributeError:
            raise InputError(
                f"The environment returned the info {reprlib.repr(info)}. It must be a dict."
            ) from None
        return get_mask() if mask is None and get_mask is not None else mask

    return read_mask


def describe_action_space(space: spaces.Space[Any]) -> ActionLayout:
    """Return the structure of `space` that its masks follow, as JSON data.

    Example:
        >>> describe_action_space(spaces.Discrete(3, start=-1))
        {'type': 'discrete', 'start': -1, 'size': 3}
    """
    if isinstance(space, spaces.Discrete):
        return _describe_integers(space.start, space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return _describe_integers(space.start, space.nvec)
    if isinstance(space, spaces.MultiBinary):
        return {"type": "binary", "shape": list(map(int, space.shape))}
    if isinstance(space, spaces.Tuple):
        return {"type": "tuple", "parts": list(map(describe_action_space, space))}
    if isinstance(space, spaces.Dict):
        parts = list(map(describe_action_space, space.values()))
        return {"type": "dict", "names": list(space.keys()), "parts": parts}
    return {"type": "opaque"}


def _describe_integers(start: Any, size: Any) -> ActionLayout:
    if np.ndim(size):
        return {"type": "tuple", "parts": list(map(_describe_integers, start, size, strict=True))}
    return {"type": "discrete", "start": int(start), "size": int(size)}
