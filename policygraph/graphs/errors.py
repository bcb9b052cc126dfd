"""The errors of graph edits. Callers can catch them by any of their public base classes."""

import networkx as nx

from policygraph.errors import InputError, InvalidGraphError


class ReadOnlyGraphError(InputError, nx.NetworkXError):
    """The structure of a learner's graph, or of a view, cannot be changed."""


class InvalidEditError(InputError, InvalidGraphError):
    """An edit is malformed or would break an invariant. The graph is unchanged."""
