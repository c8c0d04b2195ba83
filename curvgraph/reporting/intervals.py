"""The 95% interval that every report gives."""

import numpy as np
from scipy.special import ndtr, stdtrit

RESAMPLES = 2000


def widened_interval(resampled: np.ndarray, inputs: int) -> dict[str, float]:
    """From a statistic's values on resampled inputs.

    With few inputs the plain percentile interval is too narrow, so its tails are moved out as far
    as Student's t would move them.
    """
    resampled = resampled[~np.isnan(resampled)]
    if inputs < 2 or not len(resampled):
        return {}
    tail = ndtr(np.sqrt(inputs / (inputs - 1)) * stdtrit(inputs - 1, 0.025))
    low, high = np.quantile(resampled, [tail, 1 - tail])
    return {"ci_low": low, "ci_high": high}
