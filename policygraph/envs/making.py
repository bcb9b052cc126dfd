"""Making an environment from its name, or from the fingerprint in a saved file."""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from policygraph.envs.arguments import decode_argument
from policygraph.errors import InputError, PolicyGraphError
from policygraph.utils.validation import require_integer

_NO_TIME_LIMIT = -1


def make(name: str, **arguments: Any) -> gym.Env[Any, Any]:
    """Make an environment of MO-Gymnasium, of this package, or of your own module.

    Args:
        name: A registered id, `module:EnvId` for one that importing `module` registers, or
            `module:Class`. The module may be in the current directory.
        **arguments: For the environment. `max_episode_steps` sets its time limit.

    Raises:
        InputError: The name is unknown, or the environment refuses the arguments.
    """
    if not isinstance(name, str):
        raise InputError(f"name must be an environment id or module:Class, got {name!r}.")
    register_builtin_environments()
    module_name, _, env_id = name.rpartition(":")
    module = import_user_module(module_name) if module_name else None
    constructor = getattr(module, env_id, None)
    try:
        if env_id not in gym.registry and callable(constructor):
            return _construct_env(constructor, env_id, arguments)
        # Gymnasium's checker expects a scalar reward.
        return gym.make(env_id, **{"disable_env_checker": True, **arguments})
    except PolicyGraphError:
        raise
    except gym.error.UnregisteredEnv as error:
        raise InputError(
            f"Unknown environment {name!r}. {error} Give a registered id such as "
            "deep-sea-treasure-v0, or module:EnvId for your own."
        ) from error
    except Exception as error:
        raise InputError(
            f"Could not make the environment {name!r}: {error}. Check its name and arguments."
        ) from error


def make_from_fingerprint(
    fingerprint: Mapping[str, Any], name: str | None, arguments: Mapping[str, Any]
) -> gym.Env[Any, Any]:
    """Make the environment of a saved file, as far as its fingerprint holds the arguments.

    The result lacks wrappers and arguments that are not data, so the caller must validate it.

    Args:
        fingerprint: From the file; empty if it was learned without an environment.
        name: The user's name for the environment, as for `make`. By default, the saved id.
        arguments: The user's arguments, which replace the saved ones.

    Raises:
        InputError: `name` is None and the saved id is not registered: a file never causes an
            import.
    """
    register_builtin_environments()
    saved_id = fingerprint.get("id")
    if name is None:
        if saved_id not in gym.registry:
            raise InputError(
                "The file was not learned on a built-in environment. Name yours with "
                "--env module:EnvId."
            )
        name = str(saved_id)
    base_name = name.rpartition(":")[2]
    encoded_arguments = {}
    if base_name == saved_id:
        encoded_arguments = fingerprint["arguments"]
    elif base_name == fingerprint.get("class"):
        encoded_arguments = fingerprint["arguments" if saved_id else "parameters"]
    saved_arguments = {}
    for key, value in encoded_arguments.items():
        with contextlib.suppress(ValueError, TypeError):
            saved_arguments[key] = decode_argument(value)
    if fingerprint:
        saved_arguments["max_episode_steps"] = fingerprint["time limit"] or _NO_TIME_LIMIT
    return make(name, **{**saved_arguments, **arguments})


def register_builtin_environments() -> None:
    """Import MO-Gymnasium, which registers its environments."""
    importlib.import_module("mo_gymnasium")


def import_user_module(module_name: str) -> object:
    """Import a module that a user named, which may be in the current directory."""
    # An installed command, unlike `python`, does not have the current directory in `sys.path`.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(module_name.removesuffix(".py"))
    except (ImportError, TypeError, ValueError) as error:
        raise InputError(f"Could not import the module {module_name!r}: {error}.") from error


def _construct_env(
    constructor: Callable[..., gym.Env[Any, Any]], env_id: str, arguments: dict[str, Any]
) -> gym.Env[Any, Any]:
    time_limit = arguments.pop("max_episode_steps", None)
    env = constructor(**arguments)
    if not isinstance(env, gym.Env):
        raise InputError(
            f"{env_id} returned a {type(env).__name__}, not a gymnasium.Env. An environment of "
            "the old gym package must be ported to Gymnasium's API."
        )
    # A saved file then records the arguments, as it does for a registered environment.
    env.unwrapped.spec = env.unwrapped.spec or EnvSpec(env_id, kwargs=arguments)
    if time_limit in (None, _NO_TIME_LIMIT, 0):
        return env
    return gym.wrappers.TimeLimit(env, require_integer("max_episode_steps", time_limit, minimum=1))
