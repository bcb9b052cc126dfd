"""Sending the copies of a vector environment to different pending actions."""

import math
from collections import Counter
from collections.abc import Callable, Sized

from policygraph.engine.exploration.base import RESET
from policygraph.engine.exploration.config import ExplorationConfig
from policygraph.engine.exploration.shortest_path import DijkstraSearch, NextHop
from policygraph.mdp.transition_counts import TransitionCounts


class ReservedPaths:
    """Gives each copy a path of its own, which reserves one pending action at its goal.

    It serves one round of `BalancedWandering`, which decides whenever this returns None. Searches
    have a budget per step, so that a fast environment with many states is not slowed down.

    Args:
        counts: The model.
        get_pending_actions: Returns the actions that a state still needs in this round.
        config: The constants.
    """

    def __init__(
        self,
        counts: TransitionCounts,
        get_pending_actions: Callable[[int], Sized],
        config: ExplorationConfig,
    ) -> None:
        self._counts = counts
        self._get_pending_actions = get_pending_actions
        self._config = config
        self._search_budget = 0
        self._paths: dict[int, tuple[int, dict[int, NextHop]]] = {}
        self._reservation_counts: Counter[int] = Counter()
        self._start_search: DijkstraSearch | None = None
        self._start_search_pair_count = 0
        self._start_search_limit = math.inf

    def begin_batch(self, copy_count: int) -> None:
        """Add the search budget of one step in each copy."""
        self._search_budget += self._config.search_states_per_step * copy_count

    def clear_paths(self) -> None:
        """Discard all paths, because the model's outcomes have changed."""
        self._paths.clear()
        self._reservation_counts.clear()
        self._start_search = None

    def release(self, copy_index: int) -> None:
        """Cancel the reservation of a copy, if it has one."""
        if copy_index in self._paths:
            goal, _ = self._paths.pop(copy_index)
            self._reservation_counts[goal] -= 1

    def find_hop(self, copy_index: int, state: int, remaining_steps: float) -> NextHop | None:
        """Return the next hop of the copy's path, or release a path that no longer serves."""
        if copy_index not in self._paths:
            return None
        goal, hops = self._paths[copy_index]
        hop = hops.get(state)
        is_available = len(self._get_pending_actions(goal)) >= self._reservation_counts[goal]
        if hop is not None and is_available and hop.step_count < remaining_steps:
            return hop
        self.release(copy_index)
        return None

    def plan_path(
        self, copy_index: int, state: int, episode_step: int, step_limit: float, can_reset: bool
    ) -> NextHop | None:
        """Reserve the nearest unreserved action, and return the first hop, which may be a reset."""
        if self._search_budget <= 0:
            return None
        start_search = None
        start_goal = None
        if len(self._counts.start_states) == 1 and (can_reset or not episode_step):
            start_search, start_goal = self._search_from_start(step_limit)
            if start_goal is None or not episode_step:
                return self._reserve(copy_index, start_search, start_goal).get(state)
        max_cost = math.inf
        if start_search is not None and start_goal is not None:
            max_cost = start_search.costs[start_goal]
        search = DijkstraSearch(self._counts, state, step_limit - episode_step)
        goal = self._find_goal(search, max_cost)
        if goal is not None or start_search is None:
            return self._reserve(copy_index, search, goal).get(state)
        self._reserve(copy_index, start_search, start_goal)
        return NextHop(RESET, state, 0, is_stochastic=False)

    def _search_from_start(self, step_limit: float) -> tuple[DijkstraSearch, int | None]:
        """Resume the search from the start. Once it ends, repeat it if the model has grown."""
        search = self._start_search if step_limit == self._start_search_limit else None
        goal = None if search is None else self._find_goal(search)
        pair_count = self._counts.state_action_count
        if search is None or (goal is None and pair_count > self._start_search_pair_count):
            (start,) = self._counts.start_states
            search = self._start_search = DijkstraSearch(self._counts, start, step_limit)
            self._start_search_pair_count = pair_count
            self._start_search_limit = step_limit
            goal = self._find_goal(search)
        return search, goal

    def _find_goal(self, search: DijkstraSearch, max_cost: float = math.inf) -> int | None:
        previous_count = len(search.costs)
        goal = search.find_nearest(self._has_unreserved_action, max_cost=max_cost)
        self._search_budget -= len(search.costs) - previous_count
        return goal

    def _has_unreserved_action(self, state: int) -> bool:
        return len(self._get_pending_actions(state)) > self._reservation_counts.get(state, 0)

    def _reserve(
        self, copy_index: int, search: DijkstraSearch, goal: int | None
    ) -> dict[int, NextHop]:
        hops: dict[int, NextHop] = {}
        if goal is not None:
            search.write_path(goal, hops)
            self._paths[copy_index] = goal, hops
            self._reservation_counts[goal] += 1
        return hops
