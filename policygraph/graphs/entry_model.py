"""The model of an editable graph, which consists of the transitions of its entries."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from policygraph.graphs.entry_store import END, EntryStore
from policygraph.graphs.errors import InvalidEditError
from policygraph.graphs.steps import parse_key
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.model import Model
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.utils.arrays import IntArray
from policygraph.utils.tolerances import PROBABILITY_ATOL


class EntryModel:
    """A `Model` in which a state-action pair has the outcomes of its newest entry.

    Attributes:
        entries: The entries.
        start_weights: The relative probability of each start state.
        time_limit: The time limit of the model that the entries were copied from, if any.
    """

    is_exact_model = True
    start_sample_count = math.inf

    def __init__(
        self,
        entries: EntryStore,
        start_weights: Mapping[int, float] | None = None,
        time_limit: int | None = None,
    ) -> None:
        self.entries = entries
        self.start_weights = dict(start_weights or {})
        self.time_limit = time_limit

    @property
    def state_action_index(self) -> StateActionIndex:
        return self.entries.state_action_index

    @property
    def state_count(self) -> int:
        return len(self.state_action_index.states)

    @property
    def state_action_count(self) -> int:
        return len(self._find_newest_entries())

    @property
    def is_stochastic(self) -> bool:
        return bool((self.entries.outcome_count[: self.entries.size] > 1).any())

    @property
    def version(self) -> tuple[int, ...]:
        return self.entries.size, self.state_count, hash(tuple(self.start_weights.items()))

    @property
    def revision_count(self) -> int:
        return self.entries.size

    @property
    def start_states(self) -> Collection[int]:
        return self.start_weights.keys()

    def get_start_distribution(self) -> StartDistribution:
        weights = np.array(list(self.start_weights.values()), float)
        if not math.isclose(weights.sum(), 1):
            weights /= weights.sum()
        return StartDistribution(np.array(list(self.start_weights), np.intp), weights)

    def build_mdp(self) -> TabularMDP:
        return self.entries.build_mdp(self._find_newest_entries())

    def get_tried_actions(self, state: int) -> Collection[int]:
        return set(self.entries.action[self._find_entries(state)].tolist())

    def get_successors(self, state: int, action: int) -> Sequence[tuple[int, bool]]:
        entry_ids = self._find_entries(state)
        entry_ids = entry_ids[self.entries.action[entry_ids] == action]
        edge_indices, _ = self.entries.get_edge_indices(entry_ids[-1:])
        edges = self.entries.edge_table
        next_states = edges.next_state[edge_indices].tolist()
        return list(zip(next_states, edges.terminated[edge_indices].tolist(), strict=True))

    def count_untried_actions(self) -> IntArray:
        return np.zeros(self.state_count, np.intp)

    def _find_entries(self, state: int) -> IntArray:
        return np.flatnonzero(self.entries.state[: self.entries.size] == state)

    def _find_newest_entries(self) -> IntArray:
        return self.entries.select_newest(np.arange(END + 1, self.entries.size))


def copy_model(model: Model, entries: EntryStore) -> EntryModel:
    """Return an independent model with copies of `entries` and the start states of `model`."""
    index = model.state_action_index
    copied_index = index.copy(index.states.keys)
    start_weights = {}
    if model.start_states:
        start = model.get_start_distribution()
        start_weights = dict(zip(start.states.tolist(), start.probability.tolist(), strict=True))
    return EntryModel(entries.copy(copied_index), start_weights, model.time_limit)


def parse_start_distribution(entries: EntryStore, start: Any) -> dict[int, float]:
    """Return the probability by state index for a state or a mapping, adding new states.

    Raises:
        InputError: The values of the mapping are not a probability distribution.
    """
    pairs = start.items() if isinstance(start, Mapping) else [(start, 1.0)]
    probabilities = {parse_key("start", state): probability for state, probability in pairs}
    values = probabilities.values()
    is_numeric = all(isinstance(value, Real) and float(value) >= 0 for value in values)
    if not is_numeric or abs(math.fsum(values) - 1) > PROBABILITY_ATOL:
        raise InvalidEditError(
            f"start must be a state, or a dict of probabilities that sum to 1, got {start!r}."
        )
    states = entries.state_action_index.states
    return {states.add(state): float(value) for state, value in probabilities.items() if value}
