"""The distribution of a head's or a layer's edge curvatures, with every input weighted equally.

Few edges are simply sorted. Many take little memory: one pass counts them into narrow bins, which
tells the bins that hold the quantiles, and the next keeps the edges of those alone. Either way
quantiles are exact.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from curvgraph.columns import NEGATIVE
from curvgraph.profiling.columns import QUANTILES, SLICES
from curvgraph.statistics.intervals import spread_of_mean

_EDGES_AT_ONCE = 1 << 18
# A bin is the exponent and 11 more bits of 1 - κ: narrowest near 1, where sinks crowd the edges.
_DROPPED_BITS = 41
_NEAREST, _FARTHEST = 2.0**-32, 2.0**32
_FIRST_BIN, _LAST_BIN = np.array([_NEAREST, _FARTHEST]).view(np.int64) >> _DROPPED_BITS
_BINS = int(_LAST_BIN - _FIRST_BIN) + 1


class Weighted(NamedTuple):
    """Curvatures with weights that sum to 1, unless there are none."""

    values: np.ndarray
    weights: np.ndarray


def equally_weighted(values: np.ndarray) -> Weighted:
    (weights := np.empty(len(values))).fill(1 / max(len(values), 1))  # np.full takes far longer.
    return Weighted(values, weights)


def weighted_by(values: np.ndarray, lengths: np.ndarray | None) -> Weighted:
    return (
        equally_weighted(values) if lengths is None else Weighted(values, lengths / lengths.sum())
    )


def joined(parts: Sequence[Weighted]) -> Weighted:
    return Weighted(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def mixture(parts: Sequence[Weighted]) -> Weighted:
    """Pool the parts that have edges, each with the same total weight."""
    parts = [part for part in parts if len(part.values)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    values, weights = joined(parts)
    return Weighted(values, weights / len(parts))


def moments(sample: Weighted) -> dict[str, float]:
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
    """The curvature columns and the slice means. `read` gives (source, mean, edges) by input."""
    counts = {"n_inputs": 0, "n_edges": 0}
    means, sources = [], []

    def counted() -> Iterator[Weighted]:
        for source, input_mean, part in read():
            counts["n_inputs"] += 1
            counts["n_edges"] += len(part.values)
            if len(part.values):
                means.append(input_mean)
                sources.append(source)
            yield part

    chunks: Iterable[Weighted] = _in_chunks(counted())
    if not (first := list(islice(chunks, 2))):
        return dict(counts), np.empty(0)
    if len(first) == 1:
        chunks, (values, weights) = first, first[0]
    else:
        values, weights = _condensed(chain(first, chunks), _in_chunks(part for *_, part in read()))
        chunks = _in_chunks(part for *_, part in read())
    order = np.argsort(values, kind="stable")
    ordered = Weighted(values[order], weights[order] / len(means))

    low, high, negative, squares, mean = np.inf, -np.inf, 0.0, 0.0, float(np.mean(means))
    for values, weights in chunks:
        low, high = min(low, values.min()), max(high, values.max())
        negative += weights[values < NEGATIVE].sum()
        squares += (weights * (values - mean) ** 2).sum()
    summary = {
        **counts,
        "mean": min(max(mean, low), high),  # Rounding must not carry it past 1.
        "std": np.sqrt(squares / len(means)),
        "min": low,
        "max": high,
        "frac_negative": min(negative / len(means), 1.0),
    }
    spread = spread_of_mean(np.array(means), np.array(sources))
    summary |= quantiles(ordered) | spread.around(summary["mean"], high=max(high, 1.0))
    return summary, np.maximum.accumulate(_slice_means(ordered).clip(low, high))


def _condensed(chunks: Iterable[Weighted], again: Iterable[Weighted]) -> Weighted:
    """The edges of the bins that hold a quantile, and each other bin as its mean."""
    mass, sums = np.zeros(_BINS), np.zeros(_BINS)
    for values, weights in chunks:
        bins = _bin_of(values)
        mass += np.bincount(bins, weights, _BINS)
        sums += np.bincount(bins, weights * values, _BINS)
    is_exact, atoms = _holds_quantile(mass), []
    for values, weights in again:
        kept = is_exact[_bin_of(values)]
        distinct, index = np.unique(values[kept], return_inverse=True)
        atoms.append(Weighted(distinct, np.bincount(index, weights[kept])))
    coarse = (mass > 0) & ~is_exact
    return joined([*atoms, Weighted(sums[coarse] / mass[coarse], mass[coarse])])


def _in_chunks(parts: Iterable[Weighted]) -> Iterator[Weighted]:
    run: list[Weighted] = []
    size = 0
    for part in parts:
        run.append(part)
        size += len(part.values)
        if size >= _EDGES_AT_ONCE:
            yield joined(run)
            run, size = [], 0
    if size:
        yield joined(run)


def _bin_of(curvature: np.ndarray) -> np.ndarray:
    bits = (1 - curvature).clip(_NEAREST, _FARTHEST).view(np.int64)
    return np.asarray(_LAST_BIN - (bits >> _DROPPED_BITS))


def _holds_quantile(mass: np.ndarray) -> np.ndarray:
    cumulative = np.cumsum(mass)
    is_exact = np.zeros(len(mass), bool)
    for level in QUANTILES.values():
        nearby = cumulative[-1] * (level + np.array([-1e-9, 1e-9]))
        first, last = np.searchsorted(cumulative, nearby)
        is_exact[first : last + 1] = True
    return is_exact


def _slice_means(ordered: Weighted) -> np.ndarray:
    values, weights = ordered
    weight, total = np.cumsum(np.r_[0, weights]), np.cumsum(np.r_[0, weights * values])
    bounds = np.linspace(0, weight[-1], SLICES + 1)
    return np.asarray(np.diff(np.interp(bounds, weight, total)) / np.diff(bounds))
