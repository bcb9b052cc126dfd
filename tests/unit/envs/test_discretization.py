"""The observation grid and state coordinates."""

import pytest

from policygraph.envs.discretization import ObservationGrid, StateCoordinates
from policygraph.errors import InputError
from policygraph.mdp.indexing import KeyIndex


@pytest.mark.parametrize(("dimension", "width"), [(1, 2), (2, 3), (3, 8), (6, 12)])
def test_bin_width_depends_on_the_dimension(dimension, width):
    grid = ObservationGrid.fit([(0.0,) * dimension, (48.0,) * dimension])
    assert grid.widths == (width,) * dimension


def test_fit_ignores_integers_and_gives_a_constant_axis_a_unit_range():
    assert ObservationGrid.fit([(0.0, 7, 5.0), (32.0, 9, 5.0)]).widths == (2, 1 / 16)


def test_grid_rounds_floats_to_the_nearest_bin():
    grid = ObservationGrid((2.0, 0.5))
    assert grid((2.9, 7, -0.3)) == (1, 7, -1)
    assert grid((3.0, 7, 1000.0)) == (2, 7, 2000)


@pytest.mark.parametrize("observation", [(float("nan"),), (float("inf"),), (1.0, 2.0)])
def test_grid_rejects_invalid_observations(observation):
    with pytest.raises(InputError, match="1 finite floats"):
        ObservationGrid((1.0,))(observation)


def test_coordinates_follow_new_states_and_skip_text():
    states = KeyIndex([("x", (1.5, 2))])
    coordinates = StateCoordinates(states)
    assert coordinates.get_matrix().tolist() == [[1.5, 2]]
    states.add(("x", (3.0, 4)))
    assert coordinates.get_matrix().tolist() == [[1.5, 2], [3, 4]]


def test_grid_reads_integers_as_floats_and_needs_every_coordinate():
    grid = ObservationGrid((0.5, 0.5))
    assert grid([1, 2]) == grid([1.0, 2]) == grid([1.0, 2.0]) == (2, 4)
    for observation in ([1.0], 1, [1, 2, 3], [1.0, "2"]):
        with pytest.raises(InputError, match="2 finite floats"):
            grid(observation)
