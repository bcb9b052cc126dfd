"""Stepping the copies of a vector environment with one explorer, over shared counts."""

from collections import deque
from collections.abc import Callable
from typing import Any

from policygraph.engine.collector import MAX_CONSECUTIVE_RESETS, NO_START_ACTION_MESSAGE
from policygraph.engine.episode_recorder import NO_EPISODE, EpisodeRecorder, UpdateRule
from policygraph.engine.exploration.base import RESET, Explorer
from policygraph.envs.vector import EnvironmentCopies, StepResult
from policygraph.errors import InputError
from policygraph.mdp.task import Task
from policygraph.mdp.transition_counts import TransitionCounts


class VectorCollector:
    """A `Collector` that runs one episode in each copy.

    All copies step at once. Their results are recorded one at a time, so that a caller can stop
    after any number of steps; the next call records the rest first.

    Attributes:
        task: The task, which may be replaced between calls.
        step_count: The number of steps recorded.
        reset_seed: The seed of the next reset of all copies.
    """

    def __init__(self, counts: TransitionCounts, task: Task, copy_count: int) -> None:
        self.task = task
        self.step_count = 0
        self.reset_seed: int | None = None
        self._index = counts.state_action_index
        self._recorders = [EpisodeRecorder(counts) for _ in range(copy_count)]
        self._pending_steps: deque[tuple[int, int, StepResult]] = deque()
        self._needs_reset = True

    @property
    def pending_step_count(self) -> int:
        """The number of steps that were taken, and are not recorded yet."""
        return len(self._pending_steps)

    def abandon_episode(self) -> None:
        """Make the next step start a new episode in every copy."""
        for recorder in self._recorders:
            recorder.abandon_episode()
        self._pending_steps.clear()
        self._needs_reset = True

    def run_steps(
        self,
        env: Any,
        explorer: Explorer,
        step_count: int,
        *,
        should_stop: Callable[[], bool] = lambda: False,
        update_rule: UpdateRule | None = None,
    ) -> None:
        """Record `step_count` steps, or fewer if `should_stop()` becomes true.

        Raises:
            InputError: A reward, observation or mask is invalid. Earlier steps stay recorded.
        """
        index = self._index
        for recorder in self._recorders:
            recorder.configure(self.task, explorer, update_rule)
        try:
            for _ in range(step_count):
                if should_stop():
                    break
                if not self._pending_steps:
                    self._step_copies(env, explorer)
                copy_index, action, result = self._pending_steps.popleft()
                observation, reward, terminated, truncated, info = result
                self.step_count += 1
                explorer.switch_copy(copy_index)
                self._recorders[copy_index].record_step(
                    action=action,
                    reward=index.reward_validator.validate(reward),
                    key=index.make_state_key(observation),
                    mask=info.get("action_mask") if truncated or not terminated else None,
                    terminated=terminated,
                    truncated=truncated,
                )
        finally:
            for recorder in self._recorders:
                recorder.record_progress()

    def _step_copies(self, env: EnvironmentCopies, explorer: Explorer) -> None:
        is_first_step = self._needs_reset
        if is_first_step:
            env.reset_all(self.reset_seed)
            self.reset_seed = None
            self._needs_reset = False
        actions = self._select_actions(env, explorer)
        results = env.step_all([self._index.get_action(action) for action in actions])
        if is_first_step:
            self._index.record_dtypes(*results[0][:2])
        self._pending_steps.extend(zip(range(len(actions)), actions, results, strict=True))

    def _select_actions(self, env: EnvironmentCopies, explorer: Explorer) -> list[int]:
        """Return an action for each copy. The resets that the explorer requests are batched."""
        recorders = self._recorders
        explorer.begin_batch(len(recorders))
        actions = [RESET] * len(recorders)
        for _ in range(MAX_CONSECUTIVE_RESETS):
            seed_by_copy: dict[int, int | None] = {}
            for copy_index, recorder in enumerate(recorders):
                if actions[copy_index] != RESET:
                    continue
                explorer.switch_copy(copy_index)
                if recorder.state != NO_EPISODE:
                    recorder.restore_mask()
                    action = explorer.select_action(recorder.state, recorder.step)
                    actions[copy_index] = recorder.enforce_mask(action)
                if actions[copy_index] == RESET:
                    recorder.abandon_episode()
                    seed_by_copy[copy_index] = explorer.take_reset_seed()
            if not seed_by_copy:
                return actions
            starts = env.start_episodes(seed_by_copy)
            for copy_index, (observation, info) in zip(seed_by_copy, starts, strict=True):
                key = self._index.make_state_key(observation)
                recorders[copy_index].start_episode(key, info.get("action_mask"))
        raise InputError(NO_START_ACTION_MESSAGE)
