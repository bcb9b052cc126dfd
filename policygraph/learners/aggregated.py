"""The tabular strategy for state aggregation (Li, Walsh and Littman 2006).

Aggregated states need not be Markov, so the model's values can be wrong. The model therefore only
proposes policies, and the front reports the mean returns of their held-out rollouts.
"""

import random
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from policygraph.engine.evaluation.staged_race import StagedRace
from policygraph.engine.evaluation.table_candidate import (
    Rollout,
    TableCandidate,
    dump_race,
    restore_race,
)
from policygraph.engine.exploration.explore_and_race import ExploreAndRaceExplorer
from policygraph.engine.front import Front
from policygraph.engine.planner import Planner
from policygraph.engine.policies.base import PolicyContext
from policygraph.engine.policies.estimate import ValueKind
from policygraph.engine.policies.measured import MeasuredPolicy
from policygraph.engine.settings import Settings
from policygraph.errors import InputError
from policygraph.graphs.entry_store import END
from policygraph.graphs.operations import NO_NODE, ChainLayer, add_layered_chain
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.graphs.serialization import dump_graph
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.mdp.task import Task
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import IntArray


@dataclass(frozen=True)
class AggregationConfig:
    """When continuous observations are aggregated on a grid. All values are empirical.

    Attributes:
        min_distinct_outcomes: The number of outcomes of one pair, or of start states, that
            indicates continuous noise...
        distinct_outcome_fraction: ...if it is also at least this fraction of their samples.
        min_state_count: The number of states above which they count as not recurring...
        new_state_fraction: ...if it also exceeds this fraction of the steps.
    """

    min_distinct_outcomes: int = 8
    distinct_outcome_fraction: float = 0.8
    min_state_count: int = 2_000
    new_state_fraction: float = 0.2


def needs_aggregation(
    counts: TransitionCounts,
    step_count: int,
    *,
    continuing: bool,
    config: AggregationConfig | None = None,
) -> bool:
    """Return whether states fail to recur on a task whose policies need them to.

    A deterministic episodic task does not: replaying its actions reproduces its observations.
    """
    config = config or AggregationConfig()
    if not counts.is_stochastic and len(counts.start_states) <= 1 and not continuing:
        return False

    def is_mostly_distinct(distinct_count: int, sample_count: float) -> bool:
        fraction = config.distinct_outcome_fraction
        return distinct_count >= max(config.min_distinct_outcomes, fraction * sample_count)

    return (
        counts.state_count > max(config.new_state_fraction * step_count, config.min_state_count)
        or is_mostly_distinct(len(counts.start_states), counts.start_sample_count)
        or any(
            is_mostly_distinct(len(outcomes), counts.visit_count[pair])
            for pair, outcomes in counts.outcomes_by_state_action.items()
        )
    )


def reject_model_query() -> NoReturn:
    """Raise the error for a front that only the model could provide."""
    raise InputError(
        "This learner aggregates observations into states, so it offers only the values that "
        "were measured from the start. Use front() with no state."
    )


class AggregatedStrategy:
    """A `TabularStrategy` that races the model's policies and reports their measured values.

    Attributes:
        graph: A typical rollout of each policy of the front.
    """

    update_rule = None

    def __init__(
        self,
        counts: TransitionCounts,
        task: Task,
        settings: Settings,
        rng: random.Random,
        graph: PolicyGraph,
    ) -> None:
        self._counts = counts
        self._rng = rng
        self._planner = Planner(counts, task, settings)
        # A rollout may take different actions in one state, whatever the kind of its policy.
        self.graph = graph
        self.graph.rebind(counts, replace(task, stationary=False))
        self.graph.before_read = self._update_front
        self._start_race()

    def configure(self, task: Task, settings: Settings) -> None:
        self._planner.settings = settings
        if task != self._planner.task:
            # Returns that were measured under another horizon no longer apply.
            remaining_steps = self.explorer.remaining_steps
            self._planner.task = task
            self._start_race()
            self.explorer.begin_training(remaining_steps)

    def get_planner(self) -> Planner:
        reject_model_query()

    def compute_front(self, observation: Any) -> Front:
        if observation is not None:
            reject_model_query()
        return self._update_front()

    def compute_trajectory_front(self, observation: Any) -> Front:
        reject_model_query()

    def state_dict(self) -> Checkpoint:
        self._update_front()
        checkpoint = dump_race(self._race)
        dump_graph(self.graph, checkpoint)
        return checkpoint

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        # The graph is derived from the race when it is read.
        restore_race(self._race, checkpoint, self._counts.state_action_index)

    def _start_race(self) -> None:
        self._race = StagedRace[TableCandidate]()
        self.explorer = ExploreAndRaceExplorer(self._counts, self._planner, self._race, self._rng)
        self._front: Front | None = None
        self._front_version = 0

    def _update_front(self) -> Front:
        """Return the front, after rebuilding it and the graph if the race has changed."""
        if self._front is None or self._front_version != self._race.version:
            self._front = self._build_front()
            self._front_version = self._race.version
        return self._front

    def _build_front(self) -> Front:
        task = self._planner.task
        candidates = self._race.select_front()
        self.graph.clear_entries()
        initial_ids = self._add_rollouts([candidate.typical_rollout for candidate in candidates])
        value_kind = ValueKind.GAIN if task.continuing else ValueKind.RETURN
        context = PolicyContext(
            objectives=self.graph.objectives,
            value_kind=value_kind,
            horizon=self.explorer.horizon,
            gamma=task.gamma,
            is_stochastic=any(candidate.is_varying for candidate in candidates),
            time_limit=self._counts.time_limit,
        )
        policies = [
            MeasuredPolicy(candidate, (self.graph.entries, entry_ids), context)
            for candidate, entry_ids in zip(candidates, initial_ids[:, None], strict=True)
        ]
        return Front(policies, self.graph.objectives, value_kind=value_kind, is_measured=True)

    def _add_rollouts(self, rollouts: list[Rollout]) -> IntArray:
        """Add each rollout to the graph, and return its first entry's id."""
        entry_ids = np.full(len(rollouts), END)
        if not rollouts:
            return entry_ids
        state, action, next_state, terminated = np.vstack([rollout.steps for rollout in rollouts]).T
        rewards = np.vstack([rollout.rewards for rollout in rollouts])
        mdp = TabularMDP.from_deterministic(
            self._counts.state_count, state, action, next_state, rewards
        )
        mdp = replace(mdp, terminated=terminated == 1)
        lengths = np.array([len(rollout.steps) for rollout in rollouts])
        end_offsets = lengths.cumsum()
        # A node is a rollout, and the rollouts are aligned at their last steps.
        layers = []
        for remaining_steps in range(lengths.max(), 0, -1):
            nodes = np.flatnonzero(lengths >= remaining_steps)
            successor_nodes = nodes if remaining_steps > 1 else np.full_like(nodes, NO_NODE)
            state_actions = end_offsets[nodes] - remaining_steps
            layers.append(ChainLayer(mdp, nodes, state_actions, successor_nodes[:, None]))
        ids_by_layer = add_layered_chain(self.graph, layers, len(rollouts))
        for layer, layer_ids in zip(layers[::-1], ids_by_layer[::-1], strict=True):
            entry_ids[layer.nodes] = layer_ids
        return entry_ids
