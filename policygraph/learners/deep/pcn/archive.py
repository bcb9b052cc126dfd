"""The archive of evaluated policies, from which the front is selected.

Published PCN replaces all its policies in each round. Here a policy keeps the network that it was
measured with, and a target gets a new candidate only while it lacks a good one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from policygraph.engine.evaluation.candidate import RaceContext, RacingConfig
from policygraph.engine.evaluation.racing import (
    Ranking,
    plan_episodes,
    rank_candidates,
    select_front,
)
from policygraph.learners.deep.common.rollouts import ActionMaskCache
from policygraph.learners.deep.pcn.actor import Actor, StateEncoder
from policygraph.learners.deep.pcn.candidates import CommandCandidate
from policygraph.learners.deep.pcn.commands import compute_tolerance, make_hindsight_command
from policygraph.learners.deep.pcn.config import CANDIDATE_CONFIG, SCHEDULE_CONFIG
from policygraph.learners.deep.pcn.hindsight import reproduces_episodes
from policygraph.learners.deep.pcn.target_buffer import Target
from policygraph.learners.deep.settings import DeepSettings
from policygraph.pareto.crowding import select_by_crowding_distance


@dataclass(eq=False)
class PolicyArchive:
    """The candidate policies, and the race between them.

    Attributes:
        settings: The learner's settings.
        has_exact_observations: Whether all observations are integers, and so free of noise.
        is_stochastic: Whether the task has shown any randomness.
        candidates: Those of finished rounds, from which the front is selected.
        new_candidates: This round's, which join them after their evaluation.
        race_context: What all candidates share.
    """

    settings: DeepSettings
    has_exact_observations: bool
    is_stochastic: bool = False
    candidates: list[CommandCandidate] = field(default_factory=list)
    new_candidates: list[CommandCandidate] = field(default_factory=list)
    race_context: RaceContext = field(init=False)

    def __post_init__(self) -> None:
        self.race_context = RaceContext(RacingConfig())
        self.apply_settings(self.settings)

    def apply_settings(self, settings: DeepSettings) -> None:
        """Replace `settings`."""
        self.settings = settings
        self.race_context.config = RacingConfig(use_holdout=settings.holdout)

    def list_rivals(self) -> list[CommandCandidate]:
        """Return the candidates that compete in this round."""
        if self.settings.archive:
            return self.candidates + self.new_candidates
        return list(self.new_candidates)

    def select_front(self) -> list[CommandCandidate]:
        """Return the best of the candidates whose promises are validated."""
        return select_front(self.candidates, self._rank, is_stochastic=self.is_stochastic)

    def needs_candidate(
        self, target: Target, state_encoder: StateEncoder | None, mask_cache: ActionMaskCache
    ) -> bool:
        """Return whether `target` lacks a policy that reaches it through `state_encoder`."""
        candidate = target.candidate
        if candidate is None or candidate.is_nonterminating:
            target.is_converged = False
        elif not self.is_stochastic:
            tolerance = compute_tolerance(target.episode_return, self.race_context.return_rtol)
            threshold = target.episode_return - tolerance
            target.is_converged = bool((candidate.selection.mean >= threshold).all())
        elif target.has_new_examples:
            target.is_converged = reproduces_episodes(candidate.policy, target.examples, mask_cache)
            target.has_new_examples = False
        if candidate is not None and candidate.policy.state_encoder is not state_encoder:
            target.attempt_count = 0
            return True
        return not target.is_converged

    def select_affordable(
        self,
        targets: Sequence[Target],
        nondominated_targets: Sequence[Target],
        step_count: int,
        rng: np.random.Generator,
    ) -> list[Target]:
        """Return as many of `targets` as `step_count` steps can evaluate.

        The least tried come first, and among those the ones that maximize an objective.
        """
        ideal = np.max([target.episode_return for target in nondominated_targets], axis=0)
        ordered = [targets[index] for index in rng.permutation(len(targets)).tolist()]
        ordered.sort(key=lambda t: (t.attempt_count, (t.episode_return < ideal).all()))
        episode_cost = CANDIDATE_CONFIG.deterministic_episode_cost
        if self.is_stochastic:
            episode_cost = CANDIDATE_CONFIG.stochastic_episode_cost
        costs = episode_cost * np.cumsum([len(target.episode) for target in ordered])
        return ordered[: 1 + np.searchsorted(costs, step_count)]

    def create_candidate(self, target: Target, actor: Actor, round_index: int) -> CommandCandidate:
        """Command `actor` to reach `target`. A further attempt waits exponentially longer."""
        command = make_hindsight_command(target.episode)
        target.candidate = CommandCandidate(actor, command, target.episode, self.race_context)
        target.attempt_count += 1
        target.has_new_examples = True
        if self.settings.archive:
            target.next_attempt_round = round_index + 2**target.attempt_count
        return target.candidate

    def plan_evaluations(
        self,
        nondominated_targets: Sequence[Target],
        step_count: int,
        rng: np.random.Generator,
        *,
        is_stalled: bool,
    ) -> list[CommandCandidate]:
        """Return one candidate for each evaluation episode of about `step_count` steps."""
        rivals = self.list_rivals()
        ranking = self._rank(rivals)
        # The value of a target's policy ranks the target, so it is refined even off the front.
        commands = {rival.command.tobytes() for rival in ranking.front + ranking.contenders}
        running = {rival for rival in rivals if not rival.is_nonterminating}
        monitored = [
            target.candidate
            for target in nondominated_targets
            if target.candidate in running and target.candidate.command.tobytes() not in commands
        ]
        config = self.race_context.config
        if is_stalled:
            fraction = SCHEDULE_CONFIG.stalled_challenger_fraction
            config = replace(config, challenger_fraction=fraction)
        return plan_episodes(
            ranking, step_count, rng, config, is_stochastic=self.is_stochastic, monitored=monitored
        )

    def finish_round(self, targets: Sequence[Target]) -> int:
        """Admit the new candidates, drop those of no further use, and return the front's size."""
        self.candidates = self.list_rivals()
        self.new_candidates = []
        front, challengers, contenders = self._rank(self.candidates)
        retained = {*front, *contenders, *challengers[: CANDIDATE_CONFIG.max_challenger_count]}
        retained.update(target.candidate for target in targets if target.candidate)
        if self.is_stochastic:
            # A policy that is offered stays until its replacement is validated.
            retained.update(self.select_front())
        self.candidates = [candidate for candidate in self.candidates if candidate in retained]
        return len(front)

    def _rank(self, candidates: Sequence[CommandCandidate]) -> Ranking[CommandCandidate]:
        has_noise = self.is_stochastic and not self.has_exact_observations
        ranking = rank_candidates(
            candidates,
            self.race_context.config,
            is_stochastic=self.is_stochastic,
            is_redundant=CommandCandidate.is_mixture_of if has_noise else None,
        )
        if len(ranking.front) <= self.settings.max_policies:
            return ranking
        values = np.array([candidate.selection_value for candidate in ranking.front])
        indices = select_by_crowding_distance(values, self.settings.max_policies)
        return ranking._replace(front=[ranking.front[index] for index in indices])


def is_attempt_due(
    target: Target, round_index: int, *, is_reproduced: bool, is_continuous: bool
) -> bool:
    """Return whether `target` gets a candidate in this round, setting its first deadline if needed.

    A target that the network does not reproduce is evaluated too, but only at its deadline.
    """
    if not target.next_attempt_round:
        delay = 0 if is_continuous else CANDIDATE_CONFIG.training_round_count
        target.next_attempt_round = round_index + 1 + delay
    is_first_success = is_reproduced and not target.attempt_count
    return is_first_success or round_index + 1 >= target.next_attempt_round
