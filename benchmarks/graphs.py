"""Curvature, flow and communities of any graph, beside GraphRicciCurvature on the same cores.

    python benchmarks/graphs.py [--labelled FILE.gml ...] [--parts PART ...]

A labelled graph has each node's true community in the attribute that --truth names.
"""

import argparse
import os
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from sklearn.metrics import adjusted_rand_score

import curvgraph as cg
from curvgraph import grc

CORES = len(os.sched_getaffinity(0))
_ROUNDS = 5
_FLOW_STEPS = 20
_LOUVAIN_SEEDS = 5


class Timed(NamedTuple):
    seconds: float
    result: Any


def timed(work: Callable[..., Any], *args: Any, **kwargs: Any) -> Timed:
    start = perf_counter()
    result = work(*args, **kwargs)
    return Timed(perf_counter() - start, result)


def our_curvature(graph: nx.Graph) -> nx.Graph:
    """Compute curvature with the weights read as GraphRicciCurvature does: as unscaled lengths."""
    return cg.graph_curvature(graph, invert=False, unit=1)


def median_seconds(graph: nx.Graph) -> float:
    return statistics.median(timed(our_curvature, graph).seconds for _ in range(_ROUNDS))


def with_random_lengths(graph: nx.Graph) -> nx.Graph:
    lengths = np.random.default_rng(0).uniform(0.5, 1.5, graph.number_of_edges())
    nx.set_edge_attributes(graph, dict(zip(graph.edges, lengths.tolist(), strict=True)), "weight")
    return graph


def scale_free(n: int) -> nx.Graph:
    return nx.barabasi_albert_graph(n, 3, seed=0)


def peer_solver(graph: nx.Graph) -> Any:
    from GraphRicciCurvature.OllivierRicci import OllivierRicci

    return OllivierRicci(graph, method="OTD", proc=CORES)


def comparison_row(title: str, ours: Timed, theirs: Timed, attribute: str) -> str:
    """Format both times, and the largest difference in an attribute of the two graphs' edges."""
    difference = max(
        abs(their_value - ours.result[u][v][attribute])
        for u, v, their_value in theirs.result.edges(data=attribute)
    )
    return (
        f"| {title} | {ours.seconds:.3g} s | {theirs.seconds:.3g} s "
        f"| {theirs.seconds / ours.seconds:.0f} | {difference:.0e} |"
    )


def curvature(_: argparse.Namespace) -> Iterator[str]:
    """Our time is the whole call, and the package's leaves out its copy of the graph."""
    yield "| Work | curvgraph | The package | Ratio | Largest difference |\n|---|---|---|---|---|"
    for title, graph in (
        ("Complete graph, 128 nodes", nx.complete_graph(128)),
        ("Random graph, 5,000 nodes of degree 10", nx.gnm_random_graph(5000, 25_000, seed=0)),
        ("Scale-free graph, 5,000 nodes", scale_free(5000)),
    ):
        our_seconds = median_seconds(with_random_lengths(graph))
        theirs = timed(peer_solver(graph).compute_ricci_curvature)
        ours = Timed(our_seconds, our_curvature(graph))
        yield comparison_row(title, ours, theirs, "ricciCurvature")


def flow(arguments: argparse.Namespace) -> Iterator[str]:
    """Yield a row like those of `curvature`, and each method's adjusted Rand index."""
    for path in arguments.labelled:
        graph = nx.read_gml(path)
        graph.remove_edges_from(list(nx.selfloop_edges(graph)))
        ours = grc.OllivierRicci(graph)
        theirs = peer_solver(graph)
        our_flow = timed(ours.compute_ricci_flow, _FLOW_STEPS)
        their_flow = timed(theirs.compute_ricci_flow, _FLOW_STEPS)
        title = f"{_FLOW_STEPS} steps of flow on {path.name}"
        yield comparison_row(title, our_flow, their_flow, "weight")
        truth = {node: graph.nodes[node][arguments.truth] for node in theirs.G}

        def score(labels: Any, truth: dict[Any, Any] = truth) -> float:
            """Score communities on the largest component, since the package drops the others."""
            if not isinstance(labels, dict):
                labels = {node: k for k, members in enumerate(labels) for node in members}
            return adjusted_rand_score(list(truth.values()), [labels[node] for node in truth])

        louvain = [
            score(nx.community.louvain_communities(graph, seed=seed))
            for seed in range(_LOUVAIN_SEEDS)
        ]
        communities = cg.ricci_communities(graph)
        _, our_labels = ours.ricci_community()
        _, their_labels = theirs.ricci_community()
        yield (
            f"Adjusted Rand index: ricci_communities {score(communities):.3f}, "
            f"curvgraph.grc {score(our_labels):.3f}, "
            f"the package {score(their_labels):.3f}, "
            f"Louvain {np.mean(louvain):.3f} ({min(louvain):.3f} to {max(louvain):.3f})"
        )


def growth(_: argparse.Namespace) -> Iterator[str]:
    yield "| Lengths | 2,000 nodes | 20,000 nodes | Ratio |\n|---|---|---|---|"
    for title, prepare in (("All 1", nx.Graph), ("From 0.5 to 1.5", with_random_lengths)):
        small, large = (median_seconds(prepare(scale_free(n))) for n in (2000, 20_000))
        yield f"| {title} | {small:.3g} s | {large:.3g} s | {large / small:.1f} |"


PARTS = {part.__name__: part for part in (curvature, flow, growth)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--labelled", type=Path, nargs="+", default=[], help="for the part flow")
    parser.add_argument("--truth", default="gt", help="the attribute with the true communities")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    # These calls compile or load the kernels, before anything is timed.
    for graph in (nx.karate_club_graph(), scale_free(5000), nx.grid_2d_graph(99, 99)):
        our_curvature(graph)
    for part in arguments.parts:
        for line in PARTS[part](arguments):
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
