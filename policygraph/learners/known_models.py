"""The constructors of a tabular learner whose model is given."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import networkx as nx
from numpy.typing import ArrayLike

from policygraph.learners.base import Learner
from policygraph.mdp.given_model import GivenModel
from policygraph.mdp.loaders import (
    TransitionTable,
    load_arrays,
    load_matrices,
    load_networkx,
    load_table,
)


class KnownModelLearner(Learner):
    """A learner that can be made from a table, arrays, matrices or a graph, with no environment."""

    @classmethod
    def from_table(cls, P: TransitionTable, start: Any, **arguments: Any) -> Self:
        """Return a learner with a given model, whose fronts are exact and need no steps.

        Args:
            P: `P[state][action]` lists (probability, next state, reward vector, terminated), as in
                Gymnasium's toy-text environments. Repeated outcomes add up.
            start: A state, a mapping from states to probabilities, or an array with the
                probability of each state.
            **arguments: As for the constructor. `max_length` is the time limit.

        Example:
            >>> from policygraph import NonStationaryLearner
            >>> P = {0: {"walk": [(1, 1, (1, -3), True)],
            ...          "jump": [(0.5, 1, (1, -1), True), (0.5, 2, (0, -1), True)]}}
            >>> NonStationaryLearner.from_table(P, 0).front().values
            array([[ 0.5, -1. ],
                   [ 1. , -3. ]])
        """
        return cls(None, **arguments)._load_model(load_table, P, start)  # noqa: SLF001

    @classmethod
    def from_arrays(
        cls,
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        terminated: ArrayLike,
        start: Any,
        **arguments: Any,
    ) -> Self:
        """Like `from_table`, for one row for each outcome, in any order. The arrays are copied.

        Args:
            state: Integers, with shape (rows,).
            action: Integers, with shape (rows,).
            next_state: Integers, with shape (rows,).
            probability: The probability of the row, given its state and action.
            reward: An array with shape (rows, objectives).
            terminated: Whether the row ends the episode.
            start: As for `from_table`.
            **arguments: As for the constructor.
        """
        return cls(None, **arguments)._load_model(  # noqa: SLF001
            load_arrays,
            state=state,
            action=action,
            next_state=next_state,
            probability=probability,
            reward=reward,
            terminated=terminated,
            start=start,
        )

    @classmethod
    def from_matrices(
        cls, transitions: Iterable[Any], rewards: ArrayLike, start: Any, **arguments: Any
    ) -> Self:
        """Like `from_table`, for one transition matrix for each action.

        With no `max_length`, `gamma` or `continuing`, an episode ends on entering a state that no
        action leaves and that has no reward.

        Args:
            transitions: Dense or sparse matrices with shape (states, states). A row of zeros means
                that the state lacks the action.
            rewards: An array with shape (states, actions, objectives).
            start: As for `from_table`.
            **arguments: As for the constructor.
        """
        learner = cls(None, **arguments)
        task = learner.graph.task
        needs_termination = not (task.continuing or task.max_length or task.gamma < 1)
        return learner._load_model(
            load_matrices, transitions, rewards, start, absorbing_states_terminate=needs_termination
        )

    @classmethod
    def from_networkx(
        cls,
        graph: nx.Graph[Any],
        start: Any,
        goal: Any,
        *,
        costs: Sequence[str] = (),
        rewards: Sequence[str] = (),
        **arguments: Any,
    ) -> Self:
        """Like `from_table`, for paths through a graph.

        Args:
            graph: Any NetworkX graph. An action is the next node or, in a multigraph, the pair
                (next node, edge key).
            start: A node, or a mapping from nodes to probabilities.
            goal: The node at which an episode ends.
            costs: The edge attributes to minimize. They are negated, and come first.
            rewards: The edge attributes to maximize.
            **arguments: As for the constructor. The objectives are named after the attributes.
        """
        costs, rewards = ([n] if isinstance(n, str) else list(n) for n in (costs, rewards))
        arguments.setdefault("objectives", [*costs, *rewards] or None)
        learner = cls(None, **arguments)
        return learner._load_model(load_networkx, graph, start, goal, costs, rewards)

    @abstractmethod
    def _load_model(self, load: Callable[..., GivenModel], *args: Any, **kwargs: Any) -> Self:
        """Solve the model that `load` returns for the learner's index and these arguments."""
