import numpy as np

from policygraph.utils.keys import make_masked_key
from policygraph.viz.heat_map.dimensions import build_state_dimensions
from policygraph.viz.labels import DisplayNames


def test_masked_state_has_the_components_of_its_observation():
    states = [(0, 1), make_masked_key((0, 1), (0, 2)), make_masked_key((1, 0), (1,))]
    dimensions = build_state_dimensions(
        states, np.ones(3), DisplayNames(), component_names=["heat", "cure"]
    )
    codes_by_name = {dimension.name: dimension.codes.tolist() for dimension in dimensions}
    assert codes_by_name == {"heat": [0, 0, 1], "cure": [1, 1, 0]}
