"""Multi-objective model checking with Storm, on a learner's exported model."""

import tempfile
from pathlib import Path

import numpy as np
import stormpy

import policygraph as pg
from benchmarks.measurement import compute_max_utility_loss, measure_cpu_time
from tests.support.storm import read_model

AVERAGE_REWARD_FORMULAS = ['R{"r0_gain"}max=? [LRA]', 'R{"r1_gain"}max=? [LRA]']


def measure_convex_front(learner, formulas):
    """Return Storm's CPU seconds and the vertices of its front. Reading the model is not timed."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.drn"
        learner.model.to_drn(path)
        model = read_model(path)
    (parsed_property,) = stormpy.parse_properties(f"multi({', '.join(formulas)})")
    seconds, result = measure_cpu_time(stormpy.model_checking, model, parsed_property)
    return seconds, np.array(result.get_under_approximation().vertices)


def compare_average_reward_fronts(mdp):
    """Return a table row that compares policygraph with Storm on a continuing two-objective MDP."""
    learner = pg.NonStationaryLearner.from_table(mdp, 0, continuing=True)
    seconds, front = measure_cpu_time(learner.front)
    storm_seconds, storm_vertices = measure_convex_front(learner, AVERAGE_REWARD_FORMULAS)
    return {
        "vertices": len(front),
        "CPU s": seconds,
        "Storm CPU s": storm_seconds,
        "speedup": storm_seconds / seconds,
        "utility loss": compute_max_utility_loss(front.values, storm_vertices),
        "Storm utility loss": compute_max_utility_loss(storm_vertices, front.values),
    }
