"""An adapter through which the evaluation functions of morl-baselines run a front."""

from typing import Any

import gymnasium as gym
import numpy as np

from policygraph.engine.front import Front
from policygraph.engine.policies.base import Controller, Policy
from policygraph.envs.api import validate_env
from policygraph.envs.masks import create_mask_reader
from policygraph.envs.spaces import Env
from policygraph.errors import InputError

__all__ = ["MORLBaselinesAgent"]


class MORLBaselinesAgent:
    """A front or policy with the `eval` and `gamma` of a morl-baselines agent.

    morl-baselines does not tell an agent when an episode starts, and a policy must know. So pass
    `agent.env` to its functions, as in `policy_evaluation_mo(agent, agent.env, w)`.

    Args:
        front: A front, from which each weight vector selects a policy; or one policy, which is
            run whatever the weights.
        env: The environment.

    Attributes:
        env: `env` in a wrapper that reports resets, rewards and action masks to the agent.
        gamma: The discount of the policies' values.
    """

    def __init__(self, front: Front | Policy, env: Env) -> None:
        if not isinstance(front, Front | Policy) or not front:
            raise InputError(f"front must be a policy or a non-empty front, got {front!r}.")
        validate_env(env)
        self.env = _StepRecorder(env)
        self.gamma = front.gamma if isinstance(front, Policy) else front[0].gamma
        self._front = front
        self._policy_by_weights: dict[tuple[float, ...], Policy] = {}

    def eval(self, obs: Any, w: Any = None) -> Any:
        """Return the action for the observation `obs`, under the episode's first weights `w`."""
        recorder = self.env
        if not recorder.is_awaiting_action:
            raise InputError(
                "agent.env was not reset or stepped before this action. Pass agent.env, not the "
                "environment that it wraps, to the evaluation function."
            )
        if recorder.controller is None:
            recorder.controller = self._select_policy(w).start_episode()
        recorder.is_awaiting_action = False
        return recorder.controller.advance(obs, recorder.reward, recorder.action_mask)

    def _select_policy(self, weights: Any) -> Policy:
        if isinstance(self._front, Policy):
            return self._front
        key = tuple(np.ravel(weights).tolist())
        if key not in self._policy_by_weights:
            self._policy_by_weights[key] = self._front.select(weights=key)
        return self._policy_by_weights[key]


class _StepRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """Holds the state of the current episode."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.controller: Controller | None = None
        self.reward: Any = None
        self.action_mask: Any = None
        self.is_awaiting_action = False
        self._read_mask = create_mask_reader(env)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.controller = None
        self._record(None, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._record(reward, info)
        # morl-baselines multiplies the reward by a number, which fails for a list.
        return observation, np.asarray(reward), terminated, truncated, info

    def _record(self, reward: Any, info: dict[str, Any]) -> None:
        self.reward = reward
        self.action_mask = self._read_mask(info)
        self.is_awaiting_action = True
