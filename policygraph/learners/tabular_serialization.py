"""A tabular learner's settings in a checkpoint, and its construction for loading."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from policygraph.engine.settings import Settings
from policygraph.errors import InputError


def encode_settings(settings: Settings) -> dict[str, Any]:
    """Return `settings` as JSON data."""
    return {
        "tolerance": settings.tolerance,
        "max_front": settings.max_front,
        "memory_limit": settings.memory_limit,
        "schedule": settings.schedule,
        "prune_against": settings.prune_against,
        "exploration": settings.exploration,
        "epsilon": settings.epsilon,
        "follow_colors": settings.follow_colors,
        "length_criterion": settings.length_criterion,
        "average_rewards": settings.average_rewards,
        "cycle_detection": settings.cycle_detection,
        "segment_map": settings.segment_map,
        "reconnect": settings.reconnect,
    }


def decode_settings(document: Mapping[str, Any]) -> Settings:
    """Invert `encode_settings`."""
    return Settings(
        tolerance=document["tolerance"],
        max_front=document["max_front"],
        memory_limit=document["memory_limit"],
        schedule=document["schedule"],
        prune_against=document["prune_against"],
        exploration=document["exploration"],
        epsilon=document["epsilon"],
        follow_colors=document["follow_colors"],
        length_criterion=document["length_criterion"],
        average_rewards=document["average_rewards"],
        cycle_detection=document["cycle_detection"],
        segment_map=document["segment_map"],
        reconnect=document["reconnect"],
    )


def create_for_loading[T](learner_class: type[T], base_class: type, arguments: dict[str, Any]) -> T:
    """Call `learner_class` with the arguments of `pg.load` that it adds to `base_class`."""
    base_parameters = inspect.signature(base_class).parameters
    rejected = [name for name in arguments if name in base_parameters]
    if rejected:
        raise InputError(f"This file takes no {', '.join(rejected)}; it was learned without.")
    try:
        constructor: Callable[..., T] = learner_class
        return constructor(None, **arguments)
    except TypeError as error:
        raise InputError(
            f"Could not load this file as {learner_class.__name__}: {error}. pg.load takes "
            "settings= and the arguments that a subclass adds to its constructor, which gets "
            "env=None."
        ) from error
