"""The wrapper that turns an episodic environment into a continuing one."""

import copy
import math
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from policygraph.utils.validation import require_integer


class Continuing(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Removes the time limit, and turns the end of an episode into a reset that takes no step.

    A step that terminates, or is truncated by anything but the time limit, returns its reward with
    the observation and info of the reset, and its own observation in `info["final_obs"]`.

    Args:
        env: The environment. Its `TimeLimit` wrappers have no effect.
        time_limit: The step from which `env` itself truncates, if it counts its own steps.

    Example:
        >>> import mo_gymnasium as mo_gym
        >>> env = Continuing(mo_gym.make("deep-sea-treasure-concave-v0"))
        >>> _ = env.reset()
        >>> observation, reward, terminated, truncated, info = env.step(1)
        >>> observation.tolist(), reward.tolist(), terminated, info["final_obs"].tolist()
        ([0, 0], [1.0, -1.0], False, [1, 0])
    """

    def __init__(self, env: gym.Env[Any, Any], time_limit: int | None = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, time_limit=time_limit)
        super().__init__(env)
        self._time_limit = math.inf
        if time_limit is not None:
            self._time_limit = require_integer("time_limit", time_limit, minimum=1)
        self._episode_step = 0
        self._time_limit_wrappers = []
        layer = env
        while isinstance(layer, gym.Wrapper):
            if isinstance(layer, gym.wrappers.TimeLimit):
                self._time_limit_wrappers.append(layer)
            layer = layer.env

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        spec = copy.copy(super().spec)
        if spec is not None:
            spec.max_episode_steps = None
        return spec

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._episode_step = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        for wrapper in self._time_limit_wrappers:
            # Past its limit the wrapper would set `truncated` on every step, and hide other causes.
            wrapper._elapsed_steps = -1  # type: ignore[assignment]  # noqa: SLF001
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._episode_step += 1
        if terminated or (truncated and self._episode_step < self._time_limit):
            # The reset may overwrite buffers that the step returned.
            final_observation, reward = copy.deepcopy((observation, reward))
            observation, start_info = self.env.reset()
            self._episode_step = 0
            info = {name: value for name, value in info.items() if name != "action_mask"}
            info |= {**start_info, "final_obs": final_observation}
        return observation, reward, False, False, info
