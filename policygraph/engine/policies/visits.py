"""How often a policy is at each of its entries: its occupancy measure (Puterman, 1994, 6.9)."""

from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from policygraph.graphs.entry_store import END, UNBOUNDED, EntryKind, EntryStore
from policygraph.mdp.markov_chain import MarkovChain
from policygraph.utils.arrays import EMPTY_IDS, FloatArray, IntArray
lazy from policygraph.engine.policies.swirl import Swirl

if TYPE_CHECKING:
    from policygraph.engine.policies.base import Policy

_NEGLIGIBLE_PROBABILITY = 1e-15


class VisitUnit(Enum):
    """What a visit count measures."""

    EXPECTED_COUNT = "expected visits"
    DISCOUNTED_COUNT = "discounted visits"
    LONG_RUN_FRACTION = "long-run fraction of steps"


class EntryVisits(NamedTuple):
    """The visits of a policy to its entries. All arrays have one row per entry and step.

    Attributes:
        entries: The store of the entries.
        entry_ids: The entry of each row.
        steps: The step of each row, counted from 0; None if the entries form loops.
        counts: The visits of each row.
        unit: What `counts` measures.
    """

    entries: EntryStore
    entry_ids: IntArray
    steps: IntArray | None
    counts: FloatArray
    unit: VisitUnit


def compute_entry_visits(policy: Policy) -> EntryVisits:
    """Compute how often `policy` takes each of its entries, under the model that they hold.

    A policy that ends in cycles gets long-run fractions, which are 0 at transient entries. Any
    other gets expected counts over one episode or trajectory. These are discounted only if the
    episode may never end, where plain counts would be infinite.
    """
    entries, initial_ids = policy.get_initial_entries()
    probabilities = policy.get_initial_probabilities()
    if (entries.max_length[initial_ids] < UNBOUNDED).all():
        entry_ids, steps, counts = _propagate_by_step(entries, initial_ids, probabilities)
        is_cut_off = policy.horizon is None and (entries.kind[initial_ids] == EntryKind.TIMED).any()
        if is_cut_off and policy.gamma < 1:
            counts = counts * policy.gamma**steps
            return EntryVisits(entries, entry_ids, steps, counts, VisitUnit.DISCOUNTED_COUNT)
        return EntryVisits(entries, entry_ids, steps, counts, VisitUnit.EXPECTED_COUNT)
    entry_ids, _, _, chain = entries.build_chain(initial_ids)
    start = np.bincount(np.searchsorted(entry_ids, initial_ids), probabilities, len(entry_ids))
    is_recurrent = entries.kind[entry_ids] == EntryKind.CYCLE
    if is_recurrent.any():
        _, cycle_indices = np.unique(entries.color[entry_ids[is_recurrent]], return_inverse=True)
        if isinstance(policy, Swirl):
            cycle_weights = policy.shares
        else:
            absorbing_chain = chain.filter_transitions(~is_recurrent[chain.source])
            arrivals = absorbing_chain.solve_expected_visits(start)
            cycle_weights = np.bincount(cycle_indices, arrivals[is_recurrent])
        # The length of a cycle's entry is its mean return time, the inverse of its frequency.
        fractions = np.zeros(len(entry_ids))
        return_times = entries.length[entry_ids[is_recurrent]]
        fractions[is_recurrent] = cycle_weights[cycle_indices] / return_times
        return EntryVisits(entries, entry_ids, None, fractions, VisitUnit.LONG_RUN_FRACTION)
    unit = VisitUnit.EXPECTED_COUNT
    if policy.horizon is not None:
        counts = _sum_distributions(chain, start, policy.horizon)
    elif np.isinf(entries.length[initial_ids]).any():
        counts = chain.solve_expected_visits(start, policy.gamma)
        unit = VisitUnit.DISCOUNTED_COUNT
    else:
        counts = chain.solve_expected_visits(start)
    return EntryVisits(entries, entry_ids, None, counts.clip(0), unit)


def _sum_distributions(chain: MarkovChain, start: FloatArray, step_count: int) -> FloatArray:
    transposed = chain.matrix.T.tocsr()
    total = np.zeros(chain.size)
    distribution = start
    for _ in range(step_count):
        total += distribution
        distribution = transposed @ distribution
        if distribution.sum() < _NEGLIGIBLE_PROBABILITY:
            break
    return total


def _propagate_by_step(
    entries: EntryStore, initial_ids: IntArray, probabilities: FloatArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Push the start distribution through acyclic entries; return (entry, step, probability)."""
    edges = entries.edge_table
    id_blocks = [EMPTY_IDS]
    step_blocks = [EMPTY_IDS]
    count_blocks: list[FloatArray] = [np.zeros(0)]
    entry_ids = initial_ids
    step = 0
    while len(entry_ids):
        if len(entry_ids) == 1:
            entry_ids = entries.follow_deterministic_steps(int(entry_ids[0]))
            id_blocks.append(entry_ids[:-1])
            step_blocks.append(step + np.arange(len(entry_ids) - 1))
            count_blocks.append(probabilities.repeat(len(entry_ids) - 1))
            step += len(entry_ids) - 1
            entry_ids = entry_ids[-1:]
        entry_ids, groups = np.unique(entry_ids, return_inverse=True)
        probabilities = np.bincount(groups, probabilities)
        id_blocks.append(entry_ids)
        step_blocks.append(np.full(len(entry_ids), step))
        count_blocks.append(probabilities)
        edge_indices, rows = entries.get_edge_indices(entry_ids)
        continues = edges.successor[edge_indices] != END
        edge_indices = edge_indices[continues]
        entry_ids = edges.successor[edge_indices]
        probabilities = probabilities[rows[continues]] * edges.probability[edge_indices]
        step += 1
    return np.concatenate(id_blocks), np.concatenate(step_blocks), np.concatenate(count_blocks)
