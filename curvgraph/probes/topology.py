"""TopoLip (Chen, arXiv 2410.17628): how abruptly the shape of the data changes over depth."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import stdtrit

from curvgraph.options.declaring import option
from curvgraph.probes.base import Batch, Measurement, Probe

Diagram = Sequence[np.ndarray]  # the births and deaths of H0 and of H1

# ripser takes distances in float32, so a relative change below this is only rounding.
_RELATIVE_TOLERANCE = 1e-5
_JACKKNIFE_GROUPS = 10


class _Point(NamedTuple):
    """One sampled input."""

    priority: float  # a random number; the inputs with the lowest are kept
    source: int
    states: list[torch.Tensor]  # a vector for each hidden state that is read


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
        self._points: list[_Point] = []

    def measure(self, batch: Batch) -> Iterator[Measurement]:
        is_image = batch.predictor.kind == "image"
        for k, generator in enumerate(batch.generators(self.name)):
            # Texts differ in length, so a text is the mean of its tokens.
            vectors = [
                (state[k] if is_image else state[k].mean(0)).flatten()
                for state in batch.states[:: self.every]
            ]
            if not len(batch.states[0][k]):  # An empty answer has no tokens.
                continue
            states = [vector.to("cpu", torch.float32, copy=True) for vector in vectors]
            self._points.append(_Point(generator.random(), batch.sources[k], states))
        # Keeping the lowest random priorities samples all inputs uniformly, in bounded memory.
        self._points = sorted(self._points, key=lambda point: point.priority)[: self.inputs]
        return iter(())

    def conclude(self) -> list[dict[str, Any]]:
        layers = list(zip(*(point.states for point in self._points), strict=True))
        count = len(self._points)
        sizes_differ = any(len({len(vector) for vector in layer}) > 1 for layer in layers)
        if count < 3 or sizes_differ:
            return [{"metric": "topolip", "n_inputs": count}]
        distances = [_distances(layer) for layer in layers]

        def statistics(kept: np.ndarray) -> np.ndarray:
            """Return TopoLip and then each layer's change, on the `kept` points."""
            changes, largest_jump = topolip([matrix[np.ix_(kept, kept)] for matrix in distances])
            return np.array([largest_jump, *changes])

        sources, _ = pd.factorize(np.array([point.source for point in self._points]))
        values = statistics(np.arange(count))
        groups = min(_JACKKNIFE_GROUPS, sources.max() + 1)
        margins = np.full(len(values), np.nan)
        # The intervals are a jackknife's. A bootstrap would repeat points, which changes a diagram.
        if groups > 1:
            replicates = [statistics(np.flatnonzero(sources % groups != k)) for k in range(groups)]
            standard_errors = np.sqrt((groups - 1) * np.var(replicates, axis=0))
            margins = stdtrit(groups - 1, 0.975) * standard_errors
        keys = [("topolip", np.nan)]
        keys += [("wasserstein", k * self.every) for k in range(len(values) - 1)]
        return [
            {
                "metric": metric,
                "level": level,
                "value": value,
                "ci_low": np.maximum(value - margin, 0),
                "ci_high": value + margin,
                "n_inputs": count,
            }
            for (metric, level), value, margin in zip(keys, values, margins, strict=True)
        ]


def _distances(points: Sequence[torch.Tensor]) -> np.ndarray:
    """Return pairwise Euclidean distances, from a float64 Gram matrix that is summed in pieces."""
    gram = torch.zeros(len(points), len(points), dtype=torch.float64)
    for columns in zip(*(point.split(1 << 14) for point in points), strict=True):
        part = torch.stack(columns).double()
        part = part - part[0]
        gram += part @ part.T
    return (gram.diag()[:, None] + gram.diag() - 2 * gram).clamp(min=0).sqrt().numpy()


def diagram(distances: np.ndarray) -> Diagram:
    """Return the Vietoris-Rips persistence diagram, without the one component that never dies."""
    from ripser import ripser  # ripser imports pyplot, which takes a while.

    bars_by_dimension = ripser(distances, maxdim=1, distance_matrix=True)["dgms"]
    return [bars[np.isfinite(bars[:, 1])] for bars in bars_by_dimension]


def wasserstein(first: Diagram, second: Diagram) -> float:
    """Return the W1 distance of two diagrams under the L∞ metric, summed over the dimensions."""
    total = 0.0
    for a, b in zip(first, second, strict=True):
        to_diagonal_a, to_diagonal_b = (a[:, 1] - a[:, 0]) / 2, (b[:, 1] - b[:, 0]) / 2
        # Two bars are matched only if that costs less than sending both to the diagonal.
        saving = (to_diagonal_a[:, None] + to_diagonal_b - cdist(a, b, "chebyshev")).clip(0)
        saved = saving[linear_sum_assignment(saving, maximize=True)].sum()
        total += max(to_diagonal_a.sum() + to_diagonal_b.sum() - saved, 0.0)
    return total


def topolip(distances: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
    """Return the distance from each layer's diagram to the next, and TopoLip.

    A layer that leaves the diagram as it was would divide by 0, and is passed over. With fewer
    than two others, TopoLip is NaN.
    """
    diagrams = [diagram(matrix) for matrix in distances]
    changes = np.array([wasserstein(*pair) for pair in pairwise(diagrams)])
    sizes = np.array([sum(np.diff(bars).sum() for bars in dimensions) for dimensions in diagrams])
    real_changes = changes[changes > _RELATIVE_TOLERANCE * np.maximum(sizes[:-1], sizes[1:])]
    if len(real_changes) < 2:
        return changes, np.nan
    relative_jumps = np.abs(np.diff(real_changes)) / real_changes[:-1]
    return changes, float(relative_jumps.max())
