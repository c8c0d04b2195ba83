"""The inputs that a report shows as examples: which they are, and what is kept of each."""

import base64
import io
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from curvgraph.columns import Head
from curvgraph.inputs.loader import Input
from curvgraph.profiling.head_results import HeadResult, Nodes
from curvgraph.profiling.token_views import shown_tokens, shown_windows

_PICTURE_SIDE = 448


@dataclass(frozen=True)
class ExampleChoice:
    first: int = 0  # so many of the usable inputs
    # In a pass for examples alone: the heads to show on each input, or None for all.
    heads: Mapping[int, Collection[Head] | None] = field(default_factory=dict)

    def has(self, entry: Input) -> bool:
        return entry.order < self.first or entry.position in self.heads

    def needs(self, entry: Input, head: Head) -> bool:
        """Whether this head must be measured on this input."""
        wanted = self.heads.get(entry.position)
        return wanted is None or head in wanted


class Example:
    """An entry of examples.json, filled in head by head."""

    def __init__(
        self,
        entry: Input,
        picture: Image.Image | None,
        spell: Callable[[Sequence[str]], list[str]],
    ) -> None:
        self.record: dict[str, Any] = {
            "input": entry.position,
            "name": entry.name,
            "image": picture and _encoded(picture),
            "layouts": [],
            "heads": [],
        }
        self._spell = spell
        self._nodes: Nodes | None = None
        self._layout = 0

    def add(self, result: HeadResult) -> None:
        if result.nodes is not self._nodes:
            self._nodes, layouts = result.nodes, self.record["layouts"]
            if (layout := self._layout_of(result.nodes)) not in layouts:
                layouts.append(layout)
            self._layout = layouts.index(layout)
        place = {"stack": result.stack, "layer": result.layer, "head": result.head}
        self.record["heads"].append(place | {"layout": self._layout} | (result.on_tokens or {}))

    def _layout_of(self, nodes: Nodes) -> dict[str, Any]:
        windows, n, shown = shown_windows(nodes), len(nodes.labels), shown_tokens(nodes)
        names = [nodes.name(window, k) for window in range(windows) for k in range(n)]
        segments = nodes.segments.names.tolist() * windows
        shown = shown if windows == 1 else slice(0, None)
        return {
            "tokens": names[shown],
            "segments": segments[shown],
            "start": shown.start,
            "n_tokens": n * len(nodes.allowed),
            "grid": nodes.grid and list(nodes.grid),
            "cells": None if nodes.cells is None else nodes.cells.ravel().tolist(),
            "windows": windows,
            "texts": names if nodes.grid else self._spell(names),
            "all_segments": segments,
        }


def _encoded(picture: Image.Image) -> str:
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()
