"""CPU time of reading a log and counting its transitions."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import policygraph as pg
from benchmarks.measurement import measure_cpu_time
from benchmarks.reporting import format_verdict, print_table, run_sections

WEEK_COUNT = 50
COLUMNS = {
    "observation": ["stock", "on_order"],
    "action": "order",
    "reward": "profit",
    "cost": "stockouts",
    "episode": "store",
    "order_by": "date",
}
MAX_SECONDS_PER_MILLION_ROWS = 2


def simulate_stores(row_count, seed=0):
    """Return the shuffled weekly rows of stores that order at random."""
    rng = np.random.default_rng(seed)
    store_count = row_count // WEEK_COUNT
    stock = np.full(store_count, 4)
    on_order = np.full(store_count, 3)
    weeks = []
    for date in pd.date_range("2024-01-01", periods=WEEK_COUNT, freq="7D"):
        order = rng.integers(7, size=store_count)
        demand = rng.poisson(3, store_count)
        sold = np.minimum(stock, demand)
        revenue = sold * rng.normal(5, 0.5, store_count)
        week = {
            "store": np.arange(store_count),
            "date": date,
            "stock": stock,
            "on_order": on_order,
            "order": order,
            "profit": (revenue - 3 * order).round(2),
            "stockouts": demand - sold,
        }
        weeks.append(pd.DataFrame(week))
        stock = np.minimum(stock - sold + on_order, 12)
        on_order = order
    return pd.concat(weeks).sample(frac=1, random_state=seed, ignore_index=True)


def write_sources(frame, directory):
    frame.to_parquet(directory / "log.parquet")
    frame.to_csv(directory / "log.csv", index=False)
    return {"DataFrame": frame, "Parquet": directory / "log.parquet", "CSV": directory / "log.csv"}


def measure_source(source):
    read_seconds, log = measure_cpu_time(lambda: pg.read_log(source, **COLUMNS))
    count_seconds, learner = measure_cpu_time(
        lambda: pg.NonStationaryLearner(None).observe_all(log)
    )
    seconds_per_million = (read_seconds + count_seconds) / learner.steps * 10**6
    is_met = seconds_per_million < MAX_SECONDS_PER_MILLION_ROWS
    return {
        "rows": learner.steps,
        "read, s": read_seconds,
        "count, s": count_seconds,
        "s per million": seconds_per_million,
        "target": f"{MAX_SECONDS_PER_MILLION_ROWS}: {format_verdict(is_met)}",
    }


def measure_sources(row_count):
    with tempfile.TemporaryDirectory() as directory:
        sources = write_sources(simulate_stores(row_count), Path(directory))
        rows = [{"source": name, **measure_source(source)} for name, source in sources.items()]
    print_table("A shuffled inventory log", rows)


def benchmark_million_rows():
    measure_sources(10**6)


def benchmark_ten_million_rows():
    measure_sources(10**7)


SECTIONS = [benchmark_million_rows, benchmark_ten_million_rows]

if __name__ == "__main__":
    run_sections(SECTIONS)
