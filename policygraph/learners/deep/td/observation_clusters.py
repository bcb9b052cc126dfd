"""Clustering of noisy observations into the finitely many states that emit them.

This is the decoder of a block MDP (Du et al., 2019). Equal actions from a reset lead to the same
state, so the differences between their observations measure the noise.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from policygraph.learners.deep.common.networks import Network
from policygraph.learners.deep.td.replay import ReplayBuffer
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray

MAX_CLUSTER_COUNT = 512
MAX_OBSERVATION_SIZE = 64
"""Observations with more components are not clustered."""


@dataclass(frozen=True)
class ClusterConfig:
    """Constants of clustering. All are empirical.

    Attributes:
        noise_row_count: The noise is estimated from this many of the latest rows.
        max_group_size: The most observations that one action sequence adds to that estimate.
        min_pair_count: The fewest pairs of observations from which the noise is estimated.
        outlier_factor: A pair whose distance exceeds this multiple of the median is in two states.
        diameter_quantile: A cluster's diameter is this quantile of the other pairs' distances.
        leader_fraction: The initial centers are this fraction of the diameter apart.
        merge_fraction: Centers that are nearer than this fraction of the diameter are merged.
        lloyd_iteration_count: The iterations of k-means.
        min_scale_fraction: A component's scale is at least this fraction of its range.
        max_autocorrelation: Deviations from the centers are noise if their correlation between
            consecutive steps is below this. Otherwise they are part of the state.
        min_unexplained_fraction: They are also part of the state if they leave less than this
            fraction of the variance of the rewards, or of the next clusters, unexplained.
        min_test_row_count: The fewest rows with varying outcomes to which that test applies.
        min_impurity: It applies to the next clusters if their mean Gini impurity is at least this.
            A cluster that covers two states until it has more observations causes less.
    """

    noise_row_count: int = 4_096
    max_group_size: int = 4
    min_pair_count: int = 8
    outlier_factor: float = 4.0
    diameter_quantile: float = 0.98
    leader_fraction: float = 0.6
    merge_fraction: float = 0.75
    lloyd_iteration_count: int = 6
    min_scale_fraction: float = 1e-4
    max_autocorrelation: float = 0.4
    min_unexplained_fraction: float = 0.3
    min_test_row_count: int = 32
    min_impurity: float = 0.1


_CONFIG = ClusterConfig()


class Clusters(NamedTuple):
    """A partition of the observations by their nearest center.

    Attributes:
        scale: Shape (size,). The unit of each component in distances.
        centers: Shape (clusters, size). The mean observation of each cluster, divided by `scale`.
        prototypes: Shape (clusters, size). The first observation of each cluster. Unlike the
            center, it rarely changes as observations are added.
        labels: Shape (rows, 2). The cluster of each row's observation and next observation.
    """

    scale: FloatArray
    centers: FloatArray
    prototypes: FloatArray
    labels: IntArray


def cluster_observations(buffer: ReplayBuffer) -> Clusters | None:
    """Cluster the buffer's observations, as DP-means does (Kulis and Jordan, 2012).

    Returns:
        None if the observations show no noise, exceed `MAX_CLUSTER_COUNT` clusters, or deviate
        from their centers in a way that persists over steps or predicts outcomes.
    """
    differences = _find_pair_differences(buffer)
    if len(differences) < _CONFIG.min_pair_count or not np.median(abs(differences), axis=0).any():
        return None
    columns = [buffer.get_column(name) for name in ("observation", "next_observation")]
    observations = np.stack(columns, 1).reshape(2 * len(buffer), -1)
    min_scale = _CONFIG.min_scale_fraction * np.ptp(observations, axis=0)
    scale = np.maximum(np.median(abs(differences), axis=0), min_scale).astype(float)
    scale[scale == 0] = 1
    distances = np.linalg.norm(differences / scale, axis=1)
    distances = distances[distances <= _CONFIG.outlier_factor * np.median(distances)]
    diameter = float(np.quantile(distances, _CONFIG.diameter_quantile))
    points = observations / scale
    centers = _select_leaders(points, _CONFIG.leader_fraction * diameter, 8 * MAX_CLUSTER_COUNT)
    if centers is None:
        return None
    for _ in range(_CONFIG.lloyd_iteration_count):
        centers = _merge_centers(points, centers, _CONFIG.merge_fraction * diameter)
    used_indices, first_indices, labels = np.unique(
        KDTree(centers).query(points)[1], return_index=True, return_inverse=True
    )
    centers = centers[used_indices]
    residuals = (points - centers[labels]).reshape(len(buffer), 2, -1)
    if len(centers) > MAX_CLUSTER_COUNT or _is_autocorrelated(residuals[:, 0], residuals[:, 1]):
        return None
    labels = labels.reshape(-1, 2)
    pairs = buffer.get_column("action") * MAX_CLUSTER_COUNT + labels[:, 0]
    transitions = pairs * MAX_CLUSTER_COUNT + labels[:, 1]
    if _predicts_rewards(transitions, buffer.get_column("reward").astype(float), residuals[:, 0]):
        return None
    if _predicts_successors(pairs, transitions, residuals[:, 0]):
        return None
    return Clusters(scale, centers, observations[first_indices], labels)


def compute_group_means(groups: IntArray, values: FloatArray, group_count: int = 0) -> FloatArray:
    """Return the mean row of `values` in each group, or 0 for an empty group."""
    sums = np.column_stack([np.bincount(groups, column, group_count) for column in values.T])
    return np.asarray(sums / np.bincount(groups, minlength=group_count).clip(min=1)[:, None])


def _find_pair_differences(buffer: ReplayBuffer) -> FloatArray:
    """Return differences between observations that follow equal actions from a reset."""
    row_count = min(len(buffer), _CONFIG.noise_row_count)
    rows = np.arange(buffer.added_count - row_count, buffer.added_count) % len(buffer)
    names = ("step", "action", "observation", "next_observation")
    groups: dict[tuple[int, int], list[FloatArray]] = defaultdict(list)
    path_ids: dict[tuple[int, int], int] = {}
    # A noisy observation is unique, so it links two steps whatever the order of the rows.
    path_by_observation: dict[bytes, int] = {}
    for step, action, observation, next_observation in zip(
        *(buffer.get_column(name)[rows] for name in names), strict=True
    ):
        path_id = path_by_observation.get(observation.tobytes()) if step else -1
        if path_id is not None:
            key = path_id, int(action)
            groups[key].append(next_observation)
            path_ids.setdefault(key, len(path_ids))
            path_by_observation[next_observation.tobytes()] = path_ids[key]
    pairs = [
        pair for group in groups.values() for pair in pairwise(group[: _CONFIG.max_group_size])
    ]
    return np.array([second - first for first, second in pairs], float)


def _select_leaders(points: FloatArray, radius: float, max_count: int) -> FloatArray | None:
    """Return each point that is not within `radius` of an earlier leader; None if too many."""
    leaders: list[FloatArray] = []
    while len(points):
        if len(leaders) == max_count:
            return None
        leaders.append(points[0].copy())
        offsets = points - points[0]
        points = points.compress(np.einsum("ij,ij->i", offsets, offsets) > radius**2, axis=0)
    return np.array(leaders)


def _merge_centers(points: FloatArray, centers: FloatArray, min_distance: float) -> FloatArray:
    """Move each center to the mean of its points, and drop those near a more frequent one."""
    labels = KDTree(centers).query(points)[1]
    counts = np.bincount(labels)
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    means = _select_leaders(compute_group_means(labels, points)[order], min_distance, len(order))
    assert means is not None
    return means


def _is_autocorrelated(residuals: FloatArray, next_residuals: FloatArray) -> bool:
    covariances = (residuals * next_residuals).mean(axis=0)
    # The noise has a variance of about 1, so the floor only silences noiseless components.
    variances = np.maximum(np.square(residuals).mean(axis=0), _CONFIG.min_scale_fraction)
    return bool((abs(covariances) > _CONFIG.max_autocorrelation * variances).any())


def _predicts_rewards(transitions: IntArray, rewards: FloatArray, residuals: FloatArray) -> bool:
    """Return whether, within a transition, nearest neighbors have nearly equal rewards."""
    _, first_rows, groups = np.unique(transitions, return_index=True, return_inverse=True)
    # A constant reward becomes exactly 0, so its mean has no rounding error.
    rewards = rewards - rewards[first_rows[groups]]
    rows, neighbors = _find_neighbors(groups, rewards.any(axis=1), residuals)
    deviations = rewards - compute_group_means(groups, rewards)[groups]
    unexplained = np.square(deviations[rows] - deviations[neighbors]).sum(axis=0) / 2
    total = np.square(deviations[rows]).sum(axis=0)
    return bool((unexplained < _CONFIG.min_unexplained_fraction * total).any())


def _predicts_successors(pairs: IntArray, transitions: IntArray, residuals: FloatArray) -> bool:
    """Return whether, within a (cluster, action), nearest neighbors share their next cluster."""
    _, groups, pair_counts = np.unique(pairs, return_inverse=True, return_counts=True)
    _, indices, counts = np.unique(transitions, return_inverse=True, return_counts=True)
    impurities = 1 - counts[indices] / pair_counts[groups]
    if compute_group_means(groups, impurities[:, None]).mean() < _CONFIG.min_impurity:
        return False
    rows, neighbors = _find_neighbors(groups, impurities > 0, residuals)
    mismatch_count = np.count_nonzero(transitions[rows] != transitions[neighbors])
    return bool(mismatch_count < _CONFIG.min_unexplained_fraction * impurities[rows].sum())


def _find_neighbors(
    groups: IntArray, is_varying: BoolArray, residuals: FloatArray
) -> tuple[IntArray, IntArray]:
    """Return rows of the groups that have a varying row, and each one's nearest in its group."""
    rows = np.flatnonzero(np.isin(groups, groups[is_varying]))[: _CONFIG.noise_row_count]
    if len(rows) < _CONFIG.min_test_row_count:
        return rows[:0], rows[:0]
    # The first coordinate keeps the groups farther apart than any two residuals are.
    separation = np.ptp(residuals, axis=0).sum() + 1
    points = np.column_stack([separation * groups[rows], residuals[rows]])
    _, indices = KDTree(points).query(points, [2])
    return rows, rows[indices[:, 0]]


class ObservationQuantizer(Network):
    """Replaces each observation by the prototype of its cluster. With no clusters it keeps them.

    Args:
        size: The components of an observation, or 0 if observations are never clustered.
    """

    scale: Tensor
    centers: Tensor
    prototypes: Tensor
    cluster_count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("scale", torch.ones(size, dtype=torch.float64))
        for name in ("centers", "prototypes"):
            self.register_buffer(name, torch.zeros(MAX_CLUSTER_COUNT, size, dtype=torch.float64))
        self.register_buffer("cluster_count", torch.zeros((), dtype=torch.int64))

    def get_saved_parts(self) -> Mapping[str, Tensor]:
        return {
            "scale": self.scale,
            "centers": self.centers,
            "prototypes": self.prototypes,
            "cluster_count": self.cluster_count,
        }

    def set_clusters(self, clusters: Clusters | None) -> None:
        """Quantize by `clusters` from now on."""
        count = 0 if clusters is None else len(clusters.centers)
        self.cluster_count.fill_(count)
        if clusters is not None:
            self.scale.copy_(self.to_tensor(clusters.scale))
            self.centers[:count] = self.to_tensor(clusters.centers)
            self.prototypes[:count] = self.to_tensor(clusters.prototypes)

    def forward(self, observations: Tensor) -> Tensor:
        """Map observations of shape (n, size) to an array of that shape."""
        count = int(self.cluster_count)
        if not count:
            return observations
        distances = torch.cdist(observations / self.scale, self.centers[:count])
        return self.prototypes[distances.argmin(1)]
