"""Running a statement in a pool of Ladybug worker processes, within a time and a memory limit."""

import atexit
import contextlib
import importlib.util
import mmap
import os
import pickle
import queue
import re
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from policygraph.errors import QueryError
from policygraph.graphs.database.cypher import MAX_HOPS, cast_compared_actions, prepare_statement
from policygraph.graphs.database.dataset import Dataset
from policygraph.graphs.database.limits import DEFAULT_MEMORY_LIMIT, Deadline
from policygraph.graphs.database.storage_plan import StoragePlan, plan_storage, plan_traversal_file
from policygraph.utils.validation import require_integer

type Rows = list[dict[str, Any]]

_MIN_MEMORY_LIMIT = 2**27
_POLL_SECONDS = 0.01
_MAX_IDLE_WORKERS = 4
_OUT_OF_MEMORY_MARKERS = ("buffer pool", "buffer manager", "bad_alloc", "memoryerror")


class _Worker:
    """A running `worker.py`.

    Attributes:
        dataset_key: Identifies the dataset that it has loaded.
    """

    def __init__(self) -> None:
        self.dataset_key: tuple[str, int] | None = None
        self._responses: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": _find_library_path(), "OPENBLAS_NUM_THREADS": "1"},
            # Ctrl-C is for the parent, which then stops the worker.
            start_new_session=True,
        )
        stdout = self._process.stdout
        threading.Thread(target=self._read_responses, args=(stdout,), daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run_request(self, request: dict[str, Any], deadline: Deadline) -> Rows | str:
        """Return the rows, or Ladybug's error message. After an exception, call `stop`."""
        self.dataset_key = request["dataset_key"]
        stdin: Any = self._process.stdin
        # If the worker has exited, its reader thread reports that.
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(request, stdin)
            stdin.flush()
        rows: Rows = []
        while True:
            deadline.check()
            if self._measure_resident_bytes() > request["memory_limit"]:
                raise _make_memory_error(request["memory_limit"])
            try:
                kind, payload = self._responses.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if kind == "rows":
                rows += payload
            elif kind == "done":
                return rows
            elif kind == "exit":
                raise QueryError(
                    f"The query engine exited with status {self._process.wait()}, without a "
                    "result. The graph is unaffected; simplify the query, or free some memory."
                )
            elif any(marker in payload.lower() for marker in _OUT_OF_MEMORY_MARKERS):
                raise _make_memory_error(request["memory_limit"])
            else:
                return str(payload)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        stdin: Any = self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            stdin.close()

    def _read_responses(self, stream: IO[bytes]) -> None:
        with stream, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._responses.put(pickle.load(stream))
        self._responses.put(("exit", None))

    def _measure_resident_bytes(self) -> int:
        """Return the worker's memory, or 0 without /proc, where only its buffer pool is limited."""
        try:
            fields = Path(f"/proc/{self._process.pid}/statm").read_text().split()
        except OSError:
            return 0
        return int(fields[1]) * mmap.PAGESIZE


class _WorkerPool:
    """The idle workers. Each running query has a worker of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle_workers: list[_Worker] = []

    def acquire(self, dataset_key: tuple[str, int]) -> _Worker:
        """Return a worker, preferably one that has loaded the dataset."""
        with self._lock:
            workers = self._idle_workers = [w for w in self._idle_workers if w.is_alive]
            reusable = [worker for worker in workers if worker.dataset_key == dataset_key]
            reusable += [worker for worker in workers if not _is_current(worker)]
            if len(workers) >= _MAX_IDLE_WORKERS:
                reusable += workers
            if reusable:
                workers.remove(reusable[0])
                return reusable[0]
        return _Worker()

    def release(self, worker: _Worker) -> None:
        with self._lock:
            self._idle_workers.append(worker)
            if len(self._idle_workers) > _MAX_IDLE_WORKERS:
                self._idle_workers.pop(0).stop()

    def stop_idle_workers(self, directory: Path | None = None) -> None:
        """Stop the idle workers whose dataset is below `directory`, or all of them."""
        with self._lock:
            for worker in list(self._idle_workers):
                key = worker.dataset_key
                if directory is None or key is None or Path(key[0]).is_relative_to(directory):
                    self._idle_workers.remove(worker)
                    worker.stop()

    def forget_workers(self) -> None:
        """Start empty in a forked child, since the workers answer to its parent."""
        self._lock = threading.Lock()
        self._idle_workers = []


WORKER_POOL = _WorkerPool()
atexit.register(WORKER_POOL.stop_idle_workers)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=WORKER_POOL.forget_workers)


def run_query(
    dataset: Dataset, cypher: str, parameters: dict[str, Any], deadline: Deadline, memory_limit: int
) -> Rows:
    """Run one reading statement over `dataset`, and return a dict for each row.

    Args:
        dataset: The tables.
        cypher: The statement.
        parameters: The result of `convert_parameters`.
        deadline: When to stop the worker.
        memory_limit: The bytes of resident memory at which to stop the worker.

    Raises:
        QueryError: The statement is invalid, has side effects, or exceeds a limit.
    """
    memory_limit = require_integer("memory_limit", memory_limit, minimum=_MIN_MEMORY_LIMIT)
    statement = prepare_statement(cypher, parameters, dataset.path_bounds)
    has_text_actions = dataset.tables["Entry"]["properties"]["action"] == "STRING"
    if has_text_actions:
        statement, parameters = cast_compared_actions(statement, parameters)
    # Ladybug rejects a parameter that the statement does not use.
    used_names = set(re.findall(r"\$(\w+)", statement))
    parameters = {name: value for name, value in parameters.items() if name in used_names}
    query = {"statement": statement, "parameters": parameters}
    result = _send_request(dataset, plan_storage(statement, dataset), query, deadline, memory_limit)
    if isinstance(result, list):
        return result
    if "read-only" in result:
        raise QueryError("Queries can only read the graph. Change it through its operations.")
    if has_text_actions and "conver" in result.lower() and "action" in statement.lower():
        result += "\nActions are text here, since not all are integers: write action 1 as '1'."
    raise QueryError(f"Bad Cypher. {result}\nThe labels are {', '.join(dataset.tables)}.")


def add_traversal_file(dataset: Dataset, deadline: Deadline) -> Dataset:
    """Write the traversal file of a large dataset, and return the dataset that includes it.

    The file only saves loading time. If it exceeds the default memory limit, it is left unused.
    """
    plan = plan_traversal_file(dataset)
    if plan is not None:
        try:
            if _send_request(dataset, plan, {}, deadline, DEFAULT_MEMORY_LIMIT) == []:
                return replace(dataset, native_properties=plan.properties)
        except QueryError:
            deadline.check()
    return dataset


def _send_request(
    dataset: Dataset,
    plan: StoragePlan,
    query: dict[str, Any],
    deadline: Deadline,
    memory_limit: int,
) -> Rows | str:
    dataset_key = str(dataset.directory), memory_limit
    request = {
        "dataset_key": dataset_key,
        "directory": str(dataset.directory),
        "tables": dataset.tables,
        "storage": plan.storage,
        "properties": plan.properties,
        **query,
        "memory_limit": memory_limit,
        "max_hops": MAX_HOPS,
    }
    worker = WORKER_POOL.acquire(dataset_key)
    try:
        result = worker.run_request(request, deadline)
    except BaseException:
        worker.stop()
        raise
    if plan.storage == "build":
        # This frees its memory, and its lock on the file.
        worker.stop()
    else:
        WORKER_POOL.release(worker)
    return result


def _is_current(worker: _Worker) -> bool:
    """Return whether the dataset that `worker` has loaded still exists."""
    return worker.dataset_key is not None and Path(worker.dataset_key[0]).exists()


def _find_library_path() -> str:
    """Return the import path that gives the worker the same libraries as this process."""
    specs = map(importlib.util.find_spec, ("ladybug", "pyarrow"))
    return os.pathsep.join(str(Path(s.origin).parents[1]) for s in specs if s and s.origin)


def _make_memory_error(memory_limit: int) -> QueryError:
    return QueryError(
        f"The query exceeded its memory_limit of {memory_limit / 2**20:,.0f} MiB. Bound its paths, "
        "as in [:STEP*1..20], add a LIMIT, or raise memory_limit."
    )
