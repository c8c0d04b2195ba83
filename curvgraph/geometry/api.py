"""`ollivier_ricci`: the curvature of attention maps that are given as arrays or tensors."""

import math
from typing import Any

import numpy as np

from curvgraph.geometry.batches import Maps
from curvgraph.geometry.checks import as_maps, as_values, is_tensor, node_mask
from curvgraph.geometry.spec import DEFAULT_SPEC, EdgeChoice, GraphSpec, read_edges
from curvgraph.options.declaring import checked
from curvgraph.parallel import thread_count


def ollivier_ricci(
    attention: Any,
    spec: GraphSpec = DEFAULT_SPEC,
    *,
    edges: EdgeChoice = "all",
    seed: int = 0,
    threads: int | None = None,
    special: Any = None,
    values: Any = None,
) -> Any:
    """Return the exact curvature of the edges of one or many attention maps.

    Args:
        attention: An array or tensor of shape (..., n, n), without padding.
        spec: How a map becomes a graph.
        edges: `"all"`, `"geodesic"`, how many to draw uniformly from each map, or `"auto"` for a
            few that are spread over the range of curvatures.
        seed: Seeds that draw, together with the map's index.
        threads: How many cores to use. By default, all.
        special: For `drop_special`, a mask of shape (..., n) that is true for special tokens.
        values: For `length="values"`, the value vectors, of shape (..., n, d).

    Returns:
        The same kind and shape in float64: symmetric, and NaN where no edge was computed.
        A tensor stays on its device and carries gradients, also to the values.

    Example:
        >>> causal = np.tri(3) / [[1], [2], [3]]
        >>> print(cg.ollivier_ricci(causal)[0, 2].round(3))
        0.444
    """
    edges = read_edges("edges", edges)
    seed = checked("seed", seed, int, low=0)
    maps = as_maps(attention)
    is_node = node_mask(maps.shape, spec, special)
    threads = thread_count(threads)
    points = as_values(values, maps.shape, spec)

    map_count, n = math.prod(maps.shape[:-2]), maps.shape[-1]
    if points is not None:
        points = points.reshape(map_count, n, points.shape[-1])
    batch = Maps(
        maps.reshape(map_count, n, n), is_node.reshape(map_count, n), points, spec, threads
    )
    keys = [(seed, map_index) for map_index in range(map_count)]
    places, solved = batch.curvatures(keys, edges)

    if is_tensor(attention) or is_tensor(values):
        from curvgraph.geometry.gradients import attach_gradient

        per_edge: Any = attach_gradient(attention, values, batch, places, solved)
        curvature = per_edge.new_full(batch.attention.shape, np.nan)
    else:
        per_edge = solved
        curvature = np.full(batch.attention.shape, np.nan)
    map_indices, first, second = places.T
    curvature[map_indices, first, second] = curvature[map_indices, second, first] = per_edge
    return curvature.reshape(maps.shape)
