"""The graph of a long attention map in value space, which holds neither edges nor distances."""

from collections.abc import Callable

import numpy as np

from curvgraph.geometry.solver.bounds import euclidean_bounds, means_of, radii_of
from curvgraph.geometry.solver.edges import Weights, edge_mask
from curvgraph.geometry.solver.euclidean import distances_between
from curvgraph.geometry.solver.streamed import solve_streamed
from curvgraph.geometry.solver.transport import Solutions
from curvgraph.geometry.spec import GraphSpec
from curvgraph.geometry.tiled_graph import LongMap, TiledGraph, in_tiles
from curvgraph.geometry.value_space import are_apart


class TiledValueGraph(TiledGraph):
    """What a `ValueGraph` is for a whole map. Distances are computed whenever they are needed."""

    def __init__(
        self,
        attention: LongMap,
        spec: GraphSpec,
        values: np.ndarray,
        on_tile: Callable[[Weights, np.ndarray], None],
    ) -> None:
        self._values = values.astype(float)
        self._largest_distance = max(
            self._distances(nodes, nodes[-1] + 1).max()
            for nodes in in_tiles(np.arange(len(values)))
        )
        super().__init__(attention, spec, on_tile)

    def _distances(self, nodes: np.ndarray, stop: int) -> np.ndarray:
        return distances_between(self._values[nodes], self._values[:stop])

    def _are_apart(self, nodes: np.ndarray, stop: int) -> np.ndarray:
        return are_apart(self._distances(nodes, stop), self._largest_distance)

    def _scan(self, on_tile: Callable[[Weights, np.ndarray], None]) -> None:
        for nodes in in_tiles(np.arange(self.n)):
            tile = self._tile_of(nodes)
            on_tile(tile, edge_mask(tile) & self._are_apart(nodes, nodes[-1] + 1))

    def edges_from(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_edge, weights = super().edges_from(nodes)
        return is_edge & self._are_apart(nodes, self.n), weights

    def _support(self) -> Weights:
        return self.tile._replace(min_weight=-1.0, least=np.zeros(self.n))

    def lengths(self, pairs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        offsets = self._values[pairs[:, 0]] - self._values[pairs[:, 1]]
        return np.asarray(np.linalg.norm(offsets, axis=1))

    def bounds(self, pairs: np.ndarray) -> np.ndarray:
        tiles = in_tiles(np.arange(self.n))
        means = np.concatenate([means_of(self.measures(nodes)[0], self._values) for nodes in tiles])
        radii = radii_of(self._values, means)
        bounds = np.empty((len(pairs), 2))
        for portion, measures, rows in self._in_portions(pairs):
            bounds[portion] = euclidean_bounds(measures, rows, radii, means, pairs[portion])
        return np.asarray(bounds / self.lengths(pairs)[:, None])

    def prepare(self, pairs: np.ndarray, plans: bool = False) -> tuple[np.ndarray, np.ndarray]:
        return pairs, np.arange(len(pairs))

    def solve(self, pairs: np.ndarray, plans: bool = False) -> Solutions:
        measures, rows = self._measures_of_ends(pairs)
        return solve_streamed(measures, self._values, rows, self.lengths(pairs), plans)
