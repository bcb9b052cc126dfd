from tests.support.assertions import assert_same_points
from tests.support.known_models import solve_as_large_model
from tests.support.mdps import make_deterministic_mdp


def test_blends_are_evenly_spaced_between_vertices():
    mdp = make_deterministic_mdp(
        {state: [(state + 1, (1, 0)), (state + 1, (0, 1))] for state in range(10)}
    )
    # The stochastic last step selects linear support, whose vertices are (10, 0) and (0, 10).
    mdp[10] = {0: [(0.5, 11, (0, 0), True), (0.5, 12, (0, 0), True)]}
    front = solve_as_large_model(mdp)
    assert front.solver == "linear support"
    assert_same_points(front.values, [[0, 10], [2, 8], [4, 6], [6, 4], [8, 2], [10, 0]])
