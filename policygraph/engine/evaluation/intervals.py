"""The value of an automaton on a `ValueModel`, and its confidence interval by the delta method.

The method is that of Mannor, Simester, Sun and Tsitsiklis, "Bias and Variance Approximation in
Value Function Estimates" (Management Science, 2007), to first order.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from policygraph.engine.evaluation.monte_carlo import TAIL_PROBABILITY
from policygraph.engine.evaluation.policy_chain import NO_NODE, PolicyChain, build_policy_chain
from policygraph.engine.evaluation.value_model import ValueModel
from policygraph.engine.policies.automaton import Automaton
from policygraph.engine.policies.estimate import Interval, ValueEstimate
from policygraph.utils.arrays import FloatArray, sum_by_group

# The rule of three: an outcome absent from n samples has probability below 3/n, at 95% confidence.
_RULE_OF_THREE = 3.0


class ValueDefinition(NamedTuple):
    """Which expectation a value is.

    Attributes:
        step_limit: The number of steps whose rewards are summed, or None for all.
        gamma: The discount factor.
        is_gain: Whether it is the long-run average reward instead of a sum.
    """

    step_limit: int | None
    gamma: float
    is_gain: bool


class _Sensitivity(NamedTuple):
    """The derivatives of a value with respect to the model.

    Attributes:
        occupancy: With respect to each pair's reward, with shape (state_action_count,).
        influence: With respect to each outcome's probability; (outcome_count, objective_count).
        start_values: With respect to each start probability; (start_count, objective_count).
        return_variance: The variance of one episode's return, apart from that of the start.
    """

    occupancy: FloatArray
    influence: FloatArray
    start_values: FloatArray
    return_variance: FloatArray


def estimate_value(
    automaton: Automaton,
    model: ValueModel,
    definition: ValueDefinition,
    value: FloatArray,
    shrinkage: FloatArray,
) -> ValueEstimate:
    """Return `value`, the value of `automaton` on `model` plus `shrinkage`, with its 95% interval.

    The errors of pairs that are not independent of the policy are widened by a Bonferroni
    correction. Unexplored states have a pessimistic reward, so they widen the upper side alone.
    """
    mdp = model.pooled_mdp
    occupancy, influence, start_values, _ = _compute_sensitivity(automaton, model, definition)
    unexplored_margin = occupancy[model.is_unexplored].sum() * model.unexplored_range

    # Pairs that share an estimate have the same outcomes in the same order, and add their errors.
    _, representatives, groups = np.unique(model.parameter, return_index=True, return_inverse=True)
    outcome_ranks = np.arange(len(mdp.next_state)) - mdp.outcome_offset[mdp.state_action]
    shared_outcomes = mdp.outcome_offset[representatives[groups[mdp.state_action]]] + outcome_ranks
    influence = sum_by_group(shared_outcomes, influence, len(influence))
    occupancy = np.bincount(representatives[groups], occupancy, len(occupancy))

    probability = mdp.probability[:, None]
    mean_influence = sum_by_group(mdp.state_action, probability * influence, len(occupancy))
    squares = (influence - mean_influence[mdp.state_action]) ** 2
    squares += occupancy[mdp.state_action, None] ** 2 * mdp.variance
    sample_variances = np.vstack(
        [
            sum_by_group(mdp.state_action, probability * squares, len(occupancy)),
            _compute_start_variance(model, start_values),
        ]
    )
    sample_variances[sample_variances < 1e-24 * (1 + abs(start_values).max(axis=0)) ** 2] = 0
    pooled_counts = np.append(mdp.visit_count, model.start_sample_count)
    sample_counts = np.append(model.mdp.visit_count, model.start_sample_count)
    degrees_of_freedom = np.maximum(pooled_counts - 1, 1)
    bessel_correction = 1 + 1 / degrees_of_freedom
    variances = sample_variances * (bessel_correction / sample_counts)[:, None]

    is_independent = np.append(model.is_independent, model.is_independent.any())
    dependent_count = int(model.is_stochastic_pair.sum()) + (len(model.start.states) > 1)
    margin: FloatArray = np.zeros(len(value))
    for objective, column in enumerate(variances.T):
        quantile = _compute_selection_quantile(column[~is_independent], dependent_count, len(value))
        widened = np.where(is_independent, special.ndtri(TAIL_PROBABILITY), quantile) ** 2 * column
        margin[objective] = math.sqrt(widened.sum()) * _compute_t_ratio(column, degrees_of_freedom)
    margin = np.hypot(margin, shrinkage)
    unseen_risk = min(1.0, _RULE_OF_THREE * float((occupancy / mdp.visit_count).sum()))
    return ValueEstimate(
        value, Interval(value - margin, value + margin + unexplored_margin), unseen_risk
    )


def compute_return_variance(
    automaton: Automaton, model: ValueModel, definition: ValueDefinition
) -> FloatArray:
    """Return the variance of one episode's return; for a gain, the asymptotic variance per step."""
    sensitivity = _compute_sensitivity(automaton, model, definition)
    return sensitivity.return_variance + _compute_start_variance(model, sensitivity.start_values)


def solve_node_values(
    chain: PolicyChain, node_rewards: FloatArray, definition: ValueDefinition
) -> FloatArray:
    """Return the value of each node, which is NaN where an undiscounted episode may never end."""
    transitions = chain.transitions
    if definition.is_gain:
        return transitions.solve_average_reward(node_rewards).gain
    if definition.step_limit is not None or definition.gamma < 1:
        return transitions.solve_total_reward(node_rewards, definition.gamma)
    is_endless = transitions.find_nonterminating()
    values = transitions.filter_transitions(~is_endless[transitions.source]).solve_total_reward(
        node_rewards
    )
    return np.where(is_endless[:, None], np.nan, values)


def _compute_start_variance(model: ValueModel, start_values: FloatArray) -> FloatArray:
    probability = model.start.probability
    return np.asarray(probability @ (start_values - probability @ start_values) ** 2)


def _compute_sensitivity(
    automaton: Automaton, model: ValueModel, definition: ValueDefinition
) -> _Sensitivity:
    weighted_parts = []
    for weight, component in automaton.get_components():
        chain = build_policy_chain(
            [component], model.lookup, model.start.states, definition.step_limit
        )
        sensitivity = _compute_chain_sensitivity(chain, model, definition)
        weighted_parts.append([weight * part for part in sensitivity])
    return _Sensitivity(*(np.sum(parts, axis=0) for parts in zip(*weighted_parts, strict=True)))


def _compute_chain_sensitivity(
    chain: PolicyChain, model: ValueModel, definition: ValueDefinition
) -> _Sensitivity:
    mdp = chain.mdp
    transitions = chain.transitions
    source = chain.source
    node_rewards = chain.gather(mdp.mean_reward)
    (initial_nodes,) = chain.initial_nodes
    initial_mass = np.bincount(initial_nodes, model.start.probability, chain.node_count)
    edge_rewards = mdp.reward[chain.outcome]
    if definition.is_gain:
        # Transient steps matter through the resulting gain, recurrent ones through the bias.
        classes, _, values, bias = transitions.solve_average_reward(node_rewards)
        is_recurrent = classes >= 0
        transient = transitions.filter_transitions(~is_recurrent[transitions.source])
        visits = transient.solve_expected_visits(initial_mass)
        class_probability = np.bincount(classes[is_recurrent], visits[is_recurrent])
        weights = transitions.solve_stationary_distribution() * class_probability[classes]
        square_weights = weights
        errors = edge_rewards + bias[chain.successor] - bias[source] - values[source]
        influence = weights[source, None] * errors
        influence += (visits * ~is_recurrent)[source, None] * (
            values[chain.successor] - values[source]
        )
    else:
        gamma = definition.gamma
        values = solve_node_values(chain, node_rewards, definition)
        weights = transitions.solve_expected_visits(initial_mass, gamma)
        square_weights = (
            weights if gamma == 1 else transitions.solve_expected_visits(initial_mass, gamma**2)
        )
        next_values = values[chain.successor] * (chain.successor != NO_NODE)[:, None]
        errors = edge_rewards + gamma * next_values - values[source]
        influence = weights[source, None] * errors
    is_acting = chain.state_action >= 0
    edge_weights = square_weights[source] * model.pooled_mdp.probability[chain.outcome]
    return _Sensitivity(
        occupancy=np.bincount(
            chain.state_action[is_acting], weights[is_acting], mdp.state_action_count
        ),
        influence=sum_by_group(chain.outcome, influence, len(mdp.next_state)),
        start_values=values[initial_nodes],
        return_variance=edge_weights @ (errors**2 + model.pooled_mdp.variance[chain.outcome]),
    )


def _compute_selection_quantile(
    variances: FloatArray, estimate_count: int, objective_count: int
) -> float:
    """Return a normal quantile that covers any policy that these estimates might have selected.

    The error depends mainly on k of `estimate_count` estimates. The tail probability is divided
    among all subsets of that size, and among the objectives.
    """
    if not variances.any():
        return 0.0
    subset_size = min(float(np.sqrt(variances).sum() ** 2 / variances.sum()), estimate_count / 2)
    log_subset_count = (
        math.lgamma(estimate_count + 1)
        - math.lgamma(subset_size + 1)
        - math.lgamma(estimate_count - subset_size + 1)
    )
    log_tail = math.log(TAIL_PROBABILITY / objective_count) - log_subset_count
    return float(special.ndtri_exp(log_tail))


def _compute_t_ratio(variances: FloatArray, degrees_of_freedom: FloatArray) -> float:
    """Return the ratio of Student's quantile (Welch-Satterthwaite) to the normal one."""
    if not variances.any():
        return 1.0
    pooled_freedom = 1 / ((variances / variances.sum()) ** 2 / degrees_of_freedom).sum()
    return float(
        special.stdtrit(pooled_freedom, TAIL_PROBABILITY) / special.ndtri(TAIL_PROBABILITY)
    )
