"""Continuing tasks: throughput against PQL, fronts against Storm, and memory over long runs."""

import mo_gymnasium as mo_gym
import psutil

import policygraph as pg
from benchmarks.measurement import measure_cpu_time, run_isolated
from benchmarks.reporting import format_verdict, print_table, run_sections
from tests.support.mdps import make_random_continuing_mdp
lazy from benchmarks.peers import pql, storm

LEARNER_CLASSES = [pg.NonStationaryLearner, pg.StationaryLearner]


def make_continuing_deep_sea():
    return pg.envs.Continuing(mo_gym.make("deep-sea-treasure-v0"))


def create_learner(learner_class):
    return learner_class(make_continuing_deep_sea(), continuing=True, max_length=20, seed=0)


def learn_both_fronts(learner, steps):
    learner.learn(steps)
    return learner.front(), learner.trajectory_front()


def benchmark_pql(steps=10_000, timeout_seconds=60):
    peer_seconds, peer_steps = pql.measure_throughput(
        make_continuing_deep_sea(), (0, -50), steps, timeout_seconds
    )
    peer_throughput = peer_steps / peer_seconds
    rows = []
    for learner_class in LEARNER_CLASSES:
        seconds, _ = measure_cpu_time(learn_both_fronts, create_learner(learner_class), steps)
        speedup = steps / seconds / peer_throughput
        rows.append(
            {
                "learner": learner_class.__name__,
                "steps/s": round(steps / seconds),
                "PQL steps": peer_steps,
                "PQL steps/s": round(peer_throughput),
                "speedup": speedup,
                "target": f"100: {format_verdict(speedup >= 100)}",
            }
        )
    print_table(
        f"Continuing Deep Sea Treasure, {steps:,} steps and both fronts "
        f"(PQL for up to {timeout_seconds} s)",
        rows,
    )


def benchmark_storm(seed_count=5):
    rows = []
    for seed in range(seed_count):
        row = storm.compare_average_reward_fronts(make_random_continuing_mdp(seed))
        is_met = row["speedup"] >= 2 and row["utility loss"] < 1e-6
        rows.append({"seed": seed} | row | {"target": f"2: {format_verdict(is_met)}"})
    print_table("The average-reward front of a deterministic MDP: 1,000 states, 4 actions", rows)


def measure_long_run(learner_class, steps, interval_count=5):
    learner = create_learner(learner_class)
    interval_steps = steps // interval_count
    rows = []
    for _ in range(interval_count):
        seconds, _ = measure_cpu_time(lambda: learner.learn(interval_steps).trajectory_front())
        rows.append(
            {
                "learner": learner_class.__name__,
                "steps": learner.steps,
                "µs per step": 1e6 * seconds / interval_steps,
                "MB": psutil.Process().memory_info().rss / 1e6,
            }
        )
    return rows


def benchmark_long_run(steps=1_000_000):
    rows = []
    for learner_class in LEARNER_CLASSES:
        rows += run_isolated(measure_long_run, learner_class, steps)
    print_table(f"{steps:,} steps of continuing Deep Sea Treasure", rows)


SECTIONS = [benchmark_pql, benchmark_storm, benchmark_long_run]

if __name__ == "__main__":
    run_sections(SECTIONS)
