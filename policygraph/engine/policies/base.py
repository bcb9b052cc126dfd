"""The `Policy` and `Controller` interfaces that every learner implements."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
lazy import pandas as pd

from policygraph.engine.policies.action_frame import ActionVisits, build_action_frame
from policygraph.engine.policies.batch import BatchController, ControllerBatch
from policygraph.engine.policies.estimate import Interval, ValueEstimate, ValueKind
from policygraph.errors import EpisodeOverError, InputError
from policygraph.graphs.adjacency import Edge
from policygraph.graphs.entry_store import EntryStore
from policygraph.graphs.notebook import NotebookDisplay
from policygraph.graphs.segments import (
    Cycle,
    EntryKey,
    Segment,
    group_edges_by_entry,
    group_segments,
)
from policygraph.storage.checkpoint import Checkpoint, write_checkpoint
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.utils.files import AnyPath
from policygraph.utils.formatting import format_value
from policygraph.utils.validation import require_path
lazy from policygraph.engine.policies.saved_policy import dump_policy


@dataclass(frozen=True)
class PolicyContext:
    """The task that a policy's value refers to. The policies of one front share it.

    Attributes:
        objectives: The objective names.
        value_kind: What the value is the expectation of.
        horizon: The maximum number of steps of an episode, if there is one.
        gamma: The discount factor of the value.
        is_stochastic: Whether transitions, rewards or start states were observed to vary.
        time_limit: The step at which the environment was observed to truncate every episode.
    """

    objectives: tuple[str, ...]
    value_kind: ValueKind = ValueKind.RETURN
    horizon: int | None = None
    gamma: float = 1.0
    is_stochastic: bool = False
    time_limit: int | None = None


class Controller(ABC):
    """Runs one episode of a policy. Controllers share no mutable state.

    Attributes:
        step_count: The number of actions selected so far.
        unseen_outcomes: The number of outcomes in this episode that the policy had never observed.
        fallback_count: The number of steps on which the fallback action was taken.
    """

    def __init__(self, horizon: int | None = None) -> None:
        self._horizon = horizon
        self.step_count = 0
        self.unseen_outcomes = 0
        self.fallback_count = 0

    def act(self, observation: Any, reward: Any = None, action_mask: Any = None) -> Any:
        """Return the next action.

        Args:
            observation: The current observation.
            reward: The reward of the previous step. If None, its expected value is assumed.
            action_mask: The current action mask, in a form that Gymnasium defines. A masked action
                is never returned.

        Raises:
            EpisodeOverError: The episode has ended.
            UnknownStateError: The task is deterministic, and no action was tried in this state.
            InputError: On any other task, `observation` has another shape or type than those that
                were learned.
        """
        self.require_running(observation)
        return self.advance(observation, reward, action_mask)

    def require_running(self, observation: Any) -> None:
        """Raise `EpisodeOverError` if the horizon or `observation` has ended the episode."""
        is_at_horizon = self._horizon is not None and self.step_count >= self._horizon
        if is_at_horizon or (self.step_count and self.is_terminal(observation)):
            raise EpisodeOverError(
                f"This policy's episode ended after {self.step_count} steps. Call policy.reset(), "
                "or policy.start_episode() for a new controller, when you reset the environment."
            )

    def advance(self, observation: Any, reward: Any = None, action_mask: Any = None) -> Any:
        """Like `act`, for a caller that knows that the episode has not ended."""
        action = self.select_action(observation, reward, action_mask)
        self.step_count += 1
        return action

    @abstractmethod
    def select_action(self, observation: Any, reward: Any, action_mask: Any) -> Any:
        """Return the action for step `step_count`. `advance` calls this once per step."""

    def is_terminal(self, observation: Any) -> bool:
        """Return whether `observation` shows that the previous step ended the episode."""
        return False


class Policy(NotebookDisplay, ABC):
    """One trade-off: a promised value, and the means to earn it.

    Further learning does not change a policy. `start_episode` returns independent controllers;
    `reset` and `act` drive one built-in controller, for the common case of a single environment.

    Args:
        value: The promised value, with shape (objective_count,).
        length: See the attribute.
        context: The task that `value` refers to.

    Attributes:
        value: The promised value. `value_kind` says what it is the expectation of.
        length: The expected number of steps of the episode or trajectory. For a gain, the steps
            into the cycle plus one period.
        index: The position in the front that returned this policy, which selects its display color.
        is_listed: False if `select` found it beyond the front. `index` is then `len(front)`.
        is_supported: False if the value is from a model whose samples barely cover the policy.
        value_scale: The magnitude of each objective on that front.
    """

    def __init__(self, value: FloatArray, length: float, context: PolicyContext) -> None:
        self.value = _copy_read_only(value)
        self.length = length
        self.context = context
        self.index = 0
        self.is_listed = True
        self.is_supported = True
        self.value_scale = abs(self.value)
        self._model_value = self.value
        self._estimate: ValueEstimate | None = None
        self._identity = object()
        self._controller: Controller | None = None
        self._past_unseen_outcomes = 0
        self._past_fallback_count = 0

    @abstractmethod
    def start_episode(self) -> Controller:
        """Return a new controller for one episode. Any number may run at once, on any threads."""

    def start_batch(self, episode_count: int) -> BatchController:
        """Return a controller of `episode_count` concurrent episodes, for a vector environment.

        Raises:
            InputError: `episode_count` is not a positive integer.
        """
        return ControllerBatch(self.start_episode, episode_count)

    def save(self, path: AnyPath) -> None:
        """Write a file that `pg.load_policy` opens. An existing file is replaced atomically.

        It holds the promise and what the policy needs to act, without the learner.

        Raises:
            InputError: The policy's class is not built in.
            StorageError: The file cannot be written. An existing file is unchanged.
        """
        require_path("path", path)
        write_checkpoint(dump_policy(self), path)

    def dump_behavior(self) -> Checkpoint:
        """Return a new checkpoint with what `save` stores of a built-in policy's actions."""
        raise InputError(
            f"A {type(self).__name__} cannot be saved alone: its actions are defined by its code, "
            "and a file stores no code. Use learner.save(path), and pg.load(path).front()."
        )

    @abstractmethod
    def get_initial_entries(self) -> tuple[EntryStore, IntArray]:
        """Return the store that holds this policy's entries, and the ids of its first entries.

        The entries may be built on the first call.
        """

    def get_initial_probabilities(self) -> FloatArray:
        """Return the probability of each id of `get_initial_entries`."""
        _, entry_ids = self.get_initial_entries()
        return np.full(len(entry_ids), 1 / len(entry_ids))

    def estimate_value(self) -> ValueEstimate:
        """Compute `estimate`. The default suits a policy whose return never varies."""
        return ValueEstimate.from_exact_value(self.value)

    def compute_return_variance(self) -> FloatArray:
        """Return the predicted variance of one episode's return, or zeros if there is no model.

        For a gain, it is the limit of T times the variance of the mean reward of T steps.
        """
        return np.zeros(len(self.value))

    @property
    def estimate(self) -> ValueEstimate:
        """`value` with its sampling error, computed on first use."""
        if self._estimate is None:
            self._estimate = self.estimate_value()
        return self._estimate

    @property
    def interval(self) -> Interval:
        """A 95% confidence interval for the true value."""
        return self.estimate.interval

    @property
    def unseen_risk(self) -> float:
        """A 95% upper bound on the probability of an outcome that was never observed."""
        return self.estimate.unseen_risk

    @property
    def model_value(self) -> FloatArray:
        """The value in the model that selected this policy, which its first entries hold."""
        return self._model_value

    @property
    def objectives(self) -> tuple[str, ...]:
        return self.context.objectives

    @property
    def value_kind(self) -> ValueKind:
        return self.context.value_kind

    @property
    def continuing(self) -> bool:
        """Whether the policy runs forever."""
        return self.context.value_kind != ValueKind.RETURN

    @property
    def horizon(self) -> int | None:
        return self.context.horizon

    @property
    def gamma(self) -> float:
        return self.context.gamma

    @property
    def is_stochastic(self) -> bool:
        return self.context.is_stochastic

    @property
    def rate(self) -> FloatArray:
        """The promised reward per step."""
        return self.value if self.value_kind == ValueKind.GAIN else self.value / self.length

    @property
    def sustainable(self) -> bool:
        """False if a continuing policy cannot earn `rate` forever."""
        return True

    @property
    def mean_over_runs(self) -> bool:
        """Whether the gain differs between runs, so that no single run earns `value`."""
        return False

    def count_transient_steps(self, step_count: int) -> float:
        """Return how many of `step_count` steps of a continuing run may deviate from `rate`."""
        return self.length

    def seed(self, seed: int | None) -> None:
        """Seed the policy's own random draws. Only a mixture makes any."""

    def reset(self) -> None:
        """Start a new episode of the built-in controller."""
        self._past_unseen_outcomes = self.unseen_outcomes
        self._past_fallback_count = self.fallback_count
        self._controller = None

    def act(self, observation: Any, reward: Any = None, action_mask: Any = None) -> Any:
        """Return the next action of the built-in controller. See `Controller.act`."""
        if self._controller is None:
            self._controller = self.start_episode()
        return self._controller.act(observation, reward, action_mask)

    @property
    def unseen_outcomes(self) -> int:
        """The number of outcomes passed to `act` that the policy had never observed."""
        current = self._controller.unseen_outcomes if self._controller else 0
        return self._past_unseen_outcomes + current

    @property
    def fallback_count(self) -> int:
        """The number of calls of `act` that returned the fallback action."""
        current = self._controller.fallback_count if self._controller else 0
        return self._past_fallback_count + current

    def copy(self) -> Self:
        """Return an equal policy that has a built-in controller of its own."""
        duplicate = copy.copy(self)
        duplicate._controller = None  # noqa: SLF001
        duplicate._past_unseen_outcomes = 0  # noqa: SLF001
        duplicate._past_fallback_count = 0  # noqa: SLF001
        return duplicate

    def with_value(self, value: FloatArray, estimate: ValueEstimate | None = None) -> Self:
        """Return a copy that promises `value`, and has the same `model_value`.

        Args:
            value: The new promise.
            estimate: Its sampling error. If None, `estimate_value` computes it on first use.
        """
        duplicate = self.copy()
        duplicate.value = _copy_read_only(value)
        duplicate._estimate = estimate  # noqa: SLF001
        return duplicate

    def first_entries(self) -> list[EntryKey]:
        """Return the (state, action, color) of the first entry in each start state."""
        entries, entry_ids = self.get_initial_entries()
        entry_ids = entry_ids[self.get_initial_probabilities() > 0]
        return list(group_edges_by_entry(entries.iterate_edges(entry_ids)))

    def edges(self) -> list[Edge]:
        """Return its edges in the policy graph, as (state, next state, key, attributes)."""
        entries, entry_ids = self.get_initial_entries()
        return list(entries.iterate_edges(entries.find_reachable(entry_ids)[::-1]))

    def actions(self) -> dict[Hashable, set[Hashable]]:
        """Return the actions that it takes in each state that it reaches."""
        actions_by_state: dict[Hashable, set[Hashable]] = {}
        for state, _, _, attributes in self.edges():
            actions_by_state.setdefault(state, set()).add(attributes["action"])
        return actions_by_state

    def count_visits(self) -> ActionVisits:
        """Return how often it takes each action in each state; by default, from its entries."""
        return ActionVisits.from_entries(self)

    def to_frame(self) -> pd.DataFrame:
        """Return what it does in each state that it reaches, and how often.

        Returns:
            A DataFrame with the columns `state`, `action` and `visits`, and with `step` (from 0)
            and `color` where the action depends on them. `visits` is the expected count in one
            episode or trajectory, or for a reward per step the long-run fraction of steps. If an
            episode may never end, the count is discounted. `frame.attrs["visits"]` says which.
        """
        return build_action_frame(self.count_visits(), sorts_states=self.is_stochastic)

    def segments(self) -> list[Segment]:
        """Return its segments, without its cycles."""
        segments = group_segments(self.edges(), self.objectives)
        return [segment for segment in segments if not isinstance(segment, Cycle)]

    def cycles(self) -> list[Cycle]:
        """Return the cycles that it repeats forever."""
        segments = group_segments(self.edges(), self.objectives)
        return [segment for segment in segments if isinstance(segment, Cycle)]

    def to_drn(self, path: AnyPath | None = None) -> str:
        """Return its Markov chain in Storm's DRN format, and write it to `path` if given.

        Raises:
            InputError: `value` was measured by running the policy, so there is no chain.
        """
        raise InputError(
            "This policy's value was measured by running it, so it has no Markov chain to export. "
            "Check its value with pg.evaluate."
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and self._identity is other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        value = format_value(self.value, self.objectives)
        return f"<{type(self).__name__} {value} {self.describe_duration()}>"

    def describe_duration(self) -> str:
        """Return the text that follows the value in `repr`."""
        if self.value_kind != ValueKind.GAIN:
            return f"in {self.length:.6g} steps"
        return "per step, as a mean over runs" if self.mean_over_runs else "per step"


def _copy_read_only(value: FloatArray) -> FloatArray:
    duplicate = np.array(value, np.float64)
    duplicate.flags.writeable = False
    return duplicate
