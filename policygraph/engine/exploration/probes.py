"""Scripts that test the model's assumptions: determinism, the start states and the time limit."""

import numpy as np

from policygraph.engine.exploration.base import (
    ActionScript,
    EpisodeCursor,
    restart_episode,
    select_least_tried,
)
from policygraph.engine.exploration.config import ExplorationConfig
from policygraph.engine.exploration.shortest_path import DijkstraSearch, NextHop
from policygraph.mdp.reachability import compute_attractor_policy, find_end_components
from policygraph.mdp.transition_counts import TransitionCounts


class ModelProber:
    """Generates episodes that each answer one question about the environment."""

    def __init__(
        self, counts: TransitionCounts, cursor: EpisodeCursor, config: ExplorationConfig
    ) -> None:
        self._counts = counts
        self._cursor = cursor
        self._config = config
        self._replayed_conflicts: set[int] = set()

    @property
    def has_new_conflicts(self) -> bool:
        """Whether `replay_conflicts` has an outcome to examine."""
        return self._counts.conflicting_outcomes != self._replayed_conflicts

    def repeat_first_step(self) -> ActionScript:
        """Repeat one first step, to test whether continuous observations ever recur."""
        action = select_least_tried(self._counts, self._cursor.state)
        for _ in range(self._config.repeat_probe_count):
            yield from restart_episode(self._cursor)
            yield action

    def sample_start_states(self, target_count: int) -> ActionScript:
        """Take one-step episodes until the start distribution has `target_count` samples."""
        missing_count = target_count - self._counts.start_counts.total()
        for _ in range(min(missing_count, self._config.max_start_samples)):
            yield from restart_episode(self._cursor)
            yield select_least_tried(self._counts, self._cursor.state)

    def retry_ambiguous_outcomes(self) -> ActionScript:
        """Repeat steps that the time limit may have terminated, earlier in an episode."""
        counts = self._counts
        for outcome in sorted(counts.ambiguous_outcomes)[: self._config.max_ambiguous_retries]:
            if outcome not in counts.conflicting_outcomes or counts.is_stochastic:
                yield from self._retry_outcome(outcome, self._find_path(outcome))

    def replay_conflicts(self) -> ActionScript:
        """Mark the model as stochastic if one action sequence leads to several states.

        If all replays agree, the conflict came from rounding: see `tolerate_conflicts`.
        """
        counts = self._counts
        for outcome in sorted(counts.conflicting_outcomes - self._replayed_conflicts):
            if not counts.is_stochastic:
                next_hops = self._find_path(outcome)
                next_states = set()
                for _ in range(self._config.replays_per_conflict):
                    was_taken = yield from self._retry_outcome(outcome, next_hops)
                    if was_taken:
                        next_states.add(self._cursor.state)
                if len(next_states) > 1:
                    counts.mark_stochastic()
            self._replayed_conflicts.add(outcome)

    def probe_presumed_limit(self) -> ActionScript:
        """Test whether the longest truncations of a deterministic task are at a time limit.

        One episode takes that many steps with actions that have not truncated. If there is no such
        episode, it makes no difference.
        """
        counts = self._counts
        estimator = counts.time_limit_estimator
        length = estimator.max_truncated_length
        is_decided = estimator.is_interruption(length) or estimator.confirmed_length == length
        if is_decided or counts.is_stochastic:
            return
        # Each pair has one outcome, so pair and outcome indices coincide.
        has_survived = counts.truncations.find_survived_outcomes()
        states = np.array(counts.state)[has_survived]
        next_states = np.array(counts.next_state)
        max_steps = np.full(counts.state_count, length)
        for step_count in range(length):
            can_continue = np.zeros(len(max_steps), bool)
            reaches_length = max_steps[next_states[has_survived]] == length
            can_continue[states[reaches_length]] = True
            is_last = (max_steps == length) & ~can_continue
            if not is_last.any():
                break
            max_steps[is_last] = step_count
        if max_steps[list(counts.start_states)].max() < length:
            return
        scores = np.where(has_survived, max_steps[next_states], -1)
        cursor = self._cursor
        yield from restart_episode(cursor)
        for _ in range(length):
            pairs = counts.state_actions_by_state[cursor.state].values()
            known_pairs = [pair for pair in pairs if pair < len(scores)]
            if not known_pairs:
                return
            yield counts.action[max(known_pairs, key=scores.item)]
            if not cursor.step:
                return

    def probe_time_limit(self, step_budget: int) -> ActionScript[int]:
        """Stay in an end component, to reveal an undeclared time limit.

        Returns:
            The number of steps taken. It is 0 if the budget is under twice the longest episode.
        """
        cursor = self._cursor
        if step_budget < 2 * self._counts.time_limit_estimator.max_episode_length:
            return 0
        mdp = self._counts.build_mdp()
        policy_table = np.full(mdp.state_count, -1)
        internal_pairs = np.flatnonzero(find_end_components(mdp)[1])
        policy_table[mdp.state[internal_pairs]] = internal_pairs
        attractor_table = compute_attractor_policy(mdp, policy_table)
        yield from restart_episode(cursor)
        for step_count in range(step_budget):
            if cursor.state >= len(attractor_table) or attractor_table[cursor.state] < 0:
                return step_count
            yield int(mdp.action[attractor_table[cursor.state]])
            if not cursor.step:
                return step_count + 1
        return step_budget

    def _find_path(self, outcome: int) -> dict[int, NextHop] | None:
        """Return a path to an ambiguous outcome's state that leaves a further step after it."""
        counts = self._counts
        if outcome not in counts.ambiguous_outcomes:
            return None
        goal = counts.state[counts.state_action[outcome]]
        search = DijkstraSearch(counts, counts.get_most_common_start(), self._cursor.step_limit - 1)
        if search.find_nearest(lambda state: state == goal) is None:
            return None
        next_hops: dict[int, NextHop] = {}
        search.write_path(goal, next_hops)
        return next_hops

    def _retry_outcome(
        self, outcome: int, next_hops: dict[int, NextHop] | None
    ) -> ActionScript[bool]:
        """Follow `next_hops` and take the action of `outcome`. Return whether it was taken."""
        if next_hops is None:
            return False
        cursor = self._cursor
        pair = self._counts.state_action[outcome]
        yield from restart_episode(cursor)
        while cursor.state in next_hops and cursor.step + 2 < cursor.step_limit:
            yield next_hops[cursor.state].action
            if not cursor.step:
                return False
        if cursor.state != self._counts.state[pair]:
            return False
        yield self._counts.action[pair]
        return True
