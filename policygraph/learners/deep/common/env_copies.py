"""Copies of an environment that behave as the original does."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from policygraph.envs.spaces import Env
from policygraph.errors import InputError


def copy_environment(env: Env) -> Env:
    """Return an independent copy of `env`, with the current attributes of all its layers.

    `copy.deepcopy` alone rebuilds a layer through its pickling methods, and those of `EzPickle`
    call the constructor again, which loses every attribute that was set later.

    Raises:
        InputError: An attribute cannot be copied, or the copy would still refer to `env`.
    """
    layers = _find_layers(env)
    for layer in layers.values():
        for name, value in vars(layer).items():
            if any(id(variable) in layers for variable in _iterate_captured_variables(value)):
                raise InputError(
                    f"copies must be 1 for this environment: {type(layer).__name__}.{name} is a "
                    "function that refers to the environment, so a copy would read the original."
                )
    blank_layers = {
        key: object.__new__(type(layer))
        for key, layer in layers.items()
        if not hasattr(layer, "__deepcopy__")
    }
    # The fonts and windows of rendering cannot be copied, and do not affect the task.
    memo = blank_layers | {
        id(value): value
        for layer in layers.values()
        for value in vars(layer).values()
        if type(value).__module__.startswith("pygame")
    }
    try:
        for key, blank_layer in blank_layers.items():
            vars(blank_layer).update(copy.deepcopy(vars(layers[key]), memo))
        duplicate = copy.deepcopy(env, memo)
    except Exception as error:
        raise InputError(
            f"copies must be 1 for this environment, which cannot be copied ({error})."
        ) from error
    if layers.keys() & _find_layers(duplicate).keys():
        raise InputError(
            "copies must be 1 for this environment: its __deepcopy__ shares the original."
        )
    return duplicate


def _find_layers(env: Env) -> dict[int, Env]:
    """Return `env` and the environments that it wraps or holds, by their ids."""
    layers = {}
    pending = [env]
    while pending:
        layer = pending.pop()
        if id(layer) in layers:
            continue
        layers[id(layer)] = layer
        for value in vars(layer).values():
            members = value.values() if isinstance(value, dict) else value
            if not isinstance(value, dict | list | tuple):
                members = [value]
            pending += [member for member in members if isinstance(member, gym.Env)]
    return layers


def _iterate_captured_variables(value: Any) -> Iterator[Any]:
    """Yield what a function refers to. `copy.deepcopy` shares functions instead of copying them."""
    if inspect.isfunction(value):
        variables = inspect.getclosurevars(value)
        yield from variables.nonlocals.values()
        yield from variables.globals.values()
        yield from value.__defaults__ or ()
