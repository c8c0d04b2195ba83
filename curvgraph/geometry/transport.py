"""Exact W1 distances between the measures of a graph's nodes."""

import warnings
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from curvgraph.errors import CurvgraphError
from curvgraph.geometry import simplex
from curvgraph.geometry.parallel import map_threads
from curvgraph.geometry.simplex import INDEX, Edges, Solutions, SparseRows

# Past this ratio of lengths, float64 potentials no longer resolve the short edges.
MAX_LENGTH_RATIO = 1e12
PIVOTS_PER_NODE = 200
_PAIRS_PER_TASK = 256
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def sparse_rows(values: np.ndarray, present: np.ndarray) -> SparseRows:
    starts = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
    return SparseRows(starts.astype(INDEX), np.nonzero(present)[1].astype(INDEX), values[present])


@dataclass(frozen=True)
class Network:
    """A graph to move mass over. Edges that lie on no shortest path may be left out."""

    adjacency: SparseRows
    edges: Edges

    @classmethod
    def from_adjacency(cls, adjacency: SparseRows) -> "Network":
        starts, heads, lengths = adjacency
        if len(lengths) and lengths.max() > MAX_LENGTH_RATIO * lengths.min():
            raise CurvgraphError(
                f"Edge lengths from {lengths.min():.3g} to {lengths.max():.3g} are too far apart "
                "for an exact result: drop the longest edges (for attention, raise min_weight "
                "to 1e-12 or more)."
            )
        tails = np.repeat(np.arange(len(starts) - 1, dtype=INDEX), np.diff(starts))
        once = np.flatnonzero(tails < heads)
        # Shuffled, so that each pricing block holds edges from all over the graph.
        once = once[np.argsort(np.arange(len(once)) * _GOLDEN_RATIO % 1)]
        return cls(adjacency, Edges(tails[once], heads[once], lengths[once]))

    def __len__(self) -> int:
        return len(self.adjacency.starts) - 1


def solve(
    network: Network,
    measures: SparseRows,
    pairs: np.ndarray,
    *,
    threads: int = 1,
    plans: bool = False,
) -> Solutions:
    """Move the measure of each pair's first node to that of its second, which it must reach.

    Neighbouring pairs with the same first node are warm-started. With `plans`, a row of the
    result also holds the optimal potential of each node, and the optimal flow as a tree: the mass
    that each node sends to its parent, which is -1 for the root and for other components.
    """
    n, count = len(network), len(pairs)
    shape = (count if plans else 0, n)
    solutions = Solutions(
        np.empty(count), np.empty(count), np.zeros(shape), np.full(shape, -1), np.zeros(shape)
    )
    pairs = np.ascontiguousarray(pairs, INDEX)

    def run(task: slice) -> None:
        part = Solutions(*(array[task] for array in solutions))
        simplex.solve_pairs(
            network.adjacency,
            network.edges,
            measures,
            pairs[task],
            *simplex.workspace(n),
            part,
            PIVOTS_PER_NODE * n,
        )

    map_threads(run, _split_between_sources(pairs[:, 0]), threads)
    for row in np.flatnonzero(np.isnan(solutions.cost)):
        if plans:
            raise _unfinished(*pairs[row])
        solutions.cost[row] = _solve_with_pot(network, measures, *pairs[row])
    return solutions


def similar_order(measures: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Rank the nodes along a greedy tour of their measures, so that warm starts are close."""
    nearest = lengths.min(axis=1)
    points = np.sqrt(measures * np.where(nearest < np.inf, nearest, 0.0))
    gaps = cdist(points, points, "sqeuclidean")
    rank, node = np.zeros(len(measures), int), 0
    for step in range(1, len(measures)):
        gaps[:, node] = np.inf
        node = int(gaps[node].argmin())
        rank[node] = step
    return rank


def _split_between_sources(sources: np.ndarray) -> list[slice]:
    """No warm start crosses these cuts, so the number of threads cannot change a single bit."""
    if len(sources) <= _PAIRS_PER_TASK:
        return [slice(None)] if len(sources) else []
    changes = np.flatnonzero(sources[1:] != sources[:-1]) + 1
    cuts = changes[np.diff(changes // _PAIRS_PER_TASK, prepend=0) > 0]
    return [slice(start, stop) for start, stop in pairwise([0, *cuts, len(sources)])]


def _solve_with_pot(network: Network, measures: SparseRows, source: int, target: int) -> float:
    import ot  # Slow to import, and almost never needed.

    starts, columns, lengths = network.adjacency
    graph = csr_array((lengths, columns.astype(np.int32), starts.astype(np.int32)))
    supply, demand = (slice(*measures.starts[node : node + 2]) for node in (source, target))
    costs = dijkstra(graph, indices=measures.columns[supply])[:, measures.columns[demand]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cost, log = ot.emd2(
            measures.values[supply], measures.values[demand], costs, numItermax=10**8, log=True
        )
    if log["warning"] is not None:
        raise _unfinished(source, target)
    return float(cost)


def _unfinished(source: int, target: int) -> CurvgraphError:
    return CurvgraphError(
        f"The transport between nodes {source} and {target} did not converge: "
        "raise min_weight, and please report the map as a bug."
    )
