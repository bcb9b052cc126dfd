"""Exploration by planning on the count bonus of MBIE-EB (Strehl and Littman 2008)."""

import random
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from policygraph.engine.exploration.base import RESET, Explorer
from policygraph.mdp.tabular_mdp import StartDistribution
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.utils.arrays import FloatArray


@dataclass(frozen=True)
class CountBonusConfig:
    """The constants of `CountBonusExplorer`. All are empirical.

    Attributes:
        discount: The discount of future bonuses, which gives a lookahead of about 50 steps.
        sweep_count: The sweeps of value iteration per plan, warm-started from the previous plan.
        min_replan_interval: The fewest steps between two plans.
        outcomes_per_step: A plan lasts for one step per this many outcomes of the model, which
            keeps the planning time per step constant.
    """

    discount: float = 0.98
    sweep_count: int = 60
    min_replan_interval: int = 200
    outcomes_per_step: int = 10


class CountBonusExplorer(Explorer):
    """Maximizes the discounted sum of `1 / sqrt(visit count)`, and ignores the rewards.

    One plan covers every state, so it suits aggregated models, in which paths seldom succeed.
    """

    def __init__(
        self, counts: TransitionCounts, rng: random.Random, config: CountBonusConfig | None = None
    ) -> None:
        self._counts = counts
        self._rng = rng
        self._config = config or CountBonusConfig()
        self._max_value = 1 / (1 - self._config.discount)
        self._state_values: FloatArray = np.zeros(0)
        self._next_values: list[float] = []
        self._steps_until_replan = 0

    def select_action(self, state: int, episode_step: int) -> int:
        pairs = self._counts.state_actions_by_state[state]
        actions = self._counts.action_masks.get_allowed_actions(state)
        self._steps_until_replan -= 1
        candidates: Collection[int] = pairs
        # An aggregated state may have tried actions that its current mask does not allow.
        is_masked = state in self._counts.action_masks
        if is_masked or len(pairs) < len(actions) or not pairs:
            untried_actions = [action for action in actions if action not in pairs]
            if untried_actions or not actions:
                return self._rng.choice(untried_actions or [RESET])
            candidates = actions
        if self._steps_until_replan <= 0:
            self._replan()
        visit_count = self._counts.visit_count
        next_values = self._next_values

        def compute_optimistic_q_value(action: int) -> float:
            pair = pairs[action]
            next_value = next_values[pair] if pair < len(next_values) else self._max_value
            return float(visit_count[pair] ** -0.5 + next_value)

        return max(candidates, key=compute_optimistic_q_value)

    def _replan(self) -> None:
        config = self._config
        start = StartDistribution.at_state(self._counts.get_most_common_start())
        mdp = self._counts.build_mdp().make_continuing(start)
        has_untried_action = self._counts.count_untried_actions() > 0
        values = np.append(self._state_values, np.zeros(mdp.state_count - len(self._state_values)))
        bonus = mdp.visit_count**-0.5
        for _ in range(config.sweep_count):
            next_values = config.discount * (mdp.transition_matrix @ values)
            greedy_values = (bonus + next_values)[mdp.padded_state_actions].max(axis=0)
            values = np.where(has_untried_action, self._max_value, greedy_values)
        self._state_values = values
        self._next_values = next_values.tolist()
        self._steps_until_replan = max(
            config.min_replan_interval, len(mdp.next_state) // config.outcomes_per_step
        )
