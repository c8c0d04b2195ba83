"""From an optimal flow on a tree to a transport plan: which node gives how much to which.

The mass that a subtree cannot settle within itself crosses the edge to its parent, so any matching
from the leaves up is optimal. Matching the largest amounts first gives few, large flows.
"""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver.jit import routine, step


class Flows(NamedTuple):
    """A row for each plan, with its costliest flows first. A flow without mass is padding."""

    giver: np.ndarray
    taker: np.ndarray
    mass: np.ndarray
    distance: np.ndarray


class _Heaps(NamedTuple):
    """Skew heaps of nodes, by the whole amount that each gives or takes. -1 is an empty one."""

    amount: np.ndarray
    unmatched: np.ndarray  # what is left of the amount
    left: np.ndarray
    right: np.ndarray


@routine
def match_flows(
    parents: np.ndarray, flows: np.ndarray, potentials: np.ndarray, kept: Flows, moved: np.ndarray
) -> None:
    """Match givers to takers in each plan of a `Solutions`.

    The costliest flows are written to `kept`, and each plan's total mass is added to `moved`.
    """
    n = parents.shape[1]
    heaps = _Heaps(np.empty(n), np.empty(n), np.empty(n, np.int64), np.empty(n, np.int64))
    givers, takers, waiting = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    for row in range(len(parents)):
        parent, potential = parents[row], potentials[row]
        for node in range(n):
            heaps.amount[node], waiting[node] = flows[row, node], 0
        for node in range(n):
            if parent[node] >= 0 and parent[node] != node:
                heaps.amount[parent[node]] -= flows[row, node]
                waiting[parent[node]] += 1
        for node in range(n):
            supply = heaps.amount[node]
            givers[node], takers[node] = node if supply > 0 else -1, node if supply < 0 else -1
            heaps.amount[node] = heaps.unmatched[node] = abs(supply)
            heaps.left[node] = heaps.right[node] = -1
        for leaf in range(n):
            node = leaf
            while node >= 0 and waiting[node] == 0:
                giver, taker, waiting[node] = givers[node], takers[node], -1
                while giver >= 0 and taker >= 0:
                    mass = min(heaps.unmatched[giver], heaps.unmatched[taker])
                    _insert_by_cost(
                        kept, row, giver, taker, mass, abs(potential[giver] - potential[taker])
                    )
                    moved[row] += mass
                    giver, taker = (
                        _take_from_top(heaps, giver, mass),
                        _take_from_top(heaps, taker, mass),
                    )
                node = parent[node] if parent[node] != node else -1
                if node >= 0:
                    givers[node] = _merge_heaps(heaps, givers[node], giver)
                    takers[node] = _merge_heaps(heaps, takers[node], taker)
                    waiting[node] -= 1


@step
def _merge_heaps(heaps: _Heaps, first: int, second: int) -> int:
    """Merge two heaps, given by their tops, and return the new top."""
    top = last = -1
    while first >= 0 or second >= 0:
        if first < 0 or (second >= 0 and heaps.amount[second] > heaps.amount[first]):
            first, second = second, first
        if last < 0:
            top = first
        else:
            heaps.left[last] = first
        if second < 0:
            break
        last, first = first, heaps.right[first]
        heaps.right[last] = heaps.left[last]
    return top


@step
def _take_from_top(heaps: _Heaps, top: int, mass: float) -> int:
    """Take mass from the top of a heap, which stays the top until nothing is left of it."""
    heaps.unmatched[top] -= mass
    return (
        top if heaps.unmatched[top] > 0 else _merge_heaps(heaps, heaps.left[top], heaps.right[top])
    )


@step
def _insert_by_cost(
    kept: Flows, row: int, giver: int, taker: int, mass: float, distance: float
) -> None:
    """Insert a flow into its row of `kept`, costliest first. A full row loses its cheapest."""
    position = capacity = kept.mass.shape[1]
    while (
        position
        and kept.mass[row, position - 1] * kept.distance[row, position - 1] < mass * distance
    ):
        position -= 1
        if position + 1 < capacity:
            kept.giver[row, position + 1] = kept.giver[row, position]
            kept.taker[row, position + 1] = kept.taker[row, position]
            kept.mass[row, position + 1] = kept.mass[row, position]
            kept.distance[row, position + 1] = kept.distance[row, position]
    if position < capacity:
        kept.giver[row, position], kept.taker[row, position] = giver, taker
        kept.mass[row, position], kept.distance[row, position] = mass, distance
