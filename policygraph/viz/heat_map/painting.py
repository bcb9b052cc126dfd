"""Rendering of a faceted heat map into one matplotlib `Axes`."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import PolyCollection
lazy from matplotlib.patches import Patch, Rectangle

from policygraph.engine.policies.visits import VisitUnit
from policygraph.utils.arrays import FloatArray, IntArray, argmax_by_group, group_rows
from policygraph.viz.display_colors import (
    GRID_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    compute_luma,
    lighten_color,
    parse_rgb,
)
from policygraph.viz.heat_map.categories import Categories
from policygraph.viz.heat_map.dimensions import Dimension
from policygraph.viz.heat_map.facets import Facets
from policygraph.viz.labels import format_percentage
from policygraph.viz.layout.base import measure_text
from policygraph.viz.plots.axes import disable_math_text, get_or_create_axes, label_axes

_PLOT_WIDTH = 460
_MAX_PLOT_HEIGHT = 560
_MAX_CELL_SIZE = 44
_FACET_GAP = 14 + 22j
_MARGINS = 220 + 125j
_MIN_FIGURE_SIZE = 520 + 300j
_MIN_OPACITY = 0.2
_MIN_SECONDARY_FRACTION = 0.02
_MIN_FONT_SIZE = 5.5
_MAX_FONT_SIZE = 10
_TICK_FONT_SIZE = 8.5
_MAX_TEXT_COUNT = 600
_MIN_OUTLINED_CELL_SIZE = 9
_CAPTION_LINE_LENGTH = 95


@dataclass(frozen=True, eq=False)
class HeatMap:
    """Rows with a cell, a category and a weight. Lengths in this module are in points.

    Attributes:
        title: The heading.
        x: The horizontal dimension.
        y: The vertical dimension.
        facets: The panel of each row.
        categories: The category of each row.
        weights: The visits of each row.
        unit: What `weights` measures.
        is_y_downward: Whether the first level of `y` is at the top.
        shows_weights: Whether a cell's text is its weight, not its category.
        notes: Sentences for the caption.
    """

    title: str
    x: Dimension
    y: Dimension
    facets: Facets
    categories: Categories
    weights: FloatArray
    unit: VisitUnit
    is_y_downward: bool = False
    shows_weights: bool = False
    notes: tuple[str, ...] = ()


class _Grid:
    """Maps cells to data coordinates, in which a cell is 1 by 1 and y grows downward."""

    def __init__(self, heat_map: HeatMap) -> None:
        self.width = len(heat_map.x.levels)
        self.height = len(heat_map.y.levels)
        self.facet_count = len(heat_map.facets.titles)
        cell_sizes = {count: self._fit_cell_size(count) for count in range(self.facet_count, 0, -1)}
        self.column_count = max(
            cell_sizes, key=lambda n: min(cell_sizes[n].real, cell_sizes[n].imag * 1.3)
        )
        self.row_count = math.ceil(self.facet_count / self.column_count)
        self.column_count = math.ceil(self.facet_count / self.row_count)
        cell_size = cell_sizes[self.column_count]
        # Cells are square, unless a much longer x axis would leave the plot a thin strip.
        side = min(cell_size.real, cell_size.imag)
        self.cell_size = complex(
            min(cell_size.real, max(1.5 * side, 30)), min(cell_size.imag, max(side, 14))
        )
        if self.width > 40 and self.height > 40:
            self.cell_size = complex(side, side)
        self.x_pitch = self.width + _FACET_GAP.real / self.cell_size.real
        self.y_pitch = self.height + _FACET_GAP.imag / self.cell_size.imag
        self.x_extent = (self.column_count - 1) * self.x_pitch + self.width
        self.top = (self.height - self.y_pitch) if self.facet_count > 1 else 0
        self.bottom = (self.row_count - 1) * self.y_pitch + self.height

    @property
    def plot_size(self) -> complex:
        height = (self.bottom - self.top) * self.cell_size.imag
        return complex(self.x_extent * self.cell_size.real, height)

    def get_origins(self, facets: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the x and y of the upper left corner of each of `facets`."""
        rows, columns = np.divmod(facets, self.column_count)
        return columns * self.x_pitch, rows * self.y_pitch

    def _fit_cell_size(self, column_count: int) -> complex:
        row_count = math.ceil(self.facet_count / column_count)
        width = (_PLOT_WIDTH - (column_count - 1) * _FACET_GAP.real) / column_count / self.width
        height = (_MAX_PLOT_HEIGHT - row_count * _FACET_GAP.imag) / row_count / self.height
        return complex(min(width, _MAX_CELL_SIZE), min(height, _MAX_CELL_SIZE))


def paint_heat_map(heat_map: HeatMap, ax: Axes | None) -> Axes:
    """Draw `heat_map` on `ax`, or on a new figure that is sized to fit it."""
    grid = _Grid(heat_map)
    cell_size = grid.cell_size
    if ax is None:
        size = grid.plot_size + _MARGINS + measure_text(heat_map.y.levels, _TICK_FONT_SIZE).real
        inches = (max(size.real, _MIN_FIGURE_SIZE.real), max(size.imag, _MIN_FIGURE_SIZE.imag))
        ax = get_or_create_axes(None, (inches[0] / 72, inches[1] / 72))
    else:
        bounds = ax.get_window_extent()
        points_per_pixel = 72 / ax.figure.dpi
        cell_size = complex(
            bounds.width * points_per_pixel / grid.x_extent,
            bounds.height * points_per_pixel / (grid.bottom - grid.top),
        )
    has_mixed_cells, max_weight = _paint_cells(ax, heat_map, grid, cell_size)
    _paint_frames(ax, heat_map, grid, cell_size)
    _paint_legend(ax, heat_map, max_weight)
    ax.set_title(heat_map.title, parse_math=False, loc="left", fontsize=11, fontweight="bold")
    notes = ["Blank cells have no known visits.", *heat_map.notes]
    if has_mixed_cells:
        notes.insert(1, "A corner shows the second most frequent action of its cell.")
    ax.annotate(
        "\n".join(textwrap.wrap(" ".join(notes), _CAPTION_LINE_LENGTH)),
        xy=(0, 0),
        xycoords=("axes fraction", ax.xaxis.label),
        xytext=(0, -6),
        textcoords="offset points",
        va="top",
        color=MUTED_COLOR,
        fontsize=8,
        parse_math=False,
    )
    return ax


def _paint_cells(
    ax: Axes, heat_map: HeatMap, grid: _Grid, cell_size: complex
) -> tuple[bool, float]:
    """Draw the cells, and return whether any has a corner, and the largest weight of one."""
    categories = heat_map.categories
    cell_rows, cells = group_rows(heat_map.x.codes, heat_map.y.codes, heat_map.facets.codes)
    group_first_rows, groups = group_rows(categories.codes, cells)
    group_cells = cells[group_first_rows]
    group_codes = categories.codes[group_first_rows]
    group_weights = np.bincount(groups, heat_map.weights).astype(float)
    cell_weights = np.bincount(cells, heat_map.weights).astype(float)
    top_groups = argmax_by_group(group_weights, group_cells)
    group_weights[top_groups] = -1
    second_groups = argmax_by_group(group_weights, group_cells)
    is_mixed = group_weights[second_groups] > _MIN_SECONDARY_FRACTION * cell_weights
    left, top = grid.get_origins(heat_map.facets.codes[cell_rows])
    y_codes = heat_map.y.codes[cell_rows]
    left = left + heat_map.x.codes[cell_rows]
    top = top + (y_codes if heat_map.is_y_downward else grid.height - 1 - y_codes)
    corners = np.column_stack([left, top])[:, None]
    max_weight = float(cell_weights.max())
    opacities = _compute_opacity(cell_weights / (max_weight or 1))[:, None]
    palette = np.array([parse_rgb(display_color) for display_color in categories.display_colors])
    top_colors = palette[group_codes[top_groups]]
    fills = 1 - opacities * (1 - top_colors)
    is_outlined = min(cell_size.real, cell_size.imag) >= _MIN_OUTLINED_CELL_SIZE
    outline: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.8 if is_outlined else 0}
    squares = corners + np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    ax.add_collection(PolyCollection(list(squares), facecolors=fills, **outline))
    if is_mixed.any():
        triangles = corners[is_mixed] + np.array([(1, 0.55), (1, 1), (0.55, 1)])
        second_colors = palette[group_codes[second_groups]]
        corner_fills = 1 - opacities * (1 - second_colors)
        ax.add_collection(
            PolyCollection(list(triangles), facecolors=corner_fills[is_mixed], **outline)
        )
    if heat_map.shows_weights:
        texts = [_format_weight(weight, heat_map.unit) for weight in cell_weights.tolist()]
    else:
        texts = [categories.texts[code] for code in group_codes[top_groups].tolist()]
    text_size = measure_text(set(texts), 1).real
    font_size = min(_MAX_FONT_SIZE, 0.9 * cell_size.real / (text_size or 1), 0.75 * cell_size.imag)
    if font_size >= _MIN_FONT_SIZE and len(texts) <= _MAX_TEXT_COUNT:
        for x, y, text, luma in zip(left, top, texts, compute_luma(fills), strict=True):
            ax.text(
                x + 0.5,
                y + 0.5,
                text,
                color="white" if luma < 0.5 else TEXT_COLOR,
                fontsize=font_size,
                ha="center",
                va="center_baseline",
                parse_math=False,
                in_layout=False,
            )
    return bool(is_mixed.any()), max_weight


def _paint_frames(ax: Axes, heat_map: HeatMap, grid: _Grid, cell_size: complex) -> None:
    lefts, tops = grid.get_origins(np.arange(grid.facet_count))
    facet_width = grid.x_pitch * cell_size.real
    title_size = min(9, facet_width / max(measure_text(heat_map.facets.titles, 1).real, 1))
    for left, top, title in zip(lefts, tops, heat_map.facets.titles, strict=True):
        frame = Rectangle((left, top), grid.width, grid.height, fill=False, color=GRID_COLOR)
        ax.add_patch(frame).set(linewidth=0.8, clip_on=False)
        if title:
            ax.annotate(
                title,
                xy=(left, top),
                xytext=(0, 4),
                textcoords="offset points",
                fontsize=title_size,
                parse_math=False,
            )
    label_size = measure_text(heat_map.x.levels, _TICK_FONT_SIZE).real + 4
    is_rotated = not heat_map.x.is_numeric and label_size > cell_size.real
    x_levels = _select_ticks(heat_map.x, label_size / cell_size.real)
    y_levels = _select_ticks(heat_map.y, 1.3 * _TICK_FONT_SIZE / cell_size.imag)
    y_offsets = y_levels if heat_map.is_y_downward else grid.height - 1 - y_levels
    ax.set_xticks(
        (np.unique(lefts)[:, None] + x_levels + 0.5).ravel(),
        [heat_map.x.levels[level] for level in np.tile(x_levels, grid.column_count)],
        parse_math=False,
        rotation=90 if is_rotated else 0,
    )
    ax.set_yticks(
        (np.unique(tops)[:, None] + y_offsets + 0.5).ravel(),
        [heat_map.y.levels[level] for level in np.tile(y_levels, grid.row_count)],
        parse_math=False,
    )
    ax.tick_params(length=2, color=GRID_COLOR, labelsize=_TICK_FONT_SIZE)
    ax.set(xlim=(0, grid.x_extent), ylim=(grid.bottom, grid.top))
    label_axes(ax, heat_map.x.name, heat_map.y.name)
    ax.spines[:].set_visible(False)


def _select_ticks(dimension: Dimension, min_stride: float) -> IntArray:
    """Return the levels to label: all categories, or numbers at a round stride."""
    levels = np.arange(len(dimension.levels))
    if not dimension.is_numeric:
        return levels
    stride = next((s for s in (1, 2, 5, 10, 20, 50) if s >= max(min_stride, len(levels) / 25)), 100)
    first = dimension.levels[0].removeprefix("-")
    offset = -int(dimension.levels[0]) % stride if first.isdecimal() else 0
    return levels[offset % len(levels) :: stride]


def _paint_legend(ax: Axes, heat_map: HeatMap, max_weight: float) -> None:
    def create_heading(text: str) -> tuple[Patch, str]:
        return Patch(visible=False), text

    rows = [(Patch(color=color), label) for label, color in heat_map.categories.legend]
    heading = heat_map.unit.value.removesuffix(" of steps")
    if heat_map.facets.step_counts is not None:
        heading = "visits per step"
    rows += [create_heading(""), create_heading(heading)]
    for fraction in (1, 0.25, 0.01):
        gray = lighten_color(MUTED_COLOR, float(_compute_opacity(np.array(fraction))))
        rows.append((Patch(color=gray), _format_weight(fraction * max_weight, heat_map.unit)))
    legend = ax.legend(
        [patch for patch, _ in rows],
        [label for _, label in rows],
        title=heat_map.categories.legend_title,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        alignment="left",
        frameon=False,
        fontsize=9,
        title_fontsize=9,
        handlelength=1.2,
        labelspacing=0.3,
    )
    disable_math_text(legend)


def _compute_opacity(relative_weights: FloatArray) -> FloatArray:
    return _MIN_OPACITY + (1 - _MIN_OPACITY) * np.sqrt(relative_weights)


def _format_weight(weight: float, unit: VisitUnit) -> str:
    if unit is VisitUnit.LONG_RUN_FRACTION:
        return format_percentage(weight)
    return f"{weight:.0f}" if weight >= 10 else f"{weight:.2g}"
