"""The pictures behind the `_repr_svg_` and `_repr_html_` methods that Jupyter calls."""

import html

from policygraph.engine.front import Front
from policygraph.engine.front_export import MAX_PRINTED_ROWS
from policygraph.viz.dot import format_positioned_dot
from policygraph.viz.drawing import Drawable, build_scene
from policygraph.viz.labels import DisplayNames
from policygraph.viz.layout.selection import compute_layout
from policygraph.viz.rendering import render_svg_element
from policygraph.viz.scenes.limits import EdgeLimits

_FITTED_SVG_TAG = '<svg style="max-width:100%;max-height:60em;width:auto;height:auto"'


def render_svg(x: Drawable) -> str:
    """Return the default picture of `x` as an `<svg>` element."""
    scene = build_scene(x, DisplayNames(), EdgeLimits())
    return render_svg_element(format_positioned_dot(scene, compute_layout(scene, None)))


def render_html(x: Drawable) -> str:
    """Return the picture of `x` scaled to fit a notebook cell, after the table of a front."""
    picture = render_svg(x).replace("<svg", _FITTED_SVG_TAG, 1)
    if isinstance(x, Front):
        table = x.table("html", max_rows=MAX_PRINTED_ROWS)
        return f"<p>{html.escape(x.title())}</p>{table}{picture}"
    return picture
