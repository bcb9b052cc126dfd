"""A test of whether anything besides the state and the action predicts a transition's outcome."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from policygraph.engine.estimation.samples import Samples
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray, sum_by_group

# Events are hashed to this many bits of an int64. It is prime, so that indices spread evenly.
_HISTORY_BIT_COUNT = 61
# The most samples on which the bits are compared, which bounds the cost.
_MAX_HISTORY_SAMPLES = 5_000


def number_groups(keys: IntArray) -> tuple[IntArray, int]:
    """Return the rank of each non-negative key among the distinct keys, and their count."""
    if keys.max() > 16 * len(keys):
        unique_keys, groups = np.unique(keys, return_inverse=True)
        return groups, len(unique_keys)
    ranks = (np.bincount(keys) > 0).cumsum()
    return ranks[keys] - 1, int(ranks[-1])


def build_features(samples: Samples, pairs: IntArray) -> FloatArray:
    """Return the rewards, the termination flag, and projections of the next state's indicator.

    A feature that is constant within each group of `pairs` is left out.
    """
    first_rows = np.zeros(int(pairs.max()) + 1, np.intp)
    first_rows[pairs[::-1]] = np.arange(len(pairs))[::-1]
    is_first_outcome = samples.next_state == samples.next_state[first_rows[pairs]]
    random_bits = np.random.default_rng(0).integers(2, size=(int(samples.next_state.max()) + 1, 2))
    features = np.column_stack(
        [samples.reward, samples.terminated, is_first_outcome, random_bits[samples.next_state]]
    )
    first_features = features[first_rows[pairs]]
    return np.asarray(features[:, (features != first_features).any(axis=0)])


def compute_residuals(features: FloatArray, groups: IntArray, group_count: int) -> FloatArray:
    """Return the deviations from each group's mean, scaled to at most 1 in magnitude."""
    residuals = _center(features, groups, group_count)
    scale = _compute_max_magnitudes(residuals, groups, group_count)
    scale[scale <= 1e-9 * _compute_max_magnitudes(features, groups, group_count)] = np.inf
    return np.asarray(residuals / scale[groups])


def has_dependence(
    residuals: FloatArray, groups: IntArray, covariates: Sequence[IntArray], level: float
) -> bool:
    """Test whether any covariate predicts the residuals within their groups.

    Half of the samples fit a mean residual for each value of a covariate, per group and pooled.
    The statistic is its covariance with the residuals of the other half. Bernstein's inequality
    bounds that under independence, also when a rare outcome makes the residuals heavy-tailed.

    Args:
        residuals: A result of `compute_residuals`, with shape (sample_count, feature_count).
        groups: The group of each sample.
        covariates: Categories that are not negative, each with shape (sample_count,).
        level: The significance level of all comparisons together.
    """
    group_count = int(groups.max()) + 1
    is_fit = _select_fit_half(len(groups))
    test_groups = groups[~is_fit]
    fit_residuals = _center(residuals[is_fit], groups[is_fit], group_count)
    test_residuals = _center(residuals[~is_fit], test_groups, group_count)
    degrees_of_freedom = np.maximum(np.bincount(test_groups, minlength=group_count) - 1, 1)
    variances = (
        sum_by_group(test_groups, test_residuals**2, group_count) / degrees_of_freedom[:, None]
    )
    variances = variances[test_groups]
    bounds = _compute_max_magnitudes(test_residuals, test_groups, group_count)[test_groups]
    log_level = math.log(2 * len(covariates) * max(residuals.shape[1], 1) / level)
    for covariate in covariates:
        for keys in covariate, groups * (int(covariate.max()) + 1) + covariate:
            cells, cell_count = number_groups(keys)
            totals = sum_by_group(cells[is_fit], fit_residuals, cell_count)
            means = totals / (np.bincount(cells[is_fit], minlength=cell_count)[:, None] + 1)
            weights = _center(means[cells[~is_fit]], test_groups, group_count)
            statistic = np.einsum("ij,ij->j", weights, test_residuals)
            variance = np.einsum("ij,ij,ij->j", weights, weights, variances)
            term_bound = (abs(weights) * bounds).max(axis=0, initial=0) * log_level / 3
            threshold = term_bound + np.sqrt(term_bound**2 + 2 * variance * log_level)
            if (statistic > threshold + 1e-9).any():
                return True
    return False


def has_hidden_state(
    samples: Samples, phases: IntArray, pair_states: IntArray, pair_actions: IntArray, level: float
) -> bool:
    """Test the Markov property: whether the episode's history predicts an outcome.

    The covariates are the previous state, the previous action, and whether the episode has visited
    a certain state or taken a certain state-action pair.

    Args:
        samples: The samples, in the order in which they were taken.
        phases: The phase of each sample's step.
        pair_states: The state of each state-action pair.
        pair_actions: The action of each state-action pair.
        level: The significance level.
    """
    is_varying = samples.find_varying_groups(samples.state_action, len(pair_states))
    rows = 1 + np.flatnonzero((np.diff(samples.step) == 1) & (samples.step[:-1] >= 0))
    rows = rows[is_varying[samples.state_action[rows]]]
    if not len(rows):
        return False
    previous_pairs = samples.state_action[rows - 1]
    groups, group_count = number_groups(
        samples.state_action[rows] * (int(phases.max()) + 1) + phases[rows]
    )
    residuals = compute_residuals(build_features(samples.select(rows), groups), groups, group_count)
    covariates = [pair_actions[previous_pairs], pair_states[previous_pairs]]
    for events in samples.state_action, pair_states[samples.state_action]:
        history = _accumulate_history(events, samples.step)[rows - 1]
        covariates.append(_select_history_bit(history, residuals, groups, group_count))
    return has_dependence(residuals, groups, covariates, level)


def _select_fit_half(sample_count: int) -> BoolArray:
    return np.random.default_rng(0).random(sample_count) < 0.5


def _accumulate_history(events: IntArray, steps: IntArray) -> IntArray:
    """Return a bit set of the events up to each sample within its episode, by a prefix scan."""
    history = 1 << (events.astype(np.int64) % _HISTORY_BIT_COUNT)
    episodes = (np.diff(steps, prepend=steps[0]) != 1).cumsum()
    for power in range(int(steps.max()).bit_length()):
        shift = 1 << power
        history[shift:] |= history[:-shift] * (episodes[shift:] == episodes[:-shift])
    return history


def _select_history_bit(
    history: IntArray, residuals: FloatArray, groups: IntArray, group_count: int
) -> IntArray:
    """Return the bit of `history` that explains the most of the fit half's residuals."""
    rows = np.flatnonzero(_select_fit_half(len(groups)))[-_MAX_HISTORY_SAMPLES:]
    groups = groups[rows]
    bits = _center(
        (history[rows, None] >> np.arange(_HISTORY_BIT_COUNT) & 1) * 1.0, groups, group_count
    )
    membership = sparse.csr_array(
        (np.ones(len(rows)), (groups, np.arange(len(rows)))), (group_count, len(rows))
    )
    squares = membership @ bits**2 + 1
    explained = np.zeros(_HISTORY_BIT_COUNT)
    for column in residuals[rows].T:
        covariances = membership @ (bits * column[:, None])
        # The second term is what independent residuals would explain by chance.
        explained += ((covariances**2 - membership @ (bits * column[:, None]) ** 2) / squares).sum(
            axis=0
        )
    return history >> int(explained.argmax()) & 1


def _center(values: FloatArray, groups: IntArray, group_count: int) -> FloatArray:
    sizes = np.maximum(np.bincount(groups, minlength=group_count), 1)
    means = sum_by_group(groups, values, group_count) / sizes[:, None]
    return np.asarray(values - means[groups])


def _compute_max_magnitudes(values: FloatArray, groups: IntArray, group_count: int) -> FloatArray:
    magnitudes = np.zeros((values.shape[1], group_count))
    for row, column in zip(magnitudes, abs(values).T, strict=True):
        np.maximum.at(row, groups, column)
    return magnitudes.T
