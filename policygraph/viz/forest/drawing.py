"""Pictures and DOT text of segment forests."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from policygraph.engine.front import Front
from policygraph.engine.policies.base import Policy
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.utils.files import AnyPath
from policygraph.utils.validation import require_integer
from policygraph.viz.forest.dot import format_forest_dot, format_positioned_forest_dot
from policygraph.viz.forest.scene import build_forest_scene
from policygraph.viz.labels import DisplayNames, NameLookup
from policygraph.viz.rendering import IMAGE_FORMATS, get_file_format, render_dot, write_picture

DEFAULT_MAX_SEGMENTS = 60


def draw_segment_forest(
    x: PolicyGraph | Front | Policy | Sequence[Policy],
    path: AnyPath,
    *,
    state_names: NameLookup = None,
    action_names: NameLookup = None,
    around: Any = None,
    max_segments: int = DEFAULT_MAX_SEGMENTS,
) -> Path:
    """Draw each segment as a block that points to the segment that it continues into.

    This is the uniquely colored segment forest of the TD paper. A block has its own display color,
    its states and actions, and the return and length of its own steps. The root of each tree is a
    cycle or the end of a trajectory.

    Args:
        x: A graph, a front, a policy or a list of policies.
        path: The file to write: `.svg`, `.png`, `.pdf` or `.dot`. DOT has one node for each
            segment and one edge for each continuation, and is never collapsed.
        state_names: A list, dict or function that names states.
        action_names: The same for actions.
        around: A state or a policy. Only the segments through that state, or of that policy, are
            drawn, with those that lead into them and those that they continue into.
        max_segments: The limit on the segments of a picture. The others are collapsed into blocks
            with their counts.

    Returns:
        `path`.

    Raises:
        InputError: `x` has another type, or another argument is invalid.
        UnknownStateError: `around` is not a known state.
        StorageError: The file cannot be written. An older file is unchanged.
    """
    file_format = get_file_format(path, (*IMAGE_FORMATS, "dot"))
    max_segments = require_integer("max_segments", max_segments, minimum=1)
    names = DisplayNames(state_names, action_names)
    scene = build_forest_scene(x, names, around, is_complete=file_format == "dot")
    if file_format == "dot":
        return write_picture(path, format_forest_dot(scene).encode())
    positioned_dot = format_positioned_forest_dot(scene, max_segments)
    return write_picture(path, render_dot(positioned_dot, file_format))
