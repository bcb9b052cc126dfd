"""Constructing a learner from a flat mapping of options, for the command line and sweeps."""

import dataclasses
import inspect
import typing
from annotationlib import Format
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from policygraph.envs.spaces import Env
from policygraph.errors import InputError, PolicyGraphError
from policygraph.learners.base import Learner

_RESERVED_PARAMETERS = ("env", "seed", "settings")


def create_learner(
    learner_class: type[Learner], env: Env | None, options: Mapping[str, Any], *, seed: int | None
) -> Learner:
    """Construct a learner, routing each option to its constructor or to its settings.

    The settings class is the dataclass in the annotation of the constructor's `settings`.

    Args:
        learner_class: The class to construct.
        env: The environment, or None for a learner that only observes transitions.
        options: Each key is a constructor parameter, a field of the settings class, or `paper`
            to start from that class's `paper()`. Nested settings are given as a mapping.
        seed: Passed to the constructor, if it has this parameter.

    Raises:
        InputError: An option is unknown, or the learner refuses its value.
    """
    parameters = _get_parameters(learner_class)
    settings_class = _find_settings_class(learner_class) if "settings" in parameters else None
    parameter_names = [name for name in parameters if name not in _RESERVED_PARAMETERS]
    setting_names = []
    if settings_class is not None:
        setting_names = [field.name for field in dataclasses.fields(settings_class)]
        if hasattr(settings_class, "paper"):
            setting_names.insert(0, "paper")
    known_names = [*parameter_names, *setting_names]
    for name in options:
        if name not in known_names:
            raise InputError(
                f"Unknown setting {name!r} for {learner_class.__name__}; choose from "
                f"{', '.join(known_names)}."
            )
    arguments = {name: options[name] for name in parameter_names if name in options}
    for name, value in arguments.items():
        _require_same_kind(name, value, parameters[name].default)
    if "seed" in parameters:
        arguments["seed"] = seed
    changes = {name: options[name] for name in setting_names if name in options}
    constructor: Any = learner_class
    try:
        if changes:
            arguments["settings"] = _create_settings(settings_class, changes)
        return typing.cast(Learner, constructor(env, **arguments))
    except PolicyGraphError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Could not construct {learner_class.__name__} with seed={seed} and the settings "
            f"{dict(options)!r}: {error}. Check the type of each value."
        ) from error


def _iterate_constructors(learner_class: type[Learner]) -> Iterator[Any]:
    for base in learner_class.__mro__:
        if issubclass(base, Learner) and "__init__" in vars(base):
            yield vars(base)["__init__"]


def _get_parameters(learner_class: type[Learner]) -> dict[str, inspect.Parameter]:
    """Return the named parameters, following `**kwargs` into the base classes' constructors."""
    parameters: dict[str, inspect.Parameter] = {}
    for constructor in _iterate_constructors(learner_class):
        signature = inspect.signature(constructor, annotation_format=Format.FORWARDREF)
        all_parameters = list(signature.parameters.values())
        # The first two are the instance and the environment.
        for parameter in all_parameters[2:]:
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                parameters.setdefault(parameter.name, parameter)
        if all_parameters[-1].kind is not inspect.Parameter.VAR_KEYWORD:
            break
    return parameters


def _find_settings_class(learner_class: type[Learner]) -> Any:
    for constructor in _iterate_constructors(learner_class):
        annotation = typing.get_type_hints(constructor, format=Format.FORWARDREF).get("settings")
        for candidate in (annotation, *typing.get_args(annotation)):
            if dataclasses.is_dataclass(candidate):
                return candidate
    return None


def _create_settings(settings_class: Any, options: Mapping[str, Any]) -> Any:
    changes = dict(options)
    use_paper = changes.pop("paper", False)
    _require_same_kind("paper", use_paper, default=False)
    return _replace_fields(settings_class.paper() if use_paper else settings_class(), changes)


def _replace_fields(settings: Any, changes: Mapping[str, Any]) -> Any:
    field_names = [field.name for field in dataclasses.fields(settings)]
    new_values = {}
    for name, value in changes.items():
        if name not in field_names:
            raise InputError(
                f"Unknown setting {name!r} for {type(settings).__name__}; choose from "
                f"{', '.join(field_names)}."
            )
        current_value = getattr(settings, name)
        _require_same_kind(name, value, current_value)
        is_nested = dataclasses.is_dataclass(current_value) and isinstance(value, Mapping)
        new_values[name] = _replace_fields(current_value, value) if is_nested else value
    return dataclasses.replace(settings, **new_values)


def _require_same_kind(name: str, value: Any, default: Any) -> None:
    """Refuse text for a flag or a number, which a user-written learner may not validate."""
    if isinstance(default, bool):
        if not isinstance(value, bool | np.bool_) and not (type(value) is int and value in (0, 1)):
            raise InputError(f"{name} is {value!r}; give true or false.")
    elif isinstance(default, int | float) and isinstance(value, str):
        raise InputError(f"{name} is {value!r}; give a number.")
