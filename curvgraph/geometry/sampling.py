"""Seeded sampling in which an item's chance does not depend on the other items.

Each item gets a hashed priority, and the lowest are drawn. When rounding moves one pair across
`min_weight`, at most one drawn edge changes, where a random generator would change them all.
"""

import math
from typing import Any

import numpy as np

from curvgraph.geometry.solver.jit import kernel, step
from curvgraph.geometry.spec import EdgeChoice

_LARGEST = 2**64 - 1


def _salt(key: tuple[int, ...]) -> np.uint64:
    return np.uint64(np.random.SeedSequence(key[0], spawn_key=key[1:]).generate_state(1, "u8")[0])


def _mixed(identities: Any, salt: np.uint64) -> Any:
    """The SplitMix64 mixing function, for an array or in a kernel."""
    mixed = identities * np.uint64(0x9E3779B97F4A7C15) + salt
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


_priority = step(_mixed)


def priorities(identities: np.ndarray, key: tuple[int, ...]) -> np.ndarray:
    """Hash integers under a key. No two get the same hash."""
    return np.asarray(_mixed(identities.astype(np.uint64), _salt(key)))


def draw(identities: np.ndarray, count: int, key: tuple[int, ...]) -> np.ndarray:
    """The sorted indices of `count` items, drawn uniformly without replacement."""
    return lowest(np.arange(len(identities)), priorities(identities, key), count)[0]


def edges_between(is_edge: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The undirected edges that join two sets of nodes, which are given as masks (2, n)."""
    if ends.all():
        return is_edge
    between = np.outer(*ends)
    return np.asarray(is_edge & (between | between.T))


def choose_pairs(
    candidates: np.ndarray, edges: EdgeChoice, key: tuple[int, ...], is_directed: bool = False
) -> np.ndarray:
    """List a mask's true entries as (k, 2) pairs in order: all, or as many as `edges` says.

    Unless `is_directed`, the mask is symmetric and only its upper triangle counts.
    """
    count = edges if isinstance(edges, int) else candidates.size
    return draw_pairs(candidates, count, key, is_directed)[0]


def draw_pairs(
    candidates: np.ndarray, count: int, key: tuple[int, ...], is_directed: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` pairs of `choose_pairs`, and their priorities."""
    total = int(np.count_nonzero(candidates)) // (1 if is_directed else 2)
    count, salt = min(count, total), _salt(key)
    # Only priorities under a limit are kept. It nearly always lets enough pass, and not too many.
    expected = count + 4 * math.isqrt(count) + 16
    while True:
        limit = np.uint64(min(_LARGEST * expected // max(total, 1), _LARGEST))
        room = min(2 * expected, total)
        pairs, hashes = np.empty((room, 2), np.int64), np.empty(room, np.uint64)
        size = _collect(candidates, is_directed, salt, limit, pairs, hashes)
        if count <= size <= room:
            break
        expected *= 2
    return lowest(pairs[:size], hashes[:size], count)


def lowest(items: np.ndarray, hashes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Keep the `count` items of lowest priority, in their order."""
    if count >= len(hashes):
        return items, hashes
    kept = np.flatnonzero(hashes < np.partition(hashes, count)[count])
    return items.take(kept, 0), hashes[kept]


@kernel
def _collect(
    candidates: np.ndarray,
    is_directed: bool,
    salt: np.uint64,
    limit: np.uint64,
    pairs: np.ndarray,
    hashes: np.ndarray,
) -> int:
    """Count the pairs whose priority is within the limit, and keep those that there is room for."""
    n, size = np.uint64(len(candidates)), 0
    for i in range(n):
        for j in range(np.uint64(0) if is_directed else i + np.uint64(1), n):
            priority = _priority((i << np.uint64(32)) + j, salt)
            if priority <= limit and candidates[i, j]:
                if size < len(hashes):
                    pairs[size, 0], pairs[size, 1], hashes[size] = i, j, priority
                size += 1
    return size
