"""Permutation tests in which the unit is the source, and not the input."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from curvgraph.statistics.intervals import source_sums

Statistic = Callable[[np.ndarray], np.ndarray]

RESAMPLES = 9999
_DRAWS_AT_ONCE = 1 << 21
_TIE = 1 - 1e-9  # A statistic that falls short of another by rounding alone has reached it.


def p_values(
    first: np.ndarray,
    second: np.ndarray,
    sources: tuple[np.ndarray, np.ndarray],
    paired: bool,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return plain and adjusted two-sided p-values for two arrays (inputs, heads).

    In the arrays, NaN stands for no value. `sources` has the source of each input of either side.

    Each head's statistic is compared with the largest of all heads under random relabellings of the
    sources (Westfall and Young's max-T). That bounds the chance of any false finding, and unlike
    Bonferroni's correction it loses no power when heads are correlated.
    """
    generator = np.random.default_rng(seed)
    first_sources, second_sources = sources
    labels: np.ndarray
    if paired:
        differences, _ = _sum_by_source(second - first, first_sources)
        statistic = _paired_statistic(differences)
        labels = np.ones(len(differences))
    else:
        first_sums, first_counts = _sum_by_source(first, first_sources)
        second_sums, second_counts = _sum_by_source(second, second_sources)
        statistic = _unpaired_statistic(
            np.concatenate([first_sums, second_sums]), np.concatenate([first_counts, second_counts])
        )
        labels = np.repeat([0.0, 1.0], [len(first_sums), len(second_sums)])

    def relabelled(count: int) -> np.ndarray:
        """Return the statistics under `count` random relabellings."""
        repeated = np.tile(labels, (count, 1))
        if paired:
            return statistic(generator.choice([-1.0, 1.0], repeated.shape))
        return statistic(generator.permuted(repeated, axis=1))

    observed = statistic(labels[None])[0]
    null = map(relabelled, piece_sizes(RESAMPLES, max(len(labels), len(observed))))
    plain, adjusted = max_t_p_values([Resampled(observed, null)])
    return plain[0], adjusted[0]


class Resampled(NamedTuple):
    """The statistics of some tests, and the same under relabellings."""

    observed: np.ndarray  # (tests,)
    null: Iterable[np.ndarray]  # pieces (relabellings, tests)


def max_t_p_values(
    families: Iterable[Resampled], is_tested: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return plain p-values (families, tests), and those that max-T adjusts over all the families.

    All families have the same relabellings. Only the tests that are true in `is_tested` count
    towards the largest statistic.
    """
    thresholds, times_reached, largest = [], [], []
    for family_index, family in enumerate(families):
        threshold = family.observed * _TIE
        is_counted = 1 if is_tested is None else is_tested[family_index]
        reached = np.zeros(len(family.observed))
        maxima = []
        for piece in family.null:
            reached += (piece >= threshold).sum(0)
            maxima.append((piece * is_counted).max(1))
        thresholds.append(threshold)
        times_reached.append(reached)
        largest.append(np.concatenate(maxima))
    overall_largest = np.sort(np.max(largest, axis=0))
    relabellings = len(overall_largest)
    times_beaten = relabellings - np.searchsorted(overall_largest, thresholds)
    # The observed labelling counts as one of the relabellings.
    plain, adjusted = (1 + np.array([times_reached, times_beaten])) / (1 + relabellings)
    return plain, adjusted


def piece_sizes(rows: int, width: int) -> list[int]:
    """Split so many rows of random draws into pieces that take little memory."""
    step = max(_DRAWS_AT_ONCE // width, 1)
    return [min(step, rows - done) for done in range(0, rows, step)]


def _sum_by_source(values: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum of each source's values, and how many values it has."""
    by_source = source_sums(sources)
    return by_source @ np.nan_to_num(values), by_source @ (~np.isnan(values)).astype(float)


def _paired_statistic(differences: np.ndarray) -> Statistic:
    """Make a statistic that ranks sign flips as Student's t does, but is finite without spread."""
    scaled = differences / np.sqrt((differences**2).sum(0)).clip(1e-150)
    return lambda signs: np.abs(signs @ scaled)


def _unpaired_statistic(sums: np.ndarray, counts: np.ndarray) -> Statistic:
    """Make Welch's t over sources, which stays valid if the runs differ in spread and in size."""
    sums = sums - counts * sums.sum(0) / counts.sum(0).clip(1)
    terms = np.stack([counts > 0, counts, sums, counts**2, counts * sums, sums**2])

    def statistic(in_second: np.ndarray) -> np.ndarray:
        means = []
        variance = 1e-24
        is_defined = True
        for side in (in_second, 1 - in_second):
            sources, inputs, total, counts_squared, products, sums_squared = side @ terms
            mean = total / inputs.clip(1)
            means.append(mean)
            squares = (sums_squared - 2 * mean * products + mean**2 * counts_squared).clip(0)
            variance += squares / inputs.clip(1) ** 2 * sources / (sources - 1).clip(1)
            is_defined &= sources > 1
        return np.asarray(is_defined * np.abs(means[0] - means[1]) / np.sqrt(variance))

    return statistic
