"""Deriving the training model and the held-out model from a learner's counts."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from policygraph.engine.estimation.config import EstimationConfig
from policygraph.engine.estimation.folds import FoldedMDP, build_training_mdp, estimate_cells
from policygraph.engine.estimation.independence import has_hidden_state
from policygraph.engine.estimation.samples import Samples, assign_held_out
from policygraph.engine.estimation.time_dependence import (
    TimeStructure,
    find_episode_length,
    find_phase_starts,
    remove_fixed_ending,
)
from policygraph.engine.estimation.time_expansion import expand_cells, expand_index
from policygraph.engine.estimation.training_model import TrainingModel
from policygraph.engine.evaluation.value_model import ValueModel
from policygraph.engine.policies.snapshot import PolicySnapshot
from policygraph.mdp.tabular_mdp import StartDistribution
from policygraph.mdp.task import Task
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.utils.arrays import FloatArray

# The test for dependence on the step index uses the longest prefix of the log whose length is a
# power of this. Its result then depends on the samples alone, and frequent reads share it.
_TEST_GROWTH = 1.25


class _Estimates(NamedTuple):
    mdp: FoldedMDP
    start: StartDistribution
    unexplored_range: FloatArray
    has_held_out: bool


class SampleSplitter:
    """Splits the samples into a fold that selects policies and a fold that values them.

    Attributes:
        validation_range: The positions in the sample log of the latest validation phase, which are
            all held out. None if there has been none.
        is_enabled: If False, nothing is held out and the step index is ignored, as published.
    """

    def __init__(self, counts: TransitionCounts, config: EstimationConfig) -> None:
        self._counts = counts
        self._config = config
        self.validation_range: tuple[float, float] | None = None
        self.is_enabled = True
        self._structure_cache: tuple[object, TimeStructure] = (None, TimeStructure())
        self._estimate_cache: tuple[object, _Estimates] | None = None

    def get_horizon(self, task: Task, time_structure: TimeStructure) -> int | None:
        """Return the step at which an episode ends at the latest; None in a continuing task."""
        if task.continuing:
            return None
        limits = (
            task.max_length,
            task.time_limit,
            self._counts.time_limit,
            time_structure.episode_length,
        )
        return min(filter(None, limits), default=None)

    def build_training_model(self, task: Task) -> TrainingModel:
        counts = self._counts
        samples = Samples.from_counts(counts)
        time_structure = self._detect_time_structure(samples, task)
        max_step = None
        if len(time_structure.phase_starts) > 1:
            max_step = self.get_horizon(task, time_structure) or time_structure.phase_starts[-1]
            if max_step * len(counts.next_state) > self._config.max_expanded_outcomes:
                max_step = None
        estimates = self._estimate(task, time_structure, max_step, samples)
        index = counts.state_action_index
        untried_counts = counts.count_untried_actions()
        time_limit = time_structure.episode_length or counts.time_limit
        is_stochastic = counts.is_stochastic
        if max_step is not None:
            # The step index may explain all the variation.
            pooled = estimates.mdp.pooled
            is_stochastic = pooled.has_stochastic_transitions or bool(pooled.variance.any())
            index = expand_index(index, counts.state_count, max_step)
            untried_counts = np.kron(untried_counts, np.ones(max_step + 1, np.intp))
            untried_counts[max_step :: max_step + 1] = 0
            time_limit = None
        return TrainingModel(
            state_action_index=index,
            mdp=build_training_mdp(estimates.mdp, self._config, is_split=estimates.has_held_out),
            start=estimates.start,
            start_sample_count=counts.start_sample_count,
            time_limit=time_limit,
            untried_counts=untried_counts,
            time_structure=time_structure,
            max_step=max_step,
            is_stochastic=is_stochastic,
        )

    def build_value_model(
        self, model: TrainingModel, task: Task, snapshot: PolicySnapshot, *, is_from_start: bool
    ) -> ValueModel | None:
        """Return the held-out model for the policies of `snapshot`; None if nothing is held out.

        Args:
            model: The model that the policies were computed from.
            task: The learner's task.
            snapshot: The snapshot of their front.
            is_from_start: Whether the front is that of the task's own start distribution.
        """
        mdp, start, unexplored_range, has_held_out = self._estimate(
            task, model.time_structure, model.max_step
        )
        if not has_held_out and not mdp.is_unexplored.any():
            return None
        held_out = mdp.held_out
        pooled = mdp.pooled
        if task.continuing:
            held_out = held_out.make_continuing(start)
            pooled = pooled.make_continuing(start)
        return ValueModel(
            mdp=held_out,
            pooled_mdp=pooled,
            start=start if is_from_start else snapshot.start,
            start_sample_count=self._counts.start_sample_count if is_from_start else math.inf,
            fallback_actions=snapshot.fallback_actions,
            is_independent=mdp.is_independent | (not self._counts.is_stochastic),
            is_unexplored=mdp.is_unexplored,
            unexplored_range=unexplored_range,
            parameter=mdp.parameter,
        )

    def _detect_time_structure(self, samples: Samples, task: Task) -> TimeStructure:
        log = self._counts.samples
        if not self.is_enabled or not len(log):
            return TimeStructure()
        counts = self._counts
        episode_length = None
        # A continuing policy cannot tell when an episode restarts, so it has no step index.
        if not task.continuing:
            episode_length = find_episode_length(
                samples, counts.time_limit_estimator.max_episode_length
            )
        test_count = int(_TEST_GROWTH ** math.floor(math.log(len(log), _TEST_GROWTH)))
        key = (log.discarded_count, test_count, episode_length)
        if key != self._structure_cache[0]:
            samples = samples.select(samples.position < log.discarded_count + test_count)
            if episode_length is not None:
                samples = remove_fixed_ending(samples, episode_length)
            phase_starts = (0,) if task.continuing else find_phase_starts(samples, self._config)
            structure = TimeStructure(phase_starts, episode_length)
            is_hidden = has_hidden_state(
                samples,
                structure.get_phases(samples.step),
                np.array(counts.state, np.intp),
                np.array(counts.action, np.intp),
                self._config.test_level,
            )
            self._structure_cache = key, replace(structure, has_hidden_state=is_hidden)
        return self._structure_cache[1]

    def _estimate(
        self,
        task: Task,
        time_structure: TimeStructure,
        max_step: int | None,
        samples: Samples | None = None,
    ) -> _Estimates:
        counts = self._counts
        key = (
            counts.version,
            self.validation_range,
            self.is_enabled,
            task,
            time_structure,
            max_step,
        )
        if self._estimate_cache is not None and self._estimate_cache[0] == key:
            return self._estimate_cache[1]
        if samples is None:
            samples = Samples.from_counts(counts)
        if time_structure.episode_length is not None:
            samples = remove_fixed_ending(samples, time_structure.episode_length)
        is_held_out = np.zeros(len(samples), bool)
        has_choice = counts.state_action_count > len(set(counts.state))
        if self.is_enabled and has_choice and len(counts.samples) >= self._config.min_split_samples:
            fraction = self._config.log_held_out_fraction
            if self.validation_range is not None:
                fraction = self._config.held_out_fraction
            is_held_out = assign_held_out(samples, fraction, self.validation_range or (0, 0))
        phases = (
            time_structure if max_step is not None else replace(time_structure, phase_starts=(0,))
        )
        bounded_task = replace(task, time_limit=self.get_horizon(task, time_structure))
        cells = estimate_cells(counts, samples, is_held_out, phases, bounded_task, self._config)
        mdp = cells.mdp
        start = counts.get_start_distribution()
        if max_step is not None:
            is_horizon = bounded_task.time_limit is not None
            mdp = expand_cells(cells, time_structure, start.states, max_step, is_horizon=is_horizon)
            start = start._replace(states=start.states * (max_step + 1))
        if not has_choice:
            # With one action per state there is no selection, so no sample can be biased by it.
            mdp = mdp._replace(is_independent=np.ones_like(mdp.is_independent))
        estimates = _Estimates(
            mdp, start, cells.unexplored_range, bool(is_held_out.any()) or not has_choice
        )
        self._estimate_cache = key, estimates
        return estimates
