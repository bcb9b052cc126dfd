"""Exploration of a stochastic task that concentrates on the actions that may be optimal.

It follows randomized value functions (Osband, Van Roy and Wen, "Generalization and Exploration via
Randomized Value Functions", ICML 2016): each Q-value of a random weighting is perturbed in
proportion to its standard error.
"""

import math
import random
from bisect import bisect_right

import numpy as np

from policygraph.engine.exploration.base import (
    ActionScript,
    EpisodeCursor,
    restart_episode,
    select_least_tried,
)
from policygraph.engine.exploration.config import ExplorationConfig
from policygraph.engine.planner import Planner
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.utils.arrays import FloatArray, sum_by_group


class PosteriorSampler:
    """Runs episodes that are greedy for noisy Q-values."""

    def __init__(
        self,
        counts: TransitionCounts,
        planner: Planner,
        cursor: EpisodeCursor,
        rng: random.Random,
        config: ExplorationConfig,
    ) -> None:
        self._counts = counts
        self._planner = planner
        self._cursor = cursor
        self._rng = rng
        self._config = config
        self._steps_until_solve = 0.0
        self._remaining_steps: list[int] = []
        self._q_values: list[FloatArray] = []
        self._deviations: list[FloatArray] = []

    def run_episodes(self, step_budget: int, total_steps: float) -> ActionScript:
        """Run episodes until `step_budget` is used. The last episode may exceed it."""
        while step_budget > 0:
            if self._steps_until_solve <= 0:
                self._solve()
                self._steps_until_solve = max(
                    self._config.posterior_refresh_fraction * total_steps,
                    len(self._counts.next_state) / 4,
                )
            step_count = yield from self._run_episode(
                self._rng.randrange(self._config.posterior_weight_count)
            )
            step_budget -= step_count
            self._steps_until_solve -= step_count

    def _solve(self) -> None:
        """Compute Q-values for random weights by backward induction, at geometric lookaheads."""
        config = self._config
        task = self._planner.task
        mdp = self._counts.build_mdp()
        if task.continuing:
            mdp = mdp.make_continuing(self._counts.get_start_distribution())
        rng = np.random.default_rng(self._rng.getrandbits(64))
        weights = rng.dirichlet(np.ones(mdp.objective_count), config.posterior_weight_count).T
        scale = mdp.mean_reward.std(axis=0)
        weights /= np.where(scale > 0, scale, 1)[:, None]
        rewards = mdp.mean_reward @ weights
        horizon = None if task.continuing else self._planner.horizon
        lookahead = min(horizon or math.inf, config.posterior_lookahead)
        is_unexplored = mdp.state_actions_by_state.sizes == 0
        values = np.zeros((mdp.state_count, weights.shape[1]))
        self._remaining_steps, self._q_values, self._deviations = [], [], []
        for remaining in range(1, int(lookahead) + 1):
            q_values = rewards + task.gamma * (mdp.transition_matrix @ values)
            if remaining == lookahead or (
                horizon and remaining >= 1.5 * max(self._remaining_steps, default=0)
            ):
                targets = (
                    mdp.reward @ weights
                    + task.gamma * values[mdp.next_state] * ~mdp.terminated[:, None]
                )
                squares = (targets - q_values[mdp.state_action]) ** 2 + mdp.variance @ weights**2
                variances = sum_by_group(
                    mdp.state_action, mdp.probability[:, None] * squares, len(q_values)
                )
                # The mean variance counts as two samples, so a pair that has not varied is retried.
                visits = mdp.visit_count[:, None]
                variances = (visits * variances + 2 * variances.mean(axis=0)) / (visits + 2)
                self._remaining_steps.append(remaining)
                self._q_values.append(q_values.T.copy())
                self._deviations.append(config.posterior_noise_scale * np.sqrt(variances).T)
            values = np.take_along_axis(q_values, mdp.select_greedy(q_values), axis=0)
            values[is_unexplored] = values[~is_unexplored].mean(axis=0)

    def _run_episode(self, weight_index: int) -> ActionScript[int]:
        counts = self._counts
        cursor = self._cursor
        task = self._planner.task
        draw_noise = self._rng.gauss
        yield from restart_episode(cursor)
        step_limit = min(cursor.step_limit, self._config.continuing_episode_steps)
        if task.gamma < 1:
            step_limit = min(step_limit, 3 / (1 - task.gamma))
        elif not task.continuing and cursor.step_limit < math.inf:
            step_limit = cursor.step_limit
        step_count = 0
        while step_count < step_limit:
            layer = max(bisect_right(self._remaining_steps, cursor.step_limit - cursor.step) - 1, 0)
            q_values = self._q_values[layer][weight_index]
            deviations = self._deviations[layer][weight_index]
            pairs = counts.state_actions_by_state[cursor.state]
            best_action, best_score = None, -math.inf
            if len(pairs) == len(counts.action_masks.get_allowed_actions(cursor.state)):
                for action, pair in pairs.items():
                    if pair >= len(q_values):
                        best_action = None
                        break
                    error = deviations.item(pair) / math.sqrt(counts.visit_count[pair])
                    score = q_values.item(pair) + error * draw_noise()
                    if score > best_score:
                        best_action, best_score = action, score
            yield select_least_tried(counts, cursor.state) if best_action is None else best_action
            step_count += 1
            if not cursor.step and not task.continuing:
                break
        return step_count
