"""A policy graph as the documents and arrays of a checkpoint. See docs/files.md."""

from typing import Any

from policygraph.graphs.entry_model import EntryModel
from policygraph.graphs.entry_store import EntryStore
from policygraph.graphs.user_attributes import encode_attributes
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.task import Task
from policygraph.storage.checkpoint import Checkpoint
from policygraph.storage.json_codec import decode_value
lazy from policygraph.graphs.policy_graph import PolicyGraph

GRAPH_DOCUMENT = "policy_graph"
"""The document that marks a checkpoint as holding a graph that is complete without a learner."""

# Each table maps a key in the file to the attribute that holds its column.
_ENTRY_COLUMNS = {
    "entries/state": "state",
    "entries/action": "action",
    "entries/color": "color",
    "entries/kind": "kind",
    "entries/value": "value",
    "entries/length": "length",
    "entries/depth": "max_length",
    "entries/live": "is_active",
    "entries/heir": "segment_predecessor",
    "entries/first": "edge_offset",
    "entries/fanout": "outcome_count",
}
_EDGE_COLUMNS = {
    "branches/target": "next_state",
    "branches/terminated": "terminated",
    "branches/probability": "probability",
    "branches/reward": "reward",
    "branches/successor": "successor",
}


def dump_graph(graph: PolicyGraph, checkpoint: Checkpoint) -> None:
    """Add the entries of `graph` to `checkpoint`, without its model. The arrays are not copied."""
    entries = graph.entries
    checkpoint.documents["graph"] = {"next_color": entries.next_color, "counts": dict(graph.counts)}
    for key, name in _ENTRY_COLUMNS.items():
        checkpoint.arrays[key] = getattr(entries, name)[: entries.size]
    for key, name in _EDGE_COLUMNS.items():
        checkpoint.arrays[key] = getattr(entries.edge_table, name)[: entries.edge_table.size]


def restore_entries(graph: PolicyGraph, checkpoint: Checkpoint) -> None:
    """Give `graph`, whose model is already restored, the entries that `dump_graph` wrote."""
    graph.counts.clear()
    graph.counts.update(checkpoint.documents["graph"]["counts"])
    graph.replace_entries(read_entries(checkpoint, graph.model.state_action_index))


def read_entries(checkpoint: Checkpoint, state_action_index: StateActionIndex) -> EntryStore:
    """Return a store that takes ownership of the arrays that `dump_graph` wrote."""
    entries = EntryStore(state_action_index)
    for key, name in _ENTRY_COLUMNS.items():
        setattr(entries, name, checkpoint.arrays[key])
    for key, name in _EDGE_COLUMNS.items():
        setattr(entries.edge_table, name, checkpoint.arrays[key])
    entries.size = len(entries.state)
    entries.edge_table.size = len(entries.edge_table.next_state)
    entries.next_color = checkpoint.documents["graph"]["next_color"]
    entries.index_cycles()
    return entries


def dump_user_attributes(graph: PolicyGraph, checkpoint: Checkpoint) -> None:
    """Add the graph, node and edge attributes that users set, if there are any.

    Raises:
        InputError: A value is not plain data.
    """
    builtin_names = graph.get_task_attributes()
    attributes = {name: value for name, value in graph.graph.items() if name not in builtin_names}
    if attributes or graph.user_attributes:
        checkpoint.documents["user_attributes"] = {
            "graph": encode_attributes(attributes, "graph"),
            **graph.user_attributes.state_dict(graph.generation),
        }


def restore_user_attributes(graph: PolicyGraph, checkpoint: Checkpoint) -> None:
    """Give `graph` the attributes that `dump_user_attributes` wrote."""
    document = checkpoint.documents.get("user_attributes")
    if document is not None:
        graph.graph.update(decode_value(document["graph"]))
        graph.user_attributes.load_state_dict(document, graph.generation)
        graph.mark_changed()


def dump_standalone_graph(graph: PolicyGraph) -> Checkpoint:
    """Return a checkpoint with everything that an array-backed `graph` consists of."""
    graph.get_edge_arrays()
    index = graph.model.state_action_index
    task = graph.task
    checkpoint = Checkpoint(index.state_dict())
    checkpoint.documents[GRAPH_DOCUMENT] = {
        "continuing": task.continuing,
        "stationary": task.stationary,
        "gamma": task.gamma,
        "max_length": task.max_length,
        "time_limit": task.time_limit,
        "max_step": index.max_step,
        "observed_time_limit": graph.model.time_limit,
        "start": [
            [index.states.index_by_key[state], probability]
            for state, probability in graph.get_start_probabilities().items()
        ],
    }
    dump_graph(graph, checkpoint)
    if (evidence := graph.get_evidence()) is not None:
        evidence_checkpoint = evidence.state_dict()
        checkpoint.documents |= evidence_checkpoint.documents
        checkpoint.arrays |= evidence_checkpoint.arrays
    checkpoint.arrays = {key: array.copy() for key, array in checkpoint.arrays.items()}
    dump_user_attributes(graph, checkpoint)
    return checkpoint


def read_standalone_model(checkpoint: Checkpoint) -> tuple[EntryModel, Task]:
    """Return the entries and the task that `dump_standalone_graph` wrote."""
    document: dict[str, Any] = checkpoint.documents[GRAPH_DOCUMENT]
    index = StateActionIndex()
    index.load_state_dict(checkpoint.documents)
    index.max_step = document["max_step"]
    task = Task(
        continuing=document["continuing"],
        stationary=document["stationary"],
        gamma=document["gamma"],
        max_length=document["max_length"],
        time_limit=document["time_limit"],
    )
    entries = read_entries(checkpoint, index).copy(index)
    return EntryModel(entries, dict(document["start"]), document["observed_time_limit"]), task
