"""How a commanded policy acts, in one episode or in a batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from policygraph.engine.policies.base import Controller, PolicyContext
from policygraph.engine.policies.batch import BatchController, ControllerBatch, Rows, get_row
from policygraph.errors import InputError
from policygraph.learners.deep.common.encoding import ObservationEncoder
from policygraph.learners.deep.common.rollouts import ActionMaskCache
from policygraph.learners.deep.pcn.actor import Actor
from policygraph.learners.deep.pcn.commands import update_commands
from policygraph.mdp.rewards import RewardValidator
from policygraph.utils.arrays import BoolArray, FloatArray

type MeanRewards = list[dict[bytes | None, FloatArray]]
"""For each step, the mean reward by encoded next observation, and under None that of all."""


@dataclass(frozen=True, eq=False)
class CommandBehavior:
    """All that a `CommandedPolicy` needs to act.

    Attributes:
        command: The target return, followed by the target length.
        mask_cache: The action masks to use when a caller gives none.
        mean_rewards: The rewards to assume when a caller gives none.
        step_limit: The steps after which its episodes show that it cannot act, or None.
    """

    context: PolicyContext
    actor: Actor
    observation_encoder: ObservationEncoder
    command: FloatArray
    mask_cache: ActionMaskCache
    mean_rewards: MeanRewards
    step_limit: int | None

    def start_episode(self) -> _CommandController:
        return _CommandController(self)

    def start_batch(self, episode_count: int) -> BatchController:
        return _CommandBatch(self, episode_count)

    def predict_reward(self, step_count: int, observation: FloatArray) -> FloatArray:
        """Return the mean reward of step `step_count` when it led to this encoded observation."""
        mean_rewards = self.mean_rewards[min(step_count, len(self.mean_rewards)) - 1]
        return mean_rewards.get(observation.tobytes(), mean_rewards[None])


class _CommandController(Controller):
    def __init__(self, behavior: CommandBehavior) -> None:
        super().__init__(behavior.context.horizon)
        self.command = behavior.command
        self._behavior = behavior
        self._reward_validator = RewardValidator(behavior.context.objectives)

    def is_terminal(self, observation: Any) -> bool:
        step_limit = self._behavior.step_limit
        return step_limit is not None and self.step_count >= step_limit

    def select_action(self, observation: Any, reward: Any, action_mask: Any) -> Any:
        actor = self._behavior.actor
        vector, self.command, mask = self.compute_inputs(observation, reward, action_mask)
        (action,) = actor.select_actions(vector[None], self.command[None], [mask])
        return actor.action_encoder.decode(action)

    def compute_inputs(
        self, observation: Any, reward: Any, action_mask: Any
    ) -> tuple[FloatArray, FloatArray, BoolArray | None]:
        """Return the encoded observation, the remaining command and the mask of this step."""
        behavior = self._behavior
        vector = behavior.observation_encoder.encode(observation)
        if action_mask is None:
            mask = behavior.mask_cache.get_mask(vector)
        else:
            mask = behavior.actor.action_encoder.parse_mask(action_mask)
        if mask is not None and not mask.any():
            raise InputError(f"action_mask is {action_mask!r}, which allows no action.")
        if not self.step_count:
            return vector, self.command, mask
        if reward is None:
            reward = behavior.predict_reward(self.step_count, vector)
        reward = self._reward_validator.validate(reward)
        return vector, update_commands(self.command, reward, behavior.context.gamma), mask


class _CommandBatch(ControllerBatch[_CommandController]):
    """Selects the actions of all episodes in one forward pass."""

    def __init__(self, behavior: CommandBehavior, episode_count: int) -> None:
        super().__init__(behavior.start_episode, episode_count)
        self._actor = behavior.actor

    def advance_controllers(
        self,
        controllers: Mapping[int, _CommandController],
        observations: Rows,
        rewards: Rows | None,
        action_masks: Rows | None,
    ) -> list[Any]:
        inputs = [
            controller.compute_inputs(
                observations[row], get_row(rewards, row), get_row(action_masks, row)
            )
            for row, controller in controllers.items()
        ]
        vectors, commands, masks = zip(*inputs, strict=True)
        actions = self._actor.select_actions(np.array(vectors), np.array(commands), masks)
        for controller, command in zip(controllers.values(), commands, strict=True):
            controller.command = command
            controller.step_count += 1
        return [self._actor.action_encoder.decode(action) for action in actions]
