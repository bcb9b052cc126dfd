"""Promised against true values on stochastic tasks: bias, interval coverage and utility."""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np

import policygraph as pg
from benchmarks.promise_runs import measure_run
from benchmarks.reporting import format_verdict, print_table
from tests.support.mixed_tasks import TRAITS, check_mixed_task, select_traits
from tests.support.stochastic_tasks import TASK_FACTORIES

FAMILIES = [*TASK_FACTORIES, "inventory", "mixed"]
GROUPS = ["sampled", "front[-1]", "weights", "at_least"]
DEFAULT_RUN_COUNT = 1_000
RUNS_PER_INVENTORY_RUN = 250
RUNS_PER_MIXED_RUN = 3


def collect_policies(records, groups):
    """Return arrays with an element for each objective of each policy in `groups`."""
    policy_records = [
        policy
        | {
            "range": record["range"],
            "objective": range(len(record["range"])),
            "run": [run_index] * len(record["range"]),
        }
        for run_index, record in enumerate(records)
        for group in groups
        for policy in record["policies"][group]
    ]
    names = ["value", "low", "high", "true", "true_error", "range", "objective", "run"]
    return {
        name: np.array([item for policy in policy_records for item in policy[name]])
        for name in names
    }


def format_mean_percentage(samples, run_indices):
    """Return the mean with a standard error that allows for correlation within a run."""
    if not len(samples):
        return ""
    residual_sums = np.bincount(run_indices, samples - samples.mean())
    standard_error = np.linalg.norm(residual_sums) / len(samples)
    return f"{100 * samples.mean():.2f} ± {100 * standard_error:.2f}"


def summarize_overpromise(records):
    row = {}
    # `front[-1]` and `at_least` maximize objective 0, so its selection bias is shown separately.
    for group in GROUPS:
        data = collect_policies(records, [group])
        overpromise = (data["value"] - data["true"]) / data["range"]
        row[group] = format_mean_percentage(overpromise, data["run"])
        if group in ("front[-1]", "at_least"):
            is_first = data["objective"] == 0
            row[f"{group}, objective 0"] = format_mean_percentage(
                overpromise[is_first], data["run"][is_first]
            )
    return row


def compute_coverage(data):
    """Return where the objective varies, and where the truth is below or above the interval.

    The standard error of the true value widens each side of the interval, in quadrature.
    """
    rounding_error = 1e-6 * data["range"]
    truth_margin = np.hypot(1.96 * data["true_error"], rounding_error)
    error = data["true"] - data["value"]
    is_varying = (data["high"] - data["low"] > rounding_error) | (abs(error) > rounding_error)
    is_below = -error > np.hypot(data["value"] - data["low"], truth_margin)
    is_above = error > np.hypot(data["high"] - data["value"], truth_margin)
    return is_varying, is_below, is_above


def summarize_intervals(records):
    row = {}
    for label, groups in [("selected", GROUPS[1:]), ("sampled", GROUPS[:1]), ("all", GROUPS)]:
        data = collect_policies(records, groups)
        is_varying, is_below, is_above = compute_coverage(data)
        is_covered = ~(is_below | is_above)[is_varying]
        row[label] = format_mean_percentage(is_covered, data["run"][is_varying])
    is_inside = (data["low"] <= data["true"]) & (data["true"] <= data["high"])
    return row | {
        "all, unwidened": 100 * is_inside[is_varying].mean(),
        "truth below": 100 * is_below[is_varying].mean(),
        "width / range": 100 * ((data["high"] - data["low"]) / data["range"])[is_varying].mean(),
        "93 to 99": format_verdict(0.93 <= is_covered.mean() <= 0.99),
    }


def summarize_runs(records):
    row = {"runs": len(records)}
    for name in ("utility", "optimal_utility", "raw_utility"):
        row[name.replace("_", " ")] = np.mean([record[name] for record in records])
    detections = ["step index" in " ".join(record["notes"]) for record in records]
    return row | {
        "step index detected, %": 100 * np.mean(detections),
        "learning CPU s": np.mean([record["seconds"] for record in records]),
    }


def print_summary(records):
    records_by_family = {}
    for record in records:
        records_by_family.setdefault(record["family"], []).append(record)
    records_by_family["pooled"] = records
    for title, summarize in [
        (
            "Mean overpromise in % of the true front's range (target: under 1)",
            summarize_overpromise,
        ),
        ("Interval coverage per varying objective, in %", summarize_intervals),
        ("Realized utility, and false detections (target: under 1%)", summarize_runs),
    ]:
        rows = [{"family": name} | summarize(items) for name, items in records_by_family.items()]
        print_table(title, rows)
    if "inventory" in records_by_family:
        print_profit_width(records_by_family["inventory"])


def print_profit_width(records):
    print()
    for group in ("sampled", "front[-1]"):
        data = collect_policies(records, [group])
        widths = (data["high"] - data["low"])[data["objective"] == 0]
        fraction = widths.mean() / records[0]["best"][0]
        print(
            f"Inventory, {group}: the profit's interval is {fraction:.1%} of the best profit. "
            f"Target 10%: {format_verdict(fraction < 0.1)}"
        )


def run_seeds(measure, seeds, describe_seed):
    """Return the results of `measure`, and print the seeds for which the library raised."""
    results = []
    for seed in seeds:
        try:
            results.append(measure(seed))
        except (pg.PolicyGraphError, AssertionError) as error:
            print(f"FAILED {describe_seed(seed)}: {error!r}", flush=True)
    if len(results) < len(seeds):
        print(f"{len(seeds) - len(results)} of {len(seeds)} runs FAILED and are in no table.")
    return results


def benchmark_markov_tasks(run_count=DEFAULT_RUN_COUNT, families=FAMILIES, json_path=None):
    start_time = time.process_time()
    records = []
    for family in families:
        if family == "mixed":
            continue
        divisor = RUNS_PER_INVENTORY_RUN if family == "inventory" else len(TASK_FACTORIES)
        records += run_seeds(
            lambda seed, family=family: measure_run(family, seed),
            range(math.ceil(run_count / divisor)),
            lambda seed, family=family: f"{family}, seed {seed}",
        )
        if json_path:
            json_path.write_text(json.dumps(records))
    if records:
        print_summary(records)
        print(f"\n{len(records):,} runs in {time.process_time() - start_time:.0f} CPU seconds")


def benchmark_mixed_traits(run_count=DEFAULT_RUN_COUNT):
    runs = run_seeds(
        check_mixed_task,
        range(math.ceil(run_count / RUNS_PER_MIXED_RUN)),
        lambda seed: f"seed {seed}, {'+'.join(select_traits(seed))}",
    )
    for run in runs:
        if run.is_broken.any() or run.masked_action_count:
            print(run.describe())
    runs_by_trait = {trait: [run for run in runs if trait in run.traits] for trait in TRAITS}
    rows = [
        {
            "trait": trait,
            "runs": len(items),
            "broken, %": 100 * np.mean([run.is_broken.mean() for run in items]),
            "masked actions": sum(run.masked_action_count for run in items),
        }
        for trait, items in (runs_by_trait | {"pooled": runs}).items()
        if items
    ]
    print_table("Broken promises per objective on mixed traits (target: at most 2.5%)", rows)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs",
        type=int,
        default=DEFAULT_RUN_COUNT,
        help=f"each small family gets 1/{len(TASK_FACTORIES)} of this number of runs, inventory "
        f"1/{RUNS_PER_INVENTORY_RUN} and mixed 1/{RUNS_PER_MIXED_RUN} (default: %(default)s)",
    )
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write each Markov run's record")
    return parser.parse_args()


SECTIONS = [benchmark_markov_tasks, benchmark_mixed_traits]

if __name__ == "__main__":
    arguments = parse_arguments()
    benchmark_markov_tasks(arguments.runs, arguments.families, arguments.json)
    if "mixed" in arguments.families:
        benchmark_mixed_traits(arguments.runs)
