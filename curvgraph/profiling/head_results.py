"""The nodes of one input's graphs, and what is measured of one head on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from curvgraph.contents import TEMPLATE, Segments, patch_name
from curvgraph.geometry.curvature import EdgeCurvatures


@dataclass(frozen=True)
class Nodes:
    """The tokens of one input that become a graph's nodes."""

    columns: np.ndarray  # each node's column in the padded map
    positions: np.ndarray  # each node's position among the real tokens
    labels: np.ndarray
    segments: Segments
    ends: np.ndarray  # (2, nodes): masks of two sets of nodes; only edges between them are solved
    answering: np.ndarray  # true for the queries of the answer
    is_real: np.ndarray  # (windows, nodes): false where a window is padded
    looks_ahead: bool  # whether any query may see a later token
    grid: tuple[int, int] | None  # the rows and columns of the image's patches
    cells: np.ndarray | None  # (windows, nodes): each node's place in that grid, or -1
    # (windows, nodes, 2): each patch's row and column in that grid, or else in its tile; or -1
    patch_places: np.ndarray

    @property
    def prompt_content(self) -> np.ndarray:
        """A mask of the prompt without its usual sinks: the first token and template tokens."""
        is_content = ~self.segments[TEMPLATE] & (self.positions > 0) & ~self.answering
        return np.asarray(self.segments["prompt"] & is_content)

    def name(self, window: int, node: int) -> str:
        """The node's token, or its row and column if it is a patch."""
        if self.grid is None or self.cells is None or self.cells[window, node] < 0:
            return str(self.labels[node])
        _, grid_width = self.grid
        row, column = divmod(self.cells[window, node], grid_width)
        return patch_name(row, column)


class TokenNumbers(NamedTuple):
    """The columns of tokens.csv that have these names, each of the shape (windows, nodes)."""

    received: np.ndarray
    entropy: np.ndarray
    curvature: np.ndarray


class TokenResult(NamedTuple):
    """What was measured of each token of one input, in one head."""

    input: int
    stack: str
    layer: int
    head: int | None  # None stands for the mean of the layer's heads.
    nodes: Nodes
    numbers: TokenNumbers


@dataclass(frozen=True)
class HeadResult:
    """What was measured of one head on one input."""

    input: int
    stack: str
    layer: int
    head: int
    nodes: Nodes
    windows: Sequence[EdgeCurvatures]
    # Each window's estimated mean, or None if the plain mean of its edges is as good.
    means: Sequence[float | None]
    measures: dict[str, float]
    total_variations: np.ndarray | None = None  # of all windows' edges, if those are saved
    tokens: TokenResult | None = None  # if tokens are saved
    on_tokens: dict[str, Any] | None = None  # the head's view, if the input is an example
