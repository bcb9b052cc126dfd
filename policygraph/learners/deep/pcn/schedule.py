"""The schedule of training: rounds that explore, train the network, and evaluate its policies."""

from dataclasses import dataclass, field

from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.pcn.candidates import CommandCandidate
from policygraph.learners.deep.pcn.config import SCHEDULE_CONFIG


@dataclass(eq=False)
class RoundSchedule:
    """The position in the current round, and the lengths of its phases.

    Attributes:
        has_growing_rounds: Whether rounds lengthen over time. Otherwise all are equally long.
        round_index: The number of finished rounds.
        is_exploring: Whether the round is in its exploration phase, or else in evaluation.
        phase_end: The step count at which that phase is over.
        pending_evaluations: One candidate for each planned evaluation episode, the next last.
        max_front_size: The largest size that the front has had.
        last_growth_step: The step count at which it reached that size.
        step_limit: The step at which episodes are abandoned, if no time limit is declared.
    """

    has_growing_rounds: bool = True
    round_index: int = 0
    is_exploring: bool = True
    phase_end: int = SCHEDULE_CONFIG.min_round_length
    pending_evaluations: list[CommandCandidate] = field(default_factory=list)
    max_front_size: int = 0
    last_growth_step: int = 0
    step_limit: int = SCHEDULE_CONFIG.initial_step_limit

    def compute_round_length(self, step_count: int) -> int:
        """Return the steps of a round that starts after `step_count` steps."""
        config = SCHEDULE_CONFIG
        if not self.has_growing_rounds:
            return config.paper_round_length
        early_length = min(step_count // config.early_growth_divisor, config.usual_round_length)
        return max(config.min_round_length, early_length, step_count // config.late_growth_divisor)

    def count_updates(self, step_count: int) -> int:
        """Return the most gradient updates of the policy network in this round."""
        round_length = self.compute_round_length(step_count)
        return SCHEDULE_CONFIG.base_update_count + round_length // SCHEDULE_CONFIG.steps_per_update

    def count_batch_steps(self, step_count: int) -> int:
        """Return the evaluation steps to plan before ranking again; at most 0 after the phase."""
        max_steps = self.compute_round_length(step_count) // SCHEDULE_CONFIG.batches_per_round
        return min(self.phase_end - step_count, max_steps)

    def is_stalled(self, step_count: int) -> bool:
        """Return whether the front has long stopped growing, so that evaluation is worth more."""
        config = SCHEDULE_CONFIG
        return step_count > config.stall_factor * self.last_growth_step + config.stall_offset

    def start_evaluation(
        self, candidates: list[CommandCandidate], step_count: int, *, is_stochastic: bool
    ) -> None:
        """Enter the evaluation phase, which first runs each of `candidates` once."""
        fraction = self._get_evaluation_fraction(step_count, is_stochastic=is_stochastic)
        self.is_exploring = False
        self.pending_evaluations = list(candidates)
        self.phase_end = step_count + int(self.compute_round_length(step_count) * fraction)

    def start_next_round(self, front_size: int, step_count: int, *, is_stochastic: bool) -> None:
        """Finish the round with a front of `front_size` policies, and start exploring."""
        if front_size > self.max_front_size:
            self.max_front_size = front_size
            self.last_growth_step = step_count
        fraction = 1 - self._get_evaluation_fraction(step_count, is_stochastic=is_stochastic)
        self.round_index += 1
        self.is_exploring = True
        self.phase_end = step_count + int(self.compute_round_length(step_count) * fraction)

    def update_step_limit(self, episode: Episode, *, has_targets: bool) -> None:
        """Allow twice the longest complete episode, and half as much again until one completes."""
        if episode.is_complete:
            self.step_limit = max(self.step_limit, 2 * len(episode))
        elif not has_targets:
            self.step_limit += self.step_limit // 2

    def _get_evaluation_fraction(self, step_count: int, *, is_stochastic: bool) -> float:
        if not is_stochastic:
            return SCHEDULE_CONFIG.deterministic_evaluation_fraction
        if self.has_growing_rounds and self.is_stalled(step_count):
            return SCHEDULE_CONFIG.stalled_evaluation_fraction
        return SCHEDULE_CONFIG.stochastic_evaluation_fraction
