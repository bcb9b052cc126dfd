"""Without `episode`, a log of several units is refused, and a true single stream is not."""

import numpy as np
import pandas as pd
import pytest

import policygraph as pg

COLUMNS = {"observation": "stock", "action": "order", "reward": "profit"}


def simulate_units(unit_count, step_count, seed=0):
    """Return the rows of independent inventories, sorted by date."""
    rng = np.random.default_rng(seed)
    stock = rng.integers(8, size=unit_count)
    days = []
    for _ in range(step_count):
        order = rng.integers(3, size=unit_count)
        days.append(np.column_stack([np.arange(unit_count), stock, order]))
        stock = (stock + order - rng.integers(3, size=unit_count)).clip(0, 7)
    frame = pd.DataFrame(np.concatenate(days), columns=["filiale", "stock", "order"])
    dates = pd.date_range("2020-01-01", periods=step_count).repeat(unit_count)
    return frame.assign(date=dates, profit=1.0)


@pytest.mark.parametrize("suffix", [None, ".csv", ".parquet"])
@pytest.mark.parametrize(("unit_count", "step_count"), [(2, 3), (3, 200), (3_000, 12)])
@pytest.mark.parametrize("sort_column", ["date", "filiale"])
def test_panel_is_refused(unit_count, step_count, sort_column, suffix, tmp_path):
    source = simulate_units(unit_count, step_count).sort_values(sort_column, kind="stable")
    if suffix:
        path = tmp_path / f"log{suffix}"
        (source.to_csv if suffix == ".csv" else source.to_parquet)(path, index=False)
        source = path
    with pytest.raises(pg.InputError, match=r"row \d+ would continue.*episode='filiale'"):
        pg.read_log(source, **COLUMNS)
    assert len(pg.read_log(source, **COLUMNS, episode="filiale").episode_lengths) == unit_count


@pytest.mark.parametrize("unit_count", [2, 50])
@pytest.mark.parametrize("order_by", [None, "date"])
def test_dynamics_reveal_units_with_distinct_times(unit_count, order_by):
    frame = simulate_units(unit_count, 1_000 // unit_count)
    frame["date"] += pd.to_timedelta(frame.index, unit="s")
    with pytest.raises(pg.InputError, match=r"observations follow.*episode='filiale'"):
        pg.read_log(frame, **COLUMNS, order_by=order_by)


@pytest.mark.parametrize("name", ["Store ID", "episode", "storeNo"])
def test_name_reveals_units_in_a_small_log(name):
    frame = simulate_units(2, 3).drop(columns="date").rename(columns={"filiale": name})
    with pytest.raises(pg.InputError, match=f"episode='{name}'"):
        pg.read_log(frame, **COLUMNS)
    assert pg.read_log(frame, **COLUMNS, episode=[]).episode_lengths.tolist() == [6]


def test_observation_that_units_share_does_not_hide_them():
    frame = simulate_units(20, 50).rename(columns={"filiale": "store"})
    frame["stock"] = np.random.default_rng(0).integers(3, size=50).repeat(20)
    with pytest.raises(pg.InputError, match="episode='store'"):
        pg.read_log(frame, **COLUMNS)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("step_count", [12, 60, 3_000])
def test_single_stream_with_recurring_columns_is_accepted(step_count, seed):
    rng = np.random.default_rng(seed)
    frame = simulate_units(1, step_count, seed)
    frame = frame.assign(
        date=np.arange(step_count) // 3,
        hour=np.arange(step_count) % 3,
        weekday=np.arange(step_count) % 7,
        manager=np.arange(step_count) // (step_count // 2),
        customer_id=rng.integers(step_count // 2, size=step_count),
        is_low=frame["stock"] < 3,
        next_stock=frame["stock"].shift(-1, fill_value=0),
        previous_stock=frame["stock"].shift(1, fill_value=0),
        tags=[["a"]] * step_count,
    )
    assert pg.read_log(frame, **COLUMNS).episode_lengths.tolist() == [step_count]


def test_seasonal_stream_is_accepted():
    weekday = np.arange(7_000) % 7
    stock = np.random.default_rng(0).poisson(1 + 3 * (weekday > 4))
    frame = pd.DataFrame({"weekday": weekday, "stock": stock, "order": 0, "profit": 1})
    assert len(pg.read_log(frame, **COLUMNS).episode_lengths) == 1


def test_stream_that_visits_stores_is_accepted():
    frame = simulate_units(1, 1_000).assign(store=np.arange(1_000) % 10)
    assert len(pg.read_log(frame, **COLUMNS).episode_lengths) == 1


def test_flags_may_separate_the_units():
    frame = simulate_units(4, 5).sort_values("filiale", kind="stable")
    frame["done"] = frame["date"] == frame["date"].max()
    assert pg.read_log(frame, **COLUMNS, terminated="done").episode_lengths.tolist() == [5] * 4
