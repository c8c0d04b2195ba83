"""The mean Forman curvature of attention graphs, in one pass over each map.

With lengths 1/W, an edge has F = 4 - (sᵢ + sⱼ)/√Wᵢⱼ, where sᵢ is the sum of √W over i's edges. The
weakest edges would decide a plain mean, so each edge counts by its W.
"""

import numpy as np

from curvgraph.geometry.solver.edges import Weights, weight_of
from curvgraph.geometry.solver.jit import routine, step
from curvgraph.geometry.solver.measures import sums_of
from curvgraph.geometry.solver.simd import (
    WIDTH,
    aligned,
    below,
    larger,
    load,
    padded,
    root,
    splat,
    store,
    summed,
    where,
)
from curvgraph.geometry.spec import DEFAULT_SPEC


def mean_forman(attention: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """One value for each of the maps (..., n, n), or NaN. No row may be empty.

    Only the edges between two sets of nodes count, which `ends` gives as masks (2, n).
    """
    n = attention.shape[-1]
    lanes = np.zeros((2, padded(n)))
    lanes[:, :n] = ends
    found = np.empty(attention.shape[:-2])
    for index in np.ndindex(found.shape):
        own = np.ascontiguousarray(attention[index])
        weights = Weights(own, 1 / sums_of(own)[0], DEFAULT_SPEC.min_weight, lanes[0], 0)
        found[index] = _of_map(weights, lanes)
    return found


@routine
def _of_map(weights: Weights, ends: np.ndarray) -> float:
    n, zero = len(weights.scale), splat(0.0)
    # Sums of √W, over all of a node's edges and over those that count. Each takes a vector.
    strip, of_all, of_counted = aligned(n * WIDTH), aligned(n * WIDTH), aligned(n * WIDTH)
    own_all, own_counted, total = aligned(padded(n)), aligned(padded(n)), zero
    for first in range(0, n, WIDTH):
        _read_strip(weights, first, strip)
        sources, targets = load(ends[0], first), load(ends[1], first)
        all_roots = counted_roots = zero
        for j in range(min(first + WIDTH, n)):
            place, weight = j * WIDTH, load(strip, j * WIDTH)
            weight = where(below(splat(weights.min_weight), weight), weight, zero)
            counts = larger(sources * splat(ends[1, j]), targets * splat(ends[0, j]))
            roots = root(weight)
            all_roots, counted_roots = all_roots + roots, counted_roots + roots * counts
            store(of_all, place, load(of_all, place) + roots)
            store(of_counted, place, load(of_counted, place) + roots * counts)
            total = total + weight * counts
        store(own_all, first, all_roots)
        store(own_counted, first, counted_roots)
    products = 0.0
    for j in range(n):
        roots_at = own_all[j] + summed(load(of_all, j * WIDTH))
        products += roots_at * (own_counted[j] + summed(load(of_counted, j * WIDTH)))
    return float(4 - products / summed(total)) if summed(total) else np.nan


@step
def _read_strip(weights: Weights, first: int, strip: np.ndarray) -> None:
    """W between each token and the later ones of a strip of `WIDTH`, and 0 in the other lanes."""
    n = len(weights.scale)
    whole = first if first + WIDTH <= n else 0
    for j in range(whole):
        for lane in range(WIDTH):
            strip[np.uint64(j * WIDTH + lane)] = weight_of(weights, first + lane, j)
    for j in range(whole, min(first + WIDTH, n)):
        for i in range(first, first + WIDTH):
            strip[j * WIDTH + i - first] = weight_of(weights, i, j) if j < i < n else 0.0
