"""Adding the final learners of a sweep to a `GraphDatabase`."""

import json
import sys
from collections.abc import Iterable

import numpy as np

from policygraph.database import GraphDatabase
from policygraph.database.layout import compute_digest
from policygraph.errors import InputError
from policygraph.learners.registry import describe_learner_class
from policygraph.storage.checkpoint import Checkpoint
from policygraph.sweeps.spec import RunSpec


def get_run_name(run: RunSpec) -> str:
    """Return the name of `run` in a database."""
    return "{env}/{learner}/{settings}/{seed}".format_map(run.labels)


def find_stored_runs(database: GraphDatabase, runs: Iterable[RunSpec]) -> set[int]:
    """Return the indices of the runs that an earlier call has added to `database`.

    Raises:
        InputError: A different run has the name of one of `runs`.
    """
    stored_indices = set()
    for run in runs:
        name = get_run_name(run)
        if name in database:
            if database.get_origin(name) != _compute_origin(run):
                raise InputError(
                    f"The database {database.directory} already has a different run named "
                    f"{name!r}. No run has started; give the sweep other labels or another "
                    "database, or call remove_run."
                )
            stored_indices.add(run.index)
    return stored_indices


def store_run(database: GraphDatabase, run: RunSpec, checkpoint: Checkpoint) -> None:
    """Add the `checkpoint` that a worker captured for `run`."""
    # The worker may lack the registration of the learner's class, and a user's learner its seed.
    checkpoint.documents["learner"] |= {
        **describe_learner_class(run.learner_class),
        "seed": run.seed,
    }
    database.add_checkpoint(get_run_name(run), checkpoint, _compute_origin(run))


def _compute_origin(run: RunSpec) -> str:
    """Return a digest of everything that determines the final learner of `run`."""
    definition = [
        run.environment.id,
        dict(run.environment.arguments),
        run.learner_class.__qualname__,
        dict(run.options),
        run.seed,
        run.schedule.steps,
        run.schedule.every,
    ]
    with np.printoptions(threshold=sys.maxsize):
        text = json.dumps(definition, default=lambda v: getattr(v, "__qualname__", None) or repr(v))
    return compute_digest(text)
