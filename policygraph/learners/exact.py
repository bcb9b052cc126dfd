"""The tabular strategy in which each distinct observation is a state."""

import random
from typing import Any

from policygraph.engine.collector import UpdateRule
from policygraph.engine.estimation.estimator import FrontEstimator
from policygraph.engine.exploration.base import Explorer
from policygraph.engine.exploration.epsilon_greedy import EpsilonGreedyExplorer
from policygraph.engine.exploration.least_tried import LeastTriedExplorer
from policygraph.engine.exploration.validating import ValidatingExplorer
from policygraph.engine.front import Front
from policygraph.engine.front_builder import build_front, build_trajectory_front
from policygraph.engine.planner import Planner
from policygraph.engine.settings import Settings
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.task import Task
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.storage.checkpoint import Checkpoint


class ExactStrategy:
    """A `TabularStrategy` that solves a model over the observations.

    A deterministic or given model is solved as it is, and its values are exact. A learned
    stochastic one goes through a `FrontEstimator`.
    """

    def __init__(
        self,
        counts: TransitionCounts,
        task: Task,
        settings: Settings,
        rng: random.Random,
        graph: PolicyGraph,
        *,
        has_continuous_observations: bool,
    ) -> None:
        self._counts = counts
        self._rng = rng
        self._has_continuous_observations = has_continuous_observations
        self._planner = Planner(counts, task, settings, graph=graph)
        self._estimator = FrontEstimator(counts, task, settings, graph)
        graph.before_read = self._update_graph
        self.explorer = ValidatingExplorer(self._create_explorer(), counts, self._estimator)

    @property
    def graph(self) -> PolicyGraph:
        return self._planner.graph

    @property
    def update_rule(self) -> UpdateRule | None:
        return self._apply_td_update if self._planner.settings.schedule == "step" else None

    def configure(self, task: Task, settings: Settings) -> None:
        planner = self._planner
        previous_exploration = planner.settings.exploration
        planner.task = task
        planner.settings = settings
        self._estimator.configure(task, settings)
        if self.graph.model is not self._counts and not self._estimator.is_applicable:
            # The new settings turn sample splitting off. They also invalidated the planner.
            self.graph.rebind(self._counts, task)
        if settings.exploration != previous_exploration:
            self.explorer.explorer = self._create_explorer()

    def compute_front(self, observation: Any) -> Front:
        if self._estimator.is_applicable:
            return self._estimator.compute_front(observation)
        return build_front(self._planner, self._find_state(observation))

    def compute_trajectory_front(self, observation: Any) -> Front:
        if self._estimator.is_applicable:
            return self._estimator.compute_front(observation, is_trajectory=True)
        return build_trajectory_front(self._planner, self._find_state(observation))

    def state_dict(self) -> Checkpoint:
        return (self._estimator if self._estimator.is_applicable else self._planner).state_dict()

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        source = self._estimator if self._estimator.is_applicable else self._planner
        source.load_state_dict(checkpoint)

    def get_planner(self) -> Planner:
        return self._estimator.get_planner()[0] if self._estimator.is_applicable else self._planner

    def _update_graph(self) -> None:
        self.get_planner().update_graph()

    def _apply_td_update(self, state: int, action: int) -> None:
        if not self._estimator.is_applicable:
            self._planner.apply_td_update(state, action)

    def _find_state(self, observation: Any) -> int | None:
        if observation is None:
            return None
        return self._counts.state_action_index.find_state(observation)

    def _create_explorer(self) -> Explorer:
        if self._planner.settings.exploration == "epsilon_greedy":
            return EpsilonGreedyExplorer(self._counts, self._planner, self._rng)
        return LeastTriedExplorer(
            self._counts,
            self._planner,
            self._rng,
            has_continuous_observations=self._has_continuous_observations,
        )
