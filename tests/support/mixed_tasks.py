"""Seeded environments that mix traits which break a Markov model, and a check of promises."""

import random
from bisect import bisect
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

import policygraph as pg

TRAITS = (
    "step_dependent_rewards",
    "step_dependent_transitions",
    "step_dependent_termination",
    "early_truncation",
    "hidden_state",
    "varying_masks",
    "several_starts",
    "rare_outcomes",
    "partial_exploration",
)
TRAIT_PROBABILITY = 0.25
ACTION_COUNT = 3
CORE_STATE_COUNT = 4
# With the trait `partial_exploration`, learning visits only a fraction of these states.
OUTER_STATE_COUNT = 1_000


class MixedEnv(gym.Env):
    """A random MDP with two objectives, modified by each of `traits`.

    It truncates at step `horizon`. `masked_action_count` counts the steps that disobeyed
    `info["action_mask"]`.
    """

    def __init__(self, task_seed, traits):
        rng = random.Random(f"dynamics {task_seed}")
        self.traits = frozenset(traits)
        self.horizon = rng.randint(4, 6)
        self.masked_action_count = 0
        self.action_space = gym.spaces.Discrete(ACTION_COUNT)
        self.observation_space = gym.spaces.Discrete(CORE_STATE_COUNT + OUTER_STATE_COUNT)
        self._rng = random.Random(0)
        self._switch_step = rng.randint(1, self.horizon - 2)
        self._truncating_action = rng.randrange(ACTION_COUNT)
        self._truncation_probability = rng.choice([0.05, 0.3, 1.0])
        self._truncation_reward = rng.choice([0.0, -3.0])
        self._rare_loss_action = rng.randrange(ACTION_COUNT)
        self._start_thresholds = [0.6, 0.9, 0.99] if "several_starts" in traits else []
        # Indexed by (variant, core state, action, outcome). Traits select variant 1.
        shape = (2, CORE_STATE_COUNT, ACTION_COUNT, 2)
        generator = np.random.default_rng(rng.getrandbits(32))
        self._targets = generator.integers(CORE_STATE_COUNT, size=shape).tolist()
        self._rewards = generator.uniform(-1, 2, (*shape, 2)).tolist()
        self._first_outcome_probabilities = generator.uniform(0.2, 0.8, shape[1:3]).tolist()
        self._outer_rewards = generator.uniform(-2, 0.5, (OUTER_STATE_COUNT, 2)).tolist()

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self._rng.seed(int(seed))
        self._state = bisect(self._start_thresholds, self._rng.random())
        self._step_index = 0
        self._has_key = False
        return self._state, self._sample_info()

    def step(self, action):
        traits = self.traits
        rng = self._rng
        self.masked_action_count += action == self._masked_action
        state = self._state % CORE_STATE_COUNT
        is_late = self._step_index >= self._switch_step
        outcome = rng.random() >= self._first_outcome_probabilities[state][action]

        reward_variant = is_late and "step_dependent_rewards" in traits
        reward = np.array(self._rewards[reward_variant][state][action][outcome])
        if self._state >= CORE_STATE_COUNT:
            reward += self._outer_rewards[self._state - CORE_STATE_COUNT]
        if "hidden_state" in traits:
            # Action 0 buys a key that is not observed, and action 1 exchanges it for a reward.
            if action == 0:
                reward[1] -= 1
                self._has_key = True
            elif action == 1 and self._has_key:
                reward[0] += 4
                self._has_key = False
        if "rare_outcomes" in traits and action == self._rare_loss_action:
            reward += -20 if rng.random() < 0.02 else 0.4

        transition_variant = is_late and "step_dependent_transitions" in traits
        self._state = self._targets[transition_variant][state][action][outcome]
        if "partial_exploration" in traits and rng.random() < 0.05 * (1 + action):
            self._state = CORE_STATE_COUNT + rng.randrange(OUTER_STATE_COUNT)

        can_terminate = is_late and "step_dependent_termination" in traits and action != 0
        terminated = can_terminate and rng.random() < 0.5
        self._step_index += 1
        truncated = self._step_index == self.horizon
        can_truncate = "early_truncation" in traits and action == self._truncating_action
        if can_truncate and state % 2 == 0 and rng.random() < self._truncation_probability:
            truncated = True
            reward += self._truncation_reward
        return self._state, reward, terminated, truncated, self._sample_info()

    def _sample_info(self):
        """Draw the masked action, if any, independently of the observation."""
        self._masked_action = None
        if "varying_masks" not in self.traits:
            return {}
        mask = np.ones(ACTION_COUNT, np.int8)
        if self._rng.random() < 0.4:
            self._masked_action = self._rng.randrange(ACTION_COUNT)
            mask[self._masked_action] = 0
        return {"action_mask": mask}


@dataclass(frozen=True)
class MixedRun:
    """The result of `check_mixed_task`. Arrays have shape (checked policies, objectives)."""

    seed: int
    traits: tuple[str, ...]
    learner_name: str
    promised: np.ndarray
    realized: np.ndarray
    is_broken: np.ndarray
    masked_action_count: int

    def describe(self):
        return (
            f"seed {self.seed}, {self.learner_name}, {'+'.join(self.traits)}: "
            f"{self.masked_action_count} masked actions; broken promises "
            f"{self.promised[self.is_broken].round(2)} earned "
            f"{self.realized[self.is_broken].round(2)}"
        )


def select_traits(seed):
    """Return one trait that cycles with `seed`, and each other with `TRAIT_PROBABILITY`."""
    rng = random.Random(f"traits {seed}")
    required_trait = TRAITS[seed % len(TRAITS)]
    return tuple(
        trait for trait in TRAITS if rng.random() < TRAIT_PROBABILITY or trait == required_trait
    )


def make_mixed_env(seed):
    """Return the environment of `seed`. Half of them declare their time limit."""
    env = MixedEnv(seed, select_traits(seed))
    return gym.wrappers.TimeLimit(env, env.horizon) if seed // 2 % 2 else env


def sample_episode_return(policy, env):
    observation, info = env.reset()
    controller = policy.start_episode()
    episode_return = 0.0
    reward = None
    is_done = False
    while not is_done:
        action = controller.act(observation, reward, info.get("action_mask"))
        observation, reward, terminated, truncated, info = env.step(action)
        episode_return = episode_return + reward
        is_done = terminated or truncated
    return episode_return


def check_mixed_task(seed, *, steps=3_000, episode_count=400):
    """Learn the task of `seed`, and run the first, middle and last policies of its front.

    A promise is broken if the mean return falls short by more than three standard errors plus the
    larger of 1% of the objective's scale and `value - interval.low`.
    """
    env = make_mixed_env(seed)
    learner_class = pg.StationaryLearner if seed % 2 else pg.NonStationaryLearner
    front = learner_class(env, seed=seed).learn(steps).front()
    assert front, f"The front of seed {seed} is empty: {front.notes()}"
    policies = [front[index] for index in sorted({0, len(front) // 2, len(front) - 1})]
    env.reset(seed=10**9 + seed)
    returns = np.array(
        [[sample_episode_return(policy, env) for _ in range(episode_count)] for policy in policies]
    )
    promised = np.array([policy.value for policy in policies])
    interval_margins = promised - [policy.interval.low for policy in policies]
    margins = np.maximum(interval_margins, 0.01 * abs(front.values).max(axis=0))
    standard_errors = returns.std(axis=1, ddof=1) / np.sqrt(episode_count)
    realized = returns.mean(axis=1)
    return MixedRun(
        seed=seed,
        traits=select_traits(seed),
        learner_name=learner_class.__name__,
        promised=promised,
        realized=realized,
        is_broken=promised - realized > 3 * standard_errors + margins + 1e-9,
        masked_action_count=int(env.unwrapped.masked_action_count),
    )
