"""A finished layout, and the font metrics behind it. A point is a complex number, x + yj."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policygraph.viz.scenes.base import MAX_LANE_COUNT, Node, Scene

type PointArray = NDArray[np.complexfloating]

type Bundles = dict[tuple[int, Hashable, Hashable], list[int]]
"""The indices of the arrows with each (panel index, source, target)."""

FONT_SIZE = 11
LINE_HEIGHT = 13
ARROWHEAD_LENGTH = 6.0
LANE_WIDTH = 6.0

_MIN_BOX_SIZE = 30
_BOX_PADDING = 12 + 8j
_NARROW_CHARACTERS = frozenset("fijlrt.,:;'|!()[]- ")
_WIDE_CHARACTERS = frozenset("mwMW%@#&<>=+")


class LabelLine(NamedTuple):
    """One line of text, after a swatch of `display_color` if there is one."""

    text: str
    display_color: str | None = None


class TextLabel(NamedTuple):
    """Lines of text around `center`, which belong to the policies `policy_indices`."""

    center: complex
    lines: list[LabelLine]
    policy_indices: tuple[int, ...] = ()
    is_heading: bool = False


@dataclass(eq=False)
class Layout:
    """The geometry of a scene.

    Attributes:
        centers: The center of each state's box.
        box_size: The width and height of every box.
        box_lines: The text in each state's box.
        curves: For each arrow index, the 3n + 1 control points of a cubic Bezier spline that ends
            at the base of the arrowhead.
        labels: The text outside the boxes.
        notes: What the layout omits.
        has_blocked_arrows: Whether an arrow had to cross a box.
        is_map: Whether the states are points on paths, too many to draw as boxes.
        invisible_states: On a map, the states that have no marker.
        headless_arrows: The indices of the arrows that have no arrowhead.
    """

    centers: dict[Node, complex]
    box_size: complex
    box_lines: dict[Hashable, list[str]]
    curves: dict[int, PointArray]
    labels: list[TextLabel] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_blocked_arrows: bool = False
    is_map: bool = False
    invisible_states: frozenset[Hashable] = frozenset()
    headless_arrows: frozenset[int] = frozenset()


def measure_text(lines: Iterable[str], font_size: float = FONT_SIZE) -> complex:
    """Estimate the width and height of text in DejaVu Sans, the widest usual fallback font."""
    widths = [sum(map(_measure_character, line)) for line in lines]
    return complex(max(widths, default=0), len(widths) * LINE_HEIGHT / FONT_SIZE) * font_size


def _measure_character(character: str) -> float:
    if character in _NARROW_CHARACTERS:
        return 0.39
    if character in _WIDE_CHARACTERS or not character.isascii():
        return 1.0
    return 0.75 if character.isupper() else 0.64


def measure_box(box_lines: Iterable[list[str]], lane_count: int) -> complex:
    """Return the size of a box that fits each label, and `lane_count` arrows on each side."""
    min_size = max(_MIN_BOX_SIZE, LANE_WIDTH * (min(lane_count, MAX_LANE_COUNT) + 1))
    sizes = np.array([measure_text(lines) + _BOX_PADDING for lines in box_lines], complex)
    return complex(sizes.real.max(initial=min_size), sizes.imag.max(initial=min_size))


def group_arrows(scene: Scene) -> Bundles:
    """Group the arrows of `scene` by panel, source and target."""
    bundles: Bundles = defaultdict(list)
    for index, arrow in enumerate(scene.arrows):
        bundles[arrow.panel_index, arrow.source, arrow.target].append(index)
    return dict(bundles)


def sample_spline(curve: PointArray, spacing: float) -> PointArray:
    """Return points about `spacing` apart along a cubic Bezier spline and its arrowhead."""
    pieces = []
    for offset in range(0, len(curve) - 1, 3):
        control_points = curve[offset : offset + 4]
        length = np.abs(np.diff(control_points)).sum()
        t = np.linspace(0, 1, min(int(length / spacing) + 2, 2_000))
        s = 1 - t
        pieces.append(control_points @ np.array([s**3, 3 * s * s * t, 3 * s * t * t, t**3]))
    pieces.append(np.linspace(curve[-1], compute_arrow_tip(curve), 3))
    return np.concatenate(pieces)


def convert_to_spline(corners: Sequence[complex]) -> PointArray:
    """Return the cubic Bezier spline that traces the polyline through `corners`."""
    pieces = [np.linspace(first, last, 4)[1:] for first, last in itertools.pairwise(corners)]
    return np.concatenate([np.array(corners[:1]), *pieces])


def compute_arrow_tip(curve: PointArray) -> complex:
    """Return the tip of the arrowhead that continues `curve`."""
    direction = complex(curve[-1] - curve[-2]) or complex(curve[-1] - curve[0])
    return complex(curve[-1]) + ARROWHEAD_LENGTH * normalize(direction)


def normalize(direction: complex) -> complex:
    """Return `direction` scaled to length 1, or 0 if it is 0."""
    return direction / (abs(direction) or 1)
