"""The interface that every solver implements."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from policygraph.engine.settings import Settings
from policygraph.engine.solvers.average_reward import AverageRewardSearch
from policygraph.engine.solvers.config import SolverConfig
from policygraph.engine.solvers.scalarized.base import ScalarizedSolver, TablePolicy, WarmStart
from policygraph.engine.solvers.scalarized.finite_horizon import FiniteHorizonSolver
from policygraph.engine.solvers.scalarized.gain import reject_positive_cycles
from policygraph.engine.solvers.scalarized.long_run import LongRunSolver
from policygraph.engine.solvers.scalarized.total_reward import TotalRewardSolver
from policygraph.engine.solvers.shortest_paths.cost_graph import CostGraph
from policygraph.engine.solvers.vertices import compute_vertices
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.mdp.task import Task
from policygraph.pareto.indicators import SupportBounds
from policygraph.pareto.linear_support import ConvexCoverageSet
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.utils.progress import Progress


@dataclass(frozen=True, eq=False)
class ModelAnalysis:
    """One version of a model, with the structures that all its start states share.

    Attributes:
        mdp: The model. In a continuing task its terminal outcomes already lead to the start.
        config: The budgets.
        state_action_index: The names of states and objectives, for error messages.
    """

    mdp: TabularMDP
    config: SolverConfig
    state_action_index: StateActionIndex

    @cached_property
    def average_reward_search(self) -> AverageRewardSearch:
        """The end components of a continuing model, and their vertices."""
        return AverageRewardSearch(self.mdp, self.config)

    @cached_property
    def cost_graph(self) -> CostGraph:
        """A deterministic model as a graph with costs, and its lower bounds."""
        return CostGraph(self.mdp)


@dataclass(frozen=True, eq=False)
class Problem:
    """One request for a front.

    Attributes:
        analysis: The model.
        start: The distribution of the first state.
        task: The discount and the policy class.
        horizon: The maximum length of an episode or, in a continuing task, of a trajectory.
        settings: The user's limits and ablations.
        is_average_reward: Whether policies are compared by gain, not by return.
        solves_all_states: Whether the graph is to hold entries for every state.
        warm_start: State values from earlier solves, perhaps of an earlier model.
        progress: Shows the progress of a long solve.
    """

    analysis: ModelAnalysis
    start: StartDistribution
    task: Task
    horizon: int | None
    settings: Settings
    is_average_reward: bool = False
    solves_all_states: bool = True
    warm_start: WarmStart = field(default_factory=WarmStart)
    progress: Progress = field(default_factory=Progress)

    @property
    def mdp(self) -> TabularMDP:
        return self.analysis.mdp

    @property
    def config(self) -> SolverConfig:
        return self.analysis.config

    @property
    def state_action_index(self) -> StateActionIndex:
        return self.analysis.state_action_index

    @property
    def is_trajectory(self) -> bool:
        """Whether the front is that of a continuing task's trajectories of every length."""
        return self.task.continuing and not self.is_average_reward

    @property
    def has_one_end_component(self) -> bool:
        return len(self.analysis.average_reward_search.component_labels) == 1

    @cached_property
    def scalarized_solver(self) -> ScalarizedSolver:
        """The solver of weighted sums under this problem's criterion."""
        solver: ScalarizedSolver
        if self.is_average_reward:
            end_components = self.analysis.average_reward_search.end_components
            solver = LongRunSolver(self.mdp, self.start, end_components, self.warm_start)
        elif self.horizon is not None:
            solver = FiniteHorizonSolver(self.mdp, self.start, self.horizon, self.task.gamma)
        else:
            solver = TotalRewardSolver(self.mdp, self.start, self.task.gamma, self.warm_start)
        solver.progress = self.progress
        return solver

    @cached_property
    def vertices(self) -> ConvexCoverageSet[TablePolicy]:
        """The vertices of the convex front of a problem whose `scalarized_solver` is feasible."""
        self.reject_unbounded_returns()
        return compute_vertices(self.scalarized_solver, self.config, self.settings)

    def reject_unbounded_returns(self) -> None:
        """Raise `UnboundedReturnError` if an episode can repeat a positive-reward cycle."""
        solver = self.scalarized_solver
        if isinstance(solver, TotalRewardSolver) and self.task.gamma == 1:
            reject_positive_cycles(self.mdp, solver.iteration.cyclic_mask, self.state_action_index)


@dataclass(frozen=True, eq=False)
class Solution:
    """The policies that one or more solvers found, and what is known about those they missed.

    Attributes:
        solver_names: The solvers that contributed, in order.
        initial_entry_ids: The policies that exist as entries: the first entry at each start state,
            with shape (policies, starts).
        table_policies: The policies that exist as action tables.
        max_error: For each objective, a bound on how far any achievable value exceeds the nearest
            policy's. It is 0 if the front is complete, and infinite if nothing is known.
        bounds: Halfspaces that contain every achievable value, if any are known.
        is_final: Whether the later solvers of the selection have nothing to add, even though the
            front may be incomplete.
    """

    solver_names: tuple[str, ...]
    initial_entry_ids: IntArray
    table_policies: list[TablePolicy] = field(default_factory=list)
    max_error: FloatArray | float = 0.0
    bounds: SupportBounds | None = None
    is_final: bool = False

    @classmethod
    def create_empty(cls, start: StartDistribution, *solver_names: str) -> Solution:
        """Return the solution of a problem in which no policy has a value."""
        return cls(solver_names, np.zeros((0, len(start.states)), np.intp))

    @property
    def is_complete(self) -> bool:
        """Whether the policies are known to reach every non-dominated value."""
        return not np.any(self.max_error)

    def merge(self, supplement: Solution) -> Solution:
        """Return this solution with the policies and the bounds that a later solver found."""
        return Solution(
            solver_names=self.solver_names + supplement.solver_names,
            initial_entry_ids=np.vstack([self.initial_entry_ids, supplement.initial_entry_ids]),
            table_policies=self.table_policies + supplement.table_policies,
            max_error=min(self.max_error, supplement.max_error, key=lambda e: float(np.sum(e))),
            bounds=supplement.bounds or self.bounds,
            is_final=supplement.is_final,
        )


class Solver(Protocol):
    """An algorithm that computes a front. `selection.select_solvers` says where each applies."""

    name: str

    def solve(self, problem: Problem, graph: PolicyGraph) -> Solution | None:
        """Compute policies for `problem`, and add any entries of theirs to `graph`.

        Returns:
            The solution, or None if the problem turns out to be beyond this solver and the next
            one should take over.

        Raises:
            SizeLimitError: A limit of `problem.settings` is exceeded.
            UnboundedReturnError: A positive-reward cycle makes the return unbounded.
        """
