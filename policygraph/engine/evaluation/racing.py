"""Racing (Maron and Moore, 1994): episodes go to the policies that may be on the Pareto front.

The caller runs the episodes. For each `candidate` that `plan_episodes` returns, it calls
`assign_episode`, runs `candidate.policy` from a reset with that seed, and calls `record_return`.
`select_front` then gives the candidates to offer, and `estimate_return` their promises.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from policygraph.engine.evaluation.candidate import Candidate, RacingConfig
from policygraph.engine.evaluation.monte_carlo import (
    bound_unseen_probability,
)
from policygraph.pareto.dominance import find_nondominated
from policygraph.utils.arrays import BoolArray, FloatArray

_MIN_SCALE = 1e-300
# A return near 0 may hold the rounding error of terms of this fraction of the largest value.
_CANCELLATION_FRACTION = 1e-3


class Ranking[CandidateType: Candidate[Any]](NamedTuple):
    """The result of `rank_candidates`.

    Attributes:
        front: The candidates that have been shown to offer something that no other does.
        challengers: Those that may yet do so, the most promising first.
        contenders: The non-dominated challengers, except those that a noisy member of the front
            already matches.
    """

    front: list[CandidateType]
    challengers: list[CandidateType]
    contenders: list[CandidateType]


def rank_candidates[CandidateType: Candidate[Any]](
    candidates: Sequence[CandidateType],
    config: RacingConfig,
    *,
    is_stochastic: bool,
    is_redundant: Callable[[CandidateType, FloatArray], bool] | None = None,
) -> Ranking[CandidateType]:
    """Rank candidates by their selection samples, in O(n^2) time for n candidates.

    Args:
        candidates: The candidates. Those with no value are ignored.
        config: The constants of the race.
        is_stochastic: Whether the task has shown any randomness.
        is_redundant: Given a noisy member of the front and the values of the other members, of
            shape (members - 1, objectives), says whether to leave it out.
    """
    rivals = [
        candidate
        for candidate in candidates
        if not candidate.is_nonterminating
        and (candidate.selection.episode_count or not candidate.is_measured)
    ]
    if not rivals:
        return Ranking([], [], [])
    values = np.array([candidate.selection_value for candidate in rivals])
    margins = np.array([candidate.selection_margin for candidate in rivals])
    sample_sizes = np.array([[candidate.selection.episode_count] for candidate in rivals])
    risks = np.zeros((len(rivals), 1))
    if is_stochastic:
        risks[:, 0] = [_bound_unseen_risk(c) if c.is_measured else 0 for c in rivals]
    scale = np.maximum(abs(values).max(axis=0), _MIN_SCALE)
    return_rtol = rivals[0].context.return_rtol
    is_noisy = margins > return_rtol * abs(values)

    # A candidate covers another if its upper value reaches the other's lower value.
    rtol = return_rtol + np.where(is_noisy, config.significance * config.indifference_rtol, 0)
    upper_values = values + abs(values) * rtol + _CANCELLATION_FRACTION * return_rtol * scale
    is_relaxed = sample_sizes >= config.relaxed_episode_count
    required_margins = np.where(is_relaxed, config.relaxed_margin_fraction, 1) * margins
    # The rule of three gives three times the expected probability of an unseen outcome.
    lower_values = values - config.significance * (required_margins + risks / 3 * abs(values))
    merits = values - config.significance * margins
    covers = (upper_values[:, None] >= lower_values).all(axis=2)

    scores = (merits / scale).sum(axis=1).round(6).tolist()
    order = sorted(
        _find_admitted(rivals, config, is_stochastic=is_stochastic),
        key=lambda index: (-scores[index], rivals[index].tie_break_key),
    )
    front = _select_uncovered(order, covers)
    decided = list(front)
    if is_redundant is not None:
        for index in reversed(decided):
            others = [other for other in front if other != index]
            if is_noisy[index].any() and is_redundant(rivals[index], upper_values[others]):
                front = others

    optimistic_returns = np.array([candidate.optimistic_return for candidate in rivals])
    optimistic_values = values + margins + risks * (optimistic_returns - values).clip(0)
    gains = (optimistic_values[:, None] - upper_values[front]) / scale
    advantages = gains.max(axis=2).min(axis=1, initial=np.inf)
    advantages[decided] = 0
    by_advantage = np.argsort(-advantages, kind="stable").tolist()
    noisy_front_values = upper_values[[index for index in front if is_noisy[index].any()]]
    is_matched = (noisy_front_values[:, None] >= values).all(axis=2).any(axis=0)
    undecided = [index for index in order if advantages[index] > 0 and not is_matched[index]]
    return Ranking(
        front=[rivals[index] for index in front],
        challengers=[rivals[index] for index in by_advantage if advantages[index] > 0],
        contenders=[rivals[index] for index in _select_uncovered(undecided, covers)],
    )


def select_front[CandidateType: Candidate[Any]](
    candidates: Sequence[CandidateType],
    rank: Callable[[Sequence[CandidateType]], Ranking[CandidateType]],
    *,
    is_stochastic: bool,
) -> list[CandidateType]:
    """Return the candidates to offer: the front of those that have enough validation episodes.

    If none has enough, one episode suffices. A candidate whose promise is dominated by
    another's is left out.

    Args:
        candidates: The candidates.
        rank: `rank_candidates` with its other arguments bound.
        is_stochastic: Whether the task has shown any randomness.
    """
    usable = [candidate for candidate in candidates if not candidate.is_nonterminating]
    validated = [
        candidate
        for candidate in usable
        if candidate.is_exempt
        or not candidate.count_missing_validations(is_stochastic=is_stochastic)
    ]
    if not validated:
        validated = [c for c in usable if c.validation.episode_count]
    front = rank(validated).front
    return drop_dominated_promises(front) if is_stochastic else front


def drop_dominated_promises[CandidateType: Candidate[Any]](
    candidates: Sequence[CandidateType],
) -> list[CandidateType]:
    """Return the candidates whose promises are non-dominated, and the first of equal ones."""
    if not candidates:
        return []
    promises = np.array([candidate.estimate_return().value for candidate in candidates])
    return [candidates[index] for index in np.flatnonzero(find_nondominated(promises)).tolist()]


def plan_episodes[CandidateType: Candidate[Any]](
    ranking: Ranking[CandidateType],
    step_count: int,
    rng: np.random.Generator,
    config: RacingConfig,
    *,
    is_stochastic: bool,
    monitored: Sequence[CandidateType] = (),
) -> list[CandidateType]:
    """Choose the next episodes: first those that admit or validate, then the most informative.

    It also updates `is_leading` of the candidates.

    Args:
        ranking: The current ranking.
        step_count: The approximate number of steps to plan. On a deterministic task the few
            episodes that admit a candidate are planned even if this is 0.
        rng: Draws the allocation.
        config: The constants of the race.
        is_stochastic: Whether the task has shown any randomness.
        monitored: Further candidates whose values are of interest.

    Returns:
        One candidate for each episode, to be run from the end of the list.
    """
    front, challengers, contenders = ranking
    _mark_leaders(front, [*challengers, *monitored])
    missing_counts = {}
    for candidate in front + challengers:
        admission_count = candidate.count_admission_episodes(is_stochastic=is_stochastic)
        missing_count = admission_count - candidate.episode_count
        if candidate.is_leading and config.use_holdout:
            validation_count = candidate.count_missing_validations(is_stochastic=is_stochastic)
            missing_count = max(missing_count, validation_count)
        if missing_count > 0:
            missing_counts[candidate] = min(missing_count, config.admission_batch_size)
    if missing_counts and not is_stochastic:
        return list(missing_counts)
    if step_count <= 0:
        return []

    def allocate(candidates: Sequence[CandidateType], steps: float) -> list[CandidateType]:
        return allocate_episodes(candidates, steps, rng, config.allocation_exponent)

    if not is_stochastic:
        return allocate(front, step_count)
    if missing_counts:
        required = [candidate for candidate, count in missing_counts.items() for _ in range(count)]
        total_lengths = np.cumsum([candidate.mean_length for candidate in required])
        affordable = required[: 1 + np.searchsorted(total_lengths, step_count)]
        return allocate(front + contenders, config.front_fraction * step_count) + affordable
    challenger_steps = step_count * config.challenger_fraction
    front_steps = step_count * (1 - config.challenger_fraction)
    episodes = allocate([*front, *contenders, *monitored], front_steps)
    episodes += allocate_episodes(contenders, challenger_steps / 2, rng, exponent=0.0)
    return episodes + allocate(challengers[: config.favored_challenger_count], challenger_steps / 2)


def allocate_episodes[CandidateType: Candidate[Any]](
    candidates: Sequence[CandidateType],
    step_count: float,
    rng: np.random.Generator,
    exponent: float,
) -> list[CandidateType]:
    """Draw episodes of about `step_count` steps, in proportion to uncertainty ** `exponent`."""
    eligible = [candidate for candidate in candidates if candidate.accepts_episodes]
    if not eligible:
        return []
    means = np.array([candidate.selection.mean for candidate in eligible])
    margins = np.array([candidate.selection_margin for candidate in eligible])
    risks = np.array([_bound_unseen_risk(candidate) for candidate in eligible])
    scale = np.maximum(abs(means).max(axis=0), _MIN_SCALE)
    probabilities = (np.minimum((margins / scale).max(axis=1), 1) + risks) ** exponent
    probabilities /= probabilities.sum()
    mean_length = probabilities @ [candidate.mean_length for candidate in eligible]
    indices = rng.choice(len(eligible), math.ceil(step_count / mean_length), p=probabilities)
    return [eligible[index] for index in indices]


def _mark_leaders(leaders: Sequence[Candidate[Any]], others: Sequence[Candidate[Any]]) -> None:
    for candidate in others:
        candidate.is_leading = False
    for candidate in leaders:
        candidate.is_leading = True


def _bound_unseen_risk(candidate: Candidate[Any]) -> float:
    return bound_unseen_probability(candidate.selection.episode_count)


def _find_admitted(
    candidates: Sequence[Candidate[Any]], config: RacingConfig, *, is_stochastic: bool
) -> list[int]:
    """Return the indices of those with enough episodes or, if none has, of those run twice."""
    counts = np.array([candidate.episode_count for candidate in candidates])
    required_counts = [c.count_admission_episodes(is_stochastic=is_stochastic) for c in candidates]
    is_admitted = counts >= required_counts
    if not is_admitted.any():
        is_admitted = counts >= config.deterministic_episode_count
    return list(np.flatnonzero(is_admitted).tolist())


def _select_uncovered(order: Sequence[int], covers: BoolArray) -> list[int]:
    """Insert indices in `order`, skipping those that are covered and evicting those they cover."""
    is_selected = np.zeros(len(covers), bool)
    for index in order:
        if not covers[is_selected, index].any():
            is_selected &= ~covers[index]
            is_selected[index] = True
    return list(np.flatnonzero(is_selected).tolist())
