"""How well `--edges auto` estimates what `--edges all` gives, beside 128 uniform edges.

    python benchmarks/speed/auto_edges.py --photos FOLDER --texts TEXTS.txt [--graphs NAME ...]

All edges of each map are solved once. Every draw then reads its curvatures from those.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

import numpy as np
from workloads import MAIN_MODELS, MODELS, load

import curvgraph as cg
from curvgraph.columns import NEGATIVE
from curvgraph.geometry.graph import TokenGraph, build_graph
from curvgraph.geometry.sampling import MaskedEdges, choose_pairs, edges_between
from curvgraph.geometry.strata import stratify
from curvgraph.profiling.columns import QUANTILES
from curvgraph.profiling.pooling import Weighted, mixture, quantiles, weighted_by
from curvgraph.statistics.intervals import spread_of_mean

_INTERVALS_PER_HEAD = 200


class Draw(NamedTuple):
    """The edges that were chosen from one map, and their estimate of its mean curvature."""

    mean: float
    edges: Weighted


class MapDraws(NamedTuple):
    """All edges of one map, and a draw for each seed with `auto` and with 128 uniform edges."""

    exact: Draw
    auto: list[Draw]
    uniform: list[Draw]


def _draw_edges(graph: TokenGraph, kappa: np.ndarray, ends: np.ndarray, keys: list) -> MapDraws:
    candidates = edges_between(graph.is_edge, ends)

    def draw_of(pairs: np.ndarray) -> Draw:
        lengths = graph.distances[*pairs.T] if graph.spec.length == "values" else None
        edges = weighted_by(kappa[*pairs.T], lengths)
        return Draw(edges.values @ edges.weights, edges)

    exact = draw_of(choose_pairs(candidates, "all", key=(0,)))
    auto = []
    for key in keys:
        strata = stratify(graph, MaskedEdges(candidates, key))
        if strata is None:  # The edges are few enough to solve them all.
            auto.append(exact)
        else:
            auto.append(draw_of(strata.pairs)._replace(mean=strata.mean(kappa[*strata.pairs.T])))
    uniform = [draw_of(choose_pairs(candidates, 128, key)) for key in keys]
    return MapDraws(exact, auto, uniform)


def _pooled(draws: list[Draw]) -> Weighted:
    """Pool the edges of several maps, in ascending order of curvature."""
    values, weights = mixture([draw.edges for draw in draws])
    order = np.argsort(values)
    return Weighted(values[order], weights[order])


def _negative_share(edges: Weighted) -> float:
    return edges.weights[edges.values < NEGATIVE].sum()


def _distribution_errors(exact: list[Draw], drawn: list[list[Draw]]) -> np.ndarray:
    """Return a head's mean errors over the seeds: in each quantile's level, and in negative share.

    `exact` has a draw for each input, and `drawn` one for each input and seed.
    """
    truth = _pooled(exact)
    true_levels = np.cumsum(truth.weights)
    errors = []
    for estimate in map(_pooled, zip(*drawn, strict=True)):
        levels = np.interp(list(quantiles(estimate).values()), truth.values, true_levels)
        level_errors = levels - list(QUANTILES.values())
        errors.append([*level_errors, _negative_share(estimate) - _negative_share(truth)])
    return np.mean(errors, axis=0)


def _coverage(exact: np.ndarray, means: np.ndarray) -> float:
    """Return how often a sample of the inputs has an interval around the true mean of them all."""
    generator = np.random.default_rng(0)
    hits = 0
    for trial in range(_INTERVALS_PER_HEAD):
        inputs = generator.integers(len(exact), size=len(exact))
        seeds = np.random.default_rng(trial).integers(means.shape[1], size=len(exact))
        sample = means[inputs, seeds]
        interval = spread_of_mean(sample, np.arange(len(sample))).around(sample.mean())
        hits += interval["ci_low"] <= exact.mean() <= interval["ci_high"]
    return hits / _INTERVALS_PER_HEAD


def _means(draws: list[list[Draw]]) -> np.ndarray:
    """Return the draws' means, with a row for each input and a column for each seed."""
    return np.array([[draw.mean for draw in by_seed] for by_seed in draws])


def _error_cells(heads: list[list[MapDraws]]) -> str:
    """Format a model's errors. `heads` has the draws of each head on each input."""
    mean_errors = []
    distribution_errors = []
    coverages = []
    for inputs in heads:
        exact, auto, uniform = zip(*inputs, strict=True)
        true_means = np.array([[draw.mean] for draw in exact])
        auto_means = _means(auto)
        mean_errors.append([auto_means - true_means, _means(uniform) - true_means])
        distribution_errors.append(_distribution_errors(exact, auto))
        coverages.append([_coverage(true_means[:, 0], means) for means in (auto_means, true_means)])
    # Each of these two is indexed by head, input and seed.
    auto_errors, uniform_errors = np.swapaxes(mean_errors, 0, 1)
    largest_bias = abs(auto_errors.mean(axis=(1, 2))).max()
    *level_errors, negative_share_error = np.mean(distribution_errors, axis=0)
    auto_coverage, exact_coverage = np.mean(coverages, axis=0)
    return (
        f"{np.sqrt((auto_errors**2).mean()):.4f} | {np.sqrt((uniform_errors**2).mean()):.4f} "
        f"| {largest_bias:.4f} | {np.abs(level_errors).max():.3f} | {negative_share_error:+.4f} "
        f"| {auto_coverage:.0%} | {exact_coverage:.0%}"
    )


def _rows(arguments: argparse.Namespace, title: str, length: str) -> Iterator[str]:
    """Yield a model's row for all edges, and one for those between late and earlier tokens."""
    work = load(arguments, title, arguments.inputs, arguments.tokens)
    spec = cg.GraphSpec(length=length)
    maps, values = work.maps(arguments.heads)
    kappa = cg.ollivier_ricci(maps, spec, values=values if length == "values" else None)
    n = maps.shape[-1]
    is_late = np.arange(n) >= n * 3 // 4
    segments = {"": np.ones((2, n), bool), ", segment": np.array([is_late, ~is_late])}
    draws_by_segment = {name: [] for name in segments}
    for k, attention in enumerate(maps):
        graph = build_graph(attention, spec, values[k])
        keys = [(seed, k) for seed in range(arguments.seeds)]
        for name, ends in segments.items():
            draws_by_segment[name].append(_draw_edges(graph, kappa[k], ends, keys))
    for name, draws in draws_by_segment.items():
        heads = [draws[k : k + arguments.inputs] for k in range(0, len(maps), arguments.inputs)]
        yield f"| {title} | `{length}`{name} | {_error_cells(heads)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--texts", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MAIN_MODELS)
    parser.add_argument("--graphs", nargs="+", default=["inverse", "values"], help="their lengths")
    parser.add_argument("--heads", type=int, default=6)
    parser.add_argument("--inputs", type=int, default=12)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print(
        "| Model | Graph | RMS error | With 128 edges | Largest bias | Quantiles | Negative share "
        "| Coverage | With all edges |\n|---|---|---|---|---|---|---|---|---|"
    )
    for length in arguments.graphs:
        for title in arguments.models:
            print(*_rows(arguments, title, length), sep="\n", flush=True)


if __name__ == "__main__":
    main()
