"""Shortest paths on a dense graph."""

import numpy as np

from curvgraph.geometry.jit import kernel

# A path that ties with an edge may come out shorter by a rounding error.
_TIE = 1e-13


@kernel
def _relax(row: np.ndarray, to_via: float, from_via: np.ndarray) -> None:
    for column in range(len(row)):
        through = to_via + from_via[column]
        row[column] = through if through < row[column] else row[column]


@kernel
def _floyd_warshall(distances: np.ndarray) -> None:
    for via in range(len(distances)):
        for node in range(len(distances)):
            if node != via and distances[node, via] < np.inf:
                _relax(distances[node], distances[node, via], distances[via])


def shortest_distances(lengths: np.ndarray) -> np.ndarray:
    distances = np.array(lengths, order="C")
    np.fill_diagonal(distances, 0.0)
    _floyd_warshall(distances)
    return distances


def geodesic_edges(lengths: np.ndarray) -> np.ndarray:
    """Mark the edges that are themselves a shortest path between their ends."""
    geodesic: np.ndarray = (lengths < np.inf) & (
        lengths * (1 - _TIE) <= shortest_distances(lengths)
    )
    return geodesic
