"""Running the episodes of a policy, for `evaluate`."""

import contextlib
from collections import deque
from collections.abc import Generator, Hashable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.controller import TabularController
from policygraph.envs.api import convert_flags
from policygraph.envs.continuing import Continuing
from policygraph.envs.masks import create_mask_reader
from policygraph.envs.spaces import MAX_ACTION_COUNT, Env, is_action_in_space
from policygraph.envs.vector import EnvironmentCopies
from policygraph.errors import InputError, UnknownStateError
from policygraph.utils.arrays import FloatArray
from policygraph.utils.keys import convert_to_array, make_key


class EpisodeResult(NamedTuple):
    """What `evaluate` needs of one episode."""

    episode_return: FloatArray
    step_count: int
    max_abs_reward: FloatArray
    unseen_outcomes: int
    has_unknown_state: bool


class _ActionValidator:
    """Checks a policy's actions against `action_space`, each distinct one once if they are few."""

    def __init__(self, action_space: gym.Space[Any]) -> None:
        self.action_space = action_space
        self._valid_keys: set[Hashable] = set()

    def validate(self, action: Any) -> Any:
        key = make_key(action)
        if key not in self._valid_keys:
            if not is_action_in_space(action, self.action_space):
                raise InputError(
                    f"The policy takes the action {action!r}, which is not in env.action_space, "
                    f"{self.action_space}. Evaluate it on the environment that it was learned "
                    "on or, for a log or a given model, use that environment's actions there."
                )
            if len(self._valid_keys) < MAX_ACTION_COUNT:
                self._valid_keys.add(key)
        return action


class PolicyEpisode:
    """Selects a policy's actions in one episode, and sums its rewards.

    In a state that the policy has no action for, it samples an allowed one from the space.
    """

    def __init__(self, policy: Policy, action_validator: _ActionValidator) -> None:
        self._policy = policy
        self._action_space = action_validator.action_space
        self._validate_action = action_validator.validate
        self._controller = policy.start_episode()
        self._rewards: list[list[float]] = []
        self._has_unknown_state = False

    @property
    def step_count(self) -> int:
        return len(self._rewards)

    def select_action(self, observation: Any, mask: Any) -> Any:
        controller = self._controller
        reward = self._rewards[-1] if self._rewards else None
        try:
            return self._validate_action(controller.advance(observation, reward, mask))
        except UnknownStateError:
            self._has_unknown_state = True
        if mask is None or not isinstance(controller, TabularController):
            return self._action_space.sample(mask)
        action = controller.sample_allowed_action(mask, self._action_space.np_random)
        return self._validate_action(action)

    def record_reward(self, reward: Any) -> None:
        objective_count = len(self._policy.value)
        # This runs on every step, so the common case avoids NumPy's conversions.
        is_vector = type(reward) is np.ndarray and reward.shape == (objective_count,)
        if is_vector and reward.dtype.kind == "f":
            self._rewards.append(reward.tolist())
            return
        try:
            rewards = convert_to_array(reward).astype(np.float64).ravel()
        except TypeError, ValueError:
            rewards = np.zeros(0)
        if len(rewards) != objective_count:
            raise InputError(
                f"The reward {reward!r} does not have the policy's {objective_count} objectives. "
                "Evaluate the policy on the environment that it was learned on."
            )
        self._rewards.append(rewards.tolist())

    def get_result(self) -> EpisodeResult:
        rewards = np.array(self._rewards)
        return EpisodeResult(
            episode_return=self._policy.gamma ** np.arange(len(rewards)) @ rewards,
            step_count=len(rewards),
            max_abs_reward=abs(rewards).max(axis=0),
            unseen_outcomes=self._controller.unseen_outcomes,
            has_unknown_state=self._has_unknown_state or self._controller.fallback_count > 0,
        )


def iterate_episodes(
    policy: Policy, env: Env, step_limit: int, seed: int | None
) -> Generator[EpisodeResult]:
    """Run episodes of `policy` of at most `step_limit` steps, endlessly. `seed` seeds the first."""
    if isinstance(env, EnvironmentCopies) and not policy.continuing:
        yield from _iterate_concurrent_episodes(policy, env, step_limit, seed)
    with contextlib.ExitStack() as exit_stack:
        if isinstance(env, EnvironmentCopies):
            env = exit_stack.enter_context(contextlib.closing(env.make_single_env()))
        if policy.continuing:
            env = Continuing(env, policy.context.time_limit)
        action_validator = _ActionValidator(env.action_space)
        while True:
            yield _run_episode(PolicyEpisode(policy, action_validator), env, step_limit, seed)
            seed = None


def _run_episode(
    episode: PolicyEpisode, env: Env, step_limit: int, seed: int | None
) -> EpisodeResult:
    observation, info = env.reset(seed=seed)
    if seed is not None:
        env.action_space.seed(seed)
    read_mask = create_mask_reader(env)
    for _ in range(step_limit):
        action = episode.select_action(observation, read_mask(info))
        observation, reward, terminated, truncated, info = env.step(action)
        episode.record_reward(reward)
        if any(convert_flags(terminated, truncated)):
            break
    return episode.get_result()


def _iterate_concurrent_episodes(
    policy: Policy, env: EnvironmentCopies, step_limit: int, seed: int | None
) -> Iterator[EpisodeResult]:
    """Yield results in the order of their starts. The order of their ends favors short ones."""
    env.reset_all(seed)
    if seed is not None:
        env.action_space.seed(seed)
    action_validator = _ActionValidator(env.action_space)
    started: deque[PolicyEpisode] = deque()
    running: dict[int, tuple[PolicyEpisode, Any, dict[str, Any]]] = {}
    while True:
        idle = {index: None for index in range(env.copy_count) if index not in running}
        for index, (observation, info) in zip(idle, env.start_episodes(idle), strict=True):
            started.append(PolicyEpisode(policy, action_validator))
            running[index] = started[-1], observation, info
        slots = [running.pop(index) for index in range(env.copy_count)]
        actions = [
            episode.select_action(observation, info.get("action_mask"))
            for episode, observation, info in slots
        ]
        for index, result in enumerate(env.step_all(actions)):
            observation, reward, terminated, truncated, info = result
            episode = slots[index][0]
            episode.record_reward(reward)
            if not (terminated or truncated or episode.step_count >= step_limit):
                running[index] = episode, observation, info
        unfinished = {slot[0] for slot in running.values()}
        while started and started[0] not in unfinished:
            yield started.popleft().get_result()
