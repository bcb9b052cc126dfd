"""Upper bounds on how far a set of values is from the true front.

Each optimal weighted sum bounds all achievable values by a halfspace. The intersection of those
halfspaces is an outer approximation of the front, as in the sandwich algorithms of Forejt,
Kwiatkowska and Parker (2012), "Pareto curves for probabilistic model checking", ATVA.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull, HalfspaceIntersection

from policygraph.pareto.dominance import find_nondominated
from policygraph.utils.arrays import FloatArray, IntArray

SOLVE_RTOL = 1e-9
"""The relative error of an optimal weighted sum, below which a difference is not a gap."""

# Qhull cannot be interrupted, so it is not called where its output could exceed this many facets.
_MAX_FACET_COUNT = 300_000
_MAX_ENVELOPE_DIMENSION = 4
_MAX_LOWER_BOUND_COUNT = 4_000
_CHUNK_SIZE = 512


class SupportBounds(NamedTuple):
    """The halfspaces `weights[i] @ value <= optima[i]`, which hold for every achievable value.

    Attributes:
        weights: Non-negative rows with shape (bounds, objectives); first the identity matrix.
        optima: An array with shape (bounds,).
    """

    weights: FloatArray
    optima: FloatArray

    def normalize(self, origin: FloatArray, scale: FloatArray) -> SupportBounds:
        """Return the bounds on `(value - origin) / scale`, with weights that sum to 1."""
        totals = self.weights @ scale
        optima = (self.optima - self.weights @ origin) / totals
        return SupportBounds(self.weights * scale / totals[:, None], optima)


class CornerWeights(NamedTuple):
    """The weights at which the best weighted sum of some values may be furthest from optimal.

    Attributes:
        weights: Rows with shape (corners, objectives), scaled so that the ranges sum to 1.
        gaps: An upper bound on the shortfall at each corner.
        vertex_indices: The values that are the only best for some weight.
    """

    weights: FloatArray
    gaps: FloatArray
    vertex_indices: IntArray


def compute_scale(values: FloatArray) -> FloatArray:
    """Return each objective's range over `values`, or its magnitude if it is constant."""
    magnitude = abs(values).max(axis=0)
    value_range = np.ptp(values, axis=0)
    scale = np.where(value_range > 100 * SOLVE_RTOL * magnitude, value_range, magnitude)
    return np.where(scale > 1e-12, scale, 1)


def find_corner_weights(values: FloatArray, bounds: SupportBounds) -> CornerWeights | None:
    """Return the vertices of the upper envelope of `values` over the weight simplex.

    The optimal weighted sum is convex in the weights, so its largest excess over this piecewise
    linear envelope is at one of the envelope's vertices.

    Args:
        values: Non-dominated points with shape (points, objectives), for two or more objectives.
        bounds: The known optimal weighted sums.

    Returns:
        The corners, or None if there may be too many to enumerate.
    """
    point_count, objective_count = values.shape
    if _bound_facet_count(point_count + objective_count + 1, objective_count) > _MAX_FACET_COUNT:
        return None
    origin = values.min(axis=0)
    scale = compute_scale(values)
    points = (values - origin) / scale
    weights, vertex_indices = _enumerate_envelope_vertices(points)
    upper_bounds = _interpolate_optima(weights, bounds.normalize(origin, scale))
    gaps = upper_bounds - _maximize_products(weights, points)
    gaps[gaps <= SOLVE_RTOL * (weights @ (abs(values).max(axis=0) / scale) + 1)] = 0
    return CornerWeights(weights / scale, gaps, vertex_indices)


def infer_support_bounds(vertices: FloatArray, gap: float) -> SupportBounds:
    """Return bounds that follow if no weighting gains over `gap` of the ranges of `vertices`."""
    weights: FloatArray = np.eye(vertices.shape[1])
    if len(weights) > 1:
        corners = find_corner_weights(vertices, SupportBounds(weights, vertices.max(axis=0)))
        weights = weights if corners is None else np.vstack([weights, corners.weights])
    optima = _maximize_products(weights, vertices) + gap * (weights @ compute_scale(vertices))
    return SupportBounds(weights, optima)


def bound_convex_gap(values: FloatArray, bounds: SupportBounds) -> float:
    """Bound the most that any weighting gains over `values`, as a fraction of their ranges."""
    corners = find_corner_weights(values, bounds) if values.shape[1] > 1 else None
    if corners is not None:
        return float(corners.gaps.max())
    # No weighting gains more over `values` than over a mixture of them.
    mixture = values[values.argmax(axis=0)].mean(axis=0)
    gap = float(((bounds.optima[: len(mixture)] - mixture) / compute_scale(values)).max())
    return gap if gap > SOLVE_RTOL else 0.0


def bound_additive_epsilon(values: FloatArray, bounds: SupportBounds) -> float:
    """Bound the additive epsilon indicator of `values`, as a fraction of their ranges.

    That is the least epsilon such that each achievable value is weakly dominated by a point of
    `values` plus epsilon (Zitzler et al., 2003). The region that `values` do not dominate is a
    union of orthants, and epsilon is the longest diagonal of one that fits within `bounds`.
    """
    origin = values.min(axis=0)
    scale = compute_scale(values)
    weights, optima = bounds.normalize(origin, scale)
    apexes = _find_local_lower_bounds((values - origin) / scale)
    products = _maximize_products(
        np.column_stack([apexes, -np.ones(len(apexes))]), np.column_stack([weights, optima])
    )
    epsilon = float(-products.min())
    return epsilon if epsilon > SOLVE_RTOL * (1 + (abs(values) / scale).max()) else 0.0


def _find_local_lower_bounds(points: FloatArray) -> FloatArray:
    """Return the apexes of orthants that cover everything that `points` do not dominate.

    Reference: Klamroth, Lacour and Vanderpooten (2015), "On the representation of the search
    region in multi-objective optimization". Stopping early only enlarges the region.
    """
    objective_count = points.shape[1]
    minus_infinity = -1e12
    if objective_count == 2:
        points = points[np.argsort(points[:, 0])]
        return np.column_stack(
            [np.append(minus_infinity, points[:, 0]), np.append(points[:, 1], minus_infinity)]
        )
    apexes = np.full((1, objective_count), minus_infinity)
    for point in points[np.random.default_rng(0).permutation(len(points))]:
        is_covered = (apexes < point).all(axis=1)
        if len(apexes) + objective_count * is_covered.sum() > _MAX_LOWER_BOUND_COUNT:
            break
        parts = [apexes[~is_covered]]
        for objective in range(objective_count):
            children = apexes[is_covered]
            children[:, objective] = point[objective]
            parts.append(children[find_nondominated(-children)])
        apexes = np.vstack(parts)
    return apexes


def _enumerate_envelope_vertices(points: FloatArray) -> tuple[FloatArray, IntArray]:
    point_count, objective_count = points.shape
    free_count = objective_count - 1
    ceiling = points.max() + 2
    # Each row is a halfspace a.x + b <= 0 over x = (all weights but the last, weighted sum).
    halfspaces = np.zeros((point_count + free_count + 2, objective_count + 1))
    halfspaces[:point_count, :free_count] = points[:, :-1] - points[:, -1:]
    halfspaces[:point_count, free_count] = -1
    halfspaces[:point_count, -1] = points[:, -1]
    halfspaces[point_count:-2, :free_count] = -np.eye(free_count)
    halfspaces[-2, :free_count] = 1
    halfspaces[-2, -1] = -1
    halfspaces[-1, free_count:] = (1, -ceiling)
    interior_point = np.append(np.full(free_count, 1 / objective_count), ceiling - 1)
    region = HalfspaceIntersection(halfspaces, interior_point, qhull_options="Qx Q12")
    vertices = region.intersections[region.intersections[:, -1] < ceiling - 1, :-1]
    weights = np.column_stack([vertices, 1 - vertices.sum(axis=1)])
    weights[weights < 1e-14] = 0
    indices = {index for facet in region.dual_facets for index in facet if index < point_count}
    return weights, np.array(sorted(indices), np.intp)


def _interpolate_optima(weights: FloatArray, bounds: SupportBounds) -> FloatArray:
    """Bound the optimum at each of `weights` by the lower convex envelope of the known optima."""
    objective_count = weights.shape[1]
    ideal_point = bounds.optima[:objective_count]
    optima: FloatArray = weights @ ideal_point
    if objective_count <= _MAX_ENVELOPE_DIMENSION and len(bounds.optima) > objective_count:
        top = np.append(np.full(objective_count - 1, 1 / objective_count), ideal_point.max() + 1)
        points = np.vstack([np.column_stack([bounds.weights[:, :-1], bounds.optima]), top])
        facets = ConvexHull(points, qhull_options="Qt Q12").equations
        # Omitting a steep facet would lower the bound only within rounding error of the boundary.
        facets = facets[facets[:, -2] < -1e-7]
        planes = np.delete(facets, -2, axis=1) / -facets[:, -2:-1]
        coordinates = np.column_stack([weights[:, :-1], np.ones(len(weights))])
        optima = np.minimum(optima, _maximize_products(coordinates, planes))
    known_optima = dict(zip(map(bytes, bounds.weights.round(9)), bounds.optima, strict=True))
    exact = [known_optima.get(bytes(row), np.inf) for row in weights.round(9)]
    return np.minimum(optima, exact)


def _maximize_products(rows: FloatArray, candidates: FloatArray) -> FloatArray:
    """Return `(rows @ candidates.T).max(axis=1)`, without holding the whole product."""
    chunks = np.split(rows, range(_CHUNK_SIZE, len(rows), _CHUNK_SIZE))
    return np.concatenate([(chunk @ candidates.T).max(axis=1) for chunk in chunks])


def _bound_facet_count(vertex_count: int, dimension: int) -> int:
    """Return the most facets that a polytope can have, by McMullen's upper bound theorem."""
    lower_half = dimension // 2
    upper_half = dimension - lower_half
    return math.comb(vertex_count - upper_half, lower_half) + math.comb(
        vertex_count - lower_half - 1, upper_half - 1
    )
