"""Executing runs in this process, in local worker processes, or on a Dask cluster."""

import contextlib
import itertools
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import joblib
from joblib.externals.loky.process_executor import TerminatedWorkerError
lazy import distributed

from policygraph.errors import InputError, MissingExtraError
from policygraph.sweeps.execution import RunResult, execute_run
from policygraph.sweeps.spec import RunSpec
from policygraph.sweeps.worker_context import WorkerContext
from policygraph.utils.validation import require_integer

type Executor = Callable[[list[RunSpec]], Iterator[RunResult]]
"""Yields results as runs finish. A run that kills its worker process fails alone."""

WORKER_TIMEOUT_SECONDS = 20


@contextlib.contextmanager
def open_executor(jobs: int | None, cluster: Any) -> Iterator[Executor]:
    """Provide the executor for `sweep`'s arguments. A Dask client created here is closed."""
    jobs = None if jobs is None else require_integer("jobs", jobs, minimum=1)
    if cluster is not None:
        with _connect_to_cluster(cluster) as client:
            yield partial(_execute_on_cluster, client, jobs)
    elif (jobs or joblib.cpu_count()) == 1:
        yield partial(map, execute_run)
    else:
        yield partial(_execute_in_processes, jobs or joblib.cpu_count())


def _capture_context(runs: list[RunSpec]) -> WorkerContext:
    return WorkerContext.capture(run.environment.id for run in runs)


def _execute_in_processes(jobs: int, runs: list[RunSpec]) -> Iterator[RunResult]:
    context = _capture_context(runs)

    def execute_batch(batch: list[RunSpec]) -> Iterator[RunResult]:
        parallel = joblib.Parallel(
            jobs,
            backend="loky",
            return_as="generator_unordered",
            batch_size=1,
            # Otherwise large array arguments would arrive as read-only memory maps.
            max_nbytes=None,
            # Workers outlive a sweep, and are replaced only if these arguments change.
            initializer=_initialize_worker,
            initargs=(os.getcwd(), list(sys.path)),
        )
        try:
            yield from parallel(joblib.delayed(execute_run)(run, context) for run in batch)
        except pickle.PicklingError as error:
            raise InputError(
                "A metric, setting or environment argument cannot be pickled for the worker "
                "processes. Replace it, or pass jobs=1."
            ) from error

    pending_runs = {run.index: run for run in runs}
    while pending_runs:
        with contextlib.suppress(TerminatedWorkerError):
            for result in execute_batch(list(pending_runs.values())):
                del pending_runs[result.run_index]
                yield result
        # Runs start in order, so the one that crashed is among the first that are pending.
        for index in list(pending_runs)[:jobs]:
            try:
                yield from execute_batch([pending_runs.pop(index)])
            except TerminatedWorkerError as error:
                yield _make_crash_result(index, error)


def _initialize_worker(working_directory: str, import_path: list[str]) -> None:
    os.chdir(working_directory)
    sys.path[:] = import_path


def _execute_on_cluster(client: Any, jobs: int | None, runs: list[RunSpec]) -> Iterator[RunResult]:
    """Submit runs directly: joblib's Dask backend hangs on a run that keeps killing its worker."""
    context = _capture_context(runs)
    run_by_future: dict[Any, RunSpec] = {}
    pending_runs = iter(runs)
    killed_runs = []
    try:
        while True:
            for run in itertools.islice(pending_runs, (jobs or len(runs)) - len(run_by_future)):
                future = client.submit(execute_run, run, context, pure=False, priority=-run.index)
                run_by_future[future] = run
            if not run_by_future:
                break
            for future in _wait_for_any(client, list(run_by_future)):
                run = run_by_future.pop(future)
                try:
                    yield future.result()
                except distributed.KilledWorker as error:
                    if len(runs) == 1:
                        yield _make_crash_result(run.index, error)
                    else:
                        killed_runs.append(run)
    finally:
        for future in run_by_future:
            future.cancel()
    # Dask also fails the runs that shared a worker with the one that crashed.
    for run in killed_runs:
        yield from _execute_on_cluster(client, jobs, [run])


def _wait_for_any(client: Any, futures: list[Any]) -> Any:
    """Wait even if there are no workers, since a batch system may take hours to provide them."""
    wait: Any = distributed.wait
    while True:
        with contextlib.suppress(TimeoutError), client.as_current():
            return wait(futures, WORKER_TIMEOUT_SECONDS, return_when="FIRST_COMPLETED").done
        if not client.nthreads():
            warnings.warn(
                "The cluster has no workers, and the sweep is waiting for one. Start some, or "
                "interrupt the sweep: the finished runs in its output directory are kept.",
                stacklevel=1,
            )


def _make_crash_result(run_index: int, error: Exception) -> RunResult:
    return RunResult(run_index, [], f"Its process died. {' '.join(str(error).split())}")


def _connect_to_cluster(cluster: Any) -> contextlib.AbstractContextManager[Any]:
    try:
        client_class: Any = distributed.Client
    except ImportError:
        raise MissingExtraError(
            "A cluster needs Dask, which comes with the extra 'dask'. In a clone of policygraph, "
            'run: pip install ".[dask]"'
        ) from None
    if isinstance(cluster, client_class):
        return contextlib.nullcontext(cluster)
    try:
        return contextlib.closing(client_class(cluster, set_as_default=False))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot connect to the cluster {cluster!r}: {error}. Give a Dask client, a "
            "cluster or the address of a running scheduler."
        ) from error
