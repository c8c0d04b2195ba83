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
from workloads import MODELS, SEVEN, load

import curvgraph as cg
from curvgraph.columns import NEGATIVE
from curvgraph.geometry.graph import TokenGraph, build_graph
from curvgraph.geometry.sampling import choose_pairs, edges_between
from curvgraph.geometry.strata import stratify
from curvgraph.profiling.columns import QUANTILES
from curvgraph.profiling.pooling import Weighted, mixture, quantiles, weighted_by
from curvgraph.statistics.intervals import spread_of_mean

_INTERVALS = 200  # for each head


class Draw(NamedTuple):
    mean: float
    edges: Weighted


def _draws(graph: TokenGraph, kappa: np.ndarray, ends: np.ndarray, keys: list) -> Iterator[list]:
    """For all edges, and then for each key with `auto` and with 128 edges."""
    candidates = edges_between(graph.is_edge, ends)

    def of(pairs: np.ndarray) -> Draw:
        lengths = graph.distances[*pairs.T] if graph.spec.length == "values" else None
        edges = weighted_by(kappa[*pairs.T], lengths)
        return Draw(edges.values @ edges.weights, edges)

    yield [whole := of(choose_pairs(candidates, "all", (0,)))]
    strata = [stratify(graph, candidates, key) for key in keys]
    yield [
        whole if own is None else of(own.pairs)._replace(mean=own.mean(kappa[*own.pairs.T]))
        for own in strata
    ]
    yield [of(choose_pairs(candidates, 128, key)) for key in keys]


def _pooled(draws: list[Draw]) -> Weighted:
    values, weights = mixture([own.edges for own in draws])
    return Weighted(values[order := np.argsort(values)], weights[order])


def _head_errors(exact: list[Draw], drawn: list[list[Draw]]) -> np.ndarray:
    """Mean errors over the seeds: of the level that each quantile has, and the negative share."""
    truth, errors = _pooled(exact), []
    levels = np.cumsum(truth.weights)
    for own in map(_pooled, zip(*drawn, strict=True)):
        found = np.interp(list(quantiles(own).values()), truth.values, levels)
        negative = [each.weights[each.values < NEGATIVE].sum() for each in (own, truth)]
        errors.append([*(found - list(QUANTILES.values())), np.subtract(*negative)])
    return np.mean(errors, 0)


def _coverage(exact: np.ndarray, means: np.ndarray) -> float:
    """How often a sample of the inputs has an interval around the true mean of them all."""
    generator, hits = np.random.default_rng(0), 0
    for trial in range(_INTERVALS):
        inputs = generator.integers(len(exact), size=len(exact))
        seeds = np.random.default_rng(trial).integers(means.shape[1], size=len(exact))
        sample = means[inputs, seeds]
        found = spread_of_mean(sample, np.arange(len(sample))).around(sample.mean())
        hits += found["ci_low"] <= exact.mean() <= found["ci_high"]
    return hits / _INTERVALS


def _row(heads: list[list[list[list[Draw]]]]) -> str:
    """`heads` is indexed by head, input, kind of draw, and seed."""
    errors, of_heads, coverage = [], [], []
    for inputs in heads:
        exact, auto, uniform = zip(*inputs, strict=True)
        truth, *means = (
            np.array([[own.mean for own in seeds] for seeds in kind])
            for kind in (exact, auto, uniform)
        )
        errors.append([own - truth for own in means])
        of_heads.append(_head_errors([own[0] for own in exact], auto))
        coverage.append([_coverage(truth[:, 0], own) for own in (means[0], truth)])
    auto, uniform = np.swapaxes(errors, 0, 1)
    *levels, negative = np.mean(of_heads, 0)
    return (
        f"{np.sqrt((auto**2).mean()):.4f} | {np.sqrt((uniform**2).mean()):.4f} "
        f"| {abs(auto.mean((1, 2))).max():.4f} | {np.abs(levels).max():.3f} | {negative:+.4f} "
        "| {:.0%} | {:.0%}".format(*np.mean(coverage, 0))
    )


def _rows(arguments: argparse.Namespace, title: str, length: str) -> Iterator[str]:
    work, spec = (
        load(arguments, title, arguments.inputs, arguments.tokens),
        cg.GraphSpec(length=length),
    )
    maps, values = work.maps(arguments.heads)
    kappa = cg.ollivier_ricci(maps, spec, values=values if length == "values" else None)
    is_late = np.arange(n := maps.shape[-1]) >= n * 3 // 4
    segments = {"": np.ones((2, n), bool), ", segment": np.array([is_late, ~is_late])}
    found = {name: [] for name in segments}
    for k, attention in enumerate(maps):
        graph = build_graph(attention, spec, values[k])
        keys = [(seed, k) for seed in range(arguments.seeds)]
        for name, ends in segments.items():
            found[name].append(list(_draws(graph, kappa[k], ends, keys)))
    for name, draws in found.items():
        heads = [draws[k : k + arguments.inputs] for k in range(0, len(maps), arguments.inputs)]
        yield f"| {title} | `{length}`{name} | {_row(heads)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--texts", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=SEVEN)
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
