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
    return np.asarray(distances > _CLOSEST * distances.max(initial=0))


@routine
def contraction(values: np.ndarray, outputs: np.ndarray, is_edge: np.ndarray) -> float:
    """1 - Σ‖oᵢ - oⱼ‖ / Σ‖vᵢ - vⱼ‖ over the edges whose ends are apart. NaN if there are none."""
    points, means = in_tiles(values), in_tiles(outputs)
    found, least = np.empty((2, WIDTH, WIDTH), values.dtype), 0.0
    while True:  # A second time only if there are edges too short to count.
        before, after, shortest, longest = _sum_lengths(points, means, is_edge, found, least)
        if least or not before or shortest > _CLOSEST * longest:
            return 1 - after / before if before else np.nan
        least = _CLOSEST * longest


@step
def _sum_lengths(
    values: np.ndarray, outputs: np.ndarray, is_edge: np.ndarray, found: np.ndarray, least: float
) -> tuple[float, float, float, float]:
    """Both sums over the edges longer than `least`, their shortest, and the longest distance."""
    n, number, before, after = len(is_edge), values.dtype.type, 0.0, 0.0
    longest = zero = splat(number(0))
    shortest = far = splat(number(np.inf))
    for first in range(0, n, WIDTH):
        for second in range(0, first + 1, WIDTH):
            between_tiles(values, first // WIDTH, second // WIDTH, found[0])
            between_tiles(outputs, first // WIDTH, second // WIDTH, found[1])
            of_values = of_outputs = zero
            for i in range(first, min(first + WIDTH, n)):
                earlier = (1 << min(WIDTH, i - second)) - 1
                lengths = where(earlier, load(found[0], (i - first) * WIDTH), zero)
                counted = below(splat(number(least)), lengths) & _edges_of(is_edge, i, second)
                of_values = of_values + where(counted, lengths, zero)
                of_outputs = of_outputs + where(counted, load(found[1], (i - first) * WIDTH), zero)
                shortest = smaller(where(counted, lengths, far), shortest)
                longest = larger(lengths, longest)
            before, after = before + summed(of_values), after + summed(of_outputs)
    return before, after, -largest(zero - shortest), largest(longest)


@step
def _edges_of(is_edge: np.ndarray, node: int, first: int) -> int:
    """A node's edges to eight consecutive ones, as bits."""
    if first + WIDTH <= len(is_edge):
        return int(true_bits(is_edge[node], first))
    bits = 0
    for other in range(first, len(is_edge)):
        bits |= is_edge[node, other] << (other - first)
    return bits
