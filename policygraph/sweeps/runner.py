"""`sweep`: every combination of environments, learners, settings and seeds."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from tqdm import tqdm

from policygraph.database import GraphDatabase
from policygraph.errors import InputError
from policygraph.sweeps.database_writer import find_stored_runs, store_run
from policygraph.sweeps.executors import Executor, open_executor
from policygraph.sweeps.output_directory import (
    open_output_directory,
    read_run,
    write_csv,
    write_references,
    write_run,
)
from policygraph.sweeps.results import RESERVED_COLUMNS, Results
from policygraph.sweeps.spec import (
    Environment,
    EvaluationSchedule,
    LearnerReference,
    Metric,
    Options,
    RunSpec,
    SweepSpec,
    describe_run,
)
from policygraph.utils.files import AnyPath
from policygraph.utils.validation import require_integer

_DEFAULT_CHECKPOINT_COUNT = 10


class FailedRunsWarning(UserWarning):
    """Some runs of a sweep failed. The results hold the others."""


def sweep(
    envs: str | Environment | Sequence[str | Environment] | Mapping[str, str | Environment],
    learners: (
        LearnerReference | Sequence[LearnerReference] | Mapping[str, LearnerReference | Options]
    ) = "non-stationary",
    settings: Mapping[str, Options] | None = None,
    seeds: int | Iterable[int] = 5,
    *,
    steps: int = 10_000,
    every: int | None = None,
    out: AnyPath | None = None,
    database: AnyPath | GraphDatabase | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    evaluate: Literal["always", "last", "never"] = "always",
    episodes: int | None = None,
    run_length: int | None = None,
    most_evaluated: int | None = None,
    metrics: Mapping[str, Metric] | None = None,
    progress: bool | None = None,
) -> Results:
    """Run each learner with each of the settings on each environment, once for each seed.

    Apart from CPU times, the results do not depend on the workers or on interruptions.

    Args:
        envs: Ids or `Environment` objects: one, a list, or a dict by label.
        learners: Registered names, `module:name` or classes: one, a list, or a dict by label. In
            a dict, each may also be a dict of `learner` and its own settings.
        settings: Dicts of settings by label, as `grid` returns. A key is a parameter of the
            learner, a field of its settings, `paper` to start from the published settings,
            `front` to score `trajectory_front` or a deep learner's `policies`, or `evaluate`.
        seeds: The number of seeds, or the seeds.
        steps: The environment steps of each run.
        every: The steps between checkpoints. By default, a tenth of `steps`.
        out: The output directory for finished runs and tables. The same call resumes from it.
        database: A `GraphDatabase` or its directory, to which each final learner is added as the
            run `env/learner/settings/seed`.
        jobs: The number of concurrent runs; by default one per core. 1 runs in this process.
        cluster: A Dask client, cluster or scheduler address to run on.
        evaluate: At which checkpoints the policies are run, on a separate environment.
        episodes: As for `pg.evaluate`.
        run_length: The steps for which a continuing policy is run.
        most_evaluated: The maximum number of policies to run of each front, evenly spaced.
        metrics: Additional columns, each a function from the learner to a number.
        progress: Whether to show a progress bar. By default, only on a terminal.

    Returns:
        The results of the finished runs. Failed runs give a `FailedRunsWarning`.

    Raises:
        InputError: An argument is invalid, `out` holds something else, or `database` has a
            different run of the same name. No run has started.

    Example:
        >>> results = sweep("deep-sea-treasure-v0", seeds=2, steps=500, jobs=1)
        >>> results.final[["seed", "policies", "promises_kept"]]
           seed  policies  promises_kept
        0     0        10             10
        1     1        10             10
    """
    if every is None:
        every = max(require_integer("steps", steps, minimum=1) // _DEFAULT_CHECKPOINT_COUNT, 1)
    schedule = EvaluationSchedule(
        steps=steps,
        every=every,
        evaluate=evaluate,
        episodes=episodes,
        run_length=run_length,
        most_evaluated=most_evaluated,
    )
    spec = SweepSpec.from_arguments(
        envs=envs,
        learners=learners,
        settings=settings,
        seeds=seeds,
        schedule=schedule,
        metrics=_validate_metrics({} if metrics is None else metrics),
    )
    runs = spec.build_runs()
    with open_executor(jobs, cluster) as executor:
        directory = None if out is None else open_output_directory(out, spec.to_definition())
        if database is not None and not isinstance(database, GraphDatabase):
            database = GraphDatabase(database)
        results = _execute_pending_runs(runs, executor, directory, database, progress)
    if directory is not None:
        write_csv(results.table, directory / "results.csv")
        write_csv(results.policies(), directory / "policies.csv")
        write_csv(results.failures, directory / "failures.csv")
        write_references(results.yardsticks, directory / "references.json")
    if len(results.failures):
        first_failure = results.failures.iloc[0].to_dict()
        warnings.warn(
            f"{len(results.failures):,} of {len(runs):,} runs failed; the same call retries them. "
            f"The first was {describe_run(first_failure)}:\n{first_failure['error']}",
            FailedRunsWarning,
            stacklevel=2,
        )
    return results


def _validate_metrics(metrics: Any) -> dict[str, Metric]:
    if not isinstance(metrics, Mapping):
        raise InputError(f"metrics must be a dict of functions by name, got {metrics!r}.")
    for name, metric in metrics.items():
        if name in RESERVED_COLUMNS or not isinstance(name, str) or not callable(metric):
            raise InputError(f"The metric {name!r} needs a name of its own, and a function.")
    return dict(metrics)


def _execute_pending_runs(
    runs: list[RunSpec],
    executor: Executor,
    directory: Path | None,
    database: GraphDatabase | None,
    progress: bool | None,
) -> Results:
    measurements_by_run = {}
    if directory is not None:
        saved_runs = {run.index: read_run(directory, run) for run in runs}
        measurements_by_run = {index: saved for index, saved in saved_runs.items() if saved}
    if database is not None:
        stored_indices = find_stored_runs(database, runs)
        runs = [replace(run, returns_checkpoint=run.index not in stored_indices) for run in runs]
        # The output directory has no learners, so a run that the database lacks is repeated.
        for index in measurements_by_run.keys() - stored_indices:
            del measurements_by_run[index]
    pending_runs = [run for run in runs if run.index not in measurements_by_run]
    error_by_run = {}
    with tqdm(
        total=len(runs),
        initial=len(measurements_by_run),
        unit="run",
        disable=None if progress is None else not progress,
    ) as progress_bar:
        for run_index, measurements, error, checkpoint in executor(pending_runs):
            if error:
                error_by_run[run_index] = error
                progress_bar.set_postfix(failed=len(error_by_run))
            else:
                measurements_by_run[run_index] = measurements
                if database is not None and checkpoint is not None:
                    store_run(database, runs[run_index], checkpoint)
                if directory is not None:
                    write_run(directory, runs[run_index], measurements)
            progress_bar.update()
    return Results(runs, measurements_by_run, error_by_run)
