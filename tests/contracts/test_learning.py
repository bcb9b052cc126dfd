"""What `learn` does alike for every built-in learner, beyond `check_learner`."""

import signal

import numpy as np
import pytest

import policygraph as pg
from tests.support.environments import (
    CHAIN_FRONT,
    ChainEnv,
    TableEnv,
    send_interrupt,
)
from tests.support.mdps import make_deterministic_mdp
from tests.support.rollouts import run_each_policy


@pytest.fixture
def default_interrupt_handler():
    """Install Python's SIGINT handler, which a process started in the background lacks."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def test_learn_takes_exactly_requested_steps(learner_class, learner_name, tmp_path):
    mdp = make_deterministic_mdp(
        {state: [(state + 1, (0, -1), state == 5), (6, (state, 0), True)] for state in range(6)}
    )
    first_env = TableEnv(mdp)
    learner = learner_class(first_env, seed=0).learn(3).learn(0).learn(5)
    assert first_env.step_count == learner.steps == 8
    learner.save(tmp_path / "learner.pg")
    second_env = TableEnv(mdp)
    resumed = pg.load(tmp_path / "learner.pg", second_env).learn(600)
    assert (second_env.step_count, resumed.steps) == (600, 608)
    # Linear weights need not reach the four collinear points between the two ends.
    min_policy_count = 2 if learner_name == "color-actor-critic" else 6
    assert len(learner.front()) < min_policy_count <= len(resumed.front()) <= 6


def test_callback_runs_periodically_and_at_end(loaded_learner):
    initial_steps = loaded_learner.steps
    callback_steps = []
    loaded_learner.learn(25, lambda learner: callback_steps.append(learner.steps), every=10)
    assert np.subtract(callback_steps, initial_steps).tolist() == [10, 20, 25]


def test_callback_stops_learning_by_returning_false(loaded_learner):
    final_step = loaded_learner.steps + 5
    loaded_learner.learn(100, lambda learner: learner.steps < final_step)
    assert loaded_learner.steps == final_step


def test_progress_bar_appears_only_on_request(loaded_learner, capsys):
    loaded_learner.learn(20)
    assert capsys.readouterr() == ("", "")
    loaded_learner.learn(20, progress=True)
    assert "step" in capsys.readouterr().err


def test_different_seeds_give_different_results(learner_class):
    mdp = make_deterministic_mdp({0: [(1, (1, 0), True), (1, (0, 1), True)]})
    first, second = (
        learner_class(TableEnv(mdp, noise=0.1), seed=seed).learn(400).front() for seed in (1, 2)
    )
    assert first.values.tolist() != second.values.tolist()


@pytest.mark.usefixtures("default_interrupt_handler")
def test_sigint_saves_checkpoint_and_restores_handler(loaded_learner, tmp_path):
    initial_steps = loaded_learner.steps
    loaded_learner.env.reward_transform = send_interrupt
    with pytest.raises(KeyboardInterrupt):
        loaded_learner.learn(10_000, checkpoint=tmp_path / "checkpoint.pg")
    assert loaded_learner.steps == initial_steps + 1
    assert run_each_policy(pg.load(tmp_path / "checkpoint.pg").front(), ChainEnv()) == CHAIN_FRONT
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
