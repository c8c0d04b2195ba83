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
    """Return the mean Forman curvature of each map (..., n, n), or NaN. No row may be empty.

    Only the edges between two sets of nodes count, which `ends` gives as masks (2, n).
    """
    n = attention.shape[-1]
    padded_ends = np.zeros((2, padded(n)))
    padded_ends[:, :n] = ends
    means = np.empty(attention.shape[:-2])
    for index in np.ndindex(means.shape):
        matrix = np.ascontiguousarray(attention[index])
        row_totals, _ = sums_of(matrix)
        # The kernel does not read the last two fields, so they only need the right types.
        weights = Weights(matrix, 1 / row_totals, DEFAULT_SPEC.min_weight, padded_ends[0], 0)
        means[index] = _mean_forman_of_map(weights, padded_ends)
    return means


@routine
def _mean_forman_of_map(weights: Weights, ends: np.ndarray) -> float:
    n, zero = len(weights.scale), splat(0.0)
    # Each node has sums of √W over all its edges, and over those that count. Its edges to later
    # nodes are summed in a whole vector, and those to earlier nodes in one number.
    strip, later_all, later_counted = aligned(n * WIDTH), aligned(n * WIDTH), aligned(n * WIDTH)
    earlier_all, earlier_counted, total_weight = aligned(padded(n)), aligned(padded(n)), zero
    for first in range(0, n, WIDTH):
        _read_strip(weights, first, strip)
        sources, targets = load(ends[0], first), load(ends[1], first)
        all_roots = counted_roots = zero
        for j in range(min(first + WIDTH, n)):
            place, weight = j * WIDTH, load(strip, j * WIDTH)
            weight = where(below(splat(weights.min_weight), weight), weight, zero)
            is_counted = larger(sources * splat(ends[1, j]), targets * splat(ends[0, j]))
            roots = root(weight)
            all_roots, counted_roots = all_roots + roots, counted_roots + roots * is_counted
            store(later_all, place, load(later_all, place) + roots)
            store(later_counted, place, load(later_counted, place) + roots * is_counted)
            total_weight = total_weight + weight * is_counted
        store(earlier_all, first, all_roots)
        store(earlier_counted, first, counted_roots)
    products = 0.0
    for j in range(n):
        node_roots = earlier_all[j] + summed(load(later_all, j * WIDTH))
        products += node_roots * (earlier_counted[j] + summed(load(later_counted, j * WIDTH)))
    return float(4 - products / summed(total_weight)) if summed(total_weight) else np.nan


@step
def _read_strip(weights: Weights, first: int, strip: np.ndarray) -> None:
    """Fill `strip` with the weights W between each token and the `WIDTH` tokens from `first` on.

    A lane holds 0 unless its token exists, and is the later of the two.
    """
    n = len(weights.scale)
    full_rows = first if first + WIDTH <= n else 0
    for j in range(full_rows):
        for lane in range(WIDTH):
            strip[np.uint64(j * WIDTH + lane)] = weight_of(weights, first + lane, j)
    for j in range(full_rows, min(first + WIDTH, n)):
        for i in range(first, first + WIDTH):
            strip[j * WIDTH + i - first] = weight_of(weights, i, j) if j < i < n else 0.0
