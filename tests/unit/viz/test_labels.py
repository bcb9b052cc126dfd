import numpy as np
import pytest

from policygraph.utils.keys import StepKey, make_key, make_masked_key
from policygraph.viz.labels import DisplayNames, format_estimate, format_percentage
from policygraph.viz.state_labels import build_state_labels


@pytest.mark.parametrize(
    ("value", "margin", "expected"),
    [(1234.5678, 25.0, "1235 ± 25"), (-0.0001, 0.5, "0.00 ± 0.50"), (2.5, np.inf, "2.5 ± ∞")],
)
def test_estimate_is_rounded_to_its_margin(value, margin, expected):
    assert format_estimate(value, margin) == expected


@pytest.mark.parametrize(
    ("probability", "expected"),
    [(0.854962, "85%"), (0.004, "0.4%"), (1e-6, "<0.1%"), (0.99999, ">99.9%"), (1.0, "100%")],
)
def test_percentage_never_hides_uncertain_outcome(probability, expected):
    assert format_percentage(probability) == expected


def test_dict_labels_omit_constant_fields():
    states = [make_key({"remaining_fuel": fuel, "season": "winter"}) for fuel in (1, 2)]
    labels = build_state_labels(states, DisplayNames())
    assert list(labels.lines.values()) == [["fuel=1"], ["fuel=2"]]
    assert labels.notes == ["In every state: season=winter."]


@pytest.mark.parametrize(
    "observations",
    [np.eye(60, dtype=int), np.random.default_rng(0).random((20, 500)), 1 + 1e-5 * np.eye(6)],
)
def test_long_observations_get_short_distinct_labels(observations):
    labels = build_state_labels([make_key(row) for row in observations], DisplayNames()).lines
    assert len({tuple(lines) for lines in labels.values()}) == len(observations)
    assert all(len(lines) <= 5 and max(map(len, lines)) <= 26 for lines in labels.values())


@pytest.mark.parametrize(
    ("state_names", "expected"),
    [(None, "(1, 2)"), ({(1, 2): "dock"}, "dock"), (lambda cell: f"row {cell[0]:d}", "row 1")],
)
def test_masked_state_is_labelled_with_its_observation_and_allowed_actions(state_names, expected):
    masked_state = make_masked_key((1, 2), (0, 2))
    names = DisplayNames(state_names, ["wait", "load", "sail"])
    labels = build_state_labels([(1, 2), masked_state], names)
    assert labels.lines == {(1, 2): [expected], masked_state: [expected, "[allows wait, sail]"]}


def test_name_of_masked_state_differs_from_that_of_its_observation():
    names = DisplayNames(["dock"], ["wait", "load"])
    assert names.format_state(make_masked_key(0, (1,))) == "dock [allows load]"


def test_step_follows_name_of_observation():
    names = DisplayNames({0: "start"}, None)
    assert names.find_state_name(StepKey((0, 3))) == "start [step 3]"
