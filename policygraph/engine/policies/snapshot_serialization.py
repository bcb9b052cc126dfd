"""The part of a snapshot that a saved tabular policy needs. See docs/files.md."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from policygraph.engine.policies.snapshot import PolicySnapshot
from policygraph.envs.discretization import decode_abstraction, encode_abstraction
from policygraph.errors import InputError
from policygraph.graphs.entry_store import END, EntryStore
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.mdp.task import decode_task, encode_task
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import FloatArray, IntArray, compute_offsets, narrow_integers

type Abstraction = Callable[[Any], Any] | None


def read_integers(checkpoint: Checkpoint, key: str) -> IntArray:
    """Invert `narrow_integers`."""
    return checkpoint.arrays[key].astype(np.intp)


def dump_index(index: StateActionIndex, states: Iterable[int]) -> Checkpoint:
    """Return a new checkpoint with the actions, the abstraction and the keys of `states`."""
    checkpoint = Checkpoint(index.copy(index.states.keys[state] for state in states).state_dict())
    checkpoint.documents["state_keys"] = {
        **encode_abstraction(index.make_state_key),
        "max_step": index.max_step and int(index.max_step),
    }
    return checkpoint


def restore_index(checkpoint: Checkpoint, abstraction: Abstraction) -> StateActionIndex:
    """Invert `dump_index`.

    Raises:
        InputError: `abstraction` is missing, or the policy was learned without one.
    """
    document = checkpoint.documents["state_keys"]
    if document["own_abstraction"] and not callable(abstraction):
        raise InputError(
            "This policy was learned with abstraction=, and a file stores no code. Pass the same "
            f"function: pg.load_policy(path, abstraction=...); got {abstraction!r}."
        )
    if abstraction is not None and not document["own_abstraction"]:
        raise InputError("This policy was learned without an abstraction. Omit abstraction=.")
    index = StateActionIndex(make_state_key=decode_abstraction(document, abstraction))
    index.load_state_dict(checkpoint.documents)
    index.max_step = document["max_step"]
    return index


def dump_snapshot(snapshot: PolicySnapshot, *, includes_values: bool) -> Checkpoint:
    """Return a new checkpoint with the states and the structure of the model.

    Every state and pair is kept: an unseen outcome can lead to any state, and a mask can force
    any action.

    Args:
        snapshot: The snapshot, whose entries are left out.
        includes_values: Whether to keep the probabilities and rewards of the outcomes.
    """
    mdp = snapshot.mdp
    checkpoint = dump_index(snapshot.state_action_index, range(mdp.state_count))
    checkpoint.documents["snapshot"] = {
        "task": encode_task(snapshot.task),
        "horizon": snapshot.horizon and int(snapshot.horizon),
        "has_stochastic_steps": bool(snapshot.has_stochastic_steps),
        "fallback_actions": snapshot.fallback_actions,
    }
    checkpoint.arrays = {
        "states/is_always_terminal": np.array(snapshot.is_always_terminal, bool),
        "start/state": narrow_integers(snapshot.start.states),
        "start/probability": snapshot.start.probability,
        "pairs/state": narrow_integers(mdp.state),
        "pairs/action": narrow_integers(mdp.action),
        "pairs/outcome_count": narrow_integers(mdp.outcome_count),
        "outcomes/next_state": narrow_integers(mdp.next_state),
        "outcomes/terminated": mdp.terminated,
    }
    if includes_values:
        checkpoint.arrays["outcomes/probability"] = mdp.probability
        checkpoint.arrays["outcomes/reward"] = mdp.reward
    return checkpoint


def dump_entries(
    checkpoint: Checkpoint, entries: EntryStore, initial_ids: IntArray, active_ids: IntArray
) -> IntArray:
    """Add the entries that `initial_ids` and `active_ids` lead to. Returns the new initial ids.

    Their order is kept, because it breaks ties.
    """
    entry_ids = entries.find_reachable(np.append(initial_ids, active_ids))
    new_ids = np.full(entries.size, END)
    new_ids[entry_ids] = 1 + np.arange(len(entry_ids))
    edges = entries.edge_table
    edge_indices, _ = entries.get_edge_indices(entry_ids)
    # Edges repeat the rewards of few outcomes. Grouping by bytes is much faster than by rows.
    rewards = np.ascontiguousarray(edges.reward[edge_indices])
    _, first_indices, reward_indices = np.unique(
        rewards.view(f"V{rewards.itemsize * rewards.shape[1]}").ravel(),
        return_index=True,
        return_inverse=True,
    )
    checkpoint.arrays |= {
        "entries/state": narrow_integers(entries.state[entry_ids]),
        "entries/action": narrow_integers(entries.action[entry_ids]),
        "entries/kind": narrow_integers(entries.kind[entry_ids]),
        "entries/value": entries.value[entry_ids],
        "entries/length": entries.length[entry_ids],
        "entries/max_length": narrow_integers(entries.max_length[entry_ids]),
        "entries/is_active": np.isin(entry_ids, active_ids),
        "entries/edge_count": narrow_integers(entries.outcome_count[entry_ids]),
        "edges/next_state": narrow_integers(edges.next_state[edge_indices]),
        "edges/terminated": edges.terminated[edge_indices],
        "edges/successor": narrow_integers(new_ids[edges.successor[edge_indices]]),
        "edges/reward_index": narrow_integers(reward_indices),
        "edge_rewards": rewards[first_indices],
    }
    return narrow_integers(new_ids[initial_ids])


def restore_snapshot(checkpoint: Checkpoint, abstraction: Abstraction) -> PolicySnapshot:
    """Invert `dump_snapshot` and `dump_entries`. The columns that they leave out are constant."""
    document = checkpoint.documents["snapshot"]
    arrays = checkpoint.arrays
    index = restore_index(checkpoint, abstraction)
    next_state = read_integers(checkpoint, "outcomes/next_state")
    zero_rewards: FloatArray = np.broadcast_to(0.0, (len(next_state), len(index.objectives)))
    mdp = TabularMDP.from_outcomes(
        len(index.states),
        state=read_integers(checkpoint, "pairs/state"),
        action=read_integers(checkpoint, "pairs/action"),
        outcome_count=read_integers(checkpoint, "pairs/outcome_count"),
        next_state=next_state,
        terminated=arrays["outcomes/terminated"],
        probability=arrays.get("outcomes/probability", np.broadcast_to(1.0, len(next_state))),
        reward=arrays.get("outcomes/reward", zero_rewards),
    )
    entries = _restore_entries(checkpoint, index)
    snapshot = PolicySnapshot(
        task=decode_task(document["task"]),
        entries=entries,
        is_active=entries.is_active[: entries.size],
        mdp=mdp,
        start=StartDistribution(
            read_integers(checkpoint, "start/state"), arrays["start/probability"]
        ),
        start_sample_count=math.inf,
        horizon=document["horizon"],
        has_stochastic_steps=document["has_stochastic_steps"],
    )
    # These cached properties derive from visit counts, which the file leaves out.
    vars(snapshot).update(
        fallback_actions=document["fallback_actions"],
        is_always_terminal=arrays["states/is_always_terminal"].tolist(),
    )
    return snapshot


def _restore_entries(checkpoint: Checkpoint, index: StateActionIndex) -> EntryStore:
    entries = EntryStore(index)
    arrays = checkpoint.arrays
    if "entries/state" not in arrays:
        return entries
    edge_counts = read_integers(checkpoint, "entries/edge_count")
    entries.append(
        len(edge_counts),
        state=arrays["entries/state"],
        action=arrays["entries/action"],
        color=0,
        kind=arrays["entries/kind"],
        value=arrays["entries/value"],
        length=arrays["entries/length"],
        max_length=arrays["entries/max_length"],
        is_active=arrays["entries/is_active"],
        segment_predecessor=END,
        edge_offset=compute_offsets(edge_counts),
        outcome_count=edge_counts,
    )
    entries.edge_table.append(
        len(arrays["edges/next_state"]),
        next_state=arrays["edges/next_state"],
        terminated=arrays["edges/terminated"],
        probability=1.0,
        reward=arrays["edge_rewards"][arrays["edges/reward_index"]],
        successor=arrays["edges/successor"],
    )
    return entries
