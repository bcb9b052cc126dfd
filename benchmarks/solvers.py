"""Known models: QComp against Storm, road networks, constrained selection and scaling.

`python -m benchmarks.solvers [SECTION ...] --data DIRECTORY`. The sections `qcomp` and `roads` read
public data from that directory, in the layout that docs/performance.md describes.
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np
from scipy import optimize, sparse
from scipy.sparse import csgraph
lazy import stormpy

import policygraph as pg
from benchmarks.measurement import get_peak_memory_mb, measure_cpu_time, run_isolated
from benchmarks.reporting import format_verdict, print_table
from tests.support.environments import CostGrid
from tests.support.known_models import (
    CRITERIA,
    make_grid_arrays,
    make_path_arrays,
    make_random_arrays,
    sample_array_returns,
)
from tests.support.stochastic_tasks import make_inventory_task

# (capacity, maximum order, mean demand, objectives, learner, bounds on the stock-outs)
INVENTORY_CASES = [
    (40, 20, 8.0, 2, pg.NonStationaryLearner, [40, 20, 10]),
    (12, 6, 3.0, 3, pg.NonStationaryLearner, [10, 2]),
    (12, 6, 3.0, 2, pg.StationaryLearner, [10]),
]
MIN_STATIONARY_PROFIT = 129.0


def measure_front(arrays, learner_class=pg.NonStationaryLearner, **arguments):
    """Return the CPU seconds from arrays to a first action, and the front."""

    def compute_front():
        front = learner_class.from_arrays(**arrays, **arguments).front()
        front[0].start_episode().act(int(arrays["start"]))
        return front

    return measure_cpu_time(compute_front)


def compute_rollout_error(policy, arrays, episode_count, step_limit):
    """Return the largest error of the mean return, in standard errors."""
    returns = sample_array_returns(policy, arrays, episode_count, step_limit)
    standard_error = returns.std(axis=0, ddof=1) / math.sqrt(episode_count)
    # An outcome may be too rare to sample, and a finite run includes its transient steps.
    resolution = abs(arrays["reward"]).max(axis=0) / episode_count
    return float((abs(returns.mean(axis=0) - policy.value) / (standard_error + resolution)).max())


def run_storm(directory, description):
    program = stormpy.parse_prism_program(str(directory / description["model"]))
    properties = stormpy.parse_properties(description["query"], program)
    program, properties = stormpy.instantiate_constants(
        program, description["constants"], properties
    )
    model = stormpy.build_model(program, properties)
    seconds, result = measure_cpu_time(stormpy.model_checking, model, properties[0])
    vertices = np.array(result.get_under_approximation().vertices) * description["signs"]
    return seconds, get_peak_memory_mb(), vertices


def run_qcomp_model(path):
    arrays = dict(np.load(path))
    continuing = bool(arrays.pop("continuing"))
    seconds, front = measure_front(arrays, continuing=continuing)
    peak_mb = get_peak_memory_mb()
    episode_count, step_limit = (60, 2_000) if continuing else (100, 100_000)
    error = max(
        compute_rollout_error(front[index], arrays, episode_count, step_limit)
        for index in {0, len(front) // 2, len(front) - 1}
    )
    return seconds, peak_mb, front.values, len(np.unique(arrays["state"])), error


def benchmark_qcomp(data_directory=None):
    if data_directory is None:
        print("\nThe QComp models need --data.")
        return
    directory = data_directory / "qcomp"
    rows = []
    for path in sorted(directory.glob("*.npz")):
        description = json.loads(path.with_suffix(".json").read_text())
        storm_seconds, storm_mb, vertices = run_isolated(run_storm, directory, description)
        seconds, peak_mb, values, state_count, error = run_isolated(run_qcomp_model, path)
        weights = np.random.default_rng(0).dirichlet(np.full(values.shape[1], 0.5), 20_000)
        loss = ((weights @ vertices.T).max(axis=1) - (weights @ values.T).max(axis=1)).max()
        is_met = storm_seconds >= 2 * seconds and loss <= 1e-4 and peak_mb <= 2 * storm_mb
        rows.append(
            {
                "model": path.stem,
                "states": state_count,
                "policies": len(values),
                "CPU s": seconds,
                "Storm CPU s": storm_seconds,
                "speedup": storm_seconds / seconds,
                "peak MB": peak_mb,
                "Storm peak MB": storm_mb,
                "utility loss": max(loss, 0.0),
                "rollout error / SE": error,
                "target": format_verdict(is_met),
            }
        )
    print_table(
        "QComp 2023: from arrays to runnable policies, against Storm's checking alone", rows
    )
    mean_speedup = np.exp(np.log([row["speedup"] for row in rows]).mean())
    print(
        f"Geometric mean speedup: {mean_speedup:.1f}. Target 5:", format_verdict(mean_speedup >= 5)
    )


def benchmark_roads(data_directory=None):
    if data_directory is None:
        print("\nThe road network needs --data.")
        return
    data = dict(np.load(data_directory / "road_ny.npz"))
    tails = np.arange(len(data["out_degree"])).repeat(data["out_degree"])
    heads = tails + data["head_offset"]
    graph = sparse.csr_array((data["cost"][:, 0].astype(float), (tails, heads)))
    rows = []
    for index, (start, goal) in enumerate(data["queries"]):
        dijkstra_seconds, _ = measure_cpu_time(csgraph.dijkstra, graph, indices=start)
        arrays = make_path_arrays(tails, heads, data["cost"], start, goal)
        seconds, front = measure_front(arrays)
        expected = data["front_cost"][data["front_query"] == index]
        is_exact = sorted((-front.values).tolist()) == sorted(expected.tolist())
        is_exact &= (sample_array_returns(front[0], arrays, 1, len(tails)) == front[0].value).all()
        rows.append(
            {
                "query": index,
                "policies": len(front),
                "exact": bool(is_exact),
                "CPU s": seconds,
                "Dijkstra CPU s": dijkstra_seconds,
                "ratio": seconds / dijkstra_seconds,
            }
        )
    print_table("New York: from arrays to runnable policies", rows)
    ratio = np.median([row["ratio"] for row in rows])
    is_met = ratio <= 15 and all(row["exact"] for row in rows)
    print(f"Median ratio: {ratio:.1f}. Target 15:", format_verdict(is_met))


def benchmark_grid(side=100):
    arrays = make_grid_arrays(CostGrid(side).costs)
    seconds, front = measure_front(arrays)
    learner = pg.NonStationaryLearner.from_arrays(**arrays)
    all_seconds, all_front = measure_cpu_time(lambda: learner.solve_all_states().front())
    assert front.values.tolist() == all_front.values.tolist()
    row = {
        "policies": len(front),
        "CPU s": seconds,
        "solve_all_states CPU s": all_seconds,
        "speedup": all_seconds / seconds,
        "target": f"5: {format_verdict(all_seconds >= 5 * seconds)}",
    }
    print_table(f"A {side}x{side} grid with two costs", [row])


def convert_inventory_model(model):
    states, actions, next_states = model.transitions.nonzero()
    return {
        "state": states,
        "action": actions,
        "next_state": next_states,
        "probability": model.transitions[states, actions, next_states],
        "reward": model.rewards[states, actions],
        "terminated": np.zeros(len(states), bool),
        "start": model.start_probabilities.argmax(),
    }


def compute_best_profit(model, max_stockouts):
    """Minimize the Lagrangian dual by golden-section search over backward inductions."""
    transitions = sparse.csr_array(model.transitions.reshape(-1, len(model.transitions)))

    def compute_dual(multiplier):
        rewards = model.rewards[..., 0] + multiplier * model.rewards[..., 1]
        values = np.zeros(len(rewards))
        for _ in range(model.horizon):
            values = (rewards + (transitions @ values).reshape(rewards.shape)).max(axis=1)
        return model.start_probabilities @ values + multiplier * max_stockouts

    return optimize.golden(lambda root: compute_dual(root**2), brack=(1, 2), full_output=True)[1]


def benchmark_inventory():
    rows = []
    for capacity, max_order, demand, objective_count, learner_class, bounds in INVENTORY_CASES:
        model = make_inventory_task(
            capacity, max_order, demand, objective_count=objective_count
        ).model
        arrays = convert_inventory_model(model)
        front_seconds, front = measure_front(arrays, learner_class, max_length=model.horizon)
        for bound in bounds:
            floors = {front.objectives[1]: -bound}
            seconds, policy = measure_cpu_time(front.select, at_least=floors)
            mixture_seconds, mixture = measure_cpu_time(
                front.select, at_least=floors, allow_mixture=True
            )
            optimum = compute_best_profit(model, bound)
            total_seconds = front_seconds + max(seconds, mixture_seconds)
            is_met = policy.value[0] >= MIN_STATIONARY_PROFIT
            if not learner_class.stationary:
                is_met = optimum - policy.value[0] <= 0.01 * np.ptp(front.values[:, 0])
                is_met &= math.isclose(mixture.value[0], optimum, rel_tol=1e-6)
            mixture.seed(0)
            errors = [
                compute_rollout_error(p, arrays, 300, model.horizon) for p in (policy, mixture)
            ]
            rows.append(
                {
                    "learner": learner_class.__name__,
                    "states": len(model.transitions),
                    "stock-outs": bound,
                    "optimum": f"{optimum:.2f}",
                    "select": f"{policy.value[0]:.2f}",
                    "mixture": f"{mixture.value[0]:.2f}",
                    "front CPU s": front_seconds,
                    "select CPU s": seconds,
                    "mixture CPU s": mixture_seconds,
                    "rollout error / SE": max(errors),
                    "target": format_verdict(is_met and total_seconds <= 2),
                }
            )
    print_table("Inventory control over 52 weeks: the best profit for a bound on stock-outs", rows)


def run_random_model(state_count, criterion):
    arrays = make_random_arrays(state_count, criterion)
    baseline_mb = get_peak_memory_mb()
    seconds, front = measure_front(arrays, **CRITERIA[criterion])
    return {
        "criterion": criterion,
        "states": state_count,
        "policies": len(front),
        "convex gap": front.convex_gap,
        "CPU s": seconds,
        "added MB": get_peak_memory_mb() - baseline_mb,
        "target": format_verdict(front.convex_gap < 1e-3),
    }


def benchmark_scaling(state_counts=(1_000, 10_000, 100_000)):
    rows = [
        run_isolated(run_random_model, state_count, criterion)
        for criterion in CRITERIA
        for state_count in state_counts
    ]
    print_table("Random models with 4 actions, 3 outcomes and 2 objectives", rows)


DATA_SECTIONS = [benchmark_qcomp, benchmark_roads]
SECTIONS = [*DATA_SECTIONS, benchmark_grid, benchmark_inventory, benchmark_scaling]

if __name__ == "__main__":
    sections = {section.__name__.removeprefix("benchmark_"): section for section in SECTIONS}
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", choices=list(sections), help="default: all")
    parser.add_argument("--data", type=Path, help="the directory of the public models")
    options = parser.parse_args()
    for name in options.names or sections:
        section = sections[name]
        if section in DATA_SECTIONS:
            section(options.data)
        else:
            section()
