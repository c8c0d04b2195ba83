"""A head's value vectors as a metric space, and how far its attention pulls them together."""

import numpy as np

from curvgraph.geometry.solver.euclidean import between_tiles, in_tiles
from curvgraph.geometry.solver.jit import routine, step
from curvgraph.geometry.solver.simd import (
    WIDTH,
    below,
    larger,
    largest,
    load,
    smaller,
    splat,
    summed,
    true_bits,
    where,
)

# Two tokens that are closer than this share of the largest distance have no edge.
_CLOSEST = 1e-5


def are_apart(distances: np.ndarray) -> np.ndarray:
    """Return a mask of the pairs whose values are far enough apart to have an edge."""
    return np.asarray(distances > _CLOSEST * distances.max(initial=0))


@routine
def contraction(values: np.ndarray, outputs: np.ndarray, is_edge: np.ndarray) -> float:
    """Return 1 - Σ‖oᵢ - oⱼ‖ / Σ‖vᵢ - vⱼ‖ over the edges whose ends are apart, or NaN for none."""
    value_tiles, output_tiles = in_tiles(values), in_tiles(outputs)
    scratch, cutoff = np.empty((2, WIDTH, WIDTH), values.dtype), 0.0
    while True:  # The loop runs a second time only if some edges are too short to count.
        before, after, shortest, longest = _sum_lengths(
            value_tiles, output_tiles, is_edge, scratch, cutoff
        )
        if cutoff or not before or shortest > _CLOSEST * longest:
            return 1 - after / before if before else np.nan
        cutoff = _CLOSEST * longest


@step
def _sum_lengths(
    values: np.ndarray, outputs: np.ndarray, is_edge: np.ndarray, scratch: np.ndarray, cutoff: float
) -> tuple[float, float, float, float]:
    """Sum the distances between values and between outputs, over the edges longer than `cutoff`.

    Also return the shortest of those edges, and the longest distance between any two values.
    `scratch` has room for the distances between two tiles of values, and two tiles of outputs.
    """
    n, float_type, before, after = len(is_edge), values.dtype.type, 0.0, 0.0
    longest = zero = splat(float_type(0))
    shortest = infinite = splat(float_type(np.inf))
    for first in range(0, n, WIDTH):
        for second in range(0, first + 1, WIDTH):
            between_tiles(values, first // WIDTH, second // WIDTH, scratch[0])
            between_tiles(outputs, first // WIDTH, second // WIDTH, scratch[1])
            value_sums = output_sums = zero
            for i in range(first, min(first + WIDTH, n)):
                earlier = (1 << min(WIDTH, i - second)) - 1  # a bit for each token before i
                lengths = where(earlier, load(scratch[0], (i - first) * WIDTH), zero)
                counted = below(splat(float_type(cutoff)), lengths) & _edge_bits(is_edge, i, second)
                value_sums = value_sums + where(counted, lengths, zero)
                output_sums = output_sums + where(
                    counted, load(scratch[1], (i - first) * WIDTH), zero
                )
                shortest = smaller(where(counted, lengths, infinite), shortest)
                longest = larger(lengths, longest)
            before, after = before + summed(value_sums), after + summed(output_sums)
    return before, after, -largest(zero - shortest), largest(longest)


@step
def _edge_bits(is_edge: np.ndarray, node: int, first: int) -> int:
    """Return a bit for each of the eight nodes from `first` on: whether `node` is its neighbour."""
    if first + WIDTH <= len(is_edge):
        return int(true_bits(is_edge[node], first))
    bits = 0
    for other in range(first, len(is_edge)):
        bits |= is_edge[node, other] << (other - first)
    return bits
