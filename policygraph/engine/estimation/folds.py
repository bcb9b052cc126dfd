"""Estimating the training MDP and the held-out MDP from the two folds of the samples."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from policygraph.engine.estimation.config import EstimationConfig
from policygraph.engine.estimation.samples import Samples
from policygraph.engine.estimation.time_dependence import TimeStructure
from policygraph.mdp.reachability import build_transition_graph
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.mdp.task import Task
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray, sum_by_group
from policygraph.utils.tolerances import FLOAT32_RTOL


class FoldedMDP(NamedTuple):
    """Three estimates of one MDP, with the same pairs and outcomes.

    Attributes:
        training: From the training fold. An outcome that is only held out has probability 0.
        held_out: From the held-out fold. `visit_count` is the effective sample size.
        pooled: From all samples.
        is_independent: Whether each pair has a held-out sample.
        is_unexplored: Whether each pair is a fallback action that was never tried.
        parameter: For each pair, the index of the estimate that it is a copy of.
    """

    training: TabularMDP
    held_out: TabularMDP
    pooled: TabularMDP
    is_independent: BoolArray
    is_unexplored: BoolArray
    parameter: IntArray

    def select(self, state_actions: IntArray) -> FoldedMDP:
        """Return the pairs `state_actions`, in that order."""
        return FoldedMDP(
            training=self.training.select_state_actions(state_actions),
            held_out=self.held_out.select_state_actions(state_actions),
            pooled=self.pooled.select_state_actions(state_actions),
            is_independent=self.is_independent[state_actions],
            is_unexplored=self.is_unexplored[state_actions],
            parameter=self.parameter[state_actions],
        )


@dataclass(frozen=True, eq=False)
class Cells:
    """The estimates of each pair, followed by those of each varying pair in each phase.

    Attributes:
        mdp: A pair for each cell. The first `pair_count` cells pool all phases.
        pair_count: The number of distinct state-action pairs, fallback actions included.
        cell_by_phase: The cell that each pair uses in each phase; shape (pair_count, phase_count).
        unexplored_range: The spread of the observed returns, with shape (objective_count,).
    """

    mdp: FoldedMDP
    pair_count: int
    cell_by_phase: IntArray
    unexplored_range: FloatArray


def estimate_cells(
    counts: TransitionCounts,
    samples: Samples,
    is_held_out: BoolArray,
    time_structure: TimeStructure,
    task: Task,
    config: EstimationConfig,
) -> Cells:
    """Estimate every cell from both folds, and close the model over its unexplored states."""
    pair_count = counts.state_action_count
    states = np.array(counts.state, np.intp)
    actions = np.array(counts.action, np.intp)
    mdp = _estimate_folds(
        samples, samples.state_action, is_held_out, states, actions, counts.state_count, config
    )
    low, high = _compute_return_bounds(samples, task)
    mdp = _concatenate(mdp, _build_fallback_pairs(counts, mdp.pooled, low, task))
    all_pair_count = len(mdp.parameter)
    phase_count = len(time_structure.phase_starts)
    cell_by_phase = np.arange(all_pair_count)[:, None].repeat(phase_count, axis=1)
    if phase_count > 1:
        is_varying = samples.find_varying_groups(samples.state_action, pair_count)
        rows = np.flatnonzero(is_varying[samples.state_action] & (samples.step >= 0))
        keys = samples.state_action[rows] * phase_count + time_structure.get_phases(
            samples.step[rows]
        )
        keys, cells = np.unique(keys, return_inverse=True)
        pairs, phases = np.divmod(keys, phase_count)
        phase_mdp = _estimate_folds(
            samples.select(rows),
            cells,
            is_held_out[rows],
            states[pairs],
            actions[pairs],
            counts.state_count,
            config,
        )
        # In a phase without samples, a varying pair borrows those of the other phases.
        mdp.is_independent[:pair_count] &= ~is_varying
        mdp = _concatenate(mdp, phase_mdp)
        cell_by_phase[pairs, phases] = all_pair_count + np.arange(len(keys))
    return Cells(mdp, all_pair_count, cell_by_phase, high - low)


def build_training_mdp(mdp: FoldedMDP, config: EstimationConfig, *, is_split: bool) -> TabularMDP:
    """Return the solver's MDP: the training fold, with only the outcomes that it contains."""
    pooled = mdp.pooled
    is_repeated = pooled.visit_count > 1
    is_varying = (pooled.outcome_count > 1) | pooled.has_any_outcome(pooled.variance.any(axis=1))
    training = mdp.training
    if is_split and is_varying.sum() >= max(
        config.noisy_pair_fraction * is_repeated.sum(), config.min_split_samples
    ):
        # A single lucky sample would be selected, and no held-out sample could correct it.
        has_repeated = np.bincount(pooled.state[is_repeated], minlength=pooled.state_count) > 0
        is_offered = is_repeated | mdp.is_unexplored | ~has_repeated[pooled.state]
        training = training.select_state_actions(np.flatnonzero(is_offered))
    outcomes = np.flatnonzero(training.probability > 0)
    return replace(
        training,
        outcome_count=np.bincount(training.state_action[outcomes], minlength=len(training.state)),
        next_state=training.next_state[outcomes],
        terminated=training.terminated[outcomes],
        ambiguous_termination=training.ambiguous_termination[outcomes],
        probability=training.probability[outcomes],
        reward=training.reward[outcomes],
        variance=training.variance[outcomes],
    )


def _estimate_folds(
    samples: Samples,
    cells: IntArray,
    is_held_out: BoolArray,
    cell_states: IntArray,
    cell_actions: IntArray,
    state_count: int,
    config: EstimationConfig,
) -> FoldedMDP:
    cell_count = len(cell_states)
    first_rows = np.zeros(cell_count, np.intp)
    first_rows[cells[::-1]] = np.arange(len(cells))[::-1]
    is_held_out = is_held_out.copy()
    is_held_out[first_rows] = False

    keys = (cells.astype(np.int64) * state_count + samples.next_state) * 2 + samples.terminated
    keys, reference_rows, outcomes = np.unique(keys, return_index=True, return_inverse=True)
    outcome_cells, next_state = np.divmod(keys // 2, state_count)
    # Deviations from one sample keep a constant reward exact.
    reference = samples.reward[reference_rows]
    deviations = samples.reward - reference[outcomes]
    deviations[abs(deviations) <= FLOAT32_RTOL * abs(samples.reward)] = 0

    def estimate(weight: FloatArray) -> TabularMDP:
        outcome_weight = np.bincount(outcomes, weight, len(keys))
        cell_weight = np.bincount(outcome_cells, outcome_weight, cell_count)
        shift = sum_by_group(outcomes, weight[:, None] * deviations, len(keys))
        return TabularMDP(
            state_count=state_count,
            state=cell_states,
            action=cell_actions,
            outcome_count=np.bincount(outcome_cells, minlength=cell_count),
            visit_count=cell_weight,
            next_state=next_state,
            terminated=keys % 2 == 1,
            ambiguous_termination=np.zeros(len(keys), bool),
            probability=outcome_weight / cell_weight[outcome_cells],
            reward=reference + shift / np.maximum(outcome_weight, 1e-300)[:, None],
            variance=np.zeros_like(reference),
        )

    pooled = estimate(samples.weight)
    residuals = deviations - (pooled.reward - reference)[outcomes]
    squares = samples.squared_deviations + samples.weight[:, None] * residuals**2
    outcome_weight = np.bincount(outcomes, samples.weight, len(keys))
    variance = sum_by_group(outcomes, squares, len(keys)) / outcome_weight[:, None]
    training = estimate(samples.weight * ~is_held_out)
    prior_weight = config.prior_weight / training.visit_count
    held_out = estimate(samples.weight * np.where(is_held_out, 1, prior_weight[cells]))
    held_out_count = np.bincount(cells[is_held_out], minlength=cell_count)
    effective_count = held_out.visit_count**2 / (
        held_out_count + config.prior_weight * prior_weight
    )
    return FoldedMDP(
        training=replace(training, variance=variance),
        held_out=replace(held_out, variance=variance, visit_count=effective_count),
        pooled=replace(pooled, variance=variance),
        is_independent=held_out_count > 0,
        is_unexplored=np.zeros(cell_count, bool),
        parameter=np.arange(cell_count),
    )


def _compute_return_bounds(samples: Samples, task: Task) -> tuple[FloatArray, FloatArray]:
    """Return the lowest and highest return that was observed from any step onward, or 0.

    In a continuing task they are the bounds of one step's reward.
    """
    low = samples.reward.min(axis=0, initial=0)
    high = samples.reward.max(axis=0, initial=0)
    if task.continuing:
        return low, high
    steps = samples.step[samples.step >= 0]
    totals = samples.reward[samples.step >= 0].cumsum(axis=0)
    last_rows = np.flatnonzero(np.diff(steps, append=-1) != 1)
    episode_indices = np.searchsorted(last_rows, np.arange(len(steps)))
    remaining = totals[last_rows[episode_indices]] - totals
    remaining += samples.reward[samples.step >= 0]
    return_low = np.minimum(low, remaining.min(axis=0, initial=0))
    return_high = np.maximum(high, remaining.max(axis=0, initial=0))
    if task.gamma < 1:
        return_low = np.maximum(return_low, low / (1 - task.gamma))
        return_high = np.minimum(return_high, high / (1 - task.gamma))
    return return_low, return_high


def _build_fallback_pairs(
    counts: TransitionCounts, mdp: TabularMDP, reward: FloatArray, task: Task
) -> FoldedMDP:
    """Return a pair that ends the episode with `reward` for each state that lacks a continuation.

    Those are the reachable states with no tried action and, if episodes must end, the states that
    cannot reach a termination through the actions tried so far.
    """
    is_reachable = np.zeros(mdp.state_count, bool)
    is_reachable[mdp.next_state[~mdp.terminated]] = True
    is_reachable[list(counts.start_states)] = True
    needs_fallback = is_reachable & (np.bincount(mdp.state, minlength=mdp.state_count) == 0)
    is_bounded = task.continuing or task.gamma < 1 or task.max_length or task.time_limit
    if not is_bounded and mdp.terminated.any():
        exits = np.append(
            np.flatnonzero(needs_fallback), mdp.state[mdp.state_action[mdp.terminated]]
        )
        needs_fallback |= is_reachable & ~build_transition_graph(mdp).find_reachable(
            exits, backward=True
        )
    action_count = len(counts.state_action_index.actions)
    preference = np.argsort(-np.bincount(mdp.action, mdp.visit_count, action_count), kind="stable")
    preferred_actions = preference.tolist()
    states, actions = [], []
    for state in np.flatnonzero(needs_fallback).tolist():
        allowed = counts.action_masks.get_allowed_actions(state)
        tried = counts.get_tried_actions(state)
        action = next((a for a in preferred_actions if a in allowed and a not in tried), None)
        if action is not None or not tried:
            states.append(state)
            actions.append(preferred_actions[0] if action is None else action)
    count = len(states)
    state_array = np.array(states, np.intp)
    fallback = TabularMDP.from_deterministic(
        mdp.state_count,
        state_array,
        np.array(actions, np.intp),
        state_array,
        np.tile(reward, (count, 1)),
    )
    fallback = replace(fallback, terminated=np.ones(count, bool), visit_count=np.ones(count))
    return FoldedMDP(
        fallback, fallback, fallback, np.ones(count, bool), np.ones(count, bool), np.arange(count)
    )


def _concatenate(first: FoldedMDP, second: FoldedMDP) -> FoldedMDP:
    return FoldedMDP(
        training=first.training.concatenate(second.training),
        held_out=first.held_out.concatenate(second.held_out),
        pooled=first.pooled.concatenate(second.pooled),
        is_independent=np.concatenate([first.is_independent, second.is_independent]),
        is_unexplored=np.concatenate([first.is_unexplored, second.is_unexplored]),
        parameter=np.concatenate([first.parameter, len(first.parameter) + second.parameter]),
    )
