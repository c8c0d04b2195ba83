"""What is measured of one head on one input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from curvgraph.geometry.curvature import EdgeCurvatures
from curvgraph.models.tokens import patch_name


@dataclass(frozen=True)
class Nodes:
    """The tokens of one input that become a graph's nodes."""

    columns: np.ndarray  # in the padded map
    positions: np.ndarray  # among the real tokens
    labels: np.ndarray
    allowed: np.ndarray  # (windows, nodes, nodes)
    grid: tuple[int, int] | None  # of the image's patches
    cells: np.ndarray | None  # (windows, nodes): the place in that grid, or -1

    def name(self, window: int, node: int) -> str:
        if self.grid is None or self.cells is None or self.cells[window, node] < 0:
            return str(self.labels[node])
        return patch_name(*divmod(self.cells[window, node], self.grid[1]))


@dataclass(frozen=True)
class HeadResult:
    input: int
    stack: str
    layer: int
    head: int
    nodes: Nodes
    windows: Sequence[EdgeCurvatures]
    concentration: dict[str, float]
    on_tokens: dict[str, Any] | None = None  # for an example
