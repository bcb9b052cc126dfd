"""Dijkstra's algorithm over transition counts."""

import math

from policygraph.engine.exploration.shortest_path import DijkstraSearch, NextHop
from tests.support.counts import make_counts

# State 2 is one step away with probability 1/4, or two deterministic steps away.
TRANSITIONS = [(0, 0, 2, 1), (0, 0, 0, 3), (0, 1, 1, 1), (1, 0, 2, 1), (2, 1, 3, 1)]


def test_deterministic_detour_is_cheaper_than_an_improbable_step():
    search = DijkstraSearch(make_counts(TRANSITIONS), 0, math.inf)
    assert search.find_nearest({2, 3}.__contains__) == 2
    assert search.find_nearest({3}.__contains__) == 3
    assert search.costs == {0: 0, 1: 1, 2: 2, 3: 3}
    next_hops = {}
    search.write_path(3, next_hops)
    assert next_hops == {
        0: NextHop(1, 3, 3, False),
        1: NextHop(0, 3, 2, False),
        2: NextHop(1, 3, 1, False),
    }


def test_excluded_state_forces_the_stochastic_path():
    search = DijkstraSearch(make_counts(TRANSITIONS), 0, math.inf)
    assert search.find_nearest({2}.__contains__, excluded={1}, max_cost=3.9) is None
    assert search.find_nearest({2}.__contains__, excluded={1}, max_cost=4) == 2
    next_hops = {}
    search.write_path(2, next_hops, continuation=NextHop(1, 3, 1, False))
    assert next_hops == {0: NextHop(0, 3, 2, True)}


def test_step_limit_leaves_room_for_one_action_and_is_not_exhaustion():
    counts = make_counts([(0, 0, 1, 1), (1, 0, 2, 1)])
    assert DijkstraSearch(counts, 0, 3).find_nearest({2}.__contains__) == 2
    limited = DijkstraSearch(counts, 0, 2)
    assert limited.find_nearest({2}.__contains__) is None
    assert not limited.is_exhausted
    unlimited = DijkstraSearch(counts, 0, math.inf)
    assert unlimited.find_nearest({9}.__contains__) is None
    assert unlimited.is_exhausted
