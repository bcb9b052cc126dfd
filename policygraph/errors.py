"""The errors that policygraph raises. Each message names the cause and the remedy."""


class PolicyGraphError(Exception):
    """Base class of every error of this package."""


class InputError(PolicyGraphError, ValueError):
    """An argument, a space, a reward or a transition cannot be used."""


class SelectionError(PolicyGraphError, ValueError):
    """No policy of the front meets the request."""


class UnboundedReturnError(PolicyGraphError, ValueError):
    """A cycle has a positive reward and the episode has no horizon."""


class SizeLimitError(PolicyGraphError, RuntimeError):
    """A front or the graph would exceed a limit in `Settings`."""


class MemoryLimitError(SizeLimitError):
    """The limit is `Settings.memory_limit`."""


class UnknownStateError(PolicyGraphError, LookupError):
    """A policy has no action for the observation, which never occurred while learning."""


class EpisodeOverError(PolicyGraphError, RuntimeError):
    """A policy was asked to act after the end of its episode."""


class InvalidGraphError(PolicyGraphError, ValueError):
    """`PolicyGraph.validate` found a broken invariant."""


class StorageError(PolicyGraphError, OSError):
    """A file cannot be written, or is corrupt, or has a format that this release cannot read."""


class MissingExtraError(PolicyGraphError, ImportError):
    """A feature needs an optional dependency that is not installed."""


class QueryError(PolicyGraphError, ValueError):
    """A Cypher query is invalid, is not read-only, or exceeds its time or memory limit."""


class MemoryLimitWarning(UserWarning):
    """Learning has stopped at `Settings.memory_limit`. The front is usable."""
