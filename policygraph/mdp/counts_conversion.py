"""The models that derive from `TransitionCounts`: arrays for solvers, and coarser counts."""

import copy
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.utils.arrays import IntArray


def convert_to_mdp(counts: TransitionCounts) -> TabularMDP:
    """Return the maximum-likelihood model, with the outcomes of each pair contiguous."""
    pairs = np.array(counts.state_action, np.intp)
    order: IntArray | slice = slice(None)
    if counts.outcomes_by_state_action:
        order = np.argsort(pairs, kind="stable")
    reward_shape = len(pairs), max(len(counts.state_action_index.objectives), 1)
    visit_count = np.array(counts.visit_count)
    outcome_visit_count = np.array(counts.outcome_visit_count)[order]
    probability = outcome_visit_count / visit_count[pairs[order]]
    is_ambiguous = np.zeros(len(pairs), bool)
    is_ambiguous[list(counts.ambiguous_outcomes)] = True
    if counts.is_exact_model:
        visit_count = np.full_like(visit_count, np.inf)
        variance = np.zeros(reward_shape)
    else:
        squared_deviations = np.array(counts.squared_deviations).reshape(reward_shape)[order]
        variance = squared_deviations / np.maximum(outcome_visit_count - 1, 1)[:, None]
    return TabularMDP(
        state_count=counts.state_count,
        state=np.array(counts.state, np.intp),
        action=np.array(counts.action, np.intp),
        outcome_count=np.bincount(pairs, minlength=len(visit_count)),
        visit_count=visit_count,
        next_state=np.array(counts.next_state, np.intp)[order],
        terminated=np.array(counts.terminated, bool)[order],
        ambiguous_termination=is_ambiguous[order],
        probability=probability,
        reward=np.array(counts.mean_reward).reshape(reward_shape)[order],
        variance=variance,
    )


def aggregate_states(
    counts: TransitionCounts, make_state_key: Callable[[Any], Hashable]
) -> TransitionCounts:
    """Return new counts in which states with the same `make_state_key(key)` are merged."""
    index = counts.state_action_index
    merged = TransitionCounts(
        StateActionIndex(
            actions=index.actions,
            action_values=index.action_values,
            objectives=index.objectives,
            make_state_key=make_state_key,
        )
    )
    merged.state_action_index.mask_parser = index.mask_parser
    merged_states = [merged.add_state(make_state_key(key)) for key in index.states.keys]
    rewards = np.reshape(counts.mean_reward, (len(counts.next_state), len(index.objectives)))
    for outcome, reward in enumerate(rewards.tolist()):
        if outcome not in counts.ambiguous_outcomes:
            pair = counts.state_action[outcome]
            merged.record_transition(
                state=merged_states[counts.state[pair]],
                action=counts.action[pair],
                reward=reward,
                next_state=merged_states[counts.next_state[outcome]],
                terminated=bool(counts.terminated[outcome]),
                weight=counts.outcome_visit_count[outcome],
            )
    for state, episode_count in counts.start_counts.items():
        merged.record_start(merged_states[state], episode_count)
    merged.time_limit_estimator = copy.deepcopy(counts.time_limit_estimator)
    return merged
