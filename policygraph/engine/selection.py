"""Selection requests, and choosing the policy that best satisfies one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.estimate import ValueKind
from policygraph.engine.policies.mixture import MixturePolicy
from policygraph.engine.policies.swirl import Swirl, convert_to_swirl
from policygraph.pareto.indicators import compute_scale
from policygraph.pareto.mixtures import optimize_mixture
from policygraph.utils.arrays import BoolArray, FloatArray
from policygraph.utils.tolerances import FLOAT32_RTOL


@dataclass(frozen=True, eq=False)
class SelectionRequest:
    """The validated arguments of `Front.select`. Arrays have shape (objective_count,).

    Attributes:
        floors: The minimum value of each objective, or -inf.
        weights: The weights whose weighted sum is maximized, if given.
        is_target: Whether to minimize the distance to `floors` instead.
        allow_mixture: Whether the policy may draw one of several policies in each episode.
    """

    floors: FloatArray
    weights: FloatArray | None = None
    is_target: bool = False
    allow_mixture: bool = False

    def get_objective(self, scale: FloatArray) -> FloatArray:
        """Return the weights to maximize above the floors, given each objective's `scale`."""
        if self.is_target:
            return -1 / scale
        if self.weights is not None:
            return self.weights
        return np.eye(len(scale))[np.isfinite(self.floors).argmin()]


def find_feasible(values: FloatArray, floors: FloatArray) -> BoolArray:
    """Return which rows of `values` reach `floors`, up to the rounding error of float32 rewards.

    Integer values are compared exactly.
    """
    slack = np.where(values == np.rint(values), 0, FLOAT32_RTOL * abs(values))
    slack += 1e-12 * abs(values).max(axis=0, initial=0) * (values != np.rint(values))
    return np.asarray((values + slack >= floors).all(axis=1))


def select_policy(policies: Sequence[Policy], request: SelectionRequest) -> Policy | None:
    """Return the best feasible policy, the first among equals, or None if none is feasible."""
    values = np.array([policy.value for policy in policies]).reshape(-1, len(request.floors))
    indices = np.flatnonzero(find_feasible(values, request.floors))
    if not len(indices):
        return None
    if request.is_target:
        distances = np.linalg.norm(values[indices] - request.floors, axis=1)
        return policies[int(indices[distances.argmin()])]
    # Ties are broken by the objectives without a floor, and then by the others, in order.
    scores = values[:, np.argsort(np.isfinite(request.floors), kind="stable")]
    if request.weights is not None:
        scores = np.column_stack([values @ request.weights, scores])
    for score in scores.T:
        best_score = score[indices].max()
        slack = FLOAT32_RTOL * abs(best_score) if (score % 1).any() else 0
        indices = indices[score[indices] >= best_score - slack]
    return policies[int(indices[0])]


def combine_policies(policies: Sequence[Policy], request: SelectionRequest) -> list[Policy]:
    """Return the best combinations of several `policies` that `request` allows, if any."""
    value_kind = policies[0].value_kind
    # A solver finds the swirls of its own model, but not those of re-estimated values.
    may_swirl = value_kind == ValueKind.GAIN and any(
        not np.array_equal(policy.value, policy.model_value) for policy in policies
    )
    may_mix = request.allow_mixture and value_kind != ValueKind.TRAJECTORY_RETURN
    if not (may_mix or may_swirl) or not np.isfinite(request.floors).any():
        return []
    if not may_mix:
        policies = [policy for policy in policies if not isinstance(policy, Swirl)]
    values = np.array([policy.value for policy in policies])
    objective = request.get_objective(compute_scale(values))
    mixture = optimize_mixture(values, request.floors, objective, break_ties=not request.is_target)
    if not mixture.is_feasible or len(mixture.indices) == 1:
        return []
    components = [policies[index] for index in mixture.indices]
    policy = MixturePolicy(components, mixture.probabilities, mixture.value)
    if may_swirl and not policy.estimate.episode_count and (swirl := convert_to_swirl(policy)):
        return [swirl]
    return [policy] if may_mix else []
