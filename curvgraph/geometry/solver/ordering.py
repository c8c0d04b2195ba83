"""Ordering the pairs so that each problem can be warm-started, and splitting them into tasks."""

from itertools import pairwise

import numpy as np

from curvgraph.geometry.solver.euclidean import distances_between
from curvgraph.geometry.solver.jit import kernel

PAIRS_PER_TASK = 4096


def measure_distances(measures: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Return Hellinger distances, with each node weighted by its distance to the nearest other."""
    roots = np.sqrt(measures * nearest)
    return distances_between(roots, roots)


def order_along_tour(pairs: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orient and order the pairs along a greedy nearest-neighbour tour of the measures.

    `gaps` holds the distances between the measures. Returns the oriented pairs, and the order in
    which to solve them.
    """
    rank = np.zeros(len(gaps), np.int64)
    _rank_along_tour(gaps, rank)
    ranks = rank[pairs]
    first, second = np.minimum(*ranks.T), np.maximum(*ranks.T)
    slots = np.full(gaps.size, -1)
    slots[first * len(gaps) + second] = np.arange(len(pairs))
    return np.argsort(rank)[np.column_stack([first, second])], slots[slots >= 0]


@kernel
def _rank_along_tour(gaps: np.ndarray, rank: np.ndarray) -> None:
    """Fill in each node's rank on a tour that always goes on to the nearest unvisited node."""
    node = 0
    for position in range(1, len(gaps)):
        nearest = 0
        for other in range(1, len(gaps)):
            if not rank[other] and (not nearest or gaps[node, other] < gaps[node, nearest]):
                nearest = other
        node, rank[nearest] = nearest, position


def split_between_sources(sources: np.ndarray) -> list[slice]:
    """Split the pairs into tasks, cutting only where the source changes.

    No warm start crosses such a cut, so the number of threads cannot change a single bit.
    """
    if len(sources) <= PAIRS_PER_TASK:
        return [slice(None)]
    changes = np.flatnonzero(sources[1:] != sources[:-1]) + 1
    cuts = changes[np.diff(changes // PAIRS_PER_TASK, prepend=0) > 0]
    return [slice(start, stop) for start, stop in pairwise([0, *cuts, len(sources)])]
