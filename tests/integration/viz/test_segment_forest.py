"""Segment forests, checked against the segments and links that NetworkX reads from the graph."""

import re
from xml.etree import ElementTree

import mo_gymnasium as mo_gym
import numpy as np
import pygraphviz
import pytest

import policygraph as pg
from tests.support.drawings import MARKUP_OBJECTIVE_NAMES, MARKUP_STATE_NAMES


@pytest.fixture
def draw_dot(tmp_path):
    def draw_and_parse(subject, **options):
        path = pg.viz.draw_segment_forest(subject, tmp_path / "forest.dot", **options)
        return pygraphviz.AGraph(str(path))

    return draw_and_parse


@pytest.fixture
def draw_blocks(tmp_path):
    """Return a function that draws an SVG forest and returns the lines in each group, by id."""

    def draw_and_parse(subject, **options):
        path = pg.viz.draw_segment_forest(subject, tmp_path / "forest.svg", **options)
        return {
            group.get("id"): [text.text.replace("\xa0", " ") for text in group.iterfind("{*}text")]
            for group in ElementTree.parse(path).iterfind(".//{*}g")
        }

    return draw_and_parse


def list_links(edges):
    return {
        (f"c{attributes['color']}", f"c{attributes['next_color']}")
        for *_, attributes in edges
        if attributes["next_color"] not in (None, attributes["color"])
    }


def list_node_ids(subject):
    return sorted(f"c{segment.color}" for segment in subject.segments() + subject.cycles())


@pytest.mark.parametrize(
    "fixture_name", ["paper_learner", "machine_learner", "whirlpool_learner", "treasure_learner"]
)
def test_dot_has_node_per_segment_and_edge_per_link(request, fixture_name, draw_dot):
    graph = request.getfixturevalue(fixture_name).graph
    forest = draw_dot(graph)
    assert sorted(forest.nodes()) == list_node_ids(graph)
    assert sorted(map(tuple, forest.edges())) == sorted(list_links(graph.edges(data=True)))
    for source, target in forest.edges():
        assert source.attr["color"] != target.attr["color"]
        assert source.attr["fillcolor"] != target.attr["fillcolor"]


def test_blocks_show_own_return_and_length_and_mark_cycles(paper_learner, draw_dot):
    graph = paper_learner.graph
    forest = draw_dot(graph)
    for segment in graph.segments() + graph.cycles():
        attributes = forest.get_node(f"c{segment.color}").attr
        text = attributes["label"].replace("\\n", " ")
        numbers = re.search(r"\((\S+), (\S+)\) in (\d+)", text).groups()
        assert list(map(float, numbers)) == pytest.approx(
            [*segment.value, segment.length], abs=0.01
        )
        is_cycle = isinstance(segment, pg.Cycle)
        assert ("cycle" in text) == (attributes["peripheries"] == "2") == is_cycle


def test_policy_forest_has_only_its_segments(inventory_learner, draw_dot):
    policy = inventory_learner.front()[-1]
    forest = draw_dot(policy)
    assert sorted(forest.nodes()) == list_node_ids(policy)
    assert set(map(tuple, forest.edges())) == list_links(policy.edges())


@pytest.mark.parametrize("max_segments", [1, 7, 60, 1_000])
@pytest.mark.parametrize("fixture_name", ["paper_learner", "grid_learner"])
def test_collapsed_counts_add_up(request, fixture_name, max_segments, draw_blocks):
    learner = request.getfixturevalue(fixture_name)
    subject = learner.graph if fixture_name == "paper_learner" else learner.front()[0]
    blocks = draw_blocks(subject, max_segments=max_segments)
    drawn_ids = [name for name in blocks if re.fullmatch(r"segment-\d+", name)]
    texts = [" ".join(lines) for name, lines in blocks.items() if name.startswith("segment-")]
    counts = re.findall(r"([\d,]+) (?:segment|cycle)s?\b", " | ".join(texts))
    hidden_count = sum(int(count.replace(",", "")) for count in counts)
    assert len(drawn_ids) <= max_segments
    assert len(drawn_ids) + hidden_count == len(list_node_ids(subject))


def test_drawn_segments_have_distinct_display_colors(paper_learner, tmp_path):
    svg = pg.viz.draw_segment_forest(paper_learner.graph, tmp_path / "forest.svg").read_text()
    display_colors = re.findall(r'id="segment&#45;\d+".*?stroke="(#\w+)"', svg, re.DOTALL)
    assert len(set(display_colors)) == len(display_colors) == 60


def test_forest_around_state_or_policy(paper_learner, draw_dot):
    graph = paper_learner.graph
    all_links = list_links(graph.edges(data=True))
    policy = paper_learner.front()[0]
    state_ids = {f"c{color}" for *_, color in graph.out_edges((3, 7), data="color")}
    for around, expected_ids in (np.array([3, 7]), state_ids), (policy, set(list_node_ids(policy))):
        node_ids = set(draw_dot(graph, around=around).nodes())
        assert expected_ids <= node_ids < set(list_node_ids(graph))
        assert all(target in node_ids for source, target in all_links if source in node_ids)
        assert all(source in node_ids for source, target in all_links if target in expected_ids)


def test_swirl_policy_shows_share_of_each_cycle(machine_learner, draw_blocks):
    front = machine_learner.front()
    swirl = front.select(target=0.25 * front.values[-1] + 0.75 * front.values[-2])
    blocks = draw_blocks(swirl)
    for share, cycle in zip(swirl.shares, swirl.cycles(), strict=True):
        assert f"swirl: {share:.1%} of the time" in blocks[f"segment-{cycle.color}"]


def test_trajectory_that_revisits_state_is_marked_as_swirl(draw_dot):
    graph = pg.PolicyGraph(objectives=["reward"], continuing=True)
    key = None
    for state, next_state in reversed(["sa", "ab", "ba", "ac"]):
        key = graph.extend(state, next_state, [pg.Outcome(next_state, (1,), successor=key)])
    forest = draw_dot(graph)
    labels = [node.attr["label"] for node in forest.nodes()]
    assert [label.split("\\n")[1] for label in labels if "swirl" in label] == ["a → b"]


def test_loop_between_segments_has_one_root(draw_blocks):
    graph = pg.PolicyGraph(objectives=["time"])
    outcomes = [pg.Outcome("b", (-1,), 0.9), pg.Outcome("goal", (0,), 0.1, terminated=True)]
    first, second = graph.link([("a", "try", outcomes), ("b", "return", [pg.Outcome("a", (-1,))])])
    blocks = draw_blocks(graph)
    assert [name for name in blocks if name.startswith("link-")] == [f"link-{second[2]}"]
    assert any(f"color {second[2]}" in line for line in blocks[f"segment-{first[2]}"])


def test_names_stay_text(markup_learner, draw_dot, draw_blocks):
    assert len(draw_dot(markup_learner.graph).nodes()) == len(MARKUP_STATE_NAMES) - 1
    lines = [line for lines in draw_blocks(markup_learner.graph).values() for line in lines]
    assert {"<b>bold</b>", "back\\", "\\N and \\n", "&amp; & &#65;"} <= set(lines)
    assert any(MARKUP_OBJECTIVE_NAMES[0] in line for line in lines)


@pytest.mark.parametrize(("suffix", "signature"), [("png", b"\x89PNG"), ("PDF", b"%PDF")])
def test_suffix_selects_format(machine_learner, tmp_path, suffix, signature):
    path = pg.viz.draw_segment_forest(machine_learner.front(), tmp_path / f"forest.{suffix}")
    assert path.read_bytes().startswith(signature)


def test_empty_graph_and_front_are_drawn(draw_dot, draw_blocks):
    learner = pg.NonStationaryLearner(mo_gym.make("deep-sea-treasure-v0"))
    for subject in learner.graph, learner.front(), pg.PolicyGraph():
        assert not draw_dot(subject).nodes()
        assert any("0 segments" in line for line in draw_blocks(subject)["graph0"])


def test_invalid_arguments_raise(machine_learner, tmp_path):
    path = tmp_path / "forest.svg"
    with pytest.raises(pg.InputError, match=r"learner\.graph"):
        pg.viz.draw_segment_forest(machine_learner, path)
    with pytest.raises(pg.InputError, match=r"\.dot"):
        pg.viz.draw_segment_forest(machine_learner.graph, tmp_path / "forest.gif")
    with pytest.raises(pg.InputError, match="max_segments"):
        pg.viz.draw_segment_forest(machine_learner.graph, path, max_segments=0)
    with pytest.raises(pg.UnknownStateError):
        pg.viz.draw_segment_forest(machine_learner.graph, path, around=99)
    assert not any(tmp_path.iterdir())
