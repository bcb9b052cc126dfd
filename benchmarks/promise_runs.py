"""One learning run of `benchmarks.promises`: promised values next to true ones."""

from contextlib import suppress
from itertools import product

import numpy as np

import policygraph as pg
from benchmarks.measurement import measure_learning_time
from tests.support.stochastic_tasks import TASK_FACTORIES, make_inventory_task
from tests.support.true_values import estimate_true_value

SMALL_TASK_STEPS = 3_000
INVENTORY_STEPS = 100_000
SAMPLED_POLICY_COUNT = 4
# Rollouts are repeated with more steps until the true value's standard error is this small,
# relative to half the width of the policy's interval.
MAX_ERROR_RATIO = 0.1
ROLLOUT_STEP_COUNTS = (1_000, 4_000, 16_000)
INVENTORY_ROLLOUT_STEP_COUNTS = (15_000, 60_000)


def make_weight_lattice(objective_count):
    """Return 7 evenly spaced weight vectors for two objectives, or 10 for three."""
    divisions = 6 if objective_count == 2 else 3
    points = product(range(divisions + 1), repeat=objective_count)
    return np.array([point for point in points if sum(point) == divisions]) / divisions


class LearningRun:
    """Learns the task of one family and seed with default settings.

    Attributes:
        worst_values: The minimum of each objective on the true front.
        value_range: The range of each objective on the true front.
        weights: The weight lattice divided by `value_range`, with shape (weights, objectives).
    """

    def __init__(self, family, seed):
        is_inventory = family == "inventory"
        self.seed = seed
        self.task = make_inventory_task() if is_inventory else TASK_FACTORIES[family](seed)
        self._step_counts = INVENTORY_ROLLOUT_STEP_COUNTS if is_inventory else ROLLOUT_STEP_COUNTS
        self._true_values = {}

        model = self.task.model
        lattice = make_weight_lattice(model.rewards.shape[2])
        # The offset breaks ties in favor of non-dominated policies.
        vertices = np.array([model.compute_optimal_value(row + 1e-4) for row in lattice])
        self.worst_values = vertices.min(axis=0)
        self.value_range = np.ptp(vertices, axis=0)
        self.weights = lattice / self.value_range

        is_stationary = seed % 4 == 3 and not is_inventory
        learner_class = pg.StationaryLearner if is_stationary else pg.NonStationaryLearner
        learner = learner_class(self.task.make_env(), seed=seed, **self.task.learner_arguments)
        steps = INVENTORY_STEPS if is_inventory else SMALL_TASK_STEPS
        self.seconds, self.front = measure_learning_time(learner, steps)

    def get_true_value(self, policy, max_standard_error):
        if policy not in self._true_values:
            for step_count in self._step_counts:
                result = estimate_true_value(
                    policy, self.task, step_count=step_count, seed=10**9 + self.seed + step_count
                )
                if (result.standard_error <= max_standard_error + 1e-9).all():
                    break
            self._true_values[policy] = result
        return self._true_values[policy]

    def measure_utility(self):
        """Choose a policy for each weight vector by promised value, and score its true value.

        `utility` scales each objective to [0, 1] on the true front. `raw_utility` has the same
        weights, rescaled to sum to 1, and applies them to unshifted values.
        """
        indices = (self.front.values @ self.weights.T).argmax(axis=0).tolist()
        max_error = 0.005 * self.value_range
        realized = np.array(
            [self.get_true_value(self.front[index], max_error).mean for index in indices]
        )
        optimal = np.array([self.task.model.compute_optimal_value(row) for row in self.weights])
        return {
            "utility": self._compute_utility(realized),
            "optimal_utility": self._compute_utility(optimal),
            "raw_utility": float(np.average(realized, axis=1, weights=self.weights).mean()),
        }

    def measure_policies(self):
        """Return a record of each policy, by the way in which it was chosen."""
        front = self.front
        rng = np.random.default_rng(self.seed)
        indices = rng.permutation(len(front))[:SAMPLED_POLICY_COUNT].tolist()
        weights = rng.dirichlet(np.ones(len(self.value_range))) / self.value_range
        floors = [None] * len(self.value_range)
        floors[1] = self.worst_values[1] + self.value_range[1] / 2
        policies_by_group = {
            "sampled": [front[index] for index in indices],
            "front[-1]": [front[-1]],
            "weights": [front.select(weights=weights)],
            "at_least": [],
        }
        with suppress(pg.SelectionError):
            policies_by_group["at_least"].append(front.select(at_least=floors))
        return {
            group: [self._measure_policy(policy) for policy in policies]
            for group, policies in policies_by_group.items()
        }

    def _measure_policy(self, policy):
        low, high = policy.interval
        half_width = np.maximum((high - low) / 2, 0.005 * self.value_range)
        true_value = self.get_true_value(policy, MAX_ERROR_RATIO * half_width)
        return {
            "value": policy.value.tolist(),
            "low": low.tolist(),
            "high": high.tolist(),
            "true": true_value.mean.tolist(),
            "true_error": true_value.standard_error.tolist(),
        }

    def _compute_utility(self, values):
        return float(((values - self.worst_values) * self.weights).sum(axis=1).mean())


def measure_run(family, seed):
    """Return the record of one run, in types that `json` can write."""
    run = LearningRun(family, seed)
    return {
        "family": family,
        "seed": seed,
        "seconds": run.seconds,
        "range": run.value_range.tolist(),
        "best": (run.worst_values + run.value_range).tolist(),
        "notes": run.front.notes(),
        "policies": run.measure_policies(),
        **run.measure_utility(),
    }
