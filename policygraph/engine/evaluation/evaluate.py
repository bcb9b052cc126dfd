"""Running policies in an environment, to compare realized with promised values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

from policygraph.engine.evaluation.episodes import EpisodeResult, iterate_episodes
from policygraph.engine.evaluation.report import Evaluation, Evaluations
from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.estimate import Interval, ValueKind
from policygraph.envs.api import reject_old_api, validate_env
from policygraph.envs.vector import AnyEnv, wrap_vector_env
from policygraph.errors import InputError, UnknownStateError
from policygraph.utils.arrays import FloatArray
from policygraph.utils.validation import require_integer


@dataclass(frozen=True)
class EvaluationConfig:
    """The defaults of `evaluate`.

    Attributes:
        min_episodes: The fewest episodes. Empirical: enough to notice that returns vary.
        max_episodes: The most episodes on a stochastic task. Empirical: about a second.
        step_budget: The steps after which no further episode starts. Empirical, as above.
        continuing_steps: The length of one run of a continuing policy. Empirical.
        continuing_episodes: The runs of a continuing policy whose gain differs between runs.
        max_episode_steps: The limit on an episode that has no horizon.
        discount_cutoff: An episode is cut when its remaining discounted weight is below this.
        standard_error_count: The standard errors that count as sampling error (three-sigma rule).
        stochastic_rtol: The further shortfall that is tolerated on a stochastic task, as a fraction
            of the objective's scale. It is the project's bound on the mean overpromise.
        rounding_rtol: The relative rounding error of a sum of float32 rewards.
    """

    min_episodes: int = 10
    max_episodes: int = 2_000
    step_budget: int = 20_000
    continuing_steps: int = 10_000
    continuing_episodes: int = 100
    max_episode_steps: int = 100_000
    discount_cutoff: float = 1e-9
    standard_error_count: float = 3.0
    stochastic_rtol: float = 0.01
    rounding_rtol: float = 1e-6


_CONFIG = EvaluationConfig()


@overload
def evaluate(
    policy: Policy,
    env: AnyEnv,
    episodes: int | None = ...,
    *,
    steps: int | None = ...,
    seed: int | None = ...,
) -> Evaluation: ...
@overload
def evaluate(
    policy: Sequence[Policy],
    env: AnyEnv,
    episodes: int | None = ...,
    *,
    steps: int | None = ...,
    seed: int | None = ...,
) -> Evaluations: ...
def evaluate(
    policy: Policy | Sequence[Policy],
    env: AnyEnv,
    episodes: int | None = None,
    *,
    steps: int | None = None,
    seed: int | None = 0,
) -> Evaluation | Evaluations:
    """Run a policy, or each policy of a front, and compare its mean return with its promise.

    Args:
        policy: A policy or a sequence of policies.
        env: The environment or vector environment. For a continuing policy, termination teleports
            to the start.
        episodes: The number of episodes. By default 10; on a stochastic task, more until they have
            taken 20,000 steps or number 2,000. A continuing policy of a deterministic task runs
            once.
        steps: The steps of one episode: by default the horizon, or 10,000 if continuing.
        seed: Seeds the first reset.

    Raises:
        InputError: An argument is invalid, or the observations, actions or rewards of `env` do not
            match the policy's.
        UnknownStateError: The task was deterministic, and every episode reached an unknown state.

    Example:
        >>> import mo_gymnasium as mo_gym, policygraph as pg
        >>> env = mo_gym.make("deep-sea-treasure-concave-v0")
        >>> policy = pg.NonStationaryLearner(env, seed=0).learn(500).front()[-1]
        >>> pg.evaluate(policy, env).realized
        array([124., -19.])
    """
    env = wrap_vector_env(env)
    if isinstance(policy, Sequence):
        return Evaluations(evaluate(item, env, episodes, steps=steps, seed=seed) for item in policy)
    if not isinstance(policy, Policy):
        raise InputError(f"policy must be a policy or a front, got {policy!r}.")
    validate_env(env)
    step_limit = _resolve_step_limit(policy, steps)
    if episodes is not None:
        episodes = require_integer("episodes", episodes, minimum=1)
    if seed is not None:
        seed = require_integer("seed", seed, minimum=0)
        policy.seed(seed)
    episode_results = iterate_episodes(policy, env, step_limit, seed)
    results: list[EpisodeResult] = []
    step_count = 0
    while len(results) < episodes if episodes else _needs_episode(policy, results, step_count):
        try:
            results.append(next(episode_results))
        except Exception as error:
            if not results:
                reject_old_api(env, error)
            raise
        step_count += results[-1].step_count
    episode_results.close()
    if not policy.is_stochastic and all(result.has_unknown_state for result in results):
        raise UnknownStateError(
            "Every episode reached a state that the policy had never seen. Check that env is the "
            "environment that was learned, with the same arguments, or learn for more steps."
        )
    return _summarize_episodes(policy, results, step_limit)


def _resolve_step_limit(policy: Policy, steps: int | None) -> int:
    if steps is not None:
        steps = require_integer("steps", steps, minimum=1)
        return min(steps, policy.horizon or steps)
    if policy.continuing:
        return _CONFIG.continuing_steps
    step_limit = policy.horizon or _CONFIG.max_episode_steps
    if policy.gamma < 1:
        cutoff = math.log(_CONFIG.discount_cutoff * (1 - policy.gamma), policy.gamma)
        return min(step_limit, math.ceil(cutoff))
    return step_limit


def _needs_episode(policy: Policy, results: list[EpisodeResult], step_count: int) -> bool:
    if policy.continuing and not policy.is_stochastic:
        return not results
    if len(results) < _CONFIG.min_episodes:
        return True
    if policy.continuing:
        return policy.mean_over_runs and len(results) < _CONFIG.continuing_episodes
    first_returns = [result.episode_return for result in results[: _CONFIG.min_episodes]]
    if not policy.is_stochastic and not np.ptp(first_returns, axis=0).any():
        return False
    return step_count < _CONFIG.step_budget and len(results) < _CONFIG.max_episodes


def _summarize_episodes(
    policy: Policy, results: list[EpisodeResult], step_limit: int
) -> Evaluation:
    returns = np.array([result.episode_return for result in results])
    max_abs_reward = np.max([result.max_abs_reward for result in results], axis=0)
    promised = policy.value
    interval = Interval(promised, promised)
    model_variance: FloatArray = np.zeros(len(promised))
    if policy.is_stochastic:
        interval = policy.interval
        model_variance = policy.compute_return_variance()
    value_scale = policy.value_scale
    tolerance = np.zeros(len(promised))
    if policy.continuing:
        # A trajectory's value is a total over `length` steps, and a gain is per step already.
        divisor = 1.0 if policy.value_kind == ValueKind.GAIN else policy.length
        returns /= step_limit
        promised = policy.rate
        interval = Interval(interval.low / divisor, interval.high / divisor)
        value_scale = value_scale / divisor
        model_variance = model_variance / divisor / step_limit
        tolerance += 2 * max_abs_reward * policy.count_transient_steps(step_limit) / step_limit
    tolerance += _CONFIG.rounding_rtol * np.maximum(max_abs_reward, abs(promised))

    variance = np.where(model_variance > 0, model_variance, np.nan)
    if len(results) > 1:
        is_constant = returns.std(axis=0) <= 1e-12 * abs(returns).max(axis=0)
        variance = np.maximum(np.where(is_constant, 0, returns.var(axis=0, ddof=1)), model_variance)
    standard_error = np.sqrt(variance / len(results))
    tolerance += _CONFIG.standard_error_count * np.nan_to_num(standard_error)
    bias_tolerance = _CONFIG.stochastic_rtol * value_scale if policy.is_stochastic else 0.0
    return Evaluation(
        objectives=policy.objectives,
        promised=promised,
        interval=interval,
        realized=returns.mean(axis=0),
        standard_error=standard_error,
        kept_tolerance=tolerance + bias_tolerance,
        broken_tolerance=tolerance + np.maximum(promised - interval.low, bias_tolerance),
        episodes=len(results),
        steps=sum(result.step_count for result in results),
        unseen_outcomes=sum(result.unseen_outcomes for result in results),
        unknown_state_episodes=sum(result.has_unknown_state for result in results),
    )
