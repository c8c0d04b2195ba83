"""Estimates with 95% intervals, and the rule that turns one into a verdict."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Estimate(NamedTuple):
    value: float
    ci_low: float
    ci_high: float


class Finding(NamedTuple):
    """A row of findings.csv. `claimed` is `>` or `<` the `bound`, or empty where nothing is."""

    table: str
    model: str
    contrast: str
    measure: str
    value: float
    ci_low: float
    ci_high: float
    claimed: str = ""
    bound: float = 0.0

    @property
    def verdict(self) -> str:
        if not self.claimed:
            return ""
        if self.ci_low > self.bound or self.ci_high < self.bound:
            return "holds" if (self.value > self.bound) == (self.claimed == ">") else "fails"
        return "undecided"


def mean_of(values: np.ndarray) -> Estimate:
    """Student's interval, for a value or a paired difference from each seed."""
    return _around(values.mean(), values.std(ddof=1) / np.sqrt(len(values)), len(values))


def jackknife(statistic: Callable[[np.ndarray], float], count: int) -> Estimate:
    """`statistic` takes the numbers of the inputs to use."""
    everyone = np.arange(count)
    partial = [statistic(np.delete(everyone, k)) for k in everyone]
    return _around(statistic(everyone), np.sqrt((count - 1) * np.var(partial)), count)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Of two estimates that are taken to be independent."""
    value = first.value - second.value
    margin = float(np.hypot(first.ci_high - first.value, second.ci_high - second.value))
    return Estimate(value, value - margin, value + margin)


def _around(value: float, error: float, count: int) -> Estimate:
    margin = stdtrit(count - 1, 0.975) * error
    return Estimate(float(value), float(value - margin), float(value + margin))
