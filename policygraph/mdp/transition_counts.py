"""The maximum-likelihood model of an environment, kept as transition counts."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from policygraph.mdp.action_masks import ActionMaskStore
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.sample_log import SampleLog
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.mdp.time_limit import TimeLimitEstimator
from policygraph.mdp.truncations import TruncationTracker
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.utils.tolerances import CANCELLATION_RTOL
lazy from policygraph.mdp.counts_conversion import convert_to_mdp
lazy from policygraph.mdp.counts_serialization import dump_counts

NO_OUTCOME = -1


class TransitionCounts:
    """A `Model` estimated from transitions, stored in append-only columns.

    An *outcome* is a state-action pair, a next state and a termination flag. Pairs and outcomes
    are indexed in order of first appearance. Reward moments are updated with the weighted form of
    Welford's algorithm (Welford 1962; West 1979). Other modules read the attributes, and change
    them only through the methods.

    Attributes:
        state_actions_by_state: For each state, the pair index of each tried action.
        state: The state of each pair.
        action: The action of each pair.
        first_outcome: The first outcome of each pair.
        visit_count: The number of visits to each pair.
        state_action: The pair of each outcome.
        next_state: The next state of each outcome.
        terminated: Whether each outcome is known to terminate the episode.
        outcome_visit_count: The number of occurrences of each outcome.
        mean_reward: The mean rewards, flattened from shape (outcomes, objectives).
        squared_deviations: The sums of squared deviations from `mean_reward`, in its layout.
        outcomes_by_state_action: For each pair with several outcomes, their indices by
            (next state, terminated).
        ambiguous_outcomes: Outcomes seen only on steps that the time limit may have terminated.
            They can serve only as the last step of an episode.
        conflicting_outcomes: Ambiguous outcomes whose pair has also led to another state, in an
            otherwise deterministic model. See `tolerate_conflicts`.
        start_counts: The number of episodes that started in each state.
        termination_counts: The number of terminating outcomes of each action.
        new_outcome_count: How often the successors of an existing pair have changed.
        max_conflict_count: See `tolerate_conflicts`.
    """

    def __init__(self, state_action_index: StateActionIndex) -> None:
        self.state_action_index = state_action_index
        self.action_masks = ActionMaskStore(state_action_index.actions)
        self.time_limit_estimator = TimeLimitEstimator()
        self.truncations = TruncationTracker(self)
        self.samples = SampleLog()
        self.state_actions_by_state: list[dict[int, int]] = []
        self.state = array("i")
        self.action = array("i")
        self.first_outcome = array("i")
        self.visit_count = array("d")
        self.state_action = array("i")
        self.next_state = array("i")
        self.terminated = array("b")
        self.outcome_visit_count = array("d")
        self.mean_reward = array("d")
        self.squared_deviations = array("d")
        self.outcomes_by_state_action: dict[int, dict[tuple[int, bool], int]] = {}
        self.ambiguous_outcomes: set[int] = set()
        self.conflicting_outcomes: set[int] = set()
        self.start_counts: Counter[int] = Counter()
        self.termination_counts: defaultdict[int, int] = defaultdict(int)
        self.revision_count = 0
        self.new_outcome_count = 0
        self.is_stochastic = False
        self.is_exact_model = False
        self.max_conflict_count = 0

    @property
    def state_count(self) -> int:
        return len(self.state_actions_by_state)

    @property
    def state_action_count(self) -> int:
        return len(self.visit_count)

    @property
    def time_limit(self) -> int | None:
        return self.time_limit_estimator.time_limit

    @property
    def version(self) -> tuple[int, ...]:
        # With a single start state, further episodes do not change the start distribution.
        start_version = len(self.start_counts)
        if start_version > 1:
            start_version = int(self.start_counts.total())
        return self.state_count, len(self.next_state), self.revision_count, start_version

    @property
    def start_states(self) -> Collection[int]:
        return self.start_counts.keys()

    @property
    def start_sample_count(self) -> float:
        return math.inf if self.is_exact_model else self.start_counts.total()

    def add_state(self, key: Hashable) -> int:
        """Return the index of the state with this key, and add it first if it is new."""
        state = self.state_action_index.states.add(key)
        if state == len(self.state_actions_by_state):
            self.state_actions_by_state.append({})
        return state

    def record_start(self, state: int, weight: Any = 1) -> None:
        """Count `weight` episodes that start in `state`. The weight may be a probability."""
        self.start_counts[state] += weight

    def record_transition(
        self,
        state: int,
        action: int,
        reward: list[float],
        next_state: int,
        terminated: bool,
        is_ambiguous: bool = False,
        weight: float = 1.0,
        step: int | None = None,
    ) -> int:
        """Count one transition.

        Args:
            state: The state index.
            action: The action index.
            reward: A result of `RewardValidator.validate`.
            next_state: The index of the next state.
            terminated: Whether the episode terminated.
            is_ambiguous: Whether the time limit may have set `terminated`.
            weight: The number of occurrences, or a probability in an exact model.
            step: The number of earlier steps of the episode. If it is given and the model is
                stochastic, the transition is also added to `samples`.

        Returns:
            `next_state`, or the pair's only known next state if they differ by rounding error.
        """
        pair = self.state_actions_by_state[state].get(action)
        if pair is None:
            pair = self.state_actions_by_state[state][action] = len(self.visit_count)
            self.state.append(state)
            self.action.append(action)
            self.first_outcome.append(len(self.outcome_visit_count))
            self.visit_count.append(weight)
            self._add_outcome(pair, reward, next_state, terminated, is_ambiguous, weight)
            if self.is_stochastic and step is not None:
                self.samples.append(len(self.next_state) - 1, step, reward)
            return next_state

        outcome = self.first_outcome[pair]
        first_next_state = self.next_state[outcome]
        if first_next_state != next_state and self._is_rounding_drift(pair, next_state):
            next_state = first_next_state
        if (
            first_next_state != next_state
            or self.terminated[outcome] != terminated
            or pair in self.outcomes_by_state_action
            or outcome in self.ambiguous_outcomes
        ):
            if not self.is_stochastic:
                if first_next_state != next_state:
                    self._record_conflict(outcome)
                if outcome in self.conflicting_outcomes:
                    return next_state
            outcome_count = len(self.next_state)
            match = self._match_outcome(pair, reward, next_state, terminated, is_ambiguous, weight)
            if match is None:
                if len(self.next_state) > outcome_count and step is not None:
                    self.samples.append(outcome_count, step, reward)
                return next_state
            outcome = match

        self.visit_count[pair] += weight
        self.outcome_visit_count[outcome] += weight
        offset = outcome * len(reward)
        if self.mean_reward[offset : offset + len(reward)].tolist() != reward:
            for index, value in enumerate(reward, offset):
                delta = value - self.mean_reward[index]
                if delta and (
                    self.squared_deviations[index]
                    or not self.state_action_index.is_reward_rounding(delta, value)
                ):
                    self.mean_reward[index] += delta * weight / self.outcome_visit_count[outcome]
                    residual = value - self.mean_reward[index]
                    self.squared_deviations[index] += weight * delta * residual
                    self.is_stochastic = True
        if self.is_stochastic:
            self.revision_count += 1
            if step is not None:
                self.samples.append(outcome, step, reward)
        return next_state

    def record_moments(
        self, state: int, action: int, next_state: int, terminated: bool, moments: Sequence[Any]
    ) -> int:
        """Count several transitions with one outcome. Return its index, or `NO_OUTCOME`.

        Args:
            state: The state index.
            action: The action index.
            next_state: The index of the next state.
            terminated: Whether they terminated their episodes.
            moments: Their number, their mean reward, and its sums of squared deviations.
        """
        weight, reward, squared_deviations = moments
        next_state = self.record_transition(
            state, action, reward, next_state, terminated, weight=weight
        )
        outcome = self.find_outcome(state, action, next_state, terminated)
        if outcome is None or (outcome in self.conflicting_outcomes and not self.is_stochastic):
            return NO_OUTCOME
        if any(squared_deviations):
            self.mark_stochastic()
            for index, value in enumerate(squared_deviations, outcome * len(reward)):
                self.squared_deviations[index] += value
        return outcome

    def mark_terminal(self, outcome: int) -> None:
        """Declare that every occurrence of a non-terminal outcome ended its episode."""
        pair = self.state_action[outcome]
        outcomes = self.outcomes_by_state_action.get(pair)
        if outcomes is not None:
            del outcomes[self.next_state[outcome], False]
            outcomes.setdefault((self.next_state[outcome], True), outcome)
        self.terminated[outcome] = True
        self.ambiguous_outcomes.discard(outcome)
        self.termination_counts[self.action[pair]] += 1
        self.revision_count += 1
        self.new_outcome_count += 1

    def mark_ambiguous(self, outcome: int) -> None:
        """Declare that a non-terminal outcome may be terminal."""
        self.ambiguous_outcomes.add(outcome)
        self.revision_count += 1

    def move_to_terminal(self, outcome: int, rewards: FloatArray, positions: IntArray) -> int:
        """Recount some occurrences of a non-terminal outcome as terminal. Return their outcome.

        Args:
            outcome: The outcome index.
            rewards: The reward of each occurrence, with shape (count, objective_count).
            positions: Their positions in `samples`, or -1.
        """
        total = self.outcome_visit_count[outcome]
        remaining = total - len(rewards)
        if remaining <= 0:
            self.mark_terminal(outcome)
            return outcome
        columns = slice(outcome * rewards.shape[1], (outcome + 1) * rewards.shape[1])
        mean = np.array(self.mean_reward[columns])
        squares = np.array(self.squared_deviations[columns])
        deviations = np.where(squares > 0, rewards - mean, 0)
        shift = -deviations.sum(axis=0) / remaining
        new_squares = squares - (deviations**2).sum(axis=0) - remaining * shift**2
        new_squares[new_squares <= CANCELLATION_RTOL * squares] = 0
        self.mean_reward[columns] = array("d", mean + shift)
        self.squared_deviations[columns] = array("d", new_squares)
        pair = self.state_action[outcome]
        self.outcome_visit_count[outcome] = remaining
        self.visit_count[pair] -= len(rewards)
        self.ambiguous_outcomes.discard(outcome)
        self.is_stochastic = True
        moments = len(rewards), rewards.mean(0).tolist(), (len(rewards) * rewards.var(0)).tolist()
        terminal = self.record_moments(
            self.state[pair], self.action[pair], self.next_state[outcome], True, moments
        )
        self.samples.replace_outcome(positions, terminal)
        return terminal

    def tolerate_conflicts(self, max_conflict_count: int) -> None:
        """Keep the model deterministic although up to this many pairs have several next states.

        Two paths to one float32 observation can differ in hidden low-order bits, which a threshold
        in the dynamics later amplifies. The outcome of such a pair is marked as conflicting, and
        its further transitions are not counted while the model is deterministic.
        """
        self.max_conflict_count = max_conflict_count

    def mark_stochastic(self) -> None:
        """Declare that the environment is stochastic, although the counts do not show it yet."""
        self.is_stochastic = True
        self.revision_count += 1

    def mark_exact(self) -> None:
        """Declare that the weights are given probabilities, not counts."""
        self.is_exact_model = True

    def get_outcomes(self, pair: int) -> Sequence[int]:
        """Return the outcome indices of a state-action pair."""
        outcomes = self.outcomes_by_state_action.get(pair)
        return (self.first_outcome[pair],) if outcomes is None else list(outcomes.values())

    def find_outcome(
        self, state: int, action: int, next_state: int, terminated: bool
    ) -> int | None:
        """Return the index of an outcome, or None if it was never counted."""
        pair = self.state_actions_by_state[state].get(action)
        if pair is None:
            return None
        outcomes = self.outcomes_by_state_action.get(pair)
        if outcomes is not None:
            return outcomes.get((next_state, terminated))
        outcome = self.first_outcome[pair]
        is_match = self.next_state[outcome] == next_state and self.terminated[outcome] == terminated
        return outcome if is_match else None

    def can_take_mask(self, state: int, allowed_actions: Collection[int]) -> bool:
        """Return whether `state` has no mask yet, and has tried only actions of this one."""
        tried_actions = self.state_actions_by_state[state].keys()
        return state not in self.action_masks and tried_actions <= set(allowed_actions)

    def get_tried_actions(self, state: int) -> Collection[int]:
        return self.state_actions_by_state[state].keys()

    def get_successors(self, state: int, action: int) -> Sequence[tuple[int, bool]]:
        outcomes = self.get_outcomes(self.state_actions_by_state[state][action])
        return [(self.next_state[outcome], bool(self.terminated[outcome])) for outcome in outcomes]

    def count_untried_actions(self) -> IntArray:
        tried_counts = np.bincount(np.array(self.state, np.intp), minlength=self.state_count)
        untried_counts = len(self.state_action_index.actions) - tried_counts
        for state in self.action_masks:
            allowed = set(self.action_masks.get_allowed_actions(state))
            untried_counts[state] = len(allowed - self.state_actions_by_state[state].keys())
        return untried_counts

    def has_positive_nonterminal_reward(self) -> bool:
        """Return whether any outcome that continues the episode has a positive reward."""
        rewards = np.array(self.mean_reward).reshape(len(self.next_state), -1)
        return bool((rewards[~np.array(self.terminated, bool)] > 0).any())

    def get_most_common_start(self) -> int:
        """Return the state in which the most episodes started."""
        return self.start_counts.most_common(1)[0][0]

    def get_start_distribution(self) -> StartDistribution:
        counts = np.array(list(self.start_counts.values()), float)
        return StartDistribution(np.array(list(self.start_counts), np.intp), counts / counts.sum())

    def build_mdp(self) -> TabularMDP:
        """Return a copy of the model as arrays. State-action pairs keep their indices."""
        return convert_to_mdp(self)

    def state_dict(self) -> Checkpoint:
        """Return the counts, with their state-action index, masks and time-limit estimator."""
        return dump_counts(self)

    def _is_rounding_drift(self, pair: int, next_state: int) -> bool:
        """Return whether `next_state` is the pair's only next state, up to rounding error."""
        if self.is_exact_model or pair in self.outcomes_by_state_action:
            return False
        index = self.state_action_index
        known_state = self.next_state[self.first_outcome[pair]]
        get_mask = self.action_masks.get_allowed_actions
        return get_mask(next_state) == get_mask(known_state) and index.are_states_close(
            index.states.keys[next_state], index.states.keys[known_state]
        )

    def _record_conflict(self, outcome: int) -> None:
        conflicts = self.conflicting_outcomes
        if outcome not in conflicts and len(conflicts) < self.max_conflict_count:
            conflicts.add(outcome)
            self.ambiguous_outcomes.add(outcome)
            self.terminated[outcome] = False
            self.revision_count += 1
            self.new_outcome_count += 1

    def _match_outcome(
        self,
        pair: int,
        reward: list[float],
        next_state: int,
        terminated: bool,
        is_ambiguous: bool,
        weight: float,
    ) -> int | None:
        """Return the existing outcome to which the caller must add a transition.

        Returns None if the transition was added as a new outcome, or is ambiguous between two.
        """
        outcomes = self.outcomes_by_state_action.get(pair)
        if outcomes is None:
            first = self.first_outcome[pair]
            outcomes = {(self.next_state[first], bool(self.terminated[first])): first}
        nonterminal = outcomes.get((next_state, False))
        terminal = outcomes.get((next_state, True))
        if is_ambiguous:
            if nonterminal is not None and terminal is not None:
                return None
            outcome = nonterminal if terminal is None else terminal
        elif nonterminal is not None and nonterminal in self.ambiguous_outcomes:
            # This transition resolves the ambiguity.
            outcome = outcomes[next_state, terminated] = outcomes.pop((next_state, False))
            self.ambiguous_outcomes.remove(outcome)
            self.terminated[outcome] = terminated
            self.revision_count += 1
            if terminated:
                self.new_outcome_count += 1
        else:
            outcome = terminal if terminated else nonterminal
        if outcome is None:
            outcomes[next_state, terminated and not is_ambiguous] = len(self.outcome_visit_count)
            self.outcomes_by_state_action[pair] = outcomes
            self.is_stochastic = True
            self.new_outcome_count += 1
            self.visit_count[pair] += weight
            self._add_outcome(pair, reward, next_state, terminated, is_ambiguous, weight)
        if self.is_stochastic:
            self.revision_count += 1
        return outcome

    def _add_outcome(
        self,
        pair: int,
        reward: list[float],
        next_state: int,
        terminated: bool,
        is_ambiguous: bool,
        weight: float,
    ) -> None:
        if terminated:
            self.termination_counts[self.action[pair]] += 1
            if is_ambiguous:
                self.ambiguous_outcomes.add(len(self.outcome_visit_count))
        self.state_action.append(pair)
        self.next_state.append(next_state)
        self.terminated.append(terminated and not is_ambiguous)
        self.outcome_visit_count.append(weight)
        self.mean_reward.extend(reward)
        self.squared_deviations.frombytes(bytes(8 * len(reward)))
