"""The real GraphRicciCurvature package on raw directed attention, to compare with other work."""

import threading
import warnings
from typing import Any

import networkx as nx
import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.curvature import EdgeCurvatures
from curvgraph.geometry.sampling import EdgeChoice, choose_pairs

# The package keeps the current graph in module-level variables.
_ONE_AT_A_TIME = threading.Lock()
# It prices a missing path at the largest float, and returns what comes of that.
_UNREACHABLE = 1e30


def require_grc() -> Any:
    try:
        from GraphRicciCurvature.OllivierRicci import OllivierRicci
    except ImportError as error:
        raise CurvgraphError(
            "--graph grc needs the GraphRicciCurvature package: in the curvgraph checkout, run "
            "pip install '.[grc]' (Python 3.11 or 3.12)."
        ) from error
    return OllivierRicci


def grc_curvature(
    rows: np.ndarray, edges: EdgeChoice, key: tuple[int, ...], processes: int
) -> EdgeCurvatures:
    """The curvature of the directed edges query -> key, with attention as their length."""
    solver = require_grc()
    is_edge = (rows > 0) & ~np.eye(len(rows), dtype=bool)
    pairs = choose_pairs(is_edge, edges, key)
    wanted = [(i, j) for i, j in pairs.tolist()]
    found = {}
    if wanted:  # To the package, an empty list means every edge.
        graph = nx.from_numpy_array(rows * is_edge, create_using=nx.DiGraph)
        with _ONE_AT_A_TIME, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ricci = solver(graph, alpha=0.5, method="OTD", proc=processes)
            found = ricci.compute_ricci_curvature_edges(wanted)
    curvature = np.array([found[pair] for pair in wanted], dtype=float)
    if not (np.abs(curvature) < _UNREACHABLE).all():
        raise CurvgraphError(
            "GraphRicciCurvature is undefined here, because attention of exactly 0 leaves some "
            "tokens without a directed path: use the default --graph attention."
        )
    return EdgeCurvatures(pairs, curvature, rows[pairs[:, 0], pairs[:, 1]])
