"""The fingerprint of an environment, which keeps a saved learner from resuming on another one."""

import contextlib
import inspect
import reprlib
import weakref
from annotationlib import Format
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from policygraph.envs.arguments import encode_argument, is_plain_data, is_same_argument
from policygraph.envs.spaces import Env, get_time_limit, iterate_leaf_spaces
from policygraph.envs.vector import EnvironmentCopies
from policygraph.errors import InputError

type Fingerprint = dict[str, Any]

# These change no observation, reward or termination. The time limit is compared separately.
_TRANSPARENT_WRAPPERS = (
    gym.wrappers.HumanRendering,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.RecordVideo,
    gym.wrappers.RenderCollection,
    gym.wrappers.TimeLimit,
)
_IGNORED_PARAMETERS = ("env", "render_mode")
_SPACE_BOUNDS = ("n", "nvec", "start", "low", "high", "max_length")
_MAX_BOUND_COUNT = 16
# Bounds the time spent on an attribute that holds a large table of Python objects.
_MAX_ATTRIBUTE_ITEM_COUNT = 5_000
_ABBREVIATED_REPR = reprlib.Repr(maxlevel=4, maxdict=8, maxstring=70)

# An environment may modify its arguments as it runs, so they are encoded when it is first seen.
_description_by_layer: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


class EnvironmentMismatchError(InputError):
    """An environment is not the one that a file was learned on. Its argument says how."""

    @property
    def difference(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return (
            f"{self.difference} Pass the environment that was learned. If the difference affects "
            "no transition or reward, call pg.load(path, env, verify_env=False)."
        )


def compute_fingerprint(env: Env) -> Fingerprint:
    """Return the id, class, arguments, wrappers, time limit and spaces of `env` as JSON data.

    `arguments` are those given to `gymnasium.make`. `parameters` identify an environment that was
    constructed directly: the arguments that it recorded, or else its attributes that are named
    after parameters of its constructor.
    """
    base_env = getattr(env, "unwrapped", env)
    wrappers = [_describe_layer(layer) for layer in _iterate_wrappers(env)]
    return {
        "id": getattr(getattr(base_env, "spec", None), "id", None),
        **_describe_layer(base_env),
        "wrappers": [[wrapper["class"], wrapper["parameters"]] for wrapper in wrappers],
        "time limit": get_time_limit(env) or 0,
        "observation space": _describe_space(env.observation_space),
        "action space": _describe_space(env.action_space),
        "action names": [str(name) for name in getattr(base_env, "action_names", ())] or None,
        "number of objectives": int(getattr(base_env, "reward_dim", 0)) or None,
    }


def is_complete(fingerprint: Fingerprint) -> bool:
    """Return False for a fingerprint of format 1, which lacks wrappers and NumPy arguments."""
    return "wrappers" in fingerprint


def validate_fingerprint(
    saved: Fingerprint, actual: Fingerprint, path: str, *, is_continuing: bool
) -> None:
    """Raise `EnvironmentMismatchError` if two fingerprints differ in what both record.

    Args:
        saved: The fingerprint in the file `path`.
        actual: The fingerprint of the environment to resume on.
        path: For the error message.
        is_continuing: Whether the task is continuing, so that episode boundaries do not matter.
    """
    for name, saved_value, actual_value in _pair_properties(saved, actual, is_continuing):
        if not is_same_argument(saved_value, actual_value):
            raise EnvironmentMismatchError(
                f"The environment does not match {path}: its {name} is "
                f"{_ABBREVIATED_REPR.repr(actual_value)}, but the file was learned with "
                f"{_ABBREVIATED_REPR.repr(saved_value)}."
            )


def _pair_properties(
    saved: Fingerprint, actual: Fingerprint, is_continuing: bool
) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name, saved value and actual value of each property that can be compared."""
    has_ids = saved["id"] and actual["id"]
    if has_ids:
        yield "id", saved["id"], actual["id"]
        for name, value in (saved["arguments"] | actual["arguments"]).items():
            if is_complete(saved) or name in saved["arguments"] or is_plain_data(value):
                saved_value = saved["arguments"].get(name, "the default")
                yield f"argument {name}", saved_value, actual["arguments"].get(name, "the default")
    names = ["observation space", "action space", "action names", "number of objectives"]
    for name in names if is_continuing else [*names, "time limit"]:
        if saved.get(name) is not None and actual[name] is not None:
            yield name, saved[name], actual[name]
    if is_complete(saved) and not has_ids:
        yield "class", saved["class"], actual["class"]
        for name in saved["parameters"].keys() & actual["parameters"].keys():
            yield f"argument {name}", saved["parameters"][name], actual["parameters"][name]
    if is_complete(saved):
        ignored_class = "Continuing" if is_continuing else None
        saved_wrappers = [each for each in saved["wrappers"] if each[0] != ignored_class]
        actual_wrappers = [each for each in actual["wrappers"] if each[0] != ignored_class]
        yield "list of wrappers", saved_wrappers, actual_wrappers


def _iterate_wrappers(env: Any) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, EnvironmentCopies):
            yield from env.iterate_vector_wrappers()
        elif not isinstance(env, _TRANSPARENT_WRAPPERS):
            yield env
        env = env.env


def _describe_layer(layer: Any) -> dict[str, Any]:
    """Return the class name and the encoded arguments of an environment or wrapper."""
    # An environment that is unhashable or has slots cannot be a weak key.
    with contextlib.suppress(KeyError, TypeError):
        return _description_by_layer[layer]
    # Annotations may name what the environment's module imports only for type checkers.
    signature = inspect.signature(type(layer), annotation_format=Format.FORWARDREF)
    defaults = {name: parameter.default for name, parameter in signature.parameters.items()}
    spec = (
        None
        if isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper)
        else getattr(layer, "spec", None)
    )
    arguments = _encode_arguments(getattr(spec, "kwargs", {}))
    description = {
        "class": type(layer).__name__,
        "arguments": {
            name: value
            for name, value in arguments.items()
            if name not in defaults or not is_same_argument(value, encode_argument(defaults[name]))
        },
        "parameters": _encode_arguments(_find_parameters(layer, list(defaults))),
    }
    with contextlib.suppress(TypeError):
        _description_by_layer[layer] = description
    return description


def _find_parameters(layer: Any, parameter_names: list[str]) -> dict[str, Any]:
    attributes = getattr(layer, "__dict__", {})
    parameters = {}
    for name in parameter_names:
        for attribute_name in (f"_{name}", name):
            if attribute_name in attributes and _is_small(attributes[attribute_name]):
                parameters[name] = attributes[attribute_name]
    # What Gymnasium's EzPickle and RecordConstructorArgs store.
    parameters.update(zip(parameter_names, attributes.get("_ezpickle_args", ()), strict=False))
    parameters.update(attributes.get("_ezpickle_kwargs", {}))
    parameters.update(attributes.get("_saved_kwargs", {}))
    return parameters


def _is_small(value: Any) -> bool:
    pending = [value]
    for item in pending:
        if isinstance(item, Mapping | list | tuple | set):
            if len(pending) + len(item) > _MAX_ATTRIBUTE_ITEM_COUNT:
                return False
            pending.extend(item.values() if isinstance(item, Mapping) else item)
    return True


def _encode_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: encode_argument(value)
        for name, value in arguments.items()
        if name not in _IGNORED_PARAMETERS
    }


def _describe_space(space: gym.Space[Any]) -> list[Any]:
    """Return types, shapes and leading bounds. Unlike `repr`, these are stable across releases."""
    descriptions = []
    for leaf in iterate_leaf_spaces(space):
        bounds = {
            name: np.ravel(getattr(leaf, name))[:_MAX_BOUND_COUNT].tolist()
            for name in _SPACE_BOUNDS
            if hasattr(leaf, name)
        }
        descriptions.append([type(leaf).__name__, list(leaf.shape or ()), bounds])
    return descriptions
