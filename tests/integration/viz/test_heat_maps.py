"""`plot_policy` and `compare_policies`, read back through the cells and ticks of the axes."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import policygraph as pg
from tests.support.drawings import MARKUP_STATE_NAMES

ACTION_NAMES = ["up", "down", "left", "right"]


@pytest.fixture
def ax():
    return Figure(figsize=(12, 12)).subplots()


def read_cells(ax):
    """Return the text of each cell by (facet title, x tick label, y tick label)."""
    x_labels = dict(zip(ax.get_xticks().round(6), ax.get_xticklabels(), strict=True))
    y_labels = dict(zip(ax.get_yticks().round(6), ax.get_yticklabels(), strict=True))
    titles = [text for text in ax.texts if getattr(text, "xycoords", None) == "data"]
    cells = {}
    for text in ax.texts:
        if not hasattr(text, "xycoords"):
            x, y = np.round(text.get_position(), 6)
            preceding = [t.get_text() for t in titles if t.xy[0] <= x and t.xy[1] <= y]
            key = (preceding or [""])[-1], x_labels[x].get_text(), y_labels[y].get_text()
            cells[key] = text.get_text()
    return cells


def test_grid_policy_is_drawn_on_its_grid(treasure_learner, ax):
    assert pg.viz.plot_policy(treasure_learner.front()[1], ax, action_names=ACTION_NAMES) is ax
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("column", "row")
    assert read_cells(ax) == {
        ("", "0", "0"): "right",
        ("", "1", "0"): "down",
        ("", "1", "1"): "down",
    }


def test_cells_match_frame_and_darken_with_visits(continuing_inventory_learner, ax):
    policy = continuing_inventory_learner.front()[-1]
    frame = policy.to_frame()
    pg.viz.plot_policy(policy, ax, component_names=["stock", "on order"])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("stock", "on order")
    cells = read_cells(ax)
    rows = {("", str(row.state[0]), str(row.state[1])): row for row in frame.itertuples()}
    assert cells == {key: str(row.action) for key, row in rows.items()}
    brightness = dict(zip(cells, ax.collections[0].get_facecolors().sum(axis=1), strict=True))
    keys = [key for key in rows if rows[key].action == frame.action.mode()[0]]
    keys.sort(key=lambda key: rows[key].visits)
    assert brightness[keys[0]] > brightness[keys[-1]]


def test_step_becomes_axis_of_one_component(ax):
    mdp = {0: [[(1, 0, (1,), False)], [(1, 1, (5,), False)]], 1: [[(1, 1, (-9,), False)]] * 2}
    policy = pg.NonStationaryLearner.from_table(mdp, 0, max_length=3).front()[0]
    pg.viz.plot_policy(policy, ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("step", "state")
    assert read_cells(ax) == {("", "0", "0"): "0", ("", "1", "0"): "0", ("", "2", "0"): "1"}


def test_step_ranges_become_facets_of_two_components(inventory_learner, ax):
    policy = inventory_learner.front()[-1]
    cells = read_cells(pg.viz.plot_policy(policy, ax))
    last_title = max(cells, key=lambda key: int(key[0].split()[-1]))[0]
    assert last_title.endswith("11")
    # An order cannot arrive in time to be sold in the last step.
    assert {text for (title, _, _), text in cells.items() if title == last_title} == {"0"}
    assert len(set(cells.values())) > 2


def test_further_components_become_facets_or_are_chosen(ax):
    states = list(np.ndindex(3, 4, 2))
    mdp = {
        state: {sum(state) % 3: [(1, next_state, (1,), next_state == states[0])]}
        for state, next_state in zip(states, states[1:] + states[:1], strict=True)
    }
    policy = pg.NonStationaryLearner.from_table(mdp, states[0]).front()[0]
    pg.viz.plot_policy(policy, ax, components=["c", 0], component_names=["a", "b", "c"])
    assert read_cells(ax) == {
        (f"b {b}", str(c), str(a)): str((a + b + c) % 3) for a, b, c in states
    }
    ax.clear()
    assert len(read_cells(pg.viz.plot_policy(policy, ax))) == len(states)


def test_dict_components_are_named_by_their_keys(bottles_learner, ax):
    pg.viz.plot_policy(bottles_learner.front()[-1], ax)
    assert {ax.get_xlabel(), ax.get_ylabel()} == {"bottles_carrying", "location"}


def test_swirl_shows_both_actions_of_state(ax):
    mdp = {0: {"work": [(1, 0, (1, 0), False)], "rest": [(1, 0, (0, 1), False)]}}
    front = pg.NonStationaryLearner.from_table(mdp, 0, continuing=True).front()
    pg.viz.plot_policy(front.select(target=[0.25, 0.75]), ax)
    assert read_cells(ax) == {("", "0", "rest"): "75%", ("", "0", "work"): "25%"}


def test_positions_replace_components(machine_learner, ax):
    policy = machine_learner.front()[-1]
    pg.viz.plot_policy(policy, ax, positions=lambda wear: divmod(wear, 4))
    assert read_cells(ax) == {
        ("", "0", "0"): "2",
        ("", "0", "2"): "2",
        ("", "1", "0"): "2",
        ("", "1", "2"): "3",
    }


def test_comparison_finds_state_where_policies_diverge(treasure_learner, ax):
    front = treasure_learner.front()
    frame = pg.viz.compare_policies(front[0], front[1])
    assert frame.to_dict("list") == {
        "state": [(0, 0), (0, 1), (1, 1)],
        "action": [1, None, None],
        "other_action": [3, 1, 1],
        "visits": [1, 0, 0],
        "other_visits": [1, 1, 1],
        "differs": [True, False, False],
    }
    pg.viz.plot_policy(front[0], ax, other=front[1], action_names=ACTION_NAMES)
    assert read_cells(ax)["", "0", "0"] == "down→right"
    assert not pg.viz.compare_policies(front[4], front[4]).differs.any()


def test_names_are_not_formulas(markup_learner, ax):
    pg.viz.plot_policy(markup_learner.front()[0], ax, state_names={"node": "$\\nonsense{$"})
    labels = [label.get_text() for label in ax.get_xticklabels()]
    assert {"$\\nonsense{$", MARKUP_STATE_NAMES[0], "$x_1$"} <= set(labels)
    with pytest.warns(UserWarning, match="missing from font"):
        ax.figure.savefig(io.BytesIO())


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"components": ["depth", 0]}, "components"),
        ({"components": [0, 0]}, "distinct"),
        ({"component_names": ["row"]}, "component_names"),
        ({"other": 3}, "other must be a policy"),
    ],
)
def test_invalid_arguments_raise(treasure_learner, ax, options, pattern):
    with pytest.raises(pg.InputError, match=pattern):
        pg.viz.plot_policy(treasure_learner.front()[2], ax, **options)
