"""For a few inputs, each head's curvature on the tokens themselves."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from curvgraph.geometry.curvature import EdgeCurvatures
from curvgraph.geometry.nodes import mean_at_nodes, node_curvature
from curvgraph.geometry.parallel import map_threads
from curvgraph.profiling.batches import Input
from curvgraph.profiling.results import HeadResult, Nodes
from curvgraph.profiling.settings import Settings

_MOST_WORDS = 256
_EDGES_LISTED = 5
_PICTURE_SIDE = 448


class Example:
    """An entry of examples.json, filled in layer by layer."""

    def __init__(self, entry: Input, picture: Image.Image | None, settings: Settings) -> None:
        self.settings = settings
        self.record: dict[str, Any] = {
            "input": entry.input,
            "name": entry.name,
            "image": picture and _encoded(picture),
            "layouts": [],
            "heads": [],
        }

    def add(self, results: Sequence[HeadResult], maps: Sequence[np.ndarray]) -> None:
        """Heads of one layer, with their maps: one for each head and window."""
        nodes, windows = results[0].nodes, len(results[0].windows)
        n = len(nodes.labels)
        count = n if nodes.cells is not None else min(n, _MOST_WORDS // windows)
        layout = _layout(nodes, windows, count)
        if layout not in self.record["layouts"]:
            self.record["layouts"].append(layout)
        computed = [edges for result in results for edges in result.windows]
        if self.settings.graph == "grc":
            found = [(mean_at_nodes(edges, n)[:count], edges) for edges in computed]
        else:
            found = map_threads(
                lambda rows: node_curvature(rows, self.settings.spec, count),
                maps,
                self.settings.threads,
            )
        for k, result in enumerate(results):
            own = found[k * windows : (k + 1) * windows]
            curvature = np.concatenate([values for values, _ in own]).round(3).tolist()
            edges = [
                (window, part)
                for window, (_, strongest) in enumerate(own)
                for part in (strongest, result.windows[window])
            ]
            self.record["heads"].append(
                {"stack": result.stack, "layer": result.layer, "head": result.head}
                | {"layout": self.record["layouts"].index(layout)}
                | {"curvature": [None if math.isnan(value) else value for value in curvature]}
                | _lowest(edges, nodes, count)
            )


def _layout(nodes: Nodes, windows: int, count: int) -> dict[str, Any]:
    return {
        "tokens": [nodes.name(window, k) for window in range(windows) for k in range(count)],
        "n_tokens": windows * len(nodes.labels),
        "grid": nodes.grid and list(nodes.grid),
        "cells": None if nodes.cells is None else nodes.cells.ravel().tolist(),
    }


def _lowest(edges: list[tuple[int, EdgeCurvatures]], nodes: Nodes, count: int) -> dict[str, Any]:
    shape = (len(edges), len(nodes.labels), len(nodes.labels))
    identities = np.concatenate(
        [np.ravel_multi_index((window, *part.pairs.T), shape) for window, part in edges]
    )
    identities, first_seen = np.unique(identities, return_index=True)
    curvature = np.concatenate([part.curvature for _, part in edges])[first_seen]
    lowest = []
    for k in np.argsort(curvature, kind="stable")[:_EDGES_LISTED]:
        window, *ends = map(int, np.unravel_index(identities[k], shape))
        places = [window * count + end if end < count else -1 for end in ends]
        names = [nodes.name(window, end) for end in ends]
        lowest.append([*places, *names, round(float(curvature[k]), 3)])
    return {"n_edges": len(identities), "lowest": lowest}


def _encoded(picture: Image.Image) -> str:
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()
