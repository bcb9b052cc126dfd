"""WAE-PCN (Reymond, Delgrange, Nowé and Pérez, 2023): PCN, with targets ranked by latent values.

It runs PCN's training loop and overrides that loop's public hooks.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor

from policygraph.engine.policies.base import Policy
from policygraph.envs.spaces import Env
from policygraph.learners.deep.common.encoding import ActionEncoder, create_discrete_action_encoder
from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.common.rollouts import EpisodeRequest
from policygraph.learners.deep.common.serialization import State, TableReader, TableWriter
from policygraph.learners.deep.pcn.actor import Actor
from policygraph.learners.deep.pcn.candidates import CommandCandidate
from policygraph.learners.deep.pcn.commands import make_hindsight_command, relabel_episodes
from policygraph.learners.deep.pcn.learner import PCN
from policygraph.learners.deep.pcn.network import CommandNetwork
from policygraph.learners.deep.pcn.target_buffer import Target
from policygraph.learners.deep.wae import serialization
from policygraph.learners.deep.wae.augmented_mdp import LABELS
from policygraph.learners.deep.wae.certificate import Certificate
from policygraph.learners.deep.wae.certification import certify_policy
from policygraph.learners.deep.wae.config import LATENT_CONFIG, REFIT_CONFIG
from policygraph.learners.deep.wae.encoder import LatentEncoder
from policygraph.learners.deep.wae.latent_mdp import LatentDynamics, estimate_latent_values
from policygraph.learners.deep.wae.model import WAEMDP
from policygraph.learners.deep.wae.replay_buffer import ReplayBuffer


class WAEPCN(PCN):
    """PCN on the states of a learned latent model, which also gives each target's expected return.

    An unlikely return is valued at its mean, so it does not displace a reliable one. The arguments
    are those of `PCN`; continuous actions are taken from a grid. `DeepSettings.paper()` gives
    Algorithm 1 as published.

    Attributes:
        model: The WAE-MDP in training; None until the first episodes have been seen.
        state_encoder: Its latest frozen copy.
        fitted_step_count: The step count at which that was trained.
        fitted_cell_count: The number of cells of observations that were known then.
    """

    table_codecs = serialization.WAE_PCN_CODECS

    def initialize_components(self, **arguments: Any) -> None:
        super().initialize_components(**arguments)
        self.replay_buffer = ReplayBuffer()
        self.model: WAEMDP | None = None
        self.state_encoder: LatentEncoder | None = None
        self.fitted_step_count = 0
        self.fitted_cell_count = 0

    def create_action_encoder(self, space: spaces.Space[Any]) -> ActionEncoder:
        return create_discrete_action_encoder(space)

    def certify(
        self,
        policy: Policy,
        env: Env,
        *,
        gamma: float = 0.99,
        confidence: float = 0.95,
        episodes: int | None = None,
        reward_bounds: Any = None,
        seed: int | None = 0,
    ) -> Certificate:
        """Bound the error of a policy's latent values, from new episodes.

        The episodes do not count as steps, and nothing is learned from them.

        Args:
            policy: A policy of a `WAEPCN`.
            env: The environment to run it in.
            gamma: The discount in Theorem 3.1 and its corollary. Others use `policy.gamma`.
            confidence: The probability that all of the certificate's statements hold together.
            episodes: The number of episodes; by default, enough for about 50,000 steps.
            reward_bounds: Shape (2, objectives). The lowest and the highest possible reward. By
                default the environment's `reward_space`, widened to every reward seen.
            seed: Seeds the environment.

        Raises:
            InputError: An argument is invalid, or `policy` has no latent model.
        """
        return certify_policy(
            policy,
            env,
            self.replay_buffer,
            gamma=gamma,
            confidence=confidence,
            episode_count=episodes,
            reward_bounds=reward_bounds,
            seed=seed,
        )

    def record_episode(self, request: EpisodeRequest, episode: Episode) -> None:
        """Also add the episode to the WAE buffer."""
        self.replay_buffer.record_summary(episode)
        # Latent values select policies, so they must not depend on a held-out episode.
        is_held_out = request.owner is not None and request.owner.assignment.is_held_out
        if not (is_held_out and self.is_stochastic):
            self._store_transitions(request, episode)
        super().record_episode(request, episode)

    def prepare_state_encoder(self) -> LatentEncoder:
        """Train the WAE-MDP if that is due, with the policy frozen, and return a frozen copy."""
        if self.state_encoder is None or self._is_refit_due():
            self.state_encoder = self._fit_encoder()
            self.fitted_step_count = self.steps
            self.fitted_cell_count = len(self.cells)
        return self.state_encoder

    def create_candidates(self, targets: Sequence[Target], actor: Actor) -> list[CommandCandidate]:
        """As published, without the archive, value every target and run the non-dominated ones."""
        is_published = not self.settings.archive
        targets = self.buffer.targets if is_published else targets
        candidates = super().create_candidates(targets, actor)
        for candidate in candidates:
            candidate.checks_estimate = self.settings.check_values
        if not is_published:
            return candidates
        self._estimate_values(candidates)
        self._rank_targets_by_value()
        return [target.candidate for target in self.buffer.nondominated_targets if target.candidate]

    def update_estimates(self, candidates: Sequence[CommandCandidate]) -> None:
        """Recompute the outdated latent values, and rank the targets by their policies' values."""
        if self.settings.archive:
            growth = REFIT_CONFIG.deterministic_sample_growth
            if self.is_stochastic:
                growth = REFIT_CONFIG.stochastic_sample_growth
            self._estimate_values(
                [c for c in candidates if c.selection.episode_count > growth * c.estimated_at]
            )
            self._estimate_values([c for c in candidates if c.latent_estimate is None])
        self._rank_targets_by_value()

    def dump_components(self, writer: TableWriter) -> State:
        return super().dump_components(writer) | {"wae": serialization.dump_learner(self, writer)}

    def restore_components(self, state: State, reader: TableReader) -> None:
        super().restore_components(state, reader)
        serialization.restore_learner(self, state["wae"], reader)

    def _store_transitions(self, request: EpisodeRequest, episode: Episode) -> None:
        pending_episodes = self.replay_buffer.pending_episodes
        if self.settings.latent == "factored":
            pending_episodes.append((episode, None))
        elif request.is_greedy:
            pending_episodes.append((episode, request.context))
        elif self.model is None:
            # Its own return as the command would leak the episode's outcomes to the model.
            episodes = [target.episode for target in self.buffer.targets] or [episode]
            command = make_hindsight_command(episodes[self.rng.integers(len(episodes))])
            pending_episodes.append((episode, command))

    def _is_refit_due(self) -> bool:
        """New codes invalidate what the policy has learned, so a consistent encoder is kept."""
        config = REFIT_CONFIG
        if not self.settings.archive:
            return True
        growth = self.steps / self.fitted_step_count
        has_more_cells = len(self.cells) > config.cell_growth * self.fitted_cell_count
        if self.fitted_step_count < config.early_step_count or has_more_cells:
            return growth >= config.provisional_growth
        candidates = [target.candidate for target in self.buffer.nondominated_targets]
        return growth >= config.inconsistent_growth and any(
            candidate.get_consistent_estimate(config.consistency_rtol, use_full_margin=True) is None
            for candidate in candidates
            if candidate is not None and candidate.latent_estimate is not None
        )

    def _fit_encoder(self) -> LatentEncoder:
        config = REFIT_CONFIG
        settings = self.settings
        is_augmented = settings.latent == "augmented"
        data = self.replay_buffer.collect_transitions()
        if self.model is None:
            self.model = WAEMDP(
                n_inputs=data.inputs.shape[1],
                n_actions=self.action_encoder.size,
                n_objectives=len(self.objectives),
                settings=settings.wae,
                seed=int(self.rng.integers(2**63)),
                device=self.device,
            )
        self.model.settings = settings.wae

        update_count = config.base_update_count + self.steps // config.steps_per_update
        update_count = min(update_count, config.max_update_count)
        if self.state_encoder is not None and not settings.archive:
            update_count = config.round_update_count
        merging = 1.0
        if settings.dynamics == "counts" and not is_augmented:
            # Counts give the probabilities, so the encoder can weigh a rare step like a common one.
            data = data.subsample_by_cell(self.cells.grid, config.max_rows_per_cell)
            if self.cells.is_exact:
                update_count //= 2
                merging = config.exact_merging
        policy = None
        extra_inputs = None
        if is_augmented:
            policy = partial(_compute_latent_logits, self.actor.network) if self.actor else None
            steps = relabel_episodes([target.episode for target in self.buffer.targets])
            extra_inputs = np.hstack([steps.observations, steps.commands])
        self.model.fit(
            data, update_count, policy=policy, extra_inputs=extra_inputs, merging=merging
        )

        inputs = np.unique(data.drop_resets().inputs, axis=0)
        has_distinct_codes = len(np.unique(self.model.encode(inputs))) == len(inputs)
        return LatentEncoder(
            model=self.model.copy_frozen(),
            is_augmented=is_augmented,
            version=self.state_encoder.version + 1 if self.state_encoder else 1,
            is_injective=self.cells.is_exact and has_distinct_codes,
        )

    def _rank_targets_by_value(self) -> None:
        # On a deterministic task, a policy that misses its target has only not learned it yet.
        if self.is_stochastic or not self.settings.archive:
            for target in self.buffer.targets:
                candidate = target.candidate
                if candidate and candidate.latent_estimate and not candidate.is_nonterminating:
                    target.estimated_return = candidate.selection_value
        self.rank_targets()

    def _estimate_values(self, candidates: Sequence[CommandCandidate]) -> None:
        """Set each candidate's `latent_estimate`, in the latent MDP of its own encoder."""
        if not candidates:
            return
        candidates_by_actor: dict[Actor, list[CommandCandidate]] = defaultdict(list)
        for candidate in candidates:
            candidates_by_actor[candidate.policy].append(candidate)
        uses_counts = self.settings.dynamics == "counts"
        data = self.replay_buffer.collect_transitions() if uses_counts else None
        start_observations = np.array(self.replay_buffer.start_observations)
        dynamics_by_encoder: dict[LatentEncoder, LatentDynamics] = {}
        for actor, group in candidates_by_actor.items():
            encoder = actor.state_encoder
            if not isinstance(encoder, LatentEncoder):
                continue
            if encoder not in dynamics_by_encoder:
                dynamics_by_encoder[encoder] = LatentDynamics(encoder.model, data)
            commands = np.array([candidate.command for candidate in group])
            horizon = max(LATENT_CONFIG.min_horizon, 2 * int(commands[:, -1].max()))
            estimates = estimate_latent_values(
                actor,
                encoder,
                dynamics_by_encoder[encoder],
                start_observations=start_observations,
                commands=commands,
                horizon=min(self.horizon or horizon, horizon),
                gamma=self.gamma,
            )
            for candidate, estimate in zip(group, estimates, strict=True):
                candidate.latent_estimate = estimate
                candidate.estimated_at = candidate.selection.episode_count


def _compute_latent_logits(network: CommandNetwork, bits: Tensor) -> Tensor:
    """Apply the policy network to relaxed latent states, which already encode the command."""
    state_features = network.state_scaler(bits[:, len(LABELS) :])
    command_features = network.compute_command_features(bits.new_ones(1, network.command_size))
    logits: Tensor = network(state_features, command_features)
    return logits
