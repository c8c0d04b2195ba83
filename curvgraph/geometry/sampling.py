"""Seeded sampling in which an item's chance does not depend on the other items.

Each item gets a hashed priority, and the lowest are drawn. When rounding moves one pair across
`min_weight`, at most one drawn edge changes, where a random generator would change them all.
"""

from typing import Any, Protocol

import numpy as np

from curvgraph.geometry.solver.jit import routine, step
from curvgraph.geometry.spec import EdgeChoice

_LARGEST = np.uint64(2**64 - 1)
_PAIRS_AT_ONCE = np.uint64(128)


def salt_of(key: tuple[int, ...]) -> np.uint64:
    """Turn a key into the salt of a hash. The key is a seed, followed by any other numbers."""
    seed, *spawn_key = key
    sequence = np.random.SeedSequence(seed, spawn_key=spawn_key)
    return np.uint64(sequence.generate_state(1, "u8")[0])


def _split_mix(identities: Any, salt: np.uint64) -> Any:
    """Apply the SplitMix64 mixing function to an array, or in a kernel to one number."""
    mixed = identities * np.uint64(0x9E3779B97F4A7C15) + salt
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


_priority = step(_split_mix)


def priorities(identities: np.ndarray, key: tuple[int, ...]) -> np.ndarray:
    """Hash integers under a key. No two get the same hash."""
    return np.asarray(_split_mix(identities.astype(np.uint64), salt_of(key)))


def draw(identities: np.ndarray, count: int, key: tuple[int, ...]) -> np.ndarray:
    """Return the sorted indices of `count` items, drawn uniformly without replacement."""
    if count >= len(identities):
        return np.arange(len(identities))
    hashes = priorities(identities, key)
    return np.flatnonzero(hashes < np.partition(hashes, count)[count])


def edges_between(is_edge: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Keep the undirected edges that join two sets of nodes, which are given as masks (2, n).

    The mask may be a tile, whose rows are those of the last tokens of its columns.
    """
    if ends.all():
        return is_edge
    count, stop = is_edge.shape
    starts, targets = ends[:, :stop]
    rows = slice(stop - count, stop)
    between = np.outer(starts[rows], targets) | np.outer(targets[rows], starts)
    return np.asarray(is_edge & between)


class Candidates(Protocol):
    """The undirected edges that may be drawn."""

    total: int

    def draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the `count` pairs of lowest priority in order, and their priorities."""


class MaskedEdges:
    """The candidates of a whole map, as a symmetric mask."""

    def __init__(self, is_edge: np.ndarray, key: tuple[int, ...]) -> None:
        self._is_edge = is_edge
        self._salt = salt_of(key)
        self.total = int(np.count_nonzero(is_edge)) // 2

    def draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        return draw_pairs(self._is_edge, False, self.total, count, self._salt)


class EdgeReservoir:
    """The candidates of a map that comes in tiles. It keeps the `size` of lowest priority."""

    def __init__(self, size: int, key: tuple[int, ...]) -> None:
        self._size = size
        self._salt = salt_of(key)
        self._pairs: np.ndarray = np.empty((0, 2), np.int64)
        self._hashes: np.ndarray = np.empty(0, np.uint64)
        self._limit = _LARGEST
        self.total = 0

    def add(self, is_edge: np.ndarray) -> None:
        """Add the edges from a tile's tokens, which are the last ones of the mask's columns."""
        within_tile = np.count_nonzero(is_edge[:, -len(is_edge) :])  # These are there twice.
        self.total += int(np.count_nonzero(is_edge)) - int(within_tile) // 2
        pairs, hashes = _pairs_of_tile(is_edge, self._salt, self._limit)
        self._pairs = np.concatenate([self._pairs, pairs])
        self._hashes = np.concatenate([self._hashes, hashes])
        if len(self._hashes) > self._size:
            lowest = np.argpartition(self._hashes, self._size)[: self._size]
            self._pairs, self._hashes = self._pairs[lowest], self._hashes[lowest]
            self._limit = self._hashes.max()

    def draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        lowest = np.argsort(self._hashes)[:count]
        lowest = lowest[np.lexsort(self._pairs[lowest].T[::-1])]
        return self._pairs[lowest], self._hashes[lowest]


@routine
def _pairs_of_tile(
    is_edge: np.ndarray, salt: np.uint64, limit: np.uint64
) -> tuple[np.ndarray, np.ndarray]:
    """List the edges to earlier tokens whose priority is within the limit, and their priorities."""
    count, stop = is_edge.shape
    pairs, hashes = np.empty((is_edge.size, 2), np.int64), np.empty(is_edge.size, np.uint64)
    size = 0
    for row in range(count):
        later = np.uint64(stop - count + row)
        for start in range(np.uint64(0), later, _PAIRS_AT_ONCE):
            end = min(start + _PAIRS_AT_ONCE, later)
            lowest = _LARGEST  # This loop runs in vectors, and mostly spares the next.
            for offset in range(_PAIRS_AT_ONCE):
                lowest = min(lowest, _priority(((start + offset) << np.uint64(32)) + later, salt))
            for earlier in range(start, end if lowest <= limit else start):
                priority = _priority((earlier << np.uint64(32)) + later, salt)
                if priority <= limit and is_edge[row, earlier]:
                    pairs[size, 0], pairs[size, 1], hashes[size] = earlier, later, priority
                    size += 1
    return pairs[:size], hashes[:size]


def choose_pairs(
    candidates: np.ndarray, edges: EdgeChoice, key: tuple[int, ...], is_directed: bool = False
) -> np.ndarray:
    """List a mask's true entries as (k, 2) pairs in order: all, or as many as `edges` says.

    Unless `is_directed`, the mask is symmetric and only its upper triangle counts.
    """
    total = int(np.count_nonzero(candidates))
    if not is_directed:
        total //= 2
    count = min(edges, total) if isinstance(edges, int) else total
    pairs, _ = draw_pairs(candidates, is_directed, total, count, salt_of(key))
    return pairs


@routine
def draw_pairs(
    candidates: np.ndarray, is_directed: bool, total: int, count: int, salt: np.uint64
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` pairs of lowest priority among a mask's `total`, and their priorities."""
    # Only priorities under a limit are kept. The first limit nearly always lets enough pairs pass,
    # and not too many.
    expected = count + 4 * int(np.sqrt(count)) + 16
    while True:
        limit = (
            _LARGEST if expected >= total else _LARGEST // np.uint64(total) * np.uint64(expected)
        )
        room = min(2 * expected, total)
        pairs, hashes = np.empty((room, 2), np.int64), np.empty(room, np.uint64)
        size = _collect_within_limit(candidates, is_directed, salt, limit, pairs, hashes)
        if count <= size <= room:
            _keep_lowest(pairs, hashes[:size], count, limit)
            return pairs[:count], hashes[:count]
        expected *= 2


@step
def _keep_lowest(pairs: np.ndarray, hashes: np.ndarray, count: int, limit: np.uint64) -> None:
    """Move the `count` pairs of lowest priority to the front, and keep their order.

    Bisection finds the limit that exactly so many priorities are within.
    """
    low, high, passed = np.uint64(0), limit, len(hashes)
    while passed != count:
        limit, passed = low + (high - low) // np.uint64(2), 0
        for k in range(np.uint64(len(hashes))):
            passed += hashes[k] <= limit
        low, high = (low, limit) if passed > count else (limit, high)
    size = 0
    for k in range(len(hashes)):
        pairs[size, 0], pairs[size, 1], hashes[size] = pairs[k, 0], pairs[k, 1], hashes[k]
        size += hashes[k] <= limit


@step
def _collect_within_limit(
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
