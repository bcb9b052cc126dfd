"""The node and relationship tables of docs/queries.md, built from graph records."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from policygraph.graphs.database.properties import (
    build_action_column,
    build_observation_column,
    build_property_column,
    build_text_column,
)
from policygraph.graphs.database.record import NO_SUCCESSOR, GraphRecord
from policygraph.graphs.entry_store import KIND_NAMES, UNBOUNDED, EntryKind
from policygraph.utils.arrays import (
    IntArray,
    argmax_by_group,
    compute_offsets,
    sort_unique,
    sum_by_group,
)

type _Properties = dict[str, Any]


class RunProperties(NamedTuple):
    """The properties of a `Run` node."""

    name: str
    learner: str
    environment: str | None
    seed: int | None
    steps: int
    objectives: Sequence[str]


class Table(NamedTuple):
    """A table of nodes or of relationships.

    Attributes:
        label: The name in Cypher.
        rows: For nodes, the first column is `id`, the row index. For relationships, the first two
            are the ids of the source and of the target.
        endpoints: The labels of a relationship's source and target; empty for nodes.
    """

    label: str
    rows: pa.Table
    endpoints: tuple[str, ...] = ()


class _MergedRecords:
    """The concatenated tables of several records, with indices shifted accordingly."""

    def __init__(self, records: Sequence[GraphRecord]) -> None:
        self.records = records

    def count_rows(self, table: str) -> IntArray:
        return np.array([len(next(iter(r.tables[table].values()))) for r in self.records], np.intp)

    def get_run_indices(self, table: str) -> IntArray:
        return np.arange(len(self.records)).repeat(self.count_rows(table))

    def get_column(self, table: str, name: str, dtype: Any) -> NDArray[Any]:
        parts = [record.tables[table][name] for record in self.records]
        return np.concatenate([np.zeros(0, dtype), *parts], dtype=dtype)

    def get_indices(self, table: str, name: str, target_counts: IntArray) -> IntArray:
        """Return a column of indices into a table that has `target_counts` rows per record."""
        indices = self.get_column(table, name, np.int64)
        offsets = compute_offsets(target_counts).repeat(self.count_rows(table))
        return np.asarray(np.where(indices == NO_SUCCESSOR, NO_SUCCESSOR, indices + offsets))

    def get_vectors(self, table: str, name: str) -> pa.Array:
        return _build_vector_column([record.tables[table][name] for record in self.records])


def build_tables(
    records: Sequence[GraphRecord], runs: Sequence[RunProperties] | None
) -> Iterator[Table]:
    """Yield every table, each relationship table after those of its endpoints.

    Args:
        records: The graphs.
        runs: The run of each record, or None for a schema without `Run` nodes.
    """
    merged = _MergedRecords(records)
    run_names = build_text_column([run.name for run in runs or ()])

    def build_nodes(label: str, run_indices: IntArray, properties: _Properties) -> Table:
        ownership = {} if runs is None else {"run": run_names.take(run_indices)}
        return Table(
            label, pa.table({"id": np.arange(len(run_indices)), **properties, **ownership})
        )

    states = [state for record in records for state in record.states]
    state_properties = {
        "name": build_text_column(states),
        "observation": build_observation_column(states),
        "start": merged.get_column("states", "start", float),
    }
    user_rows = [r.state_properties.get(s, {}) for r in records for s in range(len(r.states))]
    state_properties |= _build_user_columns(user_rows, reserved_names=[*state_properties])
    yield build_nodes("State", merged.get_run_indices("states"), state_properties)

    action_counts = np.array([len(record.actions) for record in records], np.intp)
    actions = build_action_column([action for record in records for action in record.actions])
    entry_properties = {
        "action": actions.take(merged.get_indices("entries", "action", action_counts)),
        "color": pa.array(merged.get_column("entries", "color", np.int64)),
        "kind": pa.array(KIND_NAMES).take(merged.get_column("entries", "kind", np.int8)),
        "value": merged.get_vectors("entries", "value"),
        "length": pa.array(merged.get_column("entries", "length", float)),
        "live": merged.get_column("entries", "live", bool),
    }
    yield build_nodes("Entry", merged.get_run_indices("entries"), entry_properties)
    entry_states = merged.get_indices("entries", "state", merged.count_rows("states"))
    yield _build_relationships("Entry", "AT", "State", np.arange(len(entry_states)), entry_states)
    yield from _build_edge_tables(merged, entry_states, entry_properties)

    segments = [_summarize_segments(record) for record in records]
    merged_segments = _MergedRecords(segments)
    segment_properties = {
        "color": merged_segments.get_column("segments", "color", np.int64),
        "value": merged_segments.get_vectors("segments", "value"),
        "length": merged_segments.get_column("segments", "length", float),
        "is_cycle": merged_segments.get_column("segments", "is_cycle", bool),
    }
    yield build_nodes("Segment", merged_segments.get_run_indices("segments"), segment_properties)
    segment_counts = merged_segments.count_rows("segments")
    entry_segments = merged_segments.get_indices("entries", "segment", segment_counts)
    yield _build_relationships(
        "Entry", "IN_SEGMENT", "Segment", np.arange(len(entry_segments)), entry_segments
    )
    sources = merged_segments.get_indices("links", "source", segment_counts)
    targets = merged_segments.get_indices("links", "target", segment_counts)
    yield _build_relationships("Segment", "CONTINUES", "Segment", sources, targets)

    policy_counts = merged.count_rows("policies")
    policy_runs = merged.get_run_indices("policies")
    policy_ids = np.arange(len(policy_runs))
    policy_properties = {
        "index": policy_ids - compute_offsets(policy_counts)[policy_runs],
        "value": merged.get_vectors("policies", "value"),
        "length": merged.get_column("policies", "length", float),
    }
    yield build_nodes("Policy", policy_runs, policy_properties)
    yield _build_relationships(
        "Policy",
        "STARTS_WITH",
        "Entry",
        merged.get_indices("starts", "policy", policy_counts),
        merged.get_indices("starts", "entry", merged.count_rows("entries")),
        {"probability": merged.get_column("starts", "probability", float)},
    )
    if runs is not None:
        yield Table("Run", _build_run_rows(runs))
        yield _build_relationships("Run", "HAS_POLICY", "Policy", policy_runs, policy_ids)


def compute_path_bounds(records: Sequence[GraphRecord]) -> dict[str, tuple[int, int]]:
    """Bound the hops of a path without repeated nodes, and of one without repeated edges.

    Returns:
        Both bounds for `STEP`, and for `NEXT`, which also bound `CONTINUES`.
    """
    step_bounds = [(0, 0)]
    next_bounds = [(0, 0)]
    for record in records:
        max_length = record.tables["entries"]["max_length"]
        can_loop = max_length >= UNBOUNDED
        acyclic_hops = int(max_length[~can_loop].max(initial=0))
        looping_edge_count = int(can_loop[record.tables["edges"]["entry"]].sum())
        step_bounds.append((len(record.states), record.edge_count))
        next_bounds.append((acyclic_hops + int(can_loop.sum()), acyclic_hops + looping_edge_count))
    return {
        label: (max(simple for simple, _ in bounds), max(trail for _, trail in bounds))
        for label, bounds in (("STEP", step_bounds), ("NEXT", next_bounds))
    }


def _build_relationships(
    source_label: str,
    label: str,
    target_label: str,
    sources: IntArray,
    targets: IntArray,
    properties: _Properties | None = None,
    row_indices: IntArray | None = None,
) -> Table:
    """Return the relationships in `row_indices`, or all of them, sorted by source."""
    rows = pa.table({"_from": sources, "_to": targets, **(properties or {})})
    if row_indices is not None:
        rows = rows.take(row_indices[np.argsort(sources[row_indices], kind="stable")])
    return Table(label, rows, (source_label, target_label))


def _build_edge_tables(
    merged: _MergedRecords, entry_states: IntArray, entry_properties: _Properties
) -> Iterator[Table]:
    """Yield the edges between entries as `NEXT` and `ENDS_AT`, and between states as `STEP`."""
    entry_counts = merged.count_rows("entries")
    entries = merged.get_indices("edges", "entry", entry_counts)
    successors = merged.get_indices("edges", "successor", entry_counts)
    next_states = merged.get_indices("edges", "next_state", merged.count_rows("states"))
    has_successor = successors != NO_SUCCESSOR
    is_cycle = merged.get_column("entries", "kind", np.int8)[entries] == EntryKind.CYCLE
    colors = merged.get_column("entries", "color", np.int64)[entries]
    successor_indices = pa.array(successors, mask=~has_successor)
    outcome_properties = {
        "probability": merged.get_column("edges", "probability", float),
        "reward": merged.get_vectors("edges", "reward"),
    }
    terminated = {"terminated": merged.get_column("edges", "terminated", bool)}
    step_properties = {
        **{
            name: entry_properties[name].take(entries)
            for name in ("action", "color", "kind", "value", "length")
        },
        **outcome_properties,
        **terminated,
        "next_action": entry_properties["action"].take(successor_indices),
        "next_color": entry_properties["color"].take(successor_indices),
        "segment": pa.array(colors, mask=is_cycle),
        "cycle": pa.array(colors, mask=~is_cycle),
    }
    if any(record.edge_properties for record in merged.records):
        user_rows = [
            record.edge_properties.get(key, {})
            for record in merged.records
            for key in record.tables["edges"]["key"].tolist()
        ]
        user_columns = _build_user_columns(user_rows, reserved_names=[*step_properties])
        step_properties |= user_columns
        outcome_properties |= user_columns
    graph_rows = np.flatnonzero(merged.get_column("edges", "key", np.int64) >= 0)
    yield _build_relationships(
        "State", "STEP", "State", entry_states[entries], next_states, step_properties, graph_rows
    )
    next_rows = np.flatnonzero(has_successor)
    yield _build_relationships(
        "Entry", "NEXT", "Entry", entries, successors, outcome_properties, next_rows
    )
    end_rows = np.flatnonzero(~has_successor)
    yield _build_relationships(
        "Entry", "ENDS_AT", "State", entries, next_states, outcome_properties | terminated, end_rows
    )


def _summarize_segments(record: GraphRecord) -> GraphRecord:
    """Return a record of the tables `segments`, `links` between them, and `entries`."""
    entries, edges = record.tables["entries"], record.tables["edges"]
    colors = sort_unique(entries["color"])
    entry_segments = np.searchsorted(colors, entries["color"])
    edge_segments = entry_segments[edges["entry"]]
    rewards = edges["probability"][:, None] * edges["reward"]
    values = sum_by_group(edge_segments, rewards, len(colors))
    lengths = np.bincount(entry_segments, minlength=len(colors)).astype(float)
    # As in `graph.cycles()`, a cycle is measured from its first state.
    cycle_entries = np.flatnonzero(entries["kind"] == EntryKind.CYCLE)
    scores = -entries["state"][cycle_entries].astype(float)
    first_entries = cycle_entries[argmax_by_group(scores, entry_segments[cycle_entries])]
    cycles = entry_segments[first_entries]
    values[cycles] = entries["value"][first_entries]
    lengths[cycles] = entries["length"][first_entries]
    is_cycle = np.zeros(len(colors), bool)
    is_cycle[cycles] = True
    next_segments = entry_segments[edges["successor"]]
    is_link = (edges["successor"] != NO_SUCCESSOR) & (next_segments != edge_segments)
    link_codes = sort_unique(edge_segments[is_link] * len(colors) + next_segments[is_link])
    sources, targets = np.divmod(link_codes, max(len(colors), 1))
    tables: dict[str, dict[str, NDArray[Any]]] = {
        "segments": {"color": colors, "value": values, "length": lengths, "is_cycle": is_cycle},
        "links": {"source": sources, "target": targets},
        "entries": {"segment": entry_segments},
    }
    return GraphRecord([], [], tables, {}, {})


def _build_vector_column(matrices: Sequence[NDArray[Any]]) -> pa.Array:
    """Return the rows of matrices, which may differ in width, as one column of lists."""
    widths = np.repeat([matrix.shape[1] for matrix in matrices], [len(m) for m in matrices])
    offsets = np.append(0, widths.cumsum()).astype(np.int32)
    values = np.concatenate([np.zeros(0), *(matrix.ravel() for matrix in matrices)])
    return pa.ListArray.from_arrays(offsets, values)


def _build_run_rows(runs: Sequence[RunProperties]) -> pa.Table:
    return pa.table(
        {
            "id": np.arange(len(runs)),
            "name": build_text_column([run.name for run in runs]),
            "learner": build_text_column([run.learner for run in runs]),
            "environment": pa.array([run.environment for run in runs], pa.string()),
            "seed": pa.array([run.seed for run in runs], pa.int64()),
            "steps": pa.array([run.steps for run in runs], pa.int64()),
            "objectives": pa.array([list(run.objectives) for run in runs], pa.list_(pa.string())),
        }
    )


def _build_user_columns(
    rows: Sequence[Mapping[str, Any]], reserved_names: Sequence[str]
) -> _Properties:
    """Return a column for each user attribute, under a name that is a free Cypher property."""
    # Property names are case-insensitive, and those with a leading underscore are Ladybug's.
    used_names = {"id", "run", "from", "to", "target", *reserved_names}
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        property_name = re.sub(r"[^\w -]", "_", name)
        while property_name.lower() in used_names or property_name[:1] in ("", "_"):
            property_name = f"user_{property_name}"
        used_names.add(property_name.lower())
        columns[property_name] = build_property_column([row.get(name) for row in rows])
    return columns
