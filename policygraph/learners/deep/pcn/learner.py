"""Pareto Conditioned Networks (Reymond, Bargiacchi and Nowé, 2022), with a measured front.

`PCN.generate_episodes` is the training loop. Under `DeepSettings.paper()` it is the published
algorithm: each departure is a branch on one setting.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from policygraph.envs.spaces import Env
from policygraph.learners.deep.common import networks
from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.common.rollouts import EpisodeRequest
from policygraph.learners.deep.common.training import GuardedAdam
from policygraph.learners.deep.pcn.actor import Actor, StateEncoder
from policygraph.learners.deep.pcn.archive import is_attempt_due
from policygraph.learners.deep.pcn.base import CommandLearner
from policygraph.learners.deep.pcn.candidates import CommandCandidate, Evaluation
from policygraph.learners.deep.pcn.config import EXPLORATION_CONFIG, TRAINING_CONFIG
from policygraph.learners.deep.pcn.exploration import sample_optimistic_command
from policygraph.learners.deep.pcn.hindsight import HindsightDataset, train_policy
from policygraph.learners.deep.pcn.network import CommandNetwork
from policygraph.learners.deep.pcn.target_buffer import Target


class PCN(CommandLearner):
    """One network that reaches the return it is commanded to, trained on its own best episodes.

    The front holds what the greedy policies returned when they were evaluated, and those episodes
    count as steps. PCN ranks episodes by their returns, so on a stochastic task it aims at
    unlikely ones; `WAEPCN` does not.

    Args:
        env: The environment. Observations and actions may be discrete or continuous.
        objectives: Names for the rewards, used in every output.
        seed: Seeds the networks, exploration and the environment.
        max_length: The most steps of an episode, if the time limit is longer or absent.
        gamma: The discount factor of commands and values, in (0, 1].
        copies: How many copies of the environment to step, with one forward pass for all.
        device: The device of the networks, such as `"cuda"`.
        settings: Sizes, and the published method as `DeepSettings.paper()`.

    Raises:
        InputError: An argument is invalid, or a space is unsupported.

    Example:
        >>> import mo_gymnasium as mo_gym
        >>> learner = PCN(mo_gym.make("deep-sea-treasure-concave-v0"), seed=0).learn(2_000)
        >>> learner.front()[0].value
        array([ 1., -1.])
    """

    def begin_training(self, env: Env, steps: int) -> None:
        self._runner = self.create_runner(env)
        self._requests = self.generate_episodes()

    def run_steps(self, env: Env, steps: int) -> None:
        last_step = self.steps + steps
        with networks.use_one_thread():
            while self.steps < last_step and not self.is_interrupted:
                finished = self._runner.step(self._requests)
                self.steps += 1
                if finished is not None:
                    request, episode = finished
                    self.record_episode(request, self.classify_ending(episode))

    def __getstate__(self) -> dict[str, object]:
        # A generator cannot be copied, and each call of `learn` starts a new one.
        return {name: value for name, value in vars(self).items() if name != "_requests"}

    def generate_episodes(self) -> Iterator[EpisodeRequest]:
        """Run the training loop, yielding each episode for `run_steps` to run and record.

        The position in the loop is kept in `schedule`, so a new generator resumes from it.
        """
        schedule = self.schedule
        while self.steps < self.settings.warm_up:
            yield self._request_random_episode()
        while True:
            if schedule.is_exploring:
                # Collect episodes under optimistic commands.
                while self.steps < schedule.phase_end or not self.buffer.nondominated_targets:
                    yield self._request_exploration()

                # Keep the best episodes, and train the network to reproduce them.
                self.rank_targets()
                self.actor, targets = self._train_network()
                self.archive.new_candidates = self.create_candidates(targets, self.actor)
                schedule.start_evaluation(
                    self.archive.new_candidates, self.steps, is_stochastic=self.is_stochastic
                )

            # Command the non-dominated returns, and run the network greedily.
            while schedule.pending_evaluations or self._plan_evaluations():
                yield self._request_evaluation(schedule.pending_evaluations.pop())

            self.update_estimates(self.archive.list_rivals())
            front_size = self.archive.finish_round(self.buffer.targets)
            schedule.start_next_round(front_size, self.steps, is_stochastic=self.is_stochastic)
            self.invalidate_front()

    def record_episode(self, request: EpisodeRequest, episode: Episode) -> None:
        """Add a finished episode to the buffer and, if it evaluated a policy, to its statistics."""
        if not self.is_stochastic and self._shows_randomness(request, episode):
            self.archive.is_stochastic = True
            self.invalidate_front()
        self.schedule.update_step_limit(episode, has_targets=bool(self.buffer.nondominated_targets))
        self.cells.add_episode(episode)
        new_target = None
        if episode.is_complete:
            self.archive.race_context.record_rewards(episode.rewards)
            self.archive.race_context.record_return(episode.discounted_return)
            new_target = self.buffer.add_episode(episode, self._count_stochastic_steps)
        if request.owner is not None:
            candidate, assignment = request.owner
            candidate.record_episode(assignment, episode)
            self.invalidate_front()
            if new_target is not None and self.settings.archive and not self.is_stochastic:
                new_target.candidate = candidate

    def rank_targets(self) -> None:
        """Find the non-dominated targets, and prune the buffer to its capacity."""
        self.buffer.rank_and_prune(
            self._count_stochastic_steps,
            capacity=self.settings.buffer_size,
            max_nondominated_count=self.settings.max_policies,
        )

    def prepare_state_encoder(self) -> StateEncoder | None:
        """Return the encoder that the network sees states through in this round. PCN has none."""
        return None

    def create_candidates(self, targets: Sequence[Target], actor: Actor) -> list[CommandCandidate]:
        """Return the policies to evaluate in this round: `actor` under each target's command."""
        round_index = self.schedule.round_index
        return [self.archive.create_candidate(target, actor, round_index) for target in targets]

    def update_estimates(self, candidates: Sequence[CommandCandidate]) -> None:
        """Update model-based values at the end of a round. PCN's come from episodes alone."""

    def _request_random_episode(self) -> EpisodeRequest:
        step_limit = self.get_step_limit()
        return EpisodeRequest(step_limit, self.action_encoder.sample(self.rng, step_limit))

    def _request_exploration(self) -> EpisodeRequest:
        targets = self.buffer.nondominated_targets
        if self.settings.exploration == "branching":
            return self.explorer.propose_episode(
                targets, self.actor, self.get_step_limit(), is_stochastic=self.is_stochastic
            )
        if not targets or self.actor is None:
            return self._request_random_episode()
        target = targets[self.rng.integers(len(targets))]
        if not self.pending_commands:
            command = sample_optimistic_command(target, targets, self.rng)
            self.pending_commands = [command] * EXPLORATION_CONFIG.episodes_per_command
        command = self.pending_commands.pop()
        return EpisodeRequest(self.get_step_limit(), policy=self.actor, context=command)

    def _train_network(self) -> tuple[Actor, list[Target]]:
        """Return a frozen copy of the trained network, and the targets to evaluate it on."""
        settings = self.settings
        encoder = self.prepare_state_encoder()
        best = self.buffer.nondominated_targets
        dominated = [target for target in self.buffer.targets if target not in best]
        pending = best
        dominated_weight = 1.0
        if settings.archive:
            pending = [t for t in best if self.archive.needs_candidate(t, encoder, self.mask_cache)]
            # A policy leaves its episode only on a stochastic task, where others show how to go on.
            dominated = dominated if self.is_stochastic else []
            ratio = len(best) / max(len(dominated), 1)
            dominated_weight = min(1, ratio / TRAINING_CONFIG.dominated_weight_divisor)
        targets = best + dominated

        network, optimizer = self._prepare_network(encoder)
        dataset = HindsightDataset(
            Actor(network, self.action_encoder, encoder),
            targets,
            np.repeat([1, dominated_weight], [len(best), len(dominated)]),
            resolve_conflicts=settings.archive,
        )
        is_reproduced = train_policy(
            dataset,
            optimizer,
            self.rng,
            update_count=self.schedule.count_updates(self.steps),
            batch_size=settings.batch_size,
            learning_rate=settings.learning_rate,
            is_required=np.array([t in pending for t in targets]) if settings.archive else None,
            permute_states=settings.archive and self.is_stochastic and not self.cells.is_exact,
        )
        if settings.archive:
            reproduced = {targets[index] for index in np.flatnonzero(is_reproduced)}
            pending = self._select_due_targets(pending, reproduced)
        return Actor(network.copy_frozen(), self.action_encoder, encoder), pending

    def _prepare_network(self, encoder: StateEncoder | None) -> tuple[CommandNetwork, GuardedAdam]:
        """Create the network on first use, when the number of objectives is known."""
        if self.network is None or self.optimizer is None:
            with networks.seed_initialization(self.rng):
                self.network = CommandNetwork(
                    state_size=encoder.bit_count if encoder else self.observation_encoder.size,
                    command_size=len(self.objectives) + 1,
                    output_size=self.action_encoder.size,
                    hidden_size=self.settings.hidden,
                    has_binary_states=encoder is not None,
                )
            self.optimizer = self.network.to(self.device).create_optimizer()
        return self.network, self.optimizer

    def _select_due_targets(self, targets: list[Target], reproduced: set[Target]) -> list[Target]:
        due_targets = [
            target
            for target in targets
            if is_attempt_due(
                target,
                self.schedule.round_index,
                is_reproduced=target in reproduced,
                is_continuous=self.action_encoder.is_continuous,
            )
        ]
        round_length = self.schedule.compute_round_length(self.steps)
        return self.archive.select_affordable(
            due_targets, self.buffer.nondominated_targets, round_length, self.rng
        )

    def _plan_evaluations(self) -> bool:
        """Refill the schedule's evaluation episodes, and return whether there are any."""
        self.schedule.pending_evaluations = self.archive.plan_evaluations(
            self.buffer.nondominated_targets,
            self.schedule.count_batch_steps(self.steps),
            self.rng,
            is_stalled=self.schedule.is_stalled(self.steps),
        )
        return bool(self.schedule.pending_evaluations)

    def _request_evaluation(self, candidate: CommandCandidate) -> EpisodeRequest:
        assignment = candidate.assign_episode(self.rng, is_held_out=candidate.is_validation_due)
        # Fresh seeds are the better test of whether the task is deterministic.
        shares_seeds = self.is_stochastic and self.settings.holdout
        return EpisodeRequest(
            self.get_step_limit(),
            policy=candidate.policy,
            context=candidate.command,
            is_greedy=True,
            reference=next(iter(candidate.episodes.values()), candidate.reference),
            owner=Evaluation(candidate, assignment),
            reset_seed=assignment.reset_seed if shares_seeds else None,
        )

    def _shows_randomness(self, request: EpisodeRequest, episode: Episode) -> bool:
        if request.reference is not None and episode.contradicts(request.reference):
            return True
        # If only the action masks are random, one policy takes different actions.
        if request.owner is None or self.action_encoder.is_continuous:
            return False
        known_episodes = request.owner.candidate.episodes
        return bool(known_episodes) and episode.compute_digest() not in known_episodes

    def _count_stochastic_steps(self, episode: Episode) -> int:
        if self.settings.archive and self.is_stochastic:
            return self.cells.count_stochastic_steps(episode)
        return 0
