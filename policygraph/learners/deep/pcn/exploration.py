"""Exploring episodes: PCN's optimistic commands, and branching off known episodes."""

from collections.abc import Sequence

import numpy as np

from policygraph.learners.deep.common.encoding import ActionEncoder
from policygraph.learners.deep.common.episode_archive import EpisodeArchive
from policygraph.learners.deep.common.episodes import ActionArray, Episode
from policygraph.learners.deep.common.rollouts import EpisodeRequest
from policygraph.learners.deep.pcn.actor import Actor
from policygraph.learners.deep.pcn.commands import make_hindsight_command
from policygraph.learners.deep.pcn.config import EXPLORATION_CONFIG
from policygraph.learners.deep.pcn.target_buffer import Target
from policygraph.utils.arrays import FloatArray

_EDITS = ("delete", "insert", "replace", "truncate")
_STRATEGIES = [name for name, _ in EXPLORATION_CONFIG.strategy_probabilities]
_THRESHOLDS = np.cumsum([value for _, value in EXPLORATION_CONFIG.strategy_probabilities])[:-1]


def sample_optimistic_command(
    target: Target, nondominated_targets: Sequence[Target], rng: np.random.Generator
) -> FloatArray:
    """Return PCN's exploring command: the return of `target`, sooner and with one objective raised.

    The increase is uniform up to that objective's standard deviation over `nondominated_targets`.
    """
    command = make_hindsight_command(target.episode)
    objective = rng.integers(len(target.episode_return))
    deviation = np.std([other.episode_return[objective] for other in nondominated_targets])
    command[objective] += rng.uniform(0, deviation or abs(command[objective]) or 1)
    command[-1] = max(command[-1] - EXPLORATION_CONFIG.horizon_decrement, 1)
    return command


class BranchingExplorer:
    """Proposes episodes that replay known actions and then depart from them.

    Most start from a rarely visited cell, as in Go-Explore (Ecoffet et al., 2021), or mutate the
    actions of a non-dominated episode. They need no network, and find returns far from any known.

    Attributes:
        constant_actions: The encoded actions that have yet to be held for a whole episode.
    """

    def __init__(
        self, cells: EpisodeArchive, action_encoder: ActionEncoder, rng: np.random.Generator
    ) -> None:
        self._cells = cells
        self._action_encoder = action_encoder
        self._rng = rng
        actions: ActionArray = np.arange(action_encoder.size)
        if action_encoder.is_continuous:
            actions = np.outer([-1.0, 1.0, 0.0], np.ones(action_encoder.size))
        self.constant_actions = actions[: EXPLORATION_CONFIG.max_constant_action_count]

    def propose_episode(
        self, targets: Sequence[Target], actor: Actor | None, max_steps: int, *, is_stochastic: bool
    ) -> EpisodeRequest:
        """Return the next exploring episode.

        Args:
            targets: The non-dominated targets.
            actor: The latest trained network, if there is one.
            max_steps: The highest step limit.
            is_stochastic: Whether the task has shown any randomness.
        """
        config = EXPLORATION_CONFIG
        rng = self._rng
        if not targets:
            if len(self._cells):
                return self._propose_from_cell(max_steps, max_steps)
            return EpisodeRequest(max_steps, self._action_encoder.sample(rng, max_steps))
        target = targets[int(rng.integers(len(targets)))]
        episode = target.episode
        if len(self.constant_actions) and len(episode) >= config.long_episode_length:
            # Long episodes are few, so random actions would rarely form a constant sequence.
            script = self.constant_actions[-1:].repeat(max_steps, axis=0)
            self.constant_actions = self.constant_actions[:-1]
            return EpisodeRequest(max_steps, script)

        strategy = _STRATEGIES[np.searchsorted(_THRESHOLDS, rng.random())]
        step_limit = max_steps
        if rng.random() >= config.unlimited_probability:
            usual_limit = max(config.min_step_limit, config.step_limit_factor * len(episode))
            step_limit = min(max_steps, usual_limit)
        if strategy == "optimistic_command" and actor is not None:
            command = sample_optimistic_command(target, targets, rng)
            return EpisodeRequest(step_limit, policy=actor, context=command)
        if strategy == "constant_action":
            script = self._action_encoder.sample(rng, 1).repeat(max_steps, axis=0)
            return EpisodeRequest(max_steps, script)
        if strategy == "replay" and is_stochastic:
            choices = [other for other in targets if other.needs_examples] or targets
            episode = choices[int(rng.integers(len(choices)))].episode
            return self._extend_script(episode, episode.actions, step_limit)
        if strategy == "mutation":
            return self._extend_script(episode, self._mutate(episode.actions), step_limit)
        if strategy == "shortcut":
            script = self._cells.find_shortcut(episode)
            if len(script) < len(episode):
                return self._extend_script(episode, script, step_limit)
        return self._propose_from_cell(step_limit, max_steps)

    def _propose_from_cell(self, extra_steps: int, max_steps: int) -> EpisodeRequest:
        """Return to a rarely visited cell, take an untried action, and continue at random."""
        cells = self._cells
        cell = cells.select_cell(self._rng)
        script = cell.path
        untried = [a for a in range(cells.action_count) if not cell.tried_actions >> a & 1]
        if untried:
            action = untried[self._rng.integers(len(untried))]
            script = np.append(script, action)
            cell.tried_actions |= 1 << action
            if cells.is_exact and self._rng.random() < EXPLORATION_CONFIG.probe_probability:
                extra_steps = min(extra_steps, EXPLORATION_CONFIG.probe_step_count)
        return self._extend_script(cell.episode, script, min(max_steps, len(script) + extra_steps))

    def _mutate(self, actions: ActionArray) -> ActionArray:
        """Delete, insert, replace or truncate subsequences, or perturb continuous actions."""
        config = EXPLORATION_CONFIG
        rng = self._rng
        if self._action_encoder.is_continuous and rng.random() < config.perturbation_probability:
            return self._perturb(actions)
        for _ in range(rng.geometric(config.last_edit_probability)):
            start = rng.integers(len(actions) + 1)
            edit = _EDITS[rng.integers(len(_EDITS))]
            inserted_count = int(min(rng.zipf(config.insertion_zipf_exponent), len(actions) + 1))
            removed_count = int((len(actions) + 1) ** (rng.random() ** 2))
            match edit:
                case "delete":
                    inserted_count = 0
                case "insert":
                    removed_count = 0
                case "replace":
                    removed_count = inserted_count
                case "truncate":
                    removed_count = len(actions)
            inserted = self._action_encoder.sample(rng, 1).repeat(inserted_count, axis=0)
            actions = np.concatenate([actions[:start], inserted, actions[start + removed_count :]])
        return actions

    def _perturb(self, actions: ActionArray) -> ActionArray:
        """Add Gaussian noise that changes at every step, never, or after a random period."""
        rng = self._rng
        periods = [1, len(actions), int(rng.integers(len(actions))) + 1]
        period = periods[rng.integers(len(periods))]
        deviation = 10 ** rng.uniform(*EXPLORATION_CONFIG.noise_log10_range)
        noise = rng.normal(0, deviation, actions.shape).repeat(period, axis=0)
        return np.asarray((actions + noise[: len(actions)]).clip(-1, 1))

    def _extend_script(
        self, reference: Episode, script: ActionArray, step_limit: int
    ) -> EpisodeRequest:
        """Follow `script`, then hold random actions for heavy-tailed numbers of steps."""
        missing_count = max(step_limit - len(script), 0)
        durations = self._rng.zipf(EXPLORATION_CONFIG.repeat_zipf_exponent, missing_count)
        durations = durations.clip(max=missing_count)
        durations = durations[: np.searchsorted(durations.cumsum(), missing_count) + 1]
        suffix = self._action_encoder.sample(self._rng, len(durations)).repeat(durations, axis=0)
        return EpisodeRequest(step_limit, np.concatenate([script, suffix]), reference=reference)
