"""Training a morl-baselines agent until a condition holds, and running its policies."""

import contextlib
import io
import sys
import time
from collections import defaultdict

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np

from benchmarks.measurement import compute_hypervolume, measure_cpu_time

# With this step budget, an agent never stops for its own evaluations and files.
UNLIMITED_STEPS = 10**12
EVALUATION_TIMEOUT_SECONDS = 15


class StopTraining(BaseException):
    """Ends an agent's training loop from inside its environment."""


class StepMonitor:
    """Patches `env.step` to call `should_stop()` every `check_interval` steps.

    Attributes:
        step_count: The steps taken so far.
        check_seconds: The CPU seconds of each call of `should_stop`.
    """

    def __init__(self, env, should_stop, check_interval):
        self.step_count = 0
        self.check_seconds = []
        self._should_stop = should_stop
        self._check_interval = check_interval
        self._step_env = env.step
        env.step = self._step

    def _step(self, action):
        if self.step_count and self.step_count % self._check_interval == 0:
            seconds, is_done = measure_cpu_time(self._should_stop)
            self.check_seconds.append(seconds)
            if is_done:
                raise StopTraining
        self.step_count += 1
        return self._step_env(action)


class ReturnRecorder(gym.Wrapper):
    """Sums the rewards of an episode that an agent's own code runs."""

    def measure_return(self, run_episode):
        run_episode()
        return self.episode_return

    def reset(self, **kwargs):
        self.episode_return = 0
        return super().reset(**kwargs)

    def step(self, action):
        result = super().step(action)
        self.episode_return = self.episode_return + np.asarray(result[1], float)
        return result


def train_agent(agent, eval_env, steps, **kwargs):
    """Call `agent.train` once, with its output suppressed, until it returns or is stopped."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(StopTraining):
        agent.train(total_timesteps=steps, eval_env=eval_env, **kwargs)


def make_flat_env(env_id, env_kwargs):
    """Make an environment and flatten `Dict` observations, which no peer supports."""
    env = mo_gym.make(env_id, **env_kwargs)
    if isinstance(env.observation_space, gym.spaces.Dict):
        return gym.wrappers.FlattenObservation(env)
    return env


def estimate_mean_returns(episode_runners, eval_env, episode_count):
    """Run the policies round-robin in random order, until `episode_count` or the timeout."""
    deadline = time.process_time() + EVALUATION_TIMEOUT_SECONDS
    returns_by_policy = defaultdict(list)
    order = np.random.default_rng(0).permutation(len(episode_runners))
    for index in np.tile(order, episode_count):
        returns_by_policy[index].append(eval_env.measure_return(episode_runners[index]))
        if time.process_time() > deadline:
            break
    return [np.mean(returns, axis=0) for returns in returns_by_policy.values()]


def measure_realized_hypervolume(
    create_trainer, *, env_id, env_kwargs, reference_point, cpu_seconds, episode_count
):
    """Return a peer's realized hypervolume after `cpu_seconds` of training, or None if it fails.

    Args:
        create_trainer: Called with `(env, eval_env, reference_point)`. Returns a function that
            trains the agent, and one that lists, for each policy, a function that runs an episode.
        env_id: An MO-Gymnasium id.
        env_kwargs: The environment's arguments.
        reference_point: The hypervolume's reference point.
        cpu_seconds: The training budget.
        episode_count: The episodes over which each policy's return is averaged.
    """
    env = make_flat_env(env_id, env_kwargs)
    env.reset(seed=0)
    env.action_space.seed(0)
    eval_env = ReturnRecorder(make_flat_env(env_id, env_kwargs))
    eval_env.reset(seed=1)
    try:
        train, list_episode_runners = create_trainer(env, eval_env, reference_point)
        deadline = time.process_time() + cpu_seconds
        StepMonitor(env, lambda: time.process_time() > deadline, check_interval=10)
        train()
        mean_returns = estimate_mean_returns(list_episode_runners(), eval_env, episode_count)
    except Exception as error:
        print(f"{create_trainer.__module__} fails on {env_id}: {error!r:.100}", file=sys.stderr)
        return None
    return compute_hypervolume(mean_returns, reference_point)
