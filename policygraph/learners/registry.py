"""The registry of learner classes by name, which files, sweeps and the command line share."""

import contextlib
import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any
lazy import pkgutil
lazy from importlib.metadata import entry_points

from policygraph.envs.making import import_user_module
from policygraph.errors import InputError, MissingExtraError
from policygraph.learners.base import Learner

ENTRY_POINT_GROUP = "policygraph.learners"

# References rather than classes, so that torch is imported only for a learner that needs it.
BUILTIN_LEARNERS = {
    "non-stationary": "policygraph.learners.tabular:NonStationaryLearner",
    "stationary": "policygraph.learners.tabular:StationaryLearner",
    "pcn": "policygraph.learners.deep:PCN",
    "wae-pcn": "policygraph.learners.deep:WAEPCN",
    "color-actor-critic": "policygraph.learners.deep:ColorActorCritic",
    "return-actor-critic": "policygraph.learners.deep:ReturnActorCritic",
}

_registered_classes: dict[str, type[Learner]] = {}
_temporary_classes: list[type[Learner]] = []


def register_learner(name: str, cls: type[Learner]) -> None:
    """Make a learner class available to `pg.load`, sweeps and the command line.

    A saved file stores `name`, never a module, so a process must register the class before it
    loads the file. An installed package can instead declare an entry point in the group
    `policygraph.learners`.

    Args:
        name: A non-empty name without a colon, such as `"random-search"`.
        cls: A subclass of `pg.Learner`. It replaces an earlier definition of the same class, as
            when a notebook cell runs again.

    Raises:
        InputError: `name` is invalid or belongs to another class, or `cls` is not a concrete
            subclass of `pg.Learner`.
    """
    if not isinstance(name, str) or not name or ":" in name:
        raise InputError(f"name must be a non-empty string without a colon, got {name!r}.")
    _validate_learner_class(cls)
    if name in BUILTIN_LEARNERS:
        raise InputError(f"name {name!r} belongs to a built-in learner. Choose another name.")
    previous_class = _registered_classes.get(name, cls)
    if previous_class.__name__ != cls.__name__:
        raise InputError(
            f"name {name!r} is already registered for {previous_class.__name__}. Choose another "
            f"name for {cls.__name__}."
        )
    _registered_classes[name] = cls


@contextlib.contextmanager
def register_temporarily(cls: type[Learner]) -> Iterator[None]:
    """Make files that an unregistered `cls` wrote load as `cls`, within the context."""
    _temporary_classes.append(cls)
    try:
        yield
    finally:
        _temporary_classes.remove(cls)


def list_learner_names() -> list[str]:
    """Return the names of the built-in, registered and installed learners."""
    return list(dict.fromkeys([*BUILTIN_LEARNERS, *_registered_classes, *_read_entry_points()]))


def get_learner_class(name: str) -> type[Learner]:
    """Return the class that is registered as `name`.

    Raises:
        InputError: No learner has this name.
        MissingExtraError: The learner needs torch, which is not installed.
    """
    if name in _registered_classes:
        return _registered_classes[name]
    reference = BUILTIN_LEARNERS.get(name) or _read_entry_points().get(name)
    if reference is None:
        raise InputError(
            f"Unknown learner {name!r}; choose from {', '.join(list_learner_names())}. For your "
            "own, call pg.register_learner(name, cls) first, or pass module:name."
        )
    try:
        return _validate_learner_class(pkgutil.resolve_name(reference))
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise MissingExtraError(
            f"{reference.partition(':')[2]} needs torch, which comes with the extra 'deep'. In a "
            'clone of policygraph, run: pip install ".[deep]" (or pip install torch).'
        ) from None


def find_learner_name(cls: type) -> str | None:
    """Return the name that exactly this class is registered as, or None. Imports nothing."""
    return (
        _find_reference_name(cls, BUILTIN_LEARNERS)
        or next((name for name, other in _registered_classes.items() if other is cls), None)
        or _find_reference_name(cls, _read_entry_points())
    )


def resolve_learner_name(learner: str | type[Learner]) -> str:
    """Return the registered name of a learner that a user (never a file) specified.

    Args:
        learner: A registered name, a class, `module:name` for a learner that importing `module`
            registers, or `module:Class`. An unregistered class is registered under its `__name__`.

    Raises:
        InputError: `learner` does not identify a learner class.
    """
    if isinstance(learner, str):
        module_name, _, name = learner.rpartition(":")
        module = import_user_module(module_name) if module_name else None
        if module is None or name in _registered_classes or not hasattr(module, name):
            get_learner_class(name)
            return name
        learner = getattr(module, name)
    cls = _validate_learner_class(learner)
    registered_name = find_learner_name(cls)
    if registered_name is None:
        register_learner(cls.__name__, cls)
    return registered_name or cls.__name__


def describe_learner_class(cls: type[Learner]) -> dict[str, str | None]:
    """Return the keys that identify `cls` in a saved file.

    Saving never fails for an unregistered class, since that would lose what was learned.

    Returns:
        `name`: the registered name, or None. `class`: the class name. `base`: for an unregistered
        class, the nearest registered base class if that can restore all of the saved state.
    """
    name = find_learner_name(cls)
    base_name = None
    if name is None:
        for base in cls.__mro__:
            base_name = find_learner_name(base)
            if base_name or vars(base).keys() & {"state_dict", "from_state_dict"}:
                break
    return {"name": name, "class": cls.__name__, "base": base_name}


def find_saved_class(description: Mapping[str, Any], path: str) -> type[Learner]:
    """Return the class to load a file as, given what `describe_learner_class` wrote.

    Raises:
        InputError: The class is not registered in this process.
    """
    name = description["name"]
    class_name = description["class"]
    if name in BUILTIN_LEARNERS or name in _registered_classes or name in _read_entry_points():
        return get_learner_class(name)
    for cls in [*_temporary_classes, *_registered_classes.values()]:
        if cls.__name__ == class_name:
            return cls
    problem = f"{path} was saved by {class_name}, which is not a registered learner"
    remedy = (
        f"call pg.register_learner({name or class_name!r}, {class_name}) before pg.load, or pass "
        f"--learner module:{class_name} on the command line."
    )
    if description["base"] is None:
        raise InputError(f"{problem}. The file is intact: {remedy}")
    base = get_learner_class(description["base"])
    warnings.warn(
        f"{problem}, so it is loaded as its base class {base.__name__}. To load it as itself, "
        f"{remedy}",
        stacklevel=3,
    )
    return base


def _validate_learner_class(cls: Any) -> type[Learner]:
    if not (isinstance(cls, type) and issubclass(cls, Learner)):
        raise InputError(f"A learner must be a subclass of pg.Learner, got {cls!r}.")
    if inspect.isabstract(cls):
        missing_names = ", ".join(sorted(cls.__abstractmethods__))
        raise InputError(f"{cls.__name__} is abstract: it must implement {missing_names}.")
    return cls


def _read_entry_points() -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}


def _find_reference_name(cls: type, references: Mapping[str, str]) -> str | None:
    for name, reference in references.items():
        module_name, _, class_name = reference.partition(":")
        module = sys.modules.get(module_name)
        if class_name == cls.__name__ and getattr(module, class_name, None) is cls:
            return name
    return None
