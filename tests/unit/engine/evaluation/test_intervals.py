from statistics import NormalDist

import numpy as np
import pytest

from policygraph.engine.evaluation.intervals import _compute_selection_quantile


@pytest.mark.parametrize(
    ("variances", "subset_count"),
    [([9, 0, 0], 10), ([4, 4], 45), ([1] * 4, 210), ([1] * 8, 252)],
)
def test_selection_quantile_divides_tail_among_subsets_and_objectives(variances, subset_count):
    # `subset_count` is C(10, k) for k equal variances, with k capped at 5, where it is largest.
    quantile = _compute_selection_quantile(
        np.array(variances, float), estimate_count=10, objective_count=2
    )
    assert quantile == pytest.approx(NormalDist().inv_cdf(0.025 / 2 / subset_count))
