"""Balanced wandering (Kearns and Singh 2002), with shortest paths to under-visited states."""

import math
import random

from policygraph.engine.exploration.base import DONE, RESET, select_least_tried
from policygraph.engine.exploration.config import ExplorationConfig
from policygraph.engine.exploration.count_bonus import CountBonusExplorer
from policygraph.engine.exploration.reservations import ReservedPaths
from policygraph.engine.exploration.shortest_path import DijkstraSearch, NextHop
from policygraph.mdp.transition_counts import TransitionCounts


class BalancedWandering:
    """Explores in rounds, each of which brings every reachable action to a target visit count.

    A round ends early if its paths keep failing, so that a state that is reached with a low
    probability cannot use up the budget. On a large stochastic model, searches have a budget per
    step, and a count-bonus plan selects the action whenever that is spent.

    Attributes:
        target_visit_count: The visits that every action has at the end of the current round.
        round_index: The number of rounds that this object has completed.
        copy_index: The copy of a vector environment that `select_action` refers to.
    """

    _reserved_paths: ReservedPaths | None

    def __init__(
        self, counts: TransitionCounts, rng: random.Random, config: ExplorationConfig
    ) -> None:
        self.target_visit_count = 1
        self.round_index = 0
        self.copy_index = 0
        self._counts = counts
        self._rng = rng
        self._config = config
        self._new_outcome_count = counts.new_outcome_count
        self._count_bonus = CountBonusExplorer(counts, rng)
        self._awaited_states: set[int] | None = None
        self._clear_round()

    def start_next_round(self) -> None:
        """Raise the target visit count by half, and by at least 1."""
        increment = max(self.target_visit_count // 2, 1)
        self.target_visit_count += min(increment, self._config.max_target_increment)
        self.round_index += 1
        self._clear_round()

    def begin_batch(self, copy_count: int) -> None:
        """Declare that earlier actions are recorded, and that the next ones are taken at once."""
        self._awaited_states = set()
        if self._reserved_paths is None:
            self._reserved_paths = ReservedPaths(
                self._counts, self._get_pending_actions, self._config
            )
        self._reserved_paths.begin_batch(copy_count)

    def invalidate_state(self, state: int) -> None:
        """Discard the pending actions of `state`, because its action mask has changed."""
        self._pending_actions.pop(state, None)

    def select_action(
        self, state: int, episode_step: int, step_limit: float, can_reset: bool
    ) -> int:
        """Return an action, `RESET`, or `DONE` at the end of the round.

        Args:
            state: The current state.
            episode_step: The number of steps so far in this episode.
            step_limit: The step at which the episode ends at the latest.
            can_reset: Whether to reset if a pending action is nearer to the start than to `state`.
        """
        pending = self._pending_actions.get(state)
        if pending is None:
            pending = self._get_pending_actions(state)
        reserved_paths = self._reserved_paths
        if pending:
            self._completed_visits += 1
            if reserved_paths is not None:
                reserved_paths.release(self.copy_index)
            if self._awaited_states is not None and self.target_visit_count == 1:
                self._awaited_states.add(state)
            return pending.pop()
        if self._new_outcome_count != self._counts.new_outcome_count:
            self._new_outcome_count = self._counts.new_outcome_count
            self._clear_paths()
        hop = None
        if reserved_paths is not None:
            hop = reserved_paths.find_hop(self.copy_index, state, step_limit - episode_step)
        if hop is None and self._awaited_states and state in self._awaited_states:
            return self._rng.choice(self._counts.action_masks.get_allowed_actions(state))
        if hop is None and reserved_paths is not None:
            hop = reserved_paths.plan_path(
                self.copy_index, state, episode_step, step_limit, can_reset
            )
        if hop is None:
            hop = self._next_hops.get(state)
            if (
                hop is None
                or not self._pending_actions.get(hop.goal)
                or episode_step + hop.step_count >= step_limit
            ):
                hop = self._plan_path(state, episode_step, step_limit, can_reset)
        if hop.is_stochastic:
            self._stochastic_step_count += 1
            allowance = self._config.stochastic_steps_per_visit * self._completed_visits
            if self._stochastic_step_count > self._config.base_stochastic_steps + allowance:
                return DONE
        return hop.action

    def _clear_round(self) -> None:
        self._pending_actions: dict[int, list[int]] = {}
        self._completed_visits: int = 0
        self._stochastic_step_count: int = 0
        self._searched_state_count: int = 0
        self._reserved_paths = None
        self._clear_paths()

    def _clear_paths(self) -> None:
        self._next_hops: dict[int, NextHop] = {}
        self._exhausted_states: set[int] = set()
        self._start_search: DijkstraSearch | None = None
        self._start_search_limit = math.inf
        if self._reserved_paths is not None:
            self._reserved_paths.clear_paths()

    def _get_pending_actions(self, state: int) -> list[int]:
        """Return the actions that `state` still needs in this round, the next one last."""
        pending = self._pending_actions.get(state)
        if pending is not None:
            return pending
        counts = self._counts
        pairs = counts.state_actions_by_state[state]
        termination_counts = counts.termination_counts
        draw_uniform = self._rng.random
        # Trying first the actions that seldom terminate saves paths back to this state.
        penalty = self._config.termination_penalty / (len(counts.visit_count) + 1)
        actions = sorted(
            counts.action_masks.get_allowed_actions(state),
            key=lambda action: draw_uniform() - penalty * termination_counts[action],
        )
        if self.target_visit_count == 1:
            pending = [action for action in actions if action not in pairs] if pairs else actions
        else:
            deficits = {
                action: self.target_visit_count
                - (counts.visit_count[pairs[action]] if action in pairs else 0)
                for action in actions
            }
            max_deficit = max(deficits.values(), default=0)
            pass_count = int(min(max_deficit, 2 * self._config.max_target_increment))
            pending = [
                action
                for pass_index in range(pass_count)
                for action, deficit in deficits.items()
                if deficit > pass_index
            ]
        self._pending_actions[state] = pending
        return pending

    def _is_goal(self, state: int) -> object:
        """Return whether `state` has a pending action, or a first result that is not recorded yet.

        A search must not expand the latter, because it would miss the new edge.
        """
        return self._get_pending_actions(state) or (
            self._awaited_states and state in self._awaited_states
        )

    def _plan_path(
        self, state: int, episode_step: int, step_limit: float, can_reset: bool
    ) -> NextHop:
        """Return the first hop toward the nearest pending action, which may be a reset."""
        if self._is_search_budget_spent():
            action = self._count_bonus.select_action(state, episode_step)
            return NextHop(action, state, 0, is_stochastic=True)
        start_states = self._counts.start_states
        max_cost = math.inf
        # New outcomes keep invalidating this search, so it is not rebuilt in mid-episode.
        is_deferred = self._start_search is None and self._counts.is_stochastic and episode_step
        if len(start_states) == 1 and not is_deferred:
            start_search = self._get_start_search(step_limit)
            previous_count = len(start_search.costs)
            goal = start_search.find_nearest(self._is_goal)
            self._searched_state_count += len(start_search.costs) - previous_count
            if goal is not None and not episode_step:
                start_search.write_path(goal, self._next_hops)
                return self._next_hops[state]
            if goal is not None and can_reset:
                max_cost = start_search.costs[goal]

        if self._search_from_state(state, episode_step, step_limit, max_cost):
            return self._next_hops[state]
        if episode_step:
            return NextHop(RESET, state, 0, is_stochastic=len(start_states) > 1)
        self._exhausted_states.add(state)
        if self._exhausted_states.issuperset(start_states):
            return NextHop(DONE, state, 0, is_stochastic=False)
        return NextHop(select_least_tried(self._counts, state), state, 0, is_stochastic=True)

    def _is_search_budget_spent(self) -> bool:
        counts = self._counts
        if not counts.is_stochastic or counts.state_count < self._config.large_model_states:
            return False
        step_count = self._completed_visits + self._stochastic_step_count
        return self._searched_state_count > self._config.search_states_per_step * step_count

    def _get_start_search(self, step_limit: float) -> DijkstraSearch:
        if self._start_search is None or self._start_search_limit != step_limit:
            (start,) = self._counts.start_states
            self._start_search = DijkstraSearch(self._counts, start, step_limit)
            self._start_search_limit = step_limit
        return self._start_search

    def _search_from_state(
        self, state: int, episode_step: int, step_limit: float, max_cost: float
    ) -> bool:
        """Store a path from `state` to a pending action, and return whether there is one."""

        def get_continuation(other: int) -> NextHop | None:
            hop = self._next_hops.get(other)
            if hop is None or not self._pending_actions.get(hop.goal):
                return None
            return hop if episode_step + hop.step_count + 1 < step_limit else None

        def is_pending_or_on_path(other: int) -> object:
            return self._is_goal(other) or get_continuation(other)

        # On a stochastic task most searches follow a failed step, and need only rejoin a path.
        is_goal = is_pending_or_on_path if self._counts.is_stochastic else self._is_goal
        search = DijkstraSearch(self._counts, state, step_limit - episode_step)
        goal = search.find_nearest(is_goal, self._exhausted_states, max_cost)
        self._searched_state_count += len(search.costs)
        if goal is None:
            if search.is_exhausted:
                self._exhausted_states.update(search.costs)
            return False
        continuation = None if self._is_goal(goal) else get_continuation(goal)
        search.write_path(goal, self._next_hops, continuation)
        return True
