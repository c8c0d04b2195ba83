"""Transport on a large sparse graph, where each edge's problem is on its ends' neighbours alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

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
from curvgraph.geometry.solver.simd import (
    WIDTH,
    aligned,
    largest,
    load,
    padded,
    smaller,
    splat,
    store,
)
from curvgraph.geometry.solver.simplex import SLACK, optimise
from curvgraph.parallel import map_threads

_DISTANCES_AT_ONCE = 1 << 25
_TASKS_PER_THREAD = 8


class SparseRows(NamedTuple):
    """A matrix in CSR form: row v is `columns` and `values` from `starts[v]` to `starts[v + 1]`."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: csr_array) -> "SparseRows":
        matrix.sort_indices()
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(INDEX), matrix.data)


class Distances(NamedTuple):
    """From some nodes to all that matter, `WIDTH` sources side by side."""

    slot: np.ndarray  # of each source
    values: np.ndarray  # (groups, nodes, WIDTH)


def solve_edges(
    adjacency: csr_array, masses: csr_array, pairs: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """W1 and the distance for each edge. A node's mass lies on itself and its neighbours."""
    graph, measures, sizes = SparseRows.of(adjacency), SparseRows.of(masses), np.diff(masses.indptr)
    # Distances are found from the neighbours of the end that has fewer.
    pairs = np.where((sizes[pairs[:, :1]] <= sizes[pairs[:, 1:]]), pairs, pairs[:, ::-1])
    order, results = np.argsort(pairs[:, 0], kind="stable"), np.empty((len(pairs), 2))
    reach = _reach(adjacency)
    for rows, sources in _portions(masses, pairs[order, 0]):
        distances = _distances(graph, sources, reach, threads)

        def run(edges: np.ndarray, distances: Distances = distances) -> None:
            results[edges] = _solve_some(measures, distances, pairs[edges], sizes[pairs[edges]])

        tasks = min(threads * _TASKS_PER_THREAD, len(order[rows]))
        map_threads(run, np.array_split(order[rows], tasks), threads)
    return results[:, 0], results[:, 1]


def _reach(adjacency: csr_array) -> np.ndarray:
    """The longest walk of three edges from each node: no distance that is needed is longer."""
    reach, has_edges = np.zeros(adjacency.shape[0]), np.diff(adjacency.indptr) > 0
    for _ in range(3):
        walks = adjacency.data + reach[adjacency.indices]
        reach[has_edges] = np.maximum.reduceat(walks, adjacency.indptr[:-1][has_edges])
    return reach * (1 + 1e-9)


def _portions(masses: csr_array, firsts: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of edges whose distances fit in memory together, and the nodes that those start from."""
    most = max(_DISTANCES_AT_ONCE // masses.shape[0], WIDTH)
    start = 0
    sources: dict[int, None] = {}  # Neighbours stay together, and so share their searches.
    for node, place in zip(*np.unique(firsts, return_index=True), strict=True):
        if len(sources) >= most:
            yield slice(start, place), np.array(list(sources))
            start, sources = place, {}
        sources |= dict.fromkeys(
            masses.indices[masses.indptr[node] : masses.indptr[node + 1]].tolist()
        )
    yield slice(start, None), np.array(list(sources))


def _distances(
    graph: SparseRows, sources: np.ndarray, reach: np.ndarray, threads: int
) -> Distances:
    n, groups = len(reach), padded(len(sources)) // WIDTH
    found = Distances(
        np.zeros(n, np.int64), aligned(groups * n * WIDTH, None).reshape(groups, n, WIDTH)
    )
    found.slot[sources] = np.arange(len(sources))

    def run(own: np.ndarray) -> None:
        queue, is_queued = np.zeros(n + 1, INDEX), np.zeros(n, bool)
        for group in own:
            starts = sources[group * WIDTH : (group + 1) * WIDTH]
            _search(graph, starts, reach[starts].max(), found.values[group], queue, is_queued)

    map_threads(run, np.array_split(np.arange(groups), threads * _TASKS_PER_THREAD), threads)
    return found


@kernel
def _search(
    graph: SparseRows,
    sources: np.ndarray,
    reach: float,
    distances: np.ndarray,
    queue: np.ndarray,
    is_queued: np.ndarray,
) -> None:
    """Bellman and Ford's search from `WIDTH` sources at once, as far as `reach`."""
    for node in range(len(distances)):
        store(distances, node * WIDTH, splat(reach))
    for lane, source in enumerate(sources):
        distances[source, lane], queue[lane], is_queued[source] = 0.0, source, True
    front, back = 0, len(sources)
    while front != back:
        node = queue[INDEX(front)]
        front, is_queued[node] = (front + 1) * (front + 1 < len(queue)), False
        own = load(distances, node * WIDTH)
        for edge in range(np.uint64(graph.starts[node]), np.uint64(graph.starts[node + 1])):
            other = graph.columns[edge]
            before, through = load(distances, other * WIDTH), own + splat(graph.values[edge])
            store(distances, other * WIDTH, smaller(through, before))
            is_new = (largest(before - through) > 0) & (not is_queued[other])
            queue[INDEX(back)] = other
            is_queued[other] |= is_new
            back = (back + is_new) * (back + is_new < len(queue))


def _solve_some(
    measures: SparseRows, distances: Distances, pairs: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    n = int(sizes.sum(1).max())
    count = int((sizes[:, 0] * (sizes[:, 1] // WIDTH + 2)).max())
    room = new_workspace(n, count, len(distances.slot))
    results = np.empty((len(pairs), 2))
    _solve_each(
        measures,
        distances,
        np.ascontiguousarray(pairs, INDEX),
        room,
        results,
        transport.PIVOTS_PER_NODE,
    )
    for row in np.flatnonzero(np.isnan(results[:, 0])):
        supply, demand = (slice(*measures.starts[node : node + 2]) for node in pairs[row])
        group, lane = np.divmod(distances.slot[measures.columns[supply], None], WIDTH)
        costs = distances.values[group, measures.columns[demand], lane]
        results[row, 0] = transport.solve_with_pot(
            measures.values[supply], measures.values[demand], costs
        )
    return results


@step
def _between(distances: Distances, source: int, node: int) -> float:
    slot = np.uint64(distances.slot[source])
    return float(distances.values[slot // np.uint64(WIDTH), node, slot % np.uint64(WIDTH)])


@step
def _list_supplies(
    measures: SparseRows, room: Workspace, source: int, target: int
) -> tuple[int, int]:
    """Shared mass stays where it is. Returns the numbers of givers and of all nodes."""
    for end, sign in ((source, 1.0), (target, -1.0)):
        for entry in range(measures.starts[end], measures.starts[end + 1]):
            room.net[measures.columns[entry]] += sign * measures.values[entry]
    givers = n = 0
    for end, sign in ((source, 1.0), (target, -1.0)):
        givers = n
        for entry in range(measures.starts[end], measures.starts[end + 1]):
            node = measures.columns[entry]
            if sign * room.net[node] > 0:
                room.nodes[n], room.tree.supply[n], room.net[node] = node, room.net[node], 0.0
                n += 1
    return givers, n


@step
def _connect(distances: Distances, room: Workspace, givers: int, n: int) -> int:
    """Join every giver to every taker, and return the number of blocks."""
    count = 0
    for giver in range(givers):
        row, first = row_of(room, giver, givers, n)
        for taker in range(np.uint64(givers), np.uint64(n)):
            length = _between(distances, room.nodes[giver], room.nodes[taker])
            row[np.uint64(np.int64(taker) - first)] = SLACK * length
        count = add_blocks(room.blocks, row, giver, givers)
    return count


@kernel
def _solve_each(
    measures: SparseRows,
    distances: Distances,
    pairs: np.ndarray,
    room: Workspace,
    results: np.ndarray,
    pivots_per_node: int,
) -> None:
    for row in range(len(pairs)):
        source, target = pairs[row, 0], pairs[row, 1]
        distance = _between(distances, source, target)
        givers, n = _list_supplies(measures, room, source, target)
        results[row, 0], results[row, 1] = 0.0, distance
        if 0 < givers < n:
            count = _connect(distances, room, givers, n)
            plant_greedily(room, givers, n, count)
            size = put_in_order(room.tree, n)
            budget = pivots_per_node * n
            results[row, 0] = optimise(room.blocks, count, room.tree, n, size, distance, budget)
