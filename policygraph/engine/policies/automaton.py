"""Finite-state automata: the representation of a tabular policy, apart from its promised value."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from policygraph.engine.policies.snapshot import PolicySnapshot, PolicyStep
from policygraph.graphs.entry_store import EntryStore
from policygraph.utils.arrays import FloatArray, IntArray

INITIAL_MEMORY = -1
"""The memory of an automaton before the first step of an episode."""


class StepSelector(Protocol):
    """Selects the steps of one episode, on state and action indices."""

    def select_step(
        self, state: int, reward: Any, previous: PolicyStep | None, step_count: int
    ) -> PolicyStep | None:
        """Return the step to take in `state`, or None to take the fallback action.

        Args:
            state: The state index, which is negative for a state that was never observed.
            reward: The reward of the previous step, or None.
            previous: The step that was really taken before, or None at the start.
            step_count: The number of steps taken so far.
        """


class Automaton(ABC):
    """Selects actions from the state and a finite memory.

    It can be run in two ways that must agree. `start_episode` runs one episode with little
    overhead per step. `advance` runs many at once, which builds its Markov chain under any model.

    Attributes:
        snapshot: The model that it was computed from.
    """

    def __init__(self, snapshot: PolicySnapshot) -> None:
        self.snapshot = snapshot

    @abstractmethod
    def start_episode(self) -> StepSelector:
        """Return the selector for one episode."""

    @abstractmethod
    def advance(
        self, memory: IntArray, states: IntArray, rewards: FloatArray, step_count: int
    ) -> tuple[IntArray, IntArray]:
        """Take one step of many episodes.

        Without a horizon, the result must not depend on `step_count`.

        Args:
            memory: The memory after the previous step, or `INITIAL_MEMORY`; shape (count,).
            states: The current state indices, with shape (count,).
            rewards: The rewards of the previous step, with shape (count, objective_count).
            step_count: The number of steps taken so far.

        Returns:
            The new memory (not negative), and the action index or `NO_ACTION`.
        """

    @abstractmethod
    def get_initial_entries(self) -> tuple[EntryStore, IntArray]:
        """Return the store of its entries and the first entry of each start state.

        The entries may be built on the first call.
        """

    def get_initial_probabilities(self) -> FloatArray:
        """Return the probability of each id of `get_initial_entries`."""
        return self.snapshot.start.probability

    def get_components(self) -> Sequence[tuple[float, Automaton]]:
        """Return (weight, automaton) pairs whose weighted mean value is this automaton's value.

        A mixture returns its components, and `advance` is then called on those alone.
        """
        return [(1.0, self)]

    @property
    def is_sustainable(self) -> bool:
        """False if it cannot earn its reward per step forever."""
        return True

    @property
    def has_stochastic_gain(self) -> bool:
        """Whether the long-run average reward differs between runs."""
        return False


def get_previous_reward(
    previous: PolicyStep, state: int, reward: Any, objective_count: int
) -> FloatArray:
    """Return `reward` as an array or, if it is None, the mean reward of `previous`."""
    if reward is not None:
        return np.asarray(reward, np.float64).ravel()
    if state in previous.rewards:
        return previous.rewards[state]
    return next(iter(previous.rewards.values()), np.zeros(objective_count))
