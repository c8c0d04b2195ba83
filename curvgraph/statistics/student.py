"""Student's tests, for units that are too few to permute, such as the runs of some seeds."""

import numpy as np
from scipy.special import stdtr

from curvgraph.statistics.intervals import spread_of_difference

_SMALLEST_ERROR = 1e-150  # This stands in for a standard error of 0, to avoid dividing by it.


def student_p_values(
    first: np.ndarray, second: np.ndarray, sources: tuple[np.ndarray, np.ndarray], paired: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return plain and Holm's two-sided p-values for two arrays (units, heads) with NaN for gaps.

    Unpaired sides get the degrees of freedom of the smaller one, as their intervals do. Welch's
    estimate of those is too high in the far tails, where a correction over many heads looks.
    """
    first_sources, second_sources = sources
    plain = np.full(first.shape[1], np.nan)
    for head, (a, b) in enumerate(zip(first.T, second.T, strict=True)):
        in_a, in_b = ~np.isnan(a), ~np.isnan(b)
        spread = spread_of_difference(
            a[in_a], b[in_b], first_sources[in_a], second_sources[in_b], paired
        )
        if np.isfinite(spread.variance):
            error = max(np.sqrt(spread.variance), _SMALLEST_ERROR)
            plain[head] = 2 * stdtr(
                spread.sources - 1, -abs(b[in_b].mean() - a[in_a].mean()) / error
            )
    return plain, _holm(plain)


def _holm(p_values: np.ndarray) -> np.ndarray:
    """Bound the chance of any false finding, however the tests depend on each other."""
    count = np.isfinite(p_values).sum()
    ascending = np.argsort(p_values)[:count]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[ascending] = np.maximum.accumulate(p_values[ascending] * np.arange(count, 0, -1))
    return adjusted.clip(max=1)
