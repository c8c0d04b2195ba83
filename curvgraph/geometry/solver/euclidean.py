"""Euclidean distances between all pairs of points, in tiles of eight points by eight.

They are computed from the points' differences, since a Gram matrix would blur the small distances.
BLAS is not used either, since its threads would run beside the solver's and change the rounding.
"""

import numpy as np

from curvgraph.geometry.solver.jit import helper, routine, step
from curvgraph.geometry.solver.simd import WIDTH, add_product, load, padded, root, splat, store


@helper
def in_tiles(points: np.ndarray) -> np.ndarray:
    """Rearrange (n, d) as (n / 8, d, 8), so that a vector holds one coordinate of eight points."""
    n, dimensions = points.shape
    tiles = np.zeros((padded(n) // WIDTH, dimensions, WIDTH), points.dtype)
    for point in range(np.uint64(n)):
        for k in range(np.uint64(dimensions)):
            tiles[point // np.uint64(WIDTH), k, point % np.uint64(WIDTH)] = points[point, k]
    return tiles


@step
def between_tiles(tiles: np.ndarray, first: int, second: int, distances: np.ndarray) -> None:
    """Fill `distances` (8, 8) with those from the points of one tile to the points of another."""
    first_tile, second_tile = tiles[first], tiles[second]
    for lane in (0, 4):  # Four sums at a time fill the registers.
        sum_a = sum_b = sum_c = sum_d = splat(tiles.dtype.type(0))
        for k in range(len(first_tile)):
            second_coordinates, first_coordinates = (
                load(second_tile, k * WIDTH),
                first_tile[np.uint64(k)],
            )
            to_a, to_b = (
                second_coordinates - splat(first_coordinates[lane]),
                second_coordinates - splat(first_coordinates[lane + 1]),
            )
            to_c, to_d = (
                second_coordinates - splat(first_coordinates[lane + 2]),
                second_coordinates - splat(first_coordinates[lane + 3]),
            )
            sum_a, sum_b = add_product(sum_a, to_a, to_a), add_product(sum_b, to_b, to_b)
            sum_c, sum_d = add_product(sum_c, to_c, to_c), add_product(sum_d, to_d, to_d)
        for k, squares in enumerate((sum_a, sum_b, sum_c, sum_d)):
            store(distances, (lane + k) * WIDTH, root(squares))


def distances_of(points: np.ndarray) -> np.ndarray:
    distances = np.empty((len(points), len(points)))
    _fill_distances(np.ascontiguousarray(points, np.float64), distances)
    return distances


@routine
def _fill_distances(points: np.ndarray, distances: np.ndarray) -> None:
    n, tiles, tile_distances = len(points), in_tiles(points), np.empty((WIDTH, WIDTH))
    for first in range(0, n, WIDTH):
        for second in range(0, first + 1, WIDTH):
            between_tiles(tiles, first // WIDTH, second // WIDTH, tile_distances)
            for i in range(first, min(first + WIDTH, n)):
                for j in range(second, min(second + WIDTH, n)):
                    distances[i, j] = distances[j, i] = tile_distances[i - first, j - second]
