"""The quality indicators against literal numbers, and against morl-baselines if it is installed."""

import numpy as np
import pytest

import policygraph as pg
from policygraph import metrics

FRONT = [[0, 4], [1, 2], [3, 0]]
REFERENCE_FRONT = [[0, 4], [4, 6]]
WEIGHTS = [[1, 0], [0.5, 0.5], [0, 1]]


def compute_worst_component(weights, value):
    return min(weights * value)


def test_indicators_match_hand_computed_values():
    assert metrics.compute_hypervolume(FRONT, [-1, -1]) == 5 + 3 + 2
    assert metrics.compute_hypervolume(FRONT, [0.5, 1]) == 0.5
    assert metrics.compute_expected_utility(FRONT, WEIGHTS) == (3 + 2 + 4) / 3
    assert metrics.compute_expected_utility(FRONT, WEIGHTS, compute_worst_component) == 0.5 / 3
    assert metrics.compute_maximum_utility_loss(FRONT, REFERENCE_FRONT, WEIGHTS) == 5 - 2
    distance = metrics.compute_inverted_generational_distance(FRONT, REFERENCE_FRONT)
    assert distance == pytest.approx(20**0.5 / 2)
    assert metrics.compute_sparsity(FRONT) == (1 + 4 + 4 + 4) / 2


def test_default_weights_are_uniform_on_the_simplex():
    # The expected maximum of three uniform spacings is (1 + 1/2 + 1/3) / 3.
    assert metrics.compute_expected_utility(np.eye(3)) == pytest.approx(11 / 18, abs=1e-3)
    assert metrics.sample_weights(4, 50).sum(axis=1) == pytest.approx(np.ones(50))


def test_front_objects_are_accepted():
    table = {0: {action: [(1, 1, reward, True)] for action, reward in enumerate(FRONT)}}
    front = pg.NonStationaryLearner.from_table(table, 0).front()
    assert metrics.compute_hypervolume(front, [-1, -1]) == 10
    assert metrics.compute_maximum_utility_loss(front, front) == 0


def test_empty_front():
    assert metrics.compute_hypervolume([], [0, 0]) == metrics.compute_sparsity([]) == 0
    assert np.isnan(metrics.compute_expected_utility([]))
    assert np.isnan(metrics.compute_inverted_generational_distance([], FRONT))
    assert np.isnan(metrics.compute_maximum_utility_loss([], FRONT))


@pytest.mark.parametrize(
    ("function", "arguments", "pattern"),
    [
        (metrics.compute_hypervolume, (FRONT, [0, 0, 0]), "^reference_point.*2 objectives"),
        (metrics.compute_hypervolume, ([0, 0], FRONT), "reference_point"),
        (metrics.compute_sparsity, ([[0, np.nan]],), "front.*finite"),
        (metrics.compute_expected_utility, (FRONT, [0.5, 0.5]), "weights"),
        (metrics.compute_maximum_utility_loss, (FRONT, []), "reference_front is empty"),
    ],
)
def test_invalid_argument_is_named(function, arguments, pattern):
    with pytest.raises(pg.InputError, match=pattern):
        function(*arguments)


@pytest.mark.parametrize("objective_count", [2, 3, 5])
def test_indicators_equal_those_of_morl_baselines(objective_count):
    peer = pytest.importorskip("morl_baselines.common.performance_indicators")
    rng = np.random.default_rng(objective_count)
    front, reference_front = rng.normal(size=(2, 30, objective_count))
    weights = rng.dirichlet(np.ones(objective_count), 20)
    point = np.full(objective_count, -1.0)
    actual = [
        metrics.compute_hypervolume(front, point),
        metrics.compute_expected_utility(front, weights),
        metrics.compute_sparsity(front),
        metrics.compute_inverted_generational_distance(front, reference_front),
        metrics.compute_maximum_utility_loss(front, reference_front, weights),
    ]
    expected = [
        peer.hypervolume(point, front),
        peer.expected_utility(front, weights),
        peer.sparsity(front),
        peer.igd(reference_front, front),
        peer.maximum_utility_loss(front, reference_front, weights),
    ]
    assert actual == pytest.approx(expected, rel=1e-12)
