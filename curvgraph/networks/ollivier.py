"""Ollivier-Ricci curvature of a `Network`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock

import numpy as np
from scipy.sparse.csgraph import dijkstra

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.solver.network import MAX_LENGTH_RATIO
from curvgraph.geometry.solver.sparse.pairs import OnSolved, PairSolver
from curvgraph.networks.network import Network
from curvgraph.networks.options import Walk
from curvgraph.parallel import thread_count
from curvgraph.reporting.terminal import progress_bar

# So many entries of cost matrices take a few seconds, and get a progress bar.
_LONG_WORK = 1e8
# Beyond this ratio, a sum of lengths could overflow.
_WIDEST_LENGTHS = 1e250
# GraphRicciCurvature gives equal shares to neighbours whose weights add up to no more.
_NEGLIGIBLE_TOTAL = 1e-7


@dataclass(frozen=True)
class Method:
    """How curvature is computed. Only `curvgraph.grc` sets the last three."""

    walk: Walk
    threads: int | None = None
    progress: bool = True
    is_average: bool = False  # the mean distance between the neighbourhoods, in place of W1
    most_neighbours: int | None = None  # only so many of the nearest get mass
    evens_out: bool = False  # far neighbours get equal shares, if there are no near ones

    def masses(self, lengths: np.ndarray, starts: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Of each entry of some neighbourhoods, whose first entries are the nodes themselves."""
        own, sizes = starts[:-1], np.diff(starts)
        scores = np.zeros(len(lengths)) if self.is_average else self.scores(lengths)
        scores[own] = -np.inf
        if self.most_neighbours and sizes.max() - 1 > self.most_neighbours:
            order = np.lexsort((-nodes, -scores, own.repeat(sizes)))
            ranks = np.arange(len(order)) - own.repeat(sizes)
            scores[order[ranks >= self.most_neighbours]] = -np.inf
        best = np.where(sizes > 1, np.maximum.reduceat(scores, own), 0)
        if not np.isfinite(best).all():
            raise CurvgraphError(
                f"Lengths to the power {self.walk.exp_power:g} overflow: scale them towards 1."
            )
        # Relative to the best neighbour, so that long edges do not all underflow to 0.
        masses = np.exp(scores - best.repeat(sizes))
        if self.evens_out:
            totals = np.log(np.add.reduceat(masses, own).clip(1)) + best
            is_even = (totals <= np.log(_NEGLIGIBLE_TOTAL)).repeat(sizes)
            masses[is_even] = scores[is_even] > -np.inf
        kept = 0.0 if self.is_average else self.walk.alpha
        masses *= ((1 - kept) / np.add.reduceat(masses, own).clip(1)).repeat(sizes)
        masses[own] = np.where(sizes > 1, kept, 1.0)
        return np.asarray(masses)

    def scores(self, lengths: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(-np.log(self.walk.base) * lengths**self.walk.exp_power)


class Ollivier:
    """The curvature of a network's edges, or of some `pairs` of nodes, under any lengths."""

    def __init__(
        self,
        network: Network,
        method: Method,
        pairs: np.ndarray | None = None,
        is_repeated: bool = False,
    ) -> None:
        self._network, self._method, self._pairs = network, method, pairs
        self._threads = thread_count(method.threads)
        chosen = network.edges if pairs is None else pairs
        self._solver = PairSolver(
            len(network.nodes), network.edges, network.is_directed, chosen, is_repeated
        )

    def solve(self, lengths: np.ndarray, on_solved: OnSolved) -> tuple[np.ndarray, np.ndarray]:
        """The curvature and the distance of each pair."""
        method, direct = self._method, self._direct(lengths)
        if not len(direct):
            return direct, direct
        _require_within(lengths, _WIDEST_LENGTHS)
        cost, distance = self._solver.solve(
            lengths, direct, method.masses, method.is_average, self._threads, on_solved
        )
        _require_within(distance, MAX_LENGTH_RATIO)
        curvature = 1 - cost / distance
        return curvature * (1 - method.walk.alpha) if method.is_average else curvature, distance

    def _direct(self, lengths: np.ndarray) -> np.ndarray:
        """The length of each pair's edge, or of its shortest path if it has none."""
        if self._pairs is None or not len(self._pairs):
            return lengths if self._pairs is None else lengths[:0]
        network, (sources, targets) = self._network, self._pairs.T
        matrix = network.matrix(lengths)
        matrix = matrix if network.is_directed else matrix + matrix.T
        direct = np.asarray(matrix[sources, targets]).ravel()
        for source in np.unique(sources[direct == 0]):
            rows = (sources == source) & (direct == 0)
            direct[rows] = dijkstra(matrix, indices=source)[targets[rows]]
        for apart in self._pairs[np.isinf(direct)][:1]:
            source, target = (network.nodes[end] for end in apart)
            raise CurvgraphError(f"No path leads from {source!r} to {target!r}: leave them out.")
        return direct

    @contextmanager
    def progress(self, title: str, rounds: int = 1) -> Iterator[Callable[[float], None]]:
        """Yields a function that any thread may tell each share of a round that it has done."""
        count = rounds * len(self._network.edges if self._pairs is None else self._pairs)
        shown = self._method.progress and rounds * self._solver.work > _LONG_WORK
        done, lock = 0.0, Lock()
        with progress_bar(count, shown, title, "edges") as show:

            def add(share: float) -> None:
                nonlocal done
                with lock:
                    done += share
                    show(done / rounds * count)

            yield add


def ollivier_curvature(
    network: Network, method: Method, pairs: np.ndarray | None = None
) -> np.ndarray:
    ollivier = Ollivier(network, method, pairs)
    with ollivier.progress("Curvature") as on_solved:
        return ollivier.solve(network.lengths, on_solved)[0]


def _require_within(lengths: np.ndarray, ratio: float) -> None:
    if lengths.max() / ratio > lengths.min():
        raise CurvgraphError(
            f"Edge lengths from {lengths.min():.3g} to {lengths.max():.3g} are too far apart for "
            "an exact result: drop the longest edges, or lengthen the shortest."
        )
