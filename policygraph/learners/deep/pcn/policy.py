"""The policies that the deep learners hand out, and their entries in a policy graph."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from policygraph.engine.front import Front
from policygraph.engine.policies.action_frame import ActionVisits
from policygraph.engine.policies.base import Controller, Policy, PolicyContext
from policygraph.engine.policies.batch import BatchController
from policygraph.engine.policies.estimate import ValueEstimate
from policygraph.envs.discretization import ObservationGrid
from policygraph.graphs.entry_store import EntryStore
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.learners.deep.common.encoding import ObservationEncoder
from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.common.layered_chain import ChainEstimate, build_empirical_chain
from policygraph.learners.deep.common.rollouts import ActionMaskCache
from policygraph.learners.deep.pcn.behavior import CommandBehavior, MeanRewards
from policygraph.learners.deep.pcn.candidates import CommandCandidate
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.utils.tolerances import RETURN_RTOL
lazy from policygraph.learners.deep.policy_serialization import dump_command_behavior


def create_graph_model(objectives: Sequence[str]) -> TransitionCounts:
    """Return an empty model. A deep learner's graph uses it only for its states and actions."""
    return TransitionCounts(StateActionIndex(objectives=tuple(objectives)))


@dataclass(eq=False)
class FrontSnapshot:
    """The policies of one front and what they share. Their entries are built on first use.

    Attributes:
        grid: On a stochastic task, the graph's nodes are observations rounded to this grid.
        mask_cache: The action masks to use when a caller gives none.
        graph: The learner's graph while this front is current; otherwise None.
    """

    context: PolicyContext
    observation_encoder: ObservationEncoder
    grid: ObservationGrid
    mask_cache: ActionMaskCache
    graph: PolicyGraph | None
    policies: list[CommandedPolicy] = field(default_factory=list)
    _entries: tuple[EntryStore, dict[Policy, IntArray]] | None = None

    @cached_property
    def front(self) -> Front:
        """The policies as a front."""
        return Front(self.policies, self.context.objectives)

    def add_policy(self, candidate: CommandCandidate, *, is_selected: bool) -> None:
        """Add the policy of `candidate`. `is_selected` says that its returns got it chosen."""
        self.policies.append(CommandedPolicy(candidate, self, is_selected=is_selected))

    def build_entries(self) -> tuple[EntryStore, dict[Policy, IntArray]]:
        """Return the entries of all policies, and the ids of each policy's first entries."""
        if self._entries is None:
            model = create_graph_model(self.context.objectives)
            graph = self.graph
            if graph is None:
                graph = PolicyGraph(model=model, gamma=self.context.gamma)
            graph.rebind(model)
            initial_ids: dict[Policy, IntArray] = {}
            # Set first, since a listener of the graph may read it while entries are added.
            self._entries = (graph.entries, initial_ids)
            for policy in self.policies:
                estimate = policy.graph_estimate
                decode_action = policy.actor.action_encoder.decode
                entry_ids = estimate.chain.add_to_graph(
                    graph, model, estimate.start_nodes, decode_action
                )
                initial_ids[policy] = entry_ids
                states = graph.entries.state[entry_ids].tolist()
                for state, weight in zip(states, estimate.start_probabilities, strict=True):
                    model.record_start(state, float(weight))
            graph.mark_changed()
        return self._entries


class CommandedPolicy(Policy):
    """A frozen network that takes its greedy action under a command that counts down.

    Pass each reward to `act`. Without it, the policy assumes the mean reward of its evaluation
    episodes, which is exact where rewards are a function of the step and the observation.

    Attributes:
        target: The return that it is commanded to reach. `value` is what it does return.
        target_length: The number of steps that it is commanded to take.
        runs: The number of its greedy episodes during learning.
        measured: Their mean return.
        latent_value: WAE-PCN's value of it in the latent model; None for PCN.
        reach: The latent model's probability that it returns exactly `target`; None for PCN.
        source: `latent model` if `value` equals `latent_value`, and otherwise `runs`.
    """

    def __init__(
        self, candidate: CommandCandidate, snapshot: FrontSnapshot, *, is_selected: bool
    ) -> None:
        promise = candidate.estimate_return() if is_selected else candidate.estimate_pooled_return()
        super().__init__(promise.value, promise.length, snapshot.context)
        self.actor = candidate.policy
        self.snapshot = snapshot
        self.command = candidate.command.copy()
        self.target = self.command[:-1].copy()
        self.target_length = int(self.command[-1])
        self.runs = candidate.episode_count
        pooled_mean = candidate.selection.merge(candidate.validation).mean
        self.measured = pooled_mean if self.runs else np.full(len(self.value), np.nan)
        latent = candidate.latent_estimate
        self.latent_estimate = latent
        self.latent_value = latent.value.copy() if latent else None
        self.reach = latent.goal_probability if latent else None
        consistent = candidate.get_consistent_estimate()
        is_latent = consistent and np.allclose(consistent.value, self.value, rtol=RETURN_RTOL)
        self.source = "latent model" if is_latent else "runs"
        self._consistent_estimate = consistent
        self._promise = promise
        self._counted_episodes = [
            (episode, candidate.episode_counts[digest])
            for digest, episode in candidate.episodes.items()
        ]
        self._reference = candidate.reference

    @property
    def model_value(self) -> FloatArray:
        """The value at its first entries: `latent_value` if its runs agree, else `measured`."""
        estimate = self._consistent_estimate
        return (self.measured if estimate is None else estimate.value).copy()

    @cached_property
    def graph_estimate(self) -> ChainEstimate:
        """The chain behind `model_value`."""
        if self._consistent_estimate is not None:
            return self._consistent_estimate
        return build_empirical_chain(self._counted_episodes, self._make_state_keys, self.gamma)

    def start_episode(self) -> Controller:
        return self._behavior.start_episode()

    def start_batch(self, episode_count: int) -> BatchController:
        return self._behavior.start_batch(episode_count)

    def dump_behavior(self) -> Checkpoint:
        return dump_command_behavior(self._behavior)

    def estimate_value(self) -> ValueEstimate:
        return ValueEstimate.from_measurement(self._promise, self.runs)

    def get_initial_entries(self) -> tuple[EntryStore, IntArray]:
        entries, initial_ids = self.snapshot.build_entries()
        return entries, initial_ids[self]

    def get_initial_probabilities(self) -> FloatArray:
        return self.graph_estimate.start_probabilities

    def count_visits(self) -> ActionVisits:
        """Return its visits over observations, also where its entries are over latent states."""
        if self.actor.state_encoder is None:
            return super().count_visits()
        decode_action = self.actor.action_encoder.decode
        return ActionVisits.from_episodes(
            (self._make_observation_keys(episode), list(map(decode_action, episode.actions)), count)
            for episode, count in self._counted_episodes or [(self._reference, 1)]
        )

    def _make_state_keys(self, episode: Episode) -> Sequence[Hashable]:
        if self.actor.state_encoder is not None:
            return self.actor.state_encoder.make_state_keys(episode, self.command)
        return self._make_observation_keys(episode)

    def _make_observation_keys(self, episode: Episode) -> Sequence[Hashable]:
        observations = episode.observations
        if self.is_stochastic:
            observations = self.snapshot.grid.snap_to_centers(observations)
        return [
            self.snapshot.observation_encoder.make_rounded_state_key(row) for row in observations
        ]

    @cached_property
    def _behavior(self) -> CommandBehavior:
        mean_rewards = self._compute_mean_rewards()
        return CommandBehavior(
            context=self.context,
            actor=self.actor,
            observation_encoder=self.snapshot.observation_encoder,
            command=self.command,
            mask_cache=self.snapshot.mask_cache,
            mean_rewards=mean_rewards,
            # On a stochastic task, an episode may go on where all those so far have ended.
            step_limit=len(mean_rewards) if self.runs and not self.is_stochastic else None,
        )

    def _compute_mean_rewards(self) -> MeanRewards:
        counted_episodes = self._counted_episodes or [(self._reference, 1)]
        step_count = max(len(episode) for episode, _ in counted_episodes)
        totals: list[dict[bytes | None, Any]] = [defaultdict(float) for _ in range(step_count)]
        for episode, count in counted_episodes:
            for step, reward in enumerate(episode.rewards):
                for key in (episode.observations[step + 1].tobytes(), None):
                    totals[step][key] += count * np.append(reward, 1)
        return [{key: row[:-1] / row[-1] for key, row in step.items()} for step in totals]
