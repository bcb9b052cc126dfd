"""The colors that `ColorActorCritic` trains on, and the plans that it proposes to the race."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from policygraph.learners.deep.td.archive import ActorCandidate
from policygraph.learners.deep.td.color_networks import ColorPlan
from policygraph.learners.deep.td.schedule import SCHEDULE_CONFIG
from policygraph.pareto.crowding import select_farthest_points
from policygraph.utils.arrays import FloatArray


@dataclass(frozen=True)
class ProposalConfig:
    """Constants of the proposals. All are empirical.

    Attributes:
        concentration: The Dirichlet parameter of random colors. Below 1 it favors the corners.
        min_weight: Every objective has about this weight at least, so that it breaks ties.
        pool_size: The random colors from which the critic selects diverse ones.
        color_distance_weight: How much the distance between colors counts beside that between
            their predicted values, which may be wrong.
        switching_fraction: Of the proposals beyond the minimum count, the part that changes color.
        improving_fraction: The part of those in which the actor chooses the successor colors.
        max_dwell_steps: In a continuing task, the most steps under one color of a periodic plan.
        gap_fraction: In an episodic task with discrete actions, the part of the proposals beyond
            the minimum count that search the gaps of the front.
        max_action_rank: Such a plan skips at most this many of the best actions, at one step.
        deviation_probability: The probability that this is the next step, from the first on.
    """

    concentration: float = 0.8
    min_weight: float = 0.01
    pool_size: int = 256
    color_distance_weight: float = 0.5
    switching_fraction: float = 0.5
    improving_fraction: float = 0.3
    max_dwell_steps: int = 12
    gap_fraction: float = 0.3
    max_action_rank: int = 2
    deviation_probability: float = 0.5


_CONFIG = ProposalConfig()


def sample_colors(rng: np.random.Generator, count: int, objective_count: int) -> FloatArray:
    """Return random colors of shape (count, objective_count), whose rows sum to 1."""
    return _add_min_weight(rng.dirichlet(np.full(objective_count, _CONFIG.concentration), count))


def propose_plans(
    predict_values: Callable[[FloatArray], FloatArray],
    front: Sequence[ActorCandidate],
    rng: np.random.Generator,
    *,
    count: int,
    objective_count: int,
    stationary: bool,
    continuing: bool,
) -> list[ColorPlan]:
    """Return `count` plans: diverse stationary ones, and then ones that change their color.

    Args:
        predict_values: Maps colors of shape (n, objectives) to their predicted values.
        front: The current front, whose episodes bound the step at which a color changes.
        rng: Draws the colors and the steps.
        count: The number of plans.
        objective_count: The length of a color.
        stationary: Whether every plan must keep its color.
        continuing: Whether plans that change color repeat periodically.
    """
    spare_count = max(count - SCHEDULE_CONFIG.min_proposal_count, 0)
    switching_count = 0 if stationary else int(_CONFIG.switching_fraction * spare_count)
    corners = _add_min_weight(np.eye(objective_count))
    pool = np.vstack([corners, sample_colors(rng, _CONFIG.pool_size, objective_count)])
    values = np.nan_to_num(predict_values(pool))
    value_range = np.ptp(values, axis=0).max() or 1.0
    points = np.hstack([values / value_range, _CONFIG.color_distance_weight * pool])
    # A random start varies the first colors, which may be all that a slow task can measure.
    first_index = int(rng.integers(len(pool)))
    colors = pool[select_farthest_points(points, count - switching_count, [first_index])]
    plans = [ColorPlan(color, color) for color in colors]
    for _ in range(switching_count):
        first, second = colors[rng.choice(len(colors), 2, replace=False)]
        if not front or rng.random() < _CONFIG.improving_fraction:
            plans.append(ColorPlan(first, first, is_improving=True))
        elif continuing:
            dwell_steps = rng.integers(1, _CONFIG.max_dwell_steps, size=2, endpoint=True).tolist()
            plans.append(ColorPlan(first, second, dwell_steps[0], sum(dwell_steps)))
        else:
            max_length = max(candidate.mean_length for candidate in front)
            plans.append(ColorPlan(first, second, np.ceil(rng.uniform(0, max_length))))
    return plans


def propose_gap_plans(
    front: Sequence[ActorCandidate], scale: FloatArray, rng: np.random.Generator, total_count: int
) -> list[ColorPlan]:
    """Return plans that aim between two distant members of the front, for discrete actions.

    Each has a color under which both members are equally good, as in optimistic linear support
    (Roijers, Whiteson and Oliehoek, 2015). At one early step it takes an action that is second or
    third best, since linear weights never prefer a point inside the convex hull.

    Args:
        front: The current front.
        scale: Shape (objectives,). The units in which colors weight the objectives.
        rng: Draws the pairs, the steps and the ranks.
        total_count: The number of all plans in this proposal.
    """
    if len(front) < 2:
        return []
    count = int(_CONFIG.gap_fraction * max(total_count - SCHEDULE_CONFIG.min_proposal_count, 0))
    values = np.array([candidate.selection_value for candidate in front]) / scale
    differences = (values[:, None] - values).reshape(-1, len(scale))
    gains = differences.clip(0)
    losses = (-differences).clip(0)
    gap_sizes = gains.sum(axis=1) * losses.sum(axis=1)
    if not gap_sizes.any():
        return []
    plans = []
    for index in rng.choice(len(gap_sizes), count, p=gap_sizes / gap_sizes.sum()):
        gain = gains[index]
        loss = losses[index]
        weights = gain / (gain @ gain) + loss / (loss @ loss)
        (color,) = _add_min_weight(weights[None] / weights.sum())
        step = int(rng.geometric(_CONFIG.deviation_probability)) - 1
        rank = int(rng.integers(1, _CONFIG.max_action_rank, endpoint=True))
        plans.append(ColorPlan(color, color, step, action_rank=rank))
    return plans


def _add_min_weight(colors: FloatArray) -> FloatArray:
    return np.asarray((colors + _CONFIG.min_weight) / (1 + _CONFIG.min_weight * colors.shape[1]))
