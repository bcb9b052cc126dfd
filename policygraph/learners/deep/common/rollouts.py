"""The environment loop: steps several copies of an environment, with batched action selection."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from policygraph.envs.masks import MaskReader, create_mask_reader
from policygraph.envs.spaces import Env
from policygraph.envs.vector import CopyView, step_views
from policygraph.errors import InputError
from policygraph.learners.deep.common.encoding import (
    ActionEncoder,
    ObservationEncoder,
)
from policygraph.learners.deep.common.episodes import ActionArray, Episode
from policygraph.utils.arrays import BoolArray, FloatArray

MAX_CACHED_MASK_COUNT = 100_000


class BatchPolicy(Protocol):
    """Selects the next actions of several episodes in one call."""

    def select_batch(
        self, episodes: Sequence[RunningEpisode], rng: np.random.Generator | None
    ) -> ActionArray:
        """Return an encoded action for each episode: greedy, or sampled if `rng` is given.

        It is called once for each step, must obey `action_mask`, and may update `context`.
        """
        ...


@dataclass(eq=False)
class EpisodeRequest:
    """An episode to run, with the actions of a script or of a policy.

    Attributes:
        step_limit: The step at which the episode is abandoned.
        script: At least `step_limit` encoded actions. A masked one is replaced by a random one.
        policy: Selects the actions if there is no script.
        context: The policy's initial per-episode state.
        is_greedy: Whether the policy takes its best action instead of sampling one.
        reference: An episode that begins with the same actions, to detect stochastic outcomes.
        owner: The object that the result belongs to.
        reset_seed: Seeds the environment for this episode only.
    """

    step_limit: int
    script: Any = None
    policy: BatchPolicy | None = None
    context: Any = None
    is_greedy: bool = False
    reference: Episode | None = None
    owner: Any = None
    reset_seed: int | None = None


@dataclass(eq=False)
class RunningEpisode:
    """An episode in progress.

    Attributes:
        context: The policy's per-episode state.
        gamma: The discount factor of its return.
        raw_observation: The latest observation, as the environment returned it.
        action_mask: Shape (actions,). The actions that are allowed now, or None for all.
        observations: The encoded observations so far, one more than the steps.
    """

    request: EpisodeRequest
    context: Any
    gamma: float = 1.0
    raw_observation: Any = None
    action_mask: BoolArray | None = None
    observations: list[FloatArray] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[list[float]] = field(default_factory=list)


@dataclass(eq=False)
class ActionMaskCache:
    """The actions that were allowed at each observation, for callers that have no mask."""

    masks: dict[bytes, BoolArray] = field(default_factory=dict)

    def record(self, observation: FloatArray, action_mask: BoolArray) -> None:
        """Narrow the entry of `observation` to `action_mask`, unless no action would remain."""
        key = observation.tobytes()
        known_mask = self.masks.get(key)
        if known_mask is None:
            if len(self.masks) < MAX_CACHED_MASK_COUNT:
                self.masks[key] = action_mask
        elif (known_mask & action_mask).any():
            self.masks[key] = known_mask & action_mask

    def get_mask(self, observation: FloatArray) -> BoolArray | None:
        """Return the mask of an encoded observation, or None if it never had one."""
        return self.masks.get(observation.tobytes())


@dataclass(eq=False)
class _EnvironmentSlot:
    env: Env
    read_mask: MaskReader
    reset_seed: int | None
    episode: RunningEpisode | None = None


class EpisodeRunner:
    """Runs requested episodes one step per call, so results do not depend on where callers pause.

    Args:
        envs: The copies of the environment, which are stepped in turn.
        observation_encoder: Encodes their observations.
        action_encoder: Decodes the actions.
        validate_reward: Converts a reward to a list of floats, or raises `InputError`.
        rng: Seeds each copy's first reset, and samples actions.
        horizon: The step at which an episode counts as truncated.
        mask_cache: Records the action masks that are seen.
        gamma: The discount factor of the episodes' returns.

    Attributes:
        last_stepped: The episode that the last call of `step` advanced.
    """

    last_stepped: RunningEpisode

    def __init__(
        self,
        envs: Sequence[Env],
        *,
        observation_encoder: ObservationEncoder,
        action_encoder: ActionEncoder,
        validate_reward: Callable[[Any], list[float]],
        rng: np.random.Generator,
        horizon: int | None = None,
        mask_cache: ActionMaskCache | None = None,
        gamma: float = 1.0,
    ) -> None:
        self._observation_encoder = observation_encoder
        self._action_encoder = action_encoder
        self._validate_reward = validate_reward
        self._rng = rng
        self._horizon = horizon
        self._mask_cache = mask_cache
        self._gamma = gamma
        self._slots = [
            _EnvironmentSlot(env, create_mask_reader(env), int(rng.integers(2**32))) for env in envs
        ]
        self._pending_steps: list[tuple[_EnvironmentSlot, RunningEpisode]] = []

    def step(self, requests: Iterator[EpisodeRequest]) -> tuple[EpisodeRequest, Episode] | None:
        """Take one step in one copy. A copy with no episode first starts the next of `requests`.

        Returns:
            The request and its episode, if this step ended one.
        """
        if not self._pending_steps:
            self._select_actions(requests)
        slot, running = self._pending_steps.pop()
        self.last_stepped = running
        action = self._action_encoder.decode(running.actions[-1])
        observation, reward, terminated, truncated, info = slot.env.step(action)
        running.rewards.append(list(self._validate_reward(reward)))
        length = len(running.rewards)
        truncated = truncated or length == self._horizon
        self._record_observation(running, observation)
        is_over = terminated or truncated or length >= running.request.step_limit
        # An episode in which no action is allowed is abandoned.
        if not is_over and self._update_action_mask(running, slot.read_mask(info)):
            return None
        slot.episode = None
        episode = Episode(
            observations=np.array(running.observations),
            actions=np.array(running.actions),
            rewards=np.array(running.rewards, float),
            terminated=bool(terminated),
            truncated=bool(truncated),
            gamma=running.gamma,
        )
        return running.request, episode

    def run_episode(self, request: EpisodeRequest) -> Episode:
        """Run `request` to its end, in a runner that has one copy."""
        requests = iter([request])
        finished = None
        while finished is None:
            finished = self.step(requests)
        return finished[1]

    def _select_actions(self, requests: Iterator[EpisodeRequest]) -> None:
        """Append the next action to every copy's episode, with one call for each policy."""
        batches: dict[tuple[BatchPolicy, bool], list[RunningEpisode]] = defaultdict(list)
        pending_steps = []
        for slot in self._slots:
            running = slot.episode or self._start_episode(slot, next(requests))
            pending_steps.append((slot, running))
            request = running.request
            if request.policy is None:
                running.actions.append(self._get_scripted_action(running))
            else:
                batches[request.policy, request.is_greedy].append(running)
        for (policy, is_greedy), batch in batches.items():
            actions = policy.select_batch(batch, None if is_greedy else self._rng)
            for running, action in zip(batch, actions, strict=True):
                running.actions.append(action)
        if isinstance(self._slots[0].env, CopyView):
            step_views(
                [slot.env for slot in self._slots],
                [self._action_encoder.decode(running.actions[-1]) for _, running in pending_steps],
            )
        self._pending_steps = pending_steps[::-1]

    def _start_episode(self, slot: _EnvironmentSlot, request: EpisodeRequest) -> RunningEpisode:
        seed = request.reset_seed
        if seed is None:
            seed = slot.reset_seed
            slot.reset_seed = None
        elif slot.reset_seed is None:
            # Later episodes must not continue a random stream that other requests share.
            slot.reset_seed = int(self._rng.integers(2**32))
        observation, info = slot.env.reset(seed=seed)
        slot.episode = RunningEpisode(request, request.context, self._gamma)
        self._record_observation(slot.episode, observation)
        if not self._update_action_mask(slot.episode, slot.read_mask(info)):
            raise InputError(
                f"The action mask of the first observation {observation!r} allows no action. "
                "Fix the environment."
            )
        return slot.episode

    def _record_observation(self, running: RunningEpisode, observation: Any) -> None:
        running.raw_observation = observation
        running.observations.append(self._observation_encoder.encode(observation))

    def _update_action_mask(self, running: RunningEpisode, raw_mask: Any) -> bool:
        """Set the episode's `action_mask`, and return whether it allows any action."""
        mask = None if raw_mask is None else self._action_encoder.parse_mask(raw_mask)
        running.action_mask = mask
        if mask is None:
            return True
        if not mask.any():
            return False
        if self._mask_cache is not None and not mask.all():
            self._mask_cache.record(running.observations[-1], mask)
        return True

    def _get_scripted_action(self, running: RunningEpisode) -> Any:
        action = running.request.script[len(running.rewards)]
        if running.action_mask is None or running.action_mask[action]:
            return action
        return self._rng.choice(np.flatnonzero(running.action_mask))
