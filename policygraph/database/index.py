"""The index of a database: one dataset over all run files, rebuilt whenever they change.

A dataset is immutable, is published by a rename, and is named by a digest of the run files. So
processes need no locks: each finds or builds the dataset of the runs that it sees.
"""

import contextlib
import threading
import uuid
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from policygraph.database import layout
from policygraph.database.run_files import read_run
from policygraph.graphs.database.dataset import Dataset, open_dataset, write_dataset, write_manifest
from policygraph.graphs.database.graph_query import write_temporary_dataset
from policygraph.graphs.database.ladybug import add_traversal_file
from policygraph.graphs.database.limits import Deadline
from policygraph.utils.files import TEMPORARY_SUFFIX


class Index:
    """Provides the dataset of the current run files of the database in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._database_directory = directory
        self._directory = directory / layout.INDEX_DIRECTORY
        self._lock = threading.Lock()
        self._dataset: Dataset | None = None
        self._runs_digest = ""
        self._files_digest = ""

    def get_dataset(self, deadline: Deadline) -> Dataset:
        """Return the dataset, after rebuilding it if it is missing, damaged or out of date."""
        with deadline.acquire(self._lock):
            while True:
                run_paths = layout.list_run_paths(self._database_directory)
                runs_digest = _compute_files_digest(run_paths)
                dataset = self._dataset
                if dataset and runs_digest == self._runs_digest and self.is_unchanged(dataset):
                    return dataset
                try:
                    dataset = self._find_dataset(runs_digest)
                    dataset = dataset or self._build_dataset(run_paths, runs_digest, deadline)
                except FileNotFoundError:
                    # Another process has removed a run, or the whole index, since the listing.
                    deadline.check()
                    continue
                self._dataset = dataset
                self._runs_digest = runs_digest
                self._files_digest = _compute_files_digest(dataset.directory.glob("*"))
                return dataset

    def is_unchanged(self, dataset: Dataset) -> bool:
        """Return whether `dataset` is the current one, and its files are as they were verified."""
        paths = list(dataset.directory.glob("*"))
        is_current = dataset is self._dataset and bool(paths)
        return is_current and _compute_files_digest(paths) == self._files_digest

    def remove_datasets(self, kept_prefix: str | None = None) -> None:
        """Remove the datasets on disk, except for those whose name starts with `kept_prefix`."""
        for path in self._directory.glob("*"):
            is_kept = kept_prefix is not None and path.name.startswith(kept_prefix)
            if layout.INDEX_NAME.fullmatch(path.name) and not is_kept:
                layout.remove_path(path)
        layout.remove_abandoned_files(self._directory)

    def _find_dataset(self, runs_digest: str) -> Dataset | None:
        for path in sorted(self._directory.glob(f"{runs_digest}-*")):
            dataset = open_dataset(path)
            if dataset is not None:
                return dataset
            layout.remove_path(path)
        return None

    def _build_dataset(
        self, run_paths: list[Path], runs_digest: str, deadline: Deadline
    ) -> Dataset:
        named_runs = []
        for path in run_paths:
            deadline.check()
            named_runs.append(read_run(path))
        named_runs.sort(key=lambda named_run: named_run[0].name)
        runs = [run for run, _ in named_runs]
        records = [record for _, record in named_runs]
        name = f"{runs_digest}-{uuid.uuid4().hex[:8]}"
        temporary_path = self._directory / f".{name}{TEMPORARY_SUFFIX}"
        try:
            if self._directory.is_file():
                self._directory.unlink()
            temporary_path.mkdir(parents=True)
            dataset = write_dataset(temporary_path, records, runs, deadline.check)
            dataset = add_traversal_file(dataset, deadline)
            write_manifest(dataset)
            path = temporary_path.rename(self._directory / name)
        except OSError:
            # A database that is read-only or on a full disk can still be queried.
            return write_temporary_dataset(records, runs, deadline)
        finally:
            layout.remove_path(temporary_path)
        self.remove_datasets(kept_prefix=runs_digest)
        return replace(dataset, directory=path)


def _compute_files_digest(paths: Iterable[Path]) -> str:
    """Return a digest that changes when a file is added, removed or rewritten."""
    lines = []
    for path in sorted(paths):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            lines.append(f"{path.name!a} {status.st_size} {status.st_mtime_ns}")
    return layout.compute_digest("\n".join(lines))
