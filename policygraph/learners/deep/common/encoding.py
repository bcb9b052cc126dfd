"""Encodings of observations as vectors, and of actions as network outputs."""

import copy
import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from policygraph.envs.masks import describe_action_space
from policygraph.envs.spaces import ActionGridConfig, is_continuous, list_actions
from policygraph.errors import InputError
from policygraph.learners.deep.common.episodes import ActionArray
from policygraph.mdp.mask_parser import ActionLayout, ActionMaskParser
from policygraph.utils.arrays import BoolArray, FloatArray
from policygraph.utils.keys import DictKey, convert_to_array, make_key

type Layout = tuple[Any, ...]
"""("numbers", shape), ("one-hot", start, count), or ("dict" or "tuple", names, layouts)."""

MAX_OBSERVATION_SIZE = 4_096
MAX_ACTION_COUNT = 4_096


@dataclass(frozen=True)
class EncodingConfig:
    """Constants of the encodings. All are empirical.

    Attributes:
        max_one_hot_size: A larger `Discrete` observation is encoded as one number.
        grid_sizes: The points on each bounded axis of an action grid with 1, 2, 3 and 4 axes. A
            network generalizes over actions, so these are finer than the tabular learners' grids.
        unbounded_log_range: An unbounded action reaches about `exp` of this.
        random_action_range: Random continuous actions are drawn from this range and clipped to
            [-1, 1], so that the bounds have positive probability.
    """

    max_one_hot_size: int = 512
    grid_sizes: tuple[int, ...] = (9, 5, 3, 3)
    unbounded_log_range: float = 5.0
    random_action_range: float = 1.2


_CONFIG = EncodingConfig()


@dataclass(frozen=True, eq=False)
class ObservationEncoder:
    """Flattens observations into vectors. A small `Discrete` part becomes one-hot.

    Unlike `gymnasium.spaces.flatten` it accepts values outside the declared bounds, which real
    environments return.

    Attributes:
        layout: The structure of the observation space.
        is_integer: Shape (size,). Which components of a vector are integers.
    """

    layout: Layout
    is_integer: BoolArray

    @classmethod
    def from_space(cls, space: spaces.Space[Any]) -> Self:
        """Create the encoder for `space`.

        Raises:
            InputError: The space is unsupported or has over `MAX_OBSERVATION_SIZE` components.
        """
        layout, is_integer = _build_layout(space)
        if len(is_integer) > MAX_OBSERVATION_SIZE:
            raise InputError(
                f"The observation space {space} has {len(is_integer):,} components; the limit is "
                f"{MAX_OBSERVATION_SIZE:,}. Wrap the environment to return features, not images."
            )
        return cls(layout, is_integer)

    @property
    def size(self) -> int:
        """The length of an encoded observation."""
        return len(self.is_integer)

    def encode(self, observation: Any) -> FloatArray:
        """Return `observation` as a new vector of shape (size,).

        Raises:
            InputError: `observation` does not match the layout, or is not finite.
        """
        try:
            vector = _flatten(self.layout, observation)
        except TypeError, ValueError, LookupError:
            vector = np.zeros(0)
        if len(vector) != len(self.is_integer) or not math.isfinite(sum(vector.tolist())):
            raise InputError(
                f"The observation {observation!r} does not have the shape and type of its "
                "space, or holds NaN or infinity. Check the environment."
            )
        return vector

    def make_state_key(self, vector: FloatArray) -> Hashable:
        """Return the policy graph's node for an encoded observation: its exact `make_key`."""
        return self._build_key(vector, float)

    def make_rounded_state_key(self, vector: FloatArray) -> Hashable:
        """Return the same node with floats at 6 digits."""
        return self._build_key(vector, lambda value: float(f"{value:.6g}"))

    def _build_key(self, vector: FloatArray, convert_float: Callable[[float], float]) -> Hashable:
        components = (
            int(value) if is_integer and value % 1 == 0 else convert_float(value)
            for value, is_integer in zip(vector.tolist(), self.is_integer.tolist(), strict=True)
        )
        return _unflatten(self.layout, components)


def _build_layout(space: spaces.Space[Any]) -> tuple[Layout, BoolArray]:
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        kind = "dict" if isinstance(space, spaces.Dict) else "tuple"
        names: list[Any] = sorted(space, key=str) if kind == "dict" else list(range(len(space)))
        layouts, masks = zip(*(_build_layout(space[name]) for name in names), strict=True)
        return (kind, tuple(names), layouts), np.concatenate(masks)
    if isinstance(space, spaces.Discrete) and int(space.n) <= _CONFIG.max_one_hot_size:
        return ("one-hot", int(space.start), int(space.n)), np.ones(int(space.n), bool)
    if isinstance(space, spaces.Discrete | spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        shape = tuple(map(int, space.shape or ()))
        return ("numbers", shape), np.full(math.prod(shape), not is_continuous(space))
    raise InputError(
        f"The observation space {space} is not supported. Deep learners take Box, Discrete, "
        "MultiDiscrete and MultiBinary, and Tuples and Dicts of them; wrap the environment."
    )


def _flatten(layout: Layout, value: Any) -> FloatArray:
    if layout[0] in ("dict", "tuple"):
        _, names, layouts = layout
        if len(value) != len(names):
            raise ValueError(f"Expected {len(names)} parts.")
        named_layouts = zip(names, layouts, strict=True)
        return np.concatenate([_flatten(part, value[name]) for name, part in named_layouts])
    array = convert_to_array(value)
    if array.dtype.kind in "SU":
        raise TypeError("Text is no number.")
    components = array.astype(float).ravel()
    if layout[0] == "numbers":
        return components
    _, start, count = layout
    if not components.item().is_integer():
        raise ValueError("A Discrete value is an integer.")
    index = int(components.item()) - start
    one_hot = np.zeros(count)
    if 0 <= index < count:
        one_hot[index] = 1
    else:
        # A value outside the space still needs a vector of its own.
        one_hot[0] = index if index < 0 else index + 1
    return one_hot


def _unflatten(layout: Layout, components: Iterator[float]) -> Hashable:
    """Build the key of one part of an observation, consuming its components."""
    match layout:
        case ("dict", names, layouts):
            parts = [_unflatten(part, components) for part in layouts]
            return DictKey(zip(names, parts, strict=True))
        case ("tuple", _, layouts):
            return tuple([_unflatten(part, components) for part in layouts])
        case ("numbers", shape):
            values = list(itertools.islice(components, math.prod(shape)))
            return make_key(np.array(values, object).reshape(shape))
    _, start, count = layout
    one_hot = list(itertools.islice(components, count))
    if 1 in one_hot:
        return int(start + one_hot.index(1))
    return int(start + (one_hot[0] - 1 if one_hot[0] > 0 else one_hot[0]))


@dataclass(frozen=True, eq=False)
class DiscreteActionEncoder:
    """Encodes each of finitely many actions as its index in `actions`.

    Attributes:
        actions: The actions, as the environment takes them.
        layout: The structure of the action space that its masks follow; None to infer it.
    """

    actions: list[Any]
    layout: ActionLayout | None = None
    is_continuous: bool = field(default=False, init=False)

    @property
    def size(self) -> int:
        """The number of actions."""
        return len(self.actions)

    def decode(self, encoded_action: Any) -> Any:
        """Return the action as an object of its own, which the environment may modify."""
        action = self.actions[encoded_action]
        return action if type(action) is int else copy.deepcopy(action)

    def sample(self, rng: np.random.Generator, count: int) -> ActionArray:
        """Return `count` uniformly random encoded actions."""
        return rng.integers(self.size, size=count)

    def parse_mask(self, action_mask: Any) -> BoolArray:
        """Return which actions `action_mask` allows, with shape (size,).

        Raises:
            InputError: `action_mask` does not match the action space.
        """
        is_allowed = np.zeros(self.size, bool)
        is_allowed[list(self._mask_parser.parse(action_mask))] = True
        return is_allowed

    @cached_property
    def _mask_parser(self) -> ActionMaskParser:
        return ActionMaskParser(self.actions, self.layout)


@dataclass(frozen=True, eq=False)
class ContinuousActionEncoder:
    """Encodes the actions of a `Box` with bounds `low` and `high` as vectors in [-1, 1].

    A bounded axis is scaled linearly, and an unbounded one exponentially.
    """

    low: FloatArray
    high: FloatArray
    is_continuous: bool = field(default=True, init=False)

    @property
    def size(self) -> int:
        """The number of dimensions of an action."""
        return self.low.size

    def decode(self, encoded_action: Any) -> FloatArray:
        """Return the action, with the shape and dtype of the `Box`."""
        encoded = np.reshape(encoded_action, self.low.shape)
        low, high, is_bounded = self._finite_bounds
        fraction = (encoded + 1) / 2
        action = low + fraction * (high - low)
        if not is_bounded:
            has_low = np.isfinite(self.low)
            has_high = np.isfinite(self.high)
            log_range = _CONFIG.unbounded_log_range
            above_low = low + np.expm1(log_range * fraction)
            below_high = high - np.expm1(log_range * (1 - fraction))
            action = np.select(
                [has_low & has_high, has_low, has_high],
                [action, above_low, below_high],
                default=2 * np.sinh(log_range * encoded),
            )
        return np.asarray(action.astype(self.low.dtype).clip(self.low, self.high))

    def sample(self, rng: np.random.Generator, count: int) -> ActionArray:
        """Return random encoded actions of shape (count, size)."""
        limit = _CONFIG.random_action_range
        return rng.uniform(-limit, limit, (count, self.size)).clip(-1, 1)

    def parse_mask(self, action_mask: Any) -> None:
        """Return None: Gymnasium defines no mask for a `Box`."""

    @cached_property
    def _finite_bounds(self) -> tuple[FloatArray, FloatArray, bool]:
        """`low` and `high` with 0 for infinity, and whether they had none."""
        bounds = np.array([self.low, self.high], float)
        is_finite = np.isfinite(bounds)
        low, high = np.where(is_finite, bounds, 0)
        return low, high, bool(is_finite.all())


type ActionEncoder = DiscreteActionEncoder | ContinuousActionEncoder


def create_action_encoder(space: spaces.Space[Any]) -> ActionEncoder:
    """Create a continuous encoder for a `Box` of floats, and a discrete one for other spaces."""
    if isinstance(space, spaces.Box) and is_continuous(space):
        return ContinuousActionEncoder(space.low.copy(), space.high.copy())
    return create_discrete_action_encoder(space)


def create_discrete_action_encoder(space: spaces.Space[Any]) -> DiscreteActionEncoder:
    """Create an encoder for all actions of a finite space, or for a grid over a `Box` of floats.

    Raises:
        InputError: The space is unsupported, or has more than `MAX_ACTION_COUNT` actions.
    """
    if isinstance(space, spaces.Box) and is_continuous(space):
        return DiscreteActionEncoder(_build_action_grid(space))
    try:
        actions = list_actions(space)
    except InputError:
        actions = []
    if not 0 < len(actions) <= MAX_ACTION_COUNT:
        raise InputError(
            f"The action space {space} is not supported. Deep learners take one Box of floats, "
            f"or a finite space of up to {MAX_ACTION_COUNT:,} actions; wrap the environment."
        )
    return DiscreteActionEncoder(actions, describe_action_space(space))


def _build_action_grid(space: spaces.Box) -> list[Any]:
    dimension_count = space.low.size
    if not 0 < dimension_count <= len(_CONFIG.grid_sizes):
        raise InputError(
            f"The action space {space} has too many continuous dimensions for a grid, and a "
            "WAE-MDP needs finitely many actions. Use PCN, or wrap the environment to offer a "
            "list of actions."
        )
    size = _CONFIG.grid_sizes[dimension_count - 1]
    return list_actions(space, ActionGridConfig(single_axis_points=size, multi_axis_points=size))
