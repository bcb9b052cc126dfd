"""A race in two stages, for a batch of policies that a model has proposed.

The first stage screens all policies, runs the leaders further and picks finalists. The second gives
every finalist the same held-out episodes, and those give the promises.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from policygraph.engine.evaluation.candidate import Candidate, RaceContext, RacingConfig
from policygraph.engine.evaluation.racing import (
    drop_dominated_promises,
    plan_episodes,
    rank_candidates,
)
from policygraph.pareto.crowding import select_by_crowding_distance
from policygraph.utils.arrays import FloatArray


@dataclass(frozen=True)
class StagedRaceConfig:
    """The constants of `StagedRace`. Those with no stated origin are empirical.

    Attributes:
        selection: The constants of the first stage. A model proposes many policies at once, so one
            episode ranks a policy, and every non-dominated mean leads.
        min_sample_size: The least episodes of a finalist in each stage.
        finalist_significance: At least as many leaders as differ at this `significance` are
            validated, since a noisy selection stage may have ranked the best one below others.
        max_relative_error: The largest standard error of a promise, apart from the error that all
            finalists share, as a fraction of their range. Choosing among noisier promises selects
            sampling error.
        constant_episode_count: A stage ends once its policies have this many equal episodes. By the
            rule of three, another outcome then has a probability under 3%.
    """

    selection: RacingConfig = field(
        default=RacingConfig(
            use_holdout=False,
            significance=0,
            min_episode_count=1,
            max_episode_count=1,
            paired_episode_count=30,
        )
    )
    min_sample_size: int = 5
    finalist_significance: float = 0.1
    max_relative_error: float = 0.05
    constant_episode_count: int = 100


class StagedRace[CandidateType: Candidate[Any]]:
    """The candidates, and the plan of their episodes. The caller runs the episodes.

    Attributes:
        context: What the candidates share.
        candidates: Those that have not been eliminated. Append to enter a new one.
        version: A counter that changes whenever the front may have changed.
    """

    def __init__(self, config: StagedRaceConfig | None = None) -> None:
        self.config = config or StagedRaceConfig()
        self.context = RaceContext(replace(self.config.selection, use_holdout=True))
        self.candidates: list[CandidateType] = []
        self.version = 0

    def mark_changed(self) -> None:
        """Note that a candidate has had an episode."""
        self.version += 1

    def estimate_required_steps(self) -> float:
        """Return the steps that it takes to give every leader the least episodes of both stages."""
        size = self.config.min_sample_size
        return sum(
            max(size - sample.episode_count, 0) * leader.mean_length
            for leader in self._find_leaders(self.candidates)
            for sample in (leader.selection, leader.validation)
        )

    def plan_screening(self, step_count: float) -> list[CandidateType]:
        """Return a candidate for each episode that raises all selection samples to a common size.

        That size is the largest that fits in `step_count` steps, up to `min_sample_size`. All
        candidates share the seed of their first episode, so without screening one atypical seed
        would eliminate every policy whose advantage does not show on it.
        """
        usable = [candidate for candidate in self.candidates if not candidate.is_nonterminating]
        episodes: list[CandidateType] = []
        for sample_size in range(1, self.config.min_sample_size + 1):
            batch = [c for c in usable if c.selection.episode_count < sample_size]
            step_count -= sum(candidate.mean_length for candidate in batch)
            if step_count < 0:
                break
            episodes += batch
        return episodes

    def plan_selection(self, step_count: int, rng: np.random.Generator) -> list[CandidateType]:
        """Return a candidate for each episode of about `step_count` steps, or none if decided."""
        config = self.config
        ranking = rank_candidates(self.candidates, config.selection, is_stochastic=True)
        unproven = [c for c in ranking.front if c.selection.episode_count < config.min_sample_size]
        if unproven or self._are_constant(ranking.front):
            return unproven
        return plan_episodes(ranking, step_count, rng, config.selection, is_stochastic=True)

    def select_finalists(self, step_count: int) -> list[CandidateType]:
        """Return well-spread leaders, and no more than `step_count` steps can validate."""
        size = self.config.min_sample_size
        proven = [c for c in self.candidates if c.selection.episode_count >= size]
        finalists = self._find_leaders(proven or self.candidates)
        config = replace(self.config.selection, significance=self.config.finalist_significance)
        distinct_count = len(rank_candidates(finalists, config, is_stochastic=True).front)
        while len(finalists) > 1 and not self._can_validate(finalists, step_count, distinct_count):
            values = np.array([finalist.selection_value for finalist in finalists])
            indices = select_by_crowding_distance(values, len(finalists) - 1)
            finalists = [finalists[index] for index in indices]
        return finalists

    def plan_validation(self, finalists: list[CandidateType]) -> list[CandidateType]:
        """Return the finalists that get the next held-out episodes, or none if that is pointless.

        Once all finalists can be offered, the other candidates are eliminated.
        """
        finalists = [finalist for finalist in finalists if not finalist.is_nonterminating]
        min_count = min((finalist.validation.episode_count for finalist in finalists), default=0)
        if min_count >= self.config.min_sample_size:
            self.candidates = finalists
            self.mark_changed()
            if self._are_constant(finalists):
                return []
        return [c for c in finalists if c.validation.episode_count == min_count]

    def select_front(self) -> list[CandidateType]:
        """Return the validated candidates that no other dominates, in either sample."""
        validated = [
            candidate
            for candidate in self.candidates
            if candidate.is_exempt
            or candidate.validation.episode_count >= self.config.min_sample_size
        ]
        return drop_dominated_promises(self._find_leaders(validated))

    def _find_leaders(self, candidates: list[CandidateType]) -> list[CandidateType]:
        return rank_candidates(candidates, self.config.selection, is_stochastic=True).front

    def _can_validate(
        self, finalists: list[CandidateType], step_count: int, min_count: int
    ) -> bool:
        """Return whether `step_count` steps give each finalist a promise that is precise enough.

        Precision does not count for `min_count` finalists or fewer.
        """
        required_steps = sum(
            max(self.config.min_sample_size - c.validation.episode_count, 0) * c.mean_length
            for c in finalists
        )
        if step_count < required_steps:
            return False
        values = np.array([finalist.selection_value for finalist in finalists])
        # The extremes and one compromise remain, so that validation can reject a lucky leader.
        if len(finalists) <= max(values.shape[1] + 1, min_count):
            return True
        episode_count = max(step_count / sum(finalist.mean_length for finalist in finalists), 1)
        errors = np.sqrt(_estimate_paired_variance(finalists) / episode_count)
        value_range = np.ptp(values, axis=0)
        relative_errors = errors / np.where(value_range > 0, value_range, np.inf)
        return bool(relative_errors.mean() <= self.config.max_relative_error)

    def _are_constant(self, candidates: list[CandidateType]) -> bool:
        count = self.config.constant_episode_count
        return all(c.episode_count >= count and not c.is_varying for c in candidates)


def _estimate_paired_variance(candidates: Sequence[Candidate[Any]]) -> FloatArray:
    """Return the variance of a return that neither its candidate nor its seed explains.

    It is the residual mean square of a two-way analysis of variance, for each objective, and 0 if
    the candidates share fewer than two seeds.
    """
    seeds = sorted(set.intersection(*(set(c.returns_by_seed) for c in candidates)))
    if len(seeds) < 2:
        return np.zeros_like(candidates[0].selection_value)
    returns = np.array([[c.returns_by_seed[seed] for seed in seeds] for c in candidates])
    differences = returns - returns.mean(axis=0)
    variances = differences.var(axis=1, ddof=1)
    return np.asarray(variances.sum(axis=0) / (len(candidates) - 1))
