"""The policy of a tabular model: an automaton with its value."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from policygraph.engine.evaluation.chain_export import format_automaton_drn
from policygraph.engine.evaluation.intervals import (
    ValueDefinition,
    compute_return_variance,
    estimate_value,
)
from policygraph.engine.evaluation.value_model import ValueModel
from policygraph.engine.policies.action_frame import ActionVisits
from policygraph.engine.policies.automaton import Automaton
from policygraph.engine.policies.base import Policy, PolicyContext
from policygraph.engine.policies.batch import BatchController
from policygraph.engine.policies.controller import TabularController
from policygraph.engine.policies.estimate import ValueEstimate, ValueKind
from policygraph.engine.policies.table_automaton import TableAutomaton
from policygraph.engine.policies.table_visits import count_table_visits
from policygraph.engine.policies.tabular_batch import start_tabular_batch
from policygraph.graphs.entry_store import EntryStore
from policygraph.graphs.export.drn import format_chain_drn
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.utils.files import AnyPath, write_text
lazy from policygraph.engine.policies.automaton_serialization import dump_automaton


class GraphPolicy(Policy):
    """A policy that was computed from a tabular model.

    Args:
        automaton: Selects the actions.
        value: The value in the model, with shape (objective_count,).
        length: The expected number of steps; see `Policy`.
        value_kind: What `value` is the expectation of.
    """

    def __init__(
        self,
        automaton: Automaton,
        value: FloatArray,
        length: float,
        value_kind: ValueKind = ValueKind.RETURN,
    ) -> None:
        snapshot = automaton.snapshot
        context = PolicyContext(
            objectives=snapshot.state_action_index.objectives,
            value_kind=value_kind,
            horizon=snapshot.horizon,
            gamma=snapshot.task.gamma,
            is_stochastic=snapshot.is_stochastic,
            time_limit=snapshot.time_limit,
        )
        super().__init__(value, length, context)
        self.automaton = automaton
        self._held_out_model: ValueModel | None = None
        self._held_out_value = self.value

    @property
    def value_definition(self) -> ValueDefinition:
        is_trajectory = self.value_kind == ValueKind.TRAJECTORY_RETURN
        return ValueDefinition(
            step_limit=round(self.length) if is_trajectory else self.automaton.snapshot.horizon,
            gamma=self.gamma,
            is_gain=self.value_kind == ValueKind.GAIN,
        )

    @property
    def fallback_action(self) -> Any:
        """The action in a state where none was tried: the one most often taken while learning."""
        snapshot = self.automaton.snapshot
        return snapshot.state_action_index.get_action(snapshot.fallback_actions[0])

    @property
    def sustainable(self) -> bool:
        return self.automaton.is_sustainable

    @property
    def mean_over_runs(self) -> bool:
        return self.value_kind == ValueKind.GAIN and self.automaton.has_stochastic_gain

    @property
    def runs(self) -> int:
        """The number of episodes whose mean is `value`; 0 if it comes from a model."""
        return self._estimate.episode_count if self._estimate else 0

    def with_held_out_value(self, value: FloatArray, model: ValueModel) -> Self:
        """Return a copy that promises `value`, which is its value on `model`."""
        duplicate = self.with_value(value)
        duplicate._held_out_model = model  # noqa: SLF001
        duplicate._held_out_value = duplicate.value  # noqa: SLF001
        if (
            model.is_unexplored.any()
            or len(model.start.states) > 1
            or model.is_stochastic_pair.any()
        ):
            duplicate.context = replace(self.context, is_stochastic=True)
        return duplicate

    def start_episode(self) -> TabularController:
        return TabularController(self.automaton, self.horizon)

    def start_batch(self, episode_count: int) -> BatchController:
        return start_tabular_batch(self.automaton, self.horizon, episode_count)

    def dump_behavior(self) -> Checkpoint:
        return dump_automaton(self.automaton)

    def get_initial_entries(self) -> tuple[EntryStore, IntArray]:
        return self.automaton.get_initial_entries()

    def get_initial_probabilities(self) -> FloatArray:
        return self.automaton.get_initial_probabilities()

    def count_visits(self) -> ActionVisits:
        # The entries of an action table have an edge for each state, step and outcome.
        if isinstance(self.automaton, TableAutomaton) and self.horizon and not self.continuing:
            return count_table_visits(self.automaton, self.horizon)
        return super().count_visits()

    def estimate_value(self) -> ValueEstimate:
        snapshot = self.automaton.snapshot
        is_exact_model = np.isinf(snapshot.mdp.visit_count[:1]).all()
        if is_exact_model and self._held_out_model is None:
            return ValueEstimate.from_exact_value(self.value)
        model = self._get_value_model()
        return estimate_value(
            self.automaton,
            model,
            self.value_definition,
            self.value,
            self.value - self._held_out_value,
        )

    def compute_return_variance(self) -> FloatArray:
        if self.runs:
            return super().compute_return_variance()
        return compute_return_variance(
            self.automaton, self._get_value_model(), self.value_definition
        )

    def to_drn(self, path: AnyPath | None = None) -> str:
        if self.runs:
            return super().to_drn(path)
        if self._held_out_model is not None or len(self.automaton.get_components()) > 1:
            return write_text(self.format_mixture_drn([(1.0, self)]), path)
        entries, entry_ids = self.get_initial_entries()
        text = format_chain_drn(entries, entry_ids, self.get_initial_probabilities(), self.gamma)
        return write_text(text, path)

    @staticmethod
    def format_mixture_drn(policies: Sequence[tuple[float, GraphPolicy]]) -> str:
        """Return the chain that draws one of some (probability, policy) pairs of one front."""
        components = [
            (probability * weight, automaton)
            for probability, policy in policies
            for weight, automaton in policy.automaton.get_components()
        ]
        shrinkage = np.sum(
            [weight * (policy.value - policy._held_out_value) for weight, policy in policies],  # noqa: SLF001
            axis=0,
        )
        _, first = policies[0]
        model = first._get_value_model()  # noqa: SLF001
        return format_automaton_drn(components, model, first.value_definition, shrinkage)

    def _get_value_model(self) -> ValueModel:
        return self._held_out_model or ValueModel.from_snapshot(self.automaton.snapshot)
