"""The distribution of a head's or a layer's edge curvatures, with every input weighted equally.

A small number of edges is simply sorted. A large number is read in two passes, to save memory: the
first counts the edges into narrow bins, which shows the bins that hold the quantiles, and the
second keeps only the edges of those bins. Either way the quantiles are exact.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from curvgraph.columns import NEGATIVE
from curvgraph.profiling.columns import QUANTILES, SLICES
from curvgraph.statistics.intervals import spread_of_mean

_EDGES_AT_ONCE = 1 << 18
# A bin is the exponent of 1 - κ and 11 more bits. Bins are thus narrowest near κ = 1, where sinks
# crowd the edges.
_DROPPED_BITS = 41
_NEAREST, _FARTHEST = 2.0**-32, 2.0**32  # the range of 1 - κ that the bins cover
_FIRST_BIN, _LAST_BIN = np.array([_NEAREST, _FARTHEST]).view(np.int64) >> _DROPPED_BITS
_BINS = int(_LAST_BIN - _FIRST_BIN) + 1


class Weighted(NamedTuple):
    """Curvatures with weights that sum to 1, unless there are none."""

    values: np.ndarray
    weights: np.ndarray


def equally_weighted(values: np.ndarray) -> Weighted:
    weights = np.empty(len(values))
    weights.fill(1 / max(len(values), 1))  # np.full takes far longer.
    return Weighted(values, weights)


def weighted_by(values: np.ndarray, lengths: np.ndarray | None) -> Weighted:
    """Weigh each edge by its length, or all alike if there are no `lengths`."""
    if lengths is None:
        return equally_weighted(values)
    return Weighted(values, lengths / lengths.sum())


def joined(parts: Sequence[Weighted]) -> Weighted:
    """Concatenate the parts, and leave their weights as they are."""
    return Weighted(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def mixture(parts: Sequence[Weighted]) -> Weighted:
    """Pool the parts that have edges, each with the same total weight."""
    with_edges = [part for part in parts if len(part.values)]
    if not with_edges:
        return parts[0]
    if len(with_edges) == 1:
        return with_edges[0]
    values, weights = joined(with_edges)
    return Weighted(values, weights / len(with_edges))


def moments(sample: Weighted) -> dict[str, float]:
    """The curvature columns of one row of the table of samples."""
    values, weights = sample
    if not len(values):
        return {"n_edges": 0}
    low, high = values.min(), values.max()
    mean = min(max((values * weights).sum(), low), high)  # Rounding must not carry it past 1.
    return {
        "n_edges": len(values),
        "mean": mean,
        "std": np.sqrt((weights * (values - mean) ** 2).sum()),
        "min": low,
        "max": high,
        "frac_negative": min(weights[values < NEGATIVE].sum(), 1.0) if low < NEGATIVE else 0.0,
    }


def quantiles(ordered: Weighted) -> dict[str, float]:
    """Weighted quantiles: the inverse of the distribution function, averaged where it jumps."""
    cumulative = np.cumsum(ordered.weights)
    levels = np.array(list(QUANTILES.values())) * cumulative[-1]
    below, above = (np.searchsorted(cumulative, levels + nudge) for nudge in (-1e-11, 1e-11))
    return dict(zip(QUANTILES, (ordered.values[below] + ordered.values[above]) / 2, strict=True))


def pooled(
    read: Callable[[], Iterable[tuple[int, float, Weighted]]],
) -> tuple[dict[str, float], np.ndarray]:
    """The curvature columns of a head or a layer, and the means of its slices.

    `read` yields each input's source, mean and edges. It is called again for each pass.
    """
    counts = {"n_inputs": 0, "n_edges": 0}
    input_means: list[float] = []
    sources: list[int] = []

    def read_and_count() -> Iterator[Weighted]:
        for source, input_mean, edges in read():
            counts["n_inputs"] += 1
            counts["n_edges"] += len(edges.values)
            if len(edges.values):
                input_means.append(input_mean)
                sources.append(source)
            yield edges

    def read_again() -> Iterator[Weighted]:
        return _in_chunks(edges for _, _, edges in read())

    first_pass = _in_chunks(read_and_count())
    first_chunks = list(islice(first_pass, 2))
    if not first_chunks:
        return dict(counts), np.empty(0)
    chunks: Iterable[Weighted]
    if len(first_chunks) == 1:
        values, weights = first_chunks[0]
        chunks = first_chunks
    else:
        values, weights = _condensed(chain(first_chunks, first_pass), read_again())
        chunks = read_again()
    order = np.argsort(values, kind="stable")
    ordered = Weighted(values[order], weights[order] / len(input_means))

    mean = float(np.mean(input_means))
    low, high = np.inf, -np.inf
    negative_weight = 0.0
    squared_deviations = 0.0
    for values, weights in chunks:
        low = min(low, values.min())
        high = max(high, values.max())
        negative_weight += weights[values < NEGATIVE].sum()
        squared_deviations += (weights * (values - mean) ** 2).sum()
    summary = {
        **counts,
        "mean": min(max(mean, low), high),  # Rounding must not carry it past 1.
        "std": np.sqrt(squared_deviations / len(input_means)),
        "min": low,
        "max": high,
        "frac_negative": min(negative_weight / len(input_means), 1.0),
    }
    spread = spread_of_mean(np.array(input_means), np.array(sources))
    summary |= quantiles(ordered) | spread.around(summary["mean"], high=max(high, 1.0))
    return summary, np.maximum.accumulate(_slice_means(ordered).clip(low, high))


def _condensed(first_pass: Iterable[Weighted], second_pass: Iterable[Weighted]) -> Weighted:
    """Keep the edges of the bins that hold a quantile, and replace each other bin by its mean."""
    mass = np.zeros(_BINS)
    sums = np.zeros(_BINS)
    for values, weights in first_pass:
        bins = _bin_of(values)
        mass += np.bincount(bins, weights, _BINS)
        sums += np.bincount(bins, weights * values, _BINS)
    is_exact = _holds_quantile(mass)
    exact_parts = []
    for values, weights in second_pass:
        is_kept = is_exact[_bin_of(values)]
        distinct, index = np.unique(values[is_kept], return_inverse=True)
        exact_parts.append(Weighted(distinct, np.bincount(index, weights[is_kept])))
    is_coarse = (mass > 0) & ~is_exact
    return joined([*exact_parts, Weighted(sums[is_coarse] / mass[is_coarse], mass[is_coarse])])


def _in_chunks(parts: Iterable[Weighted]) -> Iterator[Weighted]:
    """Join consecutive parts until they have `_EDGES_AT_ONCE` edges. No chunk is empty."""
    waiting: list[Weighted] = []
    edge_count = 0
    for part in parts:
        waiting.append(part)
        edge_count += len(part.values)
        if edge_count >= _EDGES_AT_ONCE:
            yield joined(waiting)
            waiting = []
            edge_count = 0
    if edge_count:
        yield joined(waiting)


def _bin_of(curvature: np.ndarray) -> np.ndarray:
    bits = (1 - curvature).clip(_NEAREST, _FARTHEST).view(np.int64)
    return np.asarray(_LAST_BIN - (bits >> _DROPPED_BITS))


def _holds_quantile(mass: np.ndarray) -> np.ndarray:
    """A mask of the bins that hold a quantile, given the weight in each bin."""
    cumulative = np.cumsum(mass)
    is_exact = np.zeros(len(mass), bool)
    for level in QUANTILES.values():
        nearby = cumulative[-1] * (level + np.array([-1e-9, 1e-9]))
        first, last = np.searchsorted(cumulative, nearby)
        is_exact[first : last + 1] = True
    return is_exact


def _slice_means(ordered: Weighted) -> np.ndarray:
    """Cut the sorted edges into slices of equal weight, and return the mean of each."""
    values, weights = ordered
    cumulative_weight = np.cumsum(np.r_[0, weights])
    cumulative_sum = np.cumsum(np.r_[0, weights * values])
    bounds = np.linspace(0, cumulative_weight[-1], SLICES + 1)
    slice_sums = np.diff(np.interp(bounds, cumulative_weight, cumulative_sum))
    return np.asarray(slice_sums / np.diff(bounds))
