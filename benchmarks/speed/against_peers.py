"""The solver beside POT and GraphRicciCurvature. Our time is the whole public call."""

import os
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any

import networkx as nx
import numpy as np
import ot
from ot.lp.emd_wrap import emd_c
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

import curvgraph as cg
from curvgraph.geometry.graph import build_graph, normalise_rows

Row = tuple[str, ...]
CORES = len(os.sched_getaffinity(0))
_ROUNDS = 3


def timed(work: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*args, **kwargs)
    return time.perf_counter() - start, result


def warm_up() -> None:
    cg.ollivier_ricci(np.random.default_rng(0).random((70, 70)), cg.GraphSpec(length="log"))
    cg.ollivier_ricci(np.tri(4))
    cg.ollivier_ricci(np.tri(4), cg.GraphSpec(length="values"), values=np.eye(4))
    cg.graph_curvature(nx.karate_club_graph())


def _emd2(supply: np.ndarray, demand: np.ndarray, distances: np.ndarray) -> tuple[float, float]:
    costs = np.ascontiguousarray(distances[np.ix_(supply > 0, demand > 0)])
    return timed(ot.emd2, supply[supply > 0], demand[demand > 0], costs, numItermax=10**7)


def _core(supply: np.ndarray, demand: np.ndarray, distances: np.ndarray) -> tuple[float, float]:
    net = supply - demand
    gives, takes = net[net > 0], -net[net < 0]
    if not len(gives) or not len(takes):
        return 0.0, 0.0
    costs = np.ascontiguousarray(distances[np.ix_(net > 0, net < 0)])
    seconds, found = timed(emd_c, gives / gives.sum(), takes / takes.sum(), costs, 10**7, 1)
    return seconds, found[1] * gives.sum()


PEERS = {"`ot.emd2`": _emd2, "POT's C core": _core}


def one_set(
    maps: np.ndarray, spec: cg.GraphSpec, peers: list[str], sample: int, values: Any = ()
) -> Iterator[Row]:
    """A peer's time is its solves alone. The two take turns by the map, to share any drift."""
    ours, edges = 0.0, 0
    theirs, difference = dict.fromkeys(peers, 0.0), dict.fromkeys(peers, 0.0)
    for attention, own in zip_longest(maps, values):
        seconds, curvature = timed(cg.ollivier_ricci, attention, spec, threads=1, values=own)
        graph = build_graph(normalise_rows(attention.astype(np.float64)), spec, own)
        distances = shortest_path(graph.lengths) if own is None else cdist(own, own)
        pairs = np.argwhere(np.triu(graph.is_edge))
        ours, edges = ours + seconds, edges + len(pairs)
        drawn = np.random.default_rng(0).permutation(pairs)[:sample]
        for name in peers:
            for i, j in drawn:
                seconds, cost = PEERS[name](graph.measures[i], graph.measures[j], distances)
                theirs[name] += seconds * len(pairs) / len(drawn)
                error = abs(1 - cost / distances[i, j] - curvature[i, j])
                difference[name] = np.maximum(difference[name], error)
    for name in peers:
        times = (f"{seconds / edges * 1e6:,.1f} µs an edge" for seconds in (ours, theirs[name]))
        yield name, *times, f"{theirs[name] / ours:.0f}", f"{difference[name]:.0e}"


def maps(arguments: Namespace) -> Iterator[Row]:
    emd2, core = PEERS
    for file in arguments.maps:
        own = np.load(file)
        for title, given, spec, targets in (
            ("", own, cg.GraphSpec(), {emd2: "100", core: "15"}),
            (", no sink", own[:, 1:-1, 1:-1], cg.GraphSpec(), {emd2: "40"}),
            (", `log`", own, cg.GraphSpec(length="log"), {emd2: "10"}),
        ):
            for *row, difference in one_set(given, spec, list(targets), arguments.sample):
                yield file.stem + title, *row, targets[row[0]], difference


def graphs(_: Namespace) -> Iterator[Row]:
    from GraphRicciCurvature.OllivierRicci import OllivierRicci

    for title, graph, target in (
        ("Complete graph, 128 nodes", nx.complete_graph(128), "30"),
        ("Random graph, 5,000 nodes of degree 10", nx.gnm_random_graph(5000, 25_000, seed=0), "10"),
        ("Scale-free graph, 5,000 nodes", nx.barabasi_albert_graph(5000, 3, seed=0), "10"),
    ):
        lengths = np.random.default_rng(0).uniform(0.5, 1.5, graph.number_of_edges())
        nx.set_edge_attributes(
            graph, dict(zip(graph.edges, lengths.tolist(), strict=True)), "weight"
        )
        ours, found = timed(cg.graph_curvature, graph, threads=CORES)
        theirs, expected = timed(
            OllivierRicci(graph, method="OTD", proc=CORES).compute_ricci_curvature
        )
        difference = np.max(
            [
                abs(k - expected[u][v]["ricciCurvature"])
                for u, v, k in found.edges(data="ricciCurvature")
            ]
        )
        times = (f"{seconds:.2f} s" for seconds in (ours, theirs))
        yield (
            title,
            "GraphRicciCurvature",
            *times,
            f"{theirs / ours:.0f}",
            target,
            f"{difference:.0e}",
        )


def threads(arguments: Namespace) -> Iterator[Row]:
    sets = [np.load(file) for file in arguments.maps]

    def solve(count: int) -> np.ndarray:
        return np.concatenate([cg.ollivier_ricci(own, threads=count).ravel() for own in sets])

    rounds = [(timed(solve, 2), timed(solve, 1)) for _ in range(_ROUNDS)]
    (two, found), (one, expected) = sorted(rounds, key=lambda r: r[1][0] / r[0][0])[_ROUNDS // 2]
    times, difference = (f"{two:.2f} s", f"{one:.2f} s"), np.nanmax(abs(found - expected))
    yield (
        "All sets on two threads",
        "one thread",
        *times,
        f"{one / two:.2f}",
        "1.8",
        f"{difference:g}",
    )
