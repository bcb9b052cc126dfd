"""Parsing of SVG drawings, and names that need escaping in them."""

import functools
import re
from collections import Counter
from xml.etree import ElementTree

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

# Each of these is markup in DOT, SVG, HTML, a spreadsheet or Matplotlib, or collides as text.
MARKUP_STATE_NAMES = [
    "a:b",
    "a:c",
    "node",
    'say "hi"',
    "back\\",
    "\\N and \\n",
    "<b>bold</b>",
    "=1+1",
    "</script><script>window.injected=1</script>",
    "&amp; & &#65;",
    "Ünï 深海",
    "$x_1$",
    1,
    "1",
]
MARKUP_OBJECTIVE_NAMES = ['<i>"gain"</i> \\G', "$co&st$</script>"]

_SVG_NAMESPACE = "{http://www.w3.org/2000/svg}"


class SvgDrawing:
    """The contents of a Graphviz SVG file.

    Attributes:
        labels: Every text element.
        text: `labels` joined by spaces.
        edges: The attributes of each edge's path.
        node_positions: The (x, y) of each state's label.
        edge_count_by_color: The number of edges with each stroke color.
    """

    def __init__(self, svg):
        root = ElementTree.fromstring(svg)
        self.labels = [
            element.text.replace("\xa0", " ").strip()
            for element in root.iter(f"{_SVG_NAMESPACE}text")
        ]
        self.text = " ".join(self.labels)
        self.edges = []
        self.node_positions = {}
        for group in root.iter(f"{_SVG_NAMESPACE}g"):
            if group.get("class") == "edge":
                self.edges.append(group.find(f".//{_SVG_NAMESPACE}path").attrib)
            if group.get("id", "").startswith("s"):
                label = group.find(f".//{_SVG_NAMESPACE}text")
                self.node_positions[label.text] = float(label.get("x")), float(label.get("y"))
        self.edge_count_by_color = Counter(edge["stroke"] for edge in self.edges)

    def count_dashed_edges(self):
        return sum("stroke-dasharray" in edge for edge in self.edges)

    def count_thick_edges(self):
        return sum(float(edge["stroke-width"]) > 3 for edge in self.edges)


def find_covered_texts(svg):
    """Return the texts of a Graphviz SVG file that an arrow passes through.

    Text is measured in DejaVu Sans, which ships with Matplotlib and is the widest usual font.
    """
    root = ElementTree.fromstring(svg)
    samples = [np.zeros((0, 2))]
    for group in root.iter(f"{_SVG_NAMESPACE}g"):
        if group.get("class") == "edge":
            samples.append(_sample_path(group.find(f".//{_SVG_NAMESPACE}path").get("d")))
            samples += [
                _parse_points(arrowhead.get("points"))
                for arrowhead in group.iter(f"{_SVG_NAMESPACE}polygon")
            ]
    xs, ys = np.concatenate(samples).T
    covered_texts = []
    for element in root.iter(f"{_SVG_NAMESPACE}text"):
        font_size = float(element.get("font-size"))
        width = _measure_width(element.text.strip()) * font_size
        left = float(element.get("x")) - (
            width / 2 if element.get("text-anchor") == "middle" else 0
        )
        baseline = float(element.get("y"))
        is_inside = (left < xs) & (xs < left + width)
        is_inside &= (baseline - 0.75 * font_size < ys) & (ys < baseline + 0.2 * font_size)
        if is_inside.any():
            covered_texts.append(element.text)
    return covered_texts


@functools.cache
def _measure_width(text):
    font = FontProperties(family="DejaVu Sans", size=100)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 100


def _parse_points(text):
    return np.array(re.findall(r"(-?[\d.]+),(-?[\d.]+)", text), float)


def _sample_path(path_data):
    points = _parse_points(path_data)
    t = np.linspace(0, 1, 200)[:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t**2, t**3])
    return np.concatenate([weights @ points[i : i + 4] for i in range(0, len(points) - 1, 3)])
