"""A policy earns its value on tasks that violate the assumptions of a Markov model."""

import gymnasium as gym
import numpy as np
import pytest

import policygraph as pg
from tests.support import storm
from tests.support.environments import TableEnv
from tests.support.learners import TABULAR_LEARNERS
from tests.support.mdps import make_deterministic_mdp, make_random_mdp
from tests.support.rollouts import sample_returns


class StepDependentEnv(gym.Env):
    """One observation. `get_outcome(step, action, rng)` returns the reward and `terminated`."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, get_outcome, time_limit=None):
        self._get_outcome = get_outcome
        self._time_limit = time_limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._step = 0
        return 0, {}

    def step(self, action):
        reward, terminated = self._get_outcome(self._step, action, self.np_random)
        self._step += 1
        return 0, np.array(reward, float), terminated, self._step == self._time_limit, {}


class KeyEnv(gym.Env):
    """Action 0 takes a key for (0, -1), and action 1 takes (0, 1). The key later pays (10, 0).

    The observation is the position, and does not show the key.
    """

    action_space = gym.spaces.Discrete(2)

    def __init__(self, corridor_length, door_probability=1.0):
        self.observation_space = gym.spaces.Discrete(corridor_length + 3)
        self._door = corridor_length + 1
        self._door_probability = door_probability

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._position = 0
        return 0, {}

    def step(self, action):
        reward = [0.0, 0.0]
        if self._position == 0:
            self._has_key = action == 0
            reward = [1.0, -1.0] if self._has_key else [0.0, 1.0]
        elif self._position == self._door and self._has_key:
            reward[0] = 10.0 * (self.np_random.random() < self._door_probability)
        self._position += 1
        return self._position, np.array(reward), self._position > self._door, False, {}


def record_log(env, episode_count):
    rng = np.random.default_rng(0)
    rows = []
    for episode in range(episode_count):
        observation, _ = env.reset(seed=episode)
        is_done = False
        while not is_done:
            action = int(rng.integers(env.action_space.n))
            next_observation, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation, action, reward, next_observation, terminated, truncated))
            observation = next_observation
            is_done = terminated or truncated
    return rows


def make_lottery(ticket_count):
    return TableEnv(make_deterministic_mdp({0: [(1, (0,), True)] * ticket_count}), noise=10.0)


def sell_early(step, action, rng):
    return ((10 if step < 2 else 0) * action, -action), False


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_step_dependent_reward_is_exact(learner_class):
    env = StepDependentEnv(sell_early, time_limit=10)
    front = learner_class(env, seed=0).learn(3_000).front()
    assert front.values.tolist() == [[0, 0], [10, -1], [20, -2]]
    for policy in front:
        assert sample_returns(policy, env, 2).tolist() == [policy.value.tolist()] * 2
    assert "step index" in " ".join(front.notes())


def test_periodic_reward_is_exact():
    env = StepDependentEnv(lambda step, action, rng: ((action * (step % 2), -action), False), 8)
    front = pg.NonStationaryLearner(env, seed=0).learn(5_000).front()
    assert front.values.tolist() == [[count, -count] for count in range(5)]


@pytest.mark.parametrize("max_length", [None, 10])
def test_termination_at_fixed_step_is_horizon(max_length):
    env = StepDependentEnv(lambda step, action, rng: ((action, -action), step == 9))
    front = pg.NonStationaryLearner(env, max_length=max_length, seed=0).learn(2_000).front()
    assert front.values.tolist() == [[count, -count] for count in range(11)]


def test_step_dependent_termination_without_horizon():
    env = StepDependentEnv(
        lambda step, action, rng: ((action, -action), step >= 5 and rng.random() < 0.5)
    )
    policy = pg.NonStationaryLearner(env, seed=0).learn(10_000).front()[-1]
    # Five sure steps, and then a geometric number with mean 2.
    assert policy.value == pytest.approx([7, -7], abs=0.25)
    assert sample_returns(policy, env, 500).mean(axis=0) == pytest.approx([7, -7], abs=0.25)


def test_step_dependent_model_survives_saving(tmp_path):
    env = StepDependentEnv(sell_early, time_limit=10)
    learner = pg.NonStationaryLearner(env, seed=0).learn(3_000)
    learner.save(tmp_path / "learner.pg")
    loaded = pg.load(tmp_path / "learner.pg")
    loaded.graph.validate()
    assert (0, 1) in loaded.graph
    assert sample_returns(loaded.front()[-1], env, 1).tolist() == [[20, -2]]
    assert loaded.front(state=0).values.tolist() == learner.front().values.tolist()


def test_log_with_terminated_last_step_has_that_horizon():
    env = StepDependentEnv(lambda step, action, rng: ((action + rng.normal(), -action), step == 19))
    policy = pg.NonStationaryLearner(None).observe_all(record_log(env, 200)).front()[-1]
    assert policy.horizon == 20
    assert policy.value == pytest.approx([20, -20], abs=2.5)


@pytest.mark.parametrize("corridor_length", [0, 3])
@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_hidden_state_gives_measured_values(learner_class, corridor_length):
    front = learner_class(KeyEnv(corridor_length), seed=0).learn(3_000).front()
    assert front.values.tolist() == [[0, 1], [11, -1]]
    assert front.meaning == "measured return"
    assert "hidden state" in " ".join(front.notes())
    assert front.convex_gap == front.tolerance == 1
    assert all(policy.runs >= 30 for policy in front)
    assert front[-1].model_value[0] < 11


def test_measured_values_survive_saving_and_further_learning(tmp_path):
    env = KeyEnv(3, door_probability=0.5)
    learner = pg.NonStationaryLearner(env, seed=0).learn(3_000)
    learner.save(tmp_path / "learner.pg")
    loaded = pg.load(tmp_path / "learner.pg", env)
    assert loaded.front().to_dict() == learner.front().to_dict()
    for step_count in (50, 500, 5_000):
        front = loaded.learn(step_count).front()
        assert front.values == pytest.approx(np.array([[0, 1], [6, -1]]), abs=1.5)


def test_contradicted_model_rejects_other_starts_and_export():
    learner = pg.NonStationaryLearner(KeyEnv(0), seed=0).learn(2_000)
    with pytest.raises(pg.InputError, match="contradict"):
        learner.front(state=1)
    with pytest.raises(pg.InputError, match="measured"):
        learner.front()[0].to_drn()


@pytest.mark.parametrize("corridor_length", [0, 3])
def test_hidden_state_in_log_gives_measured_values(corridor_length):
    front = (
        pg.NonStationaryLearner(None).observe_all(record_log(KeyEnv(corridor_length), 600)).front()
    )
    assert front.values.tolist() == [[0, 1], [11, -1]]


def test_best_of_many_equal_actions_is_not_overpromised():
    policies = [
        pg.NonStationaryLearner(make_lottery(20), seed=seed).learn(400).front()[-1]
        for seed in range(60)
    ]
    values = np.array([policy.value[0] for policy in policies])
    assert np.mean([policy.model_value[0] for policy in policies]) > 2
    assert abs(values.mean()) < 3.5 * values.std() / np.sqrt(len(values))


@pytest.mark.parametrize("seed", range(3))
def test_partial_exploration_gives_measured_values(seed):
    mdp = make_random_mdp(
        seed, 3_000, 3, max_outcome_count=3, termination_probability=0, reward_signs="positive"
    )
    env = TableEnv(mdp)
    front = pg.NonStationaryLearner(env, max_length=15, seed=seed).learn(6_000).front()
    policy = front[-1]
    returns = sample_returns(policy, env, 300, max_steps=15)
    standard_error = returns.std(axis=0) / np.sqrt(len(returns))
    half_width = policy.value - policy.interval.low
    assert (abs(returns.mean(axis=0) - policy.value) <= 2 * half_width + 3 * standard_error).all()


def test_rare_start_state_is_not_dropped():
    learner = pg.NonStationaryLearner(None)
    for _ in range(99):
        learner.observe("usual", "go", (1, 0), "end", True)
    learner.observe("rare", "go", (-100, 0), "unexplored", False, True)
    (policy,) = learner.front()
    assert policy.value[0] <= 0.99 - 1


def test_policy_takes_fallback_action_in_unseen_state():
    env = TableEnv(make_deterministic_mdp({0: [(1, (0, 1), True), (1, (1, 0), True)]}), noise=1.0)
    policy = pg.NonStationaryLearner(env, seed=0).learn(200).front()[0]
    assert policy.act(77) == policy.fallback_action
    assert policy.fallback_count == 1


@pytest.mark.parametrize(
    ("arguments", "formula"),
    [({"max_length": 5}, 'F "end"'), ({"gamma": 0.8}, 'F "end"'), ({"continuing": True}, "LRA")],
)
def test_exported_chain_has_the_held_out_value(arguments, formula, tmp_path):
    mdp = make_random_mdp(3, 5, 3, max_outcome_count=3, termination_probability=0)
    front = (
        pg.NonStationaryLearner(TableEnv(mdp, noise=1.0), seed=0, **arguments).learn(2_000).front()
    )
    policy = front[len(front) // 2]
    assert (policy.value != policy.model_value).all()
    policy.to_drn(tmp_path / "policy.drn")
    chain = storm.read_model(tmp_path / "policy.drn")
    gain, cost = (
        storm.check_formula(chain, f'R{{"r0_{name}"}}=? [{formula}]') for name in ("gain", "cost")
    )
    assert gain - cost == pytest.approx(policy.value[0], abs=1e-4)


def test_paper_settings_promise_model_values():
    env = make_lottery(5)
    learner = pg.NonStationaryLearner(env, settings=pg.Settings.paper(), seed=0).learn(400)
    for policy in learner.front():
        assert policy.value.tolist() == policy.model_value.tolist()


def test_reading_fronts_does_not_change_learning():
    env = TableEnv(make_random_mdp(1, 4, max_outcome_count=2), noise=0.5)
    fronts = [
        pg.NonStationaryLearner(env, max_length=4, seed=0).learn(2_000, callback, every=300).front()
        for callback in (None, lambda learner: learner.front() and None)
    ]
    assert fronts[0].values.tolist() == fronts[1].values.tolist()


class WearEnv(gym.Env):
    """Rest, partial load, full load or repair. Full load heats, and any work may add wear."""

    observation_space = gym.spaces.MultiDiscrete([10, 3])
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state = np.zeros(2, int)
        return self._state, {}

    def step(self, action):
        wear, heat = self._state
        output = [0, 6, 12, 0][action] * (1 - wear / 14) * (1 - heat / 10)
        is_shock = action > 0 and self.np_random.random() < 0.3
        wear = 0 if action == 3 else wear + (action == 2) + is_shock
        self._state = np.clip([wear, heat + (1 if action == 2 else -1)], 0, [9, 2])
        return self._state, np.array([output, -[0, 1, 4, 9][action]]), False, False, {}


def test_short_run_does_not_overpromise_between_the_extreme_policies():
    env = gym.wrappers.TimeLimit(WearEnv(), 12)
    overpromises = []
    for seed in range(8):
        front = pg.NonStationaryLearner(env, seed=seed).learn(1_000).front()
        policy = front.select(at_least=[None, -14])
        overpromises.append(policy.value[0] - np.mean(sample_returns(policy, env, 50), axis=0)[0])
    assert np.mean(overpromises) < 2
