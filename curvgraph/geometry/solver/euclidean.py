"""Euclidean distances between points, in tiles of eight points by sixteen.

BLAS is not used, since its threads would run beside the solver's and change the rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from curvgraph.geometry.solver.jit import brief_routine, helper, routine, step
from curvgraph.geometry.solver.simd import (
    WIDTH,
    add_product,
    below,
    load,
    padded,
    root,
    splat,
    store,
)

TWO_TILES = 2 * WIDTH
# Dot products blur a squared distance that is under this share of its ends' squared norms.
_BLURRED = 1e-4


class CentredPoints(NamedTuple):
    """Points less their mean, which keeps their dot products small."""

    tiles: np.ndarray
    squared_norms: np.ndarray


@helper
def in_tiles(points: np.ndarray) -> np.ndarray:
    """Rearrange (n, d) as (n / 8, d, 8), so that a vector holds one coordinate of eight points."""
    n, dimensions = points.shape
    tiles = np.zeros((padded(n, TWO_TILES) // WIDTH, dimensions, WIDTH), points.dtype)
    for point in range(np.uint64(n)):
        for k in range(np.uint64(dimensions)):
            tiles[point // np.uint64(WIDTH), k, point % np.uint64(WIDTH)] = points[point, k]
    return tiles


@brief_routine
def centred(points: np.ndarray) -> CentredPoints:
    n, dimensions = points.shape
    tiles, mean = in_tiles(points), np.zeros(dimensions, points.dtype)
    for point in range(n):
        for k in range(np.uint64(dimensions)):
            mean[k] += points[point, k]
    squared_norms = np.empty(len(tiles) * WIDTH, points.dtype)
    for number, tile in enumerate(tiles):
        squares = splat(points.dtype.type(0))
        for k in range(dimensions):
            coordinates = load(tile, k * WIDTH) - splat(points.dtype.type(mean[k] / n))
            store(tile, k * WIDTH, coordinates)
            squares = add_product(squares, coordinates, coordinates)
        store(squared_norms, number * WIDTH, squares)
    return CentredPoints(tiles, squared_norms)


@step
def between_tiles(tile: np.ndarray, tiles: np.ndarray, first: int, distances: np.ndarray) -> None:
    """Fill `distances` (8, 16) with those from one tile to the sixteen points from `first` on."""
    for lane in range(0, WIDTH, 4):
        low, high = four_by_sixteen(
            _four_points(tile, lane), tiles, first, as_squared_distances=True
        )
        for k in range(4):
            store(distances, (lane + k) * TWO_TILES, root(low[k]))
            store(distances, (lane + k) * TWO_TILES + WIDTH, root(high[k]))


@step
def between_by_products(points: CentredPoints, row: int, first: int, distances: np.ndarray) -> None:
    """Do what `between_tiles` does for the tile of point `row`, in half the time.

    The distances come from dot products, unless that would blur one of them.
    """
    tiles, squared_norms = points
    tile, float_type = tiles[row // WIDTH], tiles.dtype.type
    # A point's distance from itself is always blurred.
    is_blurred = first <= row < first + TWO_TILES
    if not is_blurred:
        blurred_lanes = 0
        for lane in range(0, WIDTH, 4):
            products = four_by_sixteen(
                _four_points(tile, lane), tiles, first, as_squared_distances=False
            )
            for k in range(4):
                row_norm = splat(squared_norms[np.uint64(row + lane + k)])
                for half in range(2):
                    norms = row_norm + load(squared_norms, first + half * WIDTH)
                    squares = norms - (products[half][k] + products[half][k])
                    blurred_lanes |= below(squares, norms * splat(float_type(_BLURRED)))
                    store(distances, (lane + k) * TWO_TILES + half * WIDTH, root(squares))
        is_blurred = blurred_lanes != 0
    if is_blurred:
        between_tiles(tile, tiles, first, distances)


@step
def _four_points(tile: np.ndarray, lane: int) -> Any:
    return tile[:, lane], tile[:, lane + 1], tile[:, lane + 2], tile[:, lane + 3]


@step
def four_by_sixteen(points: Any, tiles: np.ndarray, first: int, as_squared_distances: bool) -> Any:
    """Return the dot products, or the squared distances, of four points with sixteen others.

    The others are those of `tiles` from `first` on. Each of their two tiles gives four vectors, and
    these eight sums fill the registers.
    """
    low_tile, high_tile = tiles[first // WIDTH], tiles[first // WIDTH + 1]
    zero = splat(tiles.dtype.type(0))
    low = high = zero, zero, zero, zero
    a, b, c, d = points
    for k in range(np.uint64(len(low_tile))):
        coordinates, offset = (
            (splat(a[k]), splat(b[k]), splat(c[k]), splat(d[k])),
            np.int64(k) * WIDTH,
        )
        low = _add_terms(low, coordinates, load(low_tile, offset), as_squared_distances)
        high = _add_terms(high, coordinates, load(high_tile, offset), as_squared_distances)
    return low, high


@step
def _add_terms(sums: Any, coordinates: Any, others: Any, as_squared_distances: bool) -> Any:
    return (
        _add_term(sums[0], coordinates[0], others, as_squared_distances),
        _add_term(sums[1], coordinates[1], others, as_squared_distances),
        _add_term(sums[2], coordinates[2], others, as_squared_distances),
        _add_term(sums[3], coordinates[3], others, as_squared_distances),
    )


@step
def _add_term(total: Any, coordinate: Any, others: Any, as_squared_distances: bool) -> Any:
    if as_squared_distances:
        return add_product(total, others - coordinate, others - coordinate)
    return add_product(total, coordinate, others)


def distances_between(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the distances (points, others) in float64."""
    distances = np.empty((len(points), len(others)))
    _fill_distances(
        np.ascontiguousarray(points, float), np.ascontiguousarray(others, float), distances
    )
    return distances


@routine
def _fill_distances(points: np.ndarray, others: np.ndarray, distances: np.ndarray) -> None:
    tiles, other_tiles = in_tiles(points), in_tiles(others)
    tile_distances = np.empty((WIDTH, TWO_TILES))
    for row in range(0, len(points), WIDTH):
        for first in range(0, len(others), TWO_TILES):
            between_tiles(tiles[row // WIDTH], other_tiles, first, tile_distances)
            for i in range(row, min(row + WIDTH, len(points))):
                for j in range(first, min(first + TWO_TILES, len(others))):
                    distances[i, j] = tile_distances[i - row, j - first]
