"""The learners, their base class and registry, and helpers for writing one."""

from policygraph.mdp.rewards import RewardValidator
from policygraph.utils.keys import make_key

__all__ = ["RewardValidator", "make_key"]
