"""Sweeps over environments, learners, settings and seeds, with one table of results."""

from policygraph.sweeps.results import Results
from policygraph.sweeps.runner import FailedRunsWarning, sweep
from policygraph.sweeps.spec import Environment, grid

__all__ = ["Environment", "FailedRunsWarning", "Results", "grid", "sweep"]
