"""SVG, PNG and PDF from positioned DOT, by the Graphviz inside pygraphviz."""

import math
from collections.abc import Sequence
from pathlib import Path

lazy import pygraphviz

from policygraph.errors import InputError
from policygraph.utils.files import AnyPath, write_atomically

IMAGE_FORMATS = ("svg", "png", "pdf")

_MAX_DOTS_PER_INCH = 144
_MAX_PIXEL_COUNT = 12e6
_MAX_SIDE_PIXELS = 16_000


def get_file_format(path: AnyPath, supported_formats: Sequence[str]) -> str:
    """Return the suffix of `path` in lower case, without its dot.

    Raises:
        InputError: It is not one of `supported_formats`.
    """
    file_format = Path(path).suffix.lower().removeprefix(".")
    if file_format not in supported_formats:
        *others, last = (f".{name}" for name in supported_formats)
        raise InputError(
            f"path must end in {', '.join(others)} or {last}, got {Path(path).name!r}."
        )
    return file_format


def render_dot(positioned_dot: str, image_format: str) -> bytes:
    """Render DOT in which every node and edge has a position. A large PNG is scaled down."""
    graph = pygraphviz.AGraph(string=positioned_dot)
    graph.layout("nop2")
    if image_format == "png":
        left, bottom, right, top = (float(side) / 72 for side in graph.graph_attr["bb"].split(","))
        width = right - left + 1
        height = top - bottom + 1
        graph.graph_attr["dpi"] = min(
            _MAX_DOTS_PER_INCH,
            math.sqrt(_MAX_PIXEL_COUNT / (width * height)),
            _MAX_SIDE_PIXELS / max(width, height),
        )
    return bytes(graph.draw(format=image_format))


def render_svg_element(positioned_dot: str) -> str:
    """Render positioned DOT as an `<svg>` element for use inside a page."""
    document = render_dot(positioned_dot, "svg").decode()
    return document[document.index("<svg") :]


def write_picture(path: AnyPath, content: bytes) -> Path:
    """Write `content` atomically and return `path`.

    Raises:
        StorageError: The file cannot be written. An older file is unchanged.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return Path(path)
