"""The graph of the mean of several heads' maps on one input."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from curvgraph.attention.maps import AttentionMap
from curvgraph.geometry.graph import TokenGraph, normalise_rows
from curvgraph.geometry.spec import GraphSpec
from curvgraph.geometry.tiled_graph import TiledGraph
from curvgraph.profiling.long_maps import HeadTiles, first_pass, is_long
from curvgraph.profiling.node_maps import read_maps
from curvgraph.profiling.node_masks import NodeMask


def mean_graphs(
    attention: AttentionMap, mask: NodeMask, heads: Sequence[int], position: int, spec: GraphSpec
) -> Iterator[TokenGraph]:
    """Yield the graph of each window. A long map is never held whole."""
    if is_long(attention, mask):
        tiles = [first_pass(attention, mask, head, position) for head in heads]
        yield TiledGraph(_MeanTiles(tiles), spec, on_tile=lambda *_: None)
        return
    window_count, n = mask.nodes.is_real.shape
    total = np.zeros((window_count, n, n))
    for head in heads:
        maps = read_maps(attention, mask, [head], position).attention
        assert maps is not None
        total += normalise_rows(maps[0].astype(float))
    for window_map in total:
        yield TokenGraph(window_map, spec)


class _MeanTiles:
    """The `LongMap` of the mean of some heads."""

    def __init__(self, heads: Sequence[HeadTiles]) -> None:
        self._heads = heads
        self.totals = np.ones_like(heads[0].totals)
        self.received = np.mean([head.received for head in heads], axis=0)
        self.looks_ahead = heads[0].looks_ahead

    def rows(self, nodes: np.ndarray, stop: int) -> np.ndarray:
        return self._mean(lambda head: head.rows(nodes, stop) / head.totals[nodes, None])

    def columns(self, nodes: np.ndarray, stop: int) -> np.ndarray:
        return self._mean(lambda head: head.columns(nodes, stop) / head.totals[:stop, None])

    def entries(self, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._mean(lambda head: head.entries(queries, keys) / head.totals[queries])

    def _mean(self, part_of: Callable[[HeadTiles], np.ndarray]) -> np.ndarray:
        return np.ascontiguousarray(sum(map(part_of, self._heads)) / len(self._heads))
