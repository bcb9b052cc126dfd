"""Stepping an environment with an explorer, and recording the transitions in the model."""

import contextlib
from collections.abc import Callable
from typing import Any

from policygraph.engine.episode_recorder import NO_EPISODE, EpisodeRecorder, UpdateRule
from policygraph.engine.exploration.base import RESET, Explorer
from policygraph.envs.api import convert_flags
from policygraph.envs.masks import create_mask_reader, find_mask_method
from policygraph.envs.spaces import Env
from policygraph.errors import InputError
from policygraph.mdp.task import Task
from policygraph.mdp.transition_counts import TransitionCounts

__all__ = ["Collector", "UpdateRule"]

MAX_CONSECUTIVE_RESETS = 1_000
NO_START_ACTION_MESSAGE = "The action mask allows no action at the start. Fix the environment."


class Collector:
    """Runs an explorer in an environment. An episode may span several calls of `run_steps`.

    Attributes:
        task: The task, which may be replaced between calls.
        step_count: The number of steps taken.
        reset_seed: The seed of the next reset only.
    """

    pending_step_count = 0
    """Every step is recorded at once, unlike in a `VectorCollector`."""

    def __init__(self, counts: TransitionCounts, task: Task) -> None:
        self.task = task
        self.step_count = 0
        self.reset_seed: int | None = None
        self._index = counts.state_action_index
        self._recorder = EpisodeRecorder(counts)

    def abandon_episode(self) -> None:
        """Make the next step start a new episode."""
        self._recorder.abandon_episode()

    def run_steps(
        self,
        env: Env,
        explorer: Explorer,
        step_count: int,
        *,
        should_stop: Callable[[], bool] = lambda: False,
        update_rule: UpdateRule | None = None,
    ) -> None:
        """Take and record `step_count` steps, or fewer if `should_stop()` becomes true.

        Raises:
            InputError: A reward, observation or mask is invalid. Earlier steps stay recorded.
        """
        # Every step of learning passes through this loop, so its lookups are hoisted.
        index = self._index
        recorder = self._recorder
        recorder.configure(self.task, explorer, update_rule)
        record_step = recorder.record_step
        select_action = explorer.select_action
        action_values = index.action_values
        step_environment = env.step
        make_state_key = index.make_state_key
        validate_reward = index.reward_validator.validate
        read_mask = create_mask_reader(env)
        has_mask_method = find_mask_method(env) is not None

        taken_count = 0
        reset_count = 0
        try:
            while taken_count < step_count and not should_stop():
                if recorder.state == NO_EPISODE:
                    requested_seed = explorer.take_reset_seed()
                    if requested_seed is not None:
                        self.reset_seed = requested_seed
                        reset_count = 0
                    observation, info = env.reset(seed=self.reset_seed)
                    self.reset_seed = None
                    recorder.start_episode(make_state_key(observation), read_mask(info))
                action = select_action(recorder.state, recorder.step)
                if recorder.allowed_actions is not None:
                    action = recorder.enforce_mask(action)
                if action == RESET:
                    reset_count = 0 if recorder.step else reset_count + 1
                    recorder.abandon_episode()
                    if reset_count > MAX_CONSECUTIVE_RESETS:
                        raise InputError(NO_START_ACTION_MESSAGE)
                    continue

                action_value = action_values[action]
                if type(action_value) is not int:
                    action_value = index.get_action(action)
                observation, reward, terminated, truncated, info = step_environment(action_value)
                if not taken_count:
                    index.record_dtypes(observation, reward)
                taken_count += 1
                if type(terminated) is not bool or type(truncated) is not bool:
                    terminated, truncated = convert_flags(terminated, truncated)
                mask: Any = None
                if truncated:
                    # Outside the bounds, a table of masks may have no entry.
                    with contextlib.suppress(LookupError):
                        mask = read_mask(info)
                elif (info or has_mask_method) and not terminated:
                    mask = read_mask(info)
                record_step(
                    action,
                    validate_reward(reward),
                    make_state_key(observation),
                    mask,
                    terminated,
                    truncated,
                )
        finally:
            recorder.record_progress()
            self.step_count += taken_count
