"""Permutation tests in which the unit is the source, and not the input."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from curvgraph.intervals import source_sums

Statistic = Callable[[np.ndarray], np.ndarray]

_RELABELLINGS = 9999
_DRAWS_AT_ONCE = 1 << 21
TIE = 1 - 1e-9


def joined_sources(count: int, links: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """For each of `count` inputs, the first input of its source.

    Each link is a list of inputs and a list of keys. Inputs with the same key in one link have one
    source, and so have those that are tied through others.
    """
    ends = [np.tile(np.arange(count), (2, 1))]
    for inputs, keys in links:
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        ends.append(np.stack([inputs, inputs[firsts][numbers]]))
    pairs = np.hstack(ends)
    ties = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
    _, components = connected_components(ties, directed=False)
    return np.asarray(np.unique(components, return_index=True)[1][components])


def p_values(
    first: np.ndarray,
    second: np.ndarray,
    sources: tuple[np.ndarray, np.ndarray],
    paired: bool,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Plain and adjusted two-sided p-values for arrays (inputs, heads), with NaN for no value.

    `sources` has the source of each input of either side. Each head's statistic is compared with
    the largest of all heads under random relabellings of the sources (Westfall and Young's max-T).
    That bounds the chance of any false finding, and unlike Bonferroni's correction it loses no
    power when heads are correlated.
    """
    generator = np.random.default_rng(seed)
    labels: np.ndarray
    if paired:
        differences, _ = _by_source(second - first, sources[0])
        statistic, labels = _paired(differences), np.ones(len(differences))
    else:
        sums, counts = zip(*map(_by_source, (first, second), sources), strict=True)
        statistic = _unpaired(np.concatenate(sums), np.concatenate(counts))
        labels = np.repeat([0.0, 1.0], list(map(len, sums)))
    observed = statistic(labels[None])[0] * TIE
    reached = np.ones((2, len(observed)))
    for count in piece_sizes(_RELABELLINGS, max(len(labels), len(observed))):
        repeated = np.tile(labels, (count, 1))
        relabelled = statistic(
            generator.choice([-1.0, 1.0], repeated.shape)
            if paired
            else generator.permuted(repeated, axis=1)
        )
        reached[0] += (relabelled >= observed).sum(0)
        reached[1] += (relabelled.max(1, keepdims=True) >= observed).sum(0)
    plain, adjusted = reached / (_RELABELLINGS + 1)
    return plain, adjusted


def piece_sizes(rows: int, width: int) -> list[int]:
    """Split so many rows of random draws into pieces that take little memory."""
    step = max(_DRAWS_AT_ONCE // width, 1)
    return [min(step, rows - done) for done in range(0, rows, step)]


def _by_source(values: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum of each source's values, and how many it has."""
    by_source = source_sums(sources)
    return by_source @ np.nan_to_num(values), by_source @ (~np.isnan(values)).astype(float)


def _paired(differences: np.ndarray) -> Statistic:
    """A statistic that ranks sign flips as Student's t does, but stays finite without spread."""
    values = differences / np.sqrt((differences**2).sum(0)).clip(1e-150)
    return lambda signs: np.abs(signs @ values)


def _unpaired(sums: np.ndarray, counts: np.ndarray) -> Statistic:
    """Welch's t over sources, which stays valid if the two runs differ in spread and in size."""
    sums = sums - counts * sums.sum(0) / counts.sum(0).clip(1)
    terms = np.stack([counts > 0, counts, sums, counts**2, counts * sums, sums**2])

    def statistic(in_second: np.ndarray) -> np.ndarray:
        means, variance, is_defined = [], 1e-24, True
        for side in (in_second, 1 - in_second):
            sources, inputs, total, counts_squared, products, sums_squared = side @ terms
            means.append(mean := total / inputs.clip(1))
            squares = (sums_squared - 2 * mean * products + mean**2 * counts_squared).clip(0)
            variance += squares / inputs.clip(1) ** 2 * sources / (sources - 1).clip(1)
            is_defined &= sources > 1
        return np.asarray(is_defined * np.abs(means[0] - means[1]) / np.sqrt(variance))

    return statistic
