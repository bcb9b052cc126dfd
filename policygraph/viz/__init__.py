"""Pictures of graphs, fronts and policies. Graphviz and matplotlib are loaded on first use."""

from policygraph.graphs.history import History
from policygraph.viz.comparison import compare_policies
from policygraph.viz.drawing import draw, to_dot
from policygraph.viz.forest.drawing import draw_segment_forest
from policygraph.viz.heat_map.plot import plot_policy
from policygraph.viz.html.page import explore
from policygraph.viz.plots.front import plot_front, plot_promises
from policygraph.viz.plots.hypervolume import HypervolumeCurve, plot_hypervolume

__all__ = [
    "History",
    "HypervolumeCurve",
    "compare_policies",
    "draw",
    "draw_segment_forest",
    "explore",
    "plot_front",
    "plot_hypervolume",
    "plot_policy",
    "plot_promises",
    "to_dot",
]
