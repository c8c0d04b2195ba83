"""Statistics of edge curvatures in which every input weighs the same."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from curvgraph.reporting.intervals import RESAMPLES, widened_interval
from curvgraph.reporting.schema import QUANTILES

# A curvature of exactly 0 is common, and comes out as ±1e-16.
NEGATIVE = -1e-9
_DRAWS_AT_ONCE = 1 << 20


class Weighted(NamedTuple):
    """Curvatures with weights that sum to 1, unless there are none."""

    values: np.ndarray
    weights: np.ndarray


def equally_weighted(values: np.ndarray) -> Weighted:
    return Weighted(values, np.full(len(values), 1 / max(len(values), 1)))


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
        "frac_negative": min(weights[values < NEGATIVE].sum(), 1.0),
    }


def quantiles(ordered: Weighted) -> dict[str, float]:
    """The inverse of the distribution function, averaged where it jumps."""
    cumulative = np.cumsum(ordered.weights)
    levels = np.array(list(QUANTILES.values())) * cumulative[-1]
    below, above = (np.searchsorted(cumulative, levels + nudge) for nudge in (-1e-11, 1e-11))
    return dict(zip(QUANTILES, (ordered.values[below] + ordered.values[above]) / 2, strict=True))


def interval(means: np.ndarray, seed: int, less: np.ndarray | None = None) -> dict[str, float]:
    """A 95% bootstrap interval for the mean over inputs, `less` the mean of other inputs."""
    n = len(means) if less is None else min(len(means), len(less))
    if n < 2:
        return {}
    generator = np.random.default_rng(seed)
    resampled = _resampled_means(means, generator)
    if less is not None:
        resampled -= _resampled_means(less, generator)
    return widened_interval(resampled, n)


def _resampled_means(values: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    n = len(values)
    step = max(_DRAWS_AT_ONCE // n, 1)
    return np.concatenate(
        [
            values[generator.integers(n, size=(min(step, RESAMPLES - done), n))].mean(axis=1)
            for done in range(0, RESAMPLES, step)
        ]
    )
