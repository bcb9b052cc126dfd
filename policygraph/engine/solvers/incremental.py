"""The state that the two deterministic solvers keep between reads of a growing model."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from policygraph.engine.settings import Settings
from policygraph.engine.solvers.backup import Backup, build_criteria
from policygraph.engine.solvers.base import Problem, Solution
from policygraph.engine.solvers.config import SolverConfig
from policygraph.engine.solvers.initial_states import combine_start_entries
from policygraph.engine.solvers.scalarized.gain import reject_positive_cycles
from policygraph.engine.solvers.stationarity import OneActionPerState, create_extension_rule
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.model import Model
from policygraph.mdp.reachability import build_transition_graph
from policygraph.pareto.epsilon_pruning import EpsilonPruner
from policygraph.utils.arrays import FloatArray, IntArray, RaggedArray


class IncrementalSolver(ABC):
    """A `Solver` whose Pareto sets stay valid while a deterministic model gains transitions.

    Args:
        model: The model, which may grow.
        graph: The graph that holds the Pareto sets' entries.
        settings: The limits and ablations.
        config: The budgets.
        horizon: The maximum length of an entry.

    Attributes:
        entries_by_state: The Pareto set of each state.
        stable_size: Entries with lower ids outlive the model's version. Later ones were added for
            the last start distribution alone.
        can_restart: Whether the Pareto sets can be recomputed from the model alone.
    """

    name: str
    can_restart = True

    def __init__(
        self,
        model: Model,
        graph: PolicyGraph,
        settings: Settings,
        config: SolverConfig,
        horizon: int | None,
    ) -> None:
        self._model = model
        self._graph = graph
        self._settings = settings
        self._config = config
        self._horizon = horizon
        self._pruner = EpsilonPruner(settings.tolerance) if settings.tolerance else None
        self.reset()

    def reset(self) -> None:
        """Forget the Pareto sets."""
        self.entries_by_state = RaggedArray(0)
        self.stable_size = 0
        self._rule = create_extension_rule(self._graph, self._settings)

    @abstractmethod
    def solve(self, problem: Problem, graph: PolicyGraph) -> Solution | None:
        """See `Solver.solve`. `graph` is the one that the constructor received."""

    @property
    def needs_restart(self) -> bool:
        """Whether the next version of the model should be solved in an empty graph."""
        return False

    def apply_update(self, state: int, action: int) -> None:  # noqa: B027
        """Process a transition as soon as it is observed. By default it waits for `solve`."""

    def get_greedy_actions(self, state: int) -> list[int]:
        """Return the action of each entry in the Pareto set of `state`."""
        self.entries_by_state.ensure_group_count(state + 1)
        actions: list[int] = self._graph.entries.action[self.entries_by_state[state]].tolist()
        return actions

    def state_dict(self) -> tuple[dict[str, Any], IntArray]:
        """Return the solver's progress as JSON data, and the entry ids of all Pareto sets."""
        document = {
            "pairs_done": 0,
            "shift": (),
            "blocked": self._has_blocked,
            "thinned": self._max_epsilon,
        }
        states = np.arange(len(self.entries_by_state.sizes))
        return document, self.entries_by_state.take(states)[0]

    def load_state_dict(self, document: dict[str, Any], entry_ids: IntArray) -> None:
        """Restore what `state_dict` returned. The graph's entries must be restored already."""
        if self._rule is not None:
            self._rule.has_blocked = document["blocked"]
        if document["thinned"]:
            self._pruner = self._pruner or EpsilonPruner(document["thinned"])
            self._pruner.max_epsilon = document["thinned"]
            self._pruner.total_error = math.inf
        states = self._graph.entries.state[entry_ids]
        self.entries_by_state = RaggedArray(self._model.state_count, states, entry_ids)

    @property
    def _has_blocked(self) -> bool:
        return self._rule is not None and self._rule.has_blocked

    @property
    def _max_epsilon(self) -> float:
        return 0.0 if self._pruner is None else self._pruner.max_epsilon

    def _create_backup(self, rewards: FloatArray) -> Backup:
        criteria = build_criteria(self._graph.task, self._settings, rewards, self._horizon)
        return Backup(self._graph, criteria, self._settings, self._pruner, self._rule)

    def _reject_unbounded_returns(self, problem: Problem) -> None:
        if self._horizon is None and not isinstance(self._rule, OneActionPerState):
            mdp = problem.mdp
            can_terminate = build_transition_graph(mdp).find_reachable(
                mdp.state[mdp.terminated], backward=True
            )
            reject_positive_cycles(mdp, can_terminate[mdp.state], problem.state_action_index)

    def _build_solution(self, problem: Problem, backup: Backup, entry_ids: IntArray) -> Solution:
        """Combine `entry_ids`, the entries at the start states, into policies."""
        states = self._graph.entries.state[entry_ids]
        entries_by_state = RaggedArray(problem.mdp.state_count, states, entry_ids)
        solution = combine_start_entries(backup, entries_by_state, problem.start, problem.config)
        max_error = solution.max_error
        if self._has_blocked and not problem.task.continuing:
            max_error = math.inf
        elif self._pruner is not None and self._pruner.max_epsilon:
            errors = np.broadcast_to(
                self._pruner.total_error, problem.mdp.objective_count + backup.criteria.length
            )
            max_error = max_error + errors[: problem.mdp.objective_count]
        return replace(solution, solver_names=(self.name,), max_error=max_error)
