"""Seeded sampling in which an item's chance does not depend on the other items.

Each item gets a hashed priority, and the lowest are drawn. When rounding moves one pair across
`min_weight`, at most one drawn edge changes, where a random generator would change them all.
"""

import numpy as np

from curvgraph.geometry.spec import EdgeChoice


def priorities(identities: np.ndarray, key: tuple[int, ...]) -> np.ndarray:
    """Hash integers under a key, with the SplitMix64 mixing function."""
    salt = np.random.SeedSequence(key[0], spawn_key=key[1:]).generate_state(1, np.uint64)
    mixed = identities.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + salt
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))


def draw(identities: np.ndarray, count: int, key: tuple[int, ...]) -> np.ndarray:
    """The sorted indices of `count` items, drawn uniformly without replacement."""
    if count >= len(identities):
        return np.arange(len(identities))
    hashes = priorities(identities, key)  # No two are equal.
    return np.flatnonzero(hashes < np.partition(hashes, count)[count])


def edges_between(is_edge: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The undirected edges that join two sets of nodes, which are given as masks (2, n)."""
    if ends.all():
        return is_edge
    between = np.outer(*ends)
    return np.asarray(is_edge & (between | between.T))


def choose_pairs(candidates: np.ndarray, edges: EdgeChoice, key: tuple[int, ...]) -> np.ndarray:
    """List the true entries of a mask as (k, 2) pairs: all, or as many as `edges` says."""
    places = np.arange(len(candidates), dtype=np.int64)
    identities = ((places[:, None] << 32) + places)[candidates]
    if isinstance(edges, int):
        identities = identities[draw(identities, edges, key)]
    return np.stack([identities >> 32, identities & (2**32 - 1)], axis=1)
