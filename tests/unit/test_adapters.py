"""The evaluation loop of morl-baselines runs a front through the adapter."""

import numpy as np
import pytest

import policygraph as pg
from policygraph.adapters import MORLBaselinesAgent
from tests.support.environments import ChainEnv


@pytest.fixture
def agent():
    # The terminal observation equals the initial one, so only a reset shows a new episode.
    front = pg.NonStationaryLearner(ChainEnv(), seed=0).learn(200).front()
    return MORLBaselinesAgent(front, ChainEnv())


def run_episode(agent, env, weights):
    observation, _ = env.reset()
    episode_return = np.zeros(2)
    terminated = False
    while not terminated:
        observation, reward, terminated, _, _ = env.step(agent.eval(observation, weights))
        episode_return += reward
    return episode_return.tolist()


def test_each_episode_runs_the_policy_for_its_weights(agent):
    weight_vectors = [[1, 0], [1, 0], [0, 1], [0.9, 0.1]]
    returns = [run_episode(agent, agent.env, np.array(weights)) for weights in weight_vectors]
    assert returns == [[4, -4], [4, -4], [1, -1], [4, -4]]


def test_single_policy_ignores_weights():
    policy = pg.NonStationaryLearner(ChainEnv(), seed=0).learn(200).front()[1]
    agent = MORLBaselinesAgent(policy, ChainEnv())
    assert run_episode(agent, agent.env, None) == [2, -2]


def test_unwrapped_environment_is_an_error(agent):
    with pytest.raises(pg.InputError, match=r"Pass agent\.env"):
        run_episode(agent, ChainEnv(), [1, 0])


def test_policy_evaluation_of_morl_baselines(agent):
    evaluation = pytest.importorskip("morl_baselines.common.evaluation")
    utility, _, mean_return, _ = evaluation.policy_evaluation_mo(
        agent, agent.env, np.array([0.75, 0.25])
    )
    assert (utility, mean_return.tolist()) == (2, [4, -4])
