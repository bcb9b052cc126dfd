"""Floating-point tolerances, each with its origin."""

FLOAT32_RTOL = 2.0**-22
"""Bounds the relative difference of two equal sums of float32 rewards: 2 float32 epsilons."""

FLOAT32_EPSILON = 2.0**-23
"""The spacing of float32 numbers at 1. One reward that differs by less is the same reward."""

OBSERVATION_RTOL = 5e-7
"""Bounds the relative difference of two computations of a float32 observation: 4 epsilons."""

FLOAT64_RTOL = 2.0**-44
"""Bounds the relative difference of two computations of a float64 number: 256 epsilons."""

CANCELLATION_RTOL = 1e-12
"""The float64 error near 0, as a fraction of the largest operand. Empirical."""

PROBABILITY_ATOL = 1e-6
"""How far given probabilities may sum from 1, so that float32 inputs are accepted."""

LINEAR_SOLVE_RTOL = 1e-7
"""The relative error allowed in a value that an iterative linear solver produced. Empirical."""

LINEAR_SOLVE_ATOL = 1e-9
"""The absolute error allowed in such a value near 0. Empirical."""

FLOAT64_RETURN_RTOL = 1e-10
"""The counterpart of `RETURN_RTOL` for integer or float64 rewards: a million roundings."""

RETURN_RTOL = 1e-6
"""Sums of float32 rewards that differ by less than this fraction are equal: 8 epsilons."""
