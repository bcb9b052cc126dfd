"""The read-only interface through which solvers, graphs and policies use a model."""

from collections.abc import Collection, Sequence
from typing import Protocol

from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.utils.arrays import IntArray


class Model(Protocol):
    """A tabular model of an environment, either estimated from transitions or given.

    States and actions are indices into `state_action_index`. A model may grow, but an index never
    changes its meaning.
    """

    @property
    def state_action_index(self) -> StateActionIndex:
        """The keys of the states and actions, and the objective names."""

    @property
    def state_count(self) -> int:
        """The number of states, including those in which no action was tried."""

    @property
    def state_action_count(self) -> int:
        """The number of state-action pairs that have an outcome; 0 for an empty model."""

    @property
    def is_stochastic(self) -> bool:
        """Whether any transition or reward is stochastic. The start distribution is excluded."""

    @property
    def is_exact_model(self) -> bool:
        """Whether the probabilities were given, so that they have no sampling error."""

    @property
    def time_limit(self) -> int | None:
        """The step at which episodes were observed to be truncated, if there is one."""

    @property
    def version(self) -> tuple[int, ...]:
        """A value that changes whenever the states, outcomes or start distribution change."""

    @property
    def revision_count(self) -> int:
        """A counter that changes whenever the outcomes of an existing state-action pair change.

        While it is constant the model only gains pairs, so a solver may work incrementally.
        """

    @property
    def start_states(self) -> Collection[int]:
        """The states in which an episode can start, in the order of `get_start_distribution`."""

    @property
    def start_sample_count(self) -> float:
        """The number of episodes behind the start distribution; infinite if it was given."""

    def get_start_distribution(self) -> StartDistribution:
        """Return the distribution of an episode's first state."""

    def build_mdp(self) -> TabularMDP:
        """Return the model as arrays, which later changes of the model do not affect."""

    def get_tried_actions(self, state: int) -> Collection[int]:
        """Return the actions that have an outcome in `state`."""

    def get_successors(self, state: int, action: int) -> Sequence[tuple[int, bool]]:
        """Return (next state, terminated) for each outcome of a tried action."""

    def count_untried_actions(self) -> IntArray:
        """Return the number of allowed actions with no outcome, with shape (state_count,)."""
