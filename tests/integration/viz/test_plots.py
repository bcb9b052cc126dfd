"""Matplotlib plots of fronts, evaluations and hypervolume curves."""

import io

import mo_gymnasium as mo_gym
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import policygraph as pg
from tests.support.environments import CONCAVE_TREASURE_FRONT, CONVEX_TREASURE_FRONT


@pytest.fixture
def axes():
    return Figure().subplots()


@pytest.fixture(scope="module")
def fruit_tree_learner():
    return pg.NonStationaryLearner(mo_gym.make("fruit-tree-v0", depth=5), seed=0).learn(400)


def test_two_objectives_are_scattered_in_display_colors(treasure_learner, axes, draw_svg):
    front = treasure_learner.front()
    assert pg.viz.plot_front(front, axes) is axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("treasure", "time")
    scatter = axes.collections[0]
    np.testing.assert_allclose(scatter.get_offsets(), CONVEX_TREASURE_FRONT, atol=1e-5)
    drawing_colors = [draw_svg(policy).edges[0]["stroke"] for policy in front]
    assert list(map(to_hex, scatter.get_facecolors())) == drawing_colors


def test_intervals_are_error_bars(whirlpool_learner, axes):
    pg.viz.plot_front(whirlpool_learner.front(), axes)
    low, high = whirlpool_learner.front()[0].interval
    _, _, (_, vertical_bars) = axes.containers[0].lines
    assert low[1] < high[1]
    np.testing.assert_allclose(vertical_bars.get_segments()[0][:, 1], [low[1], high[1]])


def test_many_objectives_use_parallel_coordinates(fruit_tree_learner, axes):
    front = fruit_tree_learner.front()
    pg.viz.plot_front(front, axes)
    assert tuple(label.get_text() for label in axes.get_xticklabels()) == front.objectives
    heights = np.array(axes.collections[1].get_segments())[:, :, 1]
    np.testing.assert_array_equal(heights.argsort(axis=0), front.values.argsort(axis=0))


def test_objectives_are_selected_by_index_or_name(fruit_tree_learner, axes):
    front = fruit_tree_learner.front()
    pg.viz.plot_front(front, axes, objectives=[4, "objective 1"])
    np.testing.assert_allclose(axes.collections[0].get_offsets(), front.values[:, [4, 1]])
    with pytest.raises(pg.InputError, match="sugar"):
        pg.viz.plot_front(front, axes, objectives=["sugar"])


def test_plot_promises_shows_promised_and_realized_returns(treasure_learner, axes):
    # The concave map has the same routes. Five of its treasures are larger, and five are smaller.
    env = mo_gym.make("deep-sea-treasure-concave-v0")
    pg.viz.plot_promises(pg.evaluate(treasure_learner.front(), env), axes)
    np.testing.assert_allclose(axes.collections[0].get_offsets(), CONVEX_TREASURE_FRONT, atol=1e-5)
    np.testing.assert_allclose(axes.containers[0].lines[0].get_xydata(), CONCAVE_TREASURE_FRONT)
    assert "5 of 10" in axes.get_title()


def test_plot_promises_has_one_series_per_objective(fruit_tree_learner, axes):
    evaluations = pg.evaluate(fruit_tree_learner.front()[:3], fruit_tree_learner.env)
    pg.viz.plot_promises(evaluations, axes)
    legend_labels = tuple(text.get_text() for text in axes.get_legend().get_texts())
    assert legend_labels == fruit_tree_learner.objectives


def test_hypervolume_curve_records_each_callback(axes):
    curve = pg.viz.HypervolumeCurve([0, -25])
    learner = pg.NonStationaryLearner(mo_gym.make("deep-sea-treasure-concave-v0"), seed=0)
    learner.learn(500, curve, every=100)
    steps, hypervolumes = pg.viz.plot_hypervolume(curve, axes, label="run").lines[0].get_data()
    assert list(steps) == [100, 200, 300, 400, 500]
    assert hypervolumes[0] < hypervolumes[-1] == 1155


@pytest.mark.parametrize("objective_count", [1, 2, 3])
def test_empty_front_plots_names_without_parsing_mathtext(axes, objective_count):
    names = [f"$\\invalid{{{index}$" for index in range(objective_count)]
    pg.viz.plot_front(pg.NonStationaryLearner(None, objectives=names).front(), axes)
    svg = io.StringIO()
    axes.figure.savefig(svg, format="svg")
    assert all(name in svg.getvalue() for name in names)
