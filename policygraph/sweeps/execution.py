"""Executing one run of a sweep."""

import contextlib
import random
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from policygraph.database.run_files import build_run_checkpoint
from policygraph.engine.evaluation.evaluate import evaluate
from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.estimate import ValueKind
from policygraph.envs.spaces import Env
from policygraph.learners.base import Learner
from policygraph.storage.checkpoint import Checkpoint
from policygraph.sweeps.measurements import Measurement, PolicyEvaluation
from policygraph.sweeps.spec import RunSpec
from policygraph.sweeps.worker_context import WorkerContext
from policygraph.utils.arrays import subsample_evenly

# The threads of a Dask worker share the global generators, so their runs are serialized.
_GLOBAL_STATE_LOCK = threading.RLock()


class RunResult(NamedTuple):
    """The measurements of a run and its checkpoint if requested, or the traceback of a failure."""

    run_index: int
    measurements: list[Measurement]
    error: str = ""
    checkpoint: Checkpoint | None = None


def execute_run(run: RunSpec, context: WorkerContext | None = None) -> RunResult:
    """Train and measure one learner. An exception is returned, so that it stops no other run."""
    try:
        with _GLOBAL_STATE_LOCK:
            if context is not None:
                context.restore()
            with (
                _seed_global_generators(run.seed),
                contextlib.closing(run.make_env()) as env,
                contextlib.closing(run.make_env()) as evaluation_env,
            ):
                learner = run.make_learner(env)
                measurements = _train_and_measure(run, learner, evaluation_env)
                checkpoint = build_run_checkpoint(learner) if run.returns_checkpoint else None
                return RunResult(run.index, measurements, checkpoint=checkpoint)
    except Exception, SystemExit:
        return RunResult(run.index, [], traceback.format_exc())


def _train_and_measure(run: RunSpec, learner: Learner, evaluation_env: Env) -> list[Measurement]:
    schedule = run.schedule
    measurements: list[Measurement] = []
    # The thread's CPU time, since a Dask worker does other work in other threads.
    start_time = time.thread_time()

    def record_measurement(*, should_evaluate: bool) -> None:
        nonlocal start_time
        policies = run.get_policies(learner)
        pause_time = time.thread_time()
        metrics = {name: float(metric(learner)) for name, metric in run.metrics.items()}
        evaluations = _evaluate_policies(policies, evaluation_env, run) if should_evaluate else None
        measurement = Measurement(
            steps=learner.steps,
            cpu_seconds=pause_time - start_time,
            meaning=getattr(policies, "meaning", "return"),
            values=[policy.value.tolist() for policy in policies],
            lengths=[policy.length for policy in policies],
            metrics=metrics,
            evaluations=evaluations,
        )
        measurements.append(measurement)
        start_time += time.thread_time() - pause_time

    def record_intermediate_measurement(learner: Learner) -> None:
        if learner.steps < schedule.steps:
            record_measurement(should_evaluate=schedule.evaluate == "always")

    learner.learn(
        schedule.steps, record_intermediate_measurement, every=schedule.every, progress=False
    )
    record_measurement(should_evaluate=schedule.evaluate != "never")
    return measurements


def _evaluate_policies(
    policies: Sequence[Policy], env: Env, run: RunSpec
) -> list[PolicyEvaluation]:
    max_count = run.schedule.most_evaluated or len(policies)
    indices = subsample_evenly(np.arange(len(policies)), max_count).tolist()
    with _seed_global_generators(run.seed + 1):
        return [_evaluate_policy(policies[index], index, env, run) for index in indices]


def _evaluate_policy(policy: Policy, index: int, env: Env, run: RunSpec) -> PolicyEvaluation:
    steps = run.schedule.run_length if policy.continuing else None
    evaluation = evaluate(policy, env, run.schedule.episodes, steps=steps, seed=run.seed)
    # The value of a trajectory is a total, but it is evaluated by its reward per step.
    is_total = policy.continuing and policy.value_kind != ValueKind.GAIN
    scale = policy.length if is_total else 1
    return PolicyEvaluation(
        policy_index=index,
        realized=(scale * evaluation.realized).tolist(),
        standard_error=(scale * evaluation.standard_error).tolist(),
        kept=evaluation.kept,
        verdict=evaluation.verdict,
        interval=[(scale * bound).tolist() for bound in evaluation.interval],
    )


@contextlib.contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators, which some environments use, and restore them on exit."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
