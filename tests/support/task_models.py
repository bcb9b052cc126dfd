"""A stochastic task as two separate objects: a sampling environment and an exact model."""

import random
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import gymnasium as gym
import numpy as np

# A gain is approximated by a discounted value, with a relative error of about 1e-6 times the
# mixing time. This also holds for policies with several recurrent classes.
GAIN_DISCOUNT = 1 - 1e-6


class SampledEnv(gym.Env):
    """Samples the outcomes that `compile_samplers` prepared. `state` is the index in the model.

    Args:
        samplers: The result of `compile_samplers`.
        observations: The observation of each state.
        observation_space: The space of `observations`.
        start_probabilities: Shape (states,).
        truncation_step: The episode length at which it truncates, without declaring a time limit.
        reward_noise: The standard deviation of Gaussian noise on each reward component.
    """

    def __init__(
        self,
        samplers,
        *,
        observations,
        observation_space,
        start_probabilities,
        truncation_step,
        reward_noise,
    ):
        self.observation_space = observation_space
        self.action_space = gym.spaces.Discrete(len(samplers[0]))
        self._samplers = samplers
        self._observations = observations
        self._start_thresholds = list(accumulate(start_probabilities.tolist()))[:-1]
        self._truncation_step = truncation_step
        self._reward_noise = reward_noise
        self._rng = random.Random(0)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self._rng.seed(int(seed))
        self.state = bisect(self._start_thresholds, self._rng.random())
        self._step_index = 0
        return self._observations[self.state], {}

    def step(self, action):
        thresholds, outcomes = self._samplers[self.state][action]
        self.state, reward, terminated = outcomes[bisect(thresholds, self._rng.random())]
        if self._reward_noise:
            reward = [self._rng.gauss(mean, self._reward_noise) for mean in reward]
        self._step_index += 1
        truncated = self._step_index == self._truncation_step
        return self._observations[self.state], np.array(reward), terminated, truncated, {}


@dataclass(frozen=True)
class ExactModel:
    """The true MDP of a task.

    Attributes:
        transitions: Shape (states, actions, states). The mass missing from a row terminates.
        rewards: The expected rewards, with shape (states, actions, objectives).
        start_probabilities: Shape (states,).
        horizon: The maximum episode length, or None.
        gamma: The discount factor.
        continuing: Whether values are gains. A continuing model has no terminating outcome.
    """

    transitions: np.ndarray
    rewards: np.ndarray
    start_probabilities: np.ndarray
    horizon: int | None
    gamma: float
    continuing: bool

    @property
    def discount(self):
        return GAIN_DISCOUNT if self.continuing else self.gamma

    def compute_q_values(self, next_values):
        """Return shape (states, actions, objectives), from shape (states, objectives)."""
        flat_transitions = self.transitions.reshape(-1, len(next_values))
        expected_values = (flat_transitions @ next_values).reshape(self.rewards.shape)
        return self.rewards + self.discount * expected_values

    def evaluate_stationary_policy(self, action_probabilities):
        """Return the state values of a policy of shape (states, actions), ignoring `horizon`."""
        chain = np.einsum("sa,sat->st", action_probabilities, self.transitions)
        rewards = np.einsum("sa,sak->sk", action_probabilities, self.rewards)
        return np.linalg.solve(np.eye(len(chain)) - self.discount * chain, rewards)

    def compute_optimal_value(self, weights):
        """Return the vector value of a policy that maximizes the weighted sum."""
        state_count, action_count, objective_count = self.rewards.shape
        states = np.arange(state_count)
        values = np.zeros((state_count, objective_count))
        if self.horizon:
            for _ in range(self.horizon):
                q_values = self.compute_q_values(values)
                values = q_values[states, (q_values @ weights).argmax(axis=1)]
            return self.start_probabilities @ values
        actions = np.zeros(state_count, int)
        while True:
            values = self.evaluate_stationary_policy(np.eye(action_count)[actions])
            scores = self.compute_q_values(values) @ weights
            can_improve = scores.max(axis=1) > scores[states, actions] + 1e-7
            if not can_improve.any():
                scale = 1 - GAIN_DISCOUNT if self.continuing else 1
                return scale * self.start_probabilities @ values
            actions = np.where(can_improve, scores.argmax(axis=1), actions)


@dataclass(frozen=True)
class StochasticTask:
    """An environment factory for the learner, and the model that only the checks may read."""

    make_env: Callable[[], gym.Env]
    model: ExactModel

    @property
    def learner_arguments(self):
        return {"gamma": self.model.gamma, "continuing": self.model.continuing}


def compile_samplers(table):
    """Return (cumulative probabilities, outcomes) for each state and action of `table`."""
    return [
        [
            (list(accumulate(row[0] for row in outcomes))[:-1], [row[1:] for row in outcomes])
            for outcomes in outcomes_by_action
        ]
        for outcomes_by_action in table
    ]


def build_task(
    list_outcomes,
    *,
    states,
    action_count,
    start_distribution,
    horizon=None,
    gamma=1.0,
    continuing=False,
    reward_noise=0.0,
    declares_time_limit=True,
):
    """Return the `StochasticTask` with the given dynamics.

    Args:
        list_outcomes: Maps a state and an action to (probability, next state, reward, terminated)
            tuples.
        states: `range(n)`, observed as `Discrete`, or tuples, observed as `MultiDiscrete`.
        action_count: The size of the `Discrete` action space.
        start_distribution: Maps states to probabilities.
        horizon: The time limit.
        gamma: The discount factor.
        continuing: Whether values are gains.
        reward_noise: The standard deviation of Gaussian noise on each reward component.
        declares_time_limit: Whether a `TimeLimit` wrapper applies `horizon`, or the environment.
    """
    index_by_state = {state: index for index, state in enumerate(states)}
    table = [
        [
            [
                (float(probability), index_by_state[target], tuple(map(float, reward)), terminated)
                for probability, target, reward, terminated in list_outcomes(state, action)
                if probability > 0
            ]
            for action in range(action_count)
        ]
        for state in states
    ]
    transitions = np.zeros((len(states), action_count, len(states)))
    rewards = np.zeros((len(states), action_count, len(table[0][0][0][2])))
    for state, action in np.ndindex(rewards.shape[:2]):
        probabilities, targets, outcome_rewards, terminated = map(
            np.array, zip(*table[state][action], strict=True)
        )
        assert abs(probabilities.sum() - 1) < 1e-9, (state, action)
        rewards[state, action] = probabilities @ outcome_rewards
        np.add.at(transitions[state, action], targets[~terminated], probabilities[~terminated])
    start_probabilities = np.array([start_distribution.get(state, 0.0) for state in states])

    if isinstance(states, range):
        observations = list(states)
        observation_space = gym.spaces.Discrete(len(states))
    else:
        observations = [np.array(state) for state in states]
        observation_space = gym.spaces.MultiDiscrete(np.max(states, axis=0) + 1)
    make_base_env = partial(
        SampledEnv,
        compile_samplers(table),
        observations=observations,
        observation_space=observation_space,
        start_probabilities=start_probabilities,
        truncation_step=None if declares_time_limit else horizon,
        reward_noise=reward_noise,
    )

    def make_env():
        env = make_base_env()
        return gym.wrappers.TimeLimit(env, horizon) if horizon and declares_time_limit else env

    model = ExactModel(transitions, rewards, start_probabilities, horizon, gamma, continuing)
    return StochasticTask(make_env, model)
