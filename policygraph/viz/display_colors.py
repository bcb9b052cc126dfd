"""The RGB colors of pictures. A `color` without qualifier is the graph's segment identifier."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from policygraph.utils.arrays import FloatArray, IntArray

TEXT_COLOR = "#22262b"
MUTED_COLOR = "#5b6470"
GRID_COLOR = "#c9ced6"

BASE_PALETTE = (
    "#3f90da",
    "#ffa90e",
    "#bd1f01",
    "#94a4a2",
    "#832db6",
    "#a96b59",
    "#e76300",
    "#b9ac70",
    "#717581",
    "#92dadd",
)
"""The ten colors of Petroff, "Accessible Color Sequences for Data Visualization" (2021)."""

PALETTE_SIZE = 512

_LEVELS_PER_CHANNEL = 16
_CHANNEL_RANGE = (0.08, 0.9)
_MIN_LUMA = 0.25
_MAX_LUMA = 0.72
_CHANNEL_WEIGHTS = np.sqrt([2, 4, 3]) / 3
_MIN_ADJACENT_DISTANCE = 0.25
_DISTANCE_DECAY = 0.9


def get_display_color(index: int) -> str:
    """Return color `index` of the palette as `#rrggbb`. The palette repeats after 512 colors."""
    if 0 <= index < len(BASE_PALETTE):
        return BASE_PALETTE[index]
    return format_rgb(_build_palette()[index % PALETTE_SIZE])


def select_distinct_colors(indices: Sequence[int]) -> list[str]:
    """Return the palette color of each index, unless it resembles that of an earlier index.

    The replacement is the base color that differs most. Base colors themselves are never replaced.
    """
    palette = _build_palette()
    selected = [index % PALETTE_SIZE for index in indices]
    for position, index in enumerate(indices):
        if position and index >= len(BASE_PALETTE):
            distances = _compute_distance(palette[:, None], palette[selected[:position]]).min(
                axis=1
            )
            if distances[selected[position]] < _MIN_ADJACENT_DISTANCE:
                selected[position] = int(distances[: len(BASE_PALETTE)].argmax())
    return [get_display_color(index) for index in selected]


def assign_display_colors(item_count: int, adjacent_pairs: IntArray) -> list[str]:
    """Color the vertices of a graph so that adjacent vertices differ visibly.

    Item `i` starts with palette color `i`. The later item of a pair that is too similar draws the
    next unused color, and the required distance shrinks in each round, so the loop ends. Up to 512
    items all differ; beyond that, colors repeat only between items that are not adjacent.

    Args:
        item_count: The number of vertices.
        adjacent_pairs: Item indices, of shape (pairs, 2).

    Returns:
        A `#rrggbb` color for each item.
    """
    palette = _build_palette()
    pairs = np.sort(adjacent_pairs[adjacent_pairs[:, 0] != adjacent_pairs[:, 1]], axis=1)
    palette_indices = np.arange(item_count) % PALETTE_SIZE
    rng = np.random.default_rng(0)
    min_distance = _MIN_ADJACENT_DISTANCE
    candidates = pairs
    while True:
        first, second = palette[palette_indices[candidates]].transpose(1, 0, 2)
        conflicts = np.unique(candidates[_compute_distance(first, second) < min_distance, 1])
        if not len(conflicts):
            break
        unused = np.setdiff1d(np.arange(PALETTE_SIZE), palette_indices)
        if len(unused) >= len(conflicts):
            palette_indices[conflicts] = rng.permutation(unused)[: len(conflicts)]
        elif item_count <= PALETTE_SIZE:
            palette_indices[conflicts] = rng.permutation(palette_indices[conflicts])
        else:
            palette_indices[conflicts] = rng.integers(PALETTE_SIZE, size=len(conflicts))
        candidates = pairs[np.isin(pairs, conflicts).any(axis=1)]
        min_distance *= _DISTANCE_DECAY
    names = [format_rgb(rgb) for rgb in palette]
    return [names[index] for index in palette_indices.tolist()]


def parse_rgb(display_color: str) -> FloatArray:
    """Return the channels of a `#rrggbb` color, in [0, 1]."""
    return np.array(list(bytes.fromhex(display_color[1:]))) / 255


def format_rgb(rgb: FloatArray) -> str:
    """Return the `#rrggbb` form of three channels in [0, 1]."""
    return "#" + bytes(np.round(rgb * 255).astype(np.uint8)).hex()


def compute_luma(rgb: FloatArray) -> FloatArray:
    """Return the ITU-R BT.601 luma of colors of shape (..., 3)."""
    return np.asarray(rgb @ [0.299, 0.587, 0.114])


@functools.cache
def lighten_color(display_color: str, opacity: float) -> str:
    """Return `display_color` composited over white."""
    return format_rgb(1 - opacity * (1 - parse_rgb(display_color)))


def _compute_distance(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.asarray(np.linalg.norm((first - second) * _CHANNEL_WEIGHTS, axis=-1))


@functools.cache
def _build_palette() -> FloatArray:
    """Extend the base palette by farthest-point sampling (Glasbey et al., 2007)."""
    levels = np.linspace(*_CHANNEL_RANGE, _LEVELS_PER_CHANNEL)
    candidates: FloatArray = np.array(list(itertools.product(levels, repeat=3)), float)
    luma = compute_luma(candidates)
    candidates = candidates[(luma >= _MIN_LUMA) & (luma <= _MAX_LUMA)]
    palette = [parse_rgb(display_color) for display_color in BASE_PALETTE]
    distance: FloatArray = _compute_distance(candidates[:, None], np.array(palette)).min(axis=1)
    while len(palette) < PALETTE_SIZE:
        palette.append(candidates[distance.argmax()])
        distance = np.minimum(distance, _compute_distance(candidates, palette[-1]))
    return np.array(palette)
