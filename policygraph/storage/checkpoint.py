"""The checkpoint file: named JSON documents and named arrays in SQLite. See docs/files.md."""

import contextlib
import json
import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
lazy import sqlite3

import numpy as np
from numpy.typing import NDArray

from policygraph.errors import InputError, StorageError
from policygraph.utils.files import AnyPath, write_atomically

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"PGRF")

_PART_BYTES = 2**26
_NUMERIC_DTYPE_KINDS = "biufc"

# The layout of the header is fixed by the SQLite file format.
_SQLITE_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100
_PAGE_SIZE_FIELD = slice(16, 18)
_PAGE_COUNT_FIELD = slice(28, 32)
_USER_VERSION_FIELD = slice(60, 64)
_APPLICATION_ID_FIELD = slice(68, 72)

_SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
PRAGMA page_size = 4096;
PRAGMA journal_mode = OFF;
CREATE TABLE documents (name TEXT PRIMARY KEY, json TEXT NOT NULL, crc32 INTEGER NOT NULL);
CREATE TABLE arrays (
    name TEXT NOT NULL, part INTEGER NOT NULL, dtype TEXT NOT NULL, shape TEXT NOT NULL,
    crc32 INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (name, part)
);
"""


class NewerFormatError(StorageError):
    """A file was written by a newer release, in a format that this one cannot read."""


@dataclass
class Checkpoint:
    """The contents of a file, which are data and never code.

    Attributes:
        documents: Values that `json` can write, by name.
        arrays: Numeric or boolean NumPy arrays, by name.
        format_version: The version of the file that the checkpoint was read from.
    """

    documents: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION


def write_checkpoint(checkpoint: Checkpoint, path: AnyPath, *, overwrite: bool = True) -> None:
    """Write `checkpoint` atomically. After an error or a kill, an existing file is unchanged.

    Raises:
        InputError: A document is not JSON, or an array is not numeric.
        StorageError: The file cannot be written.
        FileExistsError: `overwrite` is False and `path` exists.
    """
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        try:
            with contextlib.closing(sqlite3.connect(temporary_path)) as connection, connection:
                connection.executescript(_SCHEMA)
                connection.executemany(
                    "INSERT INTO documents VALUES (?, ?, ?)", _iterate_document_rows(checkpoint)
                )
                connection.executemany(
                    "INSERT INTO arrays VALUES (?, ?, ?, ?, ?, ?)", _iterate_array_rows(checkpoint)
                )
        except sqlite3.Error as error:
            raise OSError(str(error)) from error


def read_checkpoint(path: AnyPath, prefixes: tuple[str, ...] = ("",)) -> Checkpoint:
    """Read a checkpoint and verify its checksums. The file is opened read-only.

    Args:
        path: The file.
        prefixes: Only the documents and arrays whose names start with one of these are read.

    Raises:
        StorageError: The file is damaged, another program's, or from a newer release.
        FileNotFoundError: There is no such file.
    """
    checkpoint = Checkpoint(format_version=read_format_version(path))
    uri = f"{Path(path).expanduser().resolve().as_uri()}?mode=ro"
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.create_function("is_selected", 1, lambda name: name.startswith(prefixes))
            statement = "SELECT name, json, crc32 FROM documents WHERE is_selected(name)"
            for name, text, checksum in connection.execute(statement):
                _verify_checksum(name, text.encode(), checksum)
                checkpoint.documents[name] = json.loads(text)
            checkpoint.arrays = _read_arrays(connection)
    except (sqlite3.Error, ValueError, TypeError, AttributeError) as error:
        # SQLite does not tell a file that was just deleted from one that it cannot open.
        Path(path).expanduser().stat()
        raise make_damaged_file_error(path, str(error)) from error
    return checkpoint


def make_damaged_file_error(path: AnyPath, cause: str) -> StorageError:
    """Return the error for a file at `path` that is incomplete or corrupt."""
    return StorageError(f"{path} is truncated or damaged ({cause}). Copy or save it again.")


def _iterate_document_rows(checkpoint: Checkpoint) -> Iterator[tuple[str, str, int]]:
    for name, document in checkpoint.documents.items():
        try:
            text = json.dumps(document, separators=(",", ":"))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The checkpoint document {name!r} is not JSON: {error}. Use numbers, strings, "
                "lists and dicts, and put NumPy arrays in checkpoint.arrays."
            ) from error
        yield name, text, zlib.crc32(text.encode())


def _iterate_array_rows(checkpoint: Checkpoint) -> Iterator[tuple[Any, ...]]:
    for name, value in checkpoint.arrays.items():
        array = np.asarray(value)
        if array.dtype.kind not in _NUMERIC_DTYPE_KINDS:
            raise InputError(
                f"The checkpoint array {name!r} has dtype {array.dtype}; it must be numeric or "
                "boolean. Put other values in checkpoint.documents."
            )
        dtype = array.dtype.newbyteorder("<")
        data = np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)
        for part_index, offset in enumerate(range(0, max(len(data), 1), _PART_BYTES)):
            part = data[offset : offset + _PART_BYTES].data
            yield name, part_index, dtype.str, json.dumps(array.shape), zlib.crc32(part), part


def read_format_version(path: AnyPath) -> int:
    """Return the format version in the header of a checkpoint, or raise as `read_checkpoint`."""
    if Path(path).expanduser().is_dir():
        raise StorageError(f"{path} is a directory. Give a file, or open it as a GraphDatabase.")
    with Path(path).expanduser().open("rb") as file:
        header = file.read(_HEADER_BYTES)
        size = os.fstat(file.fileno()).st_size
    if len(header) < _HEADER_BYTES and _SQLITE_MAGIC.startswith(header[: len(_SQLITE_MAGIC)]):
        raise make_damaged_file_error(path, f"it has only {len(header)} bytes")
    application_id = int.from_bytes(header[_APPLICATION_ID_FIELD])
    if not header.startswith(_SQLITE_MAGIC) or application_id != APPLICATION_ID:
        raise StorageError(f"{path} is not a policygraph file. Give one that `save` wrote.")
    version = int.from_bytes(header[_USER_VERSION_FIELD])
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {version}, from a newer release; this one reads up to "
            f"version {FORMAT_VERSION}. Upgrade policygraph."
        )
    # SQLite pads a short read with zeros, so it does not notice every truncation.
    page_count = int.from_bytes(header[_PAGE_COUNT_FIELD])
    expected_size = int.from_bytes(header[_PAGE_SIZE_FIELD]) * page_count
    if size < expected_size:
        raise make_damaged_file_error(path, f"it has only {size:,} of {expected_size:,} bytes")
    return version


def _read_arrays(connection: sqlite3.Connection) -> dict[str, NDArray[Any]]:
    parts: defaultdict[tuple[str, str, str], list[bytes]] = defaultdict(list)
    statement = (
        "SELECT name, dtype, shape, crc32, data FROM arrays WHERE is_selected(name) "
        "ORDER BY name, part"
    )
    for name, dtype, shape, checksum, data in connection.execute(statement):
        _verify_checksum(name, data, checksum)
        parts[name, dtype, shape].append(data)
    arrays = {}
    # Popping frees each array's parts as soon as they are joined.
    while parts:
        (name, dtype, shape), buffers = parts.popitem()
        arrays[name] = np.frombuffer(bytearray().join(buffers), dtype).reshape(json.loads(shape))
    return arrays


def _verify_checksum(name: str, data: bytes, checksum: int) -> None:
    if zlib.crc32(data) != checksum:
        raise ValueError(f"{name} does not match its checksum")
