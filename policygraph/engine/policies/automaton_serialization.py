"""Saving each kind of automaton. A restored one runs the same code as the original."""

import random
from dataclasses import dataclass
from functools import partial

import numpy as np

from policygraph.engine.policies.automaton import Automaton
from policygraph.engine.policies.batch import BatchController
from policygraph.engine.policies.controller import TabularController
from policygraph.engine.policies.entry_automaton import EntryAutomaton
from policygraph.engine.policies.path_automaton import PathAutomaton
from policygraph.engine.policies.random_nondominated import RandomNondominatedAutomaton
from policygraph.engine.policies.saved_policy import reject_graph_query
from policygraph.engine.policies.snapshot import NO_ACTION, PolicySnapshot
from policygraph.engine.policies.snapshot_serialization import (
    Abstraction,
    dump_entries,
    dump_snapshot,
    read_integers,
    restore_snapshot,
)
from policygraph.engine.policies.swirl import SwirlAutomaton
from policygraph.engine.policies.table_automaton import TableAutomaton
from policygraph.engine.policies.tabular_batch import start_tabular_batch
from policygraph.engine.policies.trajectory import (
    ChainingAutomaton,
    StationaryTrajectoryAutomaton,
    SwirlPlan,
    TrajectoryExtension,
)
from policygraph.graphs.entry_store import EntryKind, EntryStore
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import EMPTY_IDS, FloatArray, IntArray, narrow_integers


@dataclass(frozen=True, eq=False)
class AutomatonBehavior:
    """The `Behavior` of a restored automaton."""

    automaton: Automaton
    horizon: int | None

    def start_episode(self) -> TabularController:
        return TabularController(self.automaton, self.horizon)

    def start_batch(self, episode_count: int) -> BatchController:
        return start_tabular_batch(self.automaton, self.horizon, episode_count)


def dump_automaton(automaton: Automaton) -> Checkpoint:
    """Return what `automaton` needs to act."""
    snapshot = automaton.snapshot
    states = np.arange(snapshot.mdp.state_count)
    # Chaining builds its swirls while it runs.
    checkpoint = dump_snapshot(snapshot, includes_values=isinstance(automaton, ChainingAutomaton))
    arrays = checkpoint.arrays
    add_entries = partial(dump_entries, checkpoint, snapshot.entries)

    def add_entry_automaton(source: EntryAutomaton, active_ids: IntArray | None = None) -> None:
        # After an unseen outcome, it may continue with any active entry.
        active_ids = np.flatnonzero(snapshot.is_active) if active_ids is None else active_ids
        arrays["initial_entries"] = add_entries(source.initial_entry_ids, active_ids)
        arrays["target_value"] = source.value

    match automaton:
        case TableAutomaton():
            automaton_type = "table"
            arrays["action_table"] = narrow_integers(automaton.actions)
        case StationaryTrajectoryAutomaton():
            automaton_type = "table"
            arrays["action_table"] = narrow_integers(automaton.build_actions()[None])
        case SwirlAutomaton():
            automaton_type = "swirl"
            arrays["entry_table"] = add_entries(automaton.entry_table, EMPTY_IDS)
            arrays["shares"] = automaton.weights
        case PathAutomaton():
            automaton_type = "path"
            add_entry_automaton(automaton.path)
            arrays["action_table"] = narrow_integers(automaton.get_shortest_path_actions(states))
        case ChainingAutomaton():
            automaton_type = "chaining"
            add_entry_automaton(automaton)
            checkpoint.documents["chaining"] = {
                "length": float(automaton.length),
                "shares": [plan.weights.tolist() for plan in automaton.swirl_plans],
            }
            for index, plan in enumerate(automaton.swirl_plans):
                arrays[f"swirls/{index}/pair_tables"] = narrow_integers(np.array(plan.tables))
                arrays[f"swirls/{index}/can_start"] = plan.can_start
        case RandomNondominatedAutomaton():
            automaton_type = "random"
            candidates = [automaton.find_candidates(state) for state in states.tolist()]
            add_entry_automaton(
                automaton, np.array([i for ids in candidates for i in ids], np.intp)
            )
        case EntryAutomaton():
            automaton_type = "entries"
            add_entry_automaton(automaton)
        case _:
            raise TypeError(f"There is no file format for a {type(automaton).__name__}.")
    checkpoint.documents["behavior"] = {"kind": "automaton", "type": automaton_type}
    return checkpoint


def restore_automaton(checkpoint: Checkpoint, abstraction: Abstraction) -> Automaton:
    """Invert `dump_automaton`."""
    snapshot = restore_snapshot(checkpoint, abstraction)
    arrays = checkpoint.arrays
    automaton_type = checkpoint.documents["behavior"]["type"]
    if automaton_type == "table":
        return TableAutomaton(snapshot, arrays["action_table"], reject_graph_query)
    if automaton_type == "swirl":
        return _SavedSwirl(snapshot, read_integers(checkpoint, "entry_table"), arrays["shares"])
    initial_ids = read_integers(checkpoint, "initial_entries")
    value = arrays["target_value"]
    match automaton_type:
        case "entries":
            return EntryAutomaton(snapshot, initial_ids, value)
        case "path":
            return _SavedPath(EntryAutomaton(snapshot, initial_ids, value), arrays["action_table"])
        case "random":
            return _SavedRandom(snapshot, initial_ids, value)
        case "chaining":
            return _restore_chaining(checkpoint, snapshot, initial_ids, value)
    raise KeyError(automaton_type)


def _restore_chaining(
    checkpoint: Checkpoint, snapshot: PolicySnapshot, initial_ids: IntArray, value: FloatArray
) -> ChainingAutomaton:
    document = checkpoint.documents["chaining"]
    empty_graph = PolicyGraph(task=snapshot.task)
    empty_graph.replace_entries(EntryStore(snapshot.state_action_index))
    extension = TrajectoryExtension(snapshot, reject_graph_query, empty_graph)
    automaton = ChainingAutomaton(extension, initial_ids, value, document["length"])
    automaton.swirl_plans = [
        SwirlPlan(
            tables=list(read_integers(checkpoint, f"swirls/{index}/pair_tables")),
            weights=np.array(shares),
            can_start=checkpoint.arrays[f"swirls/{index}/can_start"],
        )
        for index, shares in enumerate(document["shares"])
    ]
    return automaton


# The originals of these three derive their tables from solver state, which a file does not hold.
class _SavedSwirl(SwirlAutomaton):
    def __init__(
        self, snapshot: PolicySnapshot, entry_table: IntArray, weights: FloatArray
    ) -> None:
        Automaton.__init__(self, snapshot)
        self.weights = weights
        self.entry_table = entry_table
        self.is_on_cycle = (snapshot.entries.kind == EntryKind.CYCLE).tolist()


class _SavedPath(PathAutomaton):
    def __init__(self, path: EntryAutomaton, actions: IntArray) -> None:
        Automaton.__init__(self, path.snapshot)
        self.path = path
        self._actions = actions

    def get_shortest_path_actions(self, states: IntArray) -> IntArray:
        is_known = (states >= 0) & (states < len(self._actions))
        return np.where(is_known, self._actions.take(states, mode="clip"), NO_ACTION)


class _SavedRandom(RandomNondominatedAutomaton):
    def __init__(self, snapshot: PolicySnapshot, initial_ids: IntArray, value: FloatArray) -> None:
        EntryAutomaton.__init__(self, snapshot, initial_ids, value)
        self._candidates_by_state = {}
        self._rng = random.Random(value.tobytes())

    def find_candidates(self, state: int) -> list[int]:
        entry_ids = self.snapshot.get_active_entries(state)
        return list(entry_ids[np.argsort(self.snapshot.entries.action[entry_ids])].tolist())
