"""Transition logs for `observe_all`, and transition tables for `from_table`."""

import pytest

import policygraph as pg

FIELD_NAMES = ("observation", "action", "reward", "next_observation", "terminated", "truncated")
TUPLE_ROWS = [(0, "a", [1, 0], 1, True)] * 3 + [(0, "a", [0, 4], 2, True, False)]
DICT_ROWS = [dict(zip(FIELD_NAMES, row, strict=False)) for row in TUPLE_ROWS]


@pytest.mark.parametrize("rows", [TUPLE_ROWS, DICT_ROWS], ids=["tuples", "dicts"])
def test_observe_all_averages_rows(rows):
    front = pg.NonStationaryLearner(None).observe_all(rows).front()
    assert front.values.tolist() == [[0.75, 1]]
    assert front[0].act(0) == "a"


@pytest.mark.parametrize(
    ("row", "pattern"),
    [
        ((0, 0, [1, 0], 1), "terminated"),
        ({"observation": 0, "action": 0, "reward": [1, 0]}, "next_observation"),
        ((0, 0, [1], 1, True), "length"),
        ((0, 0, [1, 0], None, True), "None"),
        ((0, 0, [1, 0], float("nan"), True), "nan"),
        ((0, 0, [1, 0], 1, "False"), "'False'"),
        ((0, 0, [1, 0], False, 7), "7"),
    ],
)
def test_invalid_row_is_identified_and_not_recorded(row, pattern):
    learner = pg.NonStationaryLearner(None)
    with pytest.raises(pg.InputError, match=rf"(?i)row 1\b.*{pattern}"):
        learner.observe_all([(0, 0, [1, 0], 1, True), row])
    assert (learner.steps, len(learner.graph), learner.objectives) == (0, 0, ())


@pytest.mark.parametrize(
    ("outcomes", "start", "pattern"),
    [
        ([(0.5, 0, (1,), True), (0.4, 0, (1,), True)], 0, r"\[0\]\[0\].*0\.9"),
        ([(1.5, 0, (1,), True), (-0.5, 0, (1,), True)], 0, r"\[0\]\[0\].*probabilit"),
        ([(1, 0, (1,))], 0, r"\[0\]\[0\].*terminated"),
        ([(1, 5, (1,), False)], 0, "5.*actions"),
        ([(1, 0, (1,), True)], 3, "start.*3"),
        ([(1, 0, (1,), True)], {0: 0.5}, "start.*probabilit"),
    ],
)
def test_from_table_rejects_invalid_table(outcomes, start, pattern):
    with pytest.raises(pg.InputError, match=pattern):
        pg.NonStationaryLearner.from_table({0: {0: outcomes}}, start)
