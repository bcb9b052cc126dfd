"""The WAE-PCN paper's experiment, on Deep Sea Treasure with a whirlpool."""

from typing import Any

import numpy as np
import pandas as pd

from policygraph.learners.registry import get_learner_class
from policygraph.reproduce import figure_4
from policygraph.reproduce.study import Study
from policygraph.sweeps import Environment
from policygraph.utils.files import AnyPath

WHIRLPOOL = Environment(
    "policygraph/Whirlpool-v0", ref=(-21, 0), reference_front=figure_4.TRUE_FRONT
)

# The published methods keep the policy of every target return, whatever its realized return.
VARIANTS: dict[str, dict[str, Any]] = {
    "WAE-PCN, paper": {"learner": "wae-pcn", "paper": True, "front": "policies"},
    "PCN, paper": {"learner": "pcn", "paper": True, "front": "policies"},
    "WAE-PCN, default": {"learner": "wae-pcn"},
    "tabular": {"learner": "non-stationary"},
}


def whirlpool(
    out: AnyPath = "whirlpool", seeds: int = 18, steps: int = 30_000, **executor_options: Any
) -> str:
    """Run or resume the study, write Figure 4 and its data to `out`, and return a summary.

    Args:
        out: The output directory.
        seeds: The number of runs of each learner.
        steps: The environment steps of each run.
        **executor_options: `jobs`, `cluster` and `progress`, as for `sweep`.
    """
    get_learner_class("wae-pcn")  # Without torch, this raises before a directory is created.
    study = Study.open(
        "whirlpool", out, seeds=seeds, steps=steps, executor_options=executor_options
    )
    results = study.run_sweep(
        "runs", checkpoint_count=15, envs=WHIRLPOOL, learners=VARIANTS, episodes=50
    )
    policies = figure_4.classify_policies(results.policies(over_time=True))
    counts = figure_4.count_policies(results.table, policies)
    final_policies = policies.merge(results.final[["learner", "seed", "steps"]])
    study.write_plot("figure-4a", figure_4.plot_estimates(final_policies, list(VARIANTS)))
    study.write_plot("figure-4b", figure_4.plot_returns(final_policies, list(VARIANTS)))
    study.write_plot("figure-4c", figure_4.plot_coverage(counts, list(VARIANTS)))
    return study.write_summary(_summarize(counts, results.final))


def _summarize(counts: pd.DataFrame, final_rows: pd.DataFrame) -> pd.DataFrame:
    """Return the number of runs with each outcome, and the fraction of promises kept."""
    front_size = len(figure_4.TRUE_FRONT)
    runs = final_rows[["learner", "seed", "steps", "policies", "promises_kept"]].merge(counts)
    has_whole_front = runs["efficient"] == front_size
    outcomes = runs[["learner", "policies", "promises_kept"]].assign(
        whole_front=has_whole_front,
        exactly_the_front=has_whole_front & (runs["policies"] == front_size),
        whole_front_at_some_time=runs["best_so_far"] == front_size,
        keep_the_whirlpool=runs["whirlpool"] > 0,
    )
    totals = outcomes.groupby("learner", sort=False).sum()
    totals["share_kept"] = totals.pop("promises_kept") / totals.pop("policies").replace(0, np.nan)
    return totals.reset_index()
