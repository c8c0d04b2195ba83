"""Per-token curvature for the few inputs that a report shows as examples."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from curvgraph.geometry.curvature import EdgeCurvatures, mean_at_nodes, node_curvature
from curvgraph.geometry.graph import TokenGraph
from curvgraph.inputs.loader import Input
from curvgraph.profiling.journal import HeadResult, Nodes

# The curvature of one window's shown tokens, and the edges that it comes from.
View = tuple[np.ndarray, EdgeCurvatures]

_MOST_WORDS = 256
_EDGES_LISTED = 5
_PICTURE_SIDE = 448


class Example:
    """An entry of examples.json, filled in head by head."""

    def __init__(self, entry: Input, picture: Image.Image | None) -> None:
        self.record: dict[str, Any] = {
            "input": entry.position,
            "name": entry.name,
            "image": picture and _encoded(picture),
            "layouts": [],
            "heads": [],
        }
        self._nodes: Nodes | None = None
        self._layout = 0

    def add(self, result: HeadResult) -> None:
        if result.nodes is not self._nodes:
            self._nodes, layouts = result.nodes, self.record["layouts"]
            if (layout := _layout(result.nodes)) not in layouts:
                layouts.append(layout)
            self._layout = layouts.index(layout)
        place = {"stack": result.stack, "layer": result.layer, "head": result.head}
        self.record["heads"].append(place | {"layout": self._layout} | (result.on_tokens or {}))


def view_edges(graph: TokenGraph, nodes: Nodes) -> View:
    return node_curvature(graph, _shown(nodes))


def token_view(result: HeadResult, views: Sequence[View | None]) -> dict[str, Any]:
    """Each token's curvature, and the lowest edges. Without a view, from the computed edges."""
    nodes, shown = result.nodes, _shown(result.nodes)
    found = [
        view or (mean_at_nodes(own, len(nodes.labels))[shown], own)
        for view, own in zip(views, result.windows, strict=True)
    ]
    curvature = np.concatenate([values for values, _ in found]).round(3).tolist()
    edges = [*enumerate(strongest for _, strongest in found), *enumerate(result.windows)]
    values = [None if math.isnan(value) else value for value in curvature]
    return {"curvature": values} | _lowest(edges, nodes, shown)


def _shown(nodes: Nodes) -> slice:
    """The tokens of each window that are shown: the first, or those around a later segment."""
    n = len(nodes.labels)
    count = n if nodes.cells is not None else min(n, _MOST_WORDS // len(nodes.allowed))
    wanted = np.flatnonzero(nodes.segments["answer"] if nodes.ends.all() else nodes.ends[0])
    start = (
        min(max(wanted[-1] + 1 - count, 0), max(wanted[0] - count // 4, 0)) if len(wanted) else 0
    )
    return slice(int(start), int(start) + count)


def _layout(nodes: Nodes) -> dict[str, Any]:
    windows, shown = len(nodes.allowed), _shown(nodes)
    places = range(shown.start, shown.stop)
    return {
        "tokens": [nodes.name(window, k) for window in range(windows) for k in places],
        "segments": nodes.segments.names[shown].tolist() * windows,
        "start": shown.start,
        "n_tokens": windows * len(nodes.labels),
        "grid": nodes.grid and list(nodes.grid),
        "cells": None if nodes.cells is None else nodes.cells.ravel().tolist(),
    }


def _lowest(edges: list[tuple[int, EdgeCurvatures]], nodes: Nodes, shown: slice) -> dict[str, Any]:
    shape = (len(edges), len(nodes.labels), len(nodes.labels))
    identities = np.concatenate(
        [np.ravel_multi_index((window, *part.pairs.T), shape) for window, part in edges]
    )
    identities, first_seen = np.unique(identities, return_index=True)
    curvature = np.concatenate([part.curvature for _, part in edges])[first_seen]
    (starts, goes), (_, first, second) = nodes.ends, np.unravel_index(identities, shape)
    is_chosen = (starts[first] & goes[second]) | (starts[second] & goes[first])
    identities, curvature = identities[is_chosen], curvature[is_chosen]
    lowest, span = [], range(shown.start, shown.stop)
    for k in np.argsort(curvature, kind="stable")[:_EDGES_LISTED]:
        window, *ends = map(int, np.unravel_index(identities[k], shape))
        places = [window * len(span) + span.index(end) if end in span else -1 for end in ends]
        names = [nodes.name(window, end) for end in ends]
        lowest.append([*places, *names, round(float(curvature[k]), 3)])
    return {"n_edges": len(identities), "lowest": lowest}


def _encoded(picture: Image.Image) -> str:
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()
