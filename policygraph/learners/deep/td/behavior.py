"""How a policy of a TD learner acts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from policygraph.engine.policies.base import Controller, PolicyContext
from policygraph.engine.policies.batch import BatchController, ControllerBatch
from policygraph.errors import InputError
from policygraph.learners.deep.common.encoding import ActionEncoder, ObservationEncoder
from policygraph.learners.deep.td.actor import Actor, ActorInput
from policygraph.learners.deep.td.observations import summarize_observations
from policygraph.mdp.rewards import RewardValidator
from policygraph.utils.arrays import FloatArray


@dataclass(frozen=True, eq=False)
class ActorBehavior:
    """All that an `ActorPolicy` needs to act.

    Attributes:
        condition: The actor's memory at the first step.
        terminal_step: The length of its episode, if that is deterministic and terminates.
        terminal_summary: The last observation of that episode, by `summarize_observations`.
    """

    context: PolicyContext
    actor: Actor
    observation_encoder: ObservationEncoder
    action_encoder: ActionEncoder
    condition: FloatArray
    terminal_step: int | None
    terminal_summary: FloatArray

    def start_episode(self) -> Controller:
        return _ActorController(self)

    def start_batch(self, episode_count: int) -> BatchController:
        return ControllerBatch(self.start_episode, episode_count)


class _ActorController(Controller):
    def __init__(self, behavior: ActorBehavior) -> None:
        super().__init__(behavior.context.horizon)
        self._behavior = behavior
        self._memory = behavior.condition
        self._reward_validator = RewardValidator(behavior.context.objectives)

    def is_terminal(self, observation: Any) -> bool:
        if self.step_count != self._behavior.terminal_step:
            return False
        encoder = self._behavior.observation_encoder
        summary = summarize_observations(encoder, encoder.encode(observation)[None])
        return bool((summary == self._behavior.terminal_summary).all())

    def select_action(self, observation: Any, reward: Any, action_mask: Any) -> Any:
        action_encoder = self._behavior.action_encoder
        mask = None if action_mask is None else action_encoder.parse_mask(action_mask)
        if mask is not None and not mask.any():
            raise InputError(f"action_mask is {action_mask!r}, which allows no action.")
        rewards: FloatArray | None = None
        if self.step_count and reward is not None:
            rewards = np.array(self._reward_validator.validate(reward), float)
        vector = self._behavior.observation_encoder.encode(observation)
        with torch.no_grad():
            decision = self._behavior.actor.decide(
                ActorInput(vector, self._memory, self.step_count, rewards, mask)
            )
        self._memory = decision.memory
        return action_encoder.decode(decision.action)
