"""User code that works on one worker works on two, and on a Dask cluster."""

import json
import threading

import gymnasium as gym
import pytest

import policygraph as pg
from policygraph.sweeps import FailedRunsWarning
from tests.support.processes import run_python
from tests.support.sweeps import BANDIT_ENV_ID, BanditEnv

SCRIPT = """
    import json, sys
    import gymnasium as gym
    import numpy as np
    import policygraph as pg
    from distributed import LocalCluster
    from policygraph.sweeps import Environment

    class Coin(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def __init__(self, stock=None):
            self.prize = 1
            if stock is not None:
                stock += 2  # Fails if the array is read-only, and accumulates if it is shared.
                self.prize = stock[-1]

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 1, np.array([self.prize * action, 1 - action]), True, False, {}

    class Exiting(Coin):
        def step(self, action):
            sys.exit(3)

    class Scaled(gym.RewardWrapper):
        def reward(self, reward):
            return 3 * reward

    class Custom(pg.StationaryLearner):
        marker = 7

    gym.register("Coin-v0", "__main__:Coin")
    gym.register("Exiting-v0", Exiting)
    gym.register("Nested-v0", lambda: Scaled(gym.make("Coin-v0", disable_env_checker=True)))
    pg.register_learner("custom", Custom)
    envs = {
        "entry point": "Coin-v0",
        "unversioned": "Coin",
        "class": "__main__:Coin",
        "nested": "Nested-v0",
        "array": Environment("Coin-v0", {"stock": np.zeros(200_000)}),
        "exit": "Exiting-v0",
    }

    def summarize_sweep(**workers):
        metrics = {"marker": lambda learner: learner.marker}
        results = pg.sweep(envs, "custom", seeds=2, steps=9, every=9, metrics=metrics, **workers)
        prizes = results.policies().groupby("env")["realized_0"].max().to_dict()
        failures = [[row.env, row.error.splitlines()[-1]] for row in results.failures.itertuples()]
        return [prizes, failures, results.final["marker"].tolist()]

    summaries = [summarize_sweep(jobs=1), summarize_sweep(jobs=2)]
    with LocalCluster(1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        summaries.append(summarize_sweep(cluster=cluster))
    print(json.dumps(summaries))
"""


class ExitingConstructorEnv(BanditEnv):
    def __init__(self):
        raise SystemExit(2)


def test_definitions_in_main_reach_every_kind_of_worker():
    prizes = {"entry point": 1, "unversioned": 1, "class": 1, "nested": 3, "array": 2}
    expected = [prizes, [["exit", "SystemExit: 3"]] * 2, [7] * 10]
    assert json.loads(run_python(SCRIPT)) == [expected] * 3


def test_exit_in_a_constructor_fails_only_its_runs(monkeypatch):
    spec = gym.envs.registration.EnvSpec("ExitingConstructor-v0", ExitingConstructorEnv)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with pytest.warns(FailedRunsWarning, match="SystemExit"):
        results = pg.sweep([spec.id, BANDIT_ENV_ID], seeds=1, steps=10, evaluate="never", jobs=1)
    assert results.final["env"].tolist() == [BANDIT_ENV_ID]


def test_unpicklable_metric_names_the_remedy():
    lock = threading.Lock()
    with pytest.raises(pg.InputError, match="jobs=1"):
        pg.sweep(BANDIT_ENV_ID, seeds=1, steps=10, metrics={"x": lambda _: lock.locked()}, jobs=2)
