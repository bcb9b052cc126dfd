"""Measuring a policy on logged episodes, by weighted importance sampling.

See Precup, Sutton and Singh, "Eligibility Traces for Off-Policy Policy Evaluation" (ICML 2000).
"""

import math

import numpy as np
from scipy import special

from policygraph.engine.estimation.samples import Samples
from policygraph.engine.estimation.training_model import TrainingModel
from policygraph.engine.evaluation.monte_carlo import TAIL_PROBABILITY, bound_unseen_probability
from policygraph.engine.policies.automaton import INITIAL_MEMORY
from policygraph.engine.policies.estimate import Interval, ValueEstimate
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.utils.arrays import FloatArray


class LoggedEpisodes:
    """The episodes in the sample log, with the frequency of each action as its probability."""

    def __init__(self, counts: TransitionCounts, model: TrainingModel) -> None:
        samples = Samples.from_counts(counts)
        self._samples = samples = samples.select(samples.step >= 0)
        pair_states = np.array(counts.state, np.intp)
        visit_counts = np.array(counts.visit_count)
        self._states = pair_states[samples.state_action]
        self._actions = np.array(counts.action, np.intp)[samples.state_action]
        probabilities = visit_counts / np.bincount(pair_states, visit_counts)[pair_states]
        self._log_probabilities = np.log(probabilities)[samples.state_action]
        self._has_successor = np.append(
            (np.diff(samples.step) == 1) & (samples.next_state[:-1] == self._states[1:]), False
        )
        if model.max_step is not None:
            steps = np.minimum(samples.step, model.max_step)
            self._states = self._states * (model.max_step + 1) + steps

    def estimate_value(self, policy: GraphPolicy, min_episode_count: int) -> ValueEstimate | None:
        """Return the weighted mean of the complete episodes that take the policy's actions.

        Returns None if their effective number (Kish) is below `min_episode_count`.
        """
        samples = self._samples
        rows = np.flatnonzero(samples.step == 0)
        memory = np.full(len(rows), INITIAL_MEMORY)
        rewards: FloatArray = np.zeros((len(rows), len(policy.value)))
        totals = rewards.copy()
        log_weights = np.zeros(len(rows))
        return_parts, log_weight_parts = [totals[:0]], [log_weights[:0]]
        step = 0
        while len(rows):
            memory, actions = policy.automaton.advance(memory, self._states[rows], rewards, step)
            rewards = samples.reward[rows]
            totals = totals + policy.gamma**step * rewards
            log_weights = log_weights - self._log_probabilities[rows]
            step += 1
            is_match = actions == self._actions[rows]
            is_complete = samples.terminated[rows] | (step == policy.horizon)
            return_parts.append(totals[is_match & is_complete])
            log_weight_parts.append(log_weights[is_match & is_complete])
            keep_mask = is_match & ~is_complete & self._has_successor[rows]
            rows = rows[keep_mask] + 1
            memory, rewards = memory[keep_mask], rewards[keep_mask]
            totals, log_weights = totals[keep_mask], log_weights[keep_mask]
        returns = np.vstack(return_parts)
        if len(returns) < min_episode_count:
            return None
        weights = special.softmax(np.concatenate(log_weight_parts))
        effective_count = 1 / (weights**2).sum()
        if effective_count < min_episode_count:
            return None
        is_constant = np.ptp(returns, axis=0) == 0
        mean = np.where(is_constant, returns[0], weights @ returns)
        standard_error = np.sqrt(weights**2 @ (returns - mean) ** 2)
        margin = -special.stdtrit(effective_count - 1, TAIL_PROBABILITY) * standard_error
        margin *= math.sqrt(effective_count / (effective_count - 1))
        interval = Interval(mean - margin, mean + margin)
        return ValueEstimate(
            mean, interval, bound_unseen_probability(int(effective_count)), len(returns)
        )
