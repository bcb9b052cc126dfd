"""A sweep's table is independent of where its runs execute, and of failures along the way."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import gymnasium as gym
import pandas as pd
import psutil
import pytest
from distributed import LocalCluster
from pandas.testing import assert_frame_equal

import policygraph as pg
from policygraph.cli import main
from policygraph.sweeps import FailedRunsWarning
from tests.support.processes import REPOSITORY_ROOT
from tests.support.sweeps import BanditEnv, RunMonitor, drop_cpu_seconds, wait_until

SWEEP_KWARGS = {"seeds": 4, "steps": 200, "every": 100, "episodes": 20}
CLUSTER_KWARGS = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}


@pytest.fixture(autouse=True)
def extend_lost_worker_timeout():
    """On a busy machine, a worker can take longer than the default timeout to restart."""
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "5 minutes"}):
        yield


def assert_same_results(results, expected):
    assert results.failures.empty
    assert expected.final["hypervolume"].nunique() > 1
    assert_frame_equal(
        drop_cpu_seconds(results.table), drop_cpu_seconds(expected.table), check_exact=True
    )


def test_local_workers_use_current_environment_registration(monkeypatch):
    # The workers outlive the first sweep, and must not keep its registration for the second.
    for scale in 1, 2:

        def make_scaled_env(scale=scale):
            return gym.wrappers.TransformReward(BanditEnv(), lambda reward: scale * reward)

        spec = gym.envs.registration.EnvSpec("Bandit-v0", make_scaled_env)
        monkeypatch.setitem(gym.registry, spec.id, spec)
        expected = pg.sweep(spec.id, jobs=1, **SWEEP_KWARGS)
        assert_same_results(pg.sweep(spec.id, jobs=2, **SWEEP_KWARGS), expected)


def test_cluster_matches_serial_results_despite_worker_failures(tmp_path):
    monitor = RunMonitor(tmp_path, normal_run_count=2)
    expected = pg.sweep(monitor.env, jobs=1, **SWEEP_KWARGS)
    with LocalCluster(n_workers=2, threads_per_worker=1, **CLUSTER_KWARGS) as cluster:
        monitor.clear_traces()
        results = pg.sweep(monitor.env, cluster=cluster.scheduler_address, **SWEEP_KWARGS)
        assert_same_results(results, expected)
        assert os.getpid() not in monitor.get_process_ids()

        monitor.clear_traces()
        monitor.command_file.write_text("block")
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(pg.sweep, monitor.env, cluster=cluster, **SWEEP_KWARGS)
            try:
                wait_until(monitor.get_blocked_process_ids)
                psutil.Process(monitor.get_blocked_process_ids()[0]).kill()
            finally:
                monitor.command_file.unlink()
            assert_same_results(future.result(), expected)

        monitor.clear_traces()
        monitor.command_file.write_text("crash")
        cluster.scheduler.allowed_failures = 0
        with pytest.warns(FailedRunsWarning, match="process"):
            results = pg.sweep(
                monitor.env, seeds=3, steps=20, evaluate="never", cluster=cluster, jobs=1
            )
        assert results.final["seed"].tolist() == [0, 1]


def test_threads_of_one_worker_match_serial_results(tmp_path):
    env = RunMonitor(tmp_path).env
    kwargs = SWEEP_KWARGS | {"steps": 2_000, "every": 2_000}
    expected = pg.sweep(env, jobs=1, **kwargs)
    with LocalCluster(
        n_workers=1, threads_per_worker=4, processes=False, protocol="tcp", **CLUSTER_KWARGS
    ) as cluster:
        assert_same_results(pg.sweep(env, cluster=cluster, **kwargs), expected)


def test_killed_sweep_resumes_without_repeating_runs(tmp_path):
    monitor = RunMonitor(tmp_path)
    arguments = ["sweep", monitor.env.id, "--seeds", "5", "--steps", "200", "--evaluate", "never"]
    arguments += ["--env-arg", f"trace_directory={monitor.trace_directory}", "normal_run_count=2"]
    arguments += ["--jobs", "1", "--out"]
    monitor.command_file.write_text("block")
    command = [sys.executable, "-m", "policygraph", *arguments, tmp_path / "resumed"]
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT) as process:
        try:
            wait_until(monitor.get_blocked_process_ids)
        finally:
            process.kill()
    monitor.command_file.unlink()
    monitor.clear_traces()
    assert main([*arguments, str(tmp_path / "resumed")]) == 0
    assert len(monitor.get_process_ids()) == 3
    assert main([*arguments, str(tmp_path / "uninterrupted")]) == 0
    assert_frame_equal(
        drop_cpu_seconds(pd.read_csv(tmp_path / "resumed/results.csv")),
        drop_cpu_seconds(pd.read_csv(tmp_path / "uninterrupted/results.csv")),
        check_exact=True,
    )


def test_failed_run_is_reported_and_retried_while_others_are_reused(tmp_path):
    monitor = RunMonitor(tmp_path)
    envs = {"failing": monitor.env, "working": "deep-sea-treasure-v0"}
    kwargs = {"seeds": 1, "steps": 50, "evaluate": "never", "out": tmp_path / "output", "jobs": 1}
    monitor.command_file.write_text("fail")
    with pytest.warns(FailedRunsWarning, match="1 of 2 runs"):
        results = pg.sweep(envs, **kwargs)
    assert results.final["env"].tolist() == ["working"]
    (failure,) = pd.read_csv(tmp_path / "output/failures.csv").to_dict("records")
    assert failure["env"] == "failing"
    assert "BanditEnv failed on command." in failure["error"]

    monitor.command_file.unlink()
    retried = pg.sweep(envs, **kwargs)
    assert retried.final["env"].tolist() == ["failing", "working"]
    assert retried.final["cpu_seconds"][1] == results.final["cpu_seconds"][0]
    assert pd.read_csv(tmp_path / "output/failures.csv").empty


def test_sweep_command_exits_with_error_after_failed_runs(tmp_path, run_cli):
    monitor = RunMonitor(tmp_path)
    monitor.command_file.write_text("fail")
    options = ["--env-arg", f"trace_directory={monitor.trace_directory}", "--jobs", 1]
    message = run_cli("sweep", monitor.env.id, *options, "--out", "output", expected_status=1)
    assert "5 runs failed" in message


def test_worker_crash_fails_only_its_run(tmp_path):
    monitor = RunMonitor(tmp_path)
    monitor.command_file.write_text("crash")
    envs = {"failing": monitor.env, "working": "deep-sea-treasure-v0"}
    with pytest.warns(FailedRunsWarning, match="process"):
        results = pg.sweep(envs, seeds=1, steps=50, evaluate="never", jobs=2)
    assert results.failures["env"].tolist() == ["failing"]
    assert results.final["env"].tolist() == ["working"]
