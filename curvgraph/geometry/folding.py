"""Taking off the trees that hang from a graph. Their flows are known without any search."""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.jit import kernel
from curvgraph.geometry.lanes import padded

_WORTH_FOLDING = 0.1  # as a share of the nodes
# Two tokens on one twig both have nearly all their mass beyond its stalk. The stalk's length
# multiplies the rounding of that mass, so it may only be this many times their distance.
_MAX_STALK_RATIO = 1e4


class Folded(NamedTuple):
    """Rows are those of the measures. The twigs' part of W1 is the L1 distance between rows."""

    core: np.ndarray  # the nodes that are left
    anchor: np.ndarray  # for each node, the number in `core` of the one that it hangs from
    masses: np.ndarray  # on each node of the core and all that hangs from it
    twigs: np.ndarray  # the mass beyond each edge that was taken off, times its length


def fold(lengths: np.ndarray, is_edge: np.ndarray, measures: np.ndarray) -> Folded:
    n = len(lengths)
    stem, room = np.arange(n), np.empty(n, np.int64)
    order = room[: _peel(lengths, is_edge, is_edge.sum(1), np.full(n, np.inf), stem, room)]
    if len(order) < max(_WORTH_FOLDING * n, 1):
        return unfolded(measures)
    masses, anchor = measures.T.copy(), np.arange(n)
    _gather(stem, order, masses, anchor)
    is_core = stem == np.arange(n)
    twigs = masses[order] * lengths[order, stem[order], None]
    number = np.cumsum(is_core) - 1
    return Folded(
        np.flatnonzero(is_core), number[anchor], in_lanes(masses[is_core].T), in_lanes(twigs.T)
    )


def unfolded(measures: np.ndarray) -> Folded:
    nodes = np.arange(len(measures))
    return Folded(nodes, nodes, in_lanes(measures), np.zeros((len(measures), 0)))


def in_lanes(rows: np.ndarray) -> np.ndarray:
    """With zeros after each row, up to a whole number of vectors."""
    wide = np.zeros((len(rows), padded(rows.shape[1])))
    wide[:, : rows.shape[1]] = rows
    return wide


@kernel
def _peel(
    lengths: np.ndarray,
    is_edge: np.ndarray,
    degree: np.ndarray,
    shortest: np.ndarray,
    stem: np.ndarray,
    order: np.ndarray,
) -> int:
    """Remove leaves while that is safe, noting their order and what each hung from.

    `shortest` follows the shortest edge among all that hangs from each node.
    """
    size = 0
    for start in range(len(degree)):
        leaf = start
        while degree[leaf] == 1:
            above = 0
            while not (is_edge[leaf, above] and degree[above]):
                above += 1
            if lengths[leaf, above] > _MAX_STALK_RATIO * shortest[leaf]:
                break
            shortest[above] = min(shortest[above], shortest[leaf], lengths[leaf, above])
            stem[leaf], order[size], degree[leaf] = above, leaf, 0
            degree[above] -= 1
            leaf, size = above, size + 1
    return size


@kernel
def _gather(stem: np.ndarray, order: np.ndarray, masses: np.ndarray, anchor: np.ndarray) -> None:
    for leaf in order:
        own, above = masses[leaf], masses[stem[leaf]]
        for row in range(len(own)):
            above[row] += own[row]
    for rank in range(len(order) - 1, -1, -1):
        anchor[order[rank]] = anchor[stem[order[rank]]]
