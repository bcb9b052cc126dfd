"""Where two policies take different actions."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
lazy import pandas as pd

from policygraph.engine.policies.action_frame import (
    ActionVisits,
    gather_keys,
    rank_keys,
    reindex_keys,
)
from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.visits import VisitUnit
from policygraph.errors import InputError
from policygraph.mdp.indexing import KeyIndex
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray, argmax_by_group, group_rows

NOT_VISITED = -1

_FREQUENCY_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class PolicyComparison:
    """The actions of two policies, with a row for each state, or each state and step.

    Attributes:
        state_keys: The key of each state index.
        action_keys: The key of each action index.
        states: The state index of each row.
        steps: The step of each row, or None if neither policy's action depends on it.
        actions: The most frequent action index of each policy, or `NOT_VISITED`; (2, row_count).
        counts: The visits of each policy, with shape (2, row_count).
        differs: Whether both visit the row, and their action frequencies there differ.
        unit: What `counts` measures.
        aggregation: What maps the first policy's observations to states.
    """

    state_keys: list[Hashable]
    action_keys: list[Hashable]
    states: IntArray
    steps: IntArray | None
    actions: IntArray
    counts: FloatArray
    differs: BoolArray
    unit: VisitUnit
    aggregation: object


def compare_policies(policy: Policy, other: Policy) -> pd.DataFrame:
    """Return what two policies do in each state that either visits.

    Args:
        policy: The first policy.
        other: The second one, which may come from another learner of the same task.

    Returns:
        A DataFrame with the columns `state`, `step` (if an action depends on it), `action` and
        `other_action` (the most frequent one, or None where the policy never is), `visits`,
        `other_visits`, and `differs` (both are there, and they act differently).

    Raises:
        InputError: An argument is not a policy.
    """
    comparison = build_comparison(policy, other)
    rows = np.argsort(rank_keys(comparison.state_keys, comparison.states), kind="stable")
    # `NOT_VISITED` indexes the appended None.
    action_keys = [*comparison.action_keys, None]
    columns = {
        "state": gather_keys(comparison.state_keys, comparison.states),
        "step": comparison.steps,
        "action": gather_keys(action_keys, comparison.actions[0]),
        "other_action": gather_keys(action_keys, comparison.actions[1]),
        "visits": comparison.counts[0],
        "other_visits": comparison.counts[1],
        "differs": comparison.differs,
    }
    return pd.DataFrame(
        {
            name: pd.Series(column[rows], dtype=column.dtype)
            for name, column in columns.items()
            if column is not None
        }
    )


def require_policy(parameter_name: str, value: object) -> Policy:
    """Return `value`, or raise `InputError` if it is not a policy."""
    if not isinstance(value, Policy):
        raise InputError(
            f"{parameter_name} must be a policy, such as front[0], got a {type(value).__name__}."
        )
    return value


def build_comparison(policy: Policy, other: Policy) -> PolicyComparison:
    """Align the visits of two policies by state key, and by step if that matters to either."""
    pair = [
        require_policy("policy", policy).count_visits(),
        require_policy("other", other).count_visits(),
    ]
    has_steps = all(visits.steps is not None for visits in pair)
    by_step = has_steps and any(visits.depends_on_step for visits in pair)
    pair = [visits.aggregate(by_step=by_step) for visits in pair]
    state_index = KeyIndex()
    action_index = KeyIndex()
    states = np.concatenate([reindex_keys(v.index.states, v.states, state_index) for v in pair])
    actions = np.concatenate([reindex_keys(v.index.actions, v.actions, action_index) for v in pair])
    steps = np.concatenate([_get_steps(visits) for visits in pair])
    sides = np.arange(2).repeat([len(visits.states) for visits in pair])
    counts = np.concatenate([visits.counts for visits in pair])
    first_rows, groups = group_rows(steps, states)
    total_counts = np.zeros((2, len(first_rows)))
    np.add.at(total_counts, (sides, groups), counts)
    top_rows = argmax_by_group(counts, groups, sides)
    top_actions = np.full((2, len(first_rows)), NOT_VISITED)
    top_actions[sides[top_rows], groups[top_rows]] = actions[top_rows]
    totals = total_counts[sides, groups]
    frequencies = np.divide(counts, totals, out=np.ones_like(counts), where=totals > 0)
    decision_rows, decisions = group_rows(groups, actions)
    gaps = abs(np.bincount(decisions, np.where(sides == 0, frequencies, -frequencies)))
    total_variation = np.bincount(groups[decision_rows], gaps) / 2
    return PolicyComparison(
        state_keys=state_index.keys,
        action_keys=action_index.keys,
        states=states[first_rows],
        steps=steps[first_rows] if by_step else None,
        actions=top_actions,
        counts=total_counts,
        differs=(top_actions != NOT_VISITED).all(axis=0) & (total_variation > _FREQUENCY_TOLERANCE),
        unit=pair[0].unit,
        aggregation=pair[0].index.make_state_key,
    )


def _get_steps(visits: ActionVisits) -> IntArray:
    return np.zeros_like(visits.states) if visits.steps is None else visits.steps
