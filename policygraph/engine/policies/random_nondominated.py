"""Ablation AS1 of the TD paper: action selection that does not follow colors."""

import random
from typing import Any, Self

import numpy as np

from policygraph.engine.policies.entry_automaton import EntryAutomaton
from policygraph.engine.policies.snapshot import PolicySnapshot, PolicyStep
from policygraph.graphs.dominance_criteria import DominanceCriteria
from policygraph.graphs.entry_store import EntryKind
from policygraph.pareto.dominance import find_nondominated
from policygraph.utils.arrays import FloatArray, IntArray


class RandomNondominatedAutomaton(EntryAutomaton):
    """Has the entries of a policy, but takes a random non-dominated action at every step."""

    def __init__(
        self,
        snapshot: PolicySnapshot,
        initial_entry_ids: IntArray,
        value: FloatArray,
        criteria: DominanceCriteria,
    ) -> None:
        super().__init__(snapshot, initial_entry_ids, value)
        self._criteria = criteria
        self._candidates_by_state: dict[int, list[int]] = {}
        self._rng = random.Random(value.tobytes())

    def start_episode(self) -> Self:
        return self

    def select_step(
        self, state: int, reward: Any, previous: PolicyStep | None, step_count: int
    ) -> PolicyStep | None:
        if state not in self._candidates_by_state:
            self._candidates_by_state[state] = self.find_candidates(state)
        candidates = self._candidates_by_state[state]
        return self.snapshot.get_entry_step(self._rng.choice(candidates)) if candidates else None

    def find_candidates(self, state: int) -> list[int]:
        """Return one non-dominated entry for each action that has any."""
        entries = self.snapshot.entries
        entry_ids = self.snapshot.get_active_entries(state)
        entry_ids = entry_ids[entries.kind[entry_ids] < EntryKind.APPROACH]
        points = self._criteria.compute_points(
            entries.value[entry_ids], entries.max_length[entry_ids], entries.kind[entry_ids]
        )
        entry_ids = entry_ids[find_nondominated(points)]
        _, first_indices = np.unique(entries.action[entry_ids], return_index=True)
        return list(entry_ids[first_indices].tolist())
