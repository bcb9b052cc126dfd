"""The explorers and their parts, on hand-built models."""

import itertools
import math
import random
from collections import Counter

import pytest

from policygraph.engine.collector import Collector
from policygraph.engine.exploration.balanced import BalancedWandering
from policygraph.engine.exploration.base import DONE, RESET, EpisodeCursor
from policygraph.engine.exploration.config import ExplorationConfig
from policygraph.engine.exploration.count_bonus import CountBonusExplorer
from policygraph.engine.exploration.epsilon_greedy import EpsilonGreedyExplorer
from policygraph.engine.exploration.go_explore import Path, PathTree
from policygraph.engine.exploration.least_tried import LeastTriedExplorer
from policygraph.engine.exploration.on_policy import OnPolicySampler
from policygraph.engine.exploration.probes import ModelProber
from policygraph.engine.exploration.shortest_path import DijkstraSearch
from policygraph.engine.planner import Planner
from policygraph.engine.settings import Settings
from policygraph.envs import Machine
from policygraph.mdp.task import Task
from tests.support.counts import make_counts

CONFIG = ExplorationConfig()


def run_script(script, cursor, get_next_state):
    """Run `script` in an environment that starts in state 0, and return its actions."""
    actions = []
    for action in script:
        actions.append(action)
        cursor.state = 0 if action == RESET else get_next_state(cursor.state, action)
        cursor.step = 0 if action == RESET else cursor.step + 1
    return actions


def make_one_step_planner(settings):
    """Return a planner in whose only state action 1 dominates action 0."""
    counts = make_counts([])
    counts.record_transition(0, 0, [0.0, 0.0], 0, True)
    counts.record_transition(0, 1, [1.0, 1.0], 0, True)
    return Planner(counts, Task(), settings)


def test_wandering_follows_a_path_to_the_untried_action_then_ends_the_round():
    counts = make_counts([(0, 0, 0, 1), (0, 1, 1, 1), (1, 1, 0, 1)])
    wandering = BalancedWandering(counts, random.Random(0), CONFIG)
    assert wandering.select_action(0, 0, math.inf, True) == 1
    assert wandering.select_action(1, 1, math.inf, True) == 0
    counts.record_transition(1, 0, [-1.0, 0.0], 1, False)
    assert wandering.select_action(1, 2, math.inf, True) == RESET
    assert wandering.select_action(0, 0, math.inf, True) == DONE


def test_target_visit_count_grows_by_half_up_to_the_increment_limit():
    wandering = BalancedWandering(make_counts([]), random.Random(0), CONFIG)
    targets = []
    for _ in range(13):
        wandering.start_next_round()
        targets.append(wandering.target_visit_count)
    assert targets == [2, 3, 4, 6, 9, 13, 19, 28, 42, 63, 94, 126, 158]


@pytest.mark.parametrize("seed", range(3))
def test_least_tried_explorer_covers_every_pair(seed):
    counts = make_counts([], action_count=4)
    task = Task(continuing=True)
    explorer = LeastTriedExplorer(counts, Planner(counts, task, Settings()), random.Random(seed))
    Collector(counts, task).run_steps(Machine(), explorer, 500)
    assert counts.state_action_count == 28
    assert min(counts.visit_count) >= 6


def test_count_bonus_heads_for_the_untried_action_unless_it_is_masked():
    counts = make_counts([(0, 0, 0, 50), (0, 1, 1, 100), (1, 0, 1, 10_000)])
    explorer = CountBonusExplorer(counts, random.Random(0))
    assert [explorer.select_action(state, 0) for state in (0, 1)] == [1, 1]
    counts.action_masks.record_mask(1, [0])
    assert CountBonusExplorer(counts, random.Random(0)).select_action(0, 0) == 0


@pytest.mark.parametrize(("epsilon", "expected"), [(0, 0), (0.5, 250), (1, 500)])
def test_epsilon_greedy_takes_the_dominated_action_at_half_of_epsilon(epsilon, expected):
    planner = make_one_step_planner(Settings(epsilon=epsilon))
    explorer = EpsilonGreedyExplorer(planner.model, planner, random.Random(0))
    actions = Counter(explorer.select_action(0, 0) for _ in range(1_000))
    assert actions[0] == pytest.approx(expected, rel=0.2)


def test_on_policy_sampler_spends_its_budget_on_the_front():
    planner = make_one_step_planner(Settings())
    sampler = OnPolicySampler(planner.model, planner, EpisodeCursor(), random.Random(0), CONFIG)
    assert list(sampler.run_episodes(3, total_steps=2)) == [1, 1, 1]


def test_archive_gives_shortest_paths_to_the_frontier_and_the_best_episode():
    counts = make_counts([(0, 0, 1, 1), (0, 1, 2, 1), (1, 0, 2, 1), (2, 0, 3, 1)])
    counts.record_transition(1, 1, [0.0, 0.0], 1, True)
    counts.record_transition(2, 1, [5.0, 0.0], 2, True)
    archive = PathTree(counts, math.inf, random.Random(0), CONFIG)
    assert list(archive.sample_best_episodes()) == [Path([0, 2], [1, 1])]
    assert next(archive.sample_frontier_paths(None)) == Path([0, 2], [1, 0])
    assert list(PathTree(counts, 2, random.Random(0), CONFIG).sample_frontier_paths(None)) == []


@pytest.mark.parametrize(("next_states", "is_stochastic"), [([1], False), ([1, 2], True)])
def test_conflict_is_stochastic_only_if_replays_disagree(next_states, is_stochastic):
    counts = make_counts([(0, 0, 1, 1), (1, 0, 2, 1)])
    counts.tolerate_conflicts(1)
    counts.record_transition(0, 0, [-1.0, 0.0], 2, False)
    cursor = EpisodeCursor()
    prober = ModelProber(counts, cursor, CONFIG)
    assert prober.has_new_conflicts
    outcomes = itertools.cycle(next_states)
    actions = run_script(prober.replay_conflicts(), cursor, lambda *_: next(outcomes))
    assert actions.count(0) == 30
    assert counts.is_stochastic == is_stochastic
    assert not prober.has_new_conflicts


def test_time_limit_probe_enters_a_cycle_and_stays():
    counts = make_counts([(0, 1, 1, 1), (1, 0, 1, 1)])
    counts.record_transition(0, 0, [0.0, 0.0], 0, True)
    cursor = EpisodeCursor()
    script = ModelProber(counts, cursor, CONFIG).probe_time_limit(4)
    assert run_script(script, cursor, lambda *_: 1) == [1, 0, 0, 0]


def test_search_work_per_step_is_bounded_on_a_large_stochastic_model(monkeypatch):
    state_count = 2_000
    rng = random.Random(0)
    successors = {
        pair: rng.sample(range(state_count), 2)
        for pair in itertools.product(range(state_count), range(2))
    }
    # Only the last state has untried actions, so every search is long.
    rows = [(*pair, state, 1) for pair, states in successors.items() for state in states]
    counts = make_counts(rows[:-4])
    wandering = BalancedWandering(counts, rng, CONFIG)
    find_nearest = DijkstraSearch.find_nearest
    search_sizes = []

    def record_search(search, *arguments):
        goal = find_nearest(search, *arguments)
        search_sizes.append(len(search.costs))
        return goal

    monkeypatch.setattr(DijkstraSearch, "find_nearest", record_search)
    for _ in range(50):
        assert wandering.select_action(rng.randrange(state_count), 1, math.inf, False) != DONE
    assert 0 < sum(search_sizes) <= 50 * CONFIG.search_states_per_step + state_count
