"""The default explorer of the tabular learners."""

import math
import random
from collections.abc import Mapping
from typing import Any

from policygraph.engine.exploration.balanced import BalancedWandering
from policygraph.engine.exploration.base import (
    DONE,
    RESET,
    ActionScript,
    EpisodeCursor,
    Explorer,
    PerCopyAttributes,
)
from policygraph.engine.exploration.config import ExplorationConfig
from policygraph.engine.exploration.go_explore import GoExplore
from policygraph.engine.exploration.on_policy import OnPolicySampler
from policygraph.engine.exploration.posterior_sampling import PosteriorSampler
from policygraph.engine.exploration.probes import ModelProber
from policygraph.engine.planner import Planner
from policygraph.envs.discretization import StateCoordinates
from policygraph.mdp.transition_counts import TransitionCounts


class LeastTriedExplorer(Explorer):
    """Alternates rounds of balanced wandering with on-policy sampling of the front.

    The rounds revisit actions that seemed dominated or deterministic. After each one, probes test
    the model's assumptions, and the front's policies run for as many steps as the round took. On a
    stochastic task, posterior sampling takes their place. If the first round does not end because
    the task is large, Go-Explore directs it.

    Args:
        counts: The model.
        planner: The planner over `counts`.
        rng: The source of randomness.
        has_continuous_observations: Whether observations contain floats.
        config: The constants.
    """

    def __init__(
        self,
        counts: TransitionCounts,
        planner: Planner,
        rng: random.Random,
        *,
        has_continuous_observations: bool = False,
        config: ExplorationConfig | None = None,
    ) -> None:
        self._counts = counts
        self._planner = planner
        self._rng = rng
        self._has_continuous_observations = has_continuous_observations
        self._config = config or ExplorationConfig()
        self._script: ActionScript | None = None
        self._copy_count = 1
        self._episodes = PerCopyAttributes(self, {"_script": None, "_round_index": 0})
        self._restart(target_visit_count=1)

    def begin_training(self, step_budget: int) -> None:
        # Scripts cannot be saved. Dropping them makes a loaded learner explore as this one does,
        # but for a few steps on a large model the new searches would be the main cost.
        if step_budget >= max(self._counts.state_count, self._config.min_restart_steps):
            self._restart(self._wandering.target_visit_count)

    def select_action(self, state: int, episode_step: int) -> int:
        cursor = self._cursor
        if not episode_step:
            self._begin_episode()
        while True:
            if self._script is not None:
                cursor.state = state
                cursor.step = episode_step
                action = next(self._script, DONE)
                if action != DONE:
                    return action
                self._script = None
            if self._round_index != self._wandering.round_index:
                self._script = self._run_between_rounds()
                continue
            action = self._wandering.select_action(
                state, episode_step, cursor.step_limit, self._can_reset
            )
            if action != DONE:
                return action
            if not self._counts.action_masks.get_allowed_actions(state):
                return RESET
            self._wandering.start_next_round()
            self._round_steps = sum(self._counts.visit_count) - self._round_start_step

    def observe_mask(self, state: int) -> None:
        self._wandering.invalidate_state(state)

    def begin_batch(self, copy_count: int) -> None:
        self._copy_count = copy_count
        self._wandering.begin_batch(copy_count)

    def switch_copy(self, copy_index: int) -> None:
        self._wandering.copy_index = copy_index
        self._episodes.switch_copy(copy_index)

    def state_dict(self) -> dict[str, Any]:
        return {"level": self._wandering.target_visit_count}

    def load_state_dict(self, document: Mapping[str, Any]) -> None:
        # The key is absent if the file was learned with another explorer.
        self._restart(target_visit_count=document.get("level", 1))

    def _restart(self, target_visit_count: int) -> None:
        """Rebuild all parts from the model."""
        counts = self._counts
        config = self._config
        coordinates = None
        if self._has_continuous_observations:
            coordinates = StateCoordinates(counts.state_action_index.states)
        self._cursor = EpisodeCursor()
        self._wandering = BalancedWandering(counts, self._rng, config)
        self._wandering.target_visit_count = target_visit_count
        self._prober = ModelProber(counts, self._cursor, config)
        self._sampler = OnPolicySampler(counts, self._planner, self._cursor, self._rng, config)
        self._posterior_sampler = PosteriorSampler(
            counts, self._planner, self._cursor, self._rng, config
        )
        self._go_explore = GoExplore(
            counts=counts,
            cursor=self._cursor,
            wandering=self._wandering,
            coordinates=coordinates,
            rng=self._rng,
            config=config,
        )
        self._round_start_step = sum(counts.visit_count)
        self._can_reset = False
        self._round_index = 0
        self._round_steps = 0.0
        self._episodes.clear()
        self._script = None
        if self._has_continuous_observations and not counts.state_action_count:
            self._script = self._prober.repeat_first_step()

    def _begin_episode(self) -> None:
        step_limit = self._cursor.step_limit = self._planner.episode_limit or math.inf
        # Until an episode has ended, only one long episode can reveal an undeclared time limit.
        self._can_reset = (
            step_limit < math.inf
            or self._counts.time_limit_estimator.has_ended
            or self._planner.task.continuing
        )
        if self._script is not None:
            return
        if self._prober.has_new_conflicts:
            self._script = self._prober.replay_conflicts()
        elif self._go_explore.is_due:
            self._script = self._go_explore.run_phase(lambda: self._prober.has_new_conflicts)

    def _run_between_rounds(self) -> ActionScript:
        """Run one copy's share of the probes and on-policy episodes that follow a round."""
        self._round_index = self._wandering.round_index
        total_steps = sum(self._counts.visit_count)
        if self._can_reset:
            yield from self._prober.sample_start_states(self._wandering.target_visit_count)
        yield from self._prober.probe_presumed_limit()
        yield from self._prober.retry_ambiguous_outcomes()
        if total_steps >= self._config.min_on_policy_steps:
            step_budget = int(self._round_steps / self._copy_count)
            if self._cursor.step_limit == math.inf and not self._planner.task.continuing:
                min_steps = min(int(total_steps) // 4, self._config.time_limit_probe_steps)
                probe_budget = max(step_budget // 2, min_steps // self._copy_count)
                step_budget -= yield from self._prober.probe_time_limit(probe_budget)
            if self._counts.is_stochastic:
                step_budget = int(step_budget * self._config.posterior_step_ratio)
                yield from self._posterior_sampler.run_episodes(step_budget, total_steps)
            else:
                yield from self._sampler.run_episodes(step_budget, total_steps)
        self._round_start_step = sum(self._counts.visit_count)
