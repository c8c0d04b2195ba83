"""The measures of a pair in which each end gives no mass to the other."""

import numpy as np

from curvgraph.geometry.solver.sparse.problems import Neighbourhoods


def factors_without(side: Neighbourhoods, centres: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    """Return the factors that scale each centre's measure to 1 without one of its neighbours.

    A factor is 0 if no other neighbour has any mass.
    """
    n, firsts = len(side.starts) - 1, side.starts[:-1]
    owners = np.arange(n).repeat(np.diff(side.starts))
    masses = side.masses.copy()
    masses[firsts] = 0
    totals = np.add.reduceat(masses, firsts)
    # Subtracting the mass of a neighbour that has most of it would leave only rounding errors.
    has_most = masses > 0.75 * totals[owners]
    minor_totals = np.add.reduceat(np.where(has_most, 0, masses), firsts)
    totals_without = np.where(has_most, minor_totals[owners], totals[owners] - masses)
    keys = owners * (n + 1) + np.where(side.nodes == owners, 0, side.nodes + 1)
    left_out_keys = centres.astype(np.int64) * (n + 1) + left_out + 1
    entries = keys.searchsorted(left_out_keys).clip(max=len(keys) - 1)
    remaining = np.where(keys[entries] == left_out_keys, totals_without[entries], totals[centres])
    spread_shares = 1 - side.masses[firsts[centres]]
    return np.asarray(spread_shares / np.where(remaining > 0, remaining, np.inf))
