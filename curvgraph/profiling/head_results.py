"""The nodes of one input's graphs, and what is measured of one head on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from curvgraph.contents import TEMPLATE, Segments, patch_name
from curvgraph.geometry.curvature import EdgeCurvatures


@dataclass(frozen=True)
class Nodes:
    """The tokens of one input that become a graph's nodes."""

    columns: np.ndarray  # in the padded map
    positions: np.ndarray  # among the real tokens
    labels: np.ndarray
    segments: Segments
    ends: np.ndarray  # (2, nodes): between these two sets lie the edges to take
    answering: np.ndarray  # true for the queries of the answer
    allowed: np.ndarray  # (windows, nodes, nodes)
    grid: tuple[int, int] | None  # of the image's patches
    cells: np.ndarray | None  # (windows, nodes): the place in that grid, or -1

    @property
    def prompt_content(self) -> np.ndarray:
        """A mask of the prompt without its usual sinks: its first token, and a template's."""
        is_content = ~self.segments[TEMPLATE] & (self.positions > 0) & ~self.answering
        return np.asarray(self.segments["prompt"] & is_content)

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
    means: Sequence[float | None]  # where a window has a better one than that of its edges
    measures: dict[str, float]
    on_tokens: dict[str, Any] | None = None  # for an example
