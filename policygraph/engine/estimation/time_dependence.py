"""Detecting that outcomes depend on the step index, and dividing the steps into phases.

Within a phase the task is taken to be Markov. Phases are found by binary segmentation.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from policygraph.engine.estimation.config import EstimationConfig
from policygraph.engine.estimation.independence import (
    build_features,
    compute_residuals,
    has_dependence,
    number_groups,
)
from policygraph.engine.estimation.samples import Samples
from policygraph.utils.arrays import FloatArray, IntArray, sum_by_group

# The numbers of equal intervals of steps whose outcomes are compared, besides single steps.
_INTERVAL_COUNTS = (2, 8)
# After this many single splits every phase is split at once, which bounds the number of tests.
_MAX_SINGLE_SPLITS = 3
_MAX_DENSE_CELLS = 20_000_000
# An ending at a fixed step must be this improbable under the termination rates of other steps.
_FIXED_ENDING_LEVEL = 1e-6


@dataclass(frozen=True)
class TimeStructure:
    """How a task depends on the step index.

    Attributes:
        phase_starts: The first step of each phase, in ascending order.
        episode_length: The step at which every episode is terminated, if there is one.
        has_hidden_state: Whether outcomes depend on the previous step even within a phase.
    """

    phase_starts: tuple[int, ...] = (0,)
    episode_length: int | None = None
    has_hidden_state: bool = False

    def get_phases(self, steps: IntArray) -> IntArray:
        """Return the phase of each step, or -1 for an unknown step."""
        return np.searchsorted(self.phase_starts, steps, side="right") - 1


def find_episode_length(samples: Samples, max_episode_length: int) -> int | None:
    """Return the length of the longest episodes, if that step alone explains their termination."""
    is_last = samples.step == max_episode_length - 1
    if not is_last.any() or not samples.terminated[is_last].all():
        return None
    pair_count = int(samples.state_action.max()) + 1
    other_weight = samples.weight * ~is_last
    visit_counts = np.bincount(samples.state_action, other_weight, pair_count)
    terminations = np.bincount(samples.state_action, other_weight * samples.terminated, pair_count)
    last_counts = np.bincount(samples.state_action[is_last], minlength=pair_count)
    # Fisher's exact test: the probability that a pair terminates in all of its last steps.
    log_probability = sum(
        math.lgamma(ended + last + 1)
        - math.lgamma(ended + 1)
        - math.lgamma(visits + last + 1)
        + math.lgamma(visits + 1)
        for visits, ended, last in zip(
            *(
                column[last_counts > 0].tolist()
                for column in (visit_counts, terminations, last_counts)
            ),
            strict=True,
        )
    )
    return max_episode_length if log_probability < math.log(_FIXED_ENDING_LEVEL) else None


def remove_fixed_ending(samples: Samples, episode_length: int) -> Samples:
    """Return the samples without the terminations that only reaching `episode_length` caused."""
    keys = samples.state_action * (int(samples.next_state.max()) + 1) + samples.next_state
    is_last = samples.step == episode_length - 1
    is_earlier = ~is_last & (samples.step >= 0)
    ends_earlier = np.isin(keys, keys[is_earlier & samples.terminated])
    can_continue = np.isin(keys, keys[~samples.terminated])
    is_relabeled = ~ends_earlier & (can_continue | np.isin(keys, keys[is_last]))
    relabeled = replace(samples, terminated=samples.terminated & ~is_relabeled)
    # If an outcome sometimes terminates, a last step says nothing about how often.
    return relabeled.select(~(is_last & ends_earlier & can_continue))


def find_phase_starts(samples: Samples, config: EstimationConfig) -> tuple[int, ...]:
    """Return the first step of each phase: `(0,)` unless the dependence is significant."""
    samples = samples.select(samples.step >= 0)
    if not len(samples):
        return (0,)
    pair_count = int(samples.state_action.max()) + 1
    is_varying = samples.find_varying_groups(samples.state_action, pair_count)
    samples = samples.select(is_varying[samples.state_action])
    if not len(samples):
        return (0,)
    steps = np.minimum(samples.step, config.max_tested_step)
    step_count = int(steps.max()) + 1
    pairs, _ = number_groups(samples.state_action)
    features = build_features(samples, pairs)
    covariates = [steps * count // step_count for count in _INTERVAL_COUNTS if count < step_count]
    covariates.append(steps)
    phase_starts = [0]
    while len(phase_starts) < step_count:
        phases = np.searchsorted(phase_starts, steps, side="right") - 1
        groups, group_count = number_groups(pairs * len(phase_starts) + phases)
        residuals = compute_residuals(features, groups, group_count)
        if not has_dependence(residuals, groups, covariates, config.test_level):
            break
        new_starts = _find_splits(residuals, pairs, steps, [*phase_starts, step_count])
        is_single = len(phase_starts) <= _MAX_SINGLE_SPLITS
        phase_starts = sorted(phase_starts + (new_starts[:1] if is_single else new_starts))
    if len(phase_starts) > 1:
        # If the step explains all variation, exact values need the phases to leave none.
        step_groups, step_group_count = number_groups(pairs * step_count + steps)
        phases = np.searchsorted(phase_starts, steps, side="right") - 1
        if (
            not samples.find_varying_groups(step_groups, step_group_count).any()
            and samples.find_varying_groups(*number_groups(pairs * step_count + phases)).any()
        ):
            return tuple(range(step_count))
    return tuple(phase_starts)


def _find_splits(
    residuals: FloatArray, pairs: IntArray, steps: IntArray, boundaries: list[int]
) -> list[int]:
    """Return a split of each phase that has several steps, in descending order of its gain.

    The gain is the sum of squares that the split explains, per pair and pooled over the pairs.
    """
    phases = [(start, stop) for start, stop in pairwise(boundaries) if stop - start > 1]
    shape = (int(pairs.max()) + 1, boundaries[-1], residuals.shape[1] + 1)
    if math.prod(shape) > _MAX_DENSE_CELLS or len(boundaries) > _MAX_SINGLE_SPLITS + 2:
        return [(start + stop) // 2 for start, stop in phases]
    columns = np.column_stack([residuals, np.ones(len(steps))])
    totals = sum_by_group(pairs * shape[1] + steps, columns, shape[0] * shape[1]).reshape(shape)
    totals = np.concatenate([totals, totals.sum(axis=0, keepdims=True)])
    splits = []
    for start, stop in phases:
        cumulative = totals[:, start:stop].cumsum(axis=1)
        left_counts = cumulative[:, :-1, -1]
        all_counts = cumulative[:, -1:, -1]
        balance = np.maximum(left_counts * (all_counts - left_counts), 1) / np.maximum(
            all_counts, 1
        )
        gains = ((cumulative[:, :-1, :-1] ** 2).sum(axis=2) / balance).sum(axis=0)
        splits.append((-float(gains.max()), start + 1 + int(gains.argmax())))
    return [step for _, step in sorted(splits)]
