"""The real GraphRicciCurvature package on raw directed attention, to compare with other work."""

import threading
import warnings
from typing import Any

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError, import_extra
from curvgraph.geometry.curvature import EdgeCurvatures
from curvgraph.geometry.sampling import choose_pairs
from curvgraph.geometry.spec import EdgeChoice

# The package keeps the current graph in module-level variables.
_ONE_AT_A_TIME = threading.Lock()
# The package gives a missing path the largest float as its length, which gives a huge curvature.
_UNREACHABLE = 1e30


def require_grc() -> Any:
    """Import the package's `OllivierRicci` class, or say how to install it."""
    module = "GraphRicciCurvature.OllivierRicci"
    return import_extra(module, "--graph grc", "grc", " on Python 3.11 or 3.12").OllivierRicci


def grc_curvature(
    rows: np.ndarray, edges: EdgeChoice, key: tuple[int, ...], processes: int, ends: np.ndarray
) -> EdgeCurvatures:
    """Compute the curvature of the directed edges query -> key, with attention as their length.

    `ends` holds masks (2, n) of the queries and the keys to take.
    """
    solver = require_grc()
    is_edge = (rows > 0) & ~np.eye(len(rows), dtype=bool)
    pairs = choose_pairs(is_edge & np.outer(*ends), edges, key, is_directed=True)
    wanted = [(i, j) for i, j in pairs.tolist()]
    curvature_by_pair = {}
    if wanted:  # To the package, an empty list means every edge.
        graph = nx.from_numpy_array(rows * is_edge, create_using=nx.DiGraph)
        with _ONE_AT_A_TIME, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ricci = solver(graph, alpha=0.5, method="OTD", proc=processes)
            curvature_by_pair = ricci.compute_ricci_curvature_edges(wanted)
    curvature = np.array([curvature_by_pair[pair] for pair in wanted], dtype=float)
    if not (np.abs(curvature) < _UNREACHABLE).all():
        raise CurvgraphError(
            "GraphRicciCurvature is undefined here, because attention of exactly 0 leaves some "
            "tokens without a directed path: use the default --graph attention."
        )
    return EdgeCurvatures(pairs, curvature, weight=rows[*pairs.T], length=rows[*pairs.T])
