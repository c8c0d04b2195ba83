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


class ContractionSums:
    """The contraction of one long map, which is added tile by tile."""

    def __init__(self, values: np.ndarray, outputs: np.ndarray) -> None:
        self._tiles = _tiles_of(values), _tiles_of(outputs)
        self._cutoff = _CLOSEST * _nearly_largest_distance(values)
        self._before = 0.0
        self._after = 0.0

    def add(self, is_edge: np.ndarray) -> None:
        """Add the edges from a tile's tokens, which are the last ones of the mask's columns."""
        before, after = _sum_tile(*self._tiles, is_edge, self._cutoff)
        self._before += before
        self._after += after

    def contraction(self) -> float:
        return 1 - self._after / self._before if self._before else np.nan


def _nearly_largest_distance(points: np.ndarray) -> float:
    """Walk twice to the furthest point. The last step is at least half the largest distance."""
    furthest = np.linalg.norm(points - points[0], axis=1).argmax()
    return float(np.linalg.norm(points - points[furthest], axis=1).max())


@routine
def _tiles_of(points: np.ndarray) -> np.ndarray:
    return in_tiles(points)


@routine
def _sum_tile(
    values: np.ndarray, outputs: np.ndarray, is_edge: np.ndarray, cutoff: float
) -> tuple[float, float]:
    scratch = np.empty((2, WIDTH, WIDTH), values.dtype)
    before, after, _, _ = _sum_lengths(values, outputs, is_edge, scratch, cutoff)
    return before, after


@step
def _sum_lengths(
    values: np.ndarray, outputs: np.ndarray, is_edge: np.ndarray, scratch: np.ndarray, cutoff: float
) -> tuple[float, float, float, float]:
    """Sum the distances between values and between outputs, over the edges longer than `cutoff`.

    Also return the shortest of those edges, and the longest distance between any two values.
    The rows of `is_edge` are those of the last tokens of its columns. `scratch` has room for the
    distances between two tiles of values, and two tiles of outputs.
    """
    n, float_type, before, after = is_edge.shape[1], values.dtype.type, 0.0, 0.0
    first_row = n - len(is_edge)
    longest = zero = splat(float_type(0))
    shortest = infinite = splat(float_type(np.inf))
    for first in range(first_row, n, WIDTH):
        for second in range(0, first + 1, WIDTH):
            any_edges = 0
            for i in range(first, min(first + WIDTH, n)):
                any_edges |= _edge_bits(is_edge[i - first_row], second)
            if cutoff and not any_edges:  # With a cutoff, the longest distance is known already.
                continue
            between_tiles(values, first // WIDTH, second // WIDTH, scratch[0])
            between_tiles(outputs, first // WIDTH, second // WIDTH, scratch[1])
            value_sums = output_sums = zero
            for i in range(first, min(first + WIDTH, n)):
                earlier = (1 << min(WIDTH, i - second)) - 1  # a bit for each token before i
                lengths = where(earlier, load(scratch[0], (i - first) * WIDTH), zero)
                counted = below(splat(float_type(cutoff)), lengths)
                counted &= _edge_bits(is_edge[i - first_row], second)
                value_sums = value_sums + where(counted, lengths, zero)
                output_sums = output_sums + where(
                    counted, load(scratch[1], (i - first) * WIDTH), zero
                )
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
