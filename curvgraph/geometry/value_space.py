"""A head's value vectors as a metric space, and how far its attention pulls them together."""

import numpy as np

from curvgraph.geometry.solver.euclidean import (
    TWO_TILES,
    CentredPoints,
    between_by_products,
    centred,
)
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


def are_apart(distances: np.ndarray, largest_distance: float) -> np.ndarray:
    """Return a mask of the pairs whose values are far enough apart to have an edge."""
    return distances > _CLOSEST * largest_distance


def contraction(values: np.ndarray, outputs: np.ndarray, is_edge: np.ndarray) -> float:
    """Return 1 - Σ‖oᵢ - oⱼ‖ / Σ‖vᵢ - vⱼ‖ over the edges whose ends are apart, or NaN for none."""
    points = centred(values), centred(outputs)
    before, after, shortest, longest = _sum_lengths(*points, is_edge, 0.0)
    if before and shortest <= _CLOSEST * longest:  # Some edges are too short to count.
        before, after, _, _ = _sum_lengths(*points, is_edge, _CLOSEST * longest)
    return 1 - after / before if before else np.nan


class ContractionSums:
    """The contraction of one long map, which is added tile by tile."""

    def __init__(self, values: np.ndarray, outputs: np.ndarray) -> None:
        self._points = centred(values), centred(outputs)
        self._cutoff = _CLOSEST * _nearly_largest_distance(values)
        self._before = 0.0
        self._after = 0.0

    def add(self, is_edge: np.ndarray) -> None:
        """Add the edges from a tile's tokens, which are the last ones of the mask's columns."""
        before, after, _, _ = _sum_lengths(*self._points, is_edge, self._cutoff)
        self._before += before
        self._after += after

    def contraction(self) -> float:
        return 1 - self._after / self._before if self._before else np.nan


def _nearly_largest_distance(points: np.ndarray) -> float:
    """Walk twice to the furthest point. The last step is at least half the largest distance."""
    furthest = np.linalg.norm(points - points[0], axis=1).argmax()
    return float(np.linalg.norm(points - points[furthest], axis=1).max())


@routine
def _sum_lengths(
    values: CentredPoints, outputs: CentredPoints, is_edge: np.ndarray, cutoff: float
) -> tuple[float, float, float, float]:
    """Sum the distances between values and between outputs, over the edges longer than `cutoff`.

    Also return the shortest of those edges and, if the cutoff is 0, the longest distance between
    any two values. The rows of `is_edge` are those of the last tokens of its columns.
    """
    n, float_type, before, after = is_edge.shape[1], values.tiles.dtype.type, 0.0, 0.0
    first_row = n - len(is_edge)
    value_lengths, output_lengths = np.empty((2, WIDTH, TWO_TILES), values.tiles.dtype)
    edge_bits = np.zeros(WIDTH, np.int64)
    longest = zero = splat(float_type(0))
    shortest = infinite = splat(float_type(np.inf))
    for strip in range(first_row, n, WIDTH):
        stop = min(strip + WIDTH, n)
        for first in range(0, strip + 1, TWO_TILES):
            any_edges = 0
            for i in range(strip, stop):
                row = is_edge[i - first_row]
                bits = _edge_bits(row, first) | _edge_bits(row, first + WIDTH) << WIDTH
                edge_bits[i - strip] = bits
                any_edges |= bits
            if cutoff and not any_edges:
                continue
            between_by_products(values, strip, first, value_lengths)
            between_by_products(outputs, strip, first, output_lengths)
            value_sums = output_sums = zero
            for i in range(strip, stop):
                earlier = (1 << min(TWO_TILES, i - first)) - 1  # a bit for each token before i
                for half in range(0, TWO_TILES, WIDTH):
                    place = (i - strip) * TWO_TILES + half
                    lengths = load(value_lengths, place)
                    if first + TWO_TILES > i:
                        lengths = where(earlier >> half, lengths, zero)
                    counted = below(splat(float_type(cutoff)), lengths)
                    counted &= edge_bits[i - strip] >> half
                    value_sums = value_sums + where(counted, lengths, zero)
                    output_sums = output_sums + where(counted, load(output_lengths, place), zero)
                    shortest = smaller(where(counted, lengths, infinite), shortest)
                    longest = larger(lengths, longest)
            before, after = before + summed(value_sums), after + summed(output_sums)
    return before, after, -largest(zero - shortest), largest(longest)


@step
def _edge_bits(is_neighbour: np.ndarray, first: int) -> int:
    """Return a bit for each of the eight nodes from `first` on: whether it is a neighbour."""
    if first + WIDTH <= len(is_neighbour):
        return int(true_bits(is_neighbour, first))
    bits = 0
    for other in range(first, len(is_neighbour)):
        bits |= is_neighbour[other] << (other - first)
    return bits
