"""The `Continuing` wrapper and small tasks, registered as `policygraph/Name-v0`."""

import gymnasium as gym

from policygraph.envs.continuing import Continuing
from policygraph.envs.machine import Machine
from policygraph.envs.making import make
from policygraph.envs.whirlpool import Whirlpool

__all__ = ["Continuing", "Machine", "Whirlpool", "make"]

# Gymnasium's checker expects a scalar reward.
gym.register(
    "policygraph/Whirlpool-v0",
    "policygraph.envs:Whirlpool",
    max_episode_steps=20,
    disable_env_checker=True,
)
gym.register("policygraph/Machine-v0", "policygraph.envs:Machine", disable_env_checker=True)
