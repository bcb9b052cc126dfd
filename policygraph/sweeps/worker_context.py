"""The state of the calling process that a worker needs in order to make the same environments."""

import contextlib
import sys
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle
import gymnasium as gym

from policygraph.envs.making import register_builtin_environments

_PROCESS_TOKEN = uuid.uuid4()
_MAIN_PREFIX = "__main__:"


@dataclass(frozen=True, kw_only=True)
class WorkerContext:
    """Gymnasium's registry, and the objects of `__main__` that it refers to by name.

    The whole registry is sent, since an id may be unversioned and an entry point may make other
    environments. Each item is pickled separately, so that one that cannot be transferred fails
    only the runs that use it.
    """

    process_token: uuid.UUID
    pickled_env_specs: dict[str, bytes]
    pickled_main_objects: dict[str, bytes]

    @classmethod
    def capture(cls, env_ids: Iterable[str]) -> Self:
        """Record the state of this process, in which the environments `env_ids` have been made."""
        references = list(env_ids)
        for spec in gym.registry.values():
            references.append(str(spec.entry_point))
            references.extend(wrapper.entry_point for wrapper in spec.additional_wrappers)
        main_names = {
            reference.removeprefix(_MAIN_PREFIX)
            for reference in references
            if reference.startswith(_MAIN_PREFIX)
        }
        main_namespace = vars(sys.modules["__main__"])
        main_objects = {name: main_namespace[name] for name in main_names & main_namespace.keys()}
        return cls(
            process_token=_PROCESS_TOKEN,
            pickled_env_specs=_transform_values(gym.registry, cloudpickle.dumps),
            pickled_main_objects=_transform_values(main_objects, cloudpickle.dumps),
        )

    def restore(self) -> None:
        """Apply the recorded state to this process, unless it is the one that recorded it."""
        if self.process_token == _PROCESS_TOKEN:
            return
        # Imported later, MO-Gymnasium would warn that its ids are already registered.
        register_builtin_environments()
        gym.registry.update(_transform_values(self.pickled_env_specs, cloudpickle.loads))
        main_objects = _transform_values(self.pickled_main_objects, cloudpickle.loads)
        vars(sys.modules["__main__"]).update(main_objects)


def _transform_values(items: Mapping[str, Any], transform: Callable[[Any], Any]) -> dict[str, Any]:
    """Apply `transform` to each value, omitting those for which it raises."""
    results = {}
    for key, value in items.items():
        # Pickling runs arbitrary `__reduce__` methods and imports, which may raise anything.
        with contextlib.suppress(Exception):
            results[key] = transform(value)
    return results
