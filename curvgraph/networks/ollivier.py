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

# Work of this many entries of cost matrices takes a few seconds, and gets a progress bar.
_LONG_WORK = 1e8
# Beyond this ratio of the longest length to the shortest, a sum of lengths could overflow.
_OVERFLOW_RATIO = 1e250
# GraphRicciCurvature gives equal shares to neighbours whose weights add up to no more than this.
_NEGLIGIBLE_TOTAL = 1e-7


@dataclass(frozen=True)
class CurvatureMethod:
    """How curvature is computed. Only `curvgraph.grc` sets the last three fields."""

    walk: Walk
    threads: int | None = None
    progress: bool = True
    is_average: bool = False  # the mean distance between the neighbourhoods, in place of W1
    most_neighbours: int | None = None  # at most this many get mass, the nearest first
    evens_out: bool = False  # far neighbours get equal shares, if there are no near ones

    def masses(self, lengths: np.ndarray, starts: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return the mass of each entry of some neighbourhoods, which lie end to end.

        `starts` has their boundaries. A neighbourhood's first entry is its centre, the node itself.
        """
        centres, sizes = starts[:-1], np.diff(starts)
        scores = np.zeros(len(lengths)) if self.is_average else self.scores(lengths)
        scores[centres] = -np.inf
        if self.most_neighbours and sizes.max() - 1 > self.most_neighbours:
            order = np.lexsort((-nodes, -scores, centres.repeat(sizes)))
            ranks = np.arange(len(order)) - centres.repeat(sizes)
            scores[order[ranks >= self.most_neighbours]] = -np.inf
        best_scores = np.where(sizes > 1, np.maximum.reduceat(scores, centres), 0)
        if not np.isfinite(best_scores).all():
            raise CurvgraphError(
                f"Lengths to the power {self.walk.exp_power:g} overflow: scale them towards 1."
            )
        # Scores are taken relative to the best, so that long edges do not all underflow to 0.
        masses = np.exp(scores - best_scores.repeat(sizes))
        if self.evens_out:
            log_totals = np.log(np.add.reduceat(masses, centres).clip(1)) + best_scores
            is_even = (log_totals <= np.log(_NEGLIGIBLE_TOTAL)).repeat(sizes)
            masses[is_even] = scores[is_even] > -np.inf
        kept_share = 0.0 if self.is_average else self.walk.alpha
        masses *= ((1 - kept_share) / np.add.reduceat(masses, centres).clip(1)).repeat(sizes)
        masses[centres] = np.where(sizes > 1, kept_share, 1.0)
        return np.asarray(masses)

    def scores(self, lengths: np.ndarray) -> np.ndarray:
        """Return the logarithm of each neighbour's weight, base ** -(length ** exp_power)."""
        with np.errstate(all="ignore"):
            return np.asarray(-np.log(self.walk.base) * lengths**self.walk.exp_power)


class Ollivier:
    """The curvature of a network's edges, or of some `pairs` of nodes, under any lengths."""

    def __init__(
        self,
        network: Network,
        method: CurvatureMethod,
        pairs: np.ndarray | None = None,
        is_repeated: bool = False,
    ) -> None:
        self._network = network
        self._method = method
        self._pairs = pairs
        self._threads = thread_count(method.threads)
        pairs_to_solve = network.edges if pairs is None else pairs
        self._solver = PairSolver(
            len(network.nodes), network.edges, network.is_directed, pairs_to_solve, is_repeated
        )

    def solve(self, lengths: np.ndarray, on_solved: OnSolved) -> tuple[np.ndarray, np.ndarray]:
        """Return the curvature and the distance of each pair."""
        method = self._method
        direct = self._direct_lengths(lengths)
        if not len(direct):
            return direct, direct
        _require_ratio_at_most(lengths, _OVERFLOW_RATIO)
        cost, distance = self._solver.solve(
            lengths, direct, method.masses, method.is_average, self._threads, on_solved
        )
        _require_ratio_at_most(distance, MAX_LENGTH_RATIO)
        curvature = 1 - cost / distance
        if method.is_average:
            curvature = curvature * (1 - method.walk.alpha)
        return curvature, distance

    def _direct_lengths(self, lengths: np.ndarray) -> np.ndarray:
        """Return the length of each pair's edge, or of its shortest path if it has no edge."""
        if self._pairs is None:
            return lengths
        if not len(self._pairs):
            return lengths[:0]
        network = self._network
        sources, targets = self._pairs.T
        matrix = network.matrix(lengths)
        if not network.is_directed:
            matrix = matrix + matrix.T
        direct = np.asarray(matrix[sources, targets]).ravel()
        for source in np.unique(sources[direct == 0]):
            rows = (sources == source) & (direct == 0)
            direct[rows] = dijkstra(matrix, indices=source)[targets[rows]]
        unconnected = self._pairs[np.isinf(direct)]
        if len(unconnected):
            start, goal = (network.nodes[end] for end in unconnected[0])
            raise CurvgraphError(f"No path leads from {start!r} to {goal!r}: leave them out.")
        return direct

    @contextmanager
    def progress(self, title: str, rounds: int = 1) -> Iterator[Callable[[float], None]]:
        """Yield a function that any thread may call with the share of a round that it has done."""
        total_pairs = rounds * len(self._network.edges if self._pairs is None else self._pairs)
        has_bar = self._method.progress and rounds * self._solver.work > _LONG_WORK
        rounds_done = 0.0
        lock = Lock()
        with progress_bar(total_pairs, has_bar, title, "edges") as show:

            def on_solved(share: float) -> None:
                nonlocal rounds_done
                with lock:
                    rounds_done += share
                    show(rounds_done / rounds * total_pairs)

            yield on_solved


def ollivier_curvature(
    network: Network, method: CurvatureMethod, pairs: np.ndarray | None = None
) -> np.ndarray:
    ollivier = Ollivier(network, method, pairs)
    with ollivier.progress("Curvature") as on_solved:
        curvature, _ = ollivier.solve(network.lengths, on_solved)
        return curvature


def _require_ratio_at_most(lengths: np.ndarray, ratio: float) -> None:
    if lengths.max() / ratio > lengths.min():
        raise CurvgraphError(
            f"Edge lengths from {lengths.min():.3g} to {lengths.max():.3g} are too far apart for "
            "an exact result: drop the longest edges, or lengthen the shortest."
        )
