"""The deep TD learners against morl-baselines, published results and the tabular learners.

All sections take about 7 CPU hours. To run one section on one task with one seed:

    python -m benchmarks.deep_td published --task minecart-v0 --seeds 0
"""

import argparse
from dataclasses import dataclass

import mo_gymnasium as mo_gym
import numpy as np

import policygraph as pg
from benchmarks.measurement import compute_hypervolume, measure_cpu_time
from benchmarks.peers import run_peer_subprocess
from benchmarks.reporting import format_verdict, print_table
from policygraph.envs.machine import Machine
from tests.support.rollouts import run_continuing, sample_returns

SEEDS = (0, 1, 2)
EPISODE_COUNT = 5
PEER_SECONDS = 900
PEER_WEIGHT_COUNT = 32
PEER_GAMMA = 0.99
GAIN_RUN_LENGTH = 5_000
GAIN_TOLERANCE = 0.02

# The peers of each task, and the steps that fit in a quarter of their time.
PEER_TASKS = {
    "mo-hopper-2obj-v5": (("CAPQL", "GPI-LS"), 180_000),
    "mo-hopper-v5": (("CAPQL", "GPI-LS"), 180_000),
    "mo-halfcheetah-v5": (("CAPQL", "GPI-LS"), 180_000),
    "mo-reacher-v5": (("Envelope", "GPI-LS"), 180_000),
}
CONTINUING_TASKS = {
    "machine": Machine,
    "deep-sea-treasure-v0": lambda: mo_gym.make("deep-sea-treasure-v0"),
    "deep-sea-treasure-concave-v0": lambda: mo_gym.make("deep-sea-treasure-concave-v0"),
}
CONTINUING_STEPS = 20_000


@dataclass(frozen=True)
class PublishedTask:
    gamma: float
    reference_point: tuple
    target_hypervolume: float
    max_seconds: int
    steps: int
    episode_count: int


PUBLISHED_TASKS = {
    "mo-hopper-2d-v4": PublishedTask(0.99, (-100, -100), 137_000, 1_800, 1_200_000, EPISODE_COUNT),
    # The ore is random, and a hypervolume of noisy means would be inflated.
    "minecart-v0": PublishedTask(0.98, (-1, -1, -200), 640, 900, 600_000, 100),
}


def measure_front(env_id, *, gamma, steps, seed, episode_count):
    """Return a table row for one run, and each policy's mean return in new episodes.

    The overpromise is the mean over policies, in the worst objective, relative to its magnitude.
    """
    learner = pg.ColorActorCritic(mo_gym.make(env_id), gamma=gamma, seed=seed)
    seconds, front = measure_cpu_time(lambda: learner.learn(steps).front())
    env = mo_gym.make(env_id)
    samples = [sample_returns(policy, env, episode_count, gamma=gamma) for policy in front]
    returns = np.mean(samples, axis=1)
    overpromises = (front.values - returns).mean(axis=0) / abs(returns).max(axis=0)
    row = {
        "learner": f"ColorActorCritic, seed {seed}",
        "steps": steps,
        "CPU s": seconds,
        "EU": pg.metrics.compute_expected_utility(returns),
        "policies": len(front),
        "overpromise %": 100 * overpromises.max(),
    }
    return row, returns


def select_tasks(tasks, task_name):
    return {name: task for name, task in tasks.items() if task_name in (None, name)}


def benchmark_peers(task_name=None, seeds=SEEDS, budget_fraction=1.0):
    """Target: the best peer's expected utility in a quarter of its CPU time."""
    for env_id, (peer_names, full_steps) in select_tasks(PEER_TASKS, task_name).items():
        peer_seconds = budget_fraction * PEER_SECONDS
        objective_count = mo_gym.make(env_id).unwrapped.reward_dim
        spread_weights = pg.metrics.sample_weights(objective_count, PEER_WEIGHT_COUNT)
        rows = []
        for peer_name in peer_names:
            result = run_peer_subprocess(
                "deep_td",
                "measure_returns",
                needs_cvxpy=peer_name == "GPI-LS",
                peer_name=peer_name,
                env_id=env_id,
                gamma=PEER_GAMMA,
                cpu_seconds=peer_seconds,
                weights=np.vstack([np.eye(objective_count), spread_weights]).tolist(),
                episode_count=EPISODE_COUNT,
                seed=0,
            )
            utility = pg.metrics.compute_expected_utility(result["returns"])
            rows.append(
                {
                    "learner": peer_name,
                    "steps": result["steps"],
                    "CPU s": peer_seconds,
                    "EU": utility,
                }
            )
        best_utility = max(row["EU"] for row in rows)
        steps = round(budget_fraction * full_steps)
        for seed in seeds:
            row, _ = measure_front(
                env_id, gamma=PEER_GAMMA, steps=steps, seed=seed, episode_count=EPISODE_COUNT
            )
            is_met = row["EU"] >= best_utility and row["CPU s"] <= peer_seconds / 4
            rows.append(row | {"target": format_verdict(is_met)})
        print_table(f"{env_id}: expected utility of realized returns", rows)


def benchmark_published(task_name=None, seeds=SEEDS, budget_fraction=1.0):
    """Target: a published hypervolume within a CPU budget."""
    for env_id, task in select_tasks(PUBLISHED_TASKS, task_name).items():
        steps = round(budget_fraction * task.steps)
        rows = []
        for seed in seeds:
            row, returns = measure_front(
                env_id, gamma=task.gamma, steps=steps, seed=seed, episode_count=task.episode_count
            )
            hypervolume = compute_hypervolume(returns, task.reference_point)
            is_met = hypervolume >= task.target_hypervolume and row["CPU s"] <= task.max_seconds
            rows.append(row | {"hypervolume": round(hypervolume), "target": format_verdict(is_met)})
        print_table(f"{env_id}: {task.target_hypervolume:,} within {task.max_seconds} s", rows)


def benchmark_gains(task_name=None, seeds=SEEDS, budget_fraction=1.0):
    """Target: for every weighting, a realized gain within 2% of the exact one."""
    steps = round(budget_fraction * CONTINUING_STEPS)
    weights = np.vstack([np.eye(2), pg.metrics.sample_weights(2)]).T
    for name, make_env in select_tasks(CONTINUING_TASKS, task_name).items():
        oracle = pg.NonStationaryLearner(make_env(), continuing=True, seed=0).learn(10_000)
        exact_gains = oracle.front().values
        scale = abs(exact_gains).max(axis=0)
        rows = []
        for seed in seeds:
            learner = pg.ColorActorCritic(make_env(), continuing=True, seed=seed)
            seconds, _ = measure_cpu_time(learner.learn, steps)
            gains = np.array(
                [
                    run_continuing(policy, make_env(), GAIN_RUN_LENGTH)[0]
                    for policy in learner.front()
                ]
            )
            exact_utilities = (exact_gains / scale @ weights).max(axis=0)
            loss = (exact_utilities - (gains / scale @ weights).max(axis=0)).max()
            rows.append(
                {
                    "seed": seed,
                    "steps": steps,
                    "CPU s": seconds,
                    "policies": len(gains),
                    "utility loss %": 100 * loss,
                    "target": format_verdict(loss <= GAIN_TOLERANCE),
                }
            )
        print_table(f"{name}, continuing: largest loss against the exact gains", rows)


SECTIONS = [benchmark_gains, benchmark_published, benchmark_peers]


def main():
    sections = {section.__name__.removeprefix("benchmark_"): section for section in SECTIONS}
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", choices=list(sections), help="default: all")
    parser.add_argument("--task", choices=[*CONTINUING_TASKS, *PUBLISHED_TASKS, *PEER_TASKS])
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--budget", type=float, default=1.0, help="a fraction of every budget")
    options = parser.parse_args()
    for name in options.names or sections:
        sections[name](options.task, options.seeds, options.budget)


if __name__ == "__main__":
    main()
