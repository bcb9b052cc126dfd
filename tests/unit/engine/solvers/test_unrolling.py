import numpy as np

import policygraph as pg
from policygraph.engine.solvers.base import Problem
from policygraph.engine.solvers.unrolling import LazyEntries
from policygraph.mdp.action_table import ActionTable
from tests.support.known_models import create_planner
from tests.support.mdps import make_deterministic_mdp


def test_entries_are_built_in_the_original_store_after_the_graph_replaces_it():
    planner = create_planner(make_deterministic_mdp({0: [(1, (1, 0))], 1: [(2, (2, 5), True)]}))
    problem = Problem(
        planner.get_cache().analysis,
        planner.get_start_distribution(None),
        planner.task,
        planner.horizon,
        planner.settings,
        is_average_reward=False,
    )
    graph = pg.PolicyGraph(model=planner.model, task=planner.task)
    original_entries = graph.entries
    lazy_entries = LazyEntries(problem, [ActionTable(problem.mdp, np.array([[0, 0, -1]]))], graph)
    graph.replace_entries(pg.PolicyGraph(model=planner.model, task=planner.task).entries)

    entries, entry_ids = lazy_entries.get_initial_entries(0)

    assert entries is original_entries
    assert entries.value[entry_ids].tolist() == [[3, 5]]
    # An empty store has one row, the `END` sentinel.
    assert graph.entries.size == 1
