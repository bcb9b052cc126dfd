"""From a table of past operations to a front, through the library and the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import policygraph as pg
from tests.support.environments import CHAIN_FRONT

FIELDS = ["observation", "action", "reward", "next_observation", "terminated"]
COMMUTE_ROWS = [
    ("home", "walk", (-30, 0), "work", True),
    ("home", "bus", (-5, -2), "station", False),
    ("station", "walk", (-10, 0), "work", True),
]
COMMUTE_FRONT = [[-30, 0], [-15, -2]]
COLUMNS = {
    "observation": "stock",
    "action": "order",
    "reward": "profit",
    "cost": "lost",
    "episode": "store",
    "order_by": "date",
}
OPTIONS = [
    text for name, column in COLUMNS.items() for text in (f"--{name}".replace("_", "-"), column)
]
WEEK_COUNT = 4


def simulate_stores(store_count, seed=0):
    """Return weekly rows, sorted by date. An order of 1 arrives at once, and demand is 0 or 1."""
    rng = np.random.default_rng(seed)
    stock = np.zeros(store_count, int)
    weeks = []
    for date in pd.date_range("2025-01-06", periods=WEEK_COUNT, freq="7D"):
        order = rng.integers(2, size=store_count)
        demand = rng.integers(2, size=store_count)
        sold = np.minimum(stock + order, demand)
        columns = {"store": range(store_count), "date": date, "stock": stock, "order": order}
        weeks.append(pd.DataFrame(columns | {"profit": sold - 1.5 * order, "lost": demand - sold}))
        stock = np.minimum(stock + order - sold, 1)
    return pd.concat(weeks, ignore_index=True)


def learn_front(source):
    return pg.NonStationaryLearner(None).observe_all(pg.read_log(source, **COLUMNS)).front()


@pytest.mark.parametrize("seed", range(2))
def test_interleaved_stores_give_the_analytic_extremes(seed):
    front = learn_front(simulate_stores(4_000, seed))
    assert front.objectives == ("profit", "lost")
    assert [policy.horizon for policy in front] == [WEEK_COUNT] * len(front)
    # Never ordering loses half a sale per week. Ordering whenever the stock is 0 loses none, and
    # takes 1 + 3 / 2 orders for 2 sales.
    assert front.values[-1] == pytest.approx([0, -2], abs=0.15)
    assert front.values[0] == pytest.approx([2 - 1.5 * 2.5, 0], abs=0.15)
    assert "covers 4 of 4 state-action pairs" in front.notes()[-1]
    assert f"supports {len(front)} of {len(front)} policies" in front.notes()[-1]


def test_small_log_reports_unsupported_policies():
    front = learn_front(simulate_stores(3))
    assert "covers 3 of 4 state-action pairs, with 1 to 8 rows each" in front.notes()[-1]
    assert not all(policy.is_supported for policy in front)
    assert "too few rows" in front.notes()[-1]


def test_command_line_on_a_messy_file_matches_the_library(run_cli):
    frame = simulate_stores(200)
    shuffled = frame.sample(frac=1, random_state=0).rename(columns=str.title)
    text = shuffled.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    Path("log.csv").write_text(f"Weekly report\n\n{text}", "utf-8-sig", newline="\r\n")
    output = run_cli("learn", "--log", "log.csv", *OPTIONS, "--json", "--save", "saved.pg")
    expected = learn_front(frame)
    assert json.loads(output) == {"steps": len(frame), **expected.to_dict()}
    assert pg.load("saved.pg").front().notes() == expected.notes()


def test_command_line_asks_for_the_episode_column(run_cli):
    simulate_stores(3).to_csv("log.csv", index=False)
    arguments = ["learn", "--log", "log.csv", *OPTIONS[:8]]
    assert "episode='store'" in run_cli(*arguments, expected_status=1)
    assert json.loads(run_cli(*arguments, "--episode", "--json"))["steps"] == 12


def test_command_line_evaluates_a_log_on_an_environment(run_cli):
    rows = [(1, 0, 1, -1, True)]
    for last_position in (2, 3, 4):
        rows += [(position, -1, 0, -1, False) for position in range(1, last_position)]
        rows.append((last_position, 0, last_position, -1, True))
    pd.DataFrame(rows, columns=["observation", "action", "a", "b", "done"]).to_parquet(
        "log.parquet"
    )
    options = ["--log", "log.parquet", "--reward", "a", "b", "--terminated", "done", "--json"]
    document = json.loads(run_cli("learn", "tests.support.environments:ChainEnv", *options))
    assert document["steps"] == len(rows)
    assert [policy["realized"] for policy in document["policies"]] == CHAIN_FRONT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs an ENV_ID, or --log"),
        (["--log", "log.csv"], "--reward or --cost"),
        (["--log", "missing.csv", *OPTIONS], "Could not read missing.csv"),
        (["--log", "log.csv", *OPTIONS, "--steps", 5], "need an ENV_ID"),
        (["--log", "log.csv", *OPTIONS, "--learner", "pcn"], "cannot learn from a log"),
        (["deep-sea-treasure-v0", "--reward", "profit"], "needs --log"),
    ],
)
def test_command_line_errors(arguments, message, run_cli):
    assert message in run_cli("learn", *arguments, expected_status=1)


@pytest.mark.parametrize("split_index", range(4))
def test_frames_with_documented_fields_may_split_an_episode(split_index):
    frame = pd.DataFrame(COMMUTE_ROWS, columns=FIELDS)[FIELDS[::-1]]
    learner = pg.NonStationaryLearner(None).observe_all(frame[:split_index])
    assert learner.observe_all(frame[split_index:]).front().values.tolist() == COMMUTE_FRONT
    assert learner.steps == len(COMMUTE_ROWS)


@pytest.mark.parametrize("has_masks", [False, True])
def test_frame_with_episode_column_may_be_interleaved(has_masks):
    rows = [*COMMUTE_ROWS, COMMUTE_ROWS[1]]
    frame = pd.DataFrame(rows, columns=FIELDS).assign(episode=[0, 1, 1, 2]).iloc[[1, 3, 0, 2]]
    frame["action"] = (frame["action"] == "bus").astype(int)
    if has_masks:
        frame["action_mask"] = [np.ones(2, np.int8)] * len(frame)
    assert pg.NonStationaryLearner(None).observe_all(frame).front().values.tolist() == COMMUTE_FRONT


def test_frame_with_other_columns_names_read_log():
    with pytest.raises(pg.InputError, match=r"lacks the columns.*pg\.read_log"):
        pg.NonStationaryLearner(None).observe_all(simulate_stores(1))


def test_log_in_place_of_an_environment_names_observe_all():
    frame = simulate_stores(2)
    for log in (frame, pg.read_log(frame, **COLUMNS), "log.csv", COMMUTE_ROWS):
        with pytest.raises(pg.InputError, match="observe_all"):
            pg.NonStationaryLearner(log)
