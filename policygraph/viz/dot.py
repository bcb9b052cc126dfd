"""A scene as DOT text. Node ids are synthetic, and the user's text appears only in labels."""

import math
from collections.abc import Hashable, Iterable, Sequence

from policygraph.viz.display_colors import GRID_COLOR, MUTED_COLOR, TEXT_COLOR
from policygraph.viz.dot_syntax import (
    Markup,
    escape_markup,
    format_caption,
    format_defaults,
    format_digraph,
    format_point,
    format_statement,
    format_swatch,
    format_table,
    format_table_row,
)
from policygraph.viz.labels import pack_lines, truncate_text
from policygraph.viz.layout.base import FONT_SIZE, Layout, PointArray, TextLabel, compute_arrow_tip
from policygraph.viz.layout.label_placement import LABEL_FONT_SIZE
from policygraph.viz.layout.node_positions import NodePositions
from policygraph.viz.scenes.base import Arrow, ArrowStyle, Node, Scene

TERMINAL_FILL_COLOR = "#fbeec8"

_INCHES_PER_CELL = 1.8
_MAX_TOOLTIP_LENGTH = 1_000
_MAX_HEADER_LENGTH = 30
_MAP_PEN_WIDTH = 1.6
_PEN_WIDTHS = {
    ArrowStyle.STEP: 2.2,
    ArrowStyle.APPROACH: 1.2,
    ArrowStyle.CYCLE: 3.4,
    ArrowStyle.PRUNED: 2.0,
    ArrowStyle.MERGED: 3.4,
    ArrowStyle.WEIGHTED: 3.2,
}


def format_portable_dot(scene: Scene, positions: NodePositions | None) -> str:
    """Return DOT for any Graphviz to lay out: one node per state and one edge per arrow."""
    statements, node_ids = format_portable_nodes(scene, positions)
    for arrow in scene.arrows:
        label = "\n".join(filter(None, [arrow.label, arrow.annotation]))
        attributes = {"color": arrow.display_color, **get_arrow_style(arrow, scene), "label": label}
        statements.append(format_statement(format_endpoints(arrow, node_ids), attributes))
    return format_digraph(statements)


def format_portable_nodes(
    scene: Scene, positions: NodePositions | None
) -> tuple[list[str], dict[Node, str]]:
    """Return the statements of portable DOT that precede the edges, and the id of each node."""
    states = list(positions or scene.states)
    node_ids = assign_node_ids(
        (panel, state) for panel in range(scene.panel_count) for state in states
    )
    pinned_positions = None if scene.panel_titles else positions
    engine = {"layout": "neato"} if pinned_positions else {"rankdir": "LR"}
    statements = format_defaults({**engine, "label": _format_legend(scene, [])})
    start_states = set(scene.start_states)
    for (_, state), node_id in node_ids.items():
        attributes = _get_box_style(state, scene, start_states)
        attributes["label"] = scene.names.format_state(state)
        if pinned_positions:
            attributes["pos"] = format_point(pinned_positions[state] * _INCHES_PER_CELL) + "!"
        statements.append(format_statement(node_id, attributes))
    for panel, title in enumerate(scene.panel_titles):
        members = " ".join(node_ids[panel, state] for state in states)
        label = format_statement("graph", {"label": title})
        statements.append(f"subgraph cluster_{panel} {{ {label} {members} }}")
    return statements, node_ids


def format_positioned_dot(scene: Scene, layout: Layout, *, with_legend: bool = True) -> str:
    """Return DOT in which everything has a position, for Graphviz to render as it is."""
    node_ids = assign_node_ids(layout.centers)
    caption = {"label": _format_legend(scene, layout.notes)} if with_legend else {}
    output_order = "edgesfirst" if layout.is_map else "nodesfirst"
    statements = format_defaults({"outputorder": output_order, **caption})
    start_states = set(scene.start_states)
    for (panel, state), node_id in node_ids.items():
        attributes = _get_box_style(state, scene, start_states)
        if state in layout.invisible_states:
            attributes["style"] = "invis"
        attributes |= {
            "id": node_id,
            "pos": format_point(layout.centers[panel, state]),
            "fixedsize": "shape",
            "width": layout.box_size.real / 72,
            "height": layout.box_size.imag / 72,
            "label": _format_box_label(layout.box_lines[state], scene.captions.get(state, [])),
            "tooltip": truncate_text(scene.names.format_state(state), _MAX_TOOLTIP_LENGTH),
        }
        statements.append(format_statement(node_id, attributes))
    for index, arrow in enumerate(scene.arrows):
        attributes = get_arrow_style(arrow, scene) | {
            "id": f"e{index}",
            "color": arrow.display_color,
            "pos": format_spline(layout.curves[index], index not in layout.headless_arrows),
            "arrowsize": 0.45,
            "tooltip": truncate_text(arrow.format_tooltip(), _MAX_TOOLTIP_LENGTH),
        }
        if layout.is_map:
            attributes |= {"penwidth": _MAP_PEN_WIDTH, "arrowsize": 0.7}
        statements.append(format_statement(format_endpoints(arrow, node_ids), attributes))
    statements += [_format_label(index, label) for index, label in enumerate(layout.labels)]
    return format_digraph(statements)


def assign_node_ids(nodes: Iterable[Node]) -> dict[Node, str]:
    """Return the id, in DOT and in SVG, of each state in each panel."""
    return {node: f"s{index}" for index, node in enumerate(nodes)}


def format_endpoints(arrow: Arrow, node_ids: dict[Node, str]) -> str:
    """Return the subject of the edge statement of `arrow`."""
    panel = arrow.panel_index
    return f"{node_ids[panel, arrow.source]} -> {node_ids[panel, arrow.target]}"


def format_spline(curve: PointArray, has_arrowhead: bool = True) -> str:
    """Return the `pos` attribute of an edge."""
    points = " ".join(map(format_point, curve.tolist()))
    return f"e,{format_point(compute_arrow_tip(curve))} {points}" if has_arrowhead else points


def get_arrow_style(arrow: Arrow, scene: Scene) -> dict[str, str | float]:
    """Return the width, dash pattern and arrowhead of `arrow` as edge attributes."""
    attributes: dict[str, str | float] = {"penwidth": _PEN_WIDTHS[arrow.style]}
    if arrow.style is ArrowStyle.WEIGHTED:
        attributes["penwidth"] = max(1.1, _PEN_WIDTHS[arrow.style] * math.sqrt(arrow.weight))
    if arrow.style is ArrowStyle.PRUNED:
        attributes["style"] = "dotted"
    elif arrow.probability < 1:
        attributes["style"] = "dashed"
    if arrow.terminated and arrow.target not in scene.terminal_states:
        attributes["arrowhead"] = "teenormal"
    return attributes


def _get_box_style(
    state: Hashable, scene: Scene, start_states: set[Hashable]
) -> dict[str, str | float]:
    if state not in scene.incident_states:
        return {"color": "#e4e8ee", "fillcolor": "#f6f8fb", "fontcolor": GRID_COLOR}
    if state in start_states:
        return {"penwidth": 2.6, "color": TEXT_COLOR}
    return {"fillcolor": TERMINAL_FILL_COLOR} if state in scene.terminal_states else {}


def _format_box_label(lines: list[str], caption: list[str]) -> str:
    """Return plain text or, if `lines` end in `caption`, markup with its first line in bold."""
    if not caption or not lines:
        return "\n".join(lines)
    parts = list(map(escape_markup, lines))
    parts[-len(caption)] = f"<b>{parts[-len(caption)]}</b>"
    return Markup("<br/>".join(parts))


def _format_label(index: int, label: TextLabel) -> str:
    lines = [
        f'{format_swatch(display_color)}<font color="{TEXT_COLOR}">{escape_markup(text)}</font>'
        if display_color
        else escape_markup(text)
        for text, display_color in label.lines
    ]
    attributes: dict[str, str | float] = {
        "id": f"n{index}",
        "pos": format_point(label.center),
        "shape": "plain",
        "style": "",
        "fontcolor": MUTED_COLOR,
        "fontsize": FONT_SIZE + 5 if label.is_heading else LABEL_FONT_SIZE,
        "label": Markup("<br/>".join(lines)),
    }
    return format_statement(f"n{index}", attributes)


def _format_legend(scene: Scene, layout_notes: Sequence[str]) -> Markup:
    """Return the title, the table of display colors in one or two columns, and the notes."""
    headers = [truncate_text(header, _MAX_HEADER_LENGTH) for header in scene.headers]
    header_row = format_table_row([" ", *(f"<b>  {escape_markup(h)}</b>" for h in headers)])
    rows = [
        format_table_row(
            [
                f"    {escape_markup(name)} {format_swatch(color)}",
                *(f"  {escape_markup(cell)}" for cell in cells),
            ]
        )
        for color, name, cells in scene.legend
    ]
    split_index = math.ceil(len(rows) / 2)
    is_split = len(rows) > 4 and len(headers) < 6
    columns = [rows[:split_index], rows[split_index:]] if is_split else [rows]
    cells = "".join(
        f'<td valign="top">{format_table([header_row, *column])}</td>' for column in columns
    )
    body = format_table([f"<tr>{cells}</tr>"], spacing=6)
    notes = [*pack_lines(scene.describe_marks(), " · ", 100), *scene.notes, *layout_notes]
    return format_caption(scene.title, body, notes)
