"""Empirical-Bayes shrinkage of held-out values."""

import numpy as np
import pytest

from policygraph.engine.estimation.shrinkage import Shrinkage, shrink_measurements


def shrink_all(model_values, held_out_values, held_out_weight):
    shrinkage = Shrinkage(model_values, held_out_values, held_out_weight)
    return np.array(list(map(shrinkage.apply, model_values, held_out_values, strict=True)))


def test_two_policies_keep_their_held_out_values():
    model_values = np.array([[1.0, 9.0], [5.0, 2.0]])
    held_out_values = np.array([[0.5, 8.0], [4.5, 1.0]])
    assert shrink_all(model_values, held_out_values, 0.25) == pytest.approx(held_out_values)


def test_residual_optimism_is_weighted_by_held_out_fraction():
    # The optimism is (1, 3, 3, 1): its fit is the constant 2.
    model_values = np.array([[0.0], [10.0], [20.0], [30.0]])
    held_out_values = np.array([[-1.0], [7.0], [17.0], [29.0]])
    result = shrink_all(model_values, held_out_values, 0.25)
    assert result.ravel() == pytest.approx([-1.75, 7.75, 17.75, 28.25])


def test_value_on_which_folds_agree_is_unchanged():
    model_values = np.array([[0.0], [10.0], [20.0], [30.0]])
    held_out_values = np.array([[0.0], [5.0], [17.0], [21.0]])
    assert shrink_all(model_values, held_out_values, 0.25)[0] == 0


@pytest.mark.parametrize("seed", [0, 1])
def test_maximum_of_equal_policies_is_less_biased(seed):
    rng = np.random.default_rng(seed)
    raw_maxima, shrunk_maxima = [], []
    for _ in range(40):
        model_values = rng.normal(0, 0.5, (30, 1))
        held_out_values = rng.normal(0, 1, (30, 1))
        raw_maxima.append(held_out_values.max())
        shrunk_maxima.append(shrink_all(model_values, held_out_values, 0.2).max())
    assert np.mean(shrunk_maxima) < 0.4 * np.mean(raw_maxima)


@pytest.mark.parametrize(
    ("standard_error", "expected"),
    [(0, [1, 9, 19, 31]), (1, [0.5, 9.5, 19.5, 30.5]), (5, [0, 10, 20, 30])],
)
def test_measurements_move_toward_fit_by_their_noise(standard_error, expected):
    # The fit equals the model values, and the residual variance is 2.
    model_values = np.array([[0.0], [10.0], [20.0], [30.0]])
    means = np.array([[1.0], [9.0], [19.0], [31.0]])
    result = shrink_measurements(model_values, means, np.full((4, 1), standard_error))
    assert result.ravel() == pytest.approx(expected)
