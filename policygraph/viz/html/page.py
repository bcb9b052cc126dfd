"""One offline HTML page for browsing a front, its policies, its segments and its states."""

import html
import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from string import Template
from typing import Protocol

from policygraph.engine.front import Front
from policygraph.errors import InputError
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.utils.files import AnyPath
from policygraph.viz.dot import format_positioned_dot
from policygraph.viz.forest.dot import format_positioned_forest_dot
from policygraph.viz.forest.drawing import DEFAULT_MAX_SEGMENTS
from policygraph.viz.forest.scene import build_explorer_forest_scene
from policygraph.viz.html.page_data import PageData
from policygraph.viz.labels import DisplayNames, NameLookup
from policygraph.viz.layout.node_positions import PositionLookup
from policygraph.viz.layout.selection import compute_layout
from policygraph.viz.rendering import get_file_format, render_svg_element, write_picture
from policygraph.viz.scenes.base import ArrowStyle
from policygraph.viz.scenes.limits import EdgeLimits
from policygraph.viz.scenes.policy import build_front_scene, build_policy_scene

_MAX_POLICY_PICTURE_COUNT = 5
_SCRIPTS = (
    "dom.js",
    "viewport.js",
    "front_plot.js",
    "run.js",
    "states.js",
    "route_picture.js",
    "pictures.js",
    "policy_table.js",
    "heat_map.js",
    "main.js",
)


class Explorable(Protocol):
    """The part of a learner that the page needs."""

    @property
    def graph(self) -> PolicyGraph: ...

    def front(self) -> Front: ...


def explore(
    learner: Explorable,
    path: AnyPath,
    *,
    front: Front | None = None,
    state_names: NameLookup = None,
    action_names: NameLookup = None,
    component_names: Sequence[str] | None = None,
    positions: PositionLookup = None,
    max_edges: int | None = None,
) -> Path:
    """Write a self-contained page with the front, graph, segment forest and policy tables.

    Args:
        learner: The learner whose front and graph to show.
        path: The HTML file to write.
        front: Another of the learner's fronts to show, such as `learner.trajectory_front()`.
        state_names: As for `draw`.
        action_names: As for `draw`.
        component_names: As for `plot_policy`.
        positions: As for `draw`.
        max_edges: As for `draw`.

    Returns:
        `path`.

    Raises:
        InputError: `learner` is not a learner, or another argument is invalid.
        StorageError: The file cannot be written. An older file is unchanged.
    """
    if not callable(getattr(learner, "front", None)) or not isinstance(
        getattr(learner, "graph", None), PolicyGraph
    ):
        raise InputError(f"Cannot explore this {type(learner).__name__}. Give a learner.")
    if front is not None and not isinstance(front, Front):
        raise InputError(f"front must be a Front, got a {type(front).__name__}.")
    get_file_format(path, ("htm", "html"))
    names = DisplayNames(state_names, action_names)
    limits = EdgeLimits.from_arguments(max_edges, has_positions=positions is not None)
    front = learner.front() if front is None else front
    data = PageData(front, names)
    overview = build_front_scene(front, names, limits)
    fully_drawn = {
        index
        for arrow in overview.arrows
        if arrow.style is not ArrowStyle.WEIGHTED
        for index in arrow.policy_indices
    }
    undrawn = [p for p in data.detailed_policies if p.is_stochastic and p.index not in fully_drawn]
    scenes = [(overview, None)] + [
        (build_policy_scene(policy, names, limits), policy)
        for policy in undrawn[:_MAX_POLICY_PICTURE_COUNT]
    ]
    svg_by_id = {}
    for scene, policy in scenes:
        layout = compute_layout(scene, positions, allow_map=False)
        positioned_dot = format_positioned_dot(scene, layout, with_legend=False)
        svg_by_id[data.add_picture(scene, layout, policy)] = render_svg_element(positioned_dot)
    # Reading the graph builds the entries of every policy, which may be far more than were held.
    graph = learner.graph if len(data.detailed_policies) == len(front) else None
    forest = build_explorer_forest_scene(graph, data.detailed_policies or front[:1], names)
    svg_by_id["forest-picture"] = render_svg_element(
        format_positioned_forest_dot(forest, DEFAULT_MAX_SEGMENTS)
    )
    content = data.to_dict(
        graph, forest.forest.entries, positions=positions, component_names=component_names
    )
    assets = resources.files(__package__) / "assets"
    page = Template((assets / "explorer.html").read_text("utf-8")).substitute(
        title=html.escape(overview.title),
        style=(assets / "explorer.css").read_text("utf-8"),
        script="\n".join(['"use strict";', *((assets / n).read_text("utf-8") for n in _SCRIPTS)]),
        pictures="\n".join(
            f'<template id="{id}">{svg}</template>' for id, svg in svg_by_id.items()
        ),
        # Escaping "<" keeps a name from closing the script element.
        data=json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )
    return write_picture(path, page.encode(errors="backslashreplace"))
