"""CPU time to the complete front of deterministic episodic tasks, against morl-baselines."""

from dataclasses import dataclass

import mo_gymnasium as mo_gym
import numpy as np

import policygraph as pg
from benchmarks.measurement import measure_learning_time
from benchmarks.peers import run_peer_subprocess
from benchmarks.reporting import format_env_label, format_verdict, print_table, run_sections
from tests.support.oracles import are_same_points
lazy from benchmarks.peers import pql


@dataclass(frozen=True)
class Task:
    env_id: str
    env_kwargs: dict
    steps: int
    pql_kwargs: dict
    target_speedup: float | None


DEEP_SEA_TREASURE = Task("deep-sea-treasure-v0", {}, 500, {"reference_point": (0, -50)}, 50)
TASKS = [
    DEEP_SEA_TREASURE,
    Task(
        "deep-sea-treasure-concave-v0",
        env_kwargs={},
        steps=500,
        pql_kwargs={
            "reference_point": (0, -25),
            "epsilon_decay_steps": 50_000,
            "final_epsilon": 0.2,
        },
        target_speedup=50,
    ),
    Task("fruit-tree-v0", {"depth": 6}, 400, {"reference_point": [-1] * 6}, None),
    Task("fruit-tree-v0", {"depth": 7}, 900, {"reference_point": [-1] * 6}, 20),
]


def measure_median_time(task, seed_count=20):
    times = []
    for seed in range(seed_count):
        env = mo_gym.make(task.env_id, **task.env_kwargs)
        seconds, front = measure_learning_time(pg.NonStationaryLearner(env, seed=seed), task.steps)
        assert are_same_points(front.values, env.unwrapped.pareto_front(1.0))
        times.append(seconds)
    return np.median(times)


def compare_with_peer(task, peer_results, target_speedup):
    """Return a table row, given the peer's (CPU seconds, steps) for each seed."""
    seconds = measure_median_time(task)
    peer_seconds, peer_steps = np.median(peer_results, axis=0)
    speedup = peer_seconds / seconds
    row = {
        "task": format_env_label(task.env_id, task.env_kwargs),
        "steps": task.steps,
        "CPU ms": 1000 * seconds,
        "peer steps": int(peer_steps),
        "peer CPU ms": round(1000 * peer_seconds),
        "speedup": speedup,
    }
    if target_speedup:
        row["target"] = f"{target_speedup}: {format_verdict(speedup >= target_speedup)}"
    return row


def benchmark_pql(seed_count=5):
    rows = []
    for task in TASKS:
        peer_results = [
            pql.measure_time_to_front(task.env_id, task.env_kwargs, task.pql_kwargs, seed)
            for seed in range(seed_count)
        ]
        rows.append(compare_with_peer(task, peer_results, task.target_speedup))
    print_table(f"The complete front against PQL (medians of 20 seeds; PQL of {seed_count})", rows)


def benchmark_gpi_ls(seed_count=3, max_steps=60_000):
    peer_results = [
        run_peer_subprocess(
            "gpi_ls",
            "measure_time_to_convex_front",
            env_id=DEEP_SEA_TREASURE.env_id,
            reference_point=(0, -50),
            max_steps=max_steps,
            seed=seed,
        )
        for seed in range(seed_count)
    ]
    row = compare_with_peer(DEEP_SEA_TREASURE, peer_results, target_speedup=2)
    print_table(f"Against GPI-LS with Dyna, which is stopped at {max_steps:,} steps", [row])


SECTIONS = [benchmark_pql, benchmark_gpi_ls]

if __name__ == "__main__":
    run_sections(SECTIONS)
