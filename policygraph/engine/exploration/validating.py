"""The explorer that gives part of the steps to validating the front's policies."""

import math
from collections.abc import Mapping
from typing import Any, cast

from policygraph.engine.estimation.estimator import FrontEstimator
from policygraph.engine.exploration.base import DONE, RESET, Explorer
from policygraph.engine.exploration.validation_phase import ValidationPhase
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.errors import SizeLimitError, UnboundedReturnError
from policygraph.mdp.transition_counts import TransitionCounts


class ValidatingExplorer(Explorer):
    """Alternates another explorer with validation phases, once the task is seen to be stochastic.

    A phase runs some of the front's policies in turn. Its samples are held out, and its returns go
    to the estimator. The last phase ends with the budget of `learn`, and earlier ones at
    geometrically spaced steps.

    Attributes:
        explorer: Selects the actions outside the phases. It reads transitions from the counts.
    """

    def __init__(
        self, explorer: Explorer, counts: TransitionCounts, estimator: FrontEstimator
    ) -> None:
        self.explorer = explorer
        self._counts = counts
        self._estimator = estimator
        self._config = estimator.validation_config
        self._step = 0
        self._budget_end = 0
        self._previous_phase_end = 0
        self._phase_end: int | None = None
        self._next_phase: tuple[float, int] | None = None
        self._phase: ValidationPhase | None = None
        self._copy_index = 0

    def begin_training(self, step_budget: int) -> None:
        self.explorer.begin_training(step_budget)
        self._step = round(sum(self._counts.visit_count))
        self._budget_end = self._step + step_budget
        self._next_phase = None
        if self._phase is not None:
            self._phase.abandon_episode()

    def select_action(self, state: int, episode_step: int) -> int:
        if not self._counts.is_stochastic:
            return self.explorer.select_action(state, episode_step)
        if self._phase_end is not None and (self._step >= self._phase_end or self._phase is None):
            self._end_phase()
            if episode_step:
                return RESET
        if self._phase is None and self._estimator.needs_validation:
            if self._next_phase is None:
                self._next_phase = self._schedule_phase()
            start_step, end_step = self._next_phase
            if self._step >= start_step:
                self._begin_phase(end_step)
        if self._phase is not None:
            action = self._phase.select_action(state, episode_step)
            if action != DONE:
                return action
            self._end_phase()
        return self.explorer.select_action(state, episode_step)

    def observe_transition(
        self,
        state: int,
        action: int,
        reward: list[float],
        next_state: int,
        terminated: bool,
        truncated: bool,
    ) -> None:
        self._step += 1
        if self._phase is not None:
            self._estimator.validated_position = self._counts.samples.end_position
            self._phase.observe_reward(reward, terminated, truncated)

    def observe_mask(self, state: int) -> None:
        self.explorer.observe_mask(state)

    def begin_batch(self, copy_count: int) -> None:
        self.explorer.begin_batch(copy_count)

    def switch_copy(self, copy_index: int) -> None:
        self._copy_index = copy_index
        self.explorer.switch_copy(copy_index)
        if self._phase is not None:
            self._phase.episodes.switch_copy(copy_index)

    def state_dict(self) -> dict[str, Any]:
        return self.explorer.state_dict() | {
            "phase_ends": [self._previous_phase_end, self._phase_end]
        }

    def load_state_dict(self, document: Mapping[str, Any]) -> None:
        self.explorer.load_state_dict(document)
        self._previous_phase_end, self._phase_end = document.get("phase_ends", (0, None))

    def _schedule_phase(self) -> tuple[float, int]:
        """Return the steps at which the next phase starts and ends."""
        config = self._config
        is_contradicted = self._estimator.was_contradicted
        fraction = config.contradicted_step_fraction if is_contradicted else config.step_fraction
        min_end = config.min_growth * self._previous_phase_end
        end = float(self._budget_end)
        # A phase that would get less than half of its steps waits for a later call.
        if end < min_end or end - self._step < fraction * end / 2:
            end = max(2 * self._previous_phase_end, self._step / (1 - fraction))
        else:
            min_end = max(min_end, self._step / (1 - fraction), config.min_phase_steps / fraction)
            while end / config.phase_spacing >= min_end:
                end /= config.phase_spacing
        return (1 - fraction) * end, math.ceil(end)

    def _begin_phase(self, end_step: int) -> None:
        self._phase_end = end_step
        try:
            front, model = self._estimator.begin_validation(is_draft=end_step < self._budget_end)
        except UnboundedReturnError, SizeLimitError:
            # The same error is raised when the front is read.
            self._end_phase()
            return
        policies = cast("list[GraphPolicy]", list(front))
        self._phase = ValidationPhase(
            policies, model, self._counts, self._estimator, end_step - self._step
        )
        self._phase.episodes.switch_copy(self._copy_index)

    def _end_phase(self) -> None:
        if self._phase is None and not self._estimator.records:
            self._estimator.release_model()
        else:
            self._estimator.end_validation()
        self._previous_phase_end = max(self._phase_end or 0, self._step)
        self._phase = None
        self._phase_end = None
        self._next_phase = None
