"""Front tables print each estimate with the half-width of its interval."""

from types import SimpleNamespace

import numpy as np

from policygraph.engine.front_export import format_estimates
from policygraph.engine.policies.estimate import Interval


def test_margin_has_two_significant_digits_and_no_exponent():
    value = np.array([3903.5, -2.5, 6.0])
    margin = np.array([123.0, 0.214, 0.0])
    interval = Interval(value - margin, value + margin)
    policy = SimpleNamespace(value=value, interval=interval, is_stochastic=True)
    assert format_estimates(policy) == ["3903.5 ± 120", "-2.5 ± 0.21", "6"]
