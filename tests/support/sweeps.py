"""A small stochastic environment that records its runs and can block, fail or crash on command."""

import os
import time
import uuid
from pathlib import Path

import gymnasium as gym
import numpy as np

from policygraph.sweeps import Environment

BANDIT_ENV_ID = "tests.support.sweeps:BanditEnv"


class BanditEnv(gym.Env):
    """One step: the reward (1, 0), or (0, 2) with probability 0.5 from NumPy's global generator.

    Each learning run creates a file in `trace_directory`, named after its process id. Once
    `normal_run_count` runs have started, further runs obey the file `command` next to that
    directory, which holds "block", "fail" or "crash".
    """

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)
    reward_space = gym.spaces.Box(0, 2, (2,))

    def __init__(self, trace_directory=None, normal_run_count=0):
        self.trace_directory = trace_directory and Path(trace_directory)
        self.normal_run_count = normal_run_count
        self.step_count = 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.step_count += 1
        if self.trace_directory and self.step_count == 1:
            self._start_run()
        is_success = np.random.random() < 0.5  # noqa: NPY002
        return 1, np.array([0, 2 * is_success] if action else [1, 0]), True, False, {}

    def _start_run(self):
        command_file = self.trace_directory.with_name("command")
        command = "run"
        if command_file.exists() and len(os.listdir(self.trace_directory)) >= self.normal_run_count:
            command = command_file.read_text()
        (self.trace_directory / f"{os.getpid()}-{uuid.uuid4().hex}.{command}").touch()
        if command == "fail":
            raise RuntimeError("BanditEnv failed on command.")
        if command == "crash":
            os._exit(1)
        while command == "block" and command_file.exists():
            time.sleep(0.02)


class RunMonitor:
    """Counts and controls the runs of a `BanditEnv`, through files in `directory`."""

    def __init__(self, directory, normal_run_count=0):
        self.trace_directory = directory / "traces"
        self.trace_directory.mkdir()
        self.command_file = directory / "command"
        self.env = Environment(
            BANDIT_ENV_ID,
            {"trace_directory": str(self.trace_directory), "normal_run_count": normal_run_count},
        )

    def get_process_ids(self, pattern="*"):
        """Return the process id of each run that has started."""
        return [int(path.name.split("-")[0]) for path in self.trace_directory.glob(pattern)]

    def get_blocked_process_ids(self):
        return self.get_process_ids("*.block")

    def clear_traces(self):
        for path in self.trace_directory.iterdir():
            path.unlink()


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} seconds"
        time.sleep(0.02)


def drop_cpu_seconds(table):
    return table.drop(columns="cpu_seconds")
