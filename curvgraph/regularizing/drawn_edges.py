"""From the curvatures of drawn edges to the mean and the variance of each map."""

import numpy as np
import torch
from torch import Tensor

from curvgraph.models.runtime import at_least_float32

# A mean can reach its target only if single edges may go at least this far below it.
_ROOM_BELOW_TARGET = 0.25


def floor_for(target: float | None) -> float:
    """Return the curvature below which a penalty lowers an edge no further."""
    return 0.0 if target is None else min(0.0, target - _ROOM_BELOW_TARGET)


class DrawnEdges:
    """The edges that were drawn from some maps, as rows of (map, token, token), map by map."""

    def __init__(
        self, edges: np.ndarray, curvature: Tensor, map_count: int, values: Tensor | None
    ) -> None:
        self._map, first_token, second_token = torch.as_tensor(edges.T, device=curvature.device)
        self.counts = torch.bincount(self._map, minlength=map_count)
        self._most_edges = int(self.counts.max()) if map_count else 0
        # An edge's rank is its place among those of its map.
        first_edges = self.counts.cumsum(0) - self.counts
        self._rank = torch.arange(len(self._map), device=self._map.device) - first_edges[self._map]
        shares = torch.ones_like(curvature)
        if values is not None:  # In value space an edge counts by its length.
            points = at_least_float32(values)
            offsets = points[self._map, first_token] - points[self._map, second_token]
            shares = offsets.norm(dim=-1).to(curvature.dtype)
        self._shares = shares / self._sum_by_map(shares)[self._map].clamp(min=1e-30)

    def means(self, curvature: Tensor) -> Tensor:
        return self._sum_by_map(curvature * self._shares)

    def variances(self, curvature: Tensor) -> Tensor:
        """Return each map's variance of curvature, estimated without bias."""
        deviations = curvature - self.means(curvature)[self._map]
        squares = self._sum_by_map(deviations.square() * self._shares)
        return squares * self.counts / (self.counts - 1).clamp(min=1)

    def _sum_by_map(self, terms: Tensor) -> Tensor:
        # Unlike index_add, this sum has a fixed order on any device.
        by_rank = terms.new_zeros(len(self.counts), self._most_edges)
        return by_rank.index_put((self._map, self._rank), terms).sum(1)
