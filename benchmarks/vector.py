"""Learning in asynchronous copies of a slow environment. These are wall-clock times."""

import functools
import time

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
from mo_gymnasium.wrappers.vector import MOAsyncVectorEnv, MOSyncVectorEnv

import policygraph as pg
from benchmarks.reporting import format_verdict, print_table, run_sections

COPY_COUNT = 8
MIN_SPEEDUP = 4
ENV_IDS = ["deep-sea-treasure-concave-v0", "resource-gathering-v0", "fruit-tree-v0"]
STATE_ACTION_COUNTS = [248, 372, 126]


class DelayedStep(gym.Wrapper):
    def __init__(self, env, step_seconds):
        super().__init__(env)
        self.step_seconds = step_seconds

    def step(self, action):
        time.sleep(self.step_seconds)
        return self.env.step(action)


def make_delayed_env(env_id, step_seconds):
    return DelayedStep(mo_gym.make(env_id), step_seconds)


def measure_learning_seconds(env, step_count):
    learner = pg.NonStationaryLearner(env, seed=0)
    start_time = time.perf_counter()
    learner.learn(step_count)
    return time.perf_counter() - start_time


def measure_stepping_seconds(env, step_count):
    """Return the time of the same steps with no learner, which bounds the speedup."""
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(step_count // COPY_COUNT)]
    start_time = time.perf_counter()
    for action in actions:
        env.step(action)
    return time.perf_counter() - start_time


def measure_speedups(step_seconds, step_count):
    rows = []
    for env_id in ENV_IDS:
        make_env = functools.partial(make_delayed_env, env_id, step_seconds)
        vector_env = MOAsyncVectorEnv([make_env] * COPY_COUNT, context="fork")
        single_seconds = min(measure_learning_seconds(make_env(), step_count) for _ in range(2))
        vector_seconds = min(measure_learning_seconds(vector_env, step_count) for _ in range(2))
        stepping_seconds = min(measure_stepping_seconds(vector_env, step_count) for _ in range(2))
        vector_env.close()
        speedup = single_seconds / vector_seconds
        rows.append(
            {
                "environment": env_id,
                "1 copy, s": single_seconds,
                f"{COPY_COUNT} copies, s": vector_seconds,
                "speedup": speedup,
                "with no learner": single_seconds / stepping_seconds,
                f"at least {MIN_SPEEDUP}": format_verdict(speedup >= MIN_SPEEDUP),
            }
        )
    print_table(f"{step_count:,} steps that each wait {step_seconds} s; best of 2", rows)


def benchmark_speedup():
    measure_speedups(step_seconds=0.001, step_count=2_000)


def benchmark_slow_steps():
    measure_speedups(step_seconds=0.05, step_count=200)


def count_coverage_steps(env, state_action_count, seed):
    """Return the steps after which every state-action pair has been tried."""

    def is_incomplete(learner):
        return learner.graph.model.state_action_count < state_action_count

    return pg.NonStationaryLearner(env, seed=seed).learn(10_000, is_incomplete).steps


def benchmark_coverage():
    rows = []
    for env_id, state_action_count in zip(ENV_IDS, STATE_ACTION_COUNTS, strict=True):
        make_env = functools.partial(mo_gym.make, env_id)
        envs = {
            "1 copy": make_env(),
            f"{COPY_COUNT} copies": MOSyncVectorEnv([make_env] * COPY_COUNT),
        }
        row = {"environment": env_id}
        for name, env in envs.items():
            row[name] = np.median(
                [count_coverage_steps(env, state_action_count, seed) for seed in range(20)]
            )
        rows.append(row)
    print_table("Median steps until every action was tried in every state, over 20 seeds", rows)


SECTIONS = [benchmark_speedup, benchmark_slow_steps, benchmark_coverage]

if __name__ == "__main__":
    run_sections(SECTIONS)
