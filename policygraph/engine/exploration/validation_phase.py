"""One validation phase: running the front's policies, and recording their returns."""

import math

import numpy as np

from policygraph.engine.estimation.estimator import FrontEstimator
from policygraph.engine.estimation.promises import ModelStatus
from policygraph.engine.estimation.training_model import TrainingModel
from policygraph.engine.estimation.validation import ValidationRecord
from policygraph.engine.evaluation.monte_carlo import ReturnStatistics
from policygraph.engine.exploration.base import DONE, RESET, PerCopyAttributes
from policygraph.engine.policies.controller import TabularController
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.errors import UnknownStateError
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.pareto.crowding import select_farthest_points
from policygraph.utils.arrays import FloatArray, IntArray


class ValidationPhase:
    """Runs episodes of a spread-out subset of the policies in turn, and records their returns."""

    def __init__(
        self,
        policies: list[GraphPolicy],
        model: TrainingModel,
        counts: TransitionCounts,
        estimator: FrontEstimator,
        step_budget: int,
    ) -> None:
        self._policies = policies
        self._step_budget = step_budget
        self._model = model
        self._counts = counts
        self._config = config = estimator.validation_config
        self._controller: TabularController | None = None
        self._rewards: list[list[float]] = []
        self._estimator = estimator
        self.episodes = PerCopyAttributes(
            self, dict.fromkeys(["_controller", "_rewards", "_record", "_policy", "_step_limit"])
        )
        self._episode_count = 0
        self._step_count = 0
        self._review_step = math.inf
        self._records: list[ValidationRecord] = []
        if not policies:
            return
        shortest_run, longest_run = config.continuing_steps
        episode_length = float(shortest_run)
        if not policies[0].continuing:
            lengths = [min(policy.length, self._get_step_limit(policy)) for policy in policies]
            episode_length = float(np.mean(lengths))
        self._affordable_episodes = step_budget / episode_length
        self._review_step = config.review_fraction * step_budget
        if (
            model.untried_counts.any()
            or model.time_structure.has_hidden_state
            or estimator.was_contradicted
        ):
            self._review_step = 0
        values = np.array([policy.value for policy in policies])
        # The extreme policies alone may never take the actions on which the others rest.
        policy_count = max(
            self._count_policies(config.min_episodes),
            min(self._count_policies(config.min_promise_episodes), config.min_policy_count),
        )
        policy_indices = _select_spread(values, policy_count)
        self._records = estimator.records = [
            ValidationRecord(index, ReturnStatistics.create_empty(values.shape[1]))
            for index in policy_indices.tolist()
        ]
        run_length = step_budget / len(self._records) / config.min_episodes
        self._run_length = int(np.clip(run_length, shortest_run, longest_run))

    def abandon_episode(self) -> None:
        self.episodes.clear()
        self._controller = None

    def select_action(self, state: int, episode_step: int) -> int:
        """Return an action, `RESET`, or `DONE` if no policy can be run."""
        if self._controller is None:
            if self._step_count >= self._review_step:
                self._review_status()
            records = [record for record in self._records if not record.is_endless]
            if not records:
                return DONE
            if episode_step:
                return RESET
            self._record = records[self._episode_count % len(records)]
            self._episode_count += 1
            self._policy = self._policies[self._record.policy_index]
            self._step_limit = (
                self._run_length if self._policy.continuing else self._get_step_limit(self._policy)
            )
            self._controller = self._policy.start_episode()
            self._rewards = []
        allowed_actions = self._counts.action_masks.get_allowed_actions(state)
        if not allowed_actions:
            self._controller = None
            return RESET
        model_state = self._model.expand_state(state, episode_step)
        reward = self._rewards[-1] if self._rewards else None
        try:
            return self._controller.advance_by_index(model_state, allowed_actions, reward)
        except UnknownStateError:
            self._controller = None
            return allowed_actions[0]

    def observe_reward(self, reward: list[float], terminated: bool, truncated: bool) -> None:
        self._step_count += 1
        if self._controller is None:
            return
        policy = self._policy
        self._rewards.append(reward)
        has_ended = (terminated or truncated) and not policy.continuing
        if not has_ended and len(self._rewards) < self._step_limit:
            return
        self._controller = None
        rewards = np.array(self._rewards, np.float64)
        if policy.continuing:
            episode_return = rewards[int(self._config.burn_in_fraction * len(rewards)) :].mean(
                axis=0
            )
        else:
            episode_return = policy.gamma ** np.arange(len(rewards)) @ rewards
            if not has_ended and policy.gamma == 1 and policy.horizon is None:
                self._record.is_endless = True
                return
        self._record.statistics.add_episode(episode_return, len(rewards))

    def _count_policies(self, episodes_per_policy: int) -> int:
        return int(
            np.clip(
                self._affordable_episodes / episodes_per_policy, 2, self._config.max_policy_count
            )
        )

    def _review_status(self) -> None:
        """If values have to be measured, give the remaining episodes to fewer policies."""
        if self._step_count:
            # This phase now has more episodes than the one that contradicted an earlier model.
            self._estimator.was_contradicted = False
            self._review_step = math.inf
        else:
            self._review_step = self._config.review_fraction * self._step_budget
        if self._estimator.get_status() != ModelStatus.CONSISTENT:
            episode_count = self._config.min_measured_episodes
            if any(record.statistics.is_varying.any() for record in self._records):
                # A larger budget must reduce the noise too, which biases the best of many means.
                scaled_count = self._config.episodes_per_rival * self._affordable_episodes
                episode_count = max(episode_count, math.ceil(math.sqrt(scaled_count)))
            self._records = self._records[: self._count_policies(episode_count)]

    def _get_step_limit(self, policy: GraphPolicy) -> float:
        step_limit = policy.horizon or math.inf
        if policy.gamma < 1:
            return min(step_limit, math.ceil(math.log(self._config.discount_cutoff, policy.gamma)))
        return policy.horizon or 10 * policy.length + self._config.max_episode_steps


def _select_spread(values: FloatArray, count: int) -> IntArray:
    """Return the indices of up to `count` rows by farthest-point sampling, from the extremes on."""
    points = values / np.maximum(np.ptp(values, axis=0), 1e-300)
    extremes = list(dict.fromkeys(values.argmax(axis=0).tolist()))
    return np.array(list(dict.fromkeys(select_farthest_points(points, count, extremes))))
