"""Entries and outcomes as JSON columns, with the sampling error of what was estimated."""

from collections import defaultdict
from typing import Any

import numpy as np

from policygraph.engine.evaluation.monte_carlo import NORMAL_QUANTILE
from policygraph.engine.policies.action_frame import reindex_keys
from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.graphs.entry_store import END, EntryKind, EntryStore
from policygraph.mdp.indexing import KeyIndex
from policygraph.utils.arrays import FloatArray, IntArray, group_rows

type Columns = dict[str, list[Any]]

NO_ENTRY = -1

_SIGNIFICANT_DIGIT_COUNT = 7


class EntryTables:
    """The entries of the page's policies, from any number of stores, under page-wide indices.

    Entries with the same state, action and outcomes share one *decision*, so an entry holds only
    its own return and successors.

    Attributes:
        entries: A row for each entry. `offset` delimits its items of `successor`.
        decisions: A row for each decision. `offset` delimits its rows of `outcomes`.
        outcomes: A row for each outcome of each decision.
    """

    def __init__(self, states: KeyIndex, actions: KeyIndex) -> None:
        self._states = states
        self._actions = actions
        self.entries: Columns = defaultdict(list, offset=[0])
        self.decisions: Columns = defaultdict(list, offset=[0])
        self.outcomes: Columns = defaultdict(list)

    def add_entries(self, policy: Policy, entry_ids: IntArray) -> int:
        """Append entries of the store of `policy`, and return the page index of the first.

        Args:
            policy: Any policy of that store. Its model supplies the sample sizes.
            entry_ids: Ascending ids, which include all their successors.
        """
        store, _ = policy.get_initial_entries()
        first_index = len(self.entries["decision"])
        edge_indices, rows = store.get_edge_indices(entry_ids)
        first_rows, decisions = group_rows(
            store.state[entry_ids],
            store.action[entry_ids],
            np.bincount(rows, _hash_edges(store, edge_indices, store.edge_offset[entry_ids][rows])),
        )
        successors = store.edge_table.successor[edge_indices]
        successor_indices = first_index + np.searchsorted(entry_ids, successors)
        self.entries["decision"] += (len(self.decisions["state"]) + decisions).tolist()
        self.entries["successor"] += np.where(
            successors == END, NO_ENTRY, successor_indices
        ).tolist()
        _extend_offsets(self.entries["offset"], store.outcome_count[entry_ids])
        for name, column in describe_entries(store, entry_ids).items():
            self.entries[name] += column
        self._add_decisions(policy, store, entry_ids[first_rows])
        return first_index

    def _add_decisions(self, policy: Policy, store: EntryStore, entry_ids: IntArray) -> None:
        index = store.state_action_index
        edges = store.edge_table
        edge_indices, _ = store.get_edge_indices(entry_ids)
        states = reindex_keys(index.states, store.state[entry_ids], self._states)
        actions = reindex_keys(index.actions, store.action[entry_ids], self._actions)
        targets = reindex_keys(index.states, edges.next_state[edge_indices], self._states)
        sample_counts, deviations = _look_up_samples(policy, store, entry_ids)
        margins = compute_probability_margins(edges.probability[edge_indices], sample_counts)
        self.decisions["state"] += states.tolist()
        self.decisions["action"] += actions.tolist()
        _extend_offsets(self.decisions["offset"], store.outcome_count[entry_ids])
        self.outcomes["state"] += targets.tolist()
        self.outcomes["terminated"] += edges.terminated[edge_indices].tolist()
        self.outcomes["probability"] += encode_numbers(edges.probability[edge_indices])
        self.outcomes["margin"] += encode_numbers(margins)
        self.outcomes["reward"] += encode_numbers(edges.reward[edge_indices])
        self.outcomes["spread"] += [
            None if None in row else row for row in encode_numbers(deviations)
        ]


def describe_entries(store: EntryStore, entry_ids: IntArray) -> Columns:
    """Return the color, value, length and kind of each of `entry_ids`."""
    kind_names = np.array([kind.name.lower() for kind in EntryKind], object)
    kinds = np.where(store.is_active[entry_ids], kind_names[store.kind[entry_ids]], "pruned")
    return {
        "color": store.color[entry_ids].tolist(),
        "value": encode_numbers(store.value[entry_ids]),
        "length": encode_numbers(store.length[entry_ids]),
        "kind": kinds.tolist(),
    }


def encode_numbers(values: FloatArray) -> list[Any]:
    """Return nested lists of floats with 7 significant digits, and None where not finite."""
    is_finite = np.isfinite(values)
    finite_values = np.where(is_finite & (abs(values) > 1e-290), values, 0.0)
    exponents = np.floor(np.log10(np.where(finite_values == 0, 1, abs(finite_values))))
    scales = 10.0 ** (_SIGNIFICANT_DIGIT_COUNT - 1 - exponents).clip(0)
    encoded = (np.round(finite_values * scales) / scales).astype(object)
    encoded[~is_finite] = None
    return list(encoded.tolist())


def compute_probability_margins(
    probabilities: FloatArray, sample_counts: FloatArray | float
) -> FloatArray:
    """Return 95% half-widths by the normal approximation: 0 if exact, NaN if the count is."""
    variances = (probabilities * (1 - probabilities)).clip(0) / sample_counts
    return np.asarray(NORMAL_QUANTILE * np.sqrt(variances))


def _look_up_samples(
    policy: Policy, store: EntryStore, entry_ids: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the sample count and reward deviation behind each edge, or NaN where unknown."""
    edge_indices, _ = store.get_edge_indices(entry_ids)
    shape = store.edge_table.reward[edge_indices].shape
    if not policy.is_stochastic:
        return np.full(len(edge_indices), np.inf), np.zeros(shape)
    if isinstance(policy, GraphPolicy):
        mdp = policy.automaton.snapshot.mdp
        state_actions = mdp.find_state_actions(store.state[entry_ids], store.action[entry_ids])
        outcomes, rows = mdp.get_outcomes(state_actions)
        is_possible = mdp.probability[outcomes] > 0
        outcomes = outcomes[is_possible]
        if np.array_equal(mdp.next_state[outcomes], store.edge_table.next_state[edge_indices]):
            sample_counts = mdp.visit_count[state_actions][rows[is_possible]].astype(float)
            return sample_counts, np.sqrt(mdp.variance[outcomes])
    return np.full(len(edge_indices), np.nan), np.full(shape, np.nan)


def _hash_edges(store: EntryStore, edge_indices: IntArray, first_edges: IntArray) -> FloatArray:
    """Project each edge, and its position in its entry, onto a fixed random direction."""
    edges = store.edge_table
    features = np.column_stack(
        [
            edges.next_state[edge_indices],
            edges.terminated[edge_indices],
            edges.probability[edge_indices],
            edges.reward[edge_indices],
        ]
    )
    direction = np.random.default_rng(0).uniform(1, 2, features.shape[1])
    return np.asarray((features * direction).sum(axis=1) * np.sqrt(2 + edge_indices - first_edges))


def _extend_offsets(offsets: list[int], counts: IntArray) -> None:
    offsets += (offsets[-1] + counts.cumsum()).tolist()
