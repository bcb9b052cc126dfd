"""Errors for objects that do not implement Gymnasium's environment API."""

import reprlib
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from policygraph.errors import InputError
from policygraph.mdp.transition_log import TransitionLog

_PORTING_ADVICE = (
    "Gymnasium's API is reset(*, seed=None, options=None) -> (observation, info) and step(action) "
    "-> (observation, reward, terminated, truncated, info). Port the environment to it."
)


def validate_env(env: Any) -> None:
    """Raise `InputError` unless `env` has `reset`, `step` and Gymnasium spaces."""
    if isinstance(env, TransitionLog) or hasattr(env, "itertuples"):
        raise InputError(
            f"env is a {type(env).__name__}, not an environment. To learn from a log, call "
            "pg.NonStationaryLearner(None).observe_all(log), with a log from pg.read_log."
        )
    if isinstance(env, type) or not all(hasattr(env, name) for name in ("reset", "step")):
        raise InputError(
            f"env is {reprlib.repr(env)}, which is not a Gymnasium environment. Make one "
            "first, as in mo_gymnasium.make('deep-sea-treasure-v0'). To learn from a log, "
            "pass env=None and call observe_all(pg.read_log(...))."
        )
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        if not isinstance(space, gym.Space):
            raise InputError(
                f"env.{name} must be a gymnasium.spaces.Space, got {space!r}. Spaces of the old "
                "Gym API are not supported."
            )


def convert_flags(terminated: Any, truncated: Any) -> tuple[bool, bool]:
    """Return the flags of a step as bools. Raise `InputError` if one has several elements."""
    try:
        return bool(terminated), bool(truncated)
    except RuntimeError, ValueError:
        raise InputError(
            f"step returned terminated={terminated!r} and truncated={truncated!r}; each must be "
            "one bool. A batched environment must be a gymnasium.vector.VectorEnv."
        ) from None


def reject_old_api(env: Any, error: Exception) -> None:
    """Raise `InputError` if the old Gym API caused `error` in the first episode on `env`.

    Diagnosing after the failure costs nothing per step, and also covers an old environment inside
    a Gymnasium wrapper, where the wrapper raises. It may reset `env`, but never steps it.
    """
    if not isinstance(error, TypeError | ValueError | AttributeError):
        return
    message = str(error)
    if "values to unpack (expected 5, got 4)" in message:
        problem = "step returned 4 values"
    elif "reset() got an unexpected keyword argument" in message:
        problem = message
    elif _returns_only_observation(getattr(env, "unwrapped", env)):
        problem = "reset did not return (observation, info)"
    else:
        return
    raise InputError(f"env uses the old Gym API: {problem}. {_PORTING_ADVICE}") from error


def _returns_only_observation(env: Any) -> bool:
    try:
        result = env.reset()
    except Exception:
        return False  # The caller raises the original error.
    return not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping))
