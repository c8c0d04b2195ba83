"""A head's value vectors as a metric space, and how far its attention pulls them together."""

import numpy as np

from curvgraph.geometry.sampling import edges_between
from curvgraph.geometry.solver.jit import kernel
from curvgraph.geometry.solver.network import in_lanes
from curvgraph.geometry.solver.ordering import squared_distances
from curvgraph.geometry.solver.simd import WIDTH, load, splat, store
from curvgraph.geometry.spec import DEFAULT_SPEC

# Two tokens that are closer than this share of the largest distance have no edge.
_CLOSEST = 1e-5


def distances_of(points: np.ndarray) -> np.ndarray:
    """Euclidean distances from the differences, since a Gram matrix would blur the small ones."""
    squares = np.zeros((len(points), len(points)))
    squared_distances(in_lanes(points), squares)
    return np.sqrt(squares, out=squares)


def are_apart(distances: np.ndarray) -> np.ndarray:
    return np.asarray(distances > _CLOSEST * distances.max(initial=0))


def contraction(rows: np.ndarray, values: np.ndarray, ends: np.ndarray) -> float:
    """1 - Σ‖oᵢ - oⱼ‖ / Σ‖vᵢ - vⱼ‖ over the edges between the `ends`, where o = Av. NaN if none."""
    before = distances_of(values)
    is_edge = are_apart(before) & (rows + rows.T > 2 * DEFAULT_SPEC.min_weight)
    is_edge = edges_between(is_edge, ends)
    if not is_edge.any():
        return np.nan
    points = in_lanes(values)
    _average(np.ascontiguousarray(rows), points, outputs := np.zeros_like(points))
    return float(1 - (distances_of(outputs) * is_edge).sum() / (before * is_edge).sum())


@kernel
def _average(rows: np.ndarray, points: np.ndarray, outputs: np.ndarray) -> None:
    """The product of rows and points. BLAS would start threads beside the solver's."""
    width = points.shape[1]
    for query in range(len(rows)):
        for key in range(len(points)):
            weight = rows[query, key]
            if weight:
                for k in range(0, width, WIDTH):
                    added = splat(weight) * load(points, key * width + k)
                    store(outputs, query * width + k, load(outputs, query * width + k) + added)
