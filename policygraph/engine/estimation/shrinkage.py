"""Empirical-Bayes shrinkage of the held-out values of one front.

Each held-out value is unbiased, but the largest of many similar ones is not, so filtering and
selecting by them would bring the winner's curse back. A posterior mean does not have that problem
(Efron, "Tweedie's Formula and Selection Bias", JASA, 2011).
"""

import numpy as np

from policygraph.utils.arrays import FloatArray

# The fraction of the policies, nearest in value, whose optimism shows the local noise. Empirical.
_NEIGHBOR_FRACTION = 0.1
_MIN_NEIGHBOR_COUNT = 3
# The fitted optimism is limited to this multiple of that noise. Empirical.
_MAX_NOISE_MULTIPLE = 1.5


class Shrinkage:
    """Combines a held-out value with the model value less its expected optimism.

    The optimism of each objective is a linear function of its model value, fitted to the held-out
    values of the whole front. So the held-out fold alone sets the level and slope of the values,
    and both folds decide the differences between similar policies. With two policies, or one, the
    result is the held-out value.

    Args:
        model_values: The values in the training model, with shape (policy_count, objective_count).
        held_out_values: The values on the held-out fold, with the same shape.
        held_out_weight: The fraction of the policies' samples that is held out.
    """

    def __init__(
        self, model_values: FloatArray, held_out_values: FloatArray, held_out_weight: float
    ) -> None:
        self._model_values = model_values
        self._optimism = optimism = model_values - held_out_values
        self._held_out_weight = held_out_weight
        # A value on which the folds agree is exact, and takes no part in the fit.
        is_noisy = optimism != 0
        counts = np.maximum(is_noisy.sum(axis=0), 1)
        self._mean_value = model_values.sum(axis=0, where=is_noisy) / counts
        self._mean_optimism = optimism.sum(axis=0) / counts
        centered = (model_values - self._mean_value) * is_noisy
        spread = (centered**2).sum(axis=0)
        self._slope = (centered * optimism).sum(axis=0) / np.where(spread > 0, spread, 1)

    def apply(self, model_value: FloatArray, held_out_value: FloatArray) -> FloatArray:
        """Return the value to promise. The arguments have shape (objective_count,)."""
        policy_count = len(self._model_values)
        if not policy_count:
            return held_out_value
        own_optimism = model_value - held_out_value
        ranges = np.maximum(np.ptp(self._model_values, axis=0), 1e-300)
        distances = (((self._model_values - model_value) / ranges).clip(-1e6, 1e6) ** 2).sum(axis=1)
        neighbor_count = max(round(_NEIGHBOR_FRACTION * policy_count), _MIN_NEIGHBOR_COUNT)
        neighbors = np.argsort(distances, kind="stable")[:neighbor_count]
        noise = np.sqrt((self._optimism[neighbors] ** 2).mean(axis=0))
        # A nearly deterministic policy must not inherit the optimism of the noisy ones.
        limit = np.maximum(_MAX_NOISE_MULTIPLE * noise, abs(own_optimism))
        optimism = (self._mean_optimism + self._slope * (model_value - self._mean_value)).clip(
            -limit, limit
        )
        shift = (1 - self._held_out_weight) * (own_optimism - optimism)
        return np.asarray(held_out_value + shift * (own_optimism != 0))


def shrink_measurements(
    model_values: FloatArray, means: FloatArray, standard_errors: FloatArray
) -> FloatArray:
    """Return measured means, each moved toward a linear fit on the model values by its noise.

    This is the Fay-Herriot estimator (JASA, 1979), for each objective. A mean with no sampling
    error is unchanged. All arrays have shape (policy_count, objective_count).
    """
    degrees_of_freedom = len(means) - 2
    if degrees_of_freedom < 2:
        return means
    centered = model_values - model_values.mean(axis=0)
    spread = (centered**2).sum(axis=0)
    slope = (centered * means).sum(axis=0) / np.where(spread > 0, spread, 1)
    residuals = means - means.mean(axis=0) - slope * centered
    variances = standard_errors**2
    residual_variance = (residuals**2).sum(axis=0) / degrees_of_freedom
    # A lucky sample often has a small variance too, so varying policies share one estimate.
    is_varying = variances > 0
    noise = variances.sum(axis=0) / np.maximum(is_varying.sum(axis=0), 1)
    noise_fraction = noise / np.maximum(np.maximum(residual_variance, noise), 1e-300)
    return np.asarray(means - is_varying * noise_fraction * residuals)
