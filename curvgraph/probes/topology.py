"""TopoLip (Chen, arXiv 2410.17628): how abruptly the shape of the data changes over depth."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import stdtrit

from curvgraph.options.declaring import option
from curvgraph.probes.base import Batch, Measurement, Probe

Diagram = Sequence[np.ndarray]  # the births and deaths of H0 and of H1

# Distances reach ripser in float32, so a smaller change than this share is none.
_UNCHANGED = 1e-5
_JACKKNIFE_GROUPS = 10


class TopoLip(Probe):
    """The largest relative jump between the Wasserstein distances of successive layers'
    persistence diagrams, on a sample of at most `inputs`. Smaller is smoother. `every=3` reads
    one hidden state in three, to match a model that reports fewer.
    """

    name = "topolip"
    is_quick = True
    keeps_inputs = True
    inputs: int = option(128, low=3, high=2000)
    every: int = option(1, low=1)

    def __post_init__(self) -> None:
        self._points: list[tuple[float, int, list[torch.Tensor]]] = []  # priority, source, states

    def measure(self, batch: Batch) -> Iterator[Measurement]:
        is_image = batch.predictor.kind == "image"
        for k, generator in enumerate(batch.generators(self.name)):
            # Texts differ in length, so a text is the mean of its tokens.
            point = [
                (state[k] if is_image else state[k].mean(0)).flatten()
                for state in batch.states[:: self.every]
            ]
            if not len(batch.states[0][k]):  # An empty answer
                continue
            self._points.append(
                (
                    generator.random(),
                    batch.sources[k],
                    [x.to("cpu", torch.float32, copy=True) for x in point],
                )
            )
        # Keeping the lowest random priorities samples all inputs uniformly, in bounded memory.
        self._points = sorted(self._points, key=lambda entry: entry[0])[: self.inputs]
        return iter(())

    def conclude(self) -> list[dict[str, Any]]:
        layers = list(zip(*(point for *_, point in self._points), strict=True))
        count = len(self._points)
        if count < 3 or any(len({len(x) for x in layer}) > 1 for layer in layers):
            return [{"metric": "topolip", "n_inputs": count}]
        distances = [_distances(layer) for layer in layers]

        def statistics(kept: np.ndarray) -> np.ndarray:
            changes, value = topolip([matrix[np.ix_(kept, kept)] for matrix in distances])
            return np.array([value, *changes])

        sources, _ = pd.factorize(np.array([source for _, source, _ in self._points]))
        values, groups = statistics(np.arange(count)), min(_JACKKNIFE_GROUPS, sources.max() + 1)
        margins = np.full(len(values), np.nan)
        if groups > 1:  # A bootstrap would repeat points, which changes a diagram.
            partial = [statistics(np.flatnonzero(sources % groups != k)) for k in range(groups)]
            margins = stdtrit(groups - 1, 0.975) * np.sqrt((groups - 1) * np.var(partial, axis=0))
        return [
            {
                "metric": "wasserstein" if k else "topolip",
                "level": (k - 1) * self.every if k else np.nan,
            }
            | {"value": value, "ci_low": np.maximum(value - margin, 0), "ci_high": value + margin}
            | {"n_inputs": count}
            for k, (value, margin) in enumerate(zip(values, margins, strict=True))
        ]


def _distances(points: Sequence[torch.Tensor]) -> np.ndarray:
    """Pairwise Euclidean distances, from a Gram matrix in float64, a few columns at a time."""
    gram = torch.zeros(len(points), len(points), dtype=torch.float64)
    for columns in zip(*(point.split(1 << 14) for point in points), strict=True):
        part = torch.stack(columns).double()
        part = part - part[0]
        gram += part @ part.T
    return (gram.diag()[:, None] + gram.diag() - 2 * gram).clamp(min=0).sqrt().numpy()


def diagram(distances: np.ndarray) -> Diagram:
    """The Vietoris-Rips persistence diagram, without the one component that never dies."""
    from ripser import ripser  # It imports pyplot, which takes a while.

    bars = ripser(distances, maxdim=1, distance_matrix=True)["dgms"]
    return [own[np.isfinite(own[:, 1])] for own in bars]


def wasserstein(first: Diagram, second: Diagram) -> float:
    """The W1 distance of two diagrams under the L∞ metric, summed over the dimensions."""
    total = 0.0
    for a, b in zip(first, second, strict=True):
        to_diagonal_a, to_diagonal_b = (a[:, 1] - a[:, 0]) / 2, (b[:, 1] - b[:, 0]) / 2
        # A pair is matched only if that saves on sending both to the diagonal.
        saving = (to_diagonal_a[:, None] + to_diagonal_b - cdist(a, b, "chebyshev")).clip(0)
        saved = saving[linear_sum_assignment(saving, maximize=True)].sum()
        total += max(to_diagonal_a.sum() + to_diagonal_b.sum() - saved, 0.0)
    return total


def topolip(distances: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
    """The distance from each layer's diagram to the next, and TopoLip.

    A layer that leaves the diagram as it was would divide by 0, and is passed over. With fewer
    than two others, TopoLip is NaN.
    """
    diagrams = [diagram(matrix) for matrix in distances]
    changes = np.array([wasserstein(*pair) for pair in pairwise(diagrams)])
    sizes = np.array([sum(np.diff(bars).sum() for bars in own) for own in diagrams])
    real = changes[changes > _UNCHANGED * np.maximum(sizes[:-1], sizes[1:])]
    return changes, float((np.abs(np.diff(real)) / real[:-1]).max()) if len(real) > 1 else np.nan
