"""Atomic and durable file writes."""

import contextlib
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
lazy import tempfile

from policygraph.errors import StorageError

type AnyPath = str | os.PathLike[str]

TEMPORARY_SUFFIX = ".part"
"""The suffix of a file that `write_atomically` has not yet renamed."""

# Leaves room for the random infix and the suffix below the usual NAME_MAX of 255 bytes.
_MAX_NAME_PREFIX_BYTES = 100
_DESCRIPTOR_PREFIXES = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


@contextlib.contextmanager
def write_atomically(path: AnyPath, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary file whose contents become `path` if the block succeeds.

    A regular file is replaced by one rename, which is flushed to disk. A pipe, device or open
    descriptor is never replaced: the finished contents are written into it.

    Raises:
        StorageError: The file cannot be written. An existing regular file is unchanged.
        FileExistsError: `overwrite` is False and `path` exists, even if only since the call.
    """
    target = Path(path).expanduser()
    try:
        is_stream = overwrite and _is_stream(target)
        writer = _write_to_stream(target) if is_stream else _write_and_rename(target, overwrite)
        with writer as temporary_path:
            yield temporary_path
    except OSError as error:
        if isinstance(error, StorageError) or (
            isinstance(error, FileExistsError) and not overwrite
        ):
            raise
        raise StorageError(
            f"Could not write {path}: {error.strerror or error}. Any older file there is "
            "unchanged; free disk space or choose another path, and try again."
        ) from error


def write_text(text: str, path: AnyPath | None) -> str:
    """Return `text`, after writing it atomically as UTF-8 unless `path` is None."""
    if path is not None:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8", newline="")
    return text


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk, so that a rename survives a power failure."""
    # Windows cannot open a directory, and some network file systems refuse to sync one.
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _is_stream(path: Path) -> bool:
    if str(path).startswith(_DESCRIPTOR_PREFIXES):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


@contextlib.contextmanager
def _write_to_stream(target: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        temporary_path = Path(directory) / f"output{TEMPORARY_SUFFIX}"
        temporary_path.touch()
        yield temporary_path
        with temporary_path.open("rb") as source, target.open("ab") as stream:
            shutil.copyfileobj(source, stream)


@contextlib.contextmanager
def _write_and_rename(target: Path, overwrite: bool) -> Iterator[Path]:
    target = target.resolve()
    prefix = os.fsencode(target.name)[:_MAX_NAME_PREFIX_BYTES].decode(errors="ignore")
    temporary_path = target.parent / f".{prefix}.{uuid.uuid4().hex[:8]}{TEMPORARY_SUFFIX}"
    existing_mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    try:
        # The new contents of a private file must not be readable by others while being written.
        temporary_path.touch(0o666 if existing_mode is None else 0o600, exist_ok=False)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if existing_mode is not None:
            temporary_path.chmod(existing_mode)
        if overwrite:
            temporary_path.replace(target)
        else:
            _rename_exclusively(temporary_path, target)
        sync_directory(target.parent)
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def _rename_exclusively(source: Path, target: Path) -> None:
    """Give `source` the name `target`. Unlike a rename, a hard link fails if the name is taken."""
    try:
        target.hardlink_to(source)
    except OSError:
        if target.exists():
            raise FileExistsError(target) from None
        # The file system has no hard links, which leaves a short race between two writers.
        source.rename(target)
