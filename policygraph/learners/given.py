"""The tabular strategy of a model that was given, so that there is nothing to explore."""

from typing import Any

from policygraph.engine.exploration.base import Explorer
from policygraph.engine.front import Front
from policygraph.engine.front_builder import build_front, build_trajectory_front
from policygraph.engine.planner import Planner
from policygraph.engine.settings import Settings
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.given_model import GivenModel
from policygraph.mdp.task import Task
from policygraph.storage.checkpoint import Checkpoint


class GivenStrategy:
    """A `TabularStrategy` that only solves.

    Attributes:
        model: The given model.
    """

    update_rule = None

    def __init__(
        self,
        model: GivenModel,
        task: Task,
        settings: Settings,
        graph: PolicyGraph,
        explorer: Explorer,
    ) -> None:
        self.model = model
        self.graph = graph
        self.explorer = explorer
        self._planner = Planner(model, task, settings, graph=graph)

    def configure(self, task: Task, settings: Settings) -> None:
        self._planner.task = task
        self._planner.settings = settings

    def get_planner(self) -> Planner:
        return self._planner

    def compute_front(self, observation: Any) -> Front:
        return build_front(self._planner, self._find_state(observation))

    def compute_trajectory_front(self, observation: Any) -> Front:
        return build_trajectory_front(self._planner, self._find_state(observation))

    def state_dict(self) -> Checkpoint:
        return self._planner.state_dict()

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        self._planner.load_state_dict(checkpoint)

    def _find_state(self, observation: Any) -> int | None:
        return (
            None if observation is None else self.model.state_action_index.find_state(observation)
        )
