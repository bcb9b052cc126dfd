import numpy as np
import pytest

import policygraph as pg
from policygraph.engine.solvers.backup import Backup, build_criteria
from policygraph.graphs.entry_store import END
from policygraph.mdp.task import Task
from policygraph.utils.arrays import RaggedArray
from tests.support.known_models import create_planner

# Pairs 0 to 2 belong to state 0, pairs 3 and 4 to state 1, and pairs 5 and 6 to state 2.
MDP = {
    0: {
        0: [(0.5, 1, (1, 0), False), (0.5, 2, (1, 0), False)],
        1: [(1, 3, (1, 1), True)],
        2: [(1, 3, (9, 0), True)],
    },
    1: {0: [(1, 3, (8, 0), True)], 1: [(1, 3, (0, 8), True)]},
    2: {0: [(1, 3, (4, 0), True)], 1: [(1, 3, (0, 4), True)]},
}


def create_backup(settings):
    planner = create_planner(MDP, gamma=0.5)
    mdp = planner.get_cache().mdp
    criteria = build_criteria(planner.task, settings, mdp.reward, None, is_stochastic=True)
    return Backup(planner.graph, criteria, settings), mdp, RaggedArray(4)


def back_up(backup, mdp, entries_by_state, state_actions):
    candidates = backup.combine_successors(mdp, np.array(state_actions), entries_by_state)
    return backup.apply(mdp, *candidates, entries_by_state)


@pytest.mark.parametrize(
    ("prune_against", "expected", "dominated"),
    [
        ("state", [[1, 3], [2, 2], [3, 1], [9, 0]], [[1, 1]]),
        ("action", [[1, 1], [1, 3], [2, 2], [3, 1], [4, 0], [9, 0]], []),
    ],
)
def test_backup_sums_every_choice_of_successors(prune_against, expected, dominated):
    backup, mdp, entries_by_state = create_backup(pg.Settings(prune_against=prune_against))
    back_up(backup, mdp, entries_by_state, [1, 3, 4, 5, 6])
    result = back_up(backup, mdp, entries_by_state, [0, 2])
    values = backup.graph.entries.value
    assert sorted(values[entries_by_state[0]].tolist()) == expected
    assert values[result.dominated_ids].tolist() == dominated


def test_incumbent_wins_a_tie():
    backup, mdp, entries_by_state = create_backup(pg.Settings())
    first = backup.apply(mdp, np.array([1]), np.array([[END]]), entries_by_state)
    second = backup.apply(mdp, np.array([1]), np.array([[END]]), entries_by_state)
    assert entries_by_state[0].tolist() == first.added_ids.tolist()
    assert len(second.added_ids) == len(second.dominated_ids) == 0


def test_set_above_max_front_is_refused():
    backup, mdp, entries_by_state = create_backup(pg.Settings(max_front=1))
    with pytest.raises(pg.SizeLimitError, match="2 non-dominated returns"):
        back_up(backup, mdp, entries_by_state, [3, 4])


@pytest.mark.parametrize(
    ("continuing", "horizon", "expected_shift"),
    [(True, 5, (-3, 0)), (True, None, ()), (False, 5, ()), (False, None, ())],
)
def test_only_trajectories_use_the_min_shift(continuing, horizon, expected_shift):
    rewards = np.array([[-3.0, 1.0], [2.0, 4.0]])
    criteria = build_criteria(Task(continuing=continuing), pg.Settings(), rewards, horizon)
    assert criteria.shift == expected_shift
