"""The explorer for aggregated states: count-bonus exploration alternates with policy racing."""

import math
import random
from dataclasses import dataclass

import numpy as np

from policygraph.engine.candidate_policies import propose_policies
from policygraph.engine.evaluation.candidate import EpisodeAssignment
from policygraph.engine.evaluation.staged_race import StagedRace
from policygraph.engine.evaluation.table_candidate import Rollout, TableCandidate
from policygraph.engine.exploration.base import (
    RESET,
    ActionScript,
    EpisodeCursor,
    Explorer,
    PerCopyAttributes,
)
from policygraph.engine.exploration.count_bonus import CountBonusExplorer
from policygraph.engine.planner import Planner
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.utils.tolerances import FLOAT32_RTOL


@dataclass(frozen=True)
class RacingScheduleConfig:
    """How `ExploreAndRaceExplorer` divides its budget. All values are empirical.

    Attributes:
        phase_ends: The fractions of the budget at which a phase ends. Doubling phases give an early
            front and leave half of the budget to the last one.
        min_phase_episodes: A phase that ends within this many episodes is merged into the next.
        default_episode_length: The episode length assumed for that if there is no time limit.
        exploration_fraction: The fraction of a phase that explores; the rest races.
        validation_fraction: The fraction of the race that is held out for the promises.
        admission_fraction: No new candidate is tried once admitting the current leaders would take
            this fraction of the phase's remaining steps.
        screening_fraction: The most of the selection stage that goes to all candidates alike.
        batches_per_phase: The candidates are ranked at least this often in a phase.
        max_proposals: The most policies proposed in a phase.
        initial_step_limit: With no known time limit, exploration resets after this many steps, and
            doubles the number each time.
        max_rollout_steps: The length of a rollout with no horizon and no discount.
        burn_in_fraction: The initial fraction of a continuing rollout that its mean excludes.
    """

    phase_ends: tuple[float, ...] = (1 / 8, 1 / 4, 1 / 2, 1)
    min_phase_episodes: int = 20
    default_episode_length: int = 50
    exploration_fraction: float = 0.5
    validation_fraction: float = 0.5
    admission_fraction: float = 0.6
    screening_fraction: float = 0.25
    batches_per_phase: int = 16
    max_proposals: int = 128
    initial_step_limit: int = 250
    max_rollout_steps: int = 1_000
    burn_in_fraction: float = 0.25


class ExploreAndRaceExplorer(Explorer):
    """In each phase: explores, proposes policies from the model, and races them.

    Args:
        counts: The model.
        planner: Gives the task, its horizon and the settings for proposing policies.
        race: Receives the rollouts.
        rng: The source of randomness.
        config: The constants.
    """

    def __init__(
        self,
        counts: TransitionCounts,
        planner: Planner,
        race: StagedRace[TableCandidate],
        rng: random.Random,
        config: RacingScheduleConfig | None = None,
    ) -> None:
        self._counts = counts
        self._planner = planner
        self._race = race
        self._rng = rng
        self._config = config or RacingScheduleConfig()
        self._count_bonus = CountBonusExplorer(counts, rng)
        self._cursor = EpisodeCursor()
        self._rollout_steps: list[tuple[int, int, int, bool]] = []
        self._rollout_rewards: list[list[float]] = []
        self.begin_training(0)

    @property
    def horizon(self) -> int | None:
        """The step at which a policy's episode ends at the latest; None in a continuing task."""
        return None if self._planner.task.continuing else self._planner.horizon

    @property
    def remaining_steps(self) -> int:
        """The unused part of the budget."""
        return self._step_budget - self._step_count

    def begin_training(self, step_budget: int) -> None:
        self._step_budget = step_budget
        self._step_count = 0
        self._evaluation: tuple[TableCandidate, EpisodeAssignment] | None = None
        self._reset_seed: int | None = None
        self._running_count = 0
        self._episodes = PerCopyAttributes(
            self, dict.fromkeys(["_evaluation", "_rollout_steps", "_rollout_rewards"])
        )
        if step_budget >= self._counts.state_count:
            # Its plan is not saved, so a loaded learner explores the same only if both start anew.
            # For a shorter budget, planning again would be the main cost.
            self._count_bonus = CountBonusExplorer(self._counts, self._rng)
        self._script = self._run_phases()

    def select_action(self, state: int, episode_step: int) -> int:
        self._cursor.state = state
        self._cursor.step = episode_step
        if self._evaluation is not None:
            candidate, _ = self._evaluation
            allowed_actions = self._counts.action_masks.get_allowed_actions(state)
            if allowed_actions:
                key = self._counts.state_action_index.states.keys[state]
                remaining_steps = (self.horizon or math.inf) - len(self._rollout_steps)
                return candidate.policy.select_action(key, remaining_steps, allowed_actions)
            candidate.is_nonterminating = True
            self._end_rollout()
        return next(self._script)

    def switch_copy(self, copy_index: int) -> None:
        self._episodes.switch_copy(copy_index)

    def take_reset_seed(self) -> int | None:
        seed = self._reset_seed
        self._reset_seed = None
        return seed

    def observe_transition(
        self,
        state: int,
        action: int,
        reward: list[float],
        next_state: int,
        terminated: bool,
        truncated: bool,
    ) -> None:
        self._step_count += 1
        if self._evaluation is None:
            return
        steps = self._rollout_steps
        if steps:
            # In a continuing task, a terminating step leads to the state after the reset.
            previous_state, previous_action, _, _ = steps[-1]
            steps[-1] = previous_state, previous_action, state, False
        is_terminal = terminated and not self._planner.task.continuing
        steps.append((state, action, next_state, is_terminal))
        self._rollout_rewards.append(list(reward))
        horizon = self.horizon
        is_complete = truncated or is_terminal or len(steps) == horizon
        if is_complete or len(steps) >= (horizon or self._compute_rollout_limit()):
            self._finish_rollout(*self._evaluation, is_complete=is_complete)

    def _run_phases(self) -> ActionScript:
        config = self._config
        for fraction in config.phase_ends:
            end_step = math.ceil(fraction * self._step_budget)
            episode_length = self._planner.episode_limit or config.default_episode_length
            if fraction < 1 and end_step < config.min_phase_episodes * episode_length:
                continue
            exploration_steps = config.exploration_fraction * (end_step - self._step_count)
            yield from self._explore(self._step_count + exploration_steps)
            rng = np.random.default_rng(self._rng.getrandbits(64))
            validation_steps = int(config.validation_fraction * (end_step - self._step_count))
            yield from self._run_new_policies(end_step, rng)
            yield from self._await_rollouts()
            yield from self._run_screening(end_step - validation_steps, rng)
            yield from self._await_rollouts()
            yield from self._run_selection(end_step - validation_steps, rng)
            yield from self._await_rollouts()
            yield from self._run_validation(end_step, rng)
            # Exploration must not continue a random stream that the candidates share.
            yield from self._reset(self._rng.getrandbits(32))
        yield from self._explore(math.inf)

    def _explore(self, end_step: float) -> ActionScript:
        cursor = self._cursor
        # Resets escape absorbing regions, and longer episodes still reveal an undeclared limit.
        step_limit = self._config.initial_step_limit
        while self._step_count < end_step:
            if cursor.step >= step_limit and self._planner.episode_limit is None:
                step_limit *= 2
                yield RESET
            else:
                yield self._count_bonus.select_action(cursor.state, cursor.step)

    def _await_rollouts(self) -> ActionScript:
        """Explore until the rollouts in the other copies of a vector environment have ended."""
        while self._running_count:
            yield self._count_bonus.select_action(self._cursor.state, self._cursor.step)

    def _run_new_policies(self, end_step: int, rng: np.random.Generator) -> ActionScript:
        """Run each newly proposed policy once, while the leaders can still be admitted."""
        race = self._race
        lengths = [candidate.mean_length for candidate in race.candidates]
        mean_length = np.mean(lengths or [self._step_count / self._counts.start_sample_count + 1])
        steps_per_policy = mean_length * 2 * race.config.min_sample_size
        affordable_count = (end_step - self._step_count) / steps_per_policy
        max_count = int(np.clip(affordable_count, 2, self._config.max_proposals))
        known_tables = {candidate.policy.actions.tobytes() for candidate in race.candidates}
        for policy in propose_policies(self._planner, max_count):
            step_allowance = self._config.admission_fraction * (end_step - self._step_count)
            if race.estimate_required_steps() > step_allowance:
                break
            if policy.actions.tobytes() not in known_tables:
                known_tables.add(policy.actions.tobytes())
                yield from self._run_rollout(TableCandidate(policy, race.context), end_step, rng)

    def _run_screening(self, end_step: int, rng: np.random.Generator) -> ActionScript:
        step_count = self._config.screening_fraction * (end_step - self._step_count)
        for candidate in self._race.plan_screening(step_count):
            yield from self._run_rollout(candidate, end_step, rng)

    def _run_selection(self, end_step: int, rng: np.random.Generator) -> ActionScript:
        batch_steps = math.ceil((end_step - self._step_count) / self._config.batches_per_phase)
        while self._step_count < end_step:
            candidates = self._race.plan_selection(batch_steps, rng)
            if not candidates:
                break
            for candidate in candidates:
                yield from self._run_rollout(candidate, end_step, rng)

    def _run_validation(self, end_step: int, rng: np.random.Generator) -> ActionScript:
        finalists = self._race.select_finalists(end_step - self._step_count)
        while True:
            candidates = self._race.plan_validation(finalists)
            if not candidates or self._step_count >= end_step:
                break
            for candidate in candidates:
                yield from self._run_rollout(candidate, end_step, rng, is_held_out=True)

    def _reset(self, seed: int) -> ActionScript:
        self._reset_seed = seed
        yield RESET

    def _run_rollout(
        self,
        candidate: TableCandidate,
        end_step: int,
        rng: np.random.Generator,
        *,
        is_held_out: bool = False,
    ) -> ActionScript:
        """Run the candidate's policy from a reset, unless the phase is over.

        The rollout may outlast the phase, since discarding it would favor short episodes.
        """
        if self._step_count >= end_step:
            return
        assignment = candidate.assign_episode(rng, is_held_out=is_held_out)
        self._evaluation = (candidate, assignment)
        self._rollout_steps = []
        self._rollout_rewards = []
        self._running_count += 1
        # `select_action` runs it, while another copy of a vector environment resumes the script.
        yield from self._reset(assignment.reset_seed)

    def _end_rollout(self) -> None:
        self._evaluation = None
        self._running_count -= 1
        self._race.mark_changed()

    def _finish_rollout(
        self, candidate: TableCandidate, assignment: EpisodeAssignment, *, is_complete: bool
    ) -> None:
        self._end_rollout()
        task = self._planner.task
        rewards = np.array(self._rollout_rewards, float)
        if task.continuing:
            episode_return = rewards[int(self._config.burn_in_fraction * len(rewards)) :].mean(0)
        elif is_complete or task.gamma < 1:
            episode_return = task.gamma ** np.arange(len(rewards)) @ rewards
        else:
            # An undiscounted episode that does not end has no return.
            candidate.is_nonterminating = True
            return
        if not candidate.episode_count:
            self._race.candidates.append(candidate)
        rollout = Rollout(np.array(self._rollout_steps), rewards, episode_return)
        candidate.record_rollout(assignment, rollout)

    def _compute_rollout_limit(self) -> int:
        """Return the length of a rollout with no horizon. A discounted tail is then negligible."""
        gamma = self._planner.task.gamma
        if gamma < 1:
            return math.ceil(math.log(FLOAT32_RTOL * (1 - gamma), gamma))
        return self._config.max_rollout_steps
