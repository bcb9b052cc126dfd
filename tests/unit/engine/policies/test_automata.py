"""Actions in states that the entries of a policy do not reach."""

import numpy as np

import policygraph as pg
from policygraph.engine.policies.automaton import INITIAL_MEMORY
from policygraph.engine.policies.snapshot import NO_ACTION
from tests.support.known_models import solve_as_large_model
from tests.support.mdps import make_deterministic_mdp


def test_advance_recovers_in_a_state_with_a_higher_index_than_every_successor():
    mdp = make_deterministic_mdp(
        {
            0: [(1, (0, 0)), (2, (-9, -9))],
            1: [(3, (5, 0), True)],
            2: [(3, (0, 5), True), (3, (5, 0), True)],
        }
    )
    (policy,) = pg.NonStationaryLearner.from_table(mdp, 0).front()
    rewards = np.zeros((2, 2))
    memory, _ = policy.automaton.advance(np.full(2, INITIAL_MEMORY), np.array([0, 0]), rewards, 0)
    _, actions = policy.automaton.advance(memory, np.array([1, 2]), rewards, 1)
    assert actions.tolist() == [0, 1]


def test_shortest_path_actions_include_arc_zero_and_exclude_unknown_states():
    mdp = make_deterministic_mdp(
        {0: [(2, (-1, -1), True)], 1: [(2, (-1, -1), True), (0, (-5, -5))]}
    )
    front = solve_as_large_model(mdp, start=1)
    assert front.solver == "goal-directed search"
    actions = front[0].automaton.get_shortest_path_actions(np.array([0, 1, -1, 99]))
    assert actions.tolist() == [0, 0, NO_ACTION, NO_ACTION]


def test_stationary_trajectory_keeps_its_action_and_completes_other_states():
    mdp = make_deterministic_mdp({0: [(1, (0, 5)), (0, (3, 3))], 1: [(1, (0, 0)), (0, (0, 0))]})
    learner = pg.StationaryLearner.from_table(mdp, 0, continuing=True, max_length=1)
    policy = learner.trajectory_front().select(target=[0, 5])
    # The self-loop of state 0 has a higher gain, but would replace the trajectory's own action.
    assert [policy.act(state) for state in (0, 1, 0)] == [0, 1, 0]
