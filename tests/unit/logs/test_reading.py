"""`read_log` assembles the rows of a DataFrame or Parquet file into episodes."""

import numpy as np
import pandas as pd
import pytest

import policygraph as pg
from tests.support.logs import list_episodes

COLUMNS = {"observation": "stock", "action": "order", "reward": ["profit", "waste"]}
EXPECTED_EPISODES = [
    [
        (2, "wait", [5, 0], 1, False),
        (1, "buy", [2, -1], 3, False),
        (3, "wait", [4, 0], None, False),
    ],
    [(2, "wait", [10, 0], 0, False), (0, "buy", [-3, 0], None, False)],
]


@pytest.fixture
def frame():
    """Return two interleaved episodes, the second of which is cut short."""
    return pd.DataFrame(
        {
            "store": [9, 10, 9, 10, 9],
            "date": pd.to_datetime(["2024-01-01"] * 2 + ["2024-01-08"] * 2 + ["2024-01-15"]),
            "stock": [2, 2, 1, 0, 3],
            "order": ["wait", "wait", "buy", "buy", "wait"],
            "profit": [5, 10, 2, -3, 4],
            "waste": [0, 0, -1, 0, 0],
        }
    )


def test_interleaved_episodes_are_separated(frame):
    log = pg.read_log(frame, **COLUMNS, episode="store")
    assert list_episodes(log) == EXPECTED_EPISODES
    assert log.objectives == ("profit", "waste")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("suffix", [None, ".csv", ".parquet"])
def test_shuffled_rows_give_the_same_log_from_every_source(frame, suffix, seed, tmp_path):
    source = frame.sample(frac=1, random_state=seed)
    if suffix:
        path = tmp_path / f"log{suffix}"
        (source.to_csv if suffix == ".csv" else source.to_parquet)(path)
        source = path
    log = pg.read_log(source, **COLUMNS, episode="store", order_by="date")
    assert list_episodes(log) == EXPECTED_EPISODES
    assert log.observations == [2, 1, 3, 0]


@pytest.mark.parametrize("dtype", ["category", "Int8", "int64[pyarrow]", object])
def test_extension_dtypes(frame, dtype):
    frame = frame.astype(dict.fromkeys(["store", "stock", "profit"], dtype))
    assert list_episodes(pg.read_log(frame, **COLUMNS, episode="store")) == EXPECTED_EPISODES


def test_index_levels_and_several_ordering_columns(frame):
    frame = frame.assign(year=[2023, 2023, 2024, 2024, 2024], week=[52, 52, 1, 1, 2])[::-1]
    log = pg.read_log(
        frame.set_index("store"), **COLUMNS, episode="store", order_by=["year", "week"]
    )
    assert list_episodes(log) == EXPECTED_EPISODES


def test_flags_split_a_stream_into_episodes(frame):
    frame = frame.assign(done=[0, 1, 0, 0, 0], cut=[False, False, False, True, False])
    log = pg.read_log(frame, **COLUMNS, episode=[], terminated="done", truncated="cut")
    assert log.episode_lengths.tolist() == [2, 2, 1]
    assert log.terminated.tolist() == [False, True, False, False, False]
    assert log.truncated.tolist() == [False, False, False, True, False]


def test_next_observation_completes_the_last_row(frame):
    frame["next_stock"] = [1, 0, 3, np.nan, 7]
    log = pg.read_log(frame, **COLUMNS, episode="store", next_observation="next_stock")
    assert [episode[-1][3] for episode in list_episodes(log)] == [7, None]


def test_cells_may_be_vectors():
    frame = pd.DataFrame(
        {"position": [np.array([0, 1]), [1, 1], (0, 1)], "move": [0, 1, 0], "gain": [(1, 2)] * 3}
    )
    log = pg.read_log(frame, observation="position", action="move", reward="gain")
    assert log.observation_indices.tolist() == [0, 1, 0]
    assert log.rewards.tolist() == [[1, 2]] * 3
    assert log.objectives == ()


@pytest.mark.parametrize(
    ("new_columns", "arguments", "pattern"),
    [
        ({}, {"order_by": "date"}, "row 1, column 'date'.*row 0.*episode="),
        ({"next": [1, 0, 3, 5, 7]}, {"next_observation": "next"}, "row 1 does not continue row 0"),
        ({"profit": [1, 2, np.nan, 4, 5]}, {}, "row 2, column 'profit'"),
        ({"profit": [1, 2, 3, "x", 5]}, {}, "row 3, column 'profit': 'x'"),
        ({"profit": [(1, 2)] * 4 + [(1,)]}, {}, "row 4, column 'profit'.*2 finite numbers"),
        ({"stock": [1, None, 3, 4, 5]}, {}, "row 1, column 'stock'"),
        ({"store": ["a", "b", None, "a", "b"]}, {"episode": "store"}, "row 2, column 'store'"),
        ({"done": [0, 0, 2, 0, 0]}, {"terminated": "done"}, "row 2, column 'done'"),
        ({}, {"action": "quantity"}, "no column 'quantity'.*'order'"),
        ({}, {"reward": []}, "reward or cost must name"),
        ({}, {"cost": "profit"}, "different columns"),
        ({}, {"next_observation": ["stock", "date"]}, "one column for each"),
        ({}, {"decimal": ";"}, "decimal must be"),
    ],
)
def test_invalid_log_names_the_cause(frame, new_columns, arguments, pattern):
    with pytest.raises(pg.InputError, match=pattern):
        pg.read_log(frame.assign(**new_columns), **COLUMNS | arguments)


def test_unreadable_source_is_an_input_error(tmp_path):
    (tmp_path / "log.parquet").write_text("stock,order")
    for source in [tmp_path / "missing.csv", tmp_path / "log.parquet", tmp_path, [(1, 2)]]:
        with pytest.raises(pg.InputError):
            pg.read_log(source, **COLUMNS)


def test_reward_is_optional_if_cost_is_given(frame):
    log = pg.read_log(frame, observation="stock", action="order", cost="profit", episode="store")
    assert [step[2] for step in list_episodes(log)[0]] == [[-5], [-2], [-4]]
    with pytest.raises(pg.InputError, match="reward or cost must name at least one column"):
        pg.read_log(frame, observation="stock", action="order")
