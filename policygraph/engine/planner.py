"""The cache that keeps a policy graph and its fronts consistent with a changing model."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from policygraph.engine.settings import Settings
from policygraph.engine.solvers.backup import build_criteria
from policygraph.engine.solvers.base import ModelAnalysis, Problem, Solution
from policygraph.engine.solvers.config import DEFAULT_CONFIG, SolverConfig
from policygraph.engine.solvers.incremental import IncrementalSolver
from policygraph.engine.solvers.result import FrontResult, filter_solution
from policygraph.engine.solvers.scalarized.base import WarmStart
from policygraph.engine.solvers.selection import (
    create_incremental_solver,
    has_stochastic_steps,
    select_solvers,
)
from policygraph.engine.solvers.serialization import dump_result, restore_result
from policygraph.errors import SizeLimitError, UnboundedReturnError
from policygraph.graphs.dominance_criteria import DominanceCriteria
from policygraph.graphs.operations import prune_entries
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.graphs.serialization import dump_graph, restore_entries
from policygraph.mdp.model import Model
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.mdp.task import Task
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import EMPTY_IDS


@dataclass(eq=False)
class ModelCache:
    """Everything that was computed for one version of the model.

    Attributes:
        version: The planner's `get_model_version()` at the time.
        analysis: The model as arrays, and its shared structures.
        results: The fronts, by (start state or None, whether the criterion is gain).
    """

    version: tuple[Any, ...]
    analysis: ModelAnalysis
    results: dict[tuple[int | None, bool], FrontResult] = field(default_factory=dict)

    @property
    def mdp(self) -> TabularMDP:
        return self.analysis.mdp


class Planner:
    """Solves a model when a front or the graph is read, and only if something has changed.

    Args:
        model: The model, which may grow.
        task: The criterion. Assigning the attribute takes effect at the next read.
        settings: The limits and ablations. Assigning the attribute takes effect at the next read.
        config: The solvers' budgets.
        graph: An existing graph over `model` to fill, in place of a new one.

    Attributes:
        graph: The entries of the policies. It stays the same object for the planner's lifetime.
    """

    def __init__(
        self,
        model: Model,
        task: Task,
        settings: Settings,
        config: SolverConfig = DEFAULT_CONFIG,
        graph: PolicyGraph | None = None,
    ) -> None:
        self.model = model
        self._task = task
        self.config = config
        self._settings = settings
        self.graph = PolicyGraph(model=model, task=task) if graph is None else graph
        self.graph.before_read = self.update_graph
        self._incremental_solver: IncrementalSolver | None = None
        self._temporary_entry_ids = EMPTY_IDS
        self._cache: ModelCache | None = None
        self._graph_key: tuple[Any, ...] | None = None
        self._solves_all_states = False
        self._warm_start = WarmStart()

    @property
    def task(self) -> Task:
        return self._task

    @task.setter
    def task(self, task: Task) -> None:
        self._task = self.graph.task = task

    @property
    def settings(self) -> Settings:
        return self._settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        if settings != self._settings:
            self._settings = settings
            self._invalidate()

    @property
    def episode_limit(self) -> int | None:
        """The step at which the environment, or `max_length`, ends an episode."""
        max_length = None if self.task.continuing else self.task.max_length
        limits = (max_length, self.task.time_limit, self.model.time_limit)
        return min(filter(None, limits), default=None)

    @property
    def horizon(self) -> int | None:
        """The maximum length of an episode or, in a continuing task, of a trajectory."""
        return self.task.max_length if self.task.continuing else self.episode_limit

    @property
    def is_stochastic(self) -> bool:
        """Whether a transition, a reward or the start state is stochastic."""
        return self.model.is_stochastic or len(self.model.start_states) > 1

    def get_model_version(self) -> tuple[Any, ...]:
        """Return a value that changes whenever a front might."""
        return (self.model.version, self.horizon)

    def get_cache(self) -> ModelCache:
        """Return the cache for the current model, after discarding whatever is out of date."""
        version = self.get_model_version()
        if self._cache is None or self._cache.version != version:
            solver = self._incremental_solver
            if solver is None or solver.needs_restart:
                self._graph_key = None
            self._validate_graph()
            self._discard_cache()
            mdp = self.model.build_mdp()
            if self.task.continuing:
                mdp = mdp.make_continuing(self.model.get_start_distribution())
            analysis = ModelAnalysis(mdp, self.config, self.model.state_action_index)
            self._cache = ModelCache(version, analysis)
            self._warm_start.begin_model_version()
        return self._cache

    def get_start_distribution(self, state: int | None) -> StartDistribution:
        """Return the distribution that starts in `state`, or for None the model's own."""
        if state is not None:
            return StartDistribution.at_state(state)
        return self.model.get_start_distribution()

    def get_criteria(self) -> DominanceCriteria:
        """Return the criteria on which whole episodes, or trajectories, are compared."""
        return build_criteria(
            self.task,
            self.settings,
            self.get_cache().mdp.reward,
            horizon=self.horizon if self.task.continuing else None,
            is_stochastic=self.is_stochastic,
        )

    def solve_returns(self, state: int | None = None) -> FrontResult:
        """Return the non-dominated episodes or trajectories from `state`, or from the start."""
        return self._solve(state, is_average_reward=False)

    def solve_gains(self, state: int | None = None) -> FrontResult:
        """Return the policies with non-dominated gains from `state`, or from the start."""
        return self._solve(state, is_average_reward=True)

    def solve_start(self) -> None:
        """Solve from the start. A task that has no front still has a graph to inspect."""
        if not self.model.state_action_count:
            return
        with contextlib.suppress(UnboundedReturnError, SizeLimitError):
            if self.horizon is not None or not self.task.continuing:
                self.solve_returns()
            if self.task.continuing:
                self.solve_gains()

    def update_graph(self) -> None:
        """Solve from the start, and build the entries of every front that was solved.

        Raises:
            MemoryLimitError: The entries of a large model's policies exceed the memory limit.
        """
        self.solve_start()
        if self._cache is not None:
            for result in list(self._cache.results.values()):
                result.lazy_entries.build_all()

    def solve_all_states(self) -> None:
        """From now on, give every state entries even if the model is large."""
        if not self._solves_all_states:
            self._solves_all_states = True
            self._invalidate()
        if self.model.state_action_count:
            self._solve(None, is_average_reward=self.task.continuing)
        self.update_graph()

    def apply_td_update(self, state: int, action: int) -> None:
        """Under the paper's schedule, back up the transition that the model has just recorded."""
        self._validate_graph()
        solver = self._incremental_solver
        if solver is not None and action in self.model.get_tried_actions(state):
            self._discard_cache()
            solver.apply_update(state, action)

    def get_greedy_actions(self, state: int) -> list[int]:
        """Return the action of each non-dominated entry of `state`; none if it is stochastic."""
        if self.model.is_stochastic:
            return []
        if self.settings.schedule == "step" and self._incremental_solver is not None:
            return self._incremental_solver.get_greedy_actions(state)
        if self.is_stochastic:
            return []
        entry_ids = self.graph.get_reachable_entry_ids()
        entries = self.graph.entries
        actions: list[int] = entries.action[entry_ids[entries.state[entry_ids] == state]].tolist()
        return actions

    def state_dict(self) -> Checkpoint:
        """Return the graph, the solver's progress and the fronts from the start; not the model."""
        results = self.get_cache().results if self.model.state_action_count else {}
        checkpoint = Checkpoint()
        dump_graph(self.graph, checkpoint)
        checkpoint.documents["planner"] = {"schedule": None, "all_states": self._solves_all_states}
        checkpoint.arrays["planner/passing"] = self._temporary_entry_ids
        if self._incremental_solver is not None:
            document, entry_ids = self._incremental_solver.state_dict()
            checkpoint.documents["planner"]["schedule"] = document
            checkpoint.arrays["planner/held"] = entry_ids
        for (state, _), result in results.items():
            if state is None:
                dump_result(result, checkpoint)
        return checkpoint

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        """Fill a new planner, whose model is already restored, from `state_dict`'s result."""
        document = checkpoint.documents["planner"]
        self._solves_all_states = document.get("all_states", False)
        if not self.model.state_action_count:
            self.graph.mark_changed()
            return
        cache = self.get_cache()
        restore_entries(self.graph, checkpoint)
        self._temporary_entry_ids = checkpoint.arrays["planner/passing"]
        if document["schedule"] is None:
            self._incremental_solver = None
        elif self._incremental_solver is not None:
            entry_ids = checkpoint.arrays["planner/held"]
            self._incremental_solver.load_state_dict(document["schedule"], entry_ids)
        for is_average_reward in (False, True):
            problem = self._create_problem(None, is_average_reward=is_average_reward)
            result = restore_result(checkpoint, problem, self.graph)
            if result is not None:
                result.lazy_entries.on_build = self._record_temporary_entries
                cache.results[None, is_average_reward] = result

    def _create_problem(self, state: int | None, *, is_average_reward: bool) -> Problem:
        return Problem(
            analysis=self.get_cache().analysis,
            start=self.get_start_distribution(state),
            task=self.task,
            horizon=self.horizon,
            settings=self.settings,
            is_average_reward=is_average_reward,
            solves_all_states=self._solves_all_states or self._is_small(),
            warm_start=self._warm_start if state is None else WarmStart(),
        )

    def _solve(self, state: int | None, *, is_average_reward: bool) -> FrontResult:
        cache = self.get_cache()
        key = (state, is_average_reward)
        if key not in cache.results:
            problem = self._create_problem(state, is_average_reward=is_average_reward)
            try:
                cache.results[key] = self._build_result(problem, self._run_solvers(problem))
            except BaseException:
                # After an error or Ctrl-C, the next read starts again from the model.
                self._discard_cache()
                if self._incremental_solver is None or self._incremental_solver.can_restart:
                    self._graph_key = None
                    self._validate_graph()
                raise
            finally:
                problem.progress.close()
                self.graph.mark_changed()
        return cache.results[key]

    def _run_solvers(self, problem: Problem) -> Solution:
        solution: Solution | None = None
        for solver in select_solvers(problem, self._incremental_solver):
            entries = self.graph.entries
            first_new_id = entries.size
            try:
                result = solver.solve(problem, self.graph)
            except SizeLimitError:
                if solution is None:
                    raise
                result = None
            if self.graph.entries is not entries:
                self.get_cache().results.clear()
                self._temporary_entry_ids = EMPTY_IDS
                first_new_id = 1
            self._record_temporary_entries(first_new_id)
            if result is not None:
                solution = result if solution is None else solution.merge(result)
                if solution.is_complete or solution.is_final:
                    break
        return solution or Solution.create_empty(problem.start)

    def _build_result(self, problem: Problem, solution: Solution) -> FrontResult:
        result = FrontResult(problem, filter_solution(problem, solution, self.graph), self.graph)
        result.lazy_entries.on_build = self._record_temporary_entries
        return result

    def _is_small(self) -> bool:
        return self.model.state_action_count <= self.config.max_small_size

    def _invalidate(self) -> None:
        self._graph_key = None
        self._discard_cache()
        self.graph.mark_changed()

    def _record_temporary_entries(self, first_id: int) -> None:
        """Mark the entries from `first_id` on as valid for the current model version only."""
        if self._incremental_solver is not None:
            first_id = max(first_id, self._incremental_solver.stable_size)
        new_ids = np.arange(first_id, self.graph.entries.size)
        self._temporary_entry_ids = np.append(self._temporary_entry_ids, new_ids)

    def _validate_graph(self) -> None:
        """Clear the graph unless the model has only gained transitions since it was built."""
        is_stochastic = has_stochastic_steps(self.model, is_continuing=self.task.continuing)
        graph_key = (self.horizon, None if is_stochastic else self.model.revision_count)
        if graph_key != self._graph_key:
            self.graph.clear_entries()
            self._graph_key = graph_key
            self._cache = None
            self._temporary_entry_ids = EMPTY_IDS
            self._incremental_solver = create_incremental_solver(
                self.model, self.graph, self.settings, self.config, self.horizon
            )

    def _discard_cache(self) -> None:
        for result in self._cache.results.values() if self._cache else ():
            result.lazy_entries.detach()
        entry_ids = self._temporary_entry_ids
        if len(entry_ids):
            prune_entries(self.graph, entry_ids[self.graph.entries.is_active[entry_ids]])
        self._cache = None
        self._temporary_entry_ids = EMPTY_IDS
