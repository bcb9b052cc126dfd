"""The TD paper's ablation studies AS1 to AS8, on continuing Deep Sea Treasure."""

from typing import Any

import numpy as np
import pandas as pd

from policygraph.learners.tabular import TabularLearner
from policygraph.metrics import compute_hypervolume
from policygraph.reproduce import figure_7
from policygraph.reproduce.study import Study
from policygraph.sweeps import Environment, Results
from policygraph.utils.files import AnyPath

# The paper gives no maximum length for Figures 7a, b and d. This is the median of its five in 7c.
MAX_LENGTH = 10
DEEP_SEA_TREASURE = Environment("deep-sea-treasure-v0", ref=(0, -25))
# No trajectory of `MAX_LENGTH` steps has less output or more upkeep than this reference point.
MACHINE = Environment("policygraph/Machine-v0", ref=(0, -60))
PAPER_SETTINGS = {"paper": True, "continuing": True, "front": "trajectory_front"}

_NON_STATIONARY = {"learner": "non-stationary", "max_length": MAX_LENGTH}
_STATIONARY = {"learner": "stationary", "max_length": MAX_LENGTH}
# The slowest variant is first, so that no worker is idle at the end.
VARIANTS: dict[str, dict[str, Any]] = {
    figure_7.NO_AVERAGING: _NON_STATIONARY | {"average_rewards": False, "evaluate": "never"},
    figure_7.NON_STATIONARY: _NON_STATIONARY,
    figure_7.NAIVE_SELECTION: _NON_STATIONARY | {"follow_colors": False},
    figure_7.NO_LENGTH: _NON_STATIONARY | {"length_criterion": False, "evaluate": "never"},
    "NS, max length 2": _NON_STATIONARY | {"max_length": 2},
    "NS, max length 5": _NON_STATIONARY | {"max_length": 5},
    "NS, max length 20": _NON_STATIONARY | {"max_length": 20},
    "NS, max length 30": _NON_STATIONARY | {"max_length": 30},
    figure_7.STATIONARY: _STATIONARY,
    figure_7.NO_CYCLE_DETECTION: _STATIONARY | {"cycle_detection": False},
    figure_7.NO_SEGMENT_MAP: _STATIONARY | {"segment_map": False},
    figure_7.NO_RECONNECT: _STATIONARY | {"reconnect": False, "evaluate": "never"},
}

_CHECKPOINT_COUNT = 100
_EVALUATION_STEPS = 1_000
_CONVERGENCE_RTOL = 0.01


def ablations(
    out: AnyPath = "ablations", seeds: int = 20, steps: int = 10_000, **executor_options: Any
) -> str:
    """Run or resume the study, write Figure 7 and its data to `out`, and return a summary.

    Args:
        out: The output directory.
        seeds: The number of runs of each variant.
        steps: The environment steps of each run.
        **executor_options: `jobs`, `cluster` and `progress`, as for `sweep`.
    """
    study = Study.open(
        "ablations", out, seeds=seeds, steps=steps, executor_options=executor_options
    )
    treasure_results = study.run_sweep(
        "deep-sea-treasure",
        _CHECKPOINT_COUNT,
        envs=DEEP_SEA_TREASURE,
        learners=VARIANTS,
        settings={"paper": PAPER_SETTINGS},
        metrics={
            "splits": _count_splits,
            "mismatches": _count_mismatches,
            "cycle_hypervolume": compute_cycle_hypervolume,
        },
        evaluate="last",
        run_length=_EVALUATION_STEPS,
    )
    machine_results = study.run_sweep(
        "machine",
        _CHECKPOINT_COUNT,
        envs=MACHINE,
        learners={name: VARIANTS[name] for name in (figure_7.NON_STATIONARY, figure_7.NO_LENGTH)},
        settings={"paper": PAPER_SETTINGS},
        # Many of its trajectories are not sustainable, so a long run would not test their values.
        evaluate="never",
    )
    study.write_plot("figure-7a", figure_7.plot_returns(treasure_results))
    study.write_plot("figure-7b", figure_7.plot_convergence(treasure_results))
    study.write_plot("figure-7c", figure_7.plot_lengths(treasure_results))
    study.write_plot("figure-7d", figure_7.plot_splits(treasure_results))
    study.write_plot("length-criterion", figure_7.plot_length_criterion(machine_results))
    summaries = [_summarize(treasure_results, "sea"), _summarize(machine_results, "machine")]
    return study.write_summary(pd.concat(summaries))


def compute_cycle_hypervolume(learner: TabularLearner) -> float:
    """Return the hypervolume of the detected cycles through a start state.

    Each cycle is repeated any whole number of times that fits in `MAX_LENGTH` steps. This reads
    the entry store, since reading the graph would add the average-reward solver's cycles.
    """
    entries = learner.graph.entries
    entry_ids = np.concatenate([np.zeros(0, int), *entries.cycles.values()])
    start_states = list(learner.graph.model.start_states)
    is_at_start = np.isin(entries.state[entry_ids], start_states)
    entry_ids = entry_ids[entries.is_active[entry_ids] & is_at_start]
    repetitions = np.arange(1, MAX_LENGTH + 1)[:, None]
    is_within_limit = repetitions * entries.length[entry_ids].round() <= MAX_LENGTH
    returns = repetitions[..., None] * entries.value[entry_ids]
    return compute_hypervolume(returns[is_within_limit], DEEP_SEA_TREASURE.ref)


def _count_splits(learner: TabularLearner) -> float:
    return learner.graph.counts["split"]


def _count_mismatches(learner: TabularLearner) -> float:
    return learner.graph.counts["mismatch"]


def _summarize(results: Results, task: str) -> pd.DataFrame:
    """Return each variant's final means over seeds, and its median step of convergence."""
    columns = ["policies", "hypervolume", "realized_hypervolume", "share_kept"]
    final_rows = figure_7.add_share_kept(results.final)
    summary = final_rows.groupby("learner", sort=False)[columns].mean()
    summary["settled_at"] = _find_convergence_steps(results.table).groupby("learner").median()
    return summary.reset_index().assign(task=task)[["task", "learner", *columns, "settled_at"]]


def _find_convergence_steps(table: pd.DataFrame) -> pd.Series[int]:
    """Return the step of each run from which its hypervolume stays close to its final value."""
    run_columns = ["learner", "seed"]
    final_hypervolume = table.groupby(run_columns)["hypervolume"].transform("last")
    is_close = np.isclose(table["hypervolume"], final_hypervolume, rtol=_CONVERGENCE_RTOL, atol=0)
    reversed_table = table.assign(is_close=is_close)[::-1]
    is_converged = reversed_table.groupby(run_columns)["is_close"].cummin()
    return reversed_table[is_converged].groupby(run_columns)["steps"].min()
