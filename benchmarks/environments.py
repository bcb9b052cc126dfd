"""Realized hypervolume on every MO-Gymnasium task that needs no extra, against each peer.

`python -m benchmarks.environments [ENV_ID ...]` runs only the named environments.
"""

import sys
from dataclasses import dataclass, field

import mo_gymnasium as mo_gym
import numpy as np

import policygraph as pg
from benchmarks.measurement import compute_hypervolume, measure_learning_time, run_isolated
from benchmarks.peers import run_peer_subprocess
from benchmarks.reporting import format_env_label, parse_names, print_table

MIN_PEER_SECONDS = 5
STOCHASTIC_PEER_EPISODES = 20
# `pg.evaluate` runs a policy this often if it has seen no randomness, and more often otherwise.
DETERMINISTIC_EPISODES = 10


@dataclass(frozen=True)
class Task:
    env_id: str
    steps: int
    reference_point: tuple
    env_kwargs: dict = field(default_factory=dict)


TASKS = [
    Task("deep-sea-treasure-v0", 500, (0, -25)),
    Task("deep-sea-treasure-concave-v0", 500, (0, -25)),
    Task("deep-sea-treasure-mirrored-v0", 1_200, (0, -25)),
    Task("fruit-tree-v0", 200, (0,) * 6, {"depth": 5}),
    Task("fruit-tree-v0", 400, (0,) * 6, {"depth": 6}),
    Task("fruit-tree-v0", 900, (0,) * 6, {"depth": 7}),
    Task("four-room-v0", 500_000, (0, 0, 0)),
    Task("resource-gathering-v0", 50_000, (-1, 0, 0)),
    Task("fishwood-v0", 20_000, (0, 0)),
    Task("breakable-bottles-v0", 50_000, (-30, 0, -1)),
    Task("minecart-v0", 300_000, (0, 0, -200)),
    Task("minecart-deterministic-v0", 300_000, (0, 0, -200)),
    Task("mo-mountaincar-v0", 200_000, (-201, -201, -201)),
    Task("mo-mountaincar-3d-v0", 200_000, (-201, -201, 0)),
    Task("mo-mountaincar-timemove-v0", 200_000, (-201, -201)),
    Task("mo-mountaincar-timespeed-v0", 200_000, (-201, 0)),
    Task("mo-mountaincarcontinuous-v0", 200_000, (-1000, -1000)),
    Task("water-reservoir-v0", 200_000, (-1000, -2000)),
]


def measure_learner(task):
    """Return the CPU seconds of learning, and the evaluation of each policy of the front."""
    np.random.seed(0)  # noqa: NPY002  (minecart samples its ore from the global generator)
    env = mo_gym.make(task.env_id, **task.env_kwargs)
    seconds, front = measure_learning_time(pg.NonStationaryLearner(env, seed=0), task.steps)
    return seconds, list(pg.evaluate(front, env, seed=1))


def compare_with_peers(task):
    seconds, evaluations = run_isolated(measure_learner, task)
    realized = np.array([evaluation.realized for evaluation in evaluations])
    peer_seconds = max(MIN_PEER_SECONDS, seconds)
    is_stochastic = evaluations[0].episodes > DETERMINISTIC_EPISODES

    def measure_peer(peer_name, **kwargs):
        return run_peer_subprocess(
            peer_name,
            "measure_realized_hypervolume",
            env_id=task.env_id,
            env_kwargs=task.env_kwargs,
            reference_point=task.reference_point,
            cpu_seconds=peer_seconds,
            episode_count=STOCHASTIC_PEER_EPISODES if is_stochastic else 1,
            **kwargs,
        )

    return {
        "task": format_env_label(task.env_id, task.env_kwargs),
        "steps": task.steps,
        "CPU s": seconds,
        "hypervolume": compute_hypervolume(realized, task.reference_point),
        "kept": f"{sum(evaluation.kept for evaluation in evaluations)} of {len(evaluations)}",
        "broken": sum(evaluation.verdict == "broken" for evaluation in evaluations),
        "peer CPU s": peer_seconds,
        "PCN": measure_peer("pcn", max_return=realized.max(axis=0).tolist()),
        "GPI-LS": measure_peer("gpi_ls"),
        "PQL": measure_peer("pql"),
    }


def benchmark_environments(tasks=TASKS):
    rows = []
    for task in tasks:
        rows.append(compare_with_peers(task))
        print(rows[-1], file=sys.stderr)
    print_table(
        f"Realized hypervolume; each peer has the same CPU time, at least {MIN_PEER_SECONDS} s",
        rows,
    )


SECTIONS = [benchmark_environments]

if __name__ == "__main__":
    env_ids = parse_names(dict.fromkeys(task.env_id for task in TASKS))
    benchmark_environments([task for task in TASKS if task.env_id in env_ids])
