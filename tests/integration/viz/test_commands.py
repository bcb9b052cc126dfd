"""The commands that draw and tabulate a saved file."""

import json

import pygraphviz
import pytest

from tests.support.drawings import SvgDrawing

ACTION_OPTIONS = ["--action-names", "up", "down", "left", "right"]


@pytest.fixture
def saved_path(treasure_learner, tmp_path):
    treasure_learner.save(tmp_path / "treasure.pg")
    return tmp_path / "treasure.pg"


def test_draw_uses_names_and_max_edges(run_cli, saved_path, tmp_path):
    (tmp_path / "names.json").write_text('{"(0, 0)": "harbor"}')
    options = ["--policy", -1, "--max-edges", 4, "--state-names", "names.json", *ACTION_OPTIONS]
    run_cli("draw", saved_path, "policy.svg", *options)
    drawing = SvgDrawing((tmp_path / "policy.svg").read_bytes())
    assert len(drawing.edges) == 4
    assert {"harbor", "right"} <= set(drawing.labels)
    run_cli("draw", saved_path, "graph.svg", "--around", "(6, 8)", "--max-edges", 20)
    assert "around (6, 8)" in (tmp_path / "graph.svg").read_text()


def test_forest_writes_segments_of_policy(run_cli, saved_path, tmp_path):
    run_cli("forest", saved_path, "forest.dot", "--policy", 1, *ACTION_OPTIONS)
    labels = [node.attr["label"] for node in pygraphviz.AGraph(str(tmp_path / "forest.dot"))]
    assert sorted(label.split("\\n")[2] for label in labels) == ["down", "down", "right"]
    run_cli("forest", saved_path, "forest.svg", "--graph", "--policy", 1, "--max-segments", 3)
    assert "around policy #1" in (tmp_path / "forest.svg").read_text()


def test_table_prints_policy_and_comparison(run_cli, saved_path):
    lines = run_cli("table", saved_path, "--policy", 0, *ACTION_OPTIONS).splitlines()
    assert [line.split() for line in lines[::2]] == [
        ["state", "action", "visits"],
        ["(0,", "0)", "down", "1"],
    ]
    rows = json.loads(run_cli("table", saved_path, "--policy", 1, "--compare", 2, "--json"))
    assert [row["state"] for row in rows if row["differs"]] == [[0, 1]]


def test_heat_map_and_page_use_names(run_cli, saved_path, tmp_path):
    options = ["--component-names", "depth", "distance", *ACTION_OPTIONS]
    run_cli("heat-map", saved_path, "map.svg", "--policy", 1, "--compare", 2, *options)
    run_cli("explore", saved_path, "page.html", "--max-edges", 20, *options)
    assert "down→right" in (tmp_path / "map.svg").read_text()
    page = (tmp_path / "page.html").read_text()
    assert '"distance"' in page
    assert "Cut down to 2 of 10 policies" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["draw", "x.dot", "--max-edges", 3], "never cut down"),
        (["draw", "x.svg", "--state-names", "broken.json"], "not valid JSON"),
        (["heat-map", "x.dot", "--policy", 0], "must end in"),
        (["heat-map", "x.png", "--policy", 0, "--components", "fuel"], "components"),
    ],
)
def test_invalid_options_report_cause(run_cli, saved_path, tmp_path, arguments, message):
    (tmp_path / "broken.json").write_text("{")
    command, *options = arguments
    assert message in run_cli(command, saved_path, *options, expected_status=1)
    assert not list(tmp_path.glob("x.*"))
