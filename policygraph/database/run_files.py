"""The file of a run: a learner's checkpoint, with the record of its graph and front added.

The index is rebuilt from the records alone, so that needs neither the learner's class nor torch.
"""

from pathlib import Path
from typing import Any

from policygraph.errors import InputError, StorageError
from policygraph.graphs.database.record import (
    RECORD_PREFIX,
    GraphRecord,
    build_record,
    read_front_policies,
)
from policygraph.learners.base import Learner
from policygraph.storage.checkpoint import Checkpoint, make_damaged_file_error, read_checkpoint
lazy from policygraph.graphs.database.schema import RunProperties

_RUN_DOCUMENT = "run"
_MAX_SEED = 2**63 - 1


def build_run_checkpoint(learner: Learner) -> Checkpoint:
    """Return the checkpoint of `learner` with the record of its graph and its front.

    Raises:
        InputError: `learner` is not a `Learner`, or holds a value that cannot be saved.
    """
    if not isinstance(learner, Learner):
        raise InputError(f"learner must be a pg.Learner, got {type(learner).__name__}.")
    learner.update_graph()
    policies = read_front_policies(learner.front)
    record = build_record(learner.graph.resolve_arrays(), policies).state_dict()
    checkpoint = learner.build_checkpoint()
    checkpoint.documents |= record.documents
    checkpoint.arrays |= record.arrays
    checkpoint.documents[_RUN_DOCUMENT] = {"objectives": list(learner.objectives)}
    return checkpoint


def name_run(checkpoint: Checkpoint, name: str, origin: str | None) -> None:
    """Complete the `run` document of a checkpoint from `build_run_checkpoint`."""
    metadata = checkpoint.documents["learner"]
    fingerprint = metadata["environment"] or {}
    seed = metadata["seed"]
    checkpoint.documents[_RUN_DOCUMENT] |= {
        "name": name,
        "origin": origin,
        "learner": metadata["name"] or metadata["class"],
        "environment": fingerprint.get("id") or fingerprint.get("class"),
        "seed": seed if seed is not None and abs(seed) <= _MAX_SEED else None,
        "steps": metadata["steps"],
    }


def read_run_document(path: Path) -> dict[str, Any]:
    """Return the `run` document of a run file, without reading its arrays."""
    document: dict[str, Any] = _read_part(path, _RUN_DOCUMENT).documents[_RUN_DOCUMENT]
    return document


def read_run(path: Path) -> tuple[RunProperties, GraphRecord]:
    """Return what the index needs of a run file."""
    checkpoint = _read_part(path, _RUN_DOCUMENT, RECORD_PREFIX)
    document = checkpoint.documents[_RUN_DOCUMENT]
    try:
        properties = RunProperties(
            name=document["name"],
            learner=document["learner"],
            environment=document["environment"],
            seed=document["seed"],
            steps=document["steps"],
            objectives=document["objectives"],
        )
        return properties, GraphRecord.from_state_dict(checkpoint)
    except KeyError as error:
        raise make_damaged_file_error(path, f"it lacks {error}") from error


def _read_part(path: Path, *prefixes: str) -> Checkpoint:
    checkpoint = read_checkpoint(path, prefixes)
    if _RUN_DOCUMENT not in checkpoint.documents:
        raise StorageError(
            f"{path} is not the file of a run. Move it out of the database, and use add_run."
        )
    return checkpoint
