"""The choice of how Ladybug reads a dataset for one statement.

- `parquet` scans the files in place. It needs no loading, but each hop of a traversal scans a whole
  table, so it serves statements with at most one hop.
- `native` opens the traversal file, a database in Ladybug's own format. A hop is an index lookup,
  but the file has only the tables that following a policy needs, without the large list columns.
- `memory` copies the tables and properties that the statement names, in seconds per million rows.
"""

import re
from typing import Literal, NamedTuple

from policygraph.graphs.database.cypher import remove_strings
from policygraph.graphs.database.dataset import Dataset

MAX_PRELOADED_EDGES = 10_000
"""A dataset with at most this many edges is loaded whole, which takes under half a second."""

_TABLES_WITH_LISTS = ("Run", "Policy", "State")
_TABLES_NOT_IN_TRAVERSAL_FILE = ("STEP", "CONTINUES")

_RELATIONSHIP = re.compile(r"\)\s*<?\s*-\s*(?:\[(?P<detail>[^\]]*)|-)")
_TYPED_SINGLE_HOP = re.compile(r"\s*\w*\s*:\s*\w+\s*(?:\{.*)?", re.DOTALL)
_HAS_TYPE = re.compile(r"\s*\w*\s*:")
_ISOLATED_UNLABELED_NODE = re.compile(
    r"(?:MATCH|,|=)\s*\(\s*\w*\s*(?:\{|\)(?!\s*[-<]))", re.IGNORECASE
)
_CORRELATED_PATTERN = re.compile(r"\b(?:OPTIONAL|EXISTS)\b|\bCOUNT\s*\{", re.IGNORECASE)
_SCHEMA_INSPECTION = re.compile(r"\.\s*\*|\b(?:keys|CALL)\b", re.IGNORECASE)


class StoragePlan(NamedTuple):
    """What a worker must provide for one statement.

    Attributes:
        storage: Where the tables are, or `build` to write the traversal file.
        properties: The names to provide, by the label of each table that is needed.
    """

    storage: Literal["parquet", "native", "memory", "build"]
    properties: dict[str, list[str]]


def plan_storage(statement: str, dataset: Dataset) -> StoragePlan:
    """Return the cheapest way to run `statement`. In doubt, a table or property is included."""
    tables = dataset.tables
    everything = {label: list(table["properties"]) for label, table in tables.items()}
    if dataset.edge_count <= MAX_PRELOADED_EDGES:
        return StoragePlan("memory", everything)
    code = remove_strings(statement)
    details = [match["detail"] or "" for match in _RELATIONSHIP.finditer(code)]
    is_single_hop = len(details) == 1 and _TYPED_SINGLE_HOP.fullmatch(details[0])
    if not details or (is_single_hop and not _CORRELATED_PATTERN.search(code)):
        return StoragePlan("parquet", everything)
    if _SCHEMA_INSPECTION.search(code):
        return StoragePlan("memory", everything)
    names = {name.lower() for name in re.findall(r"[:|]\s*(\w+)", code)}
    labels = {label for label in tables if label.lower() in names}
    if not all(_HAS_TYPE.match(detail) for detail in details):
        labels = set(tables)
    if _ISOLATED_UNLABELED_NODE.search(code):
        labels |= {label for label, table in tables.items() if not table["endpoints"]}
    labels |= {endpoint for label in labels for endpoint in tables[label]["endpoints"]}
    properties = {
        label: [
            name for name in all_names if name == "id" or _may_read(statement, code, label, name)
        ]
        for label, all_names in everything.items()
        if label in labels
    }
    native = dataset.native_properties
    if all(
        label in native and set(names) <= set(native[label]) for label, names in properties.items()
    ):
        return StoragePlan("native", {label: native[label] for label in properties})
    return StoragePlan("memory", properties)


def plan_traversal_file(dataset: Dataset) -> StoragePlan | None:
    """Return the contents of the traversal file, or None if `dataset` is loaded whole anyway."""
    if dataset.edge_count <= MAX_PRELOADED_EDGES:
        return None
    properties = {
        label: [
            name
            for name, cypher_type in table["properties"].items()
            if label in _TABLES_WITH_LISTS or not cypher_type.endswith("[]")
        ]
        for label, table in dataset.tables.items()
        if label not in _TABLES_NOT_IN_TRAVERSAL_FILE
    }
    return StoragePlan("build", properties)


def _may_read(statement: str, code: str, label: str, property_name: str) -> bool:
    """Return False only if `statement` cannot read this property of the table `label`."""
    name = re.escape(property_name)
    # A pattern's map, `properties(nodes(p), 'name')` and `WSHORTEST(name)` name a property too.
    if re.search(rf"(?i)(?<!\w){name}`?\s*:|['\"(]\s*`?{name}(?!\w)", statement):
        return True
    variables = re.findall(rf"(?i)(\w*)\s*\.\s*`?{name}(?!\w)", statement)
    return any(_find_label(code, variable) in (None, label.lower()) for variable in variables)


def _find_label(code: str, variable: str) -> str | None:
    """Return the lowercase label of a node variable, if nothing in `code` can rebind it."""
    if not variable or re.search(rf"(?i)\b(?:WITH|UNION)\b|\bAS\s+{variable}\b|->\s*\w", code):
        return None
    outer_code = _CORRELATED_PATTERN.split(code)[0]
    match = re.search(rf"(?i)\(\s*{variable}\s*:\s*(\w+)\s*[){{]", outer_code)
    return None if match is None else match[1].lower()
