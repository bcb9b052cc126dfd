"""When a TD learner updates its networks, proposes policies and measures them."""

import math
from dataclasses import dataclass

from policygraph.learners.deep.common.serialization import State


@dataclass(frozen=True)
class ScheduleConfig:
    """Constants of the training loop. All are empirical.

    Attributes:
        warm_up_steps: The random steps before the networks are created.
        early_update_count: Each of this many first steps gets an update, so that a small task is
            solved in few steps.
        refit_growth: Scales and standardization are refitted when the steps grow by this factor.
        last_refit_step: After this step, only a doubled return causes a refit, since each one
            disturbs what the networks have learned.
        proposal_growth: The least factor by which the steps grow between two proposals.
        stale_growth: At this factor, proposed policies that have not run yet are dropped.
        min_proposal_count: The fewest policies in a proposal; `max_proposal_count` is the most.
        episodes_per_proposal: The mean episodes that a proposed policy is expected to need.
        final_fraction: The most of a call of `learn` that only measures its last proposal.
        refinement_fraction: On a stochastic task, this last part of it starts no new policy, and
            holds out every episode of the front.
        min_call_fraction: A call with a smaller part of all steps has no such final phase.
        min_step_limit: With no time limit, an episode is abandoned after this many steps, or after
            `step_limit_fraction` of all steps so far if that is more.
        exploring_cutoffs: After its prefix, an exploring episode stops when its discount weight
            falls below a random number in this range.
        stochastic_cutoff: The same for a measured episode of a stochastic task.
        deterministic_cutoff: The same on a deterministic task, where values are exact.
        continuing_run_length: The default steps between resets while a continuing task explores.
        cycle_check_interval: The steps between checks for a cycle, which ends a run early.
        continuing_discount: The training discount of a continuing task. It is just below 1 so that
            values stay bounded if the states do not all communicate.
        continuing_scale_discount: The discount of the returns that scale a continuing task.
        learning_rate_backoff: Multiplies the learning rate after each divergence.
        max_divergence_count: This many divergences with no proposal between them raise an error.
    """

    warm_up_steps: int = 24
    early_update_count: int = 1_000
    refit_growth: float = 1.1
    last_refit_step: int = 30_000
    proposal_growth: float = 1.25
    stale_growth: float = 1.5
    min_proposal_count: int = 8
    max_proposal_count: int = 64
    episodes_per_proposal: float = 3.0
    final_fraction: float = 0.25
    refinement_fraction: float = 0.3
    min_call_fraction: float = 0.2
    min_step_limit: int = 200
    step_limit_fraction: float = 0.05
    exploring_cutoffs: tuple[float, float] = (0.01, 0.4)
    stochastic_cutoff: float = 1e-3
    deterministic_cutoff: float = 1e-10
    continuing_run_length: int = 100
    cycle_check_interval: int = 36
    continuing_discount: float = 0.999
    continuing_scale_discount: float = 0.9
    learning_rate_backoff: float = 0.25
    max_divergence_count: int = 8


SCHEDULE_CONFIG = ScheduleConfig()


@dataclass
class Progress:
    """The counters of the training loop.

    Attributes:
        evaluation_step_count: The steps in measured episodes, apart from final phases.
        proposal_step: The step of the last proposal; `refit_step` is that of the last refit.
        pending_updates: The updates that are due; negative after an iteration has run ahead.
        mean_length: A moving average of the length of measured episodes; `mean_exploring_length`
            is that of the others.
        learning_rate_scale: The product of the backoffs after divergences.
        divergence_count: The divergences since the last proposal.
    """

    evaluation_step_count: int = 0
    proposal_step: int = 0
    refit_step: int = 0
    pending_updates: float = 0.0
    mean_length: float = 0.0
    mean_exploring_length: float = 0.0
    learning_rate_scale: float = 1.0
    divergence_count: int = 0

    @property
    def expected_length(self) -> float:
        """The length to budget for a new policy's episode; infinite until one is measured.

        The policies that were measured lately may be the shortest ones.
        """
        return max(self.mean_length or math.inf, self.mean_exploring_length)

    def record_length(self, length: int, *, is_measured: bool) -> None:
        """Update one of the moving averages, which span about one proposal."""
        mean = self.mean_length if is_measured else self.mean_exploring_length
        mean += (length - mean) / (SCHEDULE_CONFIG.min_proposal_count if mean else 1)
        if is_measured:
            self.mean_length = mean
        else:
            self.mean_exploring_length = mean

    def count_proposals(self, step_count: float) -> int:
        """Return the number of policies that `step_count` steps can race."""
        config = SCHEDULE_CONFIG
        cost = config.episodes_per_proposal * (self.mean_length or math.inf)
        return int(
            min(max(step_count / cost, config.min_proposal_count), config.max_proposal_count)
        )

    def state_dict(self) -> State:
        """Return the counters as JSON data."""
        return {
            "evaluation_step_count": self.evaluation_step_count,
            "proposal_step": self.proposal_step,
            "refit_step": self.refit_step,
            "pending_updates": self.pending_updates,
            "mean_length": self.mean_length,
            "mean_exploring_length": self.mean_exploring_length,
            "learning_rate_scale": self.learning_rate_scale,
            "divergence_count": self.divergence_count,
        }


def count_effective_steps(gamma: float, cutoff: float) -> float:
    """Return the steps after which the discount weight is below `cutoff`; infinite at gamma 1."""
    return math.inf if gamma == 1 else math.ceil(math.log(cutoff, gamma))
