"""Collecting each head's measurements into a report's tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from curvgraph.geometry.curvature import EdgeCurvatures
from curvgraph.profiling.statistics import Weighted, equally_weighted, mixture, moments, pooled
from curvgraph.reporting.schema import COLUMNS, CONCENTRATION, make_table


@dataclass(frozen=True)
class HeadResult:
    """One head on one input."""

    input: int
    stack: str
    layer: int
    head: int
    positions: np.ndarray  # of the nodes, among the input's real tokens
    labels: np.ndarray
    windows: Sequence[EdgeCurvatures]
    concentration: dict[str, float]

    @property
    def identity(self) -> dict[str, Any]:
        return {"input": self.input, "stack": self.stack, "layer": self.layer, "head": self.head}


class Results:
    def __init__(self, seed: int, save_edges: bool) -> None:
        self.seed, self.save_edges = seed, save_edges
        self.samples: list[dict[str, Any]] = []
        self.edges: list[HeadResult] = []
        # By layer, head and input. Dictionaries keep the order in which the model ran.
        self.curvatures: dict[tuple[str, int], dict[int, dict[int, Weighted]]] = {}

    def add(self, result: HeadResult) -> None:
        curvature = mixture([equally_weighted(window.curvature) for window in result.windows])
        heads = self.curvatures.setdefault((result.stack, result.layer), {})
        heads.setdefault(result.head, {})[result.input] = curvature
        size = {"n_tokens": len(result.positions)}
        self.samples.append(result.identity | size | moments(curvature) | result.concentration)
        if self.save_edges:
            self.edges.append(result)

    def tables(self) -> dict[str, pd.DataFrame]:
        samples = make_table("samples", sorted(self.samples, key=lambda row: row["input"]))
        heads, layers = [], []
        for (stack, layer), by_head in self.curvatures.items():
            place = {"stack": stack, "layer": layer}
            by_input = defaultdict(list)
            for head, inputs in by_head.items():
                heads.append(place | {"head": head} | pooled(list(inputs.values()), self.seed))
                for position, curvature in inputs.items():
                    by_input[position].append(curvature)
            mixed = [mixture(parts) for parts in by_input.values()]
            layers.append(place | {"n_heads": len(by_head)} | pooled(mixed, self.seed))
        tables = {
            "heads": _with_concentration("heads", heads, samples, ["stack", "layer", "head"]),
            "layers": _with_concentration("layers", layers, samples, ["stack", "layer"]),
            "samples": samples,
        }
        return tables | ({"edges": self._edge_table()} if self.save_edges else {})

    def _edge_table(self) -> pd.DataFrame:
        ordered = sorted(self.edges, key=lambda result: result.input)
        parts = [
            _edge_columns(result, number)
            for result in ordered
            for number in range(len(result.windows))
        ]
        columns = {
            name: np.concatenate([part[name] for part in parts]) for name in COLUMNS["edges"]
        }
        return make_table("edges", columns)


def _edge_columns(result: HeadResult, window: int) -> dict[str, np.ndarray]:
    pairs, curvature, weight = result.windows[window]
    constants: dict[str, Any] = result.identity | {
        "window": window,
        "stack": np.array(result.stack, object),
    }
    columns = {name: np.broadcast_to(value, len(pairs)) for name, value in constants.items()}
    for end, nodes in zip(("source", "target"), pairs.T, strict=True):
        columns |= {end: result.positions[nodes], f"{end}_token": result.labels[nodes]}
    return columns | {"weight": weight, "curvature": curvature}


def _with_concentration(
    table: str, rows: list[dict[str, Any]], samples: pd.DataFrame, keys: list[str]
) -> pd.DataFrame:
    means = samples.groupby(keys)[list(CONCENTRATION)].mean()
    return make_table(table, pd.DataFrame(rows).join(means, on=keys))
