"""A model that the user supplies, held in arrays."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from policygraph.errors import InputError
from policygraph.mdp.indexing import KeyIndex, StateActionIndex
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.utils.keys import make_key

# Admits thirds typed as 0.3333, and probabilities stored as float32.
_PROBABILITY_TOLERANCE = 2e-4


class RangeIndex(KeyIndex):
    """The index of the keys 0 to `size` - 1, which takes no memory and cannot grow."""

    def __init__(self, size: int) -> None:
        self.keys = range(size)  # type: ignore[assignment]
        self.index_by_key = _IdentityMapping(size)  # type: ignore[assignment]


class _IdentityMapping(Mapping[Hashable, int]):
    def __init__(self, size: int) -> None:
        self._size = size

    def __getitem__(self, key: Hashable) -> int:
        if isinstance(key, int | float | np.number) and 0 <= key < self._size and key == int(key):
            return int(key)
        raise KeyError(key)

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._size))

    def __len__(self) -> int:
        return self._size


class GivenModel:
    """An immutable `Model` with exact probabilities. Distinct keys are always distinct states."""

    is_exact_model = True
    time_limit = None
    version = (0,)
    revision_count = 0
    start_sample_count = float("inf")

    def __init__(self, index: StateActionIndex, mdp: TabularMDP, start: StartDistribution) -> None:
        self.state_action_index = index
        self._mdp = mdp
        self._start = start

    @property
    def state_count(self) -> int:
        return self._mdp.state_count

    @property
    def state_action_count(self) -> int:
        return self._mdp.state_action_count

    @cached_property
    def is_stochastic(self) -> bool:
        return self._mdp.has_stochastic_transitions or self._has_variance

    @cached_property
    def start_states(self) -> Collection[int]:
        return dict.fromkeys(self._start.states.tolist())

    def get_start_distribution(self) -> StartDistribution:
        return self._start

    def build_mdp(self) -> TabularMDP:
        return self._mdp

    def get_tried_actions(self, state: int) -> Collection[int]:
        return self._mdp.get_actions(state)

    def get_successors(self, state: int, action: int) -> Sequence[tuple[int, bool]]:
        return self._mdp.get_successors(state, action)

    def count_untried_actions(self) -> IntArray:
        return np.zeros(self.state_count, np.intp)

    def state_dict(self) -> Checkpoint:
        """Return the model, with its state-action index."""
        mdp = self._mdp
        index = self.state_action_index
        is_range = isinstance(index.states, RangeIndex)
        documents = (index.replace_states(KeyIndex(), 0) if is_range else index).state_dict()
        documents["given_model"] = {"state_count": mdp.state_count, "range": is_range}
        arrays = {
            "given/pair_state": mdp.state,
            "given/pair_action": mdp.action,
            "given/outcome_count": mdp.outcome_count,
            "given/next_state": mdp.next_state,
            "given/terminated": mdp.terminated,
            "given/probability": mdp.probability,
            "given/reward": mdp.reward,
            "given/start_states": self._start.states,
            "given/start_probability": self._start.probability,
        }
        if self._has_variance:
            arrays["given/variance"] = mdp.variance
        return Checkpoint(documents, arrays)

    @classmethod
    def from_state_dict(cls, checkpoint: Checkpoint, index: StateActionIndex) -> GivenModel:
        """Invert `state_dict`, and fill the empty `index`."""
        document = checkpoint.documents["given_model"]
        arrays = checkpoint.arrays
        index.load_state_dict(checkpoint.documents)
        if document["range"]:
            index.states = RangeIndex(document["state_count"])
        mdp = TabularMDP.from_outcomes(
            document["state_count"],
            state=arrays["given/pair_state"],
            action=arrays["given/pair_action"],
            outcome_count=arrays["given/outcome_count"],
            next_state=arrays["given/next_state"],
            terminated=arrays["given/terminated"],
            probability=arrays["given/probability"],
            reward=arrays["given/reward"],
        )
        mdp = replace(mdp, variance=arrays.get("given/variance", mdp.variance))
        start = StartDistribution(arrays["given/start_states"], arrays["given/start_probability"])
        return cls(index, mdp, start)

    @cached_property
    def _has_variance(self) -> bool:
        return bool(self._mdp.variance.any())


def build_given_model(
    index: StateActionIndex,
    mdp: TabularMDP,
    start: Any,
    describe_pair: Callable[[Hashable, Hashable], str],
    *,
    allow_dead_ends: bool = False,
) -> GivenModel:
    """Validate and normalize `mdp`, and merge the outcomes of a pair that share a destination.

    Args:
        index: The keys of its states and actions.
        mdp: The model as the user gave it.
        start: A state, a mapping from states to probabilities, or one probability for each state.
        describe_pair: Names a state and an action in an error message.
        allow_dead_ends: Whether an episode may enter a state that has no action.

    Raises:
        InputError: A probability, a reward or the start is invalid, or a state lacks actions.
    """

    def reject_pair(state_action: int, message: str) -> InputError:
        state = index.states.keys[mdp.state[state_action]]
        action = index.actions.keys[mdp.action[state_action]]
        return InputError(f"{describe_pair(state, action)}: {message}")

    totals = np.bincount(mdp.state_action, mdp.probability, mdp.state_action_count)
    is_invalid = ~(abs(totals - 1) <= _PROBABILITY_TOLERANCE)
    is_invalid[mdp.state_action[mdp.probability < 0]] = True
    if is_invalid.any():
        pair = int(is_invalid.argmax())
        raise reject_pair(pair, _describe_probabilities(mdp.probability[mdp.state_action == pair]))
    if len(mdp.reward):
        outcome = int(np.isfinite(mdp.reward).argmin()) // mdp.objective_count
        try:
            index.reward_validator.validate(mdp.reward[outcome].tolist())
        except InputError as error:
            raise reject_pair(int(mdp.state_action[outcome]), str(error)) from None
    mdp = _normalize_outcomes(mdp, totals)
    has_action = mdp.action_count > 0
    start_distribution = _parse_start(start, index.states, int(has_action.sum()))
    dead_ends = start_distribution.states[~has_action[start_distribution.states]]
    if not allow_dead_ends:
        is_dead_end = ~(has_action[mdp.next_state] | mdp.terminated)
        dead_ends = np.append(dead_ends, mdp.next_state[is_dead_end])
    if len(dead_ends):
        raise InputError(
            f"An episode can be in the state {index.states.keys[dead_ends[0]]!r}, but the model "
            "has no actions for it. Add them, or mark the steps into it as terminated."
        )
    return GivenModel(index, mdp, start_distribution)


def _normalize_outcomes(mdp: TabularMDP, totals: FloatArray) -> TabularMDP:
    if mdp.has_stochastic_transitions:
        keys = (mdp.state_action * mdp.state_count + mdp.next_state) * 2 + mdp.terminated
        keys.sort()
        if (keys[1:] == keys[:-1]).any() or not mdp.probability.all():
            outcomes = np.flatnonzero(mdp.probability)
            mdp = mdp.redirect_outcomes(
                outcomes,
                mdp.next_state[outcomes],
                mdp.terminated[outcomes],
                mdp.probability[outcomes],
            )
            totals = np.bincount(mdp.state_action, mdp.probability)
    if (totals == 1).all():
        return mdp
    return replace(mdp, probability=mdp.probability / totals[mdp.state_action])


def _describe_probabilities(probabilities: FloatArray, subject: str = "probabilities") -> str:
    return (
        f"The {subject} must be at least 0 and sum to 1, but they sum to "
        f"{probabilities.sum():.6g} and the least is {min(probabilities, default=0):.6g}."
    )


def _parse_start(start: Any, states: KeyIndex, min_length: int) -> StartDistribution:
    """Read `start`. A sequence shorter than `min_length` is a state, not an array of probabilities.

    An array may omit the states without actions. Without this minimum, an unknown state such as
    (0, 1) would be read as the probabilities of the first two states.
    """
    key = make_key(start)
    if key in states.index_by_key:
        return StartDistribution.at_state(states.index_by_key[key])
    keys: Sequence[Hashable] = [key]
    weights: Any = [1]
    if isinstance(start, Mapping):
        keys = [make_key(state) for state in start]
        weights = list(start.values())
    elif isinstance(key, tuple) and max(min_length, 1) <= len(key) <= len(states):
        is_numbered = all(state in states.index_by_key for state in range(len(key)))
        keys = range(len(key)) if is_numbered else states.keys[: len(key)]
        weights = key
    try:
        probabilities = np.array(weights, float).reshape(len(keys))
    except TypeError, ValueError:
        keys = [key]
        probabilities = np.ones(1)
    unknown = [state for state in keys if state not in states.index_by_key]
    if unknown:
        raise InputError(
            f"The start {unknown[0]!r} is not a state of the model. Give a state, a dict of "
            "probabilities by state, or an array with a probability for each state."
        )
    if not abs(probabilities.sum() - 1) <= _PROBABILITY_TOLERANCE or (probabilities < 0).any():
        raise InputError(_describe_probabilities(probabilities, "start probabilities"))
    positions = np.flatnonzero(probabilities)
    start_states = np.array(
        [states.index_by_key[keys[position]] for position in positions.tolist()]
    )
    return StartDistribution(start_states, probabilities[positions] / probabilities.sum())
