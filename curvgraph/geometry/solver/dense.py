"""Exact W1 distances under a metric that is given for all pairs, so that no edge can be dropped.

Attention's masses are very unequal. So a problem is first solved on its heaviest nodes, and lighter
ones then join at the place that the potentials suggest. Most of them never move again.
"""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver import transport
from curvgraph.geometry.solver.basis import INDEX, put_in_order
from curvgraph.geometry.solver.bipartite import (
    Workspace,
    add_blocks,
    new_workspace,
    plant_greedily,
    row_of,
)
from curvgraph.geometry.solver.jit import kernel, step
from curvgraph.geometry.solver.simd import WIDTH
from curvgraph.geometry.solver.simplex import SLACK, optimise
from curvgraph.geometry.solver.transport import Solutions

# A stage takes the nodes whose mass is over so many times the mean. The last takes all.
_STAGES = np.array([1.0, 0.25, 0.0])


class _Solved(NamedTuple):
    """The latest stage's tree, by the nodes' own numbers."""

    members: np.ndarray  # its givers, and then its takers
    parent: np.ndarray  # -1 for the other nodes
    potential: np.ndarray
    place: np.ndarray  # of each node in the stage that is being set up


def solve_dense(
    measures: np.ndarray, distances: np.ndarray, pairs: np.ndarray, plans: bool = False
) -> Solutions:
    """Move the measure of each pair's first node to that of its second. See `transport.solve`."""
    n, count = len(measures), len(pairs)
    shape = (count if plans else 0, n)
    solutions = Solutions(
        np.zeros(count), distances[*pairs.T], np.zeros(shape), np.full(shape, -1), np.zeros(shape)
    )
    room = new_workspace(n, (n + 2 * WIDTH) ** 2 // (4 * WIDTH) + 1, n)
    solved = _Solved(np.zeros(n, INDEX), np.zeros(n, np.int64), np.zeros(n), np.zeros(n, INDEX))
    ends, budget = np.ascontiguousarray(pairs, INDEX), transport.PIVOTS_PER_NODE
    _solve_pairs(measures, distances, ends, _STAGES, room, solved, solutions, budget)
    for row in np.flatnonzero(np.isnan(solutions.cost)):
        if plans:
            raise transport.unfinished()
        supply, demand = measures[pairs[row], :n]
        unit = distances.max()  # POT's tolerances are absolute.
        solutions.cost[row] = unit * transport.solve_with_pot(supply, demand, distances / unit)
    return solutions


@kernel
def _solve_pairs(
    measures: np.ndarray,
    distances: np.ndarray,
    pairs: np.ndarray,
    stages: np.ndarray,
    room: Workspace,
    solved: _Solved,
    solutions: Solutions,
    pivots_per_node: int,
) -> None:
    tree = room.tree
    for row in range(len(pairs)):
        total = most_given = most_taken = 0.0
        for node in range(len(measures)):  # Shared mass stays where it is.
            room.net[node] = net = measures[pairs[row, 0], node] - measures[pairs[row, 1], node]
            total, solved.parent[node] = total + abs(net), -1
            most_given, most_taken = max(most_given, net), max(most_taken, -net)
        known_givers = known = 0
        for factor in stages:
            least = min(factor * total / len(measures), min(most_given, most_taken) / 2)
            givers, n = _list_supplies(room, solved, least)
            if not 0 < givers < n or (n == known and least):
                continue
            count = _connect(distances, room, givers, n)
            if known:
                _grow(distances, room, solved, known_givers, known, givers, n)
            else:
                plant_greedily(room, givers, n, count)
            size, scale = put_in_order(tree, n), solutions.distance[row]
            cost = optimise(room.blocks, count, tree, n, size, scale, pivots_per_node * n)
            solutions.cost[row], known_givers, known = cost, givers, n
            for k in range(n):
                solved.members[k] = node = room.nodes[k]
                solved.parent[node] = room.nodes[tree.parent[k]]
                solved.potential[node] = tree.potential[k]
        if len(solutions.flow) and known:
            _keep_plan(distances, room, solved, known_givers, known, solutions, row)


@step
def _list_supplies(room: Workspace, solved: _Solved, least: float) -> tuple[int, int]:
    """List the nodes with more than `least`. Returns the numbers of givers and of all nodes.

    If some are left out, each side is scaled to a total of 1.
    """
    givers = n = 0
    for sign in (1.0, -1.0):
        givers, total = n, 0.0
        for node in range(len(room.net)):
            room.nodes[INDEX(n)] = node
            n += sign * room.net[node] > least
        for k in range(givers, n):
            solved.place[room.nodes[k]], room.tree.supply[k] = k, room.net[room.nodes[k]]
            total += sign * room.tree.supply[k]
        for k in range(givers, n if least else givers):
            room.tree.supply[k] /= total
    return givers, n


@step
def _connect(distances: np.ndarray, room: Workspace, givers: int, n: int) -> int:
    count = 0
    for giver in range(givers):
        (row, first), own = row_of(room, giver, givers, n), distances[room.nodes[giver]]
        for taker in range(np.uint64(givers), np.uint64(n)):
            row[np.uint64(np.int64(taker) - first)] = SLACK * own[room.nodes[taker]]
        count = add_blocks(room.blocks, row, giver, givers)
    return count


@step
def _cheapest(
    lengths: np.ndarray, solved: _Solved, start: int, stop: int, sign: float
) -> tuple[int, float]:
    """The member that a new giver (`sign` 1) or taker (-1) does best to use, and at what price."""
    best, least = INDEX(0), np.inf
    for k in range(np.uint64(start), np.uint64(stop)):
        other = solved.members[k]
        price = lengths[other] + sign * solved.potential[other]
        best, least = other if price < least else best, min(price, least)
    return int(best), least


@step
def _grow(
    distances: np.ndarray,
    room: Workspace,
    solved: _Solved,
    known_givers: int,
    known: int,
    givers: int,
    n: int,
) -> None:
    """Keep the latest tree, and hang each new node from it as a leaf."""
    for k in range(n):
        node = room.nodes[k]
        parent = solved.parent[node]
        if parent < 0 and k < givers:
            parent, _ = _cheapest(distances[node], solved, known_givers, known, 1.0)
        elif parent < 0:
            parent, _ = _cheapest(distances[node], solved, 0, known_givers, -1.0)
        room.tree.parent[k], room.tree.rise[k] = solved.place[parent], distances[node, parent]


@step
def _keep_plan(
    distances: np.ndarray,
    room: Workspace,
    solved: _Solved,
    givers: int,
    n: int,
    solutions: Solutions,
    row: int,
) -> None:
    for node in range(len(distances)):  # Also a node without net mass needs a potential.
        _, price = _cheapest(distances[node], solved, givers, n, 1.0)
        solutions.potential[row, node] = price
    for k in range(n):
        node = room.nodes[k]
        if solved.parent[node] != node:
            solutions.parent[row, node] = solved.parent[node]
            solutions.flow[row, node] = room.tree.flow[k]
