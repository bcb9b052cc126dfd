"""The policies that the TD learners hand out, and their entries in a policy graph."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from policygraph.engine.estimation.edge_evidence import EdgeEvidence
from policygraph.engine.front import Front
from policygraph.engine.policies.base import Controller, Policy, PolicyContext
from policygraph.engine.policies.estimate import ValueEstimate
from policygraph.graphs.entry_store import EntryStore
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.learners.deep.common.encoding import ActionEncoder, ObservationEncoder
from policygraph.learners.deep.td.archive import ActorCandidate
from policygraph.learners.deep.td.behavior import ActorBehavior
from policygraph.learners.deep.td.observations import ArrayEncoder
from policygraph.learners.deep.td.traces import Trace, add_trace, find_periodicity
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.task import Task
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import IntArray
lazy from policygraph.learners.deep.policy_serialization import dump_actor_behavior


@dataclass(eq=False)
class ActorFront:
    """The policies of one front and what they share. Their entries are built on first use.

    Attributes:
        graph: The learner's graph while this front is current; otherwise None.
        hidden_size: The width of the actors' hidden layers.
        has_feature_extractor: Whether the actors contain a user's module.
    """

    context: PolicyContext
    task: Task
    observation_encoder: ObservationEncoder
    action_encoder: ActionEncoder
    graph: PolicyGraph | None
    hidden_size: int
    has_feature_extractor: bool
    policies: list[ActorPolicy] = field(default_factory=list)
    _entries: tuple[EntryStore, dict[Policy, int]] | None = None

    @cached_property
    def front(self) -> Front:
        """The policies as a front."""
        context = self.context
        return Front(
            self.policies, context.objectives, value_kind=context.value_kind, is_measured=True
        )

    def build_entries(self) -> tuple[EntryStore, dict[Policy, int]]:
        """Return the entries of all policies, and the id of each policy's first entry."""
        if self._entries is None:
            model = TransitionCounts(StateActionIndex(objectives=self.context.objectives))
            graph = PolicyGraph(model=model, task=self.task) if self.graph is None else self.graph
            graph.rebind(model)
            # An `ArrayEncoder`'s nodes are checksums, which no policy of a graph can follow.
            if self.context.is_stochastic or isinstance(self.observation_encoder, ArrayEncoder):
                objective_count = len(self.context.objectives)
                graph.read_evidence = partial(EdgeEvidence.create_contradicted, objective_count)
            initial_ids: dict[Policy, int] = {}
            # Set first, since a listener of the graph may read it while entries are added.
            self._entries = (graph.entries, initial_ids)
            for policy in self.policies:
                initial_ids[policy] = add_trace(
                    graph,
                    model,
                    policy.trace,
                    colors=policy.colors,
                    make_state_key=self.observation_encoder.make_state_key,
                    decode_action=self.action_encoder.decode,
                )
                model.record_start(int(graph.entries.state[initial_ids[policy]]), 1.0)
            graph.mark_changed()
        return self._entries


class ActorPolicy(Policy):
    """A frozen network under one condition. Its value is the mean of held-out episodes.

    Attributes:
        actor: The frozen networks.
        condition: The actor's memory at the first step, such as a color or a target return.
        runs: The number of held-out episodes whose mean is `value`.
        trace: The typical episode that its entries hold.
        colors: The color of each segment of that episode.
    """

    def __init__(self, candidate: ActorCandidate, trace: Trace, shared: ActorFront) -> None:
        promise = candidate.estimate_return()
        is_continuing = shared.task.continuing
        length = len(trace.segments) if is_continuing else promise.length
        super().__init__(promise.value, length, shared.context)
        self.actor = candidate.policy
        self.condition = candidate.condition.copy()
        self.runs = promise.episode_count
        self.trace = trace
        self.colors = tuple(candidate.colors[: trace.segments[-1] + 1])
        self.shared = shared
        self._model_value = trace.value.copy()
        self._measured_estimate = ValueEstimate.from_measurement(promise, candidate.episode_count)

    def start_episode(self) -> Controller:
        return self._behavior.start_episode()

    def dump_behavior(self) -> Checkpoint:
        return dump_actor_behavior(
            self._behavior,
            hidden_size=self.shared.hidden_size,
            has_feature_extractor=self.shared.has_feature_extractor,
        )

    def estimate_value(self) -> ValueEstimate:
        return self._measured_estimate

    def get_initial_entries(self) -> tuple[EntryStore, IntArray]:
        entries, initial_ids = self.shared.build_entries()
        return entries, np.array([initial_ids[self]])

    def count_transient_steps(self, step_count: int) -> float:
        """Also count the error of a gain that no cycle or interval accounts for."""
        if self.is_stochastic or find_periodicity(self.trace.episode):
            return self.length
        return self.length + step_count / np.sqrt(self.length)

    @cached_property
    def _behavior(self) -> ActorBehavior:
        episode = self.trace.episode
        return ActorBehavior(
            context=self.context,
            actor=self.actor,
            observation_encoder=self.shared.observation_encoder,
            action_encoder=self.shared.action_encoder,
            condition=self.condition,
            terminal_step=len(episode) if episode.terminated and not self.is_stochastic else None,
            terminal_summary=episode.observations[-1],
        )
