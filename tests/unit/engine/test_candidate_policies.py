import pytest

from policygraph.engine.candidate_policies import propose_policies
from tests.support.known_models import create_planner
from tests.support.mdps import make_deterministic_mdp


@pytest.mark.parametrize(("stationary", "expected_row_count"), [(True, 1), (False, 3)])
def test_only_nonstationary_tasks_get_time_dependent_proposals(stationary, expected_row_count):
    mdp = make_deterministic_mdp({0: [(0, (1,)), (1, (5,), True)]})
    planner = create_planner(mdp, stationary=stationary, max_length=3)
    row_counts = [len(policy.actions) for policy in propose_policies(planner, max_count=4)]
    assert max(row_counts) == expected_row_count
