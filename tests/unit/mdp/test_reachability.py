import numpy as np

from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.loaders import load_table
from policygraph.mdp.reachability import (
    build_transition_graph,
    compute_attractor_policy,
    compute_topological_levels,
    find_end_components,
    find_usable_state_actions,
    solve_almost_sure_reachability,
)
from policygraph.mdp.tabular_mdp import TabularMDP


def make_mdp(successors):
    """Build an MDP from `successors[state][action]`: equally likely states, or None to end."""
    table = [
        [[(1 / len(targets), t or 0, 0, t is None) for t in targets] for targets in actions]
        for actions in successors
    ]
    return load_table(StateActionIndex(), table, 0).build_mdp()


# Pairs 0 to 6. States 0 to 2 are strongly connected, but state 2 may fall into the trap, 3.
MDP = make_mdp([[[1], [None]], [[0], [2]], [[1, 3], [None, 3]], [[3]]])


def test_end_components_exclude_states_that_may_be_forced_out():
    labels, inner_mask = find_end_components(MDP)
    assert labels[0] == labels[1] != labels[3]
    assert labels[2] == -1
    assert np.flatnonzero(inner_mask).tolist() == [0, 2, 6]


def test_end_components_of_a_chain_that_unravels():
    mdp = make_mdp([[[1]], [[0, 2]], [[1, 3], [2]], [[2, 4]], [[4]]])
    labels, inner_mask = find_end_components(mdp)
    assert (labels >= 0).tolist() == [False, False, True, False, True]
    assert np.flatnonzero(inner_mask).tolist() == [3, 5]


def test_almost_sure_termination_avoids_the_trap():
    policy_table, safe_mask = solve_almost_sure_reachability(MDP, MDP.has_terminal_outcome)
    assert policy_table.tolist() == [1, 2, -1, -1]
    assert np.flatnonzero(safe_mask).tolist() == [0, 1, 2]


def test_attractor_takes_the_most_probable_step():
    mdp = make_mdp([[[0, 1, 2], [0, 1]], [[1]], [[2]]])
    assert compute_attractor_policy(mdp, np.array([-1, 2, -1])).tolist() == [1, 2, -1]


def test_levels_count_components_from_the_sinks():
    graph = build_transition_graph(make_mdp([[[1], [3]], [[2]], [[1, 3]], [[None]]]))
    levels = compute_topological_levels(graph, graph.label_strong_components(), max_count=9)
    assert levels.tolist() == [2, 1, 1, 0]


def test_steps_toward_an_unexplored_state_are_usable_only_near_the_horizon():
    mdp = TabularMDP.from_deterministic(
        3, np.array([0, 0, 1]), np.array([0, 1, 0]), np.array([0, 1, 2]), np.zeros((3, 1))
    )
    masks = find_usable_state_actions(mdp, horizon=4)
    assert np.array(masks).tolist() == [[1, 1, 1], [1, 1, 0], [1, 0, 0], [1, 0, 0]]
