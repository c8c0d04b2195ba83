"""Ordering the pairs so that each problem can be warm-started, and splitting them into tasks."""

from itertools import pairwise

import numpy as np

from curvgraph.geometry.solver.euclidean import distances_of
from curvgraph.geometry.solver.jit import kernel

PAIRS_PER_TASK = 4096


def measure_distances(measures: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Hellinger distances, in which a node counts as much as it is far from any other."""
    return distances_of(np.sqrt(measures * nearest))


def along_a_tour(pairs: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orient and order the pairs along a greedy nearest-neighbour tour of the measures."""
    rank = np.zeros(len(gaps), np.int64)
    _tour(gaps, rank)
    ranks = rank[pairs]
    first, second = np.minimum(*ranks.T), np.maximum(*ranks.T)
    slots = np.full(gaps.size, -1)
    slots[first * len(gaps) + second] = np.arange(len(pairs))
    return np.argsort(rank)[np.column_stack([first, second])], slots[slots >= 0]


@kernel
def _tour(gaps: np.ndarray, rank: np.ndarray) -> None:
    node = 0
    for place in range(1, len(gaps)):
        best = 0
        for other in range(1, len(gaps)):
            if not rank[other] and (not best or gaps[node, other] < gaps[node, best]):
                best = other
        node, rank[best] = best, place


def split_between_sources(sources: np.ndarray) -> list[slice]:
    """No warm start crosses these cuts, so the number of threads cannot change a single bit."""
    if len(sources) <= PAIRS_PER_TASK:
        return [slice(None)]
    changes = np.flatnonzero(sources[1:] != sources[:-1]) + 1
    cuts = changes[np.diff(changes // PAIRS_PER_TASK, prepend=0) > 0]
    return [slice(start, stop) for start, stop in pairwise([0, *cuts, len(sources)])]
