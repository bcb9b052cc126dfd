"""`PolicyGraph.query`: statements over a temporary dataset that follows the graph."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from policygraph.errors import InvalidGraphError, StorageError
from policygraph.graphs.database.cypher import convert_parameters
from policygraph.graphs.database.dataset import Dataset, write_dataset
from policygraph.graphs.database.ladybug import Rows, run_query
from policygraph.graphs.database.limits import Deadline
from policygraph.graphs.database.record import GraphRecord, build_record, read_policies
from policygraph.graphs.policy_graph import PolicyGraph
lazy from policygraph.graphs.database.schema import RunProperties


def query_graph(
    graph: PolicyGraph, cypher: str, parameters: Any, timeout: float, memory_limit: int
) -> Rows:
    """Run `cypher` over `graph`, after rewriting its dataset if the graph has changed."""
    deadline = Deadline(timeout)
    parameters = convert_parameters(cypher, parameters)
    with deadline.acquire(graph.query_lock):
        cached = graph.query_dataset
        if cached is None or cached[0] != graph.revision or not cached[1].directory.exists():
            graph.query_dataset = None
            record = _build_record_in_time(graph, deadline)
            cached = graph.revision, write_temporary_dataset([record], None, deadline)
            graph.query_dataset = cached
    return run_query(cached[1], cypher, parameters, deadline, memory_limit)


def write_temporary_dataset(
    records: Sequence[GraphRecord], runs: Sequence[RunProperties] | None, deadline: Deadline
) -> Dataset:
    """Write a dataset to a private directory, which is removed with the result or at exit.

    Raises:
        StorageError: The directory cannot be written.
    """
    try:
        with contextlib.ExitStack() as cleanup:
            directory = Path(tempfile.mkdtemp(prefix="policygraph-query-")).resolve()
            cleanup.callback(_remove_directory, directory, os.getpid())
            dataset = write_dataset(directory, records, runs, deadline.check)
            weakref.finalize(dataset, cleanup.pop_all().close)
    except OSError as error:
        raise StorageError(
            f"Could not write the tables of the query: {error}. Free disk space, or set TMPDIR to "
            "another directory."
        ) from error
    return dataset


def _build_record_in_time(graph: PolicyGraph, deadline: Deadline) -> GraphRecord:
    # As a listener, the deadline also stops a solver that the graph starts for this query.
    graph.listeners.append(deadline.check)
    try:
        if graph.is_array_backed:
            return build_record(graph, read_policies(graph))
        arrays = graph.resolve_arrays()
        try:
            graph.validate()
        except InvalidGraphError:
            # A subgraph's entries may lead out of it, so they are not policies.
            return build_record(arrays, [])
        return build_record(arrays, read_policies(arrays))
    finally:
        graph.listeners.remove(deadline.check)


def _remove_directory(directory: Path, owner_pid: int) -> None:
    # A forked child inherits the finalizer, but the directory is still its parent's.
    if os.getpid() == owner_pid:
        shutil.rmtree(directory, ignore_errors=True)
