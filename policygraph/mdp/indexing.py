"""The mapping between states and actions and their integer indices."""

import copy
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any

from policygraph.errors import InputError, UnknownStateError
from policygraph.mdp.key_schema import StateKeyValidator
from policygraph.mdp.mask_parser import ActionMaskParser
from policygraph.mdp.rewards import RewardValidator
from policygraph.storage.json_codec import decode_value, encode_value
from policygraph.utils.keys import (
    are_keys_close,
    has_low_precision,
    make_key,
    make_masked_key,
    split_masked_key,
)
from policygraph.utils.tolerances import FLOAT32_EPSILON, FLOAT64_RTOL


def copy_action(action: Any) -> Any:
    """Return a copy of `action` that can be saved. A tensor becomes a number or a list."""
    if type(action) is int or type(action) is str:
        return action
    return action.tolist() if hasattr(action, "detach") else copy.deepcopy(action)


class KeyIndex:
    """Assigns consecutive indices to hashable keys, in order of first appearance.

    Attributes:
        keys: The key of each index.
        index_by_key: The index of each key.
    """

    def __init__(self, keys: Iterable[Hashable] = ()) -> None:
        self.keys = list(keys)
        self.index_by_key = {key: index for index, key in enumerate(self.keys)}

    def __len__(self) -> int:
        return len(self.keys)

    def add(self, key: Hashable) -> int:
        """Return the index of `key`, and assign one first if it is new."""
        index = self.index_by_key.setdefault(key, len(self.keys))
        if index == len(self.keys):
            self.keys.append(key)
        return index


class StateActionIndex:
    """The append-only indices that a model, its policy graph and its policies share.

    Attributes:
        states: The states. Their keys are the nodes of the policy graph and the observed model.
        actions: The actions. Their keys are the `action` attribute of an edge.
        action_values: Each action in the form that the environment accepts.
        reward_validator: Checks rewards, and holds the objective names.
        make_state_key: Maps an observation to the key of its state.
        max_step: If set, a state's key is (that key, step), and later steps count as this one.
        mask_parser: Maps an action mask to action indices.
        has_float32_states: Whether observations were rounded to float32 or less.
        has_float32_rewards: Whether rewards were, or are computed from such observations.
    """

    def __init__(
        self,
        states: KeyIndex | None = None,
        actions: KeyIndex | None = None,
        action_values: list[Any] | None = None,
        objectives: Iterable[str] = (),
        make_state_key: Callable[[Any], Hashable] = make_key,
    ) -> None:
        self.states = KeyIndex() if states is None else states
        self.actions = KeyIndex() if actions is None else actions
        self.action_values = [] if action_values is None else action_values
        self.reward_validator = RewardValidator(objectives)
        self.make_state_key = make_state_key
        self.max_step: int | None = None
        self.mask_parser = ActionMaskParser(self.action_values)
        self.has_float32_states = False
        self.has_float32_rewards = False
        self._key_validator: StateKeyValidator | None = None

    @property
    def objectives(self) -> tuple[str, ...]:
        """The objective names; empty until they are given or a reward is validated."""
        return self.reward_validator.objectives

    def replace_states(self, states: KeyIndex, max_step: int) -> StateActionIndex:
        """Return an index with the same actions and objectives, whose states include the step."""
        index = copy.copy(self)
        index.states = states
        index.max_step = max_step
        return index

    def copy(self, state_keys: Iterable[Hashable]) -> StateActionIndex:
        """Return an index that can grow independently of this one, with `state_keys` as states."""
        index = StateActionIndex(
            states=KeyIndex(state_keys),
            actions=KeyIndex(self.actions.keys),
            action_values=list(self.action_values),
            objectives=self.objectives,
            make_state_key=self.make_state_key,
        )
        index.max_step = self.max_step
        index.mask_parser.layout = self.mask_parser.layout
        index.has_float32_states = self.has_float32_states
        index.has_float32_rewards = self.has_float32_rewards
        return index

    @property
    def is_aggregated(self) -> bool:
        """Whether a state may stand for several observations."""
        return self.make_state_key is not make_key

    def record_dtypes(self, observation: Any, reward: Any) -> None:
        """Set the rounding tolerances from an observation and a reward."""
        self.has_float32_states |= has_low_precision(observation)
        self.has_float32_rewards |= self.has_float32_states or has_low_precision(reward)

    def are_states_close(self, key: Hashable, other: Hashable) -> bool:
        """Return whether the observations of two state keys differ only by rounding error."""
        return are_keys_close(key, other, is_float32=self.has_float32_states)

    def is_reward_rounding(self, difference: Any, reward: Any) -> Any:
        """Return whether `difference` from `reward` is rounding error, for floats or arrays."""
        tolerance = FLOAT32_EPSILON if self.has_float32_rewards else FLOAT64_RTOL
        # Large integers, such as amounts of money, are exact.
        return (abs(difference) <= tolerance * abs(reward)) & (abs(difference) < 1)

    def parse_current_mask(self, action_mask: Any) -> tuple[int, ...]:
        """Return the allowed action indices, for a step in which one must be taken.

        Raises:
            InputError: `action_mask` is invalid, or allows no action.
        """
        allowed_actions = self.mask_parser.parse(action_mask)
        if not allowed_actions:
            raise InputError(
                "action_mask allows none of the policy's actions. Allow at least one action, or "
                "end the episode."
            )
        return allowed_actions

    def make_masked_key(self, key: Hashable, allowed_actions: Iterable[int]) -> Hashable:
        """Return the key of the state in which the observation `key` allows these actions."""
        action_keys = self.actions.keys
        return make_masked_key(key, tuple([action_keys[action] for action in allowed_actions]))

    def add_action(self, action: Any) -> int:
        """Return the index of `action`, and store a copy of it first if it is new."""
        index = self.actions.add(make_key(action))
        if index == len(self.action_values):
            self.action_values.append(copy_action(action))
        return index

    def get_action(self, index: int) -> Any:
        """Return a copy of the action at `index`, since an environment may modify its argument."""
        value = self.action_values[index]
        return value if type(value) is int else copy.deepcopy(value)

    def find_state(
        self,
        observation: Any,
        expected: Collection[int] = (),
        step: int = 0,
        *,
        allowed_actions: Iterable[int] | None = None,
        state_count: float = math.inf,
    ) -> int:
        """Return the index of the state of `observation`.

        Args:
            observation: An observation of the environment.
            expected: States that also match if their keys differ only by rounding error or, if
                `allowed_actions` is None, in their masks.
            step: The number of earlier steps of the episode, for states that include it.
            allowed_actions: The current mask. It selects the observation's state with that mask, if
                there is one among the first `state_count` states.
            state_count: See `allowed_actions`.

        Raises:
            UnknownStateError: No state matches.
        """
        key = self.make_state_key(observation)
        index = self._get_state(key, step)
        masks: list[Hashable] | None = None
        if allowed_actions is not None:
            masked_key = self.make_masked_key(key, allowed_actions)
            masked_index = self._get_state(masked_key, step)
            masks = [split_masked_key(masked_key)[1], None]
            if masked_index is not None and masked_index < state_count:
                index = masked_index
                masks.pop()
        if index not in expected:
            close_state = self._find_close_state(key, expected, masks)
            if close_state is not None:
                return close_state
        if index is None:
            example = f" States look like {self.states.keys[0]!r}." if self.states else ""
            raise UnknownStateError(
                f"The state {key!r} was never seen while learning.{example} Check that the "
                "environment is the one that was learned, or learn for more steps."
            )
        return index

    def validate_state_key(self, key: Hashable) -> None:
        """Raise `InputError` if the key of an observation has another shape or type than states."""
        validator = self._key_validator
        if validator is None or validator.state_keys is not self.states.keys:
            validator = StateKeyValidator(self.states.keys, has_step=self.max_step is not None)
            self._key_validator = validator
        validator.validate(key)

    def _get_state(self, key: Hashable, step: int) -> int | None:
        if self.max_step is not None:
            key = (key, min(step, self.max_step))
        return self.states.index_by_key.get(key)

    def _find_close_state(
        self, key: Hashable, states: Iterable[int], masks: list[Hashable] | None
    ) -> int | None:
        """Return one of `states` that is close to `key`, with the earliest possible of `masks`."""
        state_by_mask: dict[Hashable, int] = {}
        for state in states:
            other: Any = self.states.keys[state]
            other, mask = split_masked_key(other if self.max_step is None else other[0])
            if self.are_states_close(key, other):
                state_by_mask.setdefault(mask, state)
        matches = [mask for mask in masks or state_by_mask if mask in state_by_mask]
        return state_by_mask[matches[0]] if matches else None

    def state_dict(self) -> dict[str, Any]:
        """Return the checkpoint documents that describe the objectives, states and actions."""
        return {
            "objectives": self.objectives,
            "states": [encode_value(key) for key in self.states.keys],
            "actions": [encode_value(action) for action in self.action_values],
            "action_space": self.mask_parser.layout,
            "float32": [self.has_float32_states, self.has_float32_rewards],
        }

    def load_state_dict(self, documents: Mapping[str, Any]) -> None:
        """Fill an empty index with what `state_dict` returned."""
        self.reward_validator.objectives = tuple(documents["objectives"])
        self.states = KeyIndex(map(decode_value, documents["states"]))
        self.mask_parser.layout = documents.get("action_space")
        self.has_float32_states, self.has_float32_rewards = documents.get("float32", (True, True))
        for action in documents["actions"]:
            self.add_action(decode_value(action))
