"""Behavior of `learn` that is particular to the tabular learners. See also tests/contracts."""

import mo_gymnasium as mo_gym
import pytest

import policygraph as pg
from tests.support.environments import CHAIN_FRONT, ChainEnv, TableEnv, raise_zero_division
from tests.support.mdps import make_deterministic_mdp


def test_learn_accepts_integral_float_step_count():
    env = TableEnv(make_deterministic_mdp({0: [(0, (0, -1)), (1, (1, 0), True)]}))
    learner = pg.NonStationaryLearner(env, seed=0).learn(2e4).learn(5000)
    assert env.step_count == learner.steps == 25_000


def test_seed_determines_visit_counts():
    def get_visit_counts(seed):
        learner = pg.NonStationaryLearner(mo_gym.make("resource-gathering-v0"), seed=seed)
        return list(learner.learn(3000).model.edges(data="count"))

    assert get_visit_counts(1) == get_visit_counts(1) != get_visit_counts(2)


def test_learn_resets_environment_first():
    env = ChainEnv()
    learner = pg.NonStationaryLearner(env, seed=0).learn(2)
    for _ in range(20):
        env.position = 4
        learner.learn(5)
    assert learner.front().values.tolist() == CHAIN_FRONT
    assert not learner.front()[0].is_stochastic


def test_environment_exception_explains_how_to_resume():
    env = ChainEnv()
    env.reward_transform = raise_zero_division
    with pytest.raises(ZeroDivisionError, match="learn"):
        pg.NonStationaryLearner(env, seed=0).learn(5)


def test_front_is_recomputed_after_interrupted_read():
    def interrupt_once(graph, _):
        graph.listeners.clear()
        raise KeyboardInterrupt

    learner = pg.NonStationaryLearner(ChainEnv(), seed=0).learn(100)
    learner.graph.listeners.append(interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        learner.front()
    assert learner.front().values.tolist() == CHAIN_FRONT
