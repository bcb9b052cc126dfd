"""What the rules of the contract suite share: constructing, training and running a learner."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from policygraph.engine.policies.base import Policy
from policygraph.envs.spaces import Env
from policygraph.learners.base import Learner
from policygraph.learners.loading import load
from policygraph.learners.registry import register_temporarily
from policygraph.testing.environments import TreasureEnv

type Values = list[list[float]]


class RuleViolationError(AssertionError):
    """A learner breaks one rule. The message says how."""


def require(condition: object, message: str) -> None:
    """Raise `RuleViolationError` unless `condition` is true, also under `python -O`."""
    if not condition:
        raise RuleViolationError(message)


def require_equal(actual: Any, expected: Any, description: str) -> None:
    """Require that two numbers or arrays of numbers are equal up to float32 rounding."""
    actual = np.asarray(actual, np.float64)
    expected = np.asarray(expected, np.float64)
    is_equal = actual.shape == expected.shape and np.allclose(actual, expected, atol=1e-6)
    require(is_equal, f"{description}: expected {expected.tolist()}, got {actual.tolist()}.")


def get_values(policies: Iterable[Policy]) -> Values:
    """Return the value of each policy."""
    return [policy.value.tolist() for policy in policies]


def run_episodes(policies: Iterable[Policy], make_env: Callable[[], Env] = TreasureEnv) -> Values:
    """Return the discounted return of one episode of each policy, run through `act`."""
    returns = []
    for policy in policies:
        env = make_env()
        observation, info = env.reset(seed=0)
        policy.reset()
        rewards: list[Any] = []
        terminated = False
        while not terminated:
            previous_reward = rewards[-1] if rewards else None
            action = policy.act(observation, previous_reward, info.get("action_mask"))
            observation, reward, terminated, _, info = env.step(action)
            rewards.append(np.array(reward))
        returns.append((policy.gamma ** np.arange(len(rewards)) @ np.array(rewards)).tolist())
    return returns


class LearnerFixture:
    """Creates, trains, saves and loads learners for the rules.

    Attributes:
        steps: The step budget of one training run.
        path: A temporary file to save to.
    """

    def __init__(self, factory: Callable[..., Any], steps: int, directory: Path) -> None:
        self.steps = steps
        self.path = directory / "learner.pg"
        self._factory = factory

    @cached_property
    def accepts_seed(self) -> bool:
        """Whether the factory takes `seed`. It may pass keyword arguments on, or fix the seed."""
        try:
            self._factory(TreasureEnv(), seed=0)
        except TypeError as error:
            if "'seed'" not in str(error):
                raise
            return False
        return True

    @cached_property
    def shared_learner(self) -> Learner:
        """A learner trained on `TreasureEnv`. Rules share it, so they must not train it."""
        return self.train(TreasureEnv())

    def create(self, env: Env, seed: int = 0) -> Learner:
        learner = self._factory(env, seed=seed) if self.accepts_seed else self._factory(env)
        if not isinstance(learner, Learner):
            raise RuleViolationError(f"factory must return a pg.Learner, got {learner!r}.")
        return learner

    def train(self, env: Env, seed: int = 0) -> Learner:
        return self.create(env, seed).learn(self.steps, progress=False)

    def load(self, learner_class: type[Learner], env: Env | None = None) -> Learner:
        """Load the file at `path`, which an instance of `learner_class` wrote."""
        with register_temporarily(learner_class):
            learner: Learner = load(self.path, env)
        return learner
