"""`TransitionCounts` as the documents and arrays of a checkpoint. See docs/files.md."""

from array import array
from typing import Any

import numpy as np

from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.storage.checkpoint import Checkpoint


def dump_counts(counts: TransitionCounts) -> Checkpoint:
    """Return the counts, with their state-action index, masks and time-limit estimator."""
    document = {
        "revisions": counts.revision_count,
        "surprises": counts.new_outcome_count,
        "varied": counts.is_stochastic,
        "known": counts.is_exact_model,
        "starts": list(counts.start_counts.items()),
        "unsure": sorted(counts.ambiguous_outcomes),
        "conflicts": sorted(counts.conflicting_outcomes),
        "max_conflicts": counts.max_conflict_count,
        **counts.action_masks.state_dict(),
        **counts.time_limit_estimator.state_dict(),
    }
    checkpoint = counts.samples.state_dict()
    truncations = counts.truncations.state_dict()
    checkpoint.documents |= truncations.documents
    checkpoint.arrays |= truncations.arrays
    checkpoint.documents |= counts.state_action_index.state_dict() | {"model": document}
    checkpoint.arrays |= {key: np.array(column) for key, column in _get_columns(counts).items()}
    return checkpoint


def restore_counts(counts: TransitionCounts, checkpoint: Checkpoint) -> None:
    """Fill empty counts, and their empty state-action index, with what `dump_counts` wrote."""
    document = checkpoint.documents["model"]
    counts.state_action_index.load_state_dict(checkpoint.documents)
    counts.action_masks.load_state_dict(document)
    counts.time_limit_estimator.load_state_dict(document)
    counts.revision_count = document["revisions"]
    counts.new_outcome_count = document["surprises"]
    counts.is_stochastic = document["varied"]
    counts.is_exact_model = document["known"]
    counts.start_counts.update(dict(document["starts"]))
    counts.ambiguous_outcomes = set(document["unsure"])
    counts.conflicting_outcomes = set(document["conflicts"])
    counts.max_conflict_count = document["max_conflicts"]
    for key, column in _get_columns(counts).items():
        column.frombytes(checkpoint.arrays[key].astype(column.typecode).tobytes())
    counts.samples.load_state_dict(checkpoint)
    counts.truncations.load_state_dict(checkpoint)
    _rebuild_lookups(counts)


def upgrade_transition_counts(checkpoint: Checkpoint) -> None:
    """Add the keys that format 1 lacks. It stored conflicting outcomes as ambiguous ones only."""
    checkpoint.documents["model"] |= {"conflicts": [], "max_conflicts": 0}
    empty_counts = TransitionCounts(StateActionIndex())
    for part in (empty_counts.samples.state_dict(), empty_counts.truncations.state_dict()):
        checkpoint.documents |= part.documents
        checkpoint.arrays |= part.arrays


def _get_columns(counts: TransitionCounts) -> dict[str, array[Any]]:
    """Return the columns by their checkpoint keys."""
    return {
        "model/pair_state": counts.state,
        "model/pair_action": counts.action,
        "model/pair_outcome": counts.first_outcome,
        "model/tries": counts.visit_count,
        "model/pair": counts.state_action,
        "model/target": counts.next_state,
        "model/terminated": counts.terminated,
        "model/count": counts.outcome_visit_count,
        "model/mean": counts.mean_reward,
        "model/squares": counts.squared_deviations,
    }


def _rebuild_lookups(counts: TransitionCounts) -> None:
    counts.state_actions_by_state = [{} for _ in counts.state_action_index.states.keys]
    for pair, (state, action) in enumerate(zip(counts.state, counts.action, strict=True)):
        counts.state_actions_by_state[state][action] = pair
    pairs = np.array(counts.state_action, np.intp)
    for outcome in np.flatnonzero(np.bincount(pairs)[pairs] > 1).tolist():
        outcomes = counts.outcomes_by_state_action.setdefault(counts.state_action[outcome], {})
        outcomes[counts.next_state[outcome], bool(counts.terminated[outcome])] = outcome
    for pair in pairs[np.array(counts.terminated, bool)].tolist():
        counts.termination_counts[counts.action[pair]] += 1
