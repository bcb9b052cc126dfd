"""The assignment of heads to the points of a front."""

import torch

from policygraph.learners.deep.td.return_utilities import HeadUtilities


def test_heads_select_every_close_point_and_no_dominated_one():
    treasures = [0.7, 8.2, 11.5, 14.0, 15.1, 16.1, 19.6, 20.3, 22.4, 23.7, 15.0]
    lengths = torch.tensor([1.0, 3, 5, 7, 8, 9, 13, 14, 17, 19, 9])
    # More rows than one chunk has.
    candidates = torch.column_stack([torch.tensor(treasures), -lengths, lengths]).repeat(50, 1, 1)
    utilities = HeadUtilities(objective_count=2)
    utilities.fit(candidates, termination_rate=0.0, has_outliers=False)
    current = torch.zeros(len(candidates), utilities.head_count, 3)
    for _ in range(2):
        indices = utilities.select_candidates(candidates, current)
        current = candidates.take_along_dim(indices[..., None], 1)
    assert [set(row) for row in indices.tolist()] == [set(range(10))] * len(candidates)


def test_range_includes_rare_extreme_unless_it_may_be_an_outlier():
    particles = torch.tensor([[[1.0, -1, 1]]] * 999 + [[[5.0, -20, 20]]])
    for has_outliers, expected_low in ((False, [0, -20]), (True, [0, -1])):
        utilities = HeadUtilities(objective_count=2)
        utilities.fit(particles, termination_rate=0.0, has_outliers=has_outliers)
        assert utilities.low.tolist() == expected_low
