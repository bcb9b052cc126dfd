"""Epsilon-greedy exploration, as in the TD paper."""

import random

from policygraph.engine.exploration.base import RESET, Explorer
from policygraph.engine.planner import Planner
from policygraph.mdp.transition_counts import TransitionCounts


class EpsilonGreedyExplorer(Explorer):
    """Acts at random with probability `Settings.epsilon`, and otherwise as a non-dominated entry.

    A stochastic task keeps no entries between reads, so all its actions are random.
    """

    def __init__(self, counts: TransitionCounts, planner: Planner, rng: random.Random) -> None:
        self._masks = counts.action_masks
        self._planner = planner
        self._rng = rng

    def select_action(self, state: int, episode_step: int) -> int:
        actions = self._masks.get_allowed_actions(state)
        if self._rng.random() >= self._planner.settings.epsilon:
            actions = self._planner.get_greedy_actions(state) or actions
        return self._rng.choice(actions or [RESET])
