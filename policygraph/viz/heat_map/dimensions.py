"""The components of states, as the discrete dimensions of a heat map."""

import contextlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from policygraph.envs.discretization import ObservationGrid
from policygraph.errors import InputError
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.utils.keys import split_masked_key
from policygraph.viz.labels import DisplayNames, format_component, format_number, truncate_text
from policygraph.viz.layout.node_positions import PositionLookup, look_up_position
from policygraph.viz.state_labels import iterate_components

STEP = "step"

_MAX_LEVEL_COUNT = 200
_MAX_CATEGORY_COUNT = 40
_BIN_COUNT = 20
_MAX_SPARSITY = 3
_MAX_LEVEL_LENGTH = 28


class Dimension(NamedTuple):
    """A discrete variable.

    Attributes:
        name: The title of its axis.
        codes: The level index of each row.
        levels: The label of each level.
        is_numeric: Whether the levels are ordered, so that a tick label need not name each one.
    """

    name: str
    codes: IntArray
    levels: list[str]
    is_numeric: bool = True

    @property
    def used_level_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.codes)))

    def take(self, rows: IntArray) -> Dimension:
        """Return the dimension of the given rows."""
        return self._replace(codes=self.codes[rows])


def build_state_dimensions(
    states: Sequence[Hashable],
    weights: FloatArray,
    names: DisplayNames,
    *,
    component_names: Sequence[str] | None = None,
    positions: PositionLookup = None,
    is_grid: bool = False,
    aggregation: object = None,
) -> list[Dimension]:
    """Return a dimension for each component of `states`, with one row per state.

    An action mask is no component: the states of one observation have the same levels.

    Args:
        states: Distinct state keys.
        weights: The visits of each state. A dimension with too many categories keeps the heaviest.
        names: Names for states of one component.
        component_names: The user's name for each component.
        positions: Gives each state's (x, y), which then replace its components.
        is_grid: Whether states are the (row, column) of a grid world.
        aggregation: What maps observations to `states`. The bins of an `ObservationGrid` are
            labelled with their centers.

    Raises:
        InputError: `component_names` does not have one name for each component.
    """
    states = [split_masked_key(state)[0] for state in states]
    columns: dict[str, list[Any]]
    if positions is not None:
        points = [look_up_position(state, positions) for state in states]
        columns = {"x": [point.real for point in points], "y": [point.imag for point in points]}
    elif any(isinstance(state, tuple) for state in states):
        rows = [dict(iterate_components(state)) for state in states]
        all_names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: [row.get(name) for row in rows] for name in all_names}
    elif names.state_names is None:
        columns = {"state": list(states)}
    else:
        columns = {"state": [_NamedState(state, names.format_state(state)) for state in states]}
    if isinstance(aggregation, ObservationGrid) and positions is None:
        # If the observation also has parts that are not floats, its bins keep their indices.
        widths = aggregation.widths if len(aggregation.widths) == len(columns) else ()
        for name, width in zip(list(columns), widths, strict=False):
            columns[name] = [width * bin_index for bin_index in columns[name]]
    titles = ["row", "column"] if is_grid and positions is None else list(columns)
    if component_names is not None:
        if isinstance(component_names, str) or len(component_names) != len(titles):
            raise InputError(
                f"component_names is {component_names!r}; give a list with one name for each of "
                f"the {len(titles)} components {tuple(titles[:10])}."
            )
        titles = list(map(str, component_names))
    return [
        build_dimension(title, values, weights, is_dense=is_grid or positions is not None)
        for title, values in zip(titles, columns.values(), strict=True)
    ]


class _NamedState(NamedTuple):
    """Sorts by key and prints by name."""

    key: Any
    name: str

    def __str__(self) -> str:
        return self.name


def build_dimension(
    name: str, values: Sequence[Any], weights: FloatArray, *, is_dense: bool = False
) -> Dimension:
    """Discretize `values`: integers by value, other numbers in bins, and the rest as categories.

    With `is_dense`, integers that do not occur keep their level even if they are the majority.
    """
    if not all(type(value) in (int, float) for value in values) or not np.isfinite(values).all():
        return _build_categorical_dimension(name, values, weights)
    numbers = np.array(values, float)
    distinct_numbers, codes = np.unique(numbers, return_inverse=True)
    low = distinct_numbers[0]
    span = distinct_numbers[-1] - low
    is_integral = bool((distinct_numbers % 1 == 0).all())
    has_small_gaps = is_dense or span < _MAX_SPARSITY * len(distinct_numbers)
    if is_integral and span < _MAX_LEVEL_COUNT and has_small_gaps:
        levels = [str(int(low) + offset) for offset in range(int(span) + 1)]
        return Dimension(name, (numbers - low).astype(np.intp), levels)
    if len(distinct_numbers) <= _MAX_CATEGORY_COUNT:
        levels = [str(int(x)) if is_integral else format_number(x) for x in distinct_numbers]
        return Dimension(name, codes, levels)
    bin_count = _MAX_LEVEL_COUNT // 2 if is_dense else _BIN_COUNT
    codes = np.minimum((numbers - low) / span * bin_count, bin_count - 1).astype(np.intp)
    centers = low + (np.arange(bin_count) + 0.5) * span / bin_count
    return Dimension(name, codes, list(map(format_number, centers)))


def _build_categorical_dimension(
    name: str, values: Sequence[Any], weights: FloatArray
) -> Dimension:
    weight_by_value: dict[Any, float] = {}
    for value, weight in zip(values, weights.tolist(), strict=True):
        weight_by_value[value] = weight_by_value.get(value, 0.0) + weight
    heaviest = set(sorted(weight_by_value, key=lambda v: -weight_by_value[v])[:_MAX_CATEGORY_COUNT])
    categories = [value for value in weight_by_value if value in heaviest]
    with contextlib.suppress(TypeError):
        categories = sorted(categories)
    code_by_value = {value: code for code, value in enumerate(categories)}
    levels = [truncate_text(format_component(value), _MAX_LEVEL_LENGTH) for value in categories]
    if len(categories) < len(weight_by_value):
        levels.append(f"{len(weight_by_value) - len(categories):,} others")
    codes = np.array([code_by_value.get(value, len(categories)) for value in values], np.intp)
    return Dimension(name, codes, levels, is_numeric=False)
