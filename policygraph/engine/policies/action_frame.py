"""What a policy does in each state, and how often it is there."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from policygraph.engine.policies.visits import VisitUnit, compute_entry_visits
from policygraph.mdp.indexing import KeyIndex, StateActionIndex
from policygraph.utils.arrays import FloatArray, IntArray, group_rows

if TYPE_CHECKING:
    from policygraph.engine.policies.base import Policy


@dataclass(frozen=True, eq=False)
class ActionVisits:
    """The occupancy measure of a policy. Every array has shape (row_count,).

    Attributes:
        index: The keys of the state and action indices.
        states: The state index of each row.
        actions: The action index of each row.
        counts: How often the policy takes that action there.
        unit: What `counts` measures.
        steps: The step of each row, counted from 0, or None if rows are summed over steps.
        colors: The color of each row's entry, or None if rows are summed over colors.
    """

    index: StateActionIndex
    states: IntArray
    actions: IntArray
    counts: FloatArray
    unit: VisitUnit
    steps: IntArray | None = None
    colors: IntArray | None = None

    @classmethod
    def from_entries(cls, policy: Policy) -> Self:
        """Return the visits under the transition probabilities of the policy's entries."""
        entries, entry_ids, steps, counts, unit = compute_entry_visits(policy)
        return cls(
            index=entries.state_action_index,
            states=entries.state[entry_ids],
            actions=entries.action[entry_ids],
            counts=counts,
            unit=unit,
            steps=steps,
            colors=entries.color[entry_ids],
        ).separate_steps()

    @classmethod
    def from_episodes(
        cls, episodes: Iterable[tuple[Sequence[Hashable], Sequence[Any], float]]
    ) -> Self:
        """Return the mean visits of episodes, given as (state keys, actions, multiplicity)."""
        index = StateActionIndex()
        counts: dict[tuple[int, int, int], float] = defaultdict(float)
        episode_count = 0.0
        for states, actions, multiplicity in episodes:
            episode_count += multiplicity
            for step, action in enumerate(actions):
                counts[step, index.states.add(states[step]), index.add_action(action)] += (
                    multiplicity
                )
        steps, state_indices, action_indices = np.array(list(counts)).T
        means = np.array(list(counts.values())) / episode_count
        return cls(index, state_indices, action_indices, means, VisitUnit.EXPECTED_COUNT, steps)

    @classmethod
    def from_mixture(cls, parts: Sequence[ActionVisits], probabilities: Sequence[float]) -> Self:
        """Return the visits of a policy that draws one of `parts` for each episode.

        Its colors number the pairs of a part and that part's color, where the part needs one.
        """
        index = StateActionIndex()
        index.make_state_key = parts[0].index.make_state_key
        part_indices = np.arange(len(parts)).repeat([len(part.states) for part in parts])
        part_colors = [
            np.zeros_like(part.states)
            if part.colors is None or not part.depends_on_color
            else part.colors
            for part in parts
        ]
        steps = [part.steps for part in parts if part.steps is not None]
        return cls(
            index=index,
            states=np.concatenate(
                [reindex_keys(part.index.states, part.states, index.states) for part in parts]
            ),
            actions=np.concatenate(
                [reindex_keys(part.index.actions, part.actions, index.actions) for part in parts]
            ),
            counts=np.concatenate(
                [weight * part.counts for weight, part in zip(probabilities, parts, strict=True)]
            ),
            unit=parts[0].unit,
            steps=np.concatenate(steps) if len(steps) == len(parts) else None,
            colors=group_rows(np.concatenate(part_colors), part_indices)[1],
        )

    @property
    def depends_on_step(self) -> bool:
        """Whether the actions that are possible in some state differ between steps."""
        if self.steps is None:
            return False
        decision_rows, _ = group_rows(self.states, self.actions)
        arrival_rows, _ = group_rows(self.states, self.steps)
        timed_decision_rows, _ = group_rows(self.states, self.steps, self.actions)
        action_counts = np.bincount(self.states[decision_rows])
        return len(timed_decision_rows) < int(action_counts[self.states[arrival_rows]].sum())

    @property
    def depends_on_color(self) -> bool:
        """Whether the state and the step leave more than one action possible."""
        if self.colors is None:
            return False
        columns = [self.states] if self.steps is None else [self.states, self.steps]
        return len(group_rows(*columns)[0]) < len(group_rows(*columns, self.actions)[0])

    def separate_steps(self) -> Self:
        """Where a state is (observation, step), return visits over observations and steps."""
        if self.index.max_step is None:
            return self
        index = StateActionIndex()
        index.actions = self.index.actions
        distinct_states, rows = np.unique(self.states, return_inverse=True)
        keys: list[Any] = [self.index.states.keys[state] for state in distinct_states.tolist()]
        states = np.array([index.states.add(observation) for observation, _ in keys])[rows]
        steps = np.array([step for _, step in keys])[rows] if self.steps is None else self.steps
        return replace(self, index=index, states=states, steps=steps)

    def aggregate(self, *, by_step: bool, by_color: bool = False) -> Self:
        """Sum the rows over steps and over colors, unless these are to be kept.

        The rows stay in the order of their first occurrence.
        """
        steps = self.steps if by_step else None
        colors = self.colors if by_color else None
        columns = [c for c in (self.states, self.actions, steps, colors) if c is not None]
        first_rows, groups = group_rows(*columns)
        order = np.argsort(first_rows)
        rows = first_rows[order]
        return replace(
            self,
            states=self.states[rows],
            actions=self.actions[rows],
            counts=np.bincount(groups, self.counts)[order].astype(float),
            steps=None if steps is None else steps[rows],
            colors=None if colors is None else colors[rows],
        )


def build_action_frame(visits: ActionVisits, *, sorts_states: bool) -> pd.DataFrame:
    """Return the table of `Policy.to_frame`.

    Args:
        visits: The policy's visits.
        sorts_states: Whether to order the rows by state, not by first visit.
    """
    visits = visits.aggregate(by_step=visits.depends_on_step, by_color=visits.depends_on_color)
    rows = np.arange(len(visits.states))
    if sorts_states:
        rows = np.argsort(rank_keys(visits.index.states.keys, visits.states), kind="stable")
    columns = {
        "state": gather_keys(visits.index.states.keys, visits.states),
        "step": visits.steps,
        "color": visits.colors,
        "action": gather_keys(visits.index.actions.keys, visits.actions),
        "visits": visits.counts,
    }
    frame = pd.DataFrame({name: c[rows] for name, c in columns.items() if c is not None})
    frame = frame.infer_objects()
    frame.attrs["visits"] = visits.unit.value
    return frame


def reindex_keys(source: KeyIndex, indices: IntArray, target: KeyIndex) -> IntArray:
    """Translate `indices` of `source` into indices of `target`, which gains any missing key."""
    distinct_indices, rows = np.unique(indices, return_inverse=True)
    return np.array([target.add(source.keys[i]) for i in distinct_indices.tolist()], np.intp)[rows]


def gather_keys(keys: Sequence[Hashable], indices: IntArray) -> NDArray[np.object_]:
    """Return the key of each of `indices`, as a vector even if the keys are tuples."""
    distinct_indices, rows = np.unique(indices, return_inverse=True)
    return np.asarray(
        np.fromiter((keys[index] for index in distinct_indices.tolist()), object)[rows]
    )


def rank_keys(keys: Sequence[Hashable], indices: IntArray) -> IntArray:
    """Return the rank of the key of each of `indices`; by index if the keys are not comparable."""
    distinct_indices, rows = np.unique(indices, return_inverse=True)
    try:
        order = np.argsort(gather_keys(keys, distinct_indices), kind="stable")
    except TypeError:
        return rows
    return np.argsort(order)[rows]
