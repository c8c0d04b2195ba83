"""Comparing two profiles head by head, with intervals and tests over their inputs."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import wasserstein_distance

from curvgraph.config import DataOptions
from curvgraph.contents import WRITTEN_BY_THE_MODEL
from curvgraph.errors import CurvgraphError
from curvgraph.geometry.spec import GraphSpec
from curvgraph.inputs.related import describe_sources
from curvgraph.intervals import spread_of_mean
from curvgraph.measures import measures_of
from curvgraph.reporting.examples import place_of, with_heads
from curvgraph.reporting.phrases import describe_layers_without_maps
from curvgraph.results.comparison import Comparison, is_significant
from curvgraph.results.relations import sources_of
from curvgraph.results.report import Report
from curvgraph.results.result import table_of
from curvgraph.stats import p_values
from curvgraph.storage.records import (
    Record,
    described_profile,
    differences,
    library_versions,
    now,
    option_differences,
)
from curvgraph.storage.resuming import recorded_options
from curvgraph.storage.schema import COMPARED, COMPARISON_COLUMNS, HEAD, Head, make_table
from curvgraph.storage.tables import pieces_of

# The leading columns of a row, and the heads of A and of B that it compares.
Match = tuple[dict[str, Any], list[Head], list[Head]]

# With fewer sources a permutation test cannot reach 5%.
_FEWEST_SOURCES = {"paired": 6, "unpaired": 4}


class _Side:
    """One run, as an array (inputs, heads) for the mean curvature and for each measure."""

    def __init__(self, report: Report, name: str, measures: Iterable[str]) -> None:
        self.run, self.name, self.head_counts = report.run, name, report._head_counts()
        heads = pd.MultiIndex.from_frame(report.heads[HEAD])
        self.columns: dict[Head, int] = {head: k for k, head in enumerate(heads)}
        self.slices = dict(iter(report.distributions.groupby(HEAD).curvature))
        # In the order of their checksums, the same inputs line up.
        inputs = report.inputs.sort_values("checksum", kind="stable")
        self.checksums, positions = inputs.checksum.tolist(), pd.Index(inputs.input)
        self.inputs, self.sources = inputs, sources_of(inputs)
        self.values = {m: np.full((len(inputs), len(heads)), np.nan) for m in ("mean", *measures)}
        self.tokens = 0.0
        for piece in pieces_of(samples := table_of(report, "samples")):
            columns = heads.get_indexer(pd.MultiIndex.from_frame(piece[HEAD]))
            for column, values in self.values.items():
                values[positions.get_indexer(piece.input), columns] = piece[column]
            self.tokens += piece.n_tokens.sum() / len(samples)

    def shape(self, stack: str) -> dict[int, int]:
        """The number of heads in each layer that has attention, measured or not."""
        return {layer: n for (name, layer), n in self.head_counts.items() if name == stack}

    def depths(self, stack: str) -> dict[int, Fraction]:
        """Where the middle of each of those layers lies, from 0 at the input to 1 at the output."""
        layers = self.shape(stack)
        count = self.run["stacks"][stack].get("depth") or max(layers, default=0) + 1
        return {layer: Fraction(2 * layer + 1, 2 * count) for layer in layers}

    def heads_of(self, stack: str, layer: int) -> list[Head]:
        return [head for head in self.columns if head[:2] == (stack, layer)]

    def mean_of(self, heads: Sequence[Head], column: str) -> np.ndarray:
        values = self.values[column][:, [self.columns[head] for head in heads]]
        counts = (~np.isnan(values)).sum(1)
        return np.asarray(np.nansum(values, 1) / np.where(counts, counts, np.nan))

    def edges_of(self, heads: Sequence[Head]) -> np.ndarray:
        return np.concatenate([self.slices.get(head, []) for head in heads])


def compare_profiles(
    reports: tuple[Report, Report], names: tuple[str, str], seed: int
) -> Comparison:
    of_a, of_b = (measures_of(report.run) for report in reports)
    measures = {name: own for name, own in of_a.items() if name in of_b}
    first, second = map(_Side, reports, names, [measures] * 2)
    _require_same_graph(first.run, second.run)
    paired = first.checksums == second.checksums
    if paired:
        first.sources = second.sources = sources_of(first.inputs, second.inputs)
    heads, layers = _matches(first, second)
    tables = {
        name: _table(COMPARISON_COLUMNS[name], matches, first, second, paired, seed)
        for name, matches in (("heads", heads), ("layers", layers))
    }
    record: dict[str, Any] = {
        key: described_profile(side.run, side.name) for key, side in (("a", first), ("b", second))
    }
    notes = _notes(first, second, paired, bool(heads))
    record |= {"created": now(), "paired": paired, "seed": seed, "notes": notes}
    examples = _shared_examples(*reports, {head for _, (head,), _ in heads})
    record |= {"measures": measures, "examples": len(examples), "versions": library_versions()}
    return Comparison(record, tables, {"examples": examples})


def _examples_by_checksum(report: Report) -> dict[str, Any]:
    checksums = dict(zip(report.inputs.input, report.inputs.checksum, strict=True))
    return {checksums[own["input"]]: own for own in report._examples}


def _shared_examples(first: Report, second: Report, heads: set[Head]) -> list[dict[str, Any]]:
    """The inputs that are examples of both runs, each with those `heads` that both show on it."""
    of_a, of_b = map(_examples_by_checksum, (first, second))
    pairs = []
    for a, b in ((of_a[checksum], of_b[checksum]) for checksum in of_a if checksum in of_b):
        if shared := heads & {*map(place_of, a["heads"])} & {*map(place_of, b["heads"])}:
            a, b = (with_heads(own, shared.__contains__) for own in (a, b))
            pairs.append({"a": a, "b": b})
    return pairs


def _require_same_graph(first: Record, second: Record) -> None:
    found = option_differences(first["spec"], second["spec"], GraphSpec)
    found += differences(first, second, ["graph", "segment"])
    if set(WRITTEN_BY_THE_MODEL) & set((first.get("segment") or "").split(":")):
        queries = [
            {"answer_queries": recorded_options(run, DataOptions)["answer_queries"]}
            for run in (first, second)
        ]
        found += differences(queries[0], queries[1], ["answer_queries"])
    # Drawn edges estimate all edges, but the geodesic ones are another population.
    is_euclidean = first["spec"]["length"] == "values"  # There every edge is geodesic.
    if not is_euclidean and (first["edges"] == "geodesic") != (second["edges"] == "geodesic"):
        found.append(f"edges {first['edges']} against {second['edges']}")
    if found:
        raise CurvgraphError(
            f"The runs measure different things ({'; '.join(found)}): "
            "profile both with the same options."
        )


def _matches(first: _Side, second: _Side) -> tuple[list[Match], list[Match]]:
    stacks_a, stacks_b = list(first.run["stacks"]), list(second.run["stacks"])
    pairs = [(stack, stack) for stack in stacks_a if stack in stacks_b]
    if len(stacks_a) == len(stacks_b) == 1:
        pairs = [(stacks_a[0], stacks_b[0])]
    heads: list[Match] = []
    layers: list[Match] = []
    for stack_a, stack_b in pairs:
        shape_a, shape_b = first.shape(stack_a), second.shape(stack_b)
        is_alike = (stack_a, shape_a) == (stack_b, shape_b)
        stack = stack_a if stack_a == stack_b else f"{stack_a} and {stack_b}"
        depths_a, depths_b = first.depths(stack_a), second.depths(stack_b)
        for depth in max(depths_a, depths_b, key=len).values() if shape_a and shape_b else ():
            layer_a, layer_b = (_layer_nearest(depth, depths) for depths in (depths_a, depths_b))
            of_a, of_b = first.heads_of(stack_a, layer_a), second.heads_of(stack_b, layer_b)
            if is_alike:
                of_a = of_b = [head for head in of_a if head in of_b]
                heads += [(dict(zip(HEAD, head, strict=True)), [head], [head]) for head in of_a]
            if of_a and of_b:
                place = {"stack": stack, "layer_a": layer_a, "layer_b": layer_b}
                layers.append((place | {"depth": float(depth)}, of_a, of_b))
    if not layers:
        raise CurvgraphError(
            "The runs have no stack, layer and head in common: "
            "profile both on the same kind of data, with the same --layers and --heads."
        )
    return heads, layers


def _layer_nearest(depth: Fraction, depths: dict[int, Fraction]) -> int:
    return min(depths, key=lambda layer: (abs(depths[layer] - depth), -layer))


def _table(
    columns: Sequence[str],
    matches: Sequence[Match],
    first: _Side,
    second: _Side,
    paired: bool,
    seed: int,
) -> pd.DataFrame:
    found = {}
    for column in first.values:
        a = np.array([first.mean_of(heads, column) for _, heads, _ in matches]).T
        b = np.array([second.mean_of(heads, column) for _, _, heads in matches]).T
        found[column] = (
            _tested(a, b, (first.sources, second.sources), paired, seed) if matches else []
        )
    rows = found.pop("mean")
    for row, (place, of_a, of_b) in zip(rows, matches, strict=True):
        row |= place
        if "difference" in row:
            row["wasserstein"] = wasserstein_distance(first.edges_of(of_a), second.edges_of(of_b))
    table = make_table(columns, rows).assign(significant=is_significant)
    for measure, own in found.items():
        names = {column: measure + ending for ending, column in COMPARED.items()}
        table = table.join(make_table(list(names), own).rename(columns=names))
    return table


def _tested(
    a: np.ndarray, b: np.ndarray, sources: tuple[np.ndarray, np.ndarray], paired: bool, seed: int
) -> list[dict[str, Any]]:
    """A row for each column of two arrays (inputs, matches)."""
    if paired:  # An input counts only where it has a value in both runs.
        a[np.isnan(b)] = b[np.isnan(a)] = np.nan
    plain, adjusted = p_values(a, b, sources, paired, seed)
    rows = []
    for k in range(a.shape[1]):
        in_a, in_b = ~np.isnan(a[:, k]), ~np.isnan(b[:, k])
        before, after = a[in_a, k], b[in_b, k]
        row: dict[str, Any] = {"n_inputs_a": len(before), "n_inputs_b": len(after)}
        row |= {name: x.mean() for name, x in (("mean_a", before), ("mean_b", after)) if len(x)}
        if len(before) and len(after):
            row["difference"] = after.mean() - before.mean()
            if paired:
                spread = spread_of_mean(after - before, sources[0][in_a])
            else:
                spread = spread_of_mean(after, sources[1][in_b])
                spread -= spread_of_mean(before, sources[0][in_a])
            if interval := spread.around(row["difference"]):
                row |= interval | {"p_value": plain[k], "p_adjusted": adjusted[k]}
        rows.append(row)
    return rows


def _notes(first: _Side, second: _Side, paired: bool, has_heads: bool) -> list[str]:
    notes = []
    if not paired:
        shared = len(set(first.checksums) & set(second.checksums))
        notes.append(
            f"The inputs differ ({shared:,} are in both runs), so they are not paired, and a "
            "difference may come from the data."
        )
    notes += dict.fromkeys([*describe_sources(first.sources), *describe_sources(second.sources)])
    fewest = _FEWEST_SOURCES["paired" if paired else "unpaired"]
    if min(len(set(side.sources)) for side in (first, second)) < fewest:
        notes.append(f"Fewer than {fewest} independent inputs are too few for significance.")
    if first.run.get("generate") or second.run.get("generate"):
        notes.append("Each run has its own answers, so a difference may come from what was said.")
    notes += dict.fromkeys(
        note
        for side in (first, second)
        for note in describe_layers_without_maps(side.run["stacks"])
    )
    if not has_heads:
        notes.append("The models differ in shape, so layers are matched by relative depth.")
    elif first.run["model"]["type"] != second.run["model"]["type"]:
        notes.append("Heads are matched by number, which means little between unrelated models.")
    if abs(first.tokens - second.tokens) > 0.1 * max(first.tokens, second.tokens):
        notes.append(
            f"Graphs have {first.tokens:.0f} tokens on average in A and {second.tokens:.0f} in B, "
            "and curvature depends on that."
        )
    return notes
