"""Counts of the distinct transitions in a replay buffer, which replace sampling on small tasks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from policygraph.learners.deep.td.observation_clusters import (
    Clusters,
    cluster_observations,
    compute_group_means,
)
from policygraph.learners.deep.td.replay import ReplayBuffer
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class CountConfig:
    """Constants of counting and of count-based exploration. All are empirical.

    Attributes:
        min_visit_count: Transitions recur if a (state, action) has this many visits on average.
        max_weight: The most regression weight of one (state, action).
        untried_visit_count: An untried action counts as this fraction of a visit.
        prior_variance: Divided by the visits, the variance due to outcomes not observed yet.
        successor_variance: Converts the Gini impurity of the next state to a variance.
        priority_exponent: An action is explored in proportion to this power of the variance of its
            mean outcome.
        surprisal_cost: In a shortest path, the steps that one nat of improbability costs.
    """

    min_visit_count: float = 2.0
    max_weight: float = 16.0
    untried_visit_count: float = 0.1
    prior_variance: float = 0.1
    successor_variance: float = 0.1
    priority_exponent: float = 2.0
    surprisal_cost: float = 10.0


_CONFIG = CountConfig()


def count_transitions(
    buffer: ReplayBuffer, action_count: int, *, max_count: int, can_cluster: bool
) -> DistinctTransitions | None:
    """Return the distinct transitions between observations or, if `can_cluster`, their clusters.

    Returns:
        None if the transitions do not recur, or more than `max_count` differ.
    """
    observation_count = len(np.unique(_hash_rows(buffer.get_column("observation"))))
    clusters = None
    if observation_count > min(max_count, len(buffer) / _CONFIG.min_visit_count):
        clusters = cluster_observations(buffer) if can_cluster else None
        if clusters is None:
            return None
    distinct = DistinctTransitions(buffer, action_count, clusters)
    return distinct if distinct.is_recurring and len(distinct) <= max_count else None


def _hash_rows(array: NDArray[Any]) -> IntArray:
    """Return a 64-bit multilinear hash of the bytes of each row."""
    data = np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8)
    # A fixed seed makes the hash a function of the row.
    coefficients = np.random.default_rng(0).integers(2**63, size=data.shape[1])
    return np.asarray(np.einsum("ij,j->i", data, coefficients, dtype=np.int64))


class DistinctTransitions:
    """The distinct (state, action, next state, termination, mask) of a buffer of discrete actions.

    Args:
        buffer: The buffer. Rows that are added later are not counted.
        action_count: The number of actions.
        clusters: The states of noisy observations. By default each observation is a state.

    Attributes:
        rows: The first row of each distinct transition.
        states: The index of its state; `next_states` is that of its next state.
        counts: The number of its rows.
        rewards: Its mean reward. A TD target is linear in the reward, so the mean loses nothing.
    """

    def __init__(
        self, buffer: ReplayBuffer, action_count: int, clusters: Clusters | None = None
    ) -> None:
        self.clusters = clusters
        self._action_count = action_count
        if clusters is None:
            names = ("observation", "next_observation")
            hashes = np.column_stack([_hash_rows(buffer.get_column(name)) for name in names])
            state_keys, labels = np.unique(hashes, return_inverse=True)
        else:
            state_keys = _hash_rows(clusters.prototypes)
            labels = np.asarray(clusters.labels, np.intp)
        self._pair_keys = state_keys[:, None] + np.arange(action_count)
        pairs = labels[:, 0] * action_count + buffer.get_column("action")
        terminated = buffer.get_column("terminated")
        keys = pairs * (len(state_keys) + 1) + np.where(terminated, len(state_keys), labels[:, 1])
        if "next_forbidden" in buffer.columns:
            keys = keys + _hash_rows(buffer.get_column("next_forbidden"))
        _, self.rows, indices, self.counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        self.states, self.next_states = labels[self.rows].T
        self._pairs = pairs[self.rows]
        self._terminated = terminated[self.rows]
        self._visit_counts = np.bincount(pairs, minlength=self._pair_keys.size)
        self._probabilities = self.counts / self._visit_counts[self._pairs]
        self._selection_counts = np.zeros_like(self._visit_counts)
        is_start = buffer.get_column("step") == 0
        self._start_counts = np.bincount(labels[is_start, 0], minlength=len(state_keys))
        rewards = buffer.get_column("reward").astype(float)
        self.rewards = compute_group_means(indices, rewards)
        deviations = rewards - compute_group_means(pairs, rewards)[pairs]
        reward_range = np.ptp(rewards, axis=0)
        squares = np.square(deviations / np.where(reward_range > 0, reward_range, 1))
        self._reward_variances = compute_group_means(pairs, squares, self._pair_keys.size).max(1)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_recurring(self) -> bool:
        """Whether actions have been repeated in the same states."""
        return bool(self.counts.sum() >= _CONFIG.min_visit_count * len(self.get_tried_keys()))

    def compute_weights(self) -> FloatArray:
        """Return each transition's count, scaled so that no (state, action) has too much weight.

        The ratios within a (state, action) stay, so a weighted mean of TD targets is unbiased.
        """
        pair_weights = np.minimum(self._visit_counts[self._pairs], _CONFIG.max_weight)
        return np.asarray(self._probabilities * pair_weights)

    def get_tried_keys(self) -> IntArray:
        """Return a key for each tried (state, action). Later counts use the same keys."""
        return self._pair_keys.ravel()[self._visit_counts > 0]

    def find_next_actions(self, keys: IntArray) -> BoolArray:
        """Return which actions of each transition's next state are among `keys`."""
        return np.isin(self._pair_keys[self.next_states], keys)

    def select_uncertain_path(self, rng: np.random.Generator) -> list[int]:
        """Return a shortest path to an action whose mean outcome is uncertain, and that action."""
        # Selections count too: the action may be masked, or the path may lead elsewhere.
        attempt_counts = np.maximum(self._visit_counts, self._selection_counts)
        counts = attempt_counts + _CONFIG.untried_visit_count
        mean_variances = (self._outcome_variances + _CONFIG.prior_variance / counts) / counts
        parent_states, parent_actions = self._shortest_path_tree
        is_reachable = np.repeat(parent_states >= 0, self._action_count)
        priorities = np.where(is_reachable, mean_variances**_CONFIG.priority_exponent, 0)
        if not priorities.any():
            return []
        pair = int(rng.choice(len(priorities), p=priorities / priorities.sum()))
        self._selection_counts[pair] += 1
        state, action = divmod(pair, self._action_count)
        reversed_path = [action]
        while parent_states[state] != len(parent_states):
            reversed_path.append(int(parent_actions[state]))
            state = parent_states[state]
        return reversed_path[::-1]

    def copy_selection_counts(self, earlier: DistinctTransitions) -> None:
        """Take over how often `earlier` selected each (state, action)."""
        _, indices, earlier_indices = np.intersect1d(
            self._pair_keys, earlier._pair_keys, return_indices=True
        )
        self._selection_counts[indices] = earlier._selection_counts[earlier_indices]

    @cached_property
    def _outcome_variances(self) -> FloatArray:
        terms = self._probabilities * (1 - self._probabilities)
        impurities = np.bincount(self._pairs, terms, minlength=self._pair_keys.size)
        return np.asarray(self._reward_variances + _CONFIG.successor_variance * impurities)

    @cached_property
    def _shortest_path_tree(self) -> tuple[IntArray, IntArray]:
        """Each state's predecessor, and the action taken there.

        The predecessor of a start state is the number of states, and that of an unreachable state
        is negative.
        """
        root = len(self._start_counts)
        start_states = np.flatnonzero(self._start_counts)
        start_probabilities = self._start_counts[start_states] / self._start_counts.sum()
        # In ascending order, so that each edge keeps its most probable action.
        order = np.argsort(self._probabilities)
        edges = {(self.states[i], self.next_states[i]): i for i in order if not self._terminated[i]}
        indices = np.fromiter(edges.values(), np.intp)
        sources = np.append(self.states[indices], np.full(len(start_states), root))
        targets = np.append(self.next_states[indices], start_states)
        surprisals = -np.log(np.append(self._probabilities[indices], start_probabilities))
        costs = sparse.csr_array(
            (1 + _CONFIG.surprisal_cost * surprisals, (sources, targets)), (root + 1, root + 1)
        )
        _, predecessors = dijkstra(costs, indices=root, return_predecessors=True)
        tree_indices = indices[predecessors[self.next_states[indices]] == self.states[indices]]
        actions = np.zeros(root, np.intp)
        actions[self.next_states[tree_indices]] = self._pairs[tree_indices] % self._action_count
        return predecessors[:-1], actions
