"""DOT text and picture files of graphs, fronts, policies and their parts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from policygraph.engine.front import Front
from policygraph.engine.policies.base import Policy
from policygraph.errors import InputError
from policygraph.graphs.history import Change
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.graphs.segments import Segment
from policygraph.utils.files import AnyPath
from policygraph.viz.dot import format_portable_dot, format_positioned_dot
from policygraph.viz.graph_dot import format_graph_dot
from policygraph.viz.labels import DisplayNames, NameLookup, format_count
from policygraph.viz.layout.node_positions import PositionLookup, find_fixed_positions
from policygraph.viz.layout.selection import compute_layout
from policygraph.viz.rendering import IMAGE_FORMATS, get_file_format, render_dot, write_picture
from policygraph.viz.scenes.base import Scene
from policygraph.viz.scenes.change import build_change_scene
from policygraph.viz.scenes.graph import build_graph_scene, build_segments_scene
from policygraph.viz.scenes.limits import UNLIMITED, EdgeLimits
from policygraph.viz.scenes.policy import (
    build_front_scene,
    build_policies_scene,
    build_policy_scene,
)

type Drawable = (
    PolicyGraph | Front | Policy | Sequence[Policy] | Segment | Sequence[Segment] | Change
)


def to_dot(
    x: Drawable,
    *,
    state_names: NameLookup = None,
    action_names: NameLookup = None,
    positions: PositionLookup = None,
) -> str:
    """Return DOT text for `x`, never cut down. That of a graph has every state and every edge.

    Args:
        x: As for `draw`.
        state_names: As for `draw`.
        action_names: As for `draw`.
        positions: As for `draw`.

    Raises:
        InputError: `x` cannot be drawn, or a lookup is invalid.

    Example:
        >>> import policygraph as pg
        >>> P = {"home": {"walk": [(1, "work", (1, -3), True)]}}
        >>> pg.viz.to_dot(pg.NonStationaryLearner.from_table(P, "home").graph).count(" -> ")
        1
    """
    names = DisplayNames(state_names, action_names)
    if isinstance(x, PolicyGraph):
        entry_ids = x.get_reachable_entry_ids()
        if len(entry_ids):
            return format_graph_dot(x, entry_ids, names, positions)
    scene = build_scene(x, names, UNLIMITED)
    return format_portable_dot(scene, find_fixed_positions(scene, positions))


def draw(
    x: Drawable,
    path: AnyPath,
    *,
    state_names: NameLookup = None,
    action_names: NameLookup = None,
    positions: PositionLookup = None,
    around: Any = None,
    max_edges: int | None = None,
) -> Path:
    """Draw `x` into an SVG, PNG or PDF file.

    Args:
        x: A graph, a front, one or several policies, one or several segments or cycles, or a
            recorded change.
        path: The file to write. Its suffix selects the format.
        state_names: A list, dict or function that names states. Arrays are looked up as tuples.
        action_names: The same for actions.
        positions: A dict or function that gives each state's (x, y), with y upward. By default,
            observations that are (row, column) go on their grid, and Graphviz places others.
        around: A state of a graph. Only its neighborhood is drawn.
        max_edges: Anything larger is cut down, and the picture says how. By default the limit is
            400 edges, and less where outcomes are stochastic.

    Returns:
        `path`.

    Raises:
        InputError: `x` cannot be drawn, or another argument is invalid.
        UnknownStateError: `around` is not a state of the graph.
        StorageError: The file cannot be written. An older file is unchanged.
    """
    image_format = get_file_format(path, IMAGE_FORMATS)
    names = DisplayNames(state_names, action_names)
    limits = EdgeLimits.from_arguments(max_edges, has_positions=positions is not None)
    scene = build_scene(x, names, limits, around)
    positioned_dot = format_positioned_dot(scene, compute_layout(scene, positions))
    return write_picture(path, render_dot(positioned_dot, image_format))


def build_scene(x: Drawable, names: DisplayNames, limits: EdgeLimits, around: Any = None) -> Scene:
    """Return what a picture of `x` shows within `limits`.

    Raises:
        InputError: `x` cannot be drawn, or `around` is given for something other than a graph.
    """
    if isinstance(x, PolicyGraph):
        return build_graph_scene(x, names, limits, around)
    if around is not None:
        raise InputError(
            f"around applies only to a graph, got a {type(x).__name__}. Draw learner.graph, or "
            "omit around."
        )
    if isinstance(x, Front):
        return build_front_scene(x, names, limits)
    if isinstance(x, Policy):
        return build_policy_scene(x, names, limits)
    if isinstance(x, Segment):
        return build_segments_scene([x], names, limits)
    if isinstance(x, Change):
        return build_change_scene(x, names)
    if isinstance(x, Sequence) and x:
        policies = [item for item in x if isinstance(item, Policy)]
        segments = [item for item in x if isinstance(item, Segment)]
        if len(policies) == len(x):
            title = format_count(len(x), "policy", "policies")
            return build_policies_scene(title, policies, policies[0].objectives, names, limits)
        if len(segments) == len(x):
            return build_segments_scene(segments, names, limits)
    raise InputError(
        f"Cannot draw this {type(x).__name__}. Give learner.graph, learner.front(), a policy, a "
        "segment, a cycle, a non-empty list of policies or of segments, or a change from a History."
    )
