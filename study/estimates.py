"""Estimates with intervals, the rule for a verdict, and how many runs a verdict needs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

USUAL_ALPHA = 0.05
POWER = 0.8


class Estimate(NamedTuple):
    value: float
    ci_low: float
    ci_high: float


def verdict(effect: Estimate, margin: float) -> str:
    """Judge the claim that the effect is positive. An effect below `margin` does not matter."""
    if effect.ci_high < 0:
        return "fails"
    if effect.ci_high < margin:
        return "no effect that large"
    return "holds" if effect.ci_low > 0 else "undecided"


def replicates_needed(spread: float, margin: float, alpha: float) -> int:
    """Return how many replicates detect or rule out an effect of the margin, with about `POWER`."""
    count = 3
    while True:
        standard_errors = stdtrit(count - 1, 1 - alpha / 2) + stdtrit(count - 1, POWER)
        if standard_errors * spread / np.sqrt(count) <= margin:
            return count
        count += 1


def mean_of(values: np.ndarray, alpha: float = USUAL_ALPHA) -> Estimate:
    """Return the mean, with Student's interval, of a value or paired difference per replicate."""
    standard_error = values.std(ddof=1) / np.sqrt(len(values))
    return _with_student_interval(values.mean(), standard_error, len(values), alpha)


def at_level(estimate: Estimate, alpha: float) -> Estimate:
    """Convert a 95% interval from a large sample to the level `alpha`."""
    value, low, high = estimate
    ratio = float(ndtri(alpha / 2) / ndtri(USUAL_ALPHA / 2))
    return Estimate(value, value - ratio * (value - low), value + ratio * (high - value))


def jackknife(statistic: Callable[[np.ndarray], float], count: int) -> Estimate:
    """Estimate a statistic of `count` inputs. `statistic` takes the numbers of those to use."""
    all_inputs = np.arange(count)
    leaving_one_out = [statistic(np.delete(all_inputs, k)) for k in all_inputs]
    standard_error = np.sqrt((count - 1) * np.var(leaving_one_out))
    return _with_student_interval(statistic(all_inputs), standard_error, count, USUAL_ALPHA)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Subtract two estimates that are taken to be independent."""
    value = first.value - second.value
    margin = float(np.hypot(first.ci_high - first.value, second.ci_high - second.value))
    return Estimate(value, value - margin, value + margin)


def _with_student_interval(
    value: float, standard_error: float, count: int, alpha: float
) -> Estimate:
    margin = stdtrit(count - 1, 1 - alpha / 2) * standard_error
    return Estimate(float(value), float(value - margin), float(value + margin))
