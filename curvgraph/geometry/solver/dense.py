"""Exact W1 distances under a metric that is given for all pairs, so that no edge can be dropped.

Attention's masses are very unequal. So a problem is first solved on its heaviest nodes, and lighter
nodes then join the tree where the potentials suggest. Most of them never move again.
"""

from typing import NamedTuple

import numpy as np

from curvgraph.geometry.solver import transport
from curvgraph.geometry.solver.basis import INDEX, put_in_order
from curvgraph.geometry.solver.bipartite import (
    Workspace,
    add_blocks,
    giver_row,
    new_workspace,
    plant_greedily,
)
from curvgraph.geometry.solver.jit import kernel, step
from curvgraph.geometry.solver.simd import WIDTH
from curvgraph.geometry.solver.simplex import SLACK, optimise
from curvgraph.geometry.solver.transport import Solutions

# Each stage takes the nodes whose mass exceeds this multiple of the mean. The last takes all.
_STAGES = np.array([1.0, 0.25, 0.0])


class _LastStage(NamedTuple):
    """The optimal tree of the latest stage, with the nodes numbered as in the whole graph."""

    members: np.ndarray  # the stage's givers, and then its takers
    parent: np.ndarray  # -1 for a node that is not a member
    potential: np.ndarray
    place: np.ndarray  # each node's number in the stage that is being set up


def solve_dense(
    measures: np.ndarray, distances: np.ndarray, pairs: np.ndarray, plans: bool = False
) -> Solutions:
    """Move the measure of each pair's first node to that of its second. See `transport.solve`."""
    n, pair_count = len(measures), len(pairs)
    shape = (pair_count if plans else 0, n)
    solutions = Solutions(
        np.zeros(pair_count),
        distances[*pairs.T],
        np.zeros(shape),
        np.full(shape, -1),
        np.zeros(shape),
    )
    workspace = new_workspace(n, (n + 2 * WIDTH) ** 2 // (4 * WIDTH) + 1, n)
    last_stage = _LastStage(
        np.zeros(n, INDEX), np.zeros(n, np.int64), np.zeros(n), np.zeros(n, INDEX)
    )
    ends, budget = np.ascontiguousarray(pairs, INDEX), transport.PIVOTS_PER_NODE
    _solve_pairs(measures, distances, ends, _STAGES, workspace, last_stage, solutions, budget)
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
    workspace: Workspace,
    last_stage: _LastStage,
    solutions: Solutions,
    pivots_per_node: int,
) -> None:
    tree = workspace.tree
    for row in range(len(pairs)):
        total_mass = most_given = most_taken = 0.0
        for node in range(len(measures)):  # Shared mass stays where it is.
            workspace.net[node] = net = (
                measures[pairs[row, 0], node] - measures[pairs[row, 1], node]
            )
            total_mass, last_stage.parent[node] = total_mass + abs(net), -1
            most_given, most_taken = max(most_given, net), max(most_taken, -net)
        last_givers = last_n = 0
        for factor in stages:
            least_mass = min(factor * total_mass / len(measures), min(most_given, most_taken) / 2)
            givers, n = _list_supplies(workspace, last_stage, least_mass)
            if not 0 < givers < n or (n == last_n and least_mass):
                continue
            block_count = _add_all_edges(distances, workspace, givers, n)
            if last_n:
                _extend_tree(distances, workspace, last_stage, last_givers, last_n, givers, n)
            else:
                plant_greedily(workspace, givers, n, block_count)
            size, scale = put_in_order(tree, n), solutions.distance[row]
            cost = optimise(
                workspace.blocks, block_count, tree, n, size, scale, pivots_per_node * n
            )
            solutions.cost[row], last_givers, last_n = cost, givers, n
            for k in range(n):
                last_stage.members[k] = node = workspace.nodes[k]
                last_stage.parent[node] = workspace.nodes[tree.parent[k]]
                last_stage.potential[node] = tree.potential[k]
        if len(solutions.flow) and last_n:
            _record_plan(distances, workspace, last_stage, last_givers, last_n, solutions, row)


@step
def _list_supplies(
    workspace: Workspace, last_stage: _LastStage, least_mass: float
) -> tuple[int, int]:
    """List the nodes that give or take more than `least_mass`, and set their supplies.

    If some nodes are left out, each side is scaled to a total of 1. Returns the number of givers,
    and the number of all listed nodes.
    """
    givers = n = 0
    for sign in (1.0, -1.0):
        givers, total = n, 0.0
        for node in range(len(workspace.net)):
            workspace.nodes[INDEX(n)] = node
            n += sign * workspace.net[node] > least_mass
        for k in range(givers, n):
            last_stage.place[workspace.nodes[k]], workspace.tree.supply[k] = (
                k,
                workspace.net[workspace.nodes[k]],
            )
            total += sign * workspace.tree.supply[k]
        for k in range(givers, n if least_mass else givers):
            workspace.tree.supply[k] /= total
    return givers, n


@step
def _add_all_edges(distances: np.ndarray, workspace: Workspace, givers: int, n: int) -> int:
    """Join every giver to every taker, and return the number of blocks."""
    block_count = 0
    for giver in range(givers):
        (row, first), from_giver = (
            giver_row(workspace, giver, givers, n),
            distances[workspace.nodes[giver]],
        )
        for taker in range(np.uint64(givers), np.uint64(n)):
            row[np.uint64(np.int64(taker) - first)] = SLACK * from_giver[workspace.nodes[taker]]
        block_count = add_blocks(workspace.blocks, row, giver, givers)
    return block_count


@step
def _cheapest_partner(
    lengths: np.ndarray, last_stage: _LastStage, start: int, stop: int, sign: float
) -> tuple[int, float]:
    """Return the cheapest member for a new giver (`sign` 1) or taker (-1), and its price."""
    best, least_price = INDEX(0), np.inf
    for k in range(np.uint64(start), np.uint64(stop)):
        member = last_stage.members[k]
        price = lengths[member] + sign * last_stage.potential[member]
        best, least_price = member if price < least_price else best, min(price, least_price)
    return int(best), least_price


@step
def _extend_tree(
    distances: np.ndarray,
    workspace: Workspace,
    last_stage: _LastStage,
    last_givers: int,
    last_n: int,
    givers: int,
    n: int,
) -> None:
    """Keep the latest tree, and hang each new node from it as a leaf."""
    for k in range(n):
        node = workspace.nodes[k]
        parent = last_stage.parent[node]
        if parent < 0 and k < givers:
            parent, _ = _cheapest_partner(distances[node], last_stage, last_givers, last_n, 1.0)
        elif parent < 0:
            parent, _ = _cheapest_partner(distances[node], last_stage, 0, last_givers, -1.0)
        workspace.tree.parent[k], workspace.tree.rise[k] = (
            last_stage.place[parent],
            distances[node, parent],
        )


@step
def _record_plan(
    distances: np.ndarray,
    workspace: Workspace,
    last_stage: _LastStage,
    givers: int,
    n: int,
    solutions: Solutions,
    row: int,
) -> None:
    """Write the last stage's potentials and flows into one row of `solutions`."""
    for node in range(len(distances)):  # A node without net mass needs a potential too.
        _, price = _cheapest_partner(distances[node], last_stage, givers, n, 1.0)
        solutions.potential[row, node] = price
    for k in range(n):
        node = workspace.nodes[k]
        if last_stage.parent[node] != node:
            solutions.parent[row, node] = last_stage.parent[node]
            solutions.flow[row, node] = workspace.tree.flow[k]
