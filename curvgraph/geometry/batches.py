"""The curvature of a batch of maps, on a pool of threads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from curvgraph.geometry.curvature import map_curvature, share_threads
from curvgraph.geometry.graph import build_graph
from curvgraph.geometry.spec import EdgeChoice, GraphSpec
from curvgraph.parallel import map_threads


class Maps(NamedTuple):
    """Several attention maps of one size, with a mask of the tokens that are nodes."""

    attention: np.ndarray  # (maps, n, n)
    is_node: np.ndarray  # (maps, n)
    values: np.ndarray | None  # (maps, n, d)
    spec: GraphSpec
    threads: int

    def among_nodes(self, map_index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return one map's nodes, the attention among them, and their value vectors."""
        nodes = np.flatnonzero(self.is_node[map_index])
        attention = self.attention[map_index]
        if len(nodes) < len(attention):
            attention = attention.take(nodes, 0).take(nodes, 1)
        values = None if self.values is None else self.values[map_index, nodes]
        return nodes, attention, values

    def curvatures(
        self, keys: Sequence[tuple[int, ...]], edges: EdgeChoice, ends: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the computed edges and their curvatures.

        Each edge is a row of (map, token, token), and the rows are sorted by map.
        """
        n = self.is_node.shape[1]
        workers, threads_per_map = share_threads(self.threads, len(keys), edges, n)

        def solve(map_index: int) -> tuple[np.ndarray, np.ndarray]:
            nodes, attention, values = self.among_nodes(map_index)
            graph = build_graph(attention, self.spec, values)
            node_ends = None if ends is None else ends[map_index][:, nodes]
            solved, _ = map_curvature(graph, edges, keys[map_index], node_ends, threads_per_map)
            pairs = nodes[solved.pairs]
            return np.column_stack([np.full(len(pairs), map_index), pairs]), solved.curvature

        # The empty arrays give the result its shape even if there are no maps.
        per_map = [(np.empty((0, 3), np.int64), np.empty(0))]
        per_map += map_threads(solve, range(len(keys)), workers)
        places, curvature = map(np.concatenate, zip(*per_map, strict=True))
        return places, curvature
