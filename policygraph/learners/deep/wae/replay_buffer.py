"""The WAE buffer of WAE-PCN, which keeps transitions as they occurred and is never ranked."""

from dataclasses import dataclass, field

import numpy as np

from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.wae.augmented_mdp import Transitions, build_transitions
from policygraph.learners.deep.wae.config import REFIT_CONFIG
from policygraph.utils.arrays import FloatArray


@dataclass(eq=False)
class ReplayBuffer:
    """The latest transitions, and summaries of all episodes.

    Attributes:
        transitions: The episodes that have been converted.
        pending_episodes: The others, each with its command if the latent state includes one.
        start_observations: The latest first observations.
        return_bounds: Shape (2, objectives). The lowest and the highest return seen.
    """

    transitions: Transitions | None = None
    pending_episodes: list[tuple[Episode, FloatArray | None]] = field(default_factory=list)
    start_observations: list[FloatArray] = field(default_factory=list)
    return_bounds: FloatArray | None = None

    def record_summary(self, episode: Episode) -> None:
        """Update `start_observations` and `return_bounds`."""
        self.start_observations.append(episode.observations[0])
        del self.start_observations[: -REFIT_CONFIG.start_sample_size]
        if episode.is_complete:
            returns = episode.discounted_return[None]
            if self.return_bounds is not None:
                returns = np.vstack([returns, self.return_bounds])
            self.return_bounds = np.array([returns.min(axis=0), returns.max(axis=0)])

    def collect_transitions(self) -> Transitions:
        """Convert the pending episodes, drop the oldest transitions, and return the rest."""
        parts = [] if self.transitions is None else [self.transitions]
        parts += [build_transitions(episode, command) for episode, command in self.pending_episodes]
        transitions = Transitions.concatenate(parts)
        affordable_count = REFIT_CONFIG.max_input_count // transitions.inputs.shape[1]
        self.transitions = transitions[-min(REFIT_CONFIG.max_transition_count, affordable_count) :]
        self.pending_episodes = []
        return self.transitions

    def list_rewards(self) -> list[FloatArray]:
        """Return all stored rewards, as arrays of shape (steps, objectives)."""
        rewards = [episode.rewards for episode, _ in self.pending_episodes]
        return rewards if self.transitions is None else [*rewards, self.transitions.rewards]
