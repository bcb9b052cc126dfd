"""The policy that draws one of several policies at the start of each episode."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from policygraph.engine.policies.action_frame import ActionVisits
from policygraph.engine.policies.base import Controller, Policy
from policygraph.engine.policies.estimate import Interval, ValueEstimate
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.engine.policies.saved_policy import dump_policy
from policygraph.graphs.entry_store import END, EntryStore
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import FloatArray, IntArray, compute_offsets
from policygraph.utils.files import AnyPath, write_text


class MixturePolicy(Policy):
    """Earns the weighted mean of its components' values, on average over episodes.

    The draws come from a generator that the operating system seeds, so that copies in different
    processes do not all draw alike. Call `seed` for a reproducible sequence.

    Args:
        components: Policies of one front.
        probabilities: The probability of drawing each.
        value: `probabilities` times their values.
    """

    def __init__(
        self, components: Sequence[Policy], probabilities: FloatArray, value: FloatArray
    ) -> None:
        length = float(probabilities @ [policy.length for policy in components])
        super().__init__(value, length, replace(components[0].context, is_stochastic=True))
        self.components = tuple(components)
        self.probabilities = probabilities
        self._rng = random.Random()

    def seed(self, seed: int | None) -> None:
        self._rng = random.Random(seed)

    def start_episode(self) -> Controller:
        (component,) = self._rng.choices(self.components, self.probabilities.tolist())
        return component.start_episode()

    def dump_behavior(self) -> Checkpoint:
        behavior = {"kind": "mixture", "probabilities": self.probabilities.tolist()}
        checkpoint = Checkpoint({"behavior": behavior})
        for index, component in enumerate(self.components):
            part = dump_policy(component)
            prefix = f"components/{index}/"
            checkpoint.documents |= {prefix + key: item for key, item in part.documents.items()}
            checkpoint.arrays |= {prefix + key: item for key, item in part.arrays.items()}
        return checkpoint

    @property
    def model_value(self) -> FloatArray:
        return self._average([policy.model_value for policy in self.components])

    @property
    def mean_over_runs(self) -> bool:
        return self.continuing

    def estimate_value(self) -> ValueEstimate:
        # The components' errors may be correlated, so their margins add linearly.
        below = self._average([policy.value - policy.interval.low for policy in self.components])
        above = self._average([policy.interval.high - policy.value for policy in self.components])
        return ValueEstimate(
            self.value,
            Interval(self.value - below, self.value + above),
            unseen_risk=float(self.probabilities @ [p.unseen_risk for p in self.components]),
            episode_count=sum(policy.estimate.episode_count for policy in self.components),
        )

    def compute_return_variance(self) -> FloatArray:
        variance = self._average([policy.compute_return_variance() for policy in self.components])
        if self.continuing:
            return variance
        return variance + self._average([(p.value - self.value) ** 2 for p in self.components])

    def get_initial_entries(self) -> tuple[EntryStore, IntArray]:
        return self._initial_entries

    def get_initial_probabilities(self) -> FloatArray:
        return np.concatenate(
            [
                probability * policy.get_initial_probabilities()
                for probability, policy in zip(self.probabilities, self.components, strict=True)
            ]
        )

    def count_visits(self) -> ActionVisits:
        parts = [policy.count_visits() for policy in self.components]
        return ActionVisits.from_mixture(parts, self.probabilities.tolist())

    def to_drn(self, path: AnyPath | None = None) -> str:
        policies = [policy for policy in self.components if isinstance(policy, GraphPolicy)]
        if len(policies) < len(self.components) or self.estimate.episode_count:
            return super().to_drn(path)
        weighted_policies = list(zip(self.probabilities.tolist(), policies, strict=True))
        return write_text(GraphPolicy.format_mixture_drn(weighted_policies), path)

    def describe_duration(self) -> str:
        shares = ", ".join(f"{probability:.1%}" for probability in self.probabilities)
        return f"{super().describe_duration()}, drawing a policy with probabilities {shares}"

    def _average(self, vectors: list[FloatArray]) -> FloatArray:
        return np.asarray(self.probabilities @ np.array(vectors))

    @cached_property
    def _initial_entries(self) -> tuple[EntryStore, IntArray]:
        stores, ids = zip(
            *(policy.get_initial_entries() for policy in self.components), strict=True
        )
        if all(store is stores[0] for store in stores):
            return stores[0], np.concatenate(ids)
        merged = EntryStore(stores[0].state_action_index)
        ids_by_component = [_copy_entries(s, i, merged) for s, i in zip(stores, ids, strict=True)]
        return merged, np.concatenate(ids_by_component)


def restore_mixture(
    checkpoint: Checkpoint, restore_policy: Callable[[Checkpoint], Policy]
) -> MixturePolicy:
    """Invert `MixturePolicy.dump_behavior`, given the function that restores one component."""
    probabilities = np.array(checkpoint.documents["behavior"]["probabilities"])
    components = []
    for index in range(len(probabilities)):
        prefix = f"components/{index}/"
        documents = _select_prefix(checkpoint.documents, prefix)
        arrays = _select_prefix(checkpoint.arrays, prefix)
        components.append(restore_policy(Checkpoint(documents, arrays, checkpoint.format_version)))
    value = probabilities @ np.array([policy.value for policy in components])
    return MixturePolicy(components, probabilities, value)


def _select_prefix[T](items: dict[str, T], prefix: str) -> dict[str, T]:
    return {key.removeprefix(prefix): item for key, item in items.items() if key.startswith(prefix)}


def _copy_entries(source: EntryStore, initial_ids: IntArray, target: EntryStore) -> IntArray:
    """Copy the entries that `initial_ids` lead to, under new colors. Returns their new ids."""
    entry_ids = source.find_reachable(initial_ids)
    new_id = np.full(source.size, END)
    new_id[entry_ids] = target.size + np.arange(len(entry_ids))
    edge_indices, _ = source.get_edge_indices(entry_ids)
    edges = source.edge_table
    outcome_count = source.outcome_count[entry_ids]
    old_colors, color_indices = np.unique(source.color[entry_ids], return_inverse=True)
    target.append(
        len(entry_ids),
        state=source.state[entry_ids],
        action=source.action[entry_ids],
        color=target.allocate_colors(len(old_colors))[color_indices],
        kind=source.kind[entry_ids],
        value=source.value[entry_ids],
        length=source.length[entry_ids],
        max_length=source.max_length[entry_ids],
        is_active=True,
        segment_predecessor=new_id[source.segment_predecessor[entry_ids]],
        edge_offset=target.edge_table.size + compute_offsets(outcome_count),
        outcome_count=outcome_count,
    )
    target.edge_table.append(
        len(edge_indices),
        next_state=edges.next_state[edge_indices],
        terminated=edges.terminated[edge_indices],
        probability=edges.probability[edge_indices],
        reward=edges.reward[edge_indices],
        successor=new_id[edges.successor[edge_indices]],
    )
    return np.asarray(new_id[initial_ids])
