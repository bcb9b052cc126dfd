"""The child process that runs Ladybug. It is a script, and does not import this package.

Ladybug ignores its timeout and its buffer pool in some operators, so only a process of its own
can be stopped reliably. The protocol is pickles on stdin and stdout: a request is a dict, and its
response is any number of ("rows", list) followed by ("done", None) or ("error", message).
"""

import contextlib
import os
import pickle
import queue
import sys
import threading
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, BinaryIO

import ladybug
lazy import pyarrow as pa
lazy import pyarrow.parquet as parquet

type Request = dict[str, Any]

_ROWS_PER_MESSAGE = 2_000
# Ladybug copies columns of float lists about ten times slower in larger batches.
_ROWS_PER_COPY = 8_000
# Each thread reserves address space for a stack and an allocator arena.
_MAX_THREAD_COUNT = 4
_MIN_DATABASE_BYTES = 2**23
_NATIVE_FILE_NAME = "traversal.lbug"
_INTERNAL_FIELDS = ("_ID", "_SRC", "_DST", "_LABEL")
_RENAMED_FIELDS = {"_NODES": "states", "_RELS": "steps"}


class _Session:
    """One Ladybug database over the dataset in the working directory.

    Args:
        request: Gives the tables and the limits.
        storage: A `StoragePlan.storage`, or `build` to write the file that `native` reads.

    Attributes:
        properties: The properties that each table has so far, by label.
    """

    def __init__(self, request: Request, storage: str) -> None:
        self._tables: dict[str, dict[str, Any]] = request["tables"]
        self._storage = storage
        # Both sizes are reserved as address space, by default terabytes.
        memory_limit: int = request["memory_limit"]
        database_bytes = memory_limit // 2
        if storage == "parquet":
            database_bytes = _MIN_DATABASE_BYTES
        elif storage == "native":
            database_bytes = max(2 * os.path.getsize(_NATIVE_FILE_NAME), _MIN_DATABASE_BYTES)
        self._database = ladybug.Database(
            _NATIVE_FILE_NAME if storage in ("native", "build") else ":memory:",
            read_only=storage == "native",
            buffer_pool_size=memory_limit,
            # Ladybug requires a power of 2.
            max_db_size=1 << (database_bytes - 1).bit_length(),
            max_num_threads=min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT),
            compression=storage == "build",
        )
        self._connection = ladybug.Connection(self._database)
        self._connection.execute(f"CALL var_length_extend_max_depth={request['max_hops']}")
        self.properties: dict[str, set[str]] = {}

    def close(self) -> None:
        self._connection.close()
        self._database.close()

    def add_table(self, label: str, property_names: set[str]) -> None:
        table = self._tables[label]
        types = {name: kind for name, kind in table["properties"].items() if name in property_names}
        columns = [f"`{name}` {kind}" for name, kind in types.items()]
        if table["endpoints"]:
            source, target = table["endpoints"]
            definition = f"REL TABLE {label}({', '.join([f'FROM {source} TO {target}', *columns])})"
        else:
            definition = f"NODE TABLE {label}({', '.join(columns)}, PRIMARY KEY (id))"
        if self._storage == "parquet":
            self._connection.execute(
                f"CREATE {definition} WITH (storage='.', format='icebug-disk')"
            )
        elif self._storage != "native":
            self._connection.execute(f"CREATE {definition}")
            self._copy_rows(label, types)
        self.properties[label] = property_names

    def execute(self, statement: str, parameters: dict[str, Any]) -> list[dict[str, Any]]:
        self._connection.execute("BEGIN TRANSACTION READ ONLY")
        try:
            result: Any = self._connection.execute(statement, parameters)
            with result:
                # An unaliased column is named by its text, in which names were quoted.
                names = [name.replace("`", "") for name in result.get_column_names()]
                return [dict(zip(names, row, strict=True)) for row in result]
        finally:
            # A failed statement has already ended the transaction.
            with contextlib.suppress(RuntimeError):
                self._connection.execute("ROLLBACK")

    def _copy_rows(self, label: str, types: dict[str, str]) -> None:
        table = self._tables[label]
        if not table["row_count"]:
            return
        path = f"indices_{label}.parquet" if table["endpoints"] else f"nodes_{label}.parquet"
        names = ["_source", "target", *types] if table["endpoints"] else list(types)
        fields = ", ".join("CAST(target AS INT64)" if n == "target" else f"`{n}`" for n in names)
        needs_batches = self._storage == "memory" and "DOUBLE[]" in types.values()
        if table["row_count"] <= _ROWS_PER_COPY or not needs_batches:
            self._connection.execute(f"COPY {label} FROM (LOAD FROM '{path}' RETURN {fields})")
            return
        for batch in parquet.ParquetFile(path).iter_batches(_ROWS_PER_COPY, columns=names):
            rows = pa.Table.from_batches([batch])
            self._connection.execute(
                f"COPY {label} FROM (LOAD FROM $rows RETURN {fields})", {"rows": rows}
            )


class _Server:
    """Answers requests, and keeps the sessions of the most recent dataset."""

    def __init__(self) -> None:
        self._dataset_key: Any = None
        self._sessions: dict[str, _Session] = {}

    def close_sessions(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close()

    def run_query(self, request: Request) -> list[Any]:
        if request["dataset_key"] != self._dataset_key:
            self.close_sessions()
            self._dataset_key = request["dataset_key"]
        # Relative paths need no quoting in Cypher, and cannot be mistaken for glob patterns.
        os.chdir(request["directory"])
        properties = {label: set(names) for label, names in request["properties"].items()}
        storage = request["storage"]
        if storage == "build":
            self._prepare_session(request, storage, properties)
            self.close_sessions()
            return []
        session = self._prepare_session(request, storage, properties)
        rows = session.execute(request["statement"], request["parameters"])
        if storage != "parquet" and _has_graph_element(rows):
            # A whole node or relationship has the properties that the statement does not name.
            complete = {label: set(request["tables"][label]["properties"]) for label in properties}
            if any(session.properties[label] != complete[label] for label in complete):
                session = self._prepare_session(request, "memory", complete)
                rows = session.execute(request["statement"], request["parameters"])
        return rows

    def _prepare_session(
        self, request: Request, storage: str, properties: dict[str, set[str]]
    ) -> _Session:
        # Only copied tables are worth the address space of a second session.
        for other_storage in self._sessions.keys() - {storage, "memory"}:
            self._sessions.pop(other_storage).close()
        # The session is out of the cache while it loads, so that an error cannot leave it partial.
        session = self._sessions.pop(storage, None)
        if session is not None:
            loaded = session.properties
            if any(not names <= loaded.get(label, names) for label, names in properties.items()):
                properties = {
                    label: names | loaded.get(label, set()) for label, names in properties.items()
                }
                session.close()
                session = None
        session = session or _Session(request, storage)
        for label in request["tables"]:
            if label in properties and label not in session.properties:
                session.add_table(label, properties[label])
        self._sessions[storage] = session
        return session


def _has_graph_element(value: Any) -> bool:
    if isinstance(value, dict):
        return "_LABEL" in value or any(map(_has_graph_element, value.values()))
    return isinstance(value, list) and any(map(_has_graph_element, value))


def _convert_result(value: Any, tables: dict[str, dict[str, Any]]) -> Any:
    """Drop Ladybug's internal fields, and convert its 128-bit integers to `int`."""
    if isinstance(value, dict):
        # An element that was matched without a label also has the other labels' properties.
        names = tables.get(str(value.get("_LABEL")), {}).get("properties", value)
        return {
            _RENAMED_FIELDS.get(name, name): _convert_result(item, tables)
            for name, item in value.items()
            if name in names and name not in _INTERNAL_FIELDS
        }
    if isinstance(value, list):
        return [_convert_result(item, tables) for item in value]
    return int(value) if isinstance(value, Decimal) and value == int(value) else value


def _respond(server: _Server, request: Request) -> Iterator[tuple[str, Any]]:
    try:
        rows = server.run_query(request)
    except (RuntimeError, OSError, MemoryError, ValueError, TypeError, OverflowError) as error:
        yield "error", str(error) or type(error).__name__
        return
    for start in range(0, len(rows), _ROWS_PER_MESSAGE):
        yield "rows", _convert_result(rows[start : start + _ROWS_PER_MESSAGE], request["tables"])
    yield "done", None


def _read_requests(stream: BinaryIO, requests: queue.SimpleQueue[Request]) -> None:
    """Queue the requests, and exit when the parent is gone, even in the middle of a query."""
    try:
        while True:
            requests.put(pickle.load(stream))
    finally:
        os._exit(0)


def main() -> None:
    """Answer requests until stdin is closed."""
    # Ladybug prints warnings to stdout, which would corrupt the responses.
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(sys.stdin.buffer, requests), daemon=True).start()
    server = _Server()
    while True:
        for message in _respond(server, requests.get()):
            pickle.dump(message, responses)
            responses.flush()


if __name__ == "__main__":
    main()
