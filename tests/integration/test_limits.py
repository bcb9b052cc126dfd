"""Behavior at the limits on memory, front size and return."""

import tracemalloc

import mo_gymnasium as mo_gym
import pytest

import policygraph as pg
from tests.support.assertions import assert_returns_equal_values, assert_same_points
from tests.support.environments import ChainEnv, CostGrid, TableEnv
from tests.support.mdps import make_deterministic_mdp

MEMORY_LIMIT = 8_000_000


def make_exponential_front_mdp(step_count):
    """Build a chain whose front is all integer pairs that sum to `2 ** step_count - 1`."""
    return make_deterministic_mdp(
        {
            step: [
                (step + 1, reward, step == step_count - 1)
                for reward in [(2**step, 0), (0, 2**step)]
            ]
            for step in range(step_count)
        }
    )


def test_memory_depends_on_visited_states_not_space_size():
    # The first run loads lazily imported modules, which must not count.
    pg.NonStationaryLearner(ChainEnv(), seed=0).learn(200).front()
    tracemalloc.start()
    pg.NonStationaryLearner(ChainEnv("large_box"), seed=0).learn(200).front()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2e6


def test_memory_limit_stops_learning_with_usable_front(tmp_path):
    env = mo_gym.make("four-room-v0")
    learner = pg.NonStationaryLearner(env, seed=0, settings=pg.Settings(memory_limit=MEMORY_LIMIT))
    with pytest.warns(pg.MemoryLimitWarning, match="memory.limit"):
        learner.learn(10**9)
    assert len(learner.front()) > 0
    assert_returns_equal_values(learner.front(), env)
    learner.save(tmp_path / "learner.pg")
    loaded = pg.load(tmp_path / "learner.pg", env, settings=pg.Settings())
    assert loaded.learn(50).steps == learner.steps + 50


def test_front_over_memory_limit_is_epsilon_pruned_and_resumes(tmp_path):
    env = CostGrid(40)
    exact_front = pg.NonStationaryLearner(env, seed=0).learn(12_800).front()
    settings = pg.Settings(memory_limit=MEMORY_LIMIT)
    learner = pg.NonStationaryLearner(env, seed=0, settings=settings).learn(12_800)
    front = learner.solve_all_states().front()
    assert exact_front.tolerance == 0
    assert front.tolerance > 0
    assert learner.graph.entries.nbytes < MEMORY_LIMIT / 2
    assert front.values.max(axis=0).tolist() == exact_front.values.max(axis=0).tolist()
    assert_returns_equal_values(front, env)

    learner.save(tmp_path / "learner.pg")
    # A dominated new action, which a learner with no environment accepts, makes it solve again.
    loaded = pg.load(tmp_path / "learner.pg")
    loaded.observe((0, 0), "quit", [-1000, -1000], "end", True)
    assert loaded.front().tolerance > 0
    assert_same_points(loaded.front().values, front.values)


def test_epsilon_pruned_learner_resumes_with_new_transition(tmp_path):
    learner = pg.NonStationaryLearner(None, settings=pg.Settings(tolerance=0.05))
    mdp = make_exponential_front_mdp(10)
    for action in 0, 1:
        for state in mdp:
            ((_, next_state, reward, terminated),) = mdp[state][action]
            learner.observe(state, action, reward, next_state, terminated)
    values = learner.front().values.tolist()
    assert 2 < len(values) < 2**10 / 8
    learner.save(tmp_path / "learner.pg")
    front = pg.load(tmp_path / "learner.pg").observe(0, 2, (2000, -1), 10, True).front()
    assert 0.05 <= front.tolerance < 0.3
    assert front.values.tolist() == [*values, [2000, -1]]


def test_front_over_max_front_requires_tolerance():
    mdp = make_exponential_front_mdp(40)
    with pytest.raises(pg.SizeLimitError, match=r"(?=.*max_front)(?=.*tolerance)"):
        pg.NonStationaryLearner.from_table(mdp, 0).front()
    front = pg.NonStationaryLearner.from_table(mdp, 0, settings=pg.Settings(tolerance=0.01)).front()
    assert front.tolerance == pytest.approx(0.01)
    assert 0.97 * 2**79 < front.hypervolume([0, 0]) <= 2**79


def test_positive_cycle_requires_max_length():
    mdp = make_deterministic_mdp({0: [(1, (2, -1)), (2, (0, 0), True)], 1: [(0, (-1, -1))] * 2})
    learner = pg.NonStationaryLearner(TableEnv(mdp), objectives=["fish", "time"], seed=0)
    learner.learn(3000)
    with pytest.raises(pg.UnboundedReturnError, match=r"'fish'.*max_length.*continuing"):
        learner.front()
    learner.graph.validate()
    learner.max_length = 3
    assert_same_points(learner.front().values, [[0, 0], [1, -2], [3, -3]])
