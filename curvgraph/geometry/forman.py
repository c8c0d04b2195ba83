"""The mean Forman curvature of attention graphs, in one pass over each map.

With lengths 1/W, an edge has F = 4 - (sᵢ + sⱼ)/√Wᵢⱼ, where sᵢ is the sum of √W over i's edges. The
weakest edges would decide a plain mean, so each edge counts by its W.
"""

from typing import Any

import numpy as np

from curvgraph.geometry.solver.edges import Weights, strip_weights, weight_of
from curvgraph.geometry.solver.jit import routine, step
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

_MIN_WEIGHT = DEFAULT_SPEC.min_weight


class FormanSums:
    """The mean Forman curvature of one map, which is added tile by tile.

    Only the edges between two sets of nodes count, which `ends` gives as masks (2, n).
    """

    def __init__(self, ends: np.ndarray) -> None:
        n = ends.shape[1]
        self._ends = np.zeros((2, padded(n)))
        self._ends[:, :n] = ends
        # Each node has a sum of √W over all its edges, and one over those that count.
        self._root_sums = np.zeros((2, padded(n)))
        self._total_weight = 0.0

    def add(self, weights: Weights) -> None:
        self._total_weight += _add_tile(weights, self._ends, self._root_sums)

    def mean(self) -> float:
        """Return the mean, or NaN if no edge counts."""
        if not self._total_weight:
            return np.nan
        return float(4 - self._root_sums.prod(0).sum() / self._total_weight)


@routine
def _add_tile(weights: Weights, ends: np.ndarray, root_sums: np.ndarray) -> float:
    """Add to the nodes' sums of √W, and return the sum of W over the edges that count."""
    tile_stop, zero = weights.first + len(weights.sent), splat(0.0)
    # A node's edges to later nodes are summed in a whole vector, and those to earlier nodes in one
    # number.
    later_all, later_counted = aligned(tile_stop * WIDTH), aligned(tile_stop * WIDTH)
    scratch, total_weight = aligned(WIDTH), zero
    for first in range(weights.first, tile_stop, WIDTH):
        sources, targets = load(ends[0], first), load(ends[1], first)
        all_roots = counted_roots = zero
        whole_vectors = first if first + WIDTH <= tile_stop else 0
        for j in range(min(first + WIDTH, tile_stop)):
            if j < whole_vectors:
                weight = strip_weights(weights, first, j)
            else:
                weight = _later_weights(weights, first, tile_stop, j, scratch)
            weight = where(below(splat(_MIN_WEIGHT), weight), weight, zero)
            is_counted = larger(sources * splat(ends[1, j]), targets * splat(ends[0, j]))
            place, roots = j * WIDTH, root(weight)
            all_roots, counted_roots = all_roots + roots, counted_roots + roots * is_counted
            store(later_all, place, load(later_all, place) + roots)
            store(later_counted, place, load(later_counted, place) + roots * is_counted)
            total_weight = total_weight + weight * is_counted
        store(root_sums[0], first, all_roots)
        store(root_sums[1], first, counted_roots)
    for j in range(tile_stop):
        root_sums[0, j] += summed(load(later_all, j * WIDTH))
        root_sums[1, j] += summed(load(later_counted, j * WIDTH))
    return float(summed(total_weight))


@step
def _later_weights(weights: Weights, first: int, stop: int, j: int, scratch: np.ndarray) -> Any:
    """Return the weights between j and a strip, with 0 unless a token exists and comes after j."""
    for i in range(first, first + WIDTH):
        scratch[i - first] = weight_of(weights, i, j) if j < i < stop else 0.0
    return load(scratch, 0)
