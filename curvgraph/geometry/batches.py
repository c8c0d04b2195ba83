"""The curvature of a batch of maps, on a pool of threads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from curvgraph.geometry.curvature import map_curvature, share_threads
from curvgraph.geometry.graph import build_graph
from curvgraph.geometry.spec import EdgeChoice, GraphSpec
from curvgraph.parallel import map_threads


class Maps(NamedTuple):
    """Several maps of one size, of which some tokens are nodes."""

    attention: np.ndarray  # (maps, n, n)
    is_node: np.ndarray  # (maps, n)
    values: np.ndarray | None  # (maps, n, d)
    spec: GraphSpec
    threads: int

    def among_nodes(self, item: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """One map's nodes, their attention and their values."""
        nodes, attention = np.flatnonzero(self.is_node[item]), self.attention[item]
        if len(nodes) < len(attention):
            attention = attention.take(nodes, 0).take(nodes, 1)
        return nodes, attention, None if self.values is None else self.values[item, nodes]

    def curvatures(
        self, keys: Sequence[tuple[int, ...]], edges: EdgeChoice, ends: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The computed edges as rows of (map, token, token), by map, and their curvatures."""
        workers, threads_each = share_threads(self.threads, len(keys), edges, self.is_node.shape[1])

        def solve(item: int) -> tuple[np.ndarray, np.ndarray]:
            nodes, attention, values = self.among_nodes(item)
            graph = build_graph(attention, self.spec, values)
            own_ends = None if ends is None else ends[item][:, nodes]
            found, _ = map_curvature(graph, edges, keys[item], own_ends, threads_each)
            pairs = nodes[found.pairs]
            return np.column_stack([np.full(len(pairs), item), pairs]), found.curvature

        found = [(np.empty((0, 3), np.int64), np.empty(0))]
        found += map_threads(solve, range(len(keys)), workers)
        places, curvature = map(np.concatenate, zip(*found, strict=True))
        return places, curvature
