"""What every reader of graph files gives: the edges as the file lists them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from curvgraph.errors import CurvgraphError
from curvgraph.notes import Note

WEIGHT_NAMES = ("length", "weight", "distance", "cost")
MAX_ATTRIBUTES = 500
MAX_BYTES, _MAX_NODES, _MAX_EDGES = 500_000_000, 20_000_000, 100_000_000


@dataclass
class EdgeTable:
    description: str  # of the file, as it was read
    nodes: list[str]
    ends: np.ndarray  # (m, 2) numbers of nodes, with any loops and repeats
    is_directed: bool
    values: Mapping[str, Sequence[Any]]  # the edges' other columns or attributes
    lines: Sequence[int] = ()  # of each edge, in an edge list
    node_attributes: list[dict[str, Any]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    unnamed_weights: str | None = (
        None  # where the values called weight are, if the file has no names
    )


def as_columns(attributes: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """The values of each attribute, with an empty text for an edge that lacks it."""
    attributes = list(attributes)
    names = dict.fromkeys(name for of_edge in attributes for name in of_edge)
    if len(names) > MAX_ATTRIBUTES:
        raise CurvgraphError(
            f"The edges have more than the limit of {MAX_ATTRIBUTES} different attributes: keep "
            "those that you need."
        )
    return {str(name): [of_edge.get(name, "") for of_edge in attributes] for name in names}


def require_size(path: Path, nodes: int = 0, edges: int = 0, is_too_large: bool = False) -> None:
    """A graph is held in memory, and a small file can declare a huge one."""
    if nodes > _MAX_NODES or edges > _MAX_EDGES or is_too_large:
        raise CurvgraphError(
            f"{path} is past the limit for a graph ({MAX_BYTES // 10**6} MB, {_MAX_NODES:,} nodes "
            f"and {_MAX_EDGES:,} edges): give a part of it."
        )
