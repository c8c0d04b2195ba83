"""Time all-edge curvature on one thread beside a loop of `ot.emd2`, and compare their values.

    python benchmarks/solver.py MAPS.npy [MAPS.npy ...]

Each file holds attention maps of shape (heads, n, n). Our time includes building the graphs and
their shortest paths. POT's is the solves alone, on a random sample of each map's edges.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import ot

import curvgraph as cg
from curvgraph.geometry.distances import shortest_distances
from curvgraph.geometry.graph import build_graph
from curvgraph.geometry.maps import normalise_rows


def time_pot(attention: np.ndarray, ours: np.ndarray, sample: int) -> tuple[float, float]:
    """POT's seconds for all of a map's edges, and its largest difference from our values."""
    graph = build_graph(normalise_rows(attention.astype(np.float64)), cg.GraphSpec())
    distances, measures = shortest_distances(graph.lengths), graph.measures
    edges = np.argwhere(np.triu(graph.is_edge))
    drawn = np.random.default_rng(0).permutation(edges)[:sample]
    seconds = difference = 0.0
    for i, j in drawn:
        supply, demand = measures[i] > 0, measures[j] > 0
        costs = np.ascontiguousarray(distances[np.ix_(supply, demand)])
        start = time.perf_counter()
        cost = ot.emd2(measures[i, supply], measures[j, demand], costs, numItermax=10**7)
        seconds += time.perf_counter() - start
        difference = np.maximum(difference, abs(1 - cost / distances[i, j] - ours[i, j]))
    return seconds * len(edges) / max(len(drawn), 1), difference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--sample", type=int, default=300, help="edges per map that POT solves")
    arguments = parser.parse_args()

    cg.ollivier_ricci(np.ones((3, 3)))  # Compiles the kernels.
    print("| Maps | Edges | curvgraph, µs/edge | `ot.emd2`, µs/edge | Ratio | Largest difference |")
    print("|---|---|---|---|---|---|")
    for file in arguments.files:
        ours = theirs = difference = edges = 0
        for attention in np.load(file):
            start = time.perf_counter()
            curvature = cg.ollivier_ricci(attention, threads=1)
            ours += time.perf_counter() - start
            seconds, largest = time_pot(attention, curvature, arguments.sample)
            theirs, difference = theirs + seconds, np.maximum(difference, largest)
            edges += int((~np.isnan(curvature)).sum()) // 2
        print(
            f"| {file.stem} | {edges:,} | {ours / edges * 1e6:.1f} | {theirs / edges * 1e6:,.0f} "
            f"| {theirs / ours:.0f} | {difference:.0e} |"
        )


if __name__ == "__main__":
    main()
