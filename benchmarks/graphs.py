"""Curvature, flow and communities of any graph, beside GraphRicciCurvature on the same cores.

    python benchmarks/graphs.py [--labelled FILE.gml ...] [--parts PART ...]

A labelled graph has each node's true community in the attribute that --truth names. Run the part
million on its own, since the others leave memory in use.
"""

import argparse
import os
import re
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import networkx as nx
import numpy as np
from sklearn.metrics import adjusted_rand_score

import curvgraph as cg
from curvgraph import grc

CORES = len(os.sched_getaffinity(0))
_ROUNDS, _STEPS, _SEEDS = 5, 20, 5


def timed(work: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    start = perf_counter()
    result = work(*args, **kwargs)
    return perf_counter() - start, result


def our_curvature(graph: nx.Graph) -> nx.Graph:
    """Weights are read as the package reads them: as lengths, in their own unit."""
    return cg.graph_curvature(graph, invert=False, unit=1)


def median_seconds(graph: nx.Graph) -> float:
    return statistics.median(timed(our_curvature, graph)[0] for _ in range(_ROUNDS))


def with_lengths(graph: nx.Graph) -> nx.Graph:
    lengths = np.random.default_rng(0).uniform(0.5, 1.5, graph.number_of_edges())
    nx.set_edge_attributes(graph, dict(zip(graph.edges, lengths.tolist(), strict=True)), "weight")
    return graph


def scale_free(n: int) -> nx.Graph:
    return nx.barabasi_albert_graph(n, 3, seed=0)


def the_package(graph: nx.Graph) -> Any:
    from GraphRicciCurvature.OllivierRicci import OllivierRicci

    return OllivierRicci(graph, method="OTD", proc=CORES)


def beside(title: str, seconds: tuple[float, float], graphs: tuple[Any, Any], name: str) -> str:
    difference = max(abs(own - graphs[0][u][v][name]) for u, v, own in graphs[1].edges(data=name))
    return (
        f"| {title} | {seconds[0]:.3g} s | {seconds[1]:.3g} s | {seconds[1] / seconds[0]:.0f} "
        f"| {difference:.0e} |"
    )


def curvature(_: argparse.Namespace) -> Iterator[str]:
    """Our time is the whole call, and the package's leaves out its copy of the graph."""
    yield "| Work | curvgraph | The package | Ratio | Largest difference |\n|---|---|---|---|---|"
    for title, graph in (
        ("Complete graph, 128 nodes", nx.complete_graph(128)),
        ("Random graph, 5,000 nodes of degree 10", nx.gnm_random_graph(5000, 25_000, seed=0)),
        ("Scale-free graph, 5,000 nodes", scale_free(5000)),
    ):
        ours = median_seconds(with_lengths(graph))
        theirs, expected = timed(the_package(graph).compute_ricci_curvature)
        yield beside(title, (ours, theirs), (our_curvature(graph), expected), "ricciCurvature")


def flow(arguments: argparse.Namespace) -> Iterator[str]:
    """A row as those of `curvature`, and the adjusted Rand index of each method's communities."""
    for path in arguments.labelled:
        graph = nx.read_gml(path)
        graph.remove_edges_from(list(nx.selfloop_edges(graph)))
        ours, theirs = grc.OllivierRicci(graph), the_package(graph)
        seconds, flowed = zip(
            *(timed(own.compute_ricci_flow, _STEPS) for own in (ours, theirs)), strict=True
        )
        yield beside(f"{_STEPS} steps of flow on {path.name}", seconds, flowed, "weight")
        truth = {node: graph.nodes[node][arguments.truth] for node in theirs.G}

        def score(labels: Any, truth: dict[Any, Any] = truth) -> float:
            """On the largest component, since the package drops the others."""
            if not isinstance(labels, dict):
                labels = {node: k for k, members in enumerate(labels) for node in members}
            return adjusted_rand_score(list(truth.values()), [labels[node] for node in truth])

        louvain = [score(nx.community.louvain_communities(graph, seed=k)) for k in range(_SEEDS)]
        yield (
            f"Adjusted Rand index: ricci_communities {score(cg.ricci_communities(graph)):.3f}, "
            f"curvgraph.grc {score(ours.ricci_community()[1]):.3f}, "
            f"the package {score(theirs.ricci_community()[1]):.3f}, "
            f"Louvain {np.mean(louvain):.3f} ({min(louvain):.3f} to {max(louvain):.3f})"
        )


def growth(_: argparse.Namespace) -> Iterator[str]:
    yield "| Lengths | 2,000 nodes | 20,000 nodes | Ratio |\n|---|---|---|---|"
    for title, prepare in (("All 1", nx.Graph), ("From 0.5 to 1.5", with_lengths)):
        small, large = (median_seconds(prepare(scale_free(n))) for n in (2000, 20_000))
        yield f"| {title} | {small:.3g} s | {large:.3g} s | {large / small:.1f} |"


def megabytes(name: str) -> float:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def million(_: argparse.Namespace) -> Iterator[str]:
    yield "| Lengths | Seconds | Memory before, MB | Peak, MB |\n|---|---|---|---|"
    graph = scale_free(333_337)
    for title, prepare in (("All 1", lambda own: own), ("From 0.5 to 1.5", with_lengths)):
        prepare(graph)
        Path("/proc/self/clear_refs").write_text("5")  # Starts the peak again.
        before, seconds = megabytes("VmRSS"), timed(our_curvature, graph)[0]
        yield f"| {title} | {seconds:.0f} | {before:,.0f} | {megabytes('VmHWM'):,.0f} |"


PARTS = {part.__name__: part for part in (curvature, flow, growth, million)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--labelled", type=Path, nargs="+", default=[], help="for the part flow")
    parser.add_argument("--truth", default="gt", help="the attribute with the true communities")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS)[:3])
    arguments = parser.parse_args()
    for graph in (nx.karate_club_graph(), scale_free(5000)):  # Compiles or loads the kernels.
        our_curvature(graph)
    for part in arguments.parts:
        for line in PARTS[part](arguments):
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
