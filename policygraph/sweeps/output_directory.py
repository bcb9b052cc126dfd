"""The output directory of a sweep: its definition, and a JSON file for each finished run."""

import json
import reprlib
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from policygraph.errors import InputError, StorageError
from policygraph.sweeps.measurements import Measurement, upgrade_format_1_record
from policygraph.sweeps.reference import MetricReference
from policygraph.sweeps.spec import RunSpec
from policygraph.utils.files import AnyPath, write_text
from policygraph.utils.formatting import escape_csv_cell
from policygraph.utils.validation import require_path

FORMAT_VERSION = 2

_DEFINITION_FILE_NAME = "sweep.json"
# These record what wrote the directory. They do not distinguish one sweep from another.
_PROVENANCE_KEYS = ("format_version", "policygraph version")
_ABBREVIATED_REPR = reprlib.Repr(maxlist=20, maxdict=20, maxstring=100)


def open_output_directory(path: AnyPath, definition: Mapping[str, Any]) -> Path:
    """Create the directory of a sweep, or verify that the existing one has this definition.

    Raises:
        InputError: The directory holds another sweep or other files. It is left unchanged.
        StorageError: It cannot be created, or has a newer format version.
    """
    require_path("out", path)
    directory = Path(path).expanduser()
    definition_path = directory / _DEFINITION_FILE_NAME
    definition_json = _encode_json({**definition, **_get_provenance()})
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # The temporary file of an interrupted write is hidden, like a file manager's metadata.
        is_empty = all(child.name.startswith(".") for child in directory.iterdir())
    except OSError as error:
        raise StorageError(f"Cannot use {directory} as a directory: {error.strerror}.") from error
    if is_empty:
        write_text(definition_json, definition_path)
        return directory
    saved_definition = _read_document(definition_path)
    if saved_definition is None:
        raise InputError(
            f"{directory} has files but no readable {_DEFINITION_FILE_NAME}, so it is not this "
            "sweep's. Nothing was changed; choose a new or empty directory."
        )
    expected_definition = json.loads(definition_json)
    for key in expected_definition | saved_definition:
        saved_value = saved_definition.get(key)
        expected_value = expected_definition.get(key)
        if key not in _PROVENANCE_KEYS and saved_value != expected_value:
            raise InputError(
                f"{directory} holds a different sweep: its {key} is "
                f"{_ABBREVIATED_REPR.repr(saved_value)}, not "
                f"{_ABBREVIATED_REPR.repr(expected_value)}. Nothing was changed; choose another "
                "directory."
            )
    return directory


def write_run(directory: Path, run: RunSpec, measurements: list[Measurement]) -> None:
    """Write the file of a finished run atomically."""
    path = _get_run_path(directory, run)
    path.parent.mkdir(exist_ok=True)
    records = [measurement.to_record() for measurement in measurements]
    write_text(_encode_json({**run.labels, **_get_provenance(), "checkpoints": records}), path)


def read_run(directory: Path, run: RunSpec) -> list[Measurement] | None:
    """Return a finished run's measurements; None if its file is missing, damaged or not its own."""
    document = _read_document(_get_run_path(directory, run))
    if document is None or any(document.get(key) != label for key, label in run.labels.items()):
        return None
    try:
        records = document["checkpoints"]
        if document["format_version"] == 1:
            records = map(upgrade_format_1_record, records)
        return [Measurement.from_record(record) for record in records] or None
    except KeyError, TypeError, AttributeError:
        return None


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table in which no text is a spreadsheet formula."""
    cells = table.map(lambda cell: escape_csv_cell(cell) if isinstance(cell, str) else cell)
    write_text(cells.rename(columns=escape_csv_cell).to_csv(index=False, lineterminator="\n"), path)


def write_references(references: Mapping[tuple[str, str], MetricReference], path: Path) -> None:
    """Write the reference point and front of each environment and meaning of the values."""
    records = [
        {
            "env": env,
            "values": meaning,
            "ref": reference.ref,
            "reference_front": reference.reference_front,
        }
        for (env, meaning), reference in references.items()
    ]
    write_text(_encode_json(records), path)


def _get_provenance() -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "policygraph version": version("policygraph")}


def _get_run_path(directory: Path, run: RunSpec) -> Path:
    return directory / "runs" / f"{run.index:05}.json"


def _read_document(path: Path) -> dict[str, Any] | None:
    try:
        document = json.loads(path.read_text("utf-8"))
    except FileNotFoundError, ValueError:
        return None
    if not isinstance(document, dict):
        return None
    format_version = document.setdefault("format_version", 1)
    if format_version not in range(1, FORMAT_VERSION + 1):
        raise StorageError(
            f"{path} has format version {format_version!r}; this release reads up to version "
            f"{FORMAT_VERSION}. Nothing was changed; upgrade policygraph."
        )
    return document


def _encode_json(data: Any) -> str:
    def convert_value(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, Mapping):
            return dict(value)
        raise InputError(
            f"{value!r} cannot be recorded in {_DEFINITION_FILE_NAME}. Use numbers, strings, "
            "arrays, lists and dicts, or construct it inside your own environment."
        )

    return json.dumps(data, default=convert_value)
