"""Computing a `Certificate` from new episodes.

The steps of an episode depend on each other, so each sample is a whole episode.
"""

import contextlib
import math
from collections import Counter
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.estimate import Interval
from policygraph.envs.api import validate_env
from policygraph.envs.spaces import Env
from policygraph.envs.vector import EnvironmentCopies, wrap_vector_env
from policygraph.errors import InputError
from policygraph.graphs.operations import NO_NODE
from policygraph.learners.deep.common import networks
from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.common.rollouts import EpisodeRequest, EpisodeRunner
from policygraph.learners.deep.pcn.commands import (
    compute_remaining_commands,
    compute_tolerance,
    is_fulfilled,
)
from policygraph.learners.deep.pcn.policy import CommandedPolicy
from policygraph.learners.deep.wae.augmented_mdp import LABELS
from policygraph.learners.deep.wae.certificate import Bound, Certificate, Loss
from policygraph.learners.deep.wae.config import CERTIFICATION_CONFIG
from policygraph.learners.deep.wae.encoder import LatentEncoder
from policygraph.learners.deep.wae.latent_mdp import LatentChain, make_node_keys
from policygraph.learners.deep.wae.replay_buffer import ReplayBuffer
from policygraph.mdp.rewards import RewardValidator
from policygraph.utils.arrays import FloatArray, IntArray, sum_by_group
from policygraph.utils.validation import create_rng, require_integer

# The one-sided statements that share the failure probability: 2 for the length, 2 local losses and
# 3 for the goal, and then 3 for each objective's value.
_COMMON_STATEMENT_COUNT = 7
_STATEMENTS_PER_OBJECTIVE = 3


def bound_mean(
    sample_mean: float, maximum: float, sample_size: int, failure_probability: float
) -> float:
    """Return an upper confidence bound on the mean of independent variables in [0, `maximum`].

    This is the inequality of Hoeffding (1963) in its relative-entropy form, which is never looser
    than the usual one and is much tighter near 0.

    Example:
        >>> round(bound_mean(0.0, 1.0, 1_000, 0.05), 4)
        0.003
    """
    if maximum <= 0:
        return 0.0
    observed = min(max(sample_mean / maximum, 0.0), 1.0)
    almost_one = 1 - 1e-15

    def compute_excess(mean: float) -> float:
        divergence = special.rel_entr(observed, mean) + special.rel_entr(1 - observed, 1 - mean)
        return float(sample_size * divergence + math.log(failure_probability))

    if observed >= almost_one or compute_excess(almost_one) <= 0:
        return maximum
    return maximum * float(optimize.brentq(compute_excess, observed, almost_one))


@dataclass(frozen=True)
class _Sample:
    """Confidence bounds on the mean of a quantity that is given for each distinct episode."""

    weights: FloatArray
    size: int
    failure_probability: float

    def bound_above(self, values: FloatArray, maximum: float) -> float:
        mean = float(self.weights @ np.minimum(values, maximum))
        return bound_mean(mean, maximum, self.size, self.failure_probability)

    def bound_both(self, values: FloatArray, low: float, high: float) -> tuple[float, float]:
        lower = high - self.bound_above(high - values, high - low)
        upper = low + self.bound_above(values - low, high - low)
        return lower, upper


class _EpisodeErrors(NamedTuple):
    """For each distinct episode, its comparison with the latent chain.

    Attributes:
        reward_errors: The summed absolute error of the latent reward, for each objective.
        transition_errors: The summed latent probability of outcomes other than the real ones.
        start_nodes: Its first node, or `NO_NODE`.
        reached_goal: 1 if it fulfilled the command, else 0.
    """

    reward_errors: FloatArray
    transition_errors: FloatArray
    start_nodes: IntArray
    reached_goal: FloatArray


def certify_policy(
    policy: Policy,
    env: Env,
    replay_buffer: ReplayBuffer,
    *,
    gamma: float,
    confidence: float,
    episode_count: int | None,
    reward_bounds: Any,
    seed: int | None,
) -> Certificate:
    """Implement `WAEPCN.certify`. `replay_buffer` supplies the rewards and returns seen so far."""
    config = CERTIFICATION_CONFIG
    validate_env(env)
    for name, value in {"gamma": gamma, "confidence": confidence}.items():
        if not isinstance(value, Real) or not 0 < float(value) < 1:
            raise InputError(f"{name} must be a number in (0, 1), got {value!r}.")
    if not (
        isinstance(policy, CommandedPolicy)
        and policy.latent_estimate is not None
        and isinstance(policy.latent_estimate.chain, LatentChain)
        and isinstance(policy.actor.state_encoder, LatentEncoder)
    ):
        raise InputError(f"{policy!r} has no latent model. Give one policy of a WAEPCN's front.")
    latent = policy.latent_estimate
    chain = policy.latent_estimate.chain
    if episode_count is None:
        affordable_count = max(round(config.step_count / policy.length), config.min_episode_count)
        episode_count = min(affordable_count, config.max_episode_count)
    episode_count = require_integer("episodes", episode_count, minimum=1)
    chain_length = len(chain.layer_offsets) - 1
    horizon = policy.horizon or max(config.horizon_factor * chain_length, config.min_horizon)

    env = wrap_vector_env(env)
    with contextlib.ExitStack() as exit_stack:
        if isinstance(env, EnvironmentCopies):
            env = exit_stack.enter_context(contextlib.closing(env.make_single_env()))
        episodes, weights = _run_episodes(policy, env, episode_count, horizon, seed)
    rewards = np.vstack([episode.rewards for episode in episodes] + replay_buffer.list_rewards())
    reward_bounds = _resolve_reward_bounds(reward_bounds, env, rewards)
    low = np.minimum(reward_bounds[0], 0)
    high = np.maximum(reward_bounds[1], 0)
    objective_count = len(low)
    statement_count = _COMMON_STATEMENT_COUNT + _STATEMENTS_PER_OBJECTIVE * objective_count
    sample = _Sample(weights, episode_count, (1 - confidence) / statement_count)
    returns = np.array([episode.discounted_return for episode in episodes])
    lengths = np.array([len(episode) for episode in episodes], float)
    latent_rewards = np.vstack([chain.mdp.mean_reward, np.zeros(objective_count)])
    errors = _compare_episodes(policy, policy.actor.state_encoder, chain, episodes, latent_rewards)
    min_length, max_length = sample.bound_both(lengths, 1, horizon)

    def bound_local_loss(episode_sums: FloatArray, max_per_step: float) -> Loss:
        estimate = float(weights @ episode_sums / (weights @ lengths))
        upper = sample.bound_above(episode_sums, horizon * max_per_step) / min_length
        return Loss(estimate, min(upper, max_per_step) - estimate)

    max_errors = np.maximum(high - latent_rewards.min(axis=0), latent_rewards.max(axis=0) - low)
    reward_loss = bound_local_loss(errors.reward_errors.sum(axis=1), float(max_errors.sum()))
    transition_loss = bound_local_loss(errors.transition_errors, 1.0)
    # The paper's K is the largest reward. Where rewards take both signs, it must be their span.
    value_span = np.ptp(latent_rewards, axis=0).max() / (1 - gamma)
    transition_term = gamma * transition_loss.at_most
    value_error = reward_loss.at_most + objective_count * value_span * transition_term

    # The errors are summed without discounting, which also bounds their discounted sum.
    node_values = chain.compute_policy_values(policy.gamma)
    node_span = np.ptp(node_values.returns, axis=0)
    return_errors = errors.reward_errors + errors.transition_errors[:, None] * node_span
    return_errors += abs(node_values.returns[errors.start_nodes] - latent.value)
    # An episode's sum is at least its distance from the latent value, so it may be capped there.
    max_distances = np.maximum(horizon * high - latent.value, latent.value - horizon * low)
    seen_returns = np.vstack([returns, np.zeros(objective_count)])
    if replay_buffer.return_bounds is not None:
        seen_returns = np.vstack([seen_returns, replay_buffer.return_bounds])
    trivial_bounds = np.ptp(seen_returns, axis=0).tolist()
    episodic_bounds = []
    value_interval = np.zeros((2, objective_count))
    for index in range(objective_count):
        error_bound = sample.bound_above(return_errors[:, index], float(max_distances[index]))
        episodic_bounds.append(Bound(error_bound, trivial_bounds[index]))
        value_interval[:, index] = sample.bound_both(
            returns[:, index], horizon * low[index], horizon * high[index]
        )
    start_reach = node_values.goal_probabilities[errors.start_nodes]
    reach_errors = errors.transition_errors + abs(start_reach - latent.goal_probability)
    discounted_returns = chain.compute_values(gamma).returns[latent.start_nodes]
    return Certificate(
        objectives=policy.objectives,
        confidence=confidence,
        gamma=gamma,
        episodes=episode_count,
        steps=round(episode_count * float(weights @ lengths)),
        horizon=horizon,
        reward_bounds=reward_bounds,
        promised=policy.value,
        latent_value=latent.value.copy(),
        discounted_value=latent.start_probabilities @ discounted_returns,
        latent_reach=latent.goal_probability,
        measured_value=weights @ returns,
        value_interval=Interval(value_interval[0], value_interval[1]),
        measured_reach=float(weights @ errors.reached_goal),
        reach_interval=sample.bound_both(errors.reached_goal, 0, 1),
        reward_loss=reward_loss,
        transition_loss=transition_loss,
        value_bound=Bound(float(value_error / (1 - gamma)), sum(trivial_bounds)),
        reach_bound=Bound(transition_term / (1 - gamma), 1.0),
        episodic_bounds=tuple(episodic_bounds),
        episodic_reach_bound=Bound(sample.bound_above(reach_errors, 1.0), 1.0),
        mean_length=max_length,
    )


def _run_episodes(
    policy: CommandedPolicy, env: Env, episode_count: int, horizon: int, seed: int | None
) -> tuple[list[Episode], FloatArray]:
    """Return the distinct episodes among `episode_count`, and the frequency of each."""
    runner = EpisodeRunner(
        [env],
        observation_encoder=policy.snapshot.observation_encoder,
        action_encoder=policy.actor.action_encoder,
        validate_reward=RewardValidator(policy.objectives).validate,
        rng=create_rng(seed),
        horizon=horizon,
        gamma=policy.gamma,
    )
    request = EpisodeRequest(horizon, policy=policy.actor, context=policy.command, is_greedy=True)
    episodes: dict[bytes, Episode] = {}
    counts: Counter[bytes] = Counter()
    with networks.use_one_thread():
        for _ in range(episode_count):
            episode = runner.run_episode(request)
            digest = episode.compute_digest()
            episodes.setdefault(digest, episode)
            counts[digest] += 1
    return list(episodes.values()), np.array(list(counts.values())) / episode_count


def _resolve_reward_bounds(argument: Any, env: Env, rewards: FloatArray) -> FloatArray:
    observed = np.array([rewards.min(axis=0), rewards.max(axis=0)])
    if argument is None:
        space = getattr(env.unwrapped, "reward_space", None)
        declared = np.array([getattr(space, name, np.nan) for name in ("low", "high")], float)
        if declared.shape != observed.shape:
            return observed
        declared = np.where(np.isfinite(declared), declared, observed)
        return np.array([np.minimum(declared, observed)[0], np.maximum(declared, observed)[1]])
    try:
        bounds = np.array(argument, float)
    except TypeError, ValueError:
        bounds = np.zeros(0)
    tolerance = compute_tolerance(observed)
    if bounds.shape != observed.shape or not (
        np.isfinite(bounds).all()
        and (bounds[0] - tolerance <= observed[0]).all()
        and (observed[1] <= bounds[1] + tolerance).all()
    ):
        raise InputError(
            f"reward_bounds is {argument!r}; give a row of lowest and a row of highest rewards. "
            f"The observed rewards range from {observed[0].tolist()} to {observed[1].tolist()}."
        )
    return bounds


def _compare_episodes(
    policy: CommandedPolicy,
    encoder: LatentEncoder,
    chain: LatentChain,
    episodes: list[Episode],
    latent_rewards: FloatArray,
) -> _EpisodeErrors:
    """Follow each episode through the chain. Off the chain, every prediction counts as wrong."""
    command_arrays = [compute_remaining_commands(episode, policy.command) for episode in episodes]
    label_arrays = map(encoder.compute_episode_labels, episodes, command_arrays, strict=True)
    labels = np.vstack(list(label_arrays))
    commands = np.vstack(command_arrays)
    codes = encoder.encode(np.vstack([e.observations for e in episodes]), commands, labels)
    lengths = np.array([len(episode) for episode in episodes])

    # `nodes`, `is_goal` and `codes` have a row for each observation of each episode.
    chain_steps = np.arange(len(chain.layer_offsets) - 1).repeat(np.diff(chain.layer_offsets))
    chain_keys = np.column_stack([chain_steps, chain.node_keys])
    node_by_key = {key.tobytes(): node for node, key in enumerate(chain_keys)}
    steps = np.concatenate([np.arange(length + 1) for length in lengths])
    keys = np.column_stack([steps, make_node_keys(codes, commands, chain.command_tolerance)])
    nodes = np.array([node_by_key.get(key.tobytes(), NO_NODE) for key in keys])
    last_rows = (lengths + 1).cumsum() - 1
    nodes[last_rows] = NO_NODE
    is_goal = np.zeros(len(nodes), bool)
    is_goal[last_rows] = is_fulfilled(commands[last_rows], compute_tolerance(policy.command))

    mdp = chain.mdp
    step_rows = np.setdiff1d(np.arange(len(nodes)), last_rows)
    chain_rows = step_rows[nodes[step_rows] != NO_NODE]
    outcomes, groups = mdp.get_outcomes(nodes[chain_rows])
    source_rows = chain_rows[groups]
    next_rows = source_rows + 1
    is_match = (
        (chain.codes[mdp.next_state[outcomes]] >> len(LABELS) == codes[next_rows] >> len(LABELS))
        & (chain.successors[outcomes] == nodes[next_rows])
        & (chain.is_goal[outcomes] == is_goal[next_rows])
    )
    matched = np.bincount(source_rows, np.where(is_match, mdp.probability[outcomes], 0), len(nodes))
    episode_indices = np.arange(len(episodes)).repeat(lengths)
    rewards = np.vstack([episode.rewards for episode in episodes])
    reward_errors = abs(rewards - latent_rewards[nodes[step_rows]])
    transition_errors = np.bincount(episode_indices, (1 - matched[step_rows]).clip(0))
    return _EpisodeErrors(
        reward_errors=sum_by_group(episode_indices, reward_errors, len(episodes)),
        transition_errors=transition_errors.astype(float),
        start_nodes=nodes[last_rows - lengths],
        reached_goal=is_goal[last_rows].astype(float),
    )
