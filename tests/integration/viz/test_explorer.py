"""The interactive HTML page, in a headless browser at desktop and phone size."""

import functools
import itertools
import os
import re
import shutil

import mo_gymnasium as mo_gym
import pytest
from playwright.sync_api import sync_playwright

import policygraph as pg
from tests.support.drawings import MARKUP_OBJECTIVE_NAMES, MARKUP_STATE_NAMES

CHROMIUM_PATH = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
ACTION_NAMES = ("up", "down", "left", "right")
DEVICES = {
    "desktop": {"viewport": {"width": 1400, "height": 900}},
    "phone": {"viewport": {"width": 390, "height": 780}, "is_mobile": True, "has_touch": True},
}
MIN_READABLE_TEXT_HEIGHT = 10

on_all_devices = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(scope="module")
def get_browser_page():
    """Return a function from a device name to its one tab, since opening a tab is slow."""
    if CHROMIUM_PATH is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH)
        yield functools.cache(lambda device: browser.new_page(**DEVICES[device]))


@pytest.fixture
def device():
    return "desktop"


@pytest.fixture
def open_explorer(get_browser_page, device, tmp_path):
    """Return a function that opens a learner's page, which must log nothing and fetch nothing."""
    page = get_browser_page(device)
    page.set_default_timeout(20_000)
    path = tmp_path / "page.html"
    errors = []
    requested_urls = []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: errors.append(message.text),
        "request": lambda request: requested_urls.append(request.url.partition("#")[0]),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def open_page(learner, **options):
        page.goto(pg.viz.explore(learner, path, **options).as_uri())
        return page

    yield open_page
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert errors == []
    assert set(requested_urls) <= {path.as_uri(), "about:blank"}


def read_table(page, table_id):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator(f"#{table_id} tr").evaluate_all(script)


def read_return_column(page, header):
    headers, *rows = read_table(page, "return")
    return [row[headers.index(header)] for row in rows]


def locate_state(page, name):
    return page.locator("#graph .state", has=page.get_by_text(name, exact=True))


def select_policy(page, index, control="#policy"):
    page.select_option(control, str(index))


def take_steps(page, count):
    page.click("#step", click_count=count)


def is_inside(inner, outer):
    return all(
        outer[start] - 1 <= inner[start]
        and inner[start] + inner[size] <= outer[start] + outer[size] + 1
        for start, size in [("x", "width"), ("y", "height")]
    )


def assert_readable_on_screen(page, state):
    screen = {"x": 0, "y": 0, **page.viewport_size}
    assert is_inside(state.bounding_box(), page.locator("#graph").bounding_box())
    assert is_inside(state.bounding_box(), screen)
    assert state.locator("text").first.bounding_box()["height"] >= MIN_READABLE_TEXT_HEIGHT


def make_corridor_learner(side=40):
    """Return a learner whose only route is too long to read when it is shown whole."""
    cells = [(0, column) for column in range(side)] + [(row, side - 1) for row in range(1, side)]
    mdp = {
        cell: {"advance": [(1, next_cell, (1, -1), next_cell == cells[-1])]}
        for cell, next_cell in itertools.pairwise(cells)
    }
    return pg.NonStationaryLearner.from_table(mdp, cells[0])


def test_clicking_point_toggles_policy_highlight(treasure_learner, open_explorer):
    page = open_explorer(treasure_learner)
    highlighted_edges = page.locator("#graph .edge:not(.dimmed)")
    assert highlighted_edges.count() == 96
    page.click("[data-policy='4']")
    assert highlighted_edges.count() == treasure_learner.front()[4].length
    page.click("[data-policy='4']")
    assert highlighted_edges.count() == 96


def test_steps_add_up_to_promised_return(treasure_learner, open_explorer):
    page = open_explorer(treasure_learner, action_names=ACTION_NAMES)
    select_policy(page, 1)
    take_steps(page, 1)
    assert page.inner_text("#status") == "Step 1, at (0, 1). Next: down."
    assert page.locator(".current").text_content().strip() == "(0, 1)"
    assert page.locator(".next").count() == 1
    take_steps(page, 2)
    assert read_return_column(page, "so far") == ["8.2", "-3", "3"]
    assert read_return_column(page, "promised") == ["8.2", "-3", "3"]
    assert page.is_disabled("#step")
    page.click("#back")
    assert read_return_column(page, "so far") == ["0", "-2", "2"]


def test_state_lists_all_its_entries(treasure_learner, open_explorer):
    page = open_explorer(treasure_learner)
    locate_state(page, "(3, 4)").click()
    listed_colors = [int(row[1]) for row in read_table(page, "entries")[1:]]
    edges = treasure_learner.graph.out_edges((3, 4), data="color")
    assert sorted(listed_colors) == sorted(color for _, _, color in edges)


@on_all_devices
def test_state_marks_entry_of_selected_policy(bottles_learner, open_explorer):
    policy = bottles_learner.front()[-1]
    ((state, action, color),) = policy.first_entries()
    page = open_explorer(bottles_learner)
    select_policy(page, policy.index)
    page.locator("#graph .current").click()
    assert page.inner_text("#state-name") == str(state)
    own_row = page.locator("#entries tr.own").first
    assert own_row.locator("td").all_inner_texts()[:2] == [str(action), str(color)]
    _, next_state, _, attributes = next(
        edge for edge in policy.edges() if edge[3]["color"] == color
    )
    continuation = page.locator("#entries tr.detail").first.inner_text()
    assert f"to {next_state}, then {attributes['next_action']}" in continuation
    assert f"(color {attributes['next_color']})" in continuation


@on_all_devices
def test_estimates_show_their_margins(whirlpool_learner, open_explorer):
    policy = whirlpool_learner.front()[0]
    margin = (policy.interval.high[1] - policy.interval.low[1]) / 2
    assert 0.1 <= margin < 1
    page = open_explorer(whirlpool_learner)
    select_policy(page, 0)
    assert read_return_column(page, "promised")[1] == f"{policy.value[1]:.2f} ± {margin:.2f}"
    take_steps(page, 4)
    outcome_texts = page.locator("#outcomes button").all_inner_texts()
    assert len(outcome_texts) == 2
    assert all(re.match(r"\d+% ± \d+% to", text) for text in outcome_texts)
    page.click("#outcomes >> text=to (4, 3)")
    assert read_return_column(page, "so far") == ["-5", "5", "5"]


@on_all_devices
def test_mean_rewards_are_marked(open_explorer):
    transitions = [("a", "go", (reward, -1), "end", True) for reward in [0, 4] * 50]
    learner = pg.NonStationaryLearner(None).observe_all(transitions)
    page = open_explorer(learner)
    select_policy(page, 0)
    take_steps(page, 1)
    assert read_return_column(page, "so far")[0] == "≈ 2"
    assert "mean reward (2, -1), standard deviation (2" in page.inner_text("#return-note")


@on_all_devices
def test_sidebar_cuts_off_no_cell(fruit_tree_learner, open_explorer):
    page = open_explorer(fruit_tree_learner)
    select_policy(page, 3)
    page.fill("#search", "(1, 0)")
    assert [row[0] for row in read_table(page, "return")[1:-1]] == list(
        fruit_tree_learner.front().objectives
    )
    assert page.locator("#entries tr").count() > 10
    assert page.locator("aside").evaluate("aside => aside.scrollWidth <= aside.clientWidth")
    assert page.evaluate("document.body.scrollWidth") <= page.viewport_size["width"]


@on_all_devices
def test_length_of_two_digits_is_whole(open_explorer):
    mdp = {
        state: {"collect everything": [(1, state + 1, (0.123456, 1, -1), state == 9)]}
        for state in range(10)
    }
    page = open_explorer(pg.NonStationaryLearner.from_table(mdp, 0))
    page.fill("#search", "0")
    length_cell = page.locator("#entries tr").nth(1).locator("td").nth(3)
    assert length_cell.inner_text() == "10"
    length_cell.scroll_into_view_if_needed()
    assert is_inside(length_cell.bounding_box(), page.locator("aside").bounding_box())


@on_all_devices
def test_selecting_policy_or_state_zooms_to_it(open_explorer):
    page = open_explorer(make_corridor_learner())
    start = locate_state(page, "(0, 0)")
    assert start.locator("text").bounding_box()["height"] < MIN_READABLE_TEXT_HEIGHT / 2
    select_policy(page, 0)
    assert_readable_on_screen(page, start)
    take_steps(page, 15)
    assert_readable_on_screen(page, locate_state(page, "(0, 15)"))
    page.click("#fit")
    page.fill("#search", "30,39")
    assert_readable_on_screen(page, locate_state(page, "(30, 39)"))


@on_all_devices
def test_search_lists_every_match_without_quotes(bottles_learner, open_explorer):
    states = [dict(state) for state in bottles_learner.graph]
    expected_count = sum(s["location"] == 3 and s["bottles_carrying"] == 1 for s in states)
    page = open_explorer(bottles_learner)
    page.fill("#search", "location: 3, carrying 1")
    texts = page.locator("#matches button").all_inner_texts()
    hidden_count = sum(text.endswith("(not drawn)") for text in texts)
    assert 0 < hidden_count < len(texts) == expected_count
    assert page.inner_text("#found") == f"{expected_count} found, {hidden_count} not drawn."
    page.locator("#matches button").last.click()
    assert f"{page.inner_text('#state-name')} (not drawn)" == texts[-1]
    assert "This state is not drawn" in page.inner_text("#state-count")


@on_all_devices
def test_url_restores_view(fruit_tree_learner, open_explorer):
    def read_view():
        selected = page.locator("#front .selected").get_attribute("data-policy")
        axis_title = page.locator("#front text").nth(-2).text_content()
        return page.input_value("#policy"), selected, page.input_value("#x-axis"), axis_title

    page = open_explorer(fruit_tree_learner)
    select_policy(page, 3)
    page.select_option("#x-axis", "5")
    take_steps(page, 2)
    select_policy(page, 7)
    page.select_option("#x-axis", "2")
    page.goto("about:blank")
    page.go_back()
    assert read_view() == ("7", "7", "2", "objective 2")
    page.go_back()
    page.go_back()
    assert read_view() == ("3", "3", "5", "objective 5")
    page.reload()
    assert read_view() == ("3", "3", "5", "objective 5")
    assert page.inner_text("#status").startswith("Step 2,")


@on_all_devices
def test_route_stays_on_screen_and_pinch_zooms(treasure_learner, open_explorer):
    page = open_explorer(treasure_learner)
    page.click("[data-policy='1']")
    for name in "(0, 0)", "(0, 1)", "(1, 1)", "(2, 1)":
        assert_readable_on_screen(page, locate_state(page, name))
    start = locate_state(page, "(0, 0)")
    initial_width = start.bounding_box()["width"]
    picture = page.locator("#graph").bounding_box()
    x = picture["x"] + picture["width"] / 2
    y = picture["y"] + picture["height"] / 2
    session = page.context.new_cdp_session(page)
    for event_type, radius in ("touchStart", 30), ("touchMove", 60), ("touchMove", 90):
        points = [{"x": x - radius, "y": y, "id": 0}, {"x": x + radius, "y": y, "id": 1}]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert start.bounding_box()["width"] == pytest.approx(3 * initial_width, rel=0.05)


def test_mouse_pans_and_zooms(treasure_learner, open_explorer):
    page = open_explorer(treasure_learner)
    start = locate_state(page, "(0, 0)")
    initial_box = start.bounding_box()
    page.mouse.move(900, 700)
    page.mouse.down()
    page.mouse.move(1000, 740, steps=4)
    page.mouse.up()
    assert start.bounding_box()["x"] == pytest.approx(initial_box["x"] + 100, abs=2)
    page.mouse.wheel(0, -1200)
    page.wait_for_function("() => graphViewport.svg.viewBox.baseVal.width < 400")
    assert start.bounding_box()["y"] < 0
    page.click("#fit")
    assert start.bounding_box() == pytest.approx(initial_box, abs=2)


@on_all_devices
def test_keyboard_reaches_points_and_states_and_keeps_focus(whirlpool_learner, open_explorer):
    def is_focus_on(selector):
        return page.evaluate("selector => document.activeElement.matches(selector)", selector)

    page = open_explorer(whirlpool_learner)
    page.focus("#x-axis")
    for key in "Tab", "ArrowRight", "Enter":
        page.keyboard.press(key)
    assert page.input_value("#policy") == "1"
    assert is_focus_on("[data-policy='1']")
    page.focus("#fit")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert is_focus_on(".state")
    assert page.inner_text("#state-name") == "(0, 0)"
    select_policy(page, 0)
    page.focus("#step")
    for _ in range(4):
        page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    assert is_focus_on("#outcomes button")
    page.keyboard.press("Enter")
    assert "The episode ends" in page.inner_text("#status")
    assert is_focus_on("#step")


@on_all_devices
def test_front_plot_opens_on_conflicting_objectives_with_round_ticks(open_explorer):
    mdp = {0: {action: [(1, 1, (action, 2 * action, -action), True)] for action in range(11)}}
    page = open_explorer(pg.NonStationaryLearner.from_table(mdp, 0))
    assert (page.input_value("#x-axis"), page.input_value("#y-axis")) == ("0", "2")
    assert page.locator(".x-tick").all_text_contents() == ["0", "2", "4", "6", "8", "10"]
    assert page.locator(".y-tick").count() == 6


@on_all_devices
def test_cycle_shows_lap_count(machine_learner, open_explorer):
    policy = machine_learner.front()[-1]
    page = open_explorer(machine_learner)
    select_policy(page, policy.index)
    take_steps(page, 2 * int(policy.length))
    assert "2 laps completed" in page.inner_text("#status")
    assert read_return_column(page, "so far per step")[:2] == ["6.25", "-4.5"]
    assert read_return_column(page, "promised per step")[:2] == ["6.25", "-4.5"]


@on_all_devices
def test_start_states_and_outcomes_have_distinct_buttons(open_explorer):
    mdp = {
        "a": {0: [(0.5, "b", (1, 0), False), (0.5, "b", (1, 0), True)]},
        "b": {0: [(1, "c", (1, 0), True)]},
    }
    page = open_explorer(pg.NonStationaryLearner.from_table(mdp, {"a": 0.75, "b": 0.25}, gamma=0.5))
    select_policy(page, 0)
    buttons = page.locator("#outcomes button")
    assert buttons.all_inner_texts() == ["75% start at a", "25% start at b"]
    buttons.first.click()
    assert sorted(buttons.all_inner_texts()) == [
        "50% to b, reward (1, 0)",
        "50% to b, reward (1, 0), the episode ends",
    ]
    buttons.filter(has_not_text="ends").click()
    take_steps(page, 1)
    assert read_return_column(page, "so far") == ["1.5", "0", "2"]


@on_all_devices
def test_forest_table_and_heat_map_show_selected_policy(open_explorer):
    learner = pg.StationaryLearner(mo_gym.make("deep-sea-treasure-v0"), seed=0).learn(500)
    policy = learner.front()[1]
    page = open_explorer(learner, action_names=ACTION_NAMES)
    select_policy(page, 1)
    page.click("[data-view='forest']")
    block_ids = page.locator("#forest .node:not(.dimmed)").evaluate_all("b => b.map(x => x.id)")
    assert set(block_ids) == {f"segment-{segment.color}" for segment in policy.segments()}
    page.click("[data-view='table']")
    assert read_table(page, "policy-table")[1:] == [
        ["(0, 0)", "right", "1"],
        ["(0, 1)", "down", "1"],
        ["(1, 1)", "down", "1"],
    ]
    page.click("[data-view='heat-map']")
    titles = page.locator("#heat-cells .cell").all_text_contents()
    assert titles == ["(0, 0)\nright: 1", "(0, 1)\ndown: 1", "(1, 1)\ndown: 1"]


@on_all_devices
def test_comparison_marks_states_with_different_actions(treasure_learner, open_explorer):
    page = open_explorer(treasure_learner, action_names=ACTION_NAMES)
    select_policy(page, 1)
    select_policy(page, 2, "#other")
    assert page.locator("#graph .edge:not(.dimmed)").count() == 3 + 5
    assert read_return_column(page, "#2") == ["11.5", "-5", "5"]
    page.click("[data-view='table']")
    differing_cells = page.locator("#policy-table .differs td").all_inner_texts()
    assert differing_cells == ["(0, 1)", "down", "right", "1", "1"]
    page.click("[data-view='heat-map']")
    assert "(0, 1)\ndown→right: 1" in page.locator("#heat-cells .cell").all_text_contents()


def test_markup_in_names_stays_text(markup_learner, open_explorer):
    page = open_explorer(markup_learner)
    assert page.locator("#x-axis option").all_text_contents() == MARKUP_OBJECTIVE_NAMES
    select_policy(page, 0)
    for step, name in enumerate(MARKUP_STATE_NAMES[:-1]):
        assert page.text_content("#status") == f"Step {step}, at {name}. Next: {name}."
        take_steps(page, 1)
    page.fill("#search", "<b>")
    for view in "forest", "heat-map", "table":
        page.click(f"[data-view='{view}']")
    assert [row[0] for row in read_table(page, "policy-table")[1:]] == [
        str(name) for name in MARKUP_STATE_NAMES[:-1]
    ]
    assert page.evaluate("window.injected") is None
    assert page.locator("b, i").count() == 0


def test_policy_outside_front_picture_gets_its_own(treasure_learner, open_explorer):
    page = open_explorer(treasure_learner, max_edges=20)
    assert "Cut down to 2 of 10 policies" in page.inner_text("#notes")
    select_policy(page, 3)
    assert page.locator("#graph .edge").count() == 7
    take_steps(page, 7)
    assert_readable_on_screen(page, locate_state(page, "(4, 3)"))
    assert page.locator("#graph .current").text_content() == "(4, 3)"
    select_policy(page, 4, "#other")
    assert "#3 is not in this picture" in page.inner_text("#notes")


def test_empty_learner_opens(open_explorer):
    page = open_explorer(pg.NonStationaryLearner(None))
    assert "episode" in page.inner_text("#notes")
    for view in "forest", "heat-map", "table":
        page.click(f"[data-view='{view}']")
    assert page.inner_text("#notes") == "Choose a policy."


def test_invalid_arguments_raise(treasure_learner, tmp_path):
    with pytest.raises(pg.InputError, match="Give a learner"):
        pg.viz.explore(treasure_learner.front(), tmp_path / "page.html")
    with pytest.raises(pg.InputError, match=r"\.html"):
        pg.viz.explore(treasure_learner, tmp_path / "learner.db")
