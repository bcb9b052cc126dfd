"""The interface between a tabular learner and its two ways of producing a front."""

from typing import Any, Protocol

from policygraph.engine.collector import UpdateRule
from policygraph.engine.exploration.base import Explorer
from policygraph.engine.front import Front
from policygraph.engine.planner import Planner
from policygraph.engine.settings import Settings
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.task import Task
from policygraph.storage.checkpoint import Checkpoint


class TabularStrategy(Protocol):
    """Owns the exploration, the policy graph and the fronts over one model."""

    @property
    def graph(self) -> PolicyGraph:
        """The policy graph."""

    @property
    def explorer(self) -> Explorer:
        """Selects the actions of `learn`."""

    @property
    def update_rule(self) -> UpdateRule | None:
        """The update to apply after each transition, if there is one."""

    def configure(self, task: Task, settings: Settings) -> None:
        """Use this task and these settings from the next step and the next read."""

    def get_planner(self) -> Planner:
        """Return the planner that fills the graph, or raise `InputError` if none does."""

    def compute_front(self, observation: Any) -> Front:
        """Return the front from `observation`, or from the start distribution if it is None."""

    def compute_trajectory_front(self, observation: Any) -> Front:
        """Return the front of bounded trajectories in a continuing task."""

    def state_dict(self) -> Checkpoint:
        """Return the graph and what the fronts derive from, without the model or the explorer."""

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        """Restore what `state_dict` returned. The model must have been restored first."""
