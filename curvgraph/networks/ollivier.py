"""Ollivier-Ricci curvature of a `Network`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.solver.network import MAX_LENGTH_RATIO
from curvgraph.geometry.solver.sparse.pairs import Entries, OnSolved, PairSolver, Plan
from curvgraph.geometry.solver.sparse.problems import MOST_COSTS, MOST_NODES, TooLargeError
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
# A neighbour whose score is this far ahead has all the mass, and yet its weight is finite.
_DECISIVE_LEAD = 300.0


@dataclass(frozen=True)
class CurvatureMethod:
    """How curvature is computed."""

    walk: Walk
    threads: int | None = None
    progress: bool = True
    # Only `edge_curvature` sets these two. Row v of the matrix has the weights of v's neighbours.
    neighbour_weights: csr_array | None = None
    leaves_out_ends: bool = False
    # Only `curvgraph.grc` sets these three.
    is_average: bool = False  # the mean distance between the neighbourhoods, in place of W1
    most_neighbours: int | None = None  # at most this many get mass, the nearest first
    evens_out: bool = False  # far neighbours get equal shares, if there are no near ones

    def masses(self, entries: Entries) -> np.ndarray:
        """Return the mass of each entry. If ends are left out, the neighbours' are not scaled."""
        centres, sizes = entries.starts[:-1], np.diff(entries.starts)
        scores = self._entry_scores(entries)
        best_scores = np.maximum.reduceat(scores, centres)
        has_neighbours = sizes > 1 if self.neighbour_weights is None else best_scores > -np.inf
        best_scores[~has_neighbours] = 0
        if not np.isfinite(best_scores).all():
            raise CurvgraphError(
                f"Lengths to the power {self.walk.exp_power:g} overflow: scale them towards 1."
            )
        # Scores are taken relative to the best, so that long edges do not all underflow to 0.
        scores -= best_scores.repeat(sizes)
        kept_share = 0.0 if self.is_average else self.walk.alpha
        if self.leaves_out_ends:
            masses = _weights_beside_runner_up(scores, centres, sizes)
        else:
            masses = np.exp(scores)
            if self.evens_out:
                log_totals = np.log(np.add.reduceat(masses, centres).clip(1)) + best_scores
                is_even = (log_totals <= np.log(_NEGLIGIBLE_TOTAL)).repeat(sizes)
                masses[is_even] = scores[is_even] > -np.inf
            masses *= ((1 - kept_share) / np.add.reduceat(masses, centres).clip(1)).repeat(sizes)
        masses[centres] = np.where(has_neighbours, kept_share, 1.0)
        return np.asarray(masses)

    def _entry_scores(self, entries: Entries) -> np.ndarray:
        """Return the logarithm of each entry's weight, which is -inf for one without any mass."""
        centres, sizes, nodes = entries.starts[:-1], np.diff(entries.starts), entries.nodes
        if self.neighbour_weights is not None:
            ends = nodes[centres].repeat(sizes), nodes
            weights = self.neighbour_weights[ends[::-1] if entries.are_predecessors else ends]
            with np.errstate(divide="ignore"):
                scores = np.log(np.asarray(weights).ravel())
        else:
            scores = np.zeros(len(nodes)) if self.is_average else self.scores(entries.lengths)
        scores[centres] = -np.inf
        if self.most_neighbours and sizes.max() - 1 > self.most_neighbours:
            order = np.lexsort((-nodes, -scores, centres.repeat(sizes)))
            ranks = np.arange(len(order)) - centres.repeat(sizes)
            scores[order[ranks >= self.most_neighbours]] = -np.inf
        return np.asarray(scores)

    def scores(self, lengths: np.ndarray) -> np.ndarray:
        """Return the logarithm of each neighbour's weight, base ** -(length ** exp_power)."""
        with np.errstate(all="ignore"):
            return np.asarray(-np.log(self.walk.base) * lengths**self.walk.exp_power)


def _weights_beside_runner_up(
    scores: np.ndarray, centres: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Return weights that do not all underflow when a node's best neighbour is left out.

    Each node's best score must be 0.
    """
    is_best = scores == 0
    runner_up = np.maximum.reduceat(np.where(is_best, -np.inf, scores), centres)
    runner_up[runner_up == -np.inf] = 0
    return np.asarray(np.exp((scores - runner_up.repeat(sizes)).clip(max=_DECISIVE_LEAD)))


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
        with self._refusing_large_problems("remove the largest hubs, or use Forman curvature"):
            cost, distance = self._solver.solve(lengths, direct, method, self._threads, on_solved)
        _require_ratio_at_most(distance, MAX_LENGTH_RATIO)
        curvature = 1 - cost / distance
        if method.is_average:
            curvature = curvature * (1 - method.walk.alpha)
        return curvature, distance

    def plans(self, lengths: np.ndarray) -> list[Plan]:
        """Return each pair's optimal plan. In an undirected graph, it may start at either end."""
        direct = self._direct_lengths(lengths)
        if not len(direct):
            return []
        _require_ratio_at_most(lengths, _OVERFLOW_RATIO)
        with self._refusing_large_problems("leave it out of plans"):
            return self._solver.plans(lengths, direct, self._method)

    @contextmanager
    def _refusing_large_problems(self, remedy: str) -> Iterator[None]:
        try:
            yield
        except TooLargeError as error:
            network = self._network
            ends = (network.edges if self._pairs is None else self._pairs)[error.pair]
            (source, target), degrees = (network.nodes[end] for end in ends), network.degrees[ends]
            raise CurvgraphError(
                f"The edge from {source!r} to {target!r} joins nodes of {degrees[0]:,} and "
                f"{degrees[1]:,} neighbours, and its transport problem is past the limit of "
                f"{MOST_NODES:,} nodes or {MOST_COSTS:,} distances: {remedy}."
            ) from None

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
