"""The solver beside POT and pylmcf. Our time is the whole public call."""

import statistics
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import ot
from ot.lp.emd_wrap import emd_c
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from workloads import SEVEN, Row, load, timed

import curvgraph as cg
from curvgraph.geometry.graph import build_graph, length_of

_ROUNDS = 3
_MAPS = 12
_RUN = 20
# pylmcf takes integers: this many for a whole measure, and for the shortest edge.
_MASS, _LENGTH = 2**45, 2**20


class Problems(NamedTuple):
    """One map's transport problems, for a peer."""

    measures: np.ndarray
    distances: np.ndarray
    is_geodesic: np.ndarray
    pairs: np.ndarray  # in the order in which we solve them


class Timing(NamedTuple):
    ours: float  # seconds an edge
    theirs: float
    difference: float

    def row(self, work: str, peer: str) -> Row:
        times = (f"{seconds * 1e6:,.1f} µs an edge" for seconds in self[:2])
        return work, peer, *times, f"{self.theirs / self.ours:.0f}", f"{self.difference:.0e}"


def warm_up() -> None:
    cg.ollivier_ricci(np.random.default_rng(0).random((70, 70)), cg.GraphSpec(length="log"))
    cg.ollivier_ricci(np.tri(4))
    cg.ollivier_ricci(np.tri(4), cg.GraphSpec(length="values"), values=np.eye(4))


def _drawn(problems: Problems, count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(problems.pairs)[:count]


# Each peer yields a pair, the seconds that its solve took, and the cost.
def _emd2(problems: Problems, count: int) -> Iterator[tuple[Any, float, float]]:
    for pair in _drawn(problems, count):
        supply, demand = problems.measures[pair]
        costs = np.ascontiguousarray(problems.distances[np.ix_(supply > 0, demand > 0)])
        yield pair, *timed(ot.emd2, supply[supply > 0], demand[demand > 0], costs, numItermax=10**7)


def _core(problems: Problems, count: int) -> Iterator[tuple[Any, float, float]]:
    for pair in _drawn(problems, count):
        net = np.subtract(*problems.measures[pair])
        gives, takes = net[net > 0], -net[net < 0]
        costs = np.ascontiguousarray(problems.distances[np.ix_(net > 0, net < 0)])
        if costs.size:
            seconds, found = timed(emd_c, gives / gives.sum(), takes / takes.sum(), costs, 10**7, 1)
            yield pair, seconds, found[1] * gives.sum()


def _pylmcf(problems: Problems, count: int) -> Iterator[tuple[Any, float, float]]:
    """Runs of pairs in our own order. The first of each is not timed, so all others start warm."""
    import pylmcf

    starts, ends = map(np.ascontiguousarray, np.nonzero(problems.is_geodesic))
    lengths = problems.distances[starts, ends]
    graph = pylmcf.Graph(len(problems.measures), starts, ends)
    graph.set_edge_costs((lengths / lengths.min() * _LENGTH).round().astype(np.int64))
    graph.set_edge_capacities(np.full(len(starts), 2 * _MASS))
    for first in np.random.default_rng(0).integers(len(problems.pairs), size=count // _RUN):
        for number, pair in enumerate(problems.pairs[first : first + _RUN + 1]):
            supply = (np.subtract(*problems.measures[pair]) * _MASS).round().astype(np.int64)
            supply[pair[0]] -= supply.sum()
            graph.set_node_supply(supply)
            seconds, _ = timed(graph.solve)
            if number:
                yield pair, seconds, graph.result() @ lengths / _MASS


PEERS = {"`ot.emd2`": _emd2, "`pylmcf`": _pylmcf, "POT's C core": _core}


def _problems(attention: np.ndarray, spec: cg.GraphSpec, values: np.ndarray | None) -> Problems:
    graph, nodes = build_graph(attention, spec, values), np.arange(len(attention))
    if values is None:
        lengths = length_of(graph.weights_from(nodes), spec.length)
        distances = shortest_path(np.where(graph.is_edge, lengths, np.inf))
    else:
        distances = cdist(values, values)
    pairs, order = graph.prepare(np.argwhere(np.triu(graph.is_edge)))
    measures = graph.measures(nodes)[0][:, nodes]
    return Problems(measures, distances, graph.geodesic_edges(), pairs[order])


def _one_set(
    maps: np.ndarray, spec: cg.GraphSpec, peers: list[str], sample: int, values: Any = ()
) -> dict[str, Timing]:
    """A peer's time is its solves alone. The two take turns by the map, to share any drift."""
    ours, edges, theirs, errors = 0.0, 0, Counter(), {name: [] for name in peers}
    for attention, own in zip_longest(maps, values):
        seconds, curvature = timed(cg.ollivier_ricci, attention, spec, threads=1, values=own)
        problems = _problems(attention, spec, own)
        ours, edges = ours + seconds, edges + len(problems.pairs)
        for name in peers:
            pairs, seconds, costs = map(np.array, zip(*PEERS[name](problems, sample), strict=True))
            theirs[name] += seconds.mean() * len(problems.pairs)
            errors[name] += list(1 - costs / problems.distances[*pairs.T] - curvature[*pairs.T])
    return {
        name: Timing(ours / edges, theirs[name] / edges, np.abs(errors[name]).max())
        for name in peers
    }


def solver(arguments: Namespace) -> Iterator[Row]:
    peers, found = list(PEERS)[:2], {}
    for title in SEVEN:
        maps, _ = load(arguments, title, 1).maps(_MAPS)
        found[title] = _one_set(maps, cg.GraphSpec(), peers, arguments.sample)
    for peer in peers:
        ratios = {title: own[peer].theirs / own[peer].ours for title, own in found.items()}
        middle = statistics.median_low(ratios.values())
        for title in sorted(ratios, key=ratios.get):
            rank = {min(ratios.values()): " (the worst)", middle: " (the median)"}
            yield found[title][peer].row(f"All edges of {title}{rank.get(ratios[title], '')}", peer)


def other_graphs(arguments: Namespace) -> Iterator[Row]:
    """Without the first and the last token, with `log` lengths, and in value space."""
    emd2, _, core = PEERS
    for title in ("BERT", "GPT-2", "ViT"):
        maps, values = load(arguments, title, 1).maps(_MAPS)
        for kind, given, length, peer, points in (
            ("no sink", maps[:, 1:-1, 1:-1], "inverse", emd2, ()),
            ("`log`", maps, "log", emd2, ()),
            ("value space", maps, "values", core, values),
        ):
            found = _one_set(given, cg.GraphSpec(length=length), [peer], arguments.sample, points)
            yield found[peer].row(f"All edges of {title}, {kind}", peer)


def threads(arguments: Namespace) -> Iterator[Row]:
    sets = [load(arguments, title, 1).maps(_MAPS)[0] for title in ("BERT", "GPT-2", "ViT")]

    def solve(count: int) -> np.ndarray:
        return np.concatenate([cg.ollivier_ricci(own, threads=count).ravel() for own in sets])

    rounds = [(timed(solve, 2), timed(solve, 1)) for _ in range(_ROUNDS)]
    (two, found), (one, expected) = sorted(rounds, key=lambda r: r[1][0] / r[0][0])[_ROUNDS // 2]
    times, difference = (f"{two:.2f} s", f"{one:.2f} s"), np.nanmax(abs(found - expected))
    yield "All edges on two threads", "one thread", *times, f"{one / two:.2f}", f"{difference:g}"
