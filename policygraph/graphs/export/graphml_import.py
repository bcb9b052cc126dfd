"""Restoring the states, actions and vectors that GraphML and `to_networkx` hold as text."""

import ast
import json
import re
from collections.abc import Hashable
from typing import Any

import networkx as nx

from policygraph.errors import InvalidGraphError
from policygraph.utils.keys import make_key

TEXT_KEYS_ATTRIBUTE = "text_keys"
"""The graph attribute that lists the node ids and actions that are text, but spell a literal."""

_LITERAL_START = re.compile(r"[-\d({]|True|False")


def parse_key(text: str) -> Hashable:
    """Invert `format_key` for numbers, tuples and dicts. Any other text is returned as it is.

    Example:
        >>> parse_key("(0, 'a')"), parse_key("home"), parse_key("1.50")
        ((0, 'a'), 'home', '1.50')
    """
    if not _LITERAL_START.match(text):
        return text
    try:
        key = make_key(ast.literal_eval(text))
    except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:
        return text
    return key if repr(key) == text else text


def is_exported_graph(graph: nx.DiGraph[Any]) -> bool:
    """Return whether `graph` has the attributes of an export, in which the objectives are JSON."""
    return isinstance(graph.graph.get("objectives"), str)


def restore_exported_graph(graph: nx.DiGraph[Any]) -> nx.MultiDiGraph[Any]:
    """Return a copy of an exported graph with its states as nodes, and its built-in attributes.

    Raises:
        InvalidGraphError: A vector is not a JSON list, or two nodes have the same state.
    """
    result: nx.MultiDiGraph[Any] = nx.MultiDiGraph()
    result.graph.update(graph.graph)
    for name in ("node_default", "edge_default"):
        result.graph.pop(name, None)
    result.graph["objectives"] = _parse_list("objectives", graph.graph["objectives"])
    text_keys = _parse_list(TEXT_KEYS_ATTRIBUTE, result.graph.pop(TEXT_KEYS_ATTRIBUTE, "[]"))
    text_items = set(map(make_key, text_keys))

    state_by_node = {}
    for node, data in graph.nodes(data=True):
        attributes = dict(data)
        # The state comes first. It is named `state` if a user's attribute is named `label`.
        key_name = next((name for name in attributes if name in ("label", "state")), "state")
        text = str(attributes.pop(key_name, node))
        state = state_by_node[node] = text if ("node", node) in text_items else parse_key(text)
        if state in result:
            raise InvalidGraphError(f"Several nodes have the label {text!r}. Rename one of them.")
        if "start_probability" in attributes and "start" not in attributes:
            attributes["start"] = attributes.pop("start_probability")
        result.add_nodes_from([(state, attributes)])

    edges: Any = graph.edges
    for source, target, key, data in (
        edges(keys=True, data=True)
        if graph.is_multigraph()
        else ((source, target, None, data) for source, target, data in edges(data=True))
    ):
        attributes = {"next_action": None, "next_color": None, **data}
        if key is None and str(attributes.get("id")).isdecimal():
            # `read_graphml` keeps the keys of a graph without parallel edges as an attribute.
            key = int(attributes.pop("id"))
        for name in ("value", "reward"):
            if isinstance(attributes.get(name), str):
                attributes[name] = _parse_list(name, attributes[name])
        for name in ("action", "next_action"):
            action = attributes.get(name)
            if isinstance(action, str) and ("action", action) not in text_items:
                attributes[name] = parse_key(action)
        keyed_edge: Any = state_by_node[source], state_by_node[target], key, attributes
        result.add_edges_from([keyed_edge])
    return result


def _parse_list(name: str, text: Any) -> tuple[Any, ...]:
    try:
        items = json.loads(text)
    except TypeError, ValueError:
        items = None
    if not isinstance(items, list):
        raise InvalidGraphError(f"The attribute {name} must be a JSON list, got {text!r}.")
    return tuple(items)
