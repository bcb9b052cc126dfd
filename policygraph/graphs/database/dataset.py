"""An immutable directory of Parquet files in Ladybug's on-disk CSR layout, `icebug-disk`.

Ladybug can scan these files in place. Importing all of a million edges into its native format
takes about a minute, because it recompresses columns of float lists every 64 rows.
"""

import importlib.metadata
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.parquet as parquet

from policygraph.graphs.database.record import GraphRecord
lazy from policygraph.graphs.database.schema import (
    RunProperties,
    Table,
    build_tables,
    compute_path_bounds,
)

DATASET_VERSION = 2
"""Changes with the schema or the layout, so that older datasets are rebuilt."""

_MANIFEST_NAME = "manifest.json"
_PARQUET_METADATA = {"icebug_disk_version": "v1"}
_ROWS_PER_GROUP = 32_768
_CHECKSUM_BLOCK_BYTES = 2**20
_CYPHER_TYPES = {"int64": "INT64", "double": "DOUBLE", "string": "STRING", "bool": "BOOL"}


@dataclass(frozen=True, eq=False)
class Dataset:
    """A directory that `write_dataset` wrote.

    Attributes:
        directory: Its absolute path.
        tables: For each label, in an order in which they can be created: `endpoints`, `row_count`,
            and `properties`, which maps names to Cypher types.
        path_bounds: See `schema.compute_path_bounds`.
        native_properties: The properties in the traversal file by label; empty without that file.
    """

    directory: Path
    tables: dict[str, dict[str, Any]]
    path_bounds: Mapping[str, Sequence[int]]
    native_properties: dict[str, list[str]]

    @property
    def edge_count(self) -> int:
        row_count: int = self.tables["STEP"]["row_count"]
        return row_count


def write_dataset(
    directory: Path,
    records: Sequence[GraphRecord],
    runs: Sequence[RunProperties] | None,
    check_deadline: Callable[[], None],
) -> Dataset:
    """Write the tables of `records` into the empty `directory`."""
    tables: dict[str, dict[str, Any]] = {}
    for table in build_tables(records, runs):
        check_deadline()
        if table.endpoints:
            _write_relationships(directory, table, tables[table.endpoints[0]]["row_count"])
        else:
            _write_parquet(directory / f"nodes_{table.label}.parquet", table.rows)
        fields = list(table.rows.schema)[len(table.endpoints) :]
        tables[table.label] = {
            "endpoints": table.endpoints,
            "row_count": len(table.rows),
            "properties": {field.name: _get_cypher_type(field.type) for field in fields},
        }
    return Dataset(directory, tables, compute_path_bounds(records), native_properties={})


def write_manifest(dataset: Dataset) -> None:
    """Write the description and the checksums from which `open_dataset` reads `dataset`."""
    manifest = {
        "version": get_dataset_version(),
        "tables": dataset.tables,
        "path_bounds": dataset.path_bounds,
        "native_properties": dataset.native_properties,
        "checksums": {path.name: _compute_checksum(path) for path in dataset.directory.iterdir()},
    }
    text = json.dumps(manifest)
    (dataset.directory / _MANIFEST_NAME).write_text(f"[{zlib.crc32(text.encode())},\n{text}]")


def open_dataset(directory: Path) -> Dataset | None:
    """Return the dataset in `directory`; None if it is missing, damaged or of another version."""
    try:
        checksum, manifest = json.loads((directory / _MANIFEST_NAME).read_bytes())
        is_intact = (
            checksum == zlib.crc32(json.dumps(manifest).encode())
            and manifest["version"] == get_dataset_version()
            and all(
                _compute_checksum(directory / name) == expected
                for name, expected in manifest["checksums"].items()
            )
        )
    except OSError, ValueError, TypeError, KeyError:
        return None
    if not is_intact:
        return None
    return Dataset(
        directory, manifest["tables"], manifest["path_bounds"], manifest["native_properties"]
    )


@cache
def get_dataset_version() -> str:
    """Return the versions of the layout and of Ladybug, either of which invalidates a dataset."""
    return f"{DATASET_VERSION} ladybug {importlib.metadata.version('ladybug')}"


def _write_relationships(directory: Path, table: Table, source_count: int) -> None:
    rows = table.rows
    offsets = np.searchsorted(rows["_from"].to_numpy(), np.arange(source_count + 1))
    _write_parquet(
        directory / f"indptr_{table.label}.parquet", pa.table({"ptr": offsets.astype(np.uint64)})
    )
    # The layout needs the target first. The source is an extra column, for copying into memory.
    columns = {"target": rows["_to"].cast(pa.uint64())}
    columns |= {name: rows[name] for name in rows.column_names[2:]}
    columns["_source"] = rows["_from"]
    _write_parquet(directory / f"indices_{table.label}.parquet", pa.table(columns))


def _write_parquet(path: Path, rows: pa.Table) -> None:
    # Dictionary encoding pays only for strings; on numbers it doubles the time to write.
    text_columns = [field.name for field in rows.schema if pa.types.is_string(field.type)]
    with path.open("wb") as file:
        parquet.write_table(
            rows.replace_schema_metadata(_PARQUET_METADATA),
            file,
            row_group_size=_ROWS_PER_GROUP,
            use_dictionary=text_columns,
            compression="snappy",
        )


def _get_cypher_type(arrow_type: pa.DataType) -> str:
    if pa.types.is_list(arrow_type):
        return f"{_get_cypher_type(arrow_type.value_type)}[]"
    return _CYPHER_TYPES[str(arrow_type)]


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_CHECKSUM_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
