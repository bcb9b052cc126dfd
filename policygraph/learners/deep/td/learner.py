"""The training loop that the TD learners share.

Episodes either explore or measure a frozen policy, and all of them fill the replay buffer. At
geometrically growing intervals the actor is frozen, and proposed to the race under several
conditions. A call of `learn` ends with a phase that only measures its last proposal.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch

from policygraph.envs.continuing import Continuing
from policygraph.envs.spaces import Env
from policygraph.envs.vector import EnvironmentCopies, create_views
from policygraph.learners.deep.common import serialization
from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.common.networks import Network, use_one_thread
from policygraph.learners.deep.common.rollouts import EpisodeRequest, EpisodeRunner, RunningEpisode
from policygraph.learners.deep.common.serialization import State
from policygraph.learners.deep.common.training import DivergenceError
from policygraph.learners.deep.td.actor import Actor, ActorInput, Decision
from policygraph.learners.deep.td.archive import ActorCandidate
from policygraph.learners.deep.td.base import TDLearnerBase
from policygraph.learners.deep.td.exploration import RepeatedRandomActions
from policygraph.learners.deep.td.networks import FeatureNetwork
from policygraph.learners.deep.td.observations import summarize_observations
from policygraph.learners.deep.td.replay import Transition
from policygraph.learners.deep.td.rollout import Rollout
from policygraph.learners.deep.td.schedule import SCHEDULE_CONFIG, count_effective_steps
from policygraph.learners.deep.td.traces import (
    create_trace,
    find_periodicity,
    measure_gain,
    measure_return,
)
from policygraph.utils.arrays import BoolArray, FloatArray

# Enough for the mean and standard deviation of each input to within 2%.
_REFIT_SAMPLE_SIZE = 4_096


class TDLearner[NetworksType: Network](TDLearnerBase[NetworksType]):
    """A deep TD learner, apart from its algorithm. A subclass implements the abstract methods.

    Attributes:
        random_actions: The source of exploratory actions of the episode that a hook serves.
        learning_rate_factors: The multiples of `TDSettings.learning_rate` at the start of a long
            call of `learn`, and at its final phase. Empirical.
        updates_per_iteration: The updates of `TDSettings.updates_per_step` that one call of
            `update_networks` stands for. Empirical.
    """

    learning_rate_factors: ClassVar[tuple[float, float]] = (1.0, 0.45)
    updates_per_iteration: ClassVar[int]
    random_actions: RepeatedRandomActions
    _backup: State | None = None
    _last_episode: Episode | None = None
    _single_env: Env | None = None

    @abstractmethod
    def update_networks(self, learning_rate: float) -> None:
        """Run one iteration of training on `buffer`. It may raise `DivergenceError`."""

    @abstractmethod
    def sample_condition(self) -> FloatArray:
        """Return the actor's first memory in an exploring episode."""

    @abstractmethod
    def explore(self, inputs: ActorInput) -> Decision:
        """Return the decision at one step of an exploring episode."""

    @abstractmethod
    def propose_conditions(self, actor: Actor, count: int) -> Sequence[FloatArray]:
        """Return about `count` conditions to measure the frozen `actor` under, the best first."""

    def rescale_values(self, factors: FloatArray) -> None:
        """Multiply what the networks predict in units of `return_scale`, which has just grown."""

    def select_prefix(self) -> Sequence[Any]:
        """Return encoded actions that the next exploring episode begins with; by default none."""
        return ()

    def begin_training(self, env: Env, steps: int) -> None:
        if not self.task.continuing:
            envs = create_views(env) if isinstance(env, EnvironmentCopies) else [env]
        elif isinstance(env, EnvironmentCopies):
            # The time limit inside a vector environment would cut the runs that measure a gain.
            self._single_env = env.make_single_env()
            envs = [Continuing(self._single_env)]
        else:
            envs = [Continuing(env)]
        self._is_interleaved = len(envs) > 1
        self._rollouts: list[Rollout] = []
        self._runner = EpisodeRunner(
            envs,
            observation_encoder=self.observation_encoder,
            action_encoder=self.action_encoder,
            validate_reward=self.reward_validator.validate,
            rng=self.rng,
            horizon=None if self.task.continuing else self.task.max_length,
        )
        self._requests = self._generate_requests()
        self._first_step = self.steps
        self._final_step = self.steps + steps
        self._is_long_call = steps >= SCHEDULE_CONFIG.min_call_fraction * self._final_step
        self._is_final_phase = False
        self._refinement_step = math.inf

    def end_training(self) -> None:
        if self._single_env is not None:
            self._single_env.close()
            self._single_env = None

    def run_steps(self, env: Env, steps: int) -> None:
        with use_one_thread(), torch.no_grad():
            for _ in range(steps):
                if self.is_interrupted:
                    return
                finished = self._runner.step(self._requests)
                self.steps += 1
                self._record_step(None if finished is None else finished[1])
                if not self._is_final_phase:
                    self._train()

    @property
    def _is_refining(self) -> bool:
        """Whether the remaining episodes only make the promises of the front more precise."""
        return self.is_stochastic and self.steps >= self._refinement_step

    def _generate_requests(self) -> Iterator[EpisodeRequest]:
        while True:
            candidate = self._select_candidate()
            self.random_actions = RepeatedRandomActions(self.action_encoder, self.rng)
            rollout = Rollout(self._decide, self.random_actions, candidate)
            self._rollouts.append(rollout)
            reset_seed = None
            if candidate is not None:
                is_refining = candidate.is_leading and self._is_refining
                is_held_out = candidate.is_validation_due or is_refining
                rollout.assignment = candidate.assign_episode(self.rng, is_held_out=is_held_out)
                rollout.memory = candidate.condition
                reset_seed = rollout.assignment.reset_seed
            elif self.has_networks:
                rollout.script = self.select_prefix()
            step_limit = self._select_step_limit(rollout)
            yield EpisodeRequest(step_limit, policy=rollout, owner=rollout, reset_seed=reset_seed)

    def _select_candidate(self) -> ActorCandidate | None:
        """Return the policy to measure in the next episode, or None to explore."""
        config = SCHEDULE_CONFIG
        archive = self.archive
        progress = self.progress
        fraction = self.settings.evaluation_fraction
        if not self.has_networks:
            return None
        final_phase_step = self._get_final_phase_step()
        if self.steps >= final_phase_step and not self._is_final_phase:
            self._is_final_phase = True
            step_count = self._final_step - self.steps
            self._refinement_step = self._final_step - config.refinement_fraction * step_count
            archive.queue.clear()
            self._propose(step_count)
        is_over_budget = progress.evaluation_step_count > fraction * self.steps
        if is_over_budget and not self._is_final_phase and not archive.is_first_promise_due:
            return None
        is_stale = self.steps >= config.stale_growth * progress.proposal_step
        if is_stale or self._is_refining:
            archive.queue = [candidate for candidate in archive.queue if candidate.episode_count]
        if not archive.queue:
            step_count = math.ceil(config.min_proposal_count * progress.mean_length)
            running = [rollout.candidate for rollout in self._rollouts if rollout.candidate]
            archive.plan_episodes(step_count, self.settings.max_policies, self.rng, running)
            self.invalidate_front()
            is_due = self.steps >= config.proposal_growth * progress.proposal_step
            if is_due and config.proposal_growth * self.steps < final_phase_step:
                self._propose(fraction * (config.proposal_growth - 1) * self.steps)
            elif self._is_final_phase and not self.is_stochastic:
                # Further episodes of the same policies would tell little.
                self._propose(self._final_step - self.steps)
        return archive.queue.pop() if archive.queue else None

    def _get_final_phase_step(self) -> float:
        if not self._is_long_call:
            return math.inf
        config = SCHEDULE_CONFIG
        racing = self.archive.context.config
        length = self.progress.expected_length
        policy_cost = config.episodes_per_proposal * length
        if self.is_stochastic:
            policy_cost = max(policy_cost, racing.admission_step_count)
        call_limit = config.final_fraction * (self._final_step - self._first_step)
        return self._final_step - min(config.max_proposal_count * policy_cost, call_limit)

    def _propose(self, step_count: float) -> None:
        actor = self.get_actor().copy_frozen()
        conditions = self.propose_conditions(actor, self.progress.count_proposals(step_count))
        self.archive.add_candidates(actor, conditions, len(self.objectives))
        self.progress.proposal_step = self.steps
        self.progress.divergence_count = 0
        weights = serialization.dump_weights(self.networks)
        self._backup = {key: array.copy() for key, array in weights.items()}

    def _select_step_limit(self, rollout: Rollout) -> int:
        config = SCHEDULE_CONFIG
        is_measured = rollout.candidate is not None
        if self.task.continuing:
            exploring_length = self.task.max_length or config.continuing_run_length
            return self.settings.run_length if is_measured else exploring_length
        limit: float = self.task.max_length or self.task.time_limit or math.inf
        if limit == math.inf and not (is_measured and self.task.gamma < 1):
            limit = max(config.min_step_limit, config.step_limit_fraction * self.steps)
        if not is_measured:
            cutoff = self.rng.uniform(*config.exploring_cutoffs)
        elif self.is_stochastic:
            cutoff = config.stochastic_cutoff
        else:
            cutoff = config.deterministic_cutoff
        return int(min(limit, len(rollout.script) + count_effective_steps(self.task.gamma, cutoff)))

    def _decide(self, rollout: Rollout, running: RunningEpisode) -> Decision:
        step = len(running.rewards)
        mask = running.action_mask
        self.random_actions = rollout.random_actions
        if rollout.memory is None:
            if step < len(rollout.script) and (mask is None or mask[rollout.script[step]]):
                return Decision(rollout.script[step], np.zeros(0))
            if not self.has_networks:
                return Decision(self.random_actions.select_action(1.0, mask), np.zeros(0))
            rollout.memory = self.sample_condition()
        reward = np.array(running.rewards[-1], float) if step else None
        inputs = ActorInput(running.observations[-1], rollout.memory, step, reward, mask)
        candidate = rollout.candidate
        decide = self.explore if candidate is None else candidate.policy.decide
        with torch.inference_mode():
            decision = decide(inputs)
        rollout.input_memory = rollout.memory
        rollout.memory = decision.memory
        return decision

    def _record_step(self, episode: Episode | None) -> None:
        running = self._runner.last_stepped
        rollout: Rollout = running.request.owner
        length = len(running.rewards)
        reward = np.array(running.rewards[-1], float)
        terminated = episode is not None and self._record_ending(episode, running.action_mask)
        # The runner reads no mask after a last step, and a masked action has no learned value.
        is_mask_unknown = episode is not None and running.action_mask is not None
        if terminated or not is_mask_unknown or length == 1:
            transition = Transition(
                observation=running.observations[-2],
                action=running.actions[-1],
                reward=reward,
                next_observation=running.observations[-1],
                terminated=terminated,
                step=length - 1,
                next_mask=running.action_mask if episode is None else None,
                memory=rollout.input_memory,
            )
            rollout.pending_transitions.append(transition)
        # The buffer keeps the steps of an episode in consecutive rows.
        if episode is not None or not self._is_interleaved:
            for transition in rollout.pending_transitions:
                self.buffer.add(transition)
            rollout.pending_transitions.clear()
        discount = self.discount
        if self.task.continuing:
            discount = SCHEDULE_CONFIG.continuing_scale_discount
        rollout.scaling_return = discount * rollout.scaling_return + reward
        self.max_return = np.maximum(self.max_return, np.abs(rollout.scaling_return))
        # If a final phase counted against the budget, the next calls would measure nothing.
        if rollout.candidate is not None and not self._is_final_phase:
            self.progress.evaluation_step_count += 1
        if episode is None and self._is_cycling(rollout, running):
            running.request.step_limit = length + 1
        if episode is not None:
            summaries = summarize_observations(self.observation_encoder, episode.observations)
            self._rollouts.remove(rollout)
            is_cut = length == running.request.step_limit
            self._record_episode(replace(episode, observations=summaries), rollout, is_cut=is_cut)

    def _record_ending(self, episode: Episode, last_mask: BoolArray | None) -> bool:
        """Record the length of `episode`, and return whether no value follows its last step."""
        task = self.task
        estimator = self.time_limit_estimator
        length = len(episode)
        is_interrupted = episode.truncated and (
            length < task.time_limit if task.time_limit else estimator.is_interruption(length)
        )
        is_dead_end = last_mask is not None and not last_mask.any()
        is_clock_expired = length == self.horizon and self.buffer.has_clock(length)
        if length == task.max_length and not task.continuing:
            # No policy acts after this step, but without a clock the state recurs at earlier ones.
            return episode.terminated or is_clock_expired
        if not task.continuing:
            estimator.record_episode_end(length, episode.terminated, episode.truncated)
        return episode.terminated or is_interrupted or is_dead_end or is_clock_expired

    def _is_cycling(self, rollout: Rollout, running: RunningEpisode) -> bool:
        """Return whether a run that only ranks a policy has already shown its gain."""
        if not self.task.continuing or len(running.rewards) % SCHEDULE_CONFIG.cycle_check_interval:
            return False
        if self.is_stochastic or rollout.assignment is None or rollout.assignment.is_held_out:
            return False
        run = Episode(
            summarize_observations(self.observation_encoder, np.array(running.observations)),
            actions=np.array(running.actions),
            rewards=np.array(running.rewards),
            terminated=False,
            truncated=False,
        )
        return find_periodicity(run) is not None

    def _record_episode(self, episode: Episode, rollout: Rollout, *, is_cut: bool) -> None:
        candidate = rollout.candidate
        trace = None if candidate is None else candidate.trace
        references = filter(None, [self._last_episode, None if trace is None else trace.episode])
        self.archive.is_stochastic = self.is_stochastic or any(map(episode.contradicts, references))
        self._last_episode = episode
        self.invalidate_front()
        self.progress.record_length(len(episode), is_measured=candidate is not None)
        if candidate is None or rollout.assignment is None:
            return
        task = self.task
        if not (episode.is_complete or (is_cut and (task.continuing or task.gamma < 1))):
            candidate.is_nonterminating = True
            return
        value = measure_gain(episode) if task.continuing else measure_return(episode, task.gamma)
        candidate.record_return(rollout.assignment, value, len(episode))
        if candidate.is_more_typical(value):
            make_state_key = self.observation_encoder.make_state_key
            trace = create_trace(
                episode, value, rollout.labels, make_state_key, continuing=task.continuing
            )
            self.archive.set_trace(candidate, trace)
        self.archive.requeue(candidate)

    def _train(self) -> None:
        config = SCHEDULE_CONFIG
        progress = self.progress
        if self.steps < config.warm_up_steps or not len(self.buffer):
            return
        if not self.has_networks:
            self.initialize_networks(self.rng)
            progress.proposal_step = self.steps
        is_rescaled = (self.max_return > 2 * self.return_scale).any()
        next_refit_step = config.refit_growth * progress.refit_step
        if is_rescaled or next_refit_step <= min(self.steps, config.last_refit_step):
            self._refit()
        update_rate = self.settings.updates_per_step
        is_early = self.steps <= config.early_update_count
        progress.pending_updates += max(update_rate, 1) if is_early else update_rate
        while progress.pending_updates > 0:
            progress.pending_updates -= self.updates_per_iteration
            try:
                with torch.enable_grad():
                    self.update_networks(self._get_learning_rate())
            except DivergenceError:
                if not self._recover():
                    raise
                return

    def _get_learning_rate(self) -> float:
        """Return Adam's step size, which falls linearly until the final phase."""
        elapsed = (self.steps - self._first_step) / (
            self._get_final_phase_step() - self._first_step
        )
        initial_factor, final_factor = self.learning_rate_factors
        factor = initial_factor + (final_factor - initial_factor) * min(elapsed, 1)
        return self.settings.learning_rate * self.progress.learning_rate_scale * factor

    def _refit(self) -> None:
        """Fit the standardization of the observations, and the scale of the returns."""
        self.progress.refit_step = self.steps
        for module in self.networks.modules():
            if isinstance(module, FeatureNetwork) and module.extractor is None:
                stride = 1 + len(self.buffer) // _REFIT_SAMPLE_SIZE
                module.fit(module.to_tensor(self.buffer.get_column("observation")[::stride]))
        factors = np.ones_like(self.max_return)
        np.divide(self.return_scale, self.max_return, out=factors, where=self.return_scale > 0)
        self.return_scale = self.max_return
        self.rescale_values(factors)

    def _recover(self) -> bool:
        """Lower the learning rate, and restore the last proposal's weights or else start anew.

        Returns:
            Whether to continue, which is False after too many divergences.
        """
        progress = self.progress
        progress.learning_rate_scale *= SCHEDULE_CONFIG.learning_rate_backoff
        progress.divergence_count += 1
        self.initialize_networks(self.rng)
        if self._backup is not None:
            serialization.restore_weights(self.networks, self._backup)
            self._backup = None
        self._refit()
        return progress.divergence_count % SCHEDULE_CONFIG.max_divergence_count != 0
