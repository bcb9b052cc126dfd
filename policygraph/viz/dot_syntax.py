"""DOT statements, and the escaping that keeps the user's text from being read as markup."""

import html
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence

from policygraph.viz.display_colors import MUTED_COLOR, TEXT_COLOR
from policygraph.viz.labels import truncate_text
from policygraph.viz.layout.base import FONT_SIZE

type Attributes = Mapping[str, str | float]

_INVALID_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_ENTITY_START = re.compile(r"&(?=#?\w+;)")
# Graphviz before version 3 rejects an unbroken run of over 16,384 bytes in a string.
_MAX_CHUNK_LENGTH = 2_000
_MAX_MARKUP_TEXT_LENGTH = 200
_NOTE_LINE_LENGTH = 100


class Markup(str):
    """An HTML-like label whose text is already escaped."""

    __slots__ = ()


def format_digraph(statements: Iterable[str]) -> str:
    """Return a directed graph with one statement on each line."""
    return "\n".join(["digraph policies {", *statements, "}", ""])


def format_defaults(graph_attributes: Attributes) -> list[str]:
    """Return the statements that set the default fonts and shapes, and `graph_attributes`."""
    font: Attributes = {"fontname": "Helvetica", "fontsize": FONT_SIZE}
    box = {"shape": "box", "style": "rounded,filled", "fillcolor": "white", "color": MUTED_COLOR}
    return [
        format_statement("graph", {**font, "pad": 0.2, "labelloc": "b", **graph_attributes}),
        format_statement("node", {**font, **box, "fontcolor": TEXT_COLOR}),
        format_statement("edge", {**font, "fontcolor": MUTED_COLOR}),
    ]


def format_statement(subject: str, attributes: Attributes) -> str:
    """Return a node, edge or default statement."""
    return f"{subject} [{format_attributes(attributes)}];"


def format_attributes(attributes: Attributes) -> str:
    """Return a comma-separated attribute list. Text is quoted unless it is `Markup`."""
    return ", ".join(f"{name}={_format_value(value)}" for name, value in attributes.items())


def _format_value(value: str | float) -> str:
    if isinstance(value, Markup):
        return f"<{value}>"
    return f'"{escape_string(value)}"' if isinstance(value, str) else f'"{value:g}"'


def escape_string(text: str) -> str:
    """Escape text for a quoted string, in which Graphviz reads backslash codes and entities."""
    text = _ENTITY_START.sub("&amp;", _replace_control_characters(text))
    chunks = (
        text[offset : offset + _MAX_CHUNK_LENGTH]
        for offset in range(0, len(text), _MAX_CHUNK_LENGTH)
    )
    # A backslash before a newline continues the string.
    return "\\\n".join(
        chunk.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") for chunk in chunks
    )


def escape_markup(text: str) -> str:
    """Escape text for an HTML-like label, in which Graphviz also reads backslash codes."""
    text = _replace_control_characters(truncate_text(text, _MAX_MARKUP_TEXT_LENGTH))
    return html.escape(text.replace("\\", "\\\\")).replace("\n", " ") or " "


def _replace_control_characters(text: str) -> str:
    return _INVALID_IN_XML.sub(lambda match: ascii(match[0])[1:-1], text)


def format_point(point: complex) -> str:
    """Return Graphviz's `x,y`."""
    return f"{point.real:.2f},{point.imag:.2f}"


def format_swatch(display_color: str) -> str:
    """Return markup for a small square of `display_color`."""
    return f'<font color="{display_color}">■ </font>'


def format_table_row(cells: Iterable[str], align: str = "right") -> str:
    """Return markup for a table row of escaped `cells`."""
    return "<tr>" + "".join(f'<td align="{align}">{cell}</td>' for cell in cells) + "</tr>"


def format_table(rows: Iterable[str], spacing: int = 0) -> str:
    """Return markup for a borderless table of `rows`."""
    return f'<table border="0" cellpadding="2" cellspacing="{spacing}">{"".join(rows)}</table>'


def format_caption(title: str, body: str | None, notes: Sequence[str]) -> Markup:
    """Return the label of a whole picture: a title, optional markup, and notes in small print."""
    parts = [" ", f'<font point-size="15"><b>{escape_markup(title)}</b></font>']
    if body is not None:
        parts.append(body)
    parts += [
        f'<font color="{MUTED_COLOR}">{escape_markup(line)}</font>'
        for note in notes
        for line in textwrap.wrap(note, _NOTE_LINE_LENGTH) or [""]
    ]
    table = format_table(format_table_row([part], "center") for part in parts)
    return Markup(f'<font point-size="{FONT_SIZE + 1}" color="{TEXT_COLOR}">{table}</font>')
