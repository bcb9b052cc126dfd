"""CPU time, memory and front quality. GPI-LS imports this module on Python 3.14."""

import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import moocore
import numpy as np

warnings.filterwarnings("ignore", message=".*precision lowered")


def measure_cpu_time(function, *args, **kwargs):
    """Return the CPU seconds of a call, and its result."""
    start_time = time.process_time()
    result = function(*args, **kwargs)
    return time.process_time() - start_time, result


def measure_learning_time(learner, steps):
    """Return the CPU seconds of learning for `steps` and reading the front, and that front."""
    return measure_cpu_time(lambda: learner.learn(steps).front())


def run_isolated(function, *args):
    """Call `function` in a new process, so that earlier calls do not affect its peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def get_peak_memory_mb():
    """Return this process's peak resident memory. `ru_maxrss` would include its parent's."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1000


def compute_hypervolume(points, reference_point):
    return moocore.hypervolume(points, ref=reference_point, maximise=True) if len(points) else 0.0


def compute_max_utility_loss(points, reference_points, *, normalize=False):
    """Return the most by which `reference_points` beats `points` under any linear weights.

    Args:
        points: Shape (n, 2).
        reference_points: Shape (m, 2).
        normalize: Divide each objective by its range over `reference_points`.
    """
    first_weights = np.linspace(0, 1, 2001)
    weights = np.array([first_weights, 1 - first_weights])
    if normalize:
        weights /= np.ptp(reference_points, axis=0)[:, None]
    losses = (reference_points @ weights).max(axis=0) - (points @ weights).max(axis=0)
    return float(losses.max())
