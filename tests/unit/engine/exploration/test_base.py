import pytest

from policygraph.engine.exploration.base import select_least_tried
from tests.support.counts import make_counts


@pytest.mark.parametrize(
    ("visit_counts", "expected_action"), [([3, 1, 2], 1), ([2, 1, 1], 1), ([1, 1], 2), ([], 0)]
)
def test_least_tried_action_is_first_with_fewest_visits(visit_counts, expected_action):
    transitions = [(0, action, 0, visits) for action, visits in enumerate(visit_counts)]
    assert select_least_tried(make_counts(transitions, action_count=3), 0) == expected_action
