"""A network simplex for the W1 distance on a graph. docs/solver.md explains the method.

The kernels share one file because numba's disk cache does not notice edits in other files.
"""

from typing import Any, NamedTuple

import numpy as np

from curvgraph.geometry.jit import kernel

# Unsigned indices spare numba its check for negative ones.
INDEX: Any = np.uint32
NONE: Any = INDEX(2**32 - 1)

# Lengths span many orders of magnitude, so every tolerance is relative.
LENGTH_TOLERANCE = 1e-11
POTENTIAL_TOLERANCE = 1e-14
GAP_TOLERANCE = 1e-10

PRICING_BLOCK = 96


class SparseRows(NamedTuple):
    """A matrix in CSR form: row v is `columns` and `values` from `starts[v]` to `starts[v + 1]`."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Edges(NamedTuple):
    """Each undirected edge once."""

    tail: np.ndarray
    head: np.ndarray
    length: np.ndarray


class Tree(NamedTuple):
    """The basis, a spanning tree. Each node also stands for the edge to its parent."""

    parent: np.ndarray
    first_child: np.ndarray
    next_sibling: np.ndarray
    previous_sibling: np.ndarray
    depth: np.ndarray
    flow: np.ndarray  # mass sent to the parent: the net supply of the node's subtree
    rise: np.ndarray  # the edge's length, with the sign of its flow
    potential: np.ndarray  # the parent's potential plus the rise
    residue: np.ndarray  # what rounding took from the potential


class Scratch(NamedTuple):
    heap: np.ndarray
    heap_slot: np.ndarray
    order: np.ndarray  # nodes of a subtree, parents first
    cycle: np.ndarray  # the edges whose flow a pivot opposes
    distance: np.ndarray  # from the root


class Solutions(NamedTuple):
    """One row per pair. The last three have no rows when only costs are wanted."""

    cost: np.ndarray
    distance: np.ndarray
    potential: np.ndarray
    parent: np.ndarray
    flow: np.ndarray


def workspace(n: int) -> tuple[Tree, Scratch]:
    return (
        Tree(*np.zeros((5, n), INDEX), *np.zeros((4, n))),
        Scratch._make([*np.zeros((4, n), INDEX), np.zeros(n)]),
    )


@kernel
def _attach(tree: Tree, node: int, parent: int) -> None:
    sibling = tree.first_child[parent]
    tree.parent[node] = parent
    tree.next_sibling[node] = sibling
    tree.previous_sibling[node] = NONE
    if sibling != NONE:
        tree.previous_sibling[sibling] = node
    tree.first_child[parent] = node


@kernel
def _detach(tree: Tree, node: int) -> None:
    before, after = tree.previous_sibling[node], tree.next_sibling[node]
    if before == NONE:
        tree.first_child[tree.parent[node]] = after
    else:
        tree.next_sibling[before] = after
    if after != NONE:
        tree.previous_sibling[after] = before


@kernel
def _list_subtree(tree: Tree, top: int, nodes: np.ndarray) -> int:
    """Write the subtree into `nodes`, parents first, and return its size."""
    nodes[0] = top
    size, visited = 1, 0
    while visited < size:
        child = tree.first_child[nodes[visited]]
        visited += 1
        while child != NONE:
            nodes[size] = child
            size += 1
            child = tree.next_sibling[child]
    return size


@kernel
def _sift_up(scratch: Scratch, node: int, slot: int) -> None:
    heap = scratch.heap
    while slot > 0 and scratch.distance[heap[(slot - 1) >> 1]] > scratch.distance[node]:
        heap[slot] = heap[(slot - 1) >> 1]
        scratch.heap_slot[heap[slot]] = slot
        slot = (slot - 1) >> 1
    heap[slot] = node
    scratch.heap_slot[node] = slot


@kernel
def _pop_nearest(scratch: Scratch, remaining: int) -> int:
    heap, distance = scratch.heap, scratch.distance
    nearest, slot = heap[0], 0
    while 2 * slot + 1 < remaining:
        child = 2 * slot + 1
        child += distance[heap[child + 1]] < distance[heap[child]] and child + 1 < remaining
        heap[slot] = heap[child]
        scratch.heap_slot[heap[slot]] = slot
        slot = child
    _sift_up(scratch, heap[remaining], slot)
    return int(nearest)


@kernel
def _plant_shortest_path_tree(graph: SparseRows, tree: Tree, scratch: Scratch, root: int) -> None:
    """Dijkstra's algorithm: the distances from the root, and a first basis."""
    distance = scratch.distance
    for node in range(len(distance)):
        distance[node] = np.inf
        tree.first_child[node] = tree.parent[node] = NONE
        tree.potential[node] = 0.0  # so that edges of other components never look profitable
    distance[root] = tree.residue[root] = 0.0
    tree.depth[root] = 0
    scratch.heap[0] = root
    waiting = 1
    while waiting:
        waiting -= 1
        node = _pop_nearest(scratch, waiting)
        if node != root:
            _attach(tree, node, tree.parent[node])
        for edge in range(graph.starts[node], graph.starts[node + 1]):
            other, length = graph.columns[edge], graph.values[edge]
            if distance[node] + length < distance[other]:
                if distance[other] == np.inf:
                    scratch.heap_slot[other] = waiting
                    waiting += 1
                distance[other] = distance[node] + length
                tree.parent[other] = node
                tree.rise[other] = -length
                _sift_up(scratch, other, int(scratch.heap_slot[other]))


@kernel
def _route_supply(
    measures: SparseRows, tree: Tree, order: np.ndarray, source: int, target: int
) -> int:
    """Compute the flows afresh, list the tree in `order`, and return its size."""
    size = _list_subtree(tree, source, order)
    flow = tree.flow
    for node in range(len(flow)):
        flow[node] = 0.0
    for entry in range(measures.starts[source], measures.starts[source + 1]):
        flow[measures.columns[entry]] = measures.values[entry]
    for entry in range(measures.starts[target], measures.starts[target + 1]):
        flow[measures.columns[entry]] -= measures.values[entry]
    for rank in range(size - 1, 0, -1):
        flow[tree.parent[order[rank]]] += flow[order[rank]]
    return size


@kernel
def _update_potentials(tree: Tree, nodes: np.ndarray) -> None:
    """Sums are compensated: a path out to a far node and back must not blur the near ones."""
    for node in nodes:
        parent = tree.parent[node]
        base, rise = tree.potential[parent], tree.rise[node]
        total = base + rise
        added = total - base
        lost = (base - (total - added)) + (rise - added) + tree.residue[parent]
        tree.potential[node] = total + lost
        tree.residue[node] = lost - (tree.potential[node] - total)
        tree.depth[node] = tree.depth[parent] + 1


@kernel
def _opposed_edges(tree: Tree, cycle: np.ndarray, high: int, low: int) -> tuple[int, int, int]:
    """List the tree edges whose flow shrinks as mass goes round high -> low -> apex -> high.

    Those above `high` fill the front of `cycle`, those above `low` its back. Returns the apex,
    the end of the front part and the start of the back part.
    """
    front, back = 0, len(cycle)
    while high != low:
        if tree.depth[high] >= tree.depth[low]:
            cycle[front] = high
            front += tree.rise[high] > 0
            high = tree.parent[high]
        else:
            cycle[back - 1] = low
            back -= tree.rise[low] < 0
            low = tree.parent[low]
    return high, front, back


@kernel
def _first_to_empty(tree: Tree, cycle: np.ndarray, front: int, back: int) -> tuple[int, bool]:
    """The opposed edge with the least flow, and whether it lies above `high`.

    Ties go by position on the cycle, as Cunningham's rule against cycling has it.
    """
    first, above_high, least = NONE, False, np.inf
    for node in cycle[back:]:
        if tree.rise[node] < 0 and -tree.flow[node] < least:
            first, least = node, -tree.flow[node]
    for node in cycle[:front]:
        if tree.rise[node] > 0 and tree.flow[node] < least:
            first, above_high, least = node, True, tree.flow[node]
    return first, above_high


@kernel
def _push(tree: Tree, node: int, apex: int, amount: float) -> None:
    while node != apex:
        tree.flow[node] += amount
        node = tree.parent[node]


@kernel
def _rehang(tree: Tree, top: int, node: int, parent: int, rise: float, flow: float) -> None:
    """Cut the subtree of `top` loose, and hang it by its member `node` from `parent`."""
    while True:
        old_parent, old_rise, old_flow = tree.parent[node], tree.rise[node], tree.flow[node]
        _detach(tree, node)
        _attach(tree, node, parent)
        tree.rise[node], tree.flow[node] = rise, flow
        if node == top:
            return
        node, parent, rise, flow = old_parent, node, -old_rise, -old_flow


@kernel
def _higher(tree: Tree, node: int, other: int) -> int:
    return node if other == NONE or tree.depth[node] < tree.depth[other] else other


@kernel
def _pivot(tree: Tree, scratch: Scratch, high: int, low: int, length: float) -> None:
    """Send mass over the edge from `high` to `low` for as long as that lowers the cost.

    An edge that empties on the way is reversed, at twice its length in gain; the last one leaves.
    """
    gain = tree.potential[high] - tree.potential[low] - length
    apex, front, back = _opposed_edges(tree, scratch.cycle, high, low)
    top_high = top_low = leaving = NONE  # the highest reversed edge of each side
    above_high = False
    while gain > 0:
        node, side = _first_to_empty(tree, scratch.cycle, front, back)
        if node == NONE:
            break
        leaving, above_high = node, side
        gain -= 2 * abs(tree.rise[node])
        tree.rise[node] = -tree.rise[node]
        if side:
            top_high = _higher(tree, node, top_high)
        else:
            top_low = _higher(tree, node, top_low)
    if leaving == NONE:
        return
    sign = 1.0 if above_high else -1.0
    amount = sign * tree.flow[leaving]
    _push(tree, high, apex, -amount)
    _push(tree, low, apex, amount)
    inner, outer = (high, low) if above_high else (low, high)
    top_inner, top_outer = (top_high, top_low) if above_high else (top_low, top_high)
    _rehang(tree, leaving, inner, outer, sign * length, sign * amount)
    order = scratch.order
    if top_inner != leaving:
        _update_potentials(tree, order[: _list_subtree(tree, top_inner, order)])
    top = inner if top_outer == NONE else top_outer
    _update_potentials(tree, order[: _list_subtree(tree, top, order)])


@kernel
def _most_profitable(edges: Edges, potential: np.ndarray, start: int, stop: int) -> int:
    """The edge of a block whose ends differ most in potential beyond its length, or -1."""
    best, best_gain = -1, 0.0
    for edge in range(np.uint64(start), np.uint64(stop)):
        tail, head = potential[edges.tail[edge]], potential[edges.head[edge]]
        gain = abs(tail - head) - edges.length[edge] * (1 + LENGTH_TOLERANCE)
        if gain > best_gain and gain > POTENTIAL_TOLERANCE * abs(tail):
            best, best_gain = np.int64(edge), gain  # type: ignore[assignment]
    return best


@kernel
def _improve(edges: Edges, tree: Tree, scratch: Scratch, budget: int) -> int:
    """Pivot until no edge is profitable. Return the pivots left, negative if they ran out."""
    count = len(edges.length)
    start = unprofitable = 0
    while unprofitable < count and budget >= 0:
        stop = min(start + PRICING_BLOCK, count)
        edge = _most_profitable(edges, tree.potential, start, stop)
        unprofitable += stop - start
        if edge >= 0:
            high, low = edges.tail[edge], edges.head[edge]
            if tree.potential[high] < tree.potential[low]:
                high, low = low, high
            _pivot(tree, scratch, high, low, edges.length[edge])
            unprofitable = 0
            budget -= 1
        start = stop if stop < count else 0
    return budget


@kernel
def _optimise(
    edges: Edges,
    measures: SparseRows,
    tree: Tree,
    scratch: Scratch,
    source: int,
    target: int,
    budget: int,
) -> float:
    """Return the cost once the duality gap has closed, or NaN if the pivots run out."""
    size = _route_supply(measures, tree, scratch.order, source, target)
    while True:
        for node in scratch.order[1:size]:
            length = abs(tree.rise[node])
            tree.rise[node] = length if tree.flow[node] >= 0 else -length
        _update_potentials(tree, scratch.order[1:size])
        before, budget = budget, _improve(edges, tree, scratch, budget)
        if budget < 0:
            return np.nan
        if budget < before:  # Pivots leave rounding in the flows, which long edges magnify.
            _route_supply(measures, tree, scratch.order, source, target)
        cost = gap = 0.0
        for node in scratch.order[1:size]:
            work = tree.flow[node] * tree.rise[node]
            cost += abs(work)
            gap += abs(work) - work
        if gap <= GAP_TOLERANCE * scratch.distance[target]:
            return cost


@kernel
def _record_plan(tree: Tree, solutions: Solutions, row: int) -> None:
    for node in range(len(tree.parent)):
        if tree.parent[node] != NONE:
            solutions.potential[row, node] = tree.potential[node]
            solutions.parent[row, node] = tree.parent[node]
            solutions.flow[row, node] = tree.flow[node]


@kernel
def solve_pairs(
    graph: SparseRows,
    edges: Edges,
    measures: SparseRows,
    pairs: np.ndarray,
    tree: Tree,
    scratch: Scratch,
    solutions: Solutions,
    max_pivots: int,
) -> None:
    """Solve each pair, warm-started from the one before it if both have the same source.

    The source is the root. Potentials are then small, and so precise, wherever the mass is large.
    """
    for row in range(len(pairs)):
        source, target = pairs[row, 0], pairs[row, 1]
        if row == 0 or source != pairs[row - 1, 0]:
            _plant_shortest_path_tree(graph, tree, scratch, source)
        solutions.distance[row] = scratch.distance[target]
        solutions.cost[row] = _optimise(edges, measures, tree, scratch, source, target, max_pivots)
        if len(solutions.flow):
            _record_plan(tree, solutions, row)
