"""Euclidean distances between all pairs of points, eight by eight.

They come from the differences, since a Gram matrix would blur the small ones. Nor is BLAS used,
whose threads would run beside the solver's and change the rounding.
"""

import numpy as np

from curvgraph.geometry.solver.jit import helper, routine, step
from curvgraph.geometry.solver.simd import WIDTH, add_product, load, padded, root, splat, store


@helper
def in_tiles(points: np.ndarray) -> np.ndarray:
    """Rearrange (n, d) as (n / 8, d, 8), so that a vector holds one coordinate of eight points."""
    n, size = points.shape
    tiles = np.zeros((padded(n) // WIDTH, size, WIDTH), points.dtype)
    for point in range(np.uint64(n)):
        for k in range(np.uint64(size)):
            tiles[point // np.uint64(WIDTH), k, point % np.uint64(WIDTH)] = points[point, k]
    return tiles


@step
def between_tiles(tiles: np.ndarray, first: int, second: int, found: np.ndarray) -> None:
    """Fill `found` (8, 8) with the distances from the points of one tile to those of another."""
    own, other = tiles[first], tiles[second]
    for lane in (0, 4):  # Four sums at a time fill the registers.
        a = b = c = d = splat(tiles.dtype.type(0))
        for k in range(len(own)):
            theirs, ours = load(other, k * WIDTH), own[np.uint64(k)]
            to_a, to_b = theirs - splat(ours[lane]), theirs - splat(ours[lane + 1])
            to_c, to_d = theirs - splat(ours[lane + 2]), theirs - splat(ours[lane + 3])
            a, b = add_product(a, to_a, to_a), add_product(b, to_b, to_b)
            c, d = add_product(c, to_c, to_c), add_product(d, to_d, to_d)
        for k, squares in enumerate((a, b, c, d)):
            store(found, (lane + k) * WIDTH, root(squares))


def distances_of(points: np.ndarray) -> np.ndarray:
    distances = np.empty((len(points), len(points)))
    _fill(np.ascontiguousarray(points, np.float64), distances)
    return distances


@routine
def _fill(points: np.ndarray, distances: np.ndarray) -> None:
    n, tiles, found = len(points), in_tiles(points), np.empty((WIDTH, WIDTH))
    for first in range(0, n, WIDTH):
        for second in range(0, first + 1, WIDTH):
            between_tiles(tiles, first // WIDTH, second // WIDTH, found)
            for i in range(first, min(first + WIDTH, n)):
                for j in range(second, min(second + WIDTH, n)):
                    distances[i, j] = distances[j, i] = found[i - first, j - second]
