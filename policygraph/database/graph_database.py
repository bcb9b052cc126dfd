"""`GraphDatabase`: many runs in one directory."""

import contextlib
import difflib
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from policygraph.database import layout, run_files
from policygraph.database.index import Index
from policygraph.envs.spaces import Env
from policygraph.errors import InputError, QueryError, StorageError
from policygraph.graphs.database.cypher import convert_parameters
from policygraph.graphs.database.ladybug import WORKER_POOL, run_query
from policygraph.graphs.database.limits import DEFAULT_MEMORY_LIMIT, DEFAULT_TIMEOUT, Deadline
from policygraph.learners.base import Learner
from policygraph.learners.loading import load
from policygraph.storage.checkpoint import (
    Checkpoint,
    NewerFormatError,
    read_format_version,
    write_checkpoint,
)
from policygraph.utils.files import AnyPath

# Indexing a smaller run takes under a fifth of a second, which the next query can afford.
_MIN_EAGERLY_INDEXED_BYTES = 2**23


class GraphDatabase:
    """A directory of runs, whose policies, entries, segments and states Cypher can query.

    Each run is one checkpoint file, which appears atomically. Any number of processes and threads
    may add, remove and query at once. docs/queries.md has the schema.

    Args:
        directory: A new or empty directory, or an existing database.

    Attributes:
        directory: The absolute path of the database.

    Raises:
        StorageError: `directory` holds something else, or a database of a newer release.

    Example:
        >>> import tempfile
        >>> import policygraph as pg
        >>> learner = pg.NonStationaryLearner(None).observe("home", "walk", (1, -5), "work", True)
        >>> with tempfile.TemporaryDirectory() as path, pg.GraphDatabase(path) as database:
        ...     database.add_run("commute", learner)
        ...     database.query("MATCH (r:Run)-->(p:Policy) RETURN r.name AS run, p.value AS value")
        [{'run': 'commute', 'value': [1.0, -5.0]}]
    """

    def __init__(self, directory: AnyPath) -> None:
        if not isinstance(directory, str | os.PathLike) or not os.fspath(directory):
            raise InputError(f"directory must be a path, got {directory!r}.")
        self.directory = Path(directory).expanduser().resolve()
        layout.prepare_directory(self.directory)
        for path in layout.list_run_paths(self.directory):
            try:
                read_format_version(path)
            except NewerFormatError:
                raise
            except OSError:
                # A damaged run raises when it is read. It must not prevent its own removal.
                continue
        layout.remove_abandoned_files(self.directory / layout.RUNS_DIRECTORY)
        self._index = Index(self.directory)

    def add_run(self, name: str, learner: Learner) -> None:
        """Store `learner` as it is now, with its graph and its front.

        If this fails or is killed, the run is absent and the other runs are unchanged.

        Args:
            name: Any non-empty text that no other run has.
            learner: The learner.

        Raises:
            InputError: A run has this name, or the learner holds a value that cannot be saved.
            StorageError: The file cannot be written.
        """
        self.require_new_name(name)
        self.add_checkpoint(name, run_files.build_run_checkpoint(learner))

    def add_checkpoint(self, name: str, checkpoint: Checkpoint, origin: str | None = None) -> None:
        """Store a run that `build_run_checkpoint` captured, possibly in another process.

        Args:
            name: As for `add_run`.
            checkpoint: The run.
            origin: Identifies what produced the run, so that a resumed sweep can recognize it.
        """
        path = layout.get_run_path(self.directory, name)
        run_files.name_run(checkpoint, name, origin)
        try:
            write_checkpoint(checkpoint, path, overwrite=False)
        except FileExistsError:
            raise self._make_duplicate_error(name) from None
        # Only a run that doubles the database is indexed now, which keeps adding amortized
        # linear. The run is stored either way, and the next query indexes what is left.
        with contextlib.suppress(OSError):
            size = path.stat().st_size
            if size >= _MIN_EAGERLY_INDEXED_BYTES and 2 * size >= self._measure_run_bytes():
                self._index.get_dataset(Deadline(math.inf))

    def load_run(self, name: str, env: Env | None = None, **arguments: Any) -> Any:
        """Return the learner of a run. `env` and `arguments` are as for `pg.load`.

        Raises:
            InputError: No run has this name.
            StorageError: Its file is damaged.
        """
        with self._report_unknown_run(name):
            return load(layout.get_run_path(self.directory, name), env, **arguments)

    def remove_run(self, name: str) -> None:
        """Delete a run, and the index that contains it.

        Raises:
            InputError: No run has this name.
            StorageError: Its file cannot be deleted.
        """
        with self._report_unknown_run(name):
            layout.get_run_path(self.directory, name).unlink()
        self._index.remove_datasets()

    def list_runs(self) -> list[str]:
        """Return the names of the runs, sorted.

        Raises:
            StorageError: The file of a run is damaged.
        """
        names = []
        for path in layout.list_run_paths(self.directory):
            with contextlib.suppress(FileNotFoundError):
                names.append(run_files.read_run_document(path)["name"])
        return sorted(names)

    def query(
        self,
        cypher: str,
        parameters: Mapping[str, Any] | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        memory_limit: int = DEFAULT_MEMORY_LIMIT,
    ) -> list[dict[str, Any]]:
        """Run a Cypher statement over the current runs. The arguments are as for `graph.query`.

        Raises:
            QueryError: The statement is invalid, has side effects, or exceeds a limit.
            StorageError: The file of a run is damaged.
        """
        deadline = Deadline(timeout)
        parameters = convert_parameters(cypher, parameters)
        while True:
            dataset = self._index.get_dataset(deadline)
            try:
                return run_query(dataset, cypher, parameters, deadline, memory_limit)
            except QueryError:
                deadline.check()
                # Another process may have replaced the index while it was being read.
                if self._index.is_unchanged(dataset):
                    raise

    def get_origin(self, name: str) -> str | None:
        """Return the `origin` that a run was added with."""
        with self._report_unknown_run(name):
            path = layout.get_run_path(self.directory, name)
            origin: str | None = run_files.read_run_document(path)["origin"]
        return origin

    def require_new_name(self, name: str) -> None:
        """Raise `InputError` unless `name` is valid and free."""
        if layout.get_run_path(self.directory, name).exists():
            raise self._make_duplicate_error(name)

    def close(self) -> None:
        """Stop the idle query processes of this database. A later query starts a new one."""
        WORKER_POOL.stop_idle_workers(self.directory)

    def __contains__(self, name: str) -> bool:
        return layout.get_run_path(self.directory, name).exists()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.directory,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.directory)!r})"

    def _measure_run_bytes(self) -> int:
        return sum(path.stat().st_size for path in layout.list_run_paths(self.directory))

    def _make_duplicate_error(self, name: str) -> InputError:
        return InputError(
            f"The database {self.directory} already has a run named {name!r}. Nothing was "
            "changed; choose another name, or call remove_run first."
        )

    @contextlib.contextmanager
    def _report_unknown_run(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            closest = difflib.get_close_matches(name, self.list_runs(), cutoff=0)
            remedy = f"The closest names are {closest}." if closest else "It has no runs."
            raise InputError(
                f"The database {self.directory} has no run named {name!r}. {remedy}"
            ) from None
        except PermissionError as error:
            raise StorageError(f"Cannot access the run {name!r}: {error}.") from error
