"""Deciding which value each policy of a learned stochastic front may promise."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from policygraph.engine.estimation.config import EstimationConfig, ValidationConfig
from policygraph.engine.estimation.held_out import HeldOutValue, compute_held_out_values
from policygraph.engine.estimation.replay import LoggedEpisodes
from policygraph.engine.estimation.shrinkage import Shrinkage, shrink_measurements
from policygraph.engine.estimation.validation import ValidationRecord, is_contradicted
from policygraph.engine.evaluation.monte_carlo import NORMAL_QUANTILE
from policygraph.engine.evaluation.value_model import ValueModel
from policygraph.engine.front import Front, PolicySearch
from policygraph.engine.policies.estimate import Interval, ValueEstimate
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.engine.selection import SelectionRequest, select_policy
from policygraph.pareto.dominance import ReturnQuantizer, find_nondominated
from policygraph.utils.arrays import subsample_evenly

_MAX_SEARCH_COUNT = 3
# A floor is raised by more than the shortfall, since the correction varies with the policy.
_FLOOR_OVERSHOOT = 1.1

_HIDDEN_STATE_REMARK = (
    "The episodes contradict the model: the future depends on something that the observation lacks "
    "(hidden state). Add it to the observation to get a full front."
)
_MEASURED_REMARK = "The values are the measured means of the policies' own episodes."
_UNMEASURED_REMARK = (
    "Too few episodes follow any one policy to measure it, so the values come from that model and "
    "may be wrong."
)
_PARTLY_MEASURED_REMARK = (
    "Some policies often reach unexplored states, so their values are measured means. Learn for "
    "more steps."
)
_UNEXPLORED_REMARK = (
    "Some policies reach unexplored states, where they take the fallback action. That part of "
    "their values is pessimistic."
)
_DEPENDENT_REMARK = (
    "Some values rest on too few samples to hold any out, so they may be too high. More data "
    "corrects that."
)


class ModelStatus(Enum):
    """How far the model of a front can be trusted."""

    CONSISTENT = "consistent"
    UNEXPLORED = "unexplored"
    """Some policies lead where it has too few samples."""
    CONTRADICTED = "contradicted"


class Evidence(NamedTuple):
    """What is known of the policies, apart from the held-out model.

    Attributes:
        records: Their episodes in the latest validation phase.
        is_contradicted: Whether the model is already known to be wrong.
        load_episodes: Returns the logged episodes, which stand in for missing records.
    """

    records: Sequence[ValidationRecord]
    is_contradicted: bool
    load_episodes: Callable[[], LoggedEpisodes]


def revalue_front(
    front: Front,
    model: ValueModel,
    evidence: Evidence,
    config: EstimationConfig,
    validation_config: ValidationConfig,
) -> tuple[Front, ModelStatus]:
    """Return the non-dominated policies of `front` under values that did not select them."""
    results = compute_held_out_values(cast("list[GraphPolicy]", list(front)), model)
    is_supported = [_is_supported(result, config) for result in results]
    for result, flag in zip(results, is_supported, strict=True):
        result.policy.is_supported = flag
    records = [
        record
        for record in evidence.records
        if record.episode_count >= validation_config.min_promise_episodes and not record.is_endless
    ]
    tested = [record for record in records if is_supported[record.policy_index]]
    if (
        evidence.is_contradicted
        or any(
            record.is_endless and is_supported[record.policy_index] for record in evidence.records
        )
        or is_contradicted(
            [results[record.policy_index].policy for record in tested], tested, validation_config
        )
    ):
        return _build_measured_front(
            front, results, records, evidence, validation_config
        ), ModelStatus.CONTRADICTED

    status = ModelStatus.CONSISTENT if all(is_supported) else ModelStatus.UNEXPLORED
    measured = []
    for record in _select_best_sampled([r for r in records if not is_supported[r.policy_index]]):
        policy = results[record.policy_index].policy
        # The model knows of rare outcomes that these few episodes may all have missed.
        variance = np.nan_to_num(policy.compute_return_variance())
        if policy.continuing:
            variance /= record.mean_length
        measured.append(_apply_measurement(policy, record.estimate_value(variance), record))
    supported = [result for result, flag in zip(results, is_supported, strict=True) if flag]
    if not (measured or (records and supported)):
        supported = _drop_endless(results)

    shrinkage = _fit_shrinkage(supported, len(front.objectives))
    remarks = [*front.remarks, *_describe_support(supported, config)]
    search = None
    if measured:
        remarks.append(_PARTLY_MEASURED_REMARK)
    elif front.search is not None:
        horizon = front[0].horizon
        search = partial(_search_held_out, front.search, model, shrinkage, horizon, config)
    revalued = front.replace(
        policies=_filter_nondominated(
            [*measured, *(_shrink(r.policy, shrinkage) for r in supported)]
        ),
        search=search,
        remarks=remarks,
        is_measured=bool(measured) and not supported,
    )
    return revalued, status


def promise_held_out_values(front: Front, results: list[HeldOutValue]) -> Front:
    """Return `front` with the non-dominated policies of `results`, which have never been run."""
    config = EstimationConfig()
    results = _drop_endless(results)
    for result in results:
        result.policy.is_supported = _is_supported(result, config)
    shrinkage = _fit_shrinkage(results, len(front.objectives))
    return front.replace(
        policies=_filter_nondominated([_shrink(result.policy, shrinkage) for result in results]),
        remarks=[*front.remarks, *_describe_support(results, config)],
    )


def _drop_endless(results: list[HeldOutValue]) -> list[HeldOutValue]:
    return [result for result in results if not np.isnan(result.policy.value).any()]


def _fit_shrinkage(results: list[HeldOutValue], objective_count: int) -> Shrinkage:
    shape = (len(results), objective_count)
    return Shrinkage(
        np.reshape([result.policy.model_value for result in results], shape),
        np.reshape([result.policy.value for result in results], shape),
        sum(result.held_out_fraction for result in results) / max(len(results), 1),
    )


def _is_supported(result: HeldOutValue, config: EstimationConfig) -> bool:
    return (
        result.unexplored_probability <= config.max_unexplored_probability
        and result.dependent_fraction <= config.max_dependent_fraction
    )


def _build_measured_front(
    front: Front,
    results: list[HeldOutValue],
    records: list[ValidationRecord],
    evidence: Evidence,
    config: ValidationConfig,
) -> Front:
    policies = _shrink_measured(
        [
            _apply_measurement(results[record.policy_index].policy, record.estimate_value(), record)
            for record in _select_best_sampled(records)
        ]
    )
    if not policies and not front[0].continuing:
        episodes = evidence.load_episodes()
        for index in subsample_evenly(np.arange(len(results)), config.max_policy_count).tolist():
            policy = results[index].policy
            estimate = episodes.estimate_value(policy, config.min_episodes)
            if estimate is not None:
                policies.append(_apply_measurement(policy, estimate))
        policies = _shrink_measured(policies)
    is_measured = bool(policies)
    if not is_measured:
        policies = [result.policy for result in _drop_endless(results)]
    remarks = [_HIDDEN_STATE_REMARK, _MEASURED_REMARK if is_measured else _UNMEASURED_REMARK]
    return front.replace(
        policies=_filter_nondominated(policies),
        search=None,
        remarks=[*front.remarks, *remarks],
        is_measured=is_measured,
        # The solver's bounds hold only in the model, which the episodes contradict.
        tolerance=1.0,
        convex_gap=1.0,
    )


def _select_best_sampled(records: list[ValidationRecord]) -> list[ValidationRecord]:
    """Leave out the policies that a phase stopped running, whose means would win by luck."""
    max_count = max((record.episode_count for record in records), default=0)
    return [record for record in records if 2 * record.episode_count >= max_count]


def _apply_measurement(
    policy: GraphPolicy, estimate: ValueEstimate, record: ValidationRecord | None = None
) -> GraphPolicy:
    measured = policy.with_value(estimate.value, estimate)
    measured.context = replace(policy.context, is_stochastic=True)
    if record is not None and not policy.continuing:
        measured.length = record.mean_length
    return measured


def _shrink_measured(policies: list[GraphPolicy]) -> list[GraphPolicy]:
    """Correct measured values for being compared. Each interval grows to include the new value."""
    if not policies:
        return []
    means = np.array([policy.value for policy in policies])
    half_widths = np.array([policy.interval.high for policy in policies]) - means
    model_values = np.array([policy.model_value for policy in policies])
    values = shrink_measurements(model_values, means, half_widths / NORMAL_QUANTILE)
    shrunk = []
    for policy, value in zip(policies, values, strict=True):
        low, high = policy.interval
        interval = Interval(np.minimum(low, value), np.maximum(high, value))
        estimate = ValueEstimate(value, interval, policy.unseen_risk, policy.runs)
        shrunk.append(policy.with_value(value, estimate))
    return shrunk


def _describe_support(results: list[HeldOutValue], config: EstimationConfig) -> list[str]:
    remarks = []
    if any(result.unexplored_probability > config.max_unexplored_probability for result in results):
        remarks.append(_UNEXPLORED_REMARK)
    if any(result.dependent_fraction > config.max_dependent_fraction for result in results):
        remarks.append(_DEPENDENT_REMARK)
    return remarks


def _shrink(policy: GraphPolicy, shrinkage: Shrinkage) -> GraphPolicy:
    return policy.with_value(shrinkage.apply(policy.model_value, policy.value))


def _filter_nondominated(policies: Sequence[GraphPolicy]) -> list[GraphPolicy]:
    """Keep the non-dominated policies. Trajectories compete only with those of their own length."""
    if not policies:
        return []
    values = np.array([policy.value for policy in policies])
    ranks = ReturnQuantizer.from_rewards(values, plain_sums=False).rank(values)
    lengths = np.array([policy.value_definition.step_limit or 0 for policy in policies])
    return [policies[index] for index in np.flatnonzero(find_nondominated(ranks, lengths)).tolist()]


def _search_held_out(
    search: PolicySearch,
    model: ValueModel,
    shrinkage: Shrinkage,
    horizon: int | None,
    config: EstimationConfig,
    request: SelectionRequest,
) -> list[GraphPolicy]:
    """Search the training model, raising the floors while the held-out value is below them."""
    policies: list[GraphPolicy] = []
    floors = request.floors
    for _ in range(_MAX_SEARCH_COUNT):
        found = cast("list[GraphPolicy]", list(search(replace(request, floors=floors))))
        for policy in found:
            policy.context = replace(policy.context, horizon=horizon)
        results = compute_held_out_values(found, model)
        found = [
            _shrink(result.policy, shrinkage) for result in results if _is_supported(result, config)
        ]
        policies += found
        if not found or select_policy(found, request) is not None:
            break
        shortfalls = np.array([np.maximum(request.floors - policy.value, 0) for policy in found])
        floors = floors + _FLOOR_OVERSHOOT * shortfalls[shortfalls.sum(axis=1).argmin()]
    return policies
