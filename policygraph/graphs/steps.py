"""The arguments of the key-level operations, and their validation."""

import math
from collections.abc import Hashable, Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from policygraph.errors import InputError
from policygraph.graphs.entry_store import END, EntryStore
from policygraph.graphs.errors import InvalidEditError
from policygraph.graphs.segments import EntryKey
from policygraph.mdp.rewards import RewardValidator
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.keys import make_key, reject_nan
from policygraph.utils.tolerances import CANCELLATION_RTOL, PROBABILITY_ATOL
from policygraph.utils.validation import require_bool


class Outcome(NamedTuple):
    """One possible result of an action, which becomes one edge of a policy graph.

    Attributes:
        next_state: The state that follows.
        reward: One number for each objective.
        probability: The probability of this outcome.
        terminated: Whether it ends the episode.
        successor: The (state, action, color) of the entry to continue with at `next_state`.
    """

    next_state: Any
    reward: Any
    probability: float = 1.0
    terminated: bool = False
    successor: EntryKey | None = None


class Step(NamedTuple):
    """A validated (state, action, outcomes), in which states are keys and rewards are lists.

    Attributes:
        action: The action in the form that the environment accepts.
        successor_ids: The id of each outcome's successor, or `END`.
    """

    state: Hashable
    action: Any
    outcomes: list[Outcome]
    successor_ids: list[int]


def find_entry(entries: EntryStore, key: Any, *, allow_pruned: bool = False) -> int:
    """Return the id of the entry whose key is (state, action, color).

    Raises:
        InvalidEditError: There is no such entry, or it is pruned and `allow_pruned` is False.
    """
    if not isinstance(key, tuple | list) or len(key) != 3 or not isinstance(key[2], Integral):
        raise InvalidEditError(f"A key must be a tuple (state, action, color), got {key!r}.")
    index = entries.state_action_index
    state = index.states.index_by_key.get(make_key(key[0]))
    action = index.actions.index_by_key.get(make_key(key[1]))
    entry_ids = np.flatnonzero(entries.color[: entries.size] == key[2])
    entry_ids = entry_ids[
        (entries.state[entry_ids] == state) & (entries.action[entry_ids] == action)
    ]
    if not len(entry_ids):
        raise InvalidEditError(
            f"The graph has no entry {key!r}. Note that split and reconnect change colors; "
            "graph.q_table() lists the current keys."
        )
    entry_id = int(entry_ids[-1])
    if not allow_pruned and not entries.is_active[entry_id]:
        raise InvalidEditError(f"The entry {key!r} is pruned. Give a live entry.")
    return entry_id


def parse_steps(entries: EntryStore, steps: Any) -> list[Step]:
    """Validate a sequence of (state, action, outcomes) without changing anything.

    Raises:
        InputError: A step is malformed, or its outcomes are not a probability distribution.
    """
    rows = list(steps) if isinstance(steps, Iterable) else []
    if not rows or not all(isinstance(row, tuple | list) and len(row) == 3 for row in rows):
        raise InvalidEditError(
            f"steps must be a non-empty list of (state, action, outcomes), got {steps!r}."
        )
    validator = RewardValidator(entries.state_action_index.objectives)
    return [_parse_step(entries, validator, *row) for row in rows]


def build_step_mdp(entries: EntryStore, steps: list[Step]) -> TabularMDP:
    """Return the MDP whose pair `i` is `steps[i]`, after indexing any new states and actions."""
    index = entries.state_action_index
    states = np.array([index.states.add(step.state) for step in steps])
    outcomes = [outcome for step in steps for outcome in step.outcomes]
    next_states = np.array([index.states.add(outcome.next_state) for outcome in outcomes])
    rewards = np.array([outcome.reward for outcome in outcomes], float)
    return TabularMDP(
        state_count=len(index.states),
        state=states,
        action=np.array([index.add_action(step.action) for step in steps]),
        outcome_count=np.array([len(step.outcomes) for step in steps]),
        visit_count=np.full(len(steps), np.inf),
        next_state=next_states,
        terminated=np.array([outcome.terminated for outcome in outcomes]),
        ambiguous_termination=np.zeros(len(outcomes), bool),
        probability=np.array([outcome.probability for outcome in outcomes]),
        reward=rewards,
        variance=np.zeros_like(rewards),
    )


def parse_key(parameter_name: str, value: Any) -> Hashable:
    """Return the key of a state or action that a user gave.

    Raises:
        InputError: `value` is None, is unhashable or contains a NaN.
    """
    return reject_nan(parameter_name, make_key(value))


def _parse_step(
    entries: EntryStore, validator: RewardValidator, state: Any, action: Any, outcomes: Any
) -> Step:
    state = parse_key("state", state)
    description = f"state {state!r} and action {parse_key('action', action)!r}"
    if isinstance(outcomes, Outcome):
        outcomes = [outcomes]
    arguments = list(outcomes) if isinstance(outcomes, Iterable) else []
    if not arguments or not all(isinstance(outcome, Outcome) for outcome in arguments):
        raise InvalidEditError(
            f"The outcomes of {description} must be a non-empty list of pg.Outcome, got "
            f"{outcomes!r}."
        )
    parsed = [_parse_outcome(validator, outcome) for outcome in arguments]
    total = math.fsum(outcome.probability for outcome in parsed)
    if abs(total - 1) > PROBABILITY_ATOL:
        raise InvalidEditError(f"The probabilities of {description} sum to {total:.9g}, not to 1.")
    if len(parsed) == 1 or abs(total - 1) > CANCELLATION_RTOL:
        parsed = [outcome._replace(probability=outcome.probability / total) for outcome in parsed]
    if len({(outcome.next_state, outcome.terminated) for outcome in parsed}) < len(parsed):
        raise InvalidEditError(
            f"Two outcomes of {description} have the same next_state and terminated. Merge them "
            "into one, with their total probability and mean reward."
        )
    return Step(state, action, parsed, [_find_successor(entries, outcome) for outcome in parsed])


def _parse_outcome(validator: RewardValidator, outcome: Outcome) -> Outcome:
    probability: Any = outcome.probability
    if not isinstance(probability, Real) or not 0 < float(probability) <= 1 + PROBABILITY_ATOL:
        raise InvalidEditError(f"probability must be in (0, 1], got {probability!r}.")
    try:
        reward = validator.validate(outcome.reward)
    except InputError:
        expected = f"for each of {list(validator.objectives) or 'the objectives'}"
        raise InvalidEditError(
            f"reward must have one finite number {expected}, got {outcome.reward!r}."
        ) from None
    return Outcome(
        next_state=parse_key("next_state", outcome.next_state),
        reward=reward,
        probability=float(probability),
        terminated=require_bool("terminated", outcome.terminated),
        successor=outcome.successor,
    )


def _find_successor(entries: EntryStore, outcome: Outcome) -> int:
    if outcome.successor is None:
        return END
    if outcome.terminated:
        raise InvalidEditError(
            f"An outcome with terminated=True cannot have the successor {outcome.successor!r}."
        )
    entry_id = find_entry(entries, outcome.successor)
    if entries.get_key(entry_id)[0] != outcome.next_state:
        raise InvalidEditError(
            f"The successor {outcome.successor!r} is not an entry of the outcome's next_state "
            f"{outcome.next_state!r}."
        )
    return entry_id
