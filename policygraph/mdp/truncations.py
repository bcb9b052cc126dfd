"""Deciding whether a truncation ends an episode's return, and counting it accordingly.

At the time limit a truncation is the horizon, and in a log it usually marks where recording
stopped: the transition is then *censored*, and counted as non-terminal. Any other truncation is
counted as a terminal outcome. Where the kind is not known yet, the transition is counted as
censored and kept, so that it can be moved later.
"""

import math
from array import array
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import special

from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray, sort_unique
lazy from policygraph.mdp.transition_counts import TransitionCounts

# Bounds the probability that one test ties any censored outcome of a log. Empirical.
_SIGNIFICANCE_LEVEL = 0.01
# The growth of a log after which it is tested again, so that the tests take linear time in all.
_RETEST_GROWTH = 1.1
# Multiples of the golden ratio, modulo 1, are a low-discrepancy sequence.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_NO_SAMPLE = -1


class TruncatedStep(NamedTuple):
    """A transition with `truncated` set. `length` is that of the episode that it ends."""

    state: int
    action: int
    reward: list[float]
    next_state: int
    terminated: bool
    length: int


class _UndecidedSteps:
    """Censored transitions: each one's outcome, episode length, sample position and reward."""

    def __init__(self) -> None:
        self.indices = array("q")
        self.rewards = array("d")

    def __len__(self) -> int:
        return len(self.indices) // 3

    def get_columns(self) -> tuple[IntArray, IntArray, IntArray, FloatArray]:
        outcomes, lengths, positions = np.array(self.indices, np.intp).reshape(-1, 3).T
        return outcomes, lengths, positions, np.array(self.rewards).reshape(len(self), -1)

    def keep(self, keep_mask: BoolArray) -> None:
        rewards = np.array(self.rewards).reshape(len(self), -1)
        self.indices = array("q", np.array(self.indices).reshape(-1, 3)[keep_mask].tobytes())
        self.rewards = array("d", rewards[keep_mask].tobytes())


class TruncationTracker:
    """Records the truncated transitions and the episode ends of one `TransitionCounts`."""

    def __init__(self, counts: TransitionCounts) -> None:
        self._counts = counts
        self._undecided = _UndecidedSteps()
        self._undecided_logged = _UndecidedSteps()
        self._censored_counts: Counter[int] = Counter()
        self._interruption_counts: Counter[int] = Counter()
        self._logged_length_counts: Counter[int] = Counter()
        self._next_test_size = 0.0

    @property
    def nbytes(self) -> int:
        lists = self._undecided, self._undecided_logged
        return sum(8 * (len(steps.indices) + len(steps.rewards)) for steps in lists)

    def record_episode_end(
        self, length: int, terminated: bool, truncated: bool, *, is_logged: bool = False
    ) -> None:
        """Update the time limit. If that refutes it, its truncations become terminal outcomes."""
        estimator = self._counts.time_limit_estimator
        estimator.record_episode_end(length, terminated, truncated, is_logged=is_logged)
        undecided = self._undecided
        # They all have one length: that of the longest episode when they were recorded.
        if undecided.indices and estimator.is_interruption(undecided.indices[1]):
            self._move_to_terminal(undecided, np.ones(len(undecided), bool))

    def record_logged_lengths(self, length_counts: dict[int, int]) -> None:
        """Count complete or censored episodes of a log, by their length."""
        self._logged_length_counts.update(length_counts)

    def record_truncation(
        self, step: TruncatedStep, *, declared_limit: int | None, continuing: bool, is_logged: bool
    ) -> bool:
        """Count a truncated transition and its episode's end. Return whether it is terminal."""
        counts = self._counts
        estimator = counts.time_limit_estimator
        is_ambiguous = step.terminated and estimator.is_termination_ambiguous(step.length)
        is_declared = declared_limit is not None and step.length >= declared_limit
        is_early = not is_declared and estimator.is_interruption(step.length)
        self.record_episode_end(step.length, step.terminated, True, is_logged=is_logged)
        if is_declared:
            estimator.confirmed_length = step.length
        if is_ambiguous and continuing:
            # An ambiguous step can only be an episode's last, and a continuing task has none.
            return False
        if step.terminated and not is_ambiguous:
            self._count_step(step, terminated=True)
            return True
        terminal = counts.find_outcome(step.state, step.action, step.next_state, True)
        if is_early and (not is_logged or terminal in self._interruption_counts):
            self._record_interruption(step, continuing)
            return True
        if self._is_imputed_as_terminal(step, terminal):
            self._count_step(step, terminated=True)
            return False
        # A last step may hide an interruption, so a deterministic model waits for an earlier one.
        may_hide_outcome = bool(self._interruption_counts) and not counts.is_stochastic
        is_ambiguous |= may_hide_outcome and terminal is None and not (continuing or is_logged)
        self._record_censored_step(step, is_ambiguous, is_declared, is_logged)
        return False

    def find_survived_outcomes(self) -> BoolArray:
        """Return, for each outcome, whether an episode was seen to continue after it."""
        counts = self._counts
        survivals = np.array(counts.outcome_visit_count)
        survivals[list(self._censored_counts)] -= list(self._censored_counts.values())
        return (survivals > 0) & ~np.array(counts.terminated, bool)

    def test_logged_truncations(self, *, only_if_due: bool = False) -> None:
        """Make terminal the truncations of a log that are tied to the transition taken."""
        undecided = self._undecided_logged
        if len(undecided) < 2:
            return
        size = self._logged_length_counts.total()
        if only_if_due and size < self._next_test_size:
            return
        self._next_test_size = size * _RETEST_GROWTH
        while len(undecided) > 1 and (is_tied := self._find_tied_steps()).any():
            self._move_to_terminal(undecided, is_tied)

    def state_dict(self) -> Checkpoint:
        document = {key: sorted(counter.items()) for key, counter in self._get_counters().items()}
        return Checkpoint(
            documents={"truncations": {**document, "next_test_size": self._next_test_size}},
            arrays={key: np.array(column) for key, column in self._get_arrays().items()},
        )

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        """Fill an empty tracker with what `state_dict` returned."""
        document = checkpoint.documents["truncations"]
        self._next_test_size = document["next_test_size"]
        for key, counter in self._get_counters().items():
            counter.update(dict(document[key]))
        for key, column in self._get_arrays().items():
            column.frombytes(checkpoint.arrays[key].astype(column.typecode).tobytes())

    def _get_counters(self) -> dict[str, Counter[int]]:
        return {
            "censored": self._censored_counts,
            "interruptions": self._interruption_counts,
            "logged_lengths": self._logged_length_counts,
        }

    def _get_arrays(self) -> dict[str, array[Any]]:
        return {
            "truncations/indices": self._undecided.indices,
            "truncations/rewards": self._undecided.rewards,
            "truncations/logged_indices": self._undecided_logged.indices,
            "truncations/logged_rewards": self._undecided_logged.rewards,
        }

    def _count_step(self, step: TruncatedStep, terminated: bool, is_ambiguous: bool = False) -> int:
        return self._counts.record_transition(
            step.state,
            step.action,
            step.reward,
            step.next_state,
            terminated,
            is_ambiguous,
            step=step.length - 1,
        )

    def _count_survivals(self, outcome: int | None) -> float:
        if outcome is None:
            return 0
        return self._counts.outcome_visit_count[outcome] - self._censored_counts[outcome]

    def _record_interruption(self, step: TruncatedStep, continuing: bool) -> None:
        counts = self._counts
        outcome = counts.find_outcome(step.state, step.action, step.next_state, False)
        if outcome is not None and not self._count_survivals(outcome):
            counts.mark_terminal(outcome)
        is_first = not self._interruption_counts
        next_state = self._count_step(step, terminated=True)
        terminal = counts.find_outcome(step.state, step.action, next_state, True)
        if terminal is not None:
            self._interruption_counts[terminal] += 1
        if is_first and not continuing and not counts.is_stochastic:
            for outcome in self._censored_counts:
                if not counts.terminated[outcome] and not self._count_survivals(outcome):
                    counts.mark_ambiguous(outcome)

    def _is_imputed_as_terminal(self, step: TruncatedStep, terminal: int | None) -> bool:
        """Draw whether a last step was also an interruption, at the rate of the earlier steps."""
        if terminal is None or terminal not in self._interruption_counts:
            return False
        counts = self._counts
        outcome = counts.find_outcome(step.state, step.action, step.next_state, False)
        interruption_count = self._interruption_counts[terminal]
        probability = interruption_count / (interruption_count + self._count_survivals(outcome))
        draw = counts.visit_count[counts.state_action[terminal]] * _GOLDEN_RATIO % 1
        return draw < probability

    def _record_censored_step(
        self, step: TruncatedStep, is_ambiguous: bool, is_declared: bool, is_logged: bool
    ) -> None:
        counts = self._counts
        position = counts.samples.end_position
        pair = counts.state_actions_by_state[step.state].get(step.action)
        visit_count = 0 if pair is None else counts.visit_count[pair]
        next_state = self._count_step(step, is_ambiguous, is_ambiguous)
        outcome = counts.find_outcome(step.state, step.action, next_state, False)
        if outcome is None or counts.visit_count[counts.state_action[outcome]] == visit_count:
            return
        self._censored_counts[outcome] += 1
        if not counts.is_stochastic and self._count_survivals(outcome):
            counts.time_limit_estimator.confirmed_length = step.length
        if not is_declared:
            undecided = self._undecided_logged if is_logged else self._undecided
            has_sample = counts.samples.end_position > position
            undecided.indices.extend((outcome, step.length, position if has_sample else _NO_SAMPLE))
            undecided.rewards.extend(step.reward)

    def _move_to_terminal(self, undecided: _UndecidedSteps, move_mask: BoolArray) -> None:
        outcomes, _, positions, rewards = undecided.get_columns()
        rows = np.flatnonzero(move_mask)
        rows = rows[np.argsort(outcomes[rows], kind="stable")]
        for group in np.split(rows, np.flatnonzero(np.diff(outcomes[rows])) + 1):
            outcome = int(outcomes[group[0]])
            self._censored_counts[outcome] -= len(group)
            if not self._counts.terminated[outcome]:
                outcome = self._counts.move_to_terminal(outcome, rewards[group], positions[group])
            self._interruption_counts[outcome] += len(group)
        undecided.keep(~move_mask)

    def _find_tied_steps(self) -> BoolArray:
        """Test whether an outcome is truncated more often than others (one-sided binomial test).

        The rate under the null hypothesis is the highest among the other outcomes: of all, of
        those at the same steps and, if the outcome also continues, of those in the same state.
        """
        counts = self._counts
        outcomes, lengths, _, _ = self._undecided_logged.get_columns()
        is_early = lengths <= counts.time_limit_estimator.max_survived_length
        size = len(counts.outcome_visit_count)
        at_limit = np.bincount(outcomes[~is_early], minlength=size)
        trials = np.array(counts.outcome_visit_count) - at_limit
        trials[np.array(counts.terminated, bool)] = 0
        early_outcomes = outcomes[is_early]
        early_lengths = lengths[is_early]
        events = np.bincount(early_outcomes, minlength=size)
        if events.max() < 2:
            return np.zeros(len(outcomes), bool)

        length_counts = np.zeros(max(max(self._logged_length_counts), int(lengths.max())) + 1)
        length_counts[list(self._logged_length_counts)] = list(self._logged_length_counts.values())
        survivors = length_counts.sum() - length_counts.cumsum()
        codes = early_outcomes * len(survivors) + early_lengths
        distinct_codes = sort_unique(codes)
        code_indices = np.searchsorted(distinct_codes, codes)
        own = np.bincount(code_indices)[code_indices]
        others = np.bincount(early_lengths)[early_lengths] - own
        step_rates = others / np.maximum(survivors[early_lengths] + others, 1)
        step_rate = np.bincount(early_outcomes, step_rates, size) / np.maximum(events, 1)
        distinct_step_count = np.bincount(distinct_codes // len(survivors), minlength=size)

        states = np.array(counts.state)[np.array(counts.state_action)]
        state_events = np.bincount(states, events)[states] - events
        state_trials = np.bincount(states, trials)[states] - trials
        state_rate = _bound_rate(state_events, state_trials)
        state_rate[(state_trials == 0) & (distinct_step_count > 1)] = 0
        total_rate = _bound_rate(events.sum() - events, trials.sum() - trials)
        never_continues = events >= trials
        rate = np.max([total_rate, step_rate, np.where(never_continues, 0, state_rate)], axis=0)

        # With nothing to compare, recordings of one length would look like such an outcome.
        is_testable = never_continues | (distinct_step_count > 1) | (state_trials > 0)
        tested = np.flatnonzero((events > 1) & is_testable)
        # The first truncation of an outcome is what selects it, so it is no evidence.
        trial_counts = np.maximum(trials[tested].astype(np.int64), events[tested]) - 1
        p_values = special.bdtrc(events[tested] - 2, trial_counts, np.minimum(rate[tested], 1))
        tied_outcomes = tested[p_values * np.count_nonzero(events) < _SIGNIFICANCE_LEVEL]
        return is_early & np.isin(outcomes, tied_outcomes)


def _bound_rate(event_counts: Any, trial_counts: Any) -> FloatArray:
    """Return Laplace's estimate of a probability, plus about one standard error."""
    rates: FloatArray = (event_counts + 1 + np.sqrt(event_counts)) / (trial_counts + 2)
    return rates
