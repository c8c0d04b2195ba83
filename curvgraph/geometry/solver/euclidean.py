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
    low_tile, high_tile = tiles[first // WIDTH], tiles[first // WIDTH + 1]
    zero = splat(tiles.dtype.type(0))
    for lane in range(0, WIDTH, 4):  # Eight sums at a time fill the registers.
        low = high = zero, zero, zero, zero
        for k in range(len(tile)):
            coordinates = _four_coordinates(tile, k, lane)
            low = _add_squared_differences(low, coordinates, load(low_tile, k * WIDTH))
            high = _add_squared_differences(high, coordinates, load(high_tile, k * WIDTH))
        for k in range(4):
            store(distances, (lane + k) * TWO_TILES, root(low[k]))
            store(distances, (lane + k) * TWO_TILES + WIDTH, root(high[k]))


@step
def between_by_products(points: CentredPoints, row: int, first: int, distances: np.ndarray) -> None:
    """Do what `between_tiles` does for the tile of point `row`, in half the time.

    The distances come from dot products, unless that would blur one of them.
    """
    tiles, squared_norms = points
    tile, low_tile, high_tile = (
        tiles[row // WIDTH],
        tiles[first // WIDTH],
        tiles[first // WIDTH + 1],
    )
    float_type = tiles.dtype.type
    zero, blurred_lanes = splat(float_type(0)), int(first <= row < first + TWO_TILES)
    for lane in range(0, 0 if blurred_lanes else WIDTH, 4):
        low = high = zero, zero, zero, zero
        for k in range(len(tile)):
            coordinates = _four_coordinates(tile, k, lane)
            low = add_products(low, coordinates, load(low_tile, k * WIDTH))
            high = add_products(high, coordinates, load(high_tile, k * WIDTH))
        for k in range(4):
            row_norm = splat(squared_norms[np.uint64(row + lane + k)])
            for offset, products in ((0, low[k]), (WIDTH + 0, high[k])):
                norms = row_norm + load(squared_norms, first + offset)
                squares = norms - (products + products)
                blurred_lanes |= below(squares, norms * splat(float_type(_BLURRED)))
                store(distances, (lane + k) * TWO_TILES + offset, root(squares))
    if blurred_lanes:
        between_tiles(tile, tiles, first, distances)


@step
def _four_coordinates(tile: np.ndarray, k: int, lane: int) -> Any:
    """Return coordinate k of four points of a tile, each in all lanes."""
    four = tile[np.uint64(k)][np.uint64(lane) :]
    return splat(four[0]), splat(four[1]), splat(four[2]), splat(four[3])


@step
def _add_squared_differences(sums: Any, coordinates: Any, others: Any) -> Any:
    to_a, to_b = others - coordinates[0], others - coordinates[1]
    to_c, to_d = others - coordinates[2], others - coordinates[3]
    return (
        add_product(sums[0], to_a, to_a),
        add_product(sums[1], to_b, to_b),
        add_product(sums[2], to_c, to_c),
        add_product(sums[3], to_d, to_d),
    )


@step
def add_products(sums: Any, coordinates: Any, others: Any) -> Any:
    """Add to each of four sums the product of `others` and one of four `coordinates`."""
    return (
        add_product(sums[0], coordinates[0], others),
        add_product(sums[1], coordinates[1], others),
        add_product(sums[2], coordinates[2], others),
        add_product(sums[3], coordinates[3], others),
    )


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
