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
# A function that takes sums over the inputs (..., terms), and returns a statistic (...).
OfSums = Callable[[np.ndarray], np.ndarray]

NORMAL_QUANTILE = float(ndtri(0.975))
_MOST_BLOCKS = 100
_LARGEST_LOG_MARGIN = 3.0


@dataclass(frozen=True)
class Spread:
    """How an estimate would vary between samples."""

    variance: float
    third_moment: float
    sources: float  # the effective number: so many sources of equal size would be as informative

    @classmethod
    def of(cls, pulls: np.ndarray, sizes: np.ndarray) -> Self:
        """Compute the spread from the jackknife.

        `pulls` is how far the estimate falls without each source, and `sizes` is how many inputs
        each source has.
        """
        pulls, sizes = pulls[sizes > 0], sizes[sizes > 0]
        if len(sizes) < 2:
            return cls(variance=np.nan, third_moment=np.nan, sources=len(sizes))
        pulls = pulls * np.sqrt(1 - 1 / len(pulls))
        effective_sources = sizes.sum() ** 2 / (sizes @ sizes)
        return cls(pulls @ pulls, (pulls**3).sum(), effective_sources)

    def __sub__(self, other: Self) -> Self:
        """Return the spread of the difference of two independent estimates."""
        return type(self)(
            variance=self.variance + other.variance,
            third_moment=self.third_moment - other.third_moment,
            sources=min(self.sources, other.sources),
        )

    def allowing_flips(self, share: float = 1.0) -> Self:
        """Widen the spread of a difference of scores, as if one more source went each way.

        This is Bonett and Price's adjustment. Two models can agree on all of a few inputs, and
        still differ on others. One flip changes this `share` of a source's predictions.
        """
        flip = share / (self.sources + 2)
        return type(self)(self.variance + 2 * flip**2, self.third_moment, self.sources)

    def without_skew(self) -> Self:
        """Return the spread of the plain Student's interval, which agrees with Student's test."""
        return type(self)(self.variance, 0.0, self.sources)

    @property
    def quantile(self) -> float:
        """The quantile of Student's t for a two-sided 95% interval."""
        return float(stdtrit(max(self.sources - 1, 1), 0.975))

    def around(self, value: float, low: float = -np.inf, high: float = np.inf) -> Interval:
        """Return Student's interval, within the bounds that the statistic has.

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
        """Return the interval for a mean of losses or divergences.

        A small sample misses their few largest terms, so the upper end is at least that of the same
        interval on a logarithmic scale.
        """
        interval = self.around(value, low=0)
        if interval and value > 0:
            growth = min((interval["ci_high"] - value) / value, _LARGEST_LOG_MARGIN)
            interval["ci_high"] = max(interval["ci_high"], float(value * np.exp(growth)))
        return interval

    def around_share(self, share: float) -> Interval:
        """Return Wilson's interval, which keeps a width at 0 and at 1."""
        if not np.isfinite(self.variance + share):
            return {}
        trials = self.sources
        if self.variance > 0:  # A source that holds many trials can be worth more than one trial.
            implied_trials = (
                share * (1 - share) / self.variance * (NORMAL_QUANTILE / self.quantile) ** 2
            )
            trials = max(trials, implied_trials)
        return wilson_interval(share, NORMAL_QUANTILE**2 / trials)


def wilson_interval(share: float, pull: float) -> Interval:
    """Return Wilson's interval. `pull` is the squared quantile, divided by the number of trials."""
    centre = share + pull / 2
    margin = np.sqrt(pull * max(share * (1 - share), 0) + pull**2 / 4)
    return {
        "ci_low": float(np.clip((centre - margin) / (1 + pull), 0, share)),
        "ci_high": float(np.clip((centre + margin) / (1 + pull), share, 1)),
    }


def source_sums(sources: np.ndarray) -> csr_array:
    """Return a matrix (sources, inputs) that sums the rows of each source."""
    _, source_indices = np.unique(sources, return_inverse=True)
    input_count = len(source_indices)
    return csr_array((np.ones(input_count), (source_indices, np.arange(input_count))))


def ratio(sums: np.ndarray) -> np.ndarray:
    """Divide the first sum by the second. The result is NaN where the second is 0."""
    numerator, denominator = sums[..., 0], sums[..., 1]
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))


def jackknife_differences(statistic: OfSums, terms: np.ndarray, by_source: csr_array) -> np.ndarray:
    """Return how far a statistic of the sums of `terms` (inputs, k) falls without each source."""
    total = terms.sum(0)
    return np.asarray(statistic(total) - statistic(total - by_source @ terms))


def spread_of_mean(
    values: np.ndarray, sources: np.ndarray, weights: np.ndarray | None = None
) -> Spread:
    """Return the spread of the weighted mean over inputs. Every input must have a value."""
    if not len(values):
        return Spread.of(values, values)
    weights = np.ones(len(values)) if weights is None else weights
    _, source_indices = np.unique(sources, return_inverse=True)
    sizes = np.bincount(source_indices, weights)
    excess = np.bincount(source_indices, weights * (values - np.average(values, weights=weights)))
    remaining_sizes = sizes.sum() - sizes
    pulls = excess / np.where(remaining_sizes > 0, remaining_sizes, np.nan)
    return Spread.of(pulls, sizes)


def spread_of_difference(
    first: np.ndarray,
    second: np.ndarray,
    first_sources: np.ndarray,
    second_sources: np.ndarray,
    paired: bool,
) -> Spread:
    """Return the spread of the second mean minus the first."""
    if paired:
        return spread_of_mean(second - first, first_sources)
    return spread_of_mean(second, second_sources) - spread_of_mean(first, first_sources)


def spread_of(statistic: Callable[[np.ndarray], float], sources: np.ndarray) -> Spread:
    """Return the spread of any statistic, which is a function of a mask of the inputs.

    If there are many sources, they are left out in blocks.
    """
    _, source_indices = np.unique(sources, return_inverse=True)
    blocks = source_indices % _MOST_BLOCKS
    sizes = np.bincount(blocks)
    without_block = np.array([statistic(blocks != block) for block in range(len(sizes))])
    with_all = statistic(np.ones(blocks.shape, bool))
    return Spread.of(with_all - without_block, sizes)
