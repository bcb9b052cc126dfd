import numpy as np
import pytest

from policygraph.engine.estimation.folds import Cells, FoldedMDP
from policygraph.engine.estimation.time_dependence import TimeStructure
from policygraph.engine.estimation.time_expansion import expand_cells
from policygraph.mdp.tabular_mdp import TabularMDP


@pytest.mark.parametrize(
    ("is_horizon", "expected_transitions"),
    [
        (True, [(0, 1, 3, False), (1, 2, 7, True)]),
        (False, [(0, 1, 3, False), (1, 2, 7, False), (2, 2, 7, False)]),
    ],
)
def test_last_step_terminates_at_a_horizon_and_otherwise_repeats(is_horizon, expected_transitions):
    # One self-loop, with a pooled cell and a cell for each of two phases.
    zeros = np.zeros(3, np.intp)
    mdp = TabularMDP.from_deterministic(
        1, state=zeros, action=zeros, next_state=zeros, reward=np.array([[5.0], [3.0], [7.0]])
    )
    folded_mdp = FoldedMDP(
        training=mdp,
        held_out=mdp,
        pooled=mdp,
        is_independent=np.ones(3, bool),
        is_unexplored=np.zeros(3, bool),
        parameter=np.arange(3),
    )
    cells = Cells(
        folded_mdp, pair_count=1, cell_by_phase=np.array([[1, 2]]), unexplored_range=np.zeros(1)
    )
    expanded = expand_cells(
        cells, TimeStructure((0, 1)), np.array([0]), max_step=2, is_horizon=is_horizon
    ).pooled
    transitions = zip(
        expanded.state, expanded.next_state, expanded.reward[:, 0], expanded.terminated, strict=True
    )
    assert list(transitions) == expected_transitions
