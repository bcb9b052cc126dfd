"""Deterministic Markov policies as tables, and their exact evaluation on a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np
from scipy import sparse

from policygraph.mdp.markov_chain import MarkovChain
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    argmax_by_group,
    sort_unique,
    sum_by_group,
)

# The probability of still being in an episode below which the remaining steps are rounding error.
_NEGLIGIBLE_PROBABILITY = 1e-17
# One layer of a search in NumPy costs as much as this many cells of a compiled one. Empirical.
_MIN_CELLS_PER_LAYER = 1_000
# With fewer outcomes than this, a sparse product's overhead exceeds its savings. Empirical.
_MIN_SPARSE_PRODUCT_SIZE = 10_000
_MAX_PROJECTION_ELEMENTS = 2_000_000


@dataclass(frozen=True, eq=False)
class ActionTable:
    """An action for each state and number of remaining steps, in about one byte per cell.

    Attributes:
        mdp: The model whose state-action pairs the table refers to.
        ranks: The `mdp.action_rank` of each chosen pair, or -1, with shape (rows, states). Row i
            applies when i + 1 steps remain, and the last row whenever more remain.
    """

    mdp: TabularMDP
    ranks: IntArray

    @classmethod
    def from_policy_table(cls, mdp: TabularMDP, policy_table: IntArray) -> ActionTable:
        """Return the stationary table that takes the pair `policy_table[state]`, or none at -1."""
        ranks = mdp.action_rank[policy_table]
        ranks[policy_table < 0] = -1
        return cls(mdp, ranks[None])

    @property
    def is_stationary(self) -> bool:
        return len(self.ranks) == 1

    def get_state_actions(self, states: IntArray, remaining_steps: int | None = None) -> IntArray:
        """Return the pair chosen in each of `states`, or -1. None stands for no time limit."""
        row = min(remaining_steps or len(self.ranks), len(self.ranks)) - 1
        return self.mdp.get_state_actions(states, self.ranks[row, states])

    def build_actions(self) -> IntArray:
        """Return the action index of each cell, or -1, with the shape of `ranks`."""
        mdp = self.mdp
        actions = np.append(mdp.action, -1).astype(np.min_scalar_type(-1 - mdp.action.max()))
        states = np.arange(mdp.state_count)
        return np.array([actions[mdp.get_state_actions(states, row)] for row in self.ranks])

    def get_policy_table(self) -> IntArray:
        """Return the pair of every state when the horizon is far away, or -1."""
        return self.get_state_actions(np.arange(self.mdp.state_count))


class InducedChain(NamedTuple):
    """The disjoint union of the reachable Markov chains of some stationary tables.

    Attributes:
        chain: The transitions between the nodes.
        table_index: The table that each node belongs to, ascending.
        state: The state of each node.
        state_action: The pair that each node takes, or -1.
        start_probability: The probability that each node is the first of its table's episode.
    """

    chain: MarkovChain
    table_index: IntArray
    state: IntArray
    state_action: IntArray
    start_probability: FloatArray


def build_induced_chain(tables: Sequence[ActionTable], start: StartDistribution) -> InducedChain:
    """Return the chains that stationary `tables` of one model induce from `start`."""
    mdp = tables[0].mdp
    state_count = mdp.state_count
    ranks = np.concatenate([table.ranks[0] for table in tables])
    start_cells = (np.arange(len(tables))[:, None] * state_count + start.states).ravel()
    cells = np.flatnonzero(_find_reachable_cells(mdp, ranks, start_cells))
    table_index, state = np.divmod(cells, state_count)
    state_action = mdp.get_state_actions(state, ranks[cells])
    node_by_cell = np.empty(len(ranks), np.intp)
    node_by_cell[cells] = np.arange(len(cells))
    sources, next_states, probability = mdp.get_transitions(state_action)
    targets = node_by_cell[(cells - state)[sources] + next_states]
    start_probability = np.zeros(len(cells))
    start_probability[node_by_cell[start_cells]] = np.tile(start.probability, len(tables))
    chain = MarkovChain(len(cells), sources, targets, probability)
    return InducedChain(chain, table_index, state, state_action, start_probability)


def _find_reachable_cells(mdp: TabularMDP, ranks: IntArray, start_cells: IntArray) -> BoolArray:
    """Search the concatenated tables `ranks`, at a cost that follows the reachable part."""
    is_reached = np.zeros(len(ranks), bool)
    cells = start_cells
    for _ in range(len(ranks) // _MIN_CELLS_PER_LAYER):
        is_reached[cells] = True
        states = cells % mdp.state_count
        sources, next_states, _ = mdp.get_transitions(mdp.get_state_actions(states, ranks[cells]))
        cells = (cells - states)[sources] + next_states
        cells = sort_unique(cells[~is_reached[cells]])
        if not len(cells):
            return is_reached
        if len(cells) > len(ranks) // 16:
            break
    # The chains are deep or mostly reachable, so one compiled search over everything is faster.
    states = np.arange(len(ranks)) % mdp.state_count
    policy_tables = mdp.get_state_actions(states, ranks).reshape(-1, mdp.state_count)
    return mdp.build_chain(policy_tables).find_reachable(start_cells)


def blend_tables(
    first: ActionTable, second: ActionTable, fractions: FloatArray
) -> list[ActionTable]:
    """Return tables that follow `second` in each of `fractions` of the cells where they differ."""
    row_count = max(len(first.ranks), len(second.ranks))
    first_ranks, second_ranks = (
        table.ranks.take(np.arange(row_count), axis=0, mode="clip").ravel()
        for table in (first, second)
    )
    first_ranks = np.where(first_ranks < 0, second_ranks, first_ranks)
    cells = np.flatnonzero((first_ranks != second_ranks) & (second_ranks >= 0))
    tables = []
    for count in np.rint(fractions * len(cells)).astype(np.intp):
        ranks = first_ranks.copy()
        ranks[cells[:count]] = second_ranks[cells[:count]]
        tables.append(ActionTable(first.mdp, ranks.reshape(row_count, -1)))
    return tables


def project_to_stationary(
    tables: Sequence[ActionTable], start: StartDistribution, horizon: int, gamma: float
) -> list[ActionTable]:
    """Return the stationary table of each table's most frequent action in each state."""
    mdp = tables[0].mdp
    projections = []
    batch_size = max(_MAX_PROJECTION_ELEMENTS // mdp.state_action_count, 1)
    for batch in batched(tables, batch_size, strict=False):
        frequency = np.zeros((len(batch), mdp.state_action_count))
        for step, occupancy in enumerate(iterate_occupancy(batch, start, horizon)):
            table_indices, state_actions, probability = occupancy
            frequency[table_indices, state_actions] += gamma**step * probability
        for table, table_frequency in zip(batch, frequency, strict=True):
            used = np.flatnonzero(table_frequency)
            chosen = used[argmax_by_group(table_frequency[used], mdp.state[used])]
            ranks = table.ranks[-1:].copy()
            ranks[0, mdp.state[chosen]] = mdp.action_rank[chosen]
            projections.append(ActionTable(mdp, ranks))
    return projections


def iterate_occupancy(
    tables: Sequence[ActionTable], start: StartDistribution, horizon: int
) -> Iterator[tuple[IntArray, IntArray, FloatArray]]:
    """Yield each step's distribution over state-action pairs, for `tables` of one model.

    Yields:
        table_indices: The table of each element, ascending.
        state_actions: The pair that is taken, or -1 if the table has no action in the state.
        probability: The probability of taking it at this step.
    """
    mdp = tables[0].mdp
    distribution: FloatArray = np.zeros((len(tables), mdp.state_count))
    distribution[:, start.states] = start.probability
    for remaining_steps in range(horizon, 0, -1):
        cells = np.flatnonzero(distribution)
        probability = distribution.ravel()[cells]
        if probability.sum() < _NEGLIGIBLE_PROBABILITY:
            return
        table_indices, states = np.divmod(cells, mdp.state_count)
        rows = [table.ranks[min(remaining_steps, len(table.ranks)) - 1] for table in tables]
        state_actions = mdp.get_state_actions(states, np.concatenate(rows)[cells])
        yield table_indices, state_actions, probability
        if len(cells) * len(mdp.next_state) < _MIN_SPARSE_PRODUCT_SIZE * mdp.state_action_count:
            sources, next_states, transition_probability = mdp.get_transitions(state_actions)
            distribution = np.bincount(
                (cells - states)[sources] + next_states,
                probability[sources] * transition_probability,
                distribution.size,
            )
            continue
        row_offsets = np.searchsorted(table_indices, np.arange(len(tables) + 1))
        occupancy = sparse.csr_array(
            (probability * (state_actions >= 0), state_actions.clip(0), row_offsets),
            (len(tables), mdp.state_action_count),
        )
        distribution = (occupancy @ mdp.transition_matrix).toarray()


def evaluate_finite_horizon(
    tables: Sequence[ActionTable], start: StartDistribution, horizon: int, gamma: float
) -> tuple[FloatArray, FloatArray]:
    """Return the expected return and length of an episode of at most `horizon` steps.

    Returns:
        values: An array with shape (tables, objectives); NaN if a table may run out of actions.
        lengths: An array with shape (tables,).
    """
    mdp = tables[0].mdp
    if all(table.is_stationary for table in tables):
        return _evaluate_stationary_finite_horizon(tables, start, horizon, gamma)
    values = np.zeros((len(tables), mdp.objective_count))
    lengths = np.zeros(len(tables))
    for step, occupancy in enumerate(iterate_occupancy(tables, start, horizon)):
        table_indices, state_actions, probability = occupancy
        rewards = mdp.mean_reward.take(state_actions, axis=0) * probability[:, None]
        values += gamma**step * sum_by_group(table_indices, rewards, len(tables))
        lengths += np.bincount(table_indices, probability, len(tables))
        is_undefined = state_actions < 0
        if step < horizon - 1:
            is_undefined |= mdp.has_ambiguous_outcome[state_actions]
        values[table_indices[is_undefined]] = np.nan
    return values, lengths


def evaluate_every_length(
    tables: Sequence[ActionTable], start: StartDistribution, horizon: int
) -> FloatArray:
    """Return the undiscounted returns of stationary `tables` over 1 to `horizon` steps.

    The result has shape (tables, horizon, objectives), and is NaN once a table has no action.
    """
    induced = build_induced_chain(tables, start)
    matrix = induced.chain.matrix.T
    distribution = induced.start_probability
    rewards = []
    for _ in range(horizon):
        rewards.append(_sum_rewards(tables, induced, distribution))
        distribution = matrix @ distribution
    return np.stack(rewards, axis=1).cumsum(axis=1)


def _evaluate_stationary_finite_horizon(
    tables: Sequence[ActionTable], start: StartDistribution, horizon: int, gamma: float
) -> tuple[FloatArray, FloatArray]:
    induced = build_induced_chain(tables, start)
    matrix = induced.chain.matrix.T
    distribution = induced.start_probability
    visits = np.zeros(induced.chain.size)
    discounted_visits = np.zeros(induced.chain.size)
    is_ambiguous = tables[0].mdp.has_ambiguous_outcome[induced.state_action]
    for step in range(horizon):
        if step == horizon - 1:
            is_ambiguous &= visits > 0
        visits += distribution
        discounted_visits += gamma**step * distribution
        distribution = matrix @ distribution
    values = _sum_rewards(tables, induced, discounted_visits)
    values[induced.table_index[is_ambiguous]] = np.nan
    return values, np.bincount(induced.table_index, visits)


def evaluate_infinite_horizon(
    tables: Sequence[ActionTable], start: StartDistribution, gamma: float
) -> tuple[FloatArray, FloatArray]:
    """Return the expected return and length of stationary `tables` with no time limit.

    Returns:
        values: An array with shape (tables, objectives). It is NaN if a table may run out of
            actions or, with a `gamma` of 1, never terminate.
        lengths: An array with shape (tables,); infinite if a table may never terminate.
    """
    mdp = tables[0].mdp
    induced = build_induced_chain(tables, start)
    chain = induced.chain
    is_endless = np.zeros(len(tables), bool)
    is_exit = (induced.state_action < 0) | mdp.has_terminal_outcome[induced.state_action]
    can_exit = chain.find_reachable(np.flatnonzero(is_exit), backward=True)
    if not can_exit.all():
        is_endless[induced.table_index[~can_exit]] = True
        chain = chain.filter_transitions(~is_endless[induced.table_index[chain.source]])
    visits = induced.start_probability
    if not is_endless.all():
        visits = chain.solve_expected_visits(induced.start_probability)
    lengths = np.where(is_endless, np.inf, np.bincount(induced.table_index, visits))
    if gamma < 1:
        visits = induced.chain.solve_expected_visits(induced.start_probability, gamma)
    values = _sum_rewards(tables, induced, visits)
    is_undefined = (induced.state_action < 0) | mdp.has_ambiguous_outcome[induced.state_action]
    values[induced.table_index[is_undefined]] = np.nan
    if gamma == 1:
        values[is_endless] = np.nan
    return values, lengths


def compute_limiting_distribution(induced: InducedChain) -> tuple[FloatArray, FloatArray]:
    """Return each node's long-run frequency, and its expected visits while it is transient."""
    frequency, _, transient_visits = _analyze_long_run(induced)
    return frequency, transient_visits


def evaluate_average_reward(
    tables: Sequence[ActionTable], start: StartDistribution
) -> tuple[FloatArray, FloatArray]:
    """Return the gain of stationary `tables`, and their steps into a cycle and once around it.

    Returns:
        values: An array with shape (tables, objectives); NaN if a table may run out of actions.
        lengths: An array with shape (tables,).
    """
    induced = build_induced_chain(tables, start)
    frequency, return_times, transient_visits = _analyze_long_run(induced)
    lengths = np.bincount(induced.table_index, transient_visits + return_times)
    return _sum_rewards(tables, induced, frequency), lengths


def _analyze_long_run(induced: InducedChain) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each node's frequency, share of the mean first return time, and transient visits."""
    chain = induced.chain
    classes = chain.recurrent_class
    is_recurrent = classes >= 0
    distribution = chain.solve_stationary_distribution()
    visits = chain.solve_transient_visits(induced.start_probability)
    arrivals = visits * is_recurrent
    frequency = distribution * np.bincount(classes + 1, arrivals)[classes + 1]
    return frequency, arrivals / np.maximum(distribution, 1e-300), visits - arrivals


def _sum_rewards(
    tables: Sequence[ActionTable], induced: InducedChain, visits: FloatArray
) -> FloatArray:
    rewards = tables[0].mdp.mean_reward.take(induced.state_action, axis=0) * visits[:, None]
    rewards[(induced.state_action < 0) & (visits > 0)] = np.nan
    return sum_by_group(induced.table_index, rewards, len(tables))
