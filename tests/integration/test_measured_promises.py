"""Learners whose values are measured keep their promises on tasks that are not Markov."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import policygraph as pg
from tests.support.assertions import assert_same_points
from tests.support.rollouts import sample_returns

LEARNER_NAMES = ["aggregated", "PCN", "WAEPCN"]


def create_learner(name, env, **arguments):
    if name == "aggregated":
        return pg.NonStationaryLearner(env, abstraction=lambda state: state, seed=0, **arguments)
    pytest.importorskip("torch")
    return getattr(pg, name)(env, seed=0, **arguments)


class FunctionEnv(gym.Env):
    """`transition(actions so far, rng)` returns (observation, reward, terminated, truncated)."""

    observation_space = spaces.Discrete(4)

    def __init__(self, transition, action_count=2):
        self.transition = transition
        self.action_space = spaces.Discrete(action_count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.actions = []
        return 0, {}

    def step(self, action):
        self.actions.append(int(action))
        observation, reward, terminated, truncated = self.transition(self.actions, self.np_random)
        return observation, np.array(reward, float), terminated, truncated, {}


def open_door_with_hidden_key(actions, rng):
    if len(actions) == 1:
        return 1, [0, -actions[0]], False, False
    return 2, [10 * actions[0], 0], True, False


def sell_at_falling_price(actions, rng):
    price = 10 if len(actions) == 1 else 0
    return 0, [price * actions[-1], -actions[-1]], False, len(actions) == 3


def take_truncating_shortcut(actions, rng):
    if actions == [1]:
        return 2, [0, -1], False, True
    return len(actions), [10 * (len(actions) == 3), -1], len(actions) == 3, False


def risk_leaving_bounds(actions, rng):
    if actions != [1]:
        return len(actions), [0, 1], len(actions) == 2, False
    if rng.random() < 0.05:
        return 3, [-100, 0], False, True
    return 3, [10, 0], True, False


def continue_rarely(actions, rng):
    return 1, [actions[-1], -actions[-1]], rng.random() < 0.9, False


def interrupt_at_random(actions, rng):
    return 0, [actions[-1], -actions[-1]], False, rng.random() < 0.5


@pytest.mark.parametrize("name", LEARNER_NAMES)
@pytest.mark.parametrize(
    ("transition", "expected"),
    [
        (open_door_with_hidden_key, [[0, 0], [10, -1]]),
        (sell_at_falling_price, [[0, 0], [10, -1]]),
        (take_truncating_shortcut, [[0, -1], [10, -3]]),
    ],
)
def test_deterministic_promise_is_the_realized_return(name, transition, expected):
    front = create_learner(name, FunctionEnv(transition)).learn(500).front()
    realized = [sample_returns(policy, FunctionEnv(transition), 1)[0] for policy in front]
    assert np.array(realized).tolist() == front.values.tolist()
    if name != "aggregated" or transition is take_truncating_shortcut:
        assert front.values.tolist() == expected


@pytest.mark.parametrize("name", LEARNER_NAMES)
def test_rare_interruption_is_part_of_the_promise(name):
    front = create_learner(name, FunctionEnv(risk_leaving_bounds)).learn(2_500).front()
    safe, risky = front
    assert safe.value.tolist() == safe.interval.low.tolist() == [0, 2]
    assert risky.interval.low[0] < 0.95 * 10 - 0.05 * 100 < risky.interval.high[0] < 10
    assert 0 < risky.estimate.episode_count < risky.runs


@pytest.mark.parametrize("name", LEARNER_NAMES)
@pytest.mark.parametrize("transition", [continue_rarely, interrupt_at_random])
def test_policy_acts_in_an_episode_longer_than_any_seen(name, transition):
    policy = create_learner(name, FunctionEnv(transition)).learn(600).front()[0]
    controller = policy.start_episode()
    assert {controller.act(min(step, 3)) for step in range(40)} <= {0, 1}


def buy_lottery_ticket(actions, rng):
    is_winner = rng.random() < 0.7
    return 1, [actions[0] * is_winner, -actions[0]], True, False


@pytest.mark.parametrize("seed", range(8))
def test_policy_that_loses_its_first_episode_is_not_eliminated(seed):
    env = FunctionEnv(buy_lottery_ticket)
    learner = pg.NonStationaryLearner(env, abstraction=lambda state: state, seed=seed)
    values = learner.learn(800).front().values
    assert values == pytest.approx(np.array([[0, 0], [0.7, -1]]), abs=0.2)


def test_distinct_float64_returns_are_not_merged():
    expected = [[1e7 + 0.25 * index, -index] for index in range(6)]
    env = FunctionEnv(lambda actions, rng: (1, expected[actions[0]], True, False), 6)
    assert_same_points(create_learner("PCN", env).learn(400).front().values, expected, 1e-6)


class RandomMaskEnv(gym.Env):
    """The observation is constant, and one action is masked at random on every step."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(3, start=5, dtype=np.int8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        self.masked_action = 5 + self.np_random.integers(3)
        return 0, {}

    def action_masks(self):
        return np.arange(5, 8) != self.masked_action

    def step(self, action):
        assert action != self.masked_action
        self.step_count += 1
        self.masked_action = 5 + self.np_random.integers(3)
        return 0, np.array([action - 5.0]), self.step_count == 2, False, {}


@pytest.mark.parametrize("name", LEARNER_NAMES)
def test_varying_masks_are_obeyed_and_priced(name, tmp_path):
    learner = create_learner(name, RandomMaskEnv()).learn(1_500)
    (policy,) = learner.front()
    evaluation = pg.evaluate(policy, RandomMaskEnv(), episodes=400)
    assert policy.is_stochastic
    assert policy.value == pytest.approx(evaluation.realized, abs=0.3)
    if name == "WAEPCN":
        learner.certify(policy, RandomMaskEnv(), episodes=50)
    learner.save(tmp_path / "learner.pg")
    arguments = {"abstraction": int} if name == "aggregated" else {}
    (loaded,) = pg.load(tmp_path / "learner.pg", **arguments).front()
    for index in range(3):
        mask = np.eye(3, dtype=np.int8)[index]
        assert loaded.start_episode().act(0, None, mask) == 5 + index
