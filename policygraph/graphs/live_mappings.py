"""The mapping types that stand in for NetworkX's internal dictionaries."""

import copy
from collections.abc import (
    Callable,
    Collection,
    Hashable,
    ItemsView,
    Iterator,
    Mapping,
    MutableMapping,
    ValuesView,
)
from typing import Any, Literal, Protocol, Self

type MappingName = Literal["nodes", "successors", "predecessors"]
type AttributeWriter = Callable[[AttributeDict, Mapping[Any, Any], Collection[Any]], None]

# An adjacency maps a node to a neighbor to an edge key to the attributes.
_MAX_ADJACENCY_PATH_LENGTH = 2


class MappingSource(Protocol):
    """The graph behind a `LiveMapping`."""

    def get_mapping(self, name: MappingName) -> Any:
        """Return the current contents of one of the graph's three top-level mappings."""

    def begin_structural_edit(self) -> None:
        """Make the mappings writable, or raise an error."""


class LiveMapping(MutableMapping[Any, Any]):
    """A mapping that looks its contents up in the graph on every access.

    NetworkX views hold a graph's internal mappings. They stay current because these objects are
    never replaced, while the dictionaries behind them are rebuilt on demand.

    Args:
        source: The graph.
        name: The top-level mapping.
        path: The keys that lead from there to this nested mapping.
    """

    __slots__ = ("_name", "_path", "_source")

    def __init__(
        self, source: MappingSource, name: MappingName, path: tuple[Hashable, ...] = ()
    ) -> None:
        self._source = source
        self._name: MappingName = name
        self._path = path

    def _resolve(self) -> Any:
        mapping = self._source.get_mapping(self._name)
        for key in self._path:
            mapping = mapping.get(key, {})
        return mapping

    def __getitem__(self, key: Hashable) -> Any:
        mapping = self._resolve()
        if self._name == "nodes" or len(self._path) == _MAX_ADJACENCY_PATH_LENGTH:
            return mapping[key]
        if key not in mapping:
            raise KeyError(key)
        return LiveMapping(self._source, self._name, (*self._path, key))

    def __contains__(self, key: object) -> bool:
        return key in self._resolve()

    def __iter__(self) -> Iterator[Any]:
        iterator: Iterator[Any] = iter(self._resolve())
        return iterator

    def __len__(self) -> int:
        return len(self._resolve())

    # Algorithms iterate through these two, so they skip the wrappers of the nested mappings.
    def items(self) -> ItemsView[Any, Any]:
        items: ItemsView[Any, Any] = self._resolve().items()
        return items

    def values(self) -> ValuesView[Any]:
        values: ValuesView[Any] = self._resolve().values()
        return values

    def __setitem__(self, key: Hashable, value: Any) -> None:
        self._source.begin_structural_edit()
        self._resolve()[key] = value

    def __delitem__(self, key: Hashable) -> None:
        self._source.begin_structural_edit()
        del self._resolve()[key]

    def copy(self) -> dict[Any, Any]:
        return dict(self.items())

    def __repr__(self) -> str:
        return repr(self.copy())


class AttributeDict(dict[Any, Any]):
    """The attributes of a node or an edge. Every write goes through the graph.

    Copies and pickles are plain dicts.

    Attributes:
        writer: Receives the dict, the new values and the removed names, and calls `apply_write`.
        identity: The node, or the edge as (source, target, key).
    """

    __slots__ = ("identity", "writer")
    writer: AttributeWriter
    identity: Any

    def apply_write(self, updates: Mapping[Any, Any], removed: Collection[Any]) -> None:
        """Change this dict without notifying the graph."""
        super().update(updates)
        for name in removed:
            super().pop(name, None)

    def __setitem__(self, name: Any, value: Any) -> None:
        self.writer(self, {name: value}, ())

    def __delitem__(self, name: Any) -> None:
        if name not in self:
            raise KeyError(name)
        self.writer(self, {}, (name,))

    def update(self, *args: Any, **kwargs: Any) -> None:
        self.writer(self, dict(*args, **kwargs), ())

    def __ior__(self, other: Any) -> Self:  # type: ignore[misc]
        self.update(other)
        return self

    def setdefault(self, name: Any, default: Any = None, /) -> Any:
        if name not in self:
            self[name] = default
        return self[name]

    def pop(self, name: Any, /, *default: Any) -> Any:
        if name not in self:
            return super().pop(name, *default)
        value = self[name]
        del self[name]
        return value

    def popitem(self) -> tuple[Any, Any]:
        if not self:
            return super().popitem()
        name = next(reversed(self))
        return name, self.pop(name)

    def clear(self) -> None:
        self.writer(self, {}, list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[Any, Any]:
        return {name: copy.deepcopy(value, memo) for name, value in self.items()}


def make_attribute_dict(
    writer: AttributeWriter, identity: Any = None, values: Any = ()
) -> AttributeDict:
    """Return an `AttributeDict` with the initial `values`."""
    attributes = AttributeDict(values)
    attributes.writer = writer
    attributes.identity = identity
    return attributes
