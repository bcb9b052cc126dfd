"""The directory of a database: a marker with the format version, the run files, and the index."""

import contextlib
import hashlib
import json
import re
import shutil
import time
from pathlib import Path
from typing import Any

from policygraph.errors import InputError, StorageError
from policygraph.utils.files import TEMPORARY_SUFFIX, write_text

FORMAT_VERSION = 1

MARKER_NAME = "policygraph-database.json"
RUNS_DIRECTORY = "runs"
INDEX_DIRECTORY = "index"

RUN_FILE_NAME = re.compile(r"[0-9a-f]{32}\.pg")
INDEX_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{8}")

# A temporary file is written continuously, so one that is this old belongs to a killed process.
_ABANDONED_AFTER_SECONDS = 3600


def prepare_directory(directory: Path) -> None:
    """Create a database in `directory`, or verify that it holds one that this release can read.

    Raises:
        StorageError: It holds something else or a newer format. It is left unchanged.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        version = _read_format_version(directory / MARKER_NAME)
        if version is None:
            _require_only_own_files(directory)
            write_text(json.dumps({"format_version": FORMAT_VERSION}), directory / MARKER_NAME)
        elif version > FORMAT_VERSION:
            raise StorageError(
                f"The database {directory} has format version {version}, from a newer release; "
                f"this one reads up to version {FORMAT_VERSION}. Upgrade policygraph."
            )
        (directory / RUNS_DIRECTORY).mkdir(exist_ok=True)
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(
            f"Cannot use {directory} as the directory of a database: {error.strerror}. Give a new "
            "or empty directory, or an existing database."
        ) from error


def get_run_path(directory: Path, name: Any) -> Path:
    """Return the file of the run `name`. It is named by a hash, so a name is never a path.

    Raises:
        InputError: `name` is not a non-empty string of valid Unicode.
    """
    if not isinstance(name, str) or not name or re.search("[\ud800-\udfff]", name):
        raise InputError(f"A run's name must be a non-empty Unicode string, got {name!r}.")
    return directory / RUNS_DIRECTORY / f"{compute_digest(name)}.pg"


def list_run_paths(directory: Path) -> list[Path]:
    """Return the run files, sorted by file name.

    Raises:
        StorageError: The database has been moved or deleted.
    """
    try:
        paths = sorted((directory / RUNS_DIRECTORY).iterdir())
    except OSError as error:
        raise StorageError(f"Cannot read the database {directory}: {error.strerror}.") from error
    return [path for path in paths if RUN_FILE_NAME.fullmatch(path.name)]


def compute_digest(text: str) -> str:
    """Return 128 bits of the SHA-256 of `text`, in hexadecimal."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def remove_abandoned_files(parent: Path) -> None:
    """Remove the temporary files and directories that killed processes left in `parent`."""
    for path in parent.glob(f".*{TEMPORARY_SUFFIX}"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                remove_path(path)


def remove_path(path: Path) -> None:
    """Remove a file or a directory tree, as far as that is permitted."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _read_format_version(marker_path: Path) -> int | None:
    try:
        version = json.loads(marker_path.read_bytes())["format_version"]
    except FileNotFoundError, ValueError, TypeError, KeyError:
        return None
    return version if isinstance(version, int) else None


def _require_only_own_files(directory: Path) -> None:
    """Without a readable marker, only a new or a damaged database may be (re)initialized."""
    patterns = {RUNS_DIRECTORY: RUN_FILE_NAME, INDEX_DIRECTORY: INDEX_NAME}
    foreign_paths = []
    for path in directory.iterdir():
        if path.name in patterns and path.is_dir():
            foreign_paths += [
                p for p in path.iterdir() if not patterns[path.name].fullmatch(p.name)
            ]
        elif path.name != MARKER_NAME:
            foreign_paths.append(path)
    for path in foreign_paths:
        if not (path.name.startswith(".") and path.name.endswith(TEMPORARY_SUFFIX)):
            raise StorageError(
                f"{directory} is not a policygraph database: it contains "
                f"{str(path.relative_to(directory))!r} and no {MARKER_NAME}. Nothing was changed; "
                "give a new or empty directory."
            )
