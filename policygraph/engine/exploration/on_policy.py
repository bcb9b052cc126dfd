"""On-policy sampling: running the current front's policies to refine their estimates."""

import contextlib
import random
from dataclasses import replace

from policygraph.engine.exploration.base import (
    ActionScript,
    EpisodeCursor,
    restart_episode,
    select_least_tried,
)
from policygraph.engine.exploration.config import ExplorationConfig
from policygraph.engine.front_builder import build_front
from policygraph.engine.planner import Planner
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.engine.solvers.config import DRAFT_CONFIG
from policygraph.errors import SizeLimitError, UnboundedReturnError, UnknownStateError
from policygraph.mdp.transition_counts import TransitionCounts


class OnPolicySampler:
    """Spends steps on the transitions that the values of the front depend on."""

    def __init__(
        self,
        counts: TransitionCounts,
        planner: Planner,
        cursor: EpisodeCursor,
        rng: random.Random,
        config: ExplorationConfig,
    ) -> None:
        self._counts = counts
        self._planner = planner
        self._cursor = cursor
        self._rng = rng
        self._config = config
        self._policies: list[GraphPolicy] = []
        self._solved_at_step = 0.0
        # The (state, action) steps of a finished episode, by policy index and start state.
        self._traces: dict[tuple[int, int], list[tuple[int, int]]] = {}

    def run_episodes(self, step_budget: int, total_steps: float) -> ActionScript:
        """Run whole episodes of random policies of the front until `step_budget` is used.

        Args:
            step_budget: The steps to spend. The last episode may exceed it.
            total_steps: The steps of learning so far, which decide whether to solve again.
        """
        if total_steps >= self._config.front_refresh_factor * self._solved_at_step:
            self._policies = self._approximate_front()
            self._solved_at_step = total_steps
            self._traces = {}
        while step_budget > 0 and self._policies and not self._counts.is_stochastic:
            policy_index = self._rng.randrange(len(self._policies))
            yield from restart_episode(self._cursor)
            trace = self._traces.setdefault((policy_index, self._cursor.state), [])
            if not trace:
                step_budget -= yield from self._run_episode(self._policies[policy_index], trace)
                continue
            # Replaying the steps is several times faster than running the controller again.
            for state, action in trace:
                step_budget -= 1
                if state != self._cursor.state:
                    break
                yield action

    def _approximate_front(self) -> list[GraphPolicy]:
        """Return the front's policies; with several starts, from a coarse separate solve."""
        planner = self._planner
        if len(self._counts.start_states) > 1:
            settings = replace(planner.settings, tolerance=None, schedule="changes")
            planner = Planner(self._counts, planner.task, settings, DRAFT_CONFIG)
        with contextlib.suppress(UnboundedReturnError, SizeLimitError):
            front = build_front(planner, None)
            return [policy for policy in front if isinstance(policy, GraphPolicy)]
        return []

    def _run_episode(self, policy: GraphPolicy, trace: list[tuple[int, int]]) -> ActionScript[int]:
        """Run `policy` from the current start state, and return the number of steps taken.

        The steps are added to `trace`, unless the policy lacks an action on the way.
        """
        cursor = self._cursor
        controller = policy.start_episode()
        steps: list[tuple[int, int]] = []
        for _ in range(policy.horizon or self._config.continuing_episode_steps):
            try:
                action = controller.advance_by_index(cursor.state)
            except UnknownStateError:
                yield select_least_tried(self._counts, cursor.state)
                return len(steps) + 1
            steps.append((cursor.state, action))
            yield action
            if not cursor.step and not policy.continuing:
                break
        trace[:] = steps
        return len(steps)
