"""The inputs that a report shows as examples: which they are, and what is kept of each."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from curvgraph.columns import Head
from curvgraph.inputs.loader import Input
from curvgraph.profiling.head_results import HeadResult, Nodes
from curvgraph.profiling.token_views import shown_tokens, shown_windows
from curvgraph.reporting.examples import base64_thumbnail


@dataclass(frozen=True)
class ExampleChoice:
    """Which inputs become examples, and which heads are shown on them."""

    first: int = 0  # how many of the first usable inputs are examples
    # A pass that only adds examples lists the heads to show on each input. None means all heads.
    heads: Mapping[int, Collection[Head] | None] = field(default_factory=dict)

    def has(self, input_: Input) -> bool:
        """Whether this input is an example."""
        return input_.order < self.first or input_.position in self.heads

    def needs(self, input_: Input, head: Head) -> bool:
        """Whether this head must be measured on this input."""
        wanted = self.heads.get(input_.position)
        return wanted is None or head in wanted


class Example:
    """An entry of examples.json, filled in head by head."""

    def __init__(
        self,
        input_: Input,
        picture: Image.Image | None,
        spell: Callable[[Sequence[str]], list[str]],
    ) -> None:
        self.record: dict[str, Any] = {
            "input": input_.position,
            "name": input_.name,
            "image": None if picture is None else base64_thumbnail(picture),
            "layouts": [],
            "heads": [],
        }
        self._spell = spell
        self._latest_nodes: Nodes | None = None
        self._latest_layout_index = 0

    def add(self, result: HeadResult) -> None:
        """Add one head. Heads with the same tokens share one layout."""
        if result.nodes is not self._latest_nodes:
            self._latest_nodes = result.nodes
            layouts = self.record["layouts"]
            layout = self._layout_of(result.nodes)
            if layout not in layouts:
                layouts.append(layout)
            self._latest_layout_index = layouts.index(layout)
        place = {"stack": result.stack, "layer": result.layer, "head": result.head}
        view = result.on_tokens or {}
        self.record["heads"].append(place | {"layout": self._latest_layout_index} | view)

    def _layout_of(self, nodes: Nodes) -> dict[str, Any]:
        """The tokens of a graph as a page needs them: their texts, segments and places."""
        n = len(nodes.labels)
        windows = shown_windows(nodes)
        names = [nodes.name(window, k) for window in range(windows) for k in range(n)]
        segments = nodes.segments.names.tolist() * windows
        shown_span = shown_tokens(nodes) if windows == 1 else slice(0, None)
        layout = {
            "tokens": names[shown_span],
            "segments": segments[shown_span],
            "start": shown_span.start,
            "n_tokens": n * len(nodes.is_real),
            "grid": None if nodes.grid is None else list(nodes.grid),
            "cells": None if nodes.cells is None else nodes.cells.ravel().tolist(),
            "windows": windows,
            "texts": names if nodes.grid else self._spell(names),
            "all_segments": segments,
        }
        if len(nodes.is_real) == 1 and (nodes.positions != np.arange(n)).any():
            layout["positions"] = nodes.positions.tolist()
        if not nodes.ends.all():
            layout["ends"] = [np.tile(mask, windows).astype(int).tolist() for mask in nodes.ends]
        return layout
