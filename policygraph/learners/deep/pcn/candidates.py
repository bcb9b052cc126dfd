"""A frozen actor under one command, as a candidate in the race for the front."""

import itertools
from typing import NamedTuple

import numpy as np

from policygraph.engine.evaluation.candidate import Candidate, EpisodeAssignment, RaceContext
from policygraph.engine.evaluation.monte_carlo import (
    ReturnEstimate,
    bound_unseen_probability,
)
from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.common.layered_chain import ChainEstimate
from policygraph.learners.deep.pcn.actor import Actor
from policygraph.learners.deep.pcn.config import CANDIDATE_CONFIG
from policygraph.utils.arrays import FloatArray
from policygraph.utils.tolerances import RETURN_RTOL


class CommandCandidate(Candidate[Actor]):
    """A frozen actor under one command, with every greedy episode that it has run.

    Attributes:
        command: Shape (objectives + 1,).
        reference: The episode that it was trained to reproduce.
        checks_estimate: Whether `latent_estimate` counts only if its episodes agree with it.
        episodes: Its distinct episodes by digest; `episode_counts` says how often each occurred.
        latent_estimate: Its value in WAE-PCN's latent model.
        estimated_at: The size of its selection sample when `latent_estimate` was computed.
    """

    def __init__(
        self,
        actor: Actor,
        command: FloatArray,
        reference: Episode,
        context: RaceContext,
        *,
        checks_estimate: bool = True,
    ) -> None:
        super().__init__(actor, len(command) - 1, context)
        self.command = command
        self.reference = reference
        self.checks_estimate = checks_estimate
        self.episodes: dict[bytes, Episode] = {}
        self.episode_counts: dict[bytes, int] = {}
        self.latent_estimate: ChainEstimate | None = None
        self.estimated_at = 0
        self._stored_step_count = 0

    @property
    def mean_length(self) -> float:
        return super().mean_length or float(self.command[-1])

    @property
    def is_varying(self) -> bool:
        return len(self.episodes) > 1

    @property
    def is_measured(self) -> bool:
        return self.checks_estimate

    @property
    def accepts_episodes(self) -> bool:
        return self._stored_step_count < CANDIDATE_CONFIG.max_stored_step_count

    @property
    def selection_value(self) -> FloatArray:
        """The latent value if the selection sample agrees with it, and otherwise its mean."""
        estimate = self.get_consistent_estimate()
        return self.selection.mean if estimate is None else estimate.value

    @property
    def optimistic_return(self) -> FloatArray:
        return self.command[:-1]

    @property
    def tie_break_key(self) -> tuple[float, ...]:
        """Prefer a consistent latent estimate, then fewer steps, then a newer encoder."""
        encoder = self.policy.state_encoder
        return (
            self.get_consistent_estimate() is None,
            round(self.mean_length, 1),
            -encoder.version if encoder else 0,
            -self.episode_count,
        )

    def record_episode(self, assignment: EpisodeAssignment, episode: Episode) -> None:
        """Add the greedy episode that `assign_episode` gave `assignment`."""
        if episode.is_complete:
            self.record_return(assignment, episode.discounted_return, len(episode))
            self.store_episode(episode)
        else:
            self.is_nonterminating = True

    def store_episode(self, episode: Episode, count: int = 1) -> None:
        """Keep `count` occurrences of `episode` for the policy graph."""
        digest = episode.compute_digest()
        if digest not in self.episodes:
            self.episodes[digest] = episode
            self._stored_step_count += len(episode)
        self.episode_counts[digest] = self.episode_counts.get(digest, 0) + count

    def get_consistent_estimate(
        self, rtol: float = RETURN_RTOL, *, use_full_margin: bool = False
    ) -> ChainEstimate | None:
        """Return `latent_estimate` if it is within sampling error of the selection mean.

        Args:
            rtol: Additional allowed error, as a fraction of the mean.
            use_full_margin: Allow the whole margin instead of about two standard errors. This
                always applies to an injective encoder, whose estimate rests on more steps than
                the sample does.
        """
        estimate = self.latent_estimate
        sample = self.selection
        if estimate is None or not (self.checks_estimate and sample.episode_count):
            return estimate
        encoder = self.policy.state_encoder
        margin = self.selection_margin
        if not (use_full_margin or (encoder and encoder.is_injective)):
            margin = self.config.relaxed_margin_fraction * margin
        allowed_error = margin + rtol * (abs(sample.mean) + RETURN_RTOL)
        if len(self.episodes) > 1 and sample.episode_count < self.config.max_episode_count:
            unseen_probability = bound_unseen_probability(sample.episode_count)
            allowed_error += unseen_probability * abs(self.command[:-1] - sample.mean)
        return estimate if (abs(estimate.value - sample.mean) <= allowed_error).all() else None

    def estimate_pooled_return(self) -> ReturnEstimate:
        """Without a holdout, as published, a consistent latent value replaces the mean."""
        pooled = super().estimate_pooled_return()
        latent = self.get_consistent_estimate()
        if latent is None or (pooled.length and not self.is_exempt):
            return pooled
        if not self.checks_estimate:
            return ReturnEstimate(latent.value, latent.value, latent.value, latent.length, 0)
        return ReturnEstimate(
            value=latent.value,
            low=np.minimum(pooled.low, latent.value),
            high=np.maximum(pooled.high, latent.value),
            length=latent.length,
            episode_count=0,
        )

    def is_mixture_of(self, values: FloatArray) -> bool:
        """Return whether nearly all its recent returns are weakly dominated by one of `values`.

        Under observation noise a policy may alternate between the paths of others. Its mean lies
        between theirs, so none dominates it, but it offers no more than a random choice of them.
        """
        config = CANDIDATE_CONFIG
        recent = itertools.islice(reversed(self.episodes.values()), config.mixture_episode_count)
        returns = np.array([episode.discounted_return for episode in recent])
        is_dominated = (values >= returns[:, None]).all(axis=2).any(axis=1)
        return bool(np.mean(is_dominated) >= config.mixture_fraction)


class Evaluation(NamedTuple):
    """The candidate that a requested episode evaluates, and the sample that it belongs to."""

    candidate: CommandCandidate
    assignment: EpisodeAssignment
