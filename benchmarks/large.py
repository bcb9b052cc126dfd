"""Large state spaces, and the learner's overhead over the bare environment."""

import itertools
import random

import mo_gymnasium as mo_gym
import networkx as nx
import numpy as np

import policygraph as pg
from benchmarks.measurement import (
    compute_hypervolume,
    get_peak_memory_mb,
    measure_cpu_time,
    measure_learning_time,
    run_isolated,
)
from benchmarks.reporting import format_verdict, print_table, run_sections
from tests.support.environments import CostGrid
from tests.support.oracles import are_same_points, compute_four_room_front


def step_environment(env, actions):
    env.reset()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


def benchmark_overhead(steps=200_000, seed_count=5):
    env = mo_gym.make("deep-sea-treasure-v0")
    bare_times = []
    learning_times = []
    for seed in range(seed_count):
        actions = random.Random(seed).choices(range(4), k=steps)
        bare_times.append(measure_cpu_time(step_environment, env, actions)[0])
        learner = pg.NonStationaryLearner(env, seed=seed)
        learning_times.append(measure_learning_time(learner, steps)[0])
    throughput = steps / np.median(learning_times)
    bare_throughput = steps / np.median(bare_times)
    row = {
        "steps/s": round(throughput),
        "bare steps/s": round(bare_throughput),
        "ratio": throughput / bare_throughput,
        "target": f"0.25: {format_verdict(throughput >= 0.25 * bare_throughput)}",
    }
    print_table(f"{steps:,} steps of Deep Sea Treasure", [row])


def compute_shortest_path_cost(env, weights):
    graph = nx.MultiDiGraph()
    for cell, action in itertools.product(np.ndindex(env.side, env.side), range(4)):
        cost = env.costs[cell][action] @ weights
        graph.add_edge(cell, env.get_neighbor(cell, action), weight=cost)
    return nx.dijkstra_path_length(graph, (0, 0), (env.side - 1, env.side - 1))


def measure_grid(side):
    env = CostGrid(side, seed=1)
    baseline_mb = get_peak_memory_mb()
    learner = pg.NonStationaryLearner(env, seed=0).solve_all_states()
    seconds, front = measure_learning_time(learner, 8 * side**2)
    peak_mb = get_peak_memory_mb()
    edge_count = learner.graph.number_of_edges()
    for weights in [(1, 0), (0, 1), (1, 1), (1, 3), (5, 2)]:
        assert (front.values @ weights).max() == -compute_shortest_path_cost(env, weights)
    return {
        "side": side,
        "steps": learner.steps,
        "policies": len(front),
        "edges": edge_count,
        "CPU s": seconds,
        "peak MB": peak_mb,
        "µs per edge": 1e6 * seconds / edge_count,
        "bytes per edge": 1e6 * (peak_mb - baseline_mb) / edge_count,
    }


def benchmark_grids(sides=(10, 25, 50, 100)):
    rows = [run_isolated(measure_grid, side) for side in sides]
    print_table("Grids with two random costs per move, checked against Dijkstra", rows)
    is_met = rows[-1]["CPU s"] <= 10 and rows[-1]["peak MB"] < 1000
    print("Target, 10 s and 1,000 MB:", format_verdict(is_met))


def measure_run(env_id, steps, seed, reference_point):
    env = mo_gym.make(env_id)
    learner = pg.NonStationaryLearner(env, seed=seed)
    seconds, front = measure_learning_time(learner, steps)
    evaluations = pg.evaluate(front, env, episodes=1)
    return {
        "seed": seed,
        "CPU s": seconds,
        "peak MB": get_peak_memory_mb(),
        "states": len(learner.graph),
        "policies": len(front),
        "kept": sum(evaluation.kept for evaluation in evaluations),
        "realized hypervolume": compute_hypervolume(evaluations.realized, reference_point),
    }


def benchmark_four_room(steps=2_000_000):
    rows = [run_isolated(measure_run, "four-room-v0", steps, seed, (0, 0, 0)) for seed in range(5)]
    print_table(f"four-room, {steps:,} steps; the optimum (5, 5, 5) has hypervolume 125", rows)
    optimal_count = sum(row["realized hypervolume"] == 125 for row in rows)
    print("Target, 4 of 5 seeds:", format_verdict(optimal_count >= 4))


def benchmark_four_room_time_limits(budgets=((16, 20_000), (24, 200_000), (32, 1_000_000))):
    rows = []
    for time_limit, steps in budgets:
        expected_front, state_count = compute_four_room_front(time_limit)
        env = mo_gym.make("four-room-v0", max_episode_steps=time_limit)
        seconds, front = measure_learning_time(pg.NonStationaryLearner(env, seed=0), steps)
        rows.append(
            {
                "time limit": time_limit,
                "states": state_count,
                "steps": steps,
                "CPU s": seconds,
                "policies": len(front),
                "untried": front.untried,
                "exact front": format_verdict(are_same_points(front.values, expected_front)),
            }
        )
    print_table("four-room with shorter time limits, checked by breadth-first search", rows)


def benchmark_minecart(steps=1_000_000):
    env_id = "minecart-deterministic-v0"
    rows = [run_isolated(measure_run, env_id, steps, seed, (0, 0, -200)) for seed in range(3)]
    print_table(f"{env_id}, {steps:,} steps", rows)
    is_met = all(
        row["realized hypervolume"] >= 190 and row["kept"] == row["policies"] for row in rows
    )
    print("Target, hypervolume 190 with every value realized:", format_verdict(is_met))


SECTIONS = [
    benchmark_overhead,
    benchmark_grids,
    benchmark_four_room,
    benchmark_four_room_time_limits,
    benchmark_minecart,
]

if __name__ == "__main__":
    run_sections(SECTIONS)
