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
from workloads import MAIN_MODELS, Row, Timed, load, timed

import curvgraph as cg
from curvgraph.geometry.graph import build_graph, length_of

_ROUNDS = 3
_MAP_COUNT = 12
_PAIRS_PER_RUN = 20
# pylmcf takes integers. These two stand for the mass of a whole measure, and the shortest edge.
_WHOLE_MASS = 2**45
_SHORTEST_LENGTH = 2**20


class Problems(NamedTuple):
    """One map's transport problems, for a peer."""

    measures: np.ndarray
    distances: np.ndarray
    is_geodesic: np.ndarray
    pairs: np.ndarray  # in the order in which we solve them


class Timing(NamedTuple):
    ours: float  # seconds per edge
    theirs: float
    difference: float  # the largest one between our curvatures and theirs

    def row(self, work: str, peer: str) -> Row:
        times = (f"{seconds * 1e6:,.1f} µs an edge" for seconds in (self.ours, self.theirs))
        return work, peer, *times, f"{self.theirs / self.ours:.0f}", f"{self.difference:.0e}"


def warm_up() -> None:
    """Compile or load the kernels, before anything is timed."""
    cg.ollivier_ricci(np.random.default_rng(0).random((70, 70)), cg.GraphSpec(length="log"))
    cg.ollivier_ricci(np.tri(4))
    cg.ollivier_ricci(np.tri(4), cg.GraphSpec(length="values"), values=np.eye(4))


def _draw_pairs(problems: Problems, count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(problems.pairs)[:count]


# Each peer yields a pair, the seconds that its solve took, and the cost.
def _emd2(problems: Problems, count: int) -> Iterator[tuple[Any, float, float]]:
    for pair in _draw_pairs(problems, count):
        supply, demand = problems.measures[pair]
        costs = np.ascontiguousarray(problems.distances[np.ix_(supply > 0, demand > 0)])
        yield pair, *timed(ot.emd2, supply[supply > 0], demand[demand > 0], costs, numItermax=10**7)


def _pot_core(problems: Problems, count: int) -> Iterator[tuple[Any, float, float]]:
    for pair in _draw_pairs(problems, count):
        net_mass = np.subtract(*problems.measures[pair])
        surplus, deficit = net_mass[net_mass > 0], -net_mass[net_mass < 0]
        costs = np.ascontiguousarray(problems.distances[np.ix_(net_mass > 0, net_mass < 0)])
        if costs.size:
            supply, demand = surplus / surplus.sum(), deficit / deficit.sum()
            max_iterations = 10**7
            thread_count = 1
            seconds, (_, cost, *_) = timed(
                emd_c, supply, demand, costs, max_iterations, thread_count
            )
            yield pair, seconds, cost * surplus.sum()


def _pylmcf(problems: Problems, count: int) -> Iterator[tuple[Any, float, float]]:
    """Solve runs of pairs in our order. A run's first is not counted, so the others start warm."""
    import pylmcf

    starts, ends = map(np.ascontiguousarray, np.nonzero(problems.is_geodesic))
    lengths = problems.distances[starts, ends]
    graph = pylmcf.Graph(len(problems.measures), starts, ends)
    graph.set_edge_costs((lengths / lengths.min() * _SHORTEST_LENGTH).round().astype(np.int64))
    graph.set_edge_capacities(np.full(len(starts), 2 * _WHOLE_MASS))
    run_count = count // _PAIRS_PER_RUN
    for first in np.random.default_rng(0).integers(len(problems.pairs), size=run_count):
        for number, pair in enumerate(problems.pairs[first : first + _PAIRS_PER_RUN + 1]):
            supply = (np.subtract(*problems.measures[pair]) * _WHOLE_MASS).round().astype(np.int64)
            supply[pair[0]] -= supply.sum()
            graph.set_node_supply(supply)
            seconds, _ = timed(graph.solve)
            if number > 0:
                yield pair, seconds, graph.result() @ lengths / _WHOLE_MASS


PEERS = {"`ot.emd2`": _emd2, "`pylmcf`": _pylmcf, "POT's C core": _pot_core}


def _transport_problems(
    attention: np.ndarray, spec: cg.GraphSpec, values: np.ndarray | None
) -> Problems:
    graph = build_graph(attention, spec, values)
    nodes = np.arange(len(attention))
    if values is None:
        lengths = length_of(graph.weights_from(nodes), spec.length)
        distances = shortest_path(np.where(graph.is_edge, lengths, np.inf))
    else:
        distances = cdist(values, values)
    pairs, order = graph.prepare(np.argwhere(np.triu(graph.is_edge)))
    padded_measures, _ = graph.measures(nodes)
    return Problems(padded_measures[:, nodes], distances, graph.geodesic_edges(), pairs[order])


def _time_maps(
    maps: np.ndarray, spec: cg.GraphSpec, peers: list[str], sample: int, values: Any = ()
) -> dict[str, Timing]:
    """Time our solver on all edges of the maps, and each peer on a sample of them.

    A peer's time is that of its solves alone. All take turns by the map, to share any drift.
    """
    our_seconds = 0.0
    edge_count = 0
    peer_seconds = Counter()
    errors = {name: [] for name in peers}
    for attention, map_values in zip_longest(maps, values):
        seconds, curvature = timed(cg.ollivier_ricci, attention, spec, threads=1, values=map_values)
        problems = _transport_problems(attention, spec, map_values)
        our_seconds += seconds
        edge_count += len(problems.pairs)
        for name in peers:
            solves = PEERS[name](problems, sample)
            pairs, solve_seconds, costs = map(np.array, zip(*solves, strict=True))
            peer_seconds[name] += solve_seconds.mean() * len(problems.pairs)
            errors[name] += list(1 - costs / problems.distances[*pairs.T] - curvature[*pairs.T])
    return {
        name: Timing(
            our_seconds / edge_count, peer_seconds[name] / edge_count, np.abs(errors[name]).max()
        )
        for name in peers
    }


def solver(arguments: Namespace) -> Iterator[Row]:
    emd2, pylmcf, _ = PEERS
    peers = [emd2, pylmcf]
    timings = {}
    for title in MAIN_MODELS:
        maps, _ = load(arguments, title, 1).maps(_MAP_COUNT)
        timings[title] = _time_maps(maps, cg.GraphSpec(), peers, arguments.sample)
    for peer in peers:
        ratios = {
            title: by_peer[peer].theirs / by_peer[peer].ours for title, by_peer in timings.items()
        }
        median_ratio = statistics.median_low(ratios.values())
        remark_of_ratio = {min(ratios.values()): " (the worst)", median_ratio: " (the median)"}
        for title in sorted(ratios, key=ratios.get):
            remark = remark_of_ratio.get(ratios[title], "")
            yield timings[title][peer].row(f"All edges of {title}{remark}", peer)


def other_graphs(arguments: Namespace) -> Iterator[Row]:
    """Time graphs without the first and the last token, with `log` lengths, and in value space."""
    emd2, _, pot_core = PEERS
    for title in ("BERT", "GPT-2", "ViT"):
        maps, values = load(arguments, title, 1).maps(_MAP_COUNT)
        for case, case_maps, length, peer, case_values in (
            ("no sink", maps[:, 1:-1, 1:-1], "inverse", emd2, ()),
            ("`log`", maps, "log", emd2, ()),
            ("value space", maps, "values", pot_core, values),
        ):
            spec = cg.GraphSpec(length=length)
            timings = _time_maps(case_maps, spec, [peer], arguments.sample, case_values)
            yield timings[peer].row(f"All edges of {title}, {case}", peer)


def threads(arguments: Namespace) -> Iterator[Row]:
    """Time two threads beside one, and yield the round with the median speed-up."""
    maps_by_model = []
    for title in ("BERT", "GPT-2", "ViT"):
        model_maps, _ = load(arguments, title, 1).maps(_MAP_COUNT)
        maps_by_model.append(model_maps)

    def solve(thread_count: int) -> np.ndarray:
        return np.concatenate(
            [cg.ollivier_ricci(maps, threads=thread_count).ravel() for maps in maps_by_model]
        )

    def speed_up(timings: tuple[Timed, Timed]) -> float:
        parallel, serial = timings
        return serial.seconds / parallel.seconds

    rounds = [(timed(solve, 2), timed(solve, 1)) for _ in range(_ROUNDS)]
    median_round = sorted(rounds, key=speed_up)[_ROUNDS // 2]
    two_threads, one_thread = median_round
    difference = np.nanmax(abs(two_threads.result - one_thread.result))
    yield (
        "All edges on two threads",
        "one thread",
        f"{two_threads.seconds:.2f} s",
        f"{one_thread.seconds:.2f} s",
        f"{speed_up(median_round):.2f}",
        f"{difference:g}",
    )
