"""`edge_curvature` beside GraphRicciCurvature on the same cores, and on very large graphs.

    python benchmarks/graph_arrays.py [--parts PART ...] [--points N]

Each timing has a process of its own. On 20,000 points the package needs about 20 GB of memory.
"""

import argparse
import multiprocessing
import os
import re
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

import curvgraph as cg

CORES = len(os.sched_getaffinity(0))
_ROUNDS = 5
_NEIGHBOURS = 15
_LEAVES = 100_000


class Graph(NamedTuple):
    edge_index: np.ndarray  # with both directions of each edge, as PyTorch Geometric holds it
    lengths: np.ndarray

    @classmethod
    def of(cls, edges: Any, lengths: np.ndarray | None = None) -> "Graph":
        ends = np.array(edges).T
        lengths = np.ones(ends.shape[1]) if lengths is None else lengths
        return cls(np.hstack([ends, ends[::-1]]), np.tile(lengths, 2))

    def to_networkx(self) -> nx.Graph:
        graph = nx.Graph()
        graph.add_weighted_edges_from(
            zip(*self.edge_index.tolist(), self.lengths.tolist(), strict=True)
        )
        return graph

    def values_from(self, curved: nx.Graph) -> np.ndarray:
        return np.array([curved[u][v]["ricciCurvature"] for u, v in self.edge_index.T.tolist()])


class Outcome(NamedTuple):
    seconds: float
    peak_megabytes: float
    curvature: np.ndarray


def by_edge_curvature(graphs: list[Graph]) -> np.ndarray:
    edge_indices, lengths = zip(*graphs, strict=True)
    return np.concatenate(cg.edge_curvature(edge_indices, lengths, invert=False, unit=1))


def by_graph_curvature(graphs: list[Graph]) -> np.ndarray:
    [graph] = graphs
    return graph.values_from(cg.graph_curvature(graph.to_networkx(), invert=False, unit=1))


def by_the_package(graphs: list[Graph]) -> np.ndarray:
    from GraphRicciCurvature.OllivierRicci import OllivierRicci

    return np.concatenate(
        [
            graph.values_from(
                OllivierRicci(
                    graph.to_networkx(), method="OTD", proc=CORES
                ).compute_ricci_curvature()
            )
            for graph in graphs
        ]
    )


def measure(method: Callable[..., np.ndarray], graphs: list[Graph], rounds: int) -> Outcome:
    # Small graphs first do the imports and load the kernels, which is not timed.
    warm_ups = [nx.path_graph(4)]
    if method is not by_the_package:
        warm_ups += [nx.barabasi_albert_graph(5000, 3, seed=0), nx.circulant_graph(5000, [1, 2])]
    for warm_up in warm_ups:
        method([Graph.of(warm_up.edges)])
    seconds = []
    for _ in range(rounds):
        start = perf_counter()
        curvature = method(graphs)
        seconds.append(perf_counter() - start)
    [peak_kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return Outcome(statistics.median(seconds), int(peak_kilobytes) / 1024, curvature)


def in_new_process(
    method: Callable[..., np.ndarray], graphs: list[Graph], rounds: int = 1
) -> Outcome:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, method, graphs, rounds).result()


def row(title: str, ours: Outcome, peer: Outcome) -> str:
    return (
        f"| {title} | {ours.seconds:.3g} s | {peer.seconds:.3g} s "
        f"| {peer.seconds / ours.seconds:.3g} | {ours.peak_megabytes:,.0f} MB "
        f"| {peer.peak_megabytes:,.0f} MB | {abs(ours.curvature - peer.curvature).max():.0e} |"
    )


def beside_the_package(title: str, graphs: list[Graph]) -> str:
    ours = in_new_process(by_edge_curvature, graphs, _ROUNDS)
    return row(title, ours, in_new_process(by_the_package, graphs))


def small_graphs(_: argparse.Namespace) -> Iterator[str]:
    graphs = [
        Graph.of(nx.connected_watts_strogatz_graph(25 + seed % 11, 4, 0.3, seed=seed).edges)
        for seed in range(2000)
    ]
    yield beside_the_package("2,000 graphs of 25 to 35 nodes", graphs)


def knn(arguments: argparse.Namespace) -> Iterator[str]:
    from sklearn.datasets import make_swiss_roll
    from sklearn.neighbors import kneighbors_graph

    points, _ = make_swiss_roll(arguments.points, noise=0.3, random_state=0)
    ends = np.column_stack(kneighbors_graph(points, _NEIGHBOURS).nonzero())
    edges = np.unique(np.sort(ends, axis=1), axis=0)
    lengths = np.linalg.norm(points[edges[:, 0]] - points[edges[:, 1]], axis=1)
    graph = Graph.of(edges, lengths / lengths.mean())
    yield beside_the_package(f"A kNN graph of {arguments.points:,} points", [graph])


def million(_: argparse.Namespace) -> Iterator[str]:
    """The peer here is `graph_curvature`, with the conversion to and from networkx."""
    edges = np.array(nx.barabasi_albert_graph(333_337, 3, seed=0).edges)
    for title, lengths in (
        ("A million edges of length 1", None),
        ("The same, from 0.5 to 1.5", np.random.default_rng(0).uniform(0.5, 1.5, len(edges))),
    ):
        graphs = [Graph.of(edges, lengths)]
        methods = by_edge_curvature, by_graph_curvature
        yield row(title, *(in_new_process(method, graphs) for method in methods))


def hubs(_: argparse.Namespace) -> Iterator[str]:
    star = [(0, leaf) for leaf in range(1, _LEAVES + 1)]
    second_star = [(1, leaf) for leaf in range(_LEAVES + 1, 2 * _LEAVES + 1)]
    for title, edges in (("A star", star), ("Two joined stars", star + second_star)):
        ours = in_new_process(by_edge_curvature, [Graph.of(edges)])
        yield f"| {title} | {ours.seconds:.3g} s | | | {ours.peak_megabytes:,.0f} MB | | |"


PARTS = {part.__name__.replace("_", "-"): part for part in (small_graphs, knn, million, hubs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--points", type=int, default=20_000, help="for the part knn")
    arguments = parser.parse_args()
    print("| Work | Time | The peer's | Ratio | Peak memory | The peer's | Largest difference |")
    print("|---|---|---|---|---|---|---|")
    for part in arguments.parts:
        for line in PARTS[part](arguments):
            print(line, flush=True)


if __name__ == "__main__":
    main()
