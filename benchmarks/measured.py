"""Bias and coverage of the promises that are means of episodes: aggregation, PCN and WAE-PCN."""

from collections import defaultdict

import numpy as np

import policygraph as pg
from benchmarks.promise_runs import make_weight_lattice
from benchmarks.reporting import print_table, run_sections
from tests.support.stochastic_tasks import TASK_FACTORIES
from tests.support.true_values import estimate_true_value

FAMILIES = ["small_inventory", "hazard_grid", "gaussian_chain", "sparse", "routing"]
TRUE_VALUE_STEPS = 600
# The true values are estimates too. This fraction of the range allows for their error.
COVERAGE_TOLERANCE = 1e-3


def measure_front(front, task):
    """Return the overpromises as fractions of the true front's range, and the coverage flags."""
    lattice = make_weight_lattice(len(front.objectives))
    vertices = np.array([task.model.compute_optimal_value(row + 1e-4) for row in lattice])
    value_range = np.ptp(vertices, axis=0)
    true_values = np.array(
        [
            estimate_true_value(policy, task, step_count=TRUE_VALUE_STEPS, seed=10**6 + index).mean
            for index, policy in enumerate(front)
        ]
    )
    errors = (front.values - true_values) / value_range
    selected = (front.values @ (lattice / value_range).T).argmax(axis=0)
    low, high = np.array([policy.interval for policy in front]).transpose(1, 0, 2)
    tolerance = COVERAGE_TOLERANCE * value_range
    is_covered = (low - tolerance <= true_values) & (true_values <= high + tolerance)
    overpromises = {
        "all policies": errors.mean(),
        "front[-1]": errors[-1, 0],
        "by weights": (errors[selected] * lattice).sum(axis=1).mean(),
    }
    return overpromises, is_covered[(high > low) | (abs(errors) > 1e-6)]


def report_learner(label, create_learner, steps, seed_count):
    overpromises = defaultdict(list)
    coverage_flags = []
    for family in FAMILIES:
        for seed in range(100, 100 + seed_count):
            task = TASK_FACTORIES[family](seed)
            front = create_learner(task.make_env(), seed).learn(steps).front()
            run_overpromises, is_covered = measure_front(front, task)
            coverage_flags.extend(is_covered)
            for name, overpromise in run_overpromises.items():
                overpromises[name].append(100 * overpromise)
    row = {"learner": label, "steps": steps, "runs": len(FAMILIES) * seed_count}
    for name, values in overpromises.items():
        row[name] = f"{np.mean(values):+.1f} ± {np.std(values) / np.sqrt(len(values)):.1f}"
    row["coverage"] = np.mean(coverage_flags)
    print_table("Mean overpromise in percent of the range, with its standard error", [row])


def benchmark_aggregation(seed_count=10):
    def create_learner(env, seed):
        return pg.NonStationaryLearner(env, abstraction=lambda state: state, seed=seed)

    report_learner("aggregation", create_learner, 10_000, seed_count)


def benchmark_pcn(seed_count=6):
    report_learner("PCN", lambda env, seed: pg.PCN(env, seed=seed), 5_000, seed_count)


def benchmark_wae_pcn(seed_count=2):
    report_learner("WAE-PCN", lambda env, seed: pg.WAEPCN(env, seed=seed), 5_000, seed_count)


SECTIONS = [benchmark_aggregation, benchmark_pcn, benchmark_wae_pcn]

if __name__ == "__main__":
    run_sections(SECTIONS)
