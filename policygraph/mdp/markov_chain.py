"""Total rewards, expected visits and long-run averages of a finite Markov chain.

Reference: Puterman (1994), "Markov Decision Processes", appendix A and chapter 8.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from policygraph.mdp.linear_systems import solve_fixed_point
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray, sort_unique

# Power iteration keeps this fraction of the mass in place, so that a periodic chain converges.
_LAZINESS = 0.1
_POWER_STEPS_PER_CHECK = 10
_POWER_RTOL = 1e-13


class AverageRewardEvaluation(NamedTuple):
    """The long-run behavior of a chain that is never left.

    Attributes:
        recurrent_class: The class of each node, from 0; -1 for a transient node.
        reference_states: One node of each class.
        gain: The long-run reward per step from each node, with shape (nodes, columns).
        bias: The expected sum of reward minus gain until a reference state is entered.
    """

    recurrent_class: IntArray
    reference_states: IntArray
    gain: FloatArray
    bias: FloatArray


@dataclass(frozen=True, eq=False)
class MarkovChain:
    """Transitions between nodes. A node's missing probability leaves the chain.

    Attributes:
        size: The number of nodes.
        source: The source of each transition. It must be ascending, except for the methods that
            only concern reachability.
        target: The target of each transition.
        probability: The probability of each transition.
    """

    size: int
    source: IntArray
    target: IntArray
    probability: FloatArray

    @cached_property
    def matrix(self) -> Any:
        """The transition matrix in CSR form."""
        row_offsets = np.append(0, np.bincount(self.source, minlength=self.size).cumsum())
        return sparse.csr_array((self.probability, self.target, row_offsets), (self.size,) * 2)

    def filter_transitions(self, transition_mask: BoolArray) -> MarkovChain:
        """Return the chain with only the transitions in `transition_mask`."""
        indices = np.flatnonzero(transition_mask)
        return MarkovChain(
            self.size, self.source[indices], self.target[indices], self.probability[indices]
        )

    def restrict(self, node_mask: BoolArray) -> MarkovChain:
        """Return the chain over a closed set of nodes, renumbered in order."""
        new_index = node_mask.cumsum() - 1
        chain = self.filter_transitions(node_mask[self.source])
        return MarkovChain(
            int(node_mask.sum()),
            new_index[chain.source],
            new_index[chain.target],
            chain.probability,
        )

    def solve_total_reward(
        self, rewards: FloatArray, discount: float = 1.0, guess: FloatArray | None = None
    ) -> FloatArray:
        """Return the expected discounted reward from each node until the chain is left.

        Args:
            rewards: The reward of each node, with shape (nodes, columns).
            discount: The discount factor. If it is 1, the chain must be left with probability 1.
            guess: An estimate of the result, which may shorten the solve.
        """
        if self._successor is None or discount != 1:
            return solve_fixed_point(discount * self.matrix, rewards, guess)
        # Pointer jumping: each round doubles the number of steps that `totals` covers.
        successor = self._successor
        totals = np.vstack([rewards, np.zeros(rewards.shape[1])])
        for _ in range(self.size.bit_length()):
            totals += totals.take(successor, axis=0)
            successor = successor[successor]
            if successor.min() == self.size:
                break
        return totals[:-1]

    def solve_expected_visits(self, start: FloatArray, discount: float = 1.0) -> FloatArray:
        """Return each node's expected discounted visits from the distribution `start`."""
        return solve_fixed_point(discount * self.matrix.T, start[:, None])[:, 0]

    def find_reachable(self, origins: IntArray, *, backward: bool = False) -> BoolArray:
        """Return the mask of the nodes that `origins` reach or, if `backward`, that reach them."""
        tails, heads = (self.target, self.source) if backward else (self.source, self.target)
        root = self.size
        graph = _build_adjacency(
            self.size + 1, np.append(tails, np.full(len(origins), root)), np.append(heads, origins)
        )
        is_reached = np.zeros(self.size + 1, bool)
        is_reached[csgraph.breadth_first_order(graph, root, return_predecessors=False)] = True
        return is_reached[:-1]

    def find_nonterminating(self) -> BoolArray:
        """Return the mask of the nodes from which the chain may never be left."""
        is_exit = np.bincount(self.source, self.probability, self.size) < 1 - 1e-12
        can_exit = self.find_reachable(np.flatnonzero(is_exit), backward=True)
        return self.find_reachable(np.flatnonzero(~can_exit), backward=True)

    def label_strong_components(self) -> IntArray:
        """Return the index of each node's strongly connected component."""
        graph = _build_adjacency(self.size, self.source, self.target)
        graph.sum_duplicates()
        return np.asarray(csgraph.connected_components(graph, connection="strong")[1], np.intp)

    @cached_property
    def recurrent_class(self) -> IntArray:
        """The class of each node of a chain that is never left, from 0; -1 if it is transient."""
        if self._successor is not None:
            successor = self._successor[:-1]
            labels: IntArray = np.arange(self.size)
            for _ in range(self.size.bit_length()):
                labels = np.minimum(labels, labels[successor])
                successor = successor[successor]
            recurrent_nodes = successor
        else:
            labels = self.label_strong_components()
            is_closed = np.ones(self.size, bool)
            leaves_class = labels[self.source] != labels[self.target]
            exit_nodes = self.source[leaves_class]
            is_closed[labels[exit_nodes]] = False
            recurrent_nodes = np.flatnonzero(is_closed[labels])
        labels = labels[recurrent_nodes]
        classes = np.full(self.size, -1)
        classes[recurrent_nodes] = np.searchsorted(sort_unique(labels), labels)
        return classes

    @cached_property
    def reference_states(self) -> IntArray:
        """One node of each recurrent class: a frequent one, so that solves are well conditioned."""
        nodes = np.flatnonzero(self.recurrent_class >= 0)
        frequency = np.ones(len(nodes)) if self._successor is not None else self._power_iterate[0]
        classes = self.recurrent_class[nodes]
        max_frequency = np.zeros(classes.max() + 1)
        np.maximum.at(max_frequency, classes, frequency)
        nodes = nodes[frequency == max_frequency[classes]][::-1]
        references = np.empty(len(max_frequency), np.intp)
        references[self.recurrent_class[nodes]] = nodes
        return references

    def solve_first_passage(self, rewards: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the expected reward and steps from each node until it enters a reference state.

        Returns:
            Arrays with shapes (nodes, columns) and (nodes, 1).
        """
        totals = self._cut_chain.solve_total_reward(np.column_stack([rewards, np.ones(self.size)]))
        return totals[:, :-1], totals[:, -1:]

    def solve_average_reward(self, rewards: FloatArray) -> AverageRewardEvaluation:
        """Return the gain and the bias for `rewards`, which has shape (nodes, columns)."""
        references = self.reference_states
        totals, step_counts = self.solve_first_passage(rewards)
        class_gains = totals[references] / step_counts[references]
        if len(references) == 1:
            gain = class_gains.repeat(self.size, axis=0)
            bias = totals - gain * step_counts
        else:
            reference_gains = np.zeros(rewards.shape)
            reference_gains[references] = class_gains
            absorbing_chain = self.filter_transitions(~self._is_reference[self.source])
            gain = absorbing_chain.solve_total_reward(reference_gains)
            bias = self._cut_chain.solve_total_reward(rewards - gain)
        return AverageRewardEvaluation(self.recurrent_class, references, gain, bias)

    def solve_stationary_distribution(self) -> FloatArray:
        """Return each node's long-run frequency within its recurrent class; 0 if transient."""
        nodes = np.flatnonzero(self.recurrent_class >= 0)
        if self._successor is not None:
            visits: FloatArray = np.ones(len(nodes))
        else:
            visits, is_converged = self._power_iterate
            if not is_converged:
                cut_chain = self._cut_chain.restrict(self.recurrent_class >= 0)
                visits = cut_chain.solve_expected_visits(self._is_reference[nodes].astype(float))
        classes = self.recurrent_class[nodes]
        distribution = np.zeros(self.size)
        distribution[nodes] = visits / np.bincount(classes, visits)[classes]
        return distribution

    def solve_transient_visits(self, start: FloatArray) -> FloatArray:
        """Return the expected visits from `start`, up to and including the first recurrent node."""
        is_transient = self.recurrent_class < 0
        visits = start.copy()
        if start[is_transient].any():
            chain = self.filter_transitions(is_transient[self.source])
            is_reachable = chain.find_reachable(np.flatnonzero(start))
            chain = chain.restrict(is_reachable)
            visits[is_reachable] = chain.solve_expected_visits(start[is_reachable])
        return visits

    @cached_property
    def _successor(self) -> IntArray | None:
        """Each node's only successor (`size` for none), or None if the chain is stochastic."""
        if (self.probability != 1).any():
            return None
        successor = np.full(self.size + 1, self.size)
        successor[self.source] = self.target
        return successor

    @cached_property
    def _power_iterate(self) -> tuple[FloatArray, bool]:
        """Unnormalized frequencies of the recurrent nodes, and whether they have converged.

        Iteration stops as soon as it contracts too slowly to compete with a linear solve.
        """
        matrix = self.restrict(self.recurrent_class >= 0).matrix.T * (1 - _LAZINESS)
        frequency = np.ones(matrix.shape[0])
        last_change = np.inf
        while True:
            for _ in range(_POWER_STEPS_PER_CHECK):
                previous = frequency
                frequency = matrix @ previous
                frequency += _LAZINESS * previous
            change = (abs(frequency - previous) / np.maximum(frequency, 1)).max()
            if change <= _POWER_RTOL or change > last_change / 5:
                return frequency, bool(change <= _POWER_RTOL)
            last_change = change

    @cached_property
    def _is_reference(self) -> BoolArray:
        is_reference = np.zeros(self.size, bool)
        is_reference[self.reference_states] = True
        return is_reference

    @cached_property
    def _cut_chain(self) -> MarkovChain:
        """The chain that is left on entering a reference state."""
        return self.filter_transitions(~self._is_reference[self.target])


def _build_adjacency(size: int, tails: IntArray, heads: IntArray) -> Any:
    """Return a CSR adjacency matrix, without sorting if `tails` is ascending."""
    weights = np.ones(len(tails))
    if (tails[1:] < tails[:-1]).any():
        return sparse.csr_array((weights, (tails, heads)), (size, size))
    row_offsets = np.append(0, np.bincount(tails, minlength=size).cumsum()).astype(np.int32)
    return sparse.csr_array((weights, heads.astype(np.int32), row_offsets), (size, size))
