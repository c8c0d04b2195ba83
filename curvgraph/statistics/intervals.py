"""95% confidence intervals in which the unit is the source, and not the input.

They all come from the jackknife, which leaves out one source at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri, stdtrit

Interval = dict[str, float]  # `ci_low` and `ci_high`, or nothing if the sources are too few
# Takes sums over the inputs (..., terms), and gives the statistic (...).
OfSums = Callable[[np.ndarray], np.ndarray]

NORMAL_QUANTILE = float(ndtri(0.975))
_MOST_BLOCKS = 100
_LARGEST_LOG_MARGIN = 3.0


@dataclass(frozen=True)
class Spread:
    """How an estimate would vary between samples."""

    variance: float
    third_moment: float
    sources: float  # so many of equal size would be as informative

    @classmethod
    def of(cls, pulls: np.ndarray, sizes: np.ndarray) -> Self:
        """`pulls` is how far the estimate falls without each source, and `sizes` their inputs."""
        pulls, sizes = pulls[sizes > 0], sizes[sizes > 0]
        if len(sizes) < 2:
            return cls(np.nan, np.nan, len(sizes))
        pulls = pulls * np.sqrt(1 - 1 / len(pulls))
        return cls(pulls @ pulls, (pulls**3).sum(), sizes.sum() ** 2 / (sizes @ sizes))

    def __sub__(self, other: Self) -> Self:
        """The spread of the difference of two independent estimates."""
        moments = self.variance + other.variance, self.third_moment - other.third_moment
        return type(self)(*moments, min(self.sources, other.sources))

    def allowing_flips(self, share: float = 1.0) -> Self:
        """For a difference of scores, as if one more source went each way (Bonett and Price).

        Two models can agree on all of a few inputs, and still differ on others. One flip changes
        this `share` of a source's predictions.
        """
        flip = share / (self.sources + 2)
        return type(self)(self.variance + 2 * flip**2, self.third_moment, self.sources)

    @property
    def quantile(self) -> float:
        return float(stdtrit(max(self.sources - 1, 1), 0.975))

    def around(self, value: float, low: float = -np.inf, high: float = np.inf) -> Interval:
        """Student's interval, within the bounds that the statistic has.

        A sample from a skewed distribution tends to miss its long tail, so that side is lengthened
        by the Cornish-Fisher term.
        """
        if not np.isfinite(self.variance + value):
            return {}
        margin = self.quantile * np.sqrt(self.variance)
        tail = self.third_moment / max(self.variance, 1e-300) * (2 * self.quantile**2 + 1) / 6
        return {
            "ci_low": float(max(value - margin + min(tail, 0), low)),
            "ci_high": float(min(value + margin + max(tail, 0), high)),
        }

    def around_positive(self, value: float) -> Interval:
        """For the mean of losses or divergences, whose few largest terms a small sample misses.

        The upper end is at least that of the same interval on a logarithmic scale.
        """
        if (interval := self.around(value, low=0)) and value > 0:
            growth = min((interval["ci_high"] - value) / value, _LARGEST_LOG_MARGIN)
            interval["ci_high"] = max(interval["ci_high"], float(value * np.exp(growth)))
        return interval

    def around_share(self, share: float) -> Interval:
        """Wilson's interval, which keeps a width at 0 and at 1."""
        if not np.isfinite(self.variance + share):
            return {}
        trials = self.sources
        if self.variance > 0:  # A source of many trials can be worth more than one.
            worth = share * (1 - share) / self.variance * (NORMAL_QUANTILE / self.quantile) ** 2
            trials = max(trials, worth)
        return wilson_interval(share, NORMAL_QUANTILE**2 / trials)


def wilson_interval(share: float, pull: float) -> Interval:
    """`pull` is the squared quantile, divided by the number of trials."""
    centre, margin = share + pull / 2, np.sqrt(pull * max(share * (1 - share), 0) + pull**2 / 4)
    return {
        "ci_low": float(np.clip((centre - margin) / (1 + pull), 0, share)),
        "ci_high": float(np.clip((centre + margin) / (1 + pull), share, 1)),
    }


def source_sums(sources: np.ndarray) -> csr_array:
    """A matrix (sources, inputs) that sums the rows of each source."""
    _, numbers = np.unique(sources, return_inverse=True)
    return csr_array((np.ones(len(numbers)), (numbers, np.arange(len(numbers)))))


def ratio(sums: np.ndarray) -> np.ndarray:
    """The first sum over the second. NaN where that is 0."""
    return np.asarray(sums[..., 0] / np.where(sums[..., 1] > 0, sums[..., 1], np.nan))


def pulls_of(statistic: OfSums, terms: np.ndarray, by_source: csr_array) -> np.ndarray:
    """How far a statistic of the sums of `terms` (inputs, k) falls without each source."""
    total = terms.sum(0)
    return np.asarray(statistic(total) - statistic(total - by_source @ terms))


def spread_of_mean(
    values: np.ndarray, sources: np.ndarray, weights: np.ndarray | None = None
) -> Spread:
    """Of the mean over inputs, each with its weight. All must have a value."""
    if not len(values):
        return Spread.of(values, values)
    weights = np.ones(len(values)) if weights is None else weights
    _, numbers = np.unique(sources, return_inverse=True)
    sizes = np.bincount(numbers, weights)
    excess = np.bincount(numbers, weights * (values - np.average(values, weights=weights)))
    others = sizes.sum() - sizes
    return Spread.of(excess / np.where(others > 0, others, np.nan), sizes)


def spread_of(statistic: Callable[[np.ndarray], float], sources: np.ndarray) -> Spread:
    """Of any statistic, which takes a mask of the inputs. Many sources are left out in blocks."""
    blocks = np.unique(sources, return_inverse=True)[1] % _MOST_BLOCKS
    sizes = np.bincount(blocks)
    left_out = np.array([statistic(blocks != block) for block in range(len(sizes))])
    return Spread.of(statistic(blocks >= 0) - left_out, sizes)
