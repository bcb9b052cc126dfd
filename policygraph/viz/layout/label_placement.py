"""The text beside arrows, and positions for it that overlap no arrow, box or other label."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from policygraph.utils.arrays import BoolArray
from policygraph.viz.labels import format_count, format_vector, truncate_text
from policygraph.viz.layout.base import (
    FONT_SIZE,
    LabelLine,
    Layout,
    PointArray,
    TextLabel,
    group_arrows,
    measure_text,
    sample_spline,
)
from policygraph.viz.scenes.base import Arrow, ArrowStyle, Scene

LABEL_FONT_SIZE = FONT_SIZE - 1
MAX_ANNOTATION_COUNT = 24
MAX_BUNDLE_COUNT_WITH_REWARDS = 16

_MAX_LABEL_LENGTH = 48
_MAX_LINES_PER_LABEL = 6
_MAX_LABELLED_BUNDLE_COUNT = 600
_SAMPLE_SPACING = 3.0
_ARROW_CLEARANCE = 3.5
_BOX_CLEARANCE = 1.5
_ANCHOR_FRACTIONS = np.array([0.5, 0.38, 0.62, 0.25, 0.75, 0.12, 0.88])
_DIRECTIONS = np.array([-1j, -1, 1, 1j, -1 - 1j, 1 - 1j, -1 + 1j, 1 + 1j])
_NUDGES = (np.array([0, 4j, -4j, 8j, -8j])[:, None] + np.array([0, 3, -3, 6, -6, 10])).ravel()
_DISTANCES = (4.5, 9.0, 15.0)

type BundleKey = tuple[int, Hashable, Hashable]


class BundleText(NamedTuple):
    """The text of the arrows between two states.

    Attributes:
        actions: The distinct labels of the arrows.
        details: Their rewards and annotations, which move to the source if space is short.
        endings: Annotations to write beside the terminal state that the arrows reach.
    """

    actions: list[LabelLine]
    details: list[LabelLine]
    endings: list[LabelLine]


def compose_bundle_texts(scene: Scene) -> dict[BundleKey, BundleText]:
    """Return the text for each (panel index, source, target) of `scene`."""
    bundles = group_arrows(scene)
    reward_counts = Counter(scene.arrows[rows[0]].edge[3]["reward"] for rows in bundles.values())
    min_common_count = max(len(bundles) / 2, 1)
    shows_rewards = len(bundles) <= MAX_BUNDLE_COUNT_WITH_REWARDS and not scene.captions
    shows_annotations = count_inner_annotations(scene) <= MAX_ANNOTATION_COUNT
    texts = {}
    for key, arrow_indices in bundles.items():
        arrows = [scene.arrows[index] for index in arrow_indices]
        labels = dict.fromkeys(truncate_text(arrow.label, _MAX_LABEL_LENGTH) for arrow in arrows)
        rewards = dict.fromkeys(arrow.edge[3]["reward"] for arrow in arrows)
        details = [
            LabelLine(f"reward {format_vector(reward)}")
            for reward in rewards
            if shows_rewards and len(labels) == 1 and reward_counts[reward] <= min_common_count
        ]
        endings = []
        if key[2] in scene.terminal_states:
            endings = _list_annotations(arrows)
        elif shows_annotations:
            details += _list_annotations(arrows)
        # Among the likely paths of several policies, a swatch ties a label to its arrow.
        is_ambiguous = len(scene.legend) > 1 and [a.style for a in arrows] == [ArrowStyle.WEIGHTED]
        swatch_color = arrows[0].display_color if is_ambiguous else None
        actions = [LabelLine(label, swatch_color) for label in labels if label][
            :_MAX_LINES_PER_LABEL
        ]
        if is_ambiguous and arrows[0].probability < 1:
            # Two short lines keep a layered picture within the width of a page.
            action, _, probability = actions[0].text.rpartition(" (")
            actions = [LabelLine(action, swatch_color), LabelLine(f"({probability}")]
        texts[key] = BundleText(actions, details, endings)
    return texts


def count_inner_annotations(scene: Scene) -> int:
    """Count the annotations that belong beside an arrow, not beside a terminal state."""
    return sum(
        bool(arrow.annotation) and arrow.target not in scene.terminal_states
        for arrow in scene.arrows
    )


def measure_label(lines: Sequence[LabelLine]) -> complex:
    """Return the width and height of a label."""
    texts = [f"■ {line.text}" if line.display_color else line.text for line in lines]
    return measure_text(texts, LABEL_FONT_SIZE)


def place_labels(
    scene: Scene, layout: Layout, reserved_centers: dict[BundleKey, complex] | None = None
) -> None:
    """Add the labels of the arrows to `layout`. One that fits nowhere is omitted, with a note.

    Args:
        scene: The arrows to label.
        layout: Their routes.
        reserved_centers: For each bundle, a position that the router kept free for its label.
    """
    bundles = group_arrows(scene)
    if len(bundles) > _MAX_LABELLED_BUNDLE_COUNT:
        return
    texts = compose_bundle_texts(scene)
    placer = LabelPlacer(layout)
    omitted_count = 0
    for key, text in texts.items():
        if text.endings:
            is_placed = placer.place_beside_box(
                text.endings,
                layout.centers[key[0], key[2]],
                _collect_policy_indices(scene, bundles[key]),
                direction=complex(np.diff(layout.curves[bundles[key][0]])[-1]),
            )
            omitted_count += not is_placed
    # Reserved positions come first, so that no displaced label takes the position of another.
    for key, center in (reserved_centers or {}).items():
        lines = texts[key].actions + texts[key].details
        if lines and placer.place_near(lines, center, _collect_policy_indices(scene, bundles[key])):
            del texts[key]
    for key, text in texts.items():
        arrow_indices = bundles[key]
        outer_lanes = [placer.samples[arrow_indices[0]], placer.samples[arrow_indices[-1]]]
        anchors = np.column_stack(
            [lane[(_ANCHOR_FRACTIONS * len(lane)).astype(int)] for lane in outer_lanes]
        ).ravel()
        policy_indices = _collect_policy_indices(scene, arrow_indices)
        lines = text.actions + text.details
        if not lines or placer.place_beside_points(lines, anchors, policy_indices):
            continue
        omitted_count += bool(text.actions) and not (
            text.details and placer.place_beside_points(text.actions, anchors, policy_indices)
        )
        if text.details:
            source_center = layout.centers[key[0], key[1]]
            omitted_count += not placer.place_beside_box(
                text.details, source_center, policy_indices
            )
    if omitted_count:
        layout.notes.append(
            f"{format_count(omitted_count, 'label')} omitted for lack of space; "
            "in an SVG, hover over an arrow."
        )


def _list_annotations(arrows: list[Arrow]) -> list[LabelLine]:
    return [
        LabelLine(text, arrow.display_color if line_index == 0 else None)
        for arrow in arrows
        for line_index, text in enumerate(arrow.annotation.splitlines())
    ]


def _collect_policy_indices(scene: Scene, arrow_indices: list[int]) -> tuple[int, ...]:
    return tuple(sorted({i for row in arrow_indices for i in scene.arrows[row].policy_indices}))


class LabelPlacer:
    """Adds each label to a layout at the first candidate position that is free.

    Attributes:
        samples: Points along each arrow, by arrow index.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.samples = {
            index: sample_spline(curve, _SAMPLE_SPACING) for index, curve in layout.curves.items()
        }
        # Obstacles are rectangles, sorted by x so that a search reads only those nearby.
        points = np.concatenate([np.zeros(0, complex), *self.samples.values()])
        self._points = np.sort(points)
        self._point_xs = self._points.real.copy()
        self._centers = np.array(list(layout.centers.values()), complex)
        self._sizes = np.full(len(self._centers), layout.box_size)

    def place_beside_box(
        self,
        lines: list[LabelLine],
        center: complex,
        policy_indices: tuple[int, ...] = (),
        direction: complex = -1j,
    ) -> bool:
        """Place a label next to the box at `center`, if possible on its side in `direction`."""
        directions = _DIRECTIONS
        if direction.real > abs(direction.imag) / 3:
            directions = np.append(1, directions)
        size = measure_label(lines)
        offsets = _list_offsets(size + self._layout.box_size, directions)
        return self._place(lines, size, center + offsets.ravel(), policy_indices)

    def place_near(
        self, lines: list[LabelLine], center: complex, policy_indices: tuple[int, ...]
    ) -> bool:
        """Place a label at `center` or a few points from it, and return whether there was space."""
        return self._place(lines, measure_label(lines), center + _NUDGES, policy_indices)

    def place_beside_points(
        self,
        lines: list[LabelLine],
        anchors: PointArray,
        policy_indices: tuple[int, ...] = (),
    ) -> bool:
        """Place a label next to one of `anchors`, and return whether there was space."""
        size = measure_label(lines)
        offsets = _list_offsets(size, _DIRECTIONS)
        candidates = (anchors[None, :, None] + offsets[:, None, :]).ravel()
        # Most labels fit at one of the first candidates, which are much cheaper to test alone.
        return any(
            self._place(lines, size, batch, policy_indices) for batch in np.split(candidates, [16])
        )

    def _place(
        self,
        lines: list[LabelLine],
        size: complex,
        candidates: PointArray,
        policy_indices: tuple[int, ...],
    ) -> bool:
        low = complex(candidates.real.min(), candidates.imag.min())
        high = complex(candidates.real.max(), candidates.imag.max())
        region_center = (low + high) / 2
        region_size = high - low + size
        point_size = 2 * _ARROW_CLEARANCE * (1 + 1j)
        x_range = region_center.real + np.array([-0.5, 0.5]) * (region_size + point_size).real
        first, last = np.searchsorted(self._point_xs, x_range)
        centers = np.append(self._points[first:last], self._centers)
        sizes = np.append(
            np.full(last - first, point_size), self._sizes + 2 * _BOX_CLEARANCE * (1 + 1j)
        )
        is_near = _overlaps(centers - region_center, sizes + region_size)
        offsets = candidates[:, None] - centers[is_near]
        is_free = ~_overlaps(offsets, sizes[is_near] + size).any(axis=1)
        if not is_free.any():
            return False
        center = complex(candidates[is_free.argmax()])
        self._layout.labels.append(TextLabel(center, lines, policy_indices))
        self._centers = np.append(self._centers, center)
        self._sizes = np.append(self._sizes, size)
        return True


def _list_offsets(size: complex, directions: PointArray) -> PointArray:
    """Return offsets of shape (distances, directions) that clear a rectangle of `size`."""
    distances = np.array(_DISTANCES)[:, None]
    horizontal = directions.real * (size.real / 2 + distances)
    vertical = directions.imag * (size.imag / 2 + distances)
    return np.asarray(horizontal + 1j * vertical)


def _overlaps(offsets: PointArray, summed_sizes: PointArray) -> BoolArray:
    return np.asarray(
        (2 * abs(offsets.real) < summed_sizes.real) & (2 * abs(offsets.imag) < summed_sizes.imag)
    )
