"""A policy graph as GraphML, or as a plain NetworkX graph that every NetworkX writer accepts."""

import html
import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from policygraph.graphs.entry_store import END, KIND_NAMES
from policygraph.graphs.export.graphml_import import TEXT_KEYS_ATTRIBUTE, parse_key
from policygraph.graphs.export.scalar_attributes import (
    ScalarType,
    convert_scalar,
    infer_scalar_types,
    replace_non_xml_characters,
)
from policygraph.utils.files import AnyPath, write_atomically
from policygraph.utils.formatting import format_key
lazy from policygraph.graphs.policy_graph import PolicyGraph

type _ExportedEdge = tuple[str, str, Hashable, dict[Any, Any]]

_HEADER = """<?xml version='1.0' encoding='utf-8'?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns" \
xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" \
xsi:schemaLocation="http://graphml.graphdrawing.org/xmlns \
http://graphml.graphdrawing.org/xmlns/1.0/graphml.xsd">
"""
_GRAPHML_TYPES = {bool: "boolean", int: "long", float: "double", str: "string"}
_EDGES_PER_BATCH = 20_000


def write_graphml(graph: PolicyGraph, path: AnyPath) -> None:
    """Stream `graph` to a GraphML file. Nodes are numbered, and `label` is the state as text."""
    graph.update_arrays()
    graph_attributes = _export_graph_attributes(graph)
    nodes = _export_nodes(graph)
    graph_keys = _KeyTable("graph", infer_scalar_types([graph_attributes]))
    node_keys = _KeyTable("node", infer_scalar_types(nodes.values()))
    if graph.is_array_backed:
        graph.get_edge_arrays()
        user_types = infer_scalar_types(graph.user_attributes.get_all_edges().values())
        edge_keys = _KeyTable("edge", _get_builtin_edge_types(graph) | user_types)
        edge_lines = _format_array_edges(graph, edge_keys)
    else:
        edges = _export_edges(graph)
        edge_keys = _KeyTable("edge", infer_scalar_types(edge[3] for edge in edges))
        edge_lines = (
            f'<edge source="{source}" target="{target}" id="{_escape(str(key))}">'
            f"{edge_keys.format_data(attributes)}</edge>\n"
            for source, target, key, attributes in edges
        )
    with write_atomically(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write(_HEADER)
        for keys in (graph_keys, node_keys, edge_keys):
            file.writelines(keys.format_declarations())
        file.write(f'<graph edgedefault="directed">{graph_keys.format_data(graph_attributes)}\n')
        file.writelines(
            f'<node id="{node_id}">{node_keys.format_data(attributes)}</node>\n'
            for node_id, attributes in nodes.items()
        )
        file.writelines(edge_lines)
        file.write("</graph>\n</graphml>\n")


def convert_to_networkx(graph: PolicyGraph) -> nx.MultiDiGraph[str]:
    """Return a plain copy of `graph` whose attributes are all scalars.

    It has the nodes and attributes of `write_graphml`, except that `start` is named
    `start_probability`, because GEXF reserves `start` for a point in time.
    """
    edges = _export_edges(graph)
    nodes = _export_nodes(graph)
    for attributes in nodes.values():
        attributes["start_probability"] = attributes.pop("start", 0.0)
    graph_attributes = _export_graph_attributes(graph)
    node_types = infer_scalar_types(nodes.values())
    edge_types = infer_scalar_types(edge[3] for edge in edges)
    result: nx.MultiDiGraph[str] = nx.MultiDiGraph()
    result.graph.update(_convert_row(graph_attributes, infer_scalar_types([graph_attributes])))
    result.add_nodes_from((node, _convert_row(row, node_types)) for node, row in nodes.items())
    keyed_edges: Any = (
        (source, target, key, _convert_row(row, edge_types)) for source, target, key, row in edges
    )
    result.add_edges_from(keyed_edges)
    return result


class _KeyTable:
    """The `<key>` declarations of one GraphML domain: graph, node or edge."""

    def __init__(self, domain: str, types: dict[Any, ScalarType]) -> None:
        self._domain = domain
        self._types = types
        self._ids = {name: f"{domain[0]}{index}" for index, name in enumerate(types)}

    def format_declarations(self) -> Iterator[str]:
        for name, scalar_type in self._types.items():
            yield (
                f'<key id="{self._ids[name]}" for="{self._domain}" '
                f'attr.name="{_escape(format_key(name))}" '
                f'attr.type="{_GRAPHML_TYPES[scalar_type]}"/>\n'
            )

    def format_value(self, name: Any, value: Any) -> str:
        if value is None:
            return ""
        scalar = convert_scalar(value, self._types[name])
        # JSON spells true, Infinity and NaN as Java does, whose types GraphML uses.
        text = _escape(scalar) if isinstance(scalar, str) else json.dumps(scalar)
        return f"{self.get_start_tag(name)}{text}</data>"

    def format_data(self, attributes: Mapping[Any, Any]) -> str:
        return "".join(self.format_value(name, value) for name, value in attributes.items())

    def get_start_tag(self, name: Any) -> str:
        return f'<data key="{self._ids[name]}">'


def _escape(text: str) -> str:
    # A parser turns literal white space in an attribute into spaces.
    escaped = html.escape(replace_non_xml_characters(text))
    return escaped.replace("\n", "&#10;").replace("\t", "&#9;")


def _convert_row(row: Mapping[Any, Any], types: dict[Any, ScalarType]) -> dict[str, Any]:
    converted = {}
    for name, value in row.items():
        if value is not None:
            scalar = convert_scalar(value, types[name])
            if isinstance(scalar, str):
                scalar = replace_non_xml_characters(scalar)
            converted[replace_non_xml_characters(format_key(name))] = scalar
    return converted


def _export_graph_attributes(graph: PolicyGraph) -> dict[Any, Any]:
    def is_ambiguous(key: Hashable) -> bool:
        return isinstance(key, str) and parse_key(key) != key

    actions: Iterable[Any]
    if graph.is_array_backed:
        actions = graph.model.state_action_index.actions.keys
    else:
        actions = (edge[3].get("action") for edge in graph.iterate_edges())
    text_keys: list[tuple[str, Hashable]]
    text_keys = [("node", f"s{index}") for index, state in enumerate(graph) if is_ambiguous(state)]
    text_keys += [("action", action) for action in dict.fromkeys(actions) if is_ambiguous(action)]
    return graph.graph | graph.get_task_attributes() | {TEXT_KEYS_ATTRIBUTE: text_keys or None}


def _export_nodes(graph: PolicyGraph) -> dict[str, dict[Any, Any]]:
    nodes = {}
    for index, (state, attributes) in enumerate(graph.nodes(data=True)):
        state_attribute = "state" if "label" in attributes else "label"
        nodes[f"s{index}"] = {state_attribute: format_key(state), **attributes}
    return nodes


def _export_edges(graph: PolicyGraph) -> list[_ExportedEdge]:
    edges = list(graph.iterate_edges())
    node_ids = {state: f"s{index}" for index, state in enumerate(graph)}
    has_integer_actions = all(type(edge[3].get("action", 0)) is int for edge in edges)
    exported: list[_ExportedEdge] = []
    for state, next_state, key, attributes in edges:
        row = dict(attributes)
        for name in ("action", "next_action"):
            if not has_integer_actions and row.get(name) is not None:
                row[name] = format_key(row[name])
        exported.append((node_ids[state], node_ids[next_state], key, row))
    return exported


def _has_integer_actions(graph: PolicyGraph) -> bool:
    return all(type(action) is int for action in graph.model.state_action_index.actions.keys)


def _get_builtin_edge_types(graph: PolicyGraph) -> dict[Any, ScalarType]:
    action_type: ScalarType = int if _has_integer_actions(graph) else str
    return {
        "action": action_type,
        "color": int,
        "kind": str,
        "value": str,
        "length": float,
        "reward": str,
        "probability": float,
        "terminated": bool,
        "next_action": action_type,
        "next_color": int,
    }


def _format_array_edges(graph: PolicyGraph, keys: _KeyTable) -> Iterator[str]:
    """Format the edges column by column, converting each distinct value of a batch only once."""
    entries = graph.entries
    edges = entries.edge_table
    actions = [format_key(action) for action in entries.state_action_index.actions.keys]
    user_attributes = graph.user_attributes.get_all_edges()
    entry_ids = graph.get_reachable_entry_ids()
    all_edge_indices, entry_indices = entries.get_edge_indices(entry_ids)
    color_tag = keys.get_start_tag("color")
    next_color_tag = keys.get_start_tag("next_color")

    def format_column(
        name: str, column: NDArray[Any], decode: Callable[[Any], Any] = lambda value: value
    ) -> NDArray[np.object_]:
        return _map_distinct(column, lambda value: keys.format_value(name, decode(value)))

    def format_vectors(name: str, vectors: NDArray[Any]) -> NDArray[np.object_]:
        components = [_map_distinct(column, json.dumps) for column in vectors.T]
        start_tag = keys.get_start_tag(name)
        rows = zip(*components, strict=True)
        return np.array([f"{start_tag}[{', '.join(row)}]</data>" for row in rows], object)

    def decode_action(action: int) -> str | None:
        return None if action < 0 else actions[action]

    for start in range(0, len(all_edge_indices), _EDGES_PER_BATCH):
        batch = slice(start, start + _EDGES_PER_BATCH)
        edge_indices = all_edge_indices[batch]
        ids = entry_ids[entry_indices[batch]]
        successor_ids = edges.successor[edge_indices]
        endpoints = zip(
            entries.state[ids].tolist(),
            edges.next_state[edge_indices].tolist(),
            edge_indices.tolist(),
            strict=True,
        )
        next_colors = zip(
            successor_ids.tolist(), entries.color[successor_ids].tolist(), strict=True
        )
        columns = [
            [f'<edge source="s{u}" target="s{v}" id="{key}">' for u, v, key in endpoints],
            format_column("action", entries.action[ids], decode_action),
            [f"{color_tag}{color}</data>" for color in entries.color[ids].tolist()],
            format_column("kind", entries.kind[ids], KIND_NAMES.__getitem__),
            format_vectors("value", entries.value[ids]),
            format_column("length", entries.length[ids]),
            format_vectors("reward", edges.reward[edge_indices]),
            format_column("probability", edges.probability[edge_indices]),
            format_column("terminated", edges.terminated[edge_indices]),
            format_column("next_action", entries.action[successor_ids], decode_action),
            ["" if i == END else f"{next_color_tag}{color}</data>" for i, color in next_colors],
            [
                f"{keys.format_data(user_attributes[key])}</edge>\n"
                if key in user_attributes
                else "</edge>\n"
                for key in edge_indices.tolist()
            ],
        ]
        yield "".join(map("".join, zip(*columns, strict=True)))


def _map_distinct(column: NDArray[Any], function: Callable[[Any], str]) -> NDArray[np.object_]:
    distinct, inverse = np.unique(column, return_inverse=True)
    return np.asarray(np.array([function(value) for value in distinct.tolist()], object)[inverse])
