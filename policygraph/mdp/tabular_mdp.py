"""An immutable multi-objective MDP in compressed sparse arrays."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from policygraph.mdp.markov_chain import MarkovChain
from policygraph.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    RaggedArray,
    compute_offsets,
    concatenate_ranges,
    mark_group_starts,
    sum_by_group,
)


class StartDistribution(NamedTuple):
    """The distribution of an episode's first state.

    Attributes:
        states: The distinct start states, with shape (starts,).
        probability: Their probabilities, with shape (starts,).
    """

    states: IntArray
    probability: FloatArray

    @classmethod
    def at_state(cls, state: int) -> StartDistribution:
        """Return the distribution that always starts in `state`."""
        return cls(np.array([state]), np.ones(1))


@dataclass(frozen=True, eq=False)
class TabularMDP:
    """State-action pairs in any order, and their outcomes, stored contiguously for each pair.

    A *policy table* gives the index of one state-action pair for each state, or -1 for none.

    Attributes:
        state_count: The number of states.
        state: The state of each pair, with shape (state_actions,).
        action: The action of each pair.
        outcome_count: The number of outcomes of each pair.
        visit_count: The number of samples of each pair; infinite in a given model.
        next_state: The next state of each outcome, with shape (outcomes,).
        terminated: Whether each outcome ends the episode.
        ambiguous_termination: Whether that is unknown, so that the outcome can only be a last step.
        probability: The probability of each outcome, given its pair.
        reward: The mean reward of each outcome, with shape (outcomes, objectives).
        variance: The variance of each outcome's reward, with the same shape.
    """

    state_count: int
    state: IntArray
    action: IntArray
    outcome_count: IntArray
    visit_count: FloatArray
    next_state: IntArray
    terminated: BoolArray
    ambiguous_termination: BoolArray
    probability: FloatArray
    reward: FloatArray
    variance: FloatArray

    @classmethod
    def from_outcomes(
        cls,
        state_count: int,
        *,
        state: IntArray,
        action: IntArray,
        outcome_count: IntArray,
        next_state: IntArray,
        terminated: BoolArray,
        probability: FloatArray,
        reward: FloatArray,
    ) -> TabularMDP:
        """Return an MDP with no sampling error. Its constant columns take no memory."""
        return cls(
            state_count=state_count,
            state=state,
            action=action,
            outcome_count=outcome_count,
            visit_count=np.broadcast_to(np.inf, len(state)),
            next_state=next_state,
            terminated=terminated,
            ambiguous_termination=np.zeros(len(next_state), bool),
            probability=probability,
            reward=reward,
            variance=np.broadcast_to(0.0, reward.shape),
        )

    @classmethod
    def from_deterministic(
        cls,
        state_count: int,
        state: IntArray,
        action: IntArray,
        next_state: IntArray,
        reward: FloatArray,
    ) -> TabularMDP:
        """Return an MDP in which each state-action pair has one outcome, which is nonterminal."""
        return cls.from_outcomes(
            state_count,
            state=state,
            action=action,
            outcome_count=np.ones(len(state), np.intp),
            next_state=next_state,
            terminated=np.zeros(len(state), bool),
            probability=np.ones(len(state)),
            reward=reward,
        )

    @property
    def state_action_count(self) -> int:
        return len(self.state)

    @property
    def objective_count(self) -> int:
        return int(self.reward.shape[1])

    @property
    def has_stochastic_transitions(self) -> bool:
        """Whether any state-action pair has several outcomes."""
        return len(self.next_state) > len(self.state)

    @cached_property
    def outcome_offset(self) -> IntArray:
        """The index of each state-action pair's first outcome."""
        return compute_offsets(self.outcome_count)

    @cached_property
    def state_action(self) -> IntArray:
        """The state-action pair of each outcome."""
        return np.arange(self.state_action_count).repeat(self.outcome_count)

    @cached_property
    def is_nonterminal(self) -> BoolArray:
        """Whether each outcome has positive probability and continues the episode."""
        return ~self.terminated & (self.probability > 0)

    @cached_property
    def has_terminal_outcome(self) -> BoolArray:
        """Whether each state-action pair may end the episode."""
        return self.has_any_outcome(self.terminated)

    @cached_property
    def has_ambiguous_outcome(self) -> BoolArray:
        """Whether each state-action pair can only be an episode's last step."""
        return self.has_any_outcome(self.ambiguous_termination)

    @cached_property
    def mean_reward(self) -> FloatArray:
        """The expected reward of each state-action pair, with shape (state_actions, objectives)."""
        if not self.has_stochastic_transitions and (self.probability == 1).all():
            return self.reward
        weighted_reward = self.probability[:, None] * self.reward
        return sum_by_group(self.state_action, weighted_reward, self.state_action_count)

    @cached_property
    def state_actions_by_state(self) -> RaggedArray:
        """The state-action indices of each state."""
        return RaggedArray(self.state_count, self.state, np.arange(self.state_action_count))

    @cached_property
    def incoming_outcomes(self) -> RaggedArray:
        """The indices of the outcomes that are known to continue in each state."""
        outcomes = np.flatnonzero(self.is_nonterminal & ~self.ambiguous_termination)
        return RaggedArray(self.state_count, self.next_state[outcomes], outcomes)

    @cached_property
    def padded_state_actions(self) -> IntArray:
        """Each state's pairs as a column, padded with its first pair; -1 if it has none."""
        action_counts = self.state_actions_by_state.sizes
        state_actions, states = self.state_actions_by_state.take(np.arange(self.state_count))
        ranks = np.arange(len(state_actions)) - compute_offsets(action_counts)[states]
        padded = np.full((action_counts.max(initial=1), self.state_count), -1)
        padded[ranks, states] = state_actions
        return np.where(padded < 0, padded[0], padded)

    @cached_property
    def transition_matrix(self) -> Any:
        """The CSR matrix of nonterminal probabilities, with shape (state_actions, states)."""
        probability = self.probability * self.is_nonterminal
        row_offsets = np.append(self.outcome_offset, len(self.next_state))
        shape = (self.state_action_count, self.state_count)
        return sparse.csr_array((probability, self.next_state, row_offsets), shape)

    @cached_property
    def action_rank(self) -> IntArray:
        """The position of each pair among the pairs of its state."""
        ranks = np.empty(self.state_action_count, np.min_scalar_type(-1 - self._max_action_count))
        offsets = self._state_offset[self.state[self._state_order]]
        ranks[self._state_order] = np.arange(self.state_action_count) - offsets
        return ranks

    def get_state_actions(self, states: IntArray, ranks: IntArray) -> IntArray:
        """Return the pairs of `states` whose `action_rank` is `ranks`; -1 where that is -1."""
        state_actions = self._state_order.take(self._state_offset[states] + ranks, mode="clip")
        return np.where(ranks < 0, -1, state_actions)

    def get_first_state_actions(self) -> IntArray:
        """Return the policy table that takes each state's first pair."""
        ranks = np.where(self.action_count > 0, 0, -1)
        return self.get_state_actions(np.arange(self.state_count), ranks)

    @cached_property
    def action_count(self) -> IntArray:
        """The number of pairs of each state."""
        return np.bincount(self.state, minlength=self.state_count)

    @property
    def _max_action_count(self) -> int:
        return int(self.action_count.max(initial=0))

    @cached_property
    def _state_order(self) -> IntArray:
        return np.argsort(self.state, kind="stable")

    @cached_property
    def _state_offset(self) -> IntArray:
        return compute_offsets(self.action_count)

    def get_outcomes(self, state_actions: IntArray) -> tuple[IntArray, IntArray]:
        """Return the outcomes of `state_actions`, and for each its position in that array."""
        if self.has_stochastic_transitions:
            return concatenate_ranges(
                self.outcome_offset[state_actions], self.outcome_count[state_actions]
            )
        return state_actions, np.arange(len(state_actions))

    def get_actions(self, state: int) -> list[int]:
        """Return the actions of `state`."""
        actions: list[int] = self.action[self.state_actions_by_state[state]].tolist()
        return actions

    def get_successors(self, state: int, action: int) -> list[tuple[int, bool]]:
        """Return (next state, terminated) for each outcome of `action` in `state`."""
        state_actions = self.state_actions_by_state[state]
        outcomes, _ = self.get_outcomes(state_actions[self.action[state_actions] == action])
        next_states = self.next_state[outcomes].tolist()
        return list(zip(next_states, self.terminated[outcomes].tolist(), strict=True))

    def has_any_outcome(self, outcome_mask: BoolArray) -> BoolArray:
        """Return whether each state-action pair has an outcome in `outcome_mask`."""
        mask = np.zeros(self.state_action_count, bool)
        mask[self.state_action[outcome_mask]] = True
        return mask

    def select_greedy(self, q_values: FloatArray) -> IntArray:
        """Return each state's first pair with the largest Q-value, or -1 if it has no pair.

        Args:
            q_values: An array with shape (state_actions, ...).

        Returns:
            State-action indices with shape (states, ...).
        """
        states = np.arange(self.state_count).reshape(-1, *[1] * (q_values.ndim - 1))
        ranks = q_values[self.padded_state_actions].argmax(axis=0)
        return np.asarray(self.padded_state_actions[ranks, states])

    def find_state_actions(self, states: IntArray, actions: IntArray) -> IntArray:
        """Return the indices of the pairs (`states[i]`, `actions[i]`), which must exist."""
        candidates, positions = self.state_actions_by_state.take(states)
        return candidates[self.action[candidates] == actions[positions]]

    def build_chain(self, policy_tables: IntArray) -> MarkovChain:
        """Return the Markov chain that a policy table induces. It stops where the table is -1.

        Args:
            policy_tables: An array with shape (states,), or (policies, states) for the disjoint
                union of several chains.
        """
        source, target, probability = self.get_transitions(policy_tables.ravel())
        if policy_tables.ndim > 1:
            first_nodes = np.arange(len(policy_tables) + 1) * self.state_count
            target = target + first_nodes[:-1].repeat(np.diff(source.searchsorted(first_nodes)))
        return MarkovChain(policy_tables.size, source, target, probability)

    def get_transitions(self, state_actions: IntArray) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the nonterminal outcomes of `state_actions`, in which -1 has none.

        Returns:
            For each outcome, the position of its pair, its next state and its probability.
        """
        offsets, counts, next_state, probability = self._nonterminal_outcomes
        outcomes, positions = concatenate_ranges(offsets[state_actions], counts[state_actions])
        return positions, next_state[outcomes], probability[outcomes]

    @cached_property
    def _nonterminal_outcomes(self) -> tuple[IntArray, IntArray, IntArray, FloatArray]:
        mask = self.is_nonterminal
        counts = np.bincount(self.state_action[mask], minlength=self.state_action_count + 1)
        return compute_offsets(counts), counts, self.next_state[mask], self.probability[mask]

    def select_state_actions(self, state_actions: IntArray) -> TabularMDP:
        """Return the MDP with only the pairs `state_actions`, in that order."""
        outcomes, _ = self.get_outcomes(state_actions)
        return TabularMDP(
            state_count=self.state_count,
            state=self.state[state_actions],
            action=self.action[state_actions],
            outcome_count=self.outcome_count[state_actions],
            visit_count=self.visit_count[state_actions],
            next_state=self.next_state[outcomes],
            terminated=self.terminated[outcomes],
            ambiguous_termination=self.ambiguous_termination[outcomes],
            probability=self.probability[outcomes],
            reward=self.reward.take(outcomes, axis=0),
            variance=self.variance.take(outcomes, axis=0),
        )

    def concatenate(self, other: TabularMDP) -> TabularMDP:
        """Return this MDP's pairs followed by those of `other`, which has the same states."""
        columns = {
            column.name: np.concatenate([getattr(self, column.name), getattr(other, column.name)])
            for column in fields(self)
            if column.name != "state_count"
        }
        return TabularMDP(state_count=max(self.state_count, other.state_count), **columns)

    def redirect_outcomes(
        self,
        outcomes: IntArray,
        next_state: IntArray,
        terminated: BoolArray,
        probability: FloatArray,
    ) -> TabularMDP:
        """Return the MDP whose outcomes are copies of `outcomes` with new destinations.

        Outcomes of one pair that share a destination are merged, which preserves the mean and the
        variance of the reward.

        Args:
            outcomes: The outcome that supplies the pair and the reward of each copy.
            next_state: The next state of each copy.
            terminated: Whether each copy ends the episode.
            probability: The probability of each copy.
        """
        keys = (self.state_action[outcomes] * self.state_count + next_state) * 2 + terminated
        # The keys are nearly sorted, which a stable sort exploits.
        order = np.argsort(keys, kind="stable")
        is_first = mark_group_starts(keys[order])
        merged_keys = keys[order[is_first]]
        groups = np.empty_like(order)
        groups[order] = is_first.cumsum() - 1
        merged_probability = np.bincount(groups, probability)
        fraction = (probability / np.maximum(merged_probability[groups], 1e-300))[:, None]
        # Averaging the deviations from one member leaves equal rewards exactly as they are.
        reward = self.reward.take(outcomes[order[is_first]], axis=0).astype(float)
        deviations = self.reward.take(outcomes, axis=0) - reward.take(groups, axis=0)
        shifts = sum_by_group(groups, fraction * deviations, len(merged_keys))
        reward += shifts
        variance = (deviations - shifts.take(groups, axis=0)) ** 2
        variance += self.variance.take(outcomes, axis=0)
        state_actions, merged_next_state = np.divmod(merged_keys // 2, self.state_count)
        return replace(
            self,
            outcome_count=np.bincount(state_actions, minlength=self.state_action_count),
            next_state=merged_next_state,
            terminated=merged_keys % 2 == 1,
            ambiguous_termination=np.bincount(groups, self.ambiguous_termination[outcomes]) > 0,
            probability=merged_probability,
            reward=reward,
            variance=sum_by_group(groups, fraction * variance, len(merged_keys)),
        )

    def make_continuing(self, start: StartDistribution) -> TabularMDP:
        """Return the MDP in which each terminal outcome leads to `start` instead."""
        if not self.terminated.any():
            return self
        copy_counts = np.where(self.terminated, len(start.states), 1)
        start_indices, outcomes = concatenate_ranges(np.zeros_like(copy_counts), copy_counts)
        is_restart = self.terminated[outcomes]
        start_probability = np.where(is_restart, start.probability[start_indices], 1)
        return self.redirect_outcomes(
            outcomes,
            next_state=np.where(is_restart, start.states[start_indices], self.next_state[outcomes]),
            terminated=np.zeros_like(is_restart),
            probability=self.probability[outcomes] * start_probability,
        )
