"""DOT output and rendered drawings."""

import itertools
import re
from collections import Counter

import mo_gymnasium as mo_gym
import numpy as np
import pygraphviz
import pytest

import policygraph as pg
from policygraph.viz.drawing import build_scene
from policygraph.viz.labels import DisplayNames
from policygraph.viz.scenes.limits import EdgeLimits
from tests.support.drawings import (
    MARKUP_OBJECTIVE_NAMES,
    MARKUP_STATE_NAMES,
    SvgDrawing,
    find_covered_texts,
)
from tests.support.mdps import make_deterministic_mdp
from tests.support.whirlpool import make_whirlpool


def test_dot_contains_every_state_and_edge(treasure_learner):
    graph = treasure_learner.graph
    dot_graph = pygraphviz.AGraph(string=pg.viz.to_dot(graph))
    labels = {node: node.attr["label"] for node in dot_graph.nodes()}
    assert sorted(labels.values()) == sorted(map(str, graph))
    dot_edges = Counter((labels[u], labels[v]) for u, v in dot_graph.edges())
    assert dot_edges == Counter((str(u), str(v)) for u, v in graph.edges())


def test_dot_of_subgraph_copy_contains_its_edges(treasure_learner):
    subgraph = treasure_learner.graph.subgraph([(0, 0), (0, 1), (1, 0)]).copy()
    assert pygraphviz.AGraph(string=pg.viz.to_dot(subgraph)).number_of_edges() == 10


def test_parallel_edges_and_self_loops_have_distinct_paths(draw_svg):
    transitions = [("b", (1, 0)), ("b", (0, 1))]
    mdp = make_deterministic_mdp({"a": transitions, "b": transitions})
    graph = pg.NonStationaryLearner.from_table(mdp, "a", continuing=True).graph
    assert graph.number_of_edges("a", "b") == graph.number_of_edges("b", "b") == 2
    assert len({edge["d"] for edge in draw_svg(graph).edges}) == 4


def test_markup_in_names_is_escaped(markup_learner, draw_svg):
    dot_graph = pygraphviz.AGraph(string=pg.viz.to_dot(markup_learner.graph))
    assert dot_graph.number_of_edges() == len(MARKUP_STATE_NAMES) - 1
    for drawing in (
        SvgDrawing(dot_graph.draw(format="svg", prog="dot")),
        draw_svg(markup_learner.graph),
        draw_svg(markup_learner.front()),
    ):
        # Each name appears as a state and as an action.
        assert all(drawing.labels.count(str(name)) >= 2 for name in MARKUP_STATE_NAMES)
        first_index, second_index = map(drawing.labels.index, MARKUP_OBJECTIVE_NAMES)
        assert first_index < second_index


def test_control_characters_are_escaped_and_long_names_shortened(draw_svg):
    mdp = {"bell\x07": {0: [(1, "x" * 50_000, (1,), True)]}}
    drawing = draw_svg(pg.NonStationaryLearner.from_table(mdp, "bell\x07").graph)
    assert "bell\\x07" in drawing.node_positions
    assert max(map(len, drawing.node_positions)) < 50


@pytest.mark.parametrize(
    ("suffix", "signature"), [("svg", b"<?xml"), ("PNG", b"\x89PNG"), ("pdf", b"%PDF")]
)
def test_suffix_selects_format_without_system_graphviz(
    treasure_learner, tmp_path, monkeypatch, suffix, signature
):
    monkeypatch.setenv("PATH", "")
    path = pg.viz.draw(treasure_learner.front()[1], tmp_path / f"drawing.{suffix}")
    assert path.read_bytes().startswith(signature)


def test_grid_states_are_positioned_by_coordinates(treasure_learner, draw_svg):
    positions = draw_svg(treasure_learner.front()).node_positions
    origin_x, origin_y = positions["(0, 0)"]
    right_x, right_y = positions["(0, 1)"]
    below_x, below_y = positions["(1, 0)"]
    assert right_x > origin_x == below_x
    assert below_y > origin_y == right_y


def test_tree_is_not_laid_out_as_grid(draw_svg):
    learner = pg.NonStationaryLearner(mo_gym.make("fruit-tree-v0", depth=5), seed=0).learn(400)
    drawing = draw_svg(learner.front())
    leaf_columns = {x for name, (x, _) in drawing.node_positions.items() if name.startswith("(5,")}
    assert len(leaf_columns) == 1
    assert drawing.labels.count("16 policies") == 2


def test_custom_positions_and_names_are_used(machine_learner, draw_svg):
    drawing = draw_svg(
        machine_learner.front(),
        positions=lambda wear: (0, wear / 1_000),
        state_names=lambda wear: f"wear {wear}",
        action_names={3: "overhaul"},
    )
    y_coordinates = [drawing.node_positions[f"wear {wear}"][1] for wear in range(7)]
    assert (np.diff(y_coordinates) < -30).all()
    assert {"overhaul", "2"} <= set(drawing.labels)


def test_policy_has_same_display_color_in_every_drawing(treasure_learner, draw_svg):
    front = treasure_learner.front()
    counts_by_policy = [draw_svg(policy).edge_count_by_color for policy in front]
    assert [list(counts.values()) for counts in counts_by_policy] == [
        [policy.length] for policy in front
    ]
    front_counts = draw_svg(front).edge_count_by_color
    assert len(front_counts) == len(front)
    assert front_counts == sum(counts_by_policy, Counter())
    assert draw_svg(front[2:4]).edge_count_by_color == counts_by_policy[2] + counts_by_policy[3]


def test_segment_has_one_display_color_and_shows_return(draw_svg):
    learner = pg.StationaryLearner(mo_gym.make("deep-sea-treasure-v0"), seed=0).learn(500)
    drawing = draw_svg(max(learner.graph.segments(), key=lambda segment: segment.length))
    assert list(drawing.edge_count_by_color.values()) == [19]
    assert "(23.7, -19) in 19" in drawing.labels


def test_stochastic_outcomes_are_dashed_and_show_probabilities(whirlpool_learner, draw_svg):
    drawing = draw_svg(whirlpool_learner.front()[0])
    assert drawing.count_dashed_edges() == 2
    percentages = [
        float(label.split()[-1].strip("(%)")) for label in drawing.labels if label.endswith("%)")
    ]
    assert sum(percentages) == pytest.approx(100, abs=0.1)


def test_swirl_shows_cycles_and_time_fractions(machine_learner, draw_svg):
    front = machine_learner.front()
    swirl = front.select(target=0.25 * front.values[-1] + 0.75 * front.values[-2])
    drawing = draw_svg(swirl)
    cycle_edge_count = sum(cycle.length for cycle in swirl.cycles())
    assert drawing.count_thick_edges() == len(drawing.edges) == cycle_edge_count
    assert {"cycle A", "cycle B", "25.0%", "75.0%"} <= set(drawing.labels)
    assert len(draw_svg(swirl.cycles()[0]).edges) == swirl.cycles()[0].length


def test_swirl_shows_only_used_connections_between_cycles(draw_svg):
    mdp = make_deterministic_mdp(
        {
            0: [(1, (1, 0)), (2, (0, 0))],
            1: [(0, (1, 0)), (2, (0, 0))],
            2: [(2, (0, 1)), (0, (0, 0))],
        }
    )
    front = pg.NonStationaryLearner.from_table(mdp, 0, continuing=True).front()
    drawing = draw_svg(front.select(target=[0.5, 0.5]))
    assert len(drawing.edges) == 5
    assert drawing.count_thick_edges() == 3


def test_trajectory_with_repeated_states_shows_steps_and_restarts(draw_svg):
    env = mo_gym.make("deep-sea-treasure-v0")
    learner = pg.NonStationaryLearner(env, continuing=True, max_length=7, seed=0).learn(500)
    drawing = draw_svg(learner.trajectory_front().select(target=[17.1, -7]))
    assert len(drawing.edges) == 4
    assert sum(label.startswith("step ") for label in drawing.labels) == 4
    assert drawing.labels.count("1, restart") == 2


def test_graph_over_max_edges_is_reduced_to_front_with_note(treasure_learner, draw_svg):
    drawing = draw_svg(treasure_learner.graph, max_edges=100)
    assert drawing.edge_count_by_color == draw_svg(treasure_learner.front()).edge_count_by_color
    assert "best policies" in drawing.text
    assert "best policies" not in draw_svg(treasure_learner.graph).text


def test_around_draws_neighborhood_of_state(treasure_learner, draw_svg):
    drawing = draw_svg(treasure_learner.graph, around=np.array([6, 8]), max_edges=20)
    assert "around (6, 8)" in drawing.text
    assert 0 < len(drawing.edges) <= 20
    assert "(6, 8)" in drawing.node_positions
    assert "(0, 0)" not in drawing.node_positions


def test_max_edges_limits_front_and_policy(treasure_learner, draw_svg):
    front = treasure_learner.front()
    assert "of 10 policies" in draw_svg(front, max_edges=22).text
    drawing = draw_svg(front[-1], max_edges=5)
    assert len(drawing.edges) == 5
    assert "first 5 edges" in drawing.text


def test_max_edges_limits_dense_stochastic_graph(draw_svg):
    rng = np.random.default_rng(0)
    mdp = {
        state: {
            0: [
                (0.25, next_state, rng.random(2), False)
                for next_state in rng.choice(300, 4, replace=False).tolist()
            ]
        }
        for state in range(300)
    }
    learner = pg.NonStationaryLearner.from_table(mdp, 0, max_length=30)
    assert learner.graph.number_of_edges() > 20_000
    for subject in learner.graph, learner.front():
        drawing = draw_svg(subject, max_edges=150)
        assert 140 < len(drawing.edges) <= 150
        assert "Cut down to the likely paths" in drawing.text


def test_untrained_learner_is_drawn_with_note(draw_svg):
    learner = pg.NonStationaryLearner(make_whirlpool())
    assert "0 edges" in draw_svg(learner.graph).text
    assert "episode" in draw_svg(learner.front()).text


@pytest.mark.parametrize(
    ("file_name", "options", "pattern"),
    [
        ("drawing.gif", {}, r"\.svg.*\.png.*\.pdf"),
        ("drawing.svg", {"positions": {}}, "positions"),
        ("drawing.svg", {"positions": lambda state: (0, 0)}, "positions"),
        ("drawing.svg", {"action_names": "udlr"}, "action_names"),
        ("drawing.svg", {"around": (0, 0)}, r"learner\.graph"),
        ("drawing.svg", {"max_edges": 0}, "max_edges"),
    ],
)
def test_invalid_argument_preserves_existing_file(
    treasure_learner, tmp_path, file_name, options, pattern
):
    (tmp_path / "drawing.svg").write_text("original")
    with pytest.raises(pg.InputError, match=pattern):
        pg.viz.draw(treasure_learner.front(), tmp_path / file_name, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]


def test_missing_directory_raises_storage_error(treasure_learner, tmp_path):
    with pytest.raises(pg.StorageError, match="missing"):
        pg.viz.draw(treasure_learner.front(), tmp_path / "missing" / "drawing.svg")


def test_to_dot_rejects_learner(treasure_learner):
    with pytest.raises(pg.InputError, match=r"learner\.graph"):
        pg.viz.to_dot(treasure_learner)


def test_to_dot_rejects_policies_of_different_learners(treasure_learner, whirlpool_learner):
    with pytest.raises(pg.InputError, match="learner"):
        pg.viz.to_dot([treasure_learner.front()[0], whirlpool_learner.front()[0]])


def test_notebook_representation_is_svg(machine_learner):
    front = machine_learner.front()
    for subject in machine_learner.graph, front, front[-1], front[-1].cycles()[0]:
        assert len(SvgDrawing(subject._repr_svg_()).edges) >= 4


def test_notebook_html_contains_escaped_table_and_drawing(markup_learner):
    html = markup_learner.front()._repr_html_()
    assert "<table" in html
    assert "<svg" in html
    assert "script>" not in html


@pytest.mark.parametrize(
    "fixture_name",
    [
        "paper_learner",
        "machine_learner",
        "whirlpool_learner",
        "inventory_learner",
        "continuing_inventory_learner",
        "bottles_learner",
        "fruit_tree_learner",
        "grid_learner",
    ],
)
def test_pictures_fit_page_and_no_arrow_crosses_text(request, fixture_name, tmp_path):
    learner = request.getfixturevalue(fixture_name)
    front = learner.front()
    pictures = [
        (pg.viz.draw, front),
        (pg.viz.draw, front[-1]),
        (pg.viz.draw_segment_forest, learner.graph),
    ]
    if fixture_name == "paper_learner":
        pictures.append((pg.viz.draw, learner.graph))
    for draw, subject in pictures:
        svg = draw(subject, tmp_path / "picture.svg").read_text()
        assert find_covered_texts(svg) == []
        assert int(re.search(r'<svg width="(\d+)pt"', svg)[1]) <= 1_400


def test_overlap_check_detects_crossed_text():
    dot = """digraph { a [pos="0,0"]; b [pos="200,0"]; crossed [pos="100,0"];
             a -> b [pos="30,0 60,0 140,0 170,0"] }"""
    graph = pygraphviz.AGraph(string=dot)
    graph.layout("nop2")
    assert find_covered_texts(graph.draw(format="svg")) == ["crossed"]


def test_rare_outcomes_are_folded_into_their_state(draw_svg):
    rare_outcomes = [(0.002, f"rare {index}", (0,), True) for index in range(50)]
    mdp = {
        "start": {"go": [*rare_outcomes, (0.7, "likely", (1,), False), (0.2, "end", (0,), True)]},
        "likely": {"stop": [(1, "end", (1,), True)]},
    }
    policy = pg.NonStationaryLearner.from_table(mdp, "start").front()[0]
    drawing = draw_svg(policy)
    assert drawing.node_positions.keys() == {"start", "likely", "end"}
    assert {"go", "70%", "20%", "10% elsewhere", "stop", "0.7 visits"} <= set(drawing.labels)
    assert len(draw_svg(policy, max_edges=53).edges) == 53
    assert pg.viz.to_dot(policy).count(" -> ") == 53


def test_many_start_states_show_most_probable_first(draw_svg):
    mdp = {state: {"go": [(1, -1, (1,), True)]} for state in range(100)}
    start = dict.fromkeys(range(99), 0.005) | {99: 0.505}
    drawing = draw_svg(pg.NonStationaryLearner.from_table(mdp, start).front()[0])
    assert "99" in drawing.node_positions
    assert len(drawing.edges) <= 30


def test_dict_observations_have_short_labels(bottles_learner, draw_svg):
    drawing = draw_svg(bottles_learner.front()[-1])
    assert {"carrying=2, delivered=0", "dropped=0 0 0, location=3"} <= set(drawing.labels)


def test_wide_grid_is_drawn_as_map(grid_learner, tmp_path):
    policy = grid_learner.front()[0]
    svg = pg.viz.draw(policy, tmp_path / "map.svg").read_text()
    assert svg.count('class="edge"') == policy.length
    assert "start (0, 0)" in svg
    assert "end (29, 29)" in svg


def test_list_of_segments_has_one_display_color_each(paper_learner, draw_svg):
    segments = paper_learner.graph.segments()[:14] + paper_learner.graph.cycles()[:2]
    edge_counts = draw_svg(segments).edge_count_by_color.values()
    assert sorted(edge_counts) == sorted(len(segment.edges) for segment in segments)


def test_large_continuing_graph_shows_its_best_cycles(paper_learner, draw_svg):
    cycles = paper_learner.graph.cycles()
    drawing = draw_svg(paper_learner.graph)
    assert f"cycle {max(cycles, key=lambda cycle: cycle.rate[0]).color}" in drawing.labels
    assert f"8 of its {len(cycles)} cycles" in drawing.text


def test_dot_breaks_long_labels_for_old_graphviz():
    observations = np.random.default_rng(0).random((2, 2_000))
    learner = pg.NonStationaryLearner(None)
    learner.observe(observations[0], 0, (1, 1), observations[1], True)
    dot = pg.viz.to_dot(learner.graph)
    assert max(len(line.encode()) for line in dot.splitlines()) < 16_384
    dot_graph = pygraphviz.AGraph(string=dot)
    labels = [node.attr["label"] for node in dot_graph.nodes()]
    parsed = [np.fromstring(label.strip("()"), sep=",") for label in labels]
    np.testing.assert_allclose(parsed, observations, rtol=1e-6)


def test_dot_of_graph_has_action_probability_and_return():
    mdp = {"a": {"go": [(0.25, "b", (4, 0), True), (0.75, "c", (0, -4), True)]}}
    dot = pg.viz.to_dot(pg.NonStationaryLearner.from_table(mdp, "a").graph)
    dot_graph = pygraphviz.AGraph(string=dot)
    assert [(edge.attr["label"], edge.attr["style"]) for edge in dot_graph.edges()] == [
        ("go (25%)\\n(1, -3) in 1", "dashed"),
        ("go (75%)\\n(1, -3) in 1", "dashed"),
    ]


def test_graph_without_learner_or_start_state_is_drawn(draw_svg):
    graph = pg.PolicyGraph(objectives=["treasure", "time"])
    dig = graph.extend("island", "dig", [pg.Outcome("home", (5, -1), terminated=True)])
    graph.extend("port", "sail", [pg.Outcome("island", (0, -2), successor=dig)])
    assert draw_svg(graph).node_positions.keys() == {"port", "island", "home"}
    assert len(draw_svg(graph, max_edges=1).edges) == 1
    assert "(5, -3) in 2 steps" in draw_svg(graph.front("port")[0]).text


def test_mixture_shows_components_and_their_probabilities(treasure_learner, draw_svg):
    front = treasure_learner.front()
    mixture = front.select(
        target=0.25 * front.values[0] + 0.75 * front.values[1], allow_mixture=True
    )
    drawing = draw_svg(mixture)
    assert sorted(drawing.edge_count_by_color.values()) == [1, 3]
    assert {"25.0%", "75.0%"} <= set(drawing.labels)


def test_unlisted_policies_are_not_numbered(inventory_learner):
    front = inventory_learner.front()
    floors = np.linspace(front.values[:, 1].min(), front.values[:, 1].max(), 9)[1:-1]
    selected = (front.select(at_least=[None, floor]) for floor in floors)
    first, second = itertools.islice((policy for policy in selected if policy not in front), 2)
    limits = EdgeLimits()
    assert build_scene(first, DisplayNames(), limits).title.startswith("Selected policy: ")
    legend = build_scene([first, second], DisplayNames(), limits).legend
    assert [row.name for row in legend] == ["selected"] * 2
    assert legend[0].display_color != legend[1].display_color


def test_overlaid_stochastic_policies_have_few_edges_per_state(inventory_learner):
    arrows = build_scene(inventory_learner.front(), DisplayNames(), EdgeLimits()).arrows
    states = {state for arrow in arrows for state in (arrow.source, arrow.target)}
    assert len({arrow.policy_indices for arrow in arrows}) == 3
    assert len({(a.source, a.action, a.target) for a in arrows}) <= 1.5 * len(states)
