"""Shortest paths through the observed model, by Dijkstra's algorithm (Dijkstra 1959)."""

import heapq
import math
from collections.abc import Callable, Container
from typing import NamedTuple

from policygraph.mdp.transition_counts import TransitionCounts

_COST_ATOL = 1e-9


class NextHop(NamedTuple):
    """The next action on a path.

    Attributes:
        action: The action to take.
        goal: The last state of the path.
        step_count: The number of steps to `goal`.
        is_stochastic: Whether a step on the path has several outcomes, so that it can fail.
    """

    action: int
    goal: int
    step_count: int
    is_stochastic: bool


class DijkstraSearch:
    """A resumable search in which an outcome costs the reciprocal of its probability.

    That cost is the expected number of attempts until the outcome occurs. The search stops before
    it expands a goal, and continues from there once that state is no longer a goal.

    Args:
        counts: The model.
        source: The state to search from.
        step_limit: Paths have fewer steps than this, so that an action fits after them.

    Attributes:
        costs: The cost of the best known path to each state found so far.
    """

    def __init__(self, counts: TransitionCounts, source: int, step_limit: float) -> None:
        self.costs = {source: 0.0}
        self._counts = counts
        self._step_limit = step_limit
        self._queue = [(0.0, 0, source)]
        self._predecessors: dict[int, tuple[int, int]] = {}
        self._has_reached_limit = False

    @property
    def is_exhausted(self) -> bool:
        """Whether every reachable state was expanded, with none cut off by the step limit."""
        return not self._queue and not self._has_reached_limit

    def find_nearest(
        self,
        is_goal: Callable[[int], object],
        excluded: Container[int] = (),
        max_cost: float = math.inf,
    ) -> int | None:
        """Return the cheapest goal within `max_cost` whose path avoids `excluded`, or None."""
        counts = self._counts
        queue = self._queue
        costs = self.costs
        next_states = counts.next_state
        terminated = counts.terminated
        outcomes_by_pair = counts.outcomes_by_state_action
        first_outcome = counts.first_outcome
        conflicts = () if counts.is_stochastic else counts.conflicting_outcomes
        while queue and queue[0][0] <= max_cost:
            cost, step_count, state = queue[0]
            is_expandable = cost == costs[state] and state not in excluded
            if is_expandable and is_goal(state):
                return state
            heapq.heappop(queue)
            if step_count + 1 >= self._step_limit:
                self._has_reached_limit = True
                continue
            if not is_expandable:
                continue
            for action, pair in counts.state_actions_by_state[state].items():
                # `get_outcomes`, inlined because this loop dominates the time of exploration.
                outcomes = outcomes_by_pair.get(pair)
                for outcome in outcomes.values() if outcomes else (first_outcome[pair],):
                    if terminated[outcome]:
                        continue
                    next_state = next_states[outcome]
                    step_cost = counts.visit_count[pair] / counts.outcome_visit_count[outcome]
                    next_cost = cost + step_cost
                    if next_cost < costs.get(next_state, math.inf) and outcome not in conflicts:
                        costs[next_state] = next_cost
                        self._predecessors[next_state] = state, action
                        heapq.heappush(queue, (next_cost, step_count + 1, next_state))
        return None

    def write_path(
        self, end: int, next_hops: dict[int, NextHop], continuation: NextHop | None = None
    ) -> None:
        """Store the next hop of each state on the path to `end` in `next_hops`.

        Args:
            end: A state that `find_nearest` returned.
            next_hops: The table to update.
            continuation: The next hop from `end`, if the path joins another one there.
        """
        _, goal, remaining_steps, is_stochastic = continuation or (0, end, 0, False)
        predecessors = self._predecessors
        costs = self.costs
        state = end
        step_count = 0
        while state in predecessors:
            state, action = predecessors[state]
            step_count += 1
            is_stochastic = is_stochastic or costs[end] - costs[state] > step_count + _COST_ATOL
            next_hops[state] = NextHop(action, goal, step_count + remaining_steps, is_stochastic)
