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
MAX_BYTES = 500_000_000
_MAX_NODES = 20_000_000
_MAX_EDGES = 100_000_000


@dataclass
class EdgeTable:
    description: str  # what the file was read as
    nodes: list[str]
    ends: np.ndarray  # (m, 2) numbers of nodes, with any loops and repeats
    is_directed: bool
    values: Mapping[str, Sequence[Any]]  # the edges' other columns or attributes
    lines: Sequence[int] = ()  # each edge's line number, if the file is an edge list
    node_attributes: list[dict[str, Any]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    # If the file names no columns, this says where the values that are called weight came from.
    unnamed_weights: str | None = None


def as_columns(edge_attributes: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Return the values of each attribute, with an empty text for an edge that lacks it."""
    edge_attributes = list(edge_attributes)
    names = dict.fromkeys(name for attributes in edge_attributes for name in attributes)
    if len(names) > MAX_ATTRIBUTES:
        raise CurvgraphError(
            f"The edges have more than the limit of {MAX_ATTRIBUTES} different attributes: keep "
            "those that you need."
        )
    return {
        str(name): [attributes.get(name, "") for attributes in edge_attributes] for name in names
    }


def require_size(path: Path, nodes: int = 0, edges: int = 0, is_too_large: bool = False) -> None:
    """Refuse a graph that is too large to hold in memory. A small file can declare a huge one."""
    if nodes > _MAX_NODES or edges > _MAX_EDGES or is_too_large:
        raise CurvgraphError(
            f"{path} is past the limit for a graph ({MAX_BYTES // 10**6} MB, {_MAX_NODES:,} nodes "
            f"and {_MAX_EDGES:,} edges): give a part of it."
        )
