"""Sweeps: the ablation study's duration, parallel speedup, and reproducibility after failures.

The first three sections measure wall-clock time, so they need two idle cores.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
lazy from distributed import LocalCluster

from benchmarks.reporting import format_verdict, print_table, run_sections
from tests.support.sweeps import drop_cpu_seconds, wait_until

# Four runs for each seed.
SWEEP_ARGUMENTS = (
    "sweep deep-sea-treasure-v0 --learners non-stationary stationary "
    "--setting paper=true continuing=true front=trajectory_front max_length=5,10 "
    "--every 200 --evaluate last --run-length 1000"
)
RUNS_BEFORE_KILL = 4


def build_command(arguments, output_directory):
    options = ["--quiet", "--out", output_directory]
    return [sys.executable, "-m", "policygraph", *arguments.split(), *options]


def run_command(arguments, output_directory):
    subprocess.run(
        build_command(arguments, output_directory), check=True, stdout=subprocess.DEVNULL
    )


def measure_wall_time(arguments):
    """Return the wall-clock seconds of a whole command, including startup."""
    with tempfile.TemporaryDirectory() as output_directory:
        start_time = time.perf_counter()
        run_command(arguments, output_directory)
        return time.perf_counter() - start_time


def measure_parallel_speedup(arguments):
    serial_seconds = measure_wall_time(f"{arguments} --jobs 1")
    parallel_seconds = measure_wall_time(f"{arguments} --jobs 2")
    return {
        "one worker, s": serial_seconds,
        "two workers, s": parallel_seconds,
        "speedup": serial_seconds / parallel_seconds,
    }


def benchmark_two_seeds():
    seconds = measure_wall_time("reproduce ablations --seeds 2 --jobs 2")
    row = {"two workers, s": seconds, "target": f"60: {format_verdict(seconds <= 60)}"}
    print_table("Two seeds of the ablation study", [row])


def benchmark_full_study():
    row = measure_parallel_speedup("reproduce ablations --seeds 20")
    row["time target"] = f"600: {format_verdict(row['two workers, s'] <= 600)}"
    row["speedup target"] = f"1.7: {format_verdict(row['speedup'] >= 1.7)}"
    print_table("The ablation study", [row])


def benchmark_two_workers():
    rows = [measure_parallel_speedup(f"{SWEEP_ARGUMENTS} --seeds 20") for _ in range(3)]
    print_table("A sweep of 80 runs, three times", rows)
    median_speedup = statistics.median(row["speedup"] for row in rows)
    print("Target, a median speedup of 1.7:", format_verdict(median_speedup >= 1.7))


def count_saved_runs(output_directory):
    return len(list(output_directory.glob("runs/*.json")))


def run_with_restart(arguments, output_directory):
    """Kill the sweep and its workers midway and repeat it. Return the runs saved at the kill."""
    arguments = f"{arguments} --jobs 2"
    with psutil.Popen(build_command(arguments, output_directory)) as parent:
        wait_until(lambda: count_saved_runs(output_directory) >= RUNS_BEFORE_KILL)
        for process in [parent, *parent.children(recursive=True)]:
            process.kill()
    saved_run_count = count_saved_runs(output_directory)
    run_command(arguments, output_directory)
    return saved_run_count


def run_on_cluster(arguments, output_directory, *, kill_worker):
    """Run on a local Dask cluster. Return the runs saved at the kill, or None without one."""
    saved_run_count = None
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        ThreadPoolExecutor(1) as executor,
    ):
        arguments = f"{arguments} --cluster {cluster.scheduler_address}"
        future = executor.submit(run_command, arguments, output_directory)
        if kill_worker:
            wait_until(lambda: count_saved_runs(output_directory) >= RUNS_BEFORE_KILL)
            psutil.Process(cluster.workers[0].pid).kill()
            saved_run_count = count_saved_runs(output_directory)
        future.result()
    return saved_run_count


def read_results(output_directory):
    return drop_cpu_seconds(pd.read_csv(output_directory / "results.csv"))


def benchmark_reproducibility(arguments=f"{SWEEP_ARGUMENTS} --seeds 3"):
    scenarios = {
        "two workers, killed and restarted": run_with_restart,
        "Dask cluster": partial(run_on_cluster, kill_worker=False),
        "Dask cluster, one worker killed": partial(run_on_cluster, kill_worker=True),
    }
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        run_command(f"{arguments} --jobs 1", Path(directory, "serial"))
        expected = read_results(Path(directory, "serial"))
        for name, run_scenario in scenarios.items():
            output_directory = Path(directory, name)
            saved_run_count = run_scenario(arguments, output_directory)
            actual = read_results(output_directory)
            rows.append(
                {
                    "scenario": name,
                    "runs saved at the kill": saved_run_count,
                    "rows": len(actual),
                    "same table": format_verdict(actual.equals(expected)),
                }
            )
    print_table("A sweep of 12 runs, compared with one uninterrupted process", rows)


SECTIONS = [
    benchmark_two_seeds,
    benchmark_full_study,
    benchmark_two_workers,
    benchmark_reproducibility,
]

if __name__ == "__main__":
    run_sections(SECTIONS)
